//! Each of a task's settings, shown by its effect on real servers.

mod changes;
mod errors;
mod large_values;
mod lifted;
mod load;
mod schema;
mod stops;
mod together;

use anyhow::Context;
use serde_json::Value;
use tailrace_e2e::eventually;

use super::*;

const ROWS: &str = "SELECT * FROM t ORDER BY 1";

impl Pair {
    async fn with(schema: &str, settings: Value) -> Result<Self> {
        let mut pair = Self::new(schema).await?;
        pair.project.edit_task(settings);
        Ok(pair)
    }

    async fn loaded_with(schema: &str, settings: Value) -> Result<Self> {
        let pair = Self::with(schema, settings).await?;
        pair.sync().await?;
        Ok(pair)
    }

    /// Catches up, and returns the task's report.
    async fn report(&self) -> Result<Value> {
        let outcome =
            self.project.command(&["run", "--until-caught-up", "-o", "json"]).await?.expect_code(0)?;
        Ok(serde_json::from_str(&outcome.stdout)?)
    }

    /// Commits each statement, catches up, and returns the rows of `t` in the target.
    async fn rows_after(&self, statements: &[&str]) -> Result<String> {
        self.source.execute_each(statements).await?;
        self.project.catch_up().await?;
        self.target.text(ROWS).await
    }

    /// The run must hold a table for this change. Returns the id that approves it.
    async fn held(&self, change: &str) -> Result<String> {
        let said = self.expect("ddl-held", change).await?;
        Ok(said
            .split_whitespace()
            .find(|word| word.starts_with("ddl-") && !word.ends_with(':'))
            .context("no id")?
            .into())
    }

    /// Has the target note each statement and row that is written to these tables, in `seen`.
    async fn watch_target(&self, tables: &[&str], each: &str) -> Result<()> {
        let mut sql = "CREATE TABLE seen (place serial, name text, operation text, new text, transaction text);
            CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO public.seen VALUES (DEFAULT, TG_TABLE_NAME, TG_OP, NEW::text, pg_current_xact_id());
                RETURN NULL;
            END $$;"
            .to_owned();
        for table in tables {
            sql += &format!(
                "CREATE TRIGGER see AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH {each} EXECUTE FUNCTION see();
                 ALTER TABLE {table} ENABLE ALWAYS TRIGGER see;"
            );
        }
        self.target.execute(&sql).await
    }

    /// How many transactions wrote the rows that a table of the target has.
    async fn commits_in(&self, table: &str) -> Result<String> {
        self.target.text(&format!("SELECT count(DISTINCT xmin::text) FROM {table}")).await
    }
}
