//! What one replica has done lately, in a form that can be added up.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    admin::{busiest::calls_of, refused_key::RefusedKey},
    store,
    telemetry::{CallCounts, Snapshot, Telemetry},
};

/// The most bytes that a report's rules take as JSON, and likewise its keys. The busiest come first.
const MAX_LIST_BYTES: usize = 6 << 10;
/// Keys that were refused this recently go before those with more refusals.
const LATELY: Duration = Duration::from_secs(10);
/// The most rules in a sum.
const BUSIEST: usize = 100;

/// By name, so that releases which know different figures can still be added up.
type Figures = BTreeMap<String, f64>;

/// Of one replica, or the sum over several.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    replicas: usize,
    /// Since each replica started.
    calls: Figures,
    per_second: Figures,
    /// Calls a second, in each of the latency's buckets.
    latency: Vec<f64>,
    busiest_rules: Vec<BusyRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<RefusedKey>,
}

/// All the replicas' reports, added up.
#[derive(Clone)]
pub struct Total {
    /// It has no keys.
    pub report: Arc<Report>,
    /// The worst first.
    pub keys: Arc<[RefusedKey]>,
}

#[derive(Serialize, Deserialize)]
struct BusyRule {
    domain: Arc<str>,
    path: String,
    per_second: Figures,
}

/// A replica's running totals at one time.
pub struct Reading {
    at: Instant,
    snapshot: Snapshot,
    totals: Figures,
}

impl Reading {
    pub fn take(telemetry: &Telemetry) -> Self {
        let (snapshot, (scripts, script_seconds)) = (telemetry.snapshot(), store::script_totals());
        let totals = &snapshot.totals;
        let more = [
            ("degraded", totals.degraded as f64),
            ("store_errors", totals.store_errors as f64),
            ("invalid", totals.invalid as f64),
            ("scripts", scripts as f64),
            ("script_seconds", script_seconds),
        ];
        let totals = figures(totals.decided).into_iter().chain(more.map(|(name, it)| (name.into(), it))).collect();
        Self { at: Instant::now(), snapshot, totals }
    }
}

impl Report {
    pub fn between(before: &Reading, now: &Reading, mut keys: Vec<RefusedKey>) -> Self {
        let seconds = (now.at - before.at).as_secs_f64();
        let rates = |from: &Figures, to: &Figures| -> Figures {
            to.iter().map(|(name, total)| (name.clone(), (total - from[name]).max(0.0) / seconds)).collect()
        };
        let buckets = before.snapshot.totals.latency.counts.iter().zip(now.snapshot.totals.latency.counts);

        // A rule's id means nothing across a reload, so then the rules sit one report out.
        let same_rules =
            now.snapshot.rules.as_ref().zip(before.snapshot.rules.as_ref()).filter(|(a, b)| Arc::ptr_eq(a, b));
        let earlier = |id| calls_of(&before.snapshot.by_rule, id);
        let mut ranked = now.snapshot.by_rule.clone();
        ranked.sort_by_cached_key(|&(id, calls)| {
            Reverse((calls.total().saturating_sub(earlier(id).total()), calls.total()))
        });
        let busiest = ranked.into_iter().map_while(|(id, calls)| {
            let (rule, per_second) = (&same_rules?.0.all()[id], rates(&figures(earlier(id)), &figures(calls)));
            Some(BusyRule { domain: rule.domain.clone(), path: rule.path_text(), per_second })
        });

        keys.sort_by_key(|key| key.seconds_ago > LATELY.as_secs());
        Self {
            replicas: 1,
            calls: now.totals.clone(),
            per_second: rates(&before.totals, &now.totals),
            latency: buckets.map(|(from, to)| (to - from) as f64 / seconds).collect(),
            busiest_rules: first_that_fit(busiest.take(BUSIEST)),
            keys: first_that_fit(keys),
        }
    }
}

/// Adds up reports.
#[derive(Default)]
pub struct Sum {
    whole: Report,
    rules: IndexMap<(Arc<str>, String), Figures>,
    keys: IndexMap<(String, String, Option<String>), RefusedKey>,
}

impl Sum {
    pub fn add(&mut self, report: Report) {
        let whole = &mut self.whole;
        whole.replicas += 1;
        add(&mut whole.calls, report.calls);
        add(&mut whole.per_second, report.per_second);
        whole.latency.resize(whole.latency.len().max(report.latency.len()), 0.0);
        whole.latency.iter_mut().zip(report.latency).for_each(|(sum, calls)| *sum += calls);
        for BusyRule { domain, path, per_second } in report.busiest_rules {
            add(self.rules.entry((domain, path)).or_default(), per_second);
        }
        for key in report.keys {
            let name = (key.domain.clone(), key.descriptor.clone(), key.r#override.clone());
            let add_to = |known: &mut RefusedKey| {
                known.refusals = known.refusals.saturating_add(key.refusals);
                known.seconds_ago = known.seconds_ago.min(key.seconds_ago);
            };
            self.keys.entry(name).and_modify(add_to).or_insert(key);
        }
    }

    pub fn finish(mut self) -> Total {
        self.rules.sort_by(|_, a, _, b| b.values().sum::<f64>().total_cmp(&a.values().sum()));
        self.keys.sort_by_cached_key(|_, key| Reverse(key.refusals));
        let rules = self.rules.into_iter().map(|((domain, path), per_second)| BusyRule { domain, path, per_second });
        let report = Report { busiest_rules: rules.take(BUSIEST).collect(), ..self.whole };
        Total { report: report.into(), keys: self.keys.into_values().collect() }
    }
}

fn figures(CallCounts { allowed, refused, shadowed }: CallCounts) -> Figures {
    [("allowed", allowed), ("refused", refused), ("shadowed", shadowed)]
        .map(|(name, it)| (name.into(), it as f64))
        .into()
}

fn add(sum: &mut Figures, more: Figures) {
    more.into_iter().for_each(|(name, figure)| *sum.entry(name).or_default() += figure);
}

/// One that is too long for the room that is left does not keep out those after it.
fn first_that_fit<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut room = MAX_LIST_BYTES;
    let fits = |item: &T| {
        let left = serde_json::to_vec(item).ok().and_then(|json| room.checked_sub(json.len() + 1));
        left.inspect(|left| room = *left).is_some()
    };
    items.into_iter().filter(fits).collect()
}
