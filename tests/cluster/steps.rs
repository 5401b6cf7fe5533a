//! What the tests of whole workflows share.

use serde_json::Value;
use ticketpod::api::{Outcome, Phase, TicketStatus};
use ticketpod_kit::{Repository, TicketHandle, agent, yaml};

/// An [`agent`] that keeps the prompt of each of these stages for [`prompt`].
pub fn recording(stages: &[(&str, &str)]) -> Value {
    let keep = |text| format!("printf '%s' \"$PROMPT\" >\"/tmp/prompt-$TICKETPOD_STAGE\"\n{text}");
    let texts: Vec<_> = stages.iter().map(|(_, text)| keep(text)).collect();
    agent(&stages.iter().zip(&texts).map(|((stage, _), text)| (*stage, text.as_str())).collect::<Vec<_>>())
}

/// The latest prompt that a [`recording`] agent got in this container and stage.
pub async fn prompt(ticket: &TicketHandle<'_>, container: &str, stage: &str) -> String {
    ticket.exec(container, &format!("cat /tmp/prompt-{stage}")).await.succeeded()
}

#[track_caller]
pub fn assert_holds(text: &str, wanted: &[&str], unwanted: &[&str]) {
    assert_eq!(wanted.iter().find(|part| !text.contains(**part)), None, "that is missing from:\n{text}");
    assert_eq!(unwanted.iter().find(|part| text.contains(**part)), None, "that should not be in:\n{text}");
}

/// A Project's spec with the shortest workflow that has a gate, merged `by` human or auto.
pub fn short(by: &str, agent: Value) -> Value {
    let mut spec = yaml(&format!(
        "
        workflow:
          stages:
            - {{name: implement, agent: {{role: dev, skill: implement}}}}
            - {{name: pull-request, pullRequest: {{}}}}
            - {{name: review, agent: {{role: review, skill: review}}, onFail: implement}}
            - {{name: merge, merge: {{by: {by}}}}}
        "
    ));
    spec["agents"]["default"] = agent;
    spec
}

/// `spec` with `more` merged over it.
pub fn with(mut spec: Value, more: &Value) -> Value {
    json_patch::merge(&mut spec, more);
    spec
}

pub async fn says(ticket: &TicketHandle<'_>, text: &str) -> TicketStatus {
    ticket.until(&format!("say {text:?}"), |status| status.message.contains(text)).await
}

pub async fn merged(ticket: &TicketHandle<'_>) -> TicketStatus {
    let status = ticket.phase(Phase::Done).await;
    assert_eq!(status.outcome, Some(Outcome::Merged), "{}", status.message);
    status
}

/// Reports the check `build` for the tip of the ticket's branch.
pub async fn build(ticket: &TicketHandle<'_>, repo: &Repository, state: &str, description: &str) {
    let head = repo.head(&ticket.branch().await).await.unwrap();
    repo.set_status(&head, "build", state, description).await;
}
