//! The kinds of value that settings have. Booleans, durations and maps are spelled as in Go.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use crate::limit::Keyword;

pub trait Value: Sized {
    /// Stands for the value in `--help`.
    const HINT: &'static str;
    /// The text is never shown, and an error must not quote it.
    const SECRET: bool = false;
    /// As in envoyproxy/ratelimit, empty text is no value, but an empty number, boolean or duration is a mistake.
    const EMPTY_IS_UNSET: bool = true;

    fn parse(text: &str) -> Result<Self, String>;
}

/// Taken exactly as given.
impl Value for String {
    const HINT: &'static str = "TEXT";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

pub struct Secret(pub String);

impl Value for Secret {
    const HINT: &'static str = "SECRET";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl Value for PathBuf {
    const HINT: &'static str = "PATH";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.trim().into())
    }
}

impl Value for bool {
    const HINT: &'static str = "BOOL";
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "1" | "t" | "true" => Ok(true),
            "0" | "f" | "false" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }
}

pub struct Number<const MIN: u64, const MAX: u64>(pub u64);

/// At least 1, and small enough for any use.
pub type Count = Number<1, { u32::MAX as u64 }>;

impl<const MIN: u64, const MAX: u64> Value for Number<MIN, MAX> {
    const HINT: &'static str = "N";
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

impl Value for u16 {
    const HINT: &'static str = "PORT";
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "expected a port from 0 to 65535".to_owned())
    }
}

impl Value for f64 {
    const HINT: &'static str = "RATIO";
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number: &Self| number.is_finite() && *number >= 0.0);
        number.ok_or_else(|| "expected a number that is not negative, such as 0.5".to_owned())
    }
}

impl Value for Duration {
    const HINT: &'static str = "DURATION";
    const EMPTY_IS_UNSET: bool = false;

    fn parse(text: &str) -> Result<Self, String> {
        go_duration(text.trim())
            .ok_or_else(|| "expected a duration with a unit, such as 250ms, 10s or 1h30m".to_owned())
    }
}

fn go_duration(text: &str) -> Option<Duration> {
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut nanos = 0.0;
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3_600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        if after.is_empty() {
            return (nanos < i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
        rest = after;
    }
}

pub struct Word<K>(pub K);

impl<K: Keyword> Value for Word<K> {
    const HINT: &'static str = "WORD";

    fn parse(text: &str) -> Result<Self, String> {
        K::from_word(text).map(Self).ok_or_else(|| {
            format!("expected one of {}", K::WORDS.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", "))
        })
    }
}

/// A name or an IP address, without the brackets that it may have come in.
pub struct Host(pub String);

impl Value for Host {
    const HINT: &'static str = "HOST";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let without_zone = host.split('%').next().unwrap_or(host);
        if is_name || without_zone.parse::<IpAddr>().is_ok() {
            Ok(Self(host.to_owned()))
        } else {
            Err("expected a host name or an IP address, with no port".to_owned())
        }
    }
}

/// `host:port`, or `:port` for every interface.
pub struct ListenAddress(pub String, pub u16);

impl Value for ListenAddress {
    const HINT: &'static str = "HOST:PORT";

    fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.trim().rsplit_once(':').and_then(|(host, port)| {
            Some(Self(Host::parse(if host.is_empty() { "0.0.0.0" } else { host }).ok()?.0, port.parse().ok()?))
        });
        parsed.ok_or_else(|| "expected HOST:PORT or :PORT".to_owned())
    }
}

/// Reads `key:value,key:value`, or the same with another separator.
pub fn pairs(text: &str, separator: char) -> Result<BTreeMap<String, String>, String> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once(separator)?;
        let plain = !key.trim().is_empty() && !pair.trim().contains(char::is_control);
        plain.then(|| (key.trim().to_owned(), value.trim().to_owned()))
    };
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| format!("expected key{separator}value pairs between commas"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_gos() {
        for (text, micros) in [
            ("0", 0),
            ("0s", 0),
            ("150us", 150),
            ("150µs", 150),
            ("+2ms", 2_000),
            (".5s", 500_000),
            ("1.5h30m", 7_200_000_000),
            ("1s1m\r", 61_000_000),
        ] {
            assert_eq!(Duration::parse(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "10", "s", "1s5", "-1s", "1d", "1 s", "1.2.3s", "1e3s", "9999999999h"] {
            assert!(Duration::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_host_may_have_brackets_but_no_port() {
        for (text, host) in [("::", "::"), ("[::1]", "::1"), ("fe80::1%eth0", "fe80::1%eth0"), (" a.b_c ", "a.b_c")] {
            assert_eq!(Host::parse(text).unwrap().0, host);
        }
        for text in ["localhost:80", "http://a", "a b", "[]"] {
            assert!(Host::parse(text).is_err(), "{text}");
        }
    }
}
