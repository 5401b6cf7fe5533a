//! A Project's own image and settings.

use serde_json::json;
use ticketpod_kit::{World, agent, yaml};

#[tokio::test]
async fn an_image_with_only_a_shell_and_git_works() {
    let world = World::new().await;
    let agent = agent(&[("implement", r#"echo "$(id -u) $(command -v node || echo 'without node')" >page.txt"#)]);
    world.project(json!({"image": "localhost/ticketpod-test/plain:1", "agents": {"default": agent}})).await;
    let ticket = world.ticket("plain", json!({})).await;
    ticket.verified().await;

    let page = world.repo().file(&ticket.branch().await, "page.txt").await.unwrap();
    assert!(page.ends_with(" without node\n") && !page.starts_with("0 "), "{page}");
}

#[tokio::test]
async fn each_container_gets_the_variables_of_the_project_and_its_own() {
    let world = World::new().await;
    world.config_map("dev-settings", json!({"FOR_DEV": "from a ConfigMap"})).await;
    world.secret("app-settings", json!({"FOR_APP": "from a Secret"})).await;
    let mut spec = yaml(
        "
        env: [{name: SHARED, value: everyone}]
        roles:
          dev: {env: [{name: SHARED, value: replaced}], envFrom: [{configMapRef: {name: dev-settings}}]}
        preview: {command: node server.js, port: 3000, envFrom: [{secretRef: {name: app-settings}}]}
        ",
    );
    let tell = r#"said="$SHARED, ${FOR_DEV-unset}, ${FOR_APP-unset}"; echo "$said" >page.txt; pass "$said""#;
    spec["agents"] = json!({"default": agent(&[("implement | review", tell)])});
    world.project(spec).await;
    let ticket = world.ticket("configured", json!({})).await;

    assert_eq!(ticket.verified().await.progress.stages["review"].lanes[0].summary, "everyone, unset, unset");
    let mut browser = ticket.visit("replaced, from a ConfigMap, unset").await;
    let url = ticket.preview_url().await;
    for (name, value) in [("SHARED", "everyone"), ("FOR_APP", "from a Secret"), ("FOR_DEV", "")] {
        assert_eq!(browser.get(&format!("{url}/env/{name}")).await.text, value, "{name}");
    }
}
