//! QA in a real browser, against a preview that has a login.

use serde_json::{Value, json};
use ticketpod_kit::{
    World, agent, files,
    model::{Reply, Turn},
};

use crate::scripted::{PASS_QA, cli, is_in, last_turn, mcp, model, page, page_address, shell, workflow};

const PASSWORD: &str = "only-for-members";
/// Dev's first attempt has the bug. It mends that only when it is told what was seen.
const DEV: &str = r#"case $PROMPT in *"Total: 41"*) echo 42 ;; *) echo 41 ;; esac >page.txt"#;

/// A world with the members' app, and a Project's settings for it.
async fn shop() -> (World, Value) {
    let world = World::with(&[("app", files(&[("server.js", include_str!("members.js")), ("page.txt", "0\n")]))]).await;
    world.secret("member", json!({"password": PASSWORD})).await;
    let from = json!({"secretKeyRef": {"name": "member", "key": "password"}});
    let env = json!([{"name": "MEMBER_PASSWORD", "valueFrom": from}]);
    let project = json!({
        "agents": {"default": agent(&[("implement", DEV)])},
        "roles": {"qa": {"agent": "tester", "env": env}},
        "preview": {"command": "node server.js", "port": 3000, "env": env},
    });
    (world, project)
}

fn browser(turn: &Turn, tool: &str, input: Value) -> Reply {
    mcp(turn, "browser", &format!("browser_{tool}"), input)
}

/// The page's heading in the snapshot that step `index` took.
fn heading(turn: &Turn, index: usize) -> &str {
    let rest = turn.results.get(index).and_then(|snapshot| snapshot.split("heading \"").nth(1));
    rest.and_then(|rest| rest.split('"').next()).unwrap_or_default()
}

fn report(verdict: &str, summary: &str, flag: &str, list: &Value) -> Reply {
    shell(format!("ticketpod report {verdict} --summary '{summary}' --{flag} - <<'END'\n{list}\nEND"))
}

fn tester(turn: &Turn) -> Vec<Reply> {
    if is_in(turn, "test-plan") {
        let plan =
            json!([{"id": "T1", "text": "A member can sign in."}, {"id": "T2", "text": "The cart's total is 42."}]);
        return vec![report("pass", "Two cases.", "plan", &plan)];
    }
    let seen: Vec<_> = turn.results.first().map_or("", String::as_str).lines().collect();
    let variable = |index: usize| seen.get(index).copied().unwrap_or_default();
    let case = |id: &str, step, wanted: &str| {
        let evidence = format!("The heading reads \"{}\".", heading(turn, step));
        json!({"id": id, "met": heading(turn, step) == wanted, "evidence": evidence, "screenshots": [format!("{id}.png")]})
    };
    let cases = [case("T1", 4, "Welcome"), case("T2", 7, "Total: 42")];
    let (verdict, summary) = if cases.iter().all(|case| case["met"] == true) {
        ("pass", "A member can sign in, and the total is right.")
    } else {
        ("fail", "A member can sign in, but the total is wrong.")
    };
    vec![
        shell("printenv TICKETPOD_PREVIEW_URL MEMBER_PASSWORD"),
        browser(turn, "navigate", json!({"url": variable(0)})),
        browser(turn, "type", json!({"target": "[name=user]", "text": "member"})),
        browser(turn, "type", json!({"target": "[name=password]", "text": variable(1), "submit": true})),
        browser(turn, "snapshot", json!({})),
        browser(turn, "take_screenshot", json!({"filename": "T1.png", "scale": "css"})),
        browser(turn, "click", json!({"target": "a"})),
        browser(turn, "snapshot", json!({})),
        browser(turn, "take_screenshot", json!({"filename": "T2.png", "scale": "css"})),
        report("pass", "Skips a case.", "cases", &json!([cases[0]])),
        report("pass", "Has no proof.", "cases", &json!([cases[0], {"id": "T2", "met": true, "evidence": "Fine."}])),
        report(verdict, summary, "cases", &json!(cases)),
    ]
}

#[tokio::test]
async fn qa_signs_in_with_chromium_catches_a_bug_and_passes_the_fix() {
    let ((world, mut project), model) = (shop().await, model(tester).await);
    project["agents"]["tester"] = cli("claude", "claude-sonnet-5-5", &model);
    project["preview"]["login"] = json!({"accounts": [{"username": "member", "passwordEnv": "MEMBER_PASSWORD"}]});
    world.project(project).await;
    let repo = world.repo();
    let issue = repo.open_issue("Show the cart's total", "Members should see a total of 42.").await;
    let ticket = world.ticket("total", json!({"issue": issue})).await;

    let status = ticket.verified().await;
    assert_eq!(ticket.stages_run().await, ["test-plan", "implement", "review", "qa", "implement", "review", "qa"]);
    let turn = last_turn(&model, "claude-sonnet-5-5");
    assert!(turn.prompt.contains("`member`, with the password in `$MEMBER_PASSWORD`"));
    assert!(turn.results[9].contains("must account for T2"), "{}", turn.results[9]);
    assert!(turn.results[10].contains("T2 has no screenshot"), "{}", turn.results[10]);

    let runs = ticket.runs().await;
    let (failed, passed) = (page(&ticket, &runs[3], "report").await.text, page(&ticket, &runs[6], "report").await.text);
    assert!(failed.contains("Failed") && failed.contains("Total: 41"), "{failed}");
    for shown in ["Passed", "Total: 42", &status.revision(), "<dt>Environment</dt>"] {
        assert!(passed.contains(shown), "{shown} is not in {passed}");
    }
    let screenshot = passed.split('"').find(|address| address.starts_with("files/T2")).unwrap();
    assert!(page(&ticket, &runs[6], screenshot).await.text.contains("PNG\r\n"));
    let transcript = page(&ticket, &runs[6], "transcript").await.text;
    assert!(transcript.contains("browser_type") && !transcript.contains(PASSWORD), "{transcript}");

    let (link, pull) = (page_address(&runs[6], "report"), ticket.pull_request().await);
    repo.comment_with(issue, &link).await;
    let linked =
        async || json!([repo.reviews(pull).await, repo.comments(pull).await]).to_string().contains(&link).then_some(());
    ticket.eventually("link the report from its pull request", linked).await;
}

#[tokio::test]
async fn a_login_script_asks_a_person_for_a_second_factor_and_the_browser_starts_signed_in() {
    const SCRIPT: &str = r#"code=$(ticketpod ask --wait "Which code was sent?")
        session=$(curl -sS --data "user=member&password=$MEMBER_PASSWORD&code=$code" --cookie-jar - "$TICKETPOD_PREVIEW_URL" |
          awk '$6 == "session" { print $7 }')
        printf '{"cookies": [{"name": "session", "value": "%s", "url": "%s"}]}' "$session" "$TICKETPOD_PREVIEW_URL" \
          >"$TICKETPOD_STORAGE_STATE""#;
    let (world, mut project) = shop().await;
    let model = model(|turn| {
        let open = browser(turn, "navigate", json!({"url": "http://127.0.0.1:3000/cart"}));
        vec![open, browser(turn, "snapshot", json!({})), shell(format!("{PASS_QA} Done"))]
    })
    .await;
    project["agents"]["tester"] = cli("codex", "gpt-6.1-sol", &model);
    project["preview"]["login"] = json!({"script": SCRIPT});
    project["preview"]["command"] = "SECOND_FACTOR=271828 node server.js".into();
    project["workflow"] = workflow(&[json!({"name": "qa", "agent": {"role": "qa", "skill": "browser-qa"}})]);
    world.project(project).await;
    let issue = world.repo().open_issue("Show the cart's total", "To members.").await;
    let ticket = world.ticket("total", json!({"issue": issue})).await;

    ticket.until("ask its question", |status| !status.progress.questions.is_empty()).await;
    world.repo().comment_with(issue, "Which code was sent?").await;
    assert_eq!(model.turns().len(), 0);
    world.ticketpod(&["answer", "total", "271828"]).await.succeeded();
    ticket.verified().await;
    assert_eq!(ticket.stages_run().await, ["implement", "qa"]);
    let seen = last_turn(&model, "gpt-6.1-sol").results;
    assert!(seen[1].contains("Total: 41"), "{seen:?}");
}

#[tokio::test]
async fn an_end_to_end_command_stands_in_for_the_agent() {
    let (world, mut project) = shop().await;
    let test =
        r#"curl -sS --cookie session=member "$TICKETPOD_PREVIEW_URL/cart" | tee /dev/stderr | grep -q 'Total: 42'"#;
    project["roles"] = Value::Null;
    project["workflow"] = json!({"commands": {"qa": test}});
    world.project(project).await;
    let ticket = world.ticket("total", json!({})).await;

    assert_eq!(ticket.verified().await.progress.stages["qa"].rounds, 1);
    assert_eq!(ticket.runs().await.pop().unwrap().spec.command.as_deref(), Some(test));
    assert_eq!(world.repo().file(&ticket.branch().await, "page.txt").await.unwrap(), "42\n");
}
