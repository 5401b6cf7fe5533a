//! Issue trackers, and the discussion that they have in common with code hosts. All text is Markdown.

pub mod gitea;

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use secrecy::SecretString;

use crate::{
    api::{Attachment, CodeHostKind, Problem, ProjectSpec},
    http,
};

/// The reason of a [`Problem`] after which a write may or may not have been carried out.
pub const UNREACHABLE: &str = "HostUnreachable";

/// A comment as it was written, whoever wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    pub id: String,
    pub author: String,
    pub body: String,
    pub at: Timestamp,
}

/// An issue as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    /// The key in the form that the other calls take.
    pub key: String,
    pub url: String,
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
    pub attachments: Vec<Attachment>,
    pub closed: bool,
}

/// An issue was closed or reopened.
pub struct StateChange {
    pub closed: bool,
    /// Our own account did it.
    pub ours: bool,
    pub at: Timestamp,
}

/// A place with threads of comments. A thread is named by an issue's key or a pull request's number.
#[async_trait]
pub trait Forum: Send + Sync {
    /// The account that we write as.
    async fn account(&self) -> Result<String, Problem>;

    /// Those of `accounts` that are known to have write access.
    async fn writers(&self, accounts: BTreeSet<String>) -> Result<BTreeSet<String>, Problem>;

    /// All of a thread's comments, oldest first.
    async fn comments(&self, thread: &str) -> Result<Vec<Remark>, Problem>;

    async fn comment(&self, thread: &str, body: &str) -> Result<Remark, Problem>;

    /// False if the comment is gone.
    async fn edit_comment(&self, thread: &str, id: &str, body: &str) -> Result<bool, Problem>;
}

#[async_trait]
pub trait Tracker: Forum {
    /// `written` is the issue as a person names it.
    async fn issue(&self, written: &str) -> Result<Issue, Problem>;

    async fn set_description(&self, key: &str, body: &str) -> Result<(), Problem>;

    async fn set_closed(&self, key: &str, closed: bool) -> Result<(), Problem>;

    async fn state_changes(&self, key: &str) -> Result<Vec<StateChange>, Problem>;

    async fn download(&self, attachment: &Attachment, limit: usize) -> Result<Vec<u8>, Problem>;
}

/// The Project's tracker: the issues of its first repository.
pub fn connect(http: &http::Client, project: &ProjectSpec, token: &SecretString) -> Result<Box<dyn Tracker>, Problem> {
    let repository = project.repositories.first();
    let repository = repository.ok_or_else(|| Problem::new("RepositoryInvalid", "spec.repositories is empty."))?;
    match project.code_host.kind {
        CodeHostKind::Gitea => Ok(Box::new(gitea::Gitea::new(http, &project.code_host, repository, token)?)),
    }
}

/// Downloads one of an issue's attachments, refusing more than `limit` bytes.
pub async fn download(
    http: &reqwest::Client,
    project: &ProjectSpec,
    token: &SecretString,
    attachment: &Attachment,
    limit: usize,
) -> Result<Vec<u8>, Problem> {
    connect(&http.clone().into(), project, token)?.download(attachment, limit).await
}
