//! Three replicas on a six-node Cluster, under faults drawn from a seed, judged by what their callers saw.
//!
//! `CHAOS_SEED` and `CHAOS_SECONDS` choose the run, and `--nocapture` shows its figures.

mod callers;
mod holders;
mod mischief;

use std::{collections::BTreeMap, env, time::Duration};

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::time::{Instant, sleep};

use self::{
    callers::{Callers, Findings},
    holders::Holders,
    mischief::{Fault, Stage},
};
use crate::support::{Server, clear_of_window_edge};

#[tokio::test]
async fn limits_and_counts_hold_through_faults() {
    let findings = run(&Fault::HARMLESS).await;
    assert_eq!((findings.admitted_in_excess, findings.charges_forgotten, findings.charges_invented), (0, 0, 0));
}

/// Replication is asynchronous, so a promoted replica may lack the last charges, and the excess that this admits is
/// only printed. It must never have more than was sent.
#[tokio::test]
async fn killed_primaries_never_add_to_a_count() {
    let findings = run(&[&Fault::HARMLESS[..], &[Fault::KillPrimary]].concat()).await;
    assert_eq!(findings.charges_invented, 0);
}

async fn run(faults: &[Fault]) -> Findings {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse::<u64>().expect(name));
    let (seed, length) = (setting("CHAOS_SEED", 1), Duration::from_secs(setting("CHAOS_SECONDS", 6)));
    println!("CHAOS_SEED={seed} CHAOS_SECONDS={}", length.as_secs());
    clear_of_window_edge(Duration::from_hours(24), length + Duration::from_mins(2)).await;

    let mut random = StdRng::seed_from_u64(seed);
    let mut stage = Stage::set(faults.contains(&Fault::KillPrimary)).await;
    let clients: Vec<_> = stage.replicas.iter().map(Server::client).collect();
    let (callers, holders) = (Callers::start(&clients, &mut random), Holders::start(&clients, &mut random));
    let (end, mut round, mut inflicted) = (Instant::now() + length, faults.to_vec(), BTreeMap::<_, u32>::new());
    let mut restarts = Vec::new();
    while Instant::now() < end {
        round.shuffle(&mut random);
        for &fault in &round {
            sleep(Duration::from_millis(200)).await;
            stage.inflict(fault, &mut random).await;
            restarts.extend(matches!(fault, Fault::StopReplica | Fault::KillReplica).then(std::time::Instant::now));
            *inflicted.entry(fault).or_default() += 1;
        }
    }
    let (record, held) = (callers.stop().await, holders.stop().await);
    for replica in &mut stage.replicas {
        assert!(replica.terminate().await.success());
    }
    stage.replicas[0].restart().await;

    let mut findings = record.audit(&stage.replicas[0].client(), &restarts).await;
    findings.admitted_in_excess += held.admitted_in_excess;
    println!("{inflicted:?}\n{findings:#?}\n{held:#?}");
    assert!(held.admitted.min(held.places_refused).min(held.tokens_refused) > 0, "the run proves nothing of tickets");
    assert!(
        findings.limits_reached > 0 && findings.passed + findings.refused > findings.failed,
        "the run proves nothing"
    );
    findings
}
