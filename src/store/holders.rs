//! Counters that are sets of holders: the places of an `in_flight` limit, or the open reservations of another limit.
//!
//! A holder has a random id and an amount, and expires after its limit's timeout. An op names the id in its counter's
//! [`Format::Holders`], and the amount as its cost.
//!
//! | Action | Does | Outcome |
//! |---|---|---|
//! | `Take` | Adds the holder if there is room; with a cost of 0 it only counts | `receipt`: how many it found expired |
//! | `Undo` | Removes the holder, and so is safe to repeat | `charged`: it was there |
//! | `Refund(u64::MAX)` | Removes all | |
//! | [`Op::sum_of_holders`] | Adds up their amounts | `left`: the sum |

use super::{Action, Counter, Format, Op};
use crate::limit::{Algorithm, Limit, MAX_HOLDERS, Micros};

/// What `lua/holders.lua` needs of Redis beyond what the other scripts do.
pub const HOLDER_COMMANDS: [&str; 6] = ["zadd", "zrem", "zcard", "zrangebyscore", "zremrangebyscore", "pexpire"];

impl Counter {
    /// The set of those who hold something of this counter, for an op about one of them.
    pub fn holders(&self, id: u64) -> Self {
        let format = Format::Holders { id };
        if self.limit.algorithm == Algorithm::InFlight {
            return Self { format, ..self.clone() };
        }
        // The window leads to the same Redis as the counter's.
        let limit = Limit::new(MAX_HOLDERS, self.limit.window.clone());
        let limit = Limit { algorithm: Algorithm::InFlight, timeout: self.limit.timeout, ..limit };
        Self { key: [&self.key[..], b":held"].concat().into(), limit, format }
    }

    /// The id that an op on this counter is about, if it is a set of holders.
    pub fn holder(&self) -> Option<u64> {
        match self.format {
            Format::Holders { id } => Some(id),
            _ => None,
        }
    }
}

impl Op {
    /// Adds up what is held of a counter, and was taken at some time or later.
    pub fn sum_of_holders(counter: &Counter, since: Micros) -> Self {
        Self::new(counter.holders(0), Action::Record { cost: 0, receipt: since + counter.limit.timeout })
    }
}
