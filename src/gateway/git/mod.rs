//! Git for pods, served from mirrors, and what those mirrors know.

use std::{path::PathBuf, sync::Arc};

use axum::Router;

use super::state::Gateway;
use crate::{
    api::{BranchStatus, CommitSha, Problem, Project},
    protocol::{File, SurveyedTicket},
};

pub struct Mirrors;

impl Mirrors {
    pub fn new(_root: PathBuf) -> Self {
        Self
    }
}

/// `/git/…`
pub fn pod_routes() -> Router<Arc<Gateway>> {
    Router::new()
}

/// `/operator/survey` and `/operator/ancestry`
pub fn operator_routes() -> Router<Arc<Gateway>> {
    Router::new()
}

/// The ticket's branches as the mirrors hold them, with no call to the code host unless a mirror is missing.
/// Every push that was acknowledged is in it.
pub async fn branches(
    _gateway: &Gateway,
    _project: &Project,
    _ticket: &SurveyedTicket,
) -> Result<Vec<BranchStatus>, Problem> {
    Err(Problem::new("Unwritten", "unwritten"))
}

/// The regular files at or under `paths` in a commit, by their path from the repository's root.
pub async fn files(
    _gateway: &Gateway,
    _project: &Project,
    _repository: &str,
    _commit: &CommitSha,
    _paths: &[String],
) -> Result<Arc<Vec<File>>, Problem> {
    Err(Problem::new("Unwritten", "unwritten"))
}
