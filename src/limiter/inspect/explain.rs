//! What a call would meet. It needs no store, so the command line uses it on rule files too.

use super::{finder::Finder, found::Found, search};
use crate::{
    call::Call,
    limiter::{answer::Error, options::Options},
    rules::{CounterView, Explanation, Rules},
    store::{Clock, KeySpace},
};

const MASKED: &str = "a fingerprint or a hash cannot be tried on wildcards and regexes, and gives no true key; \
    look up its counters to see its rule";

/// Yields between descriptors, since finding one's nearest miss can take a pass over all the rules.
pub async fn explain(call: &Call, rules: &Rules, options: &Options, keys: &KeySpace) -> Result<Explanation, Error> {
    let (mut call, mut traces) = (call.clone(), Vec::new());
    for descriptor in &mut call.descriptors {
        *descriptor = search::unmasked_by_rules(descriptor, rules);
        traces.push(rules.trace(&call.domain, &descriptor.entries));
        tokio::task::yield_now().await;
    }
    let view = |found: &Found<'_>| CounterView { limit: (&found.counter.limit).into(), key: found.shown_key() };
    let found = Finder::new(rules, options, keys, Clock::System.now()).of_call(&call)?;
    let counters = found.iter().map(|each| each.iter().map(view).collect());
    let mut explanation = Explanation::new(&call, traces.into_iter().zip(counters));
    for (explained, descriptor) in explanation.descriptors.iter_mut().zip(&call.descriptors) {
        explained.notes.extend(search::has_stand_in(descriptor).then(|| MASKED.to_owned()));
    }
    Ok(explanation)
}
