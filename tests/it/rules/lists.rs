//! Networks from the files that `cidr_file` names.

use std::fs;

use sluicegate::rules::{Counted, Problems, Rules, files};
use tempfile::TempDir;

use super::{file, find};

const BY_LIST: &str = "- {key: a, cidr_file: list.txt, exempt: true}";

/// Loads a folder that has the list beside the rules, and before them by name.
fn load(descriptors: &str, list: impl AsRef<[u8]>) -> Result<Rules, Problems> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("list.txt"), list).unwrap();
    fs::write(folder.path().join("rules.yaml"), file(descriptors)).unwrap();
    files::load(&[folder.path()], None, false)
}

fn matched<const N: usize>(rules: &Rules, addresses: [&str; N]) -> [Option<usize>; N] {
    addresses.map(|address| find(rules, &format!("a={address}")).map(|found| found.rule.id))
}

#[test]
fn a_list_means_the_same_however_it_was_saved() {
    let clean = "10.0.0.0/8\n2001:db8::/32\n192.0.2.1\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        clean.trim_end().to_uppercase(),
        format!("\u{feff}# A feed\n; of today\n\n{clean}\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " ; SBL1, 11.0.0.0/8\n\t"),
        clean.replace('\n', "\u{a0}#x\n"),
        clean.lines().map(|line| format!("\"{line}\",\n")).collect(),
    ];
    for list in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        let rules = load(BY_LIST, &list).unwrap();
        let found = matched(&rules, ["10.1.1.1:80", "2001:db8::1", "::ffff:192.0.2.1", "192.0.2.2", "11.0.0.1"]);
        assert_eq!(found, [Some(0), Some(0), Some(0), None, None], "{}", list.escape_ascii());
        assert_eq!(rules.warnings().to_string(), "");
    }
}

#[test]
fn an_empty_list_matches_nobody() {
    for list in ["", "# nothing today\n"] {
        let rules = load(BY_LIST, list).unwrap();
        assert_eq!((matched(&rules, ["10.0.0.1", ""]), rules.warnings().list.len()), ([None, None], 0));
    }
}

#[test]
fn the_longest_network_wins_and_then_the_earlier_rule() {
    let siblings = "
- {key: a, cidr: [10.1.0.0/16, 10.3.3.0/24], exempt: true}
- {key: a, cidr_file: list.txt, exempt: true}
- {key: a, cidr: [10.2.0.0/16, 10.0.0.0/8], exempt: true}";
    let rules = load(siblings, "10.1.0.0/16\n10.2.0.0/16\n10.3.0.0/16").unwrap();
    let found = matched(&rules, ["10.1.0.1", "10.2.0.1", "10.3.0.1", "10.3.3.1", "10.4.0.1"]);
    assert_eq!(found, [0, 1, 1, 0, 2].map(Some));
}

#[test]
fn the_lists_name_stands_for_it() {
    let rules = load(&BY_LIST.replace("exempt", "share_threshold: true, exempt"), "10.0.0.0/8").unwrap();
    let found = find(&rules, "a=10.0.0.1").unwrap();
    assert_eq!((&*found.rule.path_text(), found.counted[0]), ("a=cidr_file(list.txt)", Counted::Pattern("list.txt")));
}

#[test]
fn each_mistake_is_named_where_it_is() {
    for (descriptors, list, expected) in [
        (BY_LIST, "10.0.0.0/8\n<html>", "list.txt:2: error: \"<html>\" is not one network"),
        (BY_LIST, "\r\n10.0.0.0 255.0.0.0\r\n", "list.txt:2: error"),
        (BY_LIST, "10.0.0.1-10.0.0.9", "list.txt:1: error"),
        (BY_LIST, "10.0.0.1,10.0.0.9", "list.txt:1: error"),
        (BY_LIST, "10.0.0.1/8", "list.txt:1: warning: 10.0.0.1/8 has bits set past its prefix"),
        ("- {key: a, cidr_file: other.txt}", "domain: e", "other.txt cannot be read"),
        ("- {key: a, cidr_file: /dev/null}", "domain: e", "rules.yaml:3: error: cidr_file: /dev/null cannot be read"),
        ("- {key: a, cidr_file: '', exempt: true}", "domain: e", "rules.yaml:3: error: cidr_file is empty"),
        ("- {key: a, cidr_file: list.txt, value: x}", "domain: e", "rules.yaml:3: error: a descriptor takes only one"),
    ] {
        let problems = load(descriptors, list).map_or_else(|problems| problems, |rules| rules.warnings().clone());
        assert!(problems.list.len() == 1 && problems.to_string().contains(expected), "{list}\n{problems}");
    }
}

#[test]
fn a_list_counts_against_the_bound_for_each_rule_that_names_it() {
    let rules: String = (0..21).map(|n| format!("- {{key: k{n}, cidr_file: list.txt, exempt: true}}\n")).collect();
    let problems = load(&rules, "::/0\n".repeat(100_000)).unwrap_err().to_string();
    assert!(problems.ends_with(":23: error: cidr_file: the rules take more than 2000000 networks from lists"));
}
