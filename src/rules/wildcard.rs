//! Patterns in which `*` stands for any run of bytes, and an index that finds the first match among many.

use std::{cmp::Reverse, collections::HashMap};

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

use super::budget::{Budget, TooCostly};

/// Up to this many patterns are simply tried in turn.
const FEW: usize = 8;
/// The most parts by which one pattern is filed.
const MAX_FILINGS: usize = 4;

/// What it takes from a [`Budget`] to try or find one part, and to pass over a byte in search of one part or of many.
const STEPS_PER_PART: usize = 12;
const STEPS_PER_BYTE: usize = 2;
const STEPS_PER_INDEXED_BYTE: usize = 10;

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
    pub fn new(pattern: impl AsRef<[u8]>) -> Self {
        Self { parts: pattern.as_ref().split(|&byte| byte == b'*').map(Box::from).collect() }
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let [first, inside @ .., last] = &*self.parts else { return *self.parts[0] == *value };
        let between = value.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        between.and_then(|rest| inside.iter().map(|part| &**part).try_fold(rest, after_first)).is_some()
    }

    /// The most steps that [`Self::matches`] takes.
    fn cost(&self, value: &[u8]) -> usize {
        let is_searched = self.parts.len() > 2 && value.starts_with(&self.parts[0]);
        let compared = self.parts[0].len() + self.parts[self.parts.len() - 1].len();
        STEPS_PER_PART * self.parts.len() + compared / 8 + if is_searched { STEPS_PER_BYTE * value.len() } else { 0 }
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
pub struct WildcardSet<T> {
    patterns: Vec<Wildcard>,
    /// What each pattern leads to.
    targets: Vec<T>,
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

impl<T: Copy> WildcardSet<T> {
    /// The pattern is not found until the set has been indexed again.
    pub fn push(&mut self, pattern: Wildcard, target: T) {
        self.patterns.push(pattern);
        self.targets.push(target);
    }

    pub fn index(&mut self) {
        self.all = Group::new(&self.patterns, (0..self.patterns.len()).collect(), &[]);
    }

    pub fn targets(&self) -> &[T] {
        &self.targets
    }

    /// The targets of the patterns that are nothing but stars.
    pub fn catch_alls(&self) -> impl Iterator<Item = T> {
        let is_all_stars = |pattern: &Wildcard| pattern.parts.len() > 1 && pattern.literals().next().is_none();
        self.patterns.iter().zip(&self.targets).filter(move |(it, _)| is_all_stars(it)).map(|(_, target)| *target)
    }

    /// The first target whose pattern matches, and which `confirm` accepts.
    pub fn first(
        &self,
        value: &[u8],
        budget: &mut Budget,
        confirm: impl Fn(T, &mut Budget) -> Result<bool, TooCostly>,
    ) -> Result<Option<T>, TooCostly> {
        let mut best = usize::MAX;
        self.all.visit(value, budget, &mut |candidates, budget| {
            for &i in candidates {
                if i >= best {
                    break;
                }
                budget.spend(self.patterns[i].cost(value))?;
                if self.patterns[i].matches(value) && confirm(self.targets[i], budget)? {
                    best = i;
                }
            }
            Ok(())
        })?;
        Ok(self.targets.get(best).copied())
    }
}

impl Group {
    /// `known` are the parts that the members have been filed under so far.
    fn new(patterns: &[Wildcard], members: Vec<usize>, known: &[Literal<'_>]) -> Self {
        if members.len() <= FEW || known.len() == MAX_FILINGS {
            return Self { unfiled: members, indexes: Vec::new() };
        }
        let literals = |i: usize| patterns[i].literals().filter(|literal| !known.contains(literal));
        let mut occurrences = HashMap::<_, usize>::new();
        for literal in members.iter().copied().flat_map(literals) {
            *occurrences.entry(literal).or_default() += 1;
        }
        let (mut filed, mut unfiled) = (IndexMap::<_, Vec<usize>>::new(), Vec::new());
        for i in members {
            let rarest = literals(i).min_by_key(|literal @ (position, part)| {
                (occurrences[literal], *position == Position::Inside, Reverse(part.len()))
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

    /// Hands over each list of patterns that may match the value, once however often their part occurs in it.
    fn visit(
        &self,
        value: &[u8],
        budget: &mut Budget,
        try_each: &mut impl FnMut(&[usize], &mut Budget) -> Result<(), TooCostly>,
    ) -> Result<(), TooCostly> {
        try_each(&self.unfiled, budget)?;
        for Index { position, parts, groups } in &self.indexes {
            let reach = parts.max_pattern_len().min(value.len());
            let (searched, words) = match position {
                Position::Start => (&value[..reach], 0),
                Position::End => (&value[value.len() - reach..], 0),
                Position::Inside => (value, groups.len().div_ceil(64)),
            };
            budget.spend(STEPS_PER_PART + STEPS_PER_INDEXED_BYTE * searched.len() + words)?;
            let mut seen: SmallVec<[u64; 32]> = smallvec![0; words];
            for found in parts.find_overlapping_iter(searched) {
                budget.spend(STEPS_PER_PART)?;
                let part = found.pattern().as_usize();
                let counts = match position {
                    Position::Start => found.start() == 0,
                    Position::End => found.end() == reach,
                    Position::Inside => {
                        let (before, bit) = (seen[part / 64], 1 << (part % 64));
                        seen[part / 64] |= bit;
                        before & bit == 0
                    }
                };
                if counts {
                    groups[part].visit(value, budget, try_each)?;
                }
            }
        }
        Ok(())
    }
}
