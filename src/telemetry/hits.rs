//! A rule's figures as envoyproxy/ratelimit defines them: in units of cost, not in calls.

use std::ops::AddAssign;

use crate::limiter::{Answer, Reading, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    total: u64,
    within: u64,
    near: u64,
    over: u64,
    shadow: u64,
    remembered: u64,
    refunded: u64,
}

impl Hits {
    /// The name and meaning of each of [`Hits::values`].
    pub const FIGURES: [(&str, &str); 7] = [
        ("total_hits", "Cost that callers asked for."),
        ("within_limit", "Cost that fitted under the limit."),
        ("near_limit", "Cost that fell between NEAR_LIMIT_RATIO and the limit."),
        ("over_limit", "Cost that fell beyond the limit."),
        ("shadow_mode", "Cost beyond the limit of a shadow rule."),
        ("over_limit_with_local_cache", "Cost that was refused from memory, without asking the store."),
        ("total_negative_hits", "Cost that callers asked to have back."),
    ];

    pub fn values(&self) -> [u64; 7] {
        [self.total, self.within, self.near, self.over, self.shadow, self.remembered, self.refunded]
    }

    /// What one descriptor adds. `None` if no limit applied to it.
    pub fn of(answer: &Answer, status: &Status, near_limit_ratio: f32) -> Option<Self> {
        let total = status.cost;
        let Some(reading) = &status.reading else {
            if status.admitted_unread {
                return Some(Self { total, within: total, ..Self::default() });
            }
            // A failure policy or a remembered refusal can leave a counter unread.
            let limited = (status.overridden || status.rule.is_some()) && !status.unlimited && !status.replaced;
            let unread = limited && (answer.degraded || answer.remembered);
            return unread.then(|| Self { total, over: if status.refused { total } else { 0 }, ..Self::default() });
        };
        let hits = Self::of_reading(reading, total, near_limit_ratio);
        // The status shows the limit with the least left, which need not be the fullest.
        let near = status.readings().skip(1).map(|other| Self::of_reading(other, total, near_limit_ratio).near);
        Some(Self {
            near: near.filter(|_| !reading.over).fold(hits.near, u64::max),
            shadow: if status.refused { 0 } else { hits.over },
            remembered: if answer.remembered { hits.over } else { 0 },
            ..hits
        })
    }

    pub fn with_refund(self, refunded: u64) -> Self {
        Self { refunded, ..self }
    }

    /// Lays the cost on top of what was used, and sees which parts of it are near and beyond the limit.
    fn of_reading(reading: &Reading, total: u64, near_limit_ratio: f32) -> Self {
        let limit = reading.limit.capacity();
        // In single precision, so that the threshold is the very one of envoyproxy/ratelimit.
        let threshold = (limit as f32 * near_limit_ratio) as u64;
        let before = limit.saturating_add_signed(reading.before.saturating_neg());
        let after = before.saturating_add(total);
        let near = after.min(limit).saturating_sub(before.max(threshold));
        match reading.over {
            false => Self { total, within: total, near, ..Self::default() },
            true if after > limit => Self { total, near, over: after - before.max(limit), ..Self::default() },
            // There was room, but not the time to wait for a leaky bucket's turn.
            true => Self { total, over: total, ..Self::default() },
        }
    }
}

impl AddAssign for Hits {
    fn add_assign(&mut self, other: Self) {
        self.total = self.total.saturating_add(other.total);
        self.within = self.within.saturating_add(other.within);
        self.near = self.near.saturating_add(other.near);
        self.over = self.over.saturating_add(other.over);
        self.shadow = self.shadow.saturating_add(other.shadow);
        self.remembered = self.remembered.saturating_add(other.remembered);
        self.refunded = self.refunded.saturating_add(other.refunded);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::limit::{Limit, Unit, Window};

    #[test]
    fn a_cost_is_split_at_the_threshold_and_at_the_limit() {
        // Of a limit of 10: what was left, the cost, whether it was over; then within, near and over.
        for (before, cost, over, expected) in [
            (10, 8, false, [8, 0, 0]),
            (3, 2, false, [2, 1, 0]),
            (2, 2, false, [2, 2, 0]),
            (5, 9, true, [0, 2, 4]),
            (1, 3, true, [0, 1, 2]),
            (0, 3, true, [0, 0, 3]),
            (-7, 3, true, [0, 0, 3]),
            (0, 0, true, [0, 0, 0]),
            (5, 1, true, [0, 0, 1]),
            (10, u64::MAX, true, [0, 2, u64::MAX - 10]),
        ] {
            let limit = Limit::new(10, Window::new(Unit::Hour, 1, None));
            let reading = Reading { limit, over, before, remaining: 0, reset: Duration::ZERO };
            let hits = Hits::of_reading(&reading, cost, 0.8);
            assert_eq!([hits.within, hits.near, hits.over], expected, "{before} left, cost {cost}");
        }
    }
}
