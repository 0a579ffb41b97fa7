//! What only a store outside the process has: a stored format, undos, remembered refusals and leases.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sluicegate::{
    limit::{Algorithm, Limit, SECOND, Unit},
    store::{self, Action, Counter, Op, Outcome, Store, Take, redis::ClockSource},
};

use super::{
    rig::{ALGORITHMS, Backend, Rig, user_rule},
    single,
};
use crate::support::{Redis, clear_of_window_edge, eventually};

fn doubles(numbers: [u64; 3]) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| (number as f64).to_le_bytes()).collect()
}

/// Later releases must read these very keys and bytes.
#[tokio::test]
async fn the_stored_format_does_not_change() {
    let redis = Redis::start().await;
    let backend = Backend::new(single(&redis), "");
    let (now, hour) = (1_801_477_800 * SECOND, 3_600 * SECOND);
    let end = now + hour / 2;
    // The key, what it holds, what a limit of 3 an hour has left, and when the key expires after one more call.
    let stored = [
        ("{222}test:user=a:f1h", [end, 1, 0], "2", 1_801),
        ("{222}test:user=a:s1h", [end, 1, 2], "1", 5_401),
        ("{222}test:user=a:t1h", [now, 1, hour / 2], "1", 3_001),
        ("{222}test:user=a:l1h", [now, 1, hour / 2], "1", 3_001),
    ];
    for (algorithm, (key, state, left, expires)) in ALGORITHMS.into_iter().zip(stored) {
        let rig = backend.usual(algorithm).await;
        rig.clock.set(now);
        ::redis::cmd("SET")
            .arg(key)
            .arg(doubles(state))
            .arg("EX")
            .arg(if algorithm.ends_with("window") { expires } else { 1 + expires / 2 })
            .exec(&mut redis.connection().unwrap())
            .unwrap();
        assert_eq!(rig.statuses("user=a cost=0").await, left, "{key}");
        assert!(rig.allows("user=a").await);
        assert_eq!(redis.query::<Vec<u8>>(&["GET", key]), doubles([state[0], 2, state[2]]), "{key}");
        assert!((expires - 30..=expires).contains(&redis.query::<i64>(&["TTL", key])), "{key}");
    }
    assert_eq!(redis.query::<String>(&["GET", "sluicegate-hash-tags"]), "16");
}

#[tokio::test]
async fn shared_counters_have_the_references_keys_values_and_windows() {
    let redis = Redis::start().await;
    let backend = Backend::new(single(&redis), "p:").with(|options| options.share_reference_counters = true);
    let rig = backend.limit("requests_per_unit: 5, unit: month").await;
    // 30-day windows from 1970, and not February.
    let key = "p:test_user_a_1801440000";
    rig.advance(86_400.0);
    redis.run(&format!("SET {key} 3"));
    assert_eq!(rig.passes("user=a", 5).await, 2);
    assert_eq!(redis.query::<u64>(&["GET", key]), 5);
    assert_eq!(rig.reset("user=a").await, 29 * 86_400 - 10 * 3_600);
    rig.reload("[{key: user, rate_limits: [{requests_per_unit: 9, unit: hour}, {requests_per_unit: 5, unit: month}]}]");
    assert!(!rig.allows("user=a").await, "a limit put in front reset the quota");
    rig.set_time("2027-03-03T00:00Z");
    assert_eq!(rig.passes("user=a", 6).await, 5);
    assert_eq!(redis.query::<u64>(&["GET", "p:test_user_a_1804032000"]), 5);
}

#[tokio::test]
async fn shared_months_can_follow_the_calendar_while_years_do_not() {
    let redis = Redis::start().await;
    let backend = Backend::new(single(&redis), "")
        .with(|options| (options.share_reference_counters, options.calendar_months) = (true, true));
    let rig = backend.limit("requests_per_unit: 2, unit: month").await;
    for (time, start, seconds_left) in [
        ("2027-01-04T00:00Z", 1_798_761_600, 28 * 86_400),
        ("2027-02-28T23:59:00Z", 1_801_440_000, 60),
        ("2027-03-01T00:00Z", 1_803_859_200, 31 * 86_400),
        ("2028-02-01T00:00Z", 1_832_976_000, 29 * 86_400),
    ] {
        rig.set_time(time);
        assert_eq!((rig.passes("user=a", 3).await, rig.reset("user=a").await), (2, seconds_left), "{time}");
        assert_eq!(redis.query::<u64>(&["GET", &format!("test_user_a_{start}")]), 2, "{time}");
        assert_eq!(rig.used("user=a").await, [2]);
    }
    assert!(rig.allows("user=b limit=1/month").await && rig.allows("user=c limit=1/year").await);
    assert_eq!([redis.keys("*_b_*"), redis.keys("*_c_*")], [["test_user_b_1832976000"], ["test_user_c_1829088000"]]);
}

#[tokio::test]
async fn the_calendar_follows_redis_when_our_clock_is_wrong() {
    clear_of_window_edge(Duration::from_secs(86_400), Duration::from_secs(30)).await;
    let redis = Redis::start().await;
    for share in [false, true] {
        let mut backend = Backend::new(single(&redis), "").with(|options| options.share_reference_counters = share);
        backend.config.redis.as_mut().unwrap().clock = ClockSource::Server;
        let rig = backend.limit("requests_per_unit: 3, unit: month").await;
        for (time, passes) in [
            ("1999-05-05T00:00Z", true),
            ("2050-01-01T00:00Z", true),
            ("2010-01-01T00:00Z", true),
            ("2060-01-01T00:00Z", false),
        ] {
            rig.set_time(time);
            assert_eq!(rig.allows("user=a").await, passes, "{time}");
        }
    }
}

/// One counter of 3 a minute, reached without the limiter so that a charge and its undo can be apart in time.
struct Direct {
    store: Store,
    counter: Counter,
    rig: Rig,
}

impl Direct {
    async fn new(redis: &Redis, algorithm: Algorithm) -> Self {
        let backend = Backend::new(single(redis), "");
        let rig = backend.start("[]").await;
        let limit = Limit { algorithm, ..Limit::new(3, Unit::Minute.into()) };
        let counter = Counter::new(rand::random::<u64>().to_string().into(), limit);
        Self { store: Store::start(&Arc::new(store::Global::new(backend.config))), counter, rig }
    }

    async fn run(&self, action: Action) -> Outcome {
        self.store.run_all(&[Op::new(self.counter.clone(), action)]).await.remove(0).unwrap()
    }

    async fn take(&self, cost: u64) -> Outcome {
        self.run(Action::Take(Take { max_wait: 600 * SECOND, ..Take::new(cost) })).await
    }

    /// Undoes a charge of 1, and returns what is left.
    async fn undo(&self, charge: Outcome) -> i64 {
        self.run(Action::Undo { cost: 1, receipt: charge.receipt }).await.left
    }
}

#[tokio::test]
async fn an_undo_is_void_in_the_next_window() {
    let redis = Redis::start().await;
    for (algorithm, room) in [(Algorithm::FixedWindow, 3), (Algorithm::SlidingWindow, 2)] {
        let direct = Direct::new(&redis, algorithm).await;
        direct.rig.advance(59.999);
        let charge = direct.take(1).await;
        direct.rig.advance(0.002);
        assert!(direct.take(room).await.fits);
        assert_eq!(direct.undo(charge).await, 0, "{algorithm:?}");
    }
}

#[tokio::test]
async fn an_undo_does_not_give_back_a_token_that_has_refilled() {
    let redis = Redis::start().await;
    let direct = Direct::new(&redis, Algorithm::TokenBucket).await;
    let charge = direct.take(1).await;
    direct.rig.advance(20.0);
    assert!(direct.take(3).await.fits);
    assert_eq!(direct.undo(charge).await, 0);
}

#[tokio::test]
async fn only_the_last_turn_in_a_leaky_bucket_is_given_back() {
    let redis = Redis::start().await;
    let direct = Direct::new(&redis, Algorithm::LeakyBucket).await;
    let [_, second, third] = [direct.take(1).await, direct.take(1).await, direct.take(1).await];
    direct.rig.advance(1.0);
    assert_eq!(direct.undo(second).await, 0);
    assert_eq!(direct.undo(third).await, 1);
    assert_eq!(direct.take(1).await.receipt, third.receipt);
}

#[tokio::test]
async fn a_refusal_is_remembered_until_something_could_change_it() {
    let redis = Redis::start().await;
    let rig = Backend::new(single(&redis), "").usual("fixed_window").await;
    assert_eq!(rig.passes("user=a", 4).await, 3);
    let before = redis.calls_of("evalsha");
    assert_eq!(rig.passes("user=a", 100).await, 0);
    assert_eq!(rig.statuses("site=all; user=a").await, "none over");
    rig.advance(0.099);
    assert_eq!(rig.reset("user=a").await, 3_600);
    assert!(redis.calls_of("evalsha") <= before + 1, "the refusal is looked up again once at most");

    // A cost that may be usage, a raised limit, and the passing of 100 ms each go to Redis.
    assert_eq!(rig.statuses("tokens=a cost=5; user=a").await, "1000 over");
    assert!(rig.allows("user=a limit=4/hour").await);
    assert!(!rig.allows("user=a").await);
    redis.run("FLUSHALL");
    assert!(!rig.allows("user=a").await);
    rig.advance(0.1);
    assert!(rig.allows("user=a").await);
}

#[tokio::test]
async fn a_cheaper_call_is_not_held_back_by_a_remembered_refusal() {
    let redis = Redis::start().await;
    let rig = Backend::new(single(&redis), "").usual("token_bucket").await;
    assert!(!rig.allows("user=a hits=4").await);
    assert!(rig.ask("user=a hits=4").await.remembered);
    assert!(rig.allows("user=a hits=3").await);
}

#[tokio::test]
async fn a_blocked_flood_with_a_price_is_refused_from_memory() {
    let redis = Redis::start().await;
    let rig = Backend::new(single(&redis), "").usual("fixed_window").await;
    assert_eq!(rig.passes("user=a cost=3", 2).await, 1);
    for cost in 1..50 {
        assert!(rig.ask(&format!("user=a cost={cost}")).await.remembered, "{cost}");
    }
}

#[tokio::test]
async fn a_shared_counter_with_a_huge_value_has_a_short_key_and_keeps_its_count() {
    let redis = Redis::start().await;
    let backend = Backend::new(single(&redis), "").with(|options| options.share_reference_counters = true);
    let rig = backend.limit("requests_per_unit: 5, unit: day").await;
    let [known, new] = ["k", "n"].map(|letter| letter.repeat(500_000));
    redis.run(&format!("SET test_user_{known}_1801440000 3"));
    assert_eq!(rig.passes(&format!("user={known}"), 5).await, 2);
    assert_eq!(rig.passes(&format!("user={new}"), 7).await, 5);
    assert_eq!(redis.keys("*").iter().filter(|key| key.len() > 100).count(), 1);
}

#[tokio::test]
async fn marks_and_an_overrides_bucket_have_keys_of_their_own() {
    let redis = Redis::start().await;
    let rig = Backend::new(single(&redis), "").usual("token_bucket").await;
    let now = rig.clock.now();
    for call in ["user=a cost=0", "user=a limit=5/hour", "user=a refund=1", "user=a hits=9", "user=a hits=9"] {
        rig.ask(call).await;
    }
    let value = |key: &str| redis.query::<Vec<u8>>(&["GET", &format!("{{222}}test:user=a:{key}")]);
    assert_eq!(value("t1h+override5"), doubles([now, 1, 0]));
    assert_eq!(value("checks"), doubles([now, 0, 0]));
    assert_eq!(value("t1h:refused"), doubles([now, 9, 0]));
    assert_eq!(redis.keys("*test:rule#*:refunds").len(), 1);
}

async fn used(rig: &Rig) -> u64 {
    rig.used("user=a").await[0]
}

#[tokio::test]
async fn three_replicas_with_leases_admit_nearly_all_of_a_limit_and_no_more() {
    let redis = Redis::start().await;
    let backend = Backend::new(single(&redis), "");
    let replicas = join_all((0..3).map(|_| backend.limit("requests_per_unit: 50000, unit: hour, lease: true"))).await;
    let passed: usize = join_all(replicas.iter().map(|rig| rig.passes("user=a", 20_000))).await.into_iter().sum();
    assert!((49_500..=50_000).contains(&passed), "{passed} passed");
    assert!(redis.calls_of("evalsha") < 25_000, "leases were not used");
}

#[tokio::test]
async fn what_is_left_of_a_lease_goes_back() {
    let redis = Redis::start().await;
    for algorithm in &ALGORITHMS[..3] {
        let backend = Backend::new(single(&redis), "");
        let leased = format!("algorithm: {algorithm}, requests_per_unit: 1000000, unit: hour, lease: true");
        let rules = user_rule(&leased);
        let rig = backend.start(&rules).await;
        assert_eq!(rig.passes("user=a", 1_000).await, 1_000);
        eventually("an idle lease to go back", async || used(&rig).await == 1_000).await;

        assert_eq!(rig.passes("user=a", 1_000).await, 1_000);
        rig.reload(&user_rule(&leased.replace("1000000", "5")));
        assert!(!rig.allows("user=a").await, "a lease outlived its limit");
        rig.reload(&rules);
        assert_eq!(rig.passes("user=a", 1_000).await, 1_000);
        rig.limiter.stop().await;
        assert_eq!(used(&rig).await, 3_000, "{algorithm}");
    }
}
