//! PostgreSQL 15 to 18 as source and target.

mod source;
mod sql;
mod target;
mod types;
mod wire;

use std::sync::Arc;

use tailrace_crds::{ReplicationTaskSpec, Server};
use tailrace_model::{Abilities, Environment, Result, Source, Target};

use crate::wire::Dialer;

/// Names this connector's native encodings.
const SYSTEM: &str = "postgres";

/// Holds the control tables in a target, and is never replicated.
const CONTROL_SCHEMA: &str = "tailrace";

/// `target` tells which encodings pass through. It is `None` where nothing will be read.
pub async fn source(
    server: &Server,
    task: &ReplicationTaskSpec,
    target: Option<Abilities>,
    env: &dyn Environment,
) -> Result<Arc<dyn Source>> {
    let is_native = target.is_none_or(|target| target.native_system == Some(SYSTEM));
    let settings = task.source.as_ref().and_then(|source| source.postgres.clone()).unwrap_or_default();
    Ok(Arc::new(
        source::PostgresSource::open(Dialer::new(server, env)?, settings, is_native, task.changes.enabled)
            .await?,
    ))
}

pub async fn target(server: &Server, env: &dyn Environment) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(target::PostgresTarget::open(Dialer::new(server, env)?).await?))
}

/// By the server's start rather than its system identifier, which its clones share.
async fn site(pool: &wire::Pool) -> Result<String> {
    let sql =
        "SELECT concat_ws('/', pg_postmaster_start_time(), current_setting('port'), current_database())";
    pool.lease().await?.value(sql, &[]).await
}

/// Connects, and returns the server's name and version.
pub async fn probe(server: &Server, env: &dyn Environment) -> Result<String> {
    let connection = Dialer::new(server, env)?.connect(wire::APPLICATION).await?;
    Ok(format!("PostgreSQL {}.{}", connection.version / 10_000, connection.version % 10_000))
}
