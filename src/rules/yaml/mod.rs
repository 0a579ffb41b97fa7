//! Reads YAML into the types of `spec`, going on after a mistake so that all of them are reported at once.

mod document;

use std::any::TypeId;

pub(super) use document::Node;
use document::{Key, Kind};

use super::{
    problem::{Place, Problems, Report, nearest, quote},
    spec::{Count, Field, MAX_TREE_NODES, SECTIONS, Section, Text, Texts, Word},
};
use crate::limit::{Keyword, Unit};

/// Reads each document in `text`. A file with none is a mistake: it may have been caught while it was being written.
pub(super) fn read<T: Read>(text: &str, file: Place, report: &mut Report) -> Vec<T> {
    // Files that were joined keep their byte order marks.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let Some(documents) = document::parse(&text, file, report) else { return Vec::new() };
    let documents: Vec<_> = documents.into_iter().filter(|node| !matches!(node.kind, Kind::Null)).collect();
    if documents.is_empty() {
        report.error(file, "the file is empty, or holds only comments");
    }
    let mut reader = Reader { file, report, items: 0 };
    let read = |node: Node<'_>| {
        let place = file.at(node.line);
        let result = refuse_manifest(&node).and_then(|()| T::read(node, &mut reader));
        result.map_err(|cause| reader.report.error(place, cause)).ok().flatten()
    };
    documents.into_iter().filter_map(read).collect()
}

/// Each document of any YAML file, within the bounds that rule files have.
pub fn yaml_to_json(name: &str, text: &str) -> Result<Vec<serde_json::Value>, Problems> {
    let mut report = Report::default();
    let documents = read(text, report.add_file(name), &mut report);
    if report.has_errors() { Err(report.finish().0) } else { Ok(documents) }
}

fn refuse_manifest(node: &Node<'_>) -> Result<(), String> {
    match (node.get("apiVersion"), node.get("kind").and_then(Node::scalar)) {
        (Some(_), Some("ConfigMap")) => Err("this is a Kubernetes ConfigMap, not the file \
            inside it: mount the ConfigMap, or save the text under \"data\" as a file of its own"
            .into()),
        (Some(_), Some(kind)) => Err(format!("this is a Kubernetes manifest of kind {}", quote(kind))),
        _ => Ok(()),
    }
}

pub(super) trait Read: Sized {
    /// `Ok(None)` is a value that counts as absent. An error gives the cause; the caller knows the place.
    fn read(node: Node<'_>, reader: &mut Reader<'_>) -> Result<Option<Self>, String>;
}

pub(super) struct Reader<'a> {
    file: Place,
    report: &'a mut Report,
    /// How many descriptors, limits and the like have been in lists so far.
    items: usize,
}

impl Reader<'_> {
    pub fn place(&self, line: u32) -> Place {
        self.file.at(line)
    }

    pub fn field<T: Read>(&mut self, key: &Key<'_>, node: Node<'_>) -> Field<T> {
        let place = self.place(key.line);
        let result = match &node.kind {
            Kind::Null => Ok(None),
            Kind::Quoted(text) if text.is_empty() => Ok(None),
            _ => T::read(node, self),
        };
        let result = result.map_err(|cause| self.report.error(place, format_args!("{}: {cause}", key.text)));
        Field { place, unreadable: result.is_err(), value: result.ok().flatten() }
    }

    /// Reports the key, and returns the one that was probably meant.
    pub fn unknown_key(&mut self, key: &Key<'_>, section: &Section) -> Option<&'static str> {
        let (place, name) = (self.place(key.line), quote(&key.text));
        if let Some(home) = SECTIONS.iter().find(|other| other.keys.contains(&&*key.text)) {
            self.report.error(place, format_args!("{name} belongs in {}, not in {}", home.what, section.what));
            return None;
        }
        let meant = nearest(&key.text, section.keys.iter().copied());
        let hint = match meant {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => format!("{} takes {}", section.what, section.keys.join(", ")),
        };
        self.report.error(place, format_args!("unknown key {name}; {hint}"));
        meant
    }

    fn items<T: Read>(&mut self, items: Vec<Node<'_>>) -> impl Iterator<Item = (Place, T)> {
        items.into_iter().filter_map(|item| {
            let place = self.place(item.line);
            let value = T::read(item, self).map_err(|cause| self.report.error(place, cause));
            Some((place, value.ok()??))
        })
    }
}

impl<T: Read> Read for Box<T> {
    fn read(node: Node<'_>, reader: &mut Reader<'_>) -> Result<Option<Self>, String> {
        Ok(T::read(node, reader)?.map(Box::new))
    }
}

impl<T: Read> Read for Vec<T> {
    fn read(node: Node<'_>, reader: &mut Reader<'_>) -> Result<Option<Self>, String> {
        match node.kind {
            Kind::List(items) if items.is_empty() => Ok(None),
            Kind::List(items) => {
                reader.items += items.len();
                if reader.items > MAX_TREE_NODES {
                    return Err(format!("the file lists more than {MAX_TREE_NODES} descriptors and limits"));
                }
                let mut list = Vec::with_capacity(items.len());
                list.extend(reader.items(items).map(|(_, item)| item));
                Ok(Some(list))
            }
            _ => Err(node.expected("a list, each item starting with \"- \"")),
        }
    }
}

impl Read for Text {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        Ok(Some(Self(node.scalar().ok_or_else(|| node.expected("a single value"))?.into())))
    }
}

impl Read for Texts {
    fn read(node: Node<'_>, reader: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let items = match node.kind {
            // Taking an empty list as absent would turn a rule for nobody into a rule for everybody.
            Kind::List(items) => items,
            _ => vec![node],
        };
        Ok(Some(Self(reader.items(items).collect())))
    }
}

impl Read for bool {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        match node.scalar().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(Some(true)),
            "false" | "no" | "n" | "off" => Ok(Some(false)),
            _ => Err(node.expected("true or false")),
        }
    }
}

impl Read for Count {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let digits = node.scalar().unwrap_or_default().trim().replace('_', "");
        if digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{} could be octal or decimal; write it without the leading zero", quote(&digits)));
        }
        if digits.split_once('.').is_some_and(|(_, fraction)| fraction == "000") {
            return Err(format!("{} could be a number of thousands; write it without the point", quote(&digits)));
        }
        // Helm writes a million as 1e+06. A number too large to hold saturates, and the builder refuses it.
        let whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
        let count = digits.parse().ok().or_else(|| digits.parse().ok().filter(whole).map(|number| number as u64));
        Ok(Some(Self(count.ok_or_else(|| node.expected("a whole number, 0 or more"))?)))
    }
}

impl Read for super::spec::Factor {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let factor = node.scalar().unwrap_or_default().trim().parse().ok();
        let factor = factor.filter(|factor: &f64| factor.is_finite() && *factor >= 1.0);
        Ok(Some(Self(factor.ok_or_else(|| node.expected("a number, 1 or more"))?)))
    }
}

impl Read for crate::limit::Percent {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let percent = node.scalar().unwrap_or_default().parse();
        percent.map(Some).map_err(|()| node.expected("a share from 0% to 100%, with the sign, such as 10%"))
    }
}

impl Read for super::spec::Time {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let span = node.scalar().unwrap_or_default().trim().to_ascii_lowercase().parse::<jiff::Span>().ok();
        let time = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        let time = time.filter(|time| time.as_micros() > 0 && time.as_hours() <= 100 * 365 * 24);
        let expected = || node.expected("a time above 0 in s, m, h, d or w, such as 15m or 45d");
        Ok(Some(Self(time.ok_or_else(expected)?.as_micros() as u64)))
    }
}

impl<K: Keyword> Read for Word<K> {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let text = node.scalar().unwrap_or_default();
        // Generated files spell an absent unit as its protobuf default.
        if text == "UNKNOWN" && TypeId::of::<K>() == TypeId::of::<Unit>() {
            return Ok(None);
        }
        let words = || K::WORDS.iter().map(|(word, _)| *word);
        let keyword = K::from_word(text).ok_or_else(|| {
            let expected = node.expected(&format!("one of {}", words().collect::<Vec<_>>().join(", ")));
            nearest(text, words()).map_or(expected.clone(), |meant| format!("{expected}; did you mean {meant:?}?"))
        })?;
        Ok(Some(Self(keyword)))
    }
}

impl Read for serde_json::Map<String, serde_json::Value> {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        let entries = node.into_mapping("metadata")?;
        Ok((!entries.is_empty()).then(|| json_object(entries)))
    }
}

impl Read for serde_json::Value {
    fn read(node: Node<'_>, _: &mut Reader<'_>) -> Result<Option<Self>, String> {
        Ok(Some(json(node)))
    }
}

fn json_object(entries: Vec<(Key<'_>, Node<'_>)>) -> serde_json::Map<String, serde_json::Value> {
    entries.into_iter().map(|(key, node)| (key.text.into_owned(), json(node))).collect()
}

fn json(node: Node<'_>) -> serde_json::Value {
    match node.kind {
        Kind::Null => serde_json::Value::Null,
        Kind::Plain(text) => serde_json::from_str(&text.to_ascii_lowercase()).unwrap_or_else(|_| text.into()),
        Kind::Quoted(text) => text.into(),
        Kind::List(items) => items.into_iter().map(json).collect(),
        Kind::Mapping(entries) => json_object(entries).into(),
    }
}
