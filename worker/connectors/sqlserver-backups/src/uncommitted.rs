//! What transactions that were open at the end of a full backup have left on its pages.
//!
//! The load takes their rows back. If they commit later, the log brings those rows again.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tailrace_model::{Cell, Change, Layout, Operation, Result, Row, TableId, TransactionId};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Describer, Shape},
    changes::{At, Schema, Sink},
    log::operation,
};

use crate::base::Base;

const HELD_BYTES_MAX: usize = 64 << 20;

/// How often each packed row is on the pages more than it was committed; or less, if negative.
pub type Surplus = HashMap<Vec<u8>, i64>;

struct Written {
    lsn: Lsn,
    table: TableId,
    /// Before and after. `None` if it cannot be taken back.
    images: Option<[Option<Vec<u8>>; 2]>,
}

#[derive(Default)]
struct Collector {
    written: HashMap<TransactionId, Vec<Written>>,
    bytes: usize,
}

/// For each table that differs from its committed state: by how much, or `None` if that is unknown.
pub fn find(
    base: &Base,
    describer: &Describer,
    tables: &HashMap<TableId, Arc<Shape>>,
) -> Result<HashMap<TableId, Option<Surplus>>> {
    let (mut tracker, mut collector) = (base.point.tracker(describer.clone()), Collector::default());
    let (open, mut splits, mut torn) = (&base.point.milestone.open, HashSet::default(), HashSet::default());
    base.backup.log(base.point.milestone.first_needed()).for_each(|lsn, record| {
        // Half of a page split shows its rows twice.
        if let Some(id) = record.transaction().filter(|id| open.contains_key(id)) {
            splits.extend((record.operation() == operation::BEGIN_XACT && record.is_system()).then_some(id));
            torn.extend(
                record
                    .page_change()
                    .filter(|_| splits.contains(&id) && record.is_row_change())
                    .map(|change| change.unit),
            );
        }
        tracker.feed(lsn, record, None, &mut collector)
    })?;
    let mut found = HashMap::<_, Option<Surplus>>::default();
    for Written { table, images, .. } in collector.written.into_values().flatten() {
        match (found.entry(table).or_insert_with(|| Some(Surplus::default())), images) {
            (Some(surplus), Some(images)) => {
                for (row, step) in
                    images.into_iter().zip([-1, 1]).filter_map(|(row, step)| Some((row?, step)))
                {
                    *surplus.entry(row).or_default() += step;
                }
            }
            (unknown, _) => *unknown = None,
        }
    }
    let altered = open.keys().flat_map(|id| tracker.schema.effects(*id, true, false));
    found.extend(altered.map(|(shape, _)| (shape.table().id.clone(), None)).collect::<Vec<_>>());
    for (id, committed) in tables {
        let units =
            |shape: &Shape| shape.partitions.iter().map(|partition| partition.unit).collect::<Vec<_>>();
        let now = crate::source::object_of(id).and_then(|object| tracker.schema.shape(object));
        if now.as_deref().map(units) != Some(units(committed))
            || units(committed).iter().flatten().any(|unit| torn.contains(unit))
        {
            found.insert(id.clone(), None);
        }
    }
    Ok(found)
}

impl Collector {
    fn add(&mut self, at: At, layout: &Layout, images: Option<[Option<Vec<u8>>; 2]>) {
        let (written, table) = (self.written.entry(at.id).or_default(), layout.table.id.clone());
        self.bytes += images.iter().flatten().flatten().map(Vec::len).sum::<usize>() + size_of::<Written>();
        let images = images.filter(|_| self.bytes <= HELD_BYTES_MAX);
        // A table's first unknown change says all, unless it is rolled back, and then so are the later ones.
        let is_said = images.is_none()
            && written.iter().rev().take(16).any(|last| last.images.is_none() && last.table == table);
        written.extend((!is_said).then_some(Written { lsn: at.lsn, table, images }));
    }
}

impl Sink for Collector {
    fn wants(&mut self, _: &Arc<Shape>, _: Lsn, _: bool) -> bool {
        true
    }

    fn change(&mut self, at: At, change: Change<'_>) {
        let images = [change.before, change.after];
        let is_whole = images.iter().flatten().all(|row| row.cells().all(|cell| cell != Cell::Unchanged));
        let is_row = !matches!(change.operation, Operation::Define | Operation::Truncate);
        self.add(
            at,
            change.layout,
            (is_row && is_whole).then(|| images.map(|row| Some(row?.as_bytes().into()))),
        );
    }

    fn partial_update(&mut self, at: At, layout: &Arc<Layout>, _: Row<'_>) {
        self.add(at, layout, None);
    }

    fn unknown_partition(&mut self, _: At, _: u64) -> Result<()> {
        Ok(())
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        self.written
            .entry(id)
            .and_modify(|written| written.truncate(written.partition_point(|change| change.lsn <= kept)));
    }

    /// None of these transactions ends within the backup.
    fn commit(&mut self, _: At, _: Option<i64>) {}

    fn abort(&mut self, _: TransactionId) {}
}
