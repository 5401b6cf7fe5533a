//! The base branch's Claude Code hooks, pointed at the base branch's copies of their scripts.

use std::io;

use serde_json::{Value, json};

use super::Launch;

const SETTINGS: &str = ".claude/settings.json";
const FOLDER: &str = ".claude/";

/// The ways in which a hook's command names the repository's root.
const ROOTS: &[&str] = &[
    "$CLAUDE_PROJECT_DIR",
    "${CLAUDE_PROJECT_DIR}",
    "${CLAUDE_PROJECT_DIR:-.}",
    "${CLAUDE_PROJECT_DIR:-$PWD}",
    "${CLAUDE_PROJECT_DIR:-$(pwd)}",
    "$(git rev-parse --show-toplevel)",
    "$PWD",
    "${PWD}",
    "$(pwd)",
    ".",
];

/// Copies the base branch's `.claude` folder into HOME, and gives the `hooks` of its settings.
pub fn install(launch: &Launch, skills_folder: &str) -> io::Result<Value> {
    let base = launch.write_folder(".ticketpod/base", &launch.order.agent_settings)?;
    let Some(file) = launch.order.agent_settings.iter().find(|file| file.path == SETTINGS) else {
        return Ok(json!({}));
    };
    let text = String::from_utf8_lossy(&file.content);
    let text = text.trim_start_matches('\u{feff}').trim();
    let settings: Value = serde_json::from_str(if text.is_empty() { "{}" } else { text }).map_err(|error| {
        io::Error::other(format!("{SETTINGS} on the base branch is not valid JSON ({error}). Correct it there"))
    })?;
    std::os::unix::fs::symlink(skills_folder, format!("{base}/{FOLDER}skills"))?;
    let mut hooks = settings.get("hooks").cloned().unwrap_or_else(|| json!({}));
    redirect_all(&mut hooks, &base, false);
    Ok(hooks)
}

fn redirect_all(value: &mut Value, base: &str, is_command: bool) {
    match value {
        Value::String(command) if is_command => *command = redirect(command, base),
        Value::Array(items) => items.iter_mut().for_each(|item| redirect_all(item, base, is_command)),
        Value::Object(fields) => {
            for (name, field) in fields {
                redirect_all(field, base, name == "command" || name == "args");
            }
        }
        _ => {}
    }
}

/// `base` lies in HOME and has no character that a shell reads, so it can stand inside any kind of quotes.
fn redirect(command: &str, base: &str) -> String {
    let starts_word = |before: &&str| before.is_empty() || before.ends_with(|last| " \t\n\"'`=;&|(<".contains(last));
    let mut pieces = command.split(FOLDER);
    let mut done = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let roots = ROOTS.iter().flat_map(|root| [format!("\"{root}\"/"), format!("{root}/")]).chain([String::new()]);
        if let Some(before) = roots.filter_map(|root| done.strip_suffix(&root)).find(starts_word) {
            done = format!("{before}{base}/");
        }
        done.extend([FOLDER, piece]);
    }
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_base_branchs_however_the_hook_names_it() {
        for (written, run) in [
            (".claude/a.sh", "/base/.claude/a.sh"),
            ("sh ./.claude/a.sh && python '.claude/b.py'", "sh /base/.claude/a.sh && python '/base/.claude/b.py'"),
            (r#""$CLAUDE_PROJECT_DIR"/.claude/a.sh"#, "/base/.claude/a.sh"),
            (r#"node "${CLAUDE_PROJECT_DIR}/.claude/a.js" x"#, r#"node "/base/.claude/a.js" x"#),
            (r#"cd "$CLAUDE_PROJECT_DIR";.claude/a.sh"#, r#"cd "$CLAUDE_PROJECT_DIR";/base/.claude/a.sh"#),
        ] {
            assert_eq!(redirect(written, "/base"), run);
        }
    }

    #[test]
    fn other_paths_stay_as_they_are() {
        for command in ["~/.claude/a.sh", "$HOME/.claude/a.sh", "my.claude/a", "$CLAUDE_PROJECT_DIR/scripts/lint"] {
            assert_eq!(redirect(command, "/base"), command);
        }
    }
}
