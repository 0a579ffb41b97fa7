//! A gRPC client. `"a=1; b=2"` is a call with two descriptors, `"a=1,b=2"` one descriptor with two entries, and
//! `%FF` any byte.

use std::time::Duration;

use sluicegate::{
    call::Descriptor,
    proto::{
        common::{
            RateLimitDescriptor,
            rate_limit_descriptor::{Entry, RateLimitOverride},
        },
        rls::{
            RateLimitRequest, RateLimitResponse,
            rate_limit_response::{Code, rate_limit::Unit},
            rate_limit_service_client::RateLimitServiceClient,
        },
    },
};
use tonic::{Status, transport::Channel};

use super::PATIENCE;

/// A call in the domain `test`. The methods that change a descriptor change the last one.
#[derive(Clone, Debug)]
pub struct Request {
    pub message: RateLimitRequest,
    timeout: Option<Duration>,
}

impl Request {
    pub fn new(descriptors: &str) -> Self {
        Self { message: RateLimitRequest { domain: "test".into(), ..Default::default() }, timeout: None }
            .and(descriptors)
    }

    /// Adds descriptors.
    pub fn and(mut self, descriptors: &str) -> Self {
        for text in descriptors.split(';').map(str::trim).filter(|text| !text.is_empty()) {
            let entries = text.parse::<Descriptor>().unwrap().entries.into_iter();
            let entries = entries.map(|entry| Entry { key: entry.key, value: entry.value }).collect();
            self.message.descriptors.push(RateLimitDescriptor { entries, ..Default::default() });
        }
        self
    }

    pub fn domain(mut self, domain: &str) -> Self {
        self.message.domain = domain.to_owned().into();
        self
    }

    /// The request's `hits_addend`.
    pub fn hits(mut self, hits: u32) -> Self {
        self.message.hits_addend = hits;
        self
    }

    /// The descriptor's own `hits_addend`.
    pub fn cost(mut self, cost: u64) -> Self {
        self.last().hits_addend = Some(cost);
        self
    }

    pub fn refund(mut self, amount: u64) -> Self {
        self.last().is_negative_hits = true;
        self.cost(amount)
    }

    /// An override, such as `limit(4, "second")`.
    pub fn limit(mut self, requests_per_unit: u32, unit: &str) -> Self {
        let unit = Unit::from_str_name(&unit.to_uppercase()).unwrap().into();
        self.last().limit = Some(RateLimitOverride { requests_per_unit, unit, unit_multiplier: None });
        self
    }

    /// Sent as `grpc-timeout`. The client gives up then too, with CANCELLED.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    fn last(&mut self) -> &mut RateLimitDescriptor {
        self.message.descriptors.last_mut().unwrap()
    }
}

impl<T: AsRef<str>> From<T> for Request {
    fn from(descriptors: T) -> Self {
        Self::new(descriptors.as_ref())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Ok,
    OverLimit,
    Failed(tonic::Code),
}

#[derive(Clone)]
pub struct Client(Channel);

impl Client {
    /// For `host:port`, or `unix://PATH`. It connects when first used, and again when the connection is lost.
    pub fn new(address: &str) -> Self {
        let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        Self(tonic::transport::Endpoint::from_shared(url).unwrap().connect_lazy())
    }

    pub fn over(channel: Channel) -> Self {
        Self(channel)
    }

    pub fn channel(&self) -> Channel {
        self.0.clone()
    }

    pub async fn try_call(&self, request: impl Into<Request>) -> Result<RateLimitResponse, Status> {
        let Request { message, timeout } = request.into();
        let mut request = tonic::Request::new(message);
        if let Some(timeout) = timeout {
            request.set_timeout(timeout);
        }
        let mut client = RateLimitServiceClient::new(self.channel());
        let response = tokio::time::timeout(PATIENCE, client.should_rate_limit(request)).await;
        response.expect("the call never ended").map(tonic::Response::into_inner)
    }

    pub async fn call(&self, request: impl Into<Request>) -> RateLimitResponse {
        self.try_call(request).await.unwrap()
    }

    pub async fn verdict(&self, request: impl Into<Request>) -> Verdict {
        match self.try_call(request).await.map(|response| response.overall_code()) {
            Ok(Code::Ok) => Verdict::Ok,
            Ok(Code::OverLimit) => Verdict::OverLimit,
            Ok(Code::Unknown) => panic!("the answer has no code"),
            Err(status) => Verdict::Failed(status.code()),
        }
    }

    /// Makes the call so many `times`, one after another, and counts those that pass. None may fail.
    pub async fn passes(&self, request: impl Into<Request>, times: usize) -> usize {
        let request = request.into();
        let mut passed = 0;
        for _ in 0..times {
            passed += usize::from(self.call(request.clone()).await.overall_code() == Code::Ok);
        }
        passed
    }

    /// What a descriptor has left, asked at no cost.
    pub async fn remaining(&self, descriptor: impl Into<Request>) -> u32 {
        self.call(descriptor.into().cost(0)).await.statuses[0].limit_remaining
    }
}
