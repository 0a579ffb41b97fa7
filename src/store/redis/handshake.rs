//! What is checked on a new connection before calls go to it.

use bytes::Bytes;
use fred::types::Value;

use super::{
    Backend, ClockSource,
    connection::{CLAIM, Connection, DECIDE},
    rejection::Rejection,
};
use crate::{
    limit::{Limit, MAX_LIMIT, Unit},
    store::{
        Action, Counter, Failure, Op, Reply, Take,
        batch::{Batch, Step},
    },
};

/// 250 years in milliseconds, which is longer than any counter lives.
const TAG_RECORD_LIFE: &[u8] = b"7884000000000";
const PROBE_LIFE: &[u8] = b"5000";
/// With two shards, all of these land on the same one once in two thousand million times.
const PROBE_KEYS: usize = 32;

/// Which keys one script can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AllKeys,
    OneSlot,
    OneTag,
    OneKey,
}

/// What a node turned out to allow.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub reach: Reach,
    /// Scripts are told the time.
    pub client_clock: bool,
    /// It ran a script, and did not only redirect it.
    pub proven: bool,
}

/// A key to try a node with: one that it owns, if it owns any tag.
pub fn probe_key(backend: &Backend, owns: impl Fn(&[u8]) -> bool) -> Bytes {
    let key = |head: &String| Bytes::from(format!("{head}sluicegate-probe"));
    let heads = backend.keys.heads();
    heads.iter().map(key).find(|key| owns(key)).unwrap_or_else(|| key(&heads[0]))
}

pub async fn shake(backend: &Backend, connection: &Connection, probe: Bytes) -> Result<Abilities, Failure> {
    let mut client_clock = backend.config.clock == ClockSource::Client;
    let mut ran = try_script(backend, connection, &probe, client_clock).await;
    // Stores word a refusal of TIME in many ways, so the test is whether leaving it out helps.
    let may_be_time = |failure: &Failure| failure.maybe_charged || failure.cause.contains("NOPERM");
    if backend.config.clock == ClockSource::Auto && ran.as_ref().is_err_and(may_be_time) {
        client_clock = true;
        ran = try_script(backend, connection, &probe, client_clock).await;
    }
    let ran = ran?;
    check_tags(backend, connection).await?;
    let reach = if backend.is_cluster() { Reach::OneSlot } else { find_reach(backend, connection).await? };
    Ok(Abilities { reach, client_clock, proven: ran })
}

/// Charges a counter of our own, which fails wherever a call would: on a replica, at `maxmemory`, under a bad ACL.
/// Returns false if the counter belongs to another node.
async fn try_script(
    backend: &Backend,
    connection: &Connection,
    key: &Bytes,
    client_clock: bool,
) -> Result<bool, Failure> {
    let counter = Counter { key: key.clone(), limit: Limit::new(MAX_LIMIT, Unit::Second.into()), shared: false };
    let mut batch = Batch::default();
    batch.push([Step::new(&Op { counter, action: Action::Take(Take::new(1)) }, || backend.now())].into_iter());
    let arguments = batch.arguments(client_clock.then(|| backend.clock.now()));
    let Some(reply) = unless_elsewhere(backend, connection.eval(&DECIDE, batch.keys.iter(), &arguments, false).await)?
    else {
        return Ok(false);
    };
    let Some(Reply::Decided(outcomes)) = Reply::decode(&reply, 1) else {
        return Err(Failure::unsent("the script's reply is malformed"));
    };
    backend.saw_time(outcomes[0].now);
    Ok(true)
}

/// Replicas that disagree on the number of tags would count in different keys, and each admit the whole limit.
async fn check_tags(backend: &Backend, connection: &Connection) -> Result<(), Failure> {
    let key = format!("{}sluicegate-hash-tags", backend.keys.prefix());
    let ours = backend.keys.heads().len().to_string();
    let arguments = [ours.clone().into(), Bytes::from_static(TAG_RECORD_LIFE)];
    let reply = connection.eval(&CLAIM, [key.clone().into()].iter(), &arguments, false).await;
    let Some(recorded) = unless_elsewhere(backend, reply)? else { return Ok(()) };
    let mismatch = (recorded != ours).then(|| {
        Failure::unsent(format!(
            "its counters are spread over {} hash tags, but REDIS_HASH_TAGS is {ours}. Use the same number, or stop \
             every replica and delete the key {key:?} to start all counts afresh",
            recorded.escape_ascii()
        ))
    });
    backend.monitor.set_misconfiguration(mismatch.clone());
    mismatch.map_or(Ok(()), Err)
}

fn unless_elsewhere(backend: &Backend, reply: Result<Bytes, Rejection>) -> Result<Option<Bytes>, Failure> {
    match reply {
        Ok(reply) => Ok(Some(reply)),
        Err(Rejection::Moved { .. } | Rejection::Ask(_) | Rejection::TryAgain) if backend.is_cluster() => Ok(None),
        Err(rejection) => Err(rejection.into_failure()),
    }
}

/// A sharding proxy sends a script to its first key's shard without complaint, where the other keys would count a
/// second time. So write keys in one script, and see whether each can be read by itself.
async fn find_reach(backend: &Backend, connection: &Connection) -> Result<Reach, Failure> {
    let (prefix, nonce) = (backend.keys.prefix(), rand::random::<u64>());
    let apart = |i| format!("{prefix}{{probe{i}}}sluicegate-probe-{nonce:x}");
    let together = |i| format!("{prefix}{{probe}}sluicegate-probe-{nonce:x}-{i}");
    Ok(if reaches(connection, apart).await? {
        Reach::AllKeys
    } else if reaches(connection, together).await? {
        Reach::OneTag
    } else {
        Reach::OneKey
    })
}

async fn reaches(connection: &Connection, key: impl Fn(usize) -> String) -> Result<bool, Failure> {
    let keys: Vec<Bytes> = (0..PROBE_KEYS).map(|i| key(i).into()).collect();
    match connection.eval(&CLAIM, keys.iter(), &[b"1", PROBE_LIFE].map(Bytes::from_static), false).await {
        Ok(_) => {}
        // Proxies word this refusal in many ways, and a script with fewer keys is never wrong.
        Err(Rejection::Failed(failure)) if failure.maybe_charged || failure.cause.contains("CROSSSLOT") => {
            return Ok(false);
        }
        Err(rejection) => return Err(rejection.into_failure()),
    }
    let reads = keys.into_iter().map(|key| connection.command("GET", vec![Value::Bytes(key)]));
    let values = futures_util::future::try_join_all(reads).await.map_err(Rejection::into_failure)?;
    Ok(!values.iter().any(Value::is_null))
}
