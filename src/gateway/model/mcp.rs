//! A role's remote MCP servers, reached with a token that stays here.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Path, State},
    response::Response,
};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, Method, StatusCode};

use super::{
    keys::Key,
    own_run,
    relay::{self, Rejection},
};
use crate::{
    api::TOKEN_KEY,
    gateway::state::{Caller, Gateway, Refusal},
};

pub async fn serve(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Extension<Caller>,
    Path((run, name)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let run = own_run(&gateway, &caller, &run)?;
    let role = run.spec.role;
    let mut servers = caller.project.spec.roles.get(role).into_iter().flat_map(|settings| &settings.mcp_servers);
    let (server, url) =
        servers.find_map(|server| Some((server, server.url.as_ref().filter(|_| server.name == name)?))).ok_or_else(
            || Refusal(StatusCode::NOT_FOUND, format!("spec.roles.{role}.mcpServers has no url by that name")),
        )?;
    let failed = |reason: String| Refusal(StatusCode::BAD_GATEWAY, format!("MCP server {name}: {reason}"));

    let mut request = gateway.http.request(method, url).headers(relay::outward(&headers)).body(body);
    let mut key = None;
    if let Some(secret) = &server.secret_ref {
        let read = gateway.models.keys.get(&gateway.client, &run, &secret.name, &[TOKEN_KEY]).await;
        request = request.bearer_auth(key.insert(read.map_err(|problem| failed(problem.message))?).expose());
    }
    let response = request.send().await.map_err(|error| failed(relay::cause(error)))?;
    match response.status().as_u16() {
        200..300 => Ok(relay::inward(response, |response| {
            Body::from_stream(response.bytes_stream().map_err(reqwest::Error::without_url))
        })),
        // Passed on, these would send the CLI into a sign-in that nobody can complete.
        401 | 403 => Err(failed(match key {
            Some(key) => format!("it refused the token in Secret {}. Put a valid one there.", key.secret),
            None => "it wants a token. Give it a secretRef.".into(),
        })),
        _ => Ok(Rejection::read(response).await.pass(key.as_deref().map(Key::expose))),
    }
}
