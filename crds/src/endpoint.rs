//! `Endpoint`: a system that tasks read from or write to.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use crate::{
    EndpointStatus, Files, Location, PodSettings, SecretKeyRef, Server, SqlServer, SqlServerBackups,
};

/// A database or a folder. Tasks share Endpoints, and decide whether one is a source or a target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "Endpoint",
    doc = "A database or a folder that ReplicationTasks read from or write to.",
    namespaced,
    cel,
    status = "EndpointStatus",
    shortname = "trep",
    category = "tailrace",
    printcolumn(name = "System", type_ = "string", json_path = ".status.system"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.postgres), has(self.sqlServer), has(self.sqlServerBackups), has(self.sqlite), has(self.file)].filter(set, set).size() == 1").message("set exactly one of postgres, sqlServer, sqlServerBackups, sqlite and file"))]
pub struct EndpointSpec {
    /// A note for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// PostgreSQL 15 to 18, as a source or a target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postgres: Option<Server>,
    /// A running SQL Server, 2016 SP2 or later, as a source or a target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sql_server: Option<SqlServer>,
    /// SQL Server's full and log backups, as a source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sql_server_backups: Option<SqlServerBackups>,
    /// A SQLite database file, as a target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sqlite: Option<Sqlite>,
    /// Load files and change files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Files>,
    /// The short-lived pod that tests the connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<PodSettings>,
}

/// A SQLite database file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.location.path) || has(self.location.volume)").message("a SQLite database needs a path or a volume"))]
pub struct Sqlite {
    /// The folder that holds the file.
    pub location: Location,
    /// The file's name, without a folder. It is created if it is missing.
    #[schemars(length(min = 1, max = 255), pattern(r"^[^/]+$"))]
    pub file: String,
}

/// The one system that an Endpoint names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System<'a> {
    Postgres(&'a Server),
    SqlServer(&'a SqlServer),
    SqlServerBackups(&'a SqlServerBackups),
    Sqlite(&'a Sqlite),
    File(&'a Files),
}

impl EndpointSpec {
    /// `None` only for a spec that has not passed validation.
    pub fn system(&self) -> Option<System<'_>> {
        (self.postgres.as_ref().map(System::Postgres))
            .or(self.sql_server.as_ref().map(System::SqlServer))
            .or(self.sql_server_backups.as_ref().map(System::SqlServerBackups))
            .or(self.sqlite.as_ref().map(System::Sqlite))
            .or(self.file.as_ref().map(System::File))
    }
}

impl<'a> System<'a> {
    /// The field's name in the manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres(_) => "postgres",
            Self::SqlServer(_) => "sqlServer",
            Self::SqlServerBackups(_) => "sqlServerBackups",
            Self::Sqlite(_) => "sqlite",
            Self::File(_) => "file",
        }
    }

    pub fn location(self) -> Option<&'a Location> {
        match self {
            Self::Postgres(_) => None,
            Self::SqlServer(server) => server.location(),
            Self::SqlServerBackups(backups) => Some(&backups.location),
            Self::Sqlite(sqlite) => Some(&sqlite.location),
            Self::File(files) => Some(&files.location),
        }
    }

    /// Every secret that connecting needs. A pod gets these and no others.
    pub fn secret_refs(self) -> Vec<SecretKeyRef> {
        match self {
            Self::Postgres(server) => server.secret_refs().into_iter().cloned().collect(),
            Self::SqlServer(server) => server.secret_refs(),
            Self::SqlServerBackups(backups) => {
                let keys = backups.always_encrypted.iter().flat_map(|keys| keys.secret_refs());
                backups.location.secret_refs().into_iter().chain(keys).collect()
            }
            Self::Sqlite(_) => Vec::new(),
            Self::File(files) => files.location.secret_refs(),
        }
    }
}
