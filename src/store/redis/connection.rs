//! One fred connection to one node. It never reconnects and never repeats a command.

use std::{
    net::IpAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use fred::{
    error::Error,
    prelude::{Builder, ClientLike},
    socket2::TcpKeepalive,
    types::{
        ClusterHash, CustomCommand, Resp3Frame, Value,
        config::{Config as FredConfig, Server, ServerConfig, TlsConnector},
    },
};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    config::{Config, Topology},
    login::{Credentials, Login},
    rejection::{self, Rejection, closed, unreachable},
};
use crate::{
    address::Address,
    store::{Failure, FailureKind, script},
};

/// Long enough for TLS and AUTH with another continent, short enough to try again soon.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Lua {
    source: &'static str,
    sha1: String,
}

impl Lua {
    pub fn new(source: &'static str) -> Self {
        Self { source, sha1: sha1_smol::Sha1::from(source).hexdigest() }
    }
}

pub static DECIDE: LazyLock<Lua> = LazyLock::new(|| Lua::new(&script::REDIS));
pub static CLAIM: LazyLock<Lua> = LazyLock::new(|| Lua::new(script::CLAIM));

pub struct Connection {
    pub address: Address,
    client: fred::clients::Client,
    credentials: Mutex<Credentials>,
    closed: CancellationToken,
    quickest_micros: AtomicU64,
    /// A reply has come since [`Connection::traffic`] last looked.
    has_replied: AtomicBool,
    /// Each command that waits for its reply holds a clone.
    waiting: Arc<()>,
    _task: AbortOnDropHandle<()>,
}

/// What has happened on a connection in some time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Any reply shows that the node is alive, even an ACL's refusal.
    Replied,
    Unanswered,
    Idle,
}

impl Connection {
    /// Resolves the name and reads the password and certificates anew.
    pub async fn dial(config: &Config, address: &Address, login: &Login, database: u8) -> Result<Self, Failure> {
        let attempts = async {
            let mut settings = FredConfig { database: (database != 0).then_some(database), ..FredConfig::default() };
            if let Some(tls) = &config.tls {
                let tls = (tls.config)().map_err(|error| Failure::unsent(FailureKind::Tls, format!("{error:#}")))?;
                settings.tls = Some(TlsConnector::from(tls).into());
            }
            let open = async |Credentials { username, password }| {
                let settings = FredConfig { username, password, ..settings.clone() };
                let mut names = tls_names(config, address).into_iter();
                let mut result = Self::open(address, names.next(), settings.clone()).await;
                while result.as_ref().is_err_and(|failure| failure.kind == FailureKind::CertificateName)
                    && let Some(name) = names.next()
                {
                    result = Self::open(address, Some(name), settings.clone()).await;
                }
                result
            };
            let (mut first, mut second) = login.credentials().await?;
            // A default user without a password lets any password pass, so then the named user goes first.
            if let Some(second) = &mut second
                && !open(Credentials::default()).await.is_err_and(|failure| failure.kind == FailureKind::Login)
            {
                std::mem::swap(&mut first, second);
            }
            match (open(first).await, second) {
                // Servers and proxies word a refusal in many ways.
                (Err(Failure { kind: FailureKind::Login | FailureKind::Script, .. }), Some(second)) => {
                    open(second).await
                }
                (result, _) => result,
            }
        };
        let silence = || Err(unreachable(&format!("no answer within {DIAL_TIMEOUT:?} of connecting")));
        tokio::time::timeout(DIAL_TIMEOUT, attempts).await.unwrap_or_else(|_| silence())
    }

    async fn open(address: &Address, tls_name: Option<String>, mut settings: FredConfig) -> Result<Self, Failure> {
        settings.server = match address {
            Address::Tcp { host, port } => {
                ServerConfig::Centralized { server: Server::new_with_tls(host, *port, tls_name) }
            }
            Address::Unix(path) => ServerConfig::Unix { path: path.clone() },
        };
        let credentials =
            Mutex::new(Credentials { username: settings.username.clone(), password: settings.password.clone() });
        let unsent = |error: Error| Failure { maybe_charged: false, ..rejection::of_client(&error) };
        let client = Builder::from_config(settings)
            .with_connection_config(|connection| {
                connection.max_command_attempts = 1;
                connection.tcp.nodelay = Some(true);
                connection.tcp.keepalive = Some(TcpKeepalive::new().with_time(Duration::from_secs(30)));
            })
            .build()
            .map_err(unsent)?;

        // fred's task ends with its socket, and is aborted when this connection, or the attempt at it, is dropped.
        let mut task = AbortOnDropHandle::new(client.connect());
        tokio::select! {
            biased;
            connected = client.wait_for_connect() => connected.map_err(unsent)?,
            _ = &mut task => return Err(closed()),
        }
        let ended = CancellationToken::new();
        let on_end = ended.clone().drop_guard();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _on_end = on_end;
            let _ = task.await;
        }));
        Ok(Self {
            address: address.clone(),
            client,
            credentials,
            closed: ended,
            quickest_micros: u64::MAX.into(),
            has_replied: false.into(),
            waiting: Arc::default(),
            _task: task,
        })
    }

    /// Logs in again if `login` has changed. If Redis refuses, the connection keeps the login that it had.
    pub async fn renew_login(&self, login: &Login) -> Result<(), Failure> {
        let current = self.credentials.lock().clone();
        let choices = match login.credentials().await? {
            (whole, split) if whole == current || split.as_ref() == Some(&current) => return Ok(()),
            (whole, Some(split)) if whole.username != current.username => vec![split],
            (whole, split) => [whole].into_iter().chain(split).collect(),
        };
        let mut result = Ok(());
        for choice in choices {
            let arguments = choice.username.iter().chain(&choice.password).map(Value::from).collect();
            result = self.command("AUTH", arguments).await.map(|_| *self.credentials.lock() = choice);
            if result.is_ok() {
                break;
            }
        }
        result.map_err(Rejection::into_failure)
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// The shortest time that a [`Connection::command`] has taken, which shows how far away the node is.
    pub fn quickest_reply(&self) -> Duration {
        Duration::from_micros(self.quickest_micros.load(Relaxed))
    }

    /// Since this was last called.
    pub fn traffic(&self) -> Traffic {
        match (self.has_replied.swap(false, Relaxed), Arc::strong_count(&self.waiting) > 1) {
            (true, _) => Traffic::Replied,
            (false, true) => Traffic::Unanswered,
            (false, false) => Traffic::Idle,
        }
    }

    async fn send(&self, name: &'static str, arguments: Vec<Value>) -> Result<Resp3Frame, Rejection> {
        if self.is_closed() {
            return Err(Rejection::Failed(closed()));
        }
        let _waiting = self.waiting.clone();
        let reply = self.client.custom_raw(CustomCommand::new_static(name, ClusterHash::Random, false), arguments);
        // fred never answers a command that is queued just as its task ends.
        let failure = match self.closed.run_until_cancelled(reply).await {
            Some(Ok(frame)) => {
                self.has_replied.store(true, Relaxed);
                return match frame {
                    Resp3Frame::SimpleError { data, .. } => Err(Rejection::read(&data, &self.address)),
                    frame => Ok(frame),
                };
            }
            Some(Err(error)) => rejection::of_client(&error),
            None => closed(),
        };
        self.closed.cancel();
        Err(Rejection::Failed(Failure { maybe_charged: true, ..failure }))
    }

    pub async fn command(&self, name: &'static str, arguments: Vec<Value>) -> Result<Value, Rejection> {
        let sent = Instant::now();
        let frame = self.send(name, arguments).await;
        self.quickest_micros.fetch_min(sent.elapsed().as_micros() as u64, Relaxed);
        frame?.try_into().map_err(|_| Rejection::Failed(rejection::malformed()))
    }

    /// Runs a script that returns a string. If Redis does not have it, EVAL loads it, so `SCRIPT` is never needed.
    pub async fn eval<'a>(
        &self,
        script: &'static Lua,
        keys: impl ExactSizeIterator<Item = &'a Bytes> + Clone,
        arguments: impl Iterator<Item = &'a Bytes> + Clone,
        asking: bool,
    ) -> Result<Bytes, Rejection> {
        let attempt = async |name, script: &'static str| {
            let mut all = Vec::with_capacity(2 + keys.len() + arguments.size_hint().0);
            all.extend([Value::from_static(script.as_bytes()), Value::Integer(keys.len() as i64)]);
            all.extend(keys.clone().map(|key| Value::Bytes(key.clone())));
            all.extend(arguments.clone().map(|argument| Value::Bytes(argument.clone())));
            if asking {
                // Both are queued in one poll, so nothing comes between them.
                Box::pin(futures_util::future::join(self.send("ASKING", Vec::new()), self.send(name, all))).await.1
            } else {
                self.send(name, all).await
            }
        };
        let reply = match attempt("EVALSHA", &script.sha1).await {
            Err(Rejection::NoScript) => Box::pin(attempt("EVAL", script.source)).await,
            reply => reply,
        };
        match reply? {
            Resp3Frame::BlobString { data, .. } => Ok(data),
            _ => Err(Rejection::Failed(rejection::malformed())),
        }
    }
}

/// The names that a node's certificate may have, in the order to try them.
fn tls_names(config: &Config, address: &Address) -> Vec<String> {
    let (Some(tls), Address::Tcp { host, .. }) = (&config.tls, address) else { return Vec::new() };
    if let Some(name) = &tls.server_name {
        return vec![name.clone()];
    }
    let is_ip = |host: &str| host.parse::<IpAddr>().is_ok();
    let announcers = match &config.topology {
        Topology::Sentinel { sentinels: seeds, .. } | Topology::Cluster(seeds) if is_ip(host) => &seeds[..],
        _ => &[],
    };
    let announcers = announcers.iter().filter_map(|seed| match seed {
        Address::Tcp { host, .. } if !is_ip(host) => Some(host),
        _ => None,
    });
    [host].into_iter().chain(announcers).cloned().collect()
}
