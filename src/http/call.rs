//! One call to a service: its deadline, retries, rate limits, redirects and the size of its answer.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::api::{names, text::cut};

const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 5;
const MAX_BODY: usize = 32 << 20;
const MAX_ERROR_BODY: usize = 64 << 10;
/// A longer rate limit is reported, not slept through.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No complete answer came. A write may still have been carried out.
    #[error("{0}")]
    Unreachable(String),
    #[error("{status}: {}", cut(body.trim(), 300))]
    Status { status: StatusCode, body: String },
    #[error("rate limited until {0:.0}")]
    Limited(Timestamp),
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the answer makes no sense: {0}")]
    Malformed(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { status, .. } = self { Some(status.as_u16()) } else { None }
    }

    /// The innermost cause says most, and holds no address, whose query could be a secret.
    fn unreachable(error: reqwest::Error) -> Self {
        Self::Unreachable(anyhow::Error::from(error.without_url()).root_cause().to_string())
    }
}

/// Connections, and what is known of each credential's rate limit.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    paused: Arc<Mutex<HashMap<String, Timestamp>>>,
}

impl From<reqwest::Client> for Client {
    fn from(http: reqwest::Client) -> Self {
        Self { http, paused: Arc::default() }
    }
}

impl Client {
    /// Redirects are followed here and not by reqwest, which would turn a POST into a GET that seems to succeed.
    pub fn new(builder: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        builder.redirect(reqwest::redirect::Policy::none()).build().map(Self::from)
    }

    pub fn service(&self, base: Url) -> Service {
        let account = base.origin().ascii_serialization();
        Service { client: self.clone(), base, credentials: HeaderMap::new(), account }
    }
}

/// An API under one address. Its credentials go to that origin and to no other.
#[derive(Clone)]
pub struct Service {
    client: Client,
    base: Url,
    credentials: HeaderMap,
    /// Names whom a rate limit applies to.
    account: String,
}

impl Service {
    pub fn with_credential(mut self, name: HeaderName, value: &str) -> Result<Self, header::InvalidHeaderValue> {
        self.account = names::digest([self.account.as_str(), value], 32);
        let mut value = HeaderValue::from_str(value)?;
        value.set_sensitive(true);
        self.credentials.insert(name, value);
        Ok(self)
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// `path` is relative to the base, and already escaped.
    pub fn get(&self, path: &str) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub fn call(&self, method: Method, path: &str) -> Call<'_> {
        Call {
            service: self,
            repeatable: method != Method::POST,
            method,
            path: path.into(),
            body: None,
            deadline: Duration::from_secs(30),
            limit: MAX_BODY,
            keep_end: false,
        }
    }
}

#[derive(Clone)]
#[must_use]
pub struct Call<'a> {
    service: &'a Service,
    method: Method,
    pub(super) path: String,
    body: Option<serde_json::Value>,
    repeatable: bool,
    deadline: Duration,
    limit: usize,
    keep_end: bool,
}

impl Call<'_> {
    pub fn body(self, body: impl Serialize) -> Self {
        Self { body: Some(serde_json::json!(body)), ..self }
    }

    /// Says that this POST does no harm if it is carried out twice.
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    /// How long the call may take, with all its attempts.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Refuses a longer answer.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Keeps only the last `limit` bytes of the answer.
    pub fn end(self, limit: usize) -> Self {
        Self { limit, keep_end: true, ..self }
    }

    pub async fn bytes(self) -> Result<Vec<u8>, Error> {
        Ok(self.answer().await?.1)
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        parse(&self.bytes().await?)
    }

    /// `None` if there is no such thing.
    pub async fn optional<T: DeserializeOwned>(self) -> Result<Option<T>, Error> {
        match self.json().await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(super) async fn answer(&self) -> Result<(HeaderMap, Vec<u8>), Error> {
        let late = || Error::Unreachable(format!("no answer within {:?}", self.deadline));
        tokio::time::timeout(self.deadline, self.attempts()).await.map_err(|_| late())?
    }

    async fn attempts(&self) -> Result<(HeaderMap, Vec<u8>), Error> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            self.await_rate_limit().await?;
            let error = match self.attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            // A call that was turned away for its rate was not carried out, so even a POST can be made again.
            let failed = matches!(error, Error::Unreachable(_)) || matches!(error.code(), Some(408 | 500 | 502..=504));
            if attempt == ATTEMPTS || !(matches!(error, Error::Limited(_)) || (failed && self.repeatable)) {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(50..100) << attempt)).await;
        }
    }

    async fn await_rate_limit(&self) -> Result<(), Error> {
        let now = Timestamp::now();
        let until = {
            let mut paused = self.service.client.paused.lock();
            paused.retain(|_, until| *until > now);
            paused.get(&self.service.account).copied()
        };
        match until {
            Some(until) if until.duration_since(now) > LONGEST_WAIT => return Err(Error::Limited(until)),
            Some(until) => tokio::time::sleep(until.duration_since(now).unsigned_abs()).await,
            None => {}
        }
        Ok(())
    }

    async fn attempt(&self) -> Result<(HeaderMap, Vec<u8>), Error> {
        let response = self.follow().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok((headers, read(response, self.limit, self.keep_end).await?));
        }
        if let Some(until) = limited_until(status, &headers, Timestamp::now()) {
            self.service.client.paused.lock().insert(self.service.account.clone(), until);
            return Err(Error::Limited(until));
        }
        let body = read(response, MAX_ERROR_BODY, false).await.unwrap_or_default();
        let mut body = String::from_utf8_lossy(&body).into_owned();
        // Some servers repeat the credential that they refuse, and these words end up in a status.
        for value in self.service.credentials.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next()) {
            body = body.replace(value, "…");
        }
        Err(Error::Status { status, body })
    }

    async fn follow(&self) -> Result<reqwest::Response, Error> {
        let Service { client, base, credentials, .. } = self.service;
        let join = |url: &Url, path: &str| url.join(path).map_err(|error| Error::Malformed(error.to_string()));
        let mut url = join(base, &self.path)?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = client.http.request(self.method.clone(), url.clone());
            if url.origin() == base.origin() {
                request = request.headers(credentials.clone());
            } else if self.method != Method::GET {
                return Err(Error::Malformed(format!("it redirects to {}", url.origin().ascii_serialization())));
            }
            if let Some(body) = &self.body {
                request = request.json(body);
            }
            // Gitea stops halfway through a write whose caller hangs up, so a request outlives a caller that is dropped.
            let sent = tokio::spawn(request.timeout(self.deadline).send()).await;
            let response = sent.map_err(|error| Error::Unreachable(error.to_string()))?.map_err(Error::unreachable)?;
            let moved = matches!(response.status().as_u16(), 301 | 307 | 308)
                || (response.status().is_redirection() && self.method == Method::GET);
            match text(response.headers(), "location") {
                Some(location) if moved => url = join(&url, location)?,
                _ => return Ok(response),
            }
        }
        Err(Error::Malformed("it redirects without end".into()))
    }
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::Malformed(cut(&error.to_string(), 200).into()))
}

async fn read(mut response: reqwest::Response, limit: usize, keep_end: bool) -> Result<Vec<u8>, Error> {
    if !keep_end && response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(Error::TooLarge(limit));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            if !keep_end {
                return Err(Error::TooLarge(limit));
            }
            body.drain(..body.len() - limit);
        }
    }
    Ok(body)
}

/// When to come back, if this refusal is about the rate of calls. At most an hour from now.
fn limited_until(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Timestamp> {
    let after = |seconds: u32| now.checked_add(SignedDuration::from_secs(seconds.into())).ok();
    let asked = text(headers, "retry-after").and_then(|value| match value.parse() {
        Ok(seconds) => after(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.try_into().ok(),
    });
    let reset = text(headers, "x-ratelimit-reset")
        .filter(|_| text(headers, "x-ratelimit-remaining") == Some("0"))
        .and_then(|value| Timestamp::from_second(value.parse().ok()?).ok());
    let until = match status.as_u16() {
        429 => asked.or(reset).or_else(|| after(2)),
        403 => asked.or(reset),
        503 => asked,
        _ => None,
    };
    until.min(after(3600))
}
