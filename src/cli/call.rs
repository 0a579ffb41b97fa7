//! `sluicegate call`: asks a running server, as Envoy would.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    output::{self, Format, Outcome},
    remote::{DEFAULT_GRPC, Remote},
    runtime::block_on,
};
use crate::{
    call::Descriptor,
    client::{Address, Grpc, Protocol, Reply},
    framing,
    limit::{Keyword, Unit, Window},
    mask,
    proto::{
        common::{
            RateLimitDescriptor,
            rate_limit_descriptor::{Entry, RateLimitOverride},
        },
        rls::{RateLimitRequest, RateLimitResponse, rate_limit_response::DescriptorStatus},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The domain of the rules to apply
    domain: String,
    /// Entries joined by commas, such as user=a,path=/x. Write any byte as %XX
    #[arg(required_unless_present = "ticket", value_name = "DESCRIPTOR")]
    descriptors: Vec<Descriptor>,
    /// The gRPC listener: HOST:PORT or unix:PATH
    #[arg(long, short, value_name = "ADDRESS", default_value = DEFAULT_GRPC)]
    server: Address,
    /// The request's hits_addend: what the call costs, where 0 means 1
    #[arg(long, value_name = "N", conflicts_with_all = ["cost", "refund"])]
    hits: Option<u32>,
    /// Each descriptor's own hits_addend, as in a usage report. 0 checks without spending
    #[arg(long, value_name = "N", conflicts_with = "refund")]
    cost: Option<u64>,
    /// Give this much back to each descriptor's counters
    #[arg(long, value_name = "N")]
    refund: Option<u64>,
    /// Override each descriptor's limit, such as 100/minute
    #[arg(long, value_name = "N/UNIT", value_parser = limit)]
    limit: Option<RateLimitOverride>,
    /// Make it a closing call, which frees what this ticket holds. With --cost it also reports usage
    #[arg(long, allow_hyphen_values = true)]
    ticket: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

fn limit(text: &str) -> Result<RateLimitOverride, &'static str> {
    let read = || {
        let (rate, unit) = text.split_once('/')?;
        let unit = Unit::from_word(unit).filter(|&unit| unit != Unit::Week)?.number();
        Some(RateLimitOverride { requests_per_unit: rate.trim().parse().ok()?, unit, unit_multiplier: None })
    };
    read().ok_or("write a number, a slash, and one of second, minute, hour, day, month and year")
}

#[derive(Serialize)]
struct Report {
    code: &'static str,
    statuses: Vec<Status>,
    headers: BTreeMap<String, String>,
    ticket: Option<String>,
}

#[derive(Serialize)]
struct Status {
    descriptor: String,
    code: &'static str,
    limit: Option<Limit>,
    remaining: u32,
    reset_seconds: Option<i64>,
}

#[derive(Serialize)]
struct Limit {
    requests_per_unit: u32,
    /// Absent for a limit on calls in flight.
    unit: Option<&'static str>,
    unit_multiplier: u32,
    name: Option<String>,
    #[serde(skip)]
    window: Option<Window>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (target, timeout) = (args.remote.target(args.server.clone(), Protocol::Grpc)?, args.remote.timeout);
    let body = framing::body(&args.request()).into();
    let mut response: RateLimitResponse = block_on(async {
        let mut client = Grpc::connect(&target).await?;
        let answer = tokio::time::timeout(timeout, client.call(body)).await;
        answer.ok().with_context(|| format!("no answer from {} in {timeout:?}", args.server))?
    })?;
    let reply = Reply::of(&response)?;
    let before: Vec<_> = response.statuses.drain(..args.looks().min(response.statuses.len())).collect();
    let shortfalls = args.descriptors.iter().zip(before.iter().zip(&response.statuses));
    let shortfalls: Vec<_> =
        shortfalls.filter_map(|(it, (before, after))| shortfall(it, args.refund?, before, after)).collect();
    let report = Report {
        code: response.overall_code().as_str_name(),
        ticket: response.ticket(),
        statuses: args.descriptors.iter().zip(response.statuses).map(Status::from).collect(),
        headers: response.response_headers_to_add.into_iter().map(|header| (header.key, header.value)).collect(),
    };
    args.format.print(&report, || text(&report))?;
    shortfalls.iter().for_each(output::remark);
    if reply == Reply::NotLimited && !args.format.json && args.ticket.is_none() {
        output::remark(format_args!(
            "No limit applied in the domain {:?}. `sluicegate explain` says why.",
            args.domain
        ));
    }
    Ok(Outcome::of(reply != Reply::Refused))
}

/// Says so if a refund gave back less than it asked for.
fn shortfall(
    descriptor: &Descriptor,
    asked: u64,
    before: &DescriptorStatus,
    after: &DescriptorStatus,
) -> Option<String> {
    let is_comparable = after.current_limit.is_some() && before.current_limit == after.current_limit;
    let gained = after.limit_remaining.saturating_sub(before.limit_remaining);
    (is_comparable && after.limit_remaining < u32::MAX && u64::from(gained) < asked).then(|| {
        format!(
            "The refund was cut short: {} gained {gained} of {asked}. A refund gives back only what was used, and \
             pays off a debt first. To go beyond the limit, use `sluicegate counters credit`.",
            mask::descriptor(descriptor)
        )
    })
}

impl Args {
    /// Before its refunds, a call reads each counter with a refund of 0, which shows how much they give back.
    fn looks(&self) -> usize {
        if self.refund.is_some() { self.descriptors.len() } else { 0 }
    }

    fn request(&self) -> RateLimitRequest {
        let ticket = self.ticket.as_deref().map(Descriptor::of_ticket);
        let descriptors = self.descriptors.iter().chain(&ticket).map(|descriptor| RateLimitDescriptor {
            entries: descriptor
                .entries
                .iter()
                .map(|it| Entry { key: it.key.clone(), value: it.value.clone() })
                .collect(),
            limit: self.limit,
            hits_addend: self.cost.or(self.refund),
            is_negative_hits: self.refund.is_some(),
        });
        let looks = descriptors.clone().take(self.looks()).map(|it| RateLimitDescriptor { hits_addend: Some(0), ..it });
        let (domain, hits_addend) = (self.domain.clone().into(), self.hits.unwrap_or_default());
        RateLimitRequest { domain, descriptors: looks.chain(descriptors).collect(), hits_addend }
    }
}

impl From<(&Descriptor, DescriptorStatus)> for Status {
    fn from((descriptor, status): (&Descriptor, DescriptorStatus)) -> Self {
        let code = status.code().as_str_name();
        let limit = status.current_limit.map(|limit| {
            let multiplier = limit.unit_multiplier.unwrap_or(1);
            let window = Unit::from_number(limit.unit).map(|unit| Window::new(unit, multiplier, None));
            Limit {
                requests_per_unit: limit.requests_per_unit,
                unit: window.as_ref().map(|window| window.unit().word()),
                unit_multiplier: window.as_ref().map_or(1, Window::multiplier),
                name: Some(limit.name).filter(|name| !name.is_empty()),
                window,
            }
        });
        let reset_seconds = status.duration_until_reset.map(|reset| reset.seconds);
        Self { descriptor: descriptor.to_string(), code, limit, remaining: status.limit_remaining, reset_seconds }
    }
}

fn text(report: &Report) -> String {
    let row = |status: &Status| {
        let (limit, remaining) = match &status.limit {
            Some(Limit { requests_per_unit, window, name, .. }) => {
                let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
                let window = window.as_ref().map_or("in flight".into(), |window| format!("per {window}"));
                (format!("{requests_per_unit} {window}{name}"), status.remaining.to_string())
            }
            None if status.remaining == u32::MAX => ("unlimited".into(), String::new()),
            None => ("none".into(), String::new()),
        };
        let reset = status.reset_seconds.map(|seconds| format!("{:#}", jiff::SignedDuration::from_secs(seconds)));
        [status.descriptor.clone(), status.code.into(), limit, remaining, reset.unwrap_or_default()]
    };
    let mut lines = vec![report.code.to_owned()];
    if !report.statuses.is_empty() {
        let headings = ["DESCRIPTOR", "CODE", "LIMIT", ">REMAINING", ">RESET"];
        lines.push(output::table(&headings, report.statuses.iter().map(row)));
    }
    lines.extend(report.headers.iter().map(|(name, value)| output::safe(&format!("{name}: {value}"))));
    lines.extend(report.ticket.iter().map(|ticket| output::safe(&format!("Ticket: {ticket}"))));
    lines.join("\n")
}
