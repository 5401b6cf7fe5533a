//! Agent CLIs: how each is configured and started, and how its output becomes our transcript.

use std::{collections::BTreeMap, path::Path};

use crate::{
    api::Cli,
    protocol::{AgentOrder, Event},
};

/// What the runner knows when it starts an agent.
pub struct Launch<'a> {
    pub order: &'a AgentOrder,
    /// HOME. The driver writes the CLI's settings, skills and instructions here and nowhere else.
    pub home: &'a Path,
    /// The root of the first repository's worktree.
    pub worktree: &'a Path,
    /// The model API on loopback, with no version segment and no trailing slash.
    pub model_url: &'a str,
    /// The placeholder key, which the loopback listener takes as an API key or a bearer token.
    pub key: &'a str,
    pub mcp_servers: &'a [Mcp],
    /// The conversation to go on with.
    pub resume: Option<&'a str>,
}

pub struct Mcp {
    pub name: String,
    pub transport: McpTransport,
}

pub enum McpTransport {
    Stdio {
        command: Vec<String>,
        env: BTreeMap<String, String>,
    },
    /// On loopback. It wants [`Launch::key`] as a bearer token.
    Http {
        url: String,
    },
}

/// A program to start with the prompt on its stdin.
#[derive(Debug)]
pub struct Invocation {
    /// A name to look up on PATH, or a path.
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// One agent CLI, for the length of one run.
pub trait Driver: Send {
    /// Writes the CLI's configuration into HOME, replacing what an earlier run left, and says how to start it.
    fn prepare(&self, launch: &Launch) -> std::io::Result<Invocation>;

    /// Turns one line of the CLI's stdout into transcript events.
    fn read(&mut self, line: &str) -> Vec<Event>;

    /// What `read` has held back, once stdout has closed.
    fn finish(&mut self) -> Vec<Event> {
        Vec::new()
    }
}

mod command;

pub fn driver(_cli: Cli) -> Box<dyn Driver> {
    Box::new(command::Command)
}
