//! A repository at its code host: how to call it, and what its failures mean.

use std::{fmt::Display, process::Output, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::{BoxFuture, Shared};
use http::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    command::{self, Git},
    wire::Refs,
};
use crate::api::Problem;

const UNREACHABLE: &str = "RepositoryUnreachable";
pub const API_UNREACHABLE: &str = "KubernetesUnreachable";
const USER: &str = "x-access-token";
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

/// Whether trying again may help, with nothing mended.
pub fn is_passing(problem: &Problem) -> bool {
    [UNREACHABLE, API_UNREACHABLE, command::BROKEN, "SecretUnreadable"].contains(&problem.reason.as_str())
}

/// The code host's token. It is read when first awaited, which most requests never do.
#[derive(Clone)]
pub struct Token {
    pub secret_name: String,
    pub value: Shared<BoxFuture<'static, Result<SecretString, Problem>>>,
}

#[derive(Clone)]
pub struct Upstream {
    pub url: Url,
    /// None for a submodule on another host.
    pub token: Option<Token>,
    pub proxy: Option<String>,
    pub http: reqwest::Client,
}

impl Upstream {
    async fn token(&self) -> Result<Option<SecretString>, Problem> {
        let Some(token) = &self.token else { return Ok(None) };
        token.value.clone().await.map(Some)
    }

    /// A request for an address under the repository's.
    pub async fn request(&self, method: Method, path: &str) -> Result<reqwest::RequestBuilder, Problem> {
        self.authorize(self.http.request(method, format!("{}/{path}", self.url)).timeout(REQUEST_DEADLINE)).await
    }

    pub async fn authorize(&self, request: reqwest::RequestBuilder) -> Result<reqwest::RequestBuilder, Problem> {
        Ok(match self.token().await? {
            Some(token) => request.basic_auth(USER, Some(token.expose_secret())),
            None => request,
        })
    }

    /// The response, if it is a success.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Result<reqwest::Response, Problem> {
        let response = request.send().await.map_err(|error| self.cut_off(error))?;
        if response.status().is_success() { Ok(response) } else { Err(self.answered(response.status())) }
    }

    /// One request, where `git ls-remote` would take two and three processes.
    pub async fn refs(&self) -> Result<Refs, Problem> {
        let response = self.send(self.request(Method::GET, "info/refs?service=git-upload-pack").await?).await?;
        let body = response.bytes().await.map_err(|error| self.cut_off(error))?;
        Refs::parse(&body).ok_or_else(|| self.not_found("does not answer as a git repository"))
    }

    /// Runs a command that calls the code host.
    pub async fn run(&self, git: Git, input: &[u8]) -> Result<Output, Problem> {
        let mut git = git
            .transferring()
            .set("http.followRedirects", "false")
            .set("http.lowSpeedLimit", "1")
            .set("http.lowSpeedTime", "120")
            .set("http.proxy", self.proxy.as_deref().unwrap_or_default());
        let Some(token) = self.token().await? else { return git.attempt(input).await };
        let encoded = BASE64_STANDARD.encode(format!("{USER}:{}", token.expose_secret()));
        git = git.set("http.extraHeader", &format!("Authorization: Basic {encoded}"));
        let mut output = git.attempt(input).await?;
        // A hook may print its environment.
        for printed in [&mut output.stdout, &mut output.stderr] {
            let text = String::from_utf8_lossy(printed).replace(&encoded, "…");
            *printed = text.replace(token.expose_secret(), "…").into_bytes();
        }
        Ok(output)
    }

    /// Why a command could not talk to the code host.
    pub fn failure(&self, output: &Output) -> Problem {
        let words = command::words(output);
        let status = words.split_once("returned error: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        match status {
            Some(status) => self.answered(status),
            None if words.contains("could not read Username") => self.answered(StatusCode::UNAUTHORIZED),
            None if words.contains("' not found") => self.answered(StatusCode::NOT_FOUND),
            None => self.unreachable(words),
        }
    }

    fn answered(&self, status: StatusCode) -> Problem {
        let url = &self.url;
        match (status.as_u16(), &self.token) {
            (401 | 403, Some(Token { secret_name, .. })) => Problem::new(
                "TokenRefused",
                format!(
                    "{url} refused the token in Secret {secret_name} ({status}). Set the key token to a valid token \
                     of an account that may read and write the repository."
                ),
            ),
            (401 | 403, None) => self.not_found("needs a sign-in, and the token goes only to the Project's code host"),
            (404 | 410, Some(Token { secret_name, .. })) => {
                self.not_found(&format!("does not exist, or the token in Secret {secret_name} may not see it"))
            }
            (300..=399, _) => self.not_found("has moved, and redirects are not followed"),
            (408 | 429 | 500.., _) => self.unreachable(format!("it answered {status}")),
            _ => Problem::new("RepositoryRefused", format!("{url} answered {status}. See the code host's log.")),
        }
    }

    fn not_found(&self, why: &str) -> Problem {
        let fix = "Check its address in the Project's spec.repositories, or in .gitmodules";
        Problem::new("RepositoryNotFound", format!("{} {why}. {fix}.", self.url))
    }

    /// The address is left out of the error, since that of an LFS object can hold a signature.
    pub fn cut_off(&self, error: reqwest::Error) -> Problem {
        self.unreachable(anyhow::Error::new(error.without_url()).root_cause())
    }

    fn unreachable(&self, why: impl Display) -> Problem {
        let fix = "Check the address, and that the gateway can reach it (the chart's egress.proxy and egress.noProxy)";
        Problem::new(UNREACHABLE, format!("{} cannot be reached: {why}. {fix}.", self.url))
    }
}
