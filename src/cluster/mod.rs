//! What the operator and the gateway share of Kubernetes: watched caches, Secrets, status writes and probes.

mod cache;
pub mod health;
mod runs;

use std::fmt::Debug;

use anyhow::Context;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use secrecy::SecretString;
use serde::{Serialize, de::DeserializeOwned};

pub use self::cache::{Cache, Change};
use crate::api::Problem;

/// A namespaced kind that can be watched and written.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// A client that gives a silent connection up. The limit is just past the five minutes that a watch may be silent.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await.context("cannot reach the Kubernetes API")?;
    config.read_timeout = Some(std::time::Duration::from_secs(310));
    Ok(config.try_into()?)
}

/// The namespace of a namespaced object.
pub fn namespace_of(object: &impl Resource) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

/// The API for objects in the same namespace as `neighbour`.
pub fn api_beside<K: Kind>(client: &Client, neighbour: &impl Resource) -> Api<K> {
    Api::namespaced(client.clone(), namespace_of(neighbour))
}

/// Whether the API server answered with this status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Applies `change` to an object and writes its status, reading it again whenever another writer came first.
/// Nothing is written if `change` leaves it as it was, or refuses. The result is the object as it then stands.
pub async fn update_status<K: Kind + PartialEq, E: From<kube::Error>>(
    client: &Client,
    cache: &Cache<K>,
    known: &K,
    mut change: impl FnMut(&mut K) -> Result<(), E>,
) -> Result<std::sync::Arc<K>, E> {
    let (api, name) = (api_beside::<K>(client, known), known.name_any());
    let mut current = known.clone();
    loop {
        let mut changed = current.clone();
        change(&mut changed)?;
        if changed == current {
            return Ok(cache.remember(current));
        }
        match api.replace_status(&name, &PostParams::default(), &changed).await {
            Ok(written) => return Ok(cache.remember(written)),
            Err(error) if has_code(&error, 409) => {
                current = api.get(&name).await?;
                if current.meta().uid != known.meta().uid {
                    return Err(error.into());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// One value of a Secret.
pub struct Credential {
    /// Which of the keys that were asked for it is.
    pub key: &'static str,
    pub value: SecretString,
    /// The Secret's resourceVersion.
    pub version: String,
}

/// Reads the first of `keys` that the Secret has, at the time of use. Blanks around the value are dropped, since
/// `echo` and editors add them.
pub async fn credential(
    client: &Client,
    namespace: &str,
    name: &str,
    keys: &[&'static str],
) -> Result<Credential, Problem> {
    let wanted = keys.first().copied().unwrap_or_default();
    let secret = Api::<Secret>::namespaced(client.clone(), namespace)
        .get_opt(name)
        .await
        .map_err(|error| Problem::new("SecretUnreadable", format!("Secret {name} cannot be read just now: {error}")))?
        .ok_or_else(|| {
            let fix = format!("kubectl -n {namespace} create secret generic {name} --from-literal={wanted}=…");
            Problem::new("SecretMissing", format!("Secret {name} does not exist. Create it: {fix}"))
        })?;
    let version = secret.resource_version().unwrap_or_default();
    let data = secret.data.unwrap_or_default();
    let invalid = |what: String| Problem::new("SecretInvalid", format!("Secret {name} {what}."));
    let (key, value) = keys.iter().find_map(|key| Some((*key, data.get(*key)?))).ok_or_else(|| {
        let present: Vec<_> = data.keys().map(String::as_str).collect();
        invalid(format!("has no key {wanted} (it has: {}). Add that key", present.join(", ")))
    })?;
    let value = String::from_utf8_lossy(&value.0);
    let value = value.trim_start_matches('\u{feff}').trim();
    if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid(format!(
            "has a {key} that is empty, or holds blanks or characters outside ASCII. Set it again"
        )));
    }
    Ok(Credential { key, value: value.into(), version })
}
