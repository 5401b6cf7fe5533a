//! Pods that are lost or stuck, workflows that cannot run, and runs that a person writes.

use serde_json::json;
use ticketpod::api::{AgentRun, Project, RunPhase};
use ticketpod_kit::{World, agent, eventually, host_ip, yaml};

use crate::steps::{assert_holds, says, short, with};

#[tokio::test]
async fn a_deleted_pod_is_replaced_and_spends_no_round() {
    let world = World::new().await;
    let spec = short("human", agent(&[("review", "hold work")]));
    world.project(with(spec, &json!({"limits": {"maxCrashes": 1}}))).await;
    let ticket = world.ticket("evicted", json!({})).await;
    ticket.held("review", "work").await;
    let old = ticket.status().await.pod.unwrap().uid;
    world.kubectl(&["delete", "pod", &ticket.pod()]).await.succeeded();
    ticket.until("have a new pod", |status| status.pod.as_ref().is_some_and(|pod| pod.uid != old)).await;
    ticket.release("review", "work").await;

    let review = &ticket.verified().await.progress.stages["review"];
    assert_eq!((review.rounds, review.crashes), (0, 0));
    assert_eq!(ticket.stages_run().await, ["implement", "review", "review"]);
}

#[tokio::test]
async fn a_pod_that_cannot_start_shows_the_cause_and_the_fix() {
    let world = World::new().await;
    let spec = short("human", agent(&[]));
    world.project(with(spec.clone(), &json!({"resources": {"requests": {"cpu": "900"}}}))).await;
    let ticket = world.ticket("stuck", json!({})).await;
    assert_holds(&ticket.stalled("No node").await, &["Insufficient cpu", "lower the Project's resources"], &[]);

    // Bound and never listening, so that the port stays ours and refuses every pull.
    let registry = tokio::net::TcpSocket::new_v4().unwrap();
    registry.bind((host_ip(), 0).into()).unwrap();
    let image = format!("{}/absent:1", registry.local_addr().unwrap());
    world.project(with(spec.clone(), &json!({"image": image}))).await;
    assert_holds(&ticket.stalled("ImagePullBackOff").await, &[&image, "Correct the Project's image"], &[]);

    world.project(spec).await;
    ticket.verified().await;
}

#[tokio::test]
async fn a_container_that_runs_out_of_memory_names_the_limit_to_raise() {
    let world = World::new().await;
    let spec = short("human", agent(&[("implement", "head -c 60M /dev/zero >/dev/shm/ballast; echo new >page.txt")]));
    let limited = |memory| {
        let limits =
            json!({"limits": {"maxCrashes": 2}, "roles": {"dev": {"resources": {"limits": {"memory": memory}}}}});
        with(spec.clone(), &limits)
    };
    world.project(limited("48Mi")).await;
    let ticket = world.ticket("hungry", json!({})).await;
    assert_holds(&ticket.stalled("retry").await, &["OOMKilled", "roles.dev.resources.limits.memory"], &[]);

    world.project(limited("1Gi")).await;
    world.ticketpod(&["retry", "hungry"]).await.succeeded();
    ticket.verified().await;
}

#[tokio::test]
async fn a_workflow_that_names_something_unknown_is_refused_on_the_project_with_the_place() {
    let world = World::new().await;
    for (stage, unknown) in [
        ("agent: {role: review, skill: review}, onFail: implemnet", "no stage implemnet"),
        ("agent: {role: review, skill: review, using: [third]}", "no agent third"),
        ("agent: {role: review, skill: reveiw}", "reveiw"),
    ] {
        let stages = format!("[{{name: implement, agent: {{role: dev, skill: implement}}}}, {{name: look, {stage}}}]");
        world.project(json!({"workflow": {"stages": yaml(&stages)}})).await;
        let refusal = async || {
            let conditions = world.api::<Project>().get(World::PROJECT).await.unwrap().status?.conditions;
            conditions.into_iter().find(|ready| ready.status == "False" && ready.message.contains(unknown))
        };
        assert_holds(&eventually(unknown, refusal).await.message, &["spec.workflow.stages[1] (look)"], &[]);
    }
    let ticket = world.ticket("early", json!({})).await;
    assert_eq!(says(&ticket, "reveiw").await.progress.runs_started, 0);
}

#[tokio::test]
async fn a_hand_written_run_works_in_the_pod_and_what_it_pushes_is_reviewed() {
    let world = World::new().await;
    world.project(short("human", agent(&[("''", r#"printf '%s\n' "$PROMPT" | grep Sign >>page.txt"#)]))).await;
    let ticket = world.ticket("extra", json!({})).await;
    let branch = ticket.verified().await.branch.unwrap();
    let spec = json!({"ticket": "extra", "role": "dev", "prompt": "Sign the page"});
    let run =
        json!({"apiVersion": "ticketpod.dev/v1alpha1", "kind": "AgentRun", "metadata": {"name": "sign"}, "spec": spec});
    world.apply(run).await;

    ticket.until("review again", |status| status.progress.runs_started == 3).await;
    ticket.verified().await;
    assert_eq!(world.api::<AgentRun>().get("sign").await.unwrap().phase(), RunPhase::Finished);
    assert_eq!(world.repo().file(&branch, "page.txt").await.unwrap(), "changed by extra\nSign the page\n");
}
