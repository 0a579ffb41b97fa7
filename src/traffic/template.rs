//! Descriptors with blanks in their values, such as `user=u{...},path=/x`.

use std::{fmt::Display, str::FromStr, sync::LazyLock};

use bytes::{Bytes, BytesMut};
use regex::Regex;

use crate::call::Descriptor;

/// Each entry's key and value. A `Blank` is read from the text between a pair of braces.
#[derive(Clone, Debug)]
pub struct Template<Blank>(pub Vec<(Bytes, Value<Blank>)>);

#[derive(Clone, Debug)]
pub struct Value<Blank> {
    /// Each with the text before it.
    pub blanks: Vec<(Bytes, Blank)>,
    pub ending: Bytes,
}

impl<Blank: FromStr<Err: Display>> Template<Blank> {
    /// For blanks that name fields of a request: a key alone is short for `key={key}`.
    pub fn of_fields(text: &str) -> Result<Self, String> {
        let spell_out = |entry: &str| if entry.contains('=') { entry.into() } else { format!("{entry}={{{entry}}}") };
        text.split(',').map(str::trim).map(spell_out).collect::<Vec<_>>().join(",").parse()
    }
}

impl<Blank: FromStr<Err: Display>> FromStr for Template<Blank> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Values are taken as typed, so that `%7B` is a plain brace.
        let values = text.split(',').filter_map(|entry| entry.split_once('=')).map(|(_, value)| value.parse());
        let values = values.collect::<Result<Vec<_>, _>>()?;
        Ok(Self(text.parse::<Descriptor>()?.entries.into_iter().map(|entry| entry.key).zip(values).collect()))
    }
}

impl<Blank: FromStr<Err: Display>> FromStr for Value<Blank> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        static BRACES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{[^}]*\}?").expect("the pattern is valid"));
        let decode = |text| Bytes::from_iter(percent_encoding::percent_decode_str(text));
        let (mut blanks, mut rest) = (Vec::new(), 0);
        for braces in BRACES.find_iter(text) {
            let blank = match braces.as_str()[1..].strip_suffix('}') {
                Some(inside) => inside.trim().parse().map_err(|cause| format!("{cause}")),
                None => Err("the brace is not closed".into()),
            };
            let blank = blank.map_err(|cause| format!("{}: {cause}; a plain brace is written %7B", braces.as_str()))?;
            blanks.push((decode(&text[rest..braces.start()]), blank));
            rest = braces.end();
        }
        Ok(Self { blanks, ending: decode(&text[rest..]) })
    }
}

impl<Blank> Value<Blank> {
    /// The value, with each blank written by `fill`. It takes up spare room in `buffer`.
    pub fn fill(&self, buffer: &mut BytesMut, mut fill: impl FnMut(&Blank, &mut BytesMut)) -> Bytes {
        if self.blanks.is_empty() {
            return self.ending.clone();
        }
        for (before, blank) in &self.blanks {
            buffer.extend_from_slice(before);
            fill(blank, buffer);
        }
        buffer.extend_from_slice(&self.ending);
        buffer.split().freeze()
    }
}
