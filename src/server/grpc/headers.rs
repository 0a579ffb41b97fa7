//! The headers of `ShouldRateLimit` calls.

use std::{rc::Rc, time::Duration};

use h2::RecvStream;
use http::{HeaderMap, HeaderName};

use crate::proto::SHOULD_RATE_LIMIT;

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

#[derive(Default)]
pub struct CallHeaders {
    pub all: HeaderMap,
    pub timeout: Option<Duration>,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Identity,
    Gzip,
    Other,
}

impl CallHeaders {
    /// Takes the headers out of a `ShouldRateLimit` request, and leaves any other request alone.
    pub fn take(request: &mut http::Request<RecvStream>) -> Option<Rc<Self>> {
        let all = (request.uri().path() == SHOULD_RATE_LIMIT).then(|| std::mem::take(request.headers_mut()))?;
        let encoding = match all.get(&GRPC_ENCODING).map(|name| name.as_bytes()) {
            None | Some(b"identity") => Encoding::Identity,
            Some(b"gzip") => Encoding::Gzip,
            Some(_) => Encoding::Other,
        };
        Some(Rc::new(Self { timeout: timeout(&all), encoding, all }))
    }
}

/// Reads `grpc-timeout`: a number and a letter for its unit. A malformed one counts as none.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(&GRPC_TIMEOUT)?.as_bytes().split_last()?;
    let count = u64::from(str::from_utf8(digits).ok()?.parse::<u32>().ok()?);
    Some(match unit {
        b'H' => Duration::from_hours(count),
        b'M' => Duration::from_mins(count),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_unit_of_a_timeout_and_ignores_a_malformed_one() {
        let read = |text: &str| timeout(&HeaderMap::from_iter([(GRPC_TIMEOUT.clone(), text.parse().unwrap())]));
        for text in ["1H", "60M", "3600S", "3600000m", "3600000000u"] {
            assert_eq!(read(text), Some(Duration::from_secs(3_600)), "{text}");
        }
        assert_eq!(read("20000000n"), Some(Duration::from_millis(20)));
        for text in ["", "m", "20", "-1m", "1.5S", "20ms", "99999999999999999999H"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
