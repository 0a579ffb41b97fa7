//! When waiting calls are sent: at once if the node is idle, and otherwise together with those that arrive meanwhile.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::oneshot,
    time::{self, Instant},
};

use super::pipeline::Pipeline;
use crate::store::Failure;

/// Calls that arrive while a script runs wait for the next one, unless there are this many steps...
const FULL_BATCH: usize = 64;
/// ...or the reply takes this long, from a node that has never answered so quickly...
const FAR: Duration = Duration::from_micros(250);
/// ...or this long from any. A near node that is slow is busy, and more and smaller scripts would only add to its work.
/// While replies take this long, a timer ends the wait. Quicker ones come before a timer could.
const SLOW: Duration = Duration::from_millis(2);
/// The most sends that may await their replies, which bounds what a frozen Redis charges when it wakes.
const MAX_IN_FLIGHT: usize = 8;

/// Sends a connection's calls from a task of its own, so that a call wakes nothing else. That lasts until the receiver
/// is dropped, or gets a fault of the node that a reply has shown.
pub fn start(pipeline: Pipeline) -> oneshot::Receiver<Failure> {
    let (report, fault) = oneshot::channel();
    tokio::spawn(run(pipeline, report));
    fault
}

async fn run(pipeline: Pipeline, mut report: oneshot::Sender<Failure>) {
    let mut in_flight = FuturesUnordered::new();
    let (mut last_sent, mut round_trip) = (Instant::now(), SLOW);
    while !report.is_closed() {
        let waiting = pipeline.queue.waiting_steps();
        let may_send = waiting > 0 && in_flight.len() < MAX_IN_FLIGHT;
        let overdue = last_sent + if pipeline.connection.quickest_reply() < FAR { SLOW } else { FAR };
        if may_send {
            let now = Instant::now();
            if in_flight.is_empty() || waiting >= FULL_BATCH || now >= overdue {
                let scripts = pipeline.queue.take(now);
                if !scripts.is_empty() {
                    last_sent = now;
                    in_flight.push(pipeline.send(scripts, now));
                }
                continue;
            }
        }
        tokio::select! {
            biased;
            Some(result) = in_flight.next() => match result {
                Ok(time) => round_trip = time,
                Err(failure) => {
                    let _ = report.send(failure);
                    break;
                }
            },
            () = report.closed() => {}
            () = pipeline.queue.arrival() => {}
            () = async { time::sleep_until(overdue).await }, if may_send && round_trip >= SLOW => {}
        }
    }
    // A slow reply may still come in time for its callers.
    let _ = time::timeout(pipeline.backend.config.timeout, in_flight.count()).await;
}
