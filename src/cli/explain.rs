//! `sluicegate explain`: the rule, limits and keys that a call would meet, or why it meets none. It counts nothing.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{
    loading::Loading,
    output::{self, Format, Outcome},
    runtime::block_on,
};
use crate::{
    call::{Call, Descriptor},
    client::admin::Client,
    limiter,
    rules::{Explained, Explanation},
    settings::KeyArgs,
    store::KeySpace,
};

#[derive(clap::Args)]
pub struct Args {
    /// The domain of the rules to apply
    domain: String,
    /// Entries joined by commas, such as user=a,path=/x. Write any byte as %XX
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Descriptor>,
    /// A rule file, or a folder of them
    #[arg(long, value_name = "PATH", required_unless_present = "server")]
    rules: Option<PathBuf>,
    /// Use the rules of a running server: its admin port, such as 127.0.0.1:6070
    #[arg(long, short, value_name = "URL", conflicts_with_all = ["rules", "overlay", "merge_domain_config"])]
    server: Option<String>,
    /// That server's token, if it asks for one
    #[arg(long, value_name = "TOKEN", env = "ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    keys: KeyArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let explanation = match &args.server {
        Some(server) => ask(server, &args)?,
        None => work_out(&args)?,
    };
    let text = || explanation.descriptors.iter().map(text).collect::<Vec<_>>().join("\n\n");
    args.format.print(&explanation, text)?;
    Ok(Outcome::of(explanation.all_matched()))
}

fn work_out(args: &Args) -> Result<Explanation> {
    let (options, store) = args.keys.resolve()?;
    let path = args.rules.as_deref().context("name the rules with --rules, or a server with --server")?;
    let rules = args.loading.load(path)?;
    let call = Call { domain: args.domain.clone().into(), descriptors: args.descriptors.clone(), hits_addend: 0 };
    let keys = KeySpace::new(&store.key_prefix, store.hash_tags);
    block_on(async { Ok(limiter::explain(&call, &rules, &options, &keys).await?) })
}

fn ask(server: &str, args: &Args) -> Result<Explanation> {
    let descriptors: Vec<_> = args.descriptors.iter().map(ToString::to_string).collect();
    let mut query = vec![("domain", args.domain.as_str())];
    query.extend(descriptors.iter().map(|descriptor| ("descriptor", descriptor.as_str())));
    block_on(Client::new(server, args.admin_token.clone())?.get("/api/explain", &query))
}

fn text(explained: &Explained) -> String {
    let trace = &explained.trace;
    let mut rows: Vec<_> = trace
        .steps
        .iter()
        .map(|step| ("entry", format!("{} matches {} at {}", step.entry, step.level, step.source)))
        .collect();
    if let Some(rule) = &trace.rule {
        rows.push(("rule", rule.path.clone()));
    }
    if let Some(miss) = &trace.miss {
        rows.extend(miss.entry.iter().map(|entry| ("entry", format!("{entry} matches nothing"))));
        rows.push(("no rule", miss.cause.clone()));
        rows.extend(miss.nearest.iter().map(|nearest| ("nearest", nearest.clone())));
    }
    for counter in &explained.counters {
        rows.extend([("limit", counter.limit.text.clone()), ("key", counter.key.clone())]);
    }
    rows.extend(explained.notes.iter().map(|note| ("note", note.clone())));
    let rows = rows.iter().map(|(label, text)| format!("  {label:<9}{text}"));
    let lines = std::iter::once(explained.descriptor.clone()).chain(rows);
    lines.map(|line| output::safe(&line)).collect::<Vec<_>>().join("\n")
}
