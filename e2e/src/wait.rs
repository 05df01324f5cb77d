//! Tests await a state; they never sleep for one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Generous, since a busy machine is no failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// Tries until the check passes. If it never does, its last complaint is the error.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match check().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
            outcome => return outcome.with_context(|| format!("timed out waiting for {what}")),
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
