//! A request's parameters, and the answer to one that cannot be served.

use std::{fmt::Display, ops::RangeInclusive};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use serde_json::json;

use crate::{call::Descriptor, limiter};

#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<limiter::Error> for Error {
    fn from(error: limiter::Error) -> Self {
        Self::new(error.status().http, error)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({"error": self.message}))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A query string. Unlike axum's `Query`, it lets a name repeat.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Refuses a name that is not `known`: a misspelt filter would otherwise look like an answer.
    pub fn read(uri: &Uri, known: &[&str]) -> Result<Self, Error> {
        let query = uri.query().unwrap_or_default();
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(Error::bad_request("the query is not UTF-8; in a URL, a descriptor's %FF is written %25FF"));
        }
        let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::bad_request(format!("{name:?} is not one of {}", known.join(", ")))),
            None => Ok(Self(pairs)),
        }
    }

    /// An empty value counts as none, as a form's empty field does.
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name && !pair.1.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn optional(&self, name: &str) -> Result<Option<&str>, Error> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(Error::bad_request(format!("{name} is given more than once"))),
        }
    }

    pub fn required(&self, name: &str) -> Result<&str, Error> {
        self.optional(name)?.ok_or_else(|| Error::bad_request(format!("{name} is missing")))
    }

    pub fn number(&self, name: &str, allowed: RangeInclusive<usize>, default: usize) -> Result<usize, Error> {
        let Some(text) = self.optional(name)? else { return Ok(default) };
        text.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| {
            Error::bad_request(format!(
                "{name} is {text:?}, not a number from {} to {}",
                allowed.start(),
                allowed.end()
            ))
        })
    }

    pub fn domain(&self) -> Result<Bytes, Error> {
        Ok(self.required("domain")?.to_owned().into())
    }

    /// With the `override` that the caller sends along, if one is given.
    pub fn descriptor(&self) -> Result<Descriptor, Error> {
        let limit = self.optional("override")?.map(str::parse).transpose().map_err(Error::bad_request)?;
        Ok(Descriptor { limit, ..self.required("descriptor")?.parse().map_err(Error::bad_request)? })
    }

    pub fn descriptors(&self) -> Result<Vec<Descriptor>, Error> {
        self.all("descriptor").map(|text| text.parse().map_err(Error::bad_request)).collect()
    }
}
