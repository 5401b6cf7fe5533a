//! Starting a run's command or agent in prepared worktrees.

use std::fs;

use nix::sys::signal::Signal;

use super::{
    browser, disk_fault,
    live::Live,
    log::Tail,
    places,
    process::{self, Exit},
    site::Site,
};
use crate::{
    agent::{self, Launch, Mcp, McpTransport},
    api::{Fault, FaultKind, Verdict, text::cut},
    protocol::{AgentOrder, Ending, Event, Report, RunOrder, Task},
};

/// Returns the ending to use if the agent gives none. It is `told` more after its prompt.
pub async fn perform(site: &mut Site<'_>, live: &Live, order: &RunOrder, told: &str) -> Result<Ending, Fault> {
    site.renew_home().map_err(disk_fault)?;
    for (name, folder) in
        [("TICKETPOD_INPUTS", "inputs"), ("TICKETPOD_SCRATCH", "scratch"), ("TICKETPOD_NOTES", "notes")]
    {
        let folder = site.runner.places.of_run(folder);
        fs::create_dir_all(&folder).map_err(disk_fault)?;
        site.set(name, folder);
    }
    site.set("TICKETPOD_RUN", &live.name);
    site.set("TICKETPOD_STAGE", &order.stage);
    if let Some(url) = &order.preview_url {
        site.set("TICKETPOD_PREVIEW_URL", url);
    }
    match &order.task {
        Task::Command(script) => command(site, script).await,
        Task::Agent(agent) => {
            site.set("TICKETPOD_AGENT", &agent.name);
            site.put_first_on_path(site.runner.places.agents.join(agent.cli.to_string()).join("bin"));
            let conversation = format!("{}/{}/{}/{}", order.stage, agent.name, agent.cli, agent.basis);
            let mcp_servers = mcp_servers(site, live, agent)?;
            let idle_timeout_seconds = order.idle_timeout_seconds;
            Agent { site, live, order: agent, conversation, mcp_servers, idle_timeout_seconds }
                .run(told)
                .await
                .map(Ending::Fault)
        }
    }
}

async fn command(site: &Site<'_>, script: &str) -> Result<Ending, Fault> {
    site.runner.log.notice(format!("Running: {script}"));
    let output = Tail::new(&site.runner.log);
    let exit = site.run(site.shell(script, &site.start())?, &output).await?;
    let verdict = if exit.is_success() { Verdict::Pass } else { Verdict::Fail };
    let summary = format!("`{}` {exit}", cut(script.trim(), 200));
    Ok(Ending::Report(Report { output: Some(output.all()), ..Report::new(verdict, summary) }))
}

fn mcp_servers(site: &Site, live: &Live, order: &AgentOrder) -> Result<Vec<Mcp>, Fault> {
    let mut servers = Vec::new();
    for server in &order.mcp_servers {
        let transport = if let Some(program) = server.command.first() {
            site.require(program, &format!("The MCP server {}", server.name))?;
            McpTransport::Stdio { command: server.command.clone(), env: server.env.clone() }
        } else {
            McpTransport::Http { url: format!("http://{}/mcp/{}/{}", site.runner.address, live.name, server.name) }
        };
        servers.push(Mcp { name: server.name.clone(), transport });
    }
    if !servers.iter().any(|server| server.name == browser::NAME) {
        servers.extend(browser::server(site, order)?);
    }
    Ok(servers)
}

struct Agent<'a> {
    site: &'a Site<'a>,
    live: &'a Live,
    order: &'a AgentOrder,
    /// The name under which dev's session is remembered.
    conversation: String,
    mcp_servers: Vec<Mcp>,
    idle_timeout_seconds: u64,
}

impl Agent<'_> {
    /// Returns what to make of the agent's exit if it has not reported.
    async fn run(&self, told: &str) -> Result<Fault, Fault> {
        let runner = self.site.runner;
        for file in &self.order.inputs {
            places::write_under(&runner.places.of_run("inputs"), file).map_err(disk_fault)?;
        }
        let session = runner.journal.read().sessions.get(&self.conversation).cloned();
        if let (Some(session), Some(follow_up)) = (&session, &self.order.follow_up) {
            let (fault, acted) = self.start(Some(session), &format!("{follow_up}{told}")).await?;
            if acted || self.live.state().ending.is_some() {
                return Ok(fault);
            }
            runner.log.notice("The conversation cannot be resumed, so the agent starts afresh");
            runner.journal.write(|memory| drop(memory.sessions.remove(&self.conversation)));
        }
        let (fault, acted) = self.start(None, &format!("{}{told}", self.order.prompt)).await?;
        // The model API rejects a new conversation too, so the old one was not the cause.
        if let Some(session) = session.filter(|_| !acted && fault.kind == FaultKind::Misconfigured) {
            runner.journal.write(|memory| drop(memory.sessions.insert(self.conversation.clone(), session)));
        }
        Ok(fault)
    }

    /// Runs the CLI once. Also returns whether it did anything.
    async fn start(&self, resume: Option<&str>, prompt: &str) -> Result<(Fault, bool), Fault> {
        let (site, runner, name) = (self.site, self.site.runner, &self.order.name);
        let mut driver = agent::driver(self.order.cli);
        let launch = Launch {
            order: self.order,
            home: &runner.places.home(),
            worktree: &site.first_worktree(),
            is_disposable: !runner.is_dev(),
            model_url: &format!("http://{}/model/{}", runner.address, self.live.name),
            key: &runner.key,
            mcp_servers: &self.mcp_servers,
            resume,
            idle_timeout_seconds: self.idle_timeout_seconds,
        };
        let invocation = driver.prepare(&launch).map_err(|error| {
            Fault::new(FaultKind::Misconfigured, format!("the agent {name} cannot be configured: {error}"))
        })?;
        let program = site.require(&invocation.program, &format!("The agent {name}"))?;
        let mut command = site.command(&program, &site.start());
        command.args(&invocation.args).envs(&invocation.env);
        // After the checks, so that nobody is asked for a second factor in vain.
        if self.live.state().expectations.is_none() {
            browser::sign_in(site, self.order).await?;
            self.live.state().expectations = Some(self.order.expectations.clone());
        }

        runner.log.notice(format!("{} the agent {name}", if resume.is_some() { "Resuming" } else { "Starting" }));
        let (errors, mut acted, mut session) = (Tail::new(&runner.log), false, None);
        let mut take = |events: Vec<Event>| {
            for event in events {
                runner.log.record(&event);
                match event {
                    Event::Session { id } if self.order.follow_up.is_some() => session = Some(id),
                    Event::Message { .. } => acted = true,
                    Event::ToolCall { tool, input, .. } => {
                        acted = true;
                        browser::keep_out_of_commits(site, &tool, &input);
                    }
                    Event::Error { text } => errors.keep(&text),
                    _ => {}
                }
                // Until the agent has done something, there is no conversation to go on with.
                if let Some(id) = session.take_if(|_| acted) {
                    runner.journal.write(|memory| drop(memory.sessions.insert(self.conversation.clone(), id)));
                }
            }
        };
        let exit =
            process::follow(&mut command, prompt, &runner.log, |line| take(driver.read(line)), |line| errors.add(line));
        let exit = exit.await.map_err(|error| site.cannot_start(&invocation.program, &error))?;
        take(driver.finish());
        Ok((self.fault_of(exit, &errors.ending()), acted))
    }

    fn fault_of(&self, exit: Exit, last_words: &str) -> Fault {
        let (role, name) = (self.site.runner.slot.role, &self.order.name);
        let (kind, message) = match (exit, self.live.state().rejection.take()) {
            // A wrapper whose child was killed exits with 137.
            (Exit::Killed(Signal::SIGKILL) | Exit::Status(137), _) => (
                FaultKind::Crashed,
                format!(
                    "the agent was killed, most likely at the container's memory limit. \
                     Raise the Project's roles.{role}.resources.limits.memory.{last_words}"
                ),
            ),
            (Exit::Killed(_), _) => (FaultKind::Crashed, format!("the agent {exit}.{last_words}")),
            (Exit::Status(_), Some(rejection)) => (
                FaultKind::Misconfigured,
                format!(
                    "the model API answered {rejection}\nCheck the account's credit, and the model of the agent {name}."
                ),
            ),
            (Exit::Status(_), None) => {
                (FaultKind::NoReport, format!("the agent {exit} and did not call `ticketpod report`.{last_words}"))
            }
        };
        Fault::new(kind, message)
    }
}
