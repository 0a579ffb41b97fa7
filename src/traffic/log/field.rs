//! The names by which a log's values are asked for.

use std::{fmt, net::SocketAddr, str::FromStr};

/// Takes the wanted part of a value.
type Cut = fn(&[u8]) -> &[u8];

const TIME: [&str; 6] = ["start_time", "timestamp", "@timestamp", "time", "datetime", "ts"];

/// Where Envoy Gateway's default format has the path.
const ORIGIN_PATH: &str = "x_envoy_origin_path";

/// A value of each line. It is in the first of its sources that the line has.
#[derive(Clone, Debug)]
pub struct Field {
    pub(super) sources: Vec<(String, Cut)>,
    /// How many proxies stand before the one that wrote the log. Only `remote_address` has any.
    trusted_hops: usize,
}

impl Field {
    /// The time, under any of its usual names.
    pub fn usual_time() -> Self {
        Self { sources: TIME.map(|name| (name.into(), whole as Cut)).into(), trusted_hops: 0 }
    }

    /// The same field, in a log that was written behind this many load balancers.
    pub fn behind(self, trusted_hops: usize) -> Self {
        if self.is_client() { Self { trusted_hops, ..self } } else { self }
    }

    /// Whether it is `remote_address`.
    pub fn is_client(&self) -> bool {
        same_name(&self.sources[0].0, "remote_address")
    }

    /// Takes a cell for each source. Empty if the line has none of them.
    pub(super) fn value<'c>(&self, cells: &'c [Vec<u8>]) -> &'c [u8] {
        if let ([peer, _, forwarded], 1..) = (cells, self.trusted_hops)
            && !forwarded.is_empty()
        {
            // Envoy logs the list with its own peer added. A web server logs it as it came, and the peer apart.
            let listed = || forwarded.rsplit(|&byte| byte == b',').map(|hop| address(hop.trim_ascii()));
            let unlisted = Some(address(peer)).filter(|&peer| !peer.is_empty() && listed().next() != Some(peer));
            // As in Envoy, a request that came by a shorter way is the peer's own.
            if let Some(client) = unlisted.into_iter().chain(listed()).nth(self.trusted_hops) {
                return client;
            }
        }
        let found = cells.iter().zip(&self.sources).find(|(cell, _)| !cell.is_empty());
        found.map_or(&[], |(cell, (_, cut))| cut(cell))
    }

    /// Whether a log with these fields has this one.
    pub fn is_among(&self, names: &[String]) -> bool {
        self.sources.iter().any(|(source, _)| names.iter().any(|name| same_name(name, source)))
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        same_name(&self.sources[0].0, &other.sources[0].0)
    }
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let sources: &[(&str, Cut)] = match name.trim() {
            "" => return Err("name a field of the log"),
            name if same_name(name, "remote_address") => {
                &[(name, address), ("downstream_remote_address", address), ("x_forwarded_for", last_address)]
            }
            name if same_name(name, "url_path") => {
                &[(name, whole), ("path", before_query), (ORIGIN_PATH, before_query)]
            }
            name if same_name(name, "path") => &[(name, whole), (ORIGIN_PATH, whole)],
            name if same_name(name, "authority") => &[(name, whole), (":authority", whole)],
            name => &[(name, whole)],
        };
        Ok(Self { sources: sources.iter().map(|&(name, cut)| (name.into(), cut)).collect(), trusted_hops: 0 })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.sources.iter().map(|(name, _)| name.as_str()).collect();
        f.write_str(&names.join(" or "))
    }
}

/// `User-Agent`, `user agent` and `user_agent` are one name.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if matches!(byte, b'-' | b' ') { b'_' } else { byte.to_ascii_lowercase() };
    a.len() == b.len() && a.bytes().map(plain).eq(b.bytes().map(plain))
}

fn whole(value: &[u8]) -> &[u8] {
    value
}

fn before_query(path: &[u8]) -> &[u8] {
    &path[..memchr::memchr(b'?', path).unwrap_or(path.len())]
}

/// Without its port, which differs for each connection.
fn address(value: &[u8]) -> &[u8] {
    let with_port = str::from_utf8(value).ok().filter(|text| text.parse::<SocketAddr>().is_ok());
    with_port.and_then(|text| text.rsplit_once(':')).map_or(value, |(host, _)| host.trim_matches(['[', ']']).as_bytes())
}

/// The one that Envoy trusts by default. Those before it are the client's own claims.
fn last_address(list: &[u8]) -> &[u8] {
    address(list[memchr::memrchr(b',', list).map_or(0, |comma| comma + 1)..].trim_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lose_their_ports_and_nothing_else() {
        for (logged, wanted) in [
            ("10.0.0.1:5000", "10.0.0.1"),
            ("[::1]:80", "::1"),
            ("2001:db8::80", "2001:db8::80"),
            ("a, 1.2.3.4", "1.2.3.4"),
        ] {
            assert_eq!(last_address(logged.as_bytes()), wanted.as_bytes());
        }
    }
}
