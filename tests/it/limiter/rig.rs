//! A limiter on some store, with a clock that stands still until a test moves it.

use std::{sync::Arc, time::Duration};

use sluicegate::{
    address::Address,
    call::{Call, Descriptor, Override},
    limit::{Keyword, Micros, Unit},
    limiter::{Answer, Caller, Global, Limiter, Options},
    rules::{Current, Rules},
    store::{
        self, Clock, ManualClock,
        redis::{self, ClockSource, Topology},
    },
};

use crate::support::{Redis, eventually};

pub const ALGORITHMS: [&str; 4] = ["fixed_window", "sliding_window", "token_bucket", "leaky_bucket"];

/// Where every clock starts: a Monday, at the start of an hour.
const START: &str = "2027-02-01T10:00:00Z";

pub fn address(redis: &Redis) -> Address {
    Address::Tcp { host: "127.0.0.1".into(), port: redis.port }
}

/// A store, and a key prefix in it that one case has to itself.
#[derive(Clone)]
pub struct Backend {
    pub config: store::Config,
    pub options: Options,
    clock: ManualClock,
}

impl Backend {
    pub fn new(topology: Option<Topology>, prefix: &str) -> Self {
        let clock = ManualClock::default();
        let config = store::Config {
            key_prefix: prefix.into(),
            redis: topology.map(|it| redis::Config { clock: ClockSource::Client, ..redis::Config::new(it) }),
            clock: Clock::Manual(clock.clone()),
            ..store::Config::default()
        };
        // A year is long enough for any turn in a leaky bucket, and nothing here really waits.
        Self { config, clock, options: Options { max_hold: Duration::from_secs(365 * 86_400), ..Options::default() } }
    }

    /// The same store with other counters.
    pub fn apart(&self, name: &str) -> Self {
        let mut other = self.clone();
        other.config.key_prefix.push_str(name);
        other
    }

    pub fn with(&self, change: impl FnOnce(&mut Options)) -> Self {
        let mut other = self.clone();
        change(&mut other.options);
        other
    }

    /// `rules` is the list of descriptors of the domain `test`.
    pub async fn start(&self, rules: &str) -> Rig {
        let current = Arc::new(Current::empty());
        let limiter = Limiter::start(&Global::new(self.options.clone(), self.config.clone(), current.clone()));
        let rig = Rig { limiter, current, clock: self.clock.clone() };
        rig.reload(rules);
        rig.set_time(START);
        rig.limiter.settled().await;
        eventually("a store without faults", async || {
            let health = rig.limiter.global().health();
            health.proven && health.faults.is_empty()
        })
        .await;
        rig
    }

    /// `user` 3 an hour, `site=all` 10 an hour and `tokens` 1,000 an hour.
    pub async fn usual(&self, algorithm: &str) -> Rig {
        let limit = |rate| format!("rate_limit: {{algorithm: {algorithm}, unit: hour, requests_per_unit: {rate}}}");
        let (user, site, tokens) = (limit(3), limit(10), limit(1_000));
        self.start(&format!("[{{key: user, {user}}}, {{key: site, value: all, {site}}}, {{key: tokens, {tokens}}}]"))
            .await
    }

    /// One rule for the key `user`, from the fields of its `rate_limit`.
    pub async fn limit(&self, fields: &str) -> Rig {
        self.start(&user_rule(fields)).await
    }
}

pub fn user_rule(fields: &str) -> String {
    format!("[{{key: user, rate_limit: {{{fields}}}}}]")
}

pub struct Rig {
    pub limiter: Limiter,
    pub clock: ManualClock,
    current: Arc<Current>,
}

impl Rig {
    /// Another replica on the same counters. The embedded store has only this one.
    pub async fn peer(&self, backend: &Backend, rules: &str) -> Rig {
        match backend.config.redis {
            Some(_) => backend.start(rules).await,
            None => Rig { limiter: self.limiter.clone(), clock: self.clock.clone(), current: self.current.clone() },
        }
    }

    /// What each limit of a descriptor has used, as an operator sees it.
    pub async fn used(&self, descriptor: &str) -> Vec<u64> {
        let counters = self.limiter.counters(&"test".into(), &descriptor.parse().unwrap()).await.unwrap();
        counters.iter().map(|counter| counter.used.unwrap()).collect()
    }

    /// What calls still hold of each limit of a descriptor.
    pub async fn held(&self, descriptor: &str) -> Vec<u64> {
        let counters = self.limiter.counters(&"test".into(), &descriptor.parse().unwrap()).await.unwrap();
        counters.iter().map(|counter| counter.held.unwrap_or(0)).collect()
    }

    /// The ticket of a call that must pass.
    pub async fn open(&self, text: &str) -> String {
        self.ask(text).await.ticket.unwrap_or_else(|| panic!("{text} got no ticket"))
    }

    /// A closing call, with further descriptors if `usage` has any.
    pub async fn close(&self, ticket: &str, usage: &str) -> Answer {
        self.ask(format!("sluicegate_ticket={ticket};{usage}").trim_end_matches(';')).await
    }

    pub fn reload(&self, rules: &str) {
        let rules = Rules::from_yaml(&format!("domain: test\ndescriptors: {rules}")).unwrap_or_else(|e| panic!("{e}"));
        self.current.store(Some(Arc::new(rules)));
    }

    pub fn set_time(&self, time: &str) {
        self.clock.set(time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as Micros);
    }

    /// A negative time turns the clock back.
    pub fn advance(&self, seconds: f64) {
        self.clock.set(self.clock.now().saturating_add_signed((seconds * 1e6).round() as i64));
    }

    pub async fn check(&self, call: &Call) -> Answer {
        self.limiter.check(call, Caller::default()).await.unwrap()
    }

    /// See [`call`] for the notation.
    pub async fn ask(&self, text: &str) -> Answer {
        self.check(&call(text)).await
    }

    pub async fn allows(&self, text: &str) -> bool {
        !self.ask(text).await.refused
    }

    /// How many of some calls pass.
    pub async fn passes(&self, text: &str, calls: usize) -> usize {
        let mut passed = 0;
        for _ in 0..calls {
            passed += usize::from(self.allows(text).await);
        }
        passed
    }

    /// Each status in a word: what remains, `over`, `unlimited`, or `none` if it shows no limit.
    pub async fn statuses(&self, text: &str) -> String {
        let answer = self.ask(text).await;
        let words = answer.statuses.iter().map(|status| match &status.reading {
            _ if status.refused => "over".into(),
            _ if status.unlimited => "unlimited".into(),
            Some(reading) => reading.remaining.to_string(),
            None => "none".into(),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// The first status's reset, as the caller is told it.
    pub async fn reset(&self, text: &str) -> u64 {
        self.ask(text).await.statuses[0].reading.as_ref().unwrap().reset_seconds()
    }
}

/// Reads `a=1,b=2; c=3`. After its entries a descriptor may have `cost=N`, `refund=N` or `limit=N/unit`, and
/// `hits=N` sets the call's own cost.
pub fn call(text: &str) -> Call {
    let mut call = Call { domain: "test".into(), ..Call::default() };
    for part in text.split(';') {
        let mut words = part.split_whitespace();
        let mut descriptor: Descriptor = words.next().map(|entries| entries.parse().unwrap()).unwrap_or_default();
        for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
            match name {
                "cost" => descriptor.hits_addend = Some(value.parse().unwrap()),
                "refund" => (descriptor.hits_addend, descriptor.refund) = (Some(value.parse().unwrap()), true),
                "hits" => call.hits_addend = value.parse().unwrap(),
                "limit" => {
                    let (rate, unit) = value.split_once('/').unwrap();
                    let unit = Unit::from_word(unit).unwrap();
                    descriptor.limit = Some(Override { rate: rate.parse().unwrap(), unit, multiplier: 1 });
                }
                _ => panic!("unknown option {name}"),
            }
        }
        call.descriptors.push(descriptor);
    }
    call
}
