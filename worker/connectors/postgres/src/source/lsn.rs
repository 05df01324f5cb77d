//! Positions in the write-ahead log.

use std::fmt;

use serde::Deserialize;
use tailrace_model::{Error, Position, Result};

use crate::wire::{Connection, malformed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> Result<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let parsed = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        parsed.map(Self).ok_or_else(|| malformed("log position"))
    }

    /// The end of all that has been logged. The flushed position would miss asynchronous commits.
    pub async fn current(connection: &mut Connection) -> Result<Self> {
        connection.value("SELECT pg_current_wal_insert_lsn()", &[]).await
    }

    /// A position beyond all that has been logged, which even an idle stream reaches: taking a
    /// transaction id leaves a commit record behind it.
    pub async fn mark(connection: &mut Connection) -> Result<Self> {
        let answer = connection.execute("SELECT pg_current_wal_insert_lsn(), pg_current_xact_id()").await?;
        Ok(Self(Self::parse(answer.first().map_or("", String::as_str))?.0 + 1))
    }
}

impl TryFrom<String> for Lsn {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Position> for Lsn {
    fn from(position: Position) -> Self {
        Self(position.0 as u64)
    }
}

impl From<Lsn> for Position {
    fn from(lsn: Lsn) -> Self {
        Self(lsn.0.into())
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}
