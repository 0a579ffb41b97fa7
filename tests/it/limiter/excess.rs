//! Random calls, overrides, refunds and reloads, against the callers' own record of what was admitted.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    clustered,
    rig::{ALGORITHMS, Backend},
    single,
};
use crate::support::{Cluster, Redis};

/// A run lasts under a minute, in which a bucket of these sizes regains no whole token.
const SIZES: [u64; 4] = [1, 7, 30, 100];

async fn admits_no_more_than_each_limit(backend: Backend, seeds: u64) {
    let rig = backend.start("[]").await;
    for seed in 0..seeds {
        let rng = &mut StdRng::seed_from_u64(seed);
        let algorithm = ALGORITHMS.choose(rng).unwrap();
        let reload = |[user, site]: [u64; 2]| {
            let limit = |rate| format!("{{algorithm: {algorithm}, requests_per_unit: {rate}, unit: day}}");
            let hourly = "{requests_per_unit: 150, unit: hour}";
            rig.reload(&format!(
                "[{{key: user, rate_limits: [{}, {hourly}]}}, {{key: site, rate_limit: {}}}]",
                limit(user),
                limit(site)
            ));
        };
        let mut sizes = [100, 100];
        reload(sizes);
        rig.set_time("2027-02-01T10:00:00Z");
        // What is admitted and not refunded: under the user's rule, under the site's, and in the user's hour.
        let (mut admitted, mut charges) = ([0; 3], Vec::<(String, [u64; 3])>::new());
        for step in 0..120 {
            rig.advance(rng.random_range(0.0..0.3));
            let cost = *[0, 1, 1, 1, 2, 9, 40].choose(rng).unwrap();
            let limit = [1, 20, 4_000_000_000_u32].choose(rng).map(|rate| format!("limit={rate}/day"));
            let limit = limit.filter(|_| rng.random_ratio(1, 4));
            let with_site = rng.random_ratio(1, 3);
            let mut text = format!("user={seed} {} AMOUNT={cost}", limit.as_deref().unwrap_or_default());
            if with_site {
                text += &format!("; site={seed} AMOUNT={cost}");
            }
            let charge = [cost * u64::from(limit.is_none()), cost * u64::from(with_site), cost];
            match rng.random_range(0..10) {
                0 => {
                    sizes = [(); 2].map(|()| *SIZES.choose(rng).unwrap());
                    reload(sizes);
                }
                1 if !charges.is_empty() => {
                    let (text, charge) = charges.swap_remove(rng.random_range(0..charges.len()));
                    rig.ask(&text.replace("AMOUNT", "refund")).await;
                    (0..3).for_each(|i| admitted[i] -= charge[i]);
                }
                _ if rig.allows(&text.replace("AMOUNT", "cost")).await => {
                    for (i, most) in [sizes[0], sizes[1], 150].into_iter().enumerate().filter(|(i, _)| charge[*i] > 0) {
                        admitted[i] += charge[i];
                        assert!(
                            admitted[i] <= most,
                            "seed {seed}, step {step}, {algorithm}, {text}: {admitted:?} of {sizes:?}"
                        );
                    }
                    charges.push((text, charge));
                }
                _ => {}
            }
        }
    }
}

#[tokio::test]
async fn no_limit_of_the_embedded_store_admits_too_much() {
    admits_no_more_than_each_limit(Backend::new(None, ""), 150).await;
}

#[tokio::test]
async fn no_limit_on_redis_admits_too_much() {
    admits_no_more_than_each_limit(Backend::new(single(&Redis::start().await), ""), 30).await;
}

#[tokio::test]
async fn no_limit_on_a_cluster_admits_too_much() {
    admits_no_more_than_each_limit(Backend::new(clustered(&Cluster::start().await), ""), 30).await;
}
