//! The commands' side of the admin API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::{Method, Request, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct ErrorBody {
    error: String,
}

pub struct Client {
    agent: ureq::Agent,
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
        // Neither a proxy from the environment nor the target of a redirect should see the token.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        ensure!(token.as_ref().is_none_or(|token| token.is_ascii()), "the token has a character that is not ASCII");
        Ok(Self { agent: config.timeout_global(Some(TIMEOUT)).build().new_agent(), server: url, token })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.send(Method::GET, path, query)
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.send(Method::DELETE, path, query)
    }

    fn send<T: DeserializeOwned>(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<T> {
        let mut url = self.server.clone();
        url.set_path(&format!("{}{path}", self.server.path().trim_end_matches('/')));
        url.query_pairs_mut().clear().extend_pairs(query);
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let server = self.server.origin().ascii_serialization();
        let response = self.agent.run(request.body(()).context("cannot write the request")?);
        let mut response = response.with_context(|| format!("no admin port (DEBUG_PORT) answers at {server}"))?;

        let status = response.status();
        let stranger = || format!("{server} answered {status}, but not as Sluicegate's admin port (DEBUG_PORT) does");
        if status.is_success() {
            return response.body_mut().read_json().with_context(stranger);
        }
        Err(match response.body_mut().read_json() {
            Ok(ErrorBody { .. }) if status == StatusCode::UNAUTHORIZED && self.token.is_none() => {
                anyhow!("the server wants its token: set ADMIN_TOKEN")
            }
            Ok(ErrorBody { error }) => anyhow!(error),
            Err(_) => anyhow!(stranger()),
        })
    }
}
