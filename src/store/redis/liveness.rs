//! Watches one connection: whether the node still answers, whose fault an error is, and when a fault has ended.

use std::{future, mem, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{self, Instant, MissedTickBehavior},
};

use super::{
    backend::Backend,
    connection::{Connection, Traffic},
    grouping::Grouping,
    handshake,
    login::Password,
    monitor::FaultLog,
    rejection, tag_record,
};
use crate::{
    limit::{Micros, SECOND},
    store::{Failure, FailureKind},
};

/// Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on Redis.
pub const TICK: Duration = Duration::from_millis(250);
/// A connection that has had nothing to send for this many ticks is pinged. Each ping wakes Redis, for every thread of
/// every replica.
const IDLE_TICKS: u32 = 4;
/// After this many ticks without the reply to a command, the slots are refreshed.
const SUSPECT_TICKS: u32 = 2;
/// After this many, at least a second, the node is down.
const SILENT_TICKS: u32 = 5;
/// A fault has ended when a connection still gets a reply after this many.
const PROVEN_TICKS: u32 = 4;
const INSPECTION_TICKS: u32 = 20;
/// How often a password file is read.
const PASSWORD_CHECK: Duration = Duration::from_secs(1);

/// What a node's replies have shown.
#[derive(Default)]
pub struct Activity(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    key_error: Option<Failure>,
    clock_step: Option<Micros>,
    /// The time in the latest reply, and when that came. It alone outlasts a tick.
    time: Option<(Micros, Instant)>,
}

impl Activity {
    pub fn saw_key_error(&self, failure: Failure) {
        self.0.lock().key_error = Some(failure);
    }

    /// Only a script that was sent after the latest reply came must show a later time.
    pub fn saw_time(&self, time: Micros, sent: Instant, received: Instant) {
        let seen = &mut *self.0.lock();
        let (latest, at) = seen.time.unwrap_or((0, sent));
        if sent >= at {
            seen.clock_step = (latest > time + SECOND).then(|| latest - time).or(seen.clock_step);
            seen.time = Some((time, received));
        }
    }

    fn take(&self) -> Seen {
        let seen = &mut *self.0.lock();
        mem::replace(seen, Seen { time: seen.time, ..Seen::default() })
    }
}

pub struct Liveness<'a, F> {
    pub backend: &'a Backend,
    pub connection: &'a Connection,
    pub client_clock: bool,
    pub grouping: &'a Grouping,
    pub activity: &'a Activity,
    /// Whether a key belongs on this node.
    pub owns: F,
}

impl<F: Fn(&[u8]) -> bool> Liveness<'_, F> {
    /// Returns only when the node counts as down.
    pub async fn watch(&self, log: &mut FaultLog, refresh: &Notify) -> Failure {
        let (monitor, address) = (&self.backend.monitor, &self.connection.address);
        let mut keys_log = FaultLog::new(monitor, format!("a group of keys in Redis at {address}"));
        let mut probes = FuturesUnordered::new();
        let mut ticker = time::interval(TICK);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut ticks, mut sound_ticks, mut idle_ticks, mut silent_ticks) = (0_u32, 0, 0, 0);
        let mut unexplained = None;
        loop {
            tokio::select! {
                biased;
                Some(result) = probes.next() => {
                    match result {
                        Ok(Some(key_error)) => keys_log.failed(&key_error),
                        Ok(None) => {}
                        Err(failure) => return failure,
                    }
                    continue;
                }
                _ = ticker.tick() => {}
            }
            let seen = self.activity.take();
            seen.clock_step.inspect(|&by| monitor.saw_clock_step_back(address, by));
            match seen.key_error {
                Some(failure) if failure.kind == FailureKind::ShardDown => {
                    sound_ticks = 0;
                    log.failed(&failure);
                }
                key_error => unexplained = key_error.or(unexplained),
            }
            let traffic = self.connection.traffic();
            (idle_ticks, silent_ticks) = match traffic {
                Traffic::Replied => (0, 0),
                Traffic::Unanswered => (0, silent_ticks + 1),
                Traffic::Idle => (idle_ticks + 1, 0),
            };
            if silent_ticks >= SILENT_TICKS {
                return rejection::silence();
            } else if silent_ticks >= SUSPECT_TICKS {
                refresh.notify_one();
            } else if sound_ticks < PROVEN_TICKS {
                sound_ticks += 1;
            } else if traffic == Traffic::Replied {
                log.ended("has recovered");
            }
            if self.grouping.expire() {
                keys_log.ended("has recovered");
            }
            let inspect = ticks.is_multiple_of(INSPECTION_TICKS);
            if probes.is_empty() && (inspect || unexplained.is_some() || idle_ticks >= IDLE_TICKS) {
                probes.push(self.probe(inspect, unexplained.take()));
            }
            ticks = ticks.wrapping_add(1);
        }
    }

    /// Keeps the connection logged in with what the password file holds, since Redis may end one whose token has expired.
    pub async fn follow_password(&self) -> ! {
        let (login, address) = (&self.backend.config.login, &self.connection.address);
        if !matches!(login.password, Some(Password::File(_))) {
            future::pending::<()>().await;
        }
        let mut log = FaultLog::new(&self.backend.monitor, format!("the new password for Redis at {address}"));
        loop {
            time::sleep(PASSWORD_CHECK).await;
            match self.connection.renew_login(login).await {
                Ok(()) => log.ended("works"),
                Err(failure) if !self.connection.is_closed() => log.failed(&failure),
                Err(_) => {}
            }
        }
    }

    /// After a `key_error`, a key of our own shows whose fault it was, and it is given back if the node is well.
    async fn probe(&self, inspect: bool, key_error: Option<Failure>) -> Result<Option<Failure>, Failure> {
        if key_error.is_some() {
            handshake::try_script(self.backend, self.connection, &self.owns, self.client_clock).await?;
        }
        if inspect {
            self.inspect().await?;
        } else {
            let _ = self.connection.command("PING", Vec::new()).await;
        }
        Ok(key_error)
    }

    /// Looks for evictions, and at the record of the hash tags, which a flush may have removed.
    async fn inspect(&self) -> Result<(), Failure> {
        if let Ok(info) = self.connection.command("INFO", vec!["stats".into()]).await
            && let Some(info) = info.as_str()
            && let Some(Ok(total)) = info.lines().find_map(|line| line.strip_prefix("evicted_keys:")).map(str::parse)
        {
            self.backend.monitor.saw_evictions(&self.connection.address, total);
        }
        match tag_record::check(self.backend, self.connection, &self.owns).await {
            Err(failure) if failure.kind == FailureKind::Misconfigured => Err(failure),
            _ => Ok(()),
        }
    }
}
