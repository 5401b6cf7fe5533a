//! Codex.

use std::{collections::BTreeSet, io};

use serde_json::{Value, json};

use super::{
    Driver, Invocation, Launch, MCP_START_SECONDS, TOOL_TIMEOUT_SECONDS,
    stream::{self, text},
    worktree,
};
use crate::protocol::Event;

const KEY_VARIABLE: &str = "TICKETPOD_MODEL_KEY";

#[derive(Default)]
pub struct Codex {
    /// Calls that have begun. Some kinds are reported only when they end.
    begun: BTreeSet<String>,
}

impl Driver for Codex {
    fn prepare(&self, launch: &Launch) -> io::Result<Invocation> {
        launch.write_instructions_with_skills(".codex/AGENTS.md")?;
        launch.write(".codex/config.toml", toml::to_string(&config(launch)?).map_err(io::Error::other)?)?;
        let flags = ["exec", "--json", "--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check"];
        let mut invocation = Invocation::new("codex", &flags)
            .option("--model", launch.order.model.as_deref())
            .option("resume", launch.resume)
            .env(&[(KEY_VARIABLE, launch.key)]);
        invocation.args.push("-".into());
        Ok(invocation)
    }

    fn read(&mut self, line: &str) -> Vec<Event> {
        stream::events(line, |kind, event| match kind {
            "thread.started" => vec![Event::Session { id: text(&event["thread_id"]) }],
            "item.started" => self.item(&event["item"], false),
            "item.completed" => self.item(&event["item"], true),
            "error" => vec![Event::Error { text: text(&event["message"]) }],
            "turn.failed" => vec![Event::Error { text: text(&event["error"]["message"]) }],
            _ => Vec::new(),
        })
    }
}

fn config(launch: &Launch) -> io::Result<Value> {
    // Even unlisted, a skill of the worktree's would load when the prompt has its `$name`. Any may be linked to.
    let skills = worktree::find(launch.worktree, &["SKILL.md"])?;
    let disabled: Vec<_> =
        skills.iter().map(|path| json!({"path": path.to_string_lossy(), "enabled": false})).collect();
    let mut servers = launch.mcp_table(
        |program, args, env| json!({"command": program, "args": args, "env": env}),
        |url, headers| json!({"url": url, "http_headers": headers}),
    );
    for server in servers.as_object_mut().into_iter().flat_map(|servers| servers.values_mut()) {
        // The first request would otherwise not wait for the server's tools.
        server["required"] = json!(true);
        server["startup_timeout_sec"] = json!(MCP_START_SECONDS);
        server["tool_timeout_sec"] = json!(TOOL_TIMEOUT_SECONDS);
    }
    Ok(json!({
        "model_provider": "ticketpod",
        "model_providers": {"ticketpod": {
            "name": "ticketpod",
            "base_url": format!("{}/v1", launch.model_url),
            "env_key": KEY_VARIABLE,
            "wire_api": "responses",
        }},
        "check_for_update_on_startup": false,
        "analytics": {"enabled": false},
        "feedback": {"enabled": false},
        "features": {"plugins": false, "apps": false, "hooks": false, "skill_mcp_dependency_install": false},
        // A login shell's profile would replace the PATH that holds `ticketpod` and the image's toolchain.
        "allow_login_shell": false,
        "background_terminal_max_timeout": TOOL_TIMEOUT_SECONDS * 1000,
        "projects": {launch.worktree.display().to_string(): {"trust_level": "untrusted"}},
        "project_doc_max_bytes": 0,
        "skills": {"include_instructions": false, "bundled": {"enabled": false}, "config": disabled},
        "mcp_servers": servers,
    }))
}

impl Codex {
    fn item(&mut self, item: &Value, ended: bool) -> Vec<Event> {
        let (tool, input, output) = match item["type"].as_str().unwrap_or_default() {
            "agent_message" if ended => return vec![Event::Message { text: text(item), parent: None }],
            "error" => return vec![Event::Error { text: text(&item["message"]) }],
            "agent_message" | "reasoning" | "" => return Vec::new(),
            "command_execution" => ("shell".into(), json!({"command": item["command"]}), &item["aggregated_output"]),
            "mcp_tool_call" => (
                format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])),
                item["arguments"].clone(),
                item.pointer("/error/message").unwrap_or(&item["result"]["content"]),
            ),
            "collab_tool_call" => (text(&item["tool"]), json!({"prompt": item["prompt"]}), &item["agents_states"]),
            other => (other.into(), item.clone(), &item["status"]),
        };
        let id = text(&item["id"]);
        let is_new = if ended { !self.begun.remove(&id) } else { self.begun.insert(id.clone()) };
        let call = is_new.then(|| Event::ToolCall { id: id.clone(), tool, input, parent: None });
        let failed = item["status"] == "failed" || item["status"] == "declined";
        call.into_iter().chain(ended.then(|| Event::ToolResult { id, output: text(output), failed })).collect()
    }
}
