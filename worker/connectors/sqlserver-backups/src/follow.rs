//! Reads the chain of log backups from a point.

use std::sync::Arc;

use tailrace_model::{Change, Layout, Result, Row, TransactionId};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Describer, History, Shape},
    changes::{At, Sink, Tracker},
    data::Image,
    files::{Backup, BackupKind},
};

use crate::{base::Point, shelf::Shelf};

pub struct Follower {
    tracker: Tracker<History>,
    /// Every record before this has been read.
    pub lsn: Lsn,
    start: Arc<Point>,
}

impl Follower {
    pub fn new(start: Arc<Point>, describer: Describer) -> Self {
        Self { tracker: start.tracker(describer), lsn: start.milestone.first_needed(), start }
    }

    /// Reads one more backup, and calls `pass_on` after each record. Returns whether there was one.
    pub fn step<S: Sink>(
        &mut self,
        shelf: &Shelf,
        sink: &mut S,
        mut pass_on: impl FnMut(&mut S) -> Result<()>,
    ) -> Result<bool> {
        let own = self.start.full.as_ref().filter(|_| self.lsn < self.start.lsn());
        let Some(backup) = own.map_or_else(|| shelf.next(self.lsn), |full| Ok(Some(full)))? else {
            return Ok(false);
        };
        note_minimal_logging(&mut self.tracker, backup)?;
        backup.log(self.lsn).for_each(|lsn, record| {
            self.tracker.feed(lsn, record, None, sink)?;
            pass_on(sink)
        })?;
        self.lsn = backup.header.last;
        Ok(true)
    }

    /// `None` until it has got back to its start.
    pub fn point(&self) -> Option<Point> {
        let point = || Point {
            milestone: self.tracker.milestone(self.lsn),
            catalog: self.tracker.schema.committed(),
            full: None,
        };
        (self.lsn >= self.start.lsn()).then(point)
    }
}

/// A log backup holds pages only of what was written without being logged.
pub fn note_minimal_logging(tracker: &mut Tracker<History>, backup: &Backup) -> Result<()> {
    let pages = if backup.header.kind == BackupKind::Log { backup.pages.clone() } else { Vec::new() };
    tracker.minimally_logged = Image::index(pages)?.units().collect();
    Ok(())
}

/// A sink that decodes no row. It shows each table's changes and each commit to a function.
pub struct Glance<T, C> {
    pub table: T,
    pub commit: C,
}

pub fn blind() -> impl Sink {
    Glance { table: |_: &Arc<Shape>, _, _| {}, commit: |_, _| {} }
}

impl<T: FnMut(&Arc<Shape>, Lsn, bool), C: FnMut(Lsn, Option<i64>)> Sink for Glance<T, C> {
    #[inline]
    fn wants(&mut self, shape: &Arc<Shape>, lsn: Lsn, is_row: bool) -> bool {
        (self.table)(shape, lsn, is_row);
        false
    }

    fn change(&mut self, _: At, _: Change<'_>) {}

    fn partial_update(&mut self, _: At, _: &Arc<Layout>, _: Row<'_>) {}

    /// Capture reports it, once all before it is applied.
    fn unknown_partition(&mut self, _: At, _: u64) -> Result<()> {
        Ok(())
    }

    fn undo(&mut self, _: TransactionId, _: Lsn) {}

    #[inline]
    fn commit(&mut self, at: At, local_ticks: Option<i64>) {
        (self.commit)(at.lsn, local_ticks);
    }

    fn abort(&mut self, _: TransactionId) {}
}
