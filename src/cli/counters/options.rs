//! What the `counters` commands have in common.

use jiff::civil::Date;

use crate::{
    admin::counters::Counters,
    cli::output::{self, Format},
};

#[derive(clap::Args)]
pub struct Choice {
    /// Only the limit with this name
    #[arg(long)]
    pub name: Option<String>,
    /// Show the window before the current one, of the limits that have `retain`
    #[arg(long)]
    previous: bool,
    /// Likewise the ended window that had this day, such as 2027-01-31
    #[arg(long, value_name = "DATE", conflicts_with = "previous")]
    on: Option<Date>,
}

impl Choice {
    /// As the admin API takes it.
    pub fn window(&self) -> Option<String> {
        self.on.map(|day| day.to_string()).or(self.previous.then(|| "previous".into()))
    }

    /// Why this choice may have found nothing.
    pub fn why_none(&self) -> Option<&'static str> {
        let ended = "Nothing is on record for such a window. It must have ended, and its limit needs `retain`.";
        self.window().map(|_| ended).or(self.name.as_ref().map(|_| "No such counter is under a limit of that name."))
    }
}

pub fn given<'a, const N: usize>(query: [(&'a str, &'a Option<String>); N]) -> Vec<(&'a str, &'a str)> {
    query.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
}

pub fn remark_on_scope(format: Format, found: &Counters) {
    if !found.shared && !format.json {
        output::remark("This server counts in memory, so other replicas have counters of their own.");
    }
}
