//! An op as the scripts see it. The order of its numbers is known here and to `term` in `lua/driver.lua`.

use bytes::Bytes;

use super::Keep;
use crate::limit::{MAX_EXACT, Micros};

/// What the driver knows `lua/marks.lua` by. Algorithms have the numbers from 1.
pub const MARKS: u8 = 0;
/// Likewise `lua/retained.lua`, `lua/stored.lua` and `lua/penalty.lua`.
pub const RETAINED: u8 = 200;
pub const STORED: u8 = 201;
pub const PENALTY: u8 = 202;

/// An op without its key. Most steps of a batch have one of a few terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    /// The call ends with this step.
    pub last: bool,
    pub encoding: Encoding,
    pub script: u8,
    /// It starts from the counter of the step before, if that has used more in the current window.
    pub follow: bool,
    pub keep: Keep,
    pub veto: bool,
    pub trial: bool,
    pub inherit: bool,
    pub amounts: [f64; Self::AMOUNTS],
}

/// How `lua/redis.lua` stores a counter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Doubles = 0,
    /// The first of the doubles is a window's end, and the key's expiry stands as long as that does.
    Window = 1,
    Integer = 2,
    /// A sorted set, which `lua/holders.lua` keeps.
    Holders = 3,
}

impl Term {
    const FLAGS: usize = 7;
    const AMOUNTS: usize = 9;
    pub const BYTES: usize = Self::FLAGS + 8 * Self::AMOUNTS;

    /// For a step that belongs to no call.
    pub fn alone(script: u8, encoding: Encoding, keep: Keep, amounts: [f64; Self::AMOUNTS]) -> Self {
        Self { last: true, encoding, script, follow: false, keep, veto: false, trial: false, inherit: false, amounts }
    }

    pub fn set_after(&mut self, time: Micros) {
        self.amounts[8] = time.min(MAX_EXACT) as f64;
    }

    fn flags(&self) -> [u8; Self::FLAGS] {
        let [veto, trial, inherit, last] = [self.veto, self.trial, self.inherit, self.last].map(u8::from);
        [self.script, self.encoding as u8, self.keep as u8, veto, trial, if self.follow { 2 } else { inherit }, last]
    }

    /// The arguments of `term` in the driver.
    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.flags().into_iter().map(f64::from).chain(self.amounts)
    }

    /// The size of the cost.
    pub fn amount(&self) -> f64 {
        self.amounts[0].abs()
    }

    /// Packs the numbers for Redis.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.flags());
        out.extend_from_slice(self.amounts.map(f64::to_le_bytes).as_flattened());
    }

    /// Defines what `lua/redis.lua` needs to unpack them.
    pub fn lua_constants() -> String {
        let format = "B".repeat(Self::FLAGS) + &"d".repeat(Self::AMOUNTS);
        format!("local TERM_FORMAT, TERM_BYTES = '<{format}', {}\n", Self::BYTES)
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub key: Bytes,
    pub(super) term: Term,
    /// For a set of holders, the id of the one that the step is about.
    pub(super) holder: u64,
}
