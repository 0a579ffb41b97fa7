//! Who may use the admin port. The guard's unit tests have the full tables of names and origins.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{RULES, TOKEN, start};
use crate::support::{PATIENCE, Server, delete, get};

const COUNTER: &str = "/api/counter?domain=test&descriptor=customer=secret";
const OPEN: [&str; 5] = ["/rlconfig", "/stats", "/api/status", "/api/rules", "/api/explain?domain=test&descriptor=a=b"];
const GUARDED: [&str; 3] = ["/api/refused", "/api/counters", COUNTER];

async fn with_a_refused_customer(variables: &[(&str, &str)]) -> Server {
    let server = start(Server::with_rules(RULES).envs(variables)).await;
    assert_eq!(server.client().passes("customer=secret", 4).await, 3);
    server
}

/// Asserts that `paths` and a reset are all refused in this way, and that the counter is untouched.
async fn assert_refused(server: &Server, paths: &[&str], headers: &[(&str, &str)], status: u16, cause: &str) {
    let mut replies = vec![delete(&server.admin_url(COUNTER), headers).await.unwrap()];
    for path in paths {
        replies.push(get(&server.admin_url(path), headers).await.unwrap());
    }
    for reply in replies {
        assert!(reply.status == status && reply.body.contains(cause), "{headers:?}: {reply:?}");
    }
    assert_eq!(server.client().remaining("customer=secret").await, 0);
}

async fn assert_open_without_callers_values(server: &Server) {
    for path in OPEN {
        let reply = get(&server.admin_url(path), &[]).await.unwrap();
        assert!(reply.status == 200 && !reply.body.contains("secret"), "{path}: {reply:?}");
    }
}

#[tokio::test]
async fn off_loopback_without_a_token_counters_are_closed_even_to_a_local_peer() {
    let server = with_a_refused_customer(&[("DEBUG_HOST", "0.0.0.0")]).await;
    assert_open_without_callers_values(&server).await;
    assert_refused(&server, &["/api/fleet"], &[], 403, "the server has no ADMIN_TOKEN").await;
    for headers in [&[][..], &[("authorization", "Bearer ")]] {
        assert_refused(&server, &GUARDED, headers, 403, "the server has no ADMIN_TOKEN").await;
    }
}

#[tokio::test]
async fn everything_but_the_page_needs_the_token_and_it_is_never_logged() {
    let server = with_a_refused_customer(&[("ADMIN_TOKEN", TOKEN), ("LOG_LEVEL", "debug")]).await;
    let all = [&OPEN[..], &GUARDED, &["/nothing"]].concat();
    assert_eq!(get(&server.admin_url("/js/main.js"), &[]).await.unwrap().status, 200);
    assert_refused(&server, &all, &[], 401, "needs the server's ADMIN_TOKEN").await;
    assert_refused(&server, &all, &[("authorization", "Bearer open")], 401, "is not the server's").await;

    let bearer = [("authorization", &*format!("Bearer {TOKEN}"))];
    for path in GUARDED.into_iter().chain(["/stats"]) {
        assert!(get(&server.admin_url(path), &bearer).await.unwrap().body.contains("secret"), "{path}");
    }
    assert_eq!(delete(&server.admin_url(COUNTER), &bearer).await.unwrap().status, 200);
    server.wait_for_log("a counter was reset").await;
    assert_eq!(server.logged(TOKEN), 0);
}

#[tokio::test]
async fn another_site_gets_nothing_but_a_forwarded_port_works() {
    let server = with_a_refused_customer(&[]).await;
    let all = [&OPEN[..], &GUARDED].concat();
    assert_refused(&server, &all, &[("origin", "http://site.test")], 403, "another origin").await;
    assert_refused(&server, &all, &[("sec-fetch-site", "cross-site")], 403, "another origin").await;
    assert_refused(&server, &all, &[("host", "site.test:6070")], 403, "use localhost or an IP address").await;

    let forwarded = [("host", "localhost:16070"), ("origin", "http://localhost:16070")];
    assert_eq!(delete(&server.admin_url(COUNTER), &forwarded).await.unwrap().status, 200);
}

#[tokio::test]
async fn every_answer_forbids_framing_sniffing_and_foreign_content() {
    let server = start(Server::with_rules(RULES)).await;
    for path in ["/", "/js/main.js", "/stats", "/api/status", "/api/counter", "/nothing"] {
        let reply = get(&server.admin_url(path), &[("accept", "text/html")]).await.unwrap();
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{path}");
        assert!(!policy.contains("unsafe"));
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(reply.header("access-control-allow-origin"), None);
    }
}

#[tokio::test]
async fn an_endless_body_or_head_ends_its_connection() {
    let server = start(Server::with_rules(RULES)).await;
    for opening in [
        "DELETE /api/counter HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99999999999\r\n\r\n",
        "GET /api/status HTTP/1.1\r\nhost: localhost\r\nfiller: ",
    ] {
        let mut stream = TcpStream::connect(("127.0.0.1", server.ports.admin)).await.unwrap();
        stream.write_all(opening.as_bytes()).await.unwrap();
        // More than the kernel's buffers hold, so it can all be sent only if the server takes it.
        let mut filler = tokio::io::repeat(b'x').take(256 << 20);
        assert!(timeout(PATIENCE, tokio::io::copy(&mut filler, &mut stream)).await.unwrap().is_err());
    }
    assert_eq!(get(&server.admin_url("/api/status"), &[]).await.unwrap().status, 200);
}

#[tokio::test]
async fn idle_connections_keep_out_neither_an_operator_nor_a_probe() {
    let server = start(Server::with_rules(RULES)).await;
    for (port, path) in [(server.ports.admin, "/api/status"), (server.ports.metrics, "/healthcheck")] {
        let mut idle = Vec::new();
        for _ in 0..256 {
            idle.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        }
        assert_eq!(get(&format!("http://127.0.0.1:{port}{path}"), &[]).await.unwrap().status, 200);
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest made way");
        idle[255].write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        assert_eq!(idle[255].read_u8().await.unwrap(), b'H', "the others did not have to age first");
    }
}
