//! The levels that match or count addresses: `cidr`, `cidr_file` and the prefixes.

use ipnet::IpNet;

use super::state::Builder;
use crate::rules::{
    Level, Selector,
    address::{self, Prefixes},
    patterns::NodeId,
    problem::{Place, quote},
    spec::{Count, DescriptorSpec, Field, Texts},
};

/// The most networks in all lists, each counted for every rule that names its list.
const MAX_LISTED: usize = 2_000_000;

impl Builder {
    pub(super) fn networks(&mut self, field: &Field<Texts>) -> Vec<(Place, IpNet)> {
        let Some(Texts(texts)) = &field.value else { return Vec::new() };
        if texts.is_empty() {
            self.warn(field.place, "this descriptor can never match: its cidr list is empty");
        }
        let mut networks = Vec::with_capacity(texts.len());
        for (place, text) in texts {
            let Some(written) = address::parse_network(&text.0) else {
                self.error(*place, format_args!("cidr: {} is not a network such as 10.0.0.0/8", quote(&text.0)));
                continue;
            };
            let network = written.trunc();
            if network != written {
                self.warn(*place, format_args!("cidr: {written} has bits set past its prefix, and means {network}"));
            }
            networks.push((*place, network));
        }
        networks
    }

    pub(super) fn prefixes(&mut self, spec: &DescriptorSpec, level: &Level) -> Option<Prefixes> {
        let mut bits = |name, field: &Field<Count>, most: u8| {
            let Count(bits) = field.value?;
            if bits > most.into() {
                self.error(field.place, format_args!("{name} is {bits}; the most is {most}"));
            } else if level.share_threshold || matches!(level.selector, Selector::Exact(_)) {
                self.warn(field.place, format_args!("{name} does nothing: this descriptor has a single counter"));
            }
            Some(bits.min(most.into()) as u8)
        };
        let (v4, v6) = (bits("ipv4_prefix", &spec.ipv4_prefix, 32), bits("ipv6_prefix", &spec.ipv6_prefix, 128));
        let by_address = match level.selector {
            Selector::Cidr(_) | Selector::CidrFile(_) => true,
            Selector::Exact(_) => false,
            _ => v4.or(v6).is_some(),
        };
        by_address.then(|| Prefixes { v4: v4.unwrap_or(32), v6: v6.unwrap_or(128) })
    }

    /// Siblings may repeat a network only if one has it from a list, and then the earlier wins.
    pub(super) fn link_network(&mut self, branch: usize, node: NodeId, network: IpNet, place: Place) {
        let first = *self.tree.patterns(branch).networks.get_or_insert_default().entry(network).or_insert(node);
        let is_written = |node: NodeId| matches!(self.tree.nodes[node].level.selector, Selector::Cidr(_));
        if first != node && is_written(first) && is_written(node) {
            let first = self.describe(first);
            self.error(place, format_args!("cidr: {network} is a duplicate of one in the sibling at {first}"));
        }
    }

    pub(super) fn link_list(&mut self, branch: usize, node: NodeId, path: &str, place: Place) {
        match self.lists.networks(&self.folder.join(path), &mut self.report) {
            Err(cause) => self.error(place, format_args!("cidr_file: {cause}")),
            Ok(networks) if self.listed + networks.len() > MAX_LISTED => {
                self.error(place, format_args!("cidr_file: the rules take more than {MAX_LISTED} networks from lists"));
            }
            Ok(networks) => {
                self.listed += networks.len();
                networks.iter().for_each(|&network| self.link_network(branch, node, network, place));
            }
        }
    }
}
