//! Everything slow that a ticket needs from the tracker, the code host and the gateway, kept out of its reconcile.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::{
    api::{Problem, Project, RepositoryCommit, Settings, Ticket, settings::Keys},
    workflow::Observed,
};

/// What all liaisons share.
pub struct Outside;

impl Outside {
    pub fn new(_client: kube::Client, _settings: Arc<Settings>, _keys: &Keys) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }

    /// Checks that the Project's Secrets exist, and that its token can read and write every repository.
    pub async fn check(&self, _project: &Project) -> Result<(), Problem> {
        Ok(())
    }
}

/// What a ticket wants of the outside now. Its status says most of it.
#[derive(Clone)]
pub struct Errand {
    pub ticket: Arc<Ticket>,
    pub project: Arc<Project>,
    /// The pull requests are to be marked ready for review.
    pub ready: bool,
    /// This commit is to be merged.
    pub merge: Option<RepositoryCommit>,
}

/// What a liaison has learned.
#[derive(Clone, Default, PartialEq)]
pub struct View {
    /// The last complete reading.
    pub observed: Option<Arc<Observed>>,
    /// Why the last reading or write failed, if it did.
    pub trouble: Option<Problem>,
    /// The ticket is finished and everything about it has been written.
    pub settled: bool,
}

/// One ticket's background task. Dropping it ends the task.
pub struct Liaison;

impl Liaison {
    /// `changed` is notified whenever the view changes.
    pub fn start(_outside: Arc<Outside>, _errand: Errand, _changed: Arc<Notify>) -> Self {
        Self
    }

    /// Replaces the errand. It returns at once.
    pub fn send(&self, _errand: Errand) {}

    pub fn view(&self) -> View {
        View::default()
    }
}
