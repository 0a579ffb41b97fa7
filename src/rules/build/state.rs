//! What has been built so far, and how a problem with it is reported.

use std::{fmt, path::PathBuf, sync::Arc};

use crate::rules::{
    network_lists::NetworkLists,
    patterns::NodeId,
    problem::{Place, Report, Severity},
    refusal::Refusal,
    rule::{Level, path_text},
    spec::PatchSpec,
    tree::{Map, Node, Tree},
    wildcard::Wildcard,
};

/// Takes rules from any number of sources. A mistake does not stop it, so that [`Builder::finish`] can list them all.
#[derive(Default)]
pub struct Builder {
    pub(super) merge_domains: bool,
    pub(super) overlay: Vec<Patch>,
    pub(in crate::rules) lists: NetworkLists,
    /// How many networks the rules have taken from lists.
    pub(super) listed: usize,
    /// What a relative `cidr_file` starts from: the folder of the file now being read.
    pub(super) folder: PathBuf,
    pub(super) report: Report,
    pub(super) tree: Tree,
    pub(super) roots: Map<Arc<str>, NodeId>,
    /// By branch and pattern.
    pub(super) regex_nodes: Map<(usize, Box<str>), NodeId>,
    /// By domain and key, the first level that is sensitive.
    pub(super) sensitive: Map<(Arc<str>, Box<str>), NodeId>,
    /// Each name in a `replaces`, with its domain and place.
    pub(super) replaced: Vec<(Arc<str>, Arc<str>, Place)>,
    /// The source, domain and levels now being read.
    pub(super) file: Place,
    pub(super) domain: Arc<str>,
    pub(super) path: Vec<Arc<Level>>,
}

/// An item of the overlay.
pub(super) struct Patch {
    pub domain: Wildcard,
    pub path: Wildcard,
    pub spec: PatchSpec,
    pub refusal: Option<Arc<Refusal>>,
    pub used: bool,
}

impl Builder {
    pub(super) fn add_node(&mut self, node: Node) -> NodeId {
        self.tree.nodes.push(node);
        self.tree.nodes.len() - 1
    }

    pub(super) fn describe(&self, node: NodeId) -> String {
        self.report.describe(self.tree.nodes[node].place)
    }

    pub(super) fn or_file(&self, place: Place) -> Place {
        if place.line == 0 { self.file } else { place }
    }

    pub(super) fn error(&mut self, place: Place, cause: impl fmt::Display) {
        self.note(Severity::Error, place, cause);
    }

    pub(super) fn warn(&mut self, place: Place, cause: impl fmt::Display) {
        self.note(Severity::Warning, place, cause);
    }

    fn note(&mut self, severity: Severity, place: Place, cause: impl fmt::Display) {
        if place.line == 0 && !self.path.is_empty() {
            self.report.add(severity, self.file, format_args!("at {:.400}: {cause}", path_text(&self.path)));
        } else {
            self.report.add(severity, self.or_file(place), cause);
        }
    }
}
