//! A model API that answers from a script. It speaks Anthropic Messages, OpenAI Responses, chat completions and Gemini.

mod reply;
mod request;

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

use self::request::Request;

/// The input tokens that each reply reports.
pub const INPUT_TOKENS: u64 = 100;
/// The output tokens that each reply reports.
pub const OUTPUT_TOKENS: u64 = 20;

/// One request to the model, the same in every protocol.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    /// The API key or bearer token received.
    pub key: String,
    /// Whether it came as a bearer token.
    pub bearer: bool,
    pub model: String,
    pub system: String,
    /// All user text of the conversation.
    pub prompt: String,
    /// Assistant turns before the latest user prompt: above 0 when the conversation was resumed.
    pub earlier_replies: usize,
    /// Tool results since the latest user prompt.
    pub results: Vec<String>,
    pub tools: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// A call to the CLI's shell tool.
    Shell(String),
    /// A call to one of [`Turn::tools`]. Codex also takes `mcp__<server>__<tool>`, which it does not list.
    Tool {
        name: String,
        input: Value,
    },
    Text(String),
    Status {
        code: u16,
        retry_after: Option<u64>,
    },
}

struct Stage {
    script: Box<dyn Fn(&Turn) -> Reply + Send + Sync>,
    turns: Mutex<Vec<Turn>>,
    replies: AtomicUsize,
}

/// Serves until it is dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    stage: Arc<Stage>,
    _alive: oneshot::Sender<()>,
}

impl ScriptedModel {
    /// Listens on a free port of `ip`. The script may block, to stand for a slow model.
    pub async fn start(ip: IpAddr, script: impl Fn(&Turn) -> Reply + Send + Sync + 'static) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((ip, 0)).await?;
        let address = listener.local_addr()?;
        let stage = Arc::new(Stage { script: Box::new(script), turns: Mutex::default(), replies: AtomicUsize::new(0) });
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(stage.clone());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let (alive, dropped) = oneshot::channel();
        tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(async { drop(dropped.await) }).into_future());
        Ok(Self { address, stage, _alive: alive })
    }

    /// The address, with no version segment.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, in order.
    pub fn turns(&self) -> Vec<Turn> {
        self.stage.turns.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn answer(State(stage): State<Arc<Stage>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let path = uri.path();
    if path.ends_with("/count_tokens") || path.ends_with(":countTokens") || path.ends_with("/input_tokens") {
        return Json(json!({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})).into_response();
    }
    let Some(request) = Request::read(path, &headers, &body) else {
        return (StatusCode::NOT_FOUND, format!("no model API takes this request to {path}")).into_response();
    };
    let number = stage.replies.fetch_add(1, Ordering::Relaxed) + 1;
    // A script's shell call has one result with every CLI, however long the command takes.
    if let Some(session) = request.running {
        let input = json!({"session_id": session, "yield_time_ms": 3_600_000});
        return reply::write(&request, Reply::Tool { name: "write_stdin".into(), input }, number);
    }
    stage.turns.lock().unwrap_or_else(PoisonError::into_inner).push(request.turn.clone());
    tokio::task::spawn_blocking(move || reply::write(&request, (stage.script)(&request.turn), number))
        .await
        .unwrap_or_else(|panic| (StatusCode::BAD_REQUEST, format!("the script failed: {panic}")).into_response())
}
