//! `make demo`: one ticket, from its text to a pull request, a preview and QA's report.

mod progress;
mod script;

use std::{path::Path, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use ticketpod::api::{Phase, TicketStatus, conditions};
use ticketpod_kit::{
    Browser, Files, TicketHandle, World, claude, files_in, host_ip, model::ScriptedModel, plain_panics, setting,
};

const TICKET: &str = "dark-mode";
const DESCRIPTION: &str = "The shop is too bright in the evening. Give it a dark theme.

## Acceptance criteria

- The shop follows the system's light or dark setting.
- A button in the header, labelled \"Dark mode\", switches the theme.
- The visitor's choice is kept from one page to the next.
";
/// What the preview holds only with the change.
const CHANGE: &str = "Dark mode";

#[tokio::main]
async fn main() {
    plain_panics();
    println!("Putting examples/shop into Gitea, in place of any earlier demo.");
    let world = World::lasting("demo", &[("shop", shop())]).await;
    world.repo().by(&ticketpod_kit::Account::admin()).call(Method::PATCH, "", json!({"private": false})).await;

    let (agent, scripted) = choose_model(&world).await;
    let project = json!({"agents": {"default": agent}, "preview": {"command": "npm start", "port": 3000}});
    world.project(project).await;
    let ticket = world.ticket(TICKET, json!({"title": "Add a dark mode", "description": DESCRIPTION})).await;
    println!("Applied a Project and the Ticket {TICKET}. To read along:");
    println!("  scripts/cluster exec kubectl -n {} logs -f {} --all-containers --prefix\n", world.name, ticket.pod());

    let mut progress = progress::Progress::start();
    let rests = |status: &TicketStatus| {
        progress.show(status);
        let waits = status.phase == Phase::Waiting && conditions::is_true(&status.conditions, conditions::VERIFIED);
        (waits || status.phase == Phase::Stalled || !status.progress.questions.is_empty())
            .then(|| (waits, status.clone()))
    };
    let limit = Duration::from_mins(if scripted.is_some() { 10 } else { 60 });
    let (verified, status) = ticket.watch("wait for a person", limit, rests).await;
    assert!(verified, "{}\n\nthe ticket cannot go on: {}", ticket.diagnosis().await, status.message);

    show_results(&ticket).await;
    if scripted.is_some() {
        println!("\nThe scripted model ends with this command, so a comment on the pull request gets no answer.");
    }
}

fn shop() -> Files {
    files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/shop"))
}

/// The Project's agent, and the model if it is this process that serves it.
async fn choose_model(world: &World) -> (Value, Option<ScriptedModel>) {
    if let Some(key) = std::env::var("ANTHROPIC_API_KEY").ok().filter(|key| !key.trim().is_empty()) {
        println!("ANTHROPIC_API_KEY is set, so Claude Code uses the real model, at that key's cost.");
        world.secret(World::MODEL_SECRET, json!({"apiKey": key})).await;
        return (json!({"cli": "claude", "command": null, "secretRef": {"name": World::MODEL_SECRET}}), None);
    }
    println!("ANTHROPIC_API_KEY is not set, so THE MODEL IS SCRIPTED: its replies were written beforehand.");
    println!("The cluster, the Claude Code CLI, its tools, the browser and Gitea are real.");
    let model = ScriptedModel::start(host_ip(), script::reply).await.expect("a port for the scripted model");
    (claude(&model.url()), Some(model))
}

async fn show_results(ticket: &TicketHandle<'_>) {
    let World { name, writer, .. } = ticket.world;
    let pull = format!("{}/{name}/shop/pulls/{}", setting("GITEA_HOST_URL"), ticket.pull_request().await);
    let preview = ticket.link().await;
    Browser::default().sees(&preview, CHANGE).await;
    let report = ticket.world.ticketpod(&["open", TICKET, "--report", "--print"]).await.succeeded();
    println!("\nPull request  {pull}");
    println!("Preview       {preview}");
    println!("QA's report   {report}");
    println!(
        "\nTo merge, sign in to Gitea as {} with the password {}. The ticket is then Done:",
        writer.name, writer.password
    );
    println!("  scripts/cluster exec kubectl -n {name} get tickets");
}
