//! Rules, filters and history.

mod edits;
mod examples;
mod expressions;
mod history;
mod random;

use serde_json::Value;

use super::*;

impl Pair {
    async fn with_rules(schema: &str, rules: Value) -> Result<Self> {
        let mut pair = Self::new(schema).await?;
        pair.project.secret["key"] = json!("0123456789abcdef");
        pair.project.edit_task(json!({"rules": rules}));
        Ok(pair)
    }

    /// Commits the statements, catches up, and returns the target's answer.
    async fn after(&self, statements: &[&str], query: &str) -> Result<String> {
        self.source.execute_each(statements).await?;
        self.project.catch_up().await?;
        self.target.text(query).await
    }

    fn ask_reload(&mut self, id: &str, pattern: &str) {
        self.project.edit_task(json!({"reloads": [{"id": id, "tables": [pattern]}]}));
    }
}

/// A rule for the table `t`, or for these columns of it.
fn rule(columns: &[&str], action: &str, content: Value) -> Value {
    json!({"match": {"tables": ["public.t"], "columns": columns}, action: content})
}

fn added(name: &str, kind: &str, expression: &str) -> Value {
    rule(&[], "addColumn", json!({"name": name, "type": kind, "expression": expression}))
}

fn hashed(column: &str) -> Value {
    rule(&[column], "hash", json!({"keySecretRef": {"name": SECRET, "key": "key"}}))
}
