//! What the commands that read rule files share.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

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
