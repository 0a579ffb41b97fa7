//! An HPACK encoder that spells each field the way it is told to.

use std::{collections::VecDeque, sync::LazyLock};

use loona_hpack::{encoder::encode_integer, huffman::HuffmanDecoder};

const TABLE_SIZE: usize = 4_096;

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub value: Vec<u8>,
    pub indexing: Indexing,
    pub naming: Naming,
    pub huffman: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Indexing {
    /// Refers to the table, or else enters it.
    Yes,
    No,
    Never,
}

/// Where a name comes from, if it is there.
#[derive(Clone, Copy, Debug)]
pub enum Naming {
    StaticTable,
    DynamicTable,
    Literal,
}

pub const INDEXINGS: [Indexing; 3] = [Indexing::Yes, Indexing::No, Indexing::Never];
pub const NAMINGS: [Naming; 3] = [Naming::StaticTable, Naming::DynamicTable, Naming::Literal];

impl Field {
    pub fn new(name: &str, value: impl AsRef<[u8]>) -> Self {
        let (indexing, naming) = (Indexing::Yes, Naming::StaticTable);
        Self { name: name.to_owned(), value: value.as_ref().to_vec(), indexing, naming, huffman: false }
    }
}

#[derive(Default)]
pub struct Encoder {
    /// The newest first.
    table: VecDeque<Field>,
}

impl Encoder {
    pub fn block(&mut self, fields: &[Field]) -> Vec<u8> {
        fields.iter().flat_map(|field| self.field(field)).collect()
    }

    /// Two size updates that empty the table. They belong at the start of a block.
    pub fn clear(&mut self) -> Vec<u8> {
        self.table.clear();
        [integer(0x20, 5, 0), integer(0x20, 5, TABLE_SIZE)].concat()
    }

    fn field(&mut self, field: &Field) -> Vec<u8> {
        let find = |whole: bool| {
            let same = |it: &Field| it.name == field.name && (!whole || it.value == field.value);
            self.table.iter().position(same).map(|age| 62 + age)
        };
        if let (Indexing::Yes, Some(index)) = (field.indexing, find(true)) {
            return integer(0x80, 7, index);
        }
        let name = match field.naming {
            Naming::StaticTable => (field.name == ":authority").then_some(1),
            Naming::DynamicTable => find(false),
            Naming::Literal => None,
        };
        let mut bytes = match field.indexing {
            Indexing::Yes => integer(0x40, 6, name.unwrap_or(0)),
            Indexing::No => integer(0x00, 4, name.unwrap_or(0)),
            Indexing::Never => integer(0x10, 4, name.unwrap_or(0)),
        };
        if name.is_none() {
            bytes.extend(string(field.name.as_bytes(), field.huffman));
        }
        bytes.extend(string(&field.value, field.huffman));
        if field.indexing == Indexing::Yes {
            self.table.push_front(field.clone());
            while self.table.iter().map(|it| it.name.len() + it.value.len() + 32).sum::<usize>() > TABLE_SIZE {
                self.table.pop_back();
            }
        }
        bytes
    }
}

fn integer(pattern: u8, prefix_bits: u8, value: usize) -> Vec<u8> {
    let mut bytes = encode_integer(value, prefix_bits);
    bytes[0] |= pattern;
    bytes
}

/// A text with a byte that [`CODES`] lacks is sent plain.
fn string(text: &[u8], huffman: bool) -> Vec<u8> {
    let codes = || text.iter().map(|byte| CODES[usize::from(*byte)]).collect::<Option<Vec<_>>>();
    match huffman.then(codes).flatten().map(|codes| pack(&codes)) {
        Some(coded) => [integer(0x80, 7, coded.len()), coded].concat(),
        None => [&integer(0x00, 7, text.len()), text].concat(),
    }
}

/// A Huffman code and its length in bits.
type Code = (u32, u32);

fn pack(codes: &[Code]) -> Vec<u8> {
    let bits = codes.iter().flat_map(|&(code, length)| (0..length).rev().map(move |bit| (code >> bit & 1) as u8));
    let bits: Vec<u8> = bits.collect();
    bits.chunks(8).map(|bits| (0..8).fold(0, |byte, i| byte << 1 | bits.get(i).unwrap_or(&1))).collect()
}

/// The codes of up to 15 bits, which cover nearly all printable bytes, learnt from the decoder. The code is canonical,
/// so each one is the last plus one, or that made longer. The code of `0` marks where a candidate ends.
static CODES: LazyLock<[Option<Code>; 256]> = LazyLock::new(|| {
    let (mut decoder, mut codes) = (HuffmanDecoder::new(), [None; 256]);
    let (mut code, mut length) = (0, 5);
    while length <= 15 {
        if let Ok(&[byte, b'0']) = decoder.decode(&pack(&[(code, length), (0, 5)])).as_deref() {
            codes[usize::from(byte)] = Some((code, length));
            code += 1;
        } else {
            (code, length) = (code << 1, length + 1);
        }
    }
    assert_eq!(codes[usize::from(b'|')], Some((0x7fc, 11)));
    codes
});
