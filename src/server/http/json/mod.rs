//! The proto3 JSON mapping of the two messages, written out for serde because reflection would cost more than the
//! rest of the call. The tests hold it against prost-reflect.

mod decode;
mod encode;

pub use self::{decode::decode, encode::encode};

#[cfg(test)]
mod tests;
