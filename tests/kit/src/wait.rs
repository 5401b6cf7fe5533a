//! Waiting for what cannot be watched.

use std::time::{Duration, Instant};

/// How long any one wait may take. Four tests share two cores.
pub const PATIENCE: Duration = Duration::from_mins(3);

/// Asks again until `probe` gives a value.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    poll(probe).await.unwrap_or_else(|| panic!("waited {PATIENCE:?} in vain for {what}"))
}

pub(crate) async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = probe().await {
            return Some(value);
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    None
}
