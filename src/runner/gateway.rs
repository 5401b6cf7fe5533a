//! The runner's calls to the gateway.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum::body::Body;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::{
    io::AsyncBufReadExt,
    net::TcpStream,
    sync::{Notify, mpsc, watch},
    time::timeout,
};
use tokio_util::io::StreamReader;

use super::{log::print, relay, secrets::Secrets};
use crate::{
    api::{Slot, text::cut},
    protocol::{Assignment, HEARTBEAT, SLOT_HEADER, TOKEN_HEADER, VERSION, VERSION_HEADER},
};

/// The longest that one attempt at a call may take.
const CALL_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Gateway {
    authority: String,
    slot: Slot,
    token: PathBuf,
    secrets: Arc<Secrets>,
    client: relay::Client,
    /// Told of each new assignment stream, since the gateway behind it may know nothing of us.
    pub connected: Notify,
}

/// A status that is not a success, with the gateway's words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{words} ({status})")]
pub struct Refusal {
    pub status: StatusCode,
    pub words: String,
}

impl Refusal {
    pub fn new(status: StatusCode, body: &[u8]) -> Self {
        Self { status, words: cut(String::from_utf8_lossy(body).trim(), 4000).into() }
    }

    pub fn away(error: &anyhow::Error) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, words: format!("the gateway cannot be reached: {error:#}") }
    }

    /// A token that is refused now may be replaced by the kubelet.
    pub fn may_pass(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 401 | 408 | 429)
    }

    pub fn run_is_gone(&self) -> bool {
        matches!(self.status, StatusCode::CONFLICT | StatusCode::GONE)
    }
}

/// The pauses between attempts to reach the gateway.
pub struct Pauses(backon::ExponentialBackoff);

impl Pauses {
    pub fn up_to(seconds: u64) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).without_max_times();
        Self(pauses.with_max_delay(Duration::from_secs(seconds)).build())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}

impl Gateway {
    pub fn new(address: &url::Url, slot: Slot, token: PathBuf, secrets: Arc<Secrets>) -> anyhow::Result<Self> {
        let host =
            address.host_str().filter(|_| address.scheme() == "http").context("--gateway must be an http URL")?;
        let authority = format!("{host}:{}", address.port().unwrap_or(80));
        Ok(Self { authority, slot, token, secrets, client: relay::client(), connected: Notify::new() })
    }

    fn sign(&self, headers: &mut HeaderMap) -> anyhow::Result<()> {
        let token = std::fs::read_to_string(&self.token).with_context(|| format!("read {}", self.token.display()))?;
        self.secrets.add(&token);
        headers.insert(TOKEN_HEADER, HeaderValue::from_str(token.trim())?);
        headers.insert(SLOT_HEADER, HeaderValue::from_str(&self.slot.to_string())?);
        headers.insert(VERSION_HEADER, VERSION.into());
        Ok(())
    }

    /// Sends a request for one of the gateway's own paths, once.
    pub async fn send(&self, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        self.sign(request.headers_mut())?;
        relay::aim(&mut request, &self.authority)?;
        Ok(self.client.request(request).await?)
    }

    /// Sends a request that is addressed to another host, on a connection of its own.
    pub async fn send_through(&self, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        self.sign(request.headers_mut())?;
        let stream = timeout(relay::CONNECT_TIMEOUT, TcpStream::connect(&self.authority)).await??;
        stream.set_nodelay(true)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }

    /// Makes one attempt at a call under `/runner/`.
    pub async fn try_call(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, Refusal> {
        let exchange = async {
            let mut request = Request::builder().method(method).uri(format!("/runner/{path}"));
            if path == "preview" || path.split('/').skip(2).eq(["ending"]) {
                request = request.header(http::header::CONTENT_TYPE, "application/json");
            }
            let response = self.send(request.body(body.into())?).await?;
            anyhow::Ok((response.status(), axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await?))
        };
        match timeout(CALL_TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into())) {
            Ok((status, body)) if status.is_success() => Ok(body),
            Ok((status, body)) => Err(Refusal::new(status, &body)),
            Err(error) => Err(Refusal::away(&error)),
        }
    }

    /// Repeats a call until the gateway accepts it or refuses it for good.
    pub async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, Refusal> {
        let mut pauses = Pauses::up_to(1);
        loop {
            match self.try_call(method.clone(), path, body.clone()).await {
                Err(refusal) if refusal.may_pass() => pauses.wait().await,
                result => return result,
            }
        }
    }

    /// Follows the assignment stream for ever. Returns with the first assignment.
    pub async fn assignments(self: &Arc<Self>) -> anyhow::Result<watch::Receiver<Assignment>> {
        let (sender, mut stream) = mpsc::channel(1);
        tokio::spawn(self.clone().follow(sender));
        let (latest, receiver) = watch::channel(stream.recv().await.context("the assignments ended")?);
        tokio::spawn(async move {
            while let Some(assignment) = stream.recv().await {
                latest.send_replace(assignment);
            }
        });
        Ok(receiver)
    }

    async fn follow(self: Arc<Self>, sender: mpsc::Sender<Assignment>) {
        let (mut pauses, mut last) = (Pauses::up_to(1), String::new());
        loop {
            let mut heard = false;
            let Err(error) = self.listen(&sender, &mut heard).await;
            let error = self.secrets.scrub(&format!("Waiting for the gateway: {error:#}"));
            if heard {
                pauses = Pauses::up_to(1);
            }
            if heard || error != last {
                print(&error);
                last = error;
            }
            pauses.wait().await;
        }
    }

    async fn listen(
        &self,
        sender: &mpsc::Sender<Assignment>,
        heard: &mut bool,
    ) -> anyhow::Result<std::convert::Infallible> {
        let patience = HEARTBEAT * 5 / 2;
        let response = timeout(patience, self.send(Request::get("/runner/assignments").body(Body::empty())?)).await??;
        let (status, body) = (response.status(), Body::new(response.into_body()));
        if !status.is_success() {
            return Err(Refusal::new(status, &timeout(patience, axum::body::to_bytes(body, 1 << 20)).await??).into());
        }
        self.connected.notify_one();
        let mut lines = StreamReader::new(body.into_data_stream().map_err(io::Error::other)).lines();
        loop {
            let line = timeout(patience, lines.next_line()).await.context("its heartbeat stopped")??;
            let line = line.context("it closed the connection")?;
            if !line.trim().is_empty() {
                sender.send(serde_json::from_str(&line).context("its assignment cannot be read")?).await?;
                *heard = true;
            }
        }
    }
}
