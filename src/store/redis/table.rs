//! A table in Redis of which every replica keeps a copy. It needs no command but GET and SET.
//!
//! The table is cut into segments, each a string under `PREFIX{0}sluicegate-NAME-NUMBER`. `PREFIX{0}sluicegate-NAME`
//! has a stamp of four bytes for each, which every write changes. So one GET tells a replica which segments to read
//! again, and a write succeeds only if nobody else has written since its read. The keys never expire, which also keeps
//! them from the `volatile-*` eviction policies. All this is a stored format.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use fred::types::Value;

use super::{connection::Lua, direct, rejection, router::Router};
use crate::store::Failure;

static SCRIPT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("../../../lua/table.lua")));

/// Random, so that it does not repeat after Redis has lost writes. A segment that was never written has zeros.
pub type Stamp = [u8; 4];

pub struct Table {
    router: Arc<Router>,
    stamps_key: Bytes,
}

impl Table {
    pub const SEGMENTS: usize = 512;

    pub(super) fn new(router: Arc<Router>, name: &str) -> Self {
        Self { stamps_key: format!("{}{{0}}sluicegate-{name}", router.backend.keys.prefix()).into(), router }
    }

    /// One for each segment.
    pub async fn stamps(&self) -> Result<Vec<Stamp>, Failure> {
        let stamps =
            direct::command(&self.router, &self.stamps_key, "GET", vec![Value::Bytes(self.stamps_key.clone())]);
        let stamps = stamps.await?.into_bytes().filter(|it| it.len() == Self::SEGMENTS * size_of::<Stamp>());
        Ok(stamps.map_or_else(|| vec![Stamp::default(); Self::SEGMENTS], |stamps| stamps.as_chunks().0.to_vec()))
    }

    /// The content is empty if Redis does not have the segment.
    pub async fn read(&self, segment: usize) -> Result<(Stamp, Bytes), Failure> {
        let reply = self.run_script(segment, &[]).await?;
        Ok((*reply.first_chunk().ok_or_else(rejection::malformed)?, reply.slice(size_of::<Stamp>()..)))
    }

    /// Returns the new stamp, or `None` if the segment no longer has the one that was `read`.
    pub async fn write(&self, segment: usize, read: Stamp, content: Bytes) -> Result<Option<Stamp>, Failure> {
        let stamp = rand::random_range(1..=u32::MAX).to_le_bytes();
        let reply = self.run_script(segment, &[read.to_vec().into(), stamp.to_vec().into(), content]).await?;
        Ok((reply[..] == stamp).then_some(stamp))
    }

    async fn run_script(&self, segment: usize, more: &[Bytes]) -> Result<Bytes, Failure> {
        let keys = &[self.stamps_key.clone(), [&self.stamps_key, format!("-{segment}").as_bytes()].concat().into()];
        let place = [Self::SEGMENTS, segment].map(|count| Bytes::from((count * size_of::<Stamp>()).to_string()));
        let arguments = &[&place, more].concat();
        direct::send(&self.router, &self.stamps_key, |connection, asking| async move {
            connection.eval(&SCRIPT, keys.iter(), arguments.iter(), asking).await
        })
        .await
    }
}
