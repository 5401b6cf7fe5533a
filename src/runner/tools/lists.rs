//! Reading the lists that an agent gives to `ticketpod report`, in JSON or YAML and in the words it is likely to use.

use serde_json::{Map, Value};

use crate::{
    api::Severity,
    protocol::{Evidence, Finding, Item, Response},
};

/// One entry of a list, with its field names in lower case and without `_` and `-`.
pub struct Fields(Map<String, Value>);

/// Reads a list, which may be wrapped in an object with one field.
pub fn parse<T>(text: &str, entry: fn(&Fields) -> Result<T, String>) -> Result<Vec<T>, String> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let value = serde_json::from_str(text).or_else(|_| serde_saphyr::from_str::<Value>(text));
    let entries = match value.map_err(|error| format!("this is neither JSON nor YAML: {error}"))? {
        Value::Null => Vec::new(),
        Value::Array(entries) => entries,
        Value::Object(fields) => match fields.values().next() {
            Some(Value::Array(entries)) if fields.len() == 1 => entries.clone(),
            _ => vec![Value::Object(fields)],
        },
        _ => return Err("this is not a list: give one in JSON or YAML".into()),
    };
    let read = |value: Value| {
        let Value::Object(fields) = value else { return Err("is not an object with named fields".into()) };
        entry(&Fields(
            fields.into_iter().map(|(name, value)| (name.to_lowercase().replace(['_', '-'], ""), value)).collect(),
        ))
    };
    (1..).zip(entries).map(|(number, value)| read(value).map_err(|error| format!("entry {number} {error}"))).collect()
}

impl Fields {
    fn get(&self, names: &[&str]) -> Option<&Value> {
        names.iter().find_map(|name| self.0.get(*name).filter(|value| !value.is_null()))
    }

    fn text(&self, names: &[&str]) -> Option<String> {
        Some(text_of(self.get(names)?)).filter(|text| !text.is_empty())
    }

    fn required(&self, names: &[&str]) -> Result<String, String> {
        self.text(names).ok_or_else(|| format!("has no `{}`", names[0]))
    }

    fn flag(&self, names: &[&str]) -> Result<Option<bool>, String> {
        let Some(word) = self.text(names) else { return Ok(None) };
        match word.to_lowercase().as_str() {
            "true" | "yes" | "pass" | "passed" | "met" | "ok" | "fixed" => Ok(Some(true)),
            "false" | "no" | "fail" | "failed" | "unmet" | "not met" | "skipped" | "blocked" => Ok(Some(false)),
            _ => Err(format!("has {word:?} for `{}`: write true or false", names[0])),
        }
    }

    /// A heading and a body, of which either may be missing.
    fn titled(&self, body: &[&str]) -> Result<String, String> {
        match (self.text(&["title", "summary", "name"]), self.required(body)) {
            (Some(title), Ok(body)) => Ok(format!("{title}\n\n{body}")),
            (Some(title), Err(_)) => Ok(title),
            (None, body) => body,
        }
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Array(lines) => lines.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

/// Goes by the first word, so that `P2 (minor)` is P2.
pub fn severity(fields: &Fields) -> Option<Severity> {
    let text = fields.text(&["severity", "priority", "level"])?.to_lowercase().replace("non-", "non");
    match text.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())? {
        "p0" | "0" | "critical" | "blocker" | "fatal" => Some(Severity::P0),
        "p1" | "1" | "high" | "major" | "error" | "blocking" | "important" => Some(Severity::P1),
        "p2" | "2" | "medium" | "moderate" | "warning" | "warn" => Some(Severity::P2),
        "p3" | "3" | "p4" | "4" | "low" | "minor" | "nit" | "nitpick" | "info" | "informational" | "note"
        | "suggestion" | "trivial" | "style" | "optional" | "nonblocking" => Some(Severity::P3),
        _ => None,
    }
}

pub fn finding(fields: &Fields) -> Result<Finding, String> {
    // Of a range, the start.
    let line = fields
        .text(&["line", "linenumber", "startline", "lines"])
        .and_then(|text| text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok());
    Ok(Finding {
        severity: severity(fields).unwrap_or(Severity::P0),
        message: fields.titled(&["message", "body", "description", "text", "comment"])?,
        repository: fields.text(&["repository", "repo"]),
        file: fields.text(&["file", "path", "filename", "filepath"]).map(|path| path.trim_start_matches("./").into()),
        line: line.filter(|line| *line > 0),
    })
}

pub fn evidence(fields: &Fields) -> Result<Evidence, String> {
    let screenshots = fields.text(&["screenshots", "screenshot", "images", "image"]).unwrap_or_default();
    Ok(Evidence {
        id: fields.required(&["id", "case", "criterion"])?,
        text: fields.text(&["text", "title"]).unwrap_or_default(),
        met: fields.flag(&["met", "passed", "pass", "status", "result"])?.ok_or("has no `met`: write true or false")?,
        evidence: fields.required(&["evidence", "reason", "notes", "description", "body", "message"])?,
        screenshots: screenshots.lines().map(String::from).collect(),
    })
}

pub fn response(fields: &Fields) -> Result<Response, String> {
    Ok(Response {
        id: fields.required(&["id", "finding"])?,
        text: String::new(),
        changed: fields.flag(&["changed", "fixed"])?,
        reason: fields.required(&["reason", "response", "answer", "message", "body", "description", "text"])?,
    })
}

pub fn case(fields: &Fields) -> Result<Item, String> {
    let mut text = fields.titled(&["text", "description", "body"])?;
    for (label, names) in [("Steps", &["steps"][..]), ("Expected", &["expected", "expect"])] {
        if let Some(more) = fields.text(names) {
            text = format!("{text}\n\n{label}: {more}");
        }
    }
    Ok(Item { id: fields.required(&["id"])?, text })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn findings_read_the_same_however_they_are_saved() {
        let clean =
            parse(r#"[{"severity": "P1", "message": "Off by one", "file": "a.rs", "line": 7}]"#, finding).unwrap();
        for text in [
            "\u{feff}- Severity: HIGH\r\n\r\n  Body: Off by one\r\n  Path: ./a.rs\r\n  Line: 7-9\r\n",
            "findings:\n  - {priority: p1, description: Off by one, file_path: a.rs, line: '7'}",
            r#"{"severity": 1, "title": "Off by one", "file": "a.rs", "line": 7, "repository": null}"#,
        ] {
            assert_eq!(parse(text, finding).unwrap(), clean, "{text}");
        }
    }

    #[test]
    fn a_missing_or_unknown_severity_is_the_gravest() {
        let findings = parse("- message: a\n- {message: b, severity: whatever}", finding).unwrap();
        assert_eq!(findings.iter().map(|finding| finding.severity).collect::<Vec<_>>(), [Severity::P0; 2]);
    }

    #[test]
    fn a_severity_is_read_in_the_words_that_reviewers_use() {
        let read = |word| parse(&format!("- {{message: a, severity: '{word}'}}"), finding).unwrap()[0].severity;
        assert_eq!(["info", "Suggestion", "nit", "non-blocking"].map(read), [Severity::P3; 4]);
        assert_eq!(["P2 (minor)", "[p2]", "warning"].map(read), [Severity::P2; 3]);
    }

    #[test]
    fn a_faulty_entry_is_named_with_what_it_lacks() {
        let error = parse("- {id: T1, met: yes, evidence: seen}\n- {id: T2, evidence: seen}", evidence).unwrap_err();
        assert_eq!(error, "entry 2 has no `met`: write true or false");
        assert!(parse("It all looks fine.", finding).unwrap_err().contains("not a list"));
    }

    proptest! {
        #![proptest_config(crate::api::seeded())]

        #[test]
        fn a_list_in_the_documented_form_is_read_as_written(id in "[A-Z0-9]{1,5}", text in "[a-z].{0,40}[a-z]", met: bool) {
            let written = vec![Evidence { id, text: text.clone(), met, evidence: text, screenshots: vec!["a b.png".into()] }];
            prop_assert_eq!(parse(&serde_json::to_string(&written).unwrap(), evidence), Ok(written));
        }

        #[test]
        fn any_text_gives_findings_with_messages_or_an_error(text in "([-:\\[\\]{}\"&*, \n]|message|line|7){0,30}") {
            prop_assert!(parse(&text, finding).unwrap_or_default().iter().all(|finding| !finding.message.is_empty()));
        }
    }
}
