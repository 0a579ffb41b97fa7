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
pub struct Bound {
    below: u64,
    /// Written `~N`: the chance of each number falls with its rank, by Zipf's law.
    skewed: bool,
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let below = text.strip_prefix('~').unwrap_or(text).parse().ok().filter(|&bound| bound > 0);
        Ok(Self { below: below.ok_or("write a whole number above 0")?, skewed: text.starts_with('~') })
    }
}

impl Bound {
    fn draw(self, random: &mut SmallRng) -> u64 {
        match self.skewed {
            true => ((self.below as f64 + 1.0).powf(random.random()) as u64).min(self.below) - 1,
            false => random.random_range(0..self.below),
        }
    }
}

/// What every call looks like.
#[derive(Clone, Debug)]
pub struct Workload {
    pub domain: String,
    pub descriptors: Vec<Template<Bound>>,
    pub hits_addend: u32,
    /// Each ticket is handed back at once, with this usage for each descriptor.
    pub close: bool,
    pub usage: Option<u64>,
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
            entry.value = value.fill(&mut self.values, |bound, out| {
                out.extend_from_slice(itoa::Buffer::new().format(bound.draw(&mut self.random)).as_bytes());
            });
        }
        &self.request
    }

    /// The closing call for the request that was drawn last, without its ticket.
    pub fn closing(&self) -> Option<RateLimitRequest> {
        let Workload { close, usage, .. } = *self.workload;
        let reported = self.request.descriptors.iter().filter(|_| usage.is_some());
        let descriptors = reported.map(|it| RateLimitDescriptor { hits_addend: usage, ..it.clone() });
        close.then(|| RateLimitRequest {
            domain: self.request.domain.clone(),
            descriptors: descriptors.collect(),
            hits_addend: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_combination_is_drawn_and_no_other() {
        let descriptors = vec!["ip=10.{2}.0.{2}/%7B9},path=/a%2C".parse().unwrap()];
        let workload = Workload { domain: "d".into(), descriptors, hits_addend: 0, close: false, usage: None };
        let mut requests = Requests::new(&workload);
        let drawn: BTreeSet<_> = (0..500).map(|_| requests.draw().descriptors[0].entries[0].value.clone()).collect();
        assert_eq!(Vec::from_iter(drawn), ["10.0.0.0/{9}", "10.0.0.1/{9}", "10.1.0.0/{9}", "10.1.0.1/{9}"]);
        assert_eq!(requests.draw().descriptors[0].entries[1].value, "/a,");
    }

    #[test]
    fn a_skewed_bound_draws_each_power_of_ten_as_often() {
        let (bound, mut random) = ("~999".parse::<Bound>().unwrap(), rand::SeedableRng::seed_from_u64(1));
        let mut by_digits = [0; 3];
        (0..3_000).for_each(|_| by_digits[(bound.draw(&mut random) + 1).ilog10() as usize] += 1);
        assert!(by_digits.iter().all(|count| (900..1_100).contains(count)), "{by_digits:?}");
    }

    #[test]
    fn a_mistyped_bound_is_not_taken_for_text() {
        for bad in ["u={0}", "u={100,000}", "u={1e5}", "u={5", "u={}", "u"] {
            assert!(bad.parse::<Template<Bound>>().is_err(), "{bad}");
        }
    }
}
