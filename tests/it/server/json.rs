//! `POST /json`

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::BUCKETS;
use crate::support::{Reply, Server, free_port, get, post};

const CALL: &str = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;

async fn call(server: &Server, body: impl Into<Vec<u8>>) -> Reply {
    post(&server.http_url("/json"), &[], body).await.unwrap()
}

/// Sends bytes, closes the sending side as `nc` does, and returns the reply.
async fn exchange(server: &Server, request: &[u8]) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", server.ports.http)).await.unwrap();
    // The server may answer and close before it has read everything.
    let _ = socket.write_all(request).await;
    let _ = socket.shutdown().await;
    let mut reply = String::new();
    let _ = socket.read_to_string(&mut reply).await;
    reply
}

#[tokio::test]
async fn answers_200_then_429_from_the_counters_that_grpc_uses() {
    let server = Server::with_rules(BUCKETS).start().await;
    let reply = call(&server, CALL).await;
    assert_eq!((reply.status, reply.header("content-type")), (200, Some("application/json")));
    assert_eq!(
        serde_json::from_str::<Value>(&reply.body).unwrap(),
        json!({"overallCode": "OK", "statuses": [{
            "code": "OK",
            "currentLimit": {"requestsPerUnit": 3, "unit": "DAY"},
            "limitRemaining": 2,
            "durationUntilReset": "28800s",
        }]})
    );
    assert_eq!(call(&server, format!("\u{feff}{CALL}\r\n")).await.status, 200);
    assert_eq!(server.client().passes("user=a", 2).await, 1);

    let reply = call(&server, CALL).await;
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    assert_eq!((reply.status, &body["overallCode"]), (429, &json!("OVER_LIMIT")));
    assert_eq!(body["statuses"][0]["durationUntilReset"], format!("{}s", reply.header("retry-after").unwrap()));
}

#[tokio::test]
async fn a_bad_request_gets_its_cause_and_charges_nothing() {
    let server = Server::with_rules(BUCKETS).start().await;
    let many = |part: &str, times| CALL.replacen(part, &format!("{part}{}", "{},".repeat(times)), 1);
    for (body, status, cause) in [
        (String::new(), 400, "EOF"),
        (CALL.replace("descriptors", "descriptor"), 400, "unknown field `descriptor`"),
        (CALL.replace("\"a\"", "7"), 400, "expected a string"),
        (CALL.replace("test", ""), 400, "domain is empty"),
        (r#"{"domain": "test"}"#.to_owned(), 400, "no descriptors"),
        ("[".repeat(100_000), 400, "RateLimitRequest"),
        (many("\"descriptors\": [", 1_024), 413, "1025 descriptors"),
        (many("\"descriptors\": [", 50_000), 413, "50001 descriptors"),
        (many("\"entries\": [", 16_384), 413, "16384 entries"),
    ] {
        let reply = call(&server, body).await;
        assert!(reply.status == status && reply.body.contains(cause), "{cause}: {reply:?}");
    }
    assert_eq!(get(&server.http_url("/json"), &[]).await.unwrap().status, 400);
    assert_eq!(get(&server.http_url("/other"), &[]).await.unwrap().status, 404);
    assert_eq!(server.client().remaining("user=a").await, 3);
}

#[tokio::test]
async fn a_body_may_be_chunked_but_not_larger_than_a_mebibyte() {
    let server = Server::with_rules(BUCKETS).start().await;
    let head = "POST /json HTTP/1.1\r\nHost: localhost\r\n";
    let chunked = |padding: usize| {
        let (spaces, length) = (" ".repeat(padding), CALL.len());
        format!("{head}Transfer-Encoding: chunked\r\n\r\n{length:x}\r\n{CALL}\r\n{padding:x}\r\n{spaces}\r\n0\r\n\r\n")
    };
    for (request, status) in [
        (chunked((1 << 20) - CALL.len()), "200"),
        (chunked((1 << 20) - CALL.len() + 1), "413"),
        (format!("{head}Content-Length: 1000000000000\r\n\r\n"), "413"),
    ] {
        assert_eq!(exchange(&server, request.as_bytes()).await.split(' ').nth(1), Some(status));
    }
    assert_eq!(server.client().remaining("user=a").await, 2);
}

#[tokio::test]
async fn a_store_that_fails_gives_503() {
    let server = Server::with_rules(BUCKETS).env("REDIS_URL", format!("127.0.0.1:{}", free_port())).spawn();
    server.wait_until_listening().await;
    let reply = call(&server, CALL).await;
    assert!(reply.status == 503 && reply.body.contains("the store failed"), "{reply:?}");
    assert_eq!(server.client().try_call("user=a").await.unwrap_err().code(), tonic::Code::Unavailable);
}
