//! What the commands that read rule files share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::output;
use crate::rules::{Rules, files};

/// What else decides how rule files load.
#[derive(clap::Args)]
pub struct Loading {
    /// Apply this overlay, as RULES_OVERLAY does
    #[arg(long, value_name = "FILE")]
    pub overlay: Option<PathBuf>,
    /// Let several files add to one domain, as MERGE_DOMAIN_CONFIG does
    #[arg(long)]
    pub merge_domain_config: bool,
}

impl Loading {
    /// Loads rules as a server would, and shows their warnings.
    pub fn load(&self, path: &Path) -> Result<Rules> {
        let rules = files::load(&[path], self.overlay.as_deref(), self.merge_domain_config);
        let rules = rules.map_err(|problems| anyhow!("the rules cannot be loaded:\n{problems}"))?;
        rules.warnings().list.iter().for_each(|warning| output::remark(output::safe(&warning.to_string())));
        Ok(rules)
    }
}

/// The domain that the user named with `option`, or else the only one.
pub fn domain(rules: &Rules, named: Option<&str>, option: &str) -> Result<String> {
    let mut names: Vec<_> = rules.domains().map(|domain| &**domain.name()).collect();
    ensure!(!names.is_empty(), "there are no rules");
    names.sort_unstable();
    let only = names.first().copied().filter(|_| names.len() == 1);
    let domain = named.or(only).filter(|domain| names.contains(domain));
    domain.map(Into::into).with_context(|| format!("{option} must be one of the rules': {:.1000}", names.join(", ")))
}
