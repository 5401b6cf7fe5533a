//! What the readers of the CLIs' JSON streams share.

use serde_json::Value;

use crate::protocol::Event;

/// Gives a line's event to `read`. A line that is no event is kept as output.
pub fn events(line: &str, read: impl FnOnce(&str, &Value) -> Vec<Event>) -> Vec<Event> {
    let event: Value = serde_json::from_str(line).unwrap_or_default();
    match event["type"].as_str() {
        Some(kind) => read(kind, &event),
        None if line.trim().is_empty() => Vec::new(),
        None => vec![Event::Output { text: line.into() }],
    }
}

/// A string, or the text of content blocks. A block with no text, such as an image, is only named.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect::<Vec<_>>().join("\n"),
        _ => match (value["text"].as_str(), value["type"].as_str()) {
            (Some(text), _) => text.into(),
            (None, Some(kind)) => format!("[{kind}]"),
            (None, None) => value.to_string(),
        },
    }
}

/// Announces the conversation's id once, although a CLI repeats it.
#[derive(Default)]
pub struct Session(String);

impl Session {
    pub fn announce(&mut self, id: &Value) -> Option<Event> {
        let id = id.as_str().filter(|id| *id != self.0)?;
        id.clone_into(&mut self.0);
        Some(Event::Session { id: id.into() })
    }
}
