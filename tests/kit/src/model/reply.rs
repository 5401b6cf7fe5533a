//! Writes a reply in any of the four wire formats, streamed or whole.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    INPUT_TOKENS, OUTPUT_TOKENS, Reply,
    request::{Request, Wire},
};

const TOTAL_TOKENS: u64 = INPUT_TOKENS + OUTPUT_TOKENS;

enum Content {
    Text(String),
    Call { name: String, input: Value },
}

/// A reply as one body, and as the events that stream it.
struct Forms {
    whole: Value,
    events: Vec<Value>,
}

/// `number` makes the reply's ids unique.
pub fn write(request: &Request, reply: Reply, number: usize) -> Response {
    let content = match reply {
        Reply::Status { code, retry_after } => return failure(code, retry_after),
        Reply::Text(text) => Content::Text(text),
        Reply::Tool { name, input } => Content::Call { name, input },
        Reply::Shell(command) => shell(request, &command),
    };
    let forms = match request.wire {
        Wire::Messages => messages(&request.turn.model, content, number),
        Wire::Responses => responses(request, content, number),
        Wire::Chat => chat(&request.turn.model, content, number),
        Wire::Gemini => gemini(&request.turn.model, content),
    };
    if !request.streamed {
        return Json(forms.whole).into_response();
    }
    let event = |data: &Value| match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    let end = (request.wire == Wire::Chat).then(|| "data: [DONE]\n\n".to_owned());
    let body: String = forms.events.iter().map(event).chain(end).collect();
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}

fn failure(code: u16, retry_after: Option<u64>) -> Response {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let error = json!({"type": "api_error", "code": code, "message": format!("the script answers {code}")});
    let wait = AppendHeaders(retry_after.map(|seconds| (header::RETRY_AFTER, seconds)));
    (status, wait, Json(json!({"type": "error", "error": error}))).into_response()
}

fn shell(request: &Request, command: &str) -> Content {
    let described = json!({"command": command, "description": "Run a command"});
    // OpenCode speaks every protocol, so its tool is looked for first.
    let (name, input) = match request.wire {
        _ if request.turn.tools.iter().any(|tool| tool == "bash") => ("bash", described),
        Wire::Chat => ("bash", described),
        Wire::Messages => ("Bash", described),
        Wire::Responses => ("exec_command", json!({"cmd": command, "yield_time_ms": 3_600_000})),
        Wire::Gemini => ("run_shell_command", json!({"command": command})),
    };
    Content::Call { name: name.into(), input }
}

fn messages(model: &str, content: Content, number: usize) -> Forms {
    let (block, empty, delta, stop) = match content {
        Content::Text(text) => {
            let block = |text: &str| json!({"type": "text", "text": text});
            (block(&text), block(""), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Content::Call { name, input } => {
            let block = |input: &Value| json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": input});
            let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
            (block(&input), block(&json!({})), delta, "tool_use")
        }
    };
    let message = |content: Value, stop: Option<&str>, output: u64| {
        json!({
            "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": model, "content": content,
            "stop_reason": stop, "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": output},
        })
    };
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), None, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ];
    Forms { whole: message(json!([block]), Some(stop), OUTPUT_TOKENS), events }
}

fn responses(request: &Request, content: Content, number: usize) -> Forms {
    let (item, delta) = match content {
        Content::Text(text) => {
            let id = format!("msg_{number}");
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            let delta = json!({"type": "response.output_text.delta", "item_id": id, "output_index": 0, "delta": text});
            (json!({"type": "message", "id": id, "role": "assistant", "content": content}), Some(delta))
        }
        Content::Call { name, input } => {
            let mut call = json!({
                "type": "function_call", "id": format!("fc_{number}"), "call_id": format!("call_{number}"),
                "name": name, "arguments": input.to_string(), "status": "completed",
            });
            // Codex does not list MCP tools, but takes calls to them, each in its server's namespace.
            let listed = request.namespaced.get(&name).map(|(namespace, name)| (namespace.as_str(), name.as_str()));
            let unlisted = name.rsplit_once("__").filter(|_| !request.turn.tools.contains(&name));
            if let Some((namespace, name)) = listed.or(unlisted) {
                (call["namespace"], call["name"]) = (json!(namespace), json!(name));
            }
            (call, None)
        }
    };
    let whole = json!({
        "id": format!("resp_{number}"), "object": "response", "created_at": 0, "status": "completed",
        "model": request.turn.model, "output": [item],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": TOTAL_TOKENS},
    });
    let events = [
        Some(json!({"type": "response.output_item.added", "output_index": 0, "item": item})),
        delta,
        Some(json!({"type": "response.output_item.done", "output_index": 0, "item": item})),
        Some(json!({"type": "response.completed", "response": whole})),
    ];
    Forms { whole, events: events.into_iter().flatten().collect() }
}

fn chat(model: &str, content: Content, number: usize) -> Forms {
    let (message, stop) = match content {
        Content::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Content::Call { name, input } => {
            let function = json!({"name": name, "arguments": input.to_string()});
            let call = json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    let usage =
        json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": TOTAL_TOKENS});
    let body = |choice: Value, usage: &Value| json!({"id": format!("chatcmpl-{number}"), "model": model, "choices": [choice], "usage": usage});
    Forms {
        whole: body(json!({"index": 0, "message": message, "finish_reason": stop}), &usage),
        events: vec![
            body(json!({"index": 0, "delta": message}), &Value::Null),
            body(json!({"index": 0, "delta": {}, "finish_reason": stop}), &usage),
        ],
    }
}

fn gemini(model: &str, content: Content) -> Forms {
    let part = match content {
        Content::Text(text) => json!({"text": text}),
        Content::Call { name, input } => json!({"functionCall": {"name": name, "args": input}}),
    };
    let whole = json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "modelVersion": model,
        "usageMetadata":
            {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": TOTAL_TOKENS},
    });
    Forms { events: vec![whole.clone()], whole }
}
