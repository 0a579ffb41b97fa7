//! `sluicegate bench`: loads any rate-limit service, and reports its rate and latency.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use indicatif::HumanCount;

use super::{
    output::{self, Format, Outcome},
    remote::{DEFAULT_GRPC, Remote},
    runtime::block_on,
    values::{duration, positive_duration},
};
use crate::{
    bench::{self, Bound, Percentiles, Plan, Progress, Report, Workload},
    client::{Address, Protocol},
    traffic::template::Template,
};

const DEFAULT_HTTP: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
pub struct Args {
    /// The domain of every call
    domain: String,
    /// The descriptors of every call. {N} in a value is a random number below N: 'user=u{100000},path=/x'
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Template<Bound>>,
    /// HOST:PORT or unix:PATH; repeat it for several replicas [default: 127.0.0.1:8081, with --http 127.0.0.1:8080]
    #[arg(long, short, value_name = "ADDRESS")]
    server: Vec<Address>,
    /// POST to /json over HTTP/1.1, on one connection for each call in flight
    #[arg(long, conflicts_with = "connections")]
    http: bool,
    /// Send this many calls a second, and count latency from when each was due [default: as many as are answered]
    #[arg(long, short, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// With --rate, send calls this many at a time
    #[arg(long, value_name = "N", default_value = "1", requires = "rate", value_parser = up_to(100_000))]
    burst: usize,
    /// How long to measure [default: 10s, or as long as --calls takes]
    #[arg(long, short, value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// Stop after this many calls
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    calls: Option<u64>,
    /// Load to send before measuring [default: 1s, or none with --calls]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    warm_up: Option<Duration>,
    /// The most calls in flight, over all connections [default: 128, or one for each connection if that is more]
    #[arg(long, value_name = "N", value_parser = up_to(100_000))]
    in_flight: Option<usize>,
    /// Connections, over all servers [default: two for each server or thread]
    #[arg(long, short, value_name = "N", value_parser = up_to(100_000))]
    connections: Option<usize>,
    /// Threads that send
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to(256))]
    threads: usize,
    /// The request's hits_addend: what each call costs
    #[arg(long, value_name = "N")]
    hits: Option<u32>,
    /// Follow each answer that has a ticket with its closing call, and count the two as one call
    #[arg(long, conflicts_with = "http")]
    close: bool,
    /// The usage that a closing call reports for each descriptor
    #[arg(long, value_name = "N", requires = "close")]
    usage: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate)).ok_or("write a number from 0.01 to 1000000000")
}

pub fn run(args: Args) -> Result<Outcome> {
    let format = args.format;
    let report = block_on(follow(args.plan()?))?;
    format.print(&report, || text(&report))?;
    warn(&report);
    Ok(Outcome::of(report.errors == 0))
}

impl Args {
    fn plan(mut self) -> Result<Plan> {
        let (protocol, usual) = if self.http { (Protocol::Json, DEFAULT_HTTP) } else { (Protocol::Grpc, DEFAULT_GRPC) };
        if self.server.is_empty() {
            self.server.push(usual.parse().map_err(anyhow::Error::msg)?);
        }
        let fewest = self.server.len().max(self.threads);
        let connections = self.connections.unwrap_or((2 * fewest).min(self.in_flight.unwrap_or(usize::MAX)));
        let in_flight = self.in_flight.unwrap_or(connections.max(128));
        ensure!(in_flight >= connections.max(fewest), "--in-flight must allow a call for each connection and thread");
        ensure!(connections >= fewest, "--connections must allow one for each server and thread");
        let unless_counted = |seconds| self.calls.is_none().then_some(Duration::from_secs(seconds));
        Ok(Plan {
            targets: self.server.into_iter().map(|it| self.remote.target(it, protocol)).collect::<Result<_>>()?,
            workload: Workload {
                domain: self.domain,
                descriptors: self.descriptors,
                hits_addend: self.hits.unwrap_or_default(),
                close: self.close,
                usage: self.usage,
            },
            threads: self.threads,
            connections,
            in_flight,
            rate: self.rate,
            burst: self.burst as u64,
            warm_up: self.warm_up.or(unless_counted(1)).unwrap_or_default(),
            time: self.duration.or(unless_counted(10)),
            calls: self.calls,
            timeout: self.remote.timeout,
        })
    }
}

/// Runs the plan and shows its progress. Ctrl-C ends it early, with a report.
async fn follow(plan: Plan) -> Result<Report> {
    let (progress, start, bar) = (Arc::new(Progress::default()), Instant::now(), output::progress(Some(1_000)));
    let (warm_up, time, calls, shared) = (plan.warm_up, plan.time, plan.calls, progress.clone());
    let mut running = tokio::task::spawn_blocking(move || bench::run(&plan, &shared));
    let (mut interrupted, mut before) = (pin!(tokio::signal::ctrl_c()), (Duration::ZERO, 0));
    loop {
        tokio::select! {
            report = &mut running => return report?,
            _ = &mut interrupted, if !progress.stop.load(Relaxed) => progress.stop.store(true, Relaxed),
            () = tokio::time::sleep(Duration::from_millis(500)), if !bar.is_hidden() => {
                let (elapsed, answered) = (start.elapsed(), progress.answered.load(Relaxed));
                let by_time = time.map_or(0.0, |time| elapsed.div_duration_f64(warm_up + time));
                let by_calls = calls.map_or(0.0, |calls| answered as f64 / calls as f64);
                let rate = (answered - before.1) as f64 / (elapsed - before.0).as_secs_f64();
                let note = if elapsed < warm_up { ", warming up" } else { "" };
                bar.set_position((by_time.max(by_calls) * 1e3) as u64);
                bar.set_message(format!("{} calls a second{note}", HumanCount(rate as u64)));
                before = (elapsed, answered);
            }
        }
    }
}

fn text(report: &Report) -> String {
    let [ok, over, errors, rate] =
        [report.ok, report.over_limit, report.errors, report.per_second.round() as u64].map(HumanCount);
    let mut lines = vec![
        format!("Rate     {rate} answers a second, over {:.1} s", report.seconds),
        format!("Calls    {ok} OK, {over} over limit, {errors} failed"),
    ];
    if report.ok + report.over_limit > 0 {
        let Percentiles { p50, p90, p99, p999, max } = report.latency_us;
        let [p50, p90, p99, p999, max] = [p50, p90, p99, p999, max].map(latency);
        lines.push(format!("Latency  p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}"));
    }
    let causes = report.error_causes.iter();
    lines
        .extend(causes.map(|(cause, &calls)| format!("Failed   {} times: {}", HumanCount(calls), output::safe(cause))));
    lines.join("\n")
}

fn latency(micros: u64) -> String {
    if micros < 1_000 { format!("{micros} µs") } else { format!("{:.2} ms", micros as f64 / 1e3) }
}

fn warn(report: &Report) {
    if report.client_was_bottleneck {
        output::remark(format_args!(
            "warning: bench itself was the bottleneck, so the server can do better than this. It was busy for {:.0}% \
             of the time. Give it cores of its own, and more --threads.",
            report.client_busy * 100.0
        ));
    } else if report.client_was_late {
        output::remark(format_args!(
            "warning: bench sent 1% of its calls {} late or more, which the latencies include. It had time to spare, \
             so other work on this machine probably held it up.",
            latency(report.send_lag_us.p99)
        ));
    }
    if report.nothing_was_limited {
        output::remark(
            "warning: no limit applied to any call, by what the answers show. Check the domain and the descriptors \
             with `sluicegate explain`. Under a tolerance, only a caller's later answers show its limit.",
        );
    }
    if report.unsent > 0 {
        output::remark(format_args!(
            "warning: the rate was not reached: {} calls were never sent, because --in-flight calls were unanswered.",
            HumanCount(report.unsent)
        ));
    }
}
