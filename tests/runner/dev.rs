//! What becomes of dev's work, whatever the agent and other people do to the branch.

use ticketpod::{
    api::{Cli, Duty, FaultKind},
    protocol::{Ending, RunOrder},
};

use crate::container::*;

const FILES: &str = "ls-tree -r --name-only work -- b c d theirs dropped";

/// Dev, with `a.txt` changed and pushed.
async fn under_way() -> Container {
    let mut dev = Container::new("dev").await;
    dev.pass("echo two > a.txt").await;
    dev
}

/// Runs `script` as the agent, and has a person push before it ends.
async fn raced(dev: &mut Container, script: &str, person: &str) -> Ending {
    let run =
        dev.begin(agent(&format!("{script}; echo yes > $OUT/working; until rm $OUT/go; do sleep 0.1; done; {PASS}")));
    dev.written("working").await;
    dev.push("work", person);
    dev.person("rm ../working; touch ../go");
    dev.ending(&run).await
}

fn update_base(script: &str) -> RunOrder {
    RunOrder { duty: Some(Duty::UpdateBase), ..agent(script) }
}

#[tokio::test]
async fn leftovers_are_committed_without_what_setup_made_and_with_no_hooks() {
    let mut dev = Container::new("dev").await;
    let setup =
        "mkdir -p deps out; for n in $(seq 200); do : > deps/$n; done; : > 'out/[x] y'; echo setup >> package.json";
    dev.assign(|now| now.workspace.setup = Some(setup.into()));
    dev.pass("true").await;
    assert_eq!(dev.gateway.count("receive-pack"), 0);
    dev.pass(
        "echo two > a.txt; : > out/mine; : > deps/later; test $(git config remote.origin.url) = https://git.example.test/shop.git
         for hook in pre-commit pre-push; do echo 'exit 1' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done",
    )
    .await;
    assert_eq!(dev.host("diff --name-only main work"), "a.txt\nout/mine");
    assert_eq!(dev.host("log --format=%an:%s main..work"), "ticketpod:What was left");
    dev.push("work", "echo '{ }' > package.json");
    dev.pass("grep -q '{ }' package.json; echo mine >> package.json").await;
    assert_eq!(dev.host("show work:package.json"), "{ }\nsetup\nmine");
}

#[tokio::test]
async fn no_git_habit_of_an_agent_loses_work_or_rewrites_the_branch() {
    for habit in [
        "git checkout -q -b mine; echo new > b",
        "git checkout -q --detach; echo new > b; git add b; git commit -qm b",
        "git checkout -q -b other origin/main; echo new > b",
        "echo new > b; git add b; git commit -q --amend -m amended",
        "echo old > b; git add b; git commit -qm b; git push -q; echo new > b; git commit -qa --amend -m amended",
        "git reset -q --soft origin/main; echo new > b",
        "echo new > b; git add b; git commit -qm b; git rebase -q --exec false origin/main || true",
        "echo new > b; git add b; git commit -qm b; git checkout -q main",
    ] {
        let mut dev = under_way().await;
        let before = dev.host("rev-parse work");
        dev.pass(habit).await;
        assert_eq!(dev.host("show work:a.txt work:b"), "two\nnew", "{habit}");
        assert_eq!(dev.host(&format!("merge-base {before} work")), before, "{habit}");
    }
}

#[tokio::test]
async fn what_a_person_pushes_before_or_during_a_run_is_kept() {
    let mut dev = under_way().await;
    dev.push("work", ": > theirs");
    report(raced(&mut dev, "test -f theirs && : > b", ": > c").await);
    assert_eq!(dev.host(FILES), "b\nc\ntheirs");
}

#[tokio::test]
async fn commits_that_a_person_dropped_do_not_come_back() {
    let mut dev = under_way().await;
    dev.pass(": > dropped").await;
    dev.push("work", "git reset -q --hard HEAD~");
    dev.pass("test ! -f dropped; : > dropped").await;
    report(raced(&mut dev, ": > b", "git reset -q --hard HEAD~2").await);
    assert_eq!(dev.host(FILES), "b");
    assert_eq!(dev.host("log --format=%s work -- dropped"), "");
}

#[tokio::test]
async fn a_conflict_with_a_persons_push_goes_to_the_next_run() {
    let mut dev = under_way().await;
    assert_fault(&raced(&mut dev, "echo mine > a.txt", "echo theirs > a.txt").await, FaultKind::Crashed, "conflict");
    assert_eq!(dev.host("show work:a.txt"), "theirs");
    dev.pass("grep -q -- '- a.txt'; grep -q mine a.txt; grep -q theirs a.txt; echo both > a.txt").await;
    assert_eq!(dev.host("show work:a.txt"), "both");
}

#[tokio::test]
async fn a_base_that_merges_cleanly_needs_no_agent() {
    let mut dev = under_way().await;
    dev.push("main", ": > b");
    report(dev.run(update_base("exit 1")).await);
    assert_eq!(dev.host("rev-list --count work..main"), "0");
}

#[tokio::test]
async fn conflict_markers_are_never_pushed() {
    let mut dev = under_way().await;
    dev.push("main", "echo three > a.txt");
    let before = dev.host("rev-parse work");
    for careless in ["true", "git add -A", "git commit -qam merged", "git merge --abort; git rebase origin/main"] {
        assert_fault(&dev.run(update_base(&format!("{careless}; {PASS}"))).await, FaultKind::Crashed, "a.txt");
        assert_eq!(dev.host("rev-parse work"), before, "{careless}");
    }
    report(dev.run(update_base(&format!("grep -q -- '- a.txt' && echo five > a.txt && {PASS}"))).await);
    assert_eq!((&*dev.host("show work:a.txt"), &*dev.host("rev-list --count work..main")), ("five", "0"));
}

#[tokio::test]
async fn a_push_waits_for_the_code_host_and_a_refused_one_keeps_the_work() {
    let mut dev = Container::new("dev").await;
    *dev.gateway.refusing.lock() = Some(("/git-receive-pack", 403, "the branch alters CI configuration"));
    assert_fault(&dev.run(agent(&format!(": > b; {PASS}"))).await, FaultKind::PushRefused, "alters CI configuration");

    *dev.gateway.refusing.lock() = Some(("/git-receive-pack", 502, "the code host is away"));
    let run = dev.begin(agent(PASS));
    dev.until("another attempt", || dev.gateway.count("/git-receive-pack") > 2).await;
    *dev.gateway.refusing.lock() = None;
    report(dev.ending(&run).await);
    assert_eq!(dev.host(FILES), "b");

    dev.person("cd ../shop.git/hooks; printf '#!/bin/sh\\necho frozen; exit 1' > pre-receive; chmod +x pre-receive");
    assert_fault(&dev.run(agent(&format!(": > c; {PASS}"))).await, FaultKind::PushRefused, "frozen");
}

#[tokio::test]
async fn dev_may_mend_a_setup_that_its_branch_broke() {
    let mut dev = Container::new("dev").await;
    dev.assign(|now| now.workspace.setup = Some("! grep broken package.json".into()));
    dev.pass("echo broken > package.json").await;
    dev.pass("grep -q 'Setup failed'; echo mended > package.json").await;
    assert_eq!(dev.host("show work:package.json"), "mended");
}

/// Speaks like Claude Code, takes a screenshot, and reports its prompt. It cannot resume once `$OUT/lost` exists.
const CLI: &str = r#"#!/bin/sh
case "$*" in *--resume*one*) test -e $OUT/lost && exit 1 ;; esac
echo '{"type":"system","subtype":"init","session_id":"one"}'
echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"mcp__browser__browser_take_screenshot","input":{"filename":"./shot.png"}}]}}'
: > shot.png
ticketpod report pass --summary "$(cat)"
"#;

#[tokio::test]
async fn dev_resumes_its_conversation_when_it_can_and_commits_no_screenshot() {
    let mut dev = Container::new("dev").await;
    std::fs::write(dev.path("cli"), CLI).unwrap();
    dev.person("install -D ../cli ../agents/claude/bin/claude");
    let order = agent_with("", |agent| (agent.cli, agent.follow_up) = (Cli::Claude, Some("Go on.".into())));
    assert_eq!(report(dev.run(order.clone()).await).summary, "Do it.");
    dev.stop();
    assert_eq!(report(dev.run(order.clone()).await).summary, "Go on.");
    assert_eq!(report(dev.run(RunOrder { stage: "other".into(), ..order.clone() }).await).summary, "Do it.");
    dev.person("touch ../lost");
    assert_eq!(report(dev.run(order).await).summary, "Do it.");
    assert_eq!(dev.gateway.count("receive-pack"), 0);
}

#[tokio::test]
async fn a_conversation_outlasts_a_merge_and_a_rejected_key_but_not_a_change_of_the_ticket() {
    let mut dev = Container::new("dev").await;
    let cli = format!(
        r#"#!/bin/sh
        echo '{{"type":"system","subtype":"init","session_id":"'$TICKETPOD_RUN'"}}'
        {ASK_MODEL}/messages --fail >/dev/null || exit 1
        echo '{{"type":"assistant","message":{{"content":[{{"type":"text","text":"Working."}}]}}}}'
        ticketpod report pass --summary "$(echo "$*" | grep -o 'resume run-.' || echo afresh)""#
    );
    std::fs::write(dev.path("cli"), cli).unwrap();
    dev.person("install -D ../cli ../agents/claude/bin/claude");
    let order = |follow_up: Option<&str>, basis: &str| {
        agent_with("", |agent| {
            (agent.cli, agent.follow_up, agent.basis) = (Cli::Claude, follow_up.map(Into::into), basis.into());
        })
    };
    report(dev.run(order(Some("Go on."), "first")).await);
    report(dev.run(order(None, "first")).await);
    *dev.gateway.refusing.lock() = Some(("/messages", 404, "no such model"));
    assert_fault(&dev.run(order(Some("Go on."), "first")).await, FaultKind::Misconfigured, "no such model");
    *dev.gateway.refusing.lock() = None;
    assert_eq!(report(dev.run(order(Some("Go on."), "first")).await).summary, "resume run-1");
    assert_eq!(report(dev.run(order(Some("Go on."), "edited")).await).summary, "afresh");
}

#[tokio::test]
async fn nothing_is_pushed_to_a_repository_that_is_merged() {
    let mut dev = Container::new("dev").await;
    dev.assign(|now| now.workspace.repositories[0].merged = true);
    report(dev.run(agent(&format!("grep -q 'shop is merged' && echo two > a.txt && {PASS}"))).await);
    assert_eq!(dev.gateway.count("receive-pack"), 0);
}

#[tokio::test]
async fn dev_says_whether_it_holds_work_back() {
    let mut dev = Container::new("dev").await;
    *dev.gateway.refusing.lock() = Some(("receive-pack", 403, "not now"));
    assert_fault(&dev.run(agent(&format!("echo two > a.txt; {PASS}"))).await, FaultKind::PushRefused, "not now");
    *dev.gateway.refusing.lock() = None;
    report(dev.run(agent(PASS)).await);
    assert_eq!(
        ["run-1/ending?unpushed=true", "run-2/ending?unpushed=false"].map(|call| dev.gateway.count(call)),
        [1, 1]
    );
}
