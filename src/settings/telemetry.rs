//! Logs, metrics and traces.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use tracing::Level;

use super::{
    certificates::client_tls,
    mapper::Mapper,
    persona::Persona,
    spec::{Reader, settings},
    values::{Count, Host, ListenAddress, Value, Word, pairs},
};
use crate::{
    admin::scrape,
    limit::Keyword,
    telemetry::{self, logs, statsd, traces},
};

settings! {
    LOGS = "Logs";
    /// error, warn, info or debug. debug has a line for each call, up to 1,000 a second for each thread.
    LOG_LEVEL: Word<Level> = "warn";
    /// text or json.
    LOG_FORMAT: String = "text";
    /// Log the rule and the descriptor of each refusal, up to 100 a second for each thread.
    LOG_REFUSALS: bool = "false";
}

settings! {
    METRICS = "Metrics";
    /// Serve metrics for Prometheus.
    USE_PROMETHEUS: bool = "false";
    /// Where Prometheus scrapes. /healthcheck is served there too.
    PROMETHEUS_ADDR: ListenAddress = ":9090";
    /// The path that Prometheus scrapes.
    PROMETHEUS_PATH: String = "/metrics";
    /// Give the response time in milliseconds, though its name ends in seconds. False, unless the mapper has it so.
    PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS: bool;
    /// A statsd mapper's file. Only the response time's unit is taken from it; any other difference gets a warning.
    PROMETHEUS_MAPPER_YAML: PathBuf;
    /// Send metrics to statsd. True under the name ratelimit if nothing else takes them, and otherwise false.
    USE_STATSD: bool;
    /// Send metrics to a Datadog agent, by UDP.
    USE_DOG_STATSD: bool = "false";
    /// The host of statsd or the Datadog agent.
    STATSD_HOST: Host = "localhost";
    /// The port of statsd or the Datadog agent.
    STATSD_PORT: u16 = "8125";
    /// tcp or udp, for statsd.
    STATSD_PROTOCOL: Word<statsd::Protocol> = "tcp";
    /// The time between two sends.
    STATS_FLUSH_INTERVAL: Duration = "10s";
    /// Tags for statsd and Datadog, as key:value between commas.
    EXTRA_TAGS: Tags;
    /// The tag env, for Datadog.
    DD_ENV: String;
    /// The tag service, for Datadog.
    DD_SERVICE: String;
    /// The tag version, for Datadog.
    DD_VERSION: String;
    /// The pod's UID, by which the Datadog agent adds the pod's tags.
    DD_ENTITY_ID: String;
    /// Turn the dots in a descriptor's keys and values into _ in metrics, so that each level stays one label.
    SANITIZE_DESCRIPTOR_METRIC_DOTS: bool = "false";
    /// The share of a limit beyond which hits count as near_limit.
    NEAR_LIMIT_RATIO: f64 = "0.8";
    /// Count nothing and export nothing. The dashboard's charts stay empty.
    DISABLE_STATS: bool = "false";
}

settings! {
    TRACES = "Traces";
    /// Send a span for each call by OTLP. The standard variables OTEL_EXPORTER_OTLP_HEADERS and
    /// OTEL_RESOURCE_ATTRIBUTES apply too.
    TRACING_ENABLED: bool = "false";
    /// http or grpc.
    TRACING_EXPORTER_PROTOCOL: Word<traces::Protocol> = "http";
    /// The share of calls to trace, among those that are not part of a trace already.
    TRACING_SAMPLING_RATE: f64 = "1";
    /// The spans' service.name.
    TRACING_SERVICE_NAME: String = "RateLimit";
    /// The spans' service.namespace.
    TRACING_SERVICE_NAMESPACE: String;
    /// The spans' service.instance.id. Without it, a random one.
    TRACING_SERVICE_INSTANCE_ID: String;
    /// The collector's URL. Without it, http://localhost:4318, or port 4317 for grpc.
    OTEL_EXPORTER_OTLP_ENDPOINT: Collector;
    /// The whole URL for traces, which wins over OTEL_EXPORTER_OTLP_ENDPOINT.
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: Collector;
    /// The longest that one export may take, in milliseconds.
    OTEL_EXPORTER_OTLP_TIMEOUT: Count = "10000";
    /// The CAs of a collector with an https URL.
    OTEL_EXPORTER_OTLP_CERTIFICATE: PathBuf;
    /// The client's certificate chain, in PEM.
    OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE: PathBuf;
    /// The client's private key, in PEM.
    OTEL_EXPORTER_OTLP_CLIENT_KEY: PathBuf;
}

impl Keyword for Level {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("error", Self::ERROR),
        ("warn", Self::WARN),
        ("info", Self::INFO),
        ("debug", Self::DEBUG),
        ("trace", Self::TRACE),
        ("warning", Self::WARN),
        ("fatal", Self::ERROR),
        ("panic", Self::ERROR),
    ];
}

struct Tags(BTreeMap<String, String>);

impl Value for Tags {
    const HINT: &'static str = "PAIRS";

    fn parse(text: &str) -> Result<Self, String> {
        pairs(text, ':').map(Self)
    }
}

/// May hold a login.
struct Collector(String);

impl Value for Collector {
    const HINT: &'static str = "URL";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().parse::<http::Uri>().ok().as_ref().and_then(http::Uri::scheme_str) {
            Some("http" | "https") => Ok(Self(text.trim().to_owned())),
            _ => Err("expected a URL that starts with http:// or https://".to_owned()),
        }
    }
}

pub fn logs(reader: &mut Reader) -> logs::Config {
    // envoyproxy/ratelimit takes any other word for text, so deployments may have one.
    let Word(format) = Word::parse(&reader.get(&LOG_FORMAT)).unwrap_or_else(|cause| {
        reader.warnings.push(format!("LOG_FORMAT: {cause}; writing text"));
        Word(logs::Format::Text)
    });
    logs::Config { level: reader.get(&LOG_LEVEL).0, format }
}

pub fn recording(reader: &mut Reader) -> telemetry::Config {
    telemetry::Config {
        count: !reader.get(&DISABLE_STATS),
        near_limit_ratio: reader.get(&NEAR_LIMIT_RATIO) as f32,
        naming: telemetry::Naming { replace_dots: reader.get(&SANITIZE_DESCRIPTOR_METRIC_DOTS) },
        log_refusals: reader.get(&LOG_REFUSALS),
        traces: reader.get(&TRACING_ENABLED).then(|| traces(reader)),
    }
}

pub fn prometheus(reader: &mut Reader) -> Option<scrape::Config> {
    if !reader.get(&USE_PROMETHEUS) || reader.get(&DISABLE_STATS) {
        return None;
    }
    let ListenAddress(host, port) = reader.get(&PROMETHEUS_ADDR);
    let mapper = reader.given(&PROMETHEUS_MAPPER_YAML).map(|path| Mapper::read(&path));
    let mapped_to_millis = matches!(&mapper, Some(Ok(mapper)) if mapper.has_time_in_millis());
    if let Some(Err(cause)) = mapper.map(|mapper| mapper?.compare()) {
        reader
            .warnings
            .push(format!("metrics keep their usual names, whatever PROMETHEUS_MAPPER_YAML says: {cause:#}"));
    }
    Some(scrape::Config {
        host,
        port,
        path: format!("/{}", reader.get(&PROMETHEUS_PATH).trim().trim_start_matches('/')),
        response_time_in_millis: reader.given(&PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS).unwrap_or(mapped_to_millis),
    })
}

pub fn statsd(reader: &mut Reader, persona: Persona) -> Option<statsd::Config> {
    let dog = reader.get(&USE_DOG_STATSD);
    let by_default = persona == Persona::Ratelimit && !dog && !reader.get(&USE_PROMETHEUS);
    let plain = reader.given(&USE_STATSD).unwrap_or(by_default);
    if reader.get(&DISABLE_STATS) || !(plain || dog) {
        return None;
    }
    if plain && dog {
        reader.problem("set only one of USE_STATSD and USE_DOG_STATSD, since both send to STATSD_HOST");
    }
    let interval = reader.get(&STATS_FLUSH_INTERVAL);
    if interval.is_zero() {
        reader.problem("STATS_FLUSH_INTERVAL must be more than 0");
    }
    let datadog = [
        ("dd.internal.entity_id", &DD_ENTITY_ID),
        ("env", &DD_ENV),
        ("service", &DD_SERVICE),
        ("version", &DD_VERSION),
    ];
    let datadog = datadog.into_iter().filter(|_| dog).filter_map(|(tag, setting)| Some((tag, reader.given(setting)?)));
    Some(statsd::Config {
        datadog_tags: datadog.collect(),
        host: reader.get(&STATSD_HOST).0,
        port: reader.get(&STATSD_PORT),
        protocol: if dog { statsd::Protocol::Udp } else { reader.get(&STATSD_PROTOCOL).0 },
        dog,
        tags: reader.get(&EXTRA_TAGS).0,
        interval,
    })
}

fn traces(reader: &mut Reader) -> traces::Config {
    let protocol = reader.get(&TRACING_EXPORTER_PROTOCOL).0;
    let (default, path) = match protocol {
        traces::Protocol::Http => ("http://localhost:4318", "/v1/traces"),
        traces::Protocol::Grpc => ("http://localhost:4317", ""),
    };
    let base = reader.given(&OTEL_EXPORTER_OTLP_ENDPOINT).map_or(default.to_owned(), |url| url.0);
    let endpoint = reader.given(&OTEL_EXPORTER_OTLP_TRACES_ENDPOINT).map(|url| url.0);
    let endpoint = endpoint.unwrap_or_else(|| format!("{}{path}", base.trim_end_matches('/')));
    let (cert, key) = (&OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE, &OTEL_EXPORTER_OTLP_CLIENT_KEY);
    let secure = endpoint.to_lowercase().starts_with("https:");
    let tls = secure.then(|| client_tls(reader, "traces", &OTEL_EXPORTER_OTLP_CERTIFICATE, cert, key));
    traces::Config {
        protocol,
        endpoint,
        tls,
        timeout: Duration::from_millis(reader.get(&OTEL_EXPORTER_OTLP_TIMEOUT).0),
        service_name: reader.get(&TRACING_SERVICE_NAME),
        service_namespace: reader.given(&TRACING_SERVICE_NAMESPACE),
        service_instance_id: reader.given(&TRACING_SERVICE_INSTANCE_ID),
        sampling_rate: reader.get(&TRACING_SAMPLING_RATE),
    }
}
