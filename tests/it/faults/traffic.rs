//! Steady calls, in which each caller has a counter and a cost of its own. So each answer shows whether the counter
//! holds what that caller was told, and whether the answer was meant for that caller.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sluicegate::proto::rls::rate_limit_response::Code;
use tokio::{task::JoinSet, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::support::{Client, Request, Verdict, eventually};

pub const CALLERS: usize = 16;
/// The limit of the rule `caller`.
const LIMIT: u32 = 1_000_000_000;
const PERIOD: Duration = Duration::from_millis(25);

pub struct Traffic {
    client: Client,
    accounts: Vec<Arc<Mutex<Account>>>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

/// One caller's calls.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub passed: u32,
    pub refused: u32,
    pub failed: u32,
    pub slowest: Duration,
    /// How many calls the counter held at the end.
    pub charged: u32,
    /// The most by which an answer showed fewer charges than calls had passed.
    pub forgotten: u32,
}

pub fn descriptor(caller: usize) -> String {
    format!("caller=no{caller:02}")
}

/// What each caller's counter answers now, asked at no cost.
pub async fn survey(client: &Client) -> Vec<Verdict> {
    join_all((0..CALLERS).map(|caller| client.verdict(Request::new(&descriptor(caller)).cost(0)))).await
}

pub async fn wait_for_service(client: &Client) {
    eventually("every counter to be served", async || survey(client).await == [Verdict::Ok; CALLERS]).await;
}

impl Traffic {
    /// Returns once every caller has made some calls.
    pub async fn start(client: &Client) -> Self {
        let accounts: Vec<Arc<Mutex<Account>>> = (0..CALLERS).map(|_| Arc::default()).collect();
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        for (caller, account) in accounts.iter().cloned().enumerate() {
            let (client, stop) = (client.clone(), stop.clone());
            // The callers keep in step, so that their calls share batches.
            let mut ticks = tokio::time::interval(PERIOD);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            tasks.spawn(async move {
                while stop.run_until_cancelled(ticks.tick()).await.is_some() {
                    call(&client, caller, &account).await;
                }
            });
        }
        let traffic = Self { client: client.clone(), accounts, stop, tasks };
        traffic.progress().await;
        traffic
    }

    pub fn accounts(&self) -> Vec<Account> {
        self.accounts.iter().map(|account| account.lock().clone()).collect()
    }

    /// Waits until every caller has begun and ended another call.
    pub async fn progress(&self) {
        let before = self.accounts();
        let moved_on = async || self.accounts().iter().zip(&before).all(|(now, then)| now.calls() > then.calls() + 1);
        eventually("more calls", moved_on).await;
    }

    /// Waits for service, stops, and checks that no call was charged twice.
    pub async fn finish(mut self) -> Vec<Account> {
        wait_for_service(&self.client).await;
        self.progress().await;
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
        let mut accounts = self.accounts();
        for (caller, account) in accounts.iter_mut().enumerate() {
            account.observe(caller, self.client.remaining(descriptor(caller)).await);
        }
        accounts
    }

    /// Also checks that no call failed and no charge was lost.
    pub async fn finish_unharmed(self) {
        for account in self.finish().await {
            assert_eq!((account.passed, account.charged), (account.calls(), account.calls()), "{account:?}");
            assert_eq!(account.forgotten, 0);
        }
    }
}

async fn call(client: &Client, caller: usize, account: &Mutex<Account>) {
    let sent = Instant::now();
    let answer = client.try_call(Request::new(&descriptor(caller)).hits(cost(caller))).await;
    let mut account = account.lock();
    account.slowest = account.slowest.max(sent.elapsed());
    match answer {
        Ok(answer) if answer.overall_code() == Code::Ok => {
            account.passed += 1;
            account.observe(caller, answer.statuses[0].limit_remaining);
        }
        Ok(_) => account.refused += 1,
        Err(_) => account.failed += 1,
    }
}

fn cost(caller: usize) -> u32 {
    100 + caller as u32
}

impl Account {
    pub fn calls(&self) -> u32 {
        self.passed + self.refused + self.failed
    }

    fn observe(&mut self, caller: usize, remaining: u32) {
        let used = LIMIT - remaining;
        assert_eq!(used % cost(caller), 0, "caller {caller} got another's answer");
        self.charged = used / cost(caller);
        self.forgotten = self.forgotten.max(self.passed.saturating_sub(self.charged));
        assert!(self.charged <= self.calls(), "caller {caller} was charged twice: {self:?}");
    }
}
