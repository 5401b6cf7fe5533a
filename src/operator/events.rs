//! Events and log lines for what changed in a status.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use super::{MANAGER, Operator};
use crate::api::{Phase, Ticket, TicketStatus, conditions, text::cut};

pub fn recorder(client: Client, instance: &str) -> Recorder {
    Recorder::new(client, Reporter { controller: MANAGER.into(), instance: Some(instance.into()) })
}

impl Operator {
    pub(super) fn announce(&self, before: &Ticket, new: &TicketStatus) {
        let empty = TicketStatus::default();
        let old = before.status.as_ref().unwrap_or(&empty);
        let say = |is_warning, reason: &str, subject: &str, note: &str| {
            self.publish(before, is_warning, reason, subject, note);
        };

        for command in new.commands.iter().filter(|command| !old.commands.contains(command)) {
            let reason = if command.accepted { "CommandAccepted" } else { "CommandRefused" };
            say(!command.accepted, reason, &command.id, &format!("{}: {}", command.action, command.message));
        }
        for pull in new.pull_requests.iter().filter(|pull| old.pull_request(&pull.repository).is_none()) {
            say(false, "PullRequestOpened", &pull.repository, &pull.url);
        }
        if let (None, Some(url)) = (&old.preview_url, &new.preview_url) {
            say(false, conditions::PREVIEW_READY, "preview", url);
        }
        for run in new.progress.active.iter().filter(|run| old.progress.active.iter().all(|old| old.name != run.name)) {
            say(false, "RunStarted", &run.name, &format!("AgentRun {} starts in {}.", run.name, run.slot));
        }
        let reason = |status: &TicketStatus| {
            let ready = status.conditions.iter().find(|condition| condition.type_ == conditions::READY);
            ready.map(|ready| ready.reason.clone()).unwrap_or_default()
        };
        if new.phase != Phase::Running && (reason(old), &old.stage) != (reason(new), &new.stage) {
            say(new.phase == Phase::Stalled, &reason(new), new.stage.as_deref().unwrap_or("intake"), &new.message);
        }
    }

    /// Events with one reason and `subject` are folded into a series that keeps the first note.
    pub(super) fn publish(
        &self,
        object: &impl Resource<DynamicType = ()>,
        is_warning: bool,
        reason: &str,
        subject: &str,
        note: &str,
    ) {
        let (recorder, reference) = (self.recorder.clone(), object.object_ref(&()));
        let note = cut(note, 1000).into_owned();
        tracing::info!(kind = reference.kind, namespace = reference.namespace, name = reference.name, reason, note);
        let event = Event {
            type_: if is_warning { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            note: Some(note),
            action: cut(subject, 128).into(),
            secondary: None,
        };
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &reference).await {
                tracing::debug!(%error, "an Event was not recorded");
            }
        });
    }
}
