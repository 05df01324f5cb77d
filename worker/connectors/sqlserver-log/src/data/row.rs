//! A row as a page or a log record holds it: status, fixed part, null bitmap, variable part.

use crate::bytes::Fields;

const IS_COMPRESSED: u8 = 0x01;
const HAS_NULL_BITMAP: u8 = 0x10;
const HAS_VARIABLE_PART: u8 = 0x20;
const HAS_VERSION_TAG: u8 = 0x40;
const VERSION_TAG_BYTES: usize = 14;
const STUB_BYTES: usize = 9;
const IS_POINTER: usize = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Primary,
    /// A heap's row that has moved to another page.
    Forwarded,
    /// What such a row leaves behind.
    Stub,
    Index,
    /// Part of a large value.
    Fragment,
    /// Deleted, and not yet cleaned up.
    Ghost,
}

impl RowKind {
    #[inline]
    pub fn of(row: &[u8]) -> Option<Self> {
        Some(match row.first().filter(|status| *status & IS_COMPRESSED == 0)? >> 1 & 7 {
            0 => Self::Primary,
            1 => Self::Forwarded,
            2 => Self::Stub,
            3 => Self::Index,
            4 => Self::Fragment,
            _ => Self::Ghost,
        })
    }

    /// Whether it is one of its table's rows.
    #[inline]
    pub fn is_live(self) -> bool {
        matches!(self, Self::Primary | Self::Forwarded)
    }
}

#[derive(Clone, Copy)]
pub struct StoredRow<'a> {
    bytes: &'a [u8],
    fixed_end: usize,
    /// `None` without a null bitmap.
    columns: Option<usize>,
    nulls: &'a [u8],
    ends: &'a [[u8; 2]],
    variable_start: usize,
    /// Before the version tag.
    end: usize,
}

impl<'a> StoredRow<'a> {
    /// `bytes` may go on after the row. `None` if they end within it.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (status, fixed_end) = (bytes.u8_at(0)?, bytes.size_at(2).filter(|end| *end >= 4)?);
        let (mut position, mut columns, mut nulls, mut ends) = (fixed_end, None, &[][..], &[][..]);
        if status & HAS_NULL_BITMAP != 0 {
            let count = bytes.size_at(position)?;
            (columns, nulls) = (Some(count), bytes.slice_at(position + 2, count.div_ceil(8))?);
            position += 2 + nulls.len();
        }
        if status & HAS_VARIABLE_PART != 0 {
            ends = bytes.slice_at(position + 2, 2 * bytes.size_at(position)?)?.as_chunks().0;
            position += 2 + 2 * ends.len();
        }
        let end = ends.last().map_or(position, |end| usize::from(u16::from_le_bytes(*end)) & !IS_POINTER);
        if RowKind::of(bytes)? == RowKind::Forwarded {
            // Its last column points back at its stub.
            ends = ends.split_last()?.1;
        }
        let row = Self { bytes, fixed_end, columns, nulls, ends, variable_start: position, end };
        (position..=bytes.len()).contains(&end).then_some(row)
    }

    /// How many bytes of a page the record at the start of `bytes` takes.
    pub(super) fn extent(bytes: &[u8]) -> Option<usize> {
        let tag = if bytes.first()? & HAS_VERSION_TAG != 0 { VERSION_TAG_BYTES } else { 0 };
        let end = match bytes[0] >> 1 & 7 {
            2 => STUB_BYTES,
            // The ghost of a version has only its tag.
            7 => return Some((1 + VERSION_TAG_BYTES).min(bytes.len())),
            _ => StoredRow::parse(bytes)?.end,
        };
        Some(end + tag).filter(|end| *end <= bytes.len())
    }

    /// Whether its version is kept by accelerated database recovery, which leaves the rows of
    /// transactions that were rolled back in place.
    pub fn may_be_aborted(self) -> bool {
        let tag =
            self.bytes.slice_at(self.end, VERSION_TAG_BYTES).filter(|_| self.bytes[0] & HAS_VERSION_TAG != 0);
        tag.is_some_and(|tag| (tag[3] | tag[7]) & 0x80 != 0)
    }

    /// `None` if the row was written before the column was added. Bits count from 1.
    #[inline]
    pub fn is_null(self, bit: usize) -> Option<bool> {
        let Some((count, index)) = self.columns.zip(bit.checked_sub(1)) else { return Some(false) };
        (index < count).then(|| self.nulls[index / 8] >> (index % 8) & 1 != 0)
    }

    #[inline]
    pub fn fixed(self, offset: usize, len: usize) -> Option<&'a [u8]> {
        self.bytes[..self.fixed_end].slice_at(offset, len)
    }

    pub fn variable_count(self) -> usize {
        self.ends.len()
    }

    /// The column's bytes, and whether they only point at its value. Empty columns at the end are left out.
    #[inline]
    pub fn variable(self, index: usize) -> Option<(&'a [u8], bool)> {
        let end_of = |index: usize| self.ends.get(index).map(|end| usize::from(u16::from_le_bytes(*end)));
        let Some(end) = end_of(index) else { return Some((&[], false)) };
        let start =
            index.checked_sub(1).and_then(end_of).map_or(self.variable_start, |start| start & !IS_POINTER);
        Some((self.bytes.get(start..end & !IS_POINTER)?, end & IS_POINTER != 0))
    }
}
