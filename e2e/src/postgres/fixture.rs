//! PostgreSQL in the conformance suite.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

use super::{Database, LATEST, Postgres};
use crate::{
    conformance::{Change, Row, SourceFixture, Table, TargetFixture},
    project::SECRET,
};

/// A server with one database, as a source or as a target.
pub struct PostgresFixture {
    pub database: Database,
    _server: Postgres,
}

impl PostgresFixture {
    pub fn start() -> Result<Self> {
        let server = Postgres::start(LATEST)?;
        Ok(Self { database: server.database("postgres"), _server: server })
    }
}

fn sql_type(kind: &str) -> &str {
    match kind {
        "int8" | "uint8" | "int16" => "int2",
        "uint16" | "int32" => "int4",
        "uint32" | "int64" => "int8",
        "uint64" => "numeric(20)",
        "float32" => "float4",
        "float64" => "float8",
        "decimal" => "numeric(38, 10)",
        "string" => "text",
        "bytes" => "bytea",
        other => other,
    }
}

fn values(table: &Table, row: &Row) -> String {
    let value = |(cell, (_, kind)): (&Option<String>, &(String, &str))| {
        let prefix = if *kind == "bytes" { "\\x" } else { "" };
        let text =
            cell.as_ref().map_or("NULL".into(), |text| format!("'{prefix}{}'", text.replace('\'', "''")));
        format!("{text}::{}", sql_type(kind))
    };
    format!("({})", row.iter().zip(&table.columns).map(value).collect::<Vec<_>>().join(", "))
}

fn statement(table: &Table, change: &Change) -> String {
    let name = table.name;
    let find = |row: &Row| match &row[0] {
        Some(key) if table.has_key => format!("{} = '{key}'", table.columns[0].0),
        _ => format!(
            "ctid = (SELECT ctid FROM {name} t WHERE t::text = ROW{}::text LIMIT 1)",
            values(table, row)
        ),
    };
    match change {
        Change::Insert(row) => format!("INSERT INTO {name} VALUES {};", values(table, row)),
        Change::Update { old, new } => {
            let columns: Vec<_> = table.columns.iter().map(|(name, _)| name.as_str()).collect();
            format!(
                "UPDATE {name} SET ({}) = {} WHERE {};",
                columns.join(", "),
                values(table, new),
                find(old)
            )
        }
        Change::Delete(row) => format!("DELETE FROM {name} WHERE {};", find(row)),
    }
}

#[async_trait(?Send)]
impl SourceFixture for PostgresFixture {
    async fn create(&mut self, table: &Table, rows: &[Row]) -> Result<()> {
        let columns: Vec<_> =
            table.columns.iter().map(|(name, kind)| format!("{name} {}", sql_type(kind))).collect();
        let identity = match table.has_key {
            true => format!("ADD PRIMARY KEY ({})", table.columns[0].0),
            false => "REPLICA IDENTITY FULL".into(),
        };
        // Nearly empty pages make a table large enough to be split, with few rows.
        let (name, columns) = (table.name, columns.join(", "));
        let mut script =
            format!("CREATE TABLE {name} ({columns}) WITH (fillfactor = 10); ALTER TABLE {name} {identity};");
        script.extend(rows.iter().map(|row| statement(table, &Change::Insert(row.clone()))));
        self.database.execute(&script).await
    }

    fn endpoint(&self) -> Value {
        self.database.endpoint(SECRET)
    }

    async fn change(&mut self, changes: &[(&Table, Change)]) -> Result<()> {
        let script: String = changes.iter().map(|(table, change)| statement(table, change)).collect();
        self.database.execute(&script).await
    }

    fn rows_for_parts(&self) -> usize {
        17_000
    }

    fn unreachable_fail_points(&self) -> &[&str] {
        &[]
    }
}

#[async_trait(?Send)]
impl TargetFixture for PostgresFixture {
    fn endpoint(&self) -> Value {
        self.database.endpoint(SECRET)
    }

    async fn rows(&self, table: &Table) -> Result<Vec<Row>> {
        let shown = |(name, kind): &(String, &str)| match *kind {
            "bool" => format!("{name}::text"),
            "bytes" => format!("encode({name}, 'hex')"),
            "timestamptz" => format!("({name}::timestamptz AT TIME ZONE 'UTC') || 'Z'"),
            _ => name.clone(),
        };
        let columns: Vec<_> = table.columns.iter().map(shown).collect();
        self.database
            .rows(&format!(
                "SET search_path = public, dbo; SELECT {} FROM {}",
                columns.join(", "),
                table.name
            ))
            .await
    }
}
