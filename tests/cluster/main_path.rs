//! From an issue or a Ticket's own text to a merged pull request.

use serde_json::json;
use ticketpod::api::{Outcome, Phase};
use ticketpod_kit::{
    World, agent, claude, host_ip,
    model::{Reply, ScriptedModel, Turn},
};

use crate::scripted::{PASS_QA, is_in};

fn greet(turn: &Turn) -> Reply {
    let report = if is_in(turn, "test-plan") {
        "echo '[{id: T1, text: It opens}]' | ticketpod report pass --plan - --summary"
    } else if is_in(turn, "implement") {
        "echo hello >page.txt; ticketpod report pass --summary"
    } else if is_in(turn, "qa") {
        PASS_QA
    } else {
        "ticketpod report pass --summary"
    };
    if turn.results.is_empty() && !turn.tools.is_empty() {
        Reply::Shell(format!(r#"{report} "$TICKETPOD_STAGE is done""#))
    } else {
        Reply::Text("That is all from the model.".into())
    }
}

#[tokio::test]
async fn claude_code_takes_an_issue_to_done_once_a_person_merges() {
    let world = World::new().await;
    let (repo, model) = (world.repo(), ScriptedModel::start(host_ip(), greet).await.unwrap());
    let issue = repo.open_issue("Greet visitors", "The page should say hello.").await;
    world.project(json!({"agents": {"default": claude(&model.url())}, "preview": crate::sample_preview()})).await;
    let ticket = world.ticket("greet", json!({"issue": issue})).await;

    let status = ticket.verified().await;
    assert_eq!(ticket.stages_run().await, ["test-plan", "implement", "review", "qa"]);
    ticket.visit("hello").await;
    let turns = model.turns();
    assert!(turns.iter().all(|turn| turn.key == world.model_key));
    assert!(turns.iter().any(|turn| turn.prompt.contains("The page should say hello.")));
    let transcript = ticket.logs("dev").await;
    assert!(transcript.contains("TICKETPOD_STAGE") && transcript.contains("implement is done"), "{transcript}");
    let events = world.kubectl(&["events", "--for", "ticket/greet"]).await.succeeded();
    assert!(events.contains("Ticket/greet"), "{events}");
    let waiting = repo.comment_with(issue, status.preview_url.as_ref().unwrap()).await;

    repo.merge(ticket.pull_request().await).await;
    assert_eq!(ticket.phase(Phase::Done).await.outcome, Some(Outcome::Merged));
    assert_eq!(repo.file("main", "page.txt").await.unwrap(), "hello\n");
    let edited = async || Some(repo.comments(issue).await).filter(|comments| comments[0] != waiting);
    assert_eq!(ticket.eventually("edit its status comment", edited).await.len(), 1);
}

#[tokio::test]
async fn a_ticket_with_its_own_text_has_its_status_on_the_pull_request() {
    let world = World::new().await;
    let agent = agent(&[("implement", r#"printf '%s\n' "$PROMPT" | grep 'Quote this' >page.txt"#)]);
    world.project(json!({"agents": {"default": agent}, "preview": crate::sample_preview()})).await;
    let text = "Quote this: $(exit 1) `x` {{ 7 * 7 }} <b>ü</b>";
    let ticket = world.ticket("quote", json!({"title": "Show a quotation", "description": text})).await;
    ticket.verified().await;

    let (repo, number, preview) = (world.repo(), ticket.pull_request().await, ticket.preview_url().await);
    let (pull, branch) = (repo.pull(number).await, ticket.branch().await);
    assert!(pull["title"].as_str().unwrap().ends_with("Show a quotation"), "{pull}");
    assert_eq!((&pull["head"]["ref"], &pull["user"]["login"]), (&json!(branch), &json!(world.bot.name)));
    assert!(repo.file(&branch, "page.txt").await.unwrap().contains(text));
    assert_eq!(repo.list(&format!("pulls/{number}/files")).await.len(), 1, "only the agent's change is committed");
    repo.comment_with(number, &preview).await;
    assert_eq!(repo.pulls().await.len(), 1);
}
