//! What follows from the order of a workflow's stages.

use std::collections::BTreeSet;

use crate::api::{ActiveRun, AgentRunSpec, Duty, ProjectSpec, Role, RunInput, Slot, Stage, StageKind, TicketStatus};

/// The skill of the run that merges the base branch in.
const RESOLVE_CONFLICTS: &str = "resolve-conflicts";

#[derive(Clone, Copy)]
pub struct Plan<'a>(pub &'a [Stage]);

impl<'a> Plan<'a> {
    pub fn position(self, name: &str) -> Option<usize> {
        self.0.iter().position(|stage| stage.name == name)
    }

    pub fn first_writer(self) -> Option<usize> {
        self.0.iter().position(Stage::writes)
    }

    pub fn merge(self) -> Option<usize> {
        self.0.iter().position(|stage| matches!(stage.kind, StageKind::Merge(_)))
    }

    pub fn is_after_merge(self, index: usize) -> bool {
        self.merge().is_some_and(|merge| index > merge)
    }

    pub fn is_before_code(self, index: usize) -> bool {
        self.first_writer().is_none_or(|writer| index < writer)
    }

    /// Whether the stage judges one revision, so that any push voids its result. The others run once.
    pub fn is_gate(self, index: usize) -> bool {
        let stage = &self.0[index];
        !self.is_before_code(index)
            && !self.is_after_merge(index)
            && !stage.writes()
            && !matches!(stage.kind, StageKind::PullRequest(_) | StageKind::Merge(_))
    }

    /// The stage that answers for the code: the one that the last gate sends it back to, or the first to write.
    pub fn author(self) -> Option<&'a Stage> {
        let targets = self.0.iter().rev().filter_map(|stage| self.position(stage.on_fail.as_ref()?));
        targets.chain(self.first_writer()).map(|index| &self.0[index]).find(|stage| stage.writes())
    }

    /// The containers that a pod needs.
    pub fn slots(self, project: &ProjectSpec) -> BTreeSet<Slot> {
        self.0.iter().flat_map(lanes).chain(project.preview.as_ref().map(|_| Slot::APP)).collect()
    }

    fn duty(self, index: usize) -> Duty {
        if self.0[index].writes() {
            Duty::Write
        } else if self.is_after_merge(index) {
            Duty::Verify
        } else if self.is_gate(index) {
            Duty::Gate
        } else {
            Duty::Prepare
        }
    }

    /// The stages whose outputs the stage is given.
    fn reads(self, index: usize) -> Vec<&'a str> {
        let stage = &self.0[index];
        if let Some(named) = &stage.reads {
            return named.iter().map(String::as_str).collect();
        }
        let is_given = |earlier: &Stage| match stage.role() {
            Some(Role::Dev) => earlier.agent().is_some(),
            Some(Role::Qa) => earlier.role() == Some(Role::Qa),
            _ => false,
        };
        let before_code = (0..index).filter(|earlier| self.is_before_code(*earlier)).map(|earlier| &self.0[earlier]);
        before_code.filter(|earlier| is_given(earlier)).map(|earlier| earlier.name.as_str()).collect()
    }
}

/// The containers in which the stage's runs work side by side.
pub fn lanes(stage: &Stage) -> impl Iterator<Item = Slot> + use<> {
    let width = stage.agent().map_or(1, |agent| agent.using.len().max(1));
    stage.role().into_iter().flat_map(move |role| (0..Slot::MAX_LANES).take(width).map(move |lane| Slot { role, lane }))
}

/// The AgentRun that an entry of `progress.active` stands for. A hand-written run has its own, and gives `None`.
pub fn run_spec(ticket: &str, status: &TicketStatus, active: &ActiveRun) -> Option<AgentRunSpec> {
    let progress = &status.progress;
    let plan = Plan(&progress.workflow);
    let index = plan.position(active.stage.as_ref()?)?;
    let stage = &plan.0[index];
    let mut spec = AgentRunSpec {
        stage: active.stage.clone(),
        duty: Some(plan.duty(index)),
        commits: status.commits(),
        ..AgentRunSpec::new(ticket, active.slot.role)
    };
    match &stage.kind {
        StageKind::Command(command) => spec.command = Some(command.run.clone()),
        StageKind::Deployment(deployment) => spec.environment = Some(deployment.environment.clone()),
        _ => {}
    }
    let Some(agent) = stage.agent() else { return Some(spec) };
    spec.agent = agent.using.get(usize::from(active.slot.lane)).cloned();
    spec.model.clone_from(&agent.model);
    spec.guidance.clone_from(&progress.guidance);
    if active.update_base {
        return Some(AgentRunSpec { duty: Some(Duty::UpdateBase), skill: Some(RESOLVE_CONFLICTS.into()), ..spec });
    }
    spec.skill.clone_from(&agent.skill);
    spec.prompt.clone_from(&agent.instructions);
    spec.notes = progress.inbox.iter().filter(|note| active.notes.contains(&note.id)).cloned().collect();

    let lanes_of = |stage: &str| progress.stages.get(stage).map_or(&[][..], |record| &record.lanes);
    for name in plan.reads(index) {
        let is_own = |slot: Slot| agent.cross_read && lanes_of(name).len() > 1 && slot.lane == active.slot.lane;
        let given = lanes_of(name).iter().filter(|lane| !is_own(lane.slot));
        spec.inputs.extend(given.map(|lane| RunInput { stage: name.into(), run: lane.run.clone() }));
    }
    spec.previous = lanes_of(&stage.name).iter().find(|lane| lane.slot == active.slot).map(|lane| lane.run.clone());
    if plan.is_gate(index) && spec.previous.is_some() {
        spec.answered_by.clone_from(&progress.last_dev_run);
    }
    Some(spec)
}
