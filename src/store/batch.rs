//! The scripts' input and output, as `lua/driver.lua` and `lua/types.lua` define them.

use bytes::Bytes;
use indexmap::IndexSet;

use super::{Action, Format, Keep, Op, Outcome, Take};
use crate::limit::{Algorithm, Bounds, MAX_EXACT, Micros};

/// The most steps in a script. It keeps one under a millisecond, and lets a byte number its keys and terms.
pub const MAX_STEPS: usize = 255;

/// The size of a step's outcome in a reply.
const STEP_BYTES: usize = 25;

/// An op without its key. Most steps of a batch have one of a few terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    flags: [u8; 6],
    amounts: [f64; 10],
}

impl Term {
    const LAST: usize = 5;

    /// How `lua/redis.lua` stores the counter.
    fn kind(&self) -> u8 {
        match self.flags {
            [_, 1, ..] => 2,
            [1 | 2, ..] => 1,
            _ => 0,
        }
    }

    /// The arguments of `term` in the driver.
    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.flags.into_iter().map(f64::from).chain(self.amounts)
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub key: Bytes,
    term: Term,
}

impl Step {
    /// Lua has no calendar, so a window that needs one gets its edges here, around the store's estimated time.
    pub fn new(op: &Op, now: impl FnOnce() -> Micros) -> Self {
        let Op { counter, action, .. } = op;
        let plain = counter.format == Format::Reference;
        let limit = &counter.limit;
        let (key, bounds) = if plain {
            let now = now();
            (counter.key_at(now), limit.window.regular_bounds(now))
        } else if limit.algorithm.is_bucket() || limit.window.is_regular() {
            (counter.key.clone(), Bounds::default())
        } else {
            (counter.key.clone(), limit.window.bounds(now()))
        };

        let give_back = |cost| Take { keep: Keep::Always, ..Take::new(cost) };
        let (take, sign, receipt) = match *action {
            Action::Take(take) => (take, 1.0, 0),
            Action::Refund(cost) => (give_back(cost), -1.0, 0),
            Action::Undo { cost, receipt } => (give_back(cost), -1.0, receipt),
        };
        let algorithm = match limit.algorithm {
            Algorithm::FixedWindow => 1,
            Algorithm::SlidingWindow => 2,
            Algorithm::TokenBucket => 3,
            Algorithm::LeakyBucket => 4,
        };
        let mut amounts = [
            take.cost.min(MAX_EXACT),
            receipt,
            take.expires.unwrap_or(0),
            take.patience,
            limit.rate,
            limit.window.period(),
            limit.capacity(),
            bounds.start,
            bounds.end,
            bounds.next_end,
        ]
        .map(|amount| amount as f64);
        amounts[0] *= sign;
        let flags = [algorithm, plain.into(), take.keep as u8, take.veto.into(), take.trial.into(), 0];
        Self { key, term: Term { flags, amounts } }
    }
}

/// Calls that one run of a script decides.
#[derive(Debug, Default)]
pub struct Batch {
    pub keys: IndexSet<Bytes, foldhash::fast::RandomState>,
    pub terms: Vec<Term>,
    /// For each step, the numbers of its key and its term, from 1.
    pub steps: Vec<[u8; 2]>,
    /// One for each key.
    kinds: Vec<u8>,
}

impl Batch {
    pub fn with_capacity(steps: usize) -> Self {
        let steps = steps.min(MAX_STEPS);
        Self {
            keys: IndexSet::with_capacity_and_hasher(steps, Default::default()),
            terms: Vec::new(),
            steps: Vec::with_capacity(steps),
            kinds: Vec::with_capacity(steps),
        }
    }

    pub fn has_room(&self, steps: usize) -> bool {
        self.steps.len() + steps <= MAX_STEPS
    }

    /// Adds the steps of one call, which stand or fall together. There must be room.
    pub fn push(&mut self, call: impl ExactSizeIterator<Item = Step>) {
        let last = call.len() - 1;
        for (i, Step { key, mut term }) in call.enumerate() {
            term.flags[Term::LAST] = (i == last).into();
            let (key, new) = self.keys.insert_full(key);
            if new {
                self.kinds.push(term.kind());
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
        self.kinds.clear();
    }

    /// `ARGV` for `lua/redis.lua`. Without a time, the script asks the server.
    pub fn arguments(&self, now: Option<Micros>) -> [Bytes; 2] {
        let mut terms = Vec::with_capacity(8 + self.terms.len() * size_of::<Term>());
        terms.extend((now.unwrap_or(0) as f64).to_le_bytes());
        for term in &self.terms {
            terms.extend(term.flags);
            terms.extend_from_slice(term.amounts.map(f64::to_le_bytes).as_flattened());
        }
        [terms.into(), [self.steps.as_flattened(), &self.kinds].concat().into()]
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
        let read = |[code, numbers @ ..]: &[u8; STEP_BYTES]| {
            let number = |i: usize| f64::from_le_bytes(numbers.as_chunks().0[i]);
            outcome(now, [(*code).into(), number(0), number(1), number(2)])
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
    let code = code as u8;
    Outcome {
        fits: code & 1 != 0,
        charged: code & 2 != 0,
        left: left as i64,
        reset: time(reset),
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
