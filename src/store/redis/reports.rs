//! Short-lived reports that replicas leave in Redis while somebody reads them. It needs only SET and MGET.
//!
//! A reader keeps `PREFIX{0}sluicegate-reports` alive. While that exists, each replica keeps its report under
//! `PREFIX{0}sluicegate-reports-NUMBER`, a free number that it picks at random. So there is no list to maintain, and a
//! replica that has gone drops out by itself.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fred::types::Value;

use super::{direct, rejection, router::Router};
use crate::store::Failure;

/// The most replicas that can report. A newcomer finds a free number at once while most are free.
const PLACES: usize = 2_048;
/// So many are read by one command, which keeps Redis's pause short.
const READ_AT_ONCE: usize = 256;
/// Replicas go on reporting for this long after the last read.
const INTEREST_LASTS: Duration = Duration::from_secs(20);

pub struct Reports {
    router: Arc<Router>,
    interest_key: Bytes,
    /// Starts this replica's reports.
    signature: [u8; 8],
    place: usize,
}

impl Reports {
    pub(super) fn new(router: Arc<Router>) -> Self {
        let interest_key = format!("{}{{0}}sluicegate-reports", router.backend.keys.prefix()).into();
        Self { router, interest_key, signature: rand::random(), place: rand::random_range(..PLACES) }
    }

    /// Whether anybody has read reports lately. Moves to another number if this replica's is taken.
    pub async fn are_wanted(&mut self) -> Result<bool, Failure> {
        let found = self.get(vec![Value::Bytes(self.interest_key.clone()), self.key(self.place)]).await?;
        let [interest, report] = &found[..] else { return Err(rejection::malformed()) };
        if report.as_ref().is_some_and(|report| !report.starts_with(&self.signature)) {
            self.place = rand::random_range(..PLACES);
        }
        Ok(interest.is_some())
    }

    /// Two replicas that pick one number overwrite each other once, and then one of them moves.
    pub async fn publish(&self, report: &[u8], lasts: Duration) -> Result<(), Failure> {
        self.set(self.key(self.place), [&self.signature, report].concat().into(), lasts).await
    }

    /// Asks the replicas to report, and visits the reports that are there already.
    pub async fn read(&self, mut visit: impl FnMut(&[u8])) -> Result<(), Failure> {
        self.set(Value::Bytes(self.interest_key.clone()), Bytes::from("yes"), INTEREST_LASTS).await?;
        for first in (0..PLACES).step_by(READ_AT_ONCE) {
            let found = self.get((first..first + READ_AT_ONCE).map(|place| self.key(place)).collect()).await?;
            found.iter().filter_map(|report| report.as_ref()?.get(self.signature.len()..)).for_each(&mut visit);
        }
        Ok(())
    }

    fn key(&self, place: usize) -> Value {
        Value::Bytes([&self.interest_key, format!("-{place}").as_bytes()].concat().into())
    }

    async fn get(&self, keys: Vec<Value>) -> Result<Vec<Option<Bytes>>, Failure> {
        let values = direct::command(&self.router, &self.interest_key, "MGET", keys).await?;
        Ok(values.into_array().into_iter().map(Value::into_bytes).collect())
    }

    async fn set(&self, key: Value, value: Bytes, lasts: Duration) -> Result<(), Failure> {
        let arguments = vec![key, Value::Bytes(value), "PX".into(), lasts.as_millis().to_string().into()];
        direct::command(&self.router, &self.interest_key, "SET", arguments).await.map(drop)
    }
}
