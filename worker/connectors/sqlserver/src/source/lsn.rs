//! Log sequence numbers as the server's views and procedures spell them.

use tailrace_model::{Error, Position, Result};
use tailrace_sqlserver_log::Lsn;

use crate::tds::{Param, Record};

/// From `binary(10)`.
#[inline]
pub fn from_binary(bytes: &[u8]) -> Option<Position> {
    let mut wide = [0; 16];
    wide[6..].copy_from_slice(<&[u8; 10]>::try_from(bytes).ok()?);
    Some(Position(u128::from_be_bytes(wide)))
}

pub fn to_binary(position: Position) -> Param {
    position.0.to_be_bytes()[6..].into()
}

pub fn binary_in(row: &Record, column: usize) -> Result<Position> {
    row.bytes(column).and_then(from_binary).ok_or_else(|| Error::internal("a log position is malformed"))
}

/// From `numeric(25,0)`.
pub fn numeric_in(row: &Record, column: usize) -> Result<Position> {
    let number: u128 = row.int(column)?;
    Ok(Position(
        (number / 10_u128.pow(15)) << 48 | (number / 100_000 % 10_u128.pow(10)) << 16 | (number % 100_000),
    ))
}

pub fn show(position: Position) -> String {
    Lsn::from(position).to_string()
}

/// Within a transaction, selects the log's present end. A savepoint is the only way to write a log
/// record without changing data, and the maximum that CDC reports trails the log. The read makes the
/// database part of the transaction.
pub const MARK: &str = "IF EXISTS (SELECT 1 FROM sys.tables) SAVE TRANSACTION mark;
    SELECT database_transaction_most_recent_savepoint_lsn FROM sys.dm_tran_database_transactions
    WHERE transaction_id = CURRENT_TRANSACTION_ID() AND database_id = DB_ID()";

pub fn parse(text: &str) -> Result<Position> {
    text.parse::<Lsn>().map(Into::into)
}
