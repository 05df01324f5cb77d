//! Logged changes to the catalog, which can be made and taken back.

use std::sync::Arc;

use foldhash::HashMap;
use tailrace_model::{Result, TransactionId};

use super::{
    Catalog,
    rows::{Key, SystemTable},
};
use crate::{
    Lsn,
    bytes::Fields,
    data::RowKind,
    log::{LogReader, Patch, Record, RowChange, context, operation},
};

#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub(super) table: SystemTable,
    record: Record<'a>,
}

/// A key, and the row that it is to have.
pub(super) type Outcome = (Key, Option<Arc<[u8]>>);

impl<'a> Edit<'a> {
    /// `None` unless the record changes a row of the catalog. Compensation records do not count.
    #[inline]
    pub fn of(record: Record<'a>) -> Option<Self> {
        let table = SystemTable::of_partition(record.partition().filter(|_| record.is_row_change())?)?;
        let is_on_rows = matches!(record.context(), context::CLUSTERED | context::MARK_AS_GHOST);
        (is_on_rows && record.undoes_to().is_none()).then_some(Self { table, record })
    }

    /// `None` if it concerns a row that we do not keep.
    pub(super) fn outcome(self, catalog: &Catalog, is_reversed: bool) -> Option<Outcome> {
        let whole = |row: &[u8], is_there: bool| {
            let is_wanted = RowKind::of(row)?.is_live() && self.table.is_wanted(row);
            Some((Key::of_row(self.table, row).filter(|_| is_wanted)?, is_there.then(|| row.into())))
        };
        match self.record.row_change()? {
            RowChange::Insert(mut elements) => whole(elements.next()?, !is_reversed),
            RowChange::Delete(row) => whole(row, is_reversed),
            RowChange::Modify { key, patches } => {
                let key = Key::of_index_record(self.table, key)?;
                let mut row = catalog.get(key)?.to_vec();
                match is_reversed {
                    true => {
                        patches.into_iter().rev().try_for_each(|patch| patch.reversed().apply(&mut row))?
                    }
                    false => patches.into_iter().try_for_each(|patch| patch.apply(&mut row))?,
                }
                Some((key, Some(row.into())))
            }
        }
    }

    /// Whether it takes away an allocation unit's map of pages, as a truncate does. Our copy of that
    /// field is stale, since another kind of record sets it, so this goes by the record's own bytes.
    pub(super) fn frees_pages(self) -> bool {
        const FILE_OF_MAP_AT: usize = 43;
        let clears = |patch: &Patch<'_>| {
            let at = FILE_OF_MAP_AT.wrapping_sub(patch.offset);
            patch.new.u8_at(at) == Some(0) && patch.old.u8_at(at).is_some_and(|file| file != 0)
        };
        self.table == SystemTable::Units
            && matches!(self.record.row_change(), Some(RowChange::Modify { patches, .. }) if patches.iter().any(clears))
    }
}

/// The edits in a stretch of log that were not rolled back, and the transactions open at its end.
#[derive(Default)]
pub struct Edits {
    committed: Vec<(Lsn, Vec<u8>)>,
    open: HashMap<TransactionId, Open>,
}

struct Open {
    first: Lsn,
    is_system: bool,
    edits: Vec<(Lsn, Vec<u8>)>,
}

impl Edits {
    /// Logs are added oldest first. Only records before `end` count.
    pub fn add(&mut self, log: &LogReader, end: Lsn) -> Result<()> {
        log.for_each(|lsn, record| {
            let Some(id) = record.transaction().filter(|_| lsn < end) else { return Ok(()) };
            let is_system = record.operation() == operation::BEGIN_XACT && record.is_system();
            let open =
                self.open.entry(id).or_insert_with(|| Open { first: lsn, is_system, edits: Vec::new() });
            if let Some(kept) = record.undoes_to() {
                open.edits.truncate(open.edits.partition_point(|(lsn, _)| *lsn <= kept));
            }
            open.edits
                .extend(Edit::of(record).filter(|_| !open.is_system).map(|_| (lsn, record.bytes().to_vec())));
            match record.operation() {
                operation::COMMIT_XACT => {
                    self.committed.extend(self.open.remove(&id).into_iter().flat_map(|open| open.edits))
                }
                operation::ABORT_XACT => drop(self.open.remove(&id)),
                _ => {}
            }
            Ok(())
        })
    }

    /// Each with its first record.
    pub fn open_transactions(&self) -> HashMap<TransactionId, Lsn> {
        self.open.iter().map(|(id, open)| (*id, open.first)).collect()
    }

    /// From the catalog as pages have it at the end, to what was committed by then.
    pub fn take_back_open(&self, catalog: &mut Catalog) {
        take_back(self.open.values().flat_map(|open| &open.edits).collect(), catalog);
    }

    /// From what was committed at the end, to the catalog at the beginning.
    pub fn take_back_committed(&self, catalog: &mut Catalog) {
        take_back(self.committed.iter().collect(), catalog);
    }
}

fn take_back(mut edits: Vec<&(Lsn, Vec<u8>)>, catalog: &mut Catalog) {
    edits.sort_unstable_by_key(|(lsn, _)| std::cmp::Reverse(*lsn));
    for edit in edits.into_iter().filter_map(|(_, bytes)| Edit::of(Record::new(bytes)?)) {
        if let Some((key, row)) = edit.outcome(catalog, true) {
            catalog.set(key, row);
        }
    }
}
