//! No value makes matching take long, and a value that tries to gains nothing.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use sluicegate::{
    call::Entry,
    rules::{Budget, Rules, TooCostly},
};

use crate::support::{Envoy, Request, Server, Verdict, clear_of_window_edge};

const BROWSER: &str =
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Safari/537.36";

/// Rules under `agent` that allow 2 a day, and one under `user` that allows 1.
fn file(field: &str, patterns: impl IntoIterator<Item = String>, shadow_mode: bool) -> String {
    let limit = |rate| json!({"requests_per_unit": rate, "unit": "day"});
    let rule = |pattern| json!({"key": "agent", field: pattern, "rate_limit": limit(2), "shadow_mode": shadow_mode});
    let mut descriptors: Vec<Value> = patterns.into_iter().map(rule).collect();
    descriptors.push(json!({"key": "user", "rate_limit": limit(1)}));
    json!({"domain": "test", "descriptors": descriptors}).to_string()
}

fn load(field: &str, patterns: impl IntoIterator<Item = String>) -> Rules {
    Rules::from_yaml(&file(field, patterns, false)).unwrap()
}

fn bots(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!(".*Mozilla.{{0,100}}bot{n};.*"))
}

/// 56 KB of the words in [`bots`], in an order that none of them matches.
fn padding(seed: u64) -> String {
    let mut random = StdRng::seed_from_u64(seed);
    let mut text =
        String::from("Mozilla") + &"-".repeat(101) + &(0..200).map(|n| format!("bot{n};")).collect::<String>();
    while text.len() < 56_000 {
        text += ["Mozilla", "bot", "Moz", "7", "-"][random.random_range(0..5)];
    }
    text
}

fn find(rules: &Rules, value: impl AsRef<[u8]>, budget: &mut Budget) -> Result<Option<usize>, TooCostly> {
    let found = rules.domain(b"test").unwrap().find_within(&[Entry::new("agent", value)], budget)?;
    Ok(found.map(|found| found.rule.id))
}

fn find_alone(rules: &Rules, value: impl AsRef<[u8]>) -> Result<Option<usize>, TooCostly> {
    find(rules, value, &mut Budget::default())
}

#[test]
fn ordinary_values_are_matched_among_the_most_regexes_whatever_came_before() {
    let rules = load("regex", bots(2_000));
    for seed in 0..5 {
        assert_eq!(find_alone(&rules, BROWSER), Ok(None));
        assert_eq!(find_alone(&rules, BROWSER.replace("Chrome", "bot1999;")), Ok(Some(1_999)));
        assert_eq!(find_alone(&rules, BROWSER.replace("Chrome", "bot0;")), Ok(Some(0)));
        assert_eq!(find_alone(&rules, padding(seed)), Err(TooCostly));
    }
}

#[test]
fn the_longest_header_is_matched_by_ordinary_patterns() {
    let long = BROWSER.repeat(60_000 / BROWSER.len());
    let names = (0..300).map(|n| format!("crawler{n}x")).collect::<Vec<_>>().join("|");
    for (rules, value, expected) in [
        (load("regex", (0..500).map(|n| format!(r"/api/v\d+/r{n}/.*"))), format!("/api/v2/r77/{long}"), 77),
        (load("regex", (0..500).map(|n| format!("(?i).*(spider|bot){n};.*"))), format!("{long}BOT77;"), 77),
        (load("regex", [format!("(?i).*({names}).*")]), format!("{long}Crawler77X"), 0),
        (load("value", (0..5_000).map(|n| format!("*bot{n};*"))), format!("{long}bot77;"), 77),
        (load("value", (0..8).map(|n| format!("*bot{n};*"))), format!("{long}bot7;"), 7),
    ] {
        assert_eq!([find_alone(&rules, value), find_alone(&rules, &long)], [Ok(Some(expected)), Ok(None)]);
    }
}

#[test]
fn wildcards_have_the_same_bound() {
    let backwards = load("value", (0..200).map(|n| format!("*bot{n};*Mozilla-bot*Opera*")));
    assert_eq!(find_alone(&backwards, padding(0)), Err(TooCostly));
    let nested = load("value", (1..500).map(|n| format!("*{}*", "a".repeat(n))));
    assert_eq!(find_alone(&nested, "a".repeat(50_000)), Err(TooCostly));
}

#[test]
fn a_calls_descriptors_share_one_budget_which_plain_rules_do_not_need() {
    let (rules, mut budget) = (load("regex", ["[a-z]+".into()]), Budget::default());
    assert!((0..1_024).all(|_| find(&rules, "a".repeat(100), &mut budget) == Ok(Some(0))));
    assert!((0..1_024).any(|_| find(&rules, "a".repeat(1_000), &mut budget) == Err(TooCostly)));
    let user = rules.domain(b"test").unwrap().find_within(&[Entry::new("user", "a".repeat(1_000))], &mut budget);
    assert!(matches!(user, Ok(Some(_))));
}

#[test]
fn shadow_rules_refuse_nothing_and_explain_names_the_cause() {
    let shadows = Rules::from_yaml(&file("regex", bots(200), true)).unwrap();
    assert_eq!(find_alone(&shadows, padding(0)), Ok(None));
    let trace = load("regex", bots(200)).trace(b"test", &[Entry::new("agent", padding(0))]);
    assert_eq!(trace.miss.unwrap().cause, TooCostly.to_string());
}

#[test]
fn many_regexes_that_cannot_be_indexed_get_a_warning() {
    let warnings = |count| load("regex", (0..count).map(|n| format!(r"\w{{{n},}}\d"))).warnings().to_string();
    assert_eq!(warnings(64), "");
    assert!(warnings(65).contains("have no fixed text"));
}

#[tokio::test]
async fn a_padded_header_is_refused_cheaply_through_envoy() {
    const PADDED: u32 = 10;
    let server = Server::with_rules(&file("regex", bots(200), false)).start().await;
    let by =
        |key| json!({"actions": [{"request_headers": {"header_name": format!("x-{key}"), "descriptor_key": key}}]});
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, &json!([by("agent"), by("user")]).to_string())).await;
    clear_of_window_edge(Duration::from_secs(3_600), Duration::from_secs(30)).await;
    let status = async |header, value: &str| envoy.get("/", &[(header, value)]).await.status;
    assert_eq!(status("x-user", "blocked").await, 200);

    let before = server.cpu_time();
    for seed in 0..PADDED {
        let padded = padding(seed.into());
        let statuses =
            tokio::join!(status("x-agent", &padded), status("x-user", "blocked"), status("x-agent", BROWSER));
        assert_eq!(statuses, (429, 429, 200));
    }
    // An unoptimised build takes tens of times the millisecond. Without a bound, an optimised one takes a second.
    let each = (server.cpu_time() - before) / PADDED;
    assert!(each < Duration::from_millis(100), "{each:?}");
    let bot = BROWSER.replace("Chrome", "bot7;");
    for expected in [200, 200, 429] {
        assert_eq!(status("x-agent", &bot).await, expected);
    }
}

#[tokio::test]
async fn no_kind_of_call_gets_a_costly_value_through_but_shadow_mode_does() {
    let rules = file("regex", bots(200), false);
    let padded = || Request::new(&format!("agent={}", padding(0).replace(';', "%3B")));
    let server = Server::with_rules(&rules).env("QUOTA_MODE", "true").start().await;
    for request in [padded(), padded().cost(0), padded().limit(100, "second"), padded().and("user=a")] {
        assert_eq!(server.client().verdict(request).await, Verdict::OverLimit);
    }
    assert_eq!(server.client().remaining("user=a").await, 1);
    let server = Server::with_rules(&rules).env("SHADOW_MODE", "true").start().await;
    assert_eq!(server.client().verdict(padded()).await, Verdict::Ok);
}

fn regex() -> impl Strategy<Value = String> {
    let atoms = r"a|b|B|ab|\\\*|\.|\[ab\]|\[aA\]|\\b|\^|\$|é|\(\?u:\[éÉ\]\)|\\xFF|\(\)";
    atoms.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            3 => vec(inner.clone(), 2..5).prop_map(|parts| parts.concat()),
            2 => vec(inner.clone(), 2..4).prop_map(|parts| format!("({})", parts.join("|"))),
            2 => (inner.clone(), r"\*|\+|\?|\+\?|\{2\}|\{0,2\}").prop_map(|(it, times)| format!("(?:{it}){times}")),
            1 => inner.prop_map(|it| format!("(?i:{it})")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_first_regex_is_the_one_that_the_regex_crate_finds(
        patterns in prop::collection::btree_set(regex(), 1..20),
        values in vec("[aaabbAB*é\n]{0,5}", 60),
    ) {
        let rules = load("regex", patterns.clone());
        let whole = patterns.iter().map(|pattern| format!(r"(?s-u)\A(?:{pattern})\z"));
        let set = regex::bytes::RegexSet::new(whole).unwrap();
        for value in values {
            prop_assert_eq!(find_alone(&rules, &value), Ok(set.matches(value.as_bytes()).iter().next()), "{:?}", value);
        }
    }
}
