//! How to reach Redis.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{
    certificates::client_tls,
    persona::Persona,
    redis_url::Node,
    spec::{Reader, Setting, settings},
    values::{Number, Secret, Value, Word},
};
use crate::{
    limit::Keyword,
    store::redis::{ClockSource, Config, Login, Password, Tls, Topology},
    tls,
};

settings! {
    REDIS = "Redis";
    /// HOST:PORT, a socket's path, or a redis://, rediss:// or unix:// URL. For a Cluster, any of its nodes between
    /// commas; for Sentinel, the primary's name and then the Sentinels. Without it, each process counts alone.
    REDIS_URL: Urls;
    /// single, sentinel or cluster.
    REDIS_TYPE: Word<Kind> = "single";
    /// tcp or unix. Without it, an address that starts with a slash is a socket.
    REDIS_SOCKET_TYPE: Word<Socket>;
    /// PASSWORD or USER:PASSWORD. With REDIS_USERNAME, all of it is the password.
    REDIS_AUTH: Secret;
    /// A file with PASSWORD or USER:PASSWORD. When it changes, open connections log in again.
    REDIS_AUTH_FILE: PathBuf;
    /// The ACL user.
    REDIS_USERNAME: String;
    /// PASSWORD or USER:PASSWORD for the Sentinels themselves.
    REDIS_SENTINEL_AUTH: Secret;
    /// The database's number. Without it, the URL's, or 0.
    REDIS_DB: Database;
    /// The longest that a call waits for Redis, if its own deadline is not sooner.
    REDIS_TIMEOUT: Duration = "10s";
    /// Whose time counts: server, client, or auto (the server's, unless scripts may not call TIME).
    REDIS_CLOCK: Word<ClockSource> = "auto";
    /// Not supported, so true is refused. Keep an IAM token in REDIS_AUTH_FILE instead.
    REDIS_AWS_IAM_AUTH: bool = "false";
    /// redis is the only one. memcache is refused.
    BACKEND_TYPE: Word<Backend>;
}

settings! {
    TLS = "TLS for Redis";
    /// Use TLS, also with Sentinels. The files are read at each connect.
    REDIS_TLS: bool = "false";
    /// CAs to trust besides the system's.
    REDIS_TLS_CACERT: PathBuf;
    /// The client's certificate chain, in PEM.
    REDIS_TLS_CLIENT_CERT: PathBuf;
    /// The client's private key, in PEM.
    REDIS_TLS_CLIENT_KEY: PathBuf;
    /// The name that every node's certificate must have, whatever its address.
    REDIS_TLS_SERVER_NAME: String;
    /// Accept a certificate for any name. Its chain is still verified.
    REDIS_TLS_SKIP_HOSTNAME_VERIFICATION: bool = "false";
}

settings! {
    PER_SECOND = "A second Redis";
    /// Keep the limits whose unit is the second in a Redis of their own.
    REDIS_PERSECOND: bool = "false";
    /// As REDIS_URL.
    REDIS_PERSECOND_URL: Urls;
    /// As REDIS_TYPE.
    REDIS_PERSECOND_TYPE: Word<Kind> = "single";
    /// As REDIS_SOCKET_TYPE.
    REDIS_PERSECOND_SOCKET_TYPE: Word<Socket>;
    /// As REDIS_AUTH.
    REDIS_PERSECOND_AUTH: Secret;
    /// As REDIS_AUTH_FILE.
    REDIS_PERSECOND_AUTH_FILE: PathBuf;
    /// As REDIS_USERNAME.
    REDIS_PERSECOND_USERNAME: String;
    /// As REDIS_SENTINEL_AUTH.
    REDIS_PERSECOND_SENTINEL_AUTH: Secret;
    /// As REDIS_DB.
    REDIS_PERSECOND_DB: Database;
    /// As REDIS_TIMEOUT.
    REDIS_PERSECOND_TIMEOUT: Duration = "10s";
    /// As REDIS_AWS_IAM_AUTH.
    REDIS_PERSECOND_AWS_IAM_AUTH: bool = "false";
    /// As REDIS_TLS, and with the same files.
    REDIS_PERSECOND_TLS: bool = "false";
}

/// Stands in for a timeout of 0, which means none.
const NO_TIMEOUT: Duration = Duration::from_hours(1);

type Database = Number<0, 255>;

struct Urls(String);

impl Value for Urls {
    const HINT: &'static str = "URL";
    const SECRET: bool = true;
    /// A template that lost the address must not turn shared limits into limits for each process.
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            Err("it is empty; give an address, or remove it".into())
        } else {
            Ok(Self(text.into()))
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Single,
    Sentinel,
    Cluster,
}

impl Keyword for Kind {
    const WORDS: &'static [(&'static str, Self)] =
        &[("single", Self::Single), ("sentinel", Self::Sentinel), ("cluster", Self::Cluster)];
}

#[derive(Clone, Copy, PartialEq)]
enum Socket {
    Tcp,
    Unix,
}

impl Keyword for Socket {
    const WORDS: &'static [(&'static str, Self)] =
        &[("tcp", Self::Tcp), ("tcp4", Self::Tcp), ("tcp6", Self::Tcp), ("unix", Self::Unix)];
}

#[derive(Clone, Copy, PartialEq)]
enum Backend {
    Redis,
    Memcache,
}

impl Keyword for Backend {
    const WORDS: &'static [(&'static str, Self)] = &[("redis", Self::Redis), ("memcache", Self::Memcache)];
}

/// The settings that each of the two has for itself.
struct Instance {
    url: Setting<Urls>,
    kind: Setting<Word<Kind>>,
    socket: Setting<Word<Socket>>,
    auth: Setting<Secret>,
    auth_file: Setting<PathBuf>,
    username: Setting<String>,
    sentinel_auth: Setting<Secret>,
    database: Setting<Database>,
    timeout: Setting<Duration>,
    tls: Setting<bool>,
    iam: Setting<bool>,
}

pub fn main(reader: &mut Reader, persona: Persona) -> Option<Config> {
    let instance = Instance {
        url: REDIS_URL,
        kind: REDIS_TYPE,
        socket: REDIS_SOCKET_TYPE,
        auth: REDIS_AUTH,
        auth_file: REDIS_AUTH_FILE,
        username: REDIS_USERNAME,
        sentinel_auth: REDIS_SENTINEL_AUTH,
        database: REDIS_DB,
        timeout: REDIS_TIMEOUT,
        tls: REDIS_TLS,
        iam: REDIS_AWS_IAM_AUTH,
    };
    if reader.given(&BACKEND_TYPE).is_some_and(|backend| backend.0 == Backend::Memcache) {
        reader.problem("BACKEND_TYPE=memcache: memcached is not supported; use Redis or Valkey");
    } else if !reader.has(&REDIS_URL.spec) {
        let signs = [REDIS_TYPE.spec, REDIS_SOCKET_TYPE.spec, REDIS_AUTH.spec, REDIS_AUTH_FILE.spec, BACKEND_TYPE.spec];
        let switch = [REDIS_TLS, REDIS_PERSECOND].into_iter().find(|switch| reader.get(switch)).map(|on| on.spec);
        if let Some(sign) = signs.into_iter().find(|sign| reader.has(sign)).or(switch) {
            reader.problem(format!("{} is set, but REDIS_URL is not", sign.name));
        } else if persona == Persona::Ratelimit {
            reader.problem("REDIS_URL is not set, and under the name ratelimit Redis is required");
        }
    }
    instance.read(reader)
}

pub fn per_second(reader: &mut Reader) -> Option<Config> {
    let instance = Instance {
        url: REDIS_PERSECOND_URL,
        kind: REDIS_PERSECOND_TYPE,
        socket: REDIS_PERSECOND_SOCKET_TYPE,
        auth: REDIS_PERSECOND_AUTH,
        auth_file: REDIS_PERSECOND_AUTH_FILE,
        username: REDIS_PERSECOND_USERNAME,
        sentinel_auth: REDIS_PERSECOND_SENTINEL_AUTH,
        database: REDIS_PERSECOND_DB,
        timeout: REDIS_PERSECOND_TIMEOUT,
        tls: REDIS_PERSECOND_TLS,
        iam: REDIS_PERSECOND_AWS_IAM_AUTH,
    };
    if !reader.get(&REDIS_PERSECOND) {
        return None;
    }
    if !reader.has(&REDIS_PERSECOND_URL.spec) {
        reader.problem("REDIS_PERSECOND is true, but REDIS_PERSECOND_URL is not set");
    }
    instance.read(reader)
}

impl Instance {
    fn read(&self, reader: &mut Reader) -> Option<Config> {
        if reader.get(&self.iam) {
            reader.problem(format!(
                "{} is not supported; have another container keep a fresh IAM token in the file that {} names, and set {}",
                self.iam.spec.name, self.auth_file.spec.name, self.username.spec.name
            ));
        }
        let Urls(urls) = reader.given(&self.url)?;
        let kind = reader.get(&self.kind).0;
        let (primary_name, nodes) = self
            .nodes(reader, kind, &urls)
            .inspect_err(|cause| reader.problem(format!("{}: {cause}", self.url.spec.name)))
            .ok()?;
        let in_url = Login {
            username: nodes.iter().find_map(|node| node.username.clone()),
            password: nodes.iter().find_map(|node| node.password.clone()).map(Password::Text),
        };
        let addresses: Vec<_> = nodes.iter().map(|node| node.address.clone()).collect();
        let (topology, in_url) = match kind {
            Kind::Single => (Topology::Single(addresses[0].clone()), in_url),
            Kind::Cluster => (Topology::Cluster(addresses), in_url),
            Kind::Sentinel => {
                let login = reader.given(&self.sentinel_auth).map_or(in_url, |auth| Login::split(&auth.0));
                (Topology::Sentinel { primary_name, sentinels: addresses, login }, Login::default())
            }
        };
        let database = reader.given(&self.database).map(|number| number.0 as u8);
        let database = database.or(nodes.iter().find_map(|node| node.database)).unwrap_or(0);
        if kind == Kind::Cluster && database != 0 {
            reader.problem(format!("{} is cluster, and a Cluster has only database 0", self.kind.spec.name));
        }
        Some(Config {
            topology,
            login: self.login(reader, in_url),
            database,
            tls: (reader.get(&self.tls) || nodes.iter().any(|node| node.tls)).then(|| read_tls(reader)),
            timeout: Some(reader.get(&self.timeout)).filter(|timeout| !timeout.is_zero()).unwrap_or(NO_TIMEOUT),
            clock: reader.get(&REDIS_CLOCK).0,
        })
    }

    /// The primary's name, for Sentinel, and at least one node.
    fn nodes(&self, reader: &Reader, kind: Kind, urls: &str) -> Result<(String, Vec<Node>), String> {
        let list = |urls: &str, port| {
            let nodes = urls.split(',').filter(|url| !url.trim().is_empty());
            let nodes = nodes.map(|url| Node::parse(url, Some(false), port)).collect::<Result<Vec<_>, _>>()?;
            if nodes.is_empty() { Err("it has no address") } else { Ok(nodes) }
        };
        Ok(match (kind, urls.split_once(',')) {
            (Kind::Cluster, _) => (String::new(), list(urls, 6_379)?),
            (Kind::Sentinel, Some((name, sentinels))) if !name.trim().is_empty() && !name.contains("://") => {
                (name.trim().to_owned(), list(sentinels, 26_379)?)
            }
            (Kind::Sentinel, _) => {
                Err("for Sentinel, expected the primary's name and then the Sentinels: NAME,HOST:PORT,...")?
            }
            (Kind::Single, Some((_, rest))) if !urls.contains("://") || rest.contains("://") => {
                Err(format!("it has several addresses, so {} must be cluster or sentinel", self.kind.spec.name))?
            }
            (Kind::Single, _) => {
                let socket = reader.given(&self.socket).map(|socket| socket.0 == Socket::Unix);
                (String::new(), vec![Node::parse(urls, socket, 6_379)?])
            }
        })
    }

    /// The settings win over the URL.
    fn login(&self, reader: &mut Reader, in_url: Login) -> Login {
        let username = reader.given(&self.username);
        let given = match (reader.given(&self.auth), reader.given(&self.auth_file)) {
            (Some(_), Some(_)) => {
                reader.problem(format!("set only one of {} and {}", self.auth.spec.name, self.auth_file.spec.name));
                Login::default()
            }
            (Some(auth), None) if username.is_none() => Login::split(&auth.0),
            (Some(Secret(password)), None) => Login { username, password: Some(Password::Text(password)) },
            (None, file) => Login { username, password: file.map(Password::File) },
        };
        Login { username: given.username.or(in_url.username), password: given.password.or(in_url.password) }
    }
}

fn read_tls(reader: &mut Reader) -> Tls {
    let files = tls::ClientFiles {
        skip_hostname_verification: reader.get(&REDIS_TLS_SKIP_HOSTNAME_VERIFICATION),
        ..client_tls(reader, "Redis", &REDIS_TLS_CACERT, &REDIS_TLS_CLIENT_CERT, &REDIS_TLS_CLIENT_KEY)
    };
    Tls { config: Arc::new(move || files.load()), server_name: reader.given(&REDIS_TLS_SERVER_NAME) }
}
