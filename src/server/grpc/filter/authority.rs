//! Makes every `:authority` legal.
//!
//! Envoy sends its cluster's name there, such as `outbound|8081||rls.ns.svc.cluster.local`. h2 resets such a stream,
//! and Envoy then lets the request through. Nothing here reads the authority, so each one that is spelled out is
//! replaced by letters: as many as it had, if it enters HPACK's table, so that both sides evict the same entries.
//! Later requests name it by its index, and pass with a scan and no copy.

use std::{borrow::Cow, cell::RefCell};

use loona_hpack::{encoder::encode_integer, huffman::HuffmanDecoder};

const NAME: &[u8] = b":authority";
const NAME_HUFFMAN: &[u8] = &[0xb8, 0x3b, 0x53, 0x39, 0xec, 0x32, 0x7d, 0x7f];
const NAME_INDEX: usize = 1;
const FIRST_DYNAMIC_INDEX: usize = 62;

thread_local! {
    static HUFFMAN: RefCell<HuffmanDecoder> = RefCell::new(HuffmanDecoder::new());
}

/// Bit `i` says that the `i`th newest entry of HPACK's table is an authority. The table holds 128 at most.
#[derive(Default)]
pub struct Authorities(u128);

pub struct Repaired<'b> {
    pub block: Cow<'b, [u8]>,
    /// The block adds to HPACK's table or resizes it.
    pub changes_table: bool,
}

impl Authorities {
    /// Walks the fields of a header block (RFC 7541, section 6).
    pub fn repair<'b>(&mut self, block: &'b [u8]) -> Option<Repaired<'b>> {
        let mut reader = Reader { block, at: 0 };
        let (mut repaired, mut copied, mut changes_table) = (Vec::new(), 0, false);
        while let Some(&first) = block.get(reader.at) {
            let (prefix_bits, literal, enters_table) = match first {
                0x80.. => (7, false, false),
                0x40.. => (6, true, true),
                0x20.. => (5, false, false),
                _ => (4, true, false),
            };
            changes_table |= matches!(first, 0x20..0x80);
            let index = reader.integer(prefix_bits)?;
            if !literal {
                continue;
            }
            let is_authority = match index {
                0 => matches!(reader.string()?, (false, NAME) | (true, NAME_HUFFMAN)),
                FIRST_DYNAMIC_INDEX.. => {
                    let age = index - FIRST_DYNAMIC_INDEX;
                    age < 128 && self.0 >> age & 1 == 1
                }
                _ => index == NAME_INDEX,
            };
            let value_start = reader.at;
            let (huffman, value) = reader.string()?;
            if enters_table {
                self.0 = self.0 << 1 | u128::from(is_authority);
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
            return Some(Repaired { block: block.into(), changes_table });
        }
        repaired.extend_from_slice(&block[copied..]);
        Some(Repaired { block: repaired.into(), changes_table })
    }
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
