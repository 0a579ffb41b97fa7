//! One script for keys of several slots on one primary of a Cluster, which `lua/slots.lua` reads.
//!
//! Redis allows this to a script that declares no flags, as it does to one with `allow-cross-slot-keys`. Some services
//! do not, so the handshake tries it.

use bytes::Bytes;
use fred::util::redis_keyslot;

/// What follows a batch's own arguments in place of `KEYS`. There is nothing if the keys share a slot.
pub fn arguments<'a>(keys: impl Iterator<Item = &'a Bytes>) -> Option<Vec<Bytes>> {
    let mut keys: Vec<_> = keys.zip(1..=u8::MAX).map(|(key, number)| (redis_keyslot(key), number, key)).collect();
    keys.sort_unstable_by_key(|&(slot, ..)| slot);
    if keys.first()?.0 == keys.last()?.0 {
        return None;
    }
    let mut order = vec![keys.len() as u8];
    for slot in keys.chunk_by(|a, b| a.0 == b.0) {
        order.extend(slot.iter().map(|&(_, number, _)| number).chain([0]));
    }
    Some(keys.into_iter().map(|(.., key)| key.clone()).chain([order.into()]).collect())
}
