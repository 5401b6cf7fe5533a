//! The loopback listener.

use base64::{Engine, prelude::BASE64_STANDARD};
use ticketpod::{
    api::FaultKind,
    protocol::{RunOrder, SLOT_HEADER},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::container::*;

/// A container in the middle of a run, with its listener's address and key.
async fn running() -> (Container, String, String) {
    let mut dev = Container::new("dev").await;
    dev.begin(agent("echo $HTTPS_PROXY > $OUT/proxy; sleep 100"));
    let proxy: url::Url = dev.written("proxy").await.parse().unwrap();
    (dev, format!("127.0.0.1:{}", proxy.port().unwrap()), proxy.password().unwrap().into())
}

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// Sends a request's head, and returns the response's. If that opened a tunnel, checks that it echoes.
pub async fn open_tunnel(address: &str, head: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    while !response.ends_with("\r\n\r\n") {
        response.push(stream.read_u8().await.unwrap().into());
    }
    if !response.starts_with("HTTP/1.1 4") {
        stream.write_u32(7).await.unwrap();
        assert_eq!(stream.read_u32().await.unwrap(), 7);
    }
    response
}

#[tokio::test]
async fn only_the_containers_key_opens_the_listener_and_it_goes_no_further() {
    let (dev, address, key) = running().await;
    let post = |path: &str| client().post(format!("http://{address}{path}")).body("hello");
    assert_eq!(post("/model/run-1/v1").header("x-api-key", "wrong").send().await.unwrap().status(), 401);
    assert_eq!(post("/runner/runs/run-1/ending").bearer_auth(&key).send().await.unwrap().status(), 404);
    assert_eq!(dev.gateway.count("/model/"), 0);
    for request in [post("/model/run-1/v1").header("x-goog-api-key", &key), post("/mcp/run-1/docs").bearer_auth(&key)] {
        assert_eq!(request.send().await.unwrap().text().await.unwrap(), "answer to hello");
    }
    for (_, headers) in dev.gateway.seen.lock().iter() {
        assert!(headers[SLOT_HEADER] == "dev" && !format!("{headers:?}").contains(&key));
    }
}

#[tokio::test]
async fn tunnels_and_absolute_addresses_go_through_the_gateway() {
    let (dev, address, key) = running().await;
    let connect = "CONNECT packages.example.test:443 HTTP/1.1\r\nHost: packages.example.test:443";
    assert!(open_tunnel(&address, connect).await.starts_with("HTTP/1.1 407"));
    let signed = format!("{connect}\r\nProxy-Authorization: Basic {}", BASE64_STANDARD.encode(format!("any:{key}")));
    assert!(open_tunnel(&address, &signed).await.starts_with("HTTP/1.1 200"));

    let proxied = reqwest::Client::builder().proxy(reqwest::Proxy::all(dev.read("proxy")).unwrap()).build().unwrap();
    proxied.get("http://packages.example.test/a?b").bearer_auth("theirs").send().await.unwrap();
    let seen = dev.gateway.seen.lock();
    let (_, headers) = seen.iter().find(|(address, _)| address == "http://packages.example.test/a?b").unwrap();
    assert!(headers["authorization"] == "Bearer theirs" && !headers.contains_key("proxy-authorization"));
}

#[tokio::test]
async fn a_model_request_waits_for_the_gateway_and_a_fault_ends_the_run() {
    let (dev, address, key) = running().await;
    let post =
        |path: &str| client().post(format!("http://{address}/model/run-1/{path}")).bearer_auth(&key).body("hello");
    *dev.gateway.refusing.lock() = Some(("/model/", 503, "later"));
    let held = tokio::spawn(post("v1").send());
    dev.until("another attempt", || dev.gateway.count("/model/") > 1).await;
    *dev.gateway.refusing.lock() = None;
    assert_eq!(held.await.unwrap().unwrap().text().await.unwrap(), "answer to hello");

    post("spent").send().await.unwrap();
    assert_fault(&dev.ending("run-1").await, FaultKind::BudgetSpent, "the budget is spent");
}

#[tokio::test]
async fn a_short_rate_limit_or_outage_is_waited_out_and_a_long_one_ends_the_run() {
    let mut review = Container::new("review").await;
    let ask = |path: &str| {
        let script = format!("ticketpod report pass --summary \"$({ASK_MODEL}/{path})\"");
        RunOrder { idle_timeout_seconds: 3, ..with_model(&script) }
    };
    for path in ["away", "limited/4"] {
        assert_eq!(report(review.run(ask(path)).await).summary, "answer to hello");
        assert_eq!(review.gateway.count(path), 2);
    }
    assert_fault(&review.run(ask("limited/600")).await, FaultKind::RateLimited, "limited");
}

fn with_model(script: &str) -> RunOrder {
    agent_with(script, |agent| agent.protocol = Some(ticketpod::api::ModelProtocol::Anthropic))
}

#[tokio::test]
async fn an_agent_that_gives_up_on_a_rejected_request_has_not_crashed() {
    let mut review = Container::new("review").await;
    for (words, then, kind, named) in [
        (r#"{"error": {"message": "No credit."}}"#, "count_tokens", FaultKind::Misconfigured, "HTTP 400: No credit."),
        ("No credit.", "accepted", FaultKind::NoReport, "did not call"),
        ("prompt is too long", "count_tokens", FaultKind::NoReport, "did not call"),
    ] {
        *review.gateway.refusing.lock() = Some(("/messages", 400, words));
        let script = format!("{ASK_MODEL}/messages; {ASK_MODEL}/{then}; exit 1");
        assert_fault(&review.run(with_model(&script)).await, kind, named);
    }
}
