//! `POST /json` over HTTP/1.1, where the status is the verdict.

use std::{borrow::Cow, rc::Rc};

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes, BytesMut};
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Serialize;

use super::target::{Socket, Target, redial};
use crate::proto::rls::RateLimitRequest;

const MAX_ANSWER: usize = 4 << 20;

pub struct Json {
    sender: SendRequest<Full<Bytes>>,
    target: Rc<Target>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    domain: Cow<'a, str>,
    descriptors: Vec<Descriptor<'a>>,
    hits_addend: u32,
}

#[derive(Serialize)]
struct Descriptor<'a> {
    entries: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    key: Cow<'a, str>,
    value: Cow<'a, str>,
}

impl Json {
    pub async fn connect(target: Rc<Target>) -> Result<Self> {
        Ok(Self { sender: target.connect(handshake).await?, target })
    }

    pub fn encode(request: &RateLimitRequest, buffer: &mut BytesMut) -> Bytes {
        let text = String::from_utf8_lossy;
        let descriptors = request.descriptors.iter().map(|descriptor| Descriptor {
            entries: descriptor.entries.iter().map(|it| Entry { key: text(&it.key), value: text(&it.value) }).collect(),
        });
        let body = Body {
            domain: text(&request.domain),
            descriptors: descriptors.collect(),
            hits_addend: request.hits_addend,
        };
        serde_json::to_writer(buffer.writer(), &body).expect("the buffer grows");
        buffer.split().freeze()
    }

    pub async fn is_refused(&mut self, body: Bytes) -> Result<bool> {
        if self.sender.ready().await.is_err() {
            self.sender = Box::pin(redial(self.target.connect(handshake))).await?;
        }
        let request = Request::post("/json")
            .header(header::HOST, self.target.authority.as_str())
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let response = self.sender.send_request(request.body(Full::new(body))?).await;
        let (head, answer) = response.context("no answer in HTTP/1.1 (is this the HTTP port?)")?.into_parts();
        let answer = Limited::new(answer, MAX_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
        match head.status {
            StatusCode::OK => Ok(false),
            StatusCode::TOO_MANY_REQUESTS => Ok(true),
            status => bail!("HTTP status {status}: {:.200}", String::from_utf8_lossy(&answer.to_bytes()).trim()),
        }
    }
}

async fn handshake(socket: Box<dyn Socket>) -> Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
