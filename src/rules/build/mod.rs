//! Checks rules, wherever they came from, and builds the tree.

mod holding;
mod levels;
mod limits;
mod networks;
mod options;
mod overlay;
mod reactions;
mod refusals;
mod secrets;
mod state;

use std::{collections::HashSet, fmt, mem, path::Path, sync::Arc};

pub use self::state::Builder;
use super::{
    patterns::NodeId,
    problem::{Problems, Severity, quote},
    spec::{DescriptorSpec, DomainSpec, Field, MAX_TREE_NODES},
    tree::{Domain, Map, Node, Rules, Tree},
    yaml,
};

/// The most levels of descriptors inside one another.
const MAX_DEPTH: usize = 32;

impl Rules {
    pub fn from_yaml(text: &str) -> Result<Self, Problems> {
        let mut builder = Builder::default();
        builder.add_yaml("rules", text);
        builder.finish()
    }
}

impl Builder {
    /// With `merge_domains`, several sources may add to one domain.
    pub fn new(merge_domains: bool) -> Self {
        Self { merge_domains, ..Self::default() }
    }

    /// Adds each document of a rule file.
    pub fn add_yaml(&mut self, name: &str, text: &str) {
        self.file = self.report.add_file(name);
        self.folder = Path::new(name).parent().map(Path::to_owned).unwrap_or_default();
        for spec in yaml::read(text, self.file, &mut self.report) {
            self.domain(spec);
        }
    }

    /// Adds a domain from a source that has no lines. Problems name the rule's path instead.
    pub fn add_domain(&mut self, name: &str, spec: DomainSpec) {
        self.file = self.report.add_file(name);
        self.domain(spec);
    }

    /// Records a source that could not be read.
    pub fn add_error(&mut self, name: &str, line: Option<u32>, cause: impl fmt::Display) {
        let file = self.report.add_file(name);
        self.report.error(file.at(line.unwrap_or(0)), cause);
    }

    /// Records something amiss with a whole source.
    pub fn add_warning(&mut self, name: &str, cause: &str) {
        let file = self.report.add_file(name);
        self.report.add(Severity::Warning, file, cause);
    }

    pub fn finish(mut self) -> Result<Rules, Problems> {
        self.index_patterns();
        // A rule with a mistake is left out, which would make these two mislead.
        if !self.report.has_errors() && !self.roots.is_empty() {
            self.warn_of_unknown_names();
            self.warn_of_unused_patches();
            self.warn_of_secrets_in_clear();
        }
        let failed = self.report.has_errors();
        let (problems, files) = self.report.finish();
        if failed {
            return Err(problems);
        }
        self.tree.nodes.shrink_to_fit();
        self.tree.rules.shrink_to_fit();
        let briefs = self.tree.nodes.iter().map(Node::brief).collect();
        let tree = Arc::new(Tree { files, briefs, ..self.tree });
        let domain = |(name, root): (Arc<str>, _)| {
            (name.as_bytes().into(), Domain { name, tree: tree.clone(), root, sensitive_keys: Vec::new() })
        };
        let mut domains: Map<Box<[u8]>, _> = self.roots.into_iter().map(domain).collect();
        for (name, key) in self.sensitive.into_keys() {
            domains[name.as_bytes()].sensitive_keys.push(key);
        }
        Ok(Rules { tree, domains, warnings: problems })
    }

    fn domain(&mut self, spec: DomainSpec) {
        if spec.domain.is_missing() {
            self.error(spec.place, "the domain is missing or empty");
        }
        self.domain = spec.domain.text().unwrap_or_default().into();
        let earlier = self.roots.get(&self.domain).copied().filter(|_| spec.domain.is_set());
        let root = match earlier {
            Some(root) if self.merge_domains => root,
            _ => self.add_node(Node { place: self.or_file(spec.domain.place), ..Node::default() }),
        };
        if let Some(first) = earlier.filter(|_| !self.merge_domains) {
            let (name, first) = (quote(&self.domain), self.describe(first));
            let cause = format!("the domain {name} is already defined at {first}; MERGE_DOMAIN_CONFIG=true joins them");
            self.error(spec.domain.place, cause);
        }
        self.roots.entry(self.domain.clone()).or_insert(root);
        self.set_domain_refusal(root, &spec.refusal);
        self.descriptors(root, spec.descriptors);
    }

    fn descriptors(&mut self, parent: NodeId, specs: Field<Vec<DescriptorSpec>>) {
        if specs.is_set() && self.path.len() == MAX_DEPTH {
            return self.error(specs.place, format_args!("descriptors are nested more than {MAX_DEPTH} deep"));
        }
        for mut spec in specs.value.into_iter().flatten() {
            if self.tree.nodes.len() >= MAX_TREE_NODES + self.roots.len() {
                return self.report.error(self.file, format_args!("there are more than {MAX_TREE_NODES} descriptors"));
            }
            let children = mem::take(&mut spec.descriptors);
            let node = self.enter_level(parent, &spec);
            let (shadow, quota, first_rule) =
                (spec.shadow_mode.clone(), spec.quota_mode.clone(), self.tree.rules.len());
            let is_readable = !(spec.rate_limit.unreadable || spec.rate_limits.unreadable);
            self.add_rule(node, spec);
            self.descriptors(node, children);
            if is_readable {
                self.check_modes(&shadow, &quota, first_rule);
            }
            self.path.pop();
        }
    }

    fn warn_of_unknown_names(&mut self) {
        let limits = self.tree.rules.iter().flat_map(|rule| rule.limits.iter().map(|limit| (&rule.domain, limit)));
        let names: HashSet<_> = limits.filter_map(|(domain, limit)| Some((domain, limit.name.as_ref()?))).collect();
        for (domain, name, place) in &self.replaced {
            if !names.contains(&(domain, name)) {
                let cause = format!("replaces does nothing: no limit in this domain is named {}", quote(name));
                self.report.add(Severity::Warning, *place, cause);
            }
        }
    }
}
