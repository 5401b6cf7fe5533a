//! The values that must not leave the container, and their removal from text.

use std::cmp::Reverse;

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Shorter values are everyday words and numbers.
const SHORTEST: usize = 6;
const MASK: &str = "[secret]";

#[derive(Default)]
pub struct Secrets(Mutex<Vec<String>>);

impl Secrets {
    pub fn from_environment() -> Self {
        let secrets = Self::default();
        let names = std::env::var("TICKETPOD_SECRET_ENV").unwrap_or_default();
        for value in names.split(',').filter_map(|name| std::env::var(name.trim()).ok()) {
            secrets.add(&value);
        }
        let folders = std::env::var_os("TICKETPOD_SECRET_FILES").unwrap_or_default();
        for file in std::env::split_paths(&folders).flat_map(|folder| super::places::files_under(&folder)) {
            secrets.add(&std::fs::read_to_string(file).unwrap_or_default());
        }
        secrets
    }

    /// Output is read by the line, so each line of a value is a secret of its own.
    pub fn add(&self, value: &str) {
        let mut values = self.0.lock();
        for line in value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
            let quoted = Value::from(line).to_string();
            for form in [line, &quoted[1..quoted.len() - 1]] {
                if !values.iter().any(|known| known == form) {
                    values.push(form.into());
                    // One secret may hold another.
                    values.sort_by_key(|known| Reverse(known.len()));
                }
            }
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let mask =
            |text: String, secret: &String| if text.contains(secret) { text.replace(secret, MASK) } else { text };
        self.0.lock().iter().fold(text.into(), mask)
    }

    /// Scrubs each text in a message, and then cuts it to `max` bytes.
    pub fn scrub_all<T: Serialize + DeserializeOwned>(&self, message: &T, max: usize) -> serde_json::Result<T> {
        let mut value = serde_json::to_value(message)?;
        self.scrub_value(&mut value, max, true);
        serde_json::from_value(value)
    }

    /// `ours` is false inside a tool's input, where no field is a word of the protocol.
    fn scrub_value(&self, value: &mut Value, max: usize, ours: bool) {
        match value {
            Value::String(text) => *text = crate::api::text::cut(&self.scrub(text), max).into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_value(item, max, ours)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    if !(ours && matches!(name.as_str(), "type" | "verdict" | "kind" | "until" | "screenshots")) {
                        self.scrub_value(field, max, ours && name != "input");
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Event;

    #[test]
    fn each_line_of_a_secret_is_masked_and_short_values_are_not() {
        let secrets = Secrets::default();
        secrets.add("first \"line\"\r\nsecond line\nend");
        assert_eq!(secrets.scrub(r#"second line, "first \"line\"", end"#), r#"[secret], "[secret]", end"#);
    }

    #[test]
    fn a_secret_that_is_a_word_of_the_protocol_leaves_the_message_readable() {
        let secrets = Secrets::default();
        secrets.add("output");
        let event = secrets.scrub_all(&Event::Output { text: "an output".into() }, 100).unwrap();
        assert_eq!(event, Event::Output { text: "an [secret]".into() });
    }
}
