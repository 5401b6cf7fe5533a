//! The commands for people.

use futures::future::join_all;
use serde_json::json;
use ticketpod::api::{Action, Phase};
use ticketpod_kit::{Browser, World, agent};

#[tokio::test]
async fn a_wrong_name_context_or_argument_is_explained() {
    let world = World::new().await;
    let mistakes: [(&[&str], &str); 6] = [
        (&["open", "absent"], &format!("no Ticket absent in the namespace {}", world.name)),
        (&["retry", "Dark Mode"], "not a Kubernetes name"),
        (&["retry", "any", "--context", "elsewhere"], "elsewhere"),
        (&["retry", "any", "--kubeconfig", "absent.yaml"], "absent.yaml"),
        (&["answer", "any", " "], "the text is empty"),
        (&["open", "any", "--for", "ever"], "such as 90s"),
    ];
    for (arguments, explanation) in mistakes {
        let said = world.ticketpod(arguments).await.failed();
        assert!(said.contains(explanation), "{arguments:?}: {said}");
    }
    let said = kubectl_plugin(&world).await;
    assert!(said.contains("no Ticket absent"), "{said}");
}

async fn kubectl_plugin(world: &World) -> String {
    let mut command = tokio::process::Command::new("kubectl");
    ticketpod_kit::run(command.args(["ticketpod", "open", "absent", "-n", &world.name]), "").await.failed()
}

#[tokio::test]
async fn commands_given_at_the_same_time_are_all_recorded_with_their_sender() {
    let world = World::new().await;
    let ticket = world.ticket("busy", json!({})).await;
    let texts = ["a", "b", "c", "d", "e", "f"];
    join_all(texts.map(async |text| world.ticketpod(&["redirect", "busy", text, "--timeout", "1s"]).await)).await;

    let me = world.kubectl(&["auth", "whoami", "--output=jsonpath={.status.userInfo.username}"]).await.succeeded();
    let commands = ticket.get().await.spec.commands;
    assert!(commands.iter().all(|command| command.action == Action::Redirect && command.by.as_ref() == Some(&me)));
    let mut recorded: Vec<_> = commands.into_iter().filter_map(|command| command.text).collect();
    recorded.sort();
    assert_eq!(recorded, texts);
}

#[tokio::test]
async fn a_command_prints_its_acknowledgement_and_fails_if_it_is_refused() {
    let world = World::new().await;
    world.project(json!({"agents": {"default": agent(&[("implement", "hold work")])}})).await;
    let ticket = world.ticket("steered", json!({})).await;
    ticket.held("dev", "work").await;

    let refused = world.ticketpod(&["approve", "steered"]).await.failed();
    let accepted = world.ticketpod(&["cancel", "steered"]).await.succeeded();
    let heard = ticket.phase(Phase::Cancelled).await.commands;
    assert!(refused.contains(&heard[0].message), "{refused}");
    assert_eq!(accepted, heard[1].message);
}

#[tokio::test]
async fn open_says_why_there_is_no_preview() {
    let world = World::new().await;
    let ticket = world.ticket("early", json!({})).await;
    let message = ticket.stalled("Project").await;
    let said = world.ticketpod(&["open", "early", "--print"]).await.failed();
    assert!(said.contains(&message), "{said}");
}

#[tokio::test]
async fn open_leads_to_the_report_of_qa() {
    let world = World::new().await;
    let agent = agent(&[("qa", "pass 'Every page loads'")]);
    world.project(json!({"agents": {"default": agent}, "preview": crate::sample_preview()})).await;
    world.ticket("tested", json!({})).await.verified().await;

    let link = world.ticketpod(&["open", "tested", "--report", "--print"]).await.succeeded();
    let report = Browser::default().sees(&link, "Every page loads").await;
    assert_eq!(Browser::default().get(report.url.as_str()).await.status, 401);
}
