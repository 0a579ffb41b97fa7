//! `STATE_FILE`

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::Arc,
};

use sluicegate::{
    call::Call,
    limiter::{Caller, Global, Limiter, Options, StateFile},
    rules::{Current, Rules},
    store::{self, Clock, ManualClock},
};
use tempfile::TempDir;

use super::{ALGORITHMS, KEYS, start};
use crate::support::{Redis, Server, ServerBuilder, eventually, sluicegate};

fn server(file: &Path) -> ServerBuilder {
    Server::with_rules(ALGORITHMS).env("STATE_FILE", file)
}

async fn refuses_to_start(file: &Path, cause: &str) {
    let server = server(file).spawn();
    assert_eq!(server.exited().await.code(), Some(2));
    assert!(server.log().contains(cause) && server.log().contains(file.to_str().unwrap()), "{}", server.log());
}

#[tokio::test]
async fn counts_survive_a_restart_and_a_crash() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state");
    let mut server = start(server(&file)).await;
    for key in KEYS {
        assert_eq!(server.client().passes(format!("{key}=a"), 4).await, 4);
    }
    for change in ["block test user=x --for 1h", "override set test fixed_window=b --to 50 --forever"] {
        assert_eq!(sluicegate(format!("{change} -s {}", server.admin_url(""))).await.code, 0);
    }
    assert!(server.terminate().await.success());
    server.restart().await;
    for key in KEYS {
        assert_eq!(server.client().passes(format!("{key}=a"), 10).await, 6, "{key}");
    }

    assert_eq!((server.client().passes("user=x", 1).await, server.client().remaining("fixed_window=b").await), (0, 50));

    server.client().call("fixed_window=last").await;
    eventually("a save", async || String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("=last")).await;
    server.restart().await;
    assert_eq!(server.client().remaining("fixed_window=last").await, 9);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    refuses_to_start(&file, "another server is using it").await;
}

#[tokio::test]
async fn a_damaged_file_is_named_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state");
    let whole = held_bytes();
    let mut flipped = whole.clone();
    flipped[70] ^= 1;
    let later = [b"sluicegate state 2", &whole[18..]].concat();
    for (bytes, cause) in [
        (&whole[..whole.len() - 9], "checksum"),
        (&whole[..18], "checksum"),
        (&flipped[..], "checksum"),
        (&later[..], "later release"),
        (b"", "not a state file"),
        (ALGORITHMS.as_bytes(), "not a state file"),
    ] {
        fs::write(&file, bytes).unwrap();
        refuses_to_start(&file, cause).await;
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
    refuses_to_start(folder.path(), "not a file").await;
    refuses_to_start(&folder.path().join("missing/state"), "folder must exist").await;
}

#[tokio::test]
async fn a_save_that_fails_is_reported_and_leaves_the_file() {
    let folder = TempDir::new().unwrap();
    let (file, draft) = (folder.path().join("state"), folder.path().join("state.new"));
    let server = start(server(&file)).await;
    let before = fs::read(&file).unwrap();
    fs::create_dir(&draft).unwrap();
    server.client().call("fixed_window=a").await;
    server.wait_for_log("cannot save STATE_FILE").await;
    assert!(server.metrics().await.sum("sluicegate_state_file_failures_total", &[]) > 0.0);
    assert_eq!(fs::read(&file).unwrap(), before);
    fs::remove_dir(draft).unwrap();
    server.wait_for_log("being saved again").await;
    assert_ne!(fs::read(&file).unwrap(), before);
}

#[tokio::test]
async fn with_redis_it_is_ignored_aloud() {
    let (redis, folder) = (Redis::start().await, TempDir::new().unwrap());
    let server = start(server(&folder.path().join("state")).redis(&redis)).await;
    assert_eq!((server.logged("STATE_FILE is ignored"), fs::read_dir(&folder).unwrap().count()), (1, 0));
}

/// Midnight at the end of 1 February 2027.
const END: u64 = 1_801_526_400_000_000;

const BLOCK: &str =
    r#"{"kind":"block","domain":"test","descriptor":"user=x","made":"2027-02-01T00:00:00Z","until":null}"#;

/// `fixed_window=a` has used 1, and `user=x` is blocked.
fn held_bytes() -> Vec<u8> {
    let key = b"{218}test:fixed_window=a:f1d";
    let content = [
        &b"sluicegate state 1\n"[..],
        &(key.len() as u32).to_le_bytes(),
        key,
        [END as f64, 1.0, 0.0].map(f64::to_le_bytes).as_flattened(),
        &(END + 1_000_000).to_le_bytes(),
        &0.1_f32.to_le_bytes(),
        &[0; 4],
        BLOCK.as_bytes(),
        b"\n",
    ]
    .concat();
    let mut crc = flate2::Crc::new();
    crc.update(&content);
    [&content[..], &crc.sum().to_le_bytes()].concat()
}

async fn open(file: &Path, max_counters: usize) -> (Limiter, StateFile) {
    let (clock, rules) = (ManualClock::default(), Arc::new(Current::empty()));
    clock.set(END - 3_600_000_000);
    rules.store(Some(Arc::new(Rules::from_yaml(ALGORITHMS).unwrap())));
    let config = store::Config { clock: Clock::Manual(clock), max_counters, ..store::Config::default() };
    let global = Global::new(Options::default(), config, rules);
    let limiter = Limiter::start(&global);
    (limiter.clone(), StateFile::open(file, &limiter).await.unwrap())
}

/// What remains after a call.
async fn spend(limiter: &Limiter, value: impl std::fmt::Display) -> u64 {
    let descriptors = vec![format!("fixed_window={value}").parse().unwrap()];
    let call = Call { domain: "test".into(), descriptors, hits_addend: 0 };
    limiter.check(&call, Caller::default()).await.unwrap().statuses[0].reading.as_ref().unwrap().remaining
}

#[tokio::test]
async fn the_format_does_not_change() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state");
    let (limiter, state) = open(&file, 10).await;
    spend(&limiter, "a").await;
    limiter.put_adjustments(vec![serde_json::from_str(BLOCK).unwrap()]).await.unwrap();
    state.close().unwrap();
    assert_eq!(fs::read(&file).unwrap().escape_ascii().to_string(), held_bytes().escape_ascii().to_string());

    let inode = fs::metadata(&file).unwrap().ino();
    open(&file, 10).await.1.close().unwrap();
    assert_eq!(fs::metadata(&file).unwrap().ino(), inode, "nothing has changed, so nothing is written");
    assert_eq!(spend(&open(&file, 10).await.0, "a").await, 8);
}

#[tokio::test]
async fn a_full_store_comes_back_whole() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("state");
    let (limiter, state) = open(&file, 100_000).await;
    for value in 0..16_000 {
        spend(&limiter, value).await;
    }
    state.close().unwrap();
    let (limiter, _state) = open(&file, 16_000).await;
    for value in 0..16_000 {
        assert_eq!(spend(&limiter, value).await, 8, "{value}");
    }
}
