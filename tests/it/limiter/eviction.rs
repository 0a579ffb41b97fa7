//! What a full embedded store forgets.

use super::rig::{Backend, Rig};
use crate::support::{Request, Server};

const SIZE: usize = 4_000;
const RULES: &str = "[{key: month, rate_limit: {requests_per_unit: 1000, unit: month}}, \
    {key: five, rate_limit: {requests_per_unit: 5, unit: minute}}, \
    {key: one, rate_limit: {requests_per_unit: 1, unit: day}}, \
    {key: hundred, rate_limit: {requests_per_unit: 100, unit: day}}]";

async fn small_store() -> Rig {
    let mut backend = Backend::new(None, "");
    backend.config.max_counters = SIZE;
    backend.start(RULES).await
}

#[tokio::test]
async fn a_flood_of_refused_keys_leaves_a_monthly_count_and_limits_new_users() {
    let rig = small_store().await;
    for user in 0..200 {
        assert!(rig.allows(&format!("month={user} hits=999")).await);
    }
    let mut passed = 0;
    for key in 0..3 * SIZE {
        assert_eq!(rig.passes(&format!("one={key}"), 2).await, 1);
        if key >= 2 * SIZE && key % 100 == 0 {
            passed += rig.passes("five=new", 1).await;
        }
    }
    assert_eq!(passed, 5);
    for user in 0..200 {
        assert_eq!(rig.used(&format!("month={user}")).await, [999]);
    }
}

#[tokio::test]
async fn a_flood_of_little_used_keys_leaves_those_near_their_limit() {
    let rig = small_store().await;
    for user in 0..200 {
        assert!(rig.allows(&format!("five={user} hits=4")).await);
    }
    for key in 0..3 * SIZE {
        assert!(rig.allows(&format!("hundred={key} hits=5")).await);
    }
    for user in 0..200 {
        assert_eq!(rig.used(&format!("five={user}")).await, [4]);
    }
}

#[tokio::test]
async fn the_start_of_evictions_is_logged_once() {
    let server = Server::with_rules(crate::support::RULES).env("MAX_COUNTERS", "10").start().await;
    server
        .client()
        .verdict((0..100).fold(Request::new(""), |request, user| request.and(&format!("user={user}"))))
        .await;
    server.wait_for_log("is evicting counters").await;
    assert_eq!(server.logged("is evicting counters"), 1);
}
