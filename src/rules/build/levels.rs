//! What a descriptor matches: its key, and its value, wildcard, regex or CIDRs.

use std::sync::Arc;

use ipnet::IpNet;

use super::{secrets, state::Builder};
use crate::{
    mask,
    rules::{
        Budget, Level, Selector, Severity, address,
        patterns::NodeId,
        problem::{Place, quote},
        regex::Regex,
        spec::DescriptorSpec,
        tree::Node,
        wildcard::Wildcard,
    },
};

/// The most regexes in all domains together.
const MAX_REGEXES: usize = 2_000;
/// With more regexes than this to try on every value, ordinary values come near a call's budget.
const MANY_UNINDEXED: usize = 64;

impl Builder {
    /// Adds the descriptor's node under `parent`, and its level to the current path.
    pub(super) fn enter_level(&mut self, parent: NodeId, spec: &DescriptorSpec) -> NodeId {
        let (places, networks): (Vec<_>, Vec<_>) = self.networks(&spec.cidr).into_iter().unzip();
        let selector = match (spec.value.text(), spec.regex.text()) {
            (Some(value), _) if value.contains('*') && !is_route_name(spec) => Selector::Wildcard(value.into()),
            (Some(value), _) => Selector::Exact(value.into()),
            (None, Some(regex)) => Selector::Regex(regex.into()),
            (None, None) if spec.cidr.is_set() => Selector::Cidr(address::name(&networks).into()),
            (None, None) => spec.cidr_file.text().map_or(Selector::Any, |path| Selector::CidrFile(path.into())),
        };
        let mut level = Level {
            key: spec.key.text().unwrap_or_default().into(),
            selector,
            share_threshold: spec.share_threshold.is_on(),
            value_to_metric: spec.value_to_metric.is_on(),
            ..Level::default()
        };
        if spec.sensitive.is_on() {
            self.make_sensitive(&mut level, spec.value.place);
        }
        let level = Arc::new(level);
        self.path.push(level.clone());
        let prefixes = self.prefixes(spec, &level);
        let place = self.or_file(spec.place);
        let node = self.add_node(Node { parent: Some(parent), place, level: level.clone(), prefixes, rule: None });
        if self.check_level(spec, &level) {
            self.link(parent, node, spec, places.into_iter().zip(networks));
        }
        node
    }

    /// Returns whether the level says what was meant, so that it can be compared with its siblings.
    fn check_level(&mut self, spec: &DescriptorSpec, level: &Level) -> bool {
        if spec.key.is_missing() {
            self.error(spec.place, "the descriptor's key is missing or empty");
        }
        if level.selector.text().is_some_and(|text| text.ends_with('\n')) {
            self.warn(spec.place, "the value or regex ends in a line break, so it will hardly match; write |- for |");
        }
        // Under other keys, such as masked_remote_address, Envoy does send networks.
        if &*level.key == "remote_address" && spec.value.text().is_some_and(|value| value.parse::<IpNet>().is_ok()) {
            self.warn(spec.value.place, "a value is compared as text, so no address matches a network; write cidr");
        }
        if !level.sensitive
            && spec.value.text().is_some_and(|value| value.starts_with("sha256:"))
            && mask::is_secret(level.key.as_bytes(), b"x")
        {
            self.warn(spec.value.place, "this value is compared as text; for a hash, add sensitive: true");
        }
        if level.key.contains('*') && !is_route_name(spec) {
            self.warn(spec.key.place, "a * in a key matches only a *; wildcards belong in the value");
        }
        let selectors = [spec.value.is_set(), spec.regex.is_set(), spec.cidr.is_set(), spec.cidr_file.is_set()];
        if selectors.iter().filter(|set| **set).count() > 1 {
            self.error(spec.place, "a descriptor takes only one of value, regex, cidr and cidr_file");
        }
        // A template whose list came out empty must not turn a rule for a few into a rule for everyone.
        for (name, blank, place) in [
            ("cidr", spec.cidr.is_blank(), spec.cidr.place),
            ("cidr_file", spec.cidr_file.is_blank(), spec.cidr_file.place),
            ("regex", spec.regex.is_blank(), spec.regex.place),
        ] {
            if blank && level.selector == Selector::Any {
                self.error(place, format_args!("{name} is empty; fill it in, or remove it to match every value"));
            }
        }
        let readable =
            !(spec.value.unreadable || spec.regex.unreadable || spec.cidr.unreadable || spec.cidr_file.unreadable);
        if readable && level.share_threshold && matches!(level.selector, Selector::Any | Selector::Exact(_)) {
            self.error(spec.share_threshold.place, "share_threshold needs a value with a *, a regex or a cidr");
        }
        readable && spec.key.is_set()
    }

    /// Makes the node reachable from its parent, unless a sibling already matches the same.
    fn link(
        &mut self,
        parent: NodeId,
        node: NodeId,
        spec: &DescriptorSpec,
        networks: impl Iterator<Item = (Place, IpNet)>,
    ) {
        let level = self.tree.nodes[node].level.clone();
        let entry = self.tree.branches.entry((parent, level.key.as_bytes().into()));
        let index = entry.index();
        let branch = entry.or_default();
        let first = match &level.selector {
            Selector::Any => *branch.key_alone.get_or_insert(node),
            Selector::Exact(value) if level.sensitive => {
                branch.has_digests = true;
                secrets::digest(value).map_or(node, |digest| *self.tree.digests.entry((index, digest)).or_insert(node))
            }
            Selector::Exact(value) | Selector::Wildcard(value) => {
                branch.has_values = true;
                let first = *self.tree.values.entry((index, value.as_bytes().into())).or_insert(node);
                if first == node && matches!(level.selector, Selector::Wildcard(_)) {
                    self.tree.patterns(index).wildcards.push(Wildcard::new(&**value), node);
                }
                first
            }
            Selector::Regex(pattern) => self.link_regex(index, node, pattern, spec.regex.place),
            Selector::Cidr(_) => {
                networks.for_each(|(place, network)| self.link_network(index, node, network, place));
                node
            }
            Selector::CidrFile(path) => {
                self.link_list(index, node, path, spec.cidr_file.place);
                node
            }
        };
        if first != node {
            let (name, first) = (quote(&level.to_string()), self.describe(first));
            self.error(spec.place, format_args!("the descriptor {name} is a duplicate of its sibling at {first}"));
        }
    }

    /// Returns the first node that has this regex.
    fn link_regex(&mut self, branch: usize, node: NodeId, pattern: &str, place: Place) -> NodeId {
        if self.regex_nodes.len() == MAX_REGEXES {
            self.report.error(self.file, format_args!("there are more than {MAX_REGEXES} regexes"));
            return node;
        }
        let first = *self.regex_nodes.entry((branch, pattern.into())).or_insert(node);
        match Regex::compile(pattern) {
            Ok((regex, outlines)) => {
                let patterns = self.tree.patterns(branch);
                outlines.into_iter().for_each(|outline| patterns.outlines.push(outline, patterns.regexes.len()));
                patterns.regexes.push((regex, node));
            }
            Err(cause) => {
                let pattern = quote(&self.tree.nodes[node].level.masked_text().unwrap_or_default());
                self.error(place, format_args!("regex: {pattern} cannot be used: {cause}"));
            }
        }
        first
    }

    /// Indexes the patterns under each key, and warns of siblings that a wildcard leaves nothing to match.
    pub(super) fn index_patterns(&mut self) {
        let nodes = &self.tree.nodes;
        let text = |node: NodeId| nodes[node].level.selector.text().unwrap_or_default();
        for branch in self.tree.branches.values_mut() {
            let Some(patterns) = &mut branch.patterns else { continue };
            patterns.wildcards.index();
            patterns.outlines.index();
            if let Some(i) = patterns.outlines.catch_alls().nth(MANY_UNINDEXED) {
                let cause = format!(
                    "over {MANY_UNINDEXED} regexes under this key have no fixed text, so each is tried on every value, \
                     and a long value may be refused as too costly to match"
                );
                self.report.add(Severity::Warning, nodes[patterns.regexes[i].1].place, cause);
            }

            // One wildcard covers another exactly when it matches the other's text, stars and all.
            let first = |node| patterns.wildcards.first(text(node).as_bytes(), &mut Budget::default(), |_, _| Ok(true));
            let covers = patterns.wildcards.targets().iter().filter_map(|&node| Some((node, first(node).ok()??)));
            let mut hidden: Vec<_> = covers.filter(|(node, by)| by < node).collect();
            if let Some(by) = patterns.wildcards.catch_alls().next() {
                let later_regexes = patterns.regexes.iter().map(|(_, node)| *node).filter(|node| by < *node);
                hidden.extend(later_regexes.chain(branch.key_alone).map(|node| (node, by)));
            }
            for (node, by) in hidden {
                let (name, place) = (quote(&nodes[node].level.to_string()), self.report.describe(nodes[by].place));
                let wider = quote(&nodes[by].level.masked_text().unwrap_or_default());
                let cause = format!("{name} can never match: {wider} at {place} takes all its values");
                self.report.add(Severity::Warning, nodes[node].place, cause);
            }
        }
    }
}

/// Envoy Gateway gives a route's name as both key and value, and a `*` in it comes from the route's hostnames.
fn is_route_name(spec: &DescriptorSpec) -> bool {
    spec.key.text() == spec.value.text() && !spec.share_threshold.is_on()
}
