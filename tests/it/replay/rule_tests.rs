//! `sluicegate test`

use std::{fs, path::Path};

use super::Desk;
use crate::support::{Ran, command};

const RULES: &str = "domain: api
descriptors:
  - key: user
    rate_limits: [{requests_per_unit: 2, unit: second, name: burst}, {requests_per_unit: 3, unit: month}]
  - {key: user, value: root, exempt: true}
";

/// Runs one test, whose steps start on line 5.
async fn run(steps: &str, flags: &str) -> Ran {
    let tests = format!("rules: rules\ntests:\n- name: the case\n  steps:\n  - {}", steps.replace('\n', "\n  - "));
    let desk = Desk::new().with("rules", RULES).with("tests", tests);
    desk.with("overlay", "overlay: [{domain: api, algorithm: token_bucket, burst: 1}]")
        .run(&format!("test tests {flags}"))
        .await
}

#[tokio::test]
async fn every_example_has_tests_and_passes_them() {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    let examples = fs::read_dir(deploy.join("rules")).unwrap();
    let tests = examples.map(|file| deploy.join("rule-tests").join(file.unwrap().file_name()));
    let ran = Ran::from(command("test --json").args(tests).output().await.unwrap());
    assert!(ran.code == 0 && ran.stderr.is_empty() && ran.json()["passed"].as_u64() > Some(10), "{ran:?}");
}

#[tokio::test]
async fn a_failure_names_the_case_its_line_and_the_limit_that_decided() {
    let ran =
        run("{call: user=a, expect: allowed}\n{call: user=a, after: 1d, times: 5, every: 1s, expect: allowed}", "")
            .await;
    let expected = "tests:6: failed: the case
  call 3 of 5, at 2024-01-02T00:00:02Z: user=a
  expected allowed, found refused
  the limit \"3 per month, fixed_window\", of the rule user at rules:3, is over, and resets in 2591998 s
0 passed, 1 failed
";
    assert_eq!((ran.code, &*ran.stdout), (1, expected));
}

#[tokio::test]
async fn each_expectation_can_fail_and_says_why() {
    for (step, found, because) in [
        ("{call: user=a, expect: refused}", "found allowed", "named burst\", of the rule user at rules:3, has 1 left"),
        ("{call: user=a, expect: shadowed}", "found allowed", "has 1 left"),
        ("{call: usr=a, expect: allowed}", "found unmatched", "usr=a has no rule: no rule here has the key"),
        ("{call: [user=a, user=root], hits: 9, expect: refused}", "found allowed", "user=root is exempt by the rule"),
        ("{call: user=a, hits: 3, expect: refused, by: monthly}", "found refused by another limit", "named burst"),
        ("{call: user=a, times: 2, expect: allowed, remaining: 1}", "found 0 remaining", "named burst"),
        ("{call: user=root, expect: allowed, remaining: 1}", "found no limit", "is exempt"),
    ] {
        let ran = run(step, "").await;
        assert!(ran.code == 1 && ran.stdout.contains(found) && ran.stdout.contains(because), "{step}: {ran:?}");
    }
}

#[tokio::test]
async fn the_clock_costs_refunds_and_the_overlay_take_effect() {
    let steps = "{call: user=a, at: 2023-02-28T23:59:57Z, cost: 2, expect: allowed}
{call: user=a, after: 1s, cost: 2, expect: refused, by: user}
{call: user=a, refund: 3, expect: allowed}
{call: user=a, after: 1s, hits: 2, expect: allowed}
{call: user=a, at: 2023-03-01, hits: 2, expect: allowed, remaining: 0}";
    assert_eq!(run(steps, "").await.stdout, "1 passed, 0 failed\n");
    assert_eq!(run(steps, "--overlay overlay --json").await.json()["failures"][0]["line"], 5);
    run(steps, "--rules overlay").await.failed_with("the rules cannot be loaded");
}

#[tokio::test]
async fn a_test_that_could_not_mean_what_it_says_is_not_run() {
    for (step, cause) in [
        ("{call: user=a}", "tests:5: error: expect is missing"),
        ("{expect: allowed}", "tests:5: error: call is missing"),
        ("{call: [], expect: allowed}", "tests:5: error: call has no descriptor"),
        ("{call: user, expect: allowed}", "tests:5: error: call: \"user\" is not key=value"),
        ("{call: user=a,path=/x, expect: allowed}", "unknown key \"path=/x\""),
        ("{call: user=a, expect: refuse}", "did you mean \"refused\"?"),
        ("{call: user=a, expect: allowed, times: 0}", "times must be from 1"),
        ("{call: user=a, expect: allowed, after: 5}", "after: expected a time above 0"),
        ("{call: user=a, expect: allowed, after: -5s}", "after: expected a time above 0"),
        ("{call: user=a, expect: allowed, every: 1mo}", "every: expected a time above 0"),
        ("{call: user=a, expect: allowed, times: 1000, every: 1000d}", "past the year 2200"),
        ("{call: user=a, expect: allowed, by: burst}", "by goes with"),
        ("{call: user=a, expect: allowed}\n{call: user=a, expect: allowed, at: 2023-01-01}", "tests:6: error: at:"),
    ] {
        run(step, "").await.failed_with(cause);
    }
    let desk = Desk::new().with("rules", RULES).with("none", "rules: rules\ntests: []");
    desk.run("test none").await.failed_with("tests is missing or empty");
    let desk = desk.with("typo", "{domain: apy, tests: [{name: x, steps: [{call: a=b, expect: unmatched}]}]}");
    desk.run("test typo").await.failed_with("name the rules");
    desk.run("test typo --rules rules").await.failed_with("must be one of the rules': api");
}

#[tokio::test]
async fn a_request_holds_its_place_and_reservation_while_it_lasts() {
    let rules = "{domain: api, descriptors: [
        {key: job, rate_limit: {algorithm: in_flight, max: 2}},
        {key: chat, rate_limit: {requests_per_unit: 100, unit: day, reserve: 60}}]}";
    let tests = "{rules: rules, tests: [{name: x, steps: [
        {call: job=a, times: 2, lasts: 10s, expect: allowed},
        {call: job=a, after: 9s, expect: refused},
        {call: job=a, after: 1s, times: 3, expect: allowed},
        {call: chat=a, lasts: 1s, usage: 10, expect: allowed, remaining: 40},
        {call: chat=a, expect: refused},
        {call: chat=a, after: 1s, expect: allowed, remaining: 30}]}]}";
    let ran = Desk::new().with("rules", rules).with("tests", tests).run("test tests").await;
    assert_eq!(ran.stdout, "1 passed, 0 failed\n", "{ran:?}");
}
