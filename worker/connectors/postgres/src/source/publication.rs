//! The publication that says which tables' changes the slot sends.

use std::collections::BTreeSet;

use tailrace_model::{Error, Result};

use super::{
    catalog::{Catalog, TABLES_AT_ONCE},
    slot::gap,
};
use crate::{sql, wire::Connection};

/// While we wait for a table's lock, the application's own DDL waits behind us.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '5s'";

/// Whether the log will carry stored generated columns. Our own publication asks for them.
pub async fn has_generated(connection: &mut Connection, named: Option<&str>) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols = 's')";
    match named {
        _ if connection.version < 180_000 => Ok(false),
        Some(name) => connection.value(sql, &[name]).await,
        None => Ok(true),
    }
}

pub struct Publication {
    pub name: String,
    pub is_ours: bool,
}

impl Publication {
    /// Why it cannot be used as it is.
    pub async fn fault(&self, connection: &mut Connection) -> Result<Option<Error>> {
        let sql = "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)";
        let exists: bool = connection.value(sql, &[&self.name]).await?;
        let message = format!("the publication {} does not exist", self.name);
        let remedy = format!("CREATE PUBLICATION {} FOR TABLE ...", sql::identifier(&self.name));
        Ok((!exists).then(|| Error::setup("no-publication", message, remedy)))
    }

    pub async fn ensure_exists(&self, connection: &mut Connection, is_resuming: bool) -> Result<()> {
        match self.fault(connection).await? {
            None => Ok(()),
            Some(_) if is_resuming => Err(gap(format!("the publication {} has been dropped", self.name))),
            Some(fault) if !self.is_ours => Err(fault),
            Some(_) => {
                let has_generated = has_generated(connection, None).await?;
                let options = if has_generated { "WITH (publish_generated_columns = stored)" } else { "" };
                let name = sql::identifier(&self.name);
                connection.execute(&format!("CREATE PUBLICATION {name} {options}")).await.map(drop)
            }
        }
    }

    /// Makes our own publication list exactly these tables, but for any that cannot be captured.
    pub async fn set_tables(
        &self,
        connection: &mut Connection,
        catalog: &Catalog,
        oids: &[u32],
    ) -> Result<()> {
        if !self.is_ours {
            return Ok(());
        }
        let sql = "SELECT json_build_array(prrelid::int8, 'ONLY ' || prrelid::regclass)
            FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1";
        let listed: Vec<(u32, String)> = connection.values(sql, &[&self.name]).await?;
        let mut wanted: BTreeSet<_> = oids.iter().copied().collect();
        let surplus: Vec<_> =
            listed.into_iter().filter(|(oid, _)| !wanted.remove(oid)).map(|(_, name)| name).collect();
        self.alter(connection, "DROP", &surplus).await?;
        for chunk in Vec::from_iter(wanted).chunks(TABLES_AT_ONCE) {
            let definitions = catalog.read(connection, chunk).await?;
            let fit = definitions.values().filter(|definition| definition.refusal.is_none());
            self.alter(connection, "ADD", &fit.map(|definition| definition.relation()).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    async fn alter(&self, connection: &mut Connection, verb: &str, tables: &[String]) -> Result<()> {
        for chunk in tables.chunks(TABLES_AT_ONCE) {
            let (name, tables) = (sql::identifier(&self.name), sql::list(chunk));
            connection
                .execute(&format!("{LOCK_TIMEOUT}; ALTER PUBLICATION {name} {verb} TABLE {tables}"))
                .await?;
        }
        Ok(())
    }

    pub fn release_statement(&self) -> Option<String> {
        self.is_ours.then(|| format!("DROP PUBLICATION IF EXISTS {}", sql::identifier(&self.name)))
    }

    pub async fn release(&self, connection: &mut Connection) -> Result<()> {
        if let Some(statement) = self.release_statement() {
            connection.execute(&format!("{LOCK_TIMEOUT}; {statement}")).await?;
        }
        Ok(())
    }
}
