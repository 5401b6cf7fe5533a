//! The baseline: a Job with a shallow clone for each stage, created the moment that the one before completes.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use ticketpod_kit::{PATIENCE, World};

use crate::{STAGES, Sample, Span, WORK};

pub async fn sample(world: &World, image: &str, branch: &str) -> Sample {
    let applied = Timestamp::now();
    let names = STAGES.map(|stage| format!("{branch}-{stage}"));
    for (stage, name) in STAGES.into_iter().zip(&names) {
        world.apply(job(world, image, name, stage, branch)).await;
        let ended = |job: Option<&Job>| {
            job.and_then(|job| job.status.as_ref()).is_some_and(|status| status.succeeded.or(status.failed).is_some())
        };
        let waited = tokio::time::timeout(PATIENCE, await_condition(world.api::<Job>(), name, ended)).await;
        let succeeded = waited.ok().and_then(|job| job.ok()??.status?.succeeded);
        assert!(succeeded.is_some(), "the Job {name} did not succeed:\n{}", log(world, name).await);
    }
    let mut agents = Vec::new();
    for name in &names {
        let log = log(world, name).await;
        agents.push(Span::read(log.lines().find_map(|line| line.strip_prefix("clocks: ")).unwrap_or(&log)));
    }
    Sample { applied, agents }
}

async fn log(world: &World, job: &str) -> String {
    world.kubectl(&["logs", &format!("job/{job}")]).await.succeeded()
}

fn job(world: &World, image: &str, name: &str, stage: &str, branch: &str) -> Value {
    let (from, deliver) = if stage == STAGES[0] {
        ("main", format!("git add --all; git commit --quiet --message Work; git push --quiet origin HEAD:{branch}"))
    } else {
        (branch, String::new())
    };
    let script = format!(
        "git clone --quiet --depth 1 --branch {from} --config \"http.extraHeader=Authorization: Bearer $TOKEN\" \
           --config user.name=bot --config user.email=bot@example.com {} /work/app
         cd /work/app
         {WORK}
         echo \"clocks: $clocks\"
         {deliver}",
        world.repo().url()
    );
    let container = json!({
        "name": "agent",
        "image": image,
        "command": ["sh", "-ec", script],
        "env": [
            {"name": "TICKETPOD_STAGE", "value": stage},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": World::CODE_HOST_SECRET, "key": "token"}}},
        ],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "work", "emptyDir": {}}],
    });
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}
