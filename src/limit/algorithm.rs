//! The table of algorithms. A new one is a variant and a row here, and a script in `lua/`.

use super::Keyword;

/// In the order of [`TABLE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    #[default]
    FixedWindow,
    SlidingWindow,
    TokenBucket,
    LeakyBucket,
    InFlight,
}

struct Row {
    algorithm: Algorithm,
    /// As rules spell it. It also names the script.
    keyword: &'static str,
    /// Tells its counters' keys from the others'. Part of the stored format.
    letter: u8,
    /// It refills steadily, and has a `burst` but no calendar.
    is_bucket: bool,
    script: &'static str,
}

macro_rules! row {
    ($algorithm:ident, $keyword:literal, $letter:literal, is_bucket: $is_bucket:literal) => {
        Row {
            algorithm: Algorithm::$algorithm,
            keyword: $keyword,
            letter: $letter,
            is_bucket: $is_bucket,
            script: include_str!(concat!("../../lua/", $keyword, ".lua")),
        }
    };
}

const TABLE: &[Row] = &[
    row!(FixedWindow, "fixed_window", b'f', is_bucket: false),
    row!(SlidingWindow, "sliding_window", b's', is_bucket: false),
    row!(TokenBucket, "token_bucket", b't', is_bucket: true),
    row!(LeakyBucket, "leaky_bucket", b'l', is_bucket: true),
    row!(InFlight, "in_flight", b'i', is_bucket: false),
];

impl Algorithm {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.algorithm)
    }

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    pub fn is_bucket(self) -> bool {
        self.row().is_bucket
    }

    /// What the Lua driver knows it by, from 1.
    pub fn number(self) -> u8 {
        self as u8 + 1
    }

    pub fn script(self) -> &'static str {
        self.row().script
    }

    pub(super) fn letter(self) -> u8 {
        self.row().letter
    }

    pub(super) fn from_letter(letter: u8) -> Option<Self> {
        Self::all().find(|algorithm| algorithm.letter() == letter)
    }
}

impl Keyword for Algorithm {
    const WORDS: &'static [(&'static str, Self)] = &{
        let mut words = [("", Self::FixedWindow); TABLE.len()];
        let mut i = 0;
        while i < TABLE.len() {
            assert!(TABLE[i].algorithm as usize == i, "rows are in the order of the variants");
            words[i] = (TABLE[i].keyword, TABLE[i].algorithm);
            i += 1;
        }
        words
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_algorithms_share_a_letter() {
        assert!(Algorithm::all().all(|algorithm| Algorithm::from_letter(algorithm.letter()) == Some(algorithm)));
    }
}
