//! The browser that an agent drives through Playwright's MCP server.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde_json::json;

use super::{disk_fault, log::Tail, repository::setup, site::Site};
use crate::{
    agent::{Mcp, McpTransport},
    api::{Fault, FaultKind},
    protocol::{AgentOrder, Browser},
};

pub const NAME: &str = "browser";
const CHROMIUM: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];

fn storage_state(site: &Site) -> PathBuf {
    site.runner.places.of_run("storage-state.json")
}

fn programs(site: &Site) -> Result<(PathBuf, PathBuf), Fault> {
    let chromium = CHROMIUM.iter().find_map(|name| site.find(name));
    Ok((
        site.require("playwright-mcp", "The browser")?,
        chromium.map_or_else(|| site.require(CHROMIUM[0], "The browser"), Ok)?,
    ))
}

pub fn server(site: &Site, order: &AgentOrder) -> Result<Option<Mcp>, Fault> {
    let (server, chromium) = match order.browser {
        Browser::No => return Ok(None),
        Browser::Required => programs(site).map_err(|mut fault| {
            let role = site.runner.slot.role;
            fault.message = format!("{}. For a product with no pages, set roles.{role}.browser: false", fault.message);
            fault
        })?,
        Browser::IfInstalled => match programs(site) {
            Ok(programs) => programs,
            Err(_) => return Ok(None),
        },
    };
    let runner = site.runner;
    // Chromium ignores credentials in a proxy's address, so Playwright has to answer the challenge for it.
    let proxy = json!({
        "server": format!("http://{}", runner.address),
        "bypass": "localhost,127.0.0.1,[::1]",
        "username": "ticketpod",
        "password": runner.key,
    });
    let config = runner.places.of_run("browser.json");
    let settings = json!({"browser": {"launchOptions": {"proxy": proxy}, "contextOptions": {"proxy": proxy}}});
    fs::write(&config, settings.to_string()).map_err(disk_fault)?;

    let mut paths =
        vec![("--executable-path", chromium), ("--output-dir", runner.places.of_run("scratch")), ("--config", config)];
    paths.extend(order.login_script.as_ref().map(|_| ("--storage-state", storage_state(site))));
    let mut command =
        vec![server.display().to_string(), "--headless".into(), "--isolated".into(), "--no-sandbox".into()];
    command.extend(paths.into_iter().flat_map(|(flag, path)| [flag.into(), path.display().to_string()]));
    Ok(Some(Mcp { name: NAME.into(), transport: McpTransport::Stdio { command, env: BTreeMap::new() } }))
}

/// The server saves a screenshot that the agent names under the working directory, whatever its output folder is.
pub fn keep_out_of_commits(site: &Site, tool: &str, input: &serde_json::Value) {
    let Some(name) = input["filename"].as_str().filter(|_| tool.contains("browser_")) else { return };
    let (root, file): (_, PathBuf) = (site.first_worktree(), site.start().join(name).components().collect());
    if let Ok(path) = file.strip_prefix(&root)
        && let Err(error) = setup::ignore(&root, &[path.to_string_lossy().into()])
    {
        site.runner.log.notice(format!("Cannot keep {name} out of commits: {error}"));
    }
}

/// Runs the login script, if there is one.
pub async fn sign_in(site: &Site<'_>, order: &AgentOrder) -> Result<(), Fault> {
    let Some(script) = &order.login_script else { return Ok(()) };
    site.runner.log.notice("Running the login script");
    let mut command = site.shell(script, &site.start())?;
    command.env("TICKETPOD_STORAGE_STATE", storage_state(site));
    let output = Tail::new(&site.runner.log);
    let exit = site.run(command, &output).await?;
    let state = fs::read(storage_state(site)).unwrap_or_default();
    let failure = if !exit.is_success() {
        exit.to_string()
    } else if serde_json::from_slice::<serde_json::Map<_, _>>(&state).is_err() {
        "wrote no Playwright storage state to $TICKETPOD_STORAGE_STATE".into()
    } else {
        return Ok(());
    };
    let message = format!("the login script {failure}. Correct `login.script` in the Project.{}", output.ending());
    Err(Fault::new(FaultKind::Misconfigured, message))
}
