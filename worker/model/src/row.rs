//! Packed rows: a 16-bit count of cells, then each cell as a 32-bit length and its bytes, big-endian.
//! A length of -1 is NULL and -2 is "unchanged". But for that last mark this is a tuple of
//! PostgreSQL's binary COPY, so such data passes through as it is.

use bytes::{BufMut, Bytes};

use crate::{Value, queue::Weight};

const NULL: i32 = -1;
const UNCHANGED: i32 = -2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// The source did not send this value: an update left it alone, or an old image lacks it.
    Unchanged,
    /// In the encoding that the row's layout names for the column.
    Bytes(&'a [u8]),
}

/// One packed row, with a cell for each column of its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// `packed` must be one whole row.
    pub fn new(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn cells(self) -> Cells<'a> {
        match self.0.split_first_chunk() {
            Some((count, rest)) => Cells { left: u16::from_be_bytes(*count), rest },
            None => Cells { left: 0, rest: &[] },
        }
    }

    /// Walks the row from its start, so prefer [`Self::cells`] to read several.
    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        self.cells().nth(column).unwrap_or(Cell::Unchanged)
    }
}

pub struct Cells<'a> {
    left: u16,
    rest: &'a [u8],
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        self.left = self.left.checked_sub(1)?;
        let (length, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(match i32::from_be_bytes(*length) {
            NULL => Cell::Null,
            UNCHANGED => Cell::Unchanged,
            length => Cell::Bytes(self.rest.split_off(..length as usize)?),
        })
    }
}

/// Appends one row to a buffer. The caller adds exactly as many cells as it announced.
pub struct RowBuilder<'a>(&'a mut Vec<u8>);

impl<'a> RowBuilder<'a> {
    #[inline]
    pub fn new(buffer: &'a mut Vec<u8>, columns: usize) -> Self {
        buffer.put_u16(columns as u16);
        Self(buffer)
    }

    /// Goes on with the row that the buffer ends in.
    #[inline]
    pub fn resume(buffer: &'a mut Vec<u8>) -> Self {
        Self(buffer)
    }

    #[inline]
    pub fn cell(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Null => self.0.extend_from_slice(&NULL.to_be_bytes()),
            Cell::Unchanged => self.0.extend_from_slice(&UNCHANGED.to_be_bytes()),
            Cell::Bytes(bytes) => {
                self.0.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
                self.0.extend_from_slice(bytes);
            }
        }
    }

    /// Adds a cell whose bytes `write` appends to the buffer.
    #[inline]
    pub fn cell_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.0.len();
        self.0.extend_from_slice(&[0; 4]);
        let outcome = write(self.0);
        let length = (self.0.len() - start - 4) as i32;
        self.0[start..start + 4].copy_from_slice(&length.to_be_bytes());
        outcome
    }

    /// Adds a cell in the neutral encoding.
    #[inline]
    pub fn value(&mut self, value: Value<'_>) {
        self.cell_with(|buffer| value.pack(buffer));
    }
}

/// Whole packed rows of one layout, end to end.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub bytes: Bytes,
    pub count: usize,
}

impl Rows {
    pub fn new(bytes: impl Into<Bytes>, count: usize) -> Self {
        Self { bytes: bytes.into(), count }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Takes the first `count` rows, or all if there are no more.
    pub fn split_to(&mut self, count: usize) -> Self {
        if count >= self.count {
            return std::mem::take(self);
        }
        let bytes = self.iter().take(count).map(|row| row.0.len()).sum();
        self.count -= count;
        Self { bytes: self.bytes.split_to(bytes), count }
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = &self.bytes[..];
        (0..self.count).map(move |_| {
            let mut cells = Row(rest).cells();
            cells.by_ref().for_each(drop);
            let (row, after) = rest.split_at(rest.len() - cells.rest.len());
            rest = after;
            Row(row)
        })
    }
}

impl Weight for Rows {
    fn weight(&self) -> usize {
        self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_unchanged_and_empty_stay_apart() {
        let cells = [Cell::Null, Cell::Bytes(b""), Cell::Unchanged, Cell::Bytes(b"abc")];
        let mut buffer = Vec::new();
        for _ in 0..2 {
            let mut row = RowBuilder::new(&mut buffer, cells.len());
            cells.into_iter().for_each(|cell| row.cell(cell));
        }
        let rows = Rows::new(buffer, 2);
        assert_eq!(rows.iter().map(|row| row.cells().collect()).collect::<Vec<Vec<_>>>(), [cells, cells]);
    }
}
