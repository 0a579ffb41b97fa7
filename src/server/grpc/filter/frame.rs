//! Finds the header blocks among a client's frames.

use std::{borrow::Cow, ops::Range};

/// Every frame has a header of this many bytes.
pub const FRAME_HEADER: usize = 9;
const MAX_FRAME: usize = 16_384;
/// More frames for one header block than h2 accepts.
const MAX_BLOCK_FRAMES: usize = 16;

pub const HEADERS: u8 = 0x1;
pub const RST_STREAM: u8 = 0x3;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// The bit before a stream's number.
const RESERVED: u32 = 1 << 31;

/// Why input cannot pass where it is.
pub enum Stop {
    Incomplete,
    /// The header block in the next so many bytes is to be replaced by these frames.
    Replace(usize, Vec<u8>),
    /// h2 will end the connection over this.
    Broken,
}

pub struct Frame {
    pub length: usize,
    pub kind: u8,
    flags: u8,
    pub stream: u32,
}

impl Frame {
    pub fn read(input: &[u8]) -> Result<Self, Stop> {
        let &[a, b, c, kind, flags, ref stream @ ..] = input.first_chunk::<FRAME_HEADER>().ok_or(Stop::Incomplete)?;
        let stream = u32::from_be_bytes(*stream) & !RESERVED;
        Ok(Self { length: u32::from_be_bytes([0, a, b, c]) as usize, kind, flags, stream })
    }

    /// Where the header block's fragment lies in the frame's payload.
    fn fragment(&self, payload: &[u8]) -> Option<Range<usize>> {
        let has = |flag| self.kind == HEADERS && self.flags & flag != 0;
        let padding = if has(PADDED) { *payload.first()? } else { 0 };
        let start = usize::from(has(PADDED)) + if has(PRIORITY) { 5 } else { 0 };
        Some(start..payload.len().checked_sub(padding.into()).filter(|end| *end >= start)?)
    }

    /// Whether the payload is a whole header block and nothing else.
    pub fn is_plain_block(&self) -> bool {
        self.kind == HEADERS && self.flags & !END_STREAM == END_HEADERS
    }

    /// Frames that carry `block` on this frame's stream.
    pub fn carry(&self, block: &[u8]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(FRAME_HEADER + block.len());
        let last = block.len().div_ceil(MAX_FRAME) - 1;
        for (i, fragment) in block.chunks(MAX_FRAME).enumerate() {
            let (kind, flags) = if i == 0 { (HEADERS, self.flags & END_STREAM) } else { (CONTINUATION, 0) };
            frames.extend_from_slice(&(fragment.len() as u32).to_be_bytes()[1..]);
            frames.extend([kind, if i == last { flags | END_HEADERS } else { flags }]);
            frames.extend(self.stream.to_be_bytes());
            frames.extend_from_slice(fragment);
        }
        frames
    }
}

/// The length of the HEADERS frame that `input` starts with and of its CONTINUATION frames, and the block in them.
pub fn header_block(input: &[u8]) -> Result<(usize, Cow<'_, [u8]>), Stop> {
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

/// Puts `block` in a whole plain HEADERS frame, in place of one that is 1 to 256 bytes longer, and pads it.
pub fn shorten(frame: &mut [u8], block: &[u8]) {
    let ([_, _, _, _, flags, ..], [padding, rest @ ..]) = frame.split_at_mut(FRAME_HEADER) else { return };
    *flags |= PADDED;
    *padding = (rest.len() - block.len()) as u8;
    rest.fill(0);
    rest[..block.len()].copy_from_slice(block);
}
