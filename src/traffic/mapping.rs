//! How the fields of a log's line become a call.

use std::{borrow::Cow, fmt, str::FromStr};

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::{
    condition::Condition,
    log::{Field, time},
    template::{Template, Value},
};
use crate::{
    call::{Call, Descriptor, Entry},
    limit::Micros,
};

/// A descriptor whose blanks name fields: `user={x_user},site=all`. A key alone is short for `key={key}`.
#[derive(Clone, Debug)]
pub struct Shape {
    text: String,
    pub template: Template<Field>,
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { text: text.into(), template: Template::of_fields(text)? })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Shape {
    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.template.0.iter().flat_map(|(_, value)| &value.blanks).map(|(_, field)| field)
    }
}

/// What a line holds for a replay, in little room.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub time: Micros,
    pub line: u64,
    pub hits: u32,
    pub end: End,
    pub values: Values,
}

/// How a request ended, as far as its line says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub duration: Option<Micros>,
    pub usage: Option<u32>,
}

/// The value of each blank of each shape, after its length.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Values(Box<[u8]>);

impl Values {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u32::from_ne_bytes(*length) as usize)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub shapes: Vec<Shape>,
    pub time: Field,
    /// The field with the request's `hits_addend`.
    pub hits: Option<Field>,
    /// The fields of [`End`].
    pub duration: Option<Field>,
    pub usage: Option<Field>,
    /// Only the lines that meet these become calls.
    pub conditions: Vec<Condition>,
    /// How many load balancers stand between the client and the proxy that wrote the log.
    pub trusted_hops: usize,
}

impl Mapping {
    pub fn new(shapes: Vec<Shape>, time: Field) -> Self {
        Self { shapes, time, hits: None, duration: None, usage: None, conditions: Vec::new(), trusted_hops: 0 }
    }

    /// The time, those of the hits, duration and usage that are wanted, and then each blank.
    pub fn fields(&self) -> Vec<Field> {
        let numbers = [&self.hits, &self.duration, &self.usage].into_iter().flatten();
        [&self.time].into_iter().chain(numbers).chain(self.shapes.iter().flat_map(Shape::fields)).cloned().collect()
    }

    /// Whether some descriptor or condition has the client's address.
    pub fn uses_client(&self) -> bool {
        self.fields().iter().chain(self.conditions.iter().map(|it| &it.field)).any(Field::is_client)
    }

    /// The fields that a line is chosen by, and then the one that trusted hops need. No event is made of them.
    pub fn tested_fields(&self) -> Vec<Field> {
        let forwarded = "x_forwarded_for".parse().ok().filter(|_| self.trusted_hops > 0);
        self.conditions.iter().map(|condition| condition.field.clone()).chain(forwarded).collect()
    }

    /// Takes the values of [`Mapping::fields`], where an absent one is empty. An error says what is unreadable.
    pub fn event(&self, line: u64, values: &[&[u8]], times: &mut time::Parser) -> Result<Event, String> {
        let (time, mut values) = (times.parse(values[0])?, &values[1..]);
        let mut next = |field: &Option<Field>| {
            let value = field.as_ref().and_then(|_| values.split_off_first()).filter(|value| !value.is_empty());
            value.map(|value| String::from_utf8_lossy(value))
        };
        let count = |name: &str, text: Cow<'_, str>| {
            whole_number(&text).ok_or_else(|| {
                format!("the {name} \"{text:.40}\" are not a whole number below 2^32, with no thousands separator")
            })
        };
        let hits = next(&self.hits).map_or(Ok(0), |hits| count("hits", hits))?;
        let duration = next(&self.duration).map(|text| read_duration(&text)).transpose()?;
        let end = End { duration, usage: next(&self.usage).map(|usage| count("units of usage", usage)).transpose()? };
        let mut packed = Vec::with_capacity(values.iter().map(|value| size_of::<u32>() + value.len()).sum());
        for value in values {
            packed.extend((value.len() as u32).to_ne_bytes());
            packed.extend(*value);
        }
        Ok(Event { time, line, hits, end, values: Values(packed.into()) })
    }

    /// For each shape, its descriptor. As in Envoy, there is none if one of its values is absent.
    fn descriptors(&self, values: &Values, buffer: &mut BytesMut) -> impl Iterator<Item = Option<Descriptor>> {
        let mut values = values.iter();
        self.shapes.iter().map(move |shape| {
            let mut is_whole = true;
            let mut fill = |_: &Field, out: &mut BytesMut| {
                let value = values.next().unwrap_or_default();
                is_whole &= !value.is_empty();
                out.extend_from_slice(value);
            };
            let entry =
                |(key, value): &(Bytes, Value<Field>)| Entry { key: key.clone(), value: value.fill(buffer, &mut fill) };
            let entries = shape.template.0.iter().map(entry).collect();
            is_whole.then(|| Descriptor { entries, ..Descriptor::default() })
        })
    }
}

/// Also `20.0` and `2E+01`, as data tools write them, but not `20.000`, which may be twenty thousand.
fn whole_number(text: &str) -> Option<u32> {
    let is_ambiguous = text.split_once('.').is_some_and(|(_, fraction)| fraction.len() == 3);
    let number = text.parse::<f64>().ok().filter(|_| !is_ambiguous)?;
    Some(number as u32).filter(|&whole| f64::from(whole) == number)
}

/// A bare number is in milliseconds, as Envoy logs it.
fn read_duration(text: &str) -> Result<Micros, String> {
    let micros = match text.parse::<f64>() {
        Ok(millis) => Some(millis * 1e3),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().map(|time| time.as_micros() as f64),
    };
    let micros = micros.filter(|micros| (0.0..1e15).contains(micros)).map(|micros| micros as Micros);
    micros.ok_or_else(|| format!("the duration \"{text:.40}\" is neither milliseconds nor a time such as 1.5s"))
}

/// Makes the call of each event in turn, and keeps count of what the lines lacked.
pub struct Calls<'a> {
    mapping: &'a Mapping,
    call: Call,
    buffer: BytesMut,
    /// How many lines had the fields of each shape.
    pub formed: SmallVec<[u64; 4]>,
    /// Whether any line had hits above 0.
    pub had_hits: bool,
}

impl<'a> Calls<'a> {
    pub fn new(mapping: &'a Mapping, domain: &str) -> Self {
        let call = Call { domain: domain.to_owned().into(), ..Call::default() };
        Self {
            mapping,
            call,
            buffer: BytesMut::with_capacity(4_096),
            formed: smallvec::smallvec![0; mapping.shapes.len()],
            had_hits: false,
        }
    }

    /// Envoy makes no call that would have no descriptors.
    pub fn make(&mut self, values: &Values, hits: u32) -> Option<&Call> {
        self.call.hits_addend = hits;
        self.had_hits |= hits > 0;
        self.call.descriptors.clear();
        for (descriptor, formed) in self.mapping.descriptors(values, &mut self.buffer).zip(&mut self.formed) {
            *formed += u64::from(descriptor.is_some());
            self.call.descriptors.extend(descriptor);
        }
        (!self.call.descriptors.is_empty()).then_some(&self.call)
    }
}
