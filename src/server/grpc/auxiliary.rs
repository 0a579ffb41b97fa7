//! The gRPC services off the call path: health and reflection.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{
    StreamExt,
    stream::{self as streams, BoxStream},
};
use h2::{RecvStream, server::SendResponse};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tokio::{select, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, service::Routes};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse,
    health_check_response::ServingStatus,
    health_server::{self, HealthServer},
};
use tower::ServiceExt;

use super::stream::{self, Incoming};
use crate::{
    proto::{self, rls::rate_limit_service_server::SERVICE_NAME},
    server::{
        buffers::Unsent,
        health::Health,
        lifetime::PEER_TIMEOUT,
        peer::Peer,
        request::{Rejection, size_in_memory},
    },
};

/// The whole server, the reference's name for itself, and the rate-limit service.
const HEALTH_NAMES: [&str; 3] = ["", "ratelimit", SERVICE_NAME];
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// Their requests hold one name each.
const MAX_MESSAGE: usize = 4_096;
/// tonic has a buffer of 8 KiB for each direction of a stream.
const STREAM_BUFFERS: usize = 16 << 10;

pub fn routes(health: &Arc<Health>) -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(HealthServer::new(HealthService(health.clone())).max_decoding_message_size(MAX_MESSAGE))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE))
        .prepare())
}

/// A stream that is still open when its connection is `closing` ends with UNAVAILABLE, so that its client moves on.
pub async fn serve(
    routes: &Routes,
    peer: &Peer,
    closing: &CancellationToken,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Unsent>,
) {
    let _busy = peer.activity.begin();
    let _reservation = peer.requests.reserve(size_in_memory(request.headers()) + STREAM_BUFFERS);
    let evicted = select! {
        biased;
        () = peer.requests.evicted() => true,
        () = answer(routes, peer, closing, request, &mut respond) => false,
    };
    if evicted {
        // If the answer has begun this fails, and the stream is reset.
        let _ = respond.send_response(Status::from(Rejection::Evicted).into_http(), true);
    }
}

async fn answer(
    routes: &Routes,
    peer: &Peer,
    closing: &CancellationToken,
    request: http::Request<RecvStream>,
    respond: &mut SendResponse<Unsent>,
) {
    let response = routes.clone().oneshot(request.map(Incoming));
    let Ok(Ok(response)) = timeout(PEER_TIMEOUT, response).await else { return };
    // An error means that the caller has gone.
    let _ = if http_body::Body::is_end_stream(response.body()) {
        stream::send(response, respond, &peer.answers).await
    } else {
        let farewell = streams::once(async {
            closing.cancelled().await;
            let (head, ()) = Status::unavailable("the connection is closing").into_http().into_parts();
            Ok(Frame::trailers(head.headers))
        });
        let body_first = |(): &mut ()| streams::PollNext::Left;
        let frames = |body| StreamBody::new(streams::select_with_strategy(BodyStream::new(body), farewell, body_first));
        stream::send(response.map(frames), respond, &peer.answers).await
    };
}

struct HealthService(Arc<Health>);

fn status(health: &Health, service: &str) -> ServingStatus {
    match health.problem() {
        _ if !HEALTH_NAMES.contains(&service) => ServingStatus::ServiceUnknown,
        Some(_) => ServingStatus::NotServing,
        None => ServingStatus::Serving,
    }
}

#[async_trait::async_trait]
impl health_server::Health for HealthService {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        match status(&self.0, &request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("unknown service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let start = (self.0.clone(), request.into_inner().service, None);
        let changes = streams::unfold(start, |(health, service, last)| async move {
            loop {
                let now = status(&health, &service);
                if last != Some(now) {
                    return Some((Ok(HealthCheckResponse { status: now.into() }), (health, service, Some(now))));
                }
                tokio::time::sleep(WATCH_EVERY).await;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
