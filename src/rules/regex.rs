//! Regexes that match a whole value within a [`Budget`].
//!
//! The `regex` crate's search cannot be stopped, and takes a second on some values. So its lazy DFA is driven from
//! here, a byte at a time. It works on bytes, so that no value slips past `.*` by holding a line break or by not being
//! UTF-8.

use regex_automata::{
    Anchored,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{self, WhichCaptures},
    util::{pool::Pool, start},
};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Look},
};

use super::{
    budget::{Budget, TooCostly},
    wildcard::Wildcard,
};

const MAX_LENGTH: usize = 4_096;
const MAX_COMPILED: usize = 128 << 10;

const STEPS_PER_SEARCH: usize = 50;
const STEPS_PER_BYTE: usize = 2;
/// Working a transition out takes time in proportion to the size of the states at its ends.
const STEPS_PER_STATE_BYTE: usize = 4;

const NEVER_GIVES_UP: &str = "the DFA has no quit bytes, and may clear its cache without limit";

pub struct Regex {
    dfa: DFA,
    /// One for each thread that searches.
    states: Pool<States, Box<dyn Fn() -> States + Send + Sync>>,
}

/// The part of the DFA that has been worked out so far.
struct States {
    cache: Cache,
    /// The most bytes that one state has taken.
    largest: usize,
}

impl Regex {
    /// Also returns the regex's outlines: wildcards, one of which matches the lower-case form of any value that the
    /// regex matches. They can be indexed, so that a value meets few regexes.
    pub fn compile(pattern: &str) -> Result<(Self, Vec<Wildcard>), String> {
        if pattern.len() > MAX_LENGTH {
            return Err(format!("it is {} bytes long; the most is {MAX_LENGTH}", pattern.len()));
        }
        // A syntax error is a picture of the pattern, with the cause on its last line.
        let cause = |error: &dyn ToString| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        let mut parser = ParserBuilder::new().unicode(false).utf8(false).dot_matches_new_line(true).build();
        let hir = parser.parse(pattern).map_err(|error| cause(&error))?;
        let outlines = outlines(&hir, 2 * pattern.len() + 128).iter().map(Wildcard::new).collect();

        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(config.nfa_size_limit(Some(MAX_COMPILED)))
            .build_from_hir(&Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]))
            .map_err(|_| format!("compiled, it exceeds the size limit of {} KiB", MAX_COMPILED >> 10))?;
        if nfa.look_set_any().contains_word_unicode() {
            return Err(r"a word boundary cannot be Unicode's; write (?-u:\b)".into());
        }
        let config = DFA::config().cache_capacity((16 << 10) + 8 * nfa.memory_usage()).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(|error| cause(&error))?;
        let source = dfa.clone();
        let states = Pool::new(Box::new(move || States { cache: source.create_cache(), largest: 0 }) as Box<_>);
        Ok((Self { dfa, states }, outlines))
    }

    pub fn matches(&self, value: &[u8], budget: &mut Budget) -> Result<bool, TooCostly> {
        budget.spend(STEPS_PER_SEARCH)?;
        let States { cache, largest } = &mut *self.states.get();
        let mut state =
            self.dfa.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).expect(NEVER_GIVES_UP);
        for &byte in value {
            // The only tagged state before the end is the dead one.
            if state.is_tagged() {
                return Ok(false);
            }
            budget.spend(STEPS_PER_BYTE)?;
            let known = self.dfa.next_state_untagged(cache, state, byte);
            if known.is_unknown() {
                let before = cache.memory_usage();
                state = self.dfa.next_state(cache, state, byte).expect(NEVER_GIVES_UP);
                *largest = cache.memory_usage().saturating_sub(before).max(*largest);
                budget.spend(STEPS_PER_STATE_BYTE * *largest)?;
            } else {
                state = known;
            }
        }
        Ok(self.dfa.next_eoi_state(cache, state).expect(NEVER_GIVES_UP).is_match())
    }
}

/// The fixed text of each alternative, with a `*` for all else: `(GET|PUT) /v\d+` gives `get /v*` and `put /v*`.
/// Alternatives that would make them longer than `most` bytes in all become a `*` too.
fn outlines(hir: &Hir, most: usize) -> Vec<Vec<u8>> {
    let anything = || vec![b"*".to_vec()];
    let size = |texts: &[Vec<u8>]| texts.iter().map(|text| text.len() + 1).sum::<usize>();
    let join = |heads: Vec<Vec<u8>>, tails: Vec<Vec<u8>>| {
        let fits = size(&heads) * tails.len() + size(&tails) * heads.len() <= 2 * most;
        let tails = if fits { tails } else { anything() };
        let heads = heads.iter().flat_map(|head| {
            tails.iter().map(move |tail| match head.ends_with(b"*") {
                true => [head, tail.strip_prefix(b"*").unwrap_or(tail)].concat(),
                false => [&head[..], tail].concat(),
            })
        });
        heads.collect()
    };
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![Vec::new()],
        HirKind::Literal(literal) => vec![literal.0.to_ascii_lowercase()],
        // Under `(?i)`, each letter is a class of its two cases.
        HirKind::Class(Class::Bytes(class)) => {
            let mut bytes =
                class.iter().flat_map(|range| range.start()..=range.end()).map(|it| it.to_ascii_lowercase());
            bytes.next().filter(|&first| bytes.all(|byte| byte == first)).map_or_else(anything, |it| vec![vec![it]])
        }
        HirKind::Capture(group) => outlines(&group.sub, most),
        HirKind::Repetition(repeated) if repeated.min > 0 => join(outlines(&repeated.sub, most), anything()),
        HirKind::Class(_) | HirKind::Repetition(_) => anything(),
        HirKind::Concat(parts) => parts.iter().map(|part| outlines(part, most)).fold(vec![Vec::new()], join),
        HirKind::Alternation(branches) => {
            let mut all: Vec<_> = branches.iter().flat_map(|branch| outlines(branch, most)).collect();
            all.sort();
            all.dedup();
            if size(&all) <= most { all } else { anything() }
        }
    }
}
