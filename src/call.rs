//! A question for the limiter, free of any wire format.

use std::{fmt, str::FromStr};

use bytes::Bytes;

use crate::limit::{Keyword, Unit};

/// The key of the entry in which a closing call brings its ticket.
pub const TICKET_KEY: &str = "sluicegate_ticket";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost of each descriptor that has none of its own. 0 means 1.
    pub hits_addend: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Descriptor {
    pub entries: Vec<Entry>,
    /// Stands in for the limits of the rule that matches.
    pub limit: Option<Override>,
    /// This descriptor's cost. 0 checks without charging.
    pub hits_addend: Option<u64>,
    /// Gives the cost back.
    pub refund: bool,
}

/// Keys and values are the caller's bytes, and need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Override {
    pub rate: u32,
    pub unit: Unit,
    pub multiplier: u32,
}

impl Call {
    pub fn cost_of(&self, descriptor: &Descriptor) -> u64 {
        descriptor.hits_addend.unwrap_or(self.hits_addend.max(1).into())
    }

    /// Each ticket, with its descriptor's position. A call that has any is a closing call.
    pub fn tickets(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.descriptors.iter().enumerate().filter_map(|(index, descriptor)| {
            Some((index, &descriptor.entries.iter().find(|entry| entry.key == TICKET_KEY)?.value[..]))
        })
    }

    /// A descriptor's own cost, or else the request's if that is above 1. Otherwise 0.
    pub fn stated_cost(&self, descriptor: usize) -> u64 {
        self.descriptors[descriptor].hits_addend.unwrap_or(if self.hits_addend > 1 {
            self.hits_addend.into()
        } else {
            0
        })
    }
}

impl Descriptor {
    /// The descriptor that makes a call a closing call.
    pub fn of_ticket(ticket: &str) -> Self {
        Self { entries: vec![Entry::new(TICKET_KEY, ticket)], ..Self::default() }
    }
}

impl Entry {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { key: Bytes::copy_from_slice(key.as_ref()), value: Bytes::copy_from_slice(value.as_ref()) }
    }
}

/// Reads `user=a,path=/x`. Any byte can be written as `%XX`, which is how a comma gets into a value.
impl FromStr for Descriptor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let decode = |text| Bytes::from_iter(percent_encoding::percent_decode_str(text));
        let entries = text.split(',').map(|entry| match entry.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok(Entry { key: decode(key.trim()), value: decode(value) }),
            _ => Err(format!("{entry:?} is not key=value; write a comma inside a value as %2C")),
        });
        Ok(Self { entries: entries.collect::<Result<_, _>>()?, ..Self::default() })
    }
}

/// Writes the entries as [`FromStr`] reads them, in printable ASCII, so they are safe in a log or a terminal.
impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
        const IN_VALUE: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b' ');
        const IN_KEY: &AsciiSet = &IN_VALUE.add(b'=');
        for (i, Entry { key, value }) in self.entries.iter().enumerate() {
            let comma = if i == 0 { "" } else { "," };
            write!(f, "{comma}{}={}", percent_encode(key, IN_KEY), percent_encode(value, IN_VALUE))?;
        }
        Ok(())
    }
}

/// Reads `5/hour`, or `5/10minute` with a multiplier.
impl FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(rate, window): (&str, &str)| {
            let (multiplier, unit) = window.split_at(window.find(char::is_alphabetic)?);
            let multiplier = if multiplier.is_empty() { 1 } else { multiplier.parse().ok()? };
            Some(Self { rate: rate.parse().ok()?, unit: Unit::from_word(unit)?, multiplier })
        };
        text.split_once('/')
            .and_then(read)
            .ok_or_else(|| format!("{text:?} is not a limit such as 5/hour or 5/10minute"))
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.multiplier {
            1 => write!(f, "{}/{}", self.rate, self.unit.word()),
            multiplier => write!(f, "{}/{multiplier}{}", self.rate, self.unit.word()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_the_text_form() {
        let entries = vec![Entry::new("a=b", b"x,%\x1b\xff =y"), Entry::new("empty", "")];
        let descriptor = Descriptor { entries, ..Descriptor::default() };
        assert_eq!(descriptor.to_string(), "a%3Db=x%2C%25%1B%FF%20=y,empty=");
        assert_eq!(descriptor.to_string().parse(), Ok(descriptor));
        assert_eq!("a=1, b=2".parse::<Descriptor>(), "a=1,b=2".parse());
        for limit in ["5/hour", "0/10minute"] {
            assert_eq!(limit.parse::<Override>().unwrap().to_string(), limit);
        }
    }
}
