//! The table definitions of an S3 source, as a file Endpoint.

use serde_json::{Value, json};
use tailrace_model::{Error, Result};

use super::{Draft, Options, is_true, list, refusal, text, transformations::data_type};
use crate::Fate;

pub fn import(document: &Value, options: &Options, draft: &mut Draft) -> Result<Value> {
    let bucket = (options.bucket.as_ref()).ok_or_else(|| {
        Error::setup("cannot-import", "table definitions do not name their bucket", "give it with --bucket")
    })?;
    let tables = list(document, "Tables")?.iter().map(|it| table(it, draft)).collect::<Result<Vec<_>>>()?;
    let mut files = json!({"location": {"s3": {"bucket": bucket}}, "tables": tables});
    options.bucket_folder.iter().for_each(|folder| files["location"]["s3"]["prefix"] = json!(folder));
    if let Some(folder) = &options.cdc_path {
        // The third field is the schema, which we need only where two tables share a name.
        files["changes"] = json!({"files": files_in(folder), "headerColumns": {"operation": 1, "table": 2}, "dataStartsAt": 4});
    }
    Ok(json!({"file": files}))
}

fn files_in(folder: &str) -> String {
    format!("{}/*.csv", folder.trim_matches('/'))
}

fn table(definition: &Value, draft: &mut Draft) -> Result<Value> {
    let field = |value: &Value, name: &str| {
        text(&value[name]).ok_or_else(|| refusal(format!("a definition has no {name}")))
    };
    let (schema, name) = (field(definition, "TableOwner")?, field(definition, "TableName")?);
    let (mut columns, mut key) = (Vec::new(), Vec::new());
    for declared in list(definition, "TableColumns")? {
        let mut column = data_type(
            ["ColumnType", "ColumnLength", "ColumnPrecision", "ColumnScale"].map(|name| &declared[name]),
        )?;
        column["name"] = json!(field(declared, "ColumnName")?);
        if is_true(&declared["ColumnIsPk"]) {
            key.push(column["name"].clone());
        } else if !declared["ColumnNullable"].is_null() {
            column["nullable"] = json!(is_true(&declared["ColumnNullable"]));
        }
        if text(&declared["ColumnDateFormat"]).is_some() {
            draft.note(
                format!("ColumnDateFormat of {name}.{}", field(declared, "ColumnName")?),
                Fate::Unsupported,
                "set the column's format to a strftime pattern",
            );
        }
        columns.push(column);
    }
    draft.note(format!("table {schema}.{name}"), Fate::CarriedOver, "the Endpoint's file.tables");
    let folder = text(&definition["TablePath"]).unwrap_or(format!("{schema}/{name}"));
    Ok(
        json!({"schema": schema, "name": name, "fullLoadFiles": files_in(&folder), "key": key, "columns": columns}),
    )
}
