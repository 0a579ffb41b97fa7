//! Fills a row's Redis with overrides and blocks.

use std::sync::Arc;

use sluicegate::{
    address::Address,
    limiter::{Global, Limiter, Options, Size, Target},
    rules::{Current, Rules},
    store::{self, redis},
};

use super::rows::AMPLE;
use crate::support::Redis;

/// Half are overrides for users who call, and half are blocks of others.
pub async fn fill(redis: &Redis, count: u64) {
    let rules = "{domain: test, descriptors: [{key: user, rate_limit: {requests_per_unit: 1, unit: day}}]}";
    let rules = Arc::new(Current::from_pointee(Rules::from_yaml(rules).unwrap()));
    let topology = redis::Topology::Single(Address::Tcp { host: "127.0.0.1".into(), port: redis.port });
    let config = store::Config { redis: Some(redis::Config::new(topology)), ..store::Config::default() };
    let limiter = Limiter::start(&Global::new(Options::default(), config, rules));
    let mut all = Vec::new();
    for i in 0..count / 2 {
        let target = Target { domain: "test", descriptor: &format!("user=u{i}").parse().unwrap(), name: None };
        all.push(limiter.new_override(target, Size::To(AMPLE - 1)).await.unwrap());
        all.push(limiter.new_block("test", &format!("user=blocked{i}").parse().unwrap()));
    }
    limiter.put_adjustments(all).await.unwrap();
    limiter.stop().await;
}
