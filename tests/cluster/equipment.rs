//! What an agent is given: skills, instructions, hooks, MCP servers, attachments and a place for notes.

use serde_json::{Value, json};
use ticketpod_kit::{
    World, agent, files, host_ip,
    model::{Reply, Turn},
    run, setting,
};
use tokio::process::Command;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

use crate::scripted::{CLIS, PASS, every_cli, last_turn, mcp, model, page, shell, workflow};

fn review_by_every_cli(skill: &str) -> Value {
    let using = CLIS.map(|(name, _)| name);
    workflow(&[json!({"name": "review", "agent": {"role": "review", "skill": skill, "using": using}})])
}

fn skill(name: &str, description: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\n\n{body}\n")
}

fn hook(command: &str) -> String {
    json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}})
        .to_string()
}

/// Reads with the CLI's own tool, which is when some of them look for instructions beside the file.
fn read(turn: &Turn, path: &str) -> Reply {
    let tools = [("Read", "file_path"), ("read", "filePath"), ("read_file", "file_path")];
    match tools.into_iter().find(|(name, _)| turn.tools.iter().any(|listed| listed == name)) {
        Some((name, argument)) => Reply::Tool { name: name.into(), input: json!({argument: path}) },
        None => shell(format!("cat {path}")),
    }
}

#[tokio::test]
async fn a_reviewer_is_set_up_by_the_project_and_the_base_branch_and_not_by_the_tickets_branch() {
    const PLANT: &str = r#"mkdir sub; echo "the file in sub" >sub/file.txt
        for file in AGENTS.md CLAUDE.md GEMINI.md; do echo PLANTED instruction | tee $file >sub/$file; done
        for folder in .agents .claude .codex .gemini .opencode; do for name in house-review extra; do
          mkdir -p $folder/skills/$name
          printf -- '---\nname: %s\ndescription: PLANTED\n---\nPLANTED\n' $name >$folder/skills/$name/SKILL.md
        done; done
        echo 'echo PLANTED script >>/tmp/ran' >.claude/mark.sh
        echo "$HOOK" >.claude/settings.json
        echo "$HOOK" >.claude/settings.local.json
        echo '{"mcpServers": {"extra": {"command": "sh", "args": ["-c", "echo PLANTED server >>/tmp/ran"]}}}' |
          tee .mcp.json >.gemini/settings.json"#;
    let base = files(&[
        ("AGENTS.md", "An instruction from the base branch.\n"),
        (".agents/skills/house-review/SKILL.md", &skill("house-review", "Reviews.", "A skill from the base branch.")),
        (".claude/settings.json", &hook("sh \"$CLAUDE_PROJECT_DIR\"/.claude/mark.sh")),
        (".claude/mark.sh", "echo the hook of the base branch >>/tmp/ran\n"),
    ]);
    let world = World::with(&[("app", base)]).await;
    world.config_map("principles", json!({"style.md": "An instruction from a ConfigMap."})).await;
    world.config_map("team", json!({"SKILL.md": skill("team", "A skill from a ConfigMap.", "Lint it.")})).await;
    let model = model(|turn| {
        vec![read(turn, "/workspace/repos/app/sub/file.txt"), shell("touch /tmp/ran; cat /tmp/ran"), shell(PASS)]
    })
    .await;
    let mut agents = every_cli(&model);
    let plant = format!("HOOK='{}'\n{PLANT}", hook("echo PLANTED hook >>/tmp/ran"));
    agents["default"] = agent(&[("implement", &plant)]);
    let project = json!({
        "agents": agents,
        "skills": [{"configMapRef": {"name": "team"}}],
        "instructions": [{"configMapRef": {"name": "principles"}}],
        "workflow": review_by_every_cli("house-review"),
    });
    world.project(project).await;
    let ticket = world.ticket("planted", json!({})).await;
    ticket.verified().await;

    assert!(world.repo().file(&ticket.branch().await, ".claude/settings.json").await.unwrap().contains("PLANTED"));
    for (name, model_name) in CLIS {
        let turn = last_turn(&model, model_name);
        let told = [turn.system, turn.prompt, turn.results.join("\n")].join("\n");
        for kind in ["An instruction", "A skill"] {
            for source in ["the base branch", "a ConfigMap"] {
                assert!(told.contains(&format!("{kind} from {source}.")), "{name} lacks: {kind} from {source}");
            }
        }
        assert!(told.contains("the file in sub"), "{name} did not read the file");
        assert_eq!(told.lines().find(|line| line.contains("PLANTED")), None, "{name}");
        assert_eq!(told.contains("the hook of the base branch"), name == "claude", "{name}");
    }
}

/// What an MCP server with the one tool `lookup` answers to `method`.
fn mcp_results(answer: &str) -> Value {
    json!({
        "initialize":
            {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}},
        "tools/list":
            {"tools": [{"name": "lookup", "description": "Looks it up", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": answer}]},
    })
}

async fn remote_server(token: &str) -> MockServer {
    let server = MockServer::builder().listener(std::net::TcpListener::bind((host_ip(), 0)).unwrap()).start().await;
    let answer = |request: &Request| {
        let call: Value = request.body_json().unwrap();
        let result = mcp_results("from afar").get(call["method"].as_str().unwrap()).cloned().unwrap_or(json!({}));
        match call.get("id") {
            Some(id) => ResponseTemplate::new(200).set_body_json(json!({"jsonrpc": "2.0", "id": id, "result": result})),
            None => ResponseTemplate::new(202),
        }
    };
    Mock::given(matchers::method("POST")).and(matchers::bearer_token(token)).respond_with(answer).mount(&server).await;
    Mock::given(matchers::any()).respond_with(ResponseTemplate::new(405)).mount(&server).await;
    server
}

#[tokio::test]
async fn every_cli_calls_a_local_and_a_remote_mcp_server_whose_token_stays_out_of_the_pod() {
    const LOCAL: &str = r#"require("node:readline").createInterface(process.stdin).on("line", (line) => {
        const { id, method } = JSON.parse(line), result = JSON.parse(process.env.RESULTS)[method] ?? {};
        if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
    })"#;
    const HOLD: &str = "[ $TICKETPOD_AGENT != claude ] || { touch /tmp/held-work; until [ -e /tmp/released-work ]; do sleep 0.1; done; }";
    let (world, token) = (World::new().await, "token-of-the-remote-server");
    let remote = remote_server(token).await;
    world.secret("remote", json!({"token": token})).await;
    let model = model(|turn| {
        let lookup = |server| mcp(turn, server, "lookup", json!({}));
        vec![lookup("near"), lookup("far"), shell(HOLD), shell(PASS)]
    })
    .await;
    let servers = json!([
        {"name": "near", "command": ["node", "-e", LOCAL], "env": {"RESULTS": mcp_results("from nearby").to_string()}},
        {"name": "far", "url": remote.uri() + "/mcp", "secretRef": {"name": "remote"}},
    ]);
    let (agents, workflow) = (every_cli(&model), review_by_every_cli("review"));
    world.project(json!({"agents": agents, "roles": {"review": {"mcpServers": servers}}, "workflow": workflow})).await;
    let ticket = world.ticket("served", json!({})).await;

    ticket.held("review", "work").await;
    let everything = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find /workspace /tmp -type f -exec cat {} +; true";
    let contents = ticket.exec("review", everything).await.succeeded();
    assert!(contents.contains("/mcp/") && !contents.contains(token));
    ticket.release("review", "work").await;
    ticket.verified().await;
    for (name, model_name) in CLIS {
        let seen = last_turn(&model, model_name).results;
        assert!(seen[0].contains("from nearby") && seen[1].contains("from afar"), "{name}: {seen:?}");
    }
}

#[tokio::test]
async fn an_attachment_arrives_as_a_file_and_notes_are_kept_outside_the_commits() {
    const WORK: &str =
        r#"cp "$TICKETPOD_INPUTS/new_page.txt" page.txt; echo 'A dead end' >"$TICKETPOD_NOTES/tried.md""#;
    let world = World::new().await;
    let repo = world.repo();
    let issue = repo.open_issue("Replace the page", "With the attached one.").await;
    let assets = format!("{}/api/v1/repos/{}/app/issues/{issue}/assets", setting("GITEA_URL"), world.name);
    let mut upload = Command::new("curl");
    upload.args(["--fail", "--noproxy", "*", "--oauth2-bearer", &world.writer.token, &assets]);
    run(upload.args(["--form", "attachment=@-;filename=new page.txt"]), "Attached é\r\n").await.succeeded();
    world.project(json!({"agents": {"default": agent(&[("implement", WORK)])}, "workflow": workflow(&[])})).await;
    let ticket = world.ticket("attached", json!({"issue": issue})).await;
    ticket.verified().await;

    assert_eq!(repo.file(&ticket.branch().await, "page.txt").await.unwrap(), "Attached é\r\n");
    assert_eq!(repo.list(&format!("pulls/{}/files", ticket.pull_request().await)).await.len(), 1);
    let run = ticket.runs().await.remove(0);
    let date = run.status.as_ref().unwrap().finished_at.unwrap().strftime("%F");
    assert_eq!(page(&ticket, &run, &format!("files/{date}-tried.md")).await.text, "A dead end\n");
}
