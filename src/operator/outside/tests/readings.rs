//! What a liaison reads.

use std::sync::Arc;

use serde_json::{Value, json};
use wiremock::{
    Mock, ResponseTemplate,
    matchers::{body_partial_json, path},
};

use super::world::{SCOPES, World, from};
use crate::{api::MAX_DESCRIPTION, workflow::Checks};

#[tokio::test]
async fn a_failed_reading_keeps_the_last_and_mending_the_cause_heals_it() {
    let world = World::new().await;
    world.api("writer", "POST issues", json!({"title": "One", "body": "Do it <!-- secretly -->\r\n"})).await;
    let mut errand = world.errand(Some("#1"), json!({}));
    Arc::make_mut(&mut errand.ticket).status = None;
    let driver = world.start(errand);
    let first = driver.view(|view| view.observed.is_some()).await.observed.unwrap();
    assert_eq!(first.issue.as_ref().unwrap().brief.description, "Do it");

    let fails_as =
        async |reason: &str| driver.view(|view| view.trouble.as_ref().is_some_and(|it| it.reason == reason)).await;
    world.secret("gitea", "token", "wrong").await;
    assert_eq!(fails_as("TokenRefused").await.observed, Some(first.clone()));
    world.secret("gitea", "token", &world.token("writer", SCOPES).await).await;
    assert_ne!(driver.view(|view| view.trouble.is_none()).await.observed.unwrap().secrets, first.secrets);
    world.api("writer", "PATCH issues/1", json!({"body": "a".repeat(MAX_DESCRIPTION + 1)})).await;
    fails_as("IssueTooLong").await;
    world.end().await;
}

#[tokio::test]
async fn only_trusted_people_and_listed_bots_are_heard() {
    let world = World::new().await;
    let head = world.push("a", "a\n").await;
    world.open_pull().await;
    for (role, body) in [
        ("stranger", "/ticketpod approve"),
        ("writer", "> === bot ===\n\nWhy? <!-- hidden -->"),
        ("writer", "=== bot ===\n\nfrom a script"),
        ("bot", "by hand"),
    ] {
        world.api(role, "POST issues/1/comments", json!({"body": body})).await;
    }
    let review = async |role, event: &str, body: &str, comments: Value| {
        let review = json!({"event": event, "body": body, "commit_id": head, "comments": comments});
        world.api(role, "POST pulls/1/reviews", review).await
    };
    let on_line = |body| json!([{"path": "a", "new_position": 1, "body": body}]);
    review("stranger", "REQUEST_CHANGES", "no", json!([])).await;
    review("writer", "REQUEST_CHANGES", "not so", on_line("here")).await;
    let robot = review("robot", "REQUEST_CHANGES", "beep", json!([])).await;
    review("bot", "PENDING", "unsent", on_line("unsent")).await;

    let mut driver = world.start(world.errand(None, json!({})));
    let read = driver.reading(|_| true).await;
    let mut taken: Vec<_> = read.comments.iter().map(|it| (it.text.as_str(), it.bot)).collect();
    taken.sort_unstable();
    let texts = ["> === bot ===\n\nWhy?", "beep", "by hand", "here\n\n(a:1)", "not so"];
    assert_eq!(taken, texts.map(|text| (text, text == "beep")));
    assert_eq!(read.pulls[0].change_requests, [world.login("robot"), world.login("writer")]);
    assert_eq!(read.pulls[0].bot_reviews, world.project.spec.pull_requests.review_bots);

    review("writer", "APPROVED", "Good now", json!([])).await;
    world.api("", &format!("POST pulls/1/reviews/{}/dismissals", robot["id"]), json!({"message": ""})).await;
    let later = world.push("b", "b").await;
    let read = driver.reading(|read| read.pulls[0].head == later && read.pulls[0].change_requests.is_empty()).await;
    assert_eq!((read.comments.len(), read.pulls[0].bot_reviews.len()), (texts.len(), 0));
    world.end().await;
}

#[tokio::test]
async fn checks_are_read_from_every_page_and_deployments_after_the_merge() {
    let mut world = World::new().await;
    let version = format!("{}/version", world.gateway.uri());
    world.project.spec.environments.push(from(json!({"name": "edge", "url": version, "versionURL": version})));
    let head = world.push("a", "a").await;
    world.open_pull().await;
    let stages = ["live", "edge"].map(|name| json!({"name": name, "deployment": {"environment": name}}));
    let mut driver = world.start(world.errand(None, json!({"workflow": stages})));
    driver.reading(|read| read.pulls[0].checks == Checks::Absent && read.pulls[0].mergeable == Some(true)).await;

    let set = async |commit: &str, context: &str, state: &str| {
        let status =
            json!({"context": context, "state": state, "description": "why", "target_url": "http://ci.example/1"});
        world.api("writer", &format!("POST statuses/{commit}"), status).await
    };
    set(head.as_str(), "slow", "pending").await;
    for number in 0..52 {
        set(head.as_str(), &format!("lint-{number}"), ["success", "warning", "skipped"][number % 3]).await;
    }
    set(head.as_str(), "unit", "failure").await;
    let failed = |checks: &Checks| matches!(checks, Checks::Failed(it) if it[0].log == "why\nhttp://ci.example/1");
    driver.reading(|read| failed(&read.pulls[0].checks)).await;
    set(head.as_str(), "unit", "success").await;
    driver.reading(|read| read.pulls[0].checks == Checks::Pending(vec!["slow".into()])).await;
    set(head.as_str(), "slow", "success").await;
    driver.reading(|read| matches!(&read.pulls[0].checks, Checks::Passed(names) if names.len() == 37)).await;

    world.api("writer", "POST pulls/1/merge", json!({"Do": "merge"})).await;
    assert!(driver.reading(|read| read.pulls[0].status.merge_commit.is_some()).await.deployed.is_empty());
    let later = world.api("writer", "POST contents/later", json!({"content": "YQo="})).await;
    let later = later["commit"]["sha"].as_str().unwrap();
    for hash in [later, &later[..7]] {
        let asked = Mock::given(path("/operator/ancestry")).and(body_partial_json(json!({"deployed": [hash]})));
        asked.respond_with(ResponseTemplate::new(200).set_body_json(true)).mount(&world.gateway).await;
    }
    set(later, "deploy/live", "success").await;
    driver.reading(|read| read.deployed.iter().eq(["live"])).await;
    let answer = ResponseTemplate::new(200).set_body_json(json!({"commit": later[..7]}));
    Mock::given(path("/version")).respond_with(answer).mount(&world.gateway).await;
    driver.reading(|read| read.deployed.len() == 2).await;
    world.end().await;
}
