//! A small fixture for each mistake and warning. Each must give exactly one message, on the right line.

use super::{assert_one_problem, file, problems};

#[test]
fn mistakes_in_a_file() {
    for (text, expected) in [
        ("", "rules: error: the file is empty"),
        ("# nothing yet\n---\n", "rules: error: the file is empty"),
        ("descriptors: []", ":1: error: the domain is missing"),
        ("domain: ''", ":1: error: the domain is missing"),
        ("Domain: d", ":1: error: unknown key \"Domain\"; did you mean \"domain\"?"),
        ("domain: d\nzzz: 1", ":2: error: unknown key \"zzz\"; the top level of a rule file takes domain, name,"),
        ("domain: d\ndomain: e", ":2: error: the key \"domain\" is repeated"),
        ("domain: d\nkey: a", ":2: error: \"key\" belongs in a descriptor"),
        ("domain: d\n---\ndomain: d", ":3: error: the domain \"d\" is already defined at rules:1"),
        ("- key: a", ":1: error: expected the keys and values of the top level"),
        ("domain: d\ndescriptors:\n  key: a", ":2: error: descriptors: expected a list"),
        ("domain: d\ndescriptors:\n\t- key: a", "indent with spaces"),
        ("domain: d\ndescriptors: [\n", ":2: error: not valid YAML: unclosed bracket"),
        ("apiVersion: v1\nkind: ConfigMap\ndata: {a: 'domain: d'}", ":1: error: this is a Kubernetes ConfigMap"),
        ("domain: d\noverlay: []", ":2: error: \"overlay\" belongs in the top level of an overlay"),
    ] {
        assert_one_problem(text, expected);
    }
}

#[test]
fn mistakes_in_a_descriptor() {
    for (descriptors, expected) in [
        ("- value: a", ":3: error: the descriptor's key is missing"),
        ("- user", ":3: error: expected the keys and values of a descriptor, found \"user\""),
        ("- key: a\n  vaule: b\n- key: a", ":4: error: unknown key \"vaule\"; did you mean \"value\"?"),
        ("- key: a\n  unit: day", ":4: error: \"unit\" belongs in a rate_limit, not in a descriptor"),
        ("- key: a\n  value: [x, y]", ":4: error: value: expected a single value, found a list"),
        ("- key: a\n  value: *", "quote a value that starts with *"),
        ("- key: a\n  value: !admin", "quote a value that starts with !"),
        ("- key: a\n  value: {{ .Values.a }}", "is this a template"),
        ("- key:\u{a0}a\n  value: b", "no-break spaces"),
        ("- key: a\n  shadow_mode: maybe", ":4: error: shadow_mode: expected true or false"),
        ("- key: a\n- key: a", ":4: error: the descriptor \"a\" is a duplicate of its sibling at rules:3"),
        ("- {key: a, value: 1}\n- {key: a, value: '1'}", ":4: error: the descriptor \"a=1\" is a duplicate"),
        ("- {key: a, value: x*}\n- {key: a, value: x*}", ":4: error: the descriptor \"a=x*\" is a duplicate"),
        ("- {key: a, regex: x}\n- {key: a, regex: x}", ":4: error: the descriptor \"a=regex(x)\" is a duplicate"),
        (
            "- {key: a, cidr: 10.0.0.0/8}\n- {key: a, cidr: '::ffff:10.0.0.0/104'}",
            ":4: error: cidr: 10.0.0.0/8 is a dup",
        ),
        ("- {key: a, value: x, regex: y}", ":3: error: a descriptor takes only one of"),
        ("- key: a\n  cidr:\n  - 10.0.0.0/8\n  - 10.0.0/8", ":6: error: cidr: \"10.0.0/8\" is not a network"),
        ("- {key: a, cidr: 010.0.0.0/8}", "is not a network"),
        ("- key: a\n  cidr:\n  exempt: true", ":4: error: cidr is empty"),
        ("- key: a\n  regex: ''\n  exempt: true", ":4: error: regex is empty"),
        ("- key: a\n  regex: a)|(b", ":4: error: regex: \"a)|(b\" cannot be used: unopened group"),
        (
            "- {key: a, rate_limit: {requests_per_unit: 1, unit: month, window_from: b}}",
            ":3: error: window_from: the rule has no level",
        ),
        ("- key: a\n  ipv4_prefix: 33", ":4: error: ipv4_prefix is 33; the most is 32"),
        ("- key: a\n  share_threshold: true", ":4: error: share_threshold needs"),
        ("- key: a\n  metadata: [x]", ":4: error: metadata: expected the keys and values"),
        ("- key: a\n  <<: x", ":4: error: <<: expected"),
        ("- key: a\n  value: */x", ":4: error: not valid YAML"),
        ("- key: a\n  value: !!str", ":4: error: tags are not supported"),
        ("- key: a\n\0\0- key: b", ":4: error: not valid YAML"),
        ("- key: a\n  rate_limit: 5", ":4: error: rate_limit: expected the keys and values of a rate_limit"),
        ("- {key: a, exempt: yes, rate_limit: {unlimited: yes}}", ":3: error: exempt lifts every limit"),
        ("- {key: a, rate_limits: [{unlimited: yes}, {unit: day}]}", "unlimited cannot be one of several"),
        (
            "- key: a\n  rate_limit: {unit: day, requests_per_unit: 1}\n  rate_limits: [{unit: hour, requests_per_unit: 1}]",
            ":5: error: a descriptor takes rate_limit or rate_limits, not both",
        ),
        (
            "- key: a\n  rate_limits:\n  - {unit: hour, requests_per_unit: 1}\n  - {unit: minute, unit_multiplier: 60, requests_per_unit: 2}",
            ":6: error: this limit would share a counter with \"1 per hour, fixed_window\"",
        ),
    ] {
        assert_one_problem(&file(descriptors), expected);
    }
}

/// The limit's lines start at line 5.
fn with_limit(lines: &str) -> String {
    file(&format!("- key: a\n  rate_limit:\n    {}", lines.replace("; ", "\n    ")))
}

#[test]
fn mistakes_in_a_limit() {
    for (lines, expected) in [
        ("requests_per_unit: 1", ":4: error: the limit has no unit"),
        ("requests_per_unit: 1; unit: minutes", "found \"minutes\"; did you mean \"minute\"?"),
        ("request_per_unit: 1; unit: day", ":5: error: unknown key \"request_per_unit\"; did you mean"),
        ("requests_per_unit: -1; unit: day", ":5: error: requests_per_unit: expected a whole number"),
        ("requests_per_unit: 1.5; unit: day", ":5: error: requests_per_unit: expected a whole number"),
        ("requests_per_unit: 1,000; unit: day", ":5: error: requests_per_unit: expected a whole number"),
        ("requests_per_unit: 1.000; unit: day", ":5: error: requests_per_unit: \"1.000\" could be"),
        ("requests_per_unit: 010; unit: day", ":5: error: requests_per_unit: \"010\" could be octal"),
        ("requests_per_unit: 9007199254740992; unit: day", ":5: error: requests_per_unit must be from 0 to"),
        ("requests_per_unit: 99999999999999999999999; unit: day", ":5: error: requests_per_unit must be from 0"),
        ("unlimited: true; unit: day", ":6: error: an unlimited rate_limit takes no unit"),
        ("unlimited: true; replaces: [{name: ''}]", ":6: error: an item of replaces has no name"),
        ("unlimited: true; name: x; replaces: [{name: x}]", ":7: error: replaces names its own rule"),
    ] {
        assert_one_problem(&with_limit(lines), expected);
    }
    for (lines, expected) in [
        ("shadow_mode: true", ":7: error: \"shadow_mode\" belongs in a descriptor"),
        ("algorithm: token-bucket; burst: 5", "did you mean \"token_bucket\"?"),
        ("algorithm: token_bucket; burst: 0", ":8: error: burst must be from 1"),
        ("algorithm: leaky_bucket; lease: true", ":8: error: a leaky_bucket cannot be leased"),
        ("charge: UNKNOWN", ":7: error: charge: expected one of always, if_allowed"),
        ("unit_multiplier: 0", ":7: error: unit_multiplier must be from 1 to 36500"),
        ("unit_multiplier: 36501", ":7: error: unit_multiplier must be from 1 to 36500"),
        ("time_zone: Mars/Olympus", ":7: error: time_zone: \"Mars/Olympus\" is not an IANA time zone"),
    ] {
        assert_one_problem(&with_limit(&format!("requests_per_unit: 1; unit: day; {lines}")), expected);
    }
}

#[test]
fn what_does_nothing_gets_a_warning() {
    for (lines, expected) in [
        ("unit: day", ":4: warning: requests_per_unit is missing"),
        ("requests_per_unit: 1; unit: day; burst: 5", ":7: warning: burst does nothing on a fixed_window"),
        ("requests_per_unit: 0; unit: day; burst: 5; algorithm: token_bucket", ":7: warning: burst does nothing at"),
        ("requests_per_unit: 1; unit: hour; time_zone: CET", ":7: warning: time_zone does nothing with a unit"),
        ("requests_per_unit: 1; unit: day; time_zone: CET; algorithm: token_bucket", "does nothing on a bucket"),
        ("requests_per_unit: 1; unit: week; window_from: a", ":7: warning: window_from does nothing except"),
        ("unlimited: true; burst: 5", ":5: warning: burst does nothing beside unlimited"),
        ("unlimited: true; replaces: [{name: x}]", ":6: warning: replaces does nothing"),
    ] {
        assert_one_problem(&with_limit(lines), expected);
    }
    for (descriptors, expected) in [
        (
            "- {key: a, value: /x*}\n- {key: a, value: /x/*y}",
            ":4: warning: \"a=/x/*y\" can never match: \"/x*\" at rules:3",
        ),
        ("- {key: a}\n- {key: a, value: '*'}", ":3: warning: \"a\" can never match"),
        ("- {key: a, value: '*'}\n- {key: a, regex: x}", ":4: warning: \"a=regex(x)\" can never match"),
        ("- {key: a, cidr: [], exempt: true}", ":3: warning: this descriptor can never match"),
        ("- {key: a, cidr: 10.1.2.3/8}", ":3: warning: cidr: 10.1.2.3/8 has bits set past its prefix"),
        ("- {key: a, value: x, ipv4_prefix: 8}", ":3: warning: ipv4_prefix does nothing"),
        ("- {key: a, shadow_mode: true, descriptors: [{key: b}]}", ":3: warning: shadow_mode does nothing"),
        ("- key: a\n  regex: |\n    x+", ":3: warning: the value or regex ends in a line break"),
        ("- {key: remote_address, value: 10.0.0.0/8}", ":3: warning: a value is compared as text"),
        ("- {key: a*}", ":3: warning: a * in a key"),
    ] {
        assert_one_problem(&file(descriptors), expected);
    }
}

#[test]
fn every_mistake_is_listed_at_once_in_order() {
    let text = file("- {key: a, value: [x]}\n- {key: b, rate_limit: {unit: eon}}\n- {kye: c}\n- key: b\n---\ndomain:");
    let places: Vec<_> = problems(&text).iter().map(|line| line.split(": ").next().unwrap().to_owned()).collect();
    assert_eq!(places, ["rules:3", "rules:4", "rules:5", "rules:6", "rules:8"]);
}

#[test]
fn lines_stay_right_after_wide_characters_and_crlf() {
    let text = file("# ééé 漢字漢字漢字漢字漢字漢字漢字漢字\n- {key: é, value: 漢}\n- key: b\n  oops: 1");
    assert_one_problem(&format!("\u{feff}{}", text.replace('\n', "\r\n")), ":6: error: unknown key \"oops\"");
}

#[test]
fn messages_hold_no_control_characters() {
    let found = problems(&file("- {key: a, \"\\e[2J\\n\": 1}\n- {key: a, regex: \"(?\\e)\"}"));
    assert!(found.len() == 2 && !found.concat().contains(char::is_control), "{found:?}");
}
