//! The scripts' input and output, as `lua/driver.lua` and `lua/types.lua` define them.

use bytes::Bytes;
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::{
    Outcome,
    term::{Encoding, Step, Term},
};
use crate::limit::{MAX_EXACT, Micros};

/// The most steps in a script. It keeps one under a millisecond, and lets a byte number its keys and terms.
pub const MAX_STEPS: usize = 255;

/// The size of a step's outcome in a reply.
const STEP_BYTES: usize = 32;

/// Calls that one run of a script decides.
#[derive(Debug, Default)]
pub struct Batch {
    pub keys: IndexSet<Bytes, foldhash::fast::RandomState>,
    pub terms: Vec<Term>,
    /// For each step, the numbers of its key and its term, from 1.
    pub steps: Vec<[u8; 2]>,
    /// One for each key.
    encodings: Vec<u8>,
    /// An id and an amount for each step on a set of holders.
    holders: Vec<u8>,
}

impl Batch {
    pub fn with_capacity(steps: usize) -> Self {
        let steps = steps.min(MAX_STEPS);
        Self {
            keys: IndexSet::with_capacity_and_hasher(steps, Default::default()),
            terms: Vec::new(),
            steps: Vec::with_capacity(steps),
            encodings: Vec::with_capacity(steps),
            holders: Vec::new(),
        }
    }

    pub fn has_room(&self, steps: usize) -> bool {
        self.steps.len() + steps <= MAX_STEPS
    }

    /// Adds the steps of one call, which stand or fall together. There must be room.
    pub fn push(&mut self, call: impl ExactSizeIterator<Item = Step>) {
        let last = call.len() - 1;
        for (i, Step { key, mut term, holder }) in call.enumerate() {
            if term.encoding == Encoding::Holders {
                self.holders.extend([holder.to_le_bytes(), term.amount().to_le_bytes()].as_flattened());
            }
            term.last |= i == last;
            let (key, new) = self.keys.insert_full(key);
            if new {
                self.encodings.push(term.encoding as u8);
            }
            let term = self.terms.iter().rposition(|known| *known == term).unwrap_or_else(|| {
                self.terms.push(term);
                self.terms.len() - 1
            });
            self.steps.push([key, term].map(|index| u8::try_from(index + 1).expect("a batch with room")));
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.terms.clear();
        self.steps.clear();
        self.encodings.clear();
        self.holders.clear();
    }

    /// `ARGV` for `lua/redis.lua`. Without a time, the script asks the server.
    pub fn arguments(&self, now: Option<Micros>) -> SmallVec<[Bytes; 3]> {
        let mut terms = Vec::with_capacity(8 + self.terms.len() * Term::BYTES);
        terms.extend((now.unwrap_or(0) as f64).to_le_bytes());
        self.terms.iter().for_each(|term| term.write(&mut terms));
        let steps = [self.steps.as_flattened(), &self.encodings].concat();
        let holders = (!self.holders.is_empty()).then(|| self.holders.clone());
        [terms, steps].into_iter().chain(holders).map(Bytes::from).collect()
    }
}

/// What `lua/redis.lua` returns.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Decided(Vec<Outcome>),
    /// A window's edges did not hold the store's time, which is this. Nothing was charged.
    Stale(Micros),
}

impl Reply {
    /// Reads the reply to a batch of so many steps, unless it cannot be one.
    pub fn decode(bytes: &[u8], steps: usize) -> Option<Self> {
        let (now, rest) = bytes.split_first_chunk()?;
        let now = f64::from_le_bytes(*now);
        if !(0.0..MAX_EXACT as f64).contains(&now) {
            return None;
        }
        let now = now as Micros;
        let read = |numbers: &[u8; STEP_BYTES]| {
            outcome(now, [0, 1, 2, 3].map(|i| f64::from_le_bytes(numbers.as_chunks().0[i])))
        };
        match rest.as_chunks() {
            ([], []) => Some(Self::Stale(now)),
            (outcomes, []) if outcomes.len() == steps => Some(Self::Decided(outcomes.iter().map(read).collect())),
            _ => None,
        }
    }
}

/// Reads the driver's four numbers for a step.
pub fn outcome(now: Micros, [code, left, reset, receipt]: [f64; 4]) -> Outcome {
    let time = |time: f64| (time as Micros).min(MAX_EXACT);
    let code = code as u64;
    Outcome {
        fits: code & 1 != 0,
        charged: code & 2 != 0,
        left: left as i64,
        reset: time(reset),
        spent_for: (code >> 2).min(MAX_EXACT),
        receipt: time(receipt),
        now,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_reply_is_taken_only_with_one_outcome_for_each_step(
            now in 0..1_u64 << 53,
            rest in prop_oneof![
                prop::collection::vec(any::<u8>(), 0..100),
                prop::collection::vec(any::<[u8; STEP_BYTES]>(), 0..4).prop_map(|steps| steps.concat()),
            ],
            steps in 1..4_usize,
        ) {
            let bytes = [&(now as f64).to_le_bytes()[..], &rest].concat();
            match Reply::decode(&bytes, steps) {
                Some(Reply::Stale(time)) => prop_assert_eq!((time, rest.len()), (now, 0)),
                Some(Reply::Decided(outcomes)) => {
                    prop_assert_eq!((outcomes.len(), rest.len()), (steps, STEP_BYTES * steps));
                    prop_assert!(outcomes.iter().all(|outcome| outcome.now == now && outcome.reset <= MAX_EXACT));
                }
                None => prop_assert!(!rest.is_empty() && rest.len() != STEP_BYTES * steps),
            }
        }
    }

    #[test]
    fn a_reply_needs_a_possible_time() {
        for time in [f64::NAN, f64::INFINITY, -1.0, 1e16] {
            assert_eq!(Reply::decode(&time.to_le_bytes(), 1), None);
        }
        assert_eq!(Reply::decode(b"OK", 1), None);
    }
}
