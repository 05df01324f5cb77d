//! The one place that knows which connector serves which kind of Endpoint.

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretSlice;
use tailrace_crds::{EndpointSpec, ReplicationTask, ReplicationTaskSpec, SecretKeyRef, System};
use tailrace_engine::Connect;
use tailrace_model::{Abilities, Environment, Error, Result, Source, Target};

/// An Endpoint, with the place that its secrets and folders come from.
pub struct Site {
    /// Names it in messages.
    pub label: String,
    pub spec: EndpointSpec,
    pub environment: Arc<dyn Environment>,
}

pub struct Connectors {
    pub source: Site,
    pub target: Site,
    /// Only in a pod.
    pub membership: Option<tailrace_cluster::Membership>,
}

/// A task from manifests on disk.
pub struct LocalTask {
    pub task: ReplicationTask,
    pub connectors: Connectors,
}

impl Site {
    fn system(&self) -> Result<System<'_>> {
        self.spec.system().ok_or_else(|| {
            Error::setup("bad-manifest", "it names no system", "set one, such as spec.postgres")
        })
    }

    /// Connects, and says in a few words what it found.
    pub async fn probe(&self) -> Result<String> {
        let environment = &*self.environment;
        match self.system()? {
            System::Postgres(server) => tailrace_postgres::probe(server, environment).await,
            System::SqlServer(server) => tailrace_sqlserver::probe(server, &self.environment).await,
            System::SqlServerBackups(backups) => {
                tailrace_sqlserver_backups::probe(backups, environment).await
            }
            System::Sqlite(sqlite) => tailrace_sqlite::probe(sqlite, environment).await,
            System::File(files) => tailrace_file::probe(files, environment).await,
        }
    }

    async fn source(&self, task: &ReplicationTaskSpec, target: Option<Abilities>) -> Result<Arc<dyn Source>> {
        let (system, environment) = (self.system()?, &*self.environment);
        let postgres = task.source.as_ref().and_then(|source| source.postgres.as_ref());
        match system {
            System::Postgres(server) => tailrace_postgres::source(server, task, target, environment).await,
            _ if postgres.is_some() => Err(Error::setup(
                "wrong-settings",
                "it is not PostgreSQL",
                "remove spec.source.postgres from the task",
            )),
            System::SqlServer(server) => {
                tailrace_sqlserver::source(server, task, target, &self.environment).await
            }
            System::File(files) => tailrace_file::source(files, environment).await,
            System::SqlServerBackups(backups) => {
                tailrace_sqlserver_backups::source(backups, environment).await
            }
            System::Sqlite(_) => Err(wrong_role(system, "source")),
        }
    }

    async fn target(&self) -> Result<Arc<dyn Target>> {
        let (system, environment) = (self.system()?, &*self.environment);
        match system {
            System::Postgres(server) => tailrace_postgres::target(server, environment).await,
            System::SqlServer(server) => tailrace_sqlserver::target(server, &self.environment).await,
            System::Sqlite(sqlite) => tailrace_sqlite::target(sqlite, environment).await,
            System::File(files) => tailrace_file::target(files, environment).await,
            System::SqlServerBackups(_) => Err(wrong_role(system, "target")),
        }
    }
}

fn wrong_role(system: System<'_>, role: &str) -> Error {
    let message = format!("a {} Endpoint cannot be a {role}", system.name());
    Error::setup("wrong-role", message, format!("name another Endpoint in spec.{role}Ref"))
}

#[async_trait]
impl Connect for Connectors {
    async fn source(&self, spec: &ReplicationTaskSpec, target: Option<Abilities>) -> Result<Arc<dyn Source>> {
        self.source.source(spec, target).await.map_err(|error| error.concerning(&self.source.label))
    }

    async fn target(&self) -> Result<Arc<dyn Target>> {
        self.target.target().await.map_err(|error| error.concerning(&self.target.label))
    }

    fn secret(&self, reference: &SecretKeyRef) -> Result<SecretSlice<u8>> {
        self.source.environment.secret(reference)
    }

    async fn confirm_claim(&self) -> Result<()> {
        match &self.membership {
            Some(membership) => membership.confirm().await,
            None => Ok(()),
        }
    }
}
