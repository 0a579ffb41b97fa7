//! Patterns in which `*` stands for any run of bytes, and an index that finds the first match among many.

use std::{cmp::Reverse, collections::HashMap};

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

/// Up to this many patterns are simply tried in turn.
const FEW: usize = 8;

#[derive(Debug)]
pub struct Wildcard {
    /// The texts between the stars. The first and the last may be empty.
    parts: Box<[Box<[u8]>]>,
}

/// Where in a value a part must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Position {
    Start,
    End,
    Inside,
}

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self { parts: pattern.split('*').map(|part| part.as_bytes().into()).collect() }
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let [first, inside @ .., last] = &*self.parts else { return *self.parts[0] == *value };
        let between = value.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        let after = |rest, part| after_first(rest, part);
        between.and_then(|rest| inside.iter().map(|part| &**part).try_fold(rest, after)).is_some()
    }

    pub fn matches_everything(&self) -> bool {
        self.literals().next().is_none()
    }

    fn literals(&self) -> impl Iterator<Item = (Position, &[u8])> {
        let position = |i| match i {
            0 => Position::Start,
            i if i + 1 == self.parts.len() => Position::End,
            _ => Position::Inside,
        };
        self.parts.iter().enumerate().filter(|(_, part)| !part.is_empty()).map(move |(i, part)| (position(i), &**part))
    }
}

fn after_first<'v>(value: &'v [u8], part: &[u8]) -> Option<&'v [u8]> {
    memchr::memmem::find(value, part).map(|at| &value[at + part.len()..])
}

/// Each pattern is filed under the one of its parts that the fewest others share. A search finds the parts that occur
/// in the value, and tries only the patterns filed under those.
#[derive(Debug, Default)]
pub struct WildcardSet {
    patterns: Vec<Wildcard>,
    /// The first pattern that is nothing but stars.
    catch_all: Option<usize>,
    /// Empty while there are few patterns.
    indexes: Vec<Index>,
}

#[derive(Debug)]
struct Index {
    position: Position,
    parts: AhoCorasick,
    /// For each part, the patterns filed under it, in order.
    filed: Vec<Vec<usize>>,
}

impl WildcardSet {
    pub fn new(patterns: Vec<Wildcard>) -> Self {
        let catch_all = patterns.iter().position(Wildcard::matches_everything);
        let indexes = if patterns.len() > FEW { Index::all(&patterns) } else { Vec::new() };
        Self { patterns, catch_all, indexes }
    }

    pub fn catch_all(&self) -> Option<usize> {
        self.catch_all
    }

    /// The position of the first pattern that matches.
    pub fn first(&self, value: &[u8]) -> Option<usize> {
        if self.indexes.is_empty() {
            return self.patterns.iter().position(|pattern| pattern.matches(value));
        }
        let mut best = self.catch_all;
        for index in &self.indexes {
            index.candidates(value, |filed| {
                let mut earlier = filed.iter().copied().take_while(|&i| best.is_none_or(|best| i < best));
                best = earlier.find(|&i| self.patterns[i].matches(value)).or(best);
            });
        }
        best
    }
}

impl Index {
    fn all(patterns: &[Wildcard]) -> Vec<Self> {
        let mut shared_by = HashMap::<_, usize>::new();
        for literal in patterns.iter().flat_map(Wildcard::literals) {
            *shared_by.entry(literal).or_default() += 1;
        }
        let mut filed = IndexMap::<_, Vec<usize>>::new();
        for (i, pattern) in patterns.iter().enumerate() {
            let rarest = pattern.literals().min_by_key(|literal @ (position, part)| {
                (shared_by[literal], *position == Position::Inside, Reverse(part.len()))
            });
            rarest.into_iter().for_each(|literal| filed.entry(literal).or_default().push(i));
        }
        let index = |position| {
            let here = filed.iter().filter(|((at, _), _)| *at == position);
            let (parts, filed): (Vec<_>, Vec<_>) = here.map(|((_, part), filed)| (*part, filed.clone())).unzip();
            let parts = AhoCorasick::new(parts).expect("rules are far smaller than an automaton's limits");
            (!filed.is_empty()).then_some(Self { position, parts, filed })
        };
        [Position::Start, Position::End, Position::Inside].into_iter().filter_map(index).collect()
    }

    /// Visits the patterns of each part that is in its position in the value, once however often it occurs.
    fn candidates(&self, value: &[u8], mut visit: impl FnMut(&[usize])) {
        let reach = self.parts.max_pattern_len().min(value.len());
        match self.position {
            Position::Start => {
                let found = self.parts.find_overlapping_iter(&value[..reach]).filter(|found| found.start() == 0);
                found.for_each(|found| visit(&self.filed[found.pattern()]));
            }
            Position::End => {
                let found = self.parts.find_overlapping_iter(&value[value.len() - reach..]);
                found.filter(|found| found.end() == reach).for_each(|found| visit(&self.filed[found.pattern()]));
            }
            Position::Inside => {
                let mut seen: SmallVec<[u64; 32]> = smallvec![0; self.filed.len().div_ceil(64)];
                for part in self.parts.find_overlapping_iter(value).map(|found| found.pattern().as_usize()) {
                    let (word, bit) = (&mut seen[part / 64], 1 << (part % 64));
                    if *word & bit == 0 {
                        *word |= bit;
                        visit(&self.filed[part]);
                    }
                }
            }
        }
    }
}
