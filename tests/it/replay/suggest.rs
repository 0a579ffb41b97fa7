//! `sluicegate suggest`

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::json;

use super::{Desk, user_log};

/// Ten minutes of 30 users who call in short runs, and of one who calls 200 times in two seconds.
fn traffic(seed: u64) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut calls = Vec::from_iter((0..200).map(|call| (300_000 + 10 * call, 99)));
    while calls.len() < 2_000 {
        let [start, user, run] = [600_000, 30, 6].map(|bound| random.random_range(0..bound));
        calls.extend((0..=run).map(|call| (start + 150 * call, user)));
    }
    calls.truncate(2_000);
    calls.sort_unstable();
    user_log(calls)
}

#[tokio::test]
async fn the_printed_rule_refuses_no_more_than_asked_and_a_tighter_one_would() {
    for (seed, share, allowed) in [(1, "0", 0), (2, "1%", 20), (3, "12.5%", 250)] {
        let desk = Desk::new().with("log", traffic(seed));
        let arguments = format!("suggest log -d path=/x,user --refuse {share}");
        let (rules, report) =
            (desk.run(&arguments).await.stdout, desk.run(&format!("{arguments} --json")).await.json());
        let burst = report["burst"].as_u64().unwrap();
        let tighter = rules.replace(&format!("burst: {burst}"), &format!("burst: {}", burst - (burst / 50).max(1)));
        let desk = desk.with("rules", &rules).with("tighter", tighter);
        let refused = async |rules| {
            desk.run(&format!("simulate --rules {rules} log -d path=/x,user --json")).await.json()["refused"].as_u64()
        };
        assert_eq!(refused("rules").await, report["replay"]["refused"].as_u64());
        assert!(refused("rules").await <= Some(allowed) && refused("tighter").await > Some(allowed), "{rules}");
        assert_eq!(json!([report["keys"], report["peak"]["max"], report["sustained"]["max"]]), json!([31, 100, 200]));
    }
}

#[tokio::test]
async fn an_abuser_within_the_share_does_not_set_the_limit() {
    let report = Desk::new().with("log", traffic(4)).run("suggest log -d user --refuse 20% --json").await.json();
    assert!(report["requests_per_unit"].as_u64() < Some(30) && report["burst"].as_u64() < Some(20), "{report}");
    assert_eq!(report["replay"]["rules"][0]["most_refused"][0]["descriptor"], "user=99");
}

#[tokio::test]
async fn steady_costly_calls_get_their_own_rate() {
    let lines = (0..300).map(|second| format!("{},a,50\n", super::START + second));
    let desk = Desk::new().with("log", format!("time,user,tokens\n{}", String::from_iter(lines)));
    let ran = desk.run("suggest log -d user --hits tokens --refuse 0 --per hour --json").await;
    assert!(ran.stderr.contains("less than two hours"), "{ran:?}");
    let report = desk.run("suggest log -d user --hits tokens --refuse 0 --json").await.json();
    assert_eq!(json!([report["requests_per_unit"], report["unit"], report["burst"]]), json!([3_000, "minute", 50]));
    desk.run("suggest log -d user --refuse 0.1").await.failed_with("with its sign");
    desk.run("suggest log -d user -d tokens").await.failed_with("one --descriptor");
}
