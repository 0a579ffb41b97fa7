//! Bounds the memory that waits on one worker's peers: requests that are not whole, and answers that are not read.
//!
//! Nobody is refused room. When there is too much in all, the account that holds the most is evicted, so a peer that
//! stalls pays for it itself.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
};

use bytes::{Buf, Bytes};
use tokio::sync::{Notify, futures::Notified};

use super::{log::warn_once, metrics};

const MAX_BYTES: usize = 16 << 20;
/// About what a call keeps in memory besides its headers and its body.
pub const CALL_OVERHEAD: usize = 1_024;

#[derive(Default)]
pub struct Buffers {
    total: Rc<Cell<usize>>,
    accounts: RefCell<Vec<Weak<Account>>>,
}

impl Buffers {
    pub fn account(&self) -> Rc<Account> {
        let account = Rc::new(Account { total: self.total.clone(), ..Account::default() });
        let mut accounts = self.accounts.borrow_mut();
        if accounts.len() == accounts.capacity() {
            accounts.retain(|account| account.strong_count() > 0);
        }
        accounts.push(Rc::downgrade(&account));
        account
    }

    /// Call it once a connection has written what it can, so that answers on their way out do not count.
    pub fn enforce(&self) {
        while self.total.get() > MAX_BYTES {
            let accounts = self.accounts.borrow();
            let Some(largest) = accounts.iter().filter_map(Weak::upgrade).max_by_key(|it| it.bytes.get()) else {
                break;
            };
            let bytes = largest.bytes.take();
            self.total.update(|total| total - bytes);
            largest.evictions.update(|count| count + 1);
            largest.evicted.notify_waiters();
            metrics::EVICTIONS.inc();
            warn_once!(bytes, "giving up on a client that does not finish its requests or read its answers");
        }
    }
}

/// What one connection holds in one direction.
#[derive(Default)]
pub struct Account {
    total: Rc<Cell<usize>>,
    bytes: Cell<usize>,
    evictions: Cell<u64>,
    evicted: Notify,
}

impl Account {
    /// Whoever keeps the reservation must drop it, and the memory, when [`Account::evicted`] returns.
    pub fn reserve(self: &Rc<Self>, bytes: usize) -> Reservation {
        let mut reservation = Reservation { account: self.clone(), evictions: self.evictions.get(), bytes: 0 };
        reservation.grow(bytes);
        reservation
    }

    /// Returns at the first eviction after this call.
    pub fn evicted(&self) -> Notified<'_> {
        self.evicted.notified()
    }

    pub fn unsent(self: &Rc<Self>, data: Bytes) -> Unsent {
        Unsent { _reservation: self.reserve(CALL_OVERHEAD + data.len()), data }
    }
}

/// Bytes that count until it is dropped, or its account is evicted.
pub struct Reservation {
    account: Rc<Account>,
    evictions: u64,
    bytes: usize,
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.counts().for_each(|count| count.update(|count| count + bytes));
    }

    fn counts(&self) -> impl Iterator<Item = &Cell<usize>> {
        let account = &*self.account;
        [&account.bytes, &*account.total].into_iter().filter(|_| account.evictions.get() == self.evictions)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.counts().for_each(|count| count.update(|count| count - self.bytes));
    }
}

/// An answer's bytes. h2 and hyper drop them once they are written, which ends their reservation.
pub struct Unsent {
    data: Bytes,
    _reservation: Reservation,
}

impl Buf for Unsent {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_largest_account_is_evicted_and_can_be_used_again() {
        let buffers = Buffers::default();
        let (large, small) = (buffers.account(), buffers.account());
        let (large_evicted, small_evicted) = (large.evicted(), small.evicted());
        let (mut old, kept) = (large.reserve(MAX_BYTES), small.reserve(1));
        buffers.enforce();
        assert_eq!((large_evicted.now_or_never(), small_evicted.now_or_never()), (Some(()), None));

        let new = large.reserve(10);
        old.grow(100);
        drop(old);
        assert_eq!(buffers.total.get(), 11);
        drop((new, kept));
        assert_eq!(buffers.total.get(), 0);
    }
}
