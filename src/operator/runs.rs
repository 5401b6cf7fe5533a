//! Making a ticket's AgentRuns match its status.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{Operator, delete, is_foreign, owned_by, workers::Key};
use crate::{
    api::{AgentRun, RunPhase, Ticket},
    cluster::{api_beside, has_code, namespace_of, update_status},
    workflow::{Decision, run_spec},
};

impl Operator {
    pub(super) fn runs_of(&self, ticket: &Ticket) -> Vec<Arc<AgentRun>> {
        let mut runs = self.runs.of_ticket(namespace_of(ticket), &ticket.name_any());
        runs.retain(|run| !is_foreign(&**run, ticket));
        runs
    }

    /// Creates the active runs that do not exist yet, and makes hand-written ones the ticket's own.
    pub(super) async fn start_runs(&self, ticket: &Ticket, runs: &[Arc<AgentRun>]) -> kube::Result<()> {
        let Some(status) = &ticket.status else { return Ok(()) };
        let api = &api_beside::<AgentRun>(&self.client, ticket);
        let missing =
            status.progress.active.iter().filter(|active| runs.iter().all(|run| run.name_any() != active.name));
        let wanted = missing.filter_map(|active| {
            let spec = run_spec(&ticket.name_any(), status, active)?;
            Some(AgentRun { metadata: owned_by(ticket, active.name.clone()), spec, status: None })
        });
        let creations = wanted.map(|run| async move {
            match api.create(&PostParams::default(), &run).await {
                Err(error) if !has_code(&error, 409) => Err(error),
                _ => Ok(()),
            }
        });
        try_join_all(creations.collect::<Vec<_>>()).await?;

        for run in runs.iter().filter(|run| run.owner_references().is_empty()) {
            let owned = owned_by(ticket, run.name_any());
            let patch = json!({"metadata": {"labels": owned.labels, "ownerReferences": owned.owner_references}});
            self.runs.remember(api.patch(&run.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?);
        }
        Ok(())
    }

    pub(super) async fn end_runs(&self, runs: &[Arc<AgentRun>], decision: &Decision) -> kube::Result<()> {
        for run in runs {
            let name = run.name_any();
            if let Some((_, reason)) = decision.cancel.iter().find(|(cancelled, _)| *cancelled == name) {
                self.change_unended(run, |status| status.end(RunPhase::Cancelled, reason, Timestamp::now())).await?;
            } else if decision.discard.contains(&name) {
                self.delete_runs(std::slice::from_ref(run)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_runs(&self, runs: &[Arc<AgentRun>]) -> kube::Result<()> {
        for run in runs {
            delete(&api_beside::<AgentRun>(&self.client, &**run), &run.name_any(), run.uid()).await?;
        }
        Ok(())
    }

    /// Tells whoever wrote a run for a Ticket that does not exist why it does not start.
    pub(super) async fn explain_missing_ticket(&self, (namespace, ticket): &Key) -> kube::Result<()> {
        let message = format!("Ticket {ticket} does not exist in this namespace. The run waits for it.");
        for run in self.runs.of_ticket(namespace, ticket).iter().filter(|run| run.owner_references().is_empty()) {
            self.change_unended(run, |status| status.message = Some(message.clone())).await?;
        }
        Ok(())
    }

    async fn change_unended(
        &self,
        run: &AgentRun,
        change: impl Fn(&mut crate::api::AgentRunStatus),
    ) -> kube::Result<()> {
        let unless_ended = |run: &mut AgentRun| {
            if !run.phase().has_ended() {
                change(run.status.get_or_insert_default());
            }
            Ok(())
        };
        match update_status(&self.client, &self.runs, run, unless_ended).await {
            Err(error) if !has_code(&error, 404) => Err(error),
            _ => Ok(()),
        }
    }
}
