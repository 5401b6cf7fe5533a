//! A run's report as a page. Whatever an agent wrote is shown as text.

use axum::response::Response;
use http::StatusCode;
use maud::{Markup, html};

use super::page::page;
use crate::{
    api::{AgentRunStatus, Severity, Verdict},
    gateway::order::place,
    protocol::{Evidence, Finding, Report},
    store::Record,
};

/// The only kinds of file that are shown in the browser. Others, SVG included, can hold scripts.
pub fn image_type(name: &str) -> Option<&'static str> {
    match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        _ => None,
    }
}

/// A file's name as one segment of a path.
pub fn encode(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20").replace('*', "%2A")
}

fn link(name: &str) -> String {
    format!("files/{}", encode(name))
}

pub fn render(
    run: &str,
    record: &Record,
    report: Option<&Report>,
    status: Option<&AgentRunStatus>,
    files: &[(String, u64)],
) -> Response {
    let stage = record.stage.clone().unwrap_or_else(|| record.slot.to_string());
    let blocks = |gravest: Option<Severity>| gravest.zip(record.threshold).is_some_and(|(it, from)| it.blocks(from));
    let (tone, verdict) = match report.map(Report::result) {
        Some(result) if result.verdict == Verdict::Blocked => ("warn", "Blocked".into()),
        Some(result) if result.verdict == Verdict::Fail || result.unmet > 0 || blocks(result.gravest) => {
            ("bad", "Failed".into())
        }
        Some(result) if result.gravest.is_some() => ("warn", "Passed, with findings".into()),
        Some(_) => ("good", "Passed".into()),
        None => ("plain", status.map_or_else(|| "No report".into(), |status| status.phase.to_string())),
    };
    let summary = report.map(|report| &report.summary).or_else(|| status?.message.as_ref());
    let content = html! {
        main {
            header {
                p.eyebrow { (record.ticket) " · " (stage) }
                h1 { (record.title) }
                p { span.badge.large.(tone) { (verdict) } }
                @if let Some(summary) = summary { p.text.lead { (summary) } }
            }
            (facts(run, record))
            @if let Some(report) = report { (sections(report)) }
            section {
                h2 { "Records" }
                ul.files {
                    li { a href="prompt" { "Prompt" } }
                    li { a href="transcript" { "Transcript" } a.quiet href="transcript.jsonl" { "as JSON lines" } }
                    @for (name, size) in files {
                        li { a href=(link(name)) { (name) } span.quiet { (size.div_ceil(1000)) " kB" } }
                    }
                }
            }
        }
    };
    page(StatusCode::OK, &format!("{verdict}: {stage} of {}", record.title), &content)
}

fn facts(run: &str, record: &Record) -> Markup {
    html! {
        dl.card {
            @for at in &record.commits {
                dt { "Commit" }
                dd { code title=(at.commit) { (at.commit.short()) } " in " (at.repository) }
            }
            @if let Some(environment) = &record.environment { dt { "Environment" } dd { (environment) } }
            @if let Some(agent) = &record.agent {
                dt { "Agent" }
                dd { (agent) @if let Some(model) = &record.model { ", " (model) } }
            }
            dt { "Started" } dd { (record.started_at.strftime("%Y-%m-%d %H:%M UTC")) }
            dt { "Run" } dd { code { (run) } }
        }
    }
}

fn sections(report: &Report) -> Markup {
    let mut findings: Vec<_> = report.findings.iter().collect();
    findings.sort_by_key(|finding| finding.severity);
    html! {
        @if !findings.is_empty() {
            section { h2 { "Findings" } @for found in findings { (finding(found)) } }
        }
        (evidence("Acceptance criteria", &report.criteria, ["Met", "Not met"]))
        (evidence("Test cases", &report.cases, ["Passed", "Failed"]))
        @if !report.plan.is_empty() {
            section {
                h2 { "Test plan" }
                @for case in &report.plan { article.card { h3 { code { (case.id) } } p.text { (case.text) } } }
            }
        }
        @if !report.responses.is_empty() {
            section {
                h2 { "Answers" }
                @for response in &report.responses {
                    article.card {
                        h3 {
                            @if let Some(changed) = response.changed {
                                span.badge.plain { @if changed { "Changed" } @else { "Not changed" } }
                            }
                            code { (response.id) }
                        }
                        p.text.quiet { (response.text) }
                        p.text { (response.reason) }
                    }
                }
            }
        }
        @if let Some(output) = &report.output { section { h2 { "Output" } pre { (output) } } }
    }
}

fn finding(finding: &Finding) -> Markup {
    let tone = match finding.severity {
        Severity::P0 | Severity::P1 => "bad",
        Severity::P2 => "warn",
        Severity::P3 => "plain",
    };
    html! {
        article.card {
            h3 { span.badge.(tone) { (finding.severity) } @if let Some(place) = place(finding) { code { (place) } } }
            p.text { (finding.message) }
        }
    }
}

fn evidence(title: &str, items: &[Evidence], [met, unmet]: [&str; 2]) -> Markup {
    html! {
        @if !items.is_empty() {
            section {
                h2 {
                    (title) " "
                    span.quiet { (items.iter().filter(|item| item.met).count()) " of " (items.len()) " " (met.to_lowercase()) }
                }
                @for item in items {
                    article.card {
                        h3 {
                            @if item.met { span.badge.good { (met) } } @else { span.badge.bad { (unmet) } }
                            code { (item.id) }
                        }
                        @if !item.text.is_empty() { p.text { strong { (item.text) } } }
                        p.text { (item.evidence) }
                        div.shots { @for name in &item.screenshots { (screenshot(&item.id, name)) } }
                    }
                }
            }
        }
    }
}

fn screenshot(id: &str, name: &str) -> Markup {
    html! {
        a href=(link(name)) {
            @if image_type(name).is_some() {
                img src=(link(name)) alt={ "Screenshot for " (id) ": " (name) } loading="lazy";
            } @else { (name) }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_pass_with_a_blocking_finding_is_shown_as_failed() {
        let report =
            json!({"verdict": "pass", "summary": "Fine.", "findings": [{"severity": "P1", "message": "Lost."}]});
        let report = serde_json::from_value(report).unwrap();
        for (threshold, shown) in [(Some("P1"), "Failed"), (Some("P0"), "Passed, with"), (None, "Passed, with")] {
            let record = json!({
                "uid": "1", "ticket": "t", "ticketUid": "2", "title": "Dark", "slot": "review", "podUid": "3", "commits": [],
                "startedAt": "2027-01-01T10:00:00Z", "expectations": crate::protocol::Expectations::default(),
                "threshold": threshold,
            });
            let page = render("r", &serde_json::from_value(record).unwrap(), Some(&report), None, &[]);
            let page = axum::body::to_bytes(page.into_body(), usize::MAX).await.unwrap();
            assert!(String::from_utf8_lossy(&page).contains(&format!(">{shown}")), "{threshold:?}");
        }
    }
}
