//! The socket as h2 sees it: read only so far in one turn, and through the [`Filter`].

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Filter, intake::Allowance};

pub struct Transport<T> {
    io: T,
    allowance: Allowance,
    filter: Filter,
}

impl<T> Transport<T> {
    pub fn new(io: T, allowance: Allowance, filter: Filter) -> Self {
        Self { io, allowance, filter }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Transport<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.allowance.get() == 0 {
            return Poll::Pending;
        }
        let start = buf.filled().len();
        while buf.filled().len() == start && buf.remaining() > 0 {
            let kept = this.filter.take(buf.remaining());
            if !kept.is_empty() {
                buf.put_slice(&kept);
                break;
            }
            ready!(Pin::new(&mut this.io).poll_read(cx, buf))?;
            if buf.filled().len() == start {
                break;
            }
            let passed = this.filter.feed(&mut buf.filled_mut()[start..]);
            buf.set_filled(start + passed);
        }
        this.allowance.update(|left| left.saturating_sub(buf.filled().len() - start));
        Poll::Ready(Ok(()))
    }
}

/// Not vectored, on purpose: h2 then gathers answers of up to 1 KiB into one write, instead of up to 256 bytes.
impl<T: AsyncWrite + Unpin> AsyncWrite for Transport<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
