//! The stream of requests that descriptors with random parts, such as `user=u{100000}`, make.

use std::str::FromStr;

use bytes::BytesMut;
use rand::{RngExt, rngs::SmallRng};

use crate::{
    proto::{
        common::{RateLimitDescriptor, rate_limit_descriptor::Entry},
        rls::RateLimitRequest,
    },
    traffic::template::Template,
};

/// Stands for a random number below it.
#[derive(Clone, Copy, Debug)]
pub struct Bound(u64);

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().ok().filter(|&bound| bound > 0).map(Self).ok_or("write a whole number above 0")
    }
}

/// What every call looks like.
#[derive(Clone, Debug)]
pub struct Workload {
    pub domain: String,
    pub descriptors: Vec<Template<Bound>>,
    pub hits_addend: u32,
}

/// One request, whose random parts are drawn again for each call.
pub struct Requests<'a> {
    workload: &'a Workload,
    request: RateLimitRequest,
    values: BytesMut,
    random: SmallRng,
}

impl<'a> Requests<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let descriptors = workload.descriptors.iter().map(|Template(entries)| RateLimitDescriptor {
            entries: entries
                .iter()
                .map(|(key, value)| Entry { key: key.clone(), value: value.ending.clone() })
                .collect(),
            ..RateLimitDescriptor::default()
        });
        let (domain, hits_addend) = (workload.domain.clone().into(), workload.hits_addend);
        let request = RateLimitRequest { domain, descriptors: descriptors.collect(), hits_addend };
        Self { workload, request, values: BytesMut::with_capacity(16 << 10), random: rand::make_rng() }
    }

    pub fn draw(&mut self) -> &RateLimitRequest {
        let entries = self.request.descriptors.iter_mut().flat_map(|descriptor| &mut descriptor.entries);
        let values = self.workload.descriptors.iter().flat_map(|template| &template.0).map(|(_, value)| value);
        for (entry, value) in entries.zip(values) {
            entry.value = value.fill(&mut self.values, |&Bound(bound), out| {
                out.extend_from_slice(itoa::Buffer::new().format(self.random.random_range(0..bound)).as_bytes());
            });
        }
        &self.request
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_combination_is_drawn_and_no_other() {
        let descriptors = vec!["ip=10.{2}.0.{2}/%7B9},path=/a%2C".parse().unwrap()];
        let workload = Workload { domain: "d".into(), descriptors, hits_addend: 0 };
        let mut requests = Requests::new(&workload);
        let drawn: BTreeSet<_> = (0..500).map(|_| requests.draw().descriptors[0].entries[0].value.clone()).collect();
        assert_eq!(Vec::from_iter(drawn), ["10.0.0.0/{9}", "10.0.0.1/{9}", "10.1.0.0/{9}", "10.1.0.1/{9}"]);
        assert_eq!(requests.draw().descriptors[0].entries[1].value, "/a,");
    }

    #[test]
    fn a_mistyped_bound_is_not_taken_for_text() {
        for bad in ["u={0}", "u={100,000}", "u={1e5}", "u={5", "u={}", "u"] {
            assert!(bad.parse::<Template<Bound>>().is_err(), "{bad}");
        }
    }
}
