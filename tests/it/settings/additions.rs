//! What envoyproxy/ratelimit has gained since the commit whose answers are on record.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Redis, Server, clear_of_window_edge, post};

/// As AI Gateway writes them: each model has a budget for each tenant, and one for all.
const QUOTAS: &str = "
domain: test
descriptors:
  - key: backend_name
    descriptors:
      - key: model_name_override
        descriptors:
          - {key: tenant, quota_mode: true, rate_limit: {requests_per_unit: 2, unit: hour}, metadata: {tenant: true}}
          - {key: all, quota_mode: true, rate_limit: {requests_per_unit: 5, unit: hour}, metadata: {all: true}}
";

/// Each of `models` is a backend and a model. Returns the status, and the dynamic metadata.
async fn ask(server: &Server, tenant: &str, models: &[(&str, &str)]) -> (u16, Value) {
    let entry = |key: &str, value: &str| json!({"key": key, "value": value});
    let descriptors = models.iter().flat_map(|(backend, model)| {
        [entry("tenant", tenant), entry("all", "")]
            .map(|last| json!({"entries": [entry("backend_name", backend), entry("model_name_override", model), last]}))
    });
    let call = json!({"domain": "test", "descriptors": descriptors.collect::<Vec<_>>()});
    let reply = post(&server.http_url("/json"), &[], call.to_string()).await.unwrap();
    (reply.status, serde_json::from_str::<Value>(&reply.body).unwrap()["dynamicMetadata"].take())
}

#[tokio::test]
async fn a_model_is_spent_when_any_of_its_quotas_is_and_a_call_when_all_its_models_are() {
    let redis = Redis::start().await;
    for server in [Server::with_rules(QUOTAS), Server::with_rules(QUOTAS).redis(&redis)] {
        let server = server.env("RESPONSE_DYNAMIC_METADATA", "true").start().await;
        clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
        let (small, large, elsewhere) = (("a", "small"), ("a", "large"), ("b", "small"));
        let passed = |models: &[(&str, &str)]| -> Value {
            models.iter().map(|(name, model)| json!({"backend_name": name, "model_name_override": model})).collect()
        };

        for expected in [200, 200, 429, 429] {
            assert_eq!(ask(&server, "t1", &[small]).await.0, expected);
        }
        let (_, refused) = ask(&server, "t1", &[small]).await;
        assert_eq!((refused.get("passedBackends"), refused.get("metadata")), (None, None));
        // The refusals have spent nothing of the model's own budget.
        for (tenant, expected) in [("t2", 200), ("t2", 200), ("t3", 200), ("t3", 429)] {
            assert_eq!(ask(&server, tenant, &[small]).await.0, expected, "{tenant}");
        }

        for _ in 0..2 {
            let (status, metadata) = ask(&server, "t4", &[small, large, elsewhere]).await;
            assert_eq!((status, &metadata["passedBackends"]), (200, &passed(&[large, elsewhere])));
            assert_eq!(metadata["metadata"], json!({"tenant": true, "all": true}));
        }
        assert_eq!(ask(&server, "t4", &[small, large, elsewhere]).await.0, 429);
    }
}

#[tokio::test]
async fn a_calendar_month_carries_over_from_the_reference() {
    let redis = Redis::start().await;
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
    let utc = jiff::tz::TimeZone::UTC;
    let first = utc.to_datetime(jiff::Timestamp::now()).date().first_of_month().at(0, 0, 0, 0);
    let key = format!("test_user_a_{}", utc.to_timestamp(first).unwrap().as_second());
    redis.run(&format!("SET {key} 3"));

    let rules = "{domain: test, descriptors: [{key: user, rate_limit: {requests_per_unit: 5, unit: month}}]}";
    let server = Server::named_ratelimit().rules(rules).redis(&redis);
    let server = server.env("USE_CALENDAR_MONTH_RATE_LIMIT", "true").start().await;
    assert_eq!(server.client().passes("user=a", 5).await, 2);
    assert_eq!(redis.query::<u64>(&["GET", &key]), 5);
}
