//! Lines of words, "quoted strings" and [bracketed times], whose meaning comes from their position.

use std::{borrow::Cow, sync::LazyLock};

use regex::bytes::{Captures, Regex};
use smallvec::SmallVec;

use super::{
    field::same_name,
    line::{Cells, Reader},
    prefix,
};

/// The position of the request line, which becomes the three fields after it.
const REQUEST: &str = "request";
const IN_REQUEST: [&str; 3] = ["method", "path", "protocol"];

pub struct Layout {
    /// With spaces between. They are the names of Istio's JSON log, where it has the field.
    names: &'static str,
    /// Apache and nginx escape quotes, and their users drop and append fields. Envoy's lines have a fixed length.
    is_web_server: bool,
}

pub const ENVOY: Layout = Layout {
    names: "start_time request response_code response_flags bytes_received bytes_sent duration upstream_service_time \
            x_forwarded_for user_agent request_id authority upstream_host",
    is_web_server: false,
};

pub const ISTIO: Layout = Layout {
    names: "start_time request response_code response_flags response_code_details connection_termination_details \
            upstream_transport_failure_reason bytes_received bytes_sent duration upstream_service_time x_forwarded_for \
            user_agent request_id authority upstream_host upstream_cluster upstream_local_address \
            downstream_local_address downstream_remote_address requested_server_name route_name",
    is_web_server: false,
};

pub const COMBINED: Layout = Layout {
    names: "remote_address ident user start_time request response_code bytes_sent referer user_agent x_forwarded_for",
    is_web_server: true,
};

/// The fields of the common log format, which the combined one extends.
const COMMON: usize = 7;

pub struct Text {
    layout: &'static Layout,
    length: usize,
    request: usize,
    /// For each wanted name, its position in [`Layout::names`] followed by [`IN_REQUEST`].
    wanted: Vec<Option<usize>>,
}

impl Layout {
    pub fn names(&self) -> Vec<String> {
        self.names.split(' ').chain(IN_REQUEST).map(Into::into).collect()
    }
}

impl Text {
    pub fn new(layout: &'static Layout, wanted: &[String]) -> Self {
        let names = layout.names();
        let position = |wanted: &str| names.iter().position(|name| same_name(name, wanted));
        let (length, request) = (names.len() - IN_REQUEST.len(), position(REQUEST).expect("every layout has it"));
        Self { layout, length, request, wanted: wanted.iter().map(|name| position(name)).collect() }
    }

    /// The first word without its quotes, and the rest from the next word on.
    fn next_word<'a>(&self, line: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let ends_word = |end: usize| line.get(end + 1).is_none_or(u8::is_ascii_whitespace);
        let is_escaped = |end: usize| line[..end].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        let (word, end) = match line[0] {
            // Envoy does not escape, so only a quote before a space can be the last.
            b'"' => {
                let mut quotes = memchr::memchr_iter(b'"', line).skip(1);
                let end = quotes.find(|&end| ends_word(end) && !(self.layout.is_web_server && is_escaped(end)))?;
                (&line[1..end], end + 1)
            }
            // An IPv6 address starts with a bracket too, but its port follows.
            b'[' if let end = memchr::memchr(b']', line)?
                && ends_word(end) =>
            {
                (&line[1..end], end + 1)
            }
            _ => {
                let end = memchr::memchr2(b' ', b'\t', line).unwrap_or(line.len());
                (&line[..end], end)
            }
        };
        Some((word, line[end..].trim_ascii_start()))
    }
}

impl Reader for Text {
    fn read(&self, line: &[u8], cells: &mut Cells) -> Result<(), String> {
        let mut line = prefix::text_start(line, self.layout.is_web_server).unwrap_or(line);
        let (mut words, mut has_shape) = (SmallVec::<[&[u8]; 32]>::new(), true);
        while let Some(&first) = line.first() {
            // The time comes just before the request.
            has_shape &=
                (words.len() + 1 != self.request || first == b'[') && (words.len() != self.request || first == b'"');
            let word;
            (word, line) = self.next_word(line).ok_or("a quote or bracket is not closed")?;
            words.push(word);
        }
        if !has_shape || if self.layout.is_web_server { words.len() < COMMON } else { words.len() != self.length } {
            return Err("it is not in the format of the other lines".into());
        }
        words.resize(self.length, b"");
        let mut request = words[self.request].splitn(IN_REQUEST.len(), |&byte| byte == b' ');
        words.extend(IN_REQUEST.map(|_| request.next().unwrap_or_default()));
        for (cell, position) in self.wanted.iter().enumerate() {
            let word = position.map_or(&[][..], |position| words[position]);
            if self.layout.is_web_server && word.contains(&b'\\') {
                cells.set(cell, &unescape(word));
            } else {
                cells.set(cell, word);
            }
        }
        Ok(())
    }
}

/// Apache writes `\"` and `\\`, and both it and nginx write other bytes as `\xHH`.
fn unescape(word: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\\(["\\]|x[[:xdigit:]]{2})"#).expect("the pattern is valid"));
    ESCAPE.replace_all(word, |escape: &Captures<'_>| {
        [u8::from_str_radix(&String::from_utf8_lossy(&escape[1][1..]), 16).unwrap_or(escape[1][0])]
    })
}
