//! A child process and its log.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// Finds a program on PATH, or else where `tests/run` installs it.
pub fn tool(name: &str) -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin");
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain([installed])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed; tests/run installs it"))
}

/// Runs a program that must succeed, and returns its standard output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{out}{errors}", output.status);
    out
}

pub struct Process {
    command: Command,
    child: Mutex<Child>,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        command.stdin(Stdio::null()).stdout(output()).stderr(output());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { command, child: Mutex::new(child), log }
    }

    /// Kills the process if it still runs, and runs its command again. The log goes on.
    pub fn respawn(&mut self) {
        self.kill();
        *self.child.get_mut() = self.command.spawn().unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{:?} has exited", self.command.get_program());
        kill_process(Pid::from_child(&self.child.lock()), signal).unwrap();
    }

    /// Stops the process with its sockets left open.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually("the process to exit", async || !self.is_running()).await;
        self.child.lock().wait().unwrap()
    }

    /// Like [`eventually`], but fails at once if the process exits.
    pub async fn wait_until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        eventually(what, async || {
            let running = self.is_running();
            let holds = condition().await;
            assert!(holds || running, "{:?} exited before {what}", self.command.get_program());
            holds
        })
        .await;
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// How many lines of the log contain `text`.
    pub fn logged(&self, text: &str) -> usize {
        self.log().lines().filter(|line| line.contains(text)).count()
    }

    pub async fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("{text:?} in the log"), async || self.logged(text) > 0).await;
    }

    /// What all its threads have used so far, to a hundredth of a second.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        let ticks: u64 = user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 1_000 / rustix::param::clock_ticks_per_second())
    }

    pub fn resident_bytes(&self) -> u64 {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.pid())).unwrap();
        statm.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- the end of the log of {:?}\n{end}", self.command);
        }
    }
}
