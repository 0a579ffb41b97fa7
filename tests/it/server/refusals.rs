//! What a refusal says of itself.

use std::fs;

use serde_json::{Value, json};
use sluicegate::rules::{Builder, Rules};

use crate::support::{Envoy, Request, Server, eventually, get, post};

const RULES: &str = r#"
domain: test
refusal: {body: "Slow down: {{limit}} of {{name}}.\nWait {{wait}} s."}
descriptors:
  - key: user
    refusal:
      content_type: application/json
      body: '{"limit": "{{name}}", "most": {{limit}}, "wait": {{wait}}}'
    rate_limits:
      - {algorithm: token_bucket, requests_per_unit: 1, unit: day, name: burst}
      - {algorithm: token_bucket, requests_per_unit: 1, unit: month, name: 'the "gold" plan'}
  - {key: site, rate_limit: {algorithm: token_bucket, requests_per_unit: 1, unit: hour, unit_multiplier: 6}}
  - {key: api_key, value: hunter2, rate_limit: {requests_per_unit: 0, unit: hour}}
  - {key: quota, quota_mode: true, rate_limit: {requests_per_unit: 0, unit: year}}
"#;

#[tokio::test]
async fn a_client_behind_envoy_gets_the_body_and_the_access_log_names_the_limit() {
    let server = Server::with_rules(RULES).start().await;
    let per_user = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]";
    let mut config = Envoy::config(server.ports.grpc, per_user);
    let field = |name| format!("%DYNAMIC_METADATA(envoy.filters.http.ratelimit:refused_by:{name})%");
    let log = tempfile::NamedTempFile::new().unwrap();
    config.pointer_mut(Envoy::FILTER.split_once("/http_filters").unwrap().0).unwrap()["access_log"] = json!([{
        "name": "log",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog",
            "path": log.path(),
            "log_format": {"text_format_source": {"inline_string": format!("{} {}\n", field("rule"), field("limit"))}},
        },
    }]);
    let envoy = Envoy::start(config).await;
    let passed = envoy.get("/", &[("x-user", "a")]).await;
    assert_eq!((passed.status, passed.header("content-type")), (200, None));

    let refused = envoy.get("/", &[("x-user", "a")]).await;
    assert_eq!(refused.status, 429);
    assert_eq!(refused.headers.get_all("content-type").iter().collect::<Vec<_>>(), ["application/json"]);
    let body: Value = serde_json::from_str(&refused.body).unwrap();
    assert_eq!((&body["limit"], &body["most"]), (&json!("the \"gold\" plan"), &json!(1)));
    assert!(body["wait"].as_u64().unwrap() > 27 * 86_400);
    let logged = async || fs::read_to_string(&log).unwrap() == "- -\nuser the \"gold\" plan\n";
    eventually("the access log", logged).await;
}

#[tokio::test]
async fn the_longest_wait_is_named_and_the_domains_body_stands_in() {
    let server = Server::with_rules(RULES).env("REMEMBER_REFUSALS", "false").start().await;
    let client = server.client();
    assert_eq!(client.call("site=a; user=a").await.dynamic_metadata, "");
    let explained = async |request: Request| {
        let response = client.call(request).await;
        let metadata = format!("{:?}", response.metadata().unwrap().fields["refused_by"]);
        (String::from_utf8(response.raw_body.into()).unwrap(), metadata)
    };
    let (body, _) = explained("quota=a; site=a".into()).await;
    assert!(body.starts_with("Slow down: 1 of 1-per-6-hours.\nWait "), "{body}");
    assert!(explained("site=a; user=a".into()).await.0.contains("gold"));

    let (body, metadata) = explained("user=a; api_key=hunter2".into()).await;
    assert_eq!(body, "Slow down: 0 of 0-per-hour.\nWait never s.");
    assert!(metadata.contains("api_key=") && !metadata.contains("hunter2"), "{metadata}");

    let (body, metadata) = explained(Request::new("unknown=a").limit(0, "minute")).await;
    assert!(body.contains("0-per-minute") && !metadata.contains("rule"), "{body} {metadata}");
}

#[tokio::test]
async fn each_refusal_names_its_own_cause_among_many_rules_and_after_a_reload() {
    let rules = |key: &str| {
        let rule = |i| format!("  - {{key: {key}{i}, rate_limit: {{requests_per_unit: 0, unit: hour}}}}\n");
        format!("domain: test\ndescriptors:\n{}", String::from_iter((0..100).map(rule)))
    };
    let server = Server::with_rules(&rules("a")).envs(&[("THREADS", "1"), ("RESPONSE_DYNAMIC_METADATA", "true")]);
    let server = server.start().await;
    let cause = async |key: &str, limit: Value| {
        let call =
            json!({"domain": "test", "descriptors": [{"entries": [{"key": key, "value": "x"}], "limit": limit}]});
        let reply = post(&server.http_url("/json"), &[], call.to_string()).await.unwrap();
        let mut metadata = serde_json::from_str::<Value>(&reply.body).unwrap()["dynamicMetadata"].take();
        assert_eq!(metadata["domain"], "test");
        metadata["refused_by"].take()
    };
    for key in (0..100).chain([0, 0]).map(|i| format!("a{i}")) {
        assert_eq!(cause(&key, Value::Null).await, json!({"rule": key, "limit": "0-per-hour"}));
    }
    assert_eq!(cause("a0", json!({"unit": "DAY"})).await, json!({"rule": "a0", "limit": "0-per-day"}));
    assert_eq!(cause("a0", Value::Null).await["limit"], "0-per-hour");

    server.replace_rules(&rules("b"));
    eventually("the new rule to be named", async || cause("b0", Value::Null).await["rule"] == "b0").await;
}

#[tokio::test]
async fn json_keeps_its_own_body_and_check_sends_the_refusals() {
    let server = Server::with_rules(RULES).start().await;
    let call = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "quota", "value": "a"}]}]}"#;
    let reply = post(&server.http_url("/json"), &[], call).await.unwrap();
    assert_eq!((reply.status, reply.header("retry-after")), (429, None));
    assert_eq!(reply.headers.get_all("content-type").iter().collect::<Vec<_>>(), ["application/json"]);
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    assert_eq!(body["dynamicMetadata"], json!({"refused_by": {"rule": "quota", "limit": "0-per-year"}}));

    let reply = get(&server.http_url("/check?domain=test&d=quota=a&refuse_with=403"), &[]).await.unwrap();
    assert_eq!(reply.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(reply.body, "Slow down: 0 of 0-per-year.\nWait never s.");
    assert_eq!(reply.header("x-refusal-body"), Some(&*reply.body.replace('\n', " ")));
}

#[test]
fn the_overlay_sets_the_body_of_the_rules_that_it_chooses() {
    let mut builder = Builder::default();
    let overlay = "overlay: [{domain: test, path: '*e*', refusal: {body: a}}, {domain: test, path: user, refusal: {body: b, content_type: text/html}}]";
    builder.add_overlay("overlay", overlay);
    builder.add_yaml("rules", RULES);
    let rules = builder.finish().unwrap();
    let types: Vec<_> = rules.all().iter().map(|rule| rule.refusal.as_ref().map(|it| it.content_type())).collect();
    let plain = Some("text/plain; charset=utf-8");
    assert_eq!(types, [Some("text/html"), plain, plain, None]);
    assert!(!rules.warnings().to_string().contains("overlay"), "{}", rules.warnings());
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (refusal, cause) in [
        ("{content_type: text/html}", "has no body"),
        ("{body: '{{user}}'}", "is not name, limit or wait"),
        ("{body: '{{wait'}", "not closed"),
        ("{body: '{\"a\": {{name}}}', content_type: application/json}", "not JSON once it is filled in"),
        ("{body: a, content_type: json}", "such as application/json"),
        ("{body: a, content_type: \"text/html;\\r\\nSet-Cookie: a\"}", "such as application/json"),
        (&format!("{{body: {}}}", "a".repeat(9_000)), "the most is 8192"),
        ("{body: a, status: 403}", "status"),
    ] {
        let problems = Rules::from_yaml(&format!("domain: a\nrefusal: {refusal}")).map(drop).unwrap_err().to_string();
        assert!(problems.contains(cause) && problems.contains("rules:2"), "{problems}");
    }
    let idle = Rules::from_yaml("domain: a\ndescriptors: [{key: a, refusal: {body: a}}]").unwrap();
    assert!(idle.warnings().to_string().contains("refusal does nothing"));

    let mut builder = Builder::new(true);
    ["one", "two"].iter().for_each(|name| builder.add_yaml(name, "domain: a\nrefusal: {body: a}"));
    assert!(builder.finish().map(drop).unwrap_err().to_string().contains("already gives this domain a refusal"));
}
