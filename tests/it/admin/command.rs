//! `sluicegate counters`, against running servers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{HOSTILE, RULES, TOKEN, column, start};
use crate::support::{Cluster, Ran, Redis, Request, Server, command, free_port, sluicegate};

pub async fn counters(server: &Server, arguments: &str) -> Ran {
    sluicegate(format!("counters {arguments} --server 127.0.0.1:{}", server.ports.admin)).await
}

pub async fn found(server: &Server, arguments: &str) -> Value {
    let ran = counters(server, &format!("{arguments} --json")).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.json()["counters"].take()
}

async fn reads_lists_and_resets(server: &Server) {
    reads_without_spending_and_resets(server).await;
    lists_each_counter_across_pages(server).await;
    resets_by_key_what_no_descriptor_names(server).await;
}

async fn reads_without_spending_and_resets(server: &Server) {
    let (client, login) = (server.client(), "path=/login,address=2001:db8::1");
    assert_eq!(client.passes(login, 3).await, 2);
    client.call("user=bystander").await;
    let listed = found(server, "list --contains address").await[0]["descriptor"].take();
    // A reset shows the counters as they were.
    for action in ["get", "get", "reset"] {
        let both = found(server, &format!("{action} test {}", listed.as_str().unwrap())).await;
        assert_eq!((column(&both, "used"), column(&both, "remaining")), (json!([2, 2]), json!([0, 3])));
        assert!(both[0]["reset_seconds"].as_u64() > Some(0));
    }
    assert_eq!(column(&found(server, &format!("get test {login}")).await, "used"), json!([0, 0]));
    assert_eq!(client.passes(login, 3).await, 2);
    assert_eq!(client.remaining("user=bystander").await, 2);
}

async fn lists_each_counter_across_pages(server: &Server) {
    let expected: BTreeSet<_> = (0..120).map(|i| format!("user=u{i}")).collect();
    server.client().call(Vec::from_iter(expected.clone()).join(";")).await;
    let descriptors =
        |page: Value| serde_json::from_value::<Vec<String>>(column(&page["counters"], "descriptor")).unwrap();

    let (mut listed, mut pages, mut cursor) = (BTreeSet::new(), 0, Some(String::new()));
    while let Some(from) = cursor {
        let page = counters(server, &format!("list test --contains user=u --limit 25 --json {from}")).await.json();
        cursor = page["next"].as_str().map(|next| format!("--cursor {next}"));
        listed.extend(descriptors(page));
        pages += 1;
    }
    assert!(pages >= 3, "{pages} pages");
    assert_eq!(listed, expected);

    let all = counters(server, "list --contains user=u --limit 25 --all --json").await.stdout;
    let pages = serde_json::Deserializer::from_str(&all).into_iter();
    assert_eq!(pages.flat_map(|page| descriptors(page.unwrap())).collect::<BTreeSet<_>>(), expected);
    assert!(counters(server, "list --limit 25").await.stderr.contains("--cursor"));
    assert_eq!(counters(server, "list elsewhere").await.code, 1);

    server.client().call("user=Zoë").await;
    for text in ["Zoë", "Zo%C3%AB"] {
        assert_eq!(
            column(&found(server, &format!("list --contains {text}")).await, "descriptor"),
            json!(["user=Zo%C3%AB"])
        );
    }
}

async fn resets_by_key_what_no_descriptor_names(server: &Server) {
    let client = server.client();
    let long = Request::new(&format!("user={}", "x".repeat(300)));
    for (call, mark) in [(long, "user=#"), (Request::new("plan=own").limit(3, "year"), "plan=own")] {
        assert_eq!(client.passes(call.clone(), 4).await, 3);
        let listed = found(server, &format!("list --contains {mark}")).await;
        assert_eq!(column(&listed, "used"), json!([3]));
        found(server, &format!("reset --key {}", listed[0]["key"].as_str().unwrap())).await;
        assert_eq!(client.passes(call, 4).await, 3);
    }
}

#[tokio::test]
async fn it_works_on_the_embedded_store() {
    let server = start(Server::with_rules(RULES)).await;
    reads_lists_and_resets(&server).await;
    assert!(counters(&server, "get test user=a").await.stderr.contains("other replicas have counters of their own"));
}

#[tokio::test]
async fn it_works_on_redis_without_keys_and_leaves_other_data_alone() {
    let redis = Redis::with(&["--rename-command", "KEYS", ""]).await;
    redis.run("SET session:1 kept");
    let server = start(Server::with_rules(RULES).redis(&redis)).await;
    reads_lists_and_resets(&server).await;
    assert_eq!(counters(&server, "reset --key session:1").await.code, 1);
    assert_eq!(redis.query::<String>(&["GET", "session:1"]), "kept");
}

#[tokio::test]
async fn it_works_on_a_cluster() {
    let cluster = Cluster::start().await;
    reads_lists_and_resets(&start(Server::with_rules(RULES).cluster(&cluster)).await).await;
}

#[tokio::test]
async fn one_replica_reads_and_resets_what_another_counted() {
    let redis = Redis::start().await;
    let replica = || start(Server::with_rules(RULES).redis(&redis).env("SHARE_REFERENCE_COUNTERS", "true"));
    let (one, other) = tokio::join!(replica(), replica());
    one.client().passes("user=a", 3).await;
    assert_eq!(column(&found(&other, "list").await, "descriptor"), json!(["user=a"]));
    assert_eq!(found(&other, "reset test user=a").await[0]["used"], 3);
    assert_eq!(one.client().passes("user=a", 4).await, 3);
}

#[tokio::test]
async fn a_listed_key_of_the_reference_can_be_reset_whatever_its_bytes() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis).env("SHARE_REFERENCE_COUNTERS", "true")).await;
    for descriptor in ["user=Ren%E9", "user=a\\xe9'%0A"] {
        assert_eq!(server.client().passes(descriptor, 4).await, 3);
        let key = found(&server, "list").await[0]["key"].take();
        assert_eq!(found(&server, &format!("reset --key {}", key.as_str().unwrap())).await[0]["used"], 3);
        assert_eq!(server.client().remaining(descriptor).await, 3, "{key}");
    }
}

#[tokio::test]
async fn a_hostile_value_is_printed_as_text_that_can_be_pasted_back() {
    let server = start(Server::with_rules(RULES)).await;
    server.client().passes(HOSTILE, 2).await;
    let table = counters(&server, "list --keys").await.stdout;
    assert!(table.chars().all(|c| c.is_ascii_graphic() || c == ' ' || c == '\n'), "{table:?}");
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..4], ["test", HOSTILE, "2", "1"]);
    assert_eq!(found(&server, &format!("reset test {HOSTILE}")).await[0]["used"], 2);
    assert_eq!(server.client().remaining(HOSTILE).await, 3);
}

#[tokio::test]
async fn it_says_what_stands_in_its_way() {
    let server = start(Server::with_rules(RULES).env("ADMIN_TOKEN", TOKEN)).await;
    counters(&server, "list").await.failed_with("set ADMIN_TOKEN");
    counters(&server, "list --admin-token other").await.failed_with("is not the server's ADMIN_TOKEN");
    counters(&server, "get test user").await.failed_with("not key=value");
    sluicegate(format!("counters list -s 127.0.0.1:{}", free_port())).await.failed_with("no admin port");
    sluicegate(format!("counters list -s {}", server.http_url(""))).await.failed_with("not as Sluicegate's admin port");

    for action in ["get", "reset"] {
        let mut unmatched = command(&format!("counters {action} test nobody=a -s {}", server.admin_url("/")));
        let ran = Ran::from(unmatched.env("ADMIN_TOKEN", format!("{TOKEN}\n")).output().await.unwrap());
        assert!(ran.code == 1 && ran.stdout.contains("No limit applies"), "{ran:?}");
    }
}
