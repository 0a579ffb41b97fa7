//! What a client gets from each policy of `policies.yaml`.

use std::time::Duration;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::json;

use crate::{
    deploy::api_server::ApiServer,
    support::{Metrics, Redis, Reply, clear_of_window_edge, eventually, get},
};

const ROUTES: [&str; 8] = ["header", "cidr", "shared-a", "shared-b", "shadow", "price", "usage", "monthly"];

pub fn apply(server: &ApiServer) {
    let route = |name| {
        let rule =
            json!({"matches": [{"path": {"value": format!("/{name}")}}], "backendRefs": [{"name": "app", "port": 80}]});
        let spec = json!({"parentRefs": [{"name": "edge"}], "rules": [rule]});
        json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": name}, "spec": spec})
    };
    server.create(json!({"apiVersion": "v1", "kind": "List", "items": ROUTES.map(route)}).to_string());
    server.create(include_str!("policies.yaml"));
}

/// The addresses of the two pods.
pub struct Gateway<'a> {
    pub envoy: &'a str,
    pub sluicegate: &'a str,
}

impl Gateway<'_> {
    pub async fn check(&self, redis: &Redis) {
        eventually("the policies to take hold", async || {
            let reply = get(&self.url("header"), &[("x-user", &rand::random::<u64>().to_string())]).await;
            reply.is_ok_and(|reply| reply.status == 200 && reply.header("x-ratelimit-limit").is_some())
        })
        .await;
        clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(60)).await;
        self.per_header().await;
        self.per_cidr().await;
        self.shared().await;
        self.shadow().await;
        self.cost().await;
        self.monthly(redis).await;
    }

    async fn per_header(&self) {
        self.expect("header", &[("x-user", "a")], &[(200, 2), (200, 1), (200, 0)]).await;
        let refusal = self.expect("header", &[("x-user", "a")], &[(429, 0)]).await;
        assert_eq!(refusal.header("x-ratelimit-limit"), Some("3, 3;w=3600"));
        assert_resets_at(&refusal, (Timestamp::now().as_second() / 3_600 + 1) * 3_600);
        self.expect("header", &[("x-user", "b")], &[(200, 2)]).await;
        self.expect_no_limit("header", &[]).await;
        assert!(self.metrics().await.sum("ratelimit_service_rate_limit_over_limit", &[]) == 1.0);
    }

    async fn per_cidr(&self) {
        let from = |address| [("x-forwarded-for", address)];
        self.expect("cidr", &from("203.0.113.1"), &[(200, 1), (200, 0), (429, 0)]).await;
        self.expect("cidr", &from("203.0.113.2"), &[(200, 1)]).await;
        self.expect("cidr", &from("203.0.113.201"), &[(200, 2), (200, 1)]).await;
        self.expect("cidr", &from("203.0.113.202"), &[(200, 0), (429, 0)]).await;
        self.expect_no_limit("cidr", &from("198.51.100.1")).await;
    }

    async fn shared(&self) {
        self.expect("shared-a", &[], &[(200, 2), (200, 1)]).await;
        self.expect("shared-b", &[], &[(200, 0), (429, 0)]).await;
        self.expect("shared-a", &[], &[(429, 0)]).await;
    }

    /// The shadow rule of 1 is counted, but the client sees only the rule of 4 beside it.
    async fn shadow(&self) {
        let free = [("x-user", "a"), ("x-plan", "free")];
        self.expect("shadow", &free, &[(200, 3), (200, 2), (200, 1), (200, 0)]).await;
        assert_eq!(self.metrics().await.sum("ratelimit_service_rate_limit_shadow_mode", &[]), 3.0);
        self.expect("shadow", &free, &[(429, 0)]).await;
    }

    async fn cost(&self) {
        self.expect("price", &[], &[(200, 6), (200, 2), (429, 0)]).await;

        let hits = async || self.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[]);
        for remaining in [1_000, 600, 200] {
            let before = hits().await;
            self.expect("usage", &[], &[(200, remaining)]).await;
            eventually("the response's cost", async || hits().await == before + 400.0).await;
        }
        self.expect("usage", &[], &[(429, 0)]).await;
    }

    /// The deployment has `USE_CALENDAR_MONTH_RATE_LIMIT`.
    async fn monthly(&self, redis: &Redis) {
        let first = TimeZone::UTC.to_datetime(Timestamp::now()).date().first_of_month();
        let days = [first, first.checked_add(1.month()).unwrap()];
        let [start, end] = days.map(|day| TimeZone::UTC.to_timestamp(day.at(0, 0, 0, 0)).unwrap().as_second());
        let refusal = self.expect("monthly", &[], &[(200, 1), (200, 0), (429, 0)]).await;
        assert_resets_at(&refusal, end);
        let keys = redis.keys("*monthly*");
        assert!(keys.len() == 1 && keys[0].ends_with(&format!("_{start}")), "{keys:?}");
    }

    /// Makes a request for each status and remaining count, and returns the last reply.
    async fn expect(&self, route: &str, headers: &[(&str, &str)], expected: &[(u16, u32)]) -> Reply {
        let mut replies = Vec::new();
        for _ in expected {
            replies.push(get(&self.url(route), headers).await.unwrap());
        }
        let remaining =
            |reply: &Reply| reply.header("x-ratelimit-remaining").map_or(u32::MAX, |it| it.parse().unwrap());
        let found: Vec<_> = replies.iter().map(|reply| (reply.status, remaining(reply))).collect();
        assert_eq!(found, expected, "/{route} with {headers:?}");
        replies.pop().unwrap()
    }

    async fn expect_no_limit(&self, route: &str, headers: &[(&str, &str)]) {
        self.expect(route, headers, &[(200, u32::MAX); 4]).await;
    }

    fn url(&self, route: &str) -> String {
        format!("http://{}:8000/{route}", self.envoy)
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(get(&format!("http://{}:19001/metrics", self.sluicegate), &[]).await.unwrap().body)
    }
}

#[track_caller]
fn assert_resets_at(reply: &Reply, unix_seconds: i64) {
    let reset: i64 = reply.header("x-ratelimit-reset").unwrap().parse().unwrap();
    assert!((Timestamp::now().as_second() + reset).abs_diff(unix_seconds) <= 10, "{reply:?}");
}
