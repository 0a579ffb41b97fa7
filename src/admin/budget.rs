//! Bounds what a port's clients can take from the service: the control thread's time, and memory.
//!
//! That thread also follows the control plane and answers a sidecar's probes, and it may share its core with calls.

use std::{pin::pin, sync::Arc, task::Poll, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::Response,
};
use bytes::Bytes;
use futures_util::{pending, poll};
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

use super::request::Error;

/// Requests get one part in this many of the thread's time, after a burst of work at full speed.
const SHARE: u32 = 4;
const BURST: Duration = Duration::from_millis(500);

/// The bytes of large pages that may wait for slow readers. With very many rules a page is tens of megabytes, so none
/// counts for more than a quarter.
const MAX_UNSENT: usize = 64 << 20;
const LARGE_PAGE: usize = 64 << 10;

struct Budget {
    /// The time by which the work so far is within the share. The lock also makes requests take turns.
    paid_at: Mutex<Instant>,
    unsent: Arc<Semaphore>,
}

/// Gives the routes one budget between them.
pub fn with_budget<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    routes.layer(middleware::from_fn_with_state(Arc::new(Budget::new()), enforce))
}

async fn enforce(budget: State<Arc<Budget>>, request: Request, next: Next) -> Result<Response, Error> {
    let (head, body) = budget.pace(next.run(request)).await.into_parts();
    let page =
        to_bytes(body, usize::MAX).await.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(Response::from_parts(head, Body::from(budget.hold(page)?)))
}

impl Budget {
    fn new() -> Self {
        Self { paid_at: Mutex::new(Instant::now()), unsent: Arc::new(Semaphore::new(MAX_UNSENT)) }
    }

    /// Polls `work` only while the port is within its share.
    async fn pace<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let mut paid_at = self.paid_at.lock().await;
            if *paid_at > Instant::now() + BURST * SHARE {
                sleep_until(*paid_at - BURST * SHARE).await;
            }
            let (began, used_before) = (Instant::now(), thread_time());
            let polled = poll!(&mut work);
            *paid_at = began.max(*paid_at) + (thread_time() - used_before) * SHARE;
            drop(paid_at);
            match polled {
                Poll::Ready(output) => return output,
                Poll::Pending => pending!(),
            }
        }
    }

    /// Counts a page against [`MAX_UNSENT`] until it has been sent.
    fn hold(&self, page: Bytes) -> Result<Bytes, Error> {
        if page.len() < LARGE_PAGE {
            return Ok(page);
        }
        match self.unsent.clone().try_acquire_many_owned(page.len().min(MAX_UNSENT / 4) as u32) {
            Ok(permit) => Ok(Bytes::from_owner(Unsent { page, _permit: permit })),
            Err(_) => Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "other clients are still reading; try again")),
        }
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

struct Unsent {
    page: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_pages_that_nobody_reads_keep_out_only_other_large_pages() {
        let (budget, large) = (Budget::new(), Bytes::from(vec![0; MAX_UNSENT]));
        let mut unsent: Vec<_> = (0..4).map(|_| budget.hold(large.clone()).unwrap()).collect();
        assert!(budget.hold(large.slice(..LARGE_PAGE)).is_err() && budget.hold("small".into()).is_ok());
        unsent.pop();
        assert!(budget.hold(large).is_ok());
    }

    #[tokio::test]
    async fn past_the_burst_work_is_followed_by_rest() {
        let (budget, step) = (Budget::new(), Duration::from_millis(10));
        let began = Instant::now();
        *budget.paid_at.lock().await = began + BURST * SHARE;
        let work = async {
            for _ in 0..3 {
                let until = thread_time() + step;
                while thread_time() < until {}
                tokio::task::yield_now().await;
            }
        };
        budget.pace(work).await;
        assert!(began.elapsed() >= 3 * step * SHARE);
    }
}
