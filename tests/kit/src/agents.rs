//! Entries for a Project's `agents`.

use std::fmt::Write;

use serde_json::{Value, json};

const PRELUDE: &str = r#"set -eu
PROMPT=$(cat)
finish() { verdict=$1 summary=$2; shift 2; ticketpod report "$verdict" --summary "$summary" "$@"; exit; }
pass() { finish pass "$@"; }
fail() { finish fail "$@"; }
blocked() { finish blocked "$@"; }
hold() { touch "/tmp/held-$1"; until [ -e "/tmp/released-$1" ]; do sleep 0.1; done; }
case $TICKETPOD_STAGE in
"#;

const OTHER_STAGES: &str = r#"implement) echo "changed by $TICKETPOD_TICKET" >page.txt ;;
esac
pass "$TICKETPOD_STAGE is done"
"#;

/// A `cli: command` agent that runs, under `set -eu`, the shell text of the first `case` pattern that matches the
/// stage. Text that runs to its end passes. So does a stage with none, and `implement` first writes
/// "changed by TICKET" to `page.txt`.
///
/// | The text can use | To |
/// |---|---|
/// | `$PROMPT` | Read the prompt |
/// | `pass`, `fail` or `blocked`, with `SUMMARY [FLAG…]` | Report and exit |
/// | `hold NAME` | Wait for [`crate::TicketHandle::release`] |
pub fn agent(stages: &[(&str, &str)]) -> Value {
    let mut script = String::from(PRELUDE);
    for (pattern, text) in stages {
        writeln!(script, "{pattern})\n{text}\n;;").expect("a String takes any text");
    }
    json!({"cli": "command", "command": ["sh", "-c", script + OTHER_STAGES]})
}

/// The real Claude Code CLI, with the world's model key, against the model at `base_url`.
pub fn claude(base_url: &str) -> Value {
    // The null takes the default agent's command away when this is merged over it.
    json!({"cli": "claude", "command": null, "secretRef": {"name": crate::World::MODEL_SECRET}, "baseURL": base_url})
}
