//! Where the server listens, on how many threads, and how long it keeps a connection.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};
use tonic::Code;

use super::{
    BUCKETS,
    wire::{Event, Wire},
};
use crate::support::{Client, PATIENCE, Server, get};

const POLITE: Event = Event::GoAway { error: 0 };

#[tokio::test]
async fn either_wildcard_host_serves_both_families() {
    for host in ["::", "0.0.0.0"] {
        let server = Server::with_rules(BUCKETS).env("HOST", host).env("GRPC_HOST", host).start().await;
        for loopback in ["127.0.0.1", "[::1]"] {
            let health = get(&format!("http://{loopback}:{}/healthcheck", server.ports.http), &[]).await;
            assert_eq!(health.unwrap().status, 200);
            assert_eq!(Client::new(&format!("{loopback}:{}", server.ports.grpc)).passes("user=a", 1).await, 1);
        }
    }
}

#[tokio::test]
async fn a_port_in_use_ends_the_start_with_its_address() {
    let first = Server::with_rules(BUCKETS).start().await;
    let second = Server::with_rules(BUCKETS).env("GRPC_PORT", first.ports.grpc.to_string()).spawn();
    assert!(!second.exited().await.success());
    assert_eq!(second.logged(&format!("cannot listen on {}", first.grpc_address())), 1);
}

#[tokio::test]
async fn a_unix_socket_replaces_only_a_dead_one_and_is_removed_at_exit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grpc.sock");
    let on_socket = || Server::with_rules(BUCKETS).env("GRPC_UDS", &path);
    let passes = async || Client::new(&format!("unix://{}", path.display())).passes("user=a", 4).await;

    let mut server = on_socket().start().await;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    assert!(!on_socket().spawn().exited().await.success());
    assert_eq!(passes().await, 3);

    server.restart().await;
    assert_eq!(passes().await, 3);
    assert!(server.terminate().await.success());
    assert!(!path.exists());

    fs::write(&path, "mine").unwrap();
    assert!(!on_socket().spawn().exited().await.success());
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
}

#[tokio::test]
async fn connections_are_dealt_out_evenly_to_as_many_threads_as_asked() {
    let server = Server::with_rules(BUCKETS).env("THREADS", "3").start().await;
    let mut wires = Vec::new();
    for _ in 0..9 {
        wires.push(Wire::connect(&server.grpc_address()).await);
    }
    // Each worker has an epoll instance, which lists the sockets that it watches by their inode, in hex.
    let process = format!("/proc/{}", server.pid());
    let sockets = fs::read_to_string(format!("{process}/net/tcp")).unwrap();
    let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let open = rows.filter(|row| row[1].ends_with(&format!(":{:04X}", server.ports.grpc)) && row[3] == "01");
    let inodes: Vec<_> = open.map(|row| format!("ino:{:x} ", row[9].parse::<u64>().unwrap())).collect();
    let files = fs::read_dir(format!("{process}/fdinfo")).unwrap();
    let infos = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
    let watched = infos.map(|info| inodes.iter().filter(|inode| info.contains(*inode)).collect::<Vec<_>>());
    let shares: BTreeSet<_> = watched.filter(|share| !share.is_empty()).collect();
    assert_eq!(shares.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3, 3]);
}

#[tokio::test]
async fn an_old_connection_gets_goaway_and_finishes_its_calls() {
    let server = Server::with_rules(BUCKETS).env("GRPC_MAX_CONNECTION_AGE", "1s").start().await;
    let mut wire = Wire::dial(&server.grpc_address()).await;
    let stream = wire.open();
    assert_eq!([wire.next().await, wire.next().await], [POLITE, POLITE]);
    wire.finish(stream, "user=a");
    assert_eq!(wire.until_closed().await, [Event::Ended(Code::Ok)]);
}

#[tokio::test]
async fn a_client_moves_to_new_connections_without_a_failed_call() {
    let server = Server::with_rules(BUCKETS).env("GRPC_MAX_CONNECTION_AGE", "300ms").start().await;
    // The second call is held for a second, which is longer than its connection's age.
    assert_eq!(server.client().passes("queue=a", 3).await, 3);
}

#[tokio::test]
async fn after_the_grace_an_old_connection_is_closed_with_its_calls() {
    let variables = [("GRPC_MAX_CONNECTION_AGE", "500ms"), ("GRPC_MAX_CONNECTION_AGE_GRACE", "100ms")];
    let server = Server::with_rules(BUCKETS).envs(&variables).start().await;
    let mut wire = Wire::dial(&server.grpc_address()).await;
    wire.open();
    let events = wire.until_closed().await;
    assert!(!events.is_empty() && events.iter().all(|event| *event == POLITE), "{events:?}");
}

#[tokio::test]
async fn idle_connections_are_closed_and_one_that_waits_for_an_answer_is_not() {
    let server = Server::with_rules(BUCKETS).env("IDLE_TIMEOUT", "400ms").start().await;
    let mut wire = Wire::dial(&server.grpc_address()).await;
    wire.call("queue=a");
    wire.call("queue=a");
    assert_eq!(wire.until_closed().await[..3], [Event::Ended(Code::Ok), Event::Ended(Code::Ok), POLITE]);

    let mut silent = TcpStream::connect(("127.0.0.1", server.ports.http)).await.unwrap();
    assert_eq!(timeout(PATIENCE, silent.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn peers_that_never_speak_or_never_finish_a_request_are_dropped() {
    let server = Server::with_rules(BUCKETS).start().await;
    let silent = [server.ports.grpc, server.ports.http].map(|port| TcpStream::connect(("127.0.0.1", port)));
    let silent = futures_util::future::try_join_all(silent).await.unwrap();
    let mut wire = Wire::connect(&server.grpc_address()).await;
    wire.open();
    assert_eq!(wire.next().await, Event::Ended(Code::DeadlineExceeded));
    for mut socket in silent {
        timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}
