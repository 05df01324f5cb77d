//! Spells names and lists in T-SQL.

use std::fmt::Display;

use aws_lc_rs::digest::{SHA256, digest};

pub fn quote(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

/// Only for statements that users are shown: ours carry text as parameters.
pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

pub fn join(parts: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(parts: impl IntoIterator<Item = impl Display>) -> String {
    join(parts, ", ")
}

/// Stands for a text of any length in a key or a name, whatever the collation.
pub fn hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}
