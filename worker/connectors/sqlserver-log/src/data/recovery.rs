//! The pages of a full backup or a data file, brought to the end of the log that came with them.
//!
//! Pages are copied while the database is written, so each stands at a moment of its own. Once the
//! log is redone they all stand at its end, and still hold what open transactions have written.

use foldhash::HashSet;
use tailrace_model::{Error, Result};

use super::{
    Image, PageId, PageReader, Replay, Replayed, UnitId,
    large::{self, Address},
    page::{EXTENT_PAGES, kind},
};
use crate::log::{LogReader, RowChange, context};

pub struct Recovered {
    pub image: Image,
    pages: foldhash::HashMap<PageId, Replayed>,
    recycled: HashSet<PageId>,
    lost: HashSet<UnitId>,
}

impl Recovered {
    pub fn new(mut image: Image, log: Option<&LogReader>) -> Result<Self> {
        let mut replay = Replay::default();
        if let Some(log) = log {
            log.for_each(|lsn, record| {
                if record.context() == context::PFS
                    && let Some((change, RowChange::Modify { patches, .. })) =
                        record.page_change().zip(record.row_change())
                {
                    patches
                        .iter()
                        .for_each(|patch| _ = image.set_allocation(change.page, patch.offset, patch.new));
                }
                replay.apply(&image, lsn, record).map(drop)
            })?;
        }
        let Replay { pages, recycled, lost, .. } = replay;
        image.check(|id| pages.contains_key(&id) || recycled.contains(&id))?;
        Ok(Self { image, pages, recycled, lost })
    }

    /// Whether the log changed the unit's pages in a way that could not be redone.
    pub fn has_lost(&self, unit: UnitId) -> bool {
        self.lost.contains(&unit)
    }

    /// The first pages of the extents that may hold the unit's rows, in order.
    pub fn extents_of(&self, unit: UnitId) -> Vec<PageId> {
        let rebuilt = self.pages.iter().filter(|(_, page)| page.unit == unit).map(|(id, _)| id.in_extent().0);
        let mut extents: Vec<_> = self.image.extents_of(unit).iter().copied().chain(rebuilt).collect();
        extents.sort_unstable();
        extents.dedup();
        extents
    }

    /// Visits every record of the unit's data pages in these extents, ghosts and stubs included.
    pub fn scan(
        &self,
        unit: UnitId,
        extents: &[PageId],
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut reader = PageReader::default();
        let is_near = |a: &PageId, b: &PageId| a.file == b.file && b.number - a.number <= 4 * EXTENT_PAGES;
        for run in extents.chunk_by(is_near) {
            reader.expect(((run[run.len() - 1].number - run[0].number) / EXTENT_PAGES + 1) as usize);
            let ids = run.iter().flat_map(|first| {
                (0..EXTENT_PAGES).map(|index| PageId { number: first.number + index, ..*first })
            });
            for id in ids.filter(|id| self.image.is_allocated(*id) && !self.recycled.contains(id)) {
                if let Some(page) = self.pages.get(&id) {
                    let records =
                        page.records.iter().filter(|_| page.unit == unit && page.kind == kind::DATA);
                    records.filter(|record| !record.is_empty()).try_for_each(|record| visit(record))?;
                } else if let Some(page) = reader
                    .read(&self.image, id)?
                    .filter(|page| page.unit() == unit && page.kind() == kind::DATA)
                {
                    for slot in 0..page.slot_count() {
                        match page.record(slot).ok_or_else(|| self.image.malformed(id))? {
                            [] => {}
                            record => visit(record)?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Appends the value that a row points at. `None` if its fragments do not make one.
    pub fn large_value(
        &self,
        reader: &mut PageReader,
        pointer: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<()>> {
        let (mut seen, mut fault) = (HashSet::default(), None::<Error>);
        let mut fetch = |address: Address| {
            seen.insert(address).then_some(())?;
            self.fragment(reader, address).unwrap_or_else(|error| fault.replace(error).and(None))
        };
        let outcome = large::assemble(pointer, &mut fetch, out);
        fault.map_or(Ok(outcome), Err)
    }

    fn fragment(&self, reader: &mut PageReader, (id, slot): Address) -> Result<Option<Vec<u8>>> {
        if !self.image.is_allocated(id) || self.recycled.contains(&id) {
            return Ok(None);
        }
        Ok(match self.pages.get(&id) {
            Some(page) => page.records.get(slot).cloned(),
            None => reader.read(&self.image, id)?.and_then(|page| page.record(slot)).map(Vec::from),
        })
    }
}
