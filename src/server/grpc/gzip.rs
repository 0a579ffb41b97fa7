//! Inflates a compressed call, a little at a time: a few bytes of gzip can stand for a lot of memory or time.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzDecoder;

use crate::{
    framing::{self, Frame, PREFIX},
    server::{
        peer::Peer,
        request::{self, MAX_BODY, Rejection},
    },
};

/// Inflates to 256 KiB at most.
const STEP: usize = 256;

/// The body as it would be without compression. Any but one compressed message is left for the decoder to judge.
pub async fn inflate(body: Bytes, peer: &Peer) -> Result<Bytes, Rejection> {
    let message = match Frame::read(&body) {
        Some(Frame { flag: 1, length, rest }) if length == rest.len() => rest,
        _ => return Ok(body),
    };
    let inflate = async {
        let mut reservation = peer.requests.reserve(body.len());
        let first = peer.pace.first_in_queue().await;
        let mut decoder = GzDecoder::new(vec![0; PREFIX]);
        for step in message.chunks(STEP) {
            first.wait().await;
            let before = decoder.get_ref().len();
            decoder.write_all(step).and_then(|()| decoder.flush()).map_err(damaged)?;
            let inflated = decoder.get_ref().len() - before;
            // A step of nothing but empty blocks is the slowest, and takes as long as this many descriptors.
            peer.pace.count(step.len() / 2, inflated);
            reservation.grow(inflated);
            if before + inflated > MAX_BODY {
                return Err(Rejection::TooLarge);
            }
        }
        let mut plain = decoder.finish().map_err(damaged)?;
        framing::write_prefix(plain.len() - PREFIX, &mut plain[..]);
        Ok(plain.into())
    };
    request::within_bounds(peer, inflate).await
}

fn damaged(error: std::io::Error) -> Rejection {
    Rejection::malformed(format_args!("it is not whole gzip ({error})"))
}
