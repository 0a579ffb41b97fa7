//! The scripts against the model, on random rules, calls and times. They must agree exactly.

use std::time::Duration;

use num_traits::ToPrimitive;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sluicegate::{
    call::{Call, Descriptor, Entry},
    limit::{Algorithm, Charge, Keyword, Limit, MAX_LIMIT, SECOND, Unit, Window, Zone},
    limiter::Answer,
    store::redis::Topology,
};

use super::{clustered, model::Model, rig::Backend, single};
use crate::support::{Cluster, Redis};

/// Small as often as huge.
fn any_size(rng: &mut StdRng) -> u64 {
    match rng.random_range(0..10) {
        0 => *[0, 1, 1 << 32, MAX_LIMIT].choose(rng).unwrap(),
        1..6 => rng.random_range(1..12),
        _ => rng.random_range(0..=MAX_LIMIT) >> rng.random_range(0..53),
    }
}

fn any_word<T: Keyword>(rng: &mut StdRng) -> T {
    T::WORDS.choose(rng).unwrap().1
}

fn any_limit(rng: &mut StdRng) -> Limit {
    let algorithm =
        std::iter::repeat_with(|| any_word::<Algorithm>(rng)).find(|it| *it != Algorithm::InFlight).unwrap();
    let zone = Zone::named("Europe/Berlin").filter(|_| !algorithm.is_bucket() && rng.random());
    let window = Window::new(any_word::<Unit>(rng), *[1, 1, 7].choose(rng).unwrap(), zone);
    let mut limit = Limit { algorithm, charge: Some(any_word(rng)), ..Limit::new(0, window) };
    resize(&mut limit, rng);
    limit
}

fn resize(limit: &mut Limit, rng: &mut StdRng) {
    limit.rate = any_size(rng);
    limit.burst = limit.algorithm.is_bucket().then(|| any_size(rng).max(1));
}

fn rules(models: &[Model]) -> String {
    let rules = models.iter().enumerate().map(|(key, Model { limit, .. })| {
        serde_json::json!({"key": key.to_string(), "rate_limit": {
            "algorithm": limit.algorithm.word(),
            "requests_per_unit": limit.rate,
            "burst": limit.burst,
            "unit": limit.window.unit().word(),
            "unit_multiplier": limit.window.multiplier(),
            "time_zone": limit.window.zone().map(Zone::name),
            "charge": limit.charge.map(Charge::word),
        }})
    });
    serde_json::Value::from_iter(rules).to_string()
}

#[derive(Clone, Copy, Debug)]
struct Ask {
    counter: usize,
    cost: u64,
    refund: bool,
}

fn any_ask(models: &[Model], now: u64, rng: &mut StdRng) -> Ask {
    let counter = rng.random_range(0..models.len());
    let (remaining, capacity) = (models[counter].remaining(now), models[counter].limit.capacity());
    let costs = [0, 1, 1, remaining, remaining + 1, rng.random_range(0..=capacity) / 2, any_size(rng), u64::MAX];
    let cost = *costs.choose(rng).unwrap();
    Ask { counter, cost, refund: cost > 0 && rng.random_ratio(1, 8) }
}

/// Applies a call to the models, and checks the limiter's answer to it.
fn compare(models: &mut [Model], asks: &[Ask], answer: &Answer, now: u64) -> Result<(), String> {
    let apply = |model: &mut Model, ask: &Ask, may_pass: bool| match ask.refund {
        true => model.refund(ask.cost, now),
        false if may_pass || model.limit.charge == Some(Charge::Always) => model.charge(ask.cost, now),
        false => {}
    };
    let (mut trial, mut verdicts, mut wait) = (models.to_vec(), Vec::new(), 0);
    for ask in asks {
        let model = &mut trial[ask.counter];
        let fits = ask.refund || model.fits(ask.cost, now);
        if fits && !ask.refund && ask.cost > 0 {
            wait = wait.max(model.queue(now).floor().to_u64().unwrap());
        }
        apply(model, ask, fits);
        verdicts.push((fits, model.clone()));
    }
    let passes = verdicts.iter().all(|(fits, _)| *fits);
    let held = answer.hold.as_ref().map_or(0, |hold| hold.wait.as_micros() as u64);
    if answer.refused == passes || held != if passes { wait } else { 0 } {
        return Err(format!("the model passes: {passes}, with a wait of {wait}"));
    }

    for ((ask, (fits, tried)), status) in asks.iter().zip(verdicts).zip(&answer.statuses) {
        let once = asks.iter().filter(|other| other.counter == ask.counter).count() == 1;
        let model = &mut models[ask.counter];
        apply(model, ask, passes);
        let Some(reading) = &status.reading else {
            assert!(answer.remembered);
            continue;
        };
        let reset = reading.reset.as_micros() as u64;
        let right = match fits {
            true if passes || once => {
                !reading.over && reading.remaining == model.remaining(now) && model.resets_after(reset, None, now)
            }
            true => !reading.over,
            // A remembered wait that never ends counts down until the store is asked again.
            false => reading.over && (answer.remembered || tried.resets_after(reset, Some(ask.cost), now)),
        };
        if !right {
            return Err(format!("in the model, {ask:?} fits: {fits}, and {} remain", model.remaining(now)));
        }
    }
    Ok(())
}

async fn agrees_with_the_model(topology: Option<Topology>, seeds: std::ops::Range<u64>) {
    let max_wait = 3_600_000_000;
    let backend = Backend::new(topology, "").with(|options| options.max_hold = Duration::from_micros(max_wait));
    let rig = backend.start("[]").await;
    let start = rig.clock.now();
    for seed in seeds {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut models: Vec<_> = (0..rng.random_range(1..4)).map(|_| Model::new(any_limit(rng), max_wait)).collect();
        rig.reload(&rules(&models));
        let (mut now, mut last_refusal) = (start, 0);
        for step in 0..40 {
            let asks: Vec<_> = (0..rng.random_range(1..4)).map(|_| any_ask(&models, now, rng)).collect();
            let descriptors = asks.iter().map(|ask| Descriptor {
                entries: vec![Entry::new(ask.counter.to_string(), seed.to_string())],
                hits_addend: Some(ask.cost),
                refund: ask.refund,
                limit: None,
            });
            if asks.iter().any(|ask| ask.refund) {
                // A refund soon after a refusal would be taken for that call's.
                now = now.max(last_refusal + 2 * SECOND);
            }
            rig.clock.set(now);
            let answer =
                rig.check(&Call { domain: "test".into(), descriptors: descriptors.collect(), hits_addend: 0 }).await;
            if let Err(problem) = compare(&mut models, &asks, &answer, now) {
                panic!("seed {seed}, step {step}: {problem}\n{}\n{asks:?}\n{:?}", rules(&models), answer.statuses);
            }

            last_refusal = if answer.refused { now } else { last_refusal };

            // Go on to a time that matters: a reset, just before it, or some part of a window.
            let reset = answer.statuses[0].reading.as_ref().map_or(0, |reading| reading.reset.as_micros() as u64);
            let period = models[asks[0].counter].limit.window.period();
            let steps =
                [0, 0, 1, reset, reset.saturating_sub(1), rng.random_range(0..period) >> rng.random_range(0..12)];
            now += steps.choose(rng).unwrap().min(&(2 * 365 * 86_400_000_000));
            if rng.random_ratio(1, 10) && models[0].limit.algorithm == Algorithm::FixedWindow {
                resize(&mut models[0].limit, rng);
                rig.reload(&rules(&models));
            }
        }
    }
}

/// `SLUICEGATE_SEEDS` asks for a longer search.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SLUICEGATE_SEEDS").map_or(usual, |seeds| seeds.parse().expect("a number of seeds"))
}

#[tokio::test]
async fn the_embedded_store_agrees_with_the_model() {
    agrees_with_the_model(None, seeds(400)).await;
}

#[tokio::test]
async fn redis_agrees_with_the_model() {
    agrees_with_the_model(single(&Redis::start().await), seeds(100)).await;
}

#[tokio::test]
async fn a_cluster_agrees_with_the_model() {
    agrees_with_the_model(clustered(&Cluster::start().await), seeds(100)).await;
}
