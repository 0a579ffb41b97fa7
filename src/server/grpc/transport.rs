//! The socket as h2 sees it: read only so far in one turn, and through the [`Filter`].

use std::{
    cell::Cell,
    io,
    mem::MaybeUninit,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::filter::Filter;

/// How many more bytes may be read. At 0 a read is pending, and no wake-up is arranged for it.
pub type ReadBudget = Rc<Cell<usize>>;

pub struct Transport<T> {
    io: T,
    budget: ReadBudget,
    filter: Filter,
    /// The peer is not reading. Then nor do we, since each request would leave an answer in memory.
    write_blocked: bool,
}

impl<T> Transport<T> {
    pub fn new(io: T, budget: ReadBudget, filter: Filter) -> Self {
        Self { io, budget, filter, write_blocked: false }
    }
}

impl<T: AsyncRead + Unpin> Transport<T> {
    /// Reads once, and leaves in `buf` what the filter lets through. Returns how many bytes were read.
    fn poll_filtered(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        let start = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let read = buf.filled().len() - start;
        if read > 0 {
            let passed = self.filter.feed(&mut buf.filled_mut()[start..]);
            buf.set_filled(start + passed);
        }
        Poll::Ready(Ok(read))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Transport<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.budget.get() == 0 || this.write_blocked {
            return Poll::Pending;
        }
        let start = buf.filled().len();
        while buf.filled().len() == start && buf.remaining() > 0 {
            let kept = this.filter.take(buf.remaining());
            if !kept.is_empty() {
                buf.put_slice(&kept);
                break;
            }
            let read = if this.filter.awaits_more() {
                // Not into h2's buffer, which may have room for only a few bytes at a time.
                this.poll_filtered(cx, &mut ReadBuf::uninit(&mut [MaybeUninit::uninit(); 4_096]))
            } else {
                this.poll_filtered(cx, buf)
            };
            if ready!(read)? == 0 {
                break;
            }
        }
        this.budget.update(|left| left.saturating_sub(buf.filled().len() - start));
        Poll::Ready(Ok(()))
    }
}

/// Not vectored, on purpose: h2 then gathers answers of up to 1 KiB into one write, instead of up to 256 bytes.
impl<T: AsyncWrite + Unpin> AsyncWrite for Transport<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, buf);
        if std::mem::replace(&mut self.write_blocked, written.is_pending()) && written.is_ready() {
            cx.waker().wake_by_ref();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::{super::filter::HeaderCache, *};

    #[test]
    fn the_rest_of_a_header_block_is_not_read_through_a_tiny_buffer() {
        /// The bytes to come, and how many reads there have been.
        struct Socket<'a>(&'a [u8], usize);

        impl AsyncRead for Socket<'_> {
            fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
                self.1 += 1;
                Pin::new(&mut self.0).poll_read(cx, buf)
            }
        }

        let (preface, headers) = ([0; 24], [0, 0, 200, 1, 4, 0, 0, 0, 1]);
        let input = [&preface[..], &headers, &[0x83; 200]].concat();
        let mut transport = Transport::new(
            Socket(&input, 0),
            ReadBudget::new(usize::MAX.into()),
            Filter::new(&HeaderCache::<()>::default()),
        );
        let mut output = vec![0; input.len()];
        for room in output.chunks_mut(preface.len()) {
            transport.read_exact(room).now_or_never().unwrap().unwrap();
        }
        assert_eq!((output, transport.io.1), (input.clone(), 3));
    }
}
