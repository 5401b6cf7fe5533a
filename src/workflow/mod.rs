//! The pure decision: from a ticket, its runs, what was observed and the time, what to do next.

pub mod markdown;
mod observed;
pub mod paths;
pub mod skills;
pub mod templates;

pub use observed::*;

use crate::api::{Project, RepositoryCommit, Ticket};

/// The commit to merge now, if a fresh reading still allows it.
pub fn merge_due(
    _project: &Project,
    _ticket: &Ticket,
    _observed: &Observed,
    _now: jiff::Timestamp,
) -> Option<RepositoryCommit> {
    None
}
