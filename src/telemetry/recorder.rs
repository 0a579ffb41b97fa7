//! What a worker tells telemetry about each call.

use std::{
    fmt::{self, Write},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderMap;
use opentelemetry_sdk::trace::{SdkTracer, Span};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tracing::{Level, debug, info};

use super::{Config, logs::REFUSALS, tally::Tally, traces};
use crate::{
    call::Call,
    limiter::{Answer, Error},
    rules::Rule,
};

/// The most lines a second from one worker, so that logging never sets the pace of a busy server.
const MAX_CALL_LINES: u32 = 1_000;
const MAX_REFUSAL_LINES: u32 = 100;

/// The most bytes of a caller's text in a log line or a span.
const MAX_TEXT: usize = 1_024;

/// One for each worker. Clones count into the same tally.
#[derive(Clone)]
pub struct Recorder(Arc<Worker>);

/// Aligned so that no two workers write to one cache line.
#[repr(align(128))]
struct Worker {
    count: bool,
    near_limit_ratio: f32,
    /// The control thread holds this lock only to swap in an empty tally.
    tally: Mutex<Tally>,
    call_lines: Option<Mutex<Throttle>>,
    refusal_lines: Option<Mutex<Throttle>>,
    tracer: Option<SdkTracer>,
}

/// A call that has arrived and is not yet decided.
pub struct Begun {
    at: Option<Instant>,
    span: Option<Box<Span>>,
}

impl Recorder {
    pub(super) fn new(config: &Config, tracer: Option<SdkTracer>) -> Self {
        Self(Arc::new(Worker {
            count: config.count,
            near_limit_ratio: config.near_limit_ratio,
            tally: Mutex::default(),
            call_lines: tracing::enabled!(Level::DEBUG).then(|| Throttle::new(MAX_CALL_LINES).into()),
            refusal_lines: config.log_refusals.then(|| Throttle::new(MAX_REFUSAL_LINES).into()),
            tracer,
        }))
    }

    /// Starts a call's clock and, if traces are on, a span in the trace that its headers name.
    pub fn begin(&self, headers: &HeaderMap) -> Begun {
        Begun {
            at: self.0.count.then(Instant::now),
            span: self.0.tracer.as_ref().and_then(|tracer| traces::begin(tracer, headers)),
        }
    }

    /// Records the decision. Call it before a leaky bucket's hold, which is not the server's slowness.
    pub fn record(&self, begun: Begun, call: &Call, result: &Result<Answer, Error>) {
        let worker = &*self.0;
        if let Some(at) = begun.at {
            let elapsed = at.elapsed();
            worker.tally.lock().count(call, result, elapsed, worker.near_limit_ratio);
        }
        if let Some(span) = begun.span {
            traces::end(*span, call, result);
        }
        if let Some(skipped) = worker.call_lines.as_ref().and_then(|lines| lines.lock().admit(Instant::now())) {
            let (domain, descriptors) = (domain_text(call), descriptors_text(call));
            debug!(%domain, %descriptors, verdict = verdict(result), skipped, "call");
        }
        if let (Some(lines), Ok(answer)) = (&worker.refusal_lines, result) {
            log_refusals(lines, call, answer);
        }
    }

    /// Counts a call that never reached the limiter, because it was malformed or too large.
    pub fn reject(&self) {
        if self.0.count {
            self.0.tally.lock().totals.invalid += 1;
        }
    }

    pub(super) fn take(&self) -> Tally {
        self.0.tally.lock().take()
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
                descriptor = %clipped(descriptor),
                rule = answer.rule(status).map(Rule::path_text),
                limit = status.reading.as_ref().map(|reading| reading.limit.to_string()),
                shadow = shadow_rule || answer.shadowed,
                skipped,
                "refused",
            );
        }
    }
}

pub(super) fn verdict(result: &Result<Answer, Error>) -> &'static str {
    match result {
        Ok(answer) if answer.refused => "OVER_LIMIT",
        Ok(_) => "OK",
        Err(Error::NoRules | Error::Store(_)) => "UNAVAILABLE",
        Err(_) => "INVALID_ARGUMENT",
    }
}

pub(super) fn domain_text(call: &Call) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
    clipped(percent_encode(&call.domain, ESCAPED))
}

pub(super) fn descriptors_text(call: &Call) -> String {
    clipped(fmt::from_fn(|f| {
        let mut separators = std::iter::once("").chain(std::iter::repeat(";"));
        call.descriptors.iter().zip(&mut separators).try_for_each(|(descriptor, gap)| write!(f, "{gap}{descriptor}"))
    }))
}

/// Formats no more than [`MAX_TEXT`] bytes, however long the text is.
fn clipped(text: impl fmt::Display) -> String {
    struct Clip(String);
    impl Write for Clip {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let fits = part.floor_char_boundary(MAX_TEXT - self.0.len());
            self.0.push_str(&part[..fits]);
            if fits == part.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clip = Clip(String::new());
    if write!(clip, "{text}").is_err() {
        clip.0.push_str("...");
    }
    clip.0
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

    #[test]
    fn long_text_is_cut() {
        assert_eq!(clipped("short"), "short");
        assert_eq!(clipped("é".repeat(MAX_TEXT)), "é".repeat(MAX_TEXT / 2) + "...");
    }
}
