//! `ShouldRateLimit` straight on h2, which costs a fraction of what a general gRPC client does.

use std::{cell::RefCell, future::poll_fn, rc::Rc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use http::{Request, StatusCode};
use prost::Message;
use tokio::sync::Mutex;

use super::target::{Socket, Target, redial};
use crate::{framing::Frame, proto::SHOULD_RATE_LIMIT};

/// The flow-control window of a stream, and so the longest answer.
const MAX_ANSWER: u32 = 4 << 20;

/// One caller on a connection. Clones share the connection, and its successors.
#[derive(Clone)]
pub struct Grpc {
    sender: SendRequest<Bytes>,
    line: Rc<Line>,
}

struct Line {
    target: Target,
    head: Request<()>,
    newest: RefCell<SendRequest<Bytes>>,
    dialing: Mutex<()>,
}

impl Grpc {
    pub async fn connect(target: &Target) -> Result<Self> {
        let sender = target.connect(handshake).await?;
        let newest = RefCell::new(sender.clone());
        let line = Line { target: target.clone(), head: head(target)?, newest, dialing: Mutex::new(()) };
        Ok(Self { sender, line: Rc::new(line) })
    }

    pub async fn call<Answer: Message + Default>(&mut self, body: Bytes) -> Result<Answer> {
        let response = match self.send(body.clone()).await?.await {
            // The server is replacing the connection, and vouches that it has not looked at this call.
            Err(error) if was_not_processed(&error) => self.send(body).await?.await,
            response => response,
        };
        let (head, mut stream) = response?.into_parts();
        ensure!(head.status == StatusCode::OK, "HTTP status {}, which no gRPC server sends", head.status);
        let mut message = Bytes::new();
        while let Some(chunk) = stream.data().await {
            message = if message.is_empty() { chunk? } else { [message, chunk?].concat().into() };
        }
        let trailers = stream.trailers().await?.unwrap_or(head.headers);
        if trailers.get("grpc-status").is_none_or(|status| status != "0") {
            let status = tonic::Status::from_header_map(&trailers).context("the answer has no gRPC status")?;
            bail!("{:?}: {}", status.code(), status.message());
        }
        let frame = Frame::read(&message).filter(|frame| frame.flag == 0);
        Ok(Answer::decode(frame.context("the answer is empty or compressed")?.rest)?)
    }

    async fn send(&mut self, body: Bytes) -> Result<ResponseFuture> {
        if !is_open(&mut self.sender).await {
            self.sender = Box::pin(self.line.reopen()).await?;
        }
        let (response, mut stream) = self.sender.send_request(self.line.head.clone(), false)?;
        // If the stream has already ended, the response says why.
        let _ = stream.send_data(body, true);
        Ok(response)
    }
}

impl Line {
    /// The first caller to find the connection closed opens the next one for all.
    async fn reopen(&self) -> Result<SendRequest<Bytes>> {
        redial(async {
            let _dialing = self.dialing.lock().await;
            let mut sender = self.newest.borrow().clone();
            if !is_open(&mut sender).await {
                sender = self.target.connect(handshake).await?;
                self.newest.replace(sender.clone());
            }
            Ok(sender)
        })
        .await
    }
}

async fn is_open(sender: &mut SendRequest<Bytes>) -> bool {
    poll_fn(|cx| sender.poll_ready(cx)).await.is_ok()
}

fn was_not_processed(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

async fn handshake(socket: Box<dyn Socket>) -> Result<SendRequest<Bytes>> {
    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).initial_window_size(MAX_ANSWER).initial_connection_window_size(1 << 30);
    let greeting = async {
        let (sender, mut connection) = builder.handshake(socket).await?;
        let mut pings = connection.ping_pong().expect("it is taken once");
        let running = tokio::spawn(connection);
        // A pong shows that the peer speaks HTTP/2 and accepts our certificate, and comes after its settings.
        if let Err(error) = pings.ping(h2::Ping::opaque()).await {
            running.await??;
            bail!(error);
        }
        Ok(sender)
    };
    greeting
        .await
        .context("it does not answer in HTTP/2 (is this the gRPC port, and does it want TLS or a certificate?)")
}

/// The headers that Envoy sends, so that the server does the work that it would do for Envoy.
fn head(target: &Target) -> Result<Request<()>> {
    let scheme = if target.tls.is_some() { "https" } else { "http" };
    // The protocol allows eight digits.
    let millis = target.timeout.clamp(Duration::from_millis(1), Duration::from_millis(99_999_999)).as_millis();
    let request = Request::post(format!("{scheme}://{}{SHOULD_RATE_LIMIT}", target.authority))
        .header("te", http::HeaderValue::from_static("trailers"))
        .header("grpc-timeout", format!("{millis}m"))
        .header("content-type", http::HeaderValue::from_static("application/grpc"))
        .header("x-envoy-internal", http::HeaderValue::from_static("true"))
        .header("x-forwarded-for", http::HeaderValue::from_static("127.0.0.1"))
        .header("x-envoy-expected-rq-timeout-ms", millis.to_string());
    Ok(request.body(())?)
}
