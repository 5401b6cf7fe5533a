//! The three stages as a Ticket.

use jiff::Timestamp;
use serde_json::json;
use ticketpod::api::Phase;
use ticketpod_kit::World;

use crate::{STAGES, Sample, Span, WORK};

pub async fn prepare(world: &World) {
    let script = format!("{WORK}\nticketpod report pass --summary \"$clocks\"");
    let stage = |(name, role)| json!({"name": name, "agent": {"role": role, "instructions": "Read the clock."}});
    let stages: Vec<_> = STAGES.into_iter().zip(["dev", "review", "qa"]).map(stage).collect();
    let project = json!({
        "agents": {"default": {"command": ["sh", "-ec", script]}},
        "workflow": {"stages": stages},
        // This gives qa the agent image, as in the baseline.
        "roles": {"qa": {"browser": false}},
    });
    world.project(project).await;
    world.kubectl(&["wait", "projects", World::PROJECT, "--for=condition=Ready", "--timeout=2m"]).await.succeeded();
}

pub async fn sample(world: &World, name: &str) -> Sample {
    let applied = Timestamp::now();
    let ticket = world.ticket(name, json!({})).await;
    ticket.phase(Phase::Done).await;
    let runs = ticket.runs().await;
    assert_eq!(runs.len(), STAGES.len(), "a stage ran twice:\n{}", ticket.diagnosis().await);
    let results = runs.into_iter().filter_map(|run| run.status?.result);
    Sample { applied, agents: results.map(|result| Span::read(&result.summary)).collect() }
}
