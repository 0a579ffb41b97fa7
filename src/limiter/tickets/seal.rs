//! Encrypts tickets. They name counters, whose keys hold callers' values, and only a replica may write one.
//!
//! Each process makes a key of its own, and leaves it in Redis for the others under a random id. So replicas need not
//! agree on anything, and a ticket outlives the replica that issued it.
//!
//! A ticket is, in Base64 for URLs: the key's id, a nonce, and the contents under AES-256-GCM.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::RwLock;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{
    limit::{MAX_TIMEOUT, Micros, SECOND},
    store::{Failure, Store},
};

/// Above what the most holdings with the longest keys need. A longer text is not looked at.
pub const MAX_TICKET: usize = 128 << 10;
/// While it issues tickets, a process writes its key again this often, in case Redis has lost it.
const PUBLISH_EVERY: Micros = SECOND;
/// The most keys of other processes in memory. Then all are forgotten, and read again as they are needed.
const MAX_KNOWN: usize = 4_096;

type KeyId = [u8; 8];
const HEAD: usize = size_of::<KeyId>() + NONCE_LEN;

/// One process's keys.
pub struct Keys {
    id: KeyId,
    secret: [u8; 32],
    own: LessSafeKey,
    others: RwLock<HashMap<KeyId, Arc<LessSafeKey>>>,
    /// When the own key is to be written again. 0 until Redis has had it.
    due: AtomicU64,
}

/// A ticket whose form is right.
struct Sealed {
    id: KeyId,
    nonce: [u8; NONCE_LEN],
    bytes: Vec<u8>,
}

fn key(secret: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, secret).ok().map(LessSafeKey::new)
}

fn name_in_store(store: &Store, id: KeyId) -> Bytes {
    store.global().keys.own_key(&format!("ticket-key-{:016x}", u64::from_be_bytes(id)))
}

impl Default for Keys {
    fn default() -> Self {
        let secret: [u8; 32] = rand::random();
        let own = key(&secret).expect("a secret of the right size");
        Self { id: rand::random(), secret, own, others: RwLock::default(), due: AtomicU64::new(0) }
    }
}

impl Keys {
    pub fn seal(&self, mut contents: Vec<u8>) -> String {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let sealed =
            self.own.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut contents);
        sealed.expect("contents of less than 64 GB");
        BASE64.encode([&self.id[..], &nonce, &contents].concat())
    }

    /// The contents of a ticket that this process issued.
    pub fn open_own(&self, ticket: &[u8]) -> Option<Bytes> {
        Sealed::read(ticket)?.open(&self.own)
    }

    /// The contents of a ticket, unless no replica issued it.
    pub async fn open(&self, ticket: &[u8], store: &Store) -> Result<Option<Bytes>, Failure> {
        let Some(sealed) = Sealed::read(ticket) else { return Ok(None) };
        if sealed.id == self.id {
            return Ok(sealed.open(&self.own));
        }
        let known = self.others.read().get(&sealed.id).cloned();
        let key = match known {
            Some(key) => Some(key),
            None => Box::pin(self.fetch(sealed.id, store)).await?,
        };
        Ok(key.and_then(|key| sealed.open(&key)))
    }

    async fn fetch(&self, id: KeyId, store: &Store) -> Result<Option<Arc<LessSafeKey>>, Failure> {
        let Some(values) = store.values() else { return Ok(None) };
        let Some(key) = values.get(name_in_store(store, id)).await?.and_then(|it| key(&it)) else { return Ok(None) };
        let mut others = self.others.write();
        if others.len() >= MAX_KNOWN {
            others.clear();
        }
        Ok(Some(others.entry(id).or_insert(Arc::new(key)).clone()))
    }

    /// Whether Redis has ever had the own key.
    pub fn is_published(&self) -> bool {
        self.due.load(Relaxed) > 0
    }

    /// Whether the caller is to [`publish`](Self::publish) now. Once Redis has had the key, only one is told so.
    pub fn is_due(&self, now: Micros) -> bool {
        let due = self.due.load(Relaxed);
        due == 0 || now >= due && self.due.compare_exchange(due, now + PUBLISH_EVERY, Relaxed, Relaxed).is_ok()
    }

    pub async fn publish(&self, store: &Store) -> Result<(), Failure> {
        if let Some(values) = store.values() {
            values.set(name_in_store(store, self.id), self.secret.to_vec().into(), MAX_TIMEOUT + 60 * SECOND).await?;
        }
        self.due.fetch_max(1, Relaxed);
        Ok(())
    }
}

impl Sealed {
    fn read(ticket: &[u8]) -> Option<Self> {
        let bytes = BASE64.decode(Some(ticket).filter(|it| it.len() <= MAX_TICKET)?.trim_ascii()).ok()?;
        let (id, rest) = bytes.split_first_chunk()?;
        Some(Self { id: *id, nonce: *rest.first_chunk()?, bytes })
    }

    fn open(mut self, key: &LessSafeKey) -> Option<Bytes> {
        let nonce = Nonce::assume_unique_for_key(self.nonce);
        let length = key.open_in_place(nonce, Aad::empty(), &mut self.bytes[HEAD..]).ok()?.len();
        Some(Bytes::from(self.bytes).slice(HEAD..HEAD + length))
    }
}
