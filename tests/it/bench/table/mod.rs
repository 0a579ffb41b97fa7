//! The benchmark table, which `tests/benchmark` prints: Sluicegate beside its peers, each server alone on one core,
//! with the load and Redis on another.

mod adjustments;
mod figures;
mod measure;
mod rows;
mod servers;

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use self::{
    figures::{Figure, Figures},
    measure::Bench,
    rows::{Row, Size},
    servers::Contender,
};
use crate::support::BINARY;

#[tokio::test]
#[ignore = "a benchmark; tests/benchmark runs it"]
async fn print() {
    let variable = |name: &str| env::var(format!("SLUICEGATE_{name}")).ok().filter(|value| !value.is_empty());
    let program = |name: &str| {
        let path = Path::new(&variable("START_FOLDER").unwrap_or_default()).join(variable(name)?);
        Some(path.canonicalize().unwrap_or_else(|error| panic!("SLUICEGATE_{name}={}: {error}", path.display())))
    };
    let release = || Path::new(BINARY).ancestors().nth(2).unwrap().join("release/sluicegate");
    let peers = [(Contender::Reference, program("REFERENCE")), (Contender::Limitador, program("LIMITADOR"))];
    let peers: Vec<_> = peers.into_iter().filter_map(|(peer, program)| Some((peer, program?))).collect();
    let seconds = variable("SECONDS").map_or(5.0, |text| text.parse().expect("SLUICEGATE_SECONDS is a number"));
    let rounds = variable("ROUNDS").map_or(3, |text| text.parse().expect("SLUICEGATE_ROUNDS is a whole number"));
    let bench = Bench::new(program("BINARY").unwrap_or_else(release), seconds);
    assert!(rounds > 0 && bench.has_two_cores(), "the table needs at least one round and two cores");

    println!("Medians of {rounds} rounds of {seconds} s. A ratio above 1 is a lead over the better peer.");
    let mut earlier = HashMap::new();
    for row in rows::select(&variable("ROWS").unwrap_or("main".into()), Size::Full) {
        let results = compare(&bench, &row, &peers, rounds).await;
        println!("\n{}", figures::table(&row, &results, row.baseline.and_then(|name| earlier.get(name))));
        earlier.insert(row.name, results[0].1.clone());
    }
}

/// Each contender's medians, ours first. Each round is led by the next, so that drift favours nobody.
async fn compare(bench: &Bench, row: &Row, peers: &[(Contender, PathBuf)], rounds: usize) -> Vec<(Contender, Figures)> {
    let ours = (Contender::Sluicegate, bench.binary.clone());
    let field: Vec<_> = [&ours].into_iter().chain(peers.iter().filter(|(peer, _)| row.peers.contains(peer))).collect();
    let mut samples = vec![Vec::new(); field.len()];
    for round in 0..rounds {
        for index in (0..field.len()).map(|turn| (round + turn) % field.len()) {
            let (contender, program) = field[index];
            samples[index].push(bench.measure(row, *contender, program).await);
        }
    }
    field.iter().zip(samples).map(|((contender, _), samples)| (*contender, Figures::median(&samples))).collect()
}

async fn runs_for_a_moment(group: &str) {
    let bench = Bench::new(BINARY.into(), 0.05);
    for row in rows::select(group, Size::Tiny) {
        let results = compare(&bench, &row, &[], 1).await;
        let table = figures::table(&row, &results, None);
        let figures = &results[0].1;
        assert!(figures.get(Figure::ServerCpu) > Some(0.0) && figures.get(Figure::Memory) > Some(1.0), "{table}");
        assert!(table.contains(row.name) && table.contains("Sluicegate"), "{table}");
    }
}

#[tokio::test]
async fn the_main_rows_run_and_get_the_right_answers() {
    runs_for_a_moment("main").await;
}

#[tokio::test]
async fn the_wide_rows_run_and_get_the_right_answers() {
    runs_for_a_moment("wide").await;
}

#[tokio::test]
async fn the_sidecar_rows_run_and_get_the_right_answers() {
    runs_for_a_moment("sidecar sidecar-wide").await;
}
