//! The container's one way out: a listener on loopback that adds its identity and forwards to the gateway.
//!
//! The pod's containers share a network, so it serves only those who know this container's key.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody, to_bytes};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError};
use hyper::body::Incoming;
use tokio::{net::TcpListener, time::Instant};

use super::{
    Runner,
    gateway::{Pauses, Refusal},
    relay::{self, plain},
};
use crate::protocol::FAULT_HEADER;

/// How long a request waits for a gateway that is away.
const HOLD: Duration = Duration::from_mins(5);
const LARGEST_MODEL_REQUEST: usize = 64 << 20;
/// A larger body of another kind is streamed, and so is sent only once.
const LARGEST_HELD: u64 = 1 << 20;
const KEY_HEADERS: [&str; 4] = ["x-api-key", "x-goog-api-key", "authorization", "proxy-authorization"];

pub async fn serve(runner: Arc<Runner>, listener: TcpListener) {
    relay::serve(listener, move |request| handle(runner.clone(), request)).await;
}

async fn handle(runner: Arc<Runner>, mut request: Request<Body>) -> Response<Body> {
    let outward = request.method() == Method::CONNECT || request.uri().authority().is_some();
    // On a request to another host, the other headers are that host's.
    let names = if outward { &KEY_HEADERS[3..] } else { &KEY_HEADERS };
    let given: Vec<_> = names.iter().filter_map(|name| request.headers_mut().remove(*name)).collect();
    if !given.iter().filter_map(key_in).any(|key| relay::is_key(&key, &runner.key)) {
        let status = if outward { StatusCode::PROXY_AUTHENTICATION_REQUIRED } else { StatusCode::UNAUTHORIZED };
        let mut response = plain(status, "this listener serves only its own container, whose key is missing");
        response
            .headers_mut()
            .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"ticketpod\""));
        return response;
    }
    let path = request.uri().path().to_owned();
    let mut segments = path.split('/').skip(1);
    let result = match segments.next() {
        _ if outward => relay::pass(request, |request| runner.gateway.send_through(request)).await,
        Some("git") => git(&runner, request).await,
        Some("model") => model(&runner, segments.next().unwrap_or_default(), request).await,
        Some("mcp") => relay::pass(request, |request| hold(&runner, request)).await,
        _ => Ok(plain(StatusCode::NOT_FOUND, "this listener serves /git, /model and /mcp")),
    };
    result.unwrap_or_else(|error| {
        if error.root_cause().is::<LengthLimitError>() {
            plain(StatusCode::PAYLOAD_TOO_LARGE, format!("a request holds at most {} MB", LARGEST_MODEL_REQUEST >> 20))
        } else {
            plain(StatusCode::BAD_GATEWAY, Refusal::away(&error).words)
        }
    })
}

/// The key in a header: bare, as a bearer token, or as the password of basic authentication.
fn key_in(value: &HeaderValue) -> Option<Vec<u8>> {
    match value.to_str().ok()?.split_once(' ') {
        None => Some(value.as_bytes().into()),
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().into()),
        Some((_, pair)) => {
            BASE64_STANDARD.decode(pair.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
        }
    }
}

/// Sends a request, again and again while the gateway is away, if its body is small enough to keep.
async fn hold(runner: &Runner, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
    let is_model = request.uri().path().starts_with("/model/");
    if !is_model && request.body().size_hint().exact().is_none_or(|size| size > LARGEST_HELD) {
        return runner.gateway.send(request).await;
    }
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, LARGEST_MODEL_REQUEST).await?;
    head.headers.remove(header::TRANSFER_ENCODING);
    let (deadline, mut pauses) = (Instant::now() + HOLD, Pauses::up_to(2));
    loop {
        let result = runner.gateway.send(Request::from_parts(head.clone(), body.clone().into())).await;
        let answered = result.as_ref().is_ok_and(|response| {
            response.status() != StatusCode::SERVICE_UNAVAILABLE || response.headers().contains_key(FAULT_HEADER)
        });
        if answered || Instant::now() > deadline {
            return result;
        }
        runner.log.touch();
        pauses.wait().await;
    }
}

async fn git(runner: &Arc<Runner>, request: Request<Body>) -> anyhow::Result<Response<Body>> {
    let result = relay::pass(request, |request| hold(runner, request)).await;
    let response = result.inspect_err(|error| *runner.git_refusal.lock() = Some(Refusal::away(error)))?;
    if response.status().as_u16() < 400 {
        return Ok(as_life(runner, response));
    }
    let (head, body) = response.into_parts();
    let body = to_bytes(body, 1 << 20).await?;
    *runner.git_refusal.lock() = Some(Refusal::new(head.status, &body));
    Ok(Response::from_parts(head, body.into()))
}

async fn model(runner: &Arc<Runner>, run: &str, request: Request<Body>) -> anyhow::Result<Response<Body>> {
    runner.log.touch();
    let response = relay::pass(request, |request| hold(runner, request)).await?;
    let fault = response.headers().get(FAULT_HEADER).and_then(|value| BASE64_STANDARD.decode(value).ok());
    if let Some(fault) = fault.and_then(|json| serde_json::from_slice(&json).ok())
        && let Some(live) = runner.live.lock().as_ref().filter(|live| live.name == run)
    {
        live.fail(fault);
    }
    Ok(as_life(runner, response))
}

/// Counts each piece of the response as a sign of life.
fn as_life(runner: &Arc<Runner>, response: Response<Body>) -> Response<Body> {
    let runner = runner.clone();
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            runner.log.touch();
            frame
        }))
    })
}
