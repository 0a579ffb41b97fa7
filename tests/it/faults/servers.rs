//! A Redis that lacks something, or whose clock goes wrong.

use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::TempDir;

use super::{rewriter::Rewriter, server};
use crate::support::{Redis, Verdict, free_port, tool};

/// Redis refuses the misspelt option just as a version before 6.0 refuses the right one.
#[tokio::test]
async fn a_redis_without_keepttl_never_becomes_healthy() {
    let redis = Redis::start().await;
    let old = Rewriter::start(&redis, "KEEPTTL", "KEEPTTX").await;
    for (policy, verdict) in [("error", super::UNAVAILABLE), ("deny", Verdict::OverLimit)] {
        let server = server().await.env("REDIS_URL", &old.address).env("STORE_FAILURE", policy).spawn();
        server.wait_for_log("KEEPTTL, from Redis 6.0").await;
        server.wait_until_listening().await;
        assert_eq!(server.health().await, Some(500));
        assert_eq!(server.client().verdict("user=a").await, verdict);
    }
    assert_eq!(redis.keys("*user*"), [""; 0]);
}

/// Redis answers the question with the field that Redis Enterprise documents for such a database.
#[tokio::test]
async fn an_active_active_database_is_refused() {
    let redis = Redis::start().await;
    let enterprise = Rewriter::start(&redis, "INFO\r\n$4\r\ncrdt", "ECHO\r\n$21\r\ncrdt_config_version:1").await;
    let server = server().await.env("REDIS_URL", &enterprise.address).env("STORE_FAILURE", "allow").spawn();
    server.wait_for_log("Active-Active").await;
    server.wait_until_listening().await;
    assert_eq!(server.health().await, Some(500));
    assert_eq!(redis.keys("*"), [""; 0]);
}

#[tokio::test]
async fn the_record_of_the_hash_tags_has_an_expiry_that_compatible_servers_take() {
    let redis = Redis::start().await;
    let _server = server().await.redis(&redis).start().await;
    assert!((365 * 86_400..1 << 27).contains(&redis.query::<i64>(&["TTL", "sluicegate-hash-tags"])));
}

#[tokio::test]
async fn the_log_says_when_the_clock_of_redis_steps_back() {
    let folder = TempDir::new().unwrap();
    let (offset, draft, program) = ["offset", "draft", "redis"].map(|name| folder.path().join(name)).into();
    let set_offset = |text| fs::write(&draft, text).and_then(|()| fs::rename(&draft, &offset)).unwrap();
    set_offset("+0");
    // faketime itself would set an offset that wins over the file's. Debian's Redis hangs under it, and Valkey does not.
    let script = format!(
        "#!/bin/sh\nLD_PRELOAD=$({:?} -m -f +0 printenv LD_PRELOAD) FAKETIME_TIMESTAMP_FILE={offset:?} \
         FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 exec {:?} \"$@\"\n",
        tool("faketime"),
        tool("valkey-server"),
    );
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let redis = Redis::spawn(program.to_str().unwrap(), free_port(), "", &[]).ready().await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);
    assert_eq!(server.logged("stepped back"), 0);

    set_offset("-2h");
    assert_eq!(client.passes("user=a", 3).await, 1);
    server.wait_for_log("has stepped back by 71").await;
    assert_eq!(server.logged("stepped back"), 1);
}
