//! The number of hash tags, as Redis records it. Replicas that disagreed on it would count in different keys, and
//! each admit the whole limit.

use std::sync::LazyLock;

use bytes::Bytes;
use fred::types::Value;

use super::{
    backend::Backend,
    connection::{CLAIM, Connection},
};
use crate::store::{Failure, FailureKind, KeySpace};

const NAME: &str = "sluicegate-hash-tags";
/// Four years in milliseconds. Some compatible servers take no more than 2^27 seconds. When the record has expired, a
/// running replica writes it again.
const LIFE: &[u8] = b"126144000000";

/// Records our number unless the node has one, and fails if it has another.
///
/// In Cluster each primary keeps the record under the first of 16 tags that it `owns`, so that no node's check depends
/// on another node. These tags are the same whatever the recorded number is.
pub async fn check(backend: &Backend, connection: &Connection, owns: impl Fn(&[u8]) -> bool) -> Result<(), Failure> {
    static TAGS: LazyLock<KeySpace> = LazyLock::new(|| KeySpace::new("", 16));
    let tags = if backend.is_cluster() { TAGS.heads() } else { &[String::new()] };
    let mut keys = tags.iter().map(|tag| Bytes::from([backend.keys.prefix(), tag, NAME].concat()));
    let Some(key) = &keys.find(|key| owns(key)) else { return Ok(()) };
    let ours = backend.keys.heads().len().to_string();
    let recorded = match connection.command("GET", vec![Value::Bytes(key.clone())]).await.map(Value::into_bytes) {
        Ok(Some(recorded)) => Ok(recorded),
        Ok(None) => connection.eval(&CLAIM, [key].into_iter(), [ours.clone().into(), LIFE.into()].iter(), false).await,
        Err(rejection) => Err(rejection),
    };
    match recorded {
        Ok(recorded) if recorded != ours => Err(Failure::unsent(
            FailureKind::Misconfigured,
            format!(
                "its counters are spread over {} hash tags, but REDIS_HASH_TAGS is {ours}. Use the same number, or stop \
             every replica and delete the keys that end in {NAME} to start all counts afresh",
                recorded.escape_ascii()
            ),
        )),
        Err(rejection) if !rejection.is_elsewhere(backend.is_cluster()) => Err(rejection.into_failure()),
        _ => Ok(()),
    }
}
