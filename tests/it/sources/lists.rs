//! Reloading the lists that `cidr_file` names.

use std::{fs, time::Duration};

use super::loads;
use crate::support::{Server, clear_of_window_edge, sluicegate};

fn rules(list: &str, limit: u32) -> String {
    let limit = format!("{{unit: day, requests_per_unit: {limit}}}");
    format!("domain: test\ndescriptors: [{{key: ip, cidr_file: {list}, share_threshold: true, rate_limit: {limit}}}]")
}

/// What the address has left. 0 if it is not listed.
async fn wait_for_remaining(server: &Server, address: &str, expected: u32) {
    let left = async || server.client().remaining(format!("ip={address}")).await;
    server.wait_until(&format!("{expected} left for {address}"), async || left().await == expected).await;
}

#[tokio::test]
async fn a_list_reloads_and_keeps_its_counts_and_no_mistake_holds_the_other_file_back() {
    clear_of_window_edge(Duration::from_hours(1), Duration::from_mins(1)).await;
    let builder = Server::with_rules(&rules("a.txt", 10));
    let folder = builder.folder().to_owned();
    let write = |name, text| fs::write(folder.join(name), text).unwrap();
    write("a.txt", "10.0.0.1");
    let server = builder.start().await;
    assert_eq!(server.client().passes("ip=10.0.0.1", 3).await, 3);

    write("a.txt", "10.0.0.2");
    wait_for_remaining(&server, "10.0.0.2", 7).await;
    wait_for_remaining(&server, "10.0.0.1", 0).await;
    assert_eq!(loads(&server).await, [2.0, 0.0]);
    let listed = sluicegate(format!("counters list --json --server {}", server.admin_url(""))).await.json();
    let counter = &listed["counters"][0];
    assert_eq!((counter["descriptor"].as_str(), counter["remaining"].as_u64()), (Some("ip=a.txt"), Some(7)));

    assert_eq!(server.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[("key1", "ip_a_txt")]), 3.0);

    write("a.txt", "<html>");
    server.wait_for_log("a.txt:1: error").await;
    server.replace_rules(&rules("a.txt", 20));
    wait_for_remaining(&server, "10.0.0.2", 17).await;

    server.replace_rules("{");
    server.wait_for_log("not valid YAML").await;
    write("a.txt", "10.0.0.3");
    wait_for_remaining(&server, "10.0.0.3", 17).await;

    server.replace_rules(&rules("b.txt", 30));
    server.wait_for_log("b.txt cannot be read").await;
    write("b.txt", "10.0.0.4");
    wait_for_remaining(&server, "10.0.0.4", 30).await;
}
