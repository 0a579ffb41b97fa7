//! Long work beside the calls. The kernel lets a busy thread finish its time slice, whatever its nice value, so on a
//! core that they share it would keep a call waiting for milliseconds.

use std::{
    thread,
    time::{Duration, Instant},
};

/// About 50 µs of work on metrics.
const ITEMS_PER_TURN: usize = 32;
/// So many waits this long mean that the core has no time to spare, and the work then takes its fair share.
const LONG_WAIT: Duration = Duration::from_millis(1);
const MOST_LONG_WAITS: usize = 64;

/// The same items, with the core offered to other threads every so often.
pub fn giving_way<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> {
    let (mut count, mut long_waits) = (0_usize, 0);
    items.into_iter().inspect(move |_| {
        count += 1;
        if count.is_multiple_of(ITEMS_PER_TURN) && long_waits < MOST_LONG_WAITS {
            let offered = Instant::now();
            thread::yield_now();
            long_waits += usize::from(offered.elapsed() > LONG_WAIT);
        }
    })
}
