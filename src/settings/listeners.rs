//! Where the server listens, and what it puts in its answers.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use super::{
    certificates::identity,
    spec::{Reader, settings},
    values::{Count, Host, Number, Value, Word},
};
use crate::{
    address::Address,
    admin,
    limit::Keyword,
    server::{self, HeaderNames, HealthConditions, ResponseOptions},
    tls,
};

settings! {
    LISTENERS = "Listeners";
    /// The address for gRPC.
    GRPC_HOST: Host = "0.0.0.0";
    /// The port for gRPC. Here as for every listener, 0 takes a free port and logs it.
    GRPC_PORT: u16 = "8081";
    /// Serve gRPC on this Unix socket, and not on a port.
    GRPC_UDS: PathBuf;
    /// The address for /healthcheck and /json.
    HOST: Host = "0.0.0.0";
    /// The port for /healthcheck and /json.
    PORT: u16 = "8080";
    /// The address for the dashboard and the admin API.
    DEBUG_HOST: Host = "127.0.0.1";
    /// The port for the dashboard and the admin API.
    DEBUG_PORT: u16 = "6070";
    /// Guards the admin port. Without it, counters, keys and changes are served on loopback only.
    ADMIN_TOKEN: Token;
    /// A second token for the admin port, which can read everything and change nothing.
    ADMIN_READ_TOKEN: Token;
    /// Threads that answer calls. Without it, one for each core of the CPU quota, or 4 at most if there is no quota.
    THREADS: Number<1, 1_024>;
    /// The most connections to each of the gRPC and HTTP listeners.
    MAX_CONNECTIONS: Count = "10000";
    /// Close a connection that has had no call for this long. 0 never does.
    IDLE_TIMEOUT: Duration = "2h";
    /// Ask a client to reconnect after about this long, so that new replicas get their share. 0 never does.
    GRPC_MAX_CONNECTION_AGE: Duration = "24h";
    /// Close the connection this long after asking. 0 never does.
    GRPC_MAX_CONNECTION_AGE_GRACE: Duration = "1h";
}

settings! {
    TLS = "TLS for gRPC";
    /// Serve gRPC over TLS. The files are read again when they change.
    GRPC_SERVER_USE_TLS: bool = "false";
    /// The server's certificate chain, in PEM.
    GRPC_SERVER_TLS_CERT: PathBuf;
    /// The server's private key, in PEM.
    GRPC_SERVER_TLS_KEY: PathBuf;
    /// Demand a client certificate from one of these CAs.
    GRPC_CLIENT_TLS_CACERT: PathBuf;
    /// A DNS name, IP address or URI that the client's certificate must have.
    GRPC_CLIENT_TLS_SAN: String;
}

settings! {
    ANSWERS = "Answers";
    /// With ietf, tell clients every limit in RateLimit-Policy and RateLimit, and add Retry-After to refusals.
    RATELIMIT_HEADERS: Word<HeaderStyle> = "none";
    /// Have Envoy add the three headers below to responses, and Retry-After to refusals.
    LIMIT_RESPONSE_HEADERS_ENABLED: bool = "false";
    /// The header for the limit.
    LIMIT_LIMIT_HEADER: Header = "RateLimit-Limit";
    /// The header for what remains.
    LIMIT_REMAINING_HEADER: Header = "RateLimit-Remaining";
    /// The header for the seconds until the reset.
    LIMIT_RESET_HEADER: Header = "RateLimit-Reset";
    /// Have Envoy add a limit and a remaining header for each unit, such as RateLimit-Limit-Minutes.
    LIMIT_PER_UNIT_HEADERS_ENABLED: bool = "false";
    /// Have Envoy add the three headers below to the requests that it passes upstream.
    LIMIT_REQUEST_HEADERS_ENABLED: bool = "false";
    /// The request's header for the limit.
    LIMIT_REQUEST_LIMIT_HEADER: Header = "RateLimit-Limit";
    /// The request's header for what remains.
    LIMIT_REQUEST_REMAINING_HEADER: Header = "RateLimit-Remaining";
    /// The request's header for the seconds until the reset.
    LIMIT_REQUEST_RESET_HEADER: Header = "RateLimit-Reset";
    /// Return the call, and the metadata of the rules that it passed, as Envoy's dynamic metadata.
    RESPONSE_DYNAMIC_METADATA: bool = "false";
}

settings! {
    HEALTH = "Health and shutdown";
    /// Fail health while the rules have no domain.
    HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED: bool = "false";
    /// Fail health while no Redis node is connected.
    REDIS_HEALTH_CHECK_ACTIVE_CONNECTION: bool = "false";
    /// Exit if Redis has not been reached this long after the start. 0 waits for ever.
    REDIS_STARTUP_MAX_ELAPSED_TIME: Duration = "0";
    /// How long to go on serving, with health failing, before a shutdown. Without it, 5s on SIGTERM and none on Ctrl-C.
    DRAIN_DELAY: Duration;
}

#[derive(Clone, Copy, PartialEq)]
enum HeaderStyle {
    None,
    Ietf,
}

impl Keyword for HeaderStyle {
    const WORDS: &'static [(&'static str, Self)] = &[("none", Self::None), ("ietf", Self::Ietf)];
}

struct Header(String);

impl Value for Header {
    const HINT: &'static str = "NAME";

    fn parse(text: &str) -> Result<Self, String> {
        HeaderNames::check(text.trim()).map(Self)
    }
}

struct Token(String);

impl Value for Token {
    const HINT: &'static str = "SECRET";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let token = text.trim();
        if token.is_empty() || !token.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
            return Err("expected printable ASCII, which is all that a browser can send in a header".to_owned());
        }
        Ok(Self(token.to_owned()))
    }
}

/// `store_proven` makes health wait for the store's first success.
pub fn server(reader: &mut Reader, store_proven: bool) -> server::Config {
    let tcp = |host, port| Address::Tcp { host: reader.get::<Host>(host).0, port: reader.get(port) };
    server::Config {
        threads: reader.given(&THREADS).and_then(|threads| NonZeroUsize::new(threads.0 as usize)),
        grpc: reader.given(&GRPC_UDS).map_or_else(|| tcp(&GRPC_HOST, &GRPC_PORT), Address::Unix),
        http: tcp(&HOST, &PORT),
        max_connection_age: reader.get(&GRPC_MAX_CONNECTION_AGE),
        max_connection_age_grace: reader.get(&GRPC_MAX_CONNECTION_AGE_GRACE),
        max_connections: reader.get(&MAX_CONNECTIONS).0 as usize,
        idle_timeout: reader.get(&IDLE_TIMEOUT),
        response: ResponseOptions {
            headers: reader.get(&LIMIT_RESPONSE_HEADERS_ENABLED).then(|| HeaderNames {
                limit: reader.get(&LIMIT_LIMIT_HEADER).0,
                remaining: reader.get(&LIMIT_REMAINING_HEADER).0,
                reset: reader.get(&LIMIT_RESET_HEADER).0,
            }),
            request_headers: reader.get(&LIMIT_REQUEST_HEADERS_ENABLED).then(|| HeaderNames {
                limit: reader.get(&LIMIT_REQUEST_LIMIT_HEADER).0,
                remaining: reader.get(&LIMIT_REQUEST_REMAINING_HEADER).0,
                reset: reader.get(&LIMIT_REQUEST_RESET_HEADER).0,
            }),
            ietf_headers: reader.get(&RATELIMIT_HEADERS).0 == HeaderStyle::Ietf,
            per_unit_headers: reader.get(&LIMIT_PER_UNIT_HEADERS_ENABLED),
            dynamic_metadata: reader.get(&RESPONSE_DYNAMIC_METADATA),
        },
        health: HealthConditions {
            rules_loaded: reader.get(&HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED),
            store_connected: reader.get(&REDIS_HEALTH_CHECK_ACTIVE_CONNECTION),
            store_proven,
        },
        tls: server_tls(reader),
    }
}

fn server_tls(reader: &mut Reader) -> Option<tls::ServerFiles> {
    if !reader.get(&GRPC_SERVER_USE_TLS) {
        if reader.has(&GRPC_SERVER_TLS_CERT.spec) || reader.has(&GRPC_CLIENT_TLS_CACERT.spec) {
            reader.warnings.push("gRPC has certificates but no TLS, because GRPC_SERVER_USE_TLS is not true".into());
        }
        return None;
    }
    if !reader.has(&GRPC_SERVER_TLS_CERT.spec) && !reader.has(&GRPC_SERVER_TLS_KEY.spec) {
        reader.problem("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY");
    }
    let files = tls::ServerFiles {
        identity: identity(reader, &GRPC_SERVER_TLS_CERT, &GRPC_SERVER_TLS_KEY)?,
        client_ca: reader.given(&GRPC_CLIENT_TLS_CACERT),
        client_san: reader.given(&GRPC_CLIENT_TLS_SAN),
    };
    if let Err(error) = files.load() {
        reader.problem(format!("GRPC_SERVER_USE_TLS: {error:#}"));
    }
    Some(files)
}

pub fn admin(reader: &mut Reader) -> admin::Config {
    let [token, read_token] = [&ADMIN_TOKEN, &ADMIN_READ_TOKEN].map(|it| reader.given(it).map(|token| token.0));
    if token.is_some() && token == read_token {
        reader.problem("ADMIN_READ_TOKEN is the same as ADMIN_TOKEN");
    }
    admin::Config { host: reader.get(&DEBUG_HOST).0, port: reader.get(&DEBUG_PORT), token, read_token }
}

/// When the process ends.
pub struct Lifecycle {
    /// `None` leaves it to the kind of signal.
    pub drain_delay: Option<Duration>,
    /// Give up if Redis has not been reached by then.
    pub store_deadline: Option<Duration>,
}

pub fn lifecycle(reader: &Reader) -> Lifecycle {
    Lifecycle {
        drain_delay: reader.given(&DRAIN_DELAY),
        store_deadline: Some(reader.get(&REDIS_STARTUP_MAX_ELAPSED_TIME)).filter(|time| !time.is_zero()),
    }
}
