//! The allow-list proxy.

use std::sync::Arc;

use axum::{extract::Request, response::Response};

use super::state::{Caller, Gateway, Refusal};

/// Serves a `CONNECT`, or a request for an absolute address.
pub async fn proxy(_gateway: Arc<Gateway>, _caller: Caller, _request: Request) -> Result<Response, Refusal> {
    Err(Refusal(http::StatusCode::FORBIDDEN, "unwritten".into()))
}
