//! Some scripts sent together, and what becomes of their replies. fred gives each script a write of its own.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{
    connection::{Connection, DECIDE},
    handshake::Abilities,
    node::Node,
    queue::{Again, Flight, Verdict},
    rejection::{self, Rejection},
};
use crate::store::{Failure, FailureKind, Reply, batch::Batch, metrics::METRICS};

pub enum Trouble {
    /// The connection should be given up.
    Node(Failure),
    /// The node is a proxy, and its other shards may be well.
    Shard(Failure),
    /// The error may be due to the script's keys, and the node well.
    Keys(Failure),
}

/// Answers every request of the flights, and returns the time that it took.
pub async fn send(
    node: Arc<Node>,
    connection: Arc<Connection>,
    flights: impl IntoIterator<Item = Flight>,
    abilities: Abilities,
    sent: Instant,
) -> Result<Duration, Trouble> {
    let flights = flights.into_iter().map(|flight| fly(&node, &connection, flight, abilities, sent));
    // Of several results, the node's own trouble matters most.
    let weight = |result: &Result<_, _>| match result {
        Ok(_) => 0,
        Err(Trouble::Keys(_) | Trouble::Shard(_)) => 1,
        Err(Trouble::Node(_)) => 2,
    };
    join_all(flights).await.into_iter().max_by_key(weight).unwrap_or(Ok(Duration::ZERO))
}

async fn fly(
    node: &Node,
    connection: &Connection,
    Flight { id, batch, asking }: Flight,
    abilities: Abilities,
    sent: Instant,
) -> Result<Duration, Trouble> {
    let arguments = batch.arguments(abilities.client_clock.then(|| node.backend.clock.now()));
    let reply = connection.eval(&DECIDE, batch.keys.iter(), &arguments, asking).await;
    let time = sent.elapsed();
    METRICS.latency.observe(time.as_secs_f64());
    METRICS.batch_size.observe(batch.steps.len() as f64);

    let again = match reply.map(|reply| Reply::decode(&reply, batch.steps.len())) {
        Ok(Some(Reply::Decided(outcomes))) => {
            node.saw_time(outcomes[0].now, sent, sent + time);
            node.queue.land(id, Ok(outcomes));
            return Ok(time);
        }
        Ok(Some(Reply::Stale(now))) => {
            node.saw_time(now, sent, sent + time);
            node.backend.saw_time(now);
            Ok(Again { now: Some(now), ..Again::default() })
        }
        Ok(None) => Err(Trouble::Node(rejection::malformed())),
        Err(Rejection::Failed(failure)) if connection.is_closed() => Err(Trouble::Node(failure)),
        Err(rejection) => follow(node, rejection, &batch),
    };
    let verdict = match &again {
        Ok(again) => Verdict::Again(again.clone()),
        Err(Trouble::Node(failure) | Trouble::Shard(failure) | Trouble::Keys(failure)) => {
            Verdict::Failed(node.blame(failure))
        }
    };
    node.queue.land(id, Err(verdict));
    again.map(|_| time)
}

fn follow(node: &Node, rejection: Rejection, batch: &Batch) -> Result<Again, Trouble> {
    let singly = Again { singly: true, ..Again::default() };
    let again = match rejection {
        Rejection::Failed(failure) if failure.kind == FailureKind::ShardDown => return Err(Trouble::Shard(failure)),
        Rejection::Failed(failure) if matches!(failure.kind, FailureKind::Forbidden | FailureKind::Script) => {
            if batch.keys.len() > 1 && !failure.maybe_charged {
                return Ok(singly);
            }
            batch.keys.iter().for_each(|key| node.grouping.isolate(key));
            let family = node.grouping.family(&batch.keys[0]).escape_ascii();
            return Err(Trouble::Keys(Failure { cause: format!("{failure}, for {family}").into(), ..failure }));
        }
        _ if !node.backend.is_cluster() => return Err(Trouble::Node(rejection.into_failure())),
        Rejection::Moved { slot, to } => {
            if let Some(router) = node.router.upgrade() {
                router.moved(slot, to);
            }
            Again::default()
        }
        // Before Redis 7, ASK means only that some of the keys have left.
        Rejection::Ask(to) if batch.keys.len() == 1 => Again { ask: Some(to), ..singly },
        Rejection::Ask(_) | Rejection::TryAgain => singly,
        Rejection::NoScript | Rejection::Failed(_) => return Err(Trouble::Node(rejection.into_failure())),
    };
    METRICS.redirects.inc();
    Ok(again)
}
