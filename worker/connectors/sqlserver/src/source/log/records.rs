//! Reads log records through the server, with `fn_dblog` and `fn_dump_dblog`.

use tailrace_model::{Error, Result};
use tailrace_sqlserver_log::{
    Lsn,
    log::{Record as LogRecord, operation},
};

use super::pump::Pump;
use crate::tds::{Connection, Record, Statement};

/// The functions cut a record at 8,000 bytes, so a longer one also comes with its length and its two row images.
pub const COLUMNS: &str = "[Current LSN], [Log Record], CASE WHEN [Log Record Length] > 8000
    THEN CAST(CAST([Log Record Length] AS binary(2)) AS varbinary(max))
        + COALESCE([RowLog Contents 0], 0x) + COALESCE([RowLog Contents 1], 0x) END";

/// The part of the log that is online.
#[derive(Clone, Copy)]
pub struct Extent {
    pub first: Lsn,
    /// What comes from here on may not be on disk, and a crash would give its LSNs to other records.
    pub end: Lsn,
}

impl Extent {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let row = connection.one("SELECT log_min_lsn, log_end_lsn FROM sys.dm_db_log_stats(DB_ID())").await?;
        Ok(Self { first: row.name(0)?.parse()?, end: row.name(1)?.parse()? })
    }
}

/// A record that exists, in the block of the position `next`. The functions take no other start.
pub fn anchor(next: Lsn) -> Lsn {
    Lsn { slot: next.slot.saturating_sub(1).max(1), ..next }
}

pub fn argument(lsn: Lsn) -> String {
    format!("0x{lsn}")
}

pub fn lsn_of(row: &Record) -> Result<Lsn> {
    row.text(0).unwrap_or_default().parse()
}

/// The first record of the transaction that this COMMIT record ends.
pub fn begin_of(commit: &[u8]) -> Lsn {
    let field =
        |at, length| commit.iter().skip(at).take(length).rfold(0, |sum, byte| sum << 8 | u32::from(*byte));
    Lsn { file: field(32, 4), block: field(36, 4), slot: field(40, 2) as u16 }
}

/// Feeds a row of [`COLUMNS`].
#[inline]
pub async fn feed(pump: &mut Pump, lsn: Lsn, row: &Record) -> Result<()> {
    let bytes =
        row.bytes(1).ok_or_else(|| Error::internal(format!("the log record at {lsn} has no bytes")))?;
    match row.bytes(2).map(|rest| restore(bytes, rest)) {
        None => pump.feed(lsn, bytes, true).await,
        Some(Some(whole)) => pump.feed(lsn, &whole, true).await,
        Some(None) => pump.feed(lsn, bytes, false).await,
    }
}

/// Puts the first two elements back into a record that was cut. Nothing reads those after them.
fn restore(cut: &[u8], rest: &[u8]) -> Option<Vec<u8>> {
    let (length, mut elements) = rest.split_first_chunk()?;
    let mut whole = cut.to_vec();
    whole.resize(u16::from_be_bytes(*length).into(), 0);
    let record = LogRecord::new(&whole).filter(|record| record.operation() != operation::MODIFY_COLUMNS)?;
    let place = |element: &[u8]| Some((whole.element_offset(element.first()?)?, element.len()));
    for (start, length) in record.elements()?.take(2).filter_map(place).collect::<Vec<_>>() {
        whole[start..start + length].copy_from_slice(elements.split_off(..length)?);
    }
    Some(whole)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Online {
    Read,
    /// The server began later than it was asked to, as it silently does once the log is truncated.
    Truncated,
    /// A replicated record lies at or after the end.
    Withheld,
}

pub async fn read_online(connection: &mut Connection, extent: Extent, pump: &mut Pump) -> Result<Online> {
    let (from, start) = (pump.next, anchor(pump.next));
    // An end that does not exist would kill the connection.
    let sql = format!("SELECT {COLUMNS} FROM sys.fn_dblog(@P1, NULL)");
    let mut reply = connection.stream(Statement::with(sql, [&*argument(start)])).await?;
    let mut row = reply.next().await?;
    let is_truncated = row.as_ref().map(lsn_of).transpose()? != Some(start);
    let (mut outcome, mut is_refreshed) =
        (if is_truncated { Online::Truncated } else { Online::Read }, false);
    while let Some(current) = row {
        match lsn_of(&current)? {
            lsn if is_truncated || lsn < from => {}
            lsn if lsn < extent.end => {
                if !std::mem::replace(&mut is_refreshed, true) {
                    pump.refresh().await?;
                }
                feed(pump, lsn, &current).await?
            }
            _ if current.bytes(1).and_then(LogRecord::new).is_some_and(LogRecord::is_replicated) => {
                outcome = Online::Withheld
            }
            _ => {}
        }
        row = reply.next().await?;
    }
    pump.reach(pump.next, false).await?;
    Ok(outcome)
}
