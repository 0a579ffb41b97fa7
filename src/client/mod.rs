//! A lean client for any rate-limit service, and one for Sluicegate's admin port.

pub mod admin;
mod grpc;
mod json;
mod target;

use std::rc::Rc;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};

use self::json::Json;
pub use self::{
    grpc::Grpc,
    target::{Address, Protocol, Socket, Target, Tls},
};
use crate::{
    call::TICKET_KEY,
    framing,
    proto::{
        common::{RateLimitDescriptor, rate_limit_descriptor::Entry},
        rls::{RateLimitRequest, RateLimitResponse, rate_limit_response::Code},
    },
};

/// The means to have one call in flight. It connects again when its connection has ended.
pub enum Caller {
    Grpc(Grpc),
    Json(Json),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Allowed,
    Refused,
    /// Allowed, and the server says of each descriptor that it has no limit.
    NotLimited,
}

impl Reply {
    pub fn of(response: &RateLimitResponse) -> Result<Self> {
        let statuses = &response.statuses;
        let has_no_limit = !statuses.is_empty() && statuses.iter().all(|status| status.current_limit.is_none());
        match Self::from_code(response.overall_code)? {
            Self::Allowed if has_no_limit => Ok(Self::NotLimited),
            reply => Ok(reply),
        }
    }

    fn from_code(overall_code: i32) -> Result<Self> {
        match Code::try_from(overall_code) {
            Ok(Code::Ok) => Ok(Self::Allowed),
            Ok(Code::OverLimit) => Ok(Self::Refused),
            _ => bail!("the answer is neither OK nor OVER_LIMIT"),
        }
    }
}

/// An answer with all but its code skipped undecoded.
#[derive(prost::Message)]
struct CodeAlone {
    #[prost(enumeration = "Code", tag = "1")]
    overall_code: i32,
}

impl Caller {
    /// Opens a connection, which `callers` callers share. HTTP/1.1 needs one for each.
    pub async fn connect(target: &Target, callers: usize) -> Result<Vec<Self>> {
        match target.protocol {
            Protocol::Grpc => {
                let connection = Grpc::connect(target).await?;
                Ok((0..callers).map(|_| Self::Grpc(connection.clone())).collect())
            }
            Protocol::Json => {
                let (target, mut all) = (Rc::new(target.clone()), Vec::new());
                for _ in 0..callers {
                    all.push(Self::Json(Json::connect(target.clone()).await?));
                }
                Ok(all)
            }
        }
    }

    /// The body for [`Caller::ask`]. JSON, whose size is not known beforehand, is written in the spare room of `buffer`.
    pub fn encode(&self, request: &RateLimitRequest, buffer: &mut BytesMut) -> Bytes {
        match self {
            Self::Grpc(_) => framing::body(request).into(),
            Self::Json(_) => Json::encode(request, buffer),
        }
    }

    /// Only a gRPC answer that is read with `look_for_limit`, which costs more, can be [`Reply::NotLimited`].
    pub async fn ask(&mut self, body: Bytes, look_for_limit: bool) -> Result<Reply> {
        match self {
            Self::Grpc(grpc) if look_for_limit => Reply::of(&grpc.call(body).await?),
            Self::Grpc(grpc) => Reply::from_code(grpc.call::<CodeAlone>(body).await?.overall_code),
            Self::Json(json) => Ok(if json.is_refused(body).await? { Reply::Refused } else { Reply::Allowed }),
        }
    }

    /// As [`Caller::ask`]. If the answer has a ticket, `closing` then takes it back.
    pub async fn ask_and_close(&mut self, body: Bytes, mut closing: RateLimitRequest) -> Result<Reply> {
        let Self::Grpc(grpc) = self else { bail!("closing calls need gRPC") };
        let response: RateLimitResponse = grpc.call(body).await?;
        if let Some(ticket) = response.ticket() {
            let entries = vec![Entry { key: TICKET_KEY.into(), value: ticket.into() }];
            closing.descriptors.push(RateLimitDescriptor { entries, ..RateLimitDescriptor::default() });
            grpc.call::<CodeAlone>(framing::body(&closing).into()).await?;
        }
        Reply::of(&response)
    }
}
