//! Patterns in which `*` stands for any run of bytes, and an index that finds the first match among many.

use std::{cmp::Reverse, collections::HashMap};

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

/// Up to this many patterns are simply tried in turn.
const FEW: usize = 8;
/// The most parts by which one pattern is filed.
const MAX_FILINGS: usize = 4;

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

type Literal<'a> = (Position, &'a [u8]);

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self { parts: pattern.split('*').map(|part| part.as_bytes().into()).collect() }
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let [first, inside @ .., last] = &*self.parts else { return *self.parts[0] == *value };
        let between = value.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        between.and_then(|rest| inside.iter().map(|part| &**part).try_fold(rest, after_first)).is_some()
    }

    fn literals(&self) -> impl Iterator<Item = Literal<'_>> {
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
/// in the value, and looks only at the patterns filed under those. Where these are many, they are filed again by
/// another part.
#[derive(Debug, Default)]
pub struct WildcardSet {
    patterns: Vec<Wildcard>,
    all: Group,
}

#[derive(Debug, Default)]
struct Group {
    /// The patterns to try one by one, in order.
    unfiled: Vec<usize>,
    indexes: Vec<Index>,
}

#[derive(Debug)]
struct Index {
    position: Position,
    parts: AhoCorasick,
    /// One for each part.
    groups: Vec<Group>,
}

impl WildcardSet {
    pub fn new(patterns: Vec<Wildcard>) -> Self {
        Self { all: Group::new(&patterns, (0..patterns.len()).collect(), &[]), patterns }
    }

    /// The first pattern that is nothing but stars.
    pub fn catch_all(&self) -> Option<usize> {
        self.patterns.iter().position(|pattern| pattern.literals().next().is_none())
    }

    /// The position of the first pattern that matches.
    pub fn first(&self, value: &[u8]) -> Option<usize> {
        let mut best = None;
        self.search(&self.all, value, &mut best);
        best
    }

    fn search(&self, group: &Group, value: &[u8], best: &mut Option<usize>) {
        let mut earlier = group.unfiled.iter().copied().take_while(|&i| best.is_none_or(|best| i < best));
        *best = earlier.find(|&i| self.patterns[i].matches(value)).or(*best);
        for index in &group.indexes {
            index.candidates(value, |group| self.search(group, value, best));
        }
    }
}

impl Group {
    /// `known` are the parts that the members have been filed under so far.
    fn new(patterns: &[Wildcard], members: Vec<usize>, known: &[Literal<'_>]) -> Self {
        if members.len() <= FEW || known.len() == MAX_FILINGS {
            return Self { unfiled: members, indexes: Vec::new() };
        }
        let literals = |i: usize| patterns[i].literals().filter(|literal| !known.contains(literal));
        let mut shared_by = HashMap::<_, usize>::new();
        for literal in members.iter().copied().flat_map(literals) {
            *shared_by.entry(literal).or_default() += 1;
        }
        let (mut filed, mut unfiled) = (IndexMap::<_, Vec<usize>>::new(), Vec::new());
        for i in members {
            let rarest = literals(i).min_by_key(|literal @ (position, part)| {
                (shared_by[literal], *position == Position::Inside, Reverse(part.len()))
            });
            rarest.map_or(&mut unfiled, |literal| filed.entry(literal).or_default()).push(i);
        }
        let index = |position| {
            let here = filed.iter().filter(|((at, _), _)| *at == position).map(|(literal, members)| {
                (literal.1, Self::new(patterns, members.clone(), &[known, &[*literal]].concat()))
            });
            let (parts, groups): (Vec<_>, Vec<_>) = here.unzip();
            let automaton = || AhoCorasick::new(&parts).expect("rules are far smaller than an automaton's limits");
            (!parts.is_empty()).then(|| Index { position, parts: automaton(), groups })
        };
        let indexes = [Position::Start, Position::End, Position::Inside].into_iter().filter_map(index).collect();
        Self { unfiled, indexes }
    }
}

impl Index {
    /// Visits the group of each part that is in its position in the value, once however often it occurs.
    fn candidates(&self, value: &[u8], mut visit: impl FnMut(&Group)) {
        let reach = self.parts.max_pattern_len().min(value.len());
        match self.position {
            Position::Start => {
                let found = self.parts.find_overlapping_iter(&value[..reach]).filter(|found| found.start() == 0);
                found.for_each(|found| visit(&self.groups[found.pattern()]));
            }
            Position::End => {
                let found = self.parts.find_overlapping_iter(&value[value.len() - reach..]);
                found.filter(|found| found.end() == reach).for_each(|found| visit(&self.groups[found.pattern()]));
            }
            Position::Inside => {
                let mut seen: SmallVec<[u64; 32]> = smallvec![0; self.groups.len().div_ceil(64)];
                for part in self.parts.find_overlapping_iter(value).map(|found| found.pattern().as_usize()) {
                    let (word, bit) = (&mut seen[part / 64], 1 << (part % 64));
                    if *word & bit == 0 {
                        *word |= bit;
                        visit(&self.groups[part]);
                    }
                }
            }
        }
    }
}
