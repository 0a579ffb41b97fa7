//! A descriptor's way through the tree, step by step, and what came nearest if it finds no rule.

use serde::{Deserialize, Serialize};

use super::{
    RuleView, Rules,
    budget::{Budget, TooCostly},
    patterns::NodeId,
    problem::{nearest, quote},
    rule::path_text,
    tree::{Probe, Tree},
};
use crate::{
    call::{Descriptor, Entry},
    mask,
};

/// The most alternatives that a miss lists.
const LISTED: usize = 5;

/// Has either a `rule` or a `miss`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// One for each entry that matched.
    pub steps: Vec<Step>,
    pub rule: Option<RuleView>,
    pub miss: Option<Miss>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub entry: String,
    /// The level that took the entry, and where it is written.
    pub level: String,
    pub source: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    /// The entry at which matching stopped. `None` if the domain is unknown, or if the entries ran out.
    pub entry: Option<String>,
    pub cause: String,
    pub nearest: Option<String>,
}

impl Rules {
    pub fn trace(&self, domain: &[u8], entries: &[Entry]) -> Trace {
        let Some(root) = self.domain(domain).map(|domain| domain.root) else {
            return Trace { miss: Some(self.unknown_domain(&String::from_utf8_lossy(domain))), ..Trace::default() };
        };
        let tree = &*self.tree;
        let (path, outcome) = tree.walk(root, entries);
        let steps = path[1..].iter().zip(entries).map(|(&node, entry)| Step {
            entry: entry_text(entry),
            level: tree.nodes[node].level.to_string(),
            source: tree.source(node),
        });
        let rule = path.get(entries.len()).and_then(|&node| tree.nodes[node].rule);
        let miss = match outcome {
            Ok(()) => rule.is_none().then(|| tree.miss(&path, entries)),
            Err(cause) => Some(Miss {
                entry: Some(entry_text(&entries[path.len() - 1])),
                cause: cause.to_string(),
                nearest: None,
            }),
        };
        Trace { steps: steps.collect(), rule: rule.map(|rule| RuleView::from(&tree.rules[rule])), miss }
    }

    fn unknown_domain(&self, name: &str) -> Miss {
        let names = || self.domains().map(|domain| &*domain.name);
        let cause = match self.domains().len() {
            0 => "there are no rules at all".into(),
            _ => format!("there is no domain {}, only {}", quote(name), listing(names())),
        };
        Miss { entry: None, cause, nearest: nearest(name, names()).map(|name| format!("the domain {}", quote(name))) }
    }
}

impl Tree {
    /// `from`, and the node of each entry as far as they match.
    fn walk(&self, from: NodeId, entries: &[Entry]) -> (Vec<NodeId>, Result<(), TooCostly>) {
        let (mut path, mut budget) = (vec![from], Budget::default());
        for (i, entry) in entries.iter().enumerate() {
            match self.child(path[i], entry, &mut budget) {
                Ok(Some(child)) => path.push(child),
                end => return (path, end.map(drop)),
            }
        }
        (path, Ok(()))
    }

    fn rule_node(&self, from: NodeId, entries: &[Entry]) -> Option<NodeId> {
        self.walk(from, entries).0.get(entries.len()).copied().filter(|&node| self.nodes[node].rule.is_some())
    }

    fn children(&self, parent: NodeId) -> Vec<NodeId> {
        (parent + 1..self.nodes.len()).filter(|&node| self.nodes[node].parent == Some(parent)).collect()
    }

    fn miss(&self, path: &[NodeId], entries: &[Entry]) -> Miss {
        let matched = path.len() - 1;
        let (at, rest) = (path[matched], &entries[matched..]);
        let children = self.children(at);
        let keys = || children.iter().map(|&child| &*self.nodes[child].level.key);
        let (cause, closest) = match rest.first() {
            None if children.is_empty() => ("the descriptor ends at a level that has no limit".into(), None),
            None => {
                let cause = format!("the descriptor ends too early: the rules go on with {}", listing(keys()));
                (cause, children.first().copied())
            }
            Some(_) if children.is_empty() && matched == 0 => ("the domain has no descriptors".into(), None),
            Some(_) if children.is_empty() => {
                ("the descriptor is too long: a limit applies only where the descriptor ends".into(), Some(at))
            }
            Some(entry) => self.unmatched_entry(entry, &children),
        };
        let nearest = self.passed_over(path, entries).or_else(|| self.in_another_order(path[0], entries));
        let nearest = nearest.or_else(|| closest.map(|node| self.describe(node)));
        Miss { entry: rest.first().map(entry_text), cause, nearest }
    }

    fn unmatched_entry(&self, entry: &Entry, children: &[NodeId]) -> (String, Option<NodeId>) {
        let key = |node: NodeId| &*self.nodes[node].level.key;
        let value = |node: NodeId| self.nodes[node].level.masked_text().unwrap_or_default();
        let sent_key = String::from_utf8_lossy(&entry.key);
        let same_key: Vec<_> = children.iter().copied().filter(|&node| key(node).as_bytes() == entry.key).collect();
        if same_key.is_empty() {
            let keys = || children.iter().map(|&node| key(node));
            let meant = nearest(&sent_key, keys()).map(|meant| Entry::new(meant, &entry.value));
            let closest = meant.and_then(|meant| {
                let first = children.iter().copied().find(|&node| key(node).as_bytes() == meant.key)?;
                self.child(self.nodes[first].parent?, &meant, &mut Budget::default()).ok()?.or(Some(first))
            });
            return (format!("no rule here has the key {}, only {}", quote(&sent_key), listing(keys())), closest);
        }
        // Only what may be shown is compared: to name the nearest secret would let it be guessed piece by piece.
        let (masked, texts) = (mask::entry(entry), same_key.iter().map(|&node| value(node)).collect::<Vec<_>>());
        let (sent, values) = (String::from_utf8_lossy(&masked.value), || texts.iter().map(|text| &**text));
        let meant = nearest(&sent, values()).filter(|_| masked == *entry);
        let closest = meant.and_then(|meant| values().position(|value| value == meant)).map(|at| same_key[at]);
        (
            format!("no rule for {} takes the value {}, only {}", quote(&sent_key), quote(&sent), listing(values())),
            closest,
        )
    }

    /// A rule under the key alone, which a more specific sibling kept the descriptor from reaching.
    fn passed_over(&self, path: &[NodeId], entries: &[Entry]) -> Option<String> {
        path.windows(2).zip(entries).enumerate().rev().find_map(|(i, (step, entry))| {
            let general = self.branches.get(&Probe(step[0], &entry.key))?.key_alone?;
            let (rule, taken) =
                (self.describe(self.rule_node(general, &entries[i + 1..])?), &self.nodes[step[1]].level);
            Some(format!("{rule}, but {taken} is more specific, and matching never goes back"))
        })
    }

    /// A rule that the same entries reach if each level may take any of them.
    fn in_another_order(&self, root: NodeId, entries: &[Entry]) -> Option<String> {
        let (mut at, mut left) = (root, entries.iter().collect::<Vec<_>>());
        let mut budget = Budget::default();
        while !left.is_empty() {
            let (i, child) =
                left.iter().enumerate().find_map(|(i, entry)| Some((i, self.child(at, entry, &mut budget).ok()??)))?;
            left.remove(i);
            at = child;
        }
        self.nodes[at].rule.map(|_| format!("{}, which has these entries in another order", self.describe(at)))
    }

    fn describe(&self, node: NodeId) -> String {
        let levels: Vec<_> = self.way_to(node).into_iter().map(|node| self.nodes[node].level.clone()).collect();
        format!("{} at {}", path_text(&levels), self.source(node))
    }
}

fn entry_text(entry: &Entry) -> String {
    Descriptor { entries: vec![mask::entry(entry)], ..Descriptor::default() }.to_string()
}

fn listing<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: indexmap::IndexSet<_> = names.collect();
    let listed = names.iter().take(LISTED).map(|name| quote(name)).collect::<Vec<_>>().join(", ");
    if names.len() > LISTED { format!("{listed} and {} more", names.len() - LISTED) } else { listed }
}
