//! YAML as a tree that knows its lines, with aliases expanded and merge keys resolved.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput};

use crate::rules::problem::{Place, Report, quote};

/// The most values, text and levels in a file, with its aliases expanded.
const MAX_VALUES: usize = 2_000_000;
const MAX_TEXT: usize = 64 << 20;
const MAX_DEPTH: usize = 128;

#[derive(Clone)]
pub struct Node<'a> {
    pub line: u32,
    pub kind: Kind<'a>,
}

#[derive(Clone)]
pub enum Kind<'a> {
    Null,
    /// Unquoted, and as typed: whether `1.10` is a number is for its reader to say.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Mapping(Vec<(Key<'a>, Node<'a>)>),
}

#[derive(Clone)]
pub struct Key<'a> {
    pub line: u32,
    pub text: Cow<'a, str>,
}

impl<'a> Node<'a> {
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Kind::Mapping(entries) = &self.kind else { return None };
        entries.iter().find(|(key, _)| key.text == name).map(|(_, node)| node)
    }

    pub fn scalar(&self) -> Option<&str> {
        if let Kind::Plain(text) | Kind::Quoted(text) = &self.kind { Some(text) } else { None }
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
            Kind::Plain(text) | Kind::Quoted(text) => quote(text),
        };
        format!("expected {what}, found {found}")
    }
}

/// Each document of the text, or `None` after a mistake that leaves the rest unreadable.
pub fn parse<'a>(text: &'a str, file: Place, report: &mut Report) -> Option<Vec<Node<'a>>> {
    let events =
        Parser::new_from_str_with_options(text, granit_parser::options! { block_scalar_eof_without_line_feed: true });
    let mut composer = Composer { events, anchors: HashMap::new(), line: 1, values: 0, bytes: 0, file, report };
    let documents = composer.nodes(0);
    let line = composer.line;
    documents.map_err(|cause| report.error(file.at(line), format_args!("{cause}{}", hint(text, line)))).ok()
}

fn hint(text: &str, line: u32) -> &'static str {
    match text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default() {
        line if line.trim_start_matches(' ').starts_with('\t') => "; indent with spaces, not tabs",
        line if line.contains("{{") || line.contains("${") => "; is this a template that has not been filled in?",
        line if line.starts_with("```") => "; remove the Markdown fence",
        _ if text.contains('\u{a0}') => "; the file has no-break spaces, which YAML does not take for spaces",
        _ => "",
    }
}

/// Makes nodes of the parser's events. An error is the cause of a mistake on `line`.
struct Composer<'a, 'r> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    line: u32,
    values: usize,
    bytes: usize,
    file: Place,
    report: &'r mut Report,
}

impl<'a> Composer<'a, '_> {
    fn nodes(&mut self, depth: usize) -> Result<Vec<Node<'a>>, String> {
        let mut nodes: Vec<_> = std::iter::from_fn(|| self.node(depth).transpose()).collect::<Result<_, _>>()?;
        nodes.shrink_to_fit();
        Ok(nodes)
    }

    /// `None` at the end of a list, a mapping or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node<'a>>, String> {
        let Some(event) = self.event()? else { return Ok(None) };
        let (line, anchor) = (self.line, event.anchor_id());
        // Unquoted, `!admin` is a tag with no value, and a rule with no value would match everyone.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema() || matches!(event.scalar(), Some(("", _)))) {
            return Err("tags are not supported; quote a value that starts with !".into());
        }
        self.count(event.scalar().map_or("", |(text, _)| text), depth)?;
        let kind = match event {
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).ok_or("an alias contains itself")?.clone();
                return self.count_copy(&node, depth).map(|()| Some(node));
            }
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag, .. }
                if tag.as_ref().is_none_or(|it| it.suffix() != "str") =>
            {
                if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") { Kind::Null } else { Kind::Plain(value) }
            }
            Event::Scalar { value, .. } => Kind::Quoted(value),
            Event::SequenceStart { .. } => Kind::List(self.nodes(depth + 1)?),
            _ => Kind::Mapping(self.entries(depth + 1)?),
        };
        let node = Node { line, kind };
        if let Some(anchor) = anchor {
            self.count_copy(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    /// The next event that starts a node, unless one that ends a list, a mapping or the text comes first.
    fn event(&mut self) -> Result<Option<Event<'a>>, String> {
        for event in &mut self.events {
            self.line = event.as_ref().map_or_else(|error| error.marker().line(), |(_, span)| span.start.line()) as u32;
            let (event, _) = event.map_err(|error| match error.kind() {
                ErrorKind::RecursionLimitExceeded => "nested too deeply".into(),
                ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => {
                    format!("not valid YAML: {}; quote a value that starts with * or &", error.info())
                }
                _ => format!("not valid YAML: {:.400}, at column {}", error.info(), error.marker().col() + 1),
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                event if event.is_node() => return Ok(Some(event)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(Key<'a>, Node<'a>)>, String> {
        let mut entries = Vec::new();
        while let Some(key) = self.node(depth)? {
            let text = match key.kind {
                Kind::Plain(text) | Kind::Quoted(text) => text,
                Kind::Null => "null".into(),
                _ => return Err(key.expected("a key")),
            };
            // A key is no value.
            self.values -= 1;
            entries.extend(self.node(depth)?.map(|value| (Key { line: key.line, text }, value)));
        }
        let mut entries = self.resolve(entries);
        entries.shrink_to_fit();
        Ok(entries)
    }

    fn count(&mut self, text: &str, depth: usize) -> Result<(), String> {
        (self.values, self.bytes) = (self.values + 1, self.bytes + text.len());
        if self.values > MAX_VALUES || self.bytes > MAX_TEXT {
            return Err(format!("the file expands to more than {MAX_VALUES} values or {} MiB", MAX_TEXT >> 20));
        }
        if depth > MAX_DEPTH { Err("nested too deeply".into()) } else { Ok(()) }
    }

    /// A few aliases can stand for billions of values, so each copy counts in full.
    fn count_copy(&mut self, node: &Node<'_>, depth: usize) -> Result<(), String> {
        self.count(node.scalar().unwrap_or_default(), depth)?;
        match &node.kind {
            Kind::List(items) => items.iter().try_for_each(|item| self.count_copy(item, depth + 1)),
            Kind::Mapping(entries) => entries.iter().try_for_each(|(key, value)| {
                self.bytes += key.text.len();
                self.count_copy(value, depth + 1)
            }),
            _ => Ok(()),
        }
    }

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
