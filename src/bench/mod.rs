//! A load generator for any rate-limit service.

mod driver;
mod measurements;
mod timer;
mod workload;

use std::{
    sync::{
        Barrier,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use self::{
    driver::{Driver, Phase},
    measurements::Measurements,
    workload::Requests,
};
pub use self::{
    measurements::{Percentiles, Report},
    workload::{Bound, Workload},
};
use crate::client::{Caller, Target};

pub struct Plan {
    /// Connections go to these in turn.
    pub targets: Vec<Target>,
    pub workload: Workload,
    /// From 1 to `connections`.
    pub threads: usize,
    /// Over all targets. From 1 to `in_flight`.
    pub connections: usize,
    /// Over all connections.
    pub in_flight: usize,
    /// Calls a second. Without it, each answer is followed at once by the next call.
    pub rate: Option<f64>,
    /// At a fixed rate, each thread's calls come due this many at a time.
    pub burst: u64,
    /// Load that is sent first and left out of the report.
    pub warm_up: Duration,
    /// The run ends after this time or this many calls.
    pub time: Option<Duration>,
    pub calls: Option<u64>,
    pub timeout: Duration,
}

/// How another thread follows a run, and ends it early.
#[derive(Default)]
pub struct Progress {
    /// Includes the warm-up.
    pub answered: AtomicU64,
    pub stop: AtomicBool,
}

/// Fails only if the load could not start. Calls that fail are in the report.
pub fn run(plan: &Plan, progress: &Progress) -> Result<Report> {
    // A thousand connections need more files than the usual soft limit. If it stays, connecting says so.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let connected = &Barrier::new(plan.threads);
    let by_thread: Vec<_> = thread::scope(|scope| {
        let start = |index| scope.spawn(move || run_thread(plan, index, connected, progress));
        let threads: Vec<_> = (0..plan.threads).map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("a load thread does not panic")).collect::<Result<_>>()
    })?;
    Ok(by_thread.into_iter().fold(Measurements::default(), Measurements::merge).report())
}

fn run_thread(plan: &Plan, index: usize, connected: &Barrier, progress: &Progress) -> Result<Measurements> {
    let prepared = connect(plan, index).inspect_err(|_| progress.stop.store(true, Relaxed));
    connected.wait();
    let (runtime, callers) = prepared?;
    let (rate, timeout) = (plan.rate.map(|rate| rate / plan.threads as f64), plan.timeout);
    let calls = plan.calls.map(|calls| share(calls, plan.threads, index));
    runtime.block_on(async {
        let mut driver = Driver::new(callers, Requests::new(&plan.workload), progress)?;
        if !progress.stop.load(Relaxed) {
            driver.run(Phase { time: Some(plan.warm_up), calls: None, rate, burst: plan.burst, timeout }).await?;
            ensure!(driver.has_callers(), "no call of the warm-up was answered in {timeout:?}");
        }
        if progress.stop.load(Relaxed) {
            return Ok(Measurements::default());
        }
        driver.run(Phase { time: plan.time, calls, rate, burst: plan.burst, timeout }).await
    })
}

/// One thread's callers, in an order that takes its connections in turn.
fn connect(plan: &Plan, index: usize) -> Result<(Runtime, Vec<Caller>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut callers = Vec::new();
    for connection in (index..plan.connections).step_by(plan.threads) {
        let target = &plan.targets[connection % plan.targets.len()];
        let count = share(plan.in_flight as u64, plan.connections, connection) as usize;
        callers.extend(runtime.block_on(Caller::connect(target, count))?.into_iter().enumerate());
    }
    callers.sort_by_key(|(turn, _)| *turn);
    Ok((runtime, callers.into_iter().map(|(_, caller)| caller).collect()))
}

/// Part `index` of `total` cut into nearly equal `parts`.
fn share(total: u64, parts: usize, index: usize) -> u64 {
    total / parts as u64 + u64::from((index as u64) < total % parts as u64)
}
