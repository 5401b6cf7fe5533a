//! Checkouts, `setup` and HOME.

use ticketpod::api::FaultKind;

use crate::container::*;

#[tokio::test]
async fn a_reviewer_starts_clean_but_keeps_what_setup_installed() {
    let mut review = Container::new("review").await;
    let setup =
        "echo ran >> $OUT/setups; : > made; mkdir -p ~/.tool ~/.claude $PYTHONUSERBASE; : > $PYTHONUSERBASE/lib";
    review.assign(|now| now.workspace.setup = Some(setup.into()));
    review.pass("echo mess > a.txt; : > stray; : > ignored; : > ~/memory").await;
    review.push("work", ": > b");
    review
        .pass(
            "grep -q one a.txt; ls b made ignored ~/.tool $PYTHONUSERBASE/lib
             for gone in stray ~/memory ~/.claude; do test ! -e $gone; done; test $(git diff --name-only origin/main) = b",
        )
        .await;
    assert_eq!(review.read("setups"), "ran");
    review.push("work", "mkdir web; echo x > web/yarn.lock");
    review.pass("true").await;
    assert_eq!(review.read("setups"), "ran\nran");
}

#[tokio::test]
async fn an_idle_container_fetches_ahead_so_that_its_run_need_not() {
    let mut review = Container::new("review").await;
    review.start();
    review.written("workspace/repos/shop/a.txt").await;
    review.push("work", ": > b");
    review.written("workspace/repos/shop/.git/refs/remotes/origin/work").await;
    let before = review.gateway.count("/git/");
    review.pass("test -f b").await;
    assert_eq!(review.gateway.count("/git/"), before);
}

#[tokio::test]
async fn a_setup_that_failed_ahead_of_time_is_tried_again_and_explained() {
    let mut dev = Container::new("dev").await;
    dev.assign(|now| now.workspace.setup = Some("echo ran >> $OUT/setups; echo no such package; exit 4".into()));
    dev.start();
    dev.written("setups").await;
    assert_fault(&dev.run(agent(PASS)).await, FaultKind::SetupFailed, "ended with:\nno such package");
    assert_eq!(dev.read("setups"), "ran\nran");
}

#[tokio::test]
async fn submodules_sparse_paths_and_the_working_directory_apply() {
    for slot in ["dev", "qa"] {
        let mut container = Container::new(slot).await;
        container.push(
            "main",
            "git clone -q --bare ../shop.git ../lib.git; mkdir web other; : > web/page; : > other/file
             git -c protocol.file.allow=always submodule -q add $PWD/../lib.git web/lib
             git config -f .gitmodules submodule.web/lib.url git@git.example.test:lib.git",
        );
        container.assign(|now| {
            now.workspace.repositories[0].sparse_paths = vec!["./web/".into()];
            now.workspace.working_directory = Some("web".into());
        });
        container.pass("ls page lib/a.txt; test ! -e ../other; : > new").await;
        if slot == "dev" {
            assert_eq!(container.host("diff --name-only main work"), "web/new");
        }
        container.assign(|now| now.workspace.working_directory = Some("other".into()));
        assert_fault(&container.run(command("true")).await, FaultKind::Misconfigured, "workingDirectory other");
    }
}

#[tokio::test]
async fn a_refused_clone_shows_the_gateways_words() {
    let mut review = Container::new("review").await;
    *review.gateway.refusing.lock() = Some(("/git/", 403, "the token cannot read it"));
    assert_fault(&review.run(agent(PASS)).await, FaultKind::CheckoutFailed, "the token cannot read it");
    *review.gateway.refusing.lock() = None;
    review.pass("test -f a.txt").await;
}

#[tokio::test]
async fn a_repository_with_lfs_files_needs_git_lfs() {
    let mut check = Container::new("check").await;
    check.person("mkdir ../bin; ln -s $(command -v git) $(command -v sh) ../bin");
    let programs = check.path("bin");
    check.command.env("PATH", programs);
    report(check.run(command("true")).await);
    check.push("main", "echo '*.psd filter=lfs -text' > .gitattributes");
    assert_fault(&check.run(command("true")).await, FaultKind::MissingTool, "git-lfs");
}

#[tokio::test]
async fn the_branch_cannot_blank_a_reviewers_diff() {
    let mut review = Container::new("review").await;
    review.push("work", "echo '* -diff' > .gitattributes; echo hidden > a.txt");
    review.pass("git diff origin/main...HEAD | grep -q '^+hidden'").await;
}

#[tokio::test]
async fn what_setup_changes_in_a_tracked_file_is_there_in_every_run() {
    let mut review = Container::new("review").await;
    review.assign(|now| now.workspace.setup = Some("echo configured > a.txt".into()));
    for _ in 0..2 {
        review.pass("grep -q configured a.txt").await;
    }
}
