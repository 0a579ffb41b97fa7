//! What is measured, and how a row is printed.

use std::collections::BTreeMap;

use sluicegate::cli::output;

use super::{rows::Row, servers::Contender};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Rate,
    ServerCpu,
    RedisCpu,
    Scripts,
    Memory,
    CounterBytes,
    P50,
    P99,
    /// What the rate-limit filter adds to a request's median time in Envoy.
    Added,
    Failed,
    Start,
    ServerBusy,
    /// Near 100%, the load and not the server sets the rate.
    LoadBusy,
}

/// Each figure's heading and decimals.
const COLUMNS: [(Figure, &str, usize); 13] = [
    (Figure::Rate, ">calls/s", 0),
    (Figure::ServerCpu, ">CPU µs", 2),
    (Figure::RedisCpu, ">Redis µs", 2),
    (Figure::Scripts, ">scripts/s", 0),
    (Figure::Memory, ">RSS MB", 1),
    (Figure::CounterBytes, ">B/counter", 0),
    (Figure::P50, ">p50 µs", 0),
    (Figure::P99, ">p99 µs", 0),
    (Figure::Added, ">added µs", 0),
    (Figure::Failed, ">failed %", 2),
    (Figure::Start, ">start ms", 0),
    (Figure::ServerBusy, ">busy %", 1),
    (Figure::LoadBusy, ">load %", 0),
];

#[derive(Clone)]
pub struct Figures(BTreeMap<Figure, f64>);

impl<const N: usize> From<[(Figure, Option<f64>); N]> for Figures {
    fn from(figures: [(Figure, Option<f64>); N]) -> Self {
        Self(figures.into_iter().filter_map(|(figure, value)| Some((figure, value?))).collect())
    }
}

impl Figures {
    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.0.get(&figure).copied()
    }

    pub fn median(samples: &[Self]) -> Self {
        Self::from(COLUMNS.map(|(figure, ..)| {
            let mut values: Vec<_> = samples.iter().filter_map(|sample| sample.get(figure)).collect();
            values.sort_by(f64::total_cmp);
            (figure, values.len().checked_sub(1).map(|last| values[last / 2].midpoint(values[last.div_ceil(2)])))
        }))
    }

    /// How many times better these figures are than the best of `peers`.
    fn lead(&self, peers: &[(Contender, Self)], figure: Figure) -> Option<f64> {
        let ours = self.get(figure)?;
        let leads = peers.iter().filter_map(|(_, peer)| match figure {
            Figure::Scripts | Figure::Failed | Figure::ServerBusy | Figure::LoadBusy => None,
            Figure::Rate => Some(ours / peer.get(figure)?),
            _ => Some(peer.get(figure)? / ours),
        });
        leads.reduce(f64::min)
    }
}

/// `results` has ours first.
pub fn table(row: &Row, results: &[(Contender, Figures)], baseline: Option<&Figures>) -> String {
    let ((_, ours), peers) = results.split_first().unwrap();
    let mut lines = Vec::new();
    let mut add = |name: String, cell: &dyn Fn(Figure, usize) -> Option<String>| {
        let cells = COLUMNS.map(|(figure, _, decimals)| cell(figure, decimals));
        if cells.iter().any(Option::is_some) {
            lines.push([name].into_iter().chain(cells.map(Option::unwrap_or_default)));
        }
    };
    for (contender, figures) in results {
        add(format!("{contender:?}"), &|figure, decimals| Some(format!("{:.decimals$}", figures.get(figure)?)));
    }
    add("ratio".into(), &|figure, _| Some(format!("{:.2}x", ours.lead(peers, figure)?)));
    add("target".into(), &|figure, _| {
        let (_, target) = row.targets.iter().find(|(aimed_at, _)| *aimed_at == figure)?;
        Some(format!("{target}x {}", if ours.lead(peers, figure)? >= *target { "met" } else { "MISSED" }))
    });
    add(format!("ours / {}", row.baseline.unwrap_or_default()), &|figure, _| {
        Some(format!("{:.2}", ours.get(figure)? / baseline?.get(figure)?))
    });
    let headings: Vec<_> = [""].into_iter().chain(COLUMNS.map(|(_, heading, _)| heading)).collect();
    format!("{}: {}\n{}", row.name, row.about, output::table(&headings, lines))
}

#[test]
fn ratios_are_of_medians_and_to_the_better_peer() {
    let cost = |cost| Figures::from([(Figure::ServerCpu, Some(cost))]);
    let ours = Figures::median(&[cost(90.0), cost(4.0), cost(5.0)]);
    let peers =
        [(Contender::Reference, Figures::median(&[cost(30.0), cost(40.0)])), (Contender::Limitador, cost(60.0))];
    assert_eq!(ours.lead(&peers, Figure::ServerCpu), Some(7.0));
    assert_eq!(ours.lead(&peers, Figure::RedisCpu), None);
}
