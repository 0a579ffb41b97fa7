//! Who may use the port, and for what.
//!
//! With a token, everything but the page needs it. Without one, rules and figures are open to whoever can reach the
//! port, and callers' values and changes are served only on loopback. A second token, if there is one, can only read.
//!
//! A browser can reach the port on behalf of any site that is open in it, so three ways in are closed: requests from
//! another origin, a site that points its own name at this port (DNS rebinding), and framing.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use serde::Serialize;
use sha2::{Digest, Sha256, digest::Output};
use subtle::ConstantTimeEq;

use super::request::Error;

/// Endings that public DNS does not delegate, so that no site can own a name under them.
const PRIVATE_ENDINGS: [&str; 3] = [".svc", ".local", ".internal"];

/// With Trusted Types and no policy, the browser refuses every way of turning text into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Has no `Debug`, which would show the token.
pub struct Config {
    /// `DEBUG_HOST`
    pub host: String,
    /// `DEBUG_PORT`
    pub port: u16,
    /// `ADMIN_TOKEN`
    pub token: Option<String>,
    /// `ADMIN_READ_TOKEN`
    pub read_token: Option<String>,
}

pub struct Guard {
    /// Whether the port is bound to loopback. A peer's address would prove nothing: a mesh's sidecar connects from
    /// loopback on behalf of anyone.
    on_loopback: bool,
    own_name: String,
    /// A hash, so that comparing does not give away the length either.
    token: Option<Output<Sha256>>,
    read_token: Option<Output<Sha256>>,
}

/// Whether a request may see callers' values, and change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Granted,
    /// It may see everything, and change nothing.
    ReadOnly,
    /// The port is not on loopback, and there is no token that could be given.
    Closed,
}

impl Guard {
    pub fn new(config: &Config, bound: IpAddr) -> Self {
        Self {
            on_loopback: bound.to_canonical().is_loopback(),
            own_name: config.host.to_ascii_lowercase(),
            token: config.token.as_ref().map(Sha256::digest),
            read_token: config.read_token.as_ref().map(Sha256::digest),
        }
    }

    fn admit(&self, headers: &HeaderMap) -> Result<Access, Error> {
        if is_from_another_origin(headers) {
            return Err(Error::new(StatusCode::FORBIDDEN, "a page from another origin may not use the admin port"));
        }
        let unauthorized = |message| Err(Error::new(StatusCode::UNAUTHORIZED, message));
        let given = bearer_token(headers).map(Sha256::digest);
        let is_given =
            |token: Option<Output<Sha256>>| token.zip(given).is_some_and(|(a, b)| a[..].ct_eq(&b[..]).into());
        match (&self.token, given) {
            // A site does not know a token, so any name will do with one.
            _ if is_given(self.read_token) => Ok(Access::ReadOnly),
            _ if is_given(self.token) => Ok(Access::Granted),
            (Some(_), Some(_)) => unauthorized("the token is not the server's ADMIN_TOKEN"),
            (Some(_), None) => unauthorized("this needs the server's ADMIN_TOKEN, as a bearer token"),
            // Every browser names the host.
            (None, _) if headers.get(header::HOST).is_some_and(|host| !self.is_no_sites_name(host)) => Err(Error::new(
                StatusCode::FORBIDDEN,
                "any website could point a name like this one at the admin port; \
                 use localhost or an IP address, or set ADMIN_TOKEN on the server",
            )),
            (None, _) => Ok(if self.on_loopback { Access::Granted } else { Access::Closed }),
        }
    }

    /// The port is not compared, since forwarding changes it.
    fn is_no_sites_name(&self, host: &HeaderValue) -> bool {
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let name = match url::Host::parse(authority.host()) {
            Ok(url::Host::Domain(name)) => name,
            address => return address.is_ok(),
        };
        let name = name.trim_end_matches('.');
        // A neighbour on the operator's network can answer for these, so they never open a port that has no other lock.
        let is_private = !name.contains('.') || PRIVATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        name == "localhost" || name.ends_with(".localhost") || name == self.own_name || is_private && !self.on_loopback
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// Browsers send `Sec-Fetch-Site` only to loopback and over TLS. Elsewhere `Origin` is on every request that could
/// change something or whose answer a page could read.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    text(header::ORIGIN).is_some_and(|origin| match (origin.split_once("://"), text(header::HOST)) {
        (Some((_, authority)), Some(host)) => !authority.eq_ignore_ascii_case(host),
        _ => true,
    })
}

/// Turns other sites away, and notes the request's [`Access`].
pub async fn admit(guard: State<Arc<Guard>>, mut request: Request, next: Next) -> Result<Response, Error> {
    let access = guard.admit(request.headers())?;
    if access == Access::ReadOnly && !request.method().is_safe() {
        return Err(Error::new(StatusCode::FORBIDDEN, "ADMIN_READ_TOKEN can only read; a change needs ADMIN_TOKEN"));
    }
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}

pub async fn require_access(access: Extension<Access>, request: Request, next: Next) -> Result<Response, Error> {
    match *access {
        Access::Granted | Access::ReadOnly => Ok(next.run(request).await),
        Access::Closed => Err(Error::new(
            StatusCode::FORBIDDEN,
            "counters, keys and changes are closed, because DEBUG_HOST is not a loopback address \
             and the server has no ADMIN_TOKEN",
        )),
    }
}

/// Tells the browser to keep an answer from other sites, and out of its cache.
pub async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests;
