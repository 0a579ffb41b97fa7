//! Seeded rule trees in the reference's format, and calls that mostly hit them.
//!
//! The reference's keys collide where a value has an underscore, or where two windows of one descriptor start
//! together. So no value has one, and each tree has a single unit.

use rand::{
    RngExt, SeedableRng,
    rngs::Xoshiro256PlusPlus,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::{Value, json};

use crate::support::Request;

const KEYS: [&str; 3] = ["a", "b", "c"];
const PATTERNS: [&str; 9] = ["", "", "", "x", "xy", "10.0.0.1", "x*", "*y", "x*z*"];
const VALUES: [&str; 9] = ["x", "xy", "xz", "y", "xyzy", "10.0.0.1", "v1.2", "p:q|r", ""];
const NAMES: [&str; 3] = ["one", "two", "three"];

pub struct Tree {
    pub yaml: String,
    pub has_shadow_rules: bool,
    domain: String,
    unit: &'static str,
    /// The descriptors that the calls choose from: few enough that their limits are reached.
    descriptors: Vec<String>,
    /// One whose numbers stay the same from one release of its crate to the next.
    random: Xoshiro256PlusPlus,
}

impl Tree {
    pub fn new(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let unit = *["hour", "hour", "day", "week", "month", "year"].choose(&mut random).unwrap();
        let (domain, has_shadow_rules) = (format!("d{seed}"), seed.is_multiple_of(4));
        let mut tree = Self { yaml: String::new(), has_shadow_rules, domain, unit, descriptors: Vec::new(), random };
        let nodes = tree.nodes("", 1);
        tree.yaml = format!("{:#}", json!({"domain": tree.domain, "descriptors": nodes}));
        tree.descriptors.shuffle(&mut tree.random);
        tree.descriptors.truncate(10);
        let stray = format!("{}={},{}={}", tree.pick(&KEYS), tree.pick(&VALUES), tree.pick(&KEYS), tree.pick(&VALUES));
        tree.descriptors.push(stray);
        tree
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    fn nodes(&mut self, parent: &str, depth: usize) -> Vec<Value> {
        let mut selectors = Vec::new();
        for _ in 0..self.random.random_range(1..=4) {
            let selector = (self.pick(&KEYS), self.pick(&PATTERNS));
            if !selectors.contains(&selector) {
                selectors.push(selector);
            }
        }
        selectors.into_iter().map(|(key, pattern)| self.node(parent, key, pattern, depth)).collect()
    }

    fn node(&mut self, parent: &str, key: &str, pattern: &str, depth: usize) -> Value {
        let mut node = json!({"key": key});
        if !pattern.is_empty() {
            node["value"] = pattern.into();
        }
        let shadow = if self.has_shadow_rules { 40 } else { 0 };
        let flags = [("shadow_mode", shadow), ("quota_mode", 20), ("detailed_metric", 20), ("value_to_metric", 20)];
        for (flag, percent) in flags.into_iter().chain(pattern.contains('*').then_some(("share_threshold", 50))) {
            if self.chance(percent) {
                node[flag] = true.into();
            }
        }
        let mut path = String::new();
        for _ in 0..2 {
            let value = match pattern {
                "" => self.pick(&VALUES).to_owned(),
                _ => pattern.replace('*', self.pick(&["", "y", "q"])),
            };
            path = format!("{parent}{key}={value}");
            self.descriptors.push(path.clone());
        }
        if self.chance(85) {
            node["rate_limit"] = self.limit();
        }
        if depth < 4 && self.chance(35) {
            node["descriptors"] = self.nodes(&format!("{path},"), depth + 1).into();
        }
        node
    }

    fn limit(&mut self) -> Value {
        let mut limit = match self.chance(10) {
            true => json!({"unlimited": true}),
            false => json!({"unit": self.unit, "requests_per_unit": self.random.random_range(0..=15)}),
        };
        let (name, replaced) = (self.pick(&NAMES), self.pick(&NAMES));
        if self.chance(35) {
            limit["name"] = name.into();
        }
        if name != replaced && self.chance(25) {
            limit["replaces"] = json!([{"name": replaced}]);
        }
        limit
    }

    pub fn call(&mut self) -> Request {
        let domain = if self.chance(2) { "unknown".to_owned() } else { self.domain.clone() };
        let mut call = Request::new("").domain(&domain).hits(*[0, 0, 1, 2, 5].choose(&mut self.random).unwrap());
        for _ in 0..self.random.random_range(1..=4) {
            call = call.and(self.descriptors.choose(&mut self.random).unwrap());
            if self.chance(15) {
                call = call.cost(self.random.random_range(0..=6));
            }
            if self.unit != "week" && self.chance(8) {
                call = call.limit(self.random.random_range(0..=20), self.unit);
            }
        }
        if self.chance(3) {
            call.message.descriptors.push(Default::default());
        }
        call
    }
}
