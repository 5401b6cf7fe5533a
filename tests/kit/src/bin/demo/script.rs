//! What the scripted model says. Its steps are fixed, and its verdicts follow from what the tools return.

use serde_json::{Value, json};
use ticketpod_kit::model::{Reply, Turn};

/// The first attempt, which forgets the visitor's choice, and the fix for that.
const PATCHES: [&str; 2] = [include_str!("dark-mode.patch"), include_str!("remember.patch")];

/// The first step of every run. The later ones depend on what it prints.
const LOOK_AROUND: &str =
    "printenv | grep -E '^TICKETPOD_(STAGE|PREVIEW_URL|SCRATCH)='; ls public; cat public/*.js || true";

const CASES: [(&str, &str, &str); 3] = [
    ("T1", "With the system set to dark, a first visit is dark.", "dark"),
    ("T2", "The button in the header switches to light.", "light"),
    ("T3", "The next page is still light, although the system is dark.", "light"),
];

pub fn reply(turn: &Turn) -> Reply {
    let steps = match turn.results.first() {
        _ if turn.tools.is_empty() => Vec::new(),
        None => return Reply::Shell(LOOK_AROUND.into()),
        Some(seen) => match variable(seen, "STAGE") {
            "test-plan" => vec![plan()],
            "implement" => implement(seen, &turn.results),
            "review" => vec![review(seen)],
            "qa" => qa(seen, &turn.results),
            _ => Vec::new(),
        },
    };
    steps.into_iter().nth(turn.results.len().saturating_sub(1)).unwrap_or_else(|| Reply::Text("Done.".into()))
}

fn variable<'a>(seen: &'a str, name: &str) -> &'a str {
    seen.lines().find_map(|line| line.strip_prefix(&format!("TICKETPOD_{name}="))).unwrap_or_default()
}

/// `summary` holds no apostrophe. Each of `lists` is a flag and the JSON for its file.
fn report(passed: bool, summary: &str, lists: &[(&str, Value)]) -> Reply {
    let file = |flag| format!("\"$TICKETPOD_SCRATCH/{flag}.json\"");
    let mut lines: Vec<_> =
        lists.iter().map(|(flag, list)| format!("cat >{} <<'END'\n{list:#}\nEND", file(flag))).collect();
    let flags: Vec<_> = lists.iter().map(|(flag, _)| format!("--{flag} {}", file(flag))).collect();
    let verdict = if passed { "pass" } else { "fail" };
    lines.push(format!("ticketpod report {verdict} --summary '{summary}' {}", flags.join(" ")));
    Reply::Shell(lines.join("\n"))
}

fn plan() -> Reply {
    let cases = CASES.map(|(id, text, _)| json!({"id": id, "text": text}));
    report(true, "Three cases: the system setting, the button and the next page.", &[("plan", json!(cases))])
}

fn implement(seen: &str, results: &[String]) -> Vec<Reply> {
    let (patch, summary) = if seen.contains("theme.js") {
        (PATCHES[1], "The choice is now kept in localStorage, and wins over the system setting.")
    } else {
        (PATCHES[0], "Added a dark theme that follows the system, and a button in the header.")
    };
    let works = results.get(1).is_some_and(|result| result.contains("The tests pass."));
    vec![
        Reply::Shell(format!("git apply <<'END' && npm test && echo 'The tests pass.'\n{patch}END")),
        report(works, if works { summary } else { "The change does not apply, or its tests fail." }, &[]),
    ]
}

fn review(seen: &str) -> Reply {
    const FLAW: &str = "The choice lives only in the page. Every category link loads a new page, which goes back to the \
                        system's theme. Store the choice, and read it here.";
    let remembers = seen.contains("localStorage");
    let kept = if remembers { "theme.js stores the choice in localStorage and reads it first." } else { FLAW };
    let criteria = json!([
        {"id": "AC1", "met": seen.contains("prefers-color-scheme"), "evidence": "theme.js reads prefers-color-scheme."},
        {"id": "AC2", "met": seen.contains("\"click\""), "evidence": "A click on #theme in the header flips data-theme."},
        {"id": "AC3", "met": remembers, "evidence": kept},
    ]);
    if remembers {
        return report(true, "The choice is kept now, and all three criteria are met.", &[("criteria", criteria)]);
    }
    let findings = json!([{"severity": "P1", "file": "public/theme.js", "line": 4, "message": FLAW}]);
    report(false, "The chosen theme is lost on the next page.", &[("criteria", criteria), ("findings", findings)])
}

fn qa(seen: &str, results: &[String]) -> Vec<Reply> {
    // Judged by the colour that is drawn, and not by the attribute that should cause it.
    const LOOK: &str = "() => { const colour = getComputedStyle(document.body).backgroundColor; \
                        return `The page is ${colour.match(/\\d+/)[0] < 128 ? 'dark' : 'light'}: ${colour}`; }";
    let browser = |tool: &str, input| Reply::Tool { name: format!("mcp__browser__browser_{tool}"), input };
    let actions = [
        browser("navigate", json!({"url": variable(seen, "PREVIEW_URL")})),
        browser("click", json!({"element": "The Dark mode button", "target": "#theme"})),
        browser("click", json!({"element": "The Garden link", "target": "nav a[href$=Garden]"})),
    ];
    let mut steps = vec![browser("emulate_media", json!({"colorScheme": "dark"}))];
    let mut cases = Vec::new();
    for ((id, _, theme), action) in CASES.into_iter().zip(actions) {
        steps.extend([action, browser("evaluate", json!({"function": LOOK}))]);
        let answer =
            results.get(steps.len()).and_then(|result| result.lines().find(|line| line.starts_with("\"The page is")));
        let evidence = answer.map_or("The browser gave no answer.", |line| line.trim_matches('"'));
        let screenshot = format!("{}/{id}.png", variable(seen, "SCRATCH"));
        steps.push(browser("take_screenshot", json!({"filename": screenshot, "scale": "css"})));
        cases.push(
            json!({"id": id, "met": evidence.contains(theme), "evidence": evidence, "screenshots": [screenshot]}),
        );
    }
    let passed = cases.iter().all(|case| case["met"] == true);
    let summary = if passed { "All three cases pass in Chromium." } else { "The theme is wrong in Chromium." };
    steps.push(report(passed, summary, &[("cases", json!(cases))]));
    steps
}

#[cfg(test)]
mod tests {
    use ticketpod_kit::run;
    use tokio::process::Command;

    use super::*;

    #[tokio::test]
    async fn the_patches_apply_to_the_shop_and_review_passes_only_the_second() {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in crate::shop() {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        for (patch, verdict) in PATCHES.into_iter().zip(["report fail", "report pass"]) {
            run(Command::new("git").arg("apply").current_dir(&folder), patch).await.succeeded();
            let said = review(&std::fs::read_to_string(folder.path().join("public/theme.js")).unwrap());
            assert!(matches!(&said, Reply::Shell(command) if command.contains(verdict)), "{said:?}");
        }
    }

    #[test]
    fn qa_fails_a_page_that_stays_light() {
        let said = qa("", &vec!["\"The page is light: rgb(250, 247, 242)\"".into(); 11]).pop().unwrap();
        assert!(matches!(&said, Reply::Shell(command) if command.contains("report fail")), "{said:?}");
    }
}
