//! What the other tests take for granted: that the harness acts on Gitea as a person would, and cleans up.

use reqwest::Method;
use serde_json::json;
use ticketpod_kit::{Account, World, files, kubectl};

#[tokio::test]
async fn a_writer_takes_a_change_from_an_issue_to_a_merge() {
    let world = World::with(&[("api", files(&[("a/b.txt", "1\n")])), ("web", files(&[("c.txt", "é")]))]).await;
    let repo = world.repo();
    assert_eq!(world.repositories[1].file("main", "c.txt").await.unwrap(), "é");
    let issue = repo.open_issue("Count on", "To two.").await;
    repo.label(issue, "small").await;
    repo.by(&world.stranger).comment(issue, "Yes, please.").await;
    assert_eq!(repo.comments(issue).await, ["Yes, please."]);

    repo.push_file("work/two", "a/b.txt", "2\n").await;
    let commit = repo.push_file("work/two", "new.txt", "new\n").await;
    assert_eq!(repo.head("work/two").await.as_ref(), Some(&commit));
    let pull = repo.by(&world.bot).open_pull("work/two", "Count to two").await;
    repo.set_status(&commit, "ci", "success", "All passed").await;
    repo.review(pull, "APPROVED", "Good.", &[("a/b.txt", 1, "Right.")]).await;
    repo.merge(pull).await;
    repo.close(issue).await;

    assert_eq!(repo.file("main", "a/b.txt").await.unwrap(), "2\n");
    assert_eq!(repo.reviews(pull).await[0]["comments_count"], 1);
    assert_eq!(repo.pulls().await[0]["merged"], true);
    let issue = repo.issue(issue).await;
    assert_eq!((&issue["state"], &issue["labels"][0]["name"]), (&json!("closed"), &json!("small")));
}

#[tokio::test]
async fn a_stranger_cannot_write() {
    let world = World::new().await;
    let path = format!("repos/{}/app/contents/new.txt", world.name);
    assert_eq!(world.stranger.try_call(Method::POST, &path, json!({"content": "eA=="})).await.0, 403);
}

#[tokio::test]
async fn a_dropped_world_is_removed() {
    let name = World::new().await.name.clone();
    for path in [format!("orgs/{name}"), format!("users/{name}-bot")] {
        assert_eq!(Account::admin().find(&path).await, None);
    }
    let namespace = kubectl(&name, &["get", "namespace", &name, "--ignore-not-found"]).await.succeeded();
    assert!(!namespace.contains("Active"), "{namespace}");
}
