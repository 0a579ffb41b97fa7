//! What is known to be refused stays refused while Redis is slow or away.

use std::time::Duration;

use super::{Blow, UNAVAILABLE};
use crate::support::{Redis, Request, Server, Verdict, clear_of_window_edge, eventually, free_port};

const POLICIES: [&str; 4] = ["error", "deny", "local", "allow"];
const ALGORITHMS: [&str; 3] = ["fixed_window", "sliding_window", "token_bucket"];

/// A rule of `rate` a day for each policy and algorithm, such as `deny=token_bucket,user=NAME`.
async fn rules(rate: u64) -> String {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    let rules = kinds().map(|(policy, algorithm)| {
        let limit =
            format!("{{algorithm: {algorithm}, requests_per_unit: {rate}, unit: day, on_store_failure: {policy}}}");
        format!("  - {{key: {policy}, value: {algorithm}, descriptors: [{{key: user, rate_limit: {limit}}}]}}\n")
    });
    format!("domain: test\ndescriptors:\n{}", String::from_iter(rules))
}

fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    POLICIES.into_iter().flat_map(|policy| ALGORITHMS.map(|algorithm| (policy, algorithm)))
}

#[tokio::test]
async fn a_counter_that_was_last_seen_spent_refuses_under_every_policy_but_allow() {
    for blow in [Blow::Kill, Blow::Freeze] {
        let redis = Redis::start().await;
        let server = Server::with_rules(&rules(2).await).redis(&redis).env("REDIS_TIMEOUT", "2s").start().await;
        let client = server.client();
        for (policy, algorithm) in kinds() {
            // No call is refused: the last one that passes shows that nothing is left.
            assert_eq!(client.passes(&format!("{policy}={algorithm},user=a")[..], 2).await, 2);
        }
        blow.strike(&redis);
        for (policy, algorithm) in kinds() {
            let expected = if policy == "allow" { Verdict::Ok } else { Verdict::OverLimit };
            for request in [
                Request::new(&format!("{policy}={algorithm},user=a")),
                Request::new(&format!("{policy}={algorithm},user=a")).cost(2),
            ] {
                assert_eq!(server.client().verdict(request).await, expected, "{policy} {algorithm}");
            }
        }
        assert_eq!(client.verdict("error=fixed_window,user=b").await, UNAVAILABLE);
    }
}

#[tokio::test]
async fn neither_a_refused_calls_refund_nor_a_larger_override_makes_a_refusal_forgotten() {
    let redis = Redis::start().await;
    let server = Server::with_rules(&rules(1).await).redis(&redis).start().await;
    let [refunded, overridden, twice] = ["a", "b", "c"].map(|user| format!("error=fixed_window,user={user}"));
    let (client, twice) = (server.client(), format!("{twice}; {twice}"));
    client.verdict(Request::new(&refunded).refund(1)).await;
    assert_eq!(client.passes(&refunded[..], 2).await + client.passes(&overridden[..], 2).await, 2);
    client.verdict(Request::new(&refunded).refund(1)).await;
    assert_eq!(client.verdict(Request::new(&overridden).limit(9, "day").cost(0)).await, Verdict::Ok);
    assert_eq!(client.verdict(Request::new(&twice).limit(2, "day")).await, Verdict::Ok);
    redis.freeze();
    for call in [&refunded, &overridden, &twice, &refunded] {
        assert_eq!(client.verdict(&call[..]).await, Verdict::OverLimit, "{call}");
        client.verdict(Request::new(&refunded).refund(1)).await;
    }
}

#[tokio::test]
async fn under_local_a_refund_gives_back_what_was_spent_and_no_more() {
    let mut redis = Redis::start().await;
    let server = Server::with_rules(&rules(1).await).redis(&redis).start().await;
    let (client, user) = (server.client(), "local=fixed_window,user=a");
    redis.kill();
    server.wait_for_log("is failing").await;
    for _ in 0..2 {
        assert_eq!(client.verdict(user).await, Verdict::Ok);
        client.verdict(Request::new(user).refund(1)).await;
    }
    assert_eq!(client.verdict(user).await, Verdict::Ok);
    for _ in 0..3 {
        assert_eq!(client.verdict(user).await, Verdict::OverLimit);
        client.verdict(Request::new(user).refund(1)).await;
    }
    redis.restart().await;
    eventually("the cost to be written", async || !redis.keys("*local*f1d").is_empty()).await;
    let stored: Vec<u8> = redis.query(&["GET", &redis.keys("*local*f1d")[0]]);
    assert_eq!(stored[8..16], 1_f64.to_le_bytes());
}

#[tokio::test]
async fn a_known_refusal_ends_when_its_counter_could_pass() {
    let limit = "{algorithm: token_bucket, requests_per_unit: 1, unit: second, unit_multiplier: 2, burst: 1000}";
    let redis = Redis::start().await;
    let server = Server::with_rules(&format!("{{domain: test, descriptors: [{{key: user, rate_limit: {limit}}}]}}"));
    let server = server.redis(&redis).start().await;
    assert_eq!(server.client().verdict(Request::new("user=a").hits(1_000)).await, Verdict::Ok);
    redis.kill();
    eventually("one token to be back", async || server.client().verdict("user=a").await == UNAVAILABLE).await;
}

#[tokio::test]
async fn a_rate_of_zero_needs_no_store() {
    for remember in ["true", "false"] {
        let server = Server::with_rules(&rules(0).await).env("REDIS_URL", format!("127.0.0.1:{}", free_port()));
        let server = server.envs(&[("STORE_FAILURE", "allow"), ("REMEMBER_REFUSALS", remember)]).start().await;
        for (policy, algorithm) in kinds() {
            let verdict = server.client().verdict(&format!("{policy}={algorithm},user=a")[..]).await;
            assert_eq!(verdict, Verdict::OverLimit, "{policy} {algorithm}");
        }
    }
}

#[tokio::test]
async fn a_flood_of_spent_keys_does_not_wash_a_refusal_out() {
    let redis = Redis::start().await;
    let server = Server::with_rules(&rules(1).await).redis(&redis).start().await;
    let (client, blocked) = (server.client(), "error=fixed_window,user=blocked");
    assert_eq!(client.passes(blocked, 3).await, 1);
    for first in (0..130_000).step_by(125) {
        let add = |request: Request, i| request.and(&format!("error=fixed_window,user={i}"));
        assert_eq!(client.verdict((first..first + 125).fold(Request::new(""), add)).await, Verdict::Ok);
    }
    redis.kill();
    assert_eq!(client.verdict(blocked).await, Verdict::OverLimit);
}
