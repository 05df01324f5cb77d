//! Files as a source and as a target: CSV, JSON Lines and Parquet, on a disk or in an object store.

mod catalog;
mod format;
mod infer;
mod pattern;
mod read;
mod record;
mod source;
mod target;
#[cfg(test)]
mod testing;
mod write;

use std::sync::Arc;

pub use infer::{Inference, infer};
use tailrace_crds::Files;
use tailrace_model::{Environment, Result, Source, Target};

pub async fn source(files: &Files, env: &dyn Environment) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(source::FileSource::new(files, tailrace_location::open(&files.location, env)?)?))
}

/// Creates nothing until [`Target::claim`].
pub async fn target(files: &Files, env: &dyn Environment) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(target::FileTarget::new(files, tailrace_location::open(&files.location, env)?)?))
}

/// A few words on the location, if it can be listed and the settings are sound.
pub async fn probe(files: &Files, env: &dyn Environment) -> Result<String> {
    let store = tailrace_location::open(&files.location, env)?;
    let settings = source::Settings::new(files, store.clone())?;
    blocking(move || settings.census()).await
}

/// Stores, parsers and encoders all block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
