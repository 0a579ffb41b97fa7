//! Bounds the large pages that wait in memory for slow readers.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// With very many rules, a page is tens of megabytes.
const MAX_UNREAD: usize = 4;
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct UnreadPages(Arc<Semaphore>);

/// Leave to write one page.
pub struct Room(OwnedSemaphorePermit);

impl Default for UnreadPages {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNREAD)))
    }
}

impl UnreadPages {
    /// The error is for the client.
    pub async fn room(&self) -> Result<Room, &'static str> {
        match timeout(WAIT_FOR_ROOM, self.0.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Ok(Room(permit)),
            _ => Err("other clients are still reading; try again"),
        }
    }
}

impl Room {
    /// The room is free again when the bytes have been sent.
    pub fn fill(self, text: String) -> Bytes {
        struct Page {
            text: String,
            _permit: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Page {
            fn as_ref(&self) -> &[u8] {
                self.text.as_bytes()
            }
        }
        Bytes::from_owner(Page { text, _permit: self.0 })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_further_page_waits_until_one_has_been_read() {
        let pages = UnreadPages::default();
        let write = || pages.room().now_or_never().map(|room| room.unwrap().fill("page".into()));
        let mut unread: Vec<_> = (0..MAX_UNREAD).map(|_| write().unwrap()).collect();
        assert!(write().is_none());
        unread.pop();
        assert_eq!(write().unwrap(), "page");
    }
}
