//! What a liaison writes, and what it leaves alone.

use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use wiremock::{Mock, ResponseTemplate, matchers::path_regex};

use super::world::{World, eventually, from};
use crate::api::{AgentRun, Phase, PullState};

fn count(bodies: &[String], words: &str) -> usize {
    bodies.iter().filter(|body| body.contains(words)).count()
}

#[tokio::test]
async fn a_pull_request_is_opened_once_kept_current_and_never_written_over_a_person() {
    let world = World::new().await;
    let head = world.push("a", "a").await;
    for (run, summary) in [("dev-1", "First try"), ("dev-2", "Second try"), ("dev-3", "Third try"), ("qa-1", "Works")] {
        world.report(run, json!({"verdict": "pass", "summary": summary})).await;
    }
    let mut driver = world.start(world.errand(
        None,
        json!({
            "pullRequestsDue": true, "lastDevRun": "dev-1",
            "workflow": [{"name": "implement", "agent": {"role": "dev"}}, {"name": "qa", "agent": {"role": "qa"}}],
            "stages": {"qa": {"passed": head, "rounds": 1,
                "lanes": [{"slot": "qa", "run": "qa-1", "revision": head, "passed": true, "summary": ""}]}},
        }),
    ));
    assert_eq!(driver.reading(|read| !read.pulls.is_empty()).await.pulls[0].status.state, PullState::Draft);
    let body = async || from::<String>(world.get("pulls/1").await["body"].take());
    let link = format!("http://ticketpod.preview.example/runs/{}/qa-1/report", world.name);
    let first = body().await;
    assert!(["=== bot ===", "First try", "Works", &link].iter().all(|it| first.contains(it)), "{first}");
    assert!(!first.contains("@all"), "{first}");

    world
        .api("writer", "PATCH pulls/1", json!({"title": "WIP: Mine", "body": format!("My note\r\n\r\n{first}")}))
        .await;
    driver.errand.ready = true;
    driver.change(|status| status.progress.last_dev_run = Some("dev-2".into()));
    driver.reading(|read| read.pulls[0].status.state == PullState::Open).await;
    eventually("the description is current", async || body().await.contains("Second try")).await;
    assert!(body().await.starts_with("My note") && world.get("pulls/1").await["title"] == "Mine");

    driver.errand.ready = false;
    driver.change(|_| {});
    let edited = body().await.replace("Second try", "My words");
    world.api("writer", "PATCH pulls/1", json!({"title": "WIP: Mine", "body": edited})).await;
    driver.change(|status| status.progress.last_dev_run = Some("dev-3".into()));
    driver.reading(|read| read.pulls[0].status.state == PullState::Draft).await;
    let status = world.get("issues/1/comments").await[0].take();
    world.api("", &format!("DELETE issues/comments/{}", status["id"]), Value::Null).await;
    let checklist = format!("- [x] qa: 1 failed round, [report]({link})");
    eventually("the status is back", async || count(&world.bodies("issues/1/comments").await, &checklist) == 1).await;
    assert_eq!(body().await, edited);

    world.api("writer", "PATCH pulls/1", json!({"state": "closed"})).await;
    drop(driver);
    let mut restarted = world.start(world.errand(None, json!({"pullRequestsDue": true})));
    assert_eq!(restarted.reading(|_| true).await.pulls[0].status.state, PullState::Closed);
    restarted.post(json!({"id": "1", "kind": "Notice", "text": "Stopped"})).await;
    assert_eq!(world.bodies("pulls?state=all").await.len(), 1);
    world.end().await;
}

#[tokio::test]
async fn posts_are_made_once_across_a_restart_and_a_reopened_issue_stays_open() {
    let world = World::new().await;
    world.api("writer", "POST issues", json!({"title": "One", "body": "Text"})).await;
    let findings = json!([
        {"severity": "P1", "message": "Off by one", "file": "./a", "line": 1},
        {"severity": "P3", "message": "Naming </details>"},
    ]);
    let criteria = json!([{"id": "AC1", "met": false, "evidence": "a | b"}]);
    world
        .report("review", json!({"verdict": "fail", "summary": "No", "findings": findings, "criteria": criteria}))
        .await;
    let responses = json!([{"id": "F1", "text": "Off by one", "changed": false, "reason": "It counts from 0"}]);
    world.report("dev", json!({"verdict": "pass", "summary": "Done", "responses": responses})).await;

    let mut driver =
        world.start(world.errand(Some("1"), json!({"outbox": [{"id": "r", "kind": "Review", "run": "review"}]})));
    driver.reading(|_| true).await;
    assert!(!driver.post(json!({"id": "n", "kind": "Notice", "text": "Hello"})).await.delivered.contains("r"));
    world.push("a", "a\n").await;
    world.open_pull().await;
    driver.reading(|read| !read.pulls.is_empty()).await;
    driver.post(json!({"id": "none", "kind": "Replies", "run": "review"})).await;
    assert!(driver.post(json!({"id": "a", "kind": "Replies", "run": "dev"})).await.comments.is_empty());
    assert!(driver.post(json!({"id": "c", "kind": "CloseIssue"})).await.issue.as_ref().unwrap().closed);
    world.api("writer", "PATCH issues/1", json!({"state": "open"})).await;

    let errand = driver.errand.clone();
    drop(driver);
    let mut driver = world.start(errand);
    assert!(!driver.reading(|read| read.delivered.len() == 5).await.issue.as_ref().unwrap().closed);
    driver.change(|status| status.phase = Phase::Done);
    driver.view(|view| view.settled).await;
    let on_issue = world.bodies("issues/1/comments").await;
    assert_eq!([on_issue.len(), count(&on_issue, "Hello"), count(&on_issue, "### Done")], [2, 1, 1], "{on_issue:?}");
    let on_pull = world.bodies("issues/2/comments").await;
    assert!(on_pull.len() == 1 && on_pull[0].contains("**Not changed:**\n\nIt counts from 0"), "{on_pull:?}");
    let reviews = world.bodies("pulls/2/reviews").await;
    let parts = ["1 blocking, 1 advisory", "Naming &lt;/details>", "| AC1 | **not met** | a \\| b |"];
    assert!(reviews.len() == 1 && parts.iter().all(|part| reviews[0].contains(part)), "{reviews:?}");
    let lines =
        world.bodies(&format!("pulls/2/reviews/{}/comments", world.get("pulls/2/reviews").await[0]["id"])).await;
    assert!(lines.len() == 1 && lines[0].contains("P1, blocking"), "{lines:?}");
    world.end().await;
}

#[tokio::test]
async fn a_description_is_rewritten_only_over_the_text_that_was_approved() {
    let world = World::new().await;
    world.api("writer", "POST issues", json!({"title": "One", "body": "The original"})).await;
    for run in ["first", "second", "third"] {
        world.report(run, json!({"verdict": "pass", "summary": "ok", "output": format!("The {run} text")})).await;
    }
    let rewrite = |run| json!({"id": run, "kind": "Description", "run": run});
    let mut driver = world.start(world.errand(Some("1"), json!({})));
    driver.reading(|_| true).await;
    driver.post(rewrite("first")).await;
    let read = driver.post(rewrite("second")).await;
    let brief = &read.issue.as_ref().unwrap().brief;
    assert_eq!(read.own_text, Some(brief.digest()));
    let counts = ["first text", "second text", "The original"].map(|words| brief.description.matches(words).count());
    assert_eq!(counts, [0, 1, 1]);

    let edited = world.get("issues/1").await["body"].as_str().unwrap().replace("second", "edited");
    world.api("writer", "PATCH issues/1", json!({"body": edited})).await;
    assert_eq!(driver.post(rewrite("third")).await.own_text, None);
    assert_eq!(world.get("issues/1").await["body"], edited);
    assert_eq!(count(&world.bodies("issues/1/comments").await, "The third text"), 1);
    world.end().await;
}

#[tokio::test]
async fn a_write_that_keeps_failing_holds_up_neither_readings_nor_other_writes() {
    let world = World::new().await;
    world.api("writer", "POST issues", json!({"title": "One"})).await;
    world.push("a", "a").await;
    world.open_pull().await;
    let broken = Mock::given(path_regex("/report$")).respond_with(ResponseTemplate::new(500));
    let broken = broken.mount_as_scoped(&world.gateway).await;
    let mut driver =
        world.start(world.errand(Some("1"), json!({"outbox": [{"id": "r", "kind": "Review", "run": "x"}]})));
    driver.reading(|_| true).await;
    driver.view(|view| view.trouble.is_some()).await;
    driver.post(json!({"id": "n", "kind": "Notice", "text": "Still here"})).await;
    driver.change(|status| status.phase = Phase::Cancelled);
    eventually("it shows", async || count(&world.bodies("issues/1/comments").await, "### Cancelled") == 1).await;
    assert!(!driver.liaison.view().settled);
    drop(broken);
    driver.view(|view| view.settled && view.trouble.is_none()).await;
    world.end().await;
}

#[tokio::test]
async fn a_review_is_of_the_commit_that_the_run_saw_and_becomes_a_comment_if_the_host_refuses_it() {
    let world = World::new().await;
    let seen = world.push("a", "a\n").await.to_string();
    world.push("b", "b\n").await;
    world.open_pull().await;
    let mut driver = world.start(world.errand(None, json!({})));
    driver.reading(|_| true).await;
    let runs = Api::<AgentRun>::namespaced(world.outside.client.clone(), &world.name);
    for (name, commit) in [("placed", seen.clone()), ("refused", "f".repeat(40))] {
        let commits = json!([{"repository": "shop", "commit": commit}]);
        let spec = json!({"ticket": "work", "role": "review", "skill": "review", "stage": name, "commits": commits});
        runs.create(&PostParams::default(), &from(json!({"metadata": {"name": name}, "spec": spec}))).await.unwrap();
        let finding = json!({"severity": "P2", "message": format!("The {name} finding"), "file": "a", "line": 1});
        world.report(name, json!({"verdict": "pass", "summary": "Fine", "findings": [finding]})).await;
        driver.post(json!({"id": name, "kind": "Review", "run": name})).await;
    }
    assert_eq!(world.get("pulls/1/reviews").await[0]["commit_id"], seen);
    assert_eq!(count(&world.bodies("pulls/1/reviews").await, &format!("### placed of {}: passed", &seen[..8])), 1);
    assert_eq!(count(&world.bodies("issues/1/comments").await, "in a:1\n\nThe refused finding"), 1);
    world.end().await;
}
