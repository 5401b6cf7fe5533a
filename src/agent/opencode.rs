//! OpenCode.

use std::{fs, io, path::Path};

use serde_json::{Value, json};

use super::{
    Driver, Invocation, Launch, TOOL_TIMEOUT_SECONDS,
    stream::{self, Session, text},
    worktree,
};
use crate::{api::ModelProtocol, protocol::Event};

#[derive(Default)]
pub struct OpenCode {
    session: Session,
}

struct Provider<'a> {
    id: &'static str,
    package: &'static str,
    version: &'static str,
    model: &'a str,
}

impl<'a> Provider<'a> {
    /// The vendors go by OpenCode's own ids, under which it knows their models' limits.
    fn of(launch: &Launch<'a>) -> Self {
        let named = launch.order.model.as_deref();
        let is_openais = |model: &str| model.starts_with("gpt-") && !model.starts_with("gpt-oss");
        let (id, package, version, default) = match launch.order.protocol.unwrap_or(ModelProtocol::Anthropic) {
            ModelProtocol::Anthropic => ("anthropic", "@ai-sdk/anthropic", "v1", "claude-sonnet-5-5"),
            ModelProtocol::Gemini => ("google", "@ai-sdk/google", "v1beta", super::gemini::DEFAULT_MODEL),
            // OpenAI's own models need Responses, and other servers may have only chat completions.
            ModelProtocol::Openai if named.is_none_or(is_openais) => ("openai", "@ai-sdk/openai", "v1", "gpt-6.1-sol"),
            ModelProtocol::Openai => ("compatible", "@ai-sdk/openai-compatible", "v1", ""),
        };
        Self { id, package, version, model: named.unwrap_or(default) }
    }
}

impl Driver for OpenCode {
    fn prepare(&self, launch: &Launch) -> io::Result<Invocation> {
        refuse_plugins(launch.worktree)?;
        if launch.is_disposable {
            // No setting stops it from obeying these once it reads a file beside them. Git still shows them.
            let instructions = worktree::find(launch.worktree, &["*/AGENTS.md", "*/CLAUDE.md", "*/CONTEXT.md"])?;
            instructions.iter().filter(|path| path.symlink_metadata().is_ok()).try_for_each(fs::remove_file)?;
        }
        let Provider { id, package, version, model } = Provider::of(launch);
        let options = json!({"baseURL": format!("{}/{version}", launch.model_url), "apiKey": launch.key});
        let full_name = format!("{id}/{model}");
        let config = json!({
            "provider": {id: {"npm": package, "options": options, "models": {model: {}}}},
            "enabled_providers": [id],
            "small_model": full_name,
            "share": "disabled",
            "snapshot": false,
            // Both would run programs that the worktree chooses.
            "formatter": false,
            "lsp": false,
            "experimental": {"mcp_timeout": TOOL_TIMEOUT_SECONDS * 1000},
            "mcp": launch.mcp_table(
                |program, args, env| {
                    json!({"type": "local", "command": ([&[program.to_owned()], args].concat()), "environment": env})
                },
                |url, headers| json!({"type": "remote", "url": url, "headers": headers, "oauth": false}),
            ),
        });
        launch.write_folder(".config/opencode/skills", &launch.order.skills)?;
        launch.write(".config/opencode/AGENTS.md", &launch.order.instructions)?;
        launch.write(".config/opencode/opencode.json", config.to_string())?;
        // With no title it spends a request on making one up.
        Ok(Invocation::new("opencode", &["run", "--format", "json", "--auto", "--pure", "--title", "ticketpod"])
            .option("--model", Some(&full_name))
            .option("--session", launch.resume)
            .env(&[
                ("OPENCODE_DISABLE_PROJECT_CONFIG", "1"),
                ("OPENCODE_DISABLE_EXTERNAL_SKILLS", "1"),
                ("OPENCODE_DISABLE_CLAUDE_CODE", "1"),
                ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
                ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
                ("OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS", &(launch.shell_timeout_seconds() * 1000).to_string()),
            ]))
    }

    fn read(&mut self, line: &str) -> Vec<Event> {
        stream::events(line, |kind, event| {
            let mut events = Vec::from_iter(self.session.announce(&event["sessionID"]));
            match kind {
                "text" => events.push(Event::Message { text: text(&event["part"]), parent: None }),
                "tool_use" => events.extend(finished_call(&event["part"])),
                "error" => {
                    let error = &event["error"];
                    events.push(Event::Error { text: text(error.pointer("/data/message").unwrap_or(&error["name"])) });
                }
                _ => {}
            }
            events
        })
    }
}

/// OpenCode runs the worktree's plugins whatever it is told, `--pure` included.
fn refuse_plugins(root: &Path) -> io::Result<()> {
    const CONFIGS: [&str; 2] = ["opencode.json", "opencode.jsonc"];
    // An escape could spell the key.
    let names_plugins = |file: &Path| {
        fs::read(file)
            .is_ok_and(|text| ["\"plugin", "\\u00"].iter().any(|mark| String::from_utf8_lossy(&text).contains(mark)))
    };
    for found in worktree::find(root, &[".opencode", ".opencode/**", CONFIGS[0], CONFIGS[1]])? {
        let place = found.ancestors().find(|path| path.ends_with(".opencode")).unwrap_or(&found);
        let folders = ["plugin", "plugins"].map(|name| place.join(name)).into_iter().filter(|folder| folder.exists());
        let files = CONFIGS.map(|name| place.join(name)).into_iter().chain([found.clone()]);
        let configs = files.filter(|file| CONFIGS.iter().any(|name| file.ends_with(name)) && names_plugins(file));
        if let Some(path) = folders.chain(configs).next() {
            let path = path.strip_prefix(root).unwrap_or(&path).display();
            return Err(io::Error::other(format!(
                "OpenCode would run the plugins of {path} from the ticket's branch. Remove them, or use another CLI"
            )));
        }
    }
    Ok(())
}

fn finished_call(part: &Value) -> [Event; 2] {
    let (id, state) = (text(&part["callID"]), &part["state"]);
    let failed = state["status"] == "error" || state["metadata"]["exit"].as_i64().is_some_and(|code| code != 0);
    [
        Event::ToolCall { id: id.clone(), tool: text(&part["tool"]), input: state["input"].clone(), parent: None },
        Event::ToolResult { id, output: text(state.get("error").unwrap_or(&state["output"])), failed },
    ]
}
