//! Log lines about single calls.

use std::{
    mem,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{Level, debug, info};

use super::{
    call_text::{descriptor_text, descriptors_text, domain_text, verdict},
    logs::REFUSALS,
};
use crate::{
    call::Call,
    limiter::{Answer, Error},
    rules::Rule,
};

/// The most lines a second from one worker, so that logging never sets the pace of a busy server.
const MAX_CALL_LINES: u32 = 1_000;
const MAX_REFUSAL_LINES: u32 = 100;

/// One for each worker. A kind of line that is switched off has no throttle.
pub struct CallLog {
    calls: Option<Mutex<Throttle>>,
    refusals: Option<Mutex<Throttle>>,
}

impl CallLog {
    pub fn new(log_refusals: bool) -> Self {
        Self {
            calls: tracing::enabled!(Level::DEBUG).then(|| Throttle::new(MAX_CALL_LINES).into()),
            refusals: log_refusals.then(|| Throttle::new(MAX_REFUSAL_LINES).into()),
        }
    }

    pub fn write(&self, call: &Call, result: &Result<Answer, Error>) {
        if let Some(skipped) = self.calls.as_ref().and_then(|lines| lines.lock().admit(Instant::now())) {
            let (domain, descriptors) = (domain_text(call), descriptors_text(call));
            debug!(%domain, %descriptors, verdict = verdict(result), skipped, "call");
        }
        if let (Some(lines), Ok(answer)) = (&self.refusals, result) {
            log_refusals(lines, call, answer);
        }
    }
}

/// Logs each descriptor that refused the call, or would have but for a shadow mode.
fn log_refusals(lines: &Mutex<Throttle>, call: &Call, answer: &Answer) {
    for (descriptor, status) in call.descriptors.iter().zip(&answer.statuses) {
        let shadow_rule = !status.refused && status.reading.as_ref().is_some_and(|reading| reading.over);
        let refusing = status.refused && (answer.refused || answer.shadowed);
        if (refusing || shadow_rule)
            && let Some(skipped) = lines.lock().admit(Instant::now())
        {
            info!(
                target: REFUSALS,
                domain = %domain_text(call),
                descriptor = %descriptor_text(descriptor),
                rule = answer.rule(status).map(Rule::path_text),
                limit = status.reading.as_ref().map(|reading| reading.limit.to_string()),
                shadow = shadow_rule || answer.shadowed,
                skipped,
                "refused",
            );
        }
    }
}

/// Lets through so many lines a second.
struct Throttle {
    per_second: u32,
    since: Instant,
    written: u32,
    skipped: u64,
}

impl Throttle {
    fn new(per_second: u32) -> Self {
        Self { per_second, since: Instant::now(), written: 0, skipped: 0 }
    }

    /// `Some` if a line may be written, with the number of those held back since the last one, if there were any.
    fn admit(&mut self, now: Instant) -> Option<Option<u64>> {
        if now - self.since >= Duration::from_secs(1) {
            (self.since, self.written) = (now, 0);
        }
        if self.written == self.per_second {
            self.skipped += 1;
            return None;
        }
        self.written += 1;
        Some(Some(mem::take(&mut self.skipped)).filter(|skipped| *skipped > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_line_says_how_many_were_held_back() {
        let mut throttle = Throttle::new(2);
        let start = throttle.since;
        let admitted = [0, 1, 2, 999, 1_000, 1_001].map(|ms| throttle.admit(start + Duration::from_millis(ms)));
        assert_eq!(admitted, [Some(None), Some(None), None, None, Some(Some(2)), Some(None)]);
    }
}
