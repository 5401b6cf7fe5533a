//! Real agent CLIs with a scripted model behind them, and what their runs leave behind.

use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use ticketpod::api::{AgentRun, Fault, Ticket, names};
use ticketpod_kit::{
    Browser, Page, TicketHandle, claude, host_ip,
    model::{Reply, ScriptedModel, Turn},
    setting,
};

/// Each CLI, with a model that tells its requests from the others'.
pub const CLIS: [(&str, &str); 4] = [
    ("claude", "claude-sonnet-5-5"),
    ("codex", "gpt-6.1-sol"),
    ("opencode", "qwen3-coder"),
    ("gemini", "gemini-2.5-pro"),
];

pub const PASS: &str = "ticketpod report pass --summary Done";
/// The least that a model may pass browser QA with: one case and its screenshot. The summary follows.
pub const PASS_QA: &str = r#"echo iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg== | base64 --decode >"$TICKETPOD_SCRATCH/T1.png"
echo '[{id: T1, text: It opens, met: true, evidence: Seen, screenshots: [T1.png]}]' | ticketpod report pass --cases - --summary"#;

/// A model that takes the steps that `steps` gives, one for each tool result, and then says that it is done.
pub async fn model(steps: impl Fn(&Turn) -> Vec<Reply> + Send + Sync + 'static) -> ScriptedModel {
    let script = move |turn: &Turn| steps(turn).into_iter().nth(turn.results.len()).unwrap_or_else(done);
    ScriptedModel::start(host_ip(), script).await.unwrap()
}

pub fn done() -> Reply {
    Reply::Text("That is all.".into())
}

pub fn shell(command: impl Into<String>) -> Reply {
    Reply::Shell(command.into())
}

/// A call to an MCP server's tool, by the name that this CLI gives it.
pub fn mcp(turn: &Turn, server: &str, tool: &str, input: Value) -> Reply {
    let listed = turn.tools.iter().find(|name| name.contains(server) && name.ends_with(tool)).cloned();
    Reply::Tool { name: listed.unwrap_or_else(|| format!("mcp__{server}__{tool}")), input }
}

pub fn is_in(turn: &Turn, stage: &str) -> bool {
    turn.prompt.contains(&format!("in the stage {stage}."))
}

/// An entry for a Project's `agents`.
pub fn cli(name: &str, model_name: &str, model: &ScriptedModel) -> Value {
    let mut agent = claude(&model.url());
    (agent["cli"], agent["model"]) = (name.into(), model_name.into());
    if name == "opencode" {
        agent["protocol"] = "openai".into();
    }
    agent
}

/// All of [`CLIS`] as a Project's `agents`, each under its own name.
pub fn every_cli(model: &ScriptedModel) -> Value {
    CLIS.into_iter().map(|(name, model_name)| (name, cli(name, model_name, model))).collect()
}

/// The last request that named `model_name`, which holds its whole conversation.
pub fn last_turn(model: &ScriptedModel, model_name: &str) -> Turn {
    let turn = model.turns().into_iter().rfind(|turn| turn.model == model_name);
    turn.unwrap_or_else(|| panic!("nothing asked for {model_name}"))
}

/// `implement`, the pull request, `gates`, and a merge by a person.
pub fn workflow(gates: &[Value]) -> Value {
    let mut stages = vec![
        json!({"name": "implement", "agent": {"role": "dev", "skill": "implement"}}),
        json!({"name": "pull-request", "pullRequest": {}}),
    ];
    stages.extend_from_slice(gates);
    stages.push(json!({"name": "merge", "merge": {"by": "human"}}));
    json!({"stages": stages})
}

pub fn fault(run: &AgentRun) -> Option<&Fault> {
    run.status.as_ref()?.fault.as_ref()
}

pub fn page_address(run: &AgentRun, page: &str) -> String {
    format!("{}/runs/{}/{}/{page}", site(), run.namespace().unwrap(), run.name_any())
}

fn site() -> String {
    format!("http://ticketpod.preview.localhost:{}", setting("CLUSTER_INGRESS_PORT"))
}

/// One of a run's pages, as someone with a grant for its ticket sees it.
pub async fn page(ticket: &TicketHandle<'_>, run: &AgentRun, page: &str) -> Page {
    let token = &ticket.world.writer.password;
    let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let grant = Patch::Merge(json!({"metadata": {"annotations": {names::grant_annotation(token): expiry}}}));
    ticket.world.api::<Ticket>().patch(&ticket.name, &PatchParams::default(), &grant).await.unwrap();
    let next = page_address(run, page).replace(&site(), "");
    let link = format!("{}/.ticketpod/sign-in?token={token}&next={next}", site());
    let admitted = async || Some(Browser::default().get(&link).await).filter(|page| page.status != 401);
    let page = ticket.eventually("take its grant in", admitted).await;
    assert_eq!(page.status, 200, "{next}: {}", page.text);
    page
}
