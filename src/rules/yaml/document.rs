//! YAML as a tree that knows its lines, with aliases expanded and merge keys resolved.

use std::{borrow::Cow, collections::HashSet, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::bounds::{self, MAX_TEXT, MAX_VALUES};
use crate::rules::problem::{Place, Report, quote};

/// The keys whose scalars are taken as typed. Reading `1.10` as a number first would lose its last digit.
const TEXT_KEYS: [&str; 8] = ["domain", "key", "value", "regex", "name", "path", "requests_per_unit", "burst"];

const NO_TAGS: &str = "tags are not supported; quote a value that starts with !";

pub struct Node<'a> {
    pub line: u32,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Mapping(Vec<(Key<'a>, Node<'a>)>),
}

pub struct Key<'a> {
    pub line: u32,
    pub text: Cow<'a, str>,
}

impl<'a> Node<'a> {
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Kind::Mapping(entries) = &self.kind else { return None };
        entries.iter().find(|(key, _)| key.text == name).map(|(_, node)| node)
    }

    pub fn scalar(&self) -> Option<Cow<'_, str>> {
        match &self.kind {
            Kind::Bool(flag) => Some(flag.to_string().into()),
            Kind::Number(number) => Some(number.to_string().into()),
            Kind::Text(text) => Some(Cow::Borrowed(text)),
            Kind::Null | Kind::List(_) | Kind::Mapping(_) => None,
        }
    }

    pub fn into_mapping(self, what: &str) -> Result<Vec<(Key<'a>, Self)>, String> {
        match self.kind {
            Kind::Mapping(entries) => Ok(entries),
            _ => Err(self.expected(&format!("the keys and values of {what}"))),
        }
    }

    pub fn expected(&self, what: &str) -> String {
        let found = match &self.kind {
            Kind::Null => "nothing".into(),
            Kind::List(_) => "a list".into(),
            Kind::Mapping(_) => "keys and values".into(),
            _ => quote(&self.scalar().unwrap_or_default()),
        };
        format!("expected {what}, found {found}")
    }
}

/// Each document of the text, or `None` after a mistake that leaves the rest unreadable.
pub fn parse<'a>(text: &'a str, file: Place, report: &mut Report) -> Option<Vec<Node<'a>>> {
    bounds::check(text).map_err(|(line, cause)| report.error(file.at(line), cause)).ok()?;
    let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).map(|offset| offset as u32).collect();
    let mut attempt = |text_keys| {
        let mut parser = Parser { text, line_ends: &line_ends, line: 1, values: 0, bytes: 0, file, report };
        let documents = yaml_serde::Deserializer::from_str(text);
        documents.map(|document| Seed::new(&mut parser, text_keys).deserialize(document)).collect::<Result<_, _>>()
    };
    // The library cannot go on from a list or mapping where it was asked for text. A second attempt that asks for
    // nothing in particular leaves that mistake to the reader, along with all the others.
    let parsed =
        attempt(true).or_else(
            |error: yaml_serde::Error| {
                if error.to_string().contains("invalid type: ") { attempt(false) } else { Err(error) }
            },
        );
    parsed.map_err(|error| report.error(file.at(line_of(&error)), explain(&error, text))).ok()
}

fn line_of(error: &yaml_serde::Error) -> u32 {
    error.location().map_or(0, |location| location.line() as u32)
}

fn explain(error: &yaml_serde::Error, text: &str) -> String {
    let cause = error.to_string();
    let line = text.lines().nth(line_of(error).saturating_sub(1) as usize).unwrap_or_default();
    let hint = match &cause {
        cause if cause.contains("repetition limit") => return "aliases are expanded too many times".into(),
        cause if cause.contains("recursion limit") => return "nested too deeply, or an alias contains itself".into(),
        cause if cause.contains("an alias") || cause.contains("unknown anchor") => "; quote a value that starts with *",
        _ if line.trim_start_matches(' ').starts_with('\t') => "; indent with spaces, not tabs",
        _ if line.contains("{{") || line.contains("${") => "; is this a template that has not been filled in?",
        _ if line.starts_with("```") => "; remove the Markdown fence",
        _ if text.contains('\u{a0}') => "; the file has no-break spaces, which YAML does not take for spaces",
        _ => "",
    };
    format!("not valid YAML: {cause:.400}{hint}")
}

struct Parser<'a, 'r> {
    text: &'a str,
    line_ends: &'r [u32],
    /// The line of the last scalar whose position is known.
    line: u32,
    values: usize,
    bytes: usize,
    file: Place,
    report: &'r mut Report,
}

impl<'a> Parser<'a, '_> {
    /// Refuses repeated keys, and replaces `<<` by those of its keys that the mapping lacks.
    fn resolve(&mut self, entries: Vec<(Key<'a>, Node<'a>)>) -> Vec<(Key<'a>, Node<'a>)> {
        let plain = |(i, (key, _)): (usize, &(Key, _))| {
            key.text != "<<" && entries[..i].iter().all(|(earlier, _)| earlier.text != key.text)
        };
        if entries.len() <= 16 && entries.iter().enumerate().all(plain) {
            return entries;
        }
        let (merges, mut own): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(key, _)| key.text == "<<");
        let mut seen = HashSet::new();
        own.retain(|(key, _)| {
            let first = seen.insert(key.text.clone());
            if !first {
                self.report.error(self.file.at(key.line), format_args!("the key {} is repeated", quote(&key.text)));
            }
            first
        });
        for (key, node) in merges {
            let sources = if let Kind::List(items) = node.kind { items } else { vec![node] };
            for source in sources {
                match source.into_mapping("an anchor to merge") {
                    Ok(entries) => own.extend(entries.into_iter().filter(|(key, _)| seen.insert(key.text.clone()))),
                    Err(cause) => self.report.error(self.file.at(key.line), format_args!("<<: {cause}")),
                }
            }
        }
        own
    }
}

struct Seed<'p, 'a, 'r> {
    parser: &'p mut Parser<'a, 'r>,
    /// Whether [`TEXT_KEYS`] apply inside this node.
    text_keys: bool,
    as_typed: bool,
}

impl<'p, 'a, 'r> Seed<'p, 'a, 'r> {
    fn new(parser: &'p mut Parser<'a, 'r>, text_keys: bool) -> Self {
        Self { parser, text_keys, as_typed: false }
    }

    fn node<E: de::Error>(self, kind: Kind<'a>) -> Result<Node<'a>, E> {
        let parser = self.parser;
        let mut line = parser.line;
        match &kind {
            Kind::Text(text) => parser.bytes += text.len(),
            Kind::List(items) => line = items.first().map_or(line, |item| item.line),
            Kind::Mapping(entries) => line = entries.first().map_or(line, |(key, _)| key.line),
            _ => {}
        }
        parser.values += 1;
        if parser.values > MAX_VALUES || parser.bytes > MAX_TEXT {
            let mebibytes = MAX_TEXT >> 20;
            return Err(E::custom(format!("the file expands to more than {MAX_VALUES} values or {mebibytes} MiB")));
        }
        Ok(Node { line, kind })
    }
}

impl<'a> DeserializeSeed<'a> for Seed<'_, 'a, '_> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Node<'a>, D::Error> {
        if self.as_typed { deserializer.deserialize_option(self) } else { deserializer.deserialize_any(self) }
    }
}

macro_rules! visit {
    ($($method:ident($($value:ident: $type:ty)?) => $kind:expr;)*) => {
        $(fn $method<E: de::Error>(self $(, $value: $type)?) -> Result<Node<'a>, E> {
            self.node($kind)
        })*
    };
}

impl<'a> Visitor<'a> for Seed<'_, 'a, '_> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    visit! {
        visit_none() => Kind::Null;
        visit_unit() => Kind::Null;
        visit_bool(flag: bool) => Kind::Bool(flag);
        visit_u64(number: u64) => Kind::Number(number.into());
        visit_i64(number: i64) => Kind::Number(number.into());
        visit_u128(number: u128) => float(number as f64);
        visit_i128(number: i128) => float(number as f64);
        visit_f64(number: f64) => float(number);
        visit_str(text: &str) => Kind::Text(text.to_owned().into());
    }

    /// The library lends scalars straight from the input, so the address tells the line.
    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<Node<'a>, E> {
        let offset = text.as_ptr().addr().wrapping_sub(self.parser.text.as_ptr().addr());
        self.parser.line = 1 + self.parser.line_ends.partition_point(|&end| (end as usize) < offset) as u32;
        // Unquoted, `!admin` is a tag with no value, and a rule with no value would match everyone.
        if text.is_empty() && self.parser.text.get(..offset).is_some_and(|before| !before.ends_with(['"', '\''])) {
            return Err(E::custom(NO_TAGS));
        }
        self.node(Kind::Text(text.into()))
    }

    fn visit_some<D: Deserializer<'a>>(self, deserializer: D) -> Result<Node<'a>, D::Error> {
        deserializer.deserialize_str(self)
    }

    fn visit_enum<A: EnumAccess<'a>>(self, _: A) -> Result<Node<'a>, A::Error> {
        Err(de::Error::custom(NO_TAGS))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Node<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Seed::new(self.parser, self.text_keys))? {
            items.push(item);
        }
        items.shrink_to_fit();
        self.node(Kind::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut mapping: A) -> Result<Node<'a>, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = mapping.next_key_seed(Seed::new(self.parser, false))? {
            self.parser.values -= 1;
            let line = key.line;
            let text = match key.kind {
                Kind::Text(text) => text,
                Kind::Null => "null".into(),
                _ => key.scalar().ok_or_else(|| de::Error::custom(key.expected("a key")))?.into_owned().into(),
            };
            let text_keys = self.text_keys && text != "metadata";
            let as_typed = text_keys && TEXT_KEYS.contains(&&*text);
            entries.push((
                Key { line, text },
                mapping.next_value_seed(Seed { parser: self.parser, text_keys, as_typed })?,
            ));
        }
        let mut entries = self.parser.resolve(entries);
        entries.shrink_to_fit();
        self.node(Kind::Mapping(entries))
    }
}

fn float(number: f64) -> Kind<'static> {
    serde_json::Number::from_f64(number).map_or_else(|| Kind::Text(number.to_string().into()), Kind::Number)
}
