//! Downloads through the allow-list proxy, and the policy that leaves no other way out.

use k8s_openapi::api::{core::v1::Pod, networking::v1::NetworkPolicy};
use kube::ResourceExt;
use serde_json::{Value, json};
use ticketpod::{api::settings::POD_PORT, protocol::APP_PORT};
use ticketpod_kit::{World, agent, files, host_ip, setting};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

/// What dev writes to `page.txt` with `work`, in a Project that has `spec` and trusts whom this host trusts.
async fn page_after(world: &World, mut spec: Value, work: &str) -> String {
    let bundle = std::fs::read_to_string(setting("CLUSTER_CA_BUNDLE")).unwrap();
    world.config_map("ca", json!({"bundle.crt": bundle})).await;
    let trust = ["NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"];
    spec["env"] = json!(trust.map(|name| json!({"name": name, "value": "/etc/test-ca/bundle.crt"})));
    spec["files"] = json!([{"mountPath": "/etc/test-ca", "configMapRef": {"name": "ca"}}]);
    spec["agents"] = json!({"default": agent(&[("implement", work)])});
    world.project(spec).await;
    let ticket = world.ticket("download", json!({})).await;
    ticket.pull_request().await;
    world.repo().file(&ticket.branch().await, "page.txt").await.unwrap().trim().into()
}

#[tokio::test]
async fn npm_ci_works_by_default_and_what_it_installs_is_not_committed() {
    let package = json!({"name": "app", "dependencies": {"ms": "2.1.3"}});
    let lock = json!({"lockfileVersion": 3, "packages": {"": package, "node_modules/ms": {"version": "2.1.3"}}});
    let seed = files(&[("package.json", &package.to_string()), ("package-lock.json", &lock.to_string())]);
    let world = World::with(&[("app", seed)]).await;
    let work = r#"node --print 'require("ms")(60000)' >page.txt"#;
    assert_eq!(page_after(&world, json!({"setup": "npm ci --no-audit"}), work).await, "1m");
    assert_eq!(world.repo().list("pulls/1/files").await.len(), 1);
}

#[tokio::test]
async fn pip_install_works_by_default() {
    let work = "pip install six==1.16.0; python -c 'import six; print(six.__version__)' >page.txt";
    assert_eq!(page_after(&World::new().await, json!({}), work).await, "1.16.0");
}

#[tokio::test]
async fn cargo_fetch_works_by_default() {
    let manifest = "[package]\nname = 'app'\nversion = '0.1.0'\n[dependencies]\nitoa = '=1.0.11'\n";
    let world = World::with(&[("app", files(&[("Cargo.toml", manifest), ("src/lib.rs", "")]))]).await;
    let spec = json!({"image": "localhost/ticketpod-test/toolchain:1"});
    let page = page_after(&world, spec, "cargo fetch; cargo tree --offline >page.txt").await;
    assert!(page.contains("itoa v1.0.11"), "{page}");
}

async fn mock_host() -> MockServer {
    let server = MockServer::builder().listener(std::net::TcpListener::bind((host_ip(), 0)).unwrap()).start().await;
    Mock::given(any()).respond_with(ResponseTemplate::new(200)).mount(&server).await;
    server
}

#[tokio::test]
async fn the_proxy_refuses_a_host_that_is_not_listed() {
    let (world, listed, unlisted) = (World::new().await, mock_host().await, mock_host().await);
    let work = format!(
        "for url in {} {}; do
           curl --silent --output /dev/null --write-out '%{{http_code}} ' $url
           curl --silent --output /dev/null --write-out '%{{http_connect}} ' --proxytunnel $url || true
         done >page.txt",
        listed.uri(),
        unlisted.uri()
    );
    let spec = json!({"egress": {"allow": [listed.address().to_string()]}});
    assert_eq!(page_after(&world, spec, &work).await, "200 200 403 403");
    assert_eq!(unlisted.received_requests().await.unwrap().len(), 0);
}

/// The local cluster enforces no policy, so only its shape can be shown.
#[tokio::test]
async fn the_network_policy_admits_only_the_gateway_and_dns() {
    let world = World::new().await;
    let agent = agent(&[("implement", "hold work")]);
    world.project(json!({"agents": {"default": agent}, "preview": crate::sample_preview()})).await;
    let ticket = world.ticket("fenced", json!({})).await;
    ticket.held("dev", "work").await;
    let pod = world.api::<Pod>().get(&ticket.pod()).await.unwrap();
    let policy = json!(world.api::<NetworkPolicy>().get(&ticket.pod()).await.unwrap().spec);

    let selector = policy["podSelector"]["matchLabels"].as_object().unwrap();
    assert!(!selector.is_empty() && selector.iter().all(|(key, value)| value == &pod.labels()[key]), "{policy}");
    assert_eq!(policy["policyTypes"].as_array().unwrap().len(), 2, "{policy}");
    for (direction, peers, open) in [("ingress", "from", APP_PORT), ("egress", "to", POD_PORT)] {
        let is_dns = |rule: &&Value| rule["ports"].as_array().unwrap().iter().all(|port| port["port"] == 53);
        let rules: Vec<_> = policy[direction].as_array().unwrap().iter().filter(|rule| !is_dns(rule)).collect();
        let [rule] = rules[..] else { panic!("{direction} has other rules than the gateway's: {policy}") };
        assert_eq!(rule["ports"], json!([{"port": open, "protocol": "TCP"}]));
        let [peer] = &rule[peers].as_array().unwrap()[..] else { panic!("{rule} names more than the gateway") };
        assert_eq!(peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"], World::SYSTEM);
        assert_eq!(peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"], "gateway");
    }
}
