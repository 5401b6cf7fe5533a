//! A bounded memory of answers that cannot change, such as facts about a commit.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use crate::api::Problem;

/// Holds the `N` answers that were used last.
pub struct Memo<K, V, const N: usize>(Mutex<VecDeque<(K, Arc<V>)>>);

impl<K, V, const N: usize> Default for Memo<K, V, N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V, const N: usize> Memo<K, V, N> {
    pub async fn get(&self, key: K, compute: impl Future<Output = Result<V, Problem>>) -> Result<Arc<V>, Problem> {
        let known = self.0.lock().iter().find(|(known, _)| *known == key).map(|(_, value)| value.clone());
        let value = match known {
            Some(value) => value,
            None => Arc::new(compute.await?),
        };
        let mut answers = self.0.lock();
        answers.retain(|(known, _)| *known != key);
        answers.truncate(N - 1);
        answers.push_front((key, value.clone()));
        Ok(value)
    }
}
