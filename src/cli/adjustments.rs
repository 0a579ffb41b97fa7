//! `override`, `block`, `unblock` and `counters credit`: changes at run time, through a running server's admin port.

use anyhow::Result;
use clap::{Subcommand, builder::PossibleValuesParser};
use http::Method;

use super::{
    output::{self, Format, Outcome},
    remote::Admin,
    runtime::block_on,
};
use crate::{
    admin::{
        adjustments::{KINDS, Listed, View},
        counters::MAX_PAGE,
    },
    call::Descriptor,
    client::admin::Client,
};

type Query = Vec<(&'static str, Option<String>)>;

#[derive(clap::Args)]
pub struct Override {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Subcommand)]
enum Action {
    /// Change one limit's number for one descriptor, and keep what it has used
    Set(Set),
    /// List the overrides, credits and blocks in force. Exits with 1 if there are none
    List(List),
    /// End a descriptor's overrides, or anything in the list by its id. Exits with 1 if there was none
    Delete(Delete),
}

#[derive(clap::Args)]
struct Subject {
    domain: String,
    /// Such as user=a,path=/x. Write a comma, or any other byte, in a value as %XX
    descriptor: Descriptor,
    /// Why, for the log and the list
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct End {
    /// End after this long, such as 15m, 1h or 30d
    #[arg(long = "for", value_name = "TIME")]
    time: Option<String>,
    /// End at this time, such as 2027-01-08T17:00+01:00, or when this day begins in UTC
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Never end
    #[arg(long)]
    forever: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Size {
    /// The number to use in place of the rule's
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    /// Multiply the rule's number, as by 5 or 0.5
    #[arg(long, value_name = "FACTOR")]
    times: Option<f64>,
}

#[derive(clap::Args)]
struct Set {
    #[command(flatten)]
    subject: Subject,
    /// Which of several limits: its name, or its unit
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    end: End,
}

#[derive(clap::Args)]
struct List {
    /// Only this domain's
    domain: Option<String>,
    /// Only those of this kind
    #[arg(long, value_parser = PossibleValuesParser::new(KINDS))]
    kind: Option<String>,
    /// Only those whose descriptor or reason contains this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Delete {
    #[arg(required_unless_present = "id")]
    domain: Option<String>,
    /// Such as user=a,path=/x
    #[arg(required_unless_present = "id")]
    descriptor: Option<Descriptor>,
    /// Only the override of this limit: its name, or its unit
    #[arg(long)]
    name: Option<String>,
    /// The override, credit or block with this id, as `list` shows it
    #[arg(long, conflicts_with_all = ["domain", "descriptor", "name"])]
    id: Option<String>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Block {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    end: End,
    #[command(flatten)]
    admin: Admin,
}

#[derive(clap::Args)]
pub struct Unblock {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    admin: Admin,
}

#[derive(clap::Args)]
pub struct Credit {
    #[command(flatten)]
    subject: Subject,
    /// How much to add to what the current window admits
    amount: u64,
    /// Which of several limits: its name, or its unit
    #[arg(long)]
    name: Option<String>,
}

impl Subject {
    fn query(&self, more: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Query {
        let (domain, descriptor) = (Some(self.domain.clone()), Some(self.descriptor.to_string()));
        [("domain", domain), ("descriptor", descriptor), ("reason", self.reason.clone())]
            .into_iter()
            .chain(more)
            .collect()
    }
}

impl End {
    fn query(self) -> Query {
        vec![("for", self.time), ("until", self.until), ("forever", self.forever.then(|| "true".into()))]
    }
}

pub fn run_override(Override { action, admin }: Override) -> Result<Outcome> {
    let client = admin.client()?;
    block_on(async {
        match action {
            Action::Set(Set { subject, name, size, end }) => {
                let (to, times) = (size.to.map(|it| it.to_string()), size.times.map(|it| it.to_string()));
                let query =
                    subject.query([("name", name), ("to", to), ("times", times)].into_iter().chain(end.query()));
                conclude(subject.format, &ask(&client, Method::PUT, "override", query).await?, "", "")
            }
            Action::List(args) => list(&client, args).await,
            Action::Delete(Delete { domain, descriptor, name, id, reason, format }) => {
                let (path, descriptor) =
                    (if id.is_some() { "adjustment" } else { "override" }, descriptor.map(|it| it.to_string()));
                let query = vec![
                    ("domain", domain),
                    ("descriptor", descriptor),
                    ("name", name),
                    ("id", id),
                    ("reason", reason),
                ];
                conclude(format, &ask(&client, Method::DELETE, path, query).await?, "Ended:\n", "There was none.")
            }
        }
    })
}

pub fn block(Block { subject, end, admin }: Block) -> Result<Outcome> {
    let made = block_on(ask(&admin.client()?, Method::PUT, "block", subject.query(end.query())))?;
    conclude(subject.format, &made, "", "")
}

pub fn unblock(Unblock { subject, admin }: Unblock) -> Result<Outcome> {
    let ended = block_on(ask(&admin.client()?, Method::DELETE, "block", subject.query([])))?;
    let nothing = "No block has just these entries. `sluicegate explain --server` shows any that refuses them.";
    conclude(subject.format, &ended, "Ended:\n", nothing)
}

pub async fn credit(client: &Client, Credit { subject, amount, name }: Credit) -> Result<Outcome> {
    let query = subject.query([("amount", Some(amount.to_string())), ("name", name)]);
    conclude(subject.format, &ask(client, Method::POST, "credit", query).await?, "In all, for this window:\n", "")
}

async fn list(client: &Client, List { domain, kind, contains, format }: List) -> Result<Outcome> {
    let query = vec![("domain", domain), ("kind", kind), ("contains", contains), ("limit", Some(MAX_PAGE.to_string()))];
    let mut all = ask(client, Method::GET, "adjustments", query.clone()).await?;
    while let cursor @ Some(_) = all.next.take() {
        let page = ask(client, Method::GET, "adjustments", [query.clone(), vec![("cursor", cursor)]].concat()).await?;
        all.adjustments.extend(page.adjustments);
        all.next = page.next;
    }
    all.adjustments.sort_by(|a, b| (&a.domain, &a.descriptor, &a.text).cmp(&(&b.domain, &b.descriptor, &b.text)));
    conclude(format, &all, "", "No such overrides, credits or blocks are in force.")
}

async fn ask(client: &Client, method: Method, path: &str, query: Query) -> Result<Listed> {
    let given: Vec<_> = query.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    client.send(method, &format!("/api/{path}"), &given).await
}

fn conclude(format: Format, listed: &Listed, heading: &str, nothing: &str) -> Result<Outcome> {
    let any = !listed.adjustments.is_empty();
    let headings = ["DOMAIN", "DESCRIPTOR", "CHANGE", "UNTIL", "ID", "REASON"];
    let table = || output::table(&headings, listed.adjustments.iter().map(row));
    format.print(listed, || if any { format!("{heading}{}", table()) } else { nothing.to_owned() })?;
    if any && !listed.shared && !format.json {
        output::remark("This server counts in memory, so this holds on no other replica.");
    }
    Ok(Outcome::of(any))
}

fn row(View { domain, descriptor, text, until, id, reason, .. }: &View) -> [String; 6] {
    let until = until.map_or("forever".into(), |until| format!("{until:.0}"));
    [domain, descriptor, text, &until, id, reason].map(String::clone)
}
