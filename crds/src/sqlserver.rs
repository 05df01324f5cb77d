//! A running SQL Server: how to connect to it, and how its changes are captured.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Location, Period, SecretKeyRef, TlsMode};

/// The address and login of a SQL Server database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.username), has(self.usernameSecretRef), has(self.accessTokenSecretRef)].filter(set, set).size() == 1").message("set exactly one of username, usernameSecretRef and accessTokenSecretRef"))]
#[x_kube(validation = Rule::new("!has(self.accessTokenSecretRef) || !has(self.passwordSecretRef)").message("an access token takes no password"))]
#[x_kube(validation = Rule::new("!has(self.accessTokenSecretRef) || self.tls.mode != 'Disable'").message("an access token needs TLS"))]
pub struct SqlServer {
    /// The DNS name or IP address of the server, or of an availability group's listener.
    #[schemars(length(min = 1, max = 253))]
    pub host: String,
    /// The server's port, by default 1433. With instance, the SQL Server Browser's, by default 1434.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// A named instance, whose port the SQL Server Browser is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16))]
    pub instance: Option<String>,
    /// The database's name.
    #[schemars(length(min = 1, max = 128))]
    pub database: String,
    /// The SQL login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The Secret that holds the login's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_secret_ref: Option<SecretKeyRef>,
    /// The Secret that holds the password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKeyRef>,
    /// The Secret that holds a Microsoft Entra access token. It is read again for each connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access_token_secret_ref: Option<SecretKeyRef>,
    /// How the connection is encrypted and the server verified.
    #[serde(default)]
    pub tls: SqlServerTls,
    /// How a source's changes are read. By default, from change tables.
    #[serde(default)]
    pub capture: SqlServerCapture,
}

impl SqlServer {
    pub fn location(&self) -> Option<&Location> {
        None
    }

    pub fn secret_refs(&self) -> Vec<SecretKeyRef> {
        let login = [&self.username_secret_ref, &self.password_secret_ref, &self.access_token_secret_ref];
        let own = login.into_iter().chain([&self.tls.ca_secret_ref]).flatten().cloned();
        own.chain(self.location().into_iter().flat_map(Location::secret_refs)).collect()
    }
}

/// TLS settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.mode != 'VerifyCa'").message("use VerifyFull, with serverName set to the name in the certificate"))]
#[x_kube(validation = Rule::new("self.mode == 'VerifyFull' || !(self.strict || has(self.caSecretRef) || has(self.serverName))").message("strict, caSecretRef and serverName need the mode VerifyFull"))]
pub struct SqlServerTls {
    /// VerifyFull checks the server's certificate and name. Require encrypts without checking, and
    /// Disable does not encrypt.
    #[serde(default)]
    pub mode: TlsMode,
    /// PEM certificates to trust besides the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretKeyRef>,
    /// The name in the server's certificate, where it is not the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub server_name: Option<String>,
    /// Use TDS 8.0, in which TLS comes before any other byte. It needs SQL Server 2022 or Azure SQL.
    #[serde(default)]
    pub strict: bool,
}

/// How changes are captured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SqlServerCapture {
    /// Read the change tables of SQL Server's change data capture. It has no fields: write
    /// `changeTables: {}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change_tables: Option<ChangeTables>,
    /// Let tasks enable change data capture on the database and on their tables, and make a new
    /// capture instance after a column is added.
    pub enable_cdc: bool,
    /// How long to wait before asking an idle source again.
    pub poll_interval: Period,
}

impl Default for SqlServerCapture {
    fn default() -> Self {
        Self { change_tables: None, enable_cdc: false, poll_interval: Period(500) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeTables {}
