//! HTTP requests, and Prometheus's text format.

use http::HeaderMap;

use super::PATIENCE;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// Any status is a reply; only a failed exchange is an error.
pub async fn get(url: &str, headers: &[(&str, &str)]) -> Result<Reply, ureq::Error> {
    send(http::Request::get(url), headers, ()).await
}

pub async fn post(url: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Result<Reply, ureq::Error> {
    send(http::Request::post(url), headers, body.into()).await
}

pub async fn delete(url: &str, headers: &[(&str, &str)]) -> Result<Reply, ureq::Error> {
    send(http::Request::delete(url), headers, ()).await
}

async fn send(
    request: http::request::Builder,
    headers: &[(&str, &str)],
    body: impl ureq::AsSendBody + Send + 'static,
) -> Result<Reply, ureq::Error> {
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value)).body(body)?;
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
    let agent = config.build().new_agent();
    let exchange = move || {
        let (head, mut body) = agent.run(request)?.into_parts();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string()? })
    };
    tokio::task::spawn_blocking(exchange).await.unwrap()
}

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series called `name` that have all of `labels`, or 0 if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.series(name, labels).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The lines of the series called `name` that have all of `labels`.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> impl Iterator<Item = &str> {
        self.0.lines().filter(move |line| {
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|c| line.contains(&format!("{c}{key}=\"{value}\"")))
            };
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(has)
        })
    }
}
