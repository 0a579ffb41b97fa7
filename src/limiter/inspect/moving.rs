//! Takes counters and adjustments out of one store and into another, while both serve.

use percent_encoding::percent_decode_str;

use super::{
    MAX_SCAN,
    finder::Finder,
    found::Found,
    placing,
    portable::{Kind, Name, PortableCounter},
};
use crate::{
    call::Descriptor,
    limit::{Algorithm, Micros},
    limiter::{
        Limiter,
        adjustments::{AdjustError, Adjustment, Change, counter_name},
        answer::Error,
    },
    mask,
    store::{Action, Counter, Cursor, Format, Numbers, Op},
};

impl Limiter {
    /// What is in use among some of the store's keys, and where the next are. Only `sensitive` values are hidden.
    pub async fn export_counters(&self, cursor: Cursor) -> Result<(Vec<PortableCounter>, Option<Cursor>), Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let (page, finder) = (self.scan(cursor, MAX_SCAN).await?, self.finder(&rules));
        let (mut named, mut reads) = (Vec::new(), Vec::new());
        for key in page.keys {
            let Some((name, mut found)) = finder.name_of(&key) else { continue };
            self.apply_adjustments(&mut found);
            reads.push(Op::new(
                Counter { key, ..placing::stored(&found.counter, &name.kind, finder.now) },
                Action::Read,
            ));
            named.push((name, found.counter));
        }
        let mut counters = Vec::new();
        for ((name, counter), read) in named.into_iter().zip(self.background.store.run_all(&reads).await) {
            let mut numbers = read.map_err(Error::Store)?.numbers();
            match name.kind {
                // The reference's value does not have its window's end.
                Kind::Record(_, end) => numbers[0] = end,
                Kind::Counter if counter.format != Format::Native => numbers[0] = counter.bounds(finder.now).end,
                _ => {}
            }
            let expires = name.kind.expires(&counter, numbers, finder.now);
            if numbers[1] + numbers[2] > 0 && expires > finder.now {
                counters.push(PortableCounter { name: name.to_string(), numbers, expires });
            }
        }
        Ok((counters, page.next))
    }

    /// The adjustments of one segment, or `None` after the last.
    pub fn export_adjustments(&self, segment: usize) -> Result<Option<Vec<Adjustment>>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let finder = self.finder(&rules);
        let portable = |bare: &[u8]| Some(finder.name_of_bare(bare)?.to_string().replace('%', "%25"));
        let rows = self.adjustments(segment).next();
        Ok(rows.map(|rows| rows.into_iter().map(|(_, adjustment)| self.renamed(adjustment, portable)).collect()))
    }

    /// Raises each count that is lower here, and adds each adjustment unless there is a later one. Nothing is written
    /// if one is not valid. Returns how many counters and how many adjustments have changed.
    pub async fn import(
        &self,
        counters: &[PortableCounter],
        adjustments: Vec<Adjustment>,
    ) -> Result<(usize, usize), AdjustError> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let names: Result<Vec<_>, _> = counters.iter().map(PortableCounter::read_name).collect();
        let (names, finder) = (names.map_err(AdjustError::Invalid)?, self.finder(&rules));
        let own = |name: &[u8]| {
            let found = finder.place(&Name::parse(str::from_utf8(name).ok()?)?)?;
            Some(counter_name(&found.counter, self.global().keys()))
        };
        // They come first, since an override changes the rate at which a bucket is compared.
        let adjusted = self.put_adjustments(adjustments.into_iter().map(|it| self.renamed(it, own)).collect()).await?;

        let (mut owners, mut ops) = (Vec::new(), Vec::new());
        for (at, (counter, name)) in counters.iter().zip(&names).enumerate() {
            let Some(mut found) = finder.place(name) else { continue };
            self.apply_adjustments(&mut found);
            ops.extend(merges(found, &name.kind, counter, &finder));
            owners.resize(ops.len(), at);
        }
        let mut raised = Vec::new();
        for (owner, outcome) in owners.into_iter().zip(self.background.store.run_all(&ops).await) {
            raised.extend(outcome.map_err(Error::Store)?.charged.then_some(owner));
        }
        raised.dedup();
        Ok((raised.len(), adjusted))
    }

    /// With its counter under another name, and with the values masked that have become secret since it was made.
    fn renamed(&self, mut adjustment: Adjustment, rename: impl Fn(&[u8]) -> Option<String>) -> Adjustment {
        let descriptor = adjustment.descriptor.parse::<Descriptor>().ok();
        let masked = match &mut adjustment.change {
            Change::Block => descriptor.map(|it| self.new_block(&adjustment.domain, &it).descriptor),
            Change::Override { counter, .. } | Change::Credit { counter, .. } => {
                if let Some(name) = rename(&Vec::from_iter(percent_decode_str(counter))) {
                    *counter = name;
                }
                descriptor.map(|it| mask::descriptor(&it).to_string())
            }
        };
        Adjustment { descriptor: masked.unwrap_or(adjustment.descriptor), ..adjustment }
    }
}

/// The ops that take in one key of an export.
fn merges(found: Found<'_>, kind: &Kind, portable: &PortableCounter, finder: &Finder<'_>) -> Vec<Op> {
    let (mut counter, now) = (found.counter, finder.now);
    let PortableCounter { mut numbers, mut expires, .. } = *portable;
    let merge = |counter: &Counter, kind: &Kind, numbers: Numbers, expires: Micros| {
        Op::new(placing::stored(counter, kind, now), Action::Merge { numbers, expires })
    };
    if *kind != Kind::Counter || !counter.has_windows() {
        if !found.limit_is_known {
            counter.limit.rate = 0;
        } else if *kind == Kind::Counter || counter.limit.retain.is_some() {
            expires = kind.expires(&counter, numbers, now);
        }
        return vec![merge(&counter, kind, numbers, expires)];
    }

    let (window, own) = (&counter.limit.window, counter.bounds(now));
    if numbers[0] > now + 2 * window.period() {
        // The other store's clock is far ahead, and its window would stay in force here until then.
        return Vec::new();
    }
    let is_fixed = counter.limit.algorithm == Algorithm::FixedWindow;
    let is_current = [window.bounds(now).end, window.regular_bounds(now).end].contains(&numbers[0]);
    if is_fixed && is_current && counter.limit.window_from.is_none() && found.limit_is_known {
        // The reference's weeks and months have other edges than the calendar's.
        (numbers[0], expires) = (own.end, own.end);
    }
    let on_record = counter.limit.retain.filter(|_| numbers[0] == own.end).map(|retain| own.end + retain);
    match counter.format {
        Format::Native => {
            let record = on_record.map(|until| merge(&counter, &Kind::Record(own.start, own.end), numbers, until));
            [merge(&counter, kind, numbers, expires)].into_iter().chain(record).collect()
        }
        _ => Vec::from_iter(is_current.then(|| merge(&counter, kind, numbers, on_record.unwrap_or(expires)))),
    }
}
