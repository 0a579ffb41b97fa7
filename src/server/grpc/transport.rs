//! The socket as h2 sees it: read only so far in one turn, and with every `:authority` made legal.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{AuthorityRepair, intake::Allowance};

pub struct Transport<T> {
    io: T,
    allowance: Allowance,
    repair: AuthorityRepair,
}

impl<T> Transport<T> {
    pub fn new(io: T, allowance: Allowance) -> Self {
        Self { io, allowance, repair: AuthorityRepair::default() }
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
            let repaired = this.repair.take(buf.remaining());
            if !repaired.is_empty() {
                buf.put_slice(&repaired);
                break;
            }
            ready!(Pin::new(&mut this.io).poll_read(cx, buf))?;
            if buf.filled().len() == start {
                break;
            }
            let untouched = this.repair.feed(&buf.filled()[start..]);
            buf.set_filled(start + untouched);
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
