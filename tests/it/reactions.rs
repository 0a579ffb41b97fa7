//! `penalty` and `notify_at` over three replicas.

use std::time::Duration;

use futures_util::future::join_all;
use sluicegate::rules::Rules;

use crate::support::{Cluster, Redis, Request, Server, ServerBuilder, clear_of_window_edge, eventually, sluicegate};

const RULES: &str = "
domain: test
descriptors:
  - key: login
    rate_limit: {requests_per_unit: 2, unit: day, penalty: {for: 100d}, on_store_failure: local}
  - key: api_key
    rate_limit: {name: daily, requests_per_unit: 100, unit: day, notify_at: [100%, 50%, 80%]}
  - key: tolerant
    rate_limit: {requests_per_unit: 1000, unit: day, tolerance: 50%, notify_at: [2%]}
  - key: leased
    rate_limit: {requests_per_unit: 100000, unit: day, lease: true, notify_at: [0.5%]}
  - key: tokens
    rate_limit: {requests_per_unit: 100, unit: day, algorithm: sliding_window, notify_at: [80%, 100%]}
";
const NOTICE: &str = "a counter has reached a mark";

async fn fleet(replica: impl Fn() -> ServerBuilder) -> Vec<Server> {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    join_all([0; 3].map(|_| replica().start())).await
}

async fn wait_of(server: &Server, login: &str) -> i64 {
    server.client().call(login).await.statuses[0].duration_until_reset.unwrap().seconds
}

async fn a_penalty_holds_on_all(fleet: &[Server], nodes: &[Redis]) {
    const DAYS_99: i64 = 99 * 86_400;
    assert_eq!(fleet[0].client().passes("login=a", 3).await, 2);
    // With the count given back, only the penalty can refuse.
    fleet[0].client().call(Request::new("login=a").refund(9)).await;
    for server in fleet {
        assert!(wait_of(server, "login=a").await > DAYS_99);
    }
    nodes.iter().for_each(|node| node.kill());
    for server in fleet {
        assert!(wait_of(server, "login=a").await > DAYS_99, "while Redis is down");
    }
    assert_eq!(fleet[0].client().passes("login=b", 2).await, 2);
    assert!(wait_of(&fleet[0], "login=b").await > DAYS_99, "the policy local begins one of its own");
}

async fn each_mark_is_logged_once(fleet: &[Server]) {
    let in_parallel = async |descriptor: &str, each| {
        let callers = fleet.iter().flat_map(|server| [0; 5].map(|_| server.client()));
        join_all(callers.map(async |client| client.passes(descriptor, each).await)).await.iter().sum::<usize>()
    };
    let lines = |text: &str| {
        let logs: String = fleet.iter().map(|server| server.log()).collect();
        logs.lines().filter(|line| line.contains(NOTICE) && line.contains(text)).count()
    };
    let logged = async |text: &str, count| eventually(text, async || lines(text) >= count).await;

    assert_eq!(in_parallel("api_key=hush", 10).await, 100);
    logged("api_key=sha256:", 3).await;
    fleet[0].client().call(Request::new("api_key=hush").refund(60)).await;
    in_parallel("api_key=hush", 10).await;
    // The other replicas may still have refused from memory.
    fleet[0].client().passes("api_key=hush", 60).await;

    // One report of usage passes both marks.
    fleet[1].client().call(Request::new("tokens=a").cost(0)).await;
    fleet[2].client().call(Request::new("tokens=a").cost(500)).await;
    logged("tokens=a", 2).await;
    in_parallel("leased=a", 40).await;
    logged("leased=a", 1).await;
    // Once the replicas have counted each other, these calls are written late.
    let tolerated = async || fleet[0].metrics().await.sum("sluicegate_tolerated_charges_total", &[]);
    eventually("tolerance", async || {
        fleet[0].client().passes("tolerant=warm", 1).await == 1 && tolerated().await > 0.0
    })
    .await;
    fleet[0].client().passes("tolerant=a", 20).await;
    logged("tolerant=a", 1).await;

    assert_eq!(
        [r#"mark="50%""#, "api_key=", "tokens=a", "leased=a", "tolerant=a", "hush"].map(lines),
        [1, 3, 2, 1, 1, 0]
    );
    let counted =
        fleet.iter().map(async |it| it.metrics().await.sum("sluicegate_notices_total", &[("limit", "daily")]));
    assert_eq!(join_all(counted).await.iter().sum::<f64>(), 3.0);

    // A larger limit has marks of its own.
    let credit = format!("counters credit test api_key=hush 100 --server 127.0.0.1:{}", fleet[0].ports.admin);
    assert_eq!(sluicegate(credit).await.code, 0);
    fleet[0].client().passes("api_key=hush", 60).await;
    logged("used=160 of=200", 1).await;
}

#[tokio::test]
async fn marks_are_logged_once_and_penalties_hold_on_one_redis() {
    let redis = [Redis::start().await];
    let fleet = fleet(|| Server::with_rules(RULES).redis(&redis[0])).await;
    each_mark_is_logged_once(&fleet).await;
    let keys = redis[0].keys("*api_key=hush:f1d:notified-80%-100-*");
    assert_eq!(keys.len(), 1, "the stored format");
    a_penalty_holds_on_all(&fleet, &redis).await;
}

#[tokio::test]
async fn marks_are_logged_once_and_penalties_hold_on_a_cluster() {
    let cluster = Cluster::start().await;
    let fleet = fleet(|| Server::with_rules(RULES).cluster(&cluster)).await;
    each_mark_is_logged_once(&fleet).await;
    a_penalty_holds_on_all(&fleet, &cluster.nodes).await;
}

#[tokio::test]
async fn a_penalty_is_stored_as_its_end_its_length_and_when_it_is_forgotten() {
    let redis = Redis::start().await;
    let server = Server::with_rules(RULES).redis(&redis).start().await;
    server.client().passes("login=a", 5).await;
    let stored: Vec<u8> = redis.query(&["GET", &redis.keys("{*}test:login=a:f1d:penalty")[0]]);
    let [ends, length, forgotten] = [0, 1, 2].map(|i| f64::from_le_bytes(stored.as_chunks().0[i]));
    assert_eq!((stored.len(), length, forgotten - ends), (24, 8.64e12, 8.64e12));
}

#[test]
fn a_mistake_in_either_option_is_named() {
    for (option, cause) in [
        ("penalty: {factor: 2}", "needs its length"),
        ("penalty: 15m", "a penalty"),
        ("penalty: {for: 15}", "such as 15m"),
        ("penalty: {for: 15m, factor: 0.5}", "1 or more"),
        ("penalty: {for: 2h, max: 1h}", "no shorter"),
        ("penalty: {for: 2h, fator: 1}", "factor"),
        ("notify_at: [80]", "with the sign"),
        ("notify_at: [0%]", "above 0%"),
    ] {
        let rules =
            format!("domain: a\ndescriptors: [{{key: b, rate_limit: {{unit: day, requests_per_unit: 1, {option}}}}}]");
        let problems = Rules::from_yaml(&rules).err().unwrap_or_else(|| panic!("{option} loads")).to_string();
        assert!(problems.contains(cause), "{option}: {problems}");
    }
}
