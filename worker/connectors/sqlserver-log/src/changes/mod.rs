//! From records to transactions of changes.

mod fragments;
mod outbox;
mod rows;
mod tracker;

use std::sync::Arc;

pub use outbox::Outbox;
use tailrace_model::{Change, Layout, Operation, Problem, Result, Row, Stamp, TransactionId};
pub use tracker::{Milestone, Tracker};

use crate::{Lsn, Unreadable, catalog::Shape, data::UnitId, log::Record};

/// Knows the tables' shapes as of the record that is being read.
pub trait Schema {
    fn partition(&mut self, id: u64) -> Owner;

    /// The table whose rows or large values are in this allocation unit.
    fn unit(&mut self, unit: UnitId) -> Option<Arc<Shape>>;

    /// Takes the record if it changes the catalog, and says whether it did.
    fn edit(&mut self, id: TransactionId, lsn: Lsn, record: Record<'_>) -> bool;

    /// Takes back the transaction's edits after `kept`.
    fn undo(&mut self, id: TransactionId, kept: Lsn);

    /// What a transaction's edits have come to since the last call: before it changes a row, and when
    /// it `ends` in a commit. `is_truncate` says that it is one TRUNCATE TABLE statement.
    fn effects(&mut self, id: TransactionId, ends: bool, is_truncate: bool) -> Vec<(Arc<Shape>, Effect)>;
}

#[derive(Clone)]
pub enum Owner {
    /// With the partition's index in it.
    Table(Arc<Shape>, usize),
    /// An index, a system table, or the copy that a rebuild is filling.
    Other,
    Unknown,
}

pub enum Effect {
    Truncate(Lsn),
    Define,
    Stop(Unreadable),
}

/// A record of a transaction.
#[derive(Clone, Copy)]
pub struct At {
    pub id: TransactionId,
    /// The transaction's first record.
    pub first: Lsn,
    pub lsn: Lsn,
}

/// Takes what transactions do, in the order of the log.
pub trait Sink {
    /// Asked before each change. No row is decoded for a table that is not wanted.
    fn wants(&mut self, shape: &Arc<Shape>, lsn: Lsn, is_row: bool) -> bool;

    /// A table that cannot be read from here on gets a [`Operation::Define`] whose layout has the fault.
    fn change(&mut self, at: At, change: Change<'_>);

    /// Whether it finds a large value by itself if the log cannot rebuild it. Such a cell is then unchanged.
    fn looks_up(&self, _shape: &Shape) -> bool {
        false
    }

    /// An update of which the log has only some bytes. `known` has the cells of its clustered key.
    fn partial_update(&mut self, at: At, layout: &Arc<Layout>, known: Row<'_>);

    /// A row changed in a partition that the schema does not know.
    fn unknown_partition(&mut self, at: At, partition: u64) -> Result<()>;

    /// The transaction's changes after `kept` were rolled back.
    fn undo(&mut self, id: TransactionId, kept: Lsn);

    /// `local_ticks` is the server's clock, in ticks since 1970.
    fn commit(&mut self, at: At, local_ticks: Option<i64>);

    fn abort(&mut self, id: TransactionId);
}

/// A change with no row.
pub fn bare(layout: &Arc<Layout>, operation: Operation) -> Change<'_> {
    Change { layout, operation, before: None, after: None, stamp: Stamp::default() }
}

pub fn stop(sink: &mut impl Sink, at: At, layout: &Layout, problem: Problem) {
    sink.change(at, bare(&Layout::faulted(layout.table.clone(), problem), Operation::Define));
}
