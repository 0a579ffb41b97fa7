//! The commands' side of the admin API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::{client::legacy, rt::TokioExecutor};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use url::Url;

/// A look-up by fingerprint walks the whole store.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 16 << 20;

#[derive(Deserialize)]
struct ErrorBody {
    error: String,
}

pub struct Client {
    server: Url,
    token: Option<String>,
}

impl Client {
    /// Where a server's admin port is by default.
    pub const DEFAULT_SERVER: &str = "127.0.0.1:6070";

    /// `server` is `HOST:PORT` or an `http://` URL.
    pub fn new(server: &str, token: Option<String>) -> Result<Self> {
        let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let url = Url::parse(&url).with_context(|| format!("{server:?} is neither HOST:PORT nor a URL"))?;
        ensure!(url.scheme() == "http", "the admin port speaks http, not {}", url.scheme());
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        ensure!(token.as_ref().is_none_or(|token| token.is_ascii()), "the token has a character that is not ASCII");
        Ok(Self { server: url, token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.send(Method::GET, path, query).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.send(Method::DELETE, path, query).await
    }

    pub async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.exchange(method, path, query, None).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.exchange(Method::POST, path, &[], Some(serde_json::to_vec(body)?)).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        json: Option<Vec<u8>>,
    ) -> Result<T> {
        let mut url = self.server.clone();
        url.set_path(&format!("{}{path}", self.server.path().trim_end_matches('/')));
        url.query_pairs_mut().clear().extend_pairs(query);
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        if json.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let server = self.server.origin().ascii_serialization();
        let request =
            request.body(Full::<Bytes>::from(json.unwrap_or_default())).context("cannot write the request")?;
        let exchange = async {
            let response = legacy::Client::builder(TokioExecutor::new()).build_http().request(request).await;
            let response = response.with_context(|| format!("no admin port (DEBUG_PORT) answers at {server}"))?;
            let (status, body) = (response.status(), Limited::new(response.into_body(), MAX_ANSWER).collect().await);
            anyhow::Ok((status, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        let (status, body) = timeout(TIMEOUT, exchange).await.with_context(|| format!("{server} did not answer"))??;
        let stranger = || format!("{server} answered {status}, but not as Sluicegate's admin port (DEBUG_PORT) does");
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(stranger);
        }
        Err(match serde_json::from_slice(&body) {
            Ok(ErrorBody { .. }) if status == StatusCode::UNAUTHORIZED && self.token.is_none() => {
                anyhow!("the server wants its token: set ADMIN_TOKEN")
            }
            Ok(ErrorBody { error }) => anyhow!(error),
            Err(_) => anyhow!(stranger()),
        })
    }
}
