//! SQL Server's full and log backups as a source, and the dump of such files.
//!
//! # Why no change is missed or repeated
//! A table is loaded as it stood at the last LSN of a full backup, and takes every transaction that
//! commits after that. Reading always begins at a point whose catalog and open transactions are
//! known, and goes on only through log backups that join end to end.

mod base;
mod dump;
mod folder;
mod follow;
mod library;
mod shelf;
mod snapshot;
mod source;
mod start_from;
mod uncommitted;

use std::sync::Arc;

pub use dump::{Dump, Printer};
pub use folder::{DEPTH_MAX, StoredFile};
use source::BackupSource;
use tailrace_crds::SqlServerBackups;
use tailrace_model::{Environment, Result, Source};

pub async fn source(settings: &SqlServerBackups, environment: &dyn Environment) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(BackupSource::new(settings, environment)?))
}

/// Says in a few words what the location holds.
pub async fn probe(settings: &SqlServerBackups, environment: &dyn Environment) -> Result<String> {
    BackupSource::new(settings, environment)?.with_library(|library| Ok(library.look()?.summary())).await
}
