//! Passes a visitor's requests to the app in the ticket's pod.

use std::net::{IpAddr, SocketAddr};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, HOST, LOCATION, ORIGIN},
};
use hyper::upgrade::OnUpgrade;
use url::{Host, Position, Url};

use super::{
    access::{Attempt, Door, SIGN_IN},
    cookies, is_https, label, page,
};
use crate::{
    api::{PreviewState, Ticket},
    gateway::{listener::header, state::Gateway},
    http::hop::{drop_hop_by_hop, splice},
    protocol::{APP_KEY_HEADER, APP_PORT},
};

pub async fn answer(gateway: &Gateway, id: &str, mut request: Request, peer: SocketAddr) -> Response {
    let ticket = gateway.ticket_with_id(id);
    let door = Door::preview(ticket.clone());
    if request.uri().path() == SIGN_IN {
        return door.sign_in(gateway, &Attempt::read(request).await).await;
    }
    let project = ticket.as_ref().and_then(|ticket| gateway.project_of(ticket));
    let preview = project.as_ref().and_then(|project| project.spec.preview.as_ref());
    let (signed_in, public) = (door.admits(gateway, request.headers()), preview.is_some_and(|preview| preview.public));
    if !signed_in && !public {
        return page::stranger(request.uri());
    }
    // To a browser all previews are one site, so SameSite would let one of them use a visitor's cookie for another.
    let origin =
        header(request.headers(), ORIGIN).and_then(|origin| label(&gateway.settings, origin.split_once("://")?.1));
    if request.method() == Method::CONNECT || (!public && origin.is_some_and(|origin| origin != id)) {
        return (StatusCode::FORBIDDEN, "a preview takes no requests from another preview, and is no proxy")
            .into_response();
    }
    let Some(ticket) = ticket.filter(|_| preview.is_some()) else { return page::not_found() };
    let (address, pod_uid) = match app_of(&ticket) {
        Ok(app) => app,
        // The detail can hold the app's log, which is not public.
        Err((title, detail)) => return page::unavailable(title, detail.filter(|_| signed_in)),
    };
    if door.has_bearer(gateway, request.headers()) {
        request.headers_mut().remove(AUTHORIZATION);
    }
    forward(gateway, address, pod_uid, request, peer).await.unwrap_or_else(|error| {
        tracing::debug!(id, "the preview did not answer: {error:#}");
        page::unavailable("The app does not answer", None)
    })
}

/// The app's address and its pod's UID, or else a title and a detail that say why there is none.
fn app_of(ticket: &Ticket) -> Result<(SocketAddr, &str), (&'static str, Option<&str>)> {
    const STARTING: &str = "The app is starting";
    let status = ticket.status.as_ref().ok_or((STARTING, None))?;
    let pod = status.pod.as_ref().ok_or(("The app is not running", Some(status.message.as_str())))?;
    let app = status.preview.as_ref().filter(|app| app.pod_uid == pod.uid).ok_or((STARTING, None))?;
    match (app.state, pod.ip.as_ref().and_then(|ip| ip.parse::<IpAddr>().ok())) {
        (PreviewState::Ready, Some(ip)) => Ok(((ip, APP_PORT).into(), &pod.uid)),
        (PreviewState::Failed, _) => Err(("The app failed", app.message.as_deref())),
        _ => Err((STARTING, app.message.as_deref())),
    }
}

async fn forward(
    gateway: &Gateway,
    app: SocketAddr,
    pod_uid: &str,
    mut request: Request,
    peer: SocketAddr,
) -> anyhow::Result<Response> {
    let visitor = request.extensions_mut().remove::<OnUpgrade>();
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    *request.uri_mut() = http::Uri::builder().scheme("http").authority(app.to_string()).path_and_query(path).build()?;
    *request.version_mut() = http::Version::HTTP_11;

    let headers = request.headers_mut();
    let host = header(headers, HOST).unwrap_or_default().to_owned();
    let scheme = if is_https(&gateway.settings) { "https" } else { "http" };
    let earlier = header(headers, "x-forwarded-for").map(|earlier| format!("{earlier}, ")).unwrap_or_default();
    drop_hop_by_hop(headers, visitor.is_some());
    cookies::strip_ours(headers);
    headers.remove("forwarded");
    headers.insert("x-forwarded-for", format!("{earlier}{}", peer.ip().to_canonical()).try_into()?);
    headers.insert("x-forwarded-host", host.as_str().try_into()?);
    headers.insert("x-forwarded-proto", HeaderValue::from_static(scheme));
    headers.insert(APP_KEY_HEADER, gateway.app_key(pod_uid).try_into()?);

    let mut response = gateway.people.apps.request(request).await?;
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(visitor) = visitor.filter(|_| switches) {
        tokio::spawn(splice(visitor, hyper::upgrade::on(&mut response)));
    }
    let headers = response.headers_mut();
    drop_hop_by_hop(headers, switches);
    cookies::confine(headers);
    // It would clear the cookies of the whole domain, ours and other previews' included.
    headers.remove("clear-site-data");
    if let Some(path) = header(headers, LOCATION).and_then(path_on_loopback) {
        headers.insert(LOCATION, format!("{scheme}://{host}{path}").try_into()?);
    }
    Ok(response.map(Body::new))
}

/// An app that believes it runs on a developer's machine sends visitors there.
fn path_on_loopback(location: &str) -> Option<String> {
    let url = Url::parse(location).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let is_loopback = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(ip) => ip.is_loopback() || ip.is_unspecified(),
        Host::Ipv6(ip) => ip.is_loopback() || ip.is_unspecified(),
    };
    is_loopback.then(|| url[Position::BeforePath..].into())
}
