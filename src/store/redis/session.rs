//! The life of one connection to a node: when batches are sent, and when the node counts as down.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{self, Instant, MissedTickBehavior};

use super::{
    connection::Connection,
    handshake::{self, Abilities},
    monitor::Witness,
    node::Node,
    rejection,
    round::{self, Trouble},
    tag_record,
};
use crate::store::{Failure, FailureKind};

/// Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on Redis.
pub const TICK: Duration = Duration::from_millis(250);
/// After this many ticks without a reply, the slots are refreshed.
const SUSPECT_TICKS: u32 = 2;
/// After this many, at least a second, the node is down.
const SILENT_TICKS: u32 = 5;
/// A fault has ended when a connection has worked for this many.
const PROVEN_TICKS: u32 = 4;
const INSPECTION_TICKS: u32 = 8;

/// Calls that arrive while a script runs wait for the next one, unless there are this many steps...
const FULL_ROUND: usize = 64;
/// ...or the reply takes this long, from a node that has never answered so quickly...
const FAR: Duration = Duration::from_micros(250);
/// ...or this long from any. A near node that is slow is busy, and more and smaller scripts would only add to its work.
/// While replies take this long, a timer ends the wait. Quicker ones come before a timer could.
const SLOW: Duration = Duration::from_millis(2);
/// The most rounds in flight, which bounds what a frozen Redis charges when it wakes.
const MAX_ROUNDS: usize = 8;

/// Why a connection is given up.
pub enum End {
    /// A new one may well work at once.
    Closed(Failure),
    Down(Failure),
    Retired,
}

pub async fn run(node: &Arc<Node>, connection: Arc<Connection>, abilities: Abilities, witness: &mut Witness) -> End {
    let mut rounds = FuturesUnordered::new();
    let mut probes = FuturesUnordered::new();
    let mut closed = pin!(connection.closed());
    let mut retired = pin!(node.retired.cancelled());
    let mut ticker = time::interval(TICK);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut ticks, mut sound_ticks, mut quiet_ticks) = (0_u32, 0, 0);
    let (mut last_sent, mut round_trip) = (Instant::now(), SLOW);
    let mut keys_witness = Witness::new(&node.backend, format!("a group of keys in Redis at {}", node.address));
    let mut key_error = None;
    let end = loop {
        let waiting = node.queue.waiting_steps();
        let may_send = waiting > 0 && rounds.len() < MAX_ROUNDS;
        let overdue = last_sent + if connection.quickest_reply() < FAR { SLOW } else { FAR };
        if may_send {
            let now = Instant::now();
            if rounds.is_empty() || waiting >= FULL_ROUND || now >= overdue {
                let flights = node.queue.take(now);
                if !flights.is_empty() {
                    last_sent = now;
                    rounds.push(round::send(node.clone(), connection.clone(), flights, abilities, now));
                }
                continue;
            }
        }
        tokio::select! {
            biased;
            Some(result) = rounds.next() => match result {
                Ok(time) => (quiet_ticks, round_trip) = (0, time),
                Err(Trouble::Shard(failure)) => {
                    (quiet_ticks, sound_ticks) = (0, 0);
                    witness.failed(&failure);
                }
                Err(Trouble::Keys(failure)) => (quiet_ticks, key_error) = (0, Some(failure)),
                Err(Trouble::Node(failure)) if connection.is_closed() => break End::Closed(failure),
                Err(Trouble::Node(failure)) => break End::Down(failure),
            },
            () = node.queue.arrival() => {}
            () = async { time::sleep_until(overdue).await }, if may_send && round_trip >= SLOW => {}
            Some(result) = probes.next() => match result {
                Ok(key_error) => {
                    quiet_ticks = 0;
                    if let Some(failure) = key_error { keys_witness.failed(&failure); }
                }
                Err(failure) if connection.is_closed() => break End::Closed(failure),
                Err(failure) => break End::Down(failure),
            },
            () = &mut closed => break End::Closed(rejection::closed()),
            () = &mut retired => break End::Retired,
            _ = ticker.tick() => {
                quiet_ticks += 1;
                if quiet_ticks > SILENT_TICKS {
                    break End::Down(rejection::silence());
                } else if quiet_ticks > SUSPECT_TICKS {
                    node.suspect();
                } else if sound_ticks < PROVEN_TICKS {
                    sound_ticks += 1;
                } else {
                    witness.ended("has recovered");
                }
                let inspect = ticks.is_multiple_of(INSPECTION_TICKS);
                if probes.is_empty() && (inspect || key_error.is_some() || quiet_ticks >= SUSPECT_TICKS) {
                    probes.push(probe(node, &connection, abilities, inspect, key_error.take()));
                }
                if node.grouping.expire() {
                    keys_witness.ended("has recovered");
                }
                ticks = ticks.wrapping_add(1);
            }
        }
    };
    // A slow reply may still come in time for its callers.
    tokio::spawn(time::timeout(node.backend.config.timeout, rounds.count()));
    end
}

/// Any reply shows that the node is alive, even an ACL's refusal. An inspection also looks for evictions, and at the
/// record of the hash tags, which a flush may have removed.
///
/// After a `key_error`, a key of our own shows whose fault it is. It is given back if the node is well.
async fn probe(
    node: &Node,
    connection: &Connection,
    abilities: Abilities,
    inspect: bool,
    key_error: Option<Failure>,
) -> Result<Option<Failure>, Failure> {
    if key_error.is_some() {
        handshake::try_script(node, connection, abilities.client_clock).await?;
    } else if !inspect {
        let _ = connection.command("PING", Vec::new()).await;
    }
    if !inspect {
        return Ok(key_error);
    }
    if let Ok(info) = connection.command("INFO", vec!["stats".into()]).await
        && let Some(info) = info.as_str()
        && let Some(Ok(total)) = info.lines().find_map(|line| line.strip_prefix("evicted_keys:")).map(str::parse)
    {
        node.backend.monitor.saw_evictions(&node.address, total);
    }
    match tag_record::check(node, connection).await {
        Err(failure) if failure.kind == FailureKind::Misconfigured => Err(failure),
        _ => Ok(key_error),
    }
}
