//! Makes every `:authority` legal before h2 sees it.
//!
//! Envoy sends its cluster's name there, such as `outbound|8081||rls.ns.svc.cluster.local`. h2 resets such a stream,
//! and Envoy then lets the request through. Nothing here reads the authority, so each one that is spelled out is
//! replaced by letters: as many as it had, if it enters HPACK's table, so that both sides evict the same entries.
//! Later requests name it by its index, and pass with a scan and no copy.

use std::{borrow::Cow, cell::RefCell, ops::Range};

use bytes::{Buf, Bytes, BytesMut};
use loona_hpack::{encoder::encode_integer, huffman::HuffmanDecoder};

use super::FRAME_HEADER;

const PREFACE: usize = 24;
const MAX_FRAME: usize = 16_384;
/// More frames for one header block than h2 accepts.
const MAX_BLOCK_FRAMES: usize = 16;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

const NAME: &[u8] = b":authority";
const NAME_HUFFMAN: &[u8] = &[0xb8, 0x3b, 0x53, 0x39, 0xec, 0x32, 0x7d, 0x7f];
const NAME_INDEX: usize = 1;
const FIRST_DYNAMIC_INDEX: usize = 62;

thread_local! {
    static HUFFMAN: RefCell<HuffmanDecoder> = RefCell::new(HuffmanDecoder::new());
}

/// A filter on the bytes that a client sends. The output is the start of each input that [`feed`](Self::feed) lets
/// through, followed by all that [`take`](Self::take) gives before the next input.
pub struct AuthorityRepair {
    /// How many of the coming bytes need no look.
    skip: u64,
    /// Bit `i` says that the `i`th newest entry of HPACK's table is an authority. The table holds 128 at most.
    authorities: u128,
    /// Input that ends in the middle of a frame's header or of a header block.
    held: Vec<u8>,
    output: BytesMut,
}

impl Default for AuthorityRepair {
    fn default() -> Self {
        Self { skip: PREFACE as u64, authorities: 0, held: Vec::new(), output: BytesMut::new() }
    }
}

enum Stop {
    Incomplete,
    /// The header block in the next so many bytes is to be replaced by these frames.
    Replace(usize, Vec<u8>),
    /// h2 will end the connection over this.
    Broken,
}

impl AuthorityRepair {
    /// Returns how many bytes at the start of `input` pass as they are, and keeps the rest.
    pub fn feed(&mut self, input: &[u8]) -> usize {
        if !self.held.is_empty() {
            let mut joined = std::mem::take(&mut self.held);
            joined.extend_from_slice(input);
            let (passed, stop) = self.scan(&joined);
            self.output.extend_from_slice(&joined[..passed]);
            match stop {
                // Kept in place, since copying it for each byte of a trickle would take quadratic time.
                Stop::Incomplete if passed == 0 => self.held = joined,
                stop => self.divert(&joined[passed..], stop),
            }
            return 0;
        }
        let (passed, stop) = self.scan(input);
        self.divert(&input[passed..], stop);
        passed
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
    fn divert(&mut self, mut input: &[u8], mut stop: Stop) {
        loop {
            match stop {
                Stop::Incomplete => return self.held.extend_from_slice(input),
                Stop::Broken => self.skip = u64::MAX,
                Stop::Replace(length, frames) => {
                    self.output.extend_from_slice(&frames);
                    input = &input[length..];
                }
            }
            let passed;
            (passed, stop) = self.scan(input);
            self.output.extend_from_slice(&input[..passed]);
            input = &input[passed..];
        }
    }

    /// Returns how many bytes pass as they are, and why no more do.
    fn scan(&mut self, input: &[u8]) -> (usize, Stop) {
        let mut at = 0;
        loop {
            let skipped = self.skip.min((input.len() - at) as u64);
            self.skip -= skipped;
            at += skipped as usize;
            match self.look(&input[at..]) {
                Ok(length) => self.skip = length as u64,
                Err(stop) => return (at, stop),
            }
        }
    }

    /// The length of the frame or header block that `input` starts with, if it can pass as it is.
    fn look(&mut self, input: &[u8]) -> Result<usize, Stop> {
        let first = Frame::read(input)?;
        if first.kind != HEADERS {
            return Ok(FRAME_HEADER + first.length);
        }
        let (length, block) = header_block(input)?;
        match self.repair(&block).ok_or(Stop::Broken)? {
            Cow::Borrowed(_) => Ok(length),
            Cow::Owned(block) => Err(Stop::Replace(length, first.carry(&block))),
        }
    }

    /// Walks the fields of a header block (RFC 7541, section 6).
    fn repair<'b>(&mut self, block: &'b [u8]) -> Option<Cow<'b, [u8]>> {
        let mut reader = Reader { block, at: 0 };
        let (mut repaired, mut copied) = (Vec::new(), 0);
        while let Some(&first) = block.get(reader.at) {
            let (prefix_bits, literal, enters_table) = match first {
                0x80.. => (7, false, false),
                0x40.. => (6, true, true),
                0x20.. => (5, false, false),
                _ => (4, true, false),
            };
            let index = reader.integer(prefix_bits)?;
            if !literal {
                continue;
            }
            let is_authority = match index {
                0 => matches!(reader.string()?, (false, NAME) | (true, NAME_HUFFMAN)),
                FIRST_DYNAMIC_INDEX.. => {
                    let age = index - FIRST_DYNAMIC_INDEX;
                    age < 128 && self.authorities >> age & 1 == 1
                }
                _ => index == NAME_INDEX,
            };
            let value_start = reader.at;
            let (huffman, value) = reader.string()?;
            if enters_table {
                self.authorities = self.authorities << 1 | u128::from(is_authority);
            }
            if is_authority {
                let length = match (enters_table, huffman) {
                    (false, _) => 1,
                    (true, false) => value.len(),
                    (true, true) => HUFFMAN.with_borrow_mut(|decoder| decoder.decode(value)).ok()?.len(),
                };
                repaired.extend_from_slice(&block[copied..value_start]);
                repaired.extend(encode_integer(length, 7));
                repaired.resize(repaired.len() + length, b'a');
                copied = reader.at;
            }
        }
        if copied == 0 {
            return Some(Cow::Borrowed(block));
        }
        repaired.extend_from_slice(&block[copied..]);
        Some(Cow::Owned(repaired))
    }
}

struct Frame {
    length: usize,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
}

impl Frame {
    fn read(input: &[u8]) -> Result<Self, Stop> {
        let &[a, b, c, kind, flags, ref stream @ ..] = input.first_chunk::<FRAME_HEADER>().ok_or(Stop::Incomplete)?;
        Ok(Self { length: u32::from_be_bytes([0, a, b, c]) as usize, kind, flags, stream: *stream })
    }

    /// Where the header block's fragment lies in the frame's payload.
    fn fragment(&self, payload: &[u8]) -> Option<Range<usize>> {
        let has = |flag| self.kind == HEADERS && self.flags & flag != 0;
        let padding = if has(PADDED) { *payload.first()? } else { 0 };
        let start = usize::from(has(PADDED)) + if has(PRIORITY) { 5 } else { 0 };
        Some(start..payload.len().checked_sub(padding.into()).filter(|end| *end >= start)?)
    }

    /// Frames that carry `block` on this frame's stream.
    fn carry(&self, block: &[u8]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(FRAME_HEADER + block.len());
        let last = block.len().div_ceil(MAX_FRAME) - 1;
        for (i, fragment) in block.chunks(MAX_FRAME).enumerate() {
            let (kind, flags) = if i == 0 { (HEADERS, self.flags & END_STREAM) } else { (CONTINUATION, 0) };
            frames.extend_from_slice(&(fragment.len() as u32).to_be_bytes()[1..]);
            frames.extend([kind, if i == last { flags | END_HEADERS } else { flags }]);
            frames.extend(self.stream);
            frames.extend_from_slice(fragment);
        }
        frames
    }
}

/// The length of the HEADERS frame that `input` starts with and of its CONTINUATION frames, and the block in them.
fn header_block(input: &[u8]) -> Result<(usize, Cow<'_, [u8]>), Stop> {
    let stream = Frame::read(input)?.stream;
    let mut fragments = smallvec::SmallVec::<[&[u8]; 2]>::new();
    let mut at = 0;
    while fragments.len() < MAX_BLOCK_FRAMES {
        let frame = Frame::read(&input[at..])?;
        if frame.length > MAX_FRAME || (at > 0 && (frame.kind != CONTINUATION || frame.stream != stream)) {
            break;
        }
        let payload = input[at + FRAME_HEADER..].get(..frame.length).ok_or(Stop::Incomplete)?;
        fragments.push(&payload[frame.fragment(payload).ok_or(Stop::Broken)?]);
        at += FRAME_HEADER + frame.length;
        if frame.flags & END_HEADERS != 0 {
            return Ok((at, if let [whole] = fragments[..] { whole.into() } else { fragments.concat().into() }));
        }
    }
    Err(Stop::Broken)
}

/// Reads HPACK's primitives (RFC 7541, section 5).
struct Reader<'b> {
    block: &'b [u8],
    at: usize,
}

impl<'b> Reader<'b> {
    fn byte(&mut self) -> Option<usize> {
        self.at += 1;
        self.block.get(self.at - 1).copied().map(usize::from)
    }

    fn integer(&mut self, prefix_bits: u32) -> Option<usize> {
        let full = (1 << prefix_bits) - 1;
        let mut value = self.byte()? & full;
        if value < full {
            return Some(value);
        }
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            value += (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// Whether the string is Huffman-coded, and its bytes.
    fn string(&mut self) -> Option<(bool, &'b [u8])> {
        let huffman = *self.block.get(self.at)? >= 0x80;
        let length = self.integer(7)?;
        let bytes = self.block[self.at..].get(..length)?;
        self.at += length;
        Some((huffman, bytes))
    }
}
