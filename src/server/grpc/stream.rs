//! An h2 stream's two directions: a request's body, and the sending of a response.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use http::{HeaderValue, header::CONTENT_TYPE};
use http_body::{Body, Frame};
use tonic::{Status, metadata::GRPC_CONTENT_TYPE};

use crate::server::{
    buffers::{Account, Unsent},
    request::Rejection,
};

pub struct Incoming(pub RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.0.poll_data(cx)?) else { return Poll::Ready(None) };
        self.0.flow_control().release_capacity(data.len())?;
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

/// Sends a response to its end. An error means that the caller has gone.
pub async fn send<B>(
    response: http::Response<B>,
    respond: &mut SendResponse<Unsent>,
    answers: &Rc<Account>,
) -> Result<(), h2::Error>
where
    B: Body<Data = Bytes>,
{
    let (head, body) = response.into_parts();
    let only_status = body.is_end_stream();
    let mut stream = respond.send_response(http::Response::from_parts(head, ()), only_status)?;
    if only_status {
        return Ok(());
    }
    let mut body = pin!(body);
    loop {
        let frame = poll_fn(|cx| match body.as_mut().poll_frame(cx) {
            Poll::Ready(frame) => Poll::Ready(frame.and_then(Result::ok)),
            Poll::Pending => stream.poll_reset(cx).map(|_| None),
        });
        match frame.await.ok_or(Reason::CANCEL)?.into_data() {
            Ok(data) => stream.send_data(answers.unsent(data), false)?,
            Err(frame) => return stream.send_trailers(frame.into_trailers().unwrap_or_default()),
        }
    }
}

/// As [`send`], for a call that succeeded and whose whole body is at hand.
pub fn send_unary(body: Unsent, respond: &mut SendResponse<Unsent>) -> Result<(), h2::Error> {
    let (mut head, mut trailers) = (http::Response::new(()), http::HeaderMap::new());
    head.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(body, false)?;
    stream.send_trailers(trailers)
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.status().grpc, rejection.to_string())
    }
}
