//! Matching against a naive matcher, and the reader on arbitrary input.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use regex::Regex;
use serde_json::{Value, json};
use sluicegate::{
    call::Entry,
    rules::{Builder, Rules},
};

#[derive(Clone, Debug, PartialEq)]
enum Takes {
    Any,
    Value(String),
    Regex(String),
    Cidr(IpNet),
}

#[derive(Clone, Debug)]
struct Model {
    key: String,
    takes: Takes,
    limited: bool,
    children: Vec<Model>,
}

fn address() -> impl Strategy<Value = Ipv4Addr> {
    (0..16u8).prop_map(|last| Ipv4Addr::new(10, 0, 0, last))
}

fn siblings(depth: u32) -> BoxedStrategy<Vec<Model>> {
    let takes = prop_oneof![
        1 => Just(Takes::Any),
        2 => "[ab]{1,3}".prop_map(Takes::Value),
        8 => r"[abc]{0,2}\*([abc]{1,2}\*){0,2}[abc]{0,2}".prop_map(Takes::Value),
        3 => r"[abc]{1,2}(\.\*|\+|\|b|\?)[abc]".prop_map(Takes::Regex),
        2 => (address(), 28..=32u8).prop_map(|(ip, bits)| Takes::Cidr(IpNet::new(ip.into(), bits).unwrap().trunc())),
    ];
    let children = if depth == 0 { Just(Vec::new()).boxed() } else { siblings(depth - 1) };
    let node = ("k|k|k|j", takes, prop::bool::weighted(0.8), children);
    let nodes = vec(node, if depth == 0 { 0..3 } else { 0..60 }).prop_map(|nodes| {
        let mut distinct: Vec<Model> = Vec::new();
        for (key, takes, limited, children) in nodes {
            if !distinct.iter().any(|other| other.key == key && other.takes == takes) {
                distinct.push(Model { key, takes, limited, children });
            }
        }
        distinct
    });
    nodes.boxed()
}

/// Each limit is named for its position in the tree.
fn written(nodes: &[Model], position: &str) -> Value {
    let each = nodes.iter().enumerate().map(|(i, node)| {
        let position = format!("{position}/{i}");
        let mut written = json!({"key": node.key, "descriptors": written(&node.children, &position)});
        match &node.takes {
            Takes::Any => {}
            Takes::Value(value) => written["value"] = json!(value),
            Takes::Regex(regex) => written["regex"] = json!(regex),
            Takes::Cidr(network) => written["cidr"] = json!(network.to_string()),
        }
        if node.limited {
            written["rate_limit"] = json!({"unit": "day", "requests_per_unit": 1, "name": position});
        }
        written
    });
    each.collect()
}

fn glob(pattern: &[u8], value: &[u8]) -> bool {
    match pattern {
        [] => value.is_empty(),
        [b'*', rest @ ..] => (0..=value.len()).any(|skipped| glob(rest, &value[skipped..])),
        [first, rest @ ..] => value.first() == Some(first) && glob(rest, &value[1..]),
    }
}

fn naive(nodes: &[Model], entries: &[(String, String)], position: &str) -> Option<String> {
    let [(key, value), rest @ ..] = entries else { return None };
    let rank = |node: &Model| match &node.takes {
        Takes::Value(exact) if exact == value => Some(0),
        Takes::Cidr(network) => {
            let address = value.parse::<IpAddr>().ok()?.to_canonical();
            network.contains(&address).then(|| 33 - network.prefix_len())
        }
        Takes::Value(pattern) => glob(pattern.as_bytes(), value.as_bytes()).then_some(100),
        Takes::Regex(regex) => Regex::new(&format!("^({regex})$")).unwrap().is_match(value).then_some(100),
        Takes::Any => Some(200),
    };
    let keyed = nodes.iter().enumerate().filter(|(_, node)| node.key == *key);
    let (_, i) = keyed.filter_map(|(i, node)| Some((rank(node)?, i))).min()?;
    let position = format!("{position}/{i}");
    if rest.is_empty() { nodes[i].limited.then_some(position) } else { naive(&nodes[i].children, rest, &position) }
}

#[test]
fn the_first_wildcard_wins_among_many_that_share_all_their_parts() {
    let parts = ["a", "b", "c", "ab"];
    let word = |n: usize, glue| [n / 256, n / 64, n / 16, n / 4, n].map(|digit| parts[digit % 4]).join(glue);
    // 389 is odd, so this visits every combination, in a scattered order.
    let patterns: Vec<_> = (0..1_024).map(|n| word(n * 389 % 1_024, "*")).collect();
    let descriptors: Vec<_> =
        patterns.iter().map(|value| json!({"key": "k", "value": value, "exempt": true})).collect();
    let rules = Rules::from_yaml(&json!({"domain": "d", "descriptors": descriptors}).to_string()).unwrap();
    for value in (0..1_024).map(|n| word(n, if n % 3 == 0 { "c" } else { "" })) {
        let found = rules.domain(b"d").unwrap().find(&[Entry::new("k", &value)]).map(|found| found.rule.id);
        assert_eq!(found, patterns.iter().position(|pattern| glob(pattern.as_bytes(), value.as_bytes())), "{value}");
    }
}

const SAMPLE: &str = include_str!("../../../deploy/rules/combined.yaml");
const FRAGMENTS: [&str; 24] = [
    "\n", "\n  ", "- ", ": ", "[", "]", "{", "}", ",", "&a ", "*a", "<<: ", "!t ", "!!int ", "\"", "'", "|", "? ",
    "---\n", "é", "\0", "-1", "key", "overlay",
];

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn matching_agrees_with_trying_every_sibling(
        tree in siblings(1),
        descriptors in vec(vec(("k|k|k|j", prop_oneof![
            8 => "[abc]{0,7}",
            1 => "[abc*]{0,3}",
            1 => address().prop_map(|ip| ip.to_string()),
            1 => address().prop_map(|ip| ip.to_ipv6_mapped().to_string()),
        ]), 1..3), 30),
    ) {
        let rules = Rules::from_yaml(&json!({"domain": "d", "descriptors": written(&tree, "")}).to_string()).unwrap();
        for descriptor in descriptors {
            let entries: Vec<_> = descriptor.iter().map(|(key, value)| Entry::new(key, value)).collect();
            let found = rules.domain(b"d").unwrap().find(&entries).map(|found| found.rule);
            let name = found.and_then(|rule| rule.limits[0].name.as_deref().map(String::from));
            prop_assert_eq!(name, naive(&tree, &descriptor, ""), "{:?}", descriptor);
            let trace = rules.trace(b"d", &entries);
            prop_assert_eq!(trace.miss.is_none(), found.is_some());
            prop_assert_eq!(trace.rule.map(|rule| rule.id), found.map(|rule| rule.id));
        }
    }
}

proptest! {
    #![proptest_config(cases(1_000))]

    #[test]
    fn any_text_loads_or_gets_a_printable_error_on_one_of_its_lines(
        start in prop_oneof![4 => Just(SAMPLE.to_owned()), 1 => Just(String::new()), 1 => any::<String>()],
        edits in vec((any::<Index>(), 0..8usize, select(&FRAGMENTS[..])), 1..6),
    ) {
        let mut chars: Vec<_> = start.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(chars.len() + 1);
            chars.splice(at..chars.len().min(at + removed), inserted.chars());
        }
        let text = String::from_iter(chars);
        for add in [Builder::add_yaml, Builder::add_overlay] {
            let mut builder = Builder::default();
            add(&mut builder, "rules", &text);
            let Err(problems) = builder.finish() else { continue };
            prop_assert!(problems.errors().count() > 0);
            for problem in problems.list {
                prop_assert!(!problem.message.contains(char::is_control), "{}", problem);
                prop_assert!(problem.line.unwrap_or(0) as usize <= text.lines().count() + 1, "{}", problem);
            }
        }
    }
}
