//! What a call would meet: `sluicegate explain` prints this, and the admin port serves it.

use serde::{Deserialize, Serialize};

use super::{LimitView, Trace};
use crate::{
    call::{Call, Descriptor},
    limit::{Unit, Window},
    mask,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub domain: String,
    pub descriptors: Vec<Explained>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explained {
    pub descriptor: String,
    #[serde(flatten)]
    pub trace: Trace,
    /// The limits that apply in this call.
    pub counters: Vec<CounterView>,
    /// What the rule's flags, and the call's other descriptors, do to it.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterView {
    pub limit: LimitView,
    /// The key in the store, with secrets masked and bytes that are not printable ASCII escaped as `redis-cli` reads them in quotes.
    pub key: String,
}

impl Explanation {
    /// `found` has each descriptor's trace, and the counters that the limiter would touch.
    pub fn new(call: &Call, found: impl IntoIterator<Item = (Trace, Vec<CounterView>)>) -> Self {
        let explained = call.descriptors.iter().zip(found).map(|(descriptor, (trace, counters))| Explained {
            descriptor: mask::descriptor(descriptor).to_string(),
            trace,
            counters,
            notes: Vec::new(),
        });
        let mut descriptors: Vec<_> = explained.collect();
        for i in 0..descriptors.len() {
            descriptors[i].notes = notes(&descriptors[i], &descriptors);
            let undated = undated(&descriptors[i], &call.descriptors[i]);
            descriptors[i].notes.extend(undated);
        }
        Self { domain: String::from_utf8_lossy(&call.domain).into_owned(), descriptors }
    }

    pub fn all_matched(&self) -> bool {
        self.descriptors.iter().all(|explained| explained.trace.rule.is_some())
    }
}

fn undated(explained: &Explained, descriptor: &Descriptor) -> Option<String> {
    let key = explained.counters.iter().find_map(|counter| counter.limit.window_from.as_ref())?;
    let entry = descriptor.entries.iter().find(|entry| entry.key == key)?;
    let is_date = Window::from(Unit::Month).counted_from(&entry.value).is_some();
    (!is_date).then(|| format!("{key} is not a date or a Unix time, so the windows are the calendar's"))
}

fn notes(explained: &Explained, call: &[Explained]) -> Vec<String> {
    let Some(rule) = &explained.trace.rule else { return Vec::new() };
    let flags = [
        (rule.exempt, "exempt: lifts every limit of the call"),
        (rule.unlimited, "unlimited: always passes, and counts nothing"),
        (rule.shadow_mode, "shadow mode: counts, but never refuses"),
        (rule.quota_mode, "quota mode: refuses only when all of the call's quota descriptors are over"),
    ];
    let mut notes: Vec<_> = flags.into_iter().filter(|(on, _)| *on).map(|(_, note)| note.to_owned()).collect();
    let matched = || call.iter().filter_map(|other| Some((&other.descriptor, other.trace.rule.as_ref()?)));
    for limit in rule.limits.iter().filter(|limit| explained.counters.iter().all(|counter| counter.limit != **limit)) {
        let exempting = matched().find(|(_, other)| other.exempt).map(|(by, _)| format!("{by} is exempt"));
        let replacing =
            matched().find(|(_, other)| limit.name.as_ref().is_some_and(|name| other.replaces.contains(name)));
        let why = exempting.or_else(|| replacing.map(|(by, _)| format!("{by} replaces it")));
        notes.extend(why.map(|why| format!("the limit of {} does not apply: {why}", limit.text)));
    }
    notes
}
