//! Redoes log records on pages, as the server's recovery does.
//!
//! Each record names the last one that changed its page, and most hold the bytes that they replace.
//! A page is followed only while both agree, so a page that is known here is right.

use foldhash::{HashMap, HashSet};
use tailrace_model::Result;

use super::{Image, PageId, PageReader, RowKind, UnitId, page::kind};
use crate::{
    Lsn,
    bytes::Fields,
    log::{PageChange, Record, RowChange, context, operation},
};

/// About 100 MB when they are full.
const PAGES_MAX: usize = 8192;
const SLOTS_MAX: usize = 4096;
const GHOST: u8 = 6 << 1;
const KIND_BITS: u8 = 7 << 1;

#[derive(Clone)]
pub struct Replayed {
    pub unit: UnitId,
    pub lsn: Lsn,
    pub(super) kind: u8,
    /// By slot. An unused one is empty.
    pub records: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Replay {
    pub pages: HashMap<PageId, Replayed>,
    /// Pages whose copy in the image is out of date, and that are lost or hold no rows now.
    pub(super) recycled: HashSet<PageId>,
    /// Units with a page that could not be followed.
    pub(super) lost: HashSet<UnitId>,
    reader: PageReader,
}

/// A row before and after an update.
pub type Images = (Vec<u8>, Vec<u8>);

impl Replay {
    /// Pages that `image` lacks are known from when they are formatted. Returns the rows of an update
    /// to a page that is known.
    pub fn apply(&mut self, image: &Image, lsn: Lsn, record: Record<'_>) -> Result<Option<Images>> {
        use context::*;
        let Some(change) = record.page_change() else { return Ok(None) };
        let formats = record.format().filter(|_| record.operation() == operation::FORMAT_PAGE);
        let is_on_rows = matches!(
            record.context(),
            HEAP | CLUSTERED | TEXT_MIX | TEXT_TREE | SCHEMA_VERSION | MARK_AS_GHOST
        );
        if formats.is_none() && (!is_on_rows || self.recycled.contains(&change.page)) {
            return Ok(None);
        }
        if !self.pages.contains_key(&change.page) && !self.fetch(image, lsn, change, formats.is_some())? {
            return Ok(None);
        }
        if let Some((kind, has_content)) = formats {
            self.format(lsn, change, kind, has_content);
            return Ok(None);
        }
        let page = self.pages.get_mut(&change.page).filter(|page| page.lsn == change.previous);
        let outcome = page.and_then(|page| {
            page.lsn = lsn;
            redo(&mut page.records, change.slot, record)
        });
        if outcome.is_none() {
            self.pages.remove(&change.page);
            self.recycled.insert(change.page);
            self.lost.insert(change.unit);
        }
        Ok(outcome.flatten())
    }

    /// Returns whether the record is to be redone.
    fn fetch(&mut self, image: &Image, lsn: Lsn, change: PageChange, is_formatted: bool) -> Result<bool> {
        if self.pages.len() >= PAGES_MAX {
            self.give_up_largest_unit();
        }
        let Some(page) = self.reader.read(image, change.page)? else { return Ok(true) };
        // An index's deletes have the same context as a table's.
        if page.lsn() >= lsn || is_formatted || !kind::holds_rows(page.kind()) {
            return Ok(page.lsn() < lsn && is_formatted);
        }
        let records: Option<_> =
            (0..page.slot_count()).map(|slot| page.record(slot).map(Vec::from)).collect();
        let replayed = records.map(|records| Replayed {
            unit: page.unit(),
            lsn: page.lsn(),
            kind: page.kind(),
            records,
        });
        self.pages.extend(replayed.map(|page| (change.page, page)));
        Ok(true)
    }

    fn give_up_largest_unit(&mut self) {
        let mut counts = HashMap::<UnitId, usize>::default();
        self.pages.values().for_each(|page| *counts.entry(page.unit).or_default() += 1);
        if let Some((largest, _)) = counts.into_iter().max_by_key(|(unit, count)| (*count, *unit)) {
            self.recycled.extend(self.pages.extract_if(|_, page| page.unit == largest).map(|(id, _)| id));
            self.lost.insert(largest);
        }
    }

    fn format(&mut self, lsn: Lsn, change: PageChange, kind: u8, has_content: bool) {
        self.pages.remove(&change.page);
        self.recycled.insert(change.page);
        if kind::holds_rows(kind) && has_content {
            self.lost.insert(change.unit);
        } else if kind::holds_rows(kind) {
            self.recycled.remove(&change.page);
            self.pages.insert(change.page, Replayed { unit: change.unit, lsn, kind, records: Vec::new() });
        }
    }
}

/// `None` if the record does not fit the page, or its effect is unknown.
fn redo(records: &mut Vec<Vec<u8>>, slot: usize, record: Record<'_>) -> Option<Option<Images>> {
    use operation::*;
    // In a heap a slot is part of its row's address. In an index, slots keep the order of the keys.
    let shifts = matches!(record.context(), context::CLUSTERED);
    let remove = |records: &mut Vec<Vec<u8>>| {
        records.get_mut(slot)?.clear();
        records.drain(slot..slot + usize::from(shifts));
        Some(())
    };
    match record.operation() {
        MODIFY_HEADER | SET_FREE_SPACE | COUNT_DELTA | ROOT_CHANGE | INSYSXACT => {}
        DELETE_SPLIT => records.truncate(slot),
        EXPUNGE_ROWS => {
            (RowKind::of(records.get(slot)?)? == RowKind::Ghost).then_some(())?;
            remove(records)?;
        }
        _ => match record.row_change()? {
            RowChange::Insert(elements) => {
                // The undoing of a delete brings its ghost back to life.
                if record.undoes_to().is_some()
                    && records.get(slot).and_then(|row| RowKind::of(row)) == Some(RowKind::Ghost)
                {
                    remove(records)?;
                }
                let rows = elements.take_while(|row| !row.is_empty());
                (slot..).zip(rows).try_for_each(|(slot, row)| insert(records, slot, row, shifts))?;
            }
            RowChange::Delete(_) if record.context() == context::MARK_AS_GHOST => {
                let status = records.get_mut(slot)?.first_mut()?;
                *status = *status & !KIND_BITS | GHOST;
            }
            RowChange::Delete(_) => remove(records)?,
            RowChange::Modify { patches, .. } => {
                let row = records.get_mut(slot)?;
                let before = row.clone();
                // The counters in system tables change by records that are not redone here.
                let is_checked = !record.page_change()?.unit.is_system() && record.undoes_to().is_none();
                for patch in patches {
                    (!is_checked || row.slice_at(patch.offset, patch.old_len)? == patch.old).then_some(())?;
                    patch.apply(row)?;
                }
                return (row.len() <= super::PAGE_BYTES).then(|| Some((before, row.clone())));
            }
        },
    }
    Some(None)
}

fn insert(records: &mut Vec<Vec<u8>>, slot: usize, row: &[u8], shifts: bool) -> Option<()> {
    (slot < SLOTS_MAX && records.len() < SLOTS_MAX).then_some(())?;
    if shifts {
        (slot <= records.len()).then(|| records.insert(slot, row.into()))
    } else {
        records.resize(records.len().max(slot + 1), Vec::new());
        records[slot].is_empty().then(|| records[slot] = row.into())
    }
}
