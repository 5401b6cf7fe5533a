//! Code hosts: pull requests, their reviews and checks, merges and deployments.

mod gitea;

use async_trait::async_trait;
use secrecy::SecretString;

use crate::{
    api::{CodeHostKind, CodeHostSpec, CommitSha, MergeMethod, Problem, PullState, Repository},
    http,
    tracker::{Forum, Remark, gitea::Gitea},
};

#[derive(Clone, Debug, PartialEq)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    /// With no draft prefix.
    pub title: String,
    pub body: String,
    pub state: PullState,
    /// Once it is merged, the commit that was merged, whatever has become of the branch.
    pub head: CommitSha,
    pub merge_commit: Option<CommitSha>,
    /// A host may say no while it is still working the answer out.
    pub mergeable: Option<bool>,
}

pub struct NewPullRequest<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub draft: bool,
}

/// A review that was submitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    pub remark: Remark,
    pub stance: Stance,
    pub dismissed: bool,
    pub commit: Option<CommitSha>,
    /// Comments on lines, replies by others among them.
    pub lines: Vec<(Line, Remark)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    Approves,
    RequestsChanges,
    Comments,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub file: String,
    pub number: u32,
}

/// A review that neither approves nor requests changes.
pub struct NewReview<'a> {
    pub commit: Option<&'a CommitSha>,
    pub body: String,
    pub lines: Vec<(Line, String)>,
}

/// The latest result of one check.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// Differs for each time that the check ran.
    pub id: String,
    pub name: String,
    pub state: CheckState,
    pub description: String,
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    /// Or it ended in another way that blocks nothing.
    Passed,
    /// It blocks nothing, and shows nothing either.
    Skipped,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Done,
    HeadMoved,
    TryAgain,
}

/// One repository on its host.
#[async_trait]
pub trait CodeHost: Forum {
    /// Fails unless we may push and open pull requests.
    async fn check_access(&self) -> Result<(), Problem>;

    async fn pull(&self, number: u64) -> Result<PullRequest, Problem>;

    /// The newest pull request, in any state, from this repository's own `branch` into `base`.
    async fn find_pull(&self, branch: &str, base: &str) -> Result<Option<PullRequest>, Problem>;

    async fn open_pull(&self, new: &NewPullRequest<'_>) -> Result<PullRequest, Problem>;

    async fn set_pull_body(&self, number: u64, body: &str) -> Result<(), Problem>;

    async fn mark_ready(&self, pull: &PullRequest) -> Result<(), Problem>;

    /// Oldest first.
    async fn reviews(&self, number: u64) -> Result<Vec<Review>, Problem>;

    async fn review(&self, number: u64, review: &NewReview<'_>) -> Result<(), Problem>;

    async fn checks(&self, commit: &CommitSha) -> Result<Vec<Check>, Problem>;

    /// The last `limit` bytes of a check's log, if the host has it.
    async fn log(&self, commit: &CommitSha, check: &Check, limit: usize) -> Result<Option<String>, Problem>;

    /// Merges `head` now, or nothing. A refusal that waiting will not end has the reason `MergeRefused`.
    async fn merge(&self, pull: &PullRequest, head: &CommitSha, method: MergeMethod) -> Result<Merge, Problem>;

    /// Deletes the branch if it exists and its tip is `tip`.
    async fn delete_branch(&self, branch: &str, tip: &CommitSha) -> Result<(), Problem>;

    /// Commits that were deployed to `environment` and may hold `merged`, a commit of `base`.
    async fn deployed(&self, environment: &str, base: &str, merged: &CommitSha) -> Result<Vec<CommitSha>, Problem>;
}

pub fn connect(
    http: &http::Client,
    host: &CodeHostSpec,
    repository: &Repository,
    token: &SecretString,
) -> Result<Box<dyn CodeHost>, Problem> {
    match host.kind {
        CodeHostKind::Gitea => Ok(Box::new(Gitea::new(http, host, repository, token)?)),
    }
}
