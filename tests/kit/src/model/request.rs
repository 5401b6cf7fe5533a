//! Reads a request in any of the four wire formats.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use serde_json::Value;

use super::Turn;

/// How the user text starts that a CLI adds by itself in the middle of a task. It is no new prompt.
const ASIDES: &[&str] =
    &["<system-reminder>", "Base directory for this skill:", "Attached image", "Attached media", "[Image"];

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Messages,
    Responses,
    Chat,
    Gemini,
}

pub struct Request {
    pub wire: Wire,
    pub streamed: bool,
    pub turn: Turn,
    /// For each of [`Turn::tools`] that lies in a namespace: that namespace, and the tool's name there.
    pub namespaced: BTreeMap<String, (String, String)>,
    /// The session of a command that Codex has handed back before its end.
    pub running: Option<u64>,
    /// What that command has printed so far.
    printed: String,
    replies: usize,
    /// Responses gives one reply as several items.
    in_reply: bool,
}

impl Request {
    pub fn read(path: &str, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let last = path.rsplit('/').next()?;
        let (wire, model, system, conversation) = match last {
            "messages" => (Wire::Messages, body["model"].as_str()?, "system", "messages"),
            "responses" => (Wire::Responses, body["model"].as_str()?, "instructions", "input"),
            "completions" => (Wire::Chat, body["model"].as_str()?, "system", "messages"),
            _ => (Wire::Gemini, last.split_once(':')?.0, "systemInstruction", "contents"),
        };
        let key = ["x-api-key", "x-goog-api-key", "authorization"].into_iter().find_map(|name| headers.get(name));
        let key = key.and_then(|key| key.to_str().ok()).unwrap_or_default();
        let (bearer, key) = (key.starts_with("Bearer "), key.trim_start_matches("Bearer "));
        let mut request = Self {
            wire,
            streamed: body["stream"] == true || last.ends_with(":streamGenerateContent"),
            turn: Turn { key: key.into(), bearer, model: model.into(), system: text(&body[system]), ..Turn::default() },
            namespaced: BTreeMap::new(),
            running: None,
            printed: String::new(),
            replies: 0,
            in_reply: false,
        };
        request.tools(&body["tools"]);
        for message in each(&body[conversation]) {
            request.message(message);
        }
        Some(request)
    }

    fn tools(&mut self, tools: &Value) {
        for tool in each(tools) {
            self.tools(&tool["functionDeclarations"]);
            let Some(name) = tool["name"].as_str().or(tool["function"]["name"].as_str()) else { continue };
            if tool["type"] != "namespace" {
                self.turn.tools.push(name.into());
            }
            for inner in each(&tool["tools"]).iter().filter_map(|inner| inner["name"].as_str()) {
                let joined = format!("{}__{inner}", name.trim_end_matches('_'));
                self.namespaced.insert(joined.clone(), (name.into(), inner.into()));
                self.turn.tools.push(joined);
            }
        }
    }

    fn message(&mut self, message: &Value) {
        let content = message.get("content").or(message.get("parts")).unwrap_or(message);
        let was_in_reply = std::mem::take(&mut self.in_reply);
        self.tools(&message["tools"]);
        match (message["role"].as_str(), message.get("output")) {
            (Some("system" | "developer"), _) => append(&mut self.turn.system, &text(content)),
            (Some("tool"), _) => self.turn.results.push(text(content)),
            (None, Some(output)) => self.output(&text(output)),
            (role, _) if role == Some("user") || message.is_string() => {
                for part in each(content) {
                    self.user_part(part);
                }
            }
            _ => {
                self.replies += usize::from(!was_in_reply);
                self.in_reply = true;
            }
        }
    }

    fn output(&mut self, output: &str) {
        let mut header = output.lines().take_while(|line| *line != "Output:");
        self.running = header.find_map(|line| line.strip_prefix("Process running with session ID ")?.parse().ok());
        append(&mut self.printed, output);
        if self.running.is_none() {
            self.turn.results.push(std::mem::take(&mut self.printed));
        }
    }

    fn user_part(&mut self, part: &Value) {
        if part["type"] == "tool_result" {
            return self.turn.results.push(text(&part["content"]));
        }
        if let Some(response) = part.pointer("/functionResponse/response") {
            return self
                .turn
                .results
                .push(response["output"].as_str().map_or_else(|| response.to_string(), Into::into));
        }
        let said = text(part);
        append(&mut self.turn.prompt, &said);
        if !said.is_empty() && !ASIDES.iter().any(|start| said.trim_start().starts_with(start)) {
            self.turn.earlier_replies = self.replies;
            self.turn.results.clear();
            (self.running, self.printed) = (None, String::new());
        }
    }
}

/// The items of a list, or the one value that stands in its place.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        Value::Object(part) => part.get("text").or(part.get("parts")).map(text).unwrap_or_default(),
        _ => String::new(),
    }
}

fn append(all: &mut String, more: &str) {
    if !all.is_empty() && !more.is_empty() {
        all.push('\n');
    }
    all.push_str(more);
}
