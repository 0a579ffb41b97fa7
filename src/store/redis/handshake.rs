//! What is checked on a new connection before calls go to it.

use bytes::Bytes;
use fred::types::Value;
use futures_util::future::join_all;

use super::{
    backend::Backend,
    config::ClockSource,
    connection::{CLAIM, Connection, DECIDE},
    cross_slot,
    grouping::Reach,
    rejection::{self, Rejection},
    tag_record,
};
use crate::{
    limit::{Limit, MAX_LIMIT, Unit},
    store::{Action, Counter, Failure, FailureKind, Op, Reply, Take, batch::Batch, term::Step},
};

/// A probe's counter is new again in each second, so one of these tries may be wasted.
const PROBE_TRIES: usize = 3;
const PROBE_LIFE: &[u8] = b"5000";
/// With two shards, all of these land on the same one once in two thousand million times.
const PROBE_KEYS: usize = 32;

/// What a node turned out to allow.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub reach: Reach,
    /// Scripts are told the time.
    pub client_clock: bool,
    /// It ran a script, and did not only redirect it.
    pub proven: bool,
}

/// `owns` says whether a key belongs on this node.
pub async fn run(
    backend: &Backend,
    connection: &Connection,
    owns: impl Fn(&[u8]) -> bool,
) -> Result<Capabilities, Failure> {
    refuse_active_active(connection).await?;
    let mut client_clock = backend.config.clock == ClockSource::Client;
    let mut ran = try_script(backend, connection, &owns, client_clock).await;
    // Stores word a refusal of TIME in many ways, so the test is whether leaving it out helps.
    if let Err(failure) = ran.clone()
        && backend.config.clock == ClockSource::Auto
        && matches!(failure.kind, FailureKind::Forbidden | FailureKind::Script)
    {
        client_clock = true;
        ran = try_script(backend, connection, &owns, client_clock).await;
        if ran.is_ok() {
            backend.client_clock_notice.call_once(|| {
                tracing::warn!("scripts may not ask Redis the time, so replicas' clocks must agree: {failure}");
            });
        }
    }
    let proven = ran?;
    tag_record::check(backend, connection, &owns).await?;
    let reach = match backend.is_cluster() {
        true if spans_slots(backend, connection, &owns, client_clock).await => Reach::AllSlots,
        true => Reach::OneSlot,
        false => find_reach(backend.keys.prefix(), connection).await?,
    };
    Ok(Capabilities { reach, client_clock, proven })
}

/// Such a database settles concurrent SETs by keeping one of them, so its regions would erase each other's counts. Only
/// it has this section of INFO.
async fn refuse_active_active(connection: &Connection) -> Result<(), Failure> {
    let info = connection.command("INFO", vec!["crdt".into()]).await;
    if info.is_ok_and(|info| info.as_str().is_some_and(|info| info.contains("crdt_config_version"))) {
        let cause =
            "it is an Active-Active database, whose regions would overwrite each other's counts; use a plain one";
        return Err(Failure::unsent(FailureKind::Misconfigured, cause));
    }
    Ok(())
}

/// Charges a counter of our own, which fails wherever a call would: on a replica, at `maxmemory`, under a bad ACL.
/// Returns false for a node of a Cluster that has none of the tags.
pub async fn try_script(
    backend: &Backend,
    connection: &Connection,
    owns: impl Fn(&[u8]) -> bool,
    client_clock: bool,
) -> Result<bool, Failure> {
    let keys = backend.keys.heads().iter().map(|head| Bytes::from(format!("{head}sluicegate-probe")));
    let mut result = Ok(false);
    for key in keys.filter(|key| owns(key)).take(PROBE_KEYS) {
        match charge_until_in_use(backend, connection, key, client_clock).await {
            Ok(()) => return Ok(true),
            Err(Rejection::Failed(failure)) if failure.kind == FailureKind::ShardDown => result = Err(failure),
            Err(rejection) if rejection.is_elsewhere(backend.is_cluster()) => {}
            Err(rejection) => return Err(rejection.into_failure()),
        }
    }
    result
}

/// The script writes a window's first charge with PX, and later ones with KEEPTTL. A counter that is found in use
/// has had both.
async fn charge_until_in_use(
    backend: &Backend,
    connection: &Connection,
    key: Bytes,
    client_clock: bool,
) -> Result<(), Rejection> {
    let batch = probe_batch(backend, [key]);
    for _ in 0..PROBE_TRIES {
        let arguments = batch.arguments(client_clock.then(|| backend.clock.now()));
        let reply = connection.eval(&DECIDE, batch.keys.iter(), arguments.iter(), false).await?;
        let Some(Reply::Decided(outcomes)) = Reply::decode(&reply, 1) else {
            return Err(Rejection::Failed(rejection::malformed()));
        };
        backend.saw_time(outcomes[0].now, std::time::Duration::ZERO);
        if outcomes[0].left < MAX_LIMIT as i64 {
            break;
        }
    }
    Ok(())
}

/// Charges 1 to each key, in a window of a second.
fn probe_batch(backend: &Backend, keys: impl IntoIterator<Item = Bytes>) -> Batch {
    let mut batch = Batch::default();
    for key in keys {
        let counter = Counter::new(key, Limit::new(MAX_LIMIT, Unit::Second.into()));
        batch.push([Step::new(&Op::new(counter, Action::Take(Take::new(1))), || backend.now())].into_iter());
    }
    batch
}

/// Whether a primary of a Cluster lets one script write keys of two slots, so that each can then be read by itself.
async fn spans_slots(
    backend: &Backend,
    connection: &Connection,
    owns: impl Fn(&[u8]) -> bool,
    client_clock: bool,
) -> bool {
    let nonce = rand::random::<u64>();
    let keys = backend.keys.heads().iter().map(|head| Bytes::from(format!("{head}sluicegate-probe-{nonce:x}")));
    let batch = probe_batch(backend, keys.filter(|key| owns(key)).take(2));
    let Some(across) = cross_slot::arguments(batch.keys.iter()) else { return false };
    let arguments = batch.arguments(client_clock.then(|| backend.clock.now()));
    if connection.eval(&DECIDE, [].iter(), arguments.iter().chain(&across), false).await.is_err() {
        return false;
    }
    let reads = batch.keys.iter().map(|key| connection.command("GET", vec![Value::Bytes(key.clone())]));
    join_all(reads).await.iter().all(|read| read.as_ref().is_ok_and(|value| !value.is_null()))
}

/// A sharding proxy sends a script to its first key's shard without complaint, where the other keys would count a
/// second time. So write keys in one script, and see whether each can be read by itself.
async fn find_reach(prefix: &str, connection: &Connection) -> Result<Reach, Failure> {
    let nonce = rand::random::<u64>();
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
    use FailureKind::{CrossSlot, Protocol, Script, ShardDown};
    let keys: Vec<Bytes> = (0..PROBE_KEYS).map(|i| key(i).into()).collect();
    match connection.eval(&CLAIM, keys.iter(), [b"1", PROBE_LIFE].map(Bytes::from_static).iter(), false).await {
        // Proxies word a refusal in many ways. The reads will miss, and a script with fewer keys is never wrong.
        Ok(_) | Err(Rejection::Failed(Failure { kind: ShardDown | CrossSlot | Script | Protocol, .. })) => {}
        Err(rejection) => return Err(rejection.into_failure()),
    }
    // A node of a Cluster that was taken for a single Redis redirects some of these.
    let reads = keys.into_iter().map(|key| connection.command("GET", vec![Value::Bytes(key)]));
    join_all(reads).await.into_iter().try_fold(true, |all, read| match read {
        Ok(value) => Ok(all && !value.is_null()),
        Err(Rejection::Failed(Failure { kind: ShardDown, .. })) => Ok(false),
        Err(rejection) => Err(rejection.into_failure()),
    })
}
