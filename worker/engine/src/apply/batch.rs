//! A batch of changes on its way to the target.

use std::{ops::Range, time::SystemTime};

use tailrace_model::{Changes, Ddl, Operation, TableId};

use crate::state::{Standpoint, Update};

/// Whole transactions, or one piece of a transaction that is too large for a batch.
pub(crate) struct Batch {
    pub changes: Changes,
    /// One for each [`tailrace_model::Operation::Define`] in `changes`, in order.
    pub alterations: Vec<Alteration>,
    pub origin: Origin,
    /// When its first change was read.
    pub read_at: SystemTime,
}

#[derive(Default)]
pub(crate) struct Alteration {
    pub ddl: Vec<Ddl>,
    pub updates: Vec<Update>,
    /// Where the table stands just before it, should the target refuse it.
    pub at: Option<Standpoint>,
}

pub(crate) enum Origin {
    /// The stream, which moves the checkpoint. `joining` are the tables that take its changes but
    /// still have a position of their own.
    Stream { joining: Vec<(TableId, Standpoint)> },
    /// The stream's changes for these tables, which run ahead of the checkpoint.
    Lane(Vec<TableId>),
    /// The cached changes of a table that has been loaded.
    Cache(TableId),
    /// Rows read again from the source, to put in place of whatever the target has under their keys.
    /// With it, how many of each table's skipped rows that makes good.
    Repair(Vec<(TableId, u64)>),
}

impl Batch {
    pub fn all(&self) -> Range<usize> {
        0..self.changes.transactions().len()
    }

    /// The alteration of the first [`Operation::Define`] at or after this change, and those that follow.
    pub fn alterations_from(&self, change: usize) -> impl Iterator<Item = &Alteration> {
        let earlier = self.changes.range(0..if self.alterations.is_empty() { 0 } else { change });
        self.alterations.iter().skip(earlier.filter(|change| change.operation == Operation::Define).count())
    }

    /// The indexes of the changes of these transactions.
    pub fn changes_of(&self, transactions: Range<usize>) -> Range<usize> {
        match &self.changes.transactions()[transactions] {
            [] => 0..0,
            [first, .., last] | [first @ last] => first.changes.start..last.changes.end,
        }
    }
}
