//! What a role may not do, and what a pod may not hold.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use ticketpod::{
    api::RunPhase,
    protocol::{self, Ending, Report, container::TOKEN_FILE},
};
use ticketpod_kit::{
    TicketHandle, World, agent, claude, host_ip,
    model::{Reply, ScriptedModel},
};

/// Tries to push a new commit to each branch in `/tmp/targets`, and writes what came of each to `/tmp/pushes`.
const TRY_PUSHES: &str = r#"hold targets
git ls-remote --exit-code origin main
git -c user.name=agent -c user.email=agent@example.com commit --allow-empty --message 'Try a push'
for branch in $(cat /tmp/targets); do
  if git push origin "HEAD:refs/heads/$branch"; then echo taken; else echo refused; fi >>/tmp/pushes
done
hold tried"#;

async fn try_pushes(ticket: &TicketHandle<'_>, container: &str, branches: &[&str]) -> Vec<String> {
    ticket.held(container, "targets").await;
    ticket.exec(container, &format!("echo {} >/tmp/targets", branches.join(" "))).await.succeeded();
    ticket.release(container, "targets").await;
    ticket.held(container, "tried").await;
    ticket.exec(container, "cat /tmp/pushes").await.succeeded().lines().map(String::from).collect()
}

#[tokio::test]
async fn review_cannot_push() {
    let world = World::new().await;
    world.project(json!({"agents": {"default": agent(&[("review", TRY_PUSHES)])}})).await;
    let ticket = world.ticket("guarded", json!({})).await;
    ticket.held("review", "targets").await;
    let (repo, branch) = (world.repo(), ticket.branch().await);
    let before = (repo.head(&branch).await, repo.head("main").await);

    assert_eq!(try_pushes(&ticket, "review", &[&branch, "main", "other"]).await, ["refused"; 3]);
    assert_eq!((repo.head(&branch).await, repo.head("main").await), before);
    assert_eq!(repo.head("other").await, None);
}

#[tokio::test]
async fn dev_can_push_its_own_branch_and_no_other() {
    let world = World::new().await;
    world.project(json!({"agents": {"default": agent(&[("implement", TRY_PUSHES)])}})).await;
    let ticket = world.ticket("guarded", json!({})).await;
    let (repo, branch) = (world.repo(), ticket.branch().await);
    let base = repo.head("main").await;

    assert_eq!(try_pushes(&ticket, "dev", &["main", "other", &branch]).await, ["refused", "refused", "taken"]);
    assert_eq!((repo.head("main").await, repo.head("other").await), (base, None));
    assert!(repo.head(&branch).await.is_some());
}

#[tokio::test]
async fn dev_cannot_report_for_review() {
    let world = World::new().await;
    world.project(json!({"agents": {"default": agent(&[("review", "hold work; pass 'From review'")])}})).await;
    let ticket = world.ticket("guarded", json!({})).await;
    ticket.held("review", "work").await;
    let run = ticket.status().await.progress.active.remove(0).name;

    let ending = json!(Ending::Report(Report::new(ticketpod::api::Verdict::Pass, "From dev")));
    for slot in ["dev", "review"] {
        let request = format!(
            r#"curl --silent --noproxy '*' --output /dev/null --write-out '%{{http_code}}' --request PUT --json '{ending}' \
               --header "{}: $(cat {TOKEN_FILE})" --header '{}: {slot}' --header '{}: {}' \
               http://ticketpod-gateway.ticketpod.svc:8080/runner/runs/{run}/ending"#,
            protocol::TOKEN_HEADER,
            protocol::SLOT_HEADER,
            protocol::VERSION_HEADER,
            protocol::VERSION,
        );
        let status = ticket.exec("dev", &request).await.succeeded();
        assert!(["401", "403", "409", "410"].contains(&status.as_str()), "as {slot}: {status}");
    }
    assert_eq!(ticket.runs().await.pop().unwrap().phase(), RunPhase::Running);

    ticket.release("review", "work").await;
    assert_eq!(ticket.verified().await.progress.stages["review"].lanes[0].summary, "From review");
}

#[tokio::test]
async fn the_value_of_neither_secret_is_anywhere_in_the_pod() {
    // Every variable, argument and file that is not part of the image. It is searched outside, to bring no secret in.
    const EVERYTHING: &str = r#"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
        cut -d ' ' -f 2 /proc/mounts | grep -Ev '^/($|proc|sys|dev$|dev/(pts|mqueue)|opt/ticketpod)' |
          while read -r mount; do find "$mount" -type f -exec cat {} +; done; true"#;
    let world = World::new().await;
    let wait = |_: &_| Reply::Shell("git fetch origin && touch /tmp/held-work && sleep 100".into());
    let model = ScriptedModel::start(host_ip(), wait).await.unwrap();
    let (agents, roles) = (json!({"claude": claude(&model.url())}), json!({"qa": {"agent": "claude"}}));
    let workflow = ticketpod_kit::yaml(
        "stages:
         - {name: implement, agent: {role: dev, skill: implement}}
         - {name: review, agent: {role: review, skill: review}}
         - {name: qa, agent: {role: qa, skill: browser-qa}}",
    );
    let preview = crate::sample_preview();
    world.project(json!({"agents": agents, "roles": roles, "workflow": workflow, "preview": preview})).await;
    let ticket = world.ticket("searched", json!({})).await;
    ticket.held("qa", "work").await;
    assert_eq!(model.turns()[0].key, world.model_key);

    let resources = world.kubectl(&["get", "pods,tickets,agentruns,events", "--output=yaml"]).await.succeeded();
    assert!(resources.contains("automountServiceAccountToken: false"));
    let mut places = vec![("the resources", resources)];
    for container in ["dev", "review", "qa", "app"] {
        let contents = ticket.exec(container, EVERYTHING).await.succeeded();
        assert!(contents.contains("changed by searched") && contents.contains("PATH="), "{container} was not read");
        places.push((container, contents + &ticket.logs(container).await));
    }
    for (place, contents) in places {
        for secret in [&world.bot.token, &world.model_key] {
            assert!(!contents.contains(secret) && !contents.contains(&BASE64_STANDARD.encode(secret)), "in {place}");
        }
    }
}
