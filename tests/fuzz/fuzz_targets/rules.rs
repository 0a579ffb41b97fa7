//! Any text gives rules or a message, and rules that load can be searched.
#![no_main]

use sluicegate::{call::Entry, rules::Rules};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let rules = match Rules::from_yaml(text) {
        Ok(rules) => rules,
        Err(problems) => return assert!(!problems.to_string().is_empty()),
    };
    for (id, rule) in rules.all().iter().enumerate() {
        assert_eq!(rule.id, id);
        let domain = rules.domain(rule.domain.as_bytes()).expect("a rule's domain exists");
        for value in ["", "10.0.0.1", text] {
            let entries: Vec<_> = rule.path.iter().map(|level| Entry::new(&*level.key, value)).collect();
            assert!(domain.find(&entries).is_none_or(|found| found.rule.path.len() == entries.len()));
        }
    }
});
