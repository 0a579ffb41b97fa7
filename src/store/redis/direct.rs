//! Requests that no call waits for. They go straight to the node that has their key, past the queue of scripts.

use std::{sync::Arc, time::Duration};

use fred::types::Value;
use tokio::time;

use super::{
    connection::Connection,
    rejection::{self, Rejection},
    router::Router,
};
use crate::store::Failure;

/// Longer than `REDIS_TIMEOUT`, which is for calls.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Between tries while the key's slot moves to another node.
const PAUSE: Duration = Duration::from_millis(20);

/// One command, whose keys are all in the slot of `key`.
pub async fn command(router: &Router, key: &[u8], name: &'static str, arguments: Vec<Value>) -> Result<Value, Failure> {
    let arguments = &arguments;
    let request = |connection: Arc<Connection>, asking| async move {
        // A script can follow an ASK, but a plain command cannot. The move is soon over.
        if asking { Err(Rejection::TryAgain) } else { connection.command(name, arguments.clone()).await }
    };
    send(router, key, request).await
}

/// Follows Cluster's redirections, which show that nothing was done.
pub async fn send<T, F>(router: &Router, key: &[u8], request: impl Fn(Arc<Connection>, bool) -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Rejection>>,
{
    let tries = async {
        let mut asked = None;
        loop {
            let asking = asked.is_some();
            let node = asked.take().map_or_else(|| router.owner(router.backend.slot(key)), Ok)?;
            match request(node.connection().await?, asking).await {
                Ok(reply) => return Ok(reply),
                Err(rejection) if !router.backend.is_cluster() => return Err(rejection.into_failure()),
                Err(Rejection::Moved { slot, to }) => drop(router.moved(slot, &to)),
                Err(Rejection::Ask(to)) => asked = Some(router.asked(&to)),
                Err(Rejection::TryAgain) => {}
                Err(rejection) => return Err(rejection.into_failure()),
            }
            time::sleep(PAUSE).await;
        }
    };
    time::timeout(TIMEOUT, tries).await.unwrap_or_else(|_| Err(rejection::timeout(true)))
}
