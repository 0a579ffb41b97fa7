//! `notify_at`: one log line and one count, over all replicas, when a counter reaches a mark in a window.
//!
//! A replica that sees a counter at or past a mark claims that mark in the store, once. The first to claim it reports
//! it. Going by the level, and not by the call that crosses it, makes refunds, undone charges and late writes harmless.

use bytes::Bytes;

use super::{
    inspect::shown_part,
    metrics::METRICS,
    plan::{Plan, Source},
};
use crate::{
    bounded::{BoundedMap, Evictable},
    call::{Call, Descriptor},
    limit::{Algorithm, Limit, Micros, Percent, SECOND, Unit, Window},
    mask,
    store::{Action, Counter, Deadline, Format, KeySpace, Op, Parsed, Store, Take},
};

/// A claim that is forgotten is only made again.
const MAX_CLAIMS: usize = 100_000;

/// The highest mark of each counter that this replica has claimed.
pub struct Notices(BoundedMap<Claimed>);

struct Claimed {
    mark: Percent,
    size: u64,
    window_end: Micros,
}

/// The marks that a counter has newly been seen to reach.
pub struct Notice {
    counter: Counter,
    marks: Vec<Percent>,
    used: u64,
    window_end: Micros,
    /// For a key in the reference's format, which cannot be taken apart. It is masked.
    caller: Option<(Bytes, Descriptor)>,
}

impl Default for Notices {
    fn default() -> Self {
        Self(BoundedMap::new(MAX_CLAIMS))
    }
}

impl Evictable for Claimed {
    fn expires(&self) -> Micros {
        self.window_end
    }

    fn worth(&self) -> f32 {
        1.0
    }
}

/// A limit that is raised has new marks. Not so a sliding window, whose limit changes all the time as a credit fades.
fn size_of(limit: &Limit) -> u64 {
    if limit.algorithm == Algorithm::FixedWindow { limit.rate } else { 0 }
}

impl Notices {
    /// What is to be claimed after an op that the store has decided.
    pub fn due(&self, op: &Op) -> Option<Notice> {
        let (counter, limit) = (&op.counter, &op.counter.limit);
        let marks = limit.notify_at.as_ref().filter(|_| limit.rate > 0)?;
        let is_count = matches!(counter.format, Format::Native | Format::Reference { .. })
            && matches!(op.action, Action::Take(_) | Action::Record { .. });
        let (outcome, used) = (op.outcome().filter(|_| is_count)?, limit.rate.saturating_sub_signed(op.left_after()?));
        let reached = &marks[..marks.partition_point(|mark| mark.is_reached(used, limit.rate))];
        let claimed = Claimed { mark: *reached.last()?, size: size_of(limit), window_end: outcome.receipt };

        let key = counter.short_key();
        let mut shard = self.0.shard(&key).lock();
        let known = shard.get(&key, outcome.now).filter(|known| known.size == claimed.size).map(|known| known.mark);
        if known >= Some(claimed.mark) {
            return None;
        }
        shard.insert(&key, claimed, outcome.now);
        let marks = reached.iter().copied().filter(|mark| Some(*mark) > known).collect();
        Some(Notice { counter: counter.clone(), marks, used, window_end: outcome.receipt, caller: None })
    }

    fn forget(&self, counter: &Counter) {
        let key = counter.short_key();
        self.0.shard(&key).lock().remove(&key);
    }

    /// What is to be claimed after a call.
    pub fn due_in(&self, plan: &Plan, call: &Call) -> Vec<Notice> {
        let counted =
            plan.checks.iter().filter(|it| it.is_limit() && matches!(it.source, Source::Store | Source::Lease(_)));
        let due = counted.filter_map(|check| {
            let notice = self.due(&check.op)?;
            Some(Notice {
                caller: Some((call.domain.clone(), mask::descriptor(&call.descriptors[check.descriptor]))),
                ..notice
            })
        });
        due.collect()
    }

    /// Reports each mark that no replica has claimed before.
    pub async fn claim(&self, notices: Vec<Notice>, store: &Store) {
        let marks = || notices.iter().flat_map(|notice| notice.marks.iter().map(move |mark| (notice, *mark)));
        let mut claims: Vec<_> = marks().map(|(notice, mark)| notice.claim(mark)).collect();
        store.run(&mut claims, Deadline::none()).await;
        for ((notice, mark), claim) in marks().zip(&claims) {
            match claim.outcome() {
                Some(outcome) if outcome.left == 0 => notice.report(mark, &store.global().keys),
                Some(_) => {}
                None => self.forget(&notice.counter),
            }
        }
    }
}

impl Notice {
    /// The key's ending is part of the stored format.
    fn claim(&self, mark: Percent) -> Op {
        let limit = &self.counter.limit;
        let name = format!("notified-{mark}-{}-{}", size_of(limit), self.window_end / SECOND);
        // Twice the period is longer than any month, or any day on which the clocks change.
        let life = u32::try_from(2 * limit.window.period() / SECOND).unwrap_or(u32::MAX);
        Op::new(self.counter.with_marks(&name, Window::new(Unit::Second, life, None)), Action::Take(Take::new(1)))
    }

    fn report(&self, mark: Percent, keys: &KeySpace) {
        let (domain, descriptor) =
            keys.parse(&self.counter.key).map(named_by).or(self.caller.clone()).unwrap_or_default();
        let (domain, descriptor) = (String::from_utf8_lossy(&domain), descriptor.to_string());
        let limit = &self.counter.limit;
        let (name, mark) = (limit.name.as_deref().unwrap_or_default(), mark.to_string());
        METRICS.notices.with_label_values(&[&domain, name, &mark]).inc();
        let (used, of) = (self.used, limit.rate);
        tracing::warn!(domain = &*domain, descriptor, limit = name, mark, used, of, "a counter has reached a mark");
    }
}

/// What the key names, with its secrets masked.
fn named_by(Parsed { domain, entries, .. }: Parsed) -> (Bytes, Descriptor) {
    let entries = entries.iter().map(|(key, part)| shown_part(key, part));
    (domain, Descriptor { entries: entries.collect(), ..Descriptor::default() })
}
