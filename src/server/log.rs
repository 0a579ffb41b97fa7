//! Keeps a fault that repeats to one log line.

/// As `warn!`, but a line is news again only after a minute without it.
macro_rules! warn_once {
    ($($line:tt)*) => {{
        static LAST: parking_lot::Mutex<Option<std::time::Instant>> = parking_lot::Mutex::new(None);
        if LAST.lock().replace(std::time::Instant::now()).is_none_or(|last| last.elapsed().as_secs() >= 60) {
            tracing::warn!($($line)*);
        }
    }};
}

pub(super) use warn_once;
