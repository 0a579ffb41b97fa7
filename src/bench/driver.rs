//! One thread's share of the load: sends each call when it is due and has room, and counts the answers.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::BytesMut;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::runtime::Handle;

use super::{Progress, measurements::Measurements, timer::Timer, workload::Requests};
use crate::client::Caller;

/// How often a thread looks at the end of the run and publishes its progress.
const TICK: Duration = Duration::from_millis(50);

/// One stretch of sending, which ends after `time` or `calls`.
#[derive(Clone, Copy)]
pub struct Phase {
    pub time: Option<Duration>,
    pub calls: Option<u64>,
    /// Calls a second. Without it, each answer is followed at once by the next call.
    pub rate: Option<f64>,
    pub burst: u64,
    pub timeout: Duration,
}

pub struct Driver<'a> {
    /// Each with the time since which it has been free.
    idle: VecDeque<(Caller, Instant)>,
    requests: Requests<'a>,
    buffer: BytesMut,
    timer: Timer,
    progress: &'a Progress,
}

impl<'a> Driver<'a> {
    pub fn new(callers: Vec<Caller>, requests: Requests<'a>, progress: &'a Progress) -> Result<Self> {
        let idle = callers.into_iter().map(|caller| (caller, Instant::now())).collect();
        Ok(Self { idle, requests, buffer: BytesMut::with_capacity(64 << 10), timer: Timer::new()?, progress })
    }

    /// A caller is lost with a call that is never answered.
    pub fn has_callers(&self) -> bool {
        !self.idle.is_empty()
    }

    /// Returns when every call sent has been answered or has timed out.
    pub async fn run(&mut self, phase: Phase) -> Result<Measurements> {
        let (mut measured, mut flying) = (Measurements::default(), FuturesUnordered::new());
        let (start, busy_before) = (Instant::now(), busy_time());
        let (mut now, mut last_sent, mut tick) = (start, start, pin!(tokio::time::sleep(TICK)));
        let (mut sent, mut published) = (0, 0);
        let mut end = phase.time.map(|time| start + time);
        let calls = match (phase.rate, phase.time) {
            (Some(rate), Some(time)) => phase.calls.unwrap_or(u64::MAX).min((rate * time.as_secs_f64()).ceil() as u64),
            _ => phase.calls.unwrap_or(u64::MAX),
        };
        let scheduled = |call: u64| {
            phase.rate.map(|rate| start + Duration::from_secs_f64((call - call % phase.burst) as f64 / rate))
        };
        let late = || format!("no answer in {:?}", phase.timeout);
        loop {
            // A call that was due before the end, and has had room since then, is still sent.
            let is_sending = |sent, free_since| {
                let ready = scheduled(sent).map_or(now, |due: Instant| due.max(free_since));
                sent < calls && end.is_none_or(|end| ready < end)
            };
            while scheduled(sent).is_none_or(|due| due <= now)
                && let Some((mut caller, free_since)) = self.idle.pop_front_if(|(_, since)| is_sending(sent, *since))
            {
                let due = scheduled(sent).unwrap_or(now);
                measured.lag.saturating_record(now.saturating_duration_since(due.max(free_since)).as_micros() as u64);
                let (body, sent_at) = (caller.encode(self.requests.draw(), &mut self.buffer), now);
                let (look_for_limit, closing) = (!measured.met_a_limit, self.requests.closing());
                flying.push(async move {
                    let reply = match closing {
                        Some(closing) => Box::pin(caller.ask_and_close(body, closing)).await,
                        None => caller.ask(body, look_for_limit).await,
                    };
                    (reply, caller, due, sent_at)
                });
                (sent, last_sent) = (sent + 1, now);
            }
            let next_due = self.idle.front().filter(|(_, since)| is_sending(sent, *since)).and(scheduled(sent));
            if next_due.is_none() && (flying.is_empty() || now > last_sent + phase.timeout) {
                break;
            }
            tokio::select! {
                biased;
                () = &mut tick => {
                    now = Instant::now();
                    tick.as_mut().reset((now + TICK).into());
                    let answered = measured.ok + measured.over_limit;
                    self.progress.answered.fetch_add(answered - std::mem::replace(&mut published, answered), Relaxed);
                    if self.progress.stop.load(Relaxed) {
                        end = Some(end.map_or(now, |end| end.min(now)));
                    }
                }
                Some((reply, caller, due, sent_at)) = flying.next() => {
                    now = Instant::now();
                    match reply {
                        _ if now - sent_at > phase.timeout => measured.failed(late(), 1),
                        Ok(reply) => measured.answered(reply, now - due),
                        Err(error) => measured.failed(format!("{error:#}"), 1),
                    }
                    self.idle.push_back((caller, now));
                }
                woken = self.timer.sleep_until(next_due.unwrap_or(now)), if next_due.is_some() => {
                    woken?;
                    now = Instant::now();
                }
            }
        }
        if !flying.is_empty() {
            measured.failed(late(), flying.len() as u64);
        }
        measured.elapsed = now - start;
        if let Some(rate) = phase.rate {
            let due = (rate * (end.map_or(now, |end| end.min(now)) - start).as_secs_f64()).ceil() as u64;
            measured.unsent = due.min(calls).saturating_sub(sent);
            measured.elapsed = measured.elapsed.max(Duration::from_secs_f64(sent as f64 / rate));
        }
        measured.busy = (busy_time() - busy_before).as_secs_f64() / measured.elapsed.max(TICK).as_secs_f64();
        Ok(measured)
    }
}

/// The time that this thread has spent outside its wait for events, including any for which it was denied a core.
fn busy_time() -> Duration {
    Handle::current().metrics().worker_total_busy_duration(0)
}
