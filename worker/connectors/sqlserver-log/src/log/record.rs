//! A log record. It has the same bytes in a file as in the `[Log Record]` column of `fn_dblog`.

use tailrace_model::TransactionId;

use crate::{
    Lsn,
    bytes::Fields,
    data::{PageId, UnitId},
};

/// The `LOP_` codes that we act on.
pub mod operation {
    pub const FORMAT_PAGE: u8 = 0x01;
    pub const INSERT_ROWS: u8 = 0x02;
    pub const DELETE_ROWS: u8 = 0x03;
    pub const MODIFY_ROW: u8 = 0x04;
    pub const MODIFY_HEADER: u8 = 0x05;
    pub const MODIFY_COLUMNS: u8 = 0x06;
    pub const SET_FREE_SPACE: u8 = 0x0A;
    pub const DELETE_SPLIT: u8 = 0x0B;
    pub const EXPUNGE_ROWS: u8 = 0x0D;
    pub const COUNT_DELTA: u8 = 0x12;
    pub const ROOT_CHANGE: u8 = 0x13;
    pub const INSYSXACT: u8 = 0x16;
    /// Those up to this one change a page.
    pub const LAST_ON_PAGE: u8 = 0x1F;
    pub const BEGIN_XACT: u8 = 0x80;
    pub const COMMIT_XACT: u8 = 0x81;
    pub const ABORT_XACT: u8 = 0x82;
    /// PREP_XACT and FORGET_XACT, of a transaction that spans databases.
    pub const TWO_PHASE: [u8; 2] = [0x83, 0x85];
    /// From a mark of DDL, through the brackets of updates and large values, to a large value's text.
    pub const FOR_REPLICATION: std::ops::RangeInclusive<u8> = 0xC8..=0xCF;
}

/// The `LCX_` codes that we act on.
pub mod context {
    pub const HEAP: u8 = 0x01;
    pub const CLUSTERED: u8 = 0x02;
    pub const TEXT_MIX: u8 = 0x05;
    pub const TEXT_TREE: u8 = 0x06;
    pub const PFS: u8 = 0x0B;
    pub const SCHEMA_VERSION: u8 = 0x12;
    pub const MARK_AS_GHOST: u8 = 0x13;
}

const HEADER_BYTES: usize = 24;
const ROW_HEADER_BYTES: usize = 62;
const COMPENSATION: u16 = 0x0001;
const REPLICATE: u16 = 0x0004;
const SYSTEM_TRANSACTION: u32 = 3;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    header: &'a [u8; HEADER_BYTES],
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// `None` if the bytes are too few for the length that they state.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let record = Self { header: bytes.first_chunk()?, bytes };
        (HEADER_BYTES..=bytes.len()).contains(&record.fixed_bytes()).then_some(record)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    fn fixed_bytes(self) -> usize {
        self.header.size_at(2).unwrap_or_default()
    }

    #[inline]
    pub fn operation(self) -> u8 {
        self.header[22]
    }

    #[inline]
    pub fn context(self) -> u8 {
        self.header[23]
    }

    /// `None` outside a transaction.
    #[inline]
    pub fn transaction(self) -> Option<TransactionId> {
        self.header.u64_at(16).map(|id| id & 0xFFFF_FFFF_FFFF).filter(|id| *id != 0).map(TransactionId)
    }

    /// If it undoes others: the last record of its transaction that still counts.
    #[inline]
    pub fn undoes_to(self) -> Option<Lsn> {
        self.header.lsn_at(4).filter(|_| self.has_flag(COMPENSATION))
    }

    #[inline]
    pub fn is_replicated(self) -> bool {
        self.has_flag(REPLICATE)
    }

    #[inline]
    fn has_flag(self, flag: u16) -> bool {
        self.header.u16_at(14).is_some_and(|flags| flags & flag != 0)
    }

    /// Of a BEGIN: whether the server began it to arrange its pages.
    pub fn is_system(self) -> bool {
        self.bytes.u32_at(32) == Some(SYSTEM_TRANSACTION)
    }

    /// Of a BEGIN: whether the transaction's name begins with these words.
    pub fn is_named(self, words: &str) -> bool {
        let name = self.elements().and_then(|mut elements| elements.next()).unwrap_or_default();
        name.len() >= 2 * words.len() && name.iter().step_by(2).zip(words.bytes()).all(|(a, b)| *a == b)
    }

    /// Of a COMMIT: the server's local time, as a `datetime` is stored.
    pub fn commit_time(self) -> Option<[u8; 8]> {
        self.bytes.array_at(24)
    }

    /// Of a COMMIT: how many replicated records the transaction wrote. SQL Server 2008 does not say.
    pub fn replicated_count(self) -> Option<u32> {
        self.bytes[..self.fixed_bytes()].u32_at(48)
    }

    /// The parts that follow the fixed one. `None` if they overrun the record.
    #[inline]
    pub fn elements(self) -> Option<Elements<'a>> {
        let fixed = self.fixed_bytes();
        let lengths = self.bytes.slice_at(fixed + 2, 2 * self.bytes.size_at(fixed)?)?.as_chunks().0;
        let start = fixed + 2 + 2 * lengths.len();
        let end = lengths.iter().fold(start, |end, length| match u16::from_le_bytes(*length) {
            0 => end,
            length => end.next_multiple_of(4) + usize::from(length),
        });
        (end <= self.bytes.len()).then_some(Elements {
            bytes: self.bytes,
            lengths: lengths.iter(),
            position: start,
        })
    }

    #[inline]
    pub fn page_change(self) -> Option<PageChange> {
        let fields =
            self.bytes.first_chunk::<48>().filter(|_| self.operation() <= operation::LAST_ON_PAGE)?;
        Some(PageChange {
            page: PageId::parse(&fields[24..])?,
            slot: fields.size_at(30)?,
            unit: UnitId::of_page(fields.u16_at(46)?, fields.u32_at(32)?),
            previous: fields.lsn_at(36)?,
        })
    }

    #[inline]
    pub fn is_row_change(self) -> bool {
        use operation::*;
        matches!(self.operation(), INSERT_ROWS | DELETE_ROWS | MODIFY_ROW | MODIFY_COLUMNS)
    }

    /// Of a row change.
    #[inline]
    pub fn partition(self) -> Option<u64> {
        self.bytes.u64_at(48)
    }

    /// Of a FORMAT_PAGE: the page's type, and whether the record also holds its content.
    pub fn format(self) -> Option<(u8, bool)> {
        Some((self.bytes.u8_at(48)?, self.bytes.len() > self.fixed_bytes() + crate::data::PAGE_HEADER_BYTES))
    }

    /// `None` if it is no row change, or a malformed one.
    #[inline]
    pub fn row_change(self) -> Option<RowChange<'a>> {
        (self.fixed_bytes() >= ROW_HEADER_BYTES).then_some(())?;
        let mut elements = self.elements()?;
        Some(match self.operation() {
            operation::INSERT_ROWS => RowChange::Insert(elements),
            operation::DELETE_ROWS => RowChange::Delete(elements.next()?),
            operation::MODIFY_ROW => {
                let (old, new) = (elements.next()?, elements.next()?);
                let patch =
                    Patch { offset: self.bytes.size_at(56)?, old_len: self.bytes.size_at(58)?, old, new };
                RowChange::Modify { key: elements.next().unwrap_or_default(), patches: vec![patch] }
            }
            operation::MODIFY_COLUMNS => {
                let (offsets, old_lengths, key) = (elements.next()?, elements.next()?, elements.next()?);
                elements.next()?;
                let patches = (0..offsets.len() / 4).map(|index| {
                    let (offset, old_len) =
                        (offsets.size_at(4 * index + 2)?, old_lengths.size_at(2 * index)?);
                    Some(Patch { offset, old_len, old: elements.next()?, new: elements.next()? })
                });
                RowChange::Modify { key, patches: patches.collect::<Option<_>>()? }
            }
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct Elements<'a> {
    bytes: &'a [u8],
    lengths: std::slice::Iter<'a, [u8; 2]>,
    position: usize,
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (start, len) =
            (self.position.next_multiple_of(4), usize::from(u16::from_le_bytes(*self.lengths.next()?)));
        self.position = start + len;
        Some(self.bytes.slice_at(start, len).unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
pub struct PageChange {
    pub page: PageId,
    pub slot: usize,
    pub unit: UnitId,
    /// The last record that changed this page.
    pub previous: Lsn,
}

pub enum RowChange<'a> {
    /// One row, then an empty element. A page split moves many rows at once.
    Insert(Elements<'a>),
    /// The whole row, or nothing if it undoes an insert.
    Delete(&'a [u8]),
    /// `key` is the clustered key as an index record, and empty in a heap.
    Modify { key: &'a [u8], patches: Vec<Patch<'a>> },
}

/// Bytes that take the place of others in a row. A compensation record lacks the old ones.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    pub offset: usize,
    pub old_len: usize,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

impl Patch<'_> {
    pub fn apply(self, row: &mut Vec<u8>) -> Option<()> {
        row.slice_at(self.offset, self.old_len)?;
        row.splice(self.offset..self.offset + self.old_len, self.new.iter().copied());
        Some(())
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        Self { offset: self.offset, old_len: self.new.len(), old: self.new, new: self.old }
    }
}
