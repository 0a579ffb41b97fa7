//! A real Envoy, with an upstream that records when requests reach it.

use std::{fmt::Display, fs, ops::Deref, process::Command, sync::Arc, time::Instant};

use axum::{Router, http::HeaderMap};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Process, Reply, free_port, get, tool};

/// Derefs to its [`Process`].
pub struct Envoy {
    process: Process,
    pub port: u16,
    arrivals: Arc<Mutex<Vec<Instant>>>,
    _upstream: AbortOnDropHandle<std::io::Result<()>>,
    _folder: TempDir,
}

impl Envoy {
    /// Where [`Envoy::config`] has the rate-limit filter's settings, for `Value::pointer_mut`.
    pub const FILTER: &str =
        "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config/http_filters/0/typed_config";
    /// Where it has the rate-limit service's cluster.
    pub const SERVICE: &str = "/static_resources/clusters/0";

    /// A proxy that asks the service on `grpc_port` about each request, in the domain `test`, and answers 500 if that
    /// fails. `rate_limits` is the route's list in YAML, such as
    /// `[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]`.
    pub fn config(grpc_port: u16, rate_limits: &str) -> Value {
        let rate_limits: Value = yaml_serde::from_str(rate_limits).unwrap();
        let of_type = |name: &str| format!("type.googleapis.com/envoy.extensions.{name}");
        let mut service = Self::cluster("ratelimit", &[json!(grpc_port)]);
        service["typed_extension_protocol_options"] = json!({"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
            "@type": of_type("upstreams.http.v3.HttpProtocolOptions"),
            "explicit_http_config": {"http2_protocol_options": {}},
        }});
        let filter = json!({
            "@type": of_type("filters.http.ratelimit.v3.RateLimit"),
            "domain": "test",
            "timeout": "20s",
            "failure_mode_deny": true,
            "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
            "rate_limit_service": {
                "transport_api_version": "V3",
                "grpc_service": {"envoy_grpc": {"cluster_name": "ratelimit"}},
            },
        });
        let route = json!({
            "match": {"prefix": "/"},
            "route": {"cluster": "upstream"},
            "typed_per_filter_config": {"ratelimit": {
                "@type": of_type("filters.http.ratelimit.v3.RateLimitPerRoute"),
                "rate_limits": rate_limits,
            }},
        });
        let manager = json!({
            "@type": of_type("filters.network.http_connection_manager.v3.HttpConnectionManager"),
            "stat_prefix": "test",
            "use_remote_address": true,
            "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
            "http_filters": [
                {"name": "ratelimit", "typed_config": filter},
                {"name": "router", "typed_config": {"@type": of_type("filters.http.router.v3.Router")}},
            ],
        });
        Self::bootstrap(manager, &[service, Self::cluster("upstream", &[json!("$UPSTREAM_PORT")])])
    }

    /// One listener on `$PORT`, with one network filter.
    pub fn bootstrap(filter: Value, clusters: &[Value]) -> Value {
        let chain = json!({"filters": [{"name": "filter", "typed_config": filter}]});
        let listener = json!({"address": loopback(&json!("$PORT")), "filter_chains": [chain]});
        json!({"static_resources": {"listeners": [listener], "clusters": clusters}})
    }

    pub fn cluster(name: &str, ports: &[Value]) -> Value {
        let hosts: Vec<_> = ports.iter().map(|port| json!({"endpoint": {"address": loopback(port)}})).collect();
        json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": hosts}]}})
    }

    /// Runs a configuration in YAML or JSON, which must listen on `$PORT`. On `$UPSTREAM_PORT` an upstream answers
    /// 200, with the request's `x-` headers as its own.
    pub async fn start(config: impl Display) -> Self {
        let arrivals = Arc::<Mutex<Vec<Instant>>>::default();
        let record = Arc::clone(&arrivals);
        let upstream = Router::new().fallback(async move |headers: HeaderMap| {
            record.lock().push(Instant::now());
            let echoed = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
            echoed.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>()
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream_port = listener.local_addr().unwrap().port().to_string();
        let _upstream = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, upstream).into_future()));

        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = config.to_string().replace("$PORT", &port.to_string()).replace("$UPSTREAM_PORT", &upstream_port);
        fs::write(folder.path().join("envoy.yaml"), config).unwrap();
        let mut command = Command::new(tool("envoy"));
        command.current_dir(&folder).args(["-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart"]);
        let process = Process::spawn(command);
        process.wait_until("Envoy to listen", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        Self { process, port, arrivals, _upstream, _folder: folder }
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        get(&format!("http://127.0.0.1:{}{path}", self.port), headers).await.unwrap()
    }

    /// When each request reached the upstream.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.arrivals.lock().clone()
    }
}

impl Deref for Envoy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn loopback(port: &Value) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": port}})
}
