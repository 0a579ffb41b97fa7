//! Changes a client's header blocks before h2 sees them: see [`authority`] and [`repeats`].

mod authority;
mod frame;
mod repeats;

use std::borrow::Cow;

use bytes::{Buf, Bytes, BytesMut};

use self::{
    authority::Authorities,
    frame::{Frame, HEADERS, RST_STREAM, Stop, header_block},
    repeats::{Repeats, STAND_IN},
};
pub use self::{frame::FRAME_HEADER, repeats::HeaderCache};

const PREFACE: usize = 24;
const NO_ERROR: [u8; 4] = [0; 4];

/// A filter on the bytes that a client sends. The output is the start of each input that [`feed`](Self::feed) lets
/// through, followed by all that [`take`](Self::take) gives before the next input.
pub struct Filter {
    /// How many of the coming bytes need no look.
    skip: u64,
    authorities: Authorities,
    repeats: Repeats,
    /// Input that ends in the middle of a frame's header or of a header block.
    held: Vec<u8>,
    output: BytesMut,
    on_cancel: Box<dyn Fn(u32)>,
}

impl Filter {
    /// `cache` must see every request that h2 makes of the output.
    pub fn new<T>(cache: &HeaderCache<T>) -> Self {
        Self {
            skip: PREFACE as u64,
            authorities: Authorities::default(),
            repeats: Repeats::new(cache),
            held: Vec::new(),
            output: BytesMut::new(),
            on_cancel: Box::new(drop),
        }
    }

    /// Reports each stream that the client resets with an error, even one that h2 has finished.
    pub fn on_cancel(self, report: impl Fn(u32) + 'static) -> Self {
        Self { on_cancel: Box::new(report), ..self }
    }

    /// Returns how many bytes at the start of `input` pass, perhaps changed in place, and keeps the rest.
    pub fn feed(&mut self, input: &mut [u8]) -> usize {
        if self.awaits_more() {
            let mut joined = std::mem::take(&mut self.held);
            joined.extend_from_slice(input);
            let (passed, stop) = self.scan(&mut joined);
            self.output.extend_from_slice(&joined[..passed]);
            match stop {
                // Kept in place, since copying it for each byte of a trickle would take quadratic time.
                Stop::Incomplete if passed == 0 => self.held = joined,
                stop => self.divert(&mut joined[passed..], stop),
            }
            return 0;
        }
        let (passed, stop) = self.scan(input);
        self.divert(&mut input[passed..], stop);
        passed
    }

    /// Whether it holds the start of a frame or block, and so will keep all of the next input.
    pub fn awaits_more(&self) -> bool {
        !self.held.is_empty()
    }

    /// At most `most` bytes of the output that [`feed`](Self::feed) kept back.
    pub fn take(&mut self, most: usize) -> Bytes {
        if self.output.is_empty() {
            Bytes::new()
        } else if self.output.len() > most {
            self.output.copy_to_bytes(most)
        } else {
            std::mem::take(&mut self.output).freeze()
        }
    }

    /// Handles the input from where a scan stopped, by way of the buffers.
    fn divert(&mut self, mut input: &mut [u8], mut stop: Stop) {
        loop {
            match stop {
                Stop::Incomplete => return self.held.extend_from_slice(input),
                Stop::Broken => self.skip = u64::MAX,
                Stop::Replace(length, frames) => {
                    self.output.extend_from_slice(&frames);
                    input = &mut input[length..];
                }
            }
            let passed;
            (passed, stop) = self.scan(input);
            self.output.extend_from_slice(&input[..passed]);
            input = &mut input[passed..];
        }
    }

    /// Returns how many bytes pass where they are, and why no more do.
    fn scan(&mut self, input: &mut [u8]) -> (usize, Stop) {
        let mut at = 0;
        loop {
            let skipped = self.skip.min((input.len() - at) as u64);
            self.skip -= skipped;
            at += skipped as usize;
            match self.look(&mut input[at..]) {
                Ok(length) => self.skip = length as u64,
                Err(stop) => return (at, stop),
            }
        }
    }

    /// The length of the frame or header block that `input` starts with, if it can pass where it is.
    fn look(&mut self, input: &mut [u8]) -> Result<usize, Stop> {
        let first = Frame::read(input)?;
        let length = FRAME_HEADER + first.length;
        if first.kind == RST_STREAM && input.get(FRAME_HEADER..length) != Some(&NO_ERROR) {
            (self.on_cancel)(first.stream);
        }
        if first.kind != HEADERS {
            return Ok(length);
        }
        if let Some(whole) = input.get_mut(..length).filter(|_| first.is_plain_block())
            && self.repeats.recognise(&whole[FRAME_HEADER..], first.stream)
        {
            frame::shorten(whole, STAND_IN);
            return Ok(length);
        }
        let (length, block) = header_block(input)?;
        let repaired = self.authorities.repair(&block).ok_or(Stop::Broken)?;
        self.repeats.saw(&block, first.stream, repaired.changes_table);
        match repaired.block {
            Cow::Borrowed(_) => Ok(length),
            Cow::Owned(block) => Err(Stop::Replace(length, first.carry(&block))),
        }
    }
}
