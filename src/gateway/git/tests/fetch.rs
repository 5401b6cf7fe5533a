//! Clones, submodules and LFS.

use super::*;

#[tokio::test]
async fn a_clone_works_in_each_protocol_and_needs_the_code_host_only_once() {
    let world = World::new().await;
    // Enough tags that git compresses its request.
    world.person("cd app; for n in $(seq 30); do git tag -am $n v$n; done; git push --tags").await;
    let (first, second) = tokio::join!(world.pod("git clone $HOST/app a"), world.pod("git clone $HOST/app.git b"));
    first.and(second).unwrap();
    world.cluster.lock().token = "wrong".into();
    let old = "git -c protocol.version=0 clone $HOST/app c; git clone --depth 1 --filter=blob:none $HOST/app d";
    let seen = world.pod(&format!("{old}; cat c/README.md d/README.md; git -C c branch --show-current")).await;
    assert_eq!(seen.unwrap(), "app\napp\ntrunk");
}

#[tokio::test]
async fn a_commit_that_the_status_names_is_fetched_when_it_is_missing() {
    let world = World::new().await;
    world.start_work().await;
    let mut branch = world.survey().await.unwrap();
    let head = world.person("cd app; save a 1; git push -q origin HEAD:work; git rev-parse HEAD").await;
    branch.head = Some(head.parse().unwrap());
    world.cluster.lock().status.repositories = vec![branch];
    assert_eq!(world.pod(&format!("cd dev; git fetch origin {head}; git show {head}:a")).await.unwrap(), "1");
}

#[tokio::test]
async fn only_submodules_of_the_base_branch_are_served() {
    let world = World::new().await;
    for name in ["lib", "inner", "other"] {
        world.create(name).await;
    }
    let add = |name| format!("git submodule add ../{name}.git; git commit -m {name}; git push origin HEAD");
    world.person(&format!("cd lib; {}; cd ../app; {}", add("inner"), add("lib"))).await;
    world.person(&format!("cd app; git switch -c work; {}", add("other"))).await;
    let cloned = world.pod("git clone -q --recurse-submodules $HOST/app dev >&2; cat dev/lib/inner/README.md").await;
    assert_eq!(cloned.unwrap(), "inner");
    world.assert_refused("git clone $HOST/other x", "nor a submodule of a base branch").await;
    world.assert_refused("cd dev/lib; save a 1; git push origin HEAD:refs/heads/work", "submodule cannot").await;

    let elsewhere = "git config -f .gitmodules submodule.lib.url https://elsewhere.invalid/team/lib";
    world.person(&format!("cd app; git switch trunk; {elsewhere}; git commit -am move; git push")).await;
    world.survey().await.unwrap();
    world.assert_refused("git clone http://elsewhere.invalid/team/lib x", "spec.egress.allow").await;
}

#[tokio::test]
async fn lfs_objects_go_up_from_dev_and_down_to_every_role() {
    let world = World::new().await;
    world.start_work().await;
    world.pod("cd dev; git lfs install; git lfs track '*.bin'; save a.bin large; git push origin work").await.unwrap();
    world.cluster.lock().slot = "review".parse().unwrap();
    assert_eq!(world.pod("git clone -b work $HOST/app review; cat review/a.bin").await.unwrap(), "large");
    world.assert_refused("cd review; save b.bin larger; git lfs push origin work", "only dev may push").await;
}
