//! Pushes, and each reason to refuse one.

use super::*;
use crate::api::{PullRequestStatus, PullState};

const PUSH: &str = "cd dev; git push origin work";

#[tokio::test]
async fn an_acknowledged_push_is_at_the_code_host_and_in_the_mirror() {
    let world = World::new().await;
    world.start_work().await;
    let large = "head -c 3000000 /dev/urandom >large; save a 1; git push -o ci.skip origin work";
    let head =
        world.pod(&format!("cd dev; {large}; save a 2; git push origin work; git rev-parse HEAD")).await.unwrap();
    assert!(world.person("git ls-remote $HOST/app work").await.starts_with(&head));
    world.cluster.lock().token = "wrong".into();
    assert_eq!(world.pod("git clone -b work $HOST/app review; cat review/a").await.unwrap(), "2");
    world.assert_refused("cd dev; save a 3; git push origin work", "Secret code-host").await;
}

#[tokio::test]
async fn dev_moves_only_its_branch_and_only_forward() {
    let world = World::new().await;
    world.start_work().await;
    world.pod("cd dev; save a 1; git push origin work; save a 2; git tag v1").await.unwrap();
    for (arguments, words) in [
        ("work:trunk", "may push only refs/heads/work"),
        ("work:other", "may push only refs/heads/work"),
        ("work v1", "may push only refs/heads/work"),
        (":work", "cannot be deleted"),
        ("+trunk:work", "(non-fast-forward)"),
    ] {
        world.assert_refused(&format!("cd dev; git push origin {arguments}"), words).await;
    }
    world.cluster.lock().status.branch = Some("trunk".into());
    world.assert_refused("cd dev; git push origin work:trunk", "is a base branch").await;
}

#[tokio::test]
async fn a_push_needs_dev_a_live_run_and_an_open_pull_request_and_leaves_nothing_otherwise() {
    let world = World::new().await;
    world.start_work().await;
    let head = world.pod("cd dev; head -c 3000000 /dev/urandom >large; save a 1; git rev-parse HEAD").await.unwrap();
    world.cluster.lock().is_live = Ok(false);
    world.assert_refused(PUSH, "no live run").await;
    world.cluster.lock().is_live = Err(super::super::api_unreachable("no answer"));
    world.assert_refused(PUSH, "503").await;
    let (repository, url) = ("app".into(), String::new());
    let pull = PullRequestStatus { repository, number: 1, url, state: PullState::Closed, merge_commit: None };
    world.cluster.lock().status.pull_requests = vec![pull];
    world.assert_refused(PUSH, "merged or closed").await;
    world.cluster.lock().slot = "review".parse().unwrap();
    world.assert_refused(PUSH, "only dev may push, and this is review").await;
    assert_eq!(world.survey().await.unwrap().head, None);
    world.assert_refused(&format!("cd mirrors/*; ls objects | grep tmp >&2 || git cat-file -t {head}"), "fatal").await;
}

#[tokio::test]
async fn a_malformed_object_is_refused() {
    let world = World::new().await;
    world.start_work().await;
    let commit = r#"printf "tree $(git write-tree)\nauthor x\n\n" | git hash-object -t commit -w --literally --stdin"#;
    world.assert_refused(&format!("cd dev; git push origin $({commit}):refs/heads/work"), "broken object").await;
}

#[tokio::test]
async fn ci_changes_pass_only_if_they_are_not_devs_or_the_project_allows_them() {
    let world = World::new().await;
    world.person("cd app; save Jenkinsfile \"$(seq 20)\"; git push").await;
    world.start_work().await;
    world.assert_refused("cd dev; git mv Jenkinsfile x; save a 1; git push origin work", "(Jenkinsfile)").await;

    let edit = |line| format!("sed -i {line}s/$/x/ Jenkinsfile; git commit -am edit");
    let on_branch = format!("git switch -c work; {}; git push origin work", edit(1));
    world.person(&format!("cd app; {on_branch}; git switch trunk; {}; save .drone.yml 1; git push", edit(20))).await;
    world.survey().await.unwrap();
    world.pod("cd dev; git fetch; git reset --hard origin/work; save a 1; git push origin work").await.unwrap();
    world.pod("cd dev; git merge origin/trunk; git push origin work").await.unwrap();

    world.assert_refused(&format!("cd dev; {}; git push origin work", edit(10)), "allowCIChanges").await;
    world.cluster.lock().project.pull_requests.allow_ci_changes = true;
    world.pod(PUSH).await.unwrap();
}

#[tokio::test]
async fn the_code_hosts_refusals_come_back_and_a_persons_push_is_kept() {
    let world = World::new().await;
    world.start_work().await;
    world.person("cd app; save theirs 1; git push origin HEAD:work").await;
    world.assert_refused("cd dev; save ours 1; git push origin work", "(non-fast-forward)").await;
    world.pod("cd dev; git pull --no-rebase origin work; test -f theirs; git push origin work").await.unwrap();

    let rules = format!("repos/{}/app/branch_protections", world.owner);
    world.api(Method::POST, &rules, json!({"rule_name": "work"})).await;
    world.assert_refused("cd dev; save ours 2; git push origin work", "protected branch").await;
}

#[tokio::test]
async fn commits_that_a_person_dropped_from_the_branch_do_not_come_back() {
    let world = World::new().await;
    world.start_work().await;
    world.pod("cd dev; save a 1; git push origin work; save a 2").await.unwrap();
    world.person("cd app; git push --force origin trunk:work").await;
    world.assert_refused(PUSH, "(non-fast-forward)").await;
    assert_eq!(world.pod("cd dev; git fetch; git diff origin/trunk origin/work").await.unwrap(), "");
}

#[tokio::test]
async fn a_fetch_that_began_before_a_push_does_not_roll_it_back() {
    let world = World::new().await;
    world.start_work().await;
    let source = world.repositories(&world.cluster()).named("app").unwrap();
    let (began, stale) = (std::time::Instant::now(), source.upstream.refs().await.unwrap());
    world.pod("cd dev; save a 1; git push origin work").await.unwrap();
    source.mirror.record_fetch(stale, began).unwrap();
    assert!(source.refs().await.unwrap().branch("work").is_some());
    world.person("cd app; git push origin :work").await;
    assert_eq!(world.survey().await.unwrap().head, None);
}
