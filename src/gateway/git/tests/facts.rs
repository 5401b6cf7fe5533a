//! Surveys, ancestry and files.

use super::{super::facts::is_deployed, *};

#[tokio::test]
async fn a_survey_tells_how_the_branch_stands_against_its_base() {
    let world = World::new().await;
    world.person("cd app; save .github/CODEOWNERS x; git push").await;
    let fresh = world.survey().await.unwrap();
    assert_eq!((fresh.base.as_str(), fresh.head, fresh.base_has_ci), ("trunk", None, false));

    world.person("cd app; git switch -c work; save src/é 1; save AGENTS.md 1; git push origin work").await;
    let ahead = world.survey().await.unwrap();
    assert_eq!((ahead.changed_files, ahead.behind, ahead.conflicts), (2, false, false));
    assert_eq!((ahead.matched_globs, ahead.protected_paths), (vec!["src/**".into()], vec!["AGENTS.md".into()]));

    world.person("cd app; git switch trunk; save .github/workflows/ci.yml 1; git push").await;
    let behind = world.survey().await.unwrap();
    assert_eq!((behind.changed_files, behind.behind, behind.conflicts, behind.base_has_ci), (2, true, false, true));

    world.person("cd app; save src/é 2; git push").await;
    assert!(world.survey().await.unwrap().conflicts);
    world.person("cd app; git switch --orphan new; save b 1; git push -f origin HEAD:work").await;
    assert!(world.survey().await.unwrap().conflicts);
}

#[tokio::test]
async fn a_survey_names_what_is_wrong() {
    let world = World::new().await;
    world.api(Method::POST, &format!("orgs/{}/repos", world.owner), json!({"name": "empty"})).await;
    let (url, failing) = (world.cluster().project.repositories[0].url.clone(), wiremock::MockServer::start().await);
    let outage = wiremock::Mock::given(wiremock::matchers::any()).respond_with(wiremock::ResponseTemplate::new(502));
    outage.mount(&failing).await;
    for (url, base, token, reason) in [
        (url.clone(), None, "wrong".into(), "TokenRefused"),
        (url.replace("/app", "/absent"), None, setting("GITEA_TOKEN"), "RepositoryNotFound"),
        (url.replace("/app", "/empty"), None, setting("GITEA_TOKEN"), "RepositoryEmpty"),
        (format!("{}/team/app", failing.uri()), None, "any".into(), "RepositoryUnreachable"),
        (url, Some("absent".into()), setting("GITEA_TOKEN"), "BaseBranchMissing"),
    ] {
        world.cluster.lock().project.repositories =
            vec![crate::api::Repository { url, base_branch: base, ..<_>::default() }];
        world.cluster.lock().token = token;
        assert_eq!(world.survey().await.unwrap_err().reason, reason);
    }
}

#[tokio::test]
async fn a_commit_is_deployed_once_a_descendant_is() {
    let world = World::new().await;
    let log = world.person("cd app; save a 1; save a 2; git push -q; git log --format=%H").await;
    let [last, middle, first] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    let source = world.repositories(&world.cluster()).named("app").unwrap();
    for (hash, expected) in [(&last[..7], true), (middle, true), (first, false), ("refs/heads/trunk", false)] {
        let deployed = ["0123456".into(), hash.into()];
        assert_eq!(is_deployed(&source, &middle.parse().unwrap(), &deployed).await, Ok(expected), "{hash}");
    }
}

#[tokio::test]
async fn files_follow_links_only_inside_the_tree() {
    let world = World::new().await;
    let links = "mkdir .claude; ln -s ../skills .claude/skills; ln -s AGENTS.md CLAUDE.md; ln -s . skills/self; \
                 ln -s ../../README.md skills/out; ln -s /README.md skills/root; ln -s loop skills/loop";
    let script = format!("cd app; save skills/a/run go; chmod +x skills/a/run; {links}; save AGENTS.md rules");
    let commit = world.person(&format!("{script}; git push -q; git rev-parse HEAD")).await.parse().unwrap();
    let paths = ["CLAUDE.md", "./.claude/skills/", "absent"].map(String::from);
    let files = world.repositories(&world.cluster()).files("app", &commit, &paths).await.unwrap();
    let files: Vec<_> = files.iter().map(|file| (file.path.as_str(), &file.content[..], file.executable)).collect();
    assert_eq!(files, [(".claude/skills/a/run", &b"go\n"[..], true), ("CLAUDE.md", b"rules\n", false)]);
}
