//! What log tools put around a line: kubectl's and stern's pod names, Compose's service, a container runtime's or
//! syslog's time, grep's file name. None of it is parsed. Each format finds the start of its own line instead.

use std::{borrow::Cow, net::IpAddr};

use serde::Deserialize;

/// A prefix may have braces of its own, as Loki's labels do.
const MAX_BRACES: usize = 4;

/// The line without the JSON object in which Docker keeps it on disk.
pub fn unwrapped(line: &[u8]) -> Cow<'_, [u8]> {
    #[derive(Deserialize)]
    struct Docker {
        log: String,
        #[serde(rename = "stream")]
        _stream: serde::de::IgnoredAny,
    }
    // Files that were joined keep their byte order marks.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let docker = line.starts_with(br#"{"log":"#).then(|| serde_json::from_slice::<Docker>(line).ok()).flatten();
    docker.map_or(line.into(), |docker| docker.log.trim_ascii().as_bytes().to_vec().into())
}

/// The line from each place where its JSON object may start. What follows a key's colon is inside another object.
pub fn json_starts(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = memchr::memchr_iter(b'{', line).take(MAX_BRACES);
    starts.filter(|&at| !line[..at].trim_ascii_end().ends_with(b"\":")).map(|at| &line[at..])
}

/// A line of text from its own first word, going by the `[time] "request"` that all such formats have. In a web server's,
/// that word is the client's address, three words before the time.
pub fn text_start(line: &[u8], is_web_server: bool) -> Option<&[u8]> {
    let time = memchr::memrchr(b'[', &line[..memchr::memmem::find(line, b"] \"")?])?;
    if !is_web_server {
        return Some(&line[time..]);
    }
    let mut gaps = memchr::memrchr2_iter(b' ', b'\t', &line[..time]).skip(2);
    let (end, start) = (gaps.next()?, gaps.next().map_or(0, |gap| gap + 1));
    // With no space between, a prefix ends in grep's colon or in a colour code.
    let mut starts = (start..end).filter(|&at| at == start || matches!(line[at - 1], b':' | b'm'));
    let is_address = |at: &usize| str::from_utf8(&line[*at..end]).is_ok_and(|word| word.parse::<IpAddr>().is_ok());
    starts.find(is_address).map(|at| &line[at..])
}
