//! The sums over all the replicas that share a Redis.
//!
//! While somebody looks, each replica leaves a report of bounded size in Redis, and the one that is asked adds them
//! up. Otherwise a replica only asks whether anybody looks. Calls play no part in either.

mod report;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tokio::{sync::Mutex, time::sleep};

pub use self::report::Report;
use self::report::{Reading, Sum, Total};
use super::{refused_key::RefusedKey, request::Error};
use crate::{
    limiter::{self, Limiter},
    store::Reports,
    telemetry::Telemetry,
};

const REPORT_EVERY: Duration = Duration::from_secs(2);
/// A replica that has missed a report and is late for the next is left out.
const REPORT_LASTS: Duration = Duration::from_secs(5);
/// However many people look, the reports are read no more often.
const SUM_LASTS: Duration = Duration::from_millis(900);

pub struct Fleet {
    /// `None` without Redis.
    reports: Option<Reports>,
    latest: Mutex<Option<(Instant, Result<Total, limiter::Error>)>>,
}

impl Fleet {
    /// Also starts this replica's reporting, on the current runtime.
    pub fn start(limiter: &Limiter, telemetry: &Arc<Telemetry>) -> Self {
        if let Some(reports) = limiter.reports() {
            tokio::spawn(report_while_wanted(reports, telemetry.clone()));
        }
        Self { reports: limiter.reports(), latest: Mutex::default() }
    }

    /// It has no replicas for the first few seconds, until they have seen that reports are wanted.
    pub async fn sum(&self) -> Result<Total, Error> {
        let alone = || Error::new(StatusCode::NOT_FOUND, "this replica counts in memory, so it knows of no others");
        let (reports, mut latest) = (self.reports.as_ref().ok_or_else(alone)?, self.latest.lock().await);
        if let Some((_, sum)) = latest.as_ref().filter(|(at, _)| at.elapsed() < SUM_LASTS) {
            return Ok(sum.clone()?);
        }
        let mut sum = Sum::default();
        let read = reports.read(|json| serde_json::from_slice(json).into_iter().for_each(|it| sum.add(it))).await;
        let sum = read.map(|()| sum.finish()).map_err(limiter::Error::Store);
        Ok(latest.insert((Instant::now(), sum)).1.clone()?)
    }
}

/// A failure of Redis is in the log already, and the next turn tries again.
async fn report_while_wanted(mut reports: Reports, telemetry: Arc<Telemetry>) {
    let mut before = None;
    loop {
        sleep(REPORT_EVERY).await;
        let now = reports.are_wanted().await.unwrap_or(false).then(|| Reading::take(&telemetry));
        if let Some((before, now)) = before.as_ref().zip(now.as_ref()) {
            let keys = telemetry.most_refused().iter().map(RefusedKey::from).collect();
            let json = serde_json::to_vec(&Report::between(before, now, keys)).expect("its maps' keys are text");
            let _ = reports.publish(&json, REPORT_LASTS).await;
        }
        before = now;
    }
}
