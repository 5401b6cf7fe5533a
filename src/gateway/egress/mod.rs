//! The allow-list proxy.

mod relay;
pub mod rules;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use axum::{extract::Request, response::Response};
use http::{Method, StatusCode};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::rules::Destination;
use super::state::{Caller, Gateway, Refusal};
use crate::{api::settings::EgressSettings, cluster::namespace_of};

const MAX_CONNECTIONS_PER_POD: usize = 256;

/// Serves a `CONNECT`, or a request for an absolute address.
pub async fn proxy(gateway: Arc<Gateway>, caller: Caller, request: Request) -> Result<Response, Refusal> {
    let project = &caller.project.spec;
    let environment = caller
        .live_run(&gateway)
        .and_then(|run| project.environment(run.spec.environment.as_deref()?))
        .and_then(|environment| Destination::of(&environment.url.parse().ok()?));
    let mut allowed = project.egress.allow.clone();
    allowed.extend(environment.map(|destination| destination.to_string()));
    serve(&gateway.settings.egress, &allowed, &caller.pod_uid, request).await.inspect_err(|Refusal(status, reason)| {
        let (namespace, ticket) = (namespace_of(&*caller.ticket), caller.ticket.name_any());
        tracing::warn!(namespace, ticket, slot = %caller.slot, %status, "egress refused: {reason}");
    })
}

async fn serve(
    settings: &EgressSettings,
    also_allowed: &[String],
    pod: &str,
    request: Request,
) -> Result<Response, Refusal> {
    let destination = destination_of(&request).ok_or_else(|| {
        Refusal(StatusCode::BAD_REQUEST, "The proxy takes CONNECT host:port, or an http:// address.".into())
    })?;
    let reach = rules::reach(settings.allow.iter().chain(also_allowed), &destination)
        .ok_or_else(|| forbidden(&destination, "is not on the allow-list"))?;
    let place = place_for(pod)?;
    let link = relay::Link::open(&destination, reach, outbound_proxy(settings, &destination), place).await?;
    if request.method() == Method::CONNECT { link.tunnel(request).await } else { link.forward(request).await }
}

fn destination_of(request: &Request) -> Option<Destination> {
    let uri = request.uri();
    let port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some("http") => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    // An outbound proxy must not be able to read the name as another one.
    let is_plain = |host: &&str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte));
    Some(Destination::new(uri.host().filter(is_plain)?, port))
}

fn forbidden(destination: &Destination, why: &str) -> Refusal {
    let entry = if matches!(destination.port, 80 | 443) { destination.host.clone() } else { destination.to_string() };
    let fix = format!("To allow it, add {entry} to the Project's spec.egress.allow");
    Refusal(StatusCode::FORBIDDEN, format!("{destination} {why}. {fix}."))
}

/// The installation's outbound proxy, unless `destination` bypasses it.
pub(super) fn outbound_proxy(settings: &EgressSettings, destination: &Destination) -> Option<Intercept> {
    let matcher = Matcher::builder().all(settings.proxy.clone()?).no(settings.no_proxy.clone().unwrap_or_default());
    matcher.build_lossy().intercept(&format!("http://{destination}").parse().ok()?)
}

/// One of the pod's limited connections.
fn place_for(pod: &str) -> Result<OwnedSemaphorePermit, Refusal> {
    static PODS: LazyLock<Mutex<HashMap<String, Weak<Semaphore>>>> = LazyLock::new(Mutex::default);
    let mut pods = PODS.lock();
    let places = pods.get(pod).and_then(Weak::upgrade).unwrap_or_else(|| {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_POD));
        pods.retain(|_, places| places.strong_count() > 0);
        pods.insert(pod.to_owned(), Arc::downgrade(&places));
        places
    });
    places.try_acquire_owned().map_err(|_| {
        let reason = format!("This pod has {MAX_CONNECTIONS_PER_POD} connections open through the proxy. Close some.");
        Refusal(StatusCode::TOO_MANY_REQUESTS, reason)
    })
}
