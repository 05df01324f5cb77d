//! The transaction log, with the bytes that `fn_dblog` shows.

use std::sync::Arc;

use tailrace_model::Position;

use super::{
    rows,
    storage::{Definition, Id, Row},
    types::Kind,
    value::{TICKS_PER_MINUTE, Val},
};
use crate::backups::{
    block,
    record::{COMPENSATION, Head, REPLICATE, Spot},
};

pub type Lsn = u128;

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

pub enum Body<'a> {
    Begin,
    Change(&'a Change),
    Compensation(&'a Change),
    /// A page's worth of a large value.
    Fragment(&'a Definition, &'a [u8]),
    Savepoint,
    Other,
    End {
        commits: bool,
        begin: Lsn,
        replicated_count: u32,
    },
}

pub struct BackupSet {
    /// One for each stripe.
    pub devices: Vec<String>,
    pub device_type: i64,
    pub range: std::ops::Range<Lsn>,
    pub is_copy_only: bool,
    pub recovery_fork: u8,
}

#[derive(Default)]
pub struct Log {
    pub records: Vec<(Lsn, Vec<u8>)>,
    pub blocks: block::Log,
    /// The oldest record that has not been truncated.
    pub first_online: Lsn,
    /// Where the next log backup begins.
    pub backed_up: Lsn,
    /// `None` once its history has been deleted.
    pub backups: Vec<Option<BackupSet>>,
}

pub fn parts(lsn: Lsn) -> tailrace_sqlserver_log::Lsn {
    Position(lsn).into()
}

impl Log {
    pub fn last(&self) -> Lsn {
        self.records.last().map_or(0, |(lsn, _)| *lsn)
    }

    pub fn since(&self, lsn: Lsn) -> &[(Lsn, Vec<u8>)] {
        &self.records[self.records.partition_point(|(own, _)| *own < lsn)..]
    }

    pub fn append(&mut self, transaction: Id, previous: Lsn, body: Body<'_>) -> Lsn {
        let head = Head { transaction: transaction as u32, previous: parts(previous), ..Head::default() };
        let time = || {
            let now =
                local_time().convert(Kind::Offset.into(), Kind::DateTime.into(), true).unwrap_or(Val::Null);
            rows::stored(&now, Kind::DateTime.into()).try_into().unwrap_or_default()
        };
        let record = match body {
            Body::Begin => head.begin("user_transaction", false, time()),
            Body::Change(change) if change.is_replicated => {
                rows::record(Head { flags: REPLICATE, ..head }, change)
            }
            Body::Compensation(change) => {
                let spot = Spot { partition: change.table.partition as u64, ..Spot::default() };
                Head { flags: COMPENSATION, operation: 3, context: 2, ..head }.row(spot, (0, 0), &[&[]])
            }
            Body::Fragment(table, content) => {
                let spot = Spot {
                    partition: table.partition as u64,
                    unit: (table.partition + rows::LARGE_UNIT) as u64,
                    page: 9,
                    ..Spot::default()
                };
                Head { operation: 2, context: 5, ..head }.row(spot, (0, 0), &[content, &[]])
            }
            Body::Savepoint => Head { operation: 0x84, ..head }.bare(),
            Body::Change(_) | Body::Other => Head { operation: 0x8D, ..head }.bare(),
            Body::End { commits, begin, replicated_count } => {
                let flags = if commits && replicated_count > 0 { REPLICATE } else { 0 };
                Head { flags, operation: if commits { 0x81 } else { 0x82 }, ..head }.end(
                    time(),
                    parts(begin),
                    replicated_count,
                )
            }
        };
        let lsn = Position::from(self.blocks.append(record.clone())).0;
        if matches!(body, Body::End { .. }) {
            self.blocks.flush();
        }
        self.records.push((lsn, record));
        lsn
    }

    pub fn replay(&mut self, records: Vec<(tailrace_sqlserver_log::Lsn, Vec<u8>)>) {
        self.records.extend(records.into_iter().map(|(lsn, record)| (Position::from(lsn).0, record)));
        self.blocks.skip_to(parts(self.last()).file + 1);
        self.append(0, 0, Body::Other);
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
