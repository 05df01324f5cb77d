//! A table at one moment, and where its rows keep each column.

use std::sync::Arc;

use tailrace_model::{Cell, Layout, RowBuilder, Table};

use crate::{
    Unreadable,
    bytes::Fields,
    data::{StoredRow, UnitId},
    encryption::ColumnKey,
    values::{Base, SqlType},
};

pub struct Shape {
    /// It has a fault if the table cannot be read.
    pub layout: Arc<Layout>,
    pub partitions: Vec<Partition>,
    /// CDC or a publication makes its updates log whole rows.
    pub is_replicated: bool,
    /// It has encrypted columns, and these keys open them.
    pub column_keys: Option<Arc<[ColumnKey]>>,
}

pub struct Partition {
    pub id: u64,
    /// Where its rows are. Other units hold its large values.
    pub unit: Option<UnitId>,
    pub large_units: Vec<UnitId>,
    /// One for each column of the table.
    pub fields: Vec<Field>,
    /// The columns of its clustered key, by index.
    pub clustered_key: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub sql_type: SqlType,
    pub place: Place,
    /// From 1.
    pub null_bit: usize,
    pub is_encrypted: bool,
}

#[derive(Clone, Copy)]
pub enum Place {
    Fixed {
        offset: usize,
        len: usize,
    },
    Bit {
        offset: usize,
        bit: u8,
    },
    Variable(usize),
    /// Computed when it is read.
    Absent,
}

impl Field {
    /// From the columns of `sys.system_internals_partition_columns` with these names.
    pub fn new(sql_type: SqlType, leaf_offset: i16, leaf_null_bit: u16, leaf_bit_position: u8) -> Self {
        let place = match usize::try_from(leaf_offset) {
            Err(_) => Place::Variable(!leaf_offset as usize),
            Ok(offset) if sql_type.base == Base::Bit => Place::Bit { offset, bit: leaf_bit_position % 8 },
            Ok(offset) => Place::Fixed { offset, len: sql_type.fixed_bytes() },
        };
        Self { sql_type, place, null_bit: leaf_null_bit.into(), is_encrypted: false }
    }
}

/// What becomes of a value that a row only points at.
pub enum OffRow {
    Value(Vec<u8>),
    Unchanged,
}

impl Shape {
    pub fn table(&self) -> &Table {
        &self.layout.table
    }

    pub fn partition(&self, id: u64) -> Option<usize> {
        self.partitions.iter().position(|partition| partition.id == id)
    }

    /// Appends one row in the neutral encoding. `off_row` gets a column's index and its pointer.
    #[inline]
    pub fn pack(
        &self,
        partition: usize,
        stored: StoredRow<'_>,
        out: &mut Vec<u8>,
        mut off_row: impl FnMut(usize, &[u8]) -> Result<OffRow, Unreadable>,
    ) -> Result<(), Unreadable> {
        let fields = &self.partitions[partition].fields;
        let mut row = RowBuilder::new(out, fields.len());
        for (index, field) in fields.iter().enumerate() {
            let mut put = |row: &mut RowBuilder<'_>| {
                let malformed = || Unreadable::malformed("a row");
                match (stored.is_null(field.null_bit), field.place) {
                    (_, Place::Absent) => row.cell(Cell::Unchanged),
                    (Some(true), _) => row.cell(Cell::Null),
                    (None, _) => {
                        row.cell(self.layout.backfill[index].as_deref().map_or(Cell::Null, Cell::Bytes))
                    }
                    (_, Place::Fixed { offset, len }) => {
                        self.put(field, stored.fixed(offset, len).ok_or_else(malformed)?, row)?
                    }
                    (_, Place::Bit { offset, bit }) => {
                        self.put(field, &[stored.fixed(offset, 1).ok_or_else(malformed)?[0] >> bit], row)?
                    }
                    (_, Place::Variable(number)) => match stored.variable(number).ok_or_else(malformed)? {
                        (bytes, false) => self.put(field, bytes, row)?,
                        (pointer, true) => match off_row(index, pointer)? {
                            OffRow::Value(bytes) => self.put(field, &bytes, row)?,
                            OffRow::Unchanged => row.cell(Cell::Unchanged),
                        },
                    },
                }
                Ok(())
            };
            put(&mut row).map_err(|cause: Unreadable| cause.in_column(&self.table().columns[index].name))?;
        }
        Ok(())
    }

    #[inline]
    fn put(&self, field: &Field, stored: &[u8], row: &mut RowBuilder<'_>) -> Result<(), Unreadable> {
        row.cell_with(|out| match self.column_keys.as_deref().filter(|_| field.is_encrypted) {
            Some(keys) => field.sql_type.pack_encrypted(keys, stored, out),
            None => field.sql_type.pack(stored, out),
        })
    }

    /// Appends a row that has only what an index record of the clustered key shows.
    pub fn pack_key(&self, partition: usize, record: &[u8], out: &mut Vec<u8>) {
        let Partition { fields, clustered_key, .. } = &self.partitions[partition];
        let cells = key_cells(fields, clustered_key, record).unwrap_or_default();
        let mut row = RowBuilder::new(out, fields.len());
        for (index, field) in fields.iter().enumerate() {
            let (stored, mut cell) = (cells.iter().find(|(column, _)| *column == index), Vec::new());
            let is_known = stored.is_some_and(|(_, stored)| {
                !field.is_encrypted && field.sql_type.pack(stored, &mut cell).is_ok()
            });
            row.cell(if is_known { Cell::Bytes(&cell) } else { Cell::Unchanged });
        }
    }
}

/// An index record has no offset of its own fixed part, so the key's types must give it.
fn key_cells<'a>(fields: &[Field], key: &[usize], record: &'a [u8]) -> Option<Vec<(usize, &'a [u8])>> {
    let (status, mut position, mut cells) = (record.u8_at(0)?, 1, Vec::new());
    for column in key {
        match fields[*column].place {
            Place::Fixed { len, .. } => {
                cells.push((*column, record.slice_at(position, len)?));
                position += len;
            }
            Place::Bit { .. } | Place::Absent => return None,
            Place::Variable(_) => {}
        }
    }
    if status & 0x10 != 0 {
        let nulls = record.slice_at(position + 2, record.size_at(position)?.div_ceil(8))?;
        nulls.iter().all(|bits| *bits == 0).then_some(())?;
        position += 2 + nulls.len();
    }
    if status & 0x20 != 0 {
        let mut start = position + 2 + 2 * record.size_at(position)?;
        let variable = key.iter().filter(|column| matches!(fields[**column].place, Place::Variable(_)));
        for (column, index) in variable.zip(0..record.size_at(position)?) {
            let end = record.size_at(position + 2 + 2 * index)?;
            cells.push((*column, record.get(start..end)?));
            start = end;
        }
    }
    Some(cells)
}
