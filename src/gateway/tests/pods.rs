//! The listener for pods.

use futures::{StreamExt, TryStreamExt};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::*;
use crate::protocol::{Item, MAX_QUESTION, OPERATOR};

fn command() -> Value {
    json!({"command": "npm test", "stage": "tests"})
}

fn pass() -> Value {
    json!({"report": {"verdict": "pass", "summary": "fine"}})
}

#[tokio::test]
async fn a_token_serves_only_its_own_slot_and_protocol() {
    let scene = Scene::new().await;
    scene.assign("r", "review", command()).await;
    let start = |token, slot| scene.request(token, slot, Method::POST, "/runner/runs/r/start");
    assert_eq!(send(start("nonsense", "review")).await.0, 401);
    assert_eq!(send(start("pod-1:dev", "dev")).await.0, 410);
    assert_eq!(send(start("pod-1:dev", "review")).await.0, 401);
    let newer = [(VERSION_HEADER.parse().unwrap(), (VERSION + 1).into())].into_iter().collect();
    assert_eq!(send(start("pod-1:review", "review").headers(newer)).await.0, 400);
    assert_eq!(scene.status_of("r"), Value::Null);

    assert_eq!(scene.start("review", "r").await.0, 200);
    for other in ["dev", "review-2"] {
        assert_eq!(scene.upload(other, "runs/r/ending", pass()).await, 410);
        assert_eq!(scene.upload(other, "runs/r/transcript/0", "{}").await, 410);
        assert_eq!(scene.upload(other, "runs/r/files/a.png", "x").await, 410);
    }
    assert_eq!(scene.status_of("r")["phase"], "Running");
}

#[tokio::test]
async fn a_proxied_address_needs_a_token_whatever_its_path() {
    let scene = Scene::new().await;
    let proxy = reqwest::Proxy::http(format!("http://{}", scene.pods)).unwrap();
    let client = reqwest::Client::builder().proxy(proxy).build().unwrap();
    let request = client.get(format!("http://{}/operator/runs/team/r/report", scene.people));
    let (status, reason) = send(request.header(TOKEN_HEADER, scene.gateway.keys.sign(OPERATOR))).await;
    assert_eq!((status, reason.as_str()), (401, "the request has no x-ticketpod-slot"));
}

#[tokio::test]
async fn a_pod_that_is_ahead_of_its_ticket_waits_for_it_and_one_with_none_is_told_to_come_back() {
    let scene = Scene::new().await;
    let ask = |token| scene.request(token, "dev", Method::GET, "/runner/assignments").send();
    let named_late = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        scene.add_ticket("other", "pod-2").await;
    };
    let (early, unknown, ()) = tokio::join!(ask("pod-2:dev"), ask("pod-3:dev"), named_late);
    assert_eq!((early.unwrap().status().as_u16(), unknown.unwrap().status().as_u16()), (200, 503));
}

#[tokio::test]
async fn assignments_come_on_each_change_and_end_when_the_pod_loses_the_ticket() {
    let scene = Scene::new().await;
    let body = scene.runner("check", Method::GET, "assignments").send().await.unwrap().bytes_stream();
    let mut lines = FramedRead::new(StreamReader::new(body.map_err(std::io::Error::other)), LinesCodec::new());
    let mut next = async || Some(serde_json::from_str::<Value>(&lines.next().await?.unwrap()).unwrap());
    let first = next().await.unwrap();
    assert_eq!(
        (&first["workspace"]["branch"], &first["run"], &first["app"]),
        (&json!("dark-mode"), &json!(null), &json!(null))
    );

    scene.edit_ticket(|ticket| ticket["status"]["message"] = "of no concern to a runner".into()).await;
    scene.assign("r", "check", command()).await;
    assert_eq!(next().await.unwrap()["run"]["name"], "r");
    scene.edit("projects", "shop", |project| project["spec"]["setup"] = "npm ci".into()).await;
    assert_eq!(next().await.unwrap()["workspace"]["setup"], "npm ci");
    scene.edit_ticket(|ticket| ticket["spec"]["suspend"] = true.into()).await;
    assert_eq!(next().await.unwrap()["run"], Value::Null);
    scene.edit_ticket(|ticket| ticket["status"]["pod"]["uid"] = "pod-2".into()).await;
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn every_step_of_a_run_can_be_repeated_and_the_first_ending_stands() {
    let scene = Scene::new().await;
    scene.assign("r", "check", command()).await;
    let order = scene.start("check", "r").await;
    assert_eq!(serde_json::from_str::<Value>(&order.1).unwrap()["task"], json!({"command": "npm test"}));
    let started = scene.status_of("r");
    assert_eq!((scene.start("check", "r").await, scene.status_of("r")), (order, started));

    for (index, status) in [(0, 200), (0, 200), (2, 400)] {
        assert_eq!(scene.upload("check", &format!("runs/r/questions/{index}"), "The code?").await, status);
    }
    assert_eq!(scene.upload("check", "runs/r/questions/1", "x".repeat(MAX_QUESTION + 1)).await, 413);
    scene.edit("agentruns", "r", |run| run["status"]["usage"] = json!({"cost": "$1.00"})).await;
    assert_eq!(scene.upload("check", "runs/r/ending", "{").await, 400);
    assert_eq!(scene.upload("check", "runs/r/ending", pass()).await, 200);
    assert_eq!(scene.upload("check", "runs/r/ending", json!({"question": "Late?"})).await, 200);
    let status = scene.status_of("r");
    assert_eq!((&status["phase"], &status["result"]["verdict"]), (&json!("Finished"), &json!("pass")));
    assert_eq!((&status["questions"], &status["usage"]["cost"]), (&json!(["The code?"]), &json!("$1.00")));

    let report = |token: &str| send(scene.request(token, "check", Method::GET, "/operator/runs/team/r/report"));
    assert_eq!(report("pod-1:check").await.0, 401);
    assert!(report(&scene.gateway.keys.sign(OPERATOR)).await.1.contains(r#""summary":"fine""#));
}

#[tokio::test]
async fn a_run_that_was_stopped_cannot_end_but_hands_in_its_transcript() {
    let scene = Scene::new().await;
    scene.assign("r", "check", command()).await;
    scene.start("check", "r").await;
    scene.assign("next", "check", command()).await;
    assert_eq!(scene.upload("check", "runs/r/ending", pass()).await, 410);
    assert_eq!(scene.upload("check", "runs/r/transcript/0", "{}\n").await, 200);

    scene.edit("agentruns", "next", |run| run["status"] = json!({"phase": "Running", "podUID": "pod-0"})).await;
    assert_eq!(scene.start("check", "next").await.0, 409);
}

#[tokio::test]
async fn a_pass_whose_screenshot_was_never_attached_is_no_report() {
    let scene = Scene::new().await;
    for (run, file, phase) in [("honest", "t1.png", "Finished"), ("not", "other.png", "Failed")] {
        scene.assign(run, "qa", command()).await;
        scene.start("qa", run).await;
        let artifacts = scene.gateway.store.run("team", run);
        let mut record = artifacts.record().await.unwrap().unwrap();
        record.expectations.cases = vec![Item { id: "T1".into(), text: "It is dark".into() }];
        artifacts.begin(&record, "").await.unwrap();

        scene.upload("qa", &format!("runs/{run}/files/{file}"), "png").await;
        let mut ending = pass();
        ending["report"]["cases"] = json!([{"id": "T1", "met": true, "evidence": "seen", "screenshots": ["t1.png"]}]);
        assert_eq!(scene.upload("qa", &format!("runs/{run}/ending"), ending).await, 200);
        assert_eq!(scene.status_of(run)["phase"], phase);
    }
    assert_eq!(scene.status_of("not")["fault"]["kind"], "NoReport");
    assert_eq!(scene.gateway.store.run("team", "not").report().await.unwrap(), None);
}

#[tokio::test]
async fn a_run_with_an_unknown_agent_fails_with_the_fix() {
    let scene = Scene::new().await;
    scene.assign("r", "review", json!({"skill": "review", "agent": "codex"})).await;
    assert_eq!(scene.start("review", "r").await.0, 410);
    let message = "The Project has no agent codex (it has: default). Add it to spec.agents.";
    assert_eq!(scene.status_of("r")["fault"], json!({"kind": "Misconfigured", "message": message}));
}
