//! Reading rules, and matching descriptors against them.

mod bounds;
mod budget;
mod folders;
mod forms;
mod gateway;
mod holding;
mod lists;
mod matching;
mod mistakes;
mod overlay;
mod properties;
mod sensitive;

use sluicegate::{
    call::Descriptor,
    rules::{Match, Rules},
};

/// A file of the domain `d`, in which the first line of `descriptors` is line 3.
fn file(descriptors: &str) -> String {
    format!("domain: d\ndescriptors:\n{}\n", descriptors.trim_start_matches('\n'))
}

fn load(descriptors: &str) -> Rules {
    Rules::from_yaml(&file(descriptors)).unwrap_or_else(|problems| panic!("{problems}"))
}

fn find<'r>(rules: &'r Rules, descriptor: &str) -> Option<Match<'r>> {
    rules.domain(b"d").unwrap().find(&descriptor.parse::<Descriptor>().unwrap().entries)
}

/// The errors or, if the text loads, the warnings.
fn problems(text: &str) -> Vec<String> {
    let problems = Rules::from_yaml(text).map_or_else(|problems| problems, |rules| rules.warnings().clone());
    problems.list.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_one_problem(text: &str, expected: &str) {
    let found = problems(text);
    assert!(
        matches!(&found[..], [only] if only.contains(expected)),
        "{text:.500}\nwanted: {expected}\nfound: {found:#?}"
    );
}
