//! Gitea's commit statuses, which stand for checks and for deployments, and the logs of Gitea Actions.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    api::CommitSha,
    codehost::{Check, CheckState},
    http::Error,
    tracker::gitea::Gitea,
};

/// What the context of a deployment's status starts with.
pub const DEPLOY: &str = "deploy/";

#[derive(Deserialize)]
pub struct Status {
    id: u64,
    pub context: String,
    #[serde(rename = "status")]
    pub state: String,
    description: String,
    target_url: String,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(alias = "workflow_runs", alias = "jobs")]
    items: Option<Vec<Page>>,
}

#[derive(Deserialize)]
struct Page {
    id: u64,
    html_url: String,
}

/// The latest status of each context.
pub async fn latest(gitea: &Gitea, commit: &CommitSha) -> Result<Vec<Status>, Error> {
    let mut all = gitea.get(&format!("/commits/{commit}/statuses?sort=highestindex&limit=50")).list::<Status>().await?;
    all.sort_by_key(|status| status.id);
    let by_context: BTreeMap<_, _> = all.into_iter().map(|status| (status.context.clone(), status)).collect();
    Ok(by_context.into_values().collect())
}

pub fn check(gitea: &Gitea, status: Status) -> Check {
    let state = match status.state.as_str() {
        "success" | "warning" => CheckState::Passed,
        "skipped" => CheckState::Skipped,
        "failure" | "error" => CheckState::Failed,
        _ => CheckState::Pending,
    };
    // Gitea Actions gives only a path.
    let url = gitea.root().join(&status.target_url).ok().filter(|_| !status.target_url.is_empty()).map(String::from);
    Check { id: status.id.to_string(), name: status.context, state, description: status.description, url }
}

/// A status links to its job's page, whose numbers are not the ids that the API takes.
pub async fn job_log(gitea: &Gitea, commit: &CommitSha, url: &str, limit: usize) -> Result<Option<Vec<u8>>, Error> {
    let Some((_, job)) = url.rsplit_once("/actions/runs/") else { return Ok(None) };
    if !job.split('/').all(|part| part == "jobs" || part.parse::<u64>().is_ok()) {
        return Ok(None);
    }
    let find = async |path: String, page: &str| {
        let listing = gitea.get(&path).json::<Listing>().await?;
        let page = format!("/actions/runs/{page}");
        Ok::<_, Error>(
            listing.items.into_iter().flatten().find(|item| item.html_url.ends_with(&page)).map(|item| item.id),
        )
    };
    let run = job.split('/').next().unwrap_or_default();
    let run = match find(format!("/actions/runs?head_sha={commit}&limit=50"), run).await {
        // Only a repository's owners may list its runs. A public repository offers the log to anyone on the job's page.
        Err(error) if error.code() == Some(403) => {
            let log = gitea.page(&format!("/actions/runs/{job}/logs")).end(limit).bytes().await?;
            let is_sign_in_page = log.trim_ascii_end().ends_with(b"</html>");
            return Ok((!is_sign_in_page).then_some(log));
        }
        other => other?,
    };
    let Some(run) = run else { return Ok(None) };
    let Some(job) = find(format!("/actions/runs/{run}/jobs?limit=50"), job).await? else { return Ok(None) };
    gitea.get(&format!("/actions/jobs/{job}/logs")).end(limit).bytes().await.map(Some)
}
