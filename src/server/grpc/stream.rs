//! An h2 stream's two directions, as the bodies that tonic takes and gives.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, server::SendResponse};
use http_body::{Body, Frame};
use tonic::Status;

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
    let stream = respond.send_response(http::Response::from_parts(head, ()), only_status)?;
    if only_status { Ok(()) } else { send_body(stream, pin!(body), answers).await }
}

/// As [`send`], once the response's headers have been sent.
pub async fn send_body<B>(
    mut stream: SendStream<Unsent>,
    mut body: Pin<&mut B>,
    answers: &Rc<Account>,
) -> Result<(), h2::Error>
where
    B: Body<Data = Bytes>,
{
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

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.status().grpc, rejection.to_string())
    }
}
