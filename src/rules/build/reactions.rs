//! The options that say what follows when a counter fills: `penalty` and `notify_at`.

use super::state::Builder;
use crate::{
    limit::{Algorithm, Keyword, Limit, Micros, Penalty, SECOND},
    rules::spec::{Factor, LimitSpec},
};

const DAY: Micros = 86_400 * SECOND;
const MAX_PENALTY: Micros = 3_650 * DAY;
const MAX_MARKS: usize = 10;

fn is_window(limit: &Limit) -> bool {
    matches!(limit.algorithm, Algorithm::FixedWindow | Algorithm::SlidingWindow)
}

/// Such a limit also refuses a caller who has only too many calls open, which is no offence.
fn holds(spec: &LimitSpec, limit: &Limit) -> bool {
    limit.algorithm == Algorithm::InFlight || spec.reserve.is_set()
}

impl Builder {
    pub(super) fn set_reactions(&mut self, spec: &LimitSpec, limit: &mut Limit) {
        limit.penalty = self.penalty(spec).filter(|_| !holds(spec, limit)).map(Into::into);

        let mut marks = spec.notify_at.value.clone().unwrap_or_default();
        marks.sort_unstable();
        marks.dedup();
        if marks.len() > MAX_MARKS || marks.iter().any(|mark| mark.is_zero()) {
            self.error(spec.notify_at.place, format_args!("notify_at takes up to {MAX_MARKS} marks, each above 0%"));
        }
        limit.notify_at = (!marks.is_empty() && is_window(limit)).then(|| marks.into());
    }

    pub(super) fn check_reactions(&mut self, spec: &LimitSpec, limit: &Limit) {
        if spec.notify_at.is_set() && !is_window(limit) {
            let cause = format!("notify_at does nothing on {}, which has no window", limit.algorithm.word());
            self.warn(spec.notify_at.place, cause);
        }
        if spec.penalty.is_set() && holds(spec, limit) {
            self.warn(spec.penalty.place, "penalty does nothing on in_flight or with reserve; put it on another limit");
        } else if limit.penalty.is_some() && (limit.lease || !limit.tolerance.is_zero()) {
            let cause = "with a penalty each call asks the store, so lease and tolerance save nothing";
            self.warn(spec.penalty.place, cause);
        }
    }

    fn penalty(&mut self, spec: &LimitSpec) -> Option<Penalty> {
        let (place, penalty) = (spec.penalty.place, spec.penalty.value.as_ref()?);
        if penalty.r#for.is_missing() {
            self.error(place, "a penalty needs its length, such as for: 15m");
        }
        let (first, factor) = (penalty.r#for.value?.0, penalty.factor.value.map_or(1.0, |Factor(factor)| factor));
        let max = penalty.max.value.map_or(first.max(DAY), |time| time.0);
        if max < first || max > MAX_PENALTY {
            self.error(place, "a penalty's max must be no shorter than its for, and both at most 3650d");
            return None;
        }
        Some(Penalty { first, factor, max })
    }
}
