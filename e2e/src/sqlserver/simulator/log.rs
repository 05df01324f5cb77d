//! The transaction log, as a list of what happened.

use std::sync::Arc;

use super::{
    storage::{Definition, Id, Row},
    value::{TICKS_PER_MINUTE, Val},
};

pub type Lsn = u128;

const FIRST_LSN: Lsn = 0x2A << 48 | 0x10 << 16;
/// The server's clock is not on UTC, so that a reader which assumes so is caught.
const ZONE_MINUTES: i16 = -300;

#[derive(Clone)]
pub struct Change {
    pub table: Arc<Definition>,
    pub before: Option<Row>,
    pub after: Option<Row>,
    pub sequence: usize,
    pub is_replicated: bool,
}

pub enum Body {
    Begin,
    Change(Change),
    Compensation(Change),
    Savepoint,
    Other,
    End { commits: bool, begin: Lsn, replicated_count: u32, time: Val },
}

pub struct Entry {
    pub lsn: Lsn,
    pub transaction: Id,
    pub previous: Lsn,
    pub body: Body,
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
}

impl Log {
    pub fn last(&self) -> Lsn {
        self.entries.last().map_or(FIRST_LSN, |entry| entry.lsn)
    }

    /// A commit ends its block.
    pub fn next(&self) -> Lsn {
        let is_block_over = self
            .entries
            .last()
            .is_some_and(|entry| matches!(entry.body, Body::End { .. }) || entry.lsn as u16 >= 200);
        if is_block_over { ((self.last() >> 16) + 8) << 16 | 1 } else { self.last() + 1 }
    }

    pub fn append(&mut self, transaction: Id, previous: Lsn, body: Body) -> Lsn {
        let lsn = self.next();
        self.entries.push(Entry { lsn, transaction, previous, body });
        lsn
    }
}

pub fn local_time() -> Val {
    match Val::now() {
        Val::Moment(ticks, _) => {
            Val::Moment(ticks + i64::from(ZONE_MINUTES) * TICKS_PER_MINUTE, ZONE_MINUTES)
        }
        other => other,
    }
}

pub fn binary(lsn: Lsn) -> Val {
    lsn.to_be_bytes()[6..].into()
}

pub fn from_binary(bytes: &[u8]) -> Lsn {
    bytes.iter().fold(0, |lsn, byte| lsn << 8 | Lsn::from(*byte))
}

pub fn numeric(lsn: Lsn) -> Val {
    Val::Number(
        ((lsn >> 48) * 10_u128.pow(15) + Lsn::from((lsn >> 16) as u32) * 100_000 + Lsn::from(lsn as u16))
            as i128,
        0,
    )
}
