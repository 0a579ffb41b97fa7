//! What a ticket holds. It carries all that a release needs, so it works whatever has become of the rules.

use bytes::Bytes;
use prost::Message;
use smallvec::SmallVec;

use crate::{
    limit::{Limit, Micros},
    store::{Action, Counter, Op},
};

/// One place or reservation.
#[derive(Clone, Debug)]
pub struct Held {
    /// The limit's counter.
    pub counter: Counter,
    pub id: u64,
    pub amount: u64,
    /// The receipt of the counter's charge, if there is one to give back.
    pub receipt: Option<Micros>,
    pub expires: Micros,
    /// It is in the embedded store that stood in for Redis.
    pub local: bool,
}

pub type List = SmallVec<[Held; 2]>;

impl Held {
    pub fn removal(&self) -> Op {
        Op::new(self.counter.holders(self.id), Action::Undo { cost: self.amount, receipt: 0 })
    }

    pub fn give_back(&self) -> Option<Op> {
        Some(Op::new(self.counter.clone(), Action::Undo { cost: self.amount, receipt: self.receipt? }))
    }
}

/// Replicas of different releases read each other's tickets, so a field keeps its number and meaning.
#[derive(Message)]
struct Contents {
    #[prost(message, repeated, tag = "1")]
    held: Vec<Item>,
}

#[derive(Message)]
struct Item {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "vec", tag = "2")]
    identity: Vec<u8>,
    #[prost(uint64, tag = "3")]
    rate: u64,
    #[prost(uint64, optional, tag = "4")]
    burst: Option<u64>,
    #[prost(fixed64, tag = "5")]
    id: u64,
    #[prost(uint64, tag = "6")]
    amount: u64,
    #[prost(uint64, optional, tag = "7")]
    receipt: Option<u64>,
    #[prost(uint64, tag = "8")]
    expires: u64,
    #[prost(bool, tag = "9")]
    local: bool,
    #[prost(uint64, optional, tag = "10")]
    retain: Option<u64>,
    #[prost(uint32, tag = "11")]
    first_month: u32,
    #[prost(uint32, tag = "12")]
    first_day: u32,
}

impl From<Held> for Item {
    fn from(Held { counter: Counter { key, limit, .. }, id, amount, receipt, expires, local }: Held) -> Self {
        let (identity, (month, day), Limit { rate, burst, retain, .. }) =
            (limit.identity(), limit.window.origin(), limit);
        let (first_month, first_day) = (month.into(), day.into());
        Self { key, identity, rate, burst, id, amount, receipt, expires, local, retain, first_month, first_day }
    }
}

impl Item {
    fn into_held(self) -> Option<Held> {
        let Self { key, burst, id, amount, receipt, expires, local, retain, .. } = self;
        let limit = Limit::from_identity(&self.identity, self.rate)?;
        let window = limit.window.with_origin((self.first_month as u16, self.first_day as u8));
        let counter = Counter::new(key, Limit { window, burst, retain, ..limit });
        Some(Held { counter, id, amount, receipt, expires, local })
    }
}

pub fn encode(held: List) -> Vec<u8> {
    Contents { held: held.into_iter().map(Item::from).collect() }.encode_to_vec()
}

/// Leaves out what this release does not know.
pub fn decode(contents: &Bytes) -> List {
    Contents::decode(contents.clone()).unwrap_or_default().held.into_iter().filter_map(Item::into_held).collect()
}
