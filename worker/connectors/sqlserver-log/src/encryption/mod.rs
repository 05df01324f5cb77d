//! Always Encrypted: master keys unwrap column keys, and those open cells.
//!
//! A wrapped key is signed and a cell has a tag, so a key is found by trying it, and a wrong one can
//! never give a value.

mod cells;
mod master_keys;

pub use cells::ColumnKey;
pub use master_keys::{MasterKeys, is_wrapped_key};
use tailrace_model::{Problem, TableName};

/// What a task says while it decrypts a table.
pub fn plaintext_warning(table: &TableName) -> Problem {
    Problem::new(
        "target-holds-plaintext",
        format!("the target will hold the Always Encrypted columns of table {table} as plaintext"),
        "protect the target as you do the keys, or remove alwaysEncrypted to replicate the ciphertext",
    )
}
