//! `counters export` and `counters import`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::json;
use tempfile::TempDir;

use super::{ALGORITHMS, KEYS, counters, start};
use crate::support::{Cluster, Ran, Redis, Server, command, get, post, sluicegate};

async fn export(server: &Server, file: &Path) {
    let ran = counters(server, &format!("export {}", file.display())).await;
    assert_eq!(ran.code, 0, "{ran:?}");
}

async fn import(server: &Server, file: &Path) -> Ran {
    counters(server, &format!("import {} --json", file.display())).await
}

#[tokio::test]
async fn everything_moves_from_memory_to_redis_to_a_cluster() {
    let (redis, cluster, folder) = (Redis::start().await, Cluster::start().await, TempDir::new().unwrap());
    redis.run(
        "ACL SETUSER sluicegate on >pw ~limits:* +evalsha +eval +get +mget +set +time +ping +info +client|id +scan",
    );
    let server = || Server::with_rules(ALGORITHMS).env("REDIS_TIMEOUT", "30s");
    let servers = [
        start(server()).await,
        start(server().redis(&redis).envs(&[("CACHE_KEY_PREFIX", "limits:"), ("REDIS_AUTH", "sluicegate:pw")])).await,
        start(server().cluster(&cluster).env("REDIS_HASH_TAGS", "48")).await,
    ];
    for key in KEYS {
        servers[0].client().passes((0..800).map(|i| format!("{key}={i};")).collect::<String>(), 2).await;
    }
    for change in [
        "block test user=x --for 1h",
        "override set test token_bucket=b --to 50 --forever",
        "counters credit test fixed_window=c 5",
    ] {
        assert_eq!(sluicegate(format!("{change} -s {}", servers[0].admin_url(""))).await.code, 0);
    }

    let (file, all) = (folder.path().join("export"), json!({"counters": 2_400, "adjustments": 3}));
    for (from, to) in servers.iter().zip(&servers[1..]) {
        export(from, &file).await;
        assert_eq!(import(to, &file).await.json(), json!({"read": all, "changed": all}));
        assert_eq!(import(to, &file).await.json()["changed"], json!({"counters": 0, "adjustments": 0}));
    }
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    let client = servers[2].client();
    for key in KEYS {
        assert_eq!(client.passes(format!("{key}=799"), 10).await, 8, "{key}");
    }
    assert_eq!(client.passes("user=x", 1).await, 0);
    assert_eq!((client.remaining("token_bucket=b").await, client.remaining("fixed_window=c").await), (50, 15));

    let day = redis.keys("*fixed_window=1:f1d").remove(0);
    assert!((1..=86_401).contains(&redis.query::<i64>(&["TTL", &day])));
}

/// Its window ends with 2069.
const CENTURY: &str = "
domain: test
descriptors: [{key: user, rate_limit: {requests_per_unit: 10, unit: year, unit_multiplier: 100}}]
";

const HELD: &str = r#"{"sluicegate_export":1}
{"adjustment":{"kind":"block","domain":"test","descriptor":"user=x","made":"2026-02-01T00:00:00Z","until":null},"crc":75348790}
{"counter":{"name":"test:user=a%2Cb:f1200mo","numbers":[3155760000000000,3,0],"expires":3155760000000000},"crc":1224654009}
{"end":2}
"#;

#[tokio::test]
async fn the_format_does_not_change_and_survives_an_editor() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("export");
    let windows = format!("\u{feff}{}", HELD.replace('\n', " \r\n\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sorted = HELD.lines().map(|line| format!("{:#}", line.parse::<serde_json::Value>().unwrap()).replace('\n', ""));
    let sorted = Vec::from_iter(sorted).join("\n");
    for bytes in [HELD.as_bytes().to_vec(), sorted.into_bytes(), windows.into_bytes(), utf16] {
        let server = Server::with_rules(CENTURY).start().await;
        fs::write(&file, bytes).unwrap();
        let mut piped = command(&format!("counters import - -s {}", server.admin_url("")));
        let ran = Ran::from(piped.stdin(fs::File::open(&file).unwrap()).output().await.unwrap());
        assert!(ran.code == 0 && ran.stdout.contains("1 of 1 raised"), "{ran:?}");
        assert_eq!(server.client().remaining("user=a%2Cb").await, 7);
        assert_eq!(counters(&server, "export").await.stdout, HELD);
    }
}

#[tokio::test]
async fn a_damaged_file_is_refused_with_its_line_and_nothing_is_written() {
    let (server, folder) = (Server::with_rules(CENTURY).start().await, TempDir::new().unwrap());
    let (file, lines) = (folder.path().join("export"), Vec::from_iter(HELD.split_inclusive('\n')));
    let by_hand = |line: &str| [lines[0], lines[1], line, "\n", lines[3]].concat();
    for (text, cause) in [
        (String::new(), "it is empty"),
        (CENTURY.to_owned(), "line 2: this is not how"),
        (HELD.replace("export\":1", "export\":2"), "line 1: the export has version 2"),
        (HELD.replace(",3,", ",8,"), "line 3: it is damaged"),
        (HELD[..HELD.len() - 30].to_owned(), "line 3: EOF"),
        (lines[..3].concat(), "line 3: the file is cut short"),
        ([lines[0], lines[1], lines[3]].concat(), "line 3: the export had 2 items, but the file has 1"),
        (HELD.repeat(2), "line 5: the export has ended"),
        (by_hand(r#"{"counter":{"name":"test:user=a:q1d","numbers":[1,1,0],"expires":1}}"#), "line 3: the name"),
        (by_hand(r#"{"counter":{"name":"test:user=a:f1d","numbers":[1,-1,0],"expires":1}}"#), "line 3: invalid"),
        (by_hand(&"x".repeat(300_000)), "line 3: it has more than"),
    ] {
        fs::write(&file, text).unwrap();
        import(&server, &file).await.failed_with(cause);
    }
    assert_eq!(counters(&server, "export").await.stdout, "{\"sluicegate_export\":1}\n{\"end\":0}\n");
    let (url, json) = (server.admin_url("/api/import"), [("content-type", "application/json")]);
    let huge = r#"{"counters":[{"name":"test:user=a:f1d","numbers":[1,18446744073709551615,0],"expires":1}]}"#;
    assert_eq!(post(&url, &json, huge).await.unwrap().status, 400);
}

#[tokio::test]
async fn the_token_that_only_reads_can_neither_export_nor_import() {
    let server =
        Server::with_rules(CENTURY).envs(&[("ADMIN_TOKEN", "all"), ("ADMIN_READ_TOKEN", "read")]).start().await;
    let headers = [("authorization", "Bearer read"), ("content-type", "application/json")];
    assert_eq!(get(&server.admin_url("/api/export"), &headers).await.unwrap().status, 403);
    assert_eq!(post(&server.admin_url("/api/import"), &headers, "{}").await.unwrap().status, 403);

    let folder = TempDir::new().unwrap();
    let file = folder.path().join("export");
    fs::write(&file, HELD).unwrap();
    counters(&server, &format!("export {} --admin-token read", file.display())).await.failed_with("needs ADMIN_TOKEN");
    assert_eq!((fs::read_to_string(&file).unwrap().as_str(), fs::read_dir(&folder).unwrap().count()), (HELD, 1));
}
