//! One address in `REDIS_URL`. No error quotes it, since it may hold a password.

use percent_encoding::percent_decode_str;
use url::Url;

use super::values::{Host, Value};
use crate::address::Address;

const BAD_ADDRESS: &str = "expected HOST:PORT, a socket's path, or a redis://, rediss:// or unix:// URL";
const BAD_URL: &str = "this is not a valid URL; in a password, write / ? # , and % as %2F %3F %23 %2C and %25";

#[derive(Debug, PartialEq)]
pub struct Node {
    pub address: Address,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: Option<u8>,
    pub tls: bool,
}

impl Node {
    /// `socket` says whether text that is not a URL is a socket's path; without it, a leading slash does.
    pub fn parse(text: &str, socket: Option<bool>, default_port: u16) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.contains("://") {
            return Self::from_url(text, default_port);
        }
        match (socket, text.starts_with('/')) {
            (Some(true), _) | (None, true) => Ok(Self::at(Address::Unix(text.into()))),
            (Some(false), true) => Err("this is a socket's path, where HOST:PORT is needed"),
            _ => tcp(text, default_port).map(Self::at).ok_or(BAD_ADDRESS),
        }
    }

    fn at(address: Address) -> Self {
        Self { address, username: None, password: None, database: None, tls: false }
    }

    fn from_url(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| BAD_URL);
        let database = |text: &str| text.parse().map_err(|_| "the database must be a number from 0 to 255");
        // A URL with a login needs a host, which a socket's has not.
        let url = Url::parse(&text.replacen("@/", "@localhost/", 1)).map_err(|_| BAD_URL)?;
        let mut node = match url.scheme() {
            "unix" | "redis+unix" if url.host_str().is_none_or(|host| host == "localhost") => {
                Self::at(Address::Unix(decode(url.path())?.into()))
            }
            "redis" | "rediss" if !url.path().contains('@') => {
                let Host(host) = url.host_str().and_then(|host| Host::parse(host).ok()).ok_or(BAD_URL)?;
                let mut node = Self::at(Address::Tcp { host, port: url.port().unwrap_or(default_port) });
                node.tls = url.scheme() == "rediss";
                node.database =
                    Some(url.path().trim_matches('/')).filter(|n| !n.is_empty()).map(database).transpose()?;
                node
            }
            "redis" | "rediss" => return Err(BAD_URL),
            _ => return Err(BAD_ADDRESS),
        };
        if url.fragment().is_some() {
            return Err(BAD_URL);
        }
        node.username = Some(url.username()).filter(|name| !name.is_empty()).map(decode).transpose()?;
        node.password = url.password().map(decode).transpose()?;
        for (key, value) in url.query_pairs() {
            match &*key {
                "username" => node.username = node.username.or(Some(value.into())),
                "password" => node.password = node.password.or(Some(value.into())),
                "db" => node.database = node.database.or(Some(database(&value)?)),
                _ => return Err("a URL's query may have only username, password and db"),
            }
        }
        Ok(node)
    }
}

fn tcp(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
        _ => (text, default_port),
    };
    // Go reads `:6379` as this machine.
    let host = if host.is_empty() && !text.is_empty() { "localhost" } else { host };
    Some(Address::Tcp { host: Host::parse(host).ok()?.0, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, address, username, password, database, tls) in [
            ("redis:6380", "redis:6380", None, None, None, false),
            (" redis\r", "redis:6379", None, None, None, false),
            (":7000", "localhost:7000", None, None, None, false),
            ("[::1]:7000", "[::1]:7000", None, None, None, false),
            ("[::1]", "[::1]:6379", None, None, None, false),
            ("/run/redis.sock", "/run/redis.sock", None, None, None, false),
            ("redis://a", "a:6379", None, None, None, false),
            ("redis://:p%2Fw@a:1/", "a:1", None, Some("p/w"), None, false),
            ("rediss://u:ab:cd@ef@[::1]:1/3", "[::1]:1", Some("u"), Some("ab:cd@ef"), Some(3), true),
            ("redis://a?username=u&password=p&db=2", "a:6379", Some("u"), Some("p"), Some(2), false),
            ("unix:///run/r.sock?db=1", "/run/r.sock", None, None, Some(1), false),
            ("unix://u:p@/run/r.sock", "/run/r.sock", Some("u"), Some("p"), None, false),
        ] {
            let node = Node::parse(text, None, 6379).unwrap();
            let read = (node.username.as_deref(), node.password.as_deref(), node.database, node.tls);
            assert_eq!((&*node.address.to_string(), read), (address, (username, password, database, tls)), "{text}");
        }
    }

    #[test]
    fn no_part_of_a_mistyped_password_becomes_an_address() {
        for text in
            ["u:pw@a:1", "redis://u:12/x@a", "redis://u:12#x@a", "redis://u:12?x@a", "redis://", "http://a", "a:x", ""]
        {
            assert!(Node::parse(text, None, 6379).is_err(), "{text}");
        }
    }
}
