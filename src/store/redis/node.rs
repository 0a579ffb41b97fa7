//! One thread's link to one primary: it dials, and is the breaker for that node.

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::{ops::RangeInclusive, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{self, Instant},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    backend::Backend,
    batching,
    connection::{Connection, DIAL_TIMEOUT},
    grouping::{Grouping, Reach},
    handshake::{self, Capabilities},
    liveness::{Activity, Liveness, TICK},
    monitor::{FaultLog, Unproven},
    pipeline::Pipeline,
    queue::{Queue, Response, Retry},
    rejection,
};
use crate::{address::Address, store::Failure};

const REDIAL: Duration = Duration::from_millis(400);
/// The least time from one dial to the next.
const DIAL_GAP: Duration = Duration::from_millis(20);

/// From three quarters to five quarters of a time, so that replicas do not act in step.
pub fn jittered(time: Duration) -> Duration {
    time.mul_f64(rand::random_range(0.75..1.25))
}

/// Nothing while a connection is being made, for which calls wait. A failure is what they get at once.
type State = Option<Result<Arc<Connection>, Failure>>;

/// What one thread's nodes tell its router.
pub struct Signals {
    /// The layout should be looked up again soon.
    pub refresh: Notify,
    pub unproven: Unproven,
}

pub struct Node {
    pub address: Address,
    pub queue: Arc<Queue>,
    pub grouping: Arc<Grouping>,
    state: watch::Sender<State>,
    /// The slots that it owns, as far as the router knows.
    pub slots: Mutex<Vec<RangeInclusive<usize>>>,
    backend: Arc<Backend>,
    signals: Arc<Signals>,
    activity: Arc<Activity>,
    retired: CancellationToken,
}

impl Node {
    pub fn start(address: Address, backend: &Arc<Backend>, signals: &Arc<Signals>) -> Arc<Self> {
        // Until the handshake has shown more.
        let reach = if backend.is_cluster() { Reach::OneSlot } else { Reach::OneKey };
        let node = Arc::new(Self {
            address,
            queue: Arc::default(),
            grouping: Arc::new(Grouping::new(backend.keys.prefix(), reach)),
            state: watch::Sender::new(None),
            slots: Mutex::default(),
            backend: backend.clone(),
            signals: signals.clone(),
            activity: Arc::default(),
            retired: CancellationToken::new(),
        });
        let (task, queue) = (node.clone(), node.queue.clone());
        tokio::spawn(async move {
            let _deadlines = AbortOnDropHandle::new(tokio::spawn(async move { queue.enforce_deadlines().await }));
            task.stay_connected().await;
        });
        node
    }

    /// Waits for a dial that is under way.
    pub async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let state = self.state.subscribe().wait_for(Option::is_some).await.ok().and_then(|state| state.clone());
        state.expect("this node has the sender")
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.state.borrow(), Some(Err(_)))
    }

    /// Sends waiting calls back to be routed again. Those in flight still get their replies.
    pub fn retire(&self) {
        self.queue.close(Response::Retry(Retry::Afresh));
        self.retired.cancel();
    }

    fn owns(&self, key: &[u8]) -> bool {
        let slot = self.backend.slot(key).into();
        self.slots.lock().iter().any(|slots| slots.contains(&slot))
    }

    async fn stay_connected(&self) {
        let mut log = FaultLog::new(&self.backend.monitor, format!("Redis at {}", self.address));
        while let (dialled, Some(connected)) = (Instant::now(), self.retired.run_until_cancelled(self.connect()).await)
        {
            let (failure, was_closed) = match connected {
                _ if self.retired.is_cancelled() => break,
                Ok((connection, capabilities)) => {
                    (self.serve(&connection, capabilities, &mut log).await, connection.is_closed())
                }
                Err(failure) => (failure, false),
            };
            if self.retired.is_cancelled() {
                break;
            } else if was_closed {
                // A new connection may well work at once.
                self.state.send_replace(None);
            } else {
                let refusal = Failure { maybe_charged: false, ..rejection::at(&self.address, &failure) };
                self.queue.close(Response::Failed(refusal.clone()));
                self.state.send_replace(Some(Err(refusal)));
            }
            log.failed(&failure);
            self.signals.refresh.notify_one();
            time::sleep_until(dialled + if was_closed { DIAL_GAP } else { jittered(REDIAL) }).await;
        }
        log.ended("is no longer used");
        // Deadlines are enforced for as long as this runs.
        time::sleep(self.backend.config.timeout + TICK).await;
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Capabilities), Failure> {
        let config = &self.backend.config;
        let connection = Connection::dial(config, &self.address, &config.login, config.database).await?;
        let handshake = time::timeout(DIAL_TIMEOUT, handshake::run(&self.backend, &connection, |key| self.owns(key)));
        let capabilities = handshake.await.unwrap_or_else(|_| Err(rejection::silence()))?;
        Ok((Arc::new(connection), capabilities))
    }

    /// Sends calls over a connection, and returns why it should be given up.
    async fn serve(&self, connection: &Arc<Connection>, capabilities: Capabilities, log: &mut FaultLog) -> Failure {
        let Self { backend, queue, grouping, activity, signals, .. } = self;
        backend.monitor.connections.fetch_add(1, Relaxed);
        grouping.reset(capabilities.reach);
        queue.open();
        self.state.send_replace(Some(Ok(connection.clone())));
        if capabilities.proven {
            signals.unproven.end(true);
        }
        let client_clock = capabilities.client_clock;
        let liveness =
            Liveness { backend, connection, client_clock, grouping, activity, owns: |key: &[u8]| self.owns(key) };
        let fault = batching::start(Pipeline {
            backend: backend.clone(),
            connection: connection.clone(),
            client_clock,
            queue: queue.clone(),
            grouping: grouping.clone(),
            activity: activity.clone(),
        });
        let failure = tokio::select! {
            biased;
            () = self.retired.cancelled() => rejection::closed(),
            Ok(failure) = fault => failure,
            () = connection.closed() => rejection::closed(),
            failure = liveness.watch(log, &signals.refresh) => failure,
            never = liveness.follow_password() => never,
        };
        backend.monitor.connections.fetch_sub(1, Relaxed);
        failure
    }
}
