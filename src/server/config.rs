//! The server's settings.

use std::{num::NonZeroUsize, time::Duration};

use http::HeaderName;

use crate::{address::Address, tls};

#[derive(Clone, Debug)]
pub struct Config {
    /// `THREADS`. Without it, one for each core that the process may use.
    pub threads: Option<NonZeroUsize>,
    /// `GRPC_HOST` and `GRPC_PORT`, or `GRPC_UDS`.
    pub grpc: Address,
    /// `HOST` and `PORT`
    pub http: Address,
    /// For the gRPC listener.
    pub tls: Option<tls::ServerFiles>,
    /// `GRPC_MAX_CONNECTION_AGE`. Zero means no limit.
    pub max_connection_age: Duration,
    /// `GRPC_MAX_CONNECTION_AGE_GRACE`. Zero means no limit.
    pub max_connection_age_grace: Duration,
    /// `MAX_CONNECTIONS`, for each of the two listeners.
    pub max_connections: usize,
    /// `IDLE_TIMEOUT`: a connection with no call for this long is closed. Zero means no limit.
    pub idle_timeout: Duration,
    pub response: ResponseOptions,
    pub health: HealthConditions,
}

impl Default for Config {
    fn default() -> Self {
        let everywhere = |port| Address::Tcp { host: "0.0.0.0".to_owned(), port };
        Self {
            threads: None,
            grpc: everywhere(8081),
            http: everywhere(8080),
            tls: None,
            max_connection_age: Duration::from_hours(24),
            max_connection_age_grace: Duration::from_hours(1),
            max_connections: 10_000,
            idle_timeout: Duration::from_hours(2),
            response: ResponseOptions::default(),
            health: HealthConditions::default(),
        }
    }
}

/// What an answer carries besides its statuses.
#[derive(Clone, Debug, Default)]
pub struct ResponseOptions {
    /// Present under `LIMIT_RESPONSE_HEADERS_ENABLED`.
    pub headers: Option<HeaderNames>,
    /// Present under `LIMIT_REQUEST_HEADERS_ENABLED`.
    pub request_headers: Option<HeaderNames>,
    /// `LIMIT_PER_UNIT_HEADERS_ENABLED`
    pub per_unit_headers: bool,
    /// `RATELIMIT_HEADERS=ietf`
    pub ietf_headers: bool,
    /// `RESPONSE_DYNAMIC_METADATA`
    pub dynamic_metadata: bool,
}

/// Each must be a legal HTTP header name: see [`HeaderNames::check`]. They are sent in the letter case given.
#[derive(Clone, Debug)]
pub struct HeaderNames {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

impl HeaderNames {
    pub fn check(name: &str) -> Result<String, String> {
        HeaderName::try_from(name).map(|_| name.to_owned()).map_err(|_| "not a legal HTTP header name".to_owned())
    }
}

/// What must hold for the server to be healthy, besides that it is not shutting down and its store is not
/// misconfigured.
#[derive(Clone, Copy, Debug, Default)]
pub struct HealthConditions {
    /// `HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED`: the rules have at least one domain.
    pub rules_loaded: bool,
    /// `REDIS_HEALTH_CHECK_ACTIVE_CONNECTION`: some Redis node is connected.
    pub store_connected: bool,
    /// Under `STORE_FAILURE=error`: a script has succeeded once.
    pub store_proven: bool,
}
