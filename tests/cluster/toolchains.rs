//! Agent CLIs in a user's own image.

use serde_json::json;
use ticketpod::api::FaultKind;
use ticketpod_kit::{World, files, model::Reply};

use crate::scripted::{PASS, PASS_QA, cli, every_cli, fault, is_in, last_turn, model, shell, workflow};

const SERVER: &str = r#"package main

import "net/http"

func main() { http.ListenAndServe(":3000", http.NotFoundHandler()) }
"#;
const TEST: &str = "package main\n\nimport \"testing\"\n\nfunc TestNothing(t *testing.T) {}\n";

#[tokio::test]
async fn each_cli_is_brought_into_a_go_image_with_the_model_of_its_role_or_stage() {
    let world = World::with(&[("app", files(&[("go.mod", "module example.com/app\n"), ("main.go", SERVER)]))]).await;
    let model = model(|turn| {
        let mut steps = vec![shell("go test ./...; command -v node || echo without node"), shell(PASS)];
        if is_in(turn, "implement") {
            steps.insert(0, shell(format!("cat >main_test.go <<'END'\n{TEST}END")));
        } else if is_in(turn, "qa") {
            steps[1] = shell(format!("{PASS_QA} Done"));
        } else if turn.tools.contains(&"grep".into()) {
            steps.insert(1, Reply::Tool { name: "grep".into(), input: json!({"pattern": "func Test"}) });
        }
        steps
    })
    .await;
    let gates = [
        json!({"name": "review", "agent": {"role": "review", "skill": "review", "using": ["codex", "opencode", "gemini"]}}),
        json!({"name": "qa", "agent": {"role": "qa", "skill": "browser-qa", "model": "claude-opus-5-5"}}),
    ];
    let project = json!({
        "image": "localhost/ticketpod-test/toolchain:1",
        // It would fail in QA's image, which has a browser and no Go.
        "setup": "go version",
        "preview": {"command": "go run .", "port": 3000},
        "agents": every_cli(&model),
        "roles": {"dev": {"agent": "claude"}, "qa": {"agent": "claude"}},
        "workflow": workflow(&gates),
    });
    world.project(project).await;
    world.ticket("gopher", json!({})).await.verified().await;

    for name in ["claude-sonnet-5-5", "gpt-6.1-sol", "qwen3-coder", "gemini-2.5-pro"] {
        let seen = last_turn(&model, name).results.join("\n");
        assert!(seen.contains("ok  \texample.com/app") && seen.contains("without node"), "{name}: {seen}");
    }
    let found = &last_turn(&model, "qwen3-coder").results[1];
    assert!(found.contains("TestNothing"), "{found}");
    assert!(is_in(&last_turn(&model, "claude-sonnet-5-5"), "implement"));
    let qa = last_turn(&model, "claude-opus-5-5");
    assert!(is_in(&qa, "qa") && qa.tools.contains(&"mcp__browser__browser_navigate".into()));
}

#[tokio::test]
async fn a_missing_tool_is_named_before_a_token_is_spent() {
    let world = World::new().await;
    let model = model(|_| vec![shell(format!("echo hello >page.txt && {PASS}"))]).await;
    let mut project = json!({
        "agents": {"default": cli("claude", "claude-sonnet-5-5", &model)},
        "roles": {"dev": {"mcpServers": [{"name": "schema", "command": ["schema-mcp"]}]}},
        "workflow": workflow(&[]),
    });
    world.project(project.clone()).await;
    let ticket = world.ticket("unequipped", json!({})).await;
    ticket.stalled("`schema-mcp`, which the image of dev lacks").await;
    assert_eq!(fault(&ticket.runs().await[0]).unwrap().kind, FaultKind::MissingTool);
    assert_eq!(model.turns().len(), 0);

    project["roles"] = json!(null);
    world.project(project).await;
    ticket.verified().await;
}
