//! Rows of `attrep_apply_exceptions`: a skipped change, in words for people and as keys for a replay.

use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use tailrace_model::{Cell, Change, Encoding, Error, Layout, Result, Row, Step, TableId, Target};

use super::{Journal, inserts, owner, rows, tables::pack, text, timestamp};

/// How many are read at a time.
const EXCEPTIONS_MAX: u32 = 100_000;
/// The format of the column `statement`.
const STATEMENT_VERSION: u32 = 1;

/// A row that the error policy has logged.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exception {
    pub table: String,
    /// In UTC.
    pub time: String,
    pub error: String,
    /// The operation, and the row before and after it.
    pub change: serde_json::Value,
    #[serde(skip)]
    pub(crate) locator: Option<Locator>,
}

/// Finds the rows at the source that a skipped change concerns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Locator {
    pub table: TableId,
    pub micros: i64,
    /// The keys below mean something only while this is [`Self::key_form`] of the table.
    pub key_form: String,
    /// The old key and the new, each as the cells of its columns in hexadecimal.
    pub keys: Vec<Vec<String>>,
}

impl Locator {
    pub fn key_form(layout: &Layout) -> String {
        let column = |index: &usize| {
            let column = &layout.table.columns[*index];
            let native = column.native.as_ref().map(|native| &native.declaration);
            json!([column.id, column.data_type, native, layout.encodings[*index] == Encoding::NativeBinary])
        };
        serde_json::Value::from_iter(layout.table.key.iter().map(column)).to_string()
    }
}

impl Journal {
    pub fn exception(&self, change: Change<'_>, error: &Error) -> Step {
        let (layout, table) = (change.layout, &change.layout.table);
        let key = |row: Row<'_>| {
            let cell = |index: &usize| {
                if let Cell::Bytes(bytes) = row.cell(*index) { Some(hex::encode(bytes)) } else { None }
            };
            table.key.iter().map(cell).collect::<Option<Vec<_>>>()
        };
        let locator = Locator {
            table: table.id.clone(),
            micros: self.now_micros(),
            key_form: Locator::key_form(layout),
            keys: change.before.into_iter().chain(change.after).filter_map(key).collect(),
        };
        let statement = json!({
            "version": STATEMENT_VERSION,
            "operation": format!("{:?}", change.operation).to_uppercase(),
            "before": change.before.map(|row| image(layout, row)),
            "after": change.after.map(|row| image(layout, row)),
            "replay": locator,
        });
        let (statement, error) =
            (statement.to_string(), format!("{}: {}", error.problem.code, error.problem.message));
        let row = pack(&[
            text(&self.task),
            owner(&table.name),
            text(&table.name.name),
            timestamp(locator.micros),
            text(&statement),
            text(&error),
        ]);
        inserts(&self.tables.exceptions, vec![row])
    }

    pub(super) fn forget_exceptions(&self, times: &[i64]) -> Step {
        let key = |micros: &i64| pack(&[text(&self.task), None, None, timestamp(*micros), None, None]);
        Step::Erase { layout: self.tables.exceptions.clone(), keys: rows(times.iter().map(key).collect()) }
    }

    /// The oldest first.
    pub async fn exceptions(&self, target: &dyn Target) -> Result<Vec<Exception>> {
        let rows = target.read_control(&self.tables.exceptions.table, &self.task, EXCEPTIONS_MAX).await?;
        let exception = |row: Vec<Option<String>>| {
            let [_, schema, name, time, statement, error] =
                <[_; 6]>::try_from(row).ok()?.map(Option::unwrap_or_default);
            let mut change: Map<_, _> = serde_json::from_str(&statement).unwrap_or_default();
            let is_known = change.remove("version") == Some(STATEMENT_VERSION.into());
            let locator = change
                .remove("replay")
                .filter(|_| is_known)
                .and_then(|locator| serde_json::from_value(locator).ok());
            let table = if schema.is_empty() { name } else { format!("{schema}.{name}") };
            Some(Exception { table, time, error, change: change.into(), locator })
        };
        Ok(rows.into_iter().filter_map(exception).collect())
    }
}

/// Values as text. One that only its own system can read is shown as its bytes.
pub(crate) fn image(layout: &Layout, row: Row<'_>) -> Map<String, serde_json::Value> {
    let mut scratch = Vec::new();
    let entry = |(index, cell)| {
        let value = match cell {
            Cell::Unchanged => return None,
            Cell::Null => serde_json::Value::Null,
            Cell::Bytes(bytes) => match layout.value(index, bytes, &mut scratch) {
                Ok(value) => value.to_string().into(),
                Err(_) => json!({ "bytes": hex::encode(bytes) }),
            },
        };
        Some((layout.table.columns[index].name.clone(), value))
    };
    row.cells().enumerate().filter_map(entry).collect()
}
