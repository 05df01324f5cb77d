//! SQL Server in the conformance suite.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::SqlServer;
use crate::{
    conformance::{Change, Row, SourceFixture, Table, TargetFixture},
    project::merge,
};

/// The most rows of one VALUES.
const VALUES_MAX: usize = 1000;

pub struct SqlServerFixture {
    pub server: SqlServer,
    capture: Value,
    _backups: Option<AbortOnDropHandle<Result<()>>>,
}

impl SqlServerFixture {
    pub async fn target() -> Result<Self> {
        Ok(Self { server: SqlServer::start().await?, capture: json!({}), _backups: None })
    }

    /// `capture` is that field of the Endpoint.
    pub async fn source(capture: Value) -> Result<Self> {
        let server = SqlServer::start().await?;
        server.make_source().await?;
        // Backups truncate the log at any moment, and markers die with their worker.
        let reads_backups =
            capture["transactionLog"].is_object() && capture["transactionLog"]["mode"] != "OnlineOnly";
        let backups = if reads_backups { Some(server.keep_backing_up().await?) } else { None };
        Ok(Self { server, capture, _backups: backups })
    }

    fn spec(&self) -> Value {
        let mut spec = self.server.endpoint();
        merge(&mut spec["sqlServer"]["capture"], self.capture.clone());
        spec
    }
}

fn sql_type(kind: &str) -> &str {
    match kind {
        "bool" => "bit",
        "uint8" => "tinyint",
        "int8" | "int16" => "smallint",
        "uint16" | "int32" => "int",
        "uint32" | "int64" => "bigint",
        "uint64" => "decimal(20,0)",
        "float32" => "real",
        "float64" => "float",
        "decimal" => "decimal(38,10)",
        "timestamptz" => "datetimeoffset",
        "string" | "json" => "nvarchar(2000)",
        "bytes" => "varbinary(2000)",
        "timestamp" => "datetime2(6)",
        "uuid" => "uniqueidentifier",
        other => other,
    }
}

fn literal(cell: &Option<String>, kind: &str) -> String {
    match (cell, kind) {
        (None, _) => "NULL".into(),
        (Some(text), "bytes") => format!("0x{text}"),
        (Some(text), "bool") => u8::from(text == "true").to_string(),

        (Some(text), _) => format!("CAST(N'{}' AS {})", text.replace('\'', "''"), sql_type(kind)),
    }
}

fn insert(table: &Table, rows: &[&Row]) -> String {
    let values = |row: &&Row| {
        row.iter()
            .zip(&table.columns)
            .map(|(cell, (_, kind))| literal(cell, kind))
            .collect::<Vec<_>>()
            .join(", ")
    };
    format!(
        "INSERT INTO {} VALUES ({});",
        table.name,
        rows.iter().map(values).collect::<Vec<_>>().join("), (")
    )
}

fn statement(table: &Table, change: &Change) -> String {
    let pairs = |row: &Row, columns: usize, if_null: &str| -> Vec<_> {
        let pair = |(cell, (name, kind)): (&Option<String>, &(String, &str))| {
            format!("[{name}] {} {}", if cell.is_none() { if_null } else { "=" }, literal(cell, kind))
        };
        row.iter().zip(&table.columns).take(columns).map(pair).collect()
    };
    let (name, find) =
        (table.name, |row| pairs(row, if table.has_key { 1 } else { usize::MAX }, "IS").join(" AND "));
    match change {
        Change::Insert(row) => insert(table, &[row]),
        Change::Update { old, new } => format!(
            "UPDATE TOP (1) {name} SET {} WHERE {};",
            pairs(new, usize::MAX, "=").join(", "),
            find(old)
        ),
        Change::Delete(row) => format!("DELETE TOP (1) FROM {name} WHERE {};", find(row)),
    }
}

#[async_trait(?Send)]
impl SourceFixture for SqlServerFixture {
    async fn create(&mut self, table: &Table, rows: &[Row]) -> Result<()> {
        let mut columns: Vec<_> =
            table.columns.iter().map(|(name, kind)| format!("[{name}] {}", sql_type(kind))).collect();
        columns.extend(table.has_key.then(|| format!("PRIMARY KEY ({})", table.columns[0].0)));
        self.server.execute(&format!("CREATE TABLE {} ({})", table.name, columns.join(", "))).await?;
        for rows in rows.iter().collect::<Vec<_>>().chunks(VALUES_MAX) {
            self.server.execute(&insert(table, rows)).await?;
        }
        self.server.enable_cdc(table.name, table.name).await
    }

    fn endpoint(&self) -> Value {
        self.spec()
    }

    async fn change(&mut self, changes: &[(&Table, Change)]) -> Result<()> {
        let script: String = changes.iter().map(|(table, change)| statement(table, change)).collect();
        self.server
            .execute(&format!("SET XACT_ABORT ON; BEGIN TRANSACTION; {script} COMMIT TRANSACTION"))
            .await
    }

    fn rows_for_parts(&self) -> usize {
        300
    }

    fn task(&self) -> Value {
        json!({"fullLoad": {"commitRate": 100}})
    }

    fn unreachable_fail_points(&self) -> &[&str] {
        &[]
    }

    /// T-SQL reads the smallest floats as zero.
    fn lacking_values(&self) -> &[&str] {
        &["NaN", "inf", "-inf", "1e-45", "5e-324"]
    }
}

#[async_trait(?Send)]
impl TargetFixture for SqlServerFixture {
    fn endpoint(&self) -> Value {
        self.spec()
    }

    async fn rows(&self, table: &Table) -> Result<Vec<Row>> {
        let columns: Vec<_> = table.columns.iter().map(|(name, _)| format!("[{name}]")).collect();
        self.server.rows(&format!("SELECT {} FROM dbo.{}", columns.join(", "), table.name)).await
    }

    fn lacking_values(&self) -> &[&str] {
        &["NaN", "inf", "-inf"]
    }
}
