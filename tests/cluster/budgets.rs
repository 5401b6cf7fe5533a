//! Caps on what an agent may spend.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use ticketpod::api::FaultKind;
use ticketpod_kit::{
    World, host_ip,
    model::{INPUT_TOKENS, OUTPUT_TOKENS, ScriptedModel},
};

use crate::scripted::{PASS, cli, done, fault, model, shell, workflow};

#[tokio::test]
async fn a_looping_agent_is_stopped_by_the_tickets_budget_and_goes_on_when_it_is_raised() {
    let world = World::new().await;
    let replies = AtomicUsize::new(0);
    let script = move |_: &_| match replies.fetch_add(1, Ordering::Relaxed) {
        0..12 => shell("echo again >>page.txt"),
        12 => shell(PASS),
        _ => done(),
    };
    let model = ScriptedModel::start(host_ip(), script).await.unwrap();
    let agents = json!({"default": cli("claude", "claude-sonnet-5-5", &model)});
    world.project(json!({"agents": agents, "workflow": workflow(&[])})).await;
    let ticket = world.ticket("looping", json!({"budget": {"tokens": 500}})).await;

    // The fifth request starts at 480 tokens, and is the one by which the budget may be exceeded.
    let message = ticket.stalled("spec.budget.tokens of Ticket looping").await;
    assert!(message.contains("600 of 500 tokens"), "{message}");
    assert_eq!(model.turns().len(), 5);
    assert_eq!(fault(&ticket.runs().await[0]).unwrap().kind, FaultKind::BudgetSpent);

    // A reply costs $0.0004.
    ticket.patch(json!({"budget": {"tokens": null, "usd": 0.003}})).await;
    ticket.stalled("$0.0032 of $0.003").await;
    assert_eq!(model.turns().len(), 8);

    ticket.patch(json!({"budget": {"usd": 1}})).await;
    let status = ticket.verified().await;
    assert_eq!(status.usage.unwrap().tokens(), 14 * (INPUT_TOKENS + OUTPUT_TOKENS));
    let page = world.repo().file(&ticket.branch().await, "page.txt").await.unwrap();
    assert_eq!(page.matches("again").count(), 12, "the work of the stopped runs is kept");
}

#[tokio::test]
async fn a_model_with_no_price_is_refused_under_a_budget_in_money_and_never_shown_as_free() {
    let world = World::new().await;
    let model = model(|_| vec![shell(format!("echo hello >page.txt && {PASS}"))]).await;
    let agents = json!({"default": cli("claude", "house-model", &model)});
    world.project(json!({"agents": agents, "workflow": workflow(&[])})).await;
    let ticket = world.ticket("unpriced", json!({"budget": {"usd": 5}})).await;
    ticket.stalled("\"house-model\" has no known price").await;
    assert_eq!(model.turns().len(), 0);

    ticket.patch(json!({"budget": {"usd": null, "tokens": 10_000}})).await;
    let usage = ticket.verified().await.usage.unwrap();
    assert_eq!((usage.unpriced_tokens, usage.cost.as_deref()), (240, Some("unknown")));
}
