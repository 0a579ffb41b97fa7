//! Which keys may share a script at one node.
//!
//! An error for one key fails its whole script. So once a key has caused one, the keys of its family go in scripts of
//! their own for a while, and the batches of all other keys stay whole.

use std::{hash::BuildHasher, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a family is kept apart after its latest error.
const ISOLATION: Duration = Duration::from_secs(30);
/// How long scripts keep to one slot after one that spanned several has failed, as it does while a slot moves.
const BY_SLOT: Duration = Duration::from_secs(1);
/// The most families that are kept apart. An error of any other still fails no other key, but costs a second try.
const MAX_ISOLATED: usize = 64;

/// Which keys one script can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AllKeys,
    /// All that a primary of a Cluster has.
    AllSlots,
    OneSlot,
    OneTag,
    OneKey,
}

/// Requests may share a script if their groups are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// A slot, or the hash of a tag or key.
    keys: u64,
    /// The hash of an isolated family.
    family: Option<u64>,
    /// The script follows an ASK.
    pub asking: bool,
}

pub struct Grouping {
    /// The length of `CACHE_KEY_PREFIX`.
    prefix: usize,
    hasher: foldhash::fast::RandomState,
    state: Mutex<State>,
}

struct State {
    reach: Reach,
    /// When a script that spanned slots last failed, if that was lately.
    by_slot: Option<Instant>,
    /// Families' hashes, each with the time of its latest error.
    isolated: Vec<(u64, Instant)>,
}

impl Grouping {
    pub fn new(prefix: &str, reach: Reach) -> Self {
        let state = Mutex::new(State { reach, by_slot: None, isolated: Vec::new() });
        Self { prefix: prefix.len(), hasher: Default::default(), state }
    }

    /// Starts afresh, for a new connection.
    pub fn reset(&self, reach: Reach) {
        *self.state.lock() = State { reach, by_slot: None, isolated: Vec::new() };
    }

    pub fn group(&self, key: &[u8], slot: u16, singly: bool, asking: bool) -> Group {
        let state = self.state.lock();
        let family = (!state.isolated.is_empty()).then(|| self.hasher.hash_one(self.family(key)));
        let family = family.filter(|family| state.isolated.iter().any(|(known, _)| known == family));
        // Hashes have their top bit set, which keeps them apart from slots.
        let hash = |bytes: &[u8]| self.hasher.hash_one(bytes) | 1 << 63;
        let keys = match if singly || asking { Reach::OneKey } else { state.reach } {
            Reach::AllKeys => 0,
            // Only declared keys are checked against the ACL before anything is written.
            Reach::AllSlots if state.by_slot.is_none() && family.is_none() => 1 << 16,
            Reach::AllSlots | Reach::OneSlot => slot.into(),
            Reach::OneTag => hash(hash_tag(key)),
            Reach::OneKey => hash(key),
        };
        Group { keys, family, asking }
    }

    /// Keeps the key's family apart from now on.
    pub fn isolate(&self, key: &[u8]) {
        let family = self.hasher.hash_one(self.family(key));
        let isolated = &mut self.state.lock().isolated;
        isolated.retain(|(known, _)| *known != family);
        if isolated.len() < MAX_ISOLATED {
            isolated.push((family, Instant::now()));
        }
    }

    /// Keeps scripts to one slot for a while.
    pub fn go_by_slot(&self) {
        self.state.lock().by_slot = Some(Instant::now());
    }

    /// Ends what is due, and returns whether no family is isolated any more.
    pub fn expire(&self) -> bool {
        let State { by_slot, isolated, .. } = &mut *self.state.lock();
        by_slot.take_if(|since| since.elapsed() > BY_SLOT);
        isolated.retain(|(_, since)| since.elapsed() < ISOLATION);
        isolated.is_empty()
    }

    /// The domain and the first entry's key, which is what an ACL's patterns tell apart. It never has a caller's
    /// value, so it may be logged. For a key in the reference's format it is the first word.
    pub fn family<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        let key = key.get(self.prefix..).unwrap_or_default();
        let (text, ends): (_, &[u8]) = match (key.first(), memchr::memchr(b'}', key)) {
            (Some(b'{'), Some(brace)) => (&key[brace + 1..], b"=~#"),
            _ => (key, b"_"),
        };
        text.split(|byte| ends.contains(byte)).next().unwrap_or_default()
    }
}

/// What Cluster and proxies hash: the text in a key's first braces, else the whole key.
fn hash_tag(key: &[u8]) -> &[u8] {
    let after_brace = memchr::memchr(b'{', key).map(|brace| &key[brace + 1..]);
    after_brace.and_then(|rest| Some(&rest[..memchr::memchr(b'}', rest)?])).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_family_of_a_failing_key_leaves_the_batch() {
        let grouping = Grouping::new("rl_", Reach::AllKeys);
        let group = |key: &str| grouping.group(key.as_bytes(), 0, false, false);
        let usual = group("rl_{3}shop:user=a:f1h");
        grouping.isolate(b"rl_{3}shop:user=a:f1h");
        grouping.isolate(b"rl_bank_user_a_1800000000");

        assert_eq!(group("rl_{18}shop:user~b*,path=/:s1m"), group("rl_{3}shop:user=a:f1h"));
        for apart in ["rl_{18}shop:user=b:f1h", "rl_bank_user_b_1800000000"] {
            assert_ne!(group(apart), usual, "{apart}");
        }
        for together in ["rl_{3}shop:path=a:f1h", "rl_{3}api:user=a:f1h", "rl_api_user_a_1800000000"] {
            assert_eq!(group(together), usual, "{together}");
        }
    }
}
