//! Waiting for conditions.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::time::sleep;

/// How long a test waits for what should happen soon. Generous, because the machine may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds: `eventually("the reload", async || ...).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    loop {
        let last_chance = start.elapsed() > PATIENCE;
        if condition().await {
            return;
        }
        assert!(!last_chance, "waited {PATIENCE:?} in vain for {what}");
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100))).await;
    }
}

/// Returns once the clock-aligned `window` has at least `needed` left. Longer windows end where an hour does.
pub async fn clear_of_window_edge(window: Duration, needed: Duration) {
    assert!(needed < window);
    loop {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        let left = window - Duration::from_nanos((now.as_nanos() % window.as_nanos()) as u64);
        if left >= needed {
            return;
        }
        sleep(left).await;
    }
}
