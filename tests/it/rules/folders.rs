//! Which files of a folder are read, and how they add up.

use std::{fs, os::unix::fs::symlink, path::Path};

use sluicegate::rules::{Problems, Rules, files};
use tempfile::TempDir;

fn folder(contents: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in contents {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn load(folder: &TempDir, merge_domains: bool) -> Result<Rules, Problems> {
    files::load(&[folder.path()], None, merge_domains)
}

#[test]
fn every_file_counts_but_dot_entries_and_backups() {
    let utf16: Vec<_> = "\u{feff}domain: é".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let wanted = [("b", &b"domain: b"[..]), ("a.txt", b"domain: a"), ("sub/c.yml", b"domain: c"), ("windows", &utf16)];
    let skipped =
        [".hidden", "..data/x.yaml", "a.txt~", "#a.txt#", "a.txt.bak", "a.txt.swp"].map(|name| (name, &b"{"[..]));
    let rules = load(&folder(&[&wanted[..], &skipped].concat()), false).unwrap();
    assert_eq!(rules.domains().map(|domain| &**domain.name()).collect::<Vec<_>>(), ["a", "b", "c", "é"]);
}

#[test]
fn files_share_a_domain_only_when_asked() {
    let rule = |key: &str| format!("domain: d\ndescriptors: [{{key: {key}, exempt: true}}]");
    let folder = folder(&[("1", rule("a").as_bytes()), ("2", rule("b").as_bytes())]);
    assert!(load(&folder, false).unwrap_err().to_string().contains("MERGE_DOMAIN_CONFIG"));
    assert_eq!(load(&folder, true).unwrap().all().len(), 2);
    fs::write(folder.path().join("3"), rule("a")).unwrap();
    let problems = load(&folder, true).unwrap_err().to_string();
    assert!(problems.contains("/3:2: error") && problems.ends_with("/1:2"), "{problems}");
}

#[test]
fn each_unreadable_file_is_named_with_its_cause() {
    let folder = folder(&[("latin1", b"domain: d\n# caf\xe9"), ("typo", b"domian: e")]);
    symlink("nowhere", folder.path().join("dangling")).unwrap();
    let problems = load(&folder, false).unwrap_err().to_string();
    for expected in ["dangling: error: cannot be read", "latin1:2: error: the text is not UTF-8", "typo:1: error"] {
        assert!(problems.contains(expected), "{problems}");
    }
}

#[test]
fn a_loop_of_links_ends() {
    let folder = folder(&[]);
    assert!(load(&folder, false).unwrap().warnings().to_string().contains("no rule files"));
    symlink(".", folder.path().join("again")).unwrap();
    assert!(load(&folder, false).unwrap_err().to_string().contains("is a link a loop?"));
}

#[test]
fn the_examples_load_without_a_warning() {
    let rules = files::load(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/rules")], None, false).unwrap();
    assert_eq!(rules.warnings().to_string(), "");
    assert!(rules.dump().contains("example.user: unit=MINUTE requests_per_unit=3,"));
}
