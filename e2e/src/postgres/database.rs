//! Runs SQL in a test database, and compares two databases by value.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{PASSWORD, USER, server::run};
use crate::eventually;

#[derive(Clone, Debug)]
pub struct Database {
    pub host: Ipv4Addr,
    pub port: u16,
    pub name: String,
    pub(super) programs: PathBuf,
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgresql://{USER}:{PASSWORD}@{}:{}/{}", self.host, self.port, self.name)
    }

    /// The spec of an Endpoint whose password is the key `password` of the Secret `secret`.
    pub fn endpoint(&self, secret: &str) -> Value {
        json!({"postgres": {
            "host": self.host, "port": self.port, "database": self.name, "username": USER,
            "passwordSecretRef": {"name": secret, "key": "password"}, "tls": {"mode": "Disable"},
        }})
    }

    /// A session of its own, for a transaction that stays open.
    pub async fn connect(&self) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Runs statements as one transaction, unless they say otherwise.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    /// Runs each statement as a transaction of its own.
    pub async fn execute_each(&self, statements: &[&str]) -> Result<()> {
        let client = self.connect().await?;
        for sql in statements {
            client.batch_execute(sql).await.with_context(|| sql.to_string())?;
        }
        Ok(())
    }

    /// Every row's cells in their text form, with `None` for NULL.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let messages = self.connect().await?.simple_query(sql).await.with_context(|| sql.to_owned())?;
        let cells = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|cell| row.get(cell).map(Into::into)).collect())
            }
            _ => None,
        };
        Ok(messages.into_iter().filter_map(cells).collect())
    }

    /// The answer as text: a line for each row, `|` between cells, and `NULL`.
    pub async fn text(&self, sql: &str) -> Result<String> {
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(self.rows(sql).await?.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Waits until a query answers true. It may fail meanwhile, as when its table is still to come.
    pub async fn until(&self, sql: &str) -> Result<()> {
        eventually(sql, async || {
            let answer = self.text(sql).await?;
            ensure!(answer == "t", "it still answers {answer:?}");
            Ok(())
        })
        .await
    }

    /// A client program, such as `psql` or `pgbench`, that connects to this database.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.env("PGHOST", self.host.to_string()).env("PGPORT", self.port.to_string());
        command.env("PGUSER", USER).env("PGPASSWORD", PASSWORD).env("PGDATABASE", &self.name);
        command
    }

    pub fn run_file(&self, script: &Path) -> Result<()> {
        run(self.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(script))
    }

    /// The quoted names of the user's tables, without partitions.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let sql = "SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_.*|information_schema|tailrace)$'
            ORDER BY 1";
        Ok(self.rows(sql).await?.into_iter().flatten().flatten().collect())
    }

    /// Fails unless `target` has the same rows in this table, in every column that is here.
    pub async fn compare_table(&self, target: &Self, table: &str) -> Result<()> {
        let (table_literal, mut sides) = (table.replace('\'', "''"), Vec::new());
        let columns = format!(
            "SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = '{table_literal}'::regclass AND attnum > 0 AND NOT attisdropped"
        );
        let rows =
            format!("SELECT ROW({})::text COLLATE \"C\" AS line FROM {table}", self.text(&columns).await?);
        let digest = format!("SELECT count(*), sum(hashtextextended(line, 0)) FROM ({rows}) lines");
        if self.text(&digest).await? == target.text(&digest).await? {
            return Ok(());
        }
        for side in [self, target] {
            sides.push(side.text(&format!("{rows} ORDER BY 1")).await?);
        }
        let (ours, theirs) =
            (sides[0].lines().chain(["no more rows"]), sides[1].lines().chain(["no more rows"]));
        let (ours, theirs) = ours.zip(theirs).find(|(ours, theirs)| ours != theirs).unwrap_or_default();
        bail!("{table} differs:\n  source: {ours:.2000}\n  target: {theirs:.2000}")
    }

    /// Fails unless `target` has the same values in every table that is here.
    pub async fn compare(&self, target: &Self) -> Result<()> {
        let tables = self.tables().await?;
        ensure!(!tables.is_empty(), "database {} has no table to compare", self.name);
        for table in tables {
            self.compare_table(target, &table).await?;
        }
        Ok(())
    }

    pub async fn until_equal(&self, target: &Self) -> Result<()> {
        eventually("equal tables", async || self.compare(target).await).await
    }
}
