//! Gates that send the work back, and the cap on that.

use serde_json::json;
use ticketpod_kit::{World, agent, yaml};

/// Dev adds a line in each round, and the gate wants `lines` of them.
async fn world_that_wants(lines: u32, max_rounds: u32) -> World {
    let world = World::new().await;
    let workflow = yaml(&format!(
        r#"
        stages:
          - {{name: implement, agent: {{role: dev, skill: implement}}}}
          - name: tests
            command:
              run: echo "counted $(wc -l <rounds.txt) lines"; test "$(wc -l <rounds.txt)" = {lines}
            onFail: implement
            maxRounds: {max_rounds}
          - {{name: pull-request, pullRequest: {{}}}}
          - {{name: merge, merge: {{by: human}}}}
        "#
    ));
    let agent = agent(&[("implement", r#"echo round >>rounds.txt; printf '%s' "$PROMPT" >prompt.txt"#)]);
    world.project(json!({"agents": {"default": agent}, "workflow": workflow})).await;
    world
}

#[tokio::test]
async fn a_failing_command_goes_back_to_dev_with_its_output() {
    let world = world_that_wants(2, 3).await;
    let ticket = world.ticket("count", json!({})).await;
    ticket.verified().await;
    assert_eq!(ticket.stages_run().await, ["implement", "tests", "implement", "tests"]);
    let prompt = world.repo().file(&ticket.branch().await, "prompt.txt").await.unwrap();
    assert!(prompt.contains("counted 1 lines"), "{prompt}");
}

#[tokio::test]
async fn a_gate_that_uses_up_its_rounds_stalls_the_ticket_until_a_person_retries() {
    let world = world_that_wants(3, 2).await;
    let ticket = world.ticket("count", json!({})).await;
    let message = ticket.stalled("tests").await;
    assert!(message.contains("retry"), "{message}");
    assert_eq!(ticket.stages_run().await, ["implement", "tests", "implement", "tests"]);
    assert!(world.repo().pulls().await.is_empty());

    world.ticketpod(&["retry", "count"]).await.succeeded();
    ticket.verified().await;
}
