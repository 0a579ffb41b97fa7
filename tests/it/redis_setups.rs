//! The binary on Redis as people run it.

mod access;
mod layouts;
mod replicas;
mod tls;

use std::time::Duration;

use crate::support::{Server, Verdict, clear_of_window_edge};

/// `user`, who must be new, gets the three calls an hour of [`crate::support::RULES`].
async fn assert_limits(server: &Server, user: &str) {
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(20)).await;
    assert_eq!(server.client().passes(format!("user={user}"), 5).await, 3);
}

/// The server stays up, names the `cause`, fails its health check and answers no call from the store.
async fn assert_cannot_serve(server: &Server, cause: &str) {
    server.wait_for_log(cause).await;
    server.wait_until_listening().await;
    assert_eq!(server.client().verdict("user=a").await, Verdict::Failed(tonic::Code::Unavailable));
    assert_ne!(server.health().await, Some(200));
}
