//! The column keys of Always Encrypted that the user's master keys open.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_crds::AlwaysEncrypted;
use tailrace_model::{Environment, Result};
use tailrace_sqlserver_log::encryption::{ColumnKey, MasterKeys};

use crate::tds::Connection;

pub struct Keys {
    pub opened: Arc<[ColumnKey]>,
    pub ids: BTreeSet<i32>,
}

impl Keys {
    pub async fn read(
        connection: &mut Connection,
        settings: &AlwaysEncrypted,
        env: &dyn Environment,
    ) -> Result<Self> {
        let (masters, mut opened, mut ids) =
            (MasterKeys::from_settings(settings, env)?, Vec::new(), BTreeSet::new());
        let sql = "SELECT column_encryption_key_id, encrypted_value FROM sys.column_encryption_key_values";
        for row in connection.rows(sql).await? {
            if let Some(key) = row.bytes(1).and_then(|wrapped| masters.unwrap(wrapped)) {
                opened.push(key);
                ids.insert(row.int(0)?);
            }
        }
        Ok(Self { opened: opened.into(), ids })
    }
}
