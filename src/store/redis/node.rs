//! One thread's link to one primary: it dials, sends batches, and is the breaker for that node.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{self, Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

use super::{
    Address, Backend,
    connection::{Connection, DECIDE, DIAL_TIMEOUT},
    handshake::{self, Abilities, Reach},
    monitor::{Connected, Witness},
    queue::{Again, Flight, Queue, Verdict},
    rejection::{self, Rejection},
    router::{Router, jittered},
};
use crate::store::{Failure, Reply, metrics::METRICS};

/// Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on Redis.
const TICK: Duration = Duration::from_millis(250);
/// After this many ticks without a reply, the slots are refreshed.
const SUSPECT_TICKS: u32 = 2;
/// After this many, at least a second, the node is down.
const SILENT_TICKS: u32 = 5;
/// A fault has ended when a connection has worked for this many.
const PROVEN_TICKS: u32 = 4;
const EVICTION_CHECK_TICKS: u32 = 8;

const REDIAL: Duration = Duration::from_millis(400);
/// The least time from one dial to the next.
const DIAL_GAP: Duration = Duration::from_millis(20);

/// Calls that arrive while a script runs wait for the next one, unless there are this many steps...
const FULL_ROUND: usize = 64;
/// ...or the reply takes this long, as it does from a distant Redis.
const SLOW_REPLY: Duration = Duration::from_micros(250);
/// The most rounds in flight, which bounds what a frozen Redis charges when it wakes.
const MAX_ROUNDS: usize = 8;

#[derive(Clone)]
pub enum Link {
    /// Calls wait for the connection.
    Dialling,
    Up(Arc<Connection>),
    /// Calls fail at once.
    Down(Failure),
}

pub struct Node {
    pub address: Address,
    pub queue: Queue,
    pub link: watch::Sender<Link>,
    backend: Arc<Backend>,
    router: Weak<Router>,
    reach: Mutex<Reach>,
    retired: CancellationToken,
}

/// Why a connection is given up.
enum End {
    /// A new one may well work at once.
    Closed(Failure),
    Down(Failure),
    Retired,
}

impl Node {
    pub fn start(address: Address, backend: &Arc<Backend>, router: Weak<Router>) -> Arc<Self> {
        let node = Arc::new(Self {
            address,
            queue: Queue::default(),
            link: watch::Sender::new(Link::Dialling),
            reach: Mutex::new(if backend.is_cluster() { Reach::OneSlot } else { Reach::OneKey }),
            backend: backend.clone(),
            router,
            retired: CancellationToken::new(),
        });
        let task = node.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = task.stay_connected() => {}
                () = task.queue.enforce_deadlines() => {}
            }
        });
        node
    }

    /// Until a probe has shown more, one key.
    pub fn reach(&self) -> Reach {
        *self.reach.lock()
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.link.borrow(), Link::Down(_))
    }

    /// Sends waiting calls back to be routed again. Those in flight still get their replies.
    pub fn retire(&self) {
        self.queue.close(Verdict::Again(Again::default()));
        self.retired.cancel();
    }

    async fn stay_connected(self: &Arc<Self>) {
        let mut witness = Witness::new(&self.backend, format!("Redis at {}", self.address));
        loop {
            let dialled = Instant::now();
            let end = match self.retired.run_until_cancelled(self.connect()).await {
                Some(Ok((connection, abilities))) => self.serve(connection, abilities, &mut witness).await,
                Some(Err(failure)) => End::Down(failure),
                None => End::Retired,
            };
            let (failure, pause) = match end {
                _ if self.retired.is_cancelled() => break,
                End::Retired => break,
                End::Closed(failure) => {
                    self.link.send_replace(Link::Dialling);
                    (failure, DIAL_GAP)
                }
                End::Down(failure) => {
                    let refusal = Failure::unsent(format!("Redis at {}: {failure}", self.address));
                    self.queue.close(Verdict::Failed(refusal.clone()));
                    self.link.send_replace(Link::Down(refusal));
                    (failure, jittered(REDIAL))
                }
            };
            witness.failed(&failure.cause);
            self.suspect();
            time::sleep_until(dialled + pause).await;
        }
        if self.router.strong_count() > 0 {
            witness.ended("has been replaced");
        }
        // Deadlines are enforced for as long as this runs.
        time::sleep(self.backend.config.timeout + TICK).await;
    }

    fn suspect(&self) {
        if let Some(router) = self.router.upgrade() {
            router.refresh_soon();
        }
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Abilities), Failure> {
        let config = &self.backend.config;
        let connection = Connection::dial(config, &self.address, &config.login, config.database).await?;
        let owns = |key: &[u8]| self.router.upgrade().is_some_and(|router| router.is_owner(&self.address, key));
        let shake = handshake::shake(&self.backend, &connection, handshake::probe_key(&self.backend, owns));
        let abilities = time::timeout(DIAL_TIMEOUT, shake).await.unwrap_or_else(|_| Err(silence()))?;
        Ok((Arc::new(connection), abilities))
    }

    async fn serve(self: &Arc<Self>, connection: Arc<Connection>, abilities: Abilities, witness: &mut Witness) -> End {
        if self.retired.is_cancelled() {
            return End::Retired;
        }
        let _connected = Connected::new(&self.backend.monitor);
        *self.reach.lock() = abilities.reach;
        self.queue.open();
        self.link.send_replace(Link::Up(connection.clone()));
        if let Some(router) = self.router.upgrade().filter(|_| abilities.proven) {
            router.prove();
        }

        let mut rounds = FuturesUnordered::new();
        let mut probes = FuturesUnordered::new();
        let mut closed = pin!(connection.closed());
        let mut retired = pin!(self.retired.cancelled());
        let mut ticker = time::interval(TICK);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut ticks, mut quiet_ticks, mut last_sent) = (0_u32, 0, Instant::now());
        let end = loop {
            let waiting = self.queue.waiting_steps();
            if waiting > 0 && rounds.len() < MAX_ROUNDS {
                let now = Instant::now();
                if rounds.is_empty() || waiting >= FULL_ROUND || now > last_sent + SLOW_REPLY {
                    last_sent = now;
                    rounds.push(self.clone().round(connection.clone(), self.queue.take(now), abilities, now));
                    continue;
                }
            }
            tokio::select! {
                biased;
                Some(result) = rounds.next() => match result {
                    Ok(()) => quiet_ticks = 0,
                    Err(failure) if connection.is_closed() => break End::Closed(failure),
                    Err(failure) => break End::Down(failure),
                },
                () = self.queue.arrival() => {}
                Some(()) = probes.next() => quiet_ticks = 0,
                () = &mut closed => break End::Closed(Failure::unsent(rejection::closed())),
                () = &mut retired => break End::Retired,
                _ = ticker.tick() => {
                    quiet_ticks += 1;
                    if quiet_ticks > SILENT_TICKS {
                        break End::Down(silence());
                    } else if quiet_ticks > SUSPECT_TICKS {
                        self.suspect();
                    } else if ticks >= PROVEN_TICKS {
                        witness.ended("has recovered");
                    }
                    let check_evictions = ticks.is_multiple_of(EVICTION_CHECK_TICKS);
                    if probes.is_empty() && (check_evictions || quiet_ticks >= SUSPECT_TICKS) {
                        probes.push(self.probe(&connection, check_evictions));
                    }
                    ticks = ticks.wrapping_add(1);
                }
            }
        };
        // A slow reply may still come in time for its callers.
        tokio::spawn(time::timeout(self.backend.config.timeout, rounds.count()));
        end
    }

    /// Any reply shows that the node is alive, even an ACL's refusal.
    async fn probe(&self, connection: &Connection, check_evictions: bool) {
        if !check_evictions {
            let _ = connection.command("PING", Vec::new()).await;
        } else if let Ok(info) = connection.command("INFO", vec!["stats".into()]).await
            && let Some(info) = info.as_str()
            && let Some(Ok(total)) = info.lines().find_map(|line| line.strip_prefix("evicted_keys:")).map(str::parse)
        {
            self.backend.monitor.saw_evictions(&self.address, total);
        }
    }

    /// Sends some scripts in one write. An error is a reason to give up the connection.
    async fn round(
        self: Arc<Self>,
        connection: Arc<Connection>,
        flights: impl IntoIterator<Item = Flight>,
        abilities: Abilities,
        sent: Instant,
    ) -> Result<(), Failure> {
        let flights = flights.into_iter().map(|flight| self.fly(&connection, flight, abilities, sent));
        futures_util::future::join_all(flights).await.into_iter().collect()
    }

    async fn fly(
        &self,
        connection: &Connection,
        Flight { id, batch, asking }: Flight,
        abilities: Abilities,
        sent: Instant,
    ) -> Result<(), Failure> {
        let arguments = batch.arguments(abilities.client_clock.then(|| self.backend.clock.now()));
        let reply = connection.eval(&DECIDE, batch.keys.iter(), &arguments, asking).await;
        METRICS.latency.observe(sent.elapsed().as_secs_f64());
        METRICS.batch_size.observe(batch.steps.len() as f64);

        let again = match reply.map(|reply| Reply::decode(&reply, batch.steps.len())) {
            Ok(Some(Reply::Decided(outcomes))) => {
                self.queue.land(id, Ok(outcomes));
                return Ok(());
            }
            Ok(Some(Reply::Stale(now))) => {
                self.backend.saw_time(now);
                Ok(Again { now: Some(now), ..Again::default() })
            }
            Ok(None) => Err(Failure::unknown("the script's reply is malformed")),
            Err(rejection) => self.follow(rejection, batch.keys.len()),
        };
        let verdict = match &again {
            Ok(again) => Verdict::Again(again.clone()),
            Err(failure) => Verdict::Failed(Failure {
                cause: format!("Redis at {}: {failure}", self.address).into(),
                maybe_charged: failure.maybe_charged,
            }),
        };
        self.queue.land(id, Err(verdict));
        again.map(drop)
    }

    fn follow(&self, rejection: Rejection, keys: usize) -> Result<Again, Failure> {
        let singly = Again { singly: true, ..Again::default() };
        let again = match rejection {
            _ if !self.backend.is_cluster() => return Err(rejection.into_failure()),
            Rejection::Moved { slot, to } => {
                if let Some(router) = self.router.upgrade() {
                    router.moved(slot, to);
                }
                Again::default()
            }
            // Before Redis 7, ASK means only that some of the keys have left.
            Rejection::Ask(to) if keys == 1 => Again { ask: Some(to), ..singly },
            Rejection::Ask(_) | Rejection::TryAgain => singly,
            Rejection::NoScript | Rejection::Failed(_) => return Err(rejection.into_failure()),
        };
        METRICS.redirects.inc();
        Ok(again)
    }
}

fn silence() -> Failure {
    Failure::unsent(rejection::unreachable("no answer for more than a second"))
}
