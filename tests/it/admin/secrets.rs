//! Credentials are masked in every output, and a mask still leads to its counter.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    column,
    command::{counters, found},
    read, start,
};
use crate::support::{Cluster, Redis, Request, Server, ServerBuilder, get, sluicegate};

/// Every secret here has these letters.
const TELLTALE: &str = "HUNTER";

const RULES: &str = "
domain: test
descriptors:
  - {key: Authorization, detailed_metric: true, rate_limit: &it {requests_per_unit: 2, unit: year}}
  - {key: x-api-key, value_to_metric: true, rate_limit: *it}
  - {key: api_key, rate_limit: *it}
  - {key: api_key, value: HUNTER-the-customer, rate_limit: {requests_per_unit: 1, unit: year}}
  - {key: token, value: HUNTER-only, descriptors: [{key: ip, ipv4_prefix: 24, rate_limit: *it}]}
  - {key: cookie, regex: HUNTER-number-one|other, share_threshold: true, rate_limit: *it}
  - {key: header, rate_limit: *it}
  - key: user
    rate_limit: *it
    descriptors: [{key: password, rate_limit: *it}]
";

fn mask(value: &str) -> String {
    format!("sha256:{}", Sha256::digest(value).iter().take(8).map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// Descriptors whose last or only secret is the caller's own.
fn callers() -> Vec<String> {
    let short = [
        "Authorization=Bearer%20HUNTER%2C1",
        "x-api-key=HUNTER_2'%FF",
        "api_key=HUNTER:3",
        "api_key=HUNTER-the-customer",
        "token=HUNTER-only,ip=10.0.0.7",
        "header=basic%20HUNTER4=",
        "user=ann,password=HUNTER5",
        "header=/search?api_key=HUNTER7",
    ];
    short.map(String::from).into_iter().chain([format!("Authorization=Bearer%20{}", TELLTALE.repeat(100))]).collect()
}

async fn nothing_shows_a_secret_and_each_mask_leads_to_its_counter(server: ServerBuilder) {
    let server = start(server.envs(&[("LOG_LEVEL", "debug"), ("LOG_REFUSALS", "true")])).await;
    let client = server.client();
    for caller in callers() {
        client.passes(&caller, 3).await;
    }
    client.passes("cookie=HUNTER-number-one", 1).await;
    client.call(Request::new("access_token=HUNTER6").limit(4, "hour")).await;

    let mut outputs = vec![server.metrics().await.0];
    let explained = callers().into_iter().chain(["token=HUNTER-onl,ip=::1".into(), "cookie=x".into()]);
    let explained: String = explained.map(|it| format!("&descriptor={}", it.replace('%', "%25"))).collect();
    let explain = format!("/api/explain?domain=test{explained}");
    for path in ["/rlconfig", "/stats", "/api/status", "/api/rules", "/api/refused", "/api/counters", &explain] {
        let reply = get(&server.admin_url(path), &[]).await.unwrap();
        assert!(reply.status == 200 && reply.body.contains("sha256"), "{path}: {reply:?}");
        outputs.push(reply.body);
    }

    let refused = column(&read(&server, "/api/refused").await["keys"], "descriptor");
    assert_eq!(refused.as_array().unwrap().len(), callers().len());
    for masked in refused.as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
        server.wait_for_log(&format!("descriptor={masked}")).await;
        for action in ["get", "reset"] {
            let counters = found(&server, &format!("{action} test {masked}")).await;
            assert_eq!(column(&counters, "remaining"), json!([0]), "{masked}");
            outputs.push(counters.to_string());
        }
    }
    for caller in callers() {
        assert_eq!(client.passes(&caller, 1).await, 1, "{caller}");
    }

    for counter in found(&server, "list").await.as_array().unwrap() {
        let reset = found(&server, &format!("reset --key {}", counter["key"].as_str().unwrap())).await;
        assert_eq!(reset[0]["used"], 1, "{counter}");
    }
    assert_eq!(counters(&server, "list").await.code, 1);

    server.terminate().await;
    assert!(server.logged("a counter was reset") > 0 && server.logged(&mask("HUNTER:3")) > 0);
    for output in outputs.into_iter().chain([server.log()]) {
        assert_eq!(output.lines().find(|line| line.contains(TELLTALE)), None);
    }
}

#[tokio::test]
async fn on_the_embedded_store() {
    nothing_shows_a_secret_and_each_mask_leads_to_its_counter(Server::with_rules(RULES)).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start().await;
    nothing_shows_a_secret_and_each_mask_leads_to_its_counter(Server::with_rules(RULES).cluster(&cluster)).await;
}

#[tokio::test]
async fn with_the_references_keys() {
    let redis = Redis::start().await;
    let server = Server::with_rules(RULES).redis(&redis).env("SHARE_REFERENCE_COUNTERS", "true");
    nothing_shows_a_secret_and_each_mask_leads_to_its_counter(server).await;
}

#[tokio::test]
async fn whoever_has_a_secret_finds_its_counter_and_rule_but_a_part_finds_nothing() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis)).await;
    server.client().call("x-api-key=HUNTER7").await;
    assert_eq!(redis.keys("*x-api-key=HUNTER7:*").len(), 1, "the store's key is as it was");

    let label = format!("x-api-key_{}", mask("HUNTER7").replace(':', "_"));
    assert_eq!(server.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[("key1", &label)]), 1.0);
    assert_eq!(found(&server, &format!("get test {}", label.replacen('_', "=", 1))).await[0]["used"], 1);
    for whole in ["HUNTER7", "x-api-key=HUNTER7", &mask("HUNTER7")] {
        assert_eq!(found(&server, &format!("list --contains {whole}")).await[0]["used"], 1, "{whole}");
    }
    assert_eq!(counters(&server, "list --contains HUNTER").await.code, 1);
    let unused = counters(&server, &format!("get test api_key={}", mask("unused"))).await;
    assert!(unused.code == 1 && unused.stdout.contains("No counter in use"), "{unused:?}");

    let path = format!("api_key={}", mask("HUNTER-the-customer"));
    assert_eq!(column(&read(&server, "/api/rules?search=HUNTER-the-customer").await["rules"], "path"), json!([path]));
    assert_eq!(read(&server, "/api/rules?search=HUNTER").await["found"], 0);
    let explained = sluicegate(format!("explain --json --rules {} test {path}", server.rules_file().display())).await;
    assert_eq!(explained.json()["descriptors"][0]["rule"]["path"], path);
}

#[tokio::test]
async fn a_mistake_in_a_rule_does_not_show_its_secret() {
    let server = start(Server::with_rules(RULES)).await;
    server.replace_rules(&format!(
        "{RULES}  - {{key: api_key, value: HUNTER-the-customer, rate_limit: *it}}
  - {{key: jwt, regex: '(HUNTER-unclosed', rate_limit: *it}}
  - {{key: secret, value: 'HUNTER-the-wide*', rate_limit: *it}}
  - {{key: secret, value: 'HUNTER-the-wider*', rate_limit: *it}}"
    ));
    server.wait_for_log("a change was refused").await;
    let problems = read(&server, "/api/rules").await["loading"]["last_load"]["problems"].take();
    assert_eq!(problems.as_array().unwrap().len(), 3, "{problems}");
    assert!(!problems.to_string().contains(TELLTALE) && server.logged(TELLTALE) == 0, "{problems}");
}
