//! Starting a run's command or agent in prepared worktrees.

use std::fs;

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
            let conversation = format!("{}/{}/{}", order.stage, agent.name, agent.cli);
            let mcp_servers = mcp_servers(site, live, agent)?;
            Agent { site, live, order: agent, conversation, mcp_servers }.run(told).await.map(Ending::Fault)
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
}

impl Agent<'_> {
    /// Returns what to make of the agent's exit if it has not reported.
    async fn run(&self, told: &str) -> Result<Fault, Fault> {
        let runner = self.site.runner;
        for file in &self.order.inputs {
            places::write_under(&runner.places.of_run("inputs"), file).map_err(disk_fault)?;
        }
        let session = runner.journal.read().sessions.get(&self.conversation).cloned();
        if let (Some(session), Some(follow_up)) = (session, &self.order.follow_up) {
            let (fault, acted) = self.start(Some(&session), &format!("{follow_up}{told}")).await?;
            if acted || self.live.state().ending.is_some() {
                return Ok(fault);
            }
            runner.log.notice("The conversation cannot be resumed, so the agent starts afresh");
            runner.journal.write(|memory| drop(memory.sessions.remove(&self.conversation)));
        }
        Ok(self.start(None, &format!("{}{told}", self.order.prompt)).await?.0)
    }

    /// Runs the CLI once. Also returns whether it did anything.
    async fn start(&self, resume: Option<&str>, prompt: &str) -> Result<(Fault, bool), Fault> {
        let (site, runner, name) = (self.site, self.site.runner, &self.order.name);
        let mut driver = agent::driver(self.order.cli);
        let launch = Launch {
            order: self.order,
            home: &runner.places.home(),
            worktree: &site.first_worktree(),
            model_url: &format!("http://{}/model/{}", runner.address, self.live.name),
            key: &runner.key,
            mcp_servers: &self.mcp_servers,
            resume,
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
        let (errors, mut acted) = (Tail::new(&runner.log), false);
        let mut take = |events: Vec<Event>| {
            for event in events {
                runner.log.record(&event);
                match event {
                    Event::Session { id } if runner.is_dev() => {
                        runner.journal.write(|memory| drop(memory.sessions.insert(self.conversation.clone(), id)));
                    }
                    Event::Message { .. } => acted = true,
                    Event::ToolCall { tool, input, .. } => {
                        acted = true;
                        browser::keep_out_of_commits(site, &tool, &input);
                    }
                    Event::Error { text } => errors.keep(&text),
                    _ => {}
                }
            }
        };
        let exit =
            process::follow(&mut command, prompt, &runner.log, |line| take(driver.read(line)), |line| errors.add(line));
        let exit = exit.await.map_err(|error| site.cannot_start(&invocation.program, &error))?;
        take(driver.finish());
        let fault = match exit {
            Exit::Killed(_) => Fault::new(FaultKind::Crashed, format!("the agent {exit}.{}", errors.ending())),
            Exit::Status(_) => Fault::new(
                FaultKind::NoReport,
                format!("the agent {exit} and did not call `ticketpod report`.{}", errors.ending()),
            ),
        };
        Ok((fault, acted))
    }
}
