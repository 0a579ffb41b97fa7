//! A gRPC message in the body of a request or response: a flag for compression, a length, and the message.

use bytes::{Buf, BufMut};
use prost::Message;

/// The size of the flag and the length.
pub const PREFIX: usize = 5;

/// The start of a body.
pub struct Frame<'a> {
    /// 0 for a plain message, and 1 for a compressed one.
    pub flag: u8,
    /// The size that the message is said to have.
    pub length: usize,
    /// All that follows the prefix.
    pub rest: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn read(mut body: &'a [u8]) -> Option<Self> {
        Some(Self { flag: body.try_get_u8().ok()?, length: body.try_get_u32().ok()? as usize, rest: body })
    }
}

/// Writes the prefix of a plain message.
pub fn write_prefix(length: usize, mut out: impl BufMut) {
    out.put_u8(0);
    out.put_u32(length as u32);
}

/// A body with one plain message.
pub fn body(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(PREFIX + length);
    write_prefix(length, &mut body);
    message.encode_raw(&mut body);
    body
}
