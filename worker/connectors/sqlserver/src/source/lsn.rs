//! Log sequence numbers as the server's views and procedures spell them.

use tailrace_model::{Error, Position, Result};

use crate::tds::{Connection, Param, Record};

/// From `binary(10)`.
pub fn from_binary(bytes: &[u8]) -> Option<Position> {
    (bytes.len() == 10).then(|| Position(bytes.iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte))))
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

pub fn show(Position(lsn): Position) -> String {
    format!("{:08X}:{:08X}:{:04X}", (lsn >> 48) as u32, (lsn >> 16) as u32, lsn as u16)
}

pub fn parse(text: &str) -> Option<Position> {
    from_binary(&hex::decode(text.trim_start_matches("0x").replace(':', "")).ok()?)
}

/// Within a transaction, selects the log's present end. A savepoint is the only way to write a log
/// record without changing data, and the maximum that CDC reports trails the log.
pub const MARK: &str = "SAVE TRANSACTION mark;
    SELECT database_transaction_most_recent_savepoint_lsn FROM sys.dm_tran_database_transactions
    WHERE transaction_id = CURRENT_TRANSACTION_ID() AND database_id = DB_ID()";

/// A position after every commit so far, and which is no commit's.
pub async fn mark(connection: &mut Connection) -> Result<Position> {
    numeric_in(&connection.one(format!("BEGIN TRANSACTION; {MARK}; COMMIT TRANSACTION")).await?, 0)
}
