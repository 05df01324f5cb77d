//! A folder of SQL Server backups as a source, and the keys of Always Encrypted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Location, Period, SecretKeyRef};

/// Full and log backups, read without a connection to the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SqlServerBackups {
    /// The folder that holds the backups, itself or in folders within it. Their names do not matter.
    pub location: Location,
    /// Needed only if the folder has backups of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// The zone of the server's clock, such as Europe/Berlin, for commit times. By default, the offset
    /// that the full backup records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Go without computed columns that are not PERSISTED, which no backup holds, rather than refuse
    /// their tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omit_computed_columns: bool,
    /// How often to look for new backups. By default, 1s on a disk and 10s in an object store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
    /// Decrypts Always Encrypted columns, so that the target holds their plaintext. Without it they are
    /// replicated as bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub always_encrypted: Option<AlwaysEncrypted>,
}

/// The column master keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlwaysEncrypted {
    /// A PFX file, or PEM without a password. Either may hold several keys.
    pub keys_secret_ref: SecretKeyRef,
    /// The PFX file's password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKeyRef>,
}

impl AlwaysEncrypted {
    pub fn secret_refs(&self) -> impl Iterator<Item = SecretKeyRef> {
        [&self.keys_secret_ref].into_iter().chain(&self.password_secret_ref).cloned()
    }
}
