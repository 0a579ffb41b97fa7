//! `GET /check`

use super::BUCKETS;
use crate::support::{Reply, Server, get};

async fn check(server: &Server, query: &str, headers: &[(&str, &str)]) -> Reply {
    get(&server.http_url(&format!("/check?{query}")), headers).await.unwrap()
}

#[tokio::test]
async fn answers_200_then_429_from_the_counters_that_grpc_uses() {
    let server = Server::with_rules(BUCKETS).start().await;
    let (query, ada) = ("domain=test&d=user=%7Bx_user%7D", [("X-User", "ada")]);
    assert_eq!(server.client().passes("user=ada", 2).await, 2);
    let passed = check(&server, query, &ada).await;
    assert_eq!((passed.status, &*passed.body, passed.header("retry-after")), (200, "", None));
    let refused = check(&server, query, &ada).await;
    assert_eq!((refused.status, &*refused.body, refused.header("retry-after").is_some()), (429, "", true));
    assert_eq!(check(&server, &format!("{query}&refuse_with=403"), &ada).await.status, 403);
    for absent in [("X-Other", "ada"), ("X_User", "ada"), ("X-User", "")] {
        assert_eq!(check(&server, query, &[absent]).await.status, 200);
    }
    assert_eq!(server.client().remaining("user=").await, 3);
}

#[tokio::test]
async fn blanks_are_filled_from_what_the_proxy_says() {
    let server = Server::with_rules(BUCKETS).start().await;
    let headers = [
        ("x-forwarded-for", "10.0.0.1, 10.0.0.2"),
        ("x-forwarded-for", "10.0.0.3:99, [2001:DB8::0:1]:80"),
        ("x-forwarded-method", "PUT"),
        ("x-forwarded-host", "API.test:443"),
        ("x-forwarded-uri", "/a/../%62?c"),
        ("user", "x,y={host}"),
        ("remote_address", "claimed"),
        ("url-path", "claimed"),
        ("method", "claimed"),
    ];
    for (descriptor, counted) in [
        ("user=%7Bremote_address%7D", "user=2001:db8::1"),
        ("user=%7Bremote_address%7D&trusted_hops=1", "user=10.0.0.3"),
        ("user=%7Bremote_address%7D&trusted_hops=9", "user=10.0.0.1"),
        ("user=%7Bmethod%7D+%7Bhost%7D%7Burl_path%7D", "user=PUT api.test/b"),
        ("user=%7Bpath%7D", "user=/a/../%2562?c"),
        ("user", "user=x%2Cy={host}"),
    ] {
        assert_eq!(check(&server, &format!("domain=test&d={descriptor}"), &headers).await.status, 200);
        assert_eq!(server.client().remaining(counted).await, 2, "{descriptor}");
    }
}

#[tokio::test]
async fn a_bad_query_or_an_ambiguous_request_gets_its_cause_and_charges_nothing() {
    let server = Server::with_rules(BUCKETS).start().await;
    let large = "a".repeat(20_000);
    let headers = [("twice", "a"), ("twice", "b"), ("large", &large)];
    for (more, status, cause) in [
        ("&domain=other", 400, "domain is given twice"),
        ("&refuse_with=200", 400, "from 400 to 599"),
        ("&trusted_hops=-1", 400, "not a number"),
        ("&hits=2", 400, "\"hits\" is not"),
        ("&d=a=%7Bb", 400, "not closed"),
        ("&d=a=%7Bb+c%7D", 400, "not a header's name"),
        ("&d=remote_address", 400, "sent no x-forwarded-for"),
        ("&d=url_path", 400, "sent no x-forwarded-uri"),
        ("&d=twice", 400, "more than one twice"),
        (&"&d=a".repeat(1_024), 400, "4096 bytes"),
        (&"&d=large".repeat(60), 413, "1048576 bytes"),
    ] {
        let reply = check(&server, &format!("domain=test&d=user=a{more}"), &headers).await;
        assert!(reply.status == status && reply.body.contains(cause), "{cause}: {reply:?}");
    }
    for query in ["", "domain=test", "d=user=a", "domain=&d=user=a"] {
        assert!(check(&server, query, &[]).await.body.contains("needs a domain and a d"), "{query}");
    }
    assert_eq!(server.client().remaining("user=a").await, 3);
}
