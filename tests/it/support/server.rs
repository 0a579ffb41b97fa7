//! The `sluicegate` binary.

use std::{
    ffi::OsStr,
    fs,
    ops::Deref,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use tempfile::TempDir;

use super::{Client, Cluster, Metrics, Process, Redis, Sentinels, Signal, free_port, get};

pub const BINARY: &str = env!("CARGO_BIN_EXE_sluicegate");
const RULES_FILE: &str = "rules.yaml";

/// Derefs to its [`Process`], for the log, signals and memory.
pub struct Server {
    process: Process,
    folder: TempDir,
    pub ports: Ports,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub grpc: u16,
    pub http: u16,
    pub admin: u16,
    pub metrics: u16,
}

pub struct ServerBuilder {
    command: Command,
    folder: TempDir,
    ports: Ports,
}

impl Server {
    /// `Server::with_rules(RULES).redis(&redis).env("STORE_FAILURE", "deny").start().await`
    pub fn with_rules(rules: &str) -> ServerBuilder {
        Self::builder().rules(rules)
    }

    /// The environment is empty, but for listeners on free loopback ports, Prometheus on, and no drain delay.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::new(Path::new(BINARY), TempDir::new().unwrap())
    }

    /// Runs the binary through a link called `ratelimit`.
    pub fn named_ratelimit() -> ServerBuilder {
        let folder = TempDir::new().unwrap();
        let link = folder.path().join("ratelimit");
        symlink(BINARY, &link).unwrap();
        ServerBuilder::new(&link, folder)
    }

    /// Runs another program that takes the same variables.
    pub fn program(path: impl AsRef<Path>) -> ServerBuilder {
        ServerBuilder::new(path.as_ref(), TempDir::new().unwrap())
    }

    /// A client with a connection of its own, which it makes when first used and again when it is lost.
    pub fn client(&self) -> Client {
        Client::new(&self.grpc_address())
    }

    /// `127.0.0.1:PORT`
    pub fn grpc_address(&self) -> String {
        format!("127.0.0.1:{}", self.ports.grpc)
    }

    pub fn http_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.ports.http)
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.ports.admin)
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(get(&format!("http://127.0.0.1:{}/metrics", self.ports.metrics), &[]).await.unwrap().body)
    }

    /// The status of `/healthcheck`, if it answers.
    pub async fn health(&self) -> Option<u16> {
        get(&self.http_url("/healthcheck"), &[]).await.ok().map(|reply| reply.status)
    }

    pub async fn wait_until_healthy(&self) {
        self.wait_until("the server to be healthy", async || self.health().await == Some(200)).await;
    }

    /// Waits until `/healthcheck` answers, with any status.
    pub async fn wait_until_listening(&self) {
        self.wait_until("the server to listen", async || self.health().await.is_some()).await;
    }

    pub fn rules_file(&self) -> PathBuf {
        self.folder.path().join(RULES_FILE)
    }

    /// Renames new rules over the old, and does not wait for the reload.
    pub fn replace_rules(&self, rules: &str) {
        let draft = self.folder.path().join(".draft");
        fs::write(&draft, rules).unwrap();
        fs::rename(draft, self.rules_file()).unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// Kills the server if it still runs, starts it on the same ports, and waits until it is healthy.
    pub async fn restart(&mut self) {
        self.process.respawn();
        self.wait_until_healthy().await;
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl ServerBuilder {
    fn new(program: &Path, folder: TempDir) -> Self {
        let ports = Ports { grpc: free_port(), http: free_port(), admin: free_port(), metrics: free_port() };
        let mut command = Command::new(program);
        command.current_dir(&folder).env_clear();
        for (host, port, number) in [
            ("GRPC_HOST", "GRPC_PORT", ports.grpc),
            ("HOST", "PORT", ports.http),
            ("DEBUG_HOST", "DEBUG_PORT", ports.admin),
            ("STATSD_HOST", "STATSD_PORT", free_port()),
        ] {
            command.env(host, "127.0.0.1").env(port, number.to_string());
        }
        Self { command, folder, ports }
            .env("USE_PROMETHEUS", "true")
            .env("PROMETHEUS_ADDR", format!("127.0.0.1:{}", ports.metrics))
            .env("DRAIN_DELAY", "0s")
    }

    /// The server's working folder, which lasts as long as it does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn ports(&self) -> Ports {
        self.ports
    }

    /// Writes a rule file and names it in `RULES`.
    pub fn rules(self, rules: &str) -> Self {
        let file = self.folder().join(RULES_FILE);
        fs::write(&file, rules).unwrap();
        self.env("RULES", file)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn envs(self, variables: &[(&str, &str)]) -> Self {
        variables.iter().fold(self, |builder, (name, value)| builder.env(name, value))
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn redis(self, redis: &Redis) -> Self {
        self.env("REDIS_URL", redis.address())
    }

    pub fn cluster(self, cluster: &Cluster) -> Self {
        self.env("REDIS_TYPE", "cluster").env("REDIS_URL", cluster.addresses())
    }

    pub fn sentinels(self, sentinels: &Sentinels) -> Self {
        self.env("REDIS_TYPE", "sentinel").env("REDIS_URL", sentinels.url())
    }

    /// Starts the server and waits until it is healthy.
    pub async fn start(self) -> Server {
        let server = self.spawn();
        server.wait_until_healthy().await;
        server
    }

    /// Starts the server and waits for nothing.
    pub fn spawn(self) -> Server {
        Server { process: Process::spawn(self.command), folder: self.folder, ports: self.ports }
    }
}
