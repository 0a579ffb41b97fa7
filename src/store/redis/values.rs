//! Plain values in Redis, for what one replica leaves for the others.

use bytes::Bytes;
use fred::types::Value;
use tokio::time;

use super::{
    rejection::{self, Rejection},
    router::Router,
};
use crate::{limit::Micros, store::Failure};

pub struct Values<'a>(pub(super) &'a Router);

impl Values<'_> {
    pub async fn get(&self, key: Bytes) -> Result<Option<Bytes>, Failure> {
        Ok(self.command("GET", key, []).await?.into_bytes())
    }

    pub async fn set(&self, key: Bytes, value: Bytes, life: Micros) -> Result<(), Failure> {
        let more = [Value::Bytes(value), "PX".into(), (life / 1_000).to_string().into()];
        self.command("SET", key, more).await.map(drop)
    }

    /// Fails while the key's slot moves. A later try goes to its new node.
    async fn command<const N: usize>(
        &self,
        name: &'static str,
        key: Bytes,
        more: [Value; N],
    ) -> Result<Value, Failure> {
        let Self(router) = self;
        let node = router.owner(router.backend.slot(&key))?;
        let reply = time::timeout(router.backend.config.timeout, async {
            let reply =
                node.connection().await?.command(name, [Value::Bytes(key)].into_iter().chain(more).collect()).await;
            if let Err(Rejection::Moved { slot, to }) = &reply
                && router.backend.is_cluster()
            {
                router.moved(*slot, to);
            }
            reply.map_err(Rejection::into_failure)
        });
        reply.await.unwrap_or_else(|_| Err(rejection::timeout(true)))
    }
}
