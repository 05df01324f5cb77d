//! `tailrace infer`.

use serde_json::{Value, json};
use tailrace_crds::{Csv, FileTable, IntOrString};
use tailrace_model::Error;

use crate::output::{Failure, Format};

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
    lines.extend(found.notes.iter().map(|note| format!("# {}", note.replace(char::is_control, " "))));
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

/// YAML on one line, which the YAML library does not write.
fn flow(value: &Value) -> Result<String, Error> {
    let joined = |parts: Result<Vec<String>, Error>| parts.map(|parts| parts.join(", "));
    // To kubectl, which reads YAML 1.1, these are booleans.
    let is_boolean =
        |word: &str| ["y", "n", "yes", "no", "on", "off"].contains(&word.to_lowercase().as_str());
    let is_word = |text: &str| {
        text.starts_with(char::is_alphabetic)
            && text.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter))
    };
    Ok(match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(flow).collect())?),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                joined(fields.iter().map(|(name, field)| Ok(format!("{name}: {}", flow(field)?))).collect())?
            )
        }
        Value::String(text) if is_word(text) && !is_boolean(text) => {
            serde_yaml::to_string(text).map_err(Error::internal)?.trim_end().to_owned()
        }
        other => other.to_string(),
    })
}
