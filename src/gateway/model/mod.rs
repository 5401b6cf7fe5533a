//! The model proxy: it adds the key, counts the tokens and holds the budget.

use std::sync::Arc;

use axum::Router;

use super::state::Gateway;

#[derive(Default)]
pub struct Models {}

/// `/model/…` and `/mcp/…`
pub fn pod_routes() -> Router<Arc<Gateway>> {
    Router::new()
}
