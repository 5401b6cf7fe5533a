//! Taking in what was read outside: branches, pull requests and the issue's state.

use super::{Engine, Standing, Step};
use crate::{
    api::{BranchStatus, Outcome, PostKind, Problem, PullState, Stage},
    workflow::Plan,
};

impl Engine<'_> {
    pub(super) fn take_reading(&mut self) {
        let Some(observed) = self.fresh() else { return };
        let was_merged = self.is_all_merged();
        for pull in observed.pulls.iter().map(|pull| &pull.status) {
            let offered = &mut self.status.progress.offered;
            if pull.state == PullState::Open && !offered.contains(&pull.repository) {
                offered.push(pull.repository.clone());
            }
            match self.status.pull_requests.iter_mut().find(|held| held.repository == pull.repository) {
                Some(held) if held.state == PullState::Merged && held.merge_commit.is_some() => {}
                Some(held) => held.clone_from(pull),
                None => self.status.pull_requests.push(pull.clone()),
            }
        }
        self.take_branches(&observed.branches);
        let order = |name: &str| observed.branches.iter().position(|branch| branch.name == name);
        self.status.pull_requests.sort_by_key(|pull| order(&pull.repository));

        if let Some(pull) = self.status.pull_requests.iter().find(|pull| pull.state == PullState::Closed) {
            let message = format!("A person closed {} without merging it. {}", pull.url, self.how_to_start_afresh());
            self.finish(Outcome::Closed, &message);
        } else if self.is_all_merged() {
            if !was_merged {
                self.take_merge();
            }
        } else if self.is_issue_closed() && !self.is_partly_merged() {
            self.finish(Outcome::Closed, "The issue is closed, so work on it has stopped.");
        }
    }

    fn is_issue_closed(&self) -> bool {
        self.input.observed.and_then(|observed| observed.issue.as_ref()).is_some_and(|issue| issue.closed)
    }

    fn is_partly_merged(&self) -> bool {
        self.status.pull_requests.iter().any(|pull| pull.state == PullState::Merged) && !self.is_all_merged()
    }

    /// The first repository's merge can close the issue as well as a person can, and to stop would leave half a change.
    pub(super) fn hold_if_closed_halfway(&mut self) -> Step {
        if !(self.is_issue_closed() && self.is_partly_merged()) {
            return Ok(());
        }
        self.stop_runs(|_| true);
        let message = "The issue is closed with only some of the pull requests merged. Reopen the issue to go on, or merge or close the rest.";
        Err(Standing::Stalled(Problem::new("ClosedHalfway", message)))
    }

    fn take_merge(&mut self) {
        if !self.status.progress.has_started() {
            let urls = self.pull_request_urls();
            let message = format!("This ticket was merged before, in {urls}. {}", self.how_to_start_afresh());
            return self.finish(Outcome::Merged, &message);
        }
        self.stop_runs(|_| true);
        let progress = &mut self.status.progress;
        (progress.gave_up, progress.setback, progress.merging_since) = (None, None, None);
        progress.questions.clear();
        progress.inbox.clear();
        self.post(PostKind::CloseIssue, None, None);
        if self.input.project.is_some_and(|project| project.spec.pull_requests.delete_branch != Some(false)) {
            self.post(PostKind::DeleteBranches, None, None);
        }
    }

    pub(super) fn pull_request_urls(&self) -> String {
        self.status.pull_requests.iter().map(|pull| pull.url.as_str()).collect::<Vec<_>>().join(" and ")
    }

    pub(super) fn take_branches(&mut self, branches: &[BranchStatus]) {
        let before = self.status.revision();
        let settled = |new: &BranchStatus| {
            // A merged branch is history. One that vanishes under its pull request has just been merged or closed.
            let is_history =
                self.is_merged(&new.name) || new.head.is_none() && self.status.pull_request(&new.name).is_some();
            let held = self.status.repositories.iter().find(|held| held.name == new.name);
            held.filter(|_| is_history).unwrap_or(new).clone()
        };
        self.status.repositories = branches.iter().map(settled).collect();
        if self.status.revision() != before {
            self.status.progress.rounds_without_commit = 0;
            self.void_gates();
        }
    }

    pub(super) fn void_gates(&mut self) {
        let stages = self.stages.clone();
        let plan = Plan(&stages);
        self.void(|index, _| plan.is_gate(index));
    }

    /// Forgets that these stages passed, and stops their runs. What their agents said still informs the next round.
    pub(super) fn void(&mut self, is_void: impl Fn(usize, &Stage) -> bool) {
        for (index, stage) in self.stages.clone().iter().enumerate() {
            if !is_void(index, stage) {
                continue;
            }
            self.stop_runs(|run| run.stage.as_ref() == Some(&stage.name));
            if let Some(record) = self.status.progress.stages.get_mut(&stage.name) {
                (record.passed, record.skipped, record.detail) = (None, false, None);
                record.lanes.iter_mut().for_each(|lane| lane.spent = true);
            }
        }
    }
}
