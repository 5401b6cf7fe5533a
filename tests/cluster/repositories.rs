//! Repositories that are more than a plain tree: submodules, LFS and monorepos.

use serde_json::json;
use ticketpod_kit::{World, agent, files, sample_app};

use crate::steps::{merged, short, with};

#[tokio::test]
async fn submodules_and_lfs_files_are_checked_out_and_a_new_lfs_file_is_pushed() {
    let world = World::with(&[("app", sample_app()), ("lib", files(&[("name.txt", "library\n")]))]).await;
    let repo = world.repo();
    repo.in_clone(
        "git submodule --quiet add ../lib vendor/lib
         git lfs install; git lfs track '*.bin'; echo picture >old.bin
         git add .; git commit --message 'Add a library and a picture'; git push",
    )
    .await;
    let agent = agent(&[
        ("implement", "cat vendor/lib/name.txt old.bin >new.bin"),
        ("review", "pass \"$(cat vendor/lib/name.txt new.bin | xargs)\""),
    ]);
    world.project(with(short("human", agent), &json!({"repositories": [{"url": repo.url()}]}))).await;
    let status = world.ticket("large", json!({})).await.verified().await;

    assert_eq!(status.progress.stages["review"].lanes[0].summary, "library library picture");
    let branch = status.branch.unwrap();
    assert!(repo.file(&branch, "new.bin").await.unwrap().starts_with("version https://git-lfs"));
    assert_eq!(repo.get(&format!("media/new.bin?ref={branch}")).await, "library\npicture\n");
}

#[tokio::test]
async fn a_monorepo_is_worked_on_in_one_folder_of_a_sparse_checkout_of_another_base() {
    let mut seed = files(&[("apps/admin/page.txt", "admin\n")]);
    seed.extend(sample_app().into_iter().map(|(path, text)| (format!("apps/shop/{path}"), text)));
    let world = World::with(&[("mono", seed)]).await;
    let (repo, main) = (world.repo(), world.repo().head("main").await);
    repo.push_file("release/2", "apps/shop/page.txt", "second\n").await;
    let agent = agent(&[
        ("implement", r#"echo "$(cat page.txt prepared.txt | xargs) beside $(ls ..)" >next; mv next page.txt"#),
        ("review", "hold work"),
    ]);
    let settings = json!({
        "repositories": [{"url": repo.url(), "baseBranch": "release/2", "sparsePaths": ["apps/shop"]}],
        "workingDirectory": "apps/shop",
        "setup": "echo prepared >prepared.txt",
        "preview": crate::sample_preview(),
        "ci": "none",
    });
    world.project(with(short("auto", agent), &settings)).await;
    let ticket = world.ticket("narrow", json!({})).await;
    ticket.visit("second prepared beside shop").await;
    ticket.release("review", "work").await;

    merged(&ticket).await;
    let changed = repo.in_clone("git show --format= --name-only origin/release/2").await;
    assert_eq!((changed.as_str(), repo.head("main").await), ("apps/shop/page.txt", main));
}
