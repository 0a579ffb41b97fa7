//! `counters`: reads and resets counters through a running server's admin port, so it works on every store.

use anyhow::Result;
use clap::{Subcommand, builder::RangedU64ValueParser};
use jiff::SignedDuration;

use super::{
    adjustments,
    output::{self, Format, Outcome},
    remote::Admin,
};
use crate::{
    admin::counters::{Counter, Counters, MAX_PAGE, PAGE},
    call::Descriptor,
    client::admin::Client,
    mask::Fingerprint,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Subcommand)]
enum Action {
    /// List the counters in use, a page at a time. Exits with 1 if there are none
    List(List),
    /// Show a descriptor's counters, and spend nothing. Exits with 1 if no limit applies to it
    Get(Get),
    /// Make a descriptor's counters whole again. Exits with 1 if no limit applies to it
    Reset(Reset),
    /// Let a descriptor use more in its current window, also beyond its limit
    Credit(adjustments::Credit),
}

#[derive(clap::Args)]
struct List {
    /// Only this domain's counters
    domain: Option<String>,
    /// Only those whose descriptor contains this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// About how many make a page
    #[arg(long, default_value_t = PAGE, value_parser = RangedU64ValueParser::<usize>::from(1..=MAX_PAGE as u64))]
    limit: usize,
    /// Go on where an earlier page ended
    #[arg(long)]
    cursor: Option<String>,
    /// Print page after page, to the end
    #[arg(long)]
    all: bool,
    /// Show each counter's key in the store
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Get {
    domain: String,
    /// Such as user=a,path=/x. Write a comma, or any other byte, in a value as %XX
    descriptor: Descriptor,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Reset {
    #[arg(required_unless_present = "key")]
    domain: Option<String>,
    /// Such as user=a,path=/x. Write a comma, or any other byte, in a value as %XX
    #[arg(required_unless_present = "key")]
    descriptor: Option<Descriptor>,
    /// Reset the one counter with this key, as `list --keys` shows it
    #[arg(long, conflicts_with_all = ["domain", "descriptor"])]
    key: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Outcome> {
    let client = args.admin.client()?;
    super::block_on(async {
        match args.action {
            Action::List(args) => list(&client, &args).await,
            Action::Get(args) => get(&client, &args).await,
            Action::Credit(args) => adjustments::credit(&client, args).await,
            Action::Reset(args) => reset(&client, args).await,
        }
    })
}

fn why_none(descriptor: &Descriptor) -> &'static str {
    match descriptor.entries.iter().any(|entry| Fingerprint::parse(&entry.value).is_some()) {
        true => "No counter in use has this fingerprint.",
        false => "No limit applies to this descriptor, so it has no counter. `sluicegate explain` says why.",
    }
}

async fn get(client: &Client, args: &Get) -> Result<Outcome> {
    let query = [("domain", &*args.domain), ("descriptor", &args.descriptor.to_string())];
    let found: Counters = client.get("/api/counter", &query).await?;
    conclude(args.format, &found, "", why_none(&args.descriptor))
}

async fn reset(client: &Client, args: Reset) -> Result<Outcome> {
    let nothing = args.descriptor.as_ref().map_or("No counter has that key.", why_none);
    let descriptor = args.descriptor.map(|descriptor| descriptor.to_string());
    let query = given([("domain", &args.domain), ("descriptor", &descriptor), ("key", &args.key)]);
    let before: Counters = client.delete("/api/counter", &query).await?;
    let heading = match before.counters.iter().all(|counter| counter.used == Some(0)) {
        true => "Nothing had been used. If `list` shows a regex, reset by --key.\n",
        false => "Reset. Until now:\n",
    };
    let outcome = conclude(args.format, &before, heading, nothing)?;
    for limit in before.still_spent.iter().filter_map(|counter| counter.limit.as_ref()).filter(|_| !args.format.json) {
        output::remark(format_args!("Another limit still refuses: {}", output::safe(&limit.text)));
    }
    Ok(outcome)
}

fn conclude(format: Format, found: &Counters, heading: &str, nothing: &str) -> Result<Outcome> {
    let any = !found.counters.is_empty();
    format.print(found, || if any { format!("{heading}{}", table(found, false)) } else { nothing.to_owned() })?;
    if any {
        let shared_by = found.counters[0].shared_by.join(",");
        if !shared_by.is_empty() && !format.json {
            output::remark(format_args!("All callers with {} share this.", output::safe(&shared_by)));
        }
        remark_on_scope(format, found);
    }
    Ok(Outcome::of(any))
}

async fn list(client: &Client, args: &List) -> Result<Outcome> {
    let mut page = read_page(client, args, args.cursor.clone()).await?;
    if page.counters.is_empty() {
        return conclude(args.format, &page, "", "No such counters are in use.");
    }
    loop {
        output::stream(if args.format.json { output::json(&page)? } else { table(&page, args.keys) })?;
        if !args.all || page.next.is_none() {
            break;
        }
        page = read_page(client, args, page.next).await?;
        if page.counters.is_empty() {
            break;
        }
    }
    if let (Some(next), false) = (&page.next, args.format.json) {
        output::remark(format_args!("There may be more: add --cursor {}, or --all.", output::safe(next)));
    }
    remark_on_scope(args.format, &page);
    Ok(Outcome::Yes)
}

/// Asks until the page is full or the list ends, since the server cuts a long search short.
async fn read_page(client: &Client, args: &List, mut cursor: Option<String>) -> Result<Counters> {
    let mut counters = Vec::new();
    let progress = output::progress(None).with_message("searching the store");
    loop {
        let limit = Some((args.limit - counters.len()).to_string());
        let query = [("domain", &args.domain), ("contains", &args.contains), ("cursor", &cursor), ("limit", &limit)];
        let part: Counters = client.get("/api/counters", &given(query)).await?;
        counters.extend(part.counters);
        if counters.len() >= args.limit || part.next.is_none() {
            counters.sort_by(|a, b| (&a.domain, &a.descriptor, &a.key).cmp(&(&b.domain, &b.descriptor, &b.key)));
            return Ok(Counters { counters, ..part });
        }
        cursor = part.next;
        progress.tick();
    }
}

fn given<'a, const N: usize>(query: [(&'a str, &'a Option<String>); N]) -> Vec<(&'a str, &'a str)> {
    query.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
}

fn remark_on_scope(format: Format, found: &Counters) {
    if !found.shared && !format.json {
        output::remark("This server counts in memory, so other replicas have counters of their own.");
    }
}

fn table(found: &Counters, with_keys: bool) -> String {
    let headings = ["DOMAIN", "DESCRIPTOR", ">USED", ">REMAINING", ">RESET IN", "LIMIT", "KEY"];
    let columns = headings.len() - usize::from(!with_keys);
    output::table(&headings[..columns], found.counters.iter().map(|counter| row(counter).into_iter().take(columns)))
}

fn row(counter: &Counter) -> [String; 7] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let reset = counter.reset_seconds.filter(|&seconds| seconds > 0 && counter.used != Some(0));
    [
        counter.domain.clone(),
        counter.descriptor.clone(),
        or_dash(counter.used.map(|used| used.to_string())),
        or_dash(counter.remaining.map(|remaining| remaining.to_string())),
        or_dash(reset.map(|seconds| format!("{:#}", SignedDuration::from_secs(seconds.cast_signed())))),
        counter.limit.as_ref().map_or("not from a rule in force".into(), |limit| limit.text.clone()),
        counter.key.clone(),
    ]
}
