//! What a proxy's headers say of the request that it asks about.

use std::{borrow::Cow, str::FromStr};

use http::{HeaderMap, HeaderName, uri::Authority};
use percent_encoding::percent_decode;

use crate::rules;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

/// A blank in a descriptor. All but `Header` come from headers that the proxy sets, never from one of their own name,
/// which the client could send.
#[derive(Debug)]
pub enum Field {
    RemoteAddress,
    Method,
    Host,
    Path,
    UrlPath,
    Header(HeaderName),
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match &*name.to_ascii_lowercase().replace('_', "-") {
            "remote-address" => Self::RemoteAddress,
            "method" => Self::Method,
            "host" | "authority" => Self::Host,
            "path" => Self::Path,
            "url-path" => Self::UrlPath,
            header => Self::Header(header.parse().or(Err("this is not a header's name"))?),
        })
    }
}

impl Field {
    /// Empty if the request has no such header.
    pub fn read<'h>(&self, headers: &'h HeaderMap, trusted_hops: usize) -> Result<Cow<'h, [u8]>, String> {
        let from_proxy = |name| single(headers, name)?.ok_or_else(|| missing(name));
        Ok(match self {
            Self::RemoteAddress => remote_address(headers, trusted_hops).ok_or_else(|| missing(&FOR))?,
            Self::Method => from_proxy(&METHOD)?.into(),
            Self::Host => host(from_proxy(&HOST)?).into(),
            Self::Path => from_proxy(&URI)?.into(),
            Self::UrlPath => url_path(from_proxy(&URI)?).into(),
            Self::Header(name) => single(headers, name)?.unwrap_or_default().into(),
        })
    }
}

fn missing(name: &HeaderName) -> String {
    format!("the proxy sent no {name}")
}

/// Of two values the application might heed either, so counting one would let a client vary it and use the other.
fn single<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Result<Option<&'h [u8]>, String> {
    let mut values = headers.get_all(name).into_iter();
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(format!("the request has more than one {name}"));
    }
    Ok(first.map(|value| value.as_bytes()).filter(|value| !value.is_empty()))
}

/// Each proxy adds its peer at the end of the list. Whatever comes before our own proxies' part is the client's claim.
fn remote_address(headers: &HeaderMap, trusted_hops: usize) -> Option<Cow<'_, [u8]>> {
    let list = headers.get_all(&FOR).into_iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    let items = list.rev().map(<[u8]>::trim_ascii).filter(|item| !item.is_empty());
    let item = items.take(trusted_hops.saturating_add(1)).last()?;
    Some(rules::parse_address(item).map_or(item.into(), |address| address.to_string().into_bytes().into()))
}

/// In lower case, and without a port or a final dot: the spellings that lead to one site.
fn host(text: &[u8]) -> Vec<u8> {
    let authority = Authority::try_from(text).ok();
    let name = authority.as_ref().map(|it| it.host().trim_end_matches('.')).filter(|name| !name.is_empty());
    name.map_or(text, str::as_bytes).to_ascii_lowercase()
}

/// The path that a server would look up: without its query, decoded, and with `//`, `.` and `..` resolved.
fn url_path(uri: &[u8]) -> Vec<u8> {
    let path = uri.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default();
    let path: Cow<'_, [u8]> = percent_decode(path).into();
    let (mut resolved, mut is_folder) = (Vec::with_capacity(path.len()), false);
    for segment in path.split(|byte| *byte == b'/') {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            resolved.truncate(memchr::memrchr(b'/', &resolved).unwrap_or(0));
        } else if !is_folder {
            resolved.push(b'/');
            resolved.extend_from_slice(segment);
        }
    }
    resolved.extend(is_folder.then_some(b'/'));
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_path_or_a_host_gives_one_value() {
        for uri in ["/login", "/login?a=/..", "/login#a", "//login", "/%6Cogin", "/a/../login", "/../a%2F..%2F./login"]
        {
            assert_eq!(url_path(uri.as_bytes()), b"/login", "{uri}");
        }
        for (uri, path) in [("/", "/"), ("?a", "/"), ("/a/b/", "/a/b/"), ("/a/b/..", "/a/")] {
            assert_eq!(url_path(uri.as_bytes()), path.as_bytes());
        }
        for text in ["api.test", "API.Test:8443", "api.test.:80"] {
            assert_eq!(host(text.as_bytes()), b"api.test");
        }
    }
}
