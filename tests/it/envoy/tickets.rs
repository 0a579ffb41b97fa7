//! Places and reservations through Envoy, with three replicas and the manual's own recipes.

mod gateway;

use std::{
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant, SystemTime},
};

use futures_util::{
    StreamExt,
    future::{join, join_all},
    stream::FuturesUnordered,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::gateway::{Gateway, Sent, Store, recipe, route, virtual_host};
use super::part;
use crate::support::{Cluster, Envoy, Link, Redis, Request, clear_of_window_edge, eventually, free_port};

const PLACES: &str = "Requests in flight for each tenant";
const TOKENS: &str = "Tokens a minute and a day";
const MONEY: &str = "One budget in money";
const TENANT: &str = "tenant=acme";

/// Defines each async function of a [`Store`] as a test on Redis and one on Cluster.
macro_rules! on_both_stores {
    ($($(#[$doc:meta])* async fn $name:ident($store:ident) $body:block)+) => {$(
        $(#[$doc])*
        mod $name {
            use super::*;

            async fn run($store: Store) $body

            #[tokio::test]
            async fn on_redis() {
                run(Store::Single(Redis::start().await.into())).await;
            }

            #[tokio::test]
            async fn on_cluster() {
                run(Store::Cluster(Cluster::start().await)).await;
            }
        }
    )+};
}

async fn start(store: Store, heading: &str) -> (Gateway, Envoy) {
    let gateway = Gateway::start(store, &recipe(heading)[0]).await;
    let envoy = gateway.envoy(&route(heading), |_| {}).await;
    (gateway, envoy)
}

/// Shows that no place is lost, and none gained: five requests get in, and a sixth does not.
async fn assert_five_places(gateway: &Gateway, envoy: &Envoy) {
    gateway.wait_for_open(0).await;
    gateway.wait_for_counters(TENANT, &[(0, 0)]).await;
    // A call that a replica or Redis is only now catching up on takes a place for a moment. A lost one stays taken.
    let mut five = Vec::new();
    eventually("five places", async || {
        let sent = Sent::to(envoy.port, "").await;
        if tokio::time::timeout(Duration::from_secs(5), gateway.wait_for_open(five.len() + 1)).await.is_ok() {
            five.push(sent);
        }
        five.len() == 5
    })
    .await;
    assert_eq!(Sent::to(envoy.port, "").await.status().await, 429);
    gateway.upstream.gate.add_permits(5);
    assert_eq!(join_all(five.into_iter().map(Sent::status)).await, [200; 5]);
    gateway.wait_for_counters(TENANT, &[(0, 0)]).await;
}

fn minute() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60
}

on_both_stores! {
    async fn slow_requests_reach_five_at_once_and_never_more(store) {
        let (mut gateway, envoy) = start(store, PLACES).await;
        let (first_minute, unsent) = (minute(), std::cell::Cell::new(200_usize));
        // Each client tries its request again until it passes.
        let clients = join_all((0..10).map(async |_| {
            while let Some(fewer) = unsent.get().checked_sub(1) {
                unsent.set(fewer);
                while Sent::to(envoy.port, "").await.status().await != 200 {
                    sleep(Duration::from_millis(60)).await;
                }
            }
        }));
        let operator = async {
            for finished in 0..200 {
                // By then each earlier ticket has arrived, so a replica that is killed takes none with it.
                let admitted = (finished + 5).min(200);
                let Gateway { upstream, .. } = &gateway;
                eventually("the next request", async || {
                    upstream.gate.available_permits() == 0 && upstream.arrived.load(SeqCst) == admitted
                })
                .await;
                match finished {
                    50 => for replica in &gateway.replicas {
                        replica.replace_rules(&recipe(PLACES)[0].replace("10m", "20m"));
                        eventually("the reload", async || replica.logged("loaded the rules") == 2).await;
                    },
                    100 => for replica in &mut gateway.replicas {
                        replica.restart().await;
                    },
                    150 => while minute() == first_minute {
                        sleep(Duration::from_millis(200)).await;
                    },
                    _ => {}
                }
                gateway.upstream.gate.add_permits(1);
            }
        };
        join(clients, operator).await;
        assert_eq!(gateway.upstream.most_open.load(SeqCst), 5);
        assert_five_places(&gateway, &envoy).await;
    }

    async fn fifty_parallel_requests_admit_five_and_pay_what_they_used(store) {
        let (gateway, envoy) = start(store, TOKENS).await;
        clear_of_window_edge(Duration::from_mins(1), Duration::from_secs(20)).await;
        let mut statuses: FuturesUnordered<_> =
            Sent::many(&envoy, 50, "x-use: 1000\r\n").await.into_iter().map(Sent::status).collect();
        assert_eq!(statuses.by_ref().take(45).collect::<Vec<_>>().await, [429; 45]);
        gateway.wait_for_open(5).await;
        assert_eq!(gateway.counters(TENANT).await, [(0, 10_000); 2]);
        gateway.upstream.gate.add_permits(5);
        assert_eq!(statuses.collect::<Vec<_>>().await, [200; 5]);
        gateway.wait_for_counters(TENANT, &[(5_000, 0); 2]).await;
    }

    async fn no_place_is_lost_when_the_upstream_fails_or_the_client_leaves(store) {
        let (gateway, envoy) = start(store, PLACES).await;
        let no_upstream = |config: &mut Value| {
            *part(config, "/static_resources/clusters/1") = Envoy::cluster("upstream", &[json!(free_port())]);
        };
        let broken = gateway.envoy(&route(PLACES), no_upstream).await;
        for _ in 0..10 {
            assert_eq!(Sent::to(broken.port, "").await.status().await, 503);
            gateway.wait_for_counters(TENANT, &[(0, 0)]).await;
        }

        // While the upstream works.
        let five = Sent::many(&envoy, 5, "").await;
        gateway.wait_for_open(5).await;
        drop(five);
        assert_five_places(&gateway, &envoy).await;

        // While the answer, with its ticket, is on the way to Envoy.
        gateway.links.iter().for_each(|link| link.set(Link::Slow(Duration::from_secs(5))));
        let (issued, three) = (gateway.tickets("issued").await, Sent::many(&envoy, 3, "").await);
        eventually("the answers", async || gateway.tickets("issued").await == issued + 3).await;
        drop(three);
        eventually("the resets", async || gateway.tickets("abandoned").await == 3).await;
        gateway.links.iter().for_each(|link| link.set(Link::Sound));
        assert_five_places(&gateway, &envoy).await;

        // At any other moment.
        for i in 0..200 {
            let (_sent, at) = (Sent::to(envoy.port, "").await, Instant::now());
            while at.elapsed() < Duration::from_micros(i * 40) {
                tokio::task::yield_now().await;
            }
        }
        assert_five_places(&gateway, &envoy).await;
    }

    async fn no_place_is_lost_when_the_answer_comes_too_late(store) {
        let (gateway, patient) = start(store, PLACES).await;
        let hasty = gateway.envoy(&route(PLACES), |config| part(config, Envoy::FILTER)["timeout"] = json!("0.5s")).await;
        let time_out = async || {
            assert_eq!(join_all(Sent::many(&hasty, 3, "").await.into_iter().map(Sent::status)).await, [500; 3]);
        };

        // The network is slow.
        gateway.links.iter().for_each(|link| link.set(Link::Slow(Duration::from_secs(2))));
        time_out().await;
        eventually("the resets", async || gateway.tickets("abandoned").await > 0).await;
        gateway.links.iter().for_each(|link| link.set(Link::Sound));
        assert_five_places(&gateway, &patient).await;

        // The replicas stall.
        gateway.replicas.iter().for_each(|replica| replica.freeze());
        time_out().await;
        gateway.replicas.iter().for_each(|replica| replica.resume());
        assert_five_places(&gateway, &patient).await;

        // Redis stalls, and then takes the places that it was asked for.
        let added = || gateway.store.nodes().iter().map(|node| node.info("cmdstat_zadd")).collect::<Vec<_>>();
        let before = added();
        gateway.store.nodes().iter().for_each(|node| node.freeze());
        time_out().await;
        gateway.store.nodes().iter().for_each(|node| node.resume());
        eventually("the late scripts", async || added() != before).await;
        for replica in &gateway.replicas {
            replica.wait_until_healthy().await;
        }
        assert_five_places(&gateway, &patient).await;
    }

    async fn a_killed_envoys_places_return_after_the_timeout(store) {
        let gateway = Gateway::start(store, &recipe(PLACES)[0].replace("10m", "8s")).await;
        let (doomed, other) = (gateway.envoy(&route(PLACES), |_| {}).await, gateway.envoy(&route(PLACES), |_| {}).await);
        let (began, _five) = (Instant::now(), Sent::many(&doomed, 5, "").await);
        gateway.wait_for_open(5).await;
        doomed.kill();
        gateway.wait_for_counters(TENANT, &[(0, 0)]).await;
        assert!(began.elapsed() >= Duration::from_secs(8));
        assert_eq!(gateway.metric("sluicegate_ticket_timeouts_total", &[]).await, 5);
        assert_five_places(&gateway, &other).await;
    }

    async fn a_repeated_altered_or_late_ticket_frees_no_place_of_another_call(store) {
        let (gateway, envoy) = start(store, PLACES).await;
        let call = async |replica: usize, text: &str| {
            gateway.replicas[replica].client().call(Request::new(text).domain("api")).await.ticket()
        };
        // One replica's tickets are short-lived.
        gateway.replicas[0].replace_rules(&recipe(PLACES)[0].replace("10m", "1s"));
        eventually("the reload", async || gateway.replicas[0].logged("loaded the rules") == 2).await;
        let (late, used) = (call(0, TENANT).await.unwrap(), call(1, TENANT).await.unwrap());
        gateway.replicas[0].replace_rules(&recipe(PLACES)[0]);
        eventually("the reload", async || gateway.replicas[0].logged("loaded the rules") == 3).await;
        call(2, &format!("sluicegate_ticket={used}")).await;
        gateway.wait_for_counters(TENANT, &[(0, 0)]).await;

        let (live, _four) = (call(1, TENANT).await.unwrap(), Sent::many(&envoy, 4, "").await);
        gateway.wait_for_open(4).await;
        let altered = [&live[..40], if &live[40..41] == "A" { "B" } else { "A" }, &live[41..]].concat();
        for replica in 0..3 {
            for ticket in [&used, &late, &altered] {
                call(replica, &format!("sluicegate_ticket={ticket}")).await;
            }
        }
        assert_eq!(gateway.counters(TENANT).await, [(0, 5)]);
        assert_eq!(Sent::to(envoy.port, "").await.status().await, 429);
        assert_eq!(gateway.tickets("invalid").await, 3);
    }
}

#[tokio::test]
async fn a_client_that_leaves_pays_nothing_or_else_its_reservation() {
    let rules = recipe(TOKENS)[0].replace("unit: minute", "unit: hour");
    let gateway = Gateway::start(Store::Single(Redis::start().await.into()), &rules).await;
    clear_of_window_edge(Duration::from_hours(1), Duration::from_mins(2)).await;
    let mut charging = route(TOKENS);
    charging[1]["hits_addend"] =
        yaml_serde::from_str::<Value>(&recipe("A client that leaves early")[0]).unwrap()["hits_addend"].take();
    let (lenient, charging) = (gateway.envoy(&route(TOKENS), |_| {}).await, gateway.envoy(&charging, |_| {}).await);
    for (envoy, pays) in [(&lenient, 0), (&charging, 2_000)] {
        let sent = Sent::to(envoy.port, "x-use: 7000\r\n").await;
        gateway.wait_for_open(1).await;
        drop(sent);
        gateway.wait_for_open(0).await;
        gateway.wait_for_counters(TENANT, &[(pays, 0); 2]).await;
    }
    gateway.upstream.gate.add_permits(1);
    assert_eq!(Sent::to(charging.port, "x-use: 7000\r\n").await.status().await, 200);
    gateway.wait_for_counters(TENANT, &[(9_000, 0); 2]).await;
    assert_eq!(Sent::to(charging.port, "").await.status().await, 429);
    eventually("the closing call", async || gateway.metric("ratelimit_service_total_requests", &[]).await == 8).await;
    assert_eq!(gateway.counters(TENANT).await, [(9_000, 0); 2]);
}

#[tokio::test]
async fn several_models_spend_one_budget_in_money() {
    let (gateway, envoy) = start(Store::Cluster(Cluster::start().await), MONEY).await;
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(2)).await;
    gateway.upstream.gate.add_permits(10);
    let status = async |model, tokens| {
        Sent::to(envoy.port, &format!("x-model: {model}\r\nx-use: {tokens}\r\n")).await.status().await
    };
    assert_eq!([status("small", 4_990_000).await, status("large", 3_000_000).await], [200; 2]);
    gateway.wait_for_counters("tenant=acme,model=small", &[(49_990_000, 0)]).await;
    assert_eq!([status("large", 1).await, status("small", 1).await], [429, 200]);
}

#[tokio::test]
async fn the_istio_filter_holds_and_frees_places() {
    let gateway = Gateway::start(Store::Single(Redis::start().await.into()), &recipe(PLACES)[0]).await;
    let filter: Value = yaml_serde::from_str(include_str!("../../../deploy/istio/in-flight.yaml")).unwrap();
    let patched = |config: &mut Value| {
        let [http_filter, host] = [0, 1].map(|i| &filter["spec"]["configPatches"][i]["patch"]["value"]);
        let mut settings = http_filter["typed_config"].clone();
        settings["timeout"] = json!("20s");
        part(config, Envoy::SERVICE)["name"] =
            settings["rate_limit_service"]["grpc_service"]["envoy_grpc"]["cluster_name"].clone();
        *part(config, Envoy::FILTER) = settings;
        virtual_host(config)["routes"][0]["typed_per_filter_config"] = json!({});
        virtual_host(config)["rate_limits"] = host["rate_limits"].clone();
    };
    assert_five_places(&gateway, &gateway.envoy(&json!([]), patched).await).await;
}
