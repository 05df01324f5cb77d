//! Stands between the decoder and its outbox, for what only a reader with a connection can do.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use tailrace_model::{Change, Layout, Operation, Result, Row, TableId, TransactionId};
use tailrace_sqlserver_log::{
    Lsn, Unreadable,
    catalog::Shape as Decoded,
    changes::{At, Outbox, Sink, stop},
};

use super::partitions::Mapped;
use crate::source::shape::Shape;

/// The decoder's code for a write to a large value that it cannot follow.
const OFF_ROW: &str = "off-row-value";

pub struct LiveSink {
    pub outbox: Outbox,
    /// By the serial of the decoder's layout, and by that of the one which goes out.
    pub shapes: HashMap<u64, Arc<Shape>>,
    /// For each transaction, the tables with large values that it wrote or that it left to be looked up.
    large: HashMap<TransactionId, BTreeMap<TableId, Large>>,
}

#[derive(Default)]
struct Large {
    unfollowed: Option<Arc<Layout>>,
    has_row: bool,
}

impl LiveSink {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, shapes: HashMap::default(), large: HashMap::default() }
    }

    pub fn learn(&mut self, table: &Mapped) {
        self.shapes.extend(
            [&table.decoded.layout, &table.shape.layout].map(|layout| (layout.serial, table.shape.clone())),
        );
    }

    /// The transaction has written a large value of this table in a way that cannot be followed.
    pub fn unfollowed(&mut self, id: TransactionId, layout: &Arc<Layout>) {
        self.large.entry(id).or_default().entry(layout.table.id.clone()).or_default().unfollowed =
            Some(layout.clone());
    }
}

impl Sink for LiveSink {
    #[inline]
    fn wants(&mut self, shape: &Arc<Decoded>, lsn: Lsn, is_row: bool) -> bool {
        self.outbox.wants(shape, lsn, is_row)
    }

    #[inline]
    fn change(&mut self, at: At, change: Change<'_>) {
        let layout = change.layout;
        match (&layout.fault, self.shapes.get(&layout.serial)) {
            (Some(fault), _) if fault.code == OFF_ROW && !layout.table.key.is_empty() => {
                self.unfollowed(at.id, layout)
            }
            (None, Some(shape)) => {
                if shape.has_large_values && change.operation != Operation::Define {
                    self.large
                        .entry(at.id)
                        .or_default()
                        .entry(layout.table.id.clone())
                        .or_default()
                        .has_row = true;
                }
                self.outbox.change(at, Change { layout: &shape.layout, ..change });
            }
            _ => self.outbox.change(at, change),
        }
    }

    fn looks_up(&self, _: &Decoded) -> bool {
        true
    }

    fn partial_update(&mut self, at: At, layout: &Arc<Layout>, known: Row<'_>) {
        self.outbox.partial_update(at, layout, known);
    }

    fn unknown_partition(&mut self, at: At, partition: u64) -> Result<()> {
        self.outbox.unknown_partition(at, partition)
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        // The write may be among those undone, and the decoder reports again what is left unclaimed.
        self.large.entry(id).and_modify(|tables| tables.values_mut().for_each(|table| table.has_row = true));
        self.outbox.undo(id, kept);
    }

    /// A large value that changed while no row did belongs to a row that cannot be named.
    #[inline]
    fn commit(&mut self, at: At, local_ticks: Option<i64>) {
        let tables = self.large.remove(&at.id).into_iter().flat_map(BTreeMap::into_values);
        for layout in tables.filter(|table| !table.has_row).filter_map(|table| table.unfollowed) {
            let cause = Unreadable::new(
                OFF_ROW,
                "a large value was changed in place",
                "reload the table, and use capture.changeTables",
            );
            stop(&mut self.outbox, at, &layout, cause.problem(&layout.table.name));
        }
        self.outbox.commit(at, local_ticks);
    }

    fn abort(&mut self, id: TransactionId) {
        self.large.remove(&id);
        self.outbox.abort(id);
    }
}
