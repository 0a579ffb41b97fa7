//! One Redis or Valkey server, with the redis crate as a client that shares no code with the product's.

use std::{fs, ops::Deref, path::PathBuf, process::Command};

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{PATIENCE, Process, free_port, tool};

const SOCKET: &str = "redis.sock";

/// Derefs to its [`Process`], for `kill`, `freeze` and `resume`.
pub struct Redis {
    process: Process,
    folder: TempDir,
    pub port: u16,
}

impl Redis {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    /// With more arguments, such as `["--maxmemory", "1mb"]`.
    pub async fn with(args: &[&str]) -> Self {
        Self::spawn("redis-server", free_port(), "", args).ready().await
    }

    pub async fn valkey() -> Self {
        Self::spawn("valkey-server", free_port(), "", &[]).ready().await
    }

    /// Does not wait. `config` is the text of the configuration file, which `args` override.
    pub fn spawn(program: &str, port: u16, config: &str, args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("redis.conf");
        let socket = folder.path().join(SOCKET);
        let basics = format!(
            "port {port}\nbind 127.0.0.1\nunixsocket {socket:?}\nsave \"\"\nrepl-diskless-sync-delay 0\n\
             user tests on >tests ~* &* +@all\n"
        );
        fs::write(&file, basics + config).unwrap();
        let mut command = Command::new(tool(program));
        command.current_dir(&folder).arg(file).args(args);
        Self { process: Process::spawn(command), folder, port }
    }

    pub async fn ready(self) -> Self {
        self.wait_for_ping().await;
        self
    }

    /// Starts again on the same port, empty.
    pub async fn restart(&mut self) {
        self.process.respawn();
        self.wait_for_ping().await;
    }

    async fn wait_for_ping(&self) {
        self.wait_until("Redis to answer", async || self.try_query::<()>(&["PING"]).is_ok()).await;
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(SOCKET)
    }

    /// Comes in by the Unix socket as a user of its own, so it works whatever a test does with TLS and passwords.
    pub fn connection(&self) -> RedisResult<Connection> {
        let url = format!("redis+unix://{}?user=tests&pass=tests", self.socket().display());
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.connection()?)
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).unwrap_or_else(|error| panic!("{command:?} on port {}: {error}", self.port))
    }

    /// Runs a command whose words are separated by spaces, and drops the reply.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query(&command.split_whitespace().collect::<Vec<_>>())
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.query(&["KEYS", pattern])
    }

    /// A field of `INFO`, or nothing if there is none.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.query(&["INFO", "all"]);
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().to_owned()
    }

    /// How often a command has run.
    pub fn calls_of(&self, command: &str) -> u64 {
        self.info(&format!("cmdstat_{command}")).split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    pub fn is_primary(&self) -> bool {
        self.info("role") == "master"
    }

    /// Waits until this replica has all that `primary` has now.
    pub async fn catch_up_with(&self, primary: &Redis) {
        let offset = |redis: &Redis| redis.info("master_repl_offset").parse::<u64>().unwrap();
        let goal = offset(primary);
        self.wait_until("replication", async || self.info("master_link_status") == "up" && offset(self) >= goal).await;
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
