//! Where each page of a backup or a data file stands, and which pages are in use.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use tailrace_model::{Error, Result};

use super::{
    PAGE_BYTES, PAGE_HEADER_BYTES, Page, PageId, UnitId,
    page::{EXTENT_PAGES, kind},
};
use crate::{
    Lsn,
    bytes::Fields,
    fault::{TDE_REMEDY, damaged, unsupported},
    files::{Span, Window},
};

const EXTENT_BYTES: usize = EXTENT_PAGES as usize * PAGE_BYTES;
/// One page in so many has a byte for each of them, after a header of its own.
const FREE_SPACE_PAGES: u32 = 8088;
const FREE_SPACE_AT: usize = 4;
const IS_ALLOCATED: u8 = 0x40;
const BOOT_PAGE: PageId = PageId { file: 1, number: 9 };
const COLLATION_AT: usize = PAGE_HEADER_BYTES + 392;

#[derive(Clone, Copy)]
struct Extent {
    span: u32,
    offset: u64,
    /// A bit for each page that is there and sound.
    sound: u8,
}

#[derive(Default)]
pub struct Image {
    spans: Vec<Span>,
    extents: HashMap<PageId, Extent>,
    /// The extents in which a unit has pages of rows or of large values.
    units: HashMap<UnitId, Vec<PageId>>,
    /// By the first page that each describes.
    free_space: BTreeMap<PageId, Vec<u8>>,
    /// Of the newest page.
    pub lsn: Lsn,
    /// The database's default.
    pub collation: u32,
}

impl Image {
    /// Reads every page once, and checks it. A later copy of an extent wins.
    pub fn index(spans: Vec<Span>) -> Result<Self> {
        let mut image = Self { spans: spans.clone(), ..Self::default() };
        for (index, span) in spans.into_iter().enumerate() {
            let (range, mut window) = (span.range.clone(), Window::new(span, Window::FOR_SCANS));
            for offset in range.clone().step_by(EXTENT_BYTES) {
                let bytes = window.get(offset, (range.end - offset).min(EXTENT_BYTES as u64) as usize)?;
                if image.add_extent(Extent { span: index as u32, offset, sound: 0 }, bytes).is_none() {
                    return Err(unsupported(window.name(), "its pages are encrypted", TDE_REMEDY));
                }
            }
        }
        Ok(image)
    }

    /// `None` if the database is encrypted.
    fn add_extent(&mut self, mut extent: Extent, bytes: &[u8]) -> Option<()> {
        let mut first = None;
        for (index, page) in bytes.as_chunks().0.iter().map(Page).enumerate() {
            let Some(id) = page.id().filter(|id| id.in_extent().1 as usize == index) else { continue };
            if page.is_encrypted() && page.unit() == crate::catalog::UNITS {
                return None;
            }
            if !page.is_sound() || *first.get_or_insert(id.in_extent().0) != id.in_extent().0 {
                continue;
            }
            extent.sound |= 1 << index;
            self.add_page(id, page);
        }
        self.extents.extend(first.map(|first| (first, extent)));
        Some(())
    }

    fn add_page(&mut self, id: PageId, page: Page<'_>) {
        self.lsn = self.lsn.max(page.lsn());
        if kind::holds_rows(page.kind()) {
            let (extents, first) = (self.units.entry(page.unit()).or_default(), id.in_extent().0);
            if extents.last() != Some(&first) {
                extents.push(first);
            }
        } else if page.kind() == kind::FREE_SPACE || id == BOOT_PAGE {
            let mut restored = *page.0;
            Page::restore(&mut restored);
            match id == BOOT_PAGE {
                true => self.collation = restored.u32_at(COLLATION_AT).unwrap_or_default(),
                false => {
                    drop(self.free_space.insert(described_from(id), restored[PAGE_HEADER_BYTES..].into()))
                }
            }
        }
    }

    pub fn name(&self) -> &str {
        self.spans.first().map_or("", |span| span.medium.name())
    }

    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.units.keys().copied()
    }

    pub(super) fn extents_of(&self, unit: UnitId) -> &[PageId] {
        self.units.get(&unit).map_or(&[], Vec::as_slice)
    }

    pub fn is_allocated(&self, id: PageId) -> bool {
        let state = self.free_space.get(&described_from(id));
        let state =
            state.and_then(|bytes| bytes.get(FREE_SPACE_AT + (id.number % FREE_SPACE_PAGES) as usize));
        state.is_some_and(|state| state & IS_ALLOCATED != 0)
    }

    /// Follows a logged change to the page that says which others are in use.
    pub(super) fn set_allocation(&mut self, page: PageId, offset: usize, bytes: &[u8]) -> Option<()> {
        let blank = || vec![0; PAGE_BYTES - PAGE_HEADER_BYTES];
        let states = self.free_space.entry(described_from(page)).or_insert_with(blank);
        states.get_mut(offset..offset + bytes.len())?.copy_from_slice(bytes);
        Some(())
    }

    /// Fails unless every page in use is there and sound, or `is_rebuilt`.
    pub(super) fn check(&self, is_rebuilt: impl Fn(PageId) -> bool) -> Result<()> {
        let described = self.free_space.keys().flat_map(|first| {
            (0..FREE_SPACE_PAGES)
                .filter_map(|index| Some(PageId { number: first.number.checked_add(index)?, ..*first }))
        });
        // The pages that say what is in use are in use themselves.
        let descriptions = self.units.values().flatten().chain([&BOOT_PAGE]).map(|id| described_from(*id));
        let undescribed = descriptions.filter(|first| !self.free_space.contains_key(first));
        let undescribed = undescribed.map(|first| PageId { number: first.number.max(1), ..first });
        let lacking = described.filter(|id| self.is_allocated(*id) && !self.has(*id) && !is_rebuilt(*id));
        undescribed.chain(lacking).next().map_or(Ok(()), |id| Err(self.lacks(id)))
    }

    fn has(&self, id: PageId) -> bool {
        let (first, index) = id.in_extent();
        self.extents.get(&first).is_some_and(|extent| extent.sound >> index & 1 != 0)
    }

    fn lacks(&self, id: PageId) -> Error {
        self.damaged(id, "is missing, torn or fails its checksum")
    }

    pub(super) fn malformed(&self, id: PageId) -> Error {
        self.damaged(id, "has a malformed record")
    }

    fn damaged(&self, id: PageId, cause: &str) -> Error {
        let ((first, index), cause) = (id.in_extent(), format!("page {id} {cause}"));
        match self.extents.get(&first) {
            Some(extent) => {
                let offset = extent.offset + u64::from(index) * PAGE_BYTES as u64;
                damaged(self.spans[extent.span as usize].medium.name(), offset, cause)
            }
            None => damaged(self.name(), self.spans.first().map_or(0, |span| span.range.end), cause),
        }
    }
}

fn described_from(id: PageId) -> PageId {
    PageId { number: id.number - id.number % FREE_SPACE_PAGES, ..id }
}

/// Reads pages by their ids. Pages that follow each other cost one request.
pub struct PageReader {
    window: Option<(u32, Window)>,
    page: Box<[u8; PAGE_BYTES]>,
    ahead_bytes: usize,
}

impl Default for PageReader {
    fn default() -> Self {
        Self { window: None, page: Box::new([0; PAGE_BYTES]), ahead_bytes: EXTENT_BYTES }
    }
}

impl PageReader {
    /// For a reader that is about to want so many extents in a row.
    pub(super) fn expect(&mut self, extents: usize) {
        (self.window, self.ahead_bytes) = (None, (extents * EXTENT_BYTES).min(Window::FOR_SCANS));
    }

    /// `None` if the image has no such page.
    pub fn read(&mut self, image: &Image, id: PageId) -> Result<Option<Page<'_>>> {
        let (first, index) = id.in_extent();
        let Some(extent) = image.extents.get(&first).filter(|_| image.has(id)) else { return Ok(None) };
        let span = &image.spans[extent.span as usize];
        self.window.take_if(|(open, window)| {
            *open != extent.span || !Arc::ptr_eq(&window.span.medium, &span.medium)
        });
        let (_, window) =
            self.window.get_or_insert_with(|| (extent.span, Window::new(span.clone(), self.ahead_bytes)));
        self.page
            .copy_from_slice(window.get(extent.offset + u64::from(index) * PAGE_BYTES as u64, PAGE_BYTES)?);
        if !Page(&self.page).is_sound() || Page(&self.page).id() != Some(id) {
            return Err(image.lacks(id));
        }
        Page::restore(&mut self.page);
        Ok(Some(Page(&self.page)))
    }
}
