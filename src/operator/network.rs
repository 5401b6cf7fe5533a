//! A ticket's NetworkPolicy and Ingress.

use k8s_openapi::api::networking::v1::{Ingress, NetworkPolicy};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{MANAGER, Operator, delete, owned_by, pod, words};
use crate::{
    api::{
        Problem, Project, Settings, Ticket, names,
        settings::{PEOPLE_PORT, POD_PORT},
    },
    cluster::{Kind, api_beside, namespace_of},
    protocol::APP_PORT,
};

impl Operator {
    fn ingresses(&self) -> Api<Ingress> {
        Api::namespaced(self.client.clone(), &self.settings.namespace)
    }

    pub(super) async fn apply_policy(&self, ticket: &Ticket) -> Result<(), Problem> {
        apply(&api_beside::<NetworkPolicy>(&self.client, ticket), ticket, policy(&self.settings, ticket)).await
    }

    pub(super) async fn delete_policy(&self, ticket: &Ticket) -> kube::Result<()> {
        delete(&api_beside::<NetworkPolicy>(&self.client, ticket), &pod::name(ticket), None).await
    }

    pub(super) async fn apply_ingress(&self, ticket: &Ticket, project: &Project) -> Result<(), Problem> {
        match ingress(&self.settings, ticket).filter(|_| project.spec.preview.is_some()) {
            Some(ingress) => apply(&self.ingresses(), ticket, ingress).await,
            None => Ok(()),
        }
    }

    pub(super) async fn delete_ingress(&self, ticket: &Ticket) -> kube::Result<()> {
        delete(&self.ingresses(), &pod::name(ticket), None).await
    }
}

async fn apply<K: Kind>(api: &Api<K>, ticket: &Ticket, object: Value) -> Result<(), Problem> {
    let applied = api.patch(&pod::name(ticket), &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await;
    let kind = K::kind(&());
    applied.map(drop).map_err(|error| {
        Problem::new(format!("{kind}Refused"), format!("The {kind} cannot be made: {}", words(&error)))
    })
}

fn policy(settings: &Settings, ticket: &Ticket) -> Value {
    let metadata = owned_by(ticket, pod::name(ticket));
    let gateway = json!([{
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}},
        "podSelector": {"matchLabels": settings.gateway.pod_labels},
    }]);
    let mut egress = vec![json!({"to": gateway, "ports": [{"protocol": "TCP", "port": POD_PORT}]})];
    egress.extend(settings.egress.dns.iter().map(|rule| json!(rule)));
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "spec": {
            "podSelector": {"matchLabels": metadata.labels},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": gateway, "ports": [{"protocol": "TCP", "port": APP_PORT}]}],
            "egress": egress,
        },
        "metadata": metadata,
    })
}

fn ingress(settings: &Settings, ticket: &Ticket) -> Option<Value> {
    let (previews, namespace, name) = (&settings.previews, namespace_of(ticket), ticket.name_any());
    let host = previews.host(namespace, &name)?;
    let backend = json!({"service": {"name": settings.gateway.service, "port": {"number": PEOPLE_PORT}}});
    let tls = previews.tls_secret_name.as_ref().map(|secret| json!([{"hosts": [host], "secretName": secret}]));
    Some(json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {
            "name": pod::name(ticket),
            "labels": {names::TICKET_LABEL: names::label_value(&name), names::NAMESPACE_LABEL: namespace},
            "annotations": previews.annotations,
        },
        "spec": {
            "ingressClassName": previews.ingress_class_name,
            "tls": tls,
            "rules": [{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
        },
    }))
}
