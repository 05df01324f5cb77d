//! The names of folders and files.

use tailrace_crds::PartitionBy;
use tailrace_model::{Error, Table, TableName};

use super::change_rows::HEADER;

const NAME_BYTES_MAX: usize = 255;

/// Keeps a name to one folder that no reader hides, takes for a partition, or reads as a pattern.
fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for (at, letter) in name.char_indices() {
        let is_safe = letter.is_alphanumeric() || letter == '-' || (at > 0 && letter == '_');
        match is_safe {
            true => escaped.push(letter),
            false => escaped.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
        }
    }
    escaped
}

pub fn table_folder(table: &TableName) -> String {
    match &table.schema {
        Some(schema) => format!("{}.{}", escape(schema), escape(&table.name)),
        None => escape(&table.name),
    }
}

/// Readers of data pass over names that begin with an underscore.
pub fn task_folder(identity: &str) -> String {
    let readable: String = identity
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' })
        .take(64)
        .collect();
    format!("_tailrace/{readable}-{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()))
}

pub fn partition(by: Option<PartitionBy>, time: jiff::Timestamp) -> String {
    let pattern = match by {
        None => "",
        Some(PartitionBy::Day) => "/date=%F",
        Some(PartitionBy::Hour) => "/date=%F/hour=%H",
    };
    time.strftime(pattern).to_string()
}

pub fn refuse(table: &Table) -> Option<Error> {
    let clash = table
        .columns
        .iter()
        .find(|column| HEADER.iter().any(|(name, _)| column.name.eq_ignore_ascii_case(name)));
    let cause = match clash {
        Some(column) => format!("change files have a column of their own named {}", column.name),
        None if table_folder(&table.name).len() > NAME_BYTES_MAX => {
            "its name is too long for a folder".to_owned()
        }
        None if table.columns.is_empty() => "it has no columns".to_owned(),
        None => return None,
    };
    let message = format!("table {} cannot be written as files: {cause}", table.name);
    Some(Error::setup("unsupported-table", message, "change it at the source, or exclude it in spec.tables"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_gets_one_visible_folder_of_its_own() {
        let folder = |schema: Option<&str>, name: &str| {
            table_folder(&TableName { schema: schema.map(Into::into), name: name.into() })
        };
        assert_eq!(folder(Some("sales"), "order_lines"), "sales.order_lines");
        assert_eq!(folder(None, "sales.x"), "sales%2Ex");
        assert_eq!(folder(Some(".."), "a/b é"), "%2E%2E.a%2Fb%20é");
        assert_eq!(folder(None, "_tailrace"), "%5Ftailrace");
    }
}
