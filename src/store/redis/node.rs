//! One thread's link to one primary: it dials, and is the breaker for that node.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{self, Instant},
};
use tokio_util::sync::CancellationToken;

use super::{
    Backend,
    connection::{Connection, DIAL_TIMEOUT},
    grouping::{Grouping, Reach},
    handshake::{self, Abilities},
    monitor::{Connected, Witness},
    queue::{Again, Queue, Verdict},
    rejection,
    router::{Router, jittered},
    session::{self, End, TICK},
};
use crate::{
    address::Address,
    limit::{Micros, SECOND},
    store::Failure,
};

const REDIAL: Duration = Duration::from_millis(400);
/// The least time from one dial to the next.
const DIAL_GAP: Duration = Duration::from_millis(20);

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
    pub backend: Arc<Backend>,
    pub router: Weak<Router>,
    pub retired: CancellationToken,
    pub grouping: Grouping,
    /// The time in the latest reply, and when that came.
    latest_time: Mutex<(Micros, Instant)>,
}

impl Node {
    pub fn start(address: Address, backend: &Arc<Backend>, router: Weak<Router>) -> Arc<Self> {
        let node = Arc::new(Self {
            address,
            queue: Queue::default(),
            link: watch::Sender::new(Link::Dialling),
            // Until a probe has shown more.
            grouping: Grouping::new(
                backend.keys.prefix(),
                if backend.is_cluster() { Reach::OneSlot } else { Reach::OneKey },
            ),
            latest_time: Mutex::new((0, Instant::now())),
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

    /// Takes the time from a reply. Only a script that was sent after the latest reply came must have a later one.
    pub fn saw_time(&self, time: Micros, sent: Instant, received: Instant) {
        let mut latest = self.latest_time.lock();
        if sent >= latest.1 {
            if latest.0 > time + SECOND {
                self.backend.monitor.saw_clock_step_back(&self.address, latest.0 - time);
            }
            *latest = (time, received);
        }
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
                    let refusal = Failure { maybe_charged: false, ..self.blame(&failure) };
                    self.queue.close(Verdict::Failed(refusal.clone()));
                    self.link.send_replace(Link::Down(refusal));
                    (failure, jittered(REDIAL))
                }
            };
            witness.failed(&failure);
            self.suspect();
            time::sleep_until(dialled + pause).await;
        }
        if self.router.strong_count() > 0 {
            witness.ended("has been replaced");
        }
        // Deadlines are enforced for as long as this runs.
        time::sleep(self.backend.config.timeout + TICK).await;
    }

    pub fn owns(&self, key: &[u8]) -> bool {
        self.router.upgrade().is_some_and(|router| router.is_owner(&self.address, key))
    }

    /// A failure as callers see it.
    pub fn blame(&self, failure: &Failure) -> Failure {
        Failure { cause: format!("Redis at {}: {failure}", self.address).into(), ..*failure }
    }

    /// Has the layout looked up again soon.
    pub fn suspect(&self) {
        if let Some(router) = self.router.upgrade() {
            router.refresh_soon();
        }
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Abilities), Failure> {
        let config = &self.backend.config;
        let connection = Connection::dial(config, &self.address, &config.login, config.database).await?;
        let silence = |_| Err(rejection::silence());
        let abilities =
            time::timeout(DIAL_TIMEOUT, handshake::shake(self, &connection)).await.unwrap_or_else(silence)?;
        Ok((Arc::new(connection), abilities))
    }

    async fn serve(self: &Arc<Self>, connection: Arc<Connection>, abilities: Abilities, witness: &mut Witness) -> End {
        if self.retired.is_cancelled() {
            return End::Retired;
        }
        let _connected = Connected::new(&self.backend.monitor);
        self.grouping.reset(abilities.reach);
        self.queue.open();
        self.link.send_replace(Link::Up(connection.clone()));
        if let Some(router) = self.router.upgrade().filter(|_| abilities.proven) {
            router.prove();
        }
        session::run(self, connection, abilities, witness).await
    }
}
