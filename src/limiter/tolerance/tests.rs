//! A seeded simulation of many replicas on one store, with delays, lost replies, crashes, joins and window edges. It has
//! the real counts, roll calls and scripts, and its own network and clock.

use std::{collections::BTreeMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::allowance;
use crate::{
    limit::{Algorithm, Limit, Micros, SECOND, Unit, Window},
    limiter::{
        counts::{Admission, Counts},
        replicas::{Replicas, RollCall},
    },
    store::{self, Action, Clock, Counter, ManualClock, Op, Store, Take},
};

const START: Micros = 1_800_000_000 * SECOND;
const PERIOD: Micros = 4 * SECOND;
const RATE: u64 = 200;
/// All but the joining replicas have counted each other by then.
const SETTLED: Micros = START + 2 * SECOND;

struct Replica {
    counts: Counts,
    replicas: Replicas,
    /// Admitted and not yet sent: by the window's end, the cost and its latest time.
    held: BTreeMap<Micros, (u64, Micros)>,
    is_up: bool,
}

enum Message {
    RollCall(RollCall),
    Write(Op, u64, Micros),
    Call(Op, u64),
}

enum Event {
    Call,
    Tick(usize),
    AtStore(usize, Message),
    Reply(usize, Message),
    /// A replica starts, and perhaps another crashes.
    Start,
}

struct Simulation {
    rng: StdRng,
    store: Store,
    clock: ManualClock,
    counter: Counter,
    replicas: Vec<Replica>,
    events: BTreeMap<(Micros, u64), Event>,
    max_delay: Micros,
    loses_replies: bool,
    /// The time and cost of each admitted call.
    admitted: Vec<(Micros, u64)>,
    from_memory: usize,
    /// What the replicas that started late may add to the bound.
    late_allowances: u64,
}

impl Simulation {
    fn after(&mut self, most: Micros, event: Event) {
        let time = self.clock.now() + self.rng.random_range(1..=most);
        self.events.insert((time, self.rng.random()), event);
    }

    fn start_replica(&mut self) {
        let (counts, replicas) = (Counts::new(10), Replicas::default());
        self.replicas.push(Replica { counts, replicas, held: BTreeMap::new(), is_up: true });
        self.after(SECOND / 10, Event::Tick(self.replicas.len() - 1));
    }

    fn call(&mut self, now: Micros) {
        let (i, cost) = (self.rng.random_range(0..self.replicas.len()), *[1, 1, 1, 3].choose(&mut self.rng).unwrap());
        let (replica, counter) = (&mut self.replicas[i], &self.counter);
        if !replica.is_up {
            return;
        }
        let allowance = replica.replicas.count(now).map_or(0, |count| allowance(&counter.limit, count));
        if let Admission::Held { .. } = replica.counts.admit(counter, cost, allowance, now) {
            let held = replica.held.entry(if counter.has_windows() { counter.receipt_at(now) } else { 0 }).or_default();
            *held = (held.0 + cost, now);
            self.admitted.push((now, cost));
            self.from_memory += 1;
        } else {
            let op = Op::new(counter.clone(), Action::Take(Take::new(cost)));
            self.after(self.max_delay, Event::AtStore(i, Message::Call(op, cost)));
        }
    }

    fn tick(&mut self, i: usize, now: Micros) {
        let replica = &mut self.replicas[i];
        let roll_call = replica.replicas.roll_call(&self.store.global().keys, now).map(Message::RollCall);
        let writes = std::mem::take(&mut replica.held).into_values().map(|(cost, at)| {
            let action = Action::Record { cost, receipt: self.counter.receipt_at(at) };
            Message::Write(Op::new(self.counter.clone(), action), cost, at)
        });
        for message in writes.chain(roll_call).collect::<Vec<_>>() {
            let delay =
                if matches!(message, Message::RollCall(_)) { self.max_delay.min(20_000) } else { self.max_delay };
            self.after(delay, Event::AtStore(i, message));
        }
        self.after(SECOND / 5, Event::Tick(i));
    }

    fn at_store(&mut self, i: usize, mut message: Message, now: Micros) {
        match &mut message {
            Message::RollCall(roll_call) => self.store.run_locally(&mut roll_call.ops),
            // Some writes never arrive, and some lose their reply.
            Message::Write(op, ..) if self.loses_replies && self.rng.random_ratio(1, 20) => {
                if self.rng.random() {
                    self.store.run_locally(&mut [op.clone()]);
                }
            }
            Message::Write(op, ..) => self.store.run_locally(std::slice::from_mut(op)),
            Message::Call(op, cost) => {
                self.store.run_locally(std::slice::from_mut(op));
                if op.outcome().unwrap().fits {
                    self.admitted.push((now, *cost));
                } else if self.counter.limit.algorithm == Algorithm::FixedWindow {
                    let in_window = self.admitted.iter().rev().take_while(|(at, _)| at / PERIOD == now / PERIOD);
                    assert!(in_window.map(|(_, cost)| cost).sum::<u64>() + *cost > RATE, "refused with room left");
                }
            }
        }
        let delay = if matches!(message, Message::RollCall(_)) { self.max_delay.min(20_000) } else { self.max_delay };
        self.after(delay, Event::Reply(i, message));
    }

    fn reply(&mut self, i: usize, message: Message, now: Micros) {
        let Replica { counts, replicas, .. } = &self.replicas[i];
        match message {
            Message::RollCall(roll_call) => replicas.learn(roll_call),
            Message::Call(op, _) => counts.see(&op),
            Message::Write(op, cost, at) if op.is_pending() => counts.lose(&op.counter, cost, at, now),
            Message::Write(op, cost, _) => {
                counts.see(&op);
                counts.release(&op.counter, cost, now);
            }
        }
    }

    /// The most that was admitted beyond what the exact limit allows, in any window or span of time.
    fn excess(&self) -> f64 {
        let (mut windows, mut level, mut last, mut most) = (BTreeMap::<_, f64>::new(), 0.0_f64, START, 0.0_f64);
        for &(at, cost) in &self.admitted {
            let share = |time: Micros| time as f64 / PERIOD as f64;
            *windows.entry(at / PERIOD).or_default() += cost as f64;
            let (current, previous) =
                (windows[&(at / PERIOD)], windows.get(&(at / PERIOD - 1)).copied().unwrap_or(0.0));
            (level, last) = ((level - RATE as f64 * share(at - last)).max(0.0) + cost as f64, at);
            most = most.max(match self.counter.limit.algorithm {
                Algorithm::FixedWindow => current,
                Algorithm::SlidingWindow => current + previous * (1.0 - share(at % PERIOD)),
                _ => level,
            });
        }
        most - RATE as f64
    }
}

fn simulate(seed: u64) -> Simulation {
    let (mut rng, clock) = (StdRng::seed_from_u64(seed), ManualClock::default());
    let algorithm = [Algorithm::FixedWindow, Algorithm::SlidingWindow, Algorithm::TokenBucket][seed as usize % 3];
    let window = Window::new(Unit::Second, (PERIOD / SECOND) as u32, None);
    let limit = Limit { algorithm, tolerance: "20%".parse().unwrap(), ..Limit::new(RATE, window) };
    let config = store::Config { clock: Clock::Manual(clock.clone()), max_counters: 1_000, ..store::Config::default() };
    let (replicas, gap) =
        (*[1, 2, 5, 10, 20].choose(&mut rng).unwrap(), *[3_000, 15_000, 30_000].choose(&mut rng).unwrap());
    let starts = *[0, 0, 3].choose(&mut rng).unwrap();
    let mut it = Simulation {
        max_delay: *[100, 30_000, 700_000].choose(&mut rng).unwrap(),
        loses_replies: rng.random_ratio(1, 3),
        rng,
        store: Store::start(&Arc::new(store::Global::new(config))),
        clock,
        counter: Counter::new("key".into(), limit),
        replicas: Vec::new(),
        events: BTreeMap::from([((SETTLED, 0), Event::Call)]),
        admitted: Vec::new(),
        from_memory: 0,
        late_allowances: 0,
    };
    it.clock.set(START);
    (0..replicas).for_each(|_| it.start_replica());
    (0..starts).for_each(|_| it.after(4 * PERIOD, Event::Start));
    while let Some(((now, _), event)) = it.events.pop_first().filter(|((time, _), _)| *time < START + 4 * PERIOD) {
        it.clock.set(now);
        match event {
            Event::Call => {
                it.call(now);
                it.after(2 * gap, Event::Call);
            }
            Event::Tick(i) | Event::Reply(i, _) if !it.replicas[i].is_up => {}
            Event::Tick(i) => it.tick(i, now),
            Event::AtStore(i, message) => it.at_store(i, message, now),
            Event::Reply(i, message) => it.reply(i, message, now),
            Event::Start => {
                let victim = it.rng.random_range(0..2 * it.replicas.len());
                it.replicas.get_mut(victim).into_iter().for_each(|replica| replica.is_up = false);
                it.start_replica();
                it.late_allowances += allowance(&it.counter.limit, replicas);
            }
        }
    }
    it
}

#[test]
fn all_replicas_together_admit_at_most_the_limit_and_its_tolerance() {
    let seeds = std::env::var("SLUICEGATE_SEEDS").map_or(150, |seeds| seeds.parse().expect("a number of seeds"));
    let (mut exceeded, mut from_memory) = (0, 0);
    for seed in 0..seeds {
        let run = simulate(seed);
        let bound = run.counter.limit.tolerance.of(RATE) + run.late_allowances;
        let (excess, algorithm) = (run.excess(), run.counter.limit.algorithm);
        assert!(excess <= bound as f64, "seed {seed}, {algorithm:?}: {excess} above the limit, with {bound} allowed");
        exceeded += u64::from(excess > 0.0);
        from_memory += u64::from(run.from_memory > run.admitted.len() / 2);
    }
    assert!(exceeded > seeds / 4 && from_memory > seeds / 4, "the runs prove nothing: {exceeded}, {from_memory}");
}
