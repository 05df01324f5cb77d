//! An 8 KiB page: a header, records, and their offsets from the end backwards.

use std::fmt;

use super::StoredRow;
use crate::{
    Lsn,
    bytes::{Fields, SECTOR_BYTES, has_checksum},
};

pub const PAGE_BYTES: usize = 8192;
pub(crate) const PAGE_HEADER_BYTES: usize = 96;
pub(super) const EXTENT_PAGES: u32 = 8;
const HAS_TORN_BITS: u16 = 0x0100;
const HAS_CHECKSUM: u16 = 0x0200;
const IS_ENCRYPTED: u16 = 0x0800;
const PROTECTION_AT: usize = 60;

/// Page types.
pub(crate) mod kind {
    pub const DATA: u8 = 1;
    pub const TEXT_MIX: u8 = 3;
    pub const TEXT_TREE: u8 = 4;
    pub const FREE_SPACE: u8 = 11;

    pub fn holds_rows(kind: u8) -> bool {
        matches!(kind, DATA | TEXT_MIX | TEXT_TREE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId {
    pub file: u16,
    pub number: u32,
}

impl PageId {
    #[inline]
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self { number: bytes.u32_at(0)?, file: bytes.u16_at(4)? })
    }

    /// The first page of its extent, and its place there.
    pub(super) fn in_extent(self) -> (Self, u32) {
        let index = self.number % EXTENT_PAGES;
        (Self { number: self.number - index, ..self }, index)
    }
}

impl fmt::Display for PageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "({}:{})", self.file, self.number)
    }
}

/// An allocation unit: the pages of one partition that hold its rows, or its large values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(pub u64);

impl UnitId {
    const CLUSTERED: u64 = 1 << 48;
    const SYSTEM_OBJECTS: u32 = 100;

    /// In a table from SQL Server 2000, the id is that of the index and the object. Its clustered
    /// index is number 1 in the catalog, but 0 on the pages that were written back then.
    #[inline]
    pub fn new(id: u64) -> Self {
        Self(if id >> 48 == 1 && (id >> 16) as u32 >= Self::SYSTEM_OBJECTS {
            id - Self::CLUSTERED
        } else {
            id
        })
    }

    #[inline]
    pub(crate) fn of_page(high: u16, low: u32) -> Self {
        Self::new(u64::from(high) << 48 | u64::from(low) << 16)
    }

    /// The ids that the catalog may have for it.
    pub(crate) fn in_catalog(self) -> impl Iterator<Item = u64> {
        [self.0, self.0 | Self::CLUSTERED].into_iter().filter(move |id| Self::new(*id) == self)
    }

    /// Whether it is one of the server's own tables, whose ids are the same in every database.
    pub(crate) fn is_system(self) -> bool {
        self.0 >> 56 == 0 && ((self.0 >> 16) as u32) < Self::SYSTEM_OBJECTS
    }
}

#[derive(Clone, Copy)]
pub struct Page<'a>(pub &'a [u8; PAGE_BYTES]);

impl<'a> Page<'a> {
    /// `None` if it was never written.
    pub fn id(self) -> Option<PageId> {
        PageId::parse(&self.0[32..]).filter(|id| self.0[0] == 1 && id.file > 0)
    }

    pub(crate) fn kind(self) -> u8 {
        self.0[1]
    }

    pub fn unit(self) -> UnitId {
        UnitId::of_page(self.0.u16_at(6).unwrap_or_default(), self.0.u32_at(24).unwrap_or_default())
    }

    pub fn lsn(self) -> Lsn {
        self.0.lsn_at(40).unwrap_or_default()
    }

    fn has_flag(self, flag: u16) -> bool {
        self.0.u16_at(4).is_some_and(|flags| flags & flag != 0)
    }

    pub(super) fn is_encrypted(self) -> bool {
        self.has_flag(IS_ENCRYPTED)
    }

    /// Whether it passes the protection that it was written with, if any.
    pub(super) fn is_sound(self) -> bool {
        let mut marks =
            self.0.as_chunks::<SECTOR_BYTES>().0.iter().skip(1).map(|sector| sector[SECTOR_BYTES - 1] & 3);
        match self.has_flag(HAS_TORN_BITS) {
            true => marks.all(|mark| mark == self.0[PROTECTION_AT] & 3),
            false => !self.has_flag(HAS_CHECKSUM) || has_checksum(self.0, PROTECTION_AT),
        }
    }

    /// Puts back the bits that torn-page detection borrowed.
    pub(super) fn restore(bytes: &mut [u8; PAGE_BYTES]) {
        let Some(kept) = bytes.u32_at(PROTECTION_AT).filter(|_| Page(bytes).has_flag(HAS_TORN_BITS)) else {
            return;
        };
        for (index, sector) in bytes.as_chunks_mut::<SECTOR_BYTES>().0.iter_mut().enumerate().skip(1) {
            sector[SECTOR_BYTES - 1] = sector[SECTOR_BYTES - 1] & !3 | (kept >> (2 * index)) as u8 & 3;
        }
    }

    pub fn slot_count(self) -> usize {
        self.0.size_at(22).unwrap_or_default()
    }

    /// The record in a slot, which is empty if the slot is unused. `None` if it is malformed.
    #[inline]
    pub fn record(self, slot: usize) -> Option<&'a [u8]> {
        let records = self
            .0
            .get(..PAGE_BYTES.checked_sub(2 * self.slot_count())?)
            .filter(|_| slot < self.slot_count())?;
        match self.0.size_at(PAGE_BYTES - 2 - 2 * slot)? {
            0 => Some(&[]),
            offset => records.slice_at(offset, StoredRow::extent(records.get(offset..)?)?),
        }
    }
}
