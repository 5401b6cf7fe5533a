//! What every part of the gateway shares.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use kube::ResourceExt;

use super::{git::Mirrors, model::Models};
use crate::{
    api::{AgentRun, Project, Settings, Slot, Ticket, settings::Keys},
    cluster::{Cache, namespace_of},
};

pub struct Gateway {
    pub settings: Settings,
    pub keys: Keys,
    pub client: kube::Client,
    pub projects: Arc<Cache<Project>>,
    pub tickets: Arc<Cache<Ticket>>,
    /// Indexed by `<namespace>/<ticket>`.
    pub runs: Arc<Cache<AgentRun>>,
    /// For services outside the cluster. It follows no redirect and has no overall timeout.
    pub http: reqwest::Client,
    pub mirrors: Mirrors,
    pub models: Models,
}

impl Gateway {
    pub fn runs_of(&self, ticket: &Ticket) -> Vec<Arc<AgentRun>> {
        self.runs.indexed(&format!("{}/{}", namespace_of(ticket), ticket.name_any()))
    }
}

/// The container behind a request. Every route for pods has one as a request extension.
#[derive(Clone)]
pub struct Caller {
    pub slot: Slot,
    pub pod_uid: String,
    /// The Ticket whose status names this pod, from the cache.
    pub ticket: Arc<Ticket>,
    pub project: Arc<Project>,
}

impl Caller {
    /// The name of the run that this container may work on, according to `ticket`.
    pub fn run_in<'a>(&self, ticket: &'a Ticket) -> Option<&'a str> {
        let status = ticket.status.as_ref().filter(|_| !ticket.is_told_to_stop())?;
        status.pod.as_ref().filter(|pod| pod.uid == self.pod_uid)?;
        status.progress.active.iter().find(|run| run.slot == self.slot).map(|run| run.name.as_str())
    }

    /// The run that this container is working on.
    pub fn live_run(&self, gateway: &Gateway) -> Option<Arc<AgentRun>> {
        let run = gateway.runs.get(namespace_of(&*self.ticket), self.run_in(&self.ticket)?)?;
        (!run.phase().has_ended()).then_some(run)
    }
}

/// A request that is not carried out, with the reason as plain text.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the Kubernetes API failed: {error}"))
    }
}
