//! Mistakes are refused at apply, or show on the Ticket with their fix until they are mended.

use serde_json::json;
use ticketpod_kit::{World, host_ip, yaml};

#[tokio::test]
async fn an_invalid_resource_is_refused_at_apply_with_the_field_named() {
    let world = World::new().await;
    let project = |spec| world.project_manifest(&yaml(spec));
    let ticket = |spec| World::ticket_manifest("bad", &yaml(spec));
    let mistakes = [
        (project("repositories: []"), "spec.repositories"),
        (project("repositories: [{url: 'git@example.com:owner/name'}]"), "spec.repositories[0].url"),
        (project("repositories: [{url: 'https://me:secret@example.com/owner/name'}]"), "spec.repositories[0].url"),
        (project("codeHost: {type: cvs}"), "spec.codeHost.type"),
        (project("agents: {default: {cli: claude, command: null}}"), "secretRef"),
        (project("preview: {command: serve, port: 80}"), "spec.preview.port"),
        (project("workflow: {stages: [{name: idle}]}"), "spec.workflow.stages[0]"),
        (project("preview: {command: serve, port: 19999}"), "spec.preview.port"),
        (project("resources: {limits: {memory: 8GB}}"), "spec.resources.limits.memory"),
        (project("files: [{mountPath: /tmp, configMapRef: {name: settings}}]"), "spec.files[0].mountPath"),
        (project("limits: {runTimeout: soon}"), "spec.limits.runTimeout"),
        (project("setpu: npm ci"), "spec.setpu"),
        (ticket("title: null"), "spec.title"),
        (ticket("{title: Both, issue: 1}"), "spec.title"),
        (ticket("project: null"), "spec.project"),
        (ticket("commands: [{action: answer}]"), "spec.commands[0].text"),
        (World::ticket_manifest("bad", &json!({"description": "é".repeat(100_001)})), "spec.description"),
    ];
    for (manifest, field) in mistakes {
        let refusal = world.try_apply(manifest).await.expect_err(field);
        assert!(refusal.contains(field), "{field} is not named in: {refusal}");
    }
    world.try_apply(project("{setup: npm ci, resources: {limits: {cpu: 2, memory: 1.5Gi}}}")).await.unwrap();
}

#[tokio::test]
async fn a_ticket_stalls_without_its_project_and_goes_on_once_it_exists() {
    let world = World::new().await;
    let ticket = world.ticket("early", json!({})).await;
    ticket.stalled(&format!("Project {}", World::PROJECT)).await;
    world.project(json!({})).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_ticket_stalls_without_a_secret_and_goes_on_once_it_exists() {
    let world = World::new().await;
    world.project(json!({"codeHost": {"secretRef": {"name": "later"}}})).await;
    let ticket = world.ticket("early", json!({})).await;
    ticket.stalled("create secret generic later").await;
    world.secret("later", json!({"token": format!("{}\n", world.bot.token)})).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_wrong_token_names_its_secret_and_the_ticket_goes_on_once_it_is_right() {
    let world = World::new().await;
    world.secret("forge-login", json!({"token": "not-the-right-value"})).await;
    world.project(json!({"codeHost": {"secretRef": {"name": "forge-login"}}})).await;
    let ticket = world.ticket("locked-out", json!({})).await;
    let message = ticket.stalled("forge-login").await;
    assert!(!message.contains("not-the-right-value"), "{message}");
    world.secret("forge-login", json!({"token": world.bot.token})).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_repository_that_does_not_exist_is_named_and_the_ticket_goes_on_once_the_address_is_right() {
    let world = World::new().await;
    world.project(json!({"repositories": [{"url": world.repo().url() + "-misspelt"}]})).await;
    let ticket = world.ticket("lost", json!({})).await;
    ticket.stalled("app-misspelt").await;
    world.project(json!({})).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_code_host_that_cannot_be_reached_is_named_and_the_ticket_goes_on_once_the_address_is_right() {
    let world = World::new().await;
    // Bound and never listening, so that the port stays ours and refuses every connection.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind((host_ip(), 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    world.project(json!({"repositories": [{"url": format!("http://{address}/owner/app")}]})).await;
    let ticket = world.ticket("cut-off", json!({})).await;
    ticket.stalled(&address).await;
    world.project(json!({})).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_failing_setup_shows_its_output_and_the_ticket_goes_on_once_it_is_mended() {
    let world = World::new().await;
    world.project(json!({"setup": "echo \"no package for $((6 * 7))\" >&2; exit 3"})).await;
    let ticket = world.ticket("unprepared", json!({})).await;
    let message = ticket.stalled("no package for 42").await;
    assert!(message.to_lowercase().contains("setup"), "{message}");
    world.project(json!({"setup": "true"})).await;
    ticket.verified().await;
}
