//! Turns what transactions do into the engine's events.
//!
//! A small transaction waits here, and goes out among others once it commits. A large one goes to the
//! sorter in pieces, which may spill it, and only the places of its changes stay here.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use jiff::tz::TimeZone;
use tailrace_model::{
    Change, Changes, Commit, Error, Event, Layout, Result, Row, TableId, TransactionId, queue::Weight,
};

use super::{At, Sink, stop};
use crate::{Lsn, Unreadable, catalog::Shape};

const EVENT_BYTES: usize = 128 << 10;
/// Past this, every transaction's changes go to the sorter as they come.
const HELD_BYTES_MAX: usize = 4 << 20;
const SPARES_MAX: usize = 64;

pub struct Outbox {
    /// Transactions that commit by this point are left out.
    from: Lsn,
    /// Those that are wanted, each with the point up to which its changes of definition are not.
    tables: HashMap<TableId, Lsn>,
    zone: TimeZone,
    open: HashMap<TransactionId, Held>,
    firsts: BTreeSet<Lsn>,
    held_bytes: usize,
    spares: Vec<Held>,
    committed: Changes,
    events: Vec<Event>,
    /// The last layout that was asked about, and its entry in `tables`.
    recent: Option<(u64, Option<Lsn>)>,
}

#[derive(Default)]
struct Held {
    first: Lsn,
    /// Those not yet sent.
    changes: Changes,
    /// How many the sorter has, if it has had any, and whether a rollback has lowered that.
    sent: Option<(usize, bool)>,
    places: Places,
}

/// The LSN of each change, in two bytes.
#[derive(Default)]
struct Places {
    /// Each block, with the count of changes before it.
    blocks: Vec<((u32, u32), usize)>,
    slots: Vec<u16>,
}

impl Places {
    #[inline]
    fn push(&mut self, lsn: Lsn) {
        if self.blocks.last().is_none_or(|(block, _)| *block != (lsn.file, lsn.block)) {
            self.blocks.push(((lsn.file, lsn.block), self.slots.len()));
        }
        self.slots.push(lsn.slot);
    }

    /// Returns how many are left.
    fn keep(&mut self, kept: Lsn) -> usize {
        while let Some(((file, block), before)) = self.blocks.last().copied()
            && self.slots.pop_if(|slot| Lsn { file, block, slot: *slot } > kept).is_some()
        {
            self.blocks.pop_if(|_| self.slots.len() == before);
        }
        self.slots.len()
    }
}

impl Outbox {
    /// `zone` is that of the server's clock.
    pub fn new(from: Lsn, tables: HashMap<TableId, Lsn>, zone: TimeZone) -> Self {
        let (open, firsts, spares, committed, events) = Default::default();
        Self { from, tables, zone, open, firsts, held_bytes: 0, spares, committed, events, recent: None }
    }

    /// The events that are full. They are to be sent before many more records are read.
    #[inline]
    pub fn ready(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }

    /// Makes all that has committed ready, and reports that the log has been read up to `end`.
    pub fn flush(&mut self, end: Option<Lsn>, has_more: bool) {
        if let Some(end) = end.filter(|end| *end > self.from) {
            self.committed.commit(self.commit_at(end, None));
        }
        self.send_committed(has_more);
    }

    /// Whether the transaction has changes that still count.
    pub fn has_changes(&self, id: TransactionId) -> bool {
        self.open.get(&id).is_some_and(|held| !held.places.slots.is_empty())
    }

    fn send_committed(&mut self, has_more: bool) {
        if !self.committed.is_empty() {
            self.committed.backlog = has_more;
            let fresh = Changes::with_capacity(if has_more { EVENT_BYTES } else { 0 });
            self.events.push(Event::Committed(std::mem::replace(&mut self.committed, fresh)));
        }
    }

    /// With the restart position that the open transactions allow.
    #[inline]
    pub fn commit_at(&self, end: Lsn, time_micros: Option<i64>) -> Commit {
        let restart = self.firsts.first().map_or(end, |oldest| end.min(*oldest).max(self.from));
        Commit { position: end.into(), time_micros, restart: restart.into() }
    }

    fn send_open(&mut self, id: TransactionId) {
        // The sorter holds back the restart position of whatever follows.
        self.send_committed(true);
        let Some(held) = self.open.get_mut(&id) else { return };
        let (sent, is_lowered) = held.sent.unwrap_or_default();
        self.events.extend(is_lowered.then_some(Event::RollbackTo { id, kept: sent }));
        let changes = std::mem::take(&mut held.changes);
        (self.held_bytes, held.sent) =
            (self.held_bytes - changes.weight(), Some((sent + changes.len(), false)));
        self.events.push(Event::Open { id, restart: held.first.max(self.from).into(), changes });
    }

    fn close(&mut self, id: TransactionId) -> Option<Held> {
        let held = self.open.remove(&id)?;
        self.firsts.remove(&held.first);
        self.held_bytes -= held.changes.weight();
        Some(held)
    }

    fn recycle(&mut self, mut held: Held) {
        if held.sent.is_none()
            && held.changes.layouts_mut().len() < SPARES_MAX
            && self.spares.len() < SPARES_MAX
        {
            held.changes.truncate(0);
            held.places.blocks.clear();
            held.places.slots.clear();
            self.spares.push(held);
        }
    }

    #[inline]
    fn utc_micros(&self, local_ticks: i64) -> Option<i64> {
        let local = TimeZone::UTC.to_datetime(jiff::Timestamp::from_microsecond(local_ticks / 10).ok()?);
        Some(self.zone.to_timestamp(local).ok()?.as_microsecond())
    }
}

impl Sink for Outbox {
    #[inline]
    fn wants(&mut self, shape: &Arc<Shape>, lsn: Lsn, is_row: bool) -> bool {
        self.recent.take_if(|(serial, _)| *serial != shape.layout.serial);
        let find = || (shape.layout.serial, self.tables.get(&shape.table().id).copied());
        self.recent.get_or_insert_with(find).1.is_some_and(|defined| is_row || lsn > defined)
    }

    #[inline]
    fn change(&mut self, at: At, change: Change<'_>) {
        let held = self.open.entry(at.id).or_insert_with(|| {
            self.firsts.insert(at.first);
            Held { first: at.first, ..self.spares.pop().unwrap_or_default() }
        });
        let weight = held.changes.weight();
        held.changes.push(change);
        held.places.push(at.lsn);
        self.held_bytes += held.changes.weight() - weight;
        if held.changes.weight() >= EVENT_BYTES || self.held_bytes > HELD_BYTES_MAX {
            self.send_open(at.id);
        }
    }

    fn partial_update(&mut self, at: At, layout: &Arc<Layout>, _: Row<'_>) {
        stop(self, at, layout, Unreadable::partial_update().problem(&layout.table.name));
    }

    fn unknown_partition(&mut self, at: At, partition: u64) -> Result<()> {
        let message = format!(
            "the log record at {} changes the partition {partition}, which the catalog lacks",
            at.lsn
        );
        let remedy = r#"take a full backup, and add {id: <a new id>, tables: ["*"]} to spec.reloads"#;
        Err(Error::setup("unknown-record", message, remedy))
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        let Some(held) = self.open.get_mut(&id) else { return };
        let (left, weight) = (held.places.keep(kept), held.changes.weight());
        held.changes.truncate(left.saturating_sub(held.sent.unwrap_or_default().0));
        held.sent = held.sent.map(|(sent, is_lowered)| (sent.min(left), is_lowered || left < sent));
        self.held_bytes -= weight - held.changes.weight();
    }

    #[inline]
    fn commit(&mut self, at: At, local_ticks: Option<i64>) {
        let end = at.lsn.end();
        if end <= self.from {
            return self.abort(at.id);
        }
        if self.open.get(&at.id).is_some_and(|held| held.sent.is_some()) {
            self.send_open(at.id);
        }
        let Some(held) = self.close(at.id) else { return };
        let commit = self.commit_at(end, local_ticks.and_then(|ticks| self.utc_micros(ticks)));
        if held.sent.is_some() {
            self.events.push(Event::Commit { id: at.id, commit });
        } else if !held.changes.is_empty() {
            self.committed.begin(commit.position);
            held.changes.iter().for_each(|change| self.committed.push(change));
            self.committed.commit(commit);
            if self.committed.weight() >= EVENT_BYTES {
                self.send_committed(true);
            }
        }
        self.recycle(held);
    }

    fn abort(&mut self, id: TransactionId) {
        let Some(held) = self.close(id) else { return };
        self.events.extend(held.sent.map(|_| Event::Rollback { id }));
        self.recycle(held);
    }
}
