//! The number of hash tags, as Redis records it. Replicas that disagreed on it would count in different keys, and
//! each admit the whole limit.

use bytes::Bytes;
use fred::types::Value;

use super::{
    connection::{CLAIM, Connection},
    node::Node,
};
use crate::store::{Failure, FailureKind, KeySpace};

const NAME: &str = "sluicegate-hash-tags";
/// 250 years in milliseconds, which is longer than any counter lives.
const LIFE: &[u8] = b"7884000000000";

/// The keys that can hold the record. In Cluster each primary keeps it under the first of 16 tags that it owns, so
/// that no node's check depends on another node. These tags are the same whatever the recorded number is.
pub fn keys(prefix: &str, cluster: bool) -> Vec<Bytes> {
    let heads = if cluster { KeySpace::new(prefix, 16).heads().to_vec() } else { vec![prefix.to_owned()] };
    heads.into_iter().map(|head| (head + NAME).into()).collect()
}

/// Records our number unless the node has one, and fails if it has another.
pub async fn check(node: &Node, connection: &Connection) -> Result<(), Failure> {
    let Some(key) = node.backend.tag_records.iter().find(|key| node.owns(key)) else { return Ok(()) };
    let ours = node.backend.keys.heads().len().to_string();
    let recorded = match connection.command("GET", vec![Value::Bytes(key.clone())]).await.map(Value::into_bytes) {
        Ok(Some(recorded)) => Ok(recorded),
        Ok(None) => connection.eval(&CLAIM, [key].into_iter(), &[ours.clone().into(), LIFE.into()], false).await,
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
        Err(rejection) if !rejection.is_elsewhere(node.backend.is_cluster()) => Err(rejection.into_failure()),
        _ => Ok(()),
    }
}
