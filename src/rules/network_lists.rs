//! The files that `cidr_file` names: one network on each line, with comments after `#` or `;`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use ipnet::IpNet;

use super::{
    address,
    problem::{Report, Severity, quote},
    text_file::{File, MAX_BYTES, Unreadable},
};

/// Each list's text, by its path.
pub type ListFiles = BTreeMap<PathBuf, Arc<File>>;

/// Reads each list once, however many rules name it.
#[derive(Default)]
pub struct NetworkLists {
    /// Texts to use in the place of what is on disk, which may be half written.
    pub known: ListFiles,
    /// Those that a rule has named.
    pub named: ListFiles,
    networks: BTreeMap<PathBuf, Arc<[IpNet]>>,
    bytes: usize,
}

impl NetworkLists {
    /// A list's own mistakes are reported on its lines. The error is why it cannot be read at all.
    pub(super) fn networks(&mut self, path: &Path, report: &mut Report) -> Result<Arc<[IpNet]>, String> {
        if let Some(networks) = self.networks.get(path) {
            return Ok(networks.clone());
        }
        if self.bytes > MAX_BYTES {
            return Err(format!("the lists come to more than {} MiB", MAX_BYTES >> 20));
        }
        let read = || self.known.get(path).cloned().unwrap_or_else(|| Arc::new(File::read_regular(path)));
        let file = self.named.entry(path.to_owned()).or_insert_with(read);
        let text = file.text.as_ref().map_err(|Unreadable { line, cause, .. }| match line {
            Some(line) => format!("{}:{line}: {cause}", path.display()),
            None => format!("{} {cause}", path.display()),
        })?;
        self.bytes += text.len();
        let networks = parse(&path.display().to_string(), text, report);
        Ok(self.networks.entry(path.to_owned()).or_insert(networks).clone())
    }
}

fn parse(name: &str, text: &str, report: &mut Report) -> Arc<[IpNet]> {
    let file = report.add_file(name);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let networks = (1..).zip(lines).filter_map(|(number, line)| {
        // A column saved from a spreadsheet has quotes and commas, and joined files have byte order marks.
        let is_padding = |c: char| c.is_whitespace() || "\",\u{feff}".contains(c);
        let text = Some(line.split(['#', ';']).next()?.trim_matches(is_padding)).filter(|text| !text.is_empty())?;
        let Some(network) = address::parse_network(text) else {
            let cause = format!("{} is not one network such as 10.0.0.0/8; a comment starts with # or ;", quote(text));
            report.error(file.at(number), cause);
            return None;
        };
        if network != network.trunc() {
            let cause = format!("{network} has bits set past its prefix, and means {}", network.trunc());
            report.add(Severity::Warning, file.at(number), cause);
        }
        Some(network.trunc())
    });
    networks.collect()
}
