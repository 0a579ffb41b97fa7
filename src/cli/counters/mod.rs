//! `counters`: reads and resets counters through a running server's admin port, so it works on every store.

mod export_file;
mod list;
mod moving;
mod options;
mod table;

use anyhow::Result;
use clap::Subcommand;

use self::options::{Choice, given, remark_on_scope};
use super::{
    adjustments,
    output::{self, Format, Outcome},
    remote::Admin,
    runtime::block_on,
};
use crate::{
    admin::counters::{Counter, Counters},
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
    List(list::Args),
    /// Show a descriptor's counters, and spend nothing. Exits with 1 if no limit applies to it
    Get(Get),
    /// Make a descriptor's counters whole again. Exits with 1 if no limit applies to it
    Reset(Reset),
    /// Let a descriptor use more in its current window, also beyond its limit
    Credit(adjustments::Credit),
    /// Write all counters, overrides, credits and blocks to a file
    Export(moving::Export),
    /// Take in an export. It never lowers a count, and to repeat it changes nothing
    Import(moving::Import),
}

#[derive(clap::Args)]
struct Get {
    domain: String,
    /// Such as user=a,path=/x. Write a comma, or any other byte, in a value as %XX
    descriptor: Descriptor,
    #[command(flatten)]
    choice: Choice,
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
    block_on(async {
        match args.action {
            Action::List(args) => list::run(&client, &args).await,
            Action::Get(args) => get(&client, &args).await,
            Action::Credit(args) => adjustments::credit(&client, args).await,
            Action::Export(args) => moving::export(&client, &args).await,
            Action::Import(args) => moving::import(&client, &args).await,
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
    let (descriptor, window) = (args.descriptor.to_string(), args.choice.window());
    let mut query = given([("name", &args.choice.name), ("window", &window)]);
    query.extend([("domain", &*args.domain), ("descriptor", &descriptor)]);
    let found: Counters = client.get("/api/counter", &query).await?;
    conclude(args.format, &found, "", args.choice.why_none().unwrap_or(why_none(&args.descriptor)))
}

async fn reset(client: &Client, args: Reset) -> Result<Outcome> {
    let nothing = args.descriptor.as_ref().map_or("No counter has that key.", why_none);
    let descriptor = args.descriptor.map(|descriptor| descriptor.to_string());
    let query = given([("domain", &args.domain), ("descriptor", &descriptor), ("key", &args.key)]);
    let before: Counters = client.delete("/api/counter", &query).await?;
    let heading = match before.counters.iter().all(Counter::is_unused) {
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
    format.print(found, || {
        if any { format!("{heading}{}", table::text(&found.counters, false)) } else { nothing.to_owned() }
    })?;
    if any {
        let shared_by = found.counters[0].shared_by.join(",");
        if !shared_by.is_empty() && !format.json {
            output::remark(format_args!("All callers with {} share this.", output::safe(&shared_by)));
        }
        remark_on_scope(format, found);
    }
    Ok(Outcome::of(any))
}
