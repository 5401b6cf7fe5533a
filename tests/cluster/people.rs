//! Comments, questions and commands, and the ways in which a ticket ends without a merge.

use reqwest::Method;
use serde_json::json;
use ticketpod::api::{Outcome, Phase};
use ticketpod_kit::{World, agent};

use crate::steps::{assert_holds, prompt, recording, says, short, with};

#[tokio::test]
async fn a_writer_is_answered_and_keeps_their_edit_and_a_stranger_reaches_nobody() {
    const DEV: &str = "case $PROMPT in
        *'Why lower case'*) pass 'The style guide wants it' ;;
        *'Say it twice'*) echo hello >>page.txt; pass 'Now it is there twice' ;;
        esac; echo hello >page.txt";
    let world = World::new().await;
    world.project(short("human", recording(&[("implement", DEV)]))).await;
    let (repo, ticket) = (world.repo(), world.ticket("greet", json!({})).await);
    let (branch, pull) = (ticket.verified().await.branch.unwrap(), ticket.pull_request().await);
    let body = repo.shows(pull, &["**review** passed"]).await.split("\n-----\n").next().unwrap().to_owned();
    repo.call(Method::PATCH, &format!("pulls/{pull}"), json!({"body": format!("Ship on Monday.\n\n{body}")})).await;

    let stranger = repo.by(&world.stranger);
    stranger.comment(pull, "/ticketpod cancel").await;
    stranger.review(pull, "REQUEST_CHANGES", "Add my advert", &[("page.txt", 1, "My advert goes here")]).await;
    repo.review(pull, "COMMENT", "", &[("page.txt", 1, "Say it twice")]).await;
    repo.comment_with(pull, "Now it is there twice").await;
    assert_eq!(repo.file(&branch, "page.txt").await.unwrap(), "hello\nhello\n");
    assert_holds(&prompt(&ticket, "dev", "implement").await, &["page.txt:1"], &["advert"]);
    says(&ticket, "maintainer to merge").await;

    repo.comment(pull, "Why lower case?").await;
    repo.comment_with(pull, "The style guide wants it").await;
    assert!(says(&ticket, "maintainer to merge").await.commands.is_empty());
    assert_eq!(ticket.stages_run().await, ["implement", "review", "implement", "review", "implement"]);
    let described =
        "implement is done\n\nSince then:\n\n- Now it is there twice\n\n### Evidence\n\n**review** passed (";
    assert!(repo.shows(pull, &[described]).await.starts_with("Ship on Monday."));

    repo.close(pull).await;
    assert_eq!(ticket.phase(Phase::Cancelled).await.outcome, Some(Outcome::Closed));
    repo.shows(pull, &["### Cancelled"]).await;
    assert_eq!((repo.pulls().await.len(), &repo.pull(pull).await["state"]), (1, &json!("closed")));
}

#[tokio::test]
async fn a_question_frees_the_place_until_it_is_answered() {
    const DEV: &str = "case $TICKETPOD_TICKET:$PROMPT in
        idle:*) pass 'The page already says so.' ;;
        *'Navy, please'*) echo navy >page.txt ;;
        *) ticketpod ask 'Which blue?'; exit ;;
        esac";
    let world = World::new().await;
    let limits = json!({"limits": {"maxActiveTickets": 1}});
    world.project(with(short("human", agent(&[("implement", DEV)])), &limits)).await;
    let (repo, issue) = (world.repo(), world.repo().open_issue("Make it blue", "").await);
    let ticket = world.ticket("blue", json!({"issue": issue})).await;
    assert_eq!(says(&ticket, "Which blue?").await.phase, Phase::Waiting);

    let idle = world.ticket("idle", json!({})).await.phase(Phase::Done).await;
    assert_eq!(idle.outcome, Some(Outcome::NoChange));
    assert_holds(&idle.message, &["The page already says so."], &[]);
    assert!(repo.pulls().await.is_empty());

    repo.shows(issue, &["dev asks", "Which blue?"]).await;
    repo.comment(issue, "Navy, please.").await;
    assert_eq!(repo.file(&ticket.verified().await.branch.unwrap(), "page.txt").await.unwrap(), "navy\n");
}

#[tokio::test]
async fn a_blocked_agent_says_why_and_goes_on_with_a_new_direction() {
    const DEV: &str =
        "case $PROMPT in *'Use a placeholder'*) echo logo >page.txt ;; *) blocked 'The logo is missing.' ;; esac";
    let world = World::new().await;
    world.project(short("human", agent(&[("implement", DEV)]))).await;
    let (repo, issue) = (world.repo(), world.repo().open_issue("Show the logo", "").await);
    let ticket = world.ticket("logo", json!({"issue": issue})).await;
    ticket.stalled("The logo is missing.").await;
    repo.comment_with(issue, "Stopped.").await;

    world.ticketpod(&["redirect", "logo", "Use a placeholder"]).await.succeeded();
    ticket.verified().await;
    repo.shows(issue, &["### Waiting"]).await;
}

#[tokio::test]
async fn nothing_is_pushed_after_a_suspend_or_a_cancel_however_it_is_given() {
    let world = World::new().await;
    let dev = r#"echo new >page.txt; echo $$ >/tmp/agent; hold "$TICKETPOD_RUN""#;
    world.project(short("human", agent(&[("implement", dev)]))).await;
    let (repo, issue) = (world.repo(), world.repo().open_issue("Change the page", "").await);
    let ticket = world.ticket("steered", json!({"issue": issue})).await;
    let at_work = async || {
        let status = says(&ticket, "is running").await;
        ticket.held("dev", &status.progress.active[0].name).await;
    };
    let stopped = async || {
        let is_gone = async || ticket.exec("dev", "[ ! -e /proc/$(cat /tmp/agent) ]").await.success.then_some(());
        ticket.eventually("stop its agent", is_gone).await;
    };

    at_work().await;
    repo.comment(issue, "/ticketpod suspend").await;
    repo.comment_with(issue, "Suspended. The agents are stopped").await;
    stopped().await;
    assert_eq!(world.ticketpod(&["resume", "steered"]).await.succeeded(), "Resumed.");
    at_work().await;
    let cancel = r#"[{"op": "add", "path": "/spec/commands/-", "value": {"action": "cancel"}}]"#;
    world.kubectl(&["patch", "ticket", "steered", "--type=json", "--patch", cancel]).await.succeeded();

    let status = ticket.phase(Phase::Cancelled).await;
    assert_eq!(status.commands.iter().map(|heard| heard.accepted).collect::<Vec<_>>(), [true; 3]);
    let no_pod = async || world.kubectl(&["get", "pods", "--output=name"]).await.succeeded().is_empty().then_some(());
    ticket.eventually("lose its pod", no_pod).await;
    repo.shows(issue, &["### Cancelled"]).await;
    assert_eq!(repo.head(&status.branch.unwrap()).await, None);
}
