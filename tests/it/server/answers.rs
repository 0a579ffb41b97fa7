//! What an answer carries.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use sluicegate::proto::rls::{
    RateLimitResponse,
    rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit::Unit},
};

use super::BUCKETS;
use crate::support::{Request, Server, post, tool};

const RULES: &str = "
domain: test
descriptors:
  - key: login
    rate_limit: {algorithm: token_bucket, requests_per_unit: 2, unit: day, unit_multiplier: 10, name: logins}
  - {key: slow, rate_limit: {algorithm: token_bucket, requests_per_unit: 1, unit: year}}
  - {key: huge, rate_limit: {algorithm: token_bucket, requests_per_unit: 20000000000, unit: year}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: shadow, shadow_mode: true, rate_limit: {requests_per_unit: 0, unit: hour}}
  - key: gold
    quota_mode: true
    rate_limit: {algorithm: token_bucket, requests_per_unit: 1, unit: day}
    metadata: {tier: gold, route: {model: large}}
  - key: basic
    quota_mode: true
    rate_limit: {algorithm: token_bucket, requests_per_unit: 5, unit: day, name: basic}
    metadata: {tier: basic, route: {model: small, region: eu}}
  - {key: partner, rate_limit: {unlimited: true, replaces: [{name: basic}]}}
";

const DAY: i64 = 86_400;

fn headers(response: &RateLimitResponse) -> Vec<(&str, i64)> {
    response.response_headers_to_add.iter().map(|it| (&*it.key, it.value.parse().unwrap())).collect()
}

fn reset(response: &RateLimitResponse, index: usize) -> i64 {
    response.statuses[index].duration_until_reset.unwrap().seconds
}

#[tokio::test]
async fn statuses_follow_the_descriptors_and_nothing_else_is_added_unasked() {
    let server = Server::with_rules(RULES).start().await;
    let response = server.client().call("login=a; other=a; free=a; huge=a").await;
    let ok = DescriptorStatus { code: Code::Ok.into(), ..Default::default() };
    let limit =
        RateLimit { requests_per_unit: 2, unit: Unit::Day.into(), name: "logins".into(), unit_multiplier: Some(10) };
    let duration_until_reset = Some(prost_types::Duration { seconds: 5 * DAY, nanos: 0 });
    let login = DescriptorStatus { current_limit: Some(limit), limit_remaining: 1, duration_until_reset, ..ok.clone() };
    assert_eq!(response.statuses[..3], [login, ok.clone(), DescriptorStatus { limit_remaining: u32::MAX, ..ok }]);

    let huge = &response.statuses[3];
    let limit = RateLimit { requests_per_unit: u32::MAX, unit: Unit::Year.into(), ..Default::default() };
    assert_eq!((huge.current_limit.as_ref(), huge.limit_remaining), (Some(&limit), u32::MAX));
    assert_eq!((headers(&response), response.dynamic_metadata.len()), (vec![], 0));
}

#[tokio::test]
async fn an_override_needs_a_unit_and_may_have_any_multiplier() {
    let server = Server::with_rules(RULES).start().await;
    let shown = async |unit, unit_multiplier| {
        let mut request = Request::new("login=a").limit(7, "minute").cost(0);
        let limit = request.message.descriptors[0].limit.as_mut().unwrap();
        (limit.unit, limit.unit_multiplier) = (unit, unit_multiplier);
        let limit = server.client().call(request).await.statuses[0].current_limit.clone().unwrap();
        (limit.requests_per_unit, limit.unit_multiplier)
    };
    assert_eq!(shown(2, Some(5)).await, (7, Some(5)));
    assert_eq!(shown(2, Some(0)).await, (7, None));
    assert_eq!(shown(6, Some(u32::MAX)).await, (7, Some(100)));
    for no_unit in [0, -1, 99] {
        assert_eq!(shown(no_unit, None).await, (2, Some(10)));
    }
}

#[tokio::test]
async fn headers_show_the_tightest_limit_and_a_refusal_names_the_longest_wait() {
    let variables = [("LIMIT_RESPONSE_HEADERS_ENABLED", "true"), ("LIMIT_REMAINING_HEADER", "X-Left")];
    let server = Server::with_rules(RULES).envs(&variables).env("REMEMBER_REFUSALS", "false").start().await;
    let client = server.client();

    let passed = client.call("huge=a; login=a; free=a").await;
    assert_eq!(headers(&passed), [("RateLimit-Limit", 2), ("X-Left", 1), ("RateLimit-Reset", 5 * DAY)]);

    client.call("slow=a; login=a").await;
    let refused = client.call("slow=a; login=a").await;
    let (long, short) = (reset(&refused, 0), reset(&refused, 1));
    assert!(long > 364 * DAY && short <= 5 * DAY);
    assert_eq!(
        headers(&refused),
        [("RateLimit-Limit", 2), ("X-Left", 0), ("RateLimit-Reset", short), ("Retry-After", long)]
    );

    assert_eq!(headers(&client.call("other=a; free=a").await), []);
    assert_eq!(headers(&client.call("shadow=a").await).len(), 3, "a call that passes has no Retry-After");
    client.call("gold=a").await;
    assert_eq!(headers(&client.call("gold=a; basic=a").await).len(), 3);
}

#[tokio::test]
async fn dynamic_metadata_has_the_call_and_the_metadata_of_the_rules_that_it_passed() {
    let server = Server::with_rules(RULES).env("RESPONSE_DYNAMIC_METADATA", "true").start().await;
    let metadata = async |call: Value| {
        let reply = post(&server.http_url("/json"), &[], call.to_string()).await.unwrap();
        serde_json::from_str::<Value>(&reply.body).unwrap()["dynamicMetadata"].take()
    };
    let one = |key: &str| json!({"entries": [{"key": key, "value": "a"}]});
    let both = json!({"domain": "test", "descriptors": [one("gold"), one("basic")]});
    assert_eq!(
        metadata(both.clone()).await,
        json!({
            "domain": "test",
            "descriptors": [{"entries": ["gold=a"]}, {"entries": ["basic=a"]}],
            "metadata": {"tier": "gold", "route": {"model": "large", "region": "eu"}},
        })
    );
    assert_eq!(metadata(both).await["metadata"]["tier"], "basic");

    let replaced = json!({"domain": "test", "descriptors": [one("basic"), one("partner")]});
    assert_eq!(metadata(replaced).await["metadata"], Value::Null);

    let mut overridden = one("basic");
    overridden["limit"] = json!({"requestsPerUnit": 9, "unit": "MINUTE"});
    overridden["hitsAddend"] = json!(3);
    assert_eq!(
        metadata(json!({"domain": "test", "descriptors": [overridden], "hitsAddend": 2})).await,
        json!({
            "domain": "test",
            "descriptors": [{"entries": ["basic=a"], "limit": "requests_per_unit:9 unit:MINUTE", "hitsAddend": 3}],
            "hitsAddend": 2,
        })
    );

    // The client would refuse a string that is not UTF-8.
    assert!(server.client().call("login=%FF%FE").await.metadata().is_some());
}

#[tokio::test]
async fn a_leaky_bucket_refuses_at_once_a_call_whose_timeout_comes_before_its_turn() {
    let rules = BUCKETS.replace("unit: second", "unit: minute");
    let server = Server::with_rules(&rules).env("MAX_HOLD", "5m").start().await;
    let call = Request::new("queue=a").timeout(Duration::from_secs(30));
    assert_eq!(server.client().passes(call, 2).await, 1);
}

#[tokio::test]
async fn grpcurl_lists_the_services_and_calls_them_with_plain_json() {
    let server = Server::with_rules(BUCKETS).start().await;
    let grpcurl = |data: &str, what: &str| {
        let mut command = Command::new(tool("grpcurl"));
        if !data.is_empty() {
            command.args(["-d", data]);
        }
        let output = command.args(["-plaintext", &server.grpc_address(), what]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let services = grpcurl("", "list");
    for service in ["envoy.service.ratelimit.v3.RateLimitService", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    assert!(grpcurl("", "grpc.health.v1.Health/Check").contains("\"SERVING\""));

    let call = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "zoë"}]}]}"#;
    let answer = grpcurl(call, "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
    assert_eq!(serde_json::from_str::<Value>(&answer).unwrap()["statuses"][0]["limitRemaining"], 2);
    assert_eq!(server.client().remaining("user=zoë").await, 2);
}

#[tokio::test]
async fn older_clients_get_reflection_too() {
    use tonic_reflection::pb::v1alpha::{
        ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        server_reflection_request::MessageRequest,
    };
    let server = Server::with_rules(BUCKETS).start().await;
    let list = Some(MessageRequest::ListServices(String::new()));
    // Enough that the server paces its answers.
    let requests = vec![ServerReflectionRequest { message_request: list, ..Default::default() }; 100];
    let mut client = ServerReflectionClient::new(server.client().channel());
    let mut answers = client.server_reflection_info(tokio_stream::iter(requests)).await.unwrap().into_inner();
    for _ in 0..100 {
        assert!(format!("{:?}", answers.message().await.unwrap()).contains("v3.RateLimitService"));
    }
    assert_eq!(answers.message().await.unwrap(), None);
}
