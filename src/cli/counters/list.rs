//! `counters list`. It holds one page at a time, and the top that is asked for.

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::{
    options::{Choice, given, remark_on_scope},
    table,
};
use crate::{
    admin::counters::{Counters, MAX_PAGE, PAGE, keep_top},
    cli::output::{self, Format, Outcome},
    client::admin::Client,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this domain's counters
    domain: Option<String>,
    /// Only those whose descriptor contains this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    #[command(flatten)]
    choice: Choice,
    /// Look through all counters, and show the N that have used most
    #[arg(long, value_name = "N", conflicts_with_all = ["limit", "cursor"],
          value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    top: Option<usize>,
    /// About how many make a page [default: 100]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::from(1..=MAX_PAGE as u64))]
    limit: Option<usize>,
    /// Go on where an earlier page ended
    #[arg(long)]
    cursor: Option<String>,
    /// Print page after page, to the end
    #[arg(long)]
    all: bool,
    /// Show each counter's key in the store
    #[arg(long)]
    keys: bool,
    /// Print CSV, with every counter or the --top
    #[arg(long, conflicts_with_all = ["json", "limit", "cursor"])]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(client: &Client, args: &Args) -> Result<Outcome> {
    let mut page = match args.top {
        Some(top) => read_top(client, args, top).await?,
        None => read_page(client, args, args.cursor.clone()).await?,
    };
    if args.csv {
        output::stream(table::CSV_HEADINGS)?;
    }
    if page.counters.is_empty() {
        let nothing = args.choice.why_none().unwrap_or("No such counters are in use.");
        match args.csv {
            true => output::remark(nothing),
            false => args.format.print(&page, || nothing)?,
        }
        return Ok(Outcome::No);
    }
    while !page.counters.is_empty() {
        output::stream(match (args.csv, args.format.json) {
            (true, _) => table::csv(&page.counters)?,
            (_, true) => output::json(&page)?,
            _ => table::text(&page.counters, args.keys),
        })?;
        if !(args.all || args.csv) || page.next.is_none() {
            break;
        }
        page = read_page(client, args, page.next).await?;
    }
    if let (Some(next), false) = (&page.next, args.format.json) {
        output::remark(format_args!("There may be more: add --cursor {}, or --all.", output::safe(next)));
    }
    remark_on_scope(args.format, &page);
    Ok(Outcome::Yes)
}

/// Asks until the page is full or the list ends, since the server cuts a long search short.
async fn read_page(client: &Client, args: &Args, mut cursor: Option<String>) -> Result<Counters> {
    let (mut counters, limit) = (Vec::new(), args.limit.unwrap_or(if args.csv { MAX_PAGE } else { PAGE }));
    let progress = output::progress(None).with_message("searching the store");
    loop {
        let part = read_part(client, args, &cursor, ("limit", limit - counters.len())).await?;
        counters.extend(part.counters);
        if counters.len() >= limit || part.next.is_none() {
            counters.sort_by(|a, b| (&a.domain, &a.descriptor, &a.key).cmp(&(&b.domain, &b.descriptor, &b.key)));
            return Ok(Counters { counters, ..part });
        }
        cursor = part.next;
        progress.tick();
    }
}

async fn read_top(client: &Client, args: &Args, top: usize) -> Result<Counters> {
    let (mut counters, mut cursor) = (Vec::new(), None);
    let progress = output::progress(None).with_message("searching the store");
    let size = if top <= MAX_PAGE { ("top", top) } else { ("limit", MAX_PAGE) };
    loop {
        let part = read_part(client, args, &cursor, size).await?;
        counters.extend(part.counters);
        if counters.len() >= 2 * top || part.next.is_none() {
            keep_top(&mut counters, top);
        }
        if part.next.is_none() {
            return Ok(Counters { counters, ..part });
        }
        cursor = part.next;
        progress.tick();
    }
}

async fn read_part(client: &Client, args: &Args, cursor: &Option<String>, size: (&str, usize)) -> Result<Counters> {
    let (count, window) = (Some(size.1.to_string()), args.choice.window());
    let query = given([
        ("domain", &args.domain),
        ("contains", &args.contains),
        ("name", &args.choice.name),
        ("window", &window),
        ("cursor", cursor),
        (size.0, &count),
    ]);
    client.get("/api/counters", &query).await
}
