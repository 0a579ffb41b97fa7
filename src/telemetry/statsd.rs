//! Sends the counters to statsd or DogStatsD.

use std::{
    collections::BTreeMap,
    fmt::Write,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, UdpSocket, lookup_host},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    collector::Telemetry,
    dotted::{rule_counters, service_counters},
    latency::Latency,
    stats::Stats,
};
use crate::{background::giving_way, limit::Keyword};

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";

/// The most bytes in a datagram, so that it fits an Ethernet frame.
const MAX_DATAGRAM: usize = 1_432;

/// The datagrams sent between two pauses, so that a large flush does not overrun the receiver's buffer.
const BURST: usize = 16;

/// The longest that a flush may take, and the last one, which holds up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Config {
    pub host: String,
    pub port: u16,
    pub protocol: Protocol,
    /// Writes tags as DogStatsD does, and not into the name.
    pub dog: bool,
    pub tags: BTreeMap<String, String>,
    /// From the `DD_*` variables, for DogStatsD. Their values keep their dots and colons.
    pub datadog_tags: Vec<(&'static str, String)>,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Keyword for Protocol {
    const WORDS: &'static [(&'static str, Self)] = &[("tcp", Self::Tcp), ("udp", Self::Udp)];
}

/// Sends what is new at each interval, and once more when `stop` is cancelled.
pub async fn send(telemetry: Arc<Telemetry>, config: Config, stop: CancellationToken) {
    let out_of_time = async {
        stop.cancelled().await;
        sleep(LAST_FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        () = Sender::new(config).run(&telemetry, &stop) => {}
        () = out_of_time => {}
    }
}

struct Sender {
    config: Config,
    /// The tags, as they follow a name and as they end a line. One of the two is empty.
    after_name: String,
    after_line: String,
    link: Option<Link>,
    sent: HashMap<String, u64>,
    sent_latency: Latency,
}

enum Link {
    Tcp(TcpStream),
    Udp(UdpSocket, SocketAddr),
}

impl Sender {
    fn new(config: Config) -> Self {
        let tags = config.tags.iter().map(|(key, value)| (&**key, value.replace(['.', ':', '|'], "_")));
        let datadog = config.datadog_tags.iter().map(|(key, value)| (*key, value.replace([',', '|', '\n'], "_")));
        let (mut after_name, mut after_line) = (String::new(), String::new());
        for (i, (key, value)) in datadog.chain(tags).enumerate() {
            let _ = match (config.dog, i) {
                (false, _) => write!(after_name, ".__{key}={value}"),
                (true, 0) => write!(after_line, "|#{key}:{value}"),
                (true, _) => write!(after_line, ",{key}:{value}"),
            };
        }
        Self { config, after_name, after_line, link: None, sent: HashMap::default(), sent_latency: Latency::default() }
    }

    async fn run(mut self, telemetry: &Telemetry, stop: &CancellationToken) {
        let (mut failing, mut last) = (false, false);
        while !last {
            last = stop.run_until_cancelled(sleep(self.config.interval)).await.is_none();
            let result = timeout(FLUSH_TIMEOUT, self.flush(telemetry)).await.unwrap_or_else(|late| Err(late.into()));
            let Config { host, port, .. } = &self.config;
            match &result {
                Err(error) if !failing => warn!("cannot send to statsd at {host}:{port}: {error}"),
                Ok(()) if failing => warn!("statsd at {host}:{port} is reachable again"),
                _ => {}
            }
            failing = result.is_err();
        }
    }

    /// While statsd cannot be reached, the counts wait.
    async fn flush(&mut self, telemetry: &Telemetry) -> io::Result<()> {
        let mut link = match self.link.take() {
            Some(link) if link.is_open() => link,
            _ => Link::open(&self.config).await?,
        };
        let lines = self.lines(&mut telemetry.collect());
        link.send(&lines).await?;
        self.link = Some(link);
        Ok(())
    }

    fn lines(&mut self, stats: &mut Stats) -> String {
        let Self { after_name, after_line, sent, sent_latency, .. } = self;
        let mut lines = String::new();
        let mut count = |name: &str, new: u64| {
            if new > 0 {
                let _ = writeln!(lines, "{name}{after_name}:{new}|c{after_line}");
            }
        };
        for (name, total) in service_counters(stats, true) {
            count(&name, total - sent.insert(name.clone(), total).unwrap_or(0));
        }
        let naming = stats.naming;
        for (key, hits) in giving_way(stats.take_unsent()) {
            rule_counters(&naming.dotted(key), hits).for_each(|(name, new)| count(&name, new));
        }

        // One timing for each bucket, with a sample rate that makes it stand for all the bucket's calls.
        let latency = &stats.totals.latency;
        for bucket in 0..latency.counts.len() {
            let calls = (latency.counts[bucket] - sent_latency.counts[bucket]) as f64;
            if calls > 0.0 {
                let millis = latency.nanos[bucket].wrapping_sub(sent_latency.nanos[bucket]) as f64 / calls / 1e6;
                let _ = writeln!(lines, "{RESPONSE_TIME}{after_name}:{millis:.3}|ms|@{}{after_line}", 1.0 / calls);
            }
        }
        *sent_latency = latency.clone();
        lines
    }
}

impl Link {
    /// Looks the name up afresh, since a collector's address changes when it is replaced.
    async fn open(config: &Config) -> io::Result<Self> {
        let target = (config.host.as_str(), config.port);
        if config.protocol == Protocol::Tcp {
            return TcpStream::connect(target).await.map(Self::Tcp);
        }
        // Nothing tells which address of a name such as localhost has the listener. Agents listen on IPv4.
        let address = lookup_host(target).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let socket = match address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        Ok(Self::Udp(socket, address))
    }

    /// A write to a connection that the peer has closed would succeed, and be lost. A datagram socket never learns
    /// that its peer has moved, so it serves for one flush.
    fn is_open(&self) -> bool {
        matches!(self, Self::Tcp(stream)
            if stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock))
    }

    async fn send(&mut self, mut lines: &str) -> io::Result<()> {
        let (socket, address) = match self {
            Self::Tcp(stream) => return stream.write_all(lines.as_bytes()).await,
            Self::Udp(socket, address) => (socket, *address),
        };
        let mut datagrams = 0;
        while !lines.is_empty() {
            let fits = &lines[..lines.floor_char_boundary(MAX_DATAGRAM)];
            let end = fits.rfind('\n').or_else(|| lines.find('\n')).map_or(lines.len(), |newline| newline + 1);
            socket.send_to(&lines.as_bytes()[..end], address).await?;
            lines = &lines[end..];
            datagrams += 1;
            if datagrams % BURST == 0 {
                sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(())
    }
}
