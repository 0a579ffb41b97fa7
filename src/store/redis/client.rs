//! One call's way through Redis: its ops are split by node and group, queued, and sent again where Redis says so.

use std::{
    borrow::{Borrow, BorrowMut},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use fred::types::Value;
use futures_util::FutureExt;
use smallvec::SmallVec;
use tokio::{
    sync::oneshot,
    time::{self, Sleep},
};

use super::{
    backend::Backend,
    grouping::Group,
    node::Node,
    queue::{Request, Response, Retry},
    rejection::{self, Rejection},
    reports::Reports,
    router::Router,
    table::Table,
    values::Values,
};
use crate::{
    limit::SECOND,
    store::{Cursor, Deadline, Failure, Op, Page, batch::MAX_STEPS, metrics::METRICS, term::Step},
};

/// A move needs up to this many tries: across slots, by slot, singly, and at the new node. More means that nodes disagree.
const PROMPT_TRIES: u32 = 5;
/// Then tries are this far apart, until the deadline.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub struct Client {
    /// The one Redis, then perhaps the one for limits per second.
    routers: Vec<Arc<Router>>,
}

/// The positions of some of a call's ops.
type Indexes = SmallVec<[u32; 4]>;

/// A request that has no response yet.
struct Pending {
    indexes: Indexes,
    tries: u32,
    /// The response is not looked at before this ends, which spaces out the tries.
    pause: Option<Pin<Box<Sleep>>>,
    response: oneshot::Receiver<Response>,
}

/// One call's progress.
pub struct Run<'a, T> {
    client: &'a Client,
    ops: &'a mut [T],
    deadline: Deadline,
    pending: SmallVec<[Pending; 1]>,
}

impl Client {
    pub fn start(backends: &[Arc<Backend>]) -> Self {
        Self { routers: backends.iter().map(Router::start).collect() }
    }

    pub async fn settled(&self) {
        for router in &self.routers {
            router.settled().await;
        }
    }

    pub fn reports(&self) -> Reports {
        Reports::new(self.routers[0].clone())
    }

    /// A table in the main Redis.
    pub fn table(&self, name: &str) -> Table {
        Table::new(self.routers[0].clone(), name)
    }

    /// Queues the pending ops at once.
    pub fn run<'a, T: BorrowMut<Op>>(&'a self, ops: &'a mut [T], deadline: Deadline) -> Run<'a, T> {
        let pending: Indexes = (0..ops.len() as u32).filter(|&i| ops[i as usize].borrow().is_pending()).collect();
        let mut run = Run { client: self, ops, deadline, pending: SmallVec::new() };
        run.send(&pending, &Retry::Afresh, 1);
        run
    }

    pub fn is_one_script(&self, ops: &[impl Borrow<Op>]) -> bool {
        if ops.len() == 1 {
            return true;
        }
        let mut routes = ops.iter().map(Borrow::borrow).map(|op| {
            let router = self.router(op);
            let (node, group) = self.route(router, &op.counter.key_at(router.backend.now()), &Retry::Afresh).ok()?;
            Some((Arc::as_ptr(&node), group))
        });
        ops.len() <= MAX_STEPS && routes.next().is_none_or(|first| routes.all(|route| route == first))
    }

    pub fn values(&self) -> Values<'_> {
        Values(&self.routers[0])
    }

    fn router(&self, op: &Op) -> &Router {
        match &self.routers[..] {
            [_, per_second] if op.counter.limit.window.period() == SECOND => per_second,
            routers => &routers[0],
        }
    }

    fn route(&self, router: &Router, key: &[u8], retry: &Retry) -> Result<(Arc<Node>, Group), Failure> {
        let slot = router.backend.slot(key);
        let node = match retry {
            Retry::Ask(address) => router.asked(address),
            Retry::Moved { slot, to } => router.moved(*slot, to),
            _ => router.owner(slot)?,
        };
        let group = node.grouping.group(key, slot, matches!(retry, Retry::Singly), matches!(retry, Retry::Ask(_)));
        Ok((node, group))
    }

    /// Goes through the primaries one after another with SCAN.
    pub async fn scan(&self, cursor: Cursor, count: usize) -> Result<Page, Failure> {
        let mut nodes = Vec::new();
        for router in &self.routers {
            router.owner(0)?;
            nodes.extend(router.primaries());
        }
        let Some(node) = nodes.get(cursor.node) else { return Ok(Page { keys: Vec::new(), next: None }) };
        let backend = &self.routers[0].backend;
        let literal =
            backend.keys.prefix().chars().flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]));
        let pattern: String = literal.chain(['*']).collect();
        let arguments = [cursor.position.to_string(), "MATCH".into(), pattern, "COUNT".into(), count.to_string()];
        let reply = time::timeout(backend.config.timeout, async {
            let reply = node.connection().await?.command("SCAN", arguments.map(Value::from).into()).await;
            reply.map_err(Rejection::into_failure)?.convert().map_err(|_| rejection::malformed())
        });
        let (position, keys): (u64, Vec<Bytes>) = reply.await.map_err(|_| rejection::timeout(false))??;
        let next = match position {
            0 => (cursor.node + 1 < nodes.len()).then_some(Cursor { node: cursor.node + 1, position }),
            _ => Some(Cursor { position, ..cursor }),
        };
        Ok(Page { keys, next })
    }
}

impl<T: BorrowMut<Op>> Run<'_, T> {
    fn send(&mut self, indexes: &[u32], retry: &Retry, tries: u32) {
        let mut parts: SmallVec<[(Arc<Node>, Request); 1]> = SmallVec::new();
        let first = self.pending.len();
        for &i in indexes {
            let op: &mut Op = self.ops[i as usize].borrow_mut();
            let router = self.client.router(op);
            let step = Step::new(op, || if let Retry::At(now) = retry { *now } else { router.backend.now() });
            let (node, group) = match self.client.route(router, &step.key, retry) {
                Ok(route) => route,
                Err(failure) => {
                    METRICS.unavailable.inc();
                    op.result = Some(Err(failure));
                    continue;
                }
            };
            let latest = parts.iter().rposition(|(known, part)| part.group == group && Arc::ptr_eq(known, &node));
            let part = latest.filter(|&part| parts[part].1.steps.len() < MAX_STEPS).unwrap_or_else(|| {
                let deadline = self.deadline.within(router.backend.config.timeout);
                let (reply, response) = oneshot::channel();
                let pause = (tries > PROMPT_TRIES)
                    .then(|| Box::pin(time::sleep_until(deadline.min(time::Instant::now() + RETRY_PAUSE))));
                parts.push((node, Request { steps: SmallVec::new(), group, deadline, reply }));
                self.pending.push(Pending { indexes: Indexes::new(), tries, pause, response });
                parts.len() - 1
            });
            parts[part].1.steps.push(step);
            self.pending[first + part].indexes.push(i);
        }
        parts.into_iter().for_each(|(node, request)| node.queue.submit(request));
    }

    fn settle(&mut self, Pending { indexes, tries, .. }: Pending, response: Response) {
        let mut fill = |i: u32, result| self.ops[i as usize].borrow_mut().result = Some(result);
        match response {
            Response::Decided(outcomes) => indexes.iter().zip(outcomes).for_each(|(&i, it)| fill(i, Ok(it))),
            Response::Failed(failure) => indexes.iter().for_each(|&i| fill(i, Err(failure.clone()))),
            Response::Retry(retry) => self.send(&indexes, &retry, tries + 1),
        }
    }
}

/// Ends when every op has its result.
impl<T: BorrowMut<Op>> Future for Run<'_, T> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut next = 0;
        while let Some(request) = self.pending.get_mut(next) {
            match request.poll(context) {
                Poll::Pending => next += 1,
                Poll::Ready(response) => {
                    let request = self.pending.remove(next);
                    self.settle(request, response);
                }
            }
        }
        if self.pending.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Pending {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Response> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_unpin(context));
        }
        self.response
            .poll_unpin(context)
            .map(|sent| sent.unwrap_or_else(|_| Response::Failed(rejection::timeout(true))))
    }
}
