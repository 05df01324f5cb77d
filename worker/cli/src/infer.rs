//! `tailrace infer`.

use serde_json::json;
use tailrace_crds::{Csv, FileTable, IntOrString};
use tailrace_model::Error;

use crate::{
    output::{Failure, Format},
    yaml::{comment, flow},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// CSV, JSON Lines or Parquet files; those whose names differ only in a number hold one table
    #[arg(required = true)]
    files: Vec<String>,
    /// What separates the fields of CSV, if not a comma, semicolon, tab or bar
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_delimiter: Option<String>,
    /// The text that means NULL in CSV, if not an empty field
    #[arg(long, value_name = "TEXT")]
    null_value: Option<String>,
    /// The encoding of CSV, by name or Windows code page, if not UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

pub fn infer(arguments: Arguments, format: Format) -> Result<(), Failure> {
    let Arguments { files, field_delimiter, null_value, encoding } = arguments;
    let csv =
        Csv { field_delimiter, null_value, encoding: encoding.map(IntOrString::String), ..Csv::default() };
    let found = tailrace_file::infer(&files, csv)?;
    let mut lines = vec!["# For spec.file of an Endpoint.".to_owned()];
    lines.extend(found.notes.iter().map(|note| comment(note)));
    lines.extend([format!("format: {}", flow(&json!(found.format))?), "tables:".to_owned()]);
    for table in &found.tables {
        lines.extend(table_lines(table)?);
    }
    format.print(
        &json!({"format": found.format, "tables": found.tables, "notes": found.notes}),
        &lines.join("\n"),
    )
}

fn table_lines(table: &FileTable) -> Result<Vec<String>, Error> {
    let mut lines = vec![
        format!("  - name: {}", flow(&json!(table.name))?),
        format!("    fullLoadFiles: {}", flow(&json!(table.full_load_files))?),
        format!("    key: {}", flow(&json!(table.key))?),
        "    columns:".to_owned(),
    ];
    for column in &table.columns {
        lines.push(format!("      - {}", flow(&json!(column))?));
    }
    Ok(lines)
}
