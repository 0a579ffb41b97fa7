//! When waiting calls are sent: at once if the node is idle, and otherwise together with those that arrive meanwhile.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{self, Instant};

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

pub struct Batching {
    pipeline: Arc<Pipeline>,
    in_flight: FuturesUnordered<BoxFuture<'static, Result<Duration, Failure>>>,
}

impl Batching {
    pub fn new(pipeline: Pipeline) -> Self {
        Self { pipeline: Arc::new(pipeline), in_flight: FuturesUnordered::new() }
    }

    /// Returns only when a reply shows a fault of the node.
    pub async fn run(&mut self) -> Failure {
        let Self { pipeline, in_flight } = self;
        let (mut last_sent, mut round_trip) = (Instant::now(), SLOW);
        loop {
            let waiting = pipeline.queue.waiting_steps();
            let may_send = waiting > 0 && in_flight.len() < MAX_IN_FLIGHT;
            let overdue = last_sent + if pipeline.connection.quickest_reply() < FAR { SLOW } else { FAR };
            if may_send {
                let now = Instant::now();
                if in_flight.is_empty() || waiting >= FULL_BATCH || now >= overdue {
                    let scripts = pipeline.queue.take(now);
                    if !scripts.is_empty() {
                        last_sent = now;
                        in_flight.push(Box::pin(pipeline.clone().send(scripts, now)));
                    }
                    continue;
                }
            }
            tokio::select! {
                biased;
                Some(result) = in_flight.next() => match result {
                    Ok(time) => round_trip = time,
                    Err(failure) => return failure,
                },
                () = pipeline.queue.arrival() => {}
                () = async { time::sleep_until(overdue).await }, if may_send && round_trip >= SLOW => {}
            }
        }
    }

    /// Sends no more, and waits for the replies to what was sent.
    pub async fn finish(self) {
        self.in_flight.count().await;
    }
}
