//! A running SQL Server, as a source and as a target. Only `tds` knows the driver.

mod catalog;
mod server;
mod source;
mod sql;
mod target;
mod tds;
mod types;

use std::sync::Arc;

use tailrace_crds::{ReplicationTaskSpec, SqlServer};
use tailrace_model::{Abilities, Environment, Result, Source, Target};

use crate::{server::ServerInfo, tds::Pool};

const CONTROL_SCHEMA: &str = "tailrace";

pub async fn source(
    server: &SqlServer,
    task: &ReplicationTaskSpec,
    target: Option<Abilities>,
    env: &Arc<dyn Environment>,
) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(source::SqlServerSource::open(server, task, target, env).await?))
}

/// Creates nothing until [`Target::claim`].
pub async fn target(server: &SqlServer, env: &Arc<dyn Environment>) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(target::SqlServerTarget::open(Pool::new(server, env)).await?))
}

/// A few words on the server, if it can be reached.
pub async fn probe(server: &SqlServer, env: &Arc<dyn Environment>) -> Result<String> {
    let info = ServerInfo::read(&mut *Pool::new(server, env).lease().await?).await?;
    Ok(format!("SQL Server {}, database {}", info.version, info.database))
}
