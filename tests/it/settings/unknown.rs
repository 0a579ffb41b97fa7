//! Variables and arguments that the server does not know.

use super::output;
use crate::support::{RULES, Redis, Server};

#[tokio::test]
async fn a_variable_that_looks_like_the_references_is_named_but_its_value_is_not() {
    let unknown = [
        ("REDIS_GCP_IAM_AUTH", "hunter2"),
        ("USE_LUNAR_MONTH", "hunter2"),
        ("LIMIT_POLICY_HEADER", "hunter2"),
        ("REDIS_PORT", "6379"),
        ("REDIS_TLS_CA_CERT", "hunter2"),
        ("MERGE_DOMAIN_CONFIGS", "hunter2"),
        ("SHADOWMODE", "hunter2"),
    ];
    let server = Server::with_rules(RULES).envs(&unknown).start().await;
    for (name, _) in unknown {
        server.wait_for_log(&format!("{name} is ignored")).await;
    }
    for meant in ["REDIS_TLS_CACERT", "MERGE_DOMAIN_CONFIG", "SHADOW_MODE"] {
        assert_eq!(server.logged(&format!("Did you mean {meant}?")), 1, "{}", server.log());
    }
    assert_eq!((server.logged("Did you mean"), server.logged("hunter2")), (3, 0));
}

#[tokio::test]
async fn what_a_platform_sets_draws_no_warning() {
    let mut server = Server::with_rules(RULES);
    for service in ["REDIS", "REDIS_MASTER", "RATELIMIT", "PROMETHEUS_SERVER", "STATSD_EXPORTER", "KUBERNETES"] {
        for (ending, value) in [
            ("SERVICE_HOST", "127.0.0.1"),
            ("SERVICE_PORT", "1"),
            ("SERVICE_PORT_TCP_REDIS", "1"),
            ("PORT", "tcp://127.0.0.1:1"),
            ("PORT_1_TCP", "tcp://127.0.0.1:1"),
            ("PORT_1_TCP_PROTO", "tcp"),
            ("PORT_1_UDP_PORT", "1"),
            ("PORT_1_TCP_ADDR", "127.0.0.1"),
        ] {
            server = server.env(&format!("{service}_{ending}"), value);
        }
    }
    let others = "HOME HOSTNAME PATH USER POD_NAME GOMAXPROCS AWS_REGION OTEL_SERVICE_NAME GRPC_SERVER_TLS_CA_CERT";
    let server = others.split(' ').fold(server, |server, name| server.env(name, "x")).start().await;
    server.terminate().await;
    assert_eq!(server.logged("ignored"), 0, "{}", server.log());
}

#[tokio::test]
async fn under_the_name_ratelimit_an_unknown_argument_is_a_warning() {
    let redis = Redis::start().await;
    let server = Server::named_ratelimit().rules(RULES).redis(&redis).args(&[
        "--quotaRateLimitServiceAddr=envoy-ai-gateway-ratelimit.envoy-gateway-system",
        "--password",
        "hunter2",
        "--cache-key-prefix",
        "flag:",
        "-http=hunter2",
        "stray",
        "--admin-token",
        "-hunter2",
        "--shadow-mode",
        "--verbose",
    ]);
    let server = server.start().await;
    assert_eq!(server.client().passes("user=a", 5).await, 5);
    assert!(!redis.keys("flag:*user*").is_empty());
    server.terminate().await;
    for name in ["--quotaRateLimitServiceAddr", "--password", "-http", "stray", "--verbose"] {
        assert_eq!(server.logged(&format!("the argument \"{name}\" is ignored")), 1, "{}", server.log());
    }
    assert_eq!((server.logged("the argument"), server.logged("hunter2")), (5, 0));
}

#[tokio::test]
async fn an_unknown_argument_is_still_a_mistake_for_a_command_and_under_the_name_sluicegate() {
    let (success, text) = output(&["--verbose"], &[]);
    assert!(!success && text.contains("unexpected argument"), "{text}");
    for (args, code, expected) in
        [(&["check", "--verbose"][..], 2, "unexpected argument"), (&["-x", "--version"], 0, "sluicegate ")]
    {
        let server = Server::named_ratelimit().args(args).spawn();
        assert_eq!((server.exited().await.code(), server.logged(expected) > 0), (Some(code), true), "{}", server.log());
    }
}
