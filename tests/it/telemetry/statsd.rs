use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, UdpSocket},
};
use tokio_util::task::AbortOnDropHandle;

use super::start;
use crate::support::{RULES, Server, eventually, free_port};

/// Keeps the lines that it is sent.
pub struct Statsd {
    pub port: u16,
    lines: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Statsd {
    pub async fn tcp() -> Self {
        Self::tcp_on(free_port()).await
    }

    async fn tcp_on(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        Self::run(port, async move |kept| {
            while let Ok((stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(stream).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    kept.lock().push(line);
                }
            }
        })
    }

    async fn udp() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        Self::run(socket.local_addr().unwrap().port(), async move |kept| {
            let mut datagram = [0; 1_500];
            while let Ok(length) = socket.recv(&mut datagram).await {
                kept.lock().extend(str::from_utf8(&datagram[..length]).unwrap().lines().map(String::from));
            }
        })
    }

    fn run<F>(port: u16, receive: impl FnOnce(Arc<Mutex<Vec<String>>>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let lines = Arc::default();
        Self { port, _task: AbortOnDropHandle::new(tokio::spawn(receive(Arc::clone(&lines)))), lines }
    }

    /// The sum for each name, with its DogStatsD tags if it has any. A timing counts as the calls that it stands for.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for line in self.lines.lock().iter() {
            let (line, tags) = line.split_at(line.find("|#").unwrap_or(line.len()));
            let (name, rest) = line.split_once(':').unwrap();
            *sums.entry(format!("{name}{tags}")).or_default() += match rest.split('|').collect::<Vec<_>>()[..] {
                [count, "c"] => count.parse().unwrap(),
                [_, "ms", rate] => (1.0 / rate[1..].parse::<f64>().unwrap()).round() as u64,
                _ => 0,
            };
        }
        sums
    }

    async fn wait_for(&self, name: &str, sum: u64) {
        eventually(&format!("{name} to reach {sum}"), async || self.counters().get(name) == Some(&sum)).await;
    }
}

#[tokio::test]
async fn counts_wait_for_statsd_and_the_last_ones_are_sent_at_exit() {
    let port = free_port();
    let variables = [("USE_STATSD", "true"), ("STATS_FLUSH_INTERVAL", "50ms"), ("EXTRA_TAGS", "zone:a.b")];
    let server = Server::with_rules(RULES).envs(&variables).env("DD_ENV", "not for plain statsd");
    let server = start(server.env("STATSD_PORT", port.to_string())).await;
    server.client().passes("user=a", 5).await;
    server.wait_for_log("cannot send to statsd").await;

    let statsd = Statsd::tcp_on(port).await;
    statsd.wait_for("ratelimit.service.rate_limit.test.user.over_limit.__zone=a_b", 2).await;
    server.client().passes("user=a", 2).await;
    assert!(server.terminate().await.success());
    statsd.wait_for("ratelimit.service.rate_limit.test.user.total_hits.__zone=a_b", 7).await;
    statsd.wait_for("ratelimit_server.ShouldRateLimit.total_requests.__zone=a_b", 7).await;
    statsd.wait_for("ratelimit_server.ShouldRateLimit.response_time.__zone=a_b", 7).await;
    statsd.wait_for("ratelimit.service.config_load_success.__zone=a_b", 1).await;
    assert_eq!(server.logged("cannot send to statsd"), 1);
}

#[tokio::test]
async fn dogstatsd_gets_whole_lines_with_tags_in_small_datagrams() {
    let agent = Statsd::udp().await;
    let rules = "{domain: test, descriptors: [{key: ip, detailed_metric: true, rate_limit: {requests_per_unit: 9, unit: hour}}]}";
    let variables = [("USE_DOG_STATSD", "true"), ("STATS_FLUSH_INTERVAL", "1h"), ("EXTRA_TAGS", "zone:a,app:x")];
    let datadog = [("DD_ENV", "live"), ("DD_SERVICE", "rls"), ("DD_VERSION", "1.2.3|x"), ("DD_ENTITY_ID", "7f-1")];
    let server = Server::with_rules(rules).envs(&variables).envs(&datadog).env("STATSD_PORT", agent.port.to_string());
    let server = start(server).await;
    let tags = "dd.internal.entity_id:7f-1,env:live,service:rls,version:1.2.3_x,app:x,zone:a";
    let client = server.client();
    for host in 0..60 {
        client.call(format!("ip=10.0.0.{host}")).await;
    }
    client.call("ip=x:1|c%0Aforged").await;
    server.terminate().await;
    for value in (0..60).map(|host| format!("10_0_0_{host}")).chain(["x_1_c_forged".to_owned()]) {
        agent.wait_for(&format!("ratelimit.service.rate_limit.test.ip_{value}.total_hits|#{tags}"), 1).await;
    }
}
