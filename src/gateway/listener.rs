//! HTTP for both listeners: accepting connections, and reading headers and bodies.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
    serve::Listener,
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::AsHeaderName};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use super::state::Refusal;

/// Longer than clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_mins(2);

/// Gives every request to `answer`. A router would take a proxied address for one of its own paths.
pub async fn serve<A, F>(mut listener: TcpListener, answer: A)
where
    A: Fn(Request, SocketAddr) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    loop {
        let ((socket, peer), answer) = (Listener::accept(&mut listener).await, answer.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let response = answer(request.map(Body::new), peer);
            async { Ok::<_, Infallible>(response.await) }
        });
        tokio::spawn(async move {
            // It fails only for a socket that has already closed.
            let _ = socket.set_nodelay(true);
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE);
            if let Err(error) = http.serve_connection(TokioIo::new(socket), service).with_upgrades().await {
                tracing::debug!(%peer, %error, "a connection ended early");
            }
        });
    }
}

pub fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Reads a body of at most `limit` bytes. `what` names it in a refusal.
pub async fn read(body: Body, limit: usize, what: &str) -> Result<Bytes, Refusal> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} may have at most {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{what} did not arrive whole: {error}"))),
    }
}

pub async fn read_json<T: serde::de::DeserializeOwned>(body: Body, limit: usize, what: &str) -> Result<T, Refusal> {
    serde_json::from_slice(&read(body, limit, what).await?)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("{what} cannot be read: {error}")))
}
