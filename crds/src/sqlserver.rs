//! A running SQL Server: how to connect to it, and how its changes are captured.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AlwaysEncrypted, Location, Period, SecretKeyRef, Size, TlsMode};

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
    /// Decrypts a source's Always Encrypted columns, so that the target holds their plaintext. Without
    /// it they are replicated as bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub always_encrypted: Option<AlwaysEncrypted>,
}

impl SqlServer {
    pub fn location(&self) -> Option<&Location> {
        self.capture.transaction_log.as_ref()?.backups.location.as_ref()
    }

    pub fn secret_refs(&self) -> Vec<SecretKeyRef> {
        let login = [&self.username_secret_ref, &self.password_secret_ref, &self.access_token_secret_ref];
        let own = login.into_iter().chain([&self.tls.ca_secret_ref]).flatten().cloned();
        own.chain(self.always_encrypted.iter().flat_map(AlwaysEncrypted::secret_refs))
            .chain(self.location().into_iter().flat_map(Location::secret_refs))
            .collect()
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.changeTables) || !has(self.transactionLog)").message("set at most one of changeTables and transactionLog"))]
pub struct SqlServerCapture {
    /// Read the change tables of SQL Server's change data capture. It has no fields: write
    /// `changeTables: {}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_tables: Option<ChangeTables>,
    /// Read the transaction log and its backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction_log: Option<TransactionLog>,
    /// Let tasks enable change data capture on the database and on their tables, and make a new
    /// capture instance after a column is added.
    #[serde(default)]
    pub enable_cdc: bool,
    /// How long to wait before asking an idle source again. By default, 500ms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeTables {}

/// How the log is read and kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.mode != 'OnlineOnly' || !(has(self.backups.serverPath) || has(self.backups.location) || self.backups.virtualDevices)").message("the mode OnlineOnly reads no backups"))]
pub struct TransactionLog {
    /// Where to look for changes. The two Prioritize modes turn to the other place when the first lacks them.
    #[serde(default)]
    pub mode: LogMode,
    /// Where the log backups that msdb lists are now. By default, where they were written.
    #[serde(default)]
    pub backups: LogBackups,
    /// How the server is kept from discarding log that has not been read.
    #[serde(default)]
    pub truncation_prevention: TruncationPrevention,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogMode {
    #[default]
    PrioritizeOnline,
    PrioritizeBackup,
    BackupOnly,
    OnlineOnly,
}

/// Where log backups are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.serverPath) || !has(self.location)").message("set at most one of serverPath and location"))]
#[x_kube(validation = Rule::new("!self.virtualDevices || has(self.serverPath) || has(self.location)").message("virtualDevices needs serverPath or location"))]
pub struct LogBackups {
    /// The folder that they have been moved to, as the server names it. The server reads them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 200))]
    pub server_path: Option<String>,
    /// A folder that holds them. The worker reads the files itself, which spares the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// Also use backups that another product took through a virtual device. It must put a native copy
    /// of each in that folder, under the device's name.
    #[serde(default)]
    pub virtual_devices: bool,
}

/// How unread log is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!self.stopAgents || (has(self.method) && self.method == 'ReplDone')").message("stopAgents needs the method ReplDone"))]
pub struct TruncationPrevention {
    /// StartTransactions keeps a transaction open on the table tailrace_truncation_safeguard. ReplDone
    /// releases replicated log with sp_repldone, and allows no other reader of the database's log. By
    /// default StartTransactions, and Disabled in the mode BackupOnly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<PreventionMethod>,
    /// How often the log behind the checkpoint is released. By default, 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// While the active log is larger, the task warns, and StartTransactions holds none of it. By
    /// default, 10Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_log_max: Option<Size>,
    /// Let ReplDone stop and disable the database's CDC capture job and Log Reader Agent.
    #[serde(default)]
    pub stop_agents: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PreventionMethod {
    StartTransactions,
    ReplDone,
    Disabled,
}

impl TransactionLog {
    pub fn prevention_method(&self) -> PreventionMethod {
        let is_needless = self.mode == LogMode::BackupOnly;
        let default =
            if is_needless { PreventionMethod::Disabled } else { PreventionMethod::StartTransactions };
        self.truncation_prevention.method.unwrap_or(default)
    }
}
