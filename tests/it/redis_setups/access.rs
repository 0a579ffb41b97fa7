//! Passwords and ACLs.

use std::{fs, time::Duration};

use redis::Value;
use tempfile::NamedTempFile;

use super::{assert_cannot_serve, assert_limits};
use crate::support::{
    Cluster, RULES, Redis, Request, Server, ServerBuilder, Verdict, clear_of_window_edge, eventually,
};

/// The `ACL SETUSER` lines of the manual: the first for any Redis, the second for Cluster as well.
fn published_acl() -> Vec<&'static str> {
    include_str!("../../../docs/redis.md").lines().filter(|line| line.starts_with("ACL SETUSER")).collect()
}

fn as_published_user() -> ServerBuilder {
    Server::with_rules(RULES).envs(&[
        ("REDIS_USERNAME", "sluicegate"),
        ("REDIS_AUTH", "PASSWORD"),
        ("CACHE_KEY_PREFIX", "limits:"),
    ])
}

fn assert_nothing_was_denied(redis: &Redis) {
    assert_eq!(redis.query::<Vec<Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn the_published_acl_is_enough_on_redis_and_valkey() {
    for redis in [Redis::start().await, Redis::valkey().await] {
        redis.run(published_acl()[0]);
        redis.run("ACL SETUSER default off");
        assert_limits(&as_published_user().redis(&redis).start().await, "a").await;
        assert_nothing_was_denied(&redis);
    }
}

#[tokio::test]
async fn the_published_acl_is_enough_on_a_cluster_while_a_slot_moves() {
    let cluster = Cluster::start().await;
    for node in &cluster.nodes {
        published_acl().into_iter().for_each(|line| node.run(line));
    }
    let server = as_published_user().cluster(&cluster).env("REDIS_HASH_TAGS", "1").start().await;
    assert_limits(&server, "a").await;

    let slot = cluster.slot_of(&cluster.nodes.iter().flat_map(|node| node.keys("*user*")).next().unwrap());
    cluster.begin_move(slot, (cluster.owner(slot) + 1) % 3);
    assert_limits(&server, "b").await;
    cluster.nodes.iter().for_each(assert_nothing_was_denied);
}

#[tokio::test]
async fn an_acl_that_lacks_a_needed_command_or_key_halts_a_rollout() {
    let redis = Redis::start().await;
    for lack in ["-evalsha", "-eval", "-get", "-mget", "-set", "resetkeys"] {
        redis.run("SCRIPT FLUSH");
        redis.run(published_acl()[0]);
        redis.run(&format!("ACL SETUSER sluicegate {lack}"));
        assert_cannot_serve(&as_published_user().redis(&redis).spawn(), "ACL").await;
    }
}

#[tokio::test]
async fn the_commands_that_the_manual_calls_optional_are() {
    let redis = Redis::start().await;
    redis.run(published_acl()[0]);
    redis.run("ACL SETUSER sluicegate -time -info -ping -client -scan");
    assert_limits(&as_published_user().redis(&redis).start().await, "a").await;
}

#[tokio::test]
async fn a_store_that_forbids_time_in_scripts_is_told_the_time() {
    let by_acl = Redis::start().await;
    by_acl.run("ACL SETUSER default -time");
    for redis in [by_acl, Redis::with(&["--rename-command", "TIME", ""]).await] {
        let bucket = "  - {key: pace, rate_limit: {algorithm: token_bucket, requests_per_unit: 100, unit: second}}";
        let server = Server::with_rules(&format!("{RULES}{bucket}")).redis(&redis).start().await;
        assert_limits(&server, "a").await;
        let client = server.client();
        client.call(Request::new("pace=a").cost(100)).await;
        eventually("the bucket to refill", async || client.remaining("pace=a").await >= 10).await;

        let insistent = Server::with_rules(RULES).redis(&redis).env("REDIS_CLOCK", "server").spawn();
        assert_cannot_serve(&insistent, "script").await;
    }
}

#[tokio::test]
async fn a_user_and_password_can_be_given_in_each_way() {
    let redis = Redis::with(&["--requirepass", "plain"]).await;
    redis.run("ACL SETUSER ann on >p@ss/word ~* +@all");
    let url = format!("redis://ann:p%40ss%2Fword@{}", redis.address());
    let ways: [&[_]; 4] = [
        &[("REDIS_AUTH", "plain")],
        &[("REDIS_AUTH", "ann:p@ss/word")],
        &[("REDIS_USERNAME", "ann"), ("REDIS_AUTH", "p@ss/word")],
        &[("REDIS_URL", &url)],
    ];
    for (i, way) in ways.iter().enumerate() {
        let server = Server::with_rules(RULES).redis(&redis).envs(way).env("LOG_LEVEL", "trace").start().await;
        assert_limits(&server, &i.to_string()).await;
        assert_eq!(server.logged("ss/word") + server.logged("ss%2Fword"), 0);
    }
    assert_cannot_serve(&Server::with_rules(RULES).redis(&redis).spawn(), "REDIS_AUTH").await;
}

#[tokio::test]
async fn a_password_file_is_read_whole_at_each_connect_and_never_logged() {
    let redis = Redis::with(&["--requirepass", "kqz:vxj@wzq"]).await;
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "jjq:zzx@qqv").unwrap();
    let server = Server::with_rules(RULES).redis(&redis).env("REDIS_AUTH_FILE", file.path()).env("LOG_LEVEL", "trace");
    let server = server.spawn();
    assert_cannot_serve(&server, "password").await;

    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
    let client = server.client();
    let is_served = async || client.verdict(Request::new("user=a").cost(0)).await == Verdict::Ok;
    fs::write(&file, "kqz:vxj@wzq\n").unwrap();
    server.wait_until_healthy().await;
    eventually("the right password to be used", is_served).await;
    assert_eq!(client.passes("user=a", 2).await, 2);

    redis.run("CONFIG SET requirepass xqx:zjz@vqv");
    redis.run("CLIENT KILL USER default");
    fs::write(&file, "\u{feff}xqx:zjz@vqv\r\n").unwrap();
    eventually("the new password to be used", is_served).await;
    assert_eq!(client.passes("user=a", 3).await, 1);

    for part in ["jjq", "zzx", "qqv", "kqz", "vxj", "wzq", "xqx", "zjz", "vqv"] {
        assert_eq!(server.logged(part), 0, "{part}");
    }
}

#[tokio::test]
async fn a_password_file_may_name_the_user() {
    for arguments in [&[][..], &["--requirepass", "other"]] {
        let redis = Redis::with(arguments).await;
        redis.run("ACL SETUSER default -@all");
        redis.run("ACL SETUSER ann on >p:w ~* +@all");
        let file = NamedTempFile::new().unwrap();
        for (i, (text, username)) in [("ann:p:w\n", ""), ("p:w", "ann"), ("ann:p:w", "ann")].into_iter().enumerate() {
            fs::write(&file, text).unwrap();
            let server = Server::with_rules(RULES).redis(&redis).env("REDIS_AUTH_FILE", file.path());
            let server = server.env("REDIS_USERNAME", username).start().await;
            assert_limits(&server, &i.to_string()).await;
            assert_eq!(server.logged("WARN"), 0);
        }
    }
}

#[tokio::test]
async fn open_connections_log_in_again_when_the_password_file_changes() {
    let redis = Redis::with(&["--requirepass", "other"]).await;
    redis.run("ACL SETUSER ann on >kqzvxj ~* +@all");
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "ann:kqzvxj").unwrap();
    let server = Server::with_rules(RULES).redis(&redis).env("REDIS_AUTH_FILE", file.path()).start().await;
    let connections_of = |user: &str| -> Vec<String> {
        let clients: String = redis.query(&["CLIENT", "LIST"]);
        let theirs = clients.lines().filter(|line| line.contains(&format!(" user={user} ")));
        theirs.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    };
    let before = connections_of("ann");
    assert!(!before.is_empty());

    // The file is ahead of Redis, and the old login goes on working.
    fs::write(&file, "bob:xqxzjz").unwrap();
    server.wait_for_log("the new password for Redis").await;
    assert_limits(&server, "a").await;

    redis.run("ACL SETUSER bob on >xqxzjz ~* +@all");
    eventually("the same connections to be bob's", async || connections_of("bob") == before).await;
    redis.run("ACL DELUSER ann");
    assert_limits(&server, "b").await;
    server.wait_for_log("works after").await;
    assert_eq!(server.logged("kqzvxj") + server.logged("xqxzjz"), 0);
}
