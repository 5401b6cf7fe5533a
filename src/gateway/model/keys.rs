//! Credentials as they were read a moment ago, and the pauses that rate limits put on them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderName, header::AUTHORIZATION};
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use crate::{
    api::{AgentRun, ModelProtocol, Problem, TOKEN_KEY},
    cluster::{self, Credential},
};

const KEPT_FOR: Duration = Duration::from_secs(1);

/// A run's UID, a Secret's name, and the keys that were asked of it. A new run may have been started because the
/// Secret was mended, so it never gets what an earlier one read.
type Lookup = (Option<String>, String, &'static [&'static str]);

#[derive(Default)]
pub struct Keys {
    recent: Mutex<HashMap<Lookup, (Instant, Arc<Key>)>>,
    pauses: Mutex<HashMap<String, Timestamp>>,
}

pub struct Key {
    /// The Secret's name.
    pub secret: String,
    /// It changes with the Secret, so that a new key is not held up by the old one's pause.
    id: String,
    credential: Credential,
}

impl Keys {
    pub async fn get(
        &self,
        client: &kube::Client,
        run: &AgentRun,
        secret: &str,
        keys: &'static [&'static str],
    ) -> Result<Arc<Key>, Problem> {
        let (namespace, lookup) = (cluster::namespace_of(run), (run.metadata.uid.clone(), secret.to_owned(), keys));
        {
            let mut recent = self.recent.lock();
            recent.retain(|_, (read, _)| read.elapsed() < KEPT_FOR);
            if let Some((_, key)) = recent.get(&lookup) {
                return Ok(key.clone());
            }
        }
        let credential = cluster::credential(client, namespace, secret, keys).await?;
        let id = format!("{namespace}/{secret}/{}", credential.version);
        let key = Arc::new(Key { secret: secret.into(), id, credential });
        self.recent.lock().insert(lookup, (Instant::now(), key.clone()));
        Ok(key)
    }

    pub fn pause(&self, key: &Key, until: Timestamp) {
        self.pauses.lock().entry(key.id.clone()).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    pub fn paused_until(&self, key: &Key) -> Option<Timestamp> {
        let (mut pauses, now) = (self.pauses.lock(), Timestamp::now());
        pauses.retain(|_, until| *until > now);
        pauses.get(&key.id).copied()
    }
}

impl Key {
    pub fn expose(&self) -> &str {
        self.credential.value.expose_secret()
    }

    pub fn sign(&self, request: reqwest::RequestBuilder, protocol: ModelProtocol) -> reqwest::RequestBuilder {
        let (name, value) = match protocol {
            ModelProtocol::Anthropic if self.credential.key != TOKEN_KEY => {
                (HeaderName::from_static("x-api-key"), self.expose().into())
            }
            ModelProtocol::Gemini if self.credential.key != TOKEN_KEY => {
                (HeaderName::from_static("x-goog-api-key"), self.expose().into())
            }
            _ => (AUTHORIZATION, format!("Bearer {}", self.expose())),
        };
        request.header(name, value)
    }
}
