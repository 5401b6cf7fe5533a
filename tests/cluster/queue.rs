//! When tickets start, and when they go.

use serde_json::json;
use ticketpod::api::{Phase, Ticket};
use ticketpod_kit::{World, agent};

use crate::steps::{assert_holds, merged, says, short, with};

#[tokio::test]
async fn a_paused_project_starts_nothing_and_then_one_ticket_at_a_time_by_priority() {
    let world = World::new().await;
    let spec = with(short("human", agent(&[("implement", "true")])), &json!({"limits": {"maxActiveTickets": 1}}));
    world.project(with(spec.clone(), &json!({"paused": true}))).await;
    let mut tickets = Vec::new();
    for (name, priority) in [("low", -1), ("normal", 0), ("high", 5)] {
        let ticket = world.ticket(name, json!({"priority": priority})).await;
        assert_eq!(says(&ticket, "is paused").await.phase, Phase::Queued);
        tickets.push(ticket);
    }
    assert_eq!(world.kubectl(&["get", "pods,agentruns", "--output=name"]).await.succeeded(), "");

    world.project(spec).await;
    let mut times = Vec::new();
    for ticket in tickets.iter().rev() {
        ticket.phase(Phase::Done).await;
        let run = ticket.runs().await.remove(0).status.unwrap();
        times.extend([run.started_at.unwrap(), run.finished_at.unwrap()]);
    }
    assert!(times.is_sorted(), "{times:?}");
}

#[tokio::test]
async fn a_cycle_is_reported_and_a_ticket_starts_from_what_it_depends_on() {
    let world = World::new().await;
    let agent = agent(&[("implement", r#"echo "$TICKETPOD_TICKET" >>page.txt"#)]);
    world.project(with(short("auto", agent), &json!({"ci": "none"}))).await;
    let second = world.ticket("second", json!({"dependsOn": ["first"]})).await;
    says(&second, "does not exist yet").await;
    let first = world.ticket("first", json!({"dependsOn": ["second"]})).await;
    assert_holds(&first.stalled("cycle").await, &["first -> second -> first"], &[]);

    first.patch(json!({"dependsOn": null})).await;
    merged(&second).await;
    assert_eq!(world.repo().file("main", "page.txt").await.unwrap(), "original\nfirst\nsecond\n");
    assert_eq!(second.stages_run().await, ["implement", "review"]);
}

#[tokio::test]
async fn a_merged_ticket_expires_and_starts_nothing_when_it_is_applied_again() {
    let world = World::new().await;
    let spec = with(short("auto", agent(&[])), &json!({"ci": "none"}));
    world.project(with(spec.clone(), &json!({"ttlAfterFinished": "1s"}))).await;
    let ticket = world.ticket("once", json!({})).await;
    merged(&ticket).await;
    let is_gone = async || world.api::<Ticket>().get_opt("once").await.unwrap().is_none().then_some(());
    ticket.eventually("expire", is_gone).await;

    world.project(spec).await;
    let again = world.ticket("once", json!({})).await;
    let status = merged(&again).await;
    assert_holds(&status.message, &["ended before, as Merged"], &[]);
    assert_eq!((status.progress.runs_started, world.repo().pulls().await.len()), (0, 1));

    // With another text it is not known as expired, and its pull request speaks for it.
    world.kubectl(&["delete", "ticket", "once"]).await.succeeded();
    let reworded = world.ticket("once", json!({"description": "In other words."})).await;
    assert_holds(&merged(&reworded).await.message, &["merged before"], &[]);
}
