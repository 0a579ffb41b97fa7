//! `/check`, for proxies that forward a request's headers and act on the status: the query says what call to make of
//! the headers, which `forwarded` reads.
//!
//! The query is the operator's and the headers are the client's. So a header only ever fills a blank in a value.

use std::{cell::RefCell, rc::Rc};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use http::{HeaderMap, StatusCode};

use super::forwarded::Field;
use crate::{
    proto::{
        common::{RateLimitDescriptor, rate_limit_descriptor::Entry},
        rls::RateLimitRequest,
    },
    server::request::{MAX_BODY, Rejection},
    traffic::template::Template,
};

const MAX_QUERY: usize = 4_096;
const MAX_CACHED: usize = 256;

pub struct Query {
    domain: Bytes,
    descriptors: Vec<Template<Field>>,
    trusted_hops: usize,
    pub refuse_with: StatusCode,
}

/// A proxy sends the same few queries again and again, so each is parsed once.
#[derive(Default)]
pub struct Queries(RefCell<HashMap<Box<str>, Rc<Query>>>);

impl Queries {
    pub fn get(&self, text: &str) -> Result<Rc<Query>, Rejection> {
        let mut cache = self.0.borrow_mut();
        if let Some(query) = cache.get(text) {
            return Ok(query.clone());
        }
        let query = Rc::new(Query::parse(text).map_err(Rejection::BadCheck)?);
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        cache.insert(text.into(), query.clone());
        Ok(query)
    }
}

impl Query {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_QUERY {
            return Err(format!("the query is longer than {MAX_QUERY} bytes"));
        }
        let (mut domain, mut descriptors, mut trusted_hops, mut refuse_with) = (None, Vec::new(), None, None);
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            let is_repeated = match &*name {
                "d" => {
                    descriptors.push(Template::of_fields(&value).map_err(|cause| format!("d: {cause}"))?);
                    false
                }
                "domain" => domain.replace(value.into_owned()).is_some(),
                "trusted_hops" => {
                    trusted_hops.replace(value.parse().or(Err("trusted_hops is not a number"))?).is_some()
                }
                "refuse_with" => {
                    let status = value.parse().ok().filter(|it: &StatusCode| (400..600).contains(&it.as_u16()));
                    refuse_with.replace(status.ok_or("refuse_with is not a status from 400 to 599")?).is_some()
                }
                _ => return Err(format!("{name:?} is not domain, d, refuse_with or trusted_hops")),
            };
            if is_repeated {
                return Err(format!("{name} is given twice"));
            }
        }
        let domain = domain.filter(|domain| !domain.is_empty() && !descriptors.is_empty());
        Ok(Self {
            domain: domain.ok_or("the query needs a domain and a d, as in ?domain=api&d=remote_address")?.into(),
            descriptors,
            trusted_hops: trusted_hops.unwrap_or(0),
            refuse_with: refuse_with.unwrap_or(StatusCode::TOO_MANY_REQUESTS),
        })
    }

    /// The call, and the size of its values. As in Envoy, a descriptor is left out if one of its headers is.
    pub fn call(&self, headers: &HeaderMap) -> Result<(RateLimitRequest, usize), Rejection> {
        let (mut descriptors, mut buffer, mut bytes) = (Vec::new(), BytesMut::with_capacity(128), 0);
        for Template(template) in &self.descriptors {
            let (mut is_whole, mut fault) = (true, None);
            let mut fill = |field: &Field, out: &mut BytesMut| match field.read(headers, self.trusted_hops) {
                Ok(value) if bytes + value.len() <= MAX_BODY => {
                    is_whole &= !value.is_empty();
                    bytes += value.len();
                    out.extend_from_slice(&value);
                }
                Ok(_) => fault = Some(Rejection::TooLarge),
                Err(cause) => fault = Some(Rejection::BadCheck(cause)),
            };
            let entries = template
                .iter()
                .map(|(key, value)| Entry { key: key.clone(), value: value.fill(&mut buffer, &mut fill) });
            let descriptor = RateLimitDescriptor { entries: entries.collect(), ..RateLimitDescriptor::default() };
            if let Some(fault) = fault {
                return Err(fault);
            }
            descriptors.extend(is_whole.then_some(descriptor));
        }
        Ok((RateLimitRequest { domain: self.domain.clone(), descriptors, hits_addend: 0 }, bytes))
    }
}
