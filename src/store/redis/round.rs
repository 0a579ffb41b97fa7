//! Some scripts sent together, and what becomes of their replies. fred gives each script a write of its own.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{
    connection::{Connection, DECIDE},
    handshake::Abilities,
    node::Node,
    queue::{Again, Flight, Verdict},
    rejection::Rejection,
};
use crate::store::{Failure, Reply, metrics::METRICS};

pub enum Trouble {
    /// The connection should be given up.
    Node(Failure),
    /// The node is a proxy, and its other shards may be well.
    Shard(Failure),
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
    join_all(flights).await.into_iter().try_fold(Duration::ZERO, |_, result| result)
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
            node.queue.land(id, Ok(outcomes));
            return Ok(time);
        }
        Ok(Some(Reply::Stale(now))) => {
            node.backend.saw_time(now);
            Ok(Again { now: Some(now), ..Again::default() })
        }
        Ok(None) => Err(Trouble::Node(Failure::unknown("the script's reply is malformed"))),
        Err(rejection) => follow(node, rejection, batch.keys.len()),
    };
    let verdict = match &again {
        Ok(again) => Verdict::Again(again.clone()),
        Err(Trouble::Node(failure) | Trouble::Shard(failure)) => Verdict::Failed(node.blame(failure)),
    };
    node.queue.land(id, Err(verdict));
    again.map(|_| time)
}

fn follow(node: &Node, rejection: Rejection, keys: usize) -> Result<Again, Trouble> {
    let singly = Again { singly: true, ..Again::default() };
    let again = match rejection {
        Rejection::ShardDown(failure) => return Err(Trouble::Shard(failure)),
        _ if !node.backend.is_cluster() => return Err(Trouble::Node(rejection.into_failure())),
        Rejection::Moved { slot, to } => {
            if let Some(router) = node.router.upgrade() {
                router.moved(slot, to);
            }
            Again::default()
        }
        // Before Redis 7, ASK means only that some of the keys have left.
        Rejection::Ask(to) if keys == 1 => Again { ask: Some(to), ..singly },
        Rejection::Ask(_) | Rejection::TryAgain => singly,
        Rejection::NoScript | Rejection::Failed(_) => return Err(Trouble::Node(rejection.into_failure())),
    };
    METRICS.redirects.inc();
    Ok(again)
}
