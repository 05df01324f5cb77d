//! The rows of the system tables that we read, by their keys.

use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};
use tailrace_model::Result;

use crate::{
    bytes::Fields,
    data::{Recovered, RowKind, StoredRow, UnitId},
    encryption::is_wrapped_key,
    fault::{damaged, unsupported},
    values::Locale,
};

/// The allocation unit of the table that lists all others.
pub(crate) const UNITS: UnitId = UnitId(7 << 16);
pub(super) const ENCRYPTED_COLUMN: u8 = 115;
pub(super) const IN_ROW_DATA: u8 = 1;
const KEY_BYTES_MAX: usize = 21;

/// By object id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SystemTable {
    /// `sysrscols`: where a partition's rows keep each column.
    Fields = 3,
    /// `sysrowsets`.
    Partitions = 5,
    /// `sysallocunits`.
    Units = 7,
    /// `sysseobjvalues`: the defaults of columns that were added without touching the rows.
    Defaults = 9,
    /// `sysschobjs`.
    Objects = 34,
    /// `sysmultiobjvalues`.
    PairValues = 40,
    /// `syscolpars`.
    Columns = 41,
    /// `sysidxstats`.
    Indexes = 54,
    /// `sysiscols`.
    IndexColumns = 55,
    /// `sysobjvalues`.
    Values = 60,
    /// `sysclsobjs`.
    Schemas = 64,
    /// `sysobjkeycrypts`.
    Crypts = 94,
}

impl SystemTable {
    const ALL: [Self; 12] = {
        use SystemTable::*;
        [
            Units,
            Fields,
            Partitions,
            Defaults,
            Objects,
            PairValues,
            Columns,
            Indexes,
            IndexColumns,
            Values,
            Schemas,
            Crypts,
        ]
    };

    fn partition(self) -> u64 {
        u64::from(self as u8 > Self::Units as u8) << 48 | (self as u64) << 16
    }

    #[inline]
    pub fn of_partition(id: u64) -> Option<Self> {
        (id >> 49 == 0).then(|| Self::ALL.into_iter().find(|table| table.partition() == id))?
    }

    fn key_bytes(self) -> usize {
        match self {
            Self::Objects => 4,
            Self::Schemas | Self::Crypts => 5,
            Self::Partitions | Self::Units | Self::Indexes => 8,
            Self::Columns => 10,
            Self::Fields | Self::IndexColumns => 12,
            Self::Values => 13,
            Self::Defaults | Self::PairValues => 21,
        }
    }

    /// Most of what the tables of values hold is large, and says nothing about rows.
    pub fn is_wanted(self, row: &[u8]) -> bool {
        match self {
            Self::Values if row.u8_at(4) == Some(ENCRYPTED_COLUMN) => true,
            Self::Values | Self::PairValues | Self::Crypts => wrapped_key(row).is_some(),
            _ => true,
        }
    }
}

/// No sample shows which table keeps column keys, but they prove themselves wherever they are found.
fn wrapped_key(row: &[u8]) -> Option<&[u8]> {
    const VARIANT_HEADER_BYTES: usize = 4;
    let row = StoredRow::parse(row)?;
    let columns = (0..row.variable_count()).filter_map(|index| Some(row.variable(index)?.0));
    columns
        .flat_map(|bytes| [Some(bytes), bytes.get(VARIANT_HEADER_BYTES..)])
        .flatten()
        .find(|bytes| is_wrapped_key(bytes))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(pub SystemTable, [u8; KEY_BYTES_MAX]);

impl Key {
    pub fn new(table: SystemTable, prefix: &[u8]) -> Self {
        let mut bytes = [0; KEY_BYTES_MAX];
        bytes[..prefix.len()].copy_from_slice(prefix);
        Self(table, bytes)
    }

    pub fn of_row(table: SystemTable, row: &[u8]) -> Option<Self> {
        let fixed = row.slice_at(4, table.key_bytes())?;
        Some(match table {
            SystemTable::Fields => Self::new(table, &[&fixed[..8], row.slice_at(16, 4)?].concat()),
            // The rest of its key is of variable length.
            SystemTable::Crypts => {
                let rest = xxhash_rust::xxh3::xxh3_64(StoredRow::parse(row)?.variable(0)?.0);
                Self::new(table, &[fixed, &rest.to_le_bytes()].concat())
            }
            _ => Self::new(table, fixed),
        })
    }

    pub fn of_index_record(table: SystemTable, record: &[u8]) -> Option<Self> {
        Some(Self::new(table, record.slice_at(1, table.key_bytes())?))
    }
}

/// A copy shares its rows with the original, so one can be kept for each point that matters.
#[derive(Clone, Default)]
pub struct Catalog {
    rows: RedBlackTreeMapSync<Key, Arc<[u8]>>,
    /// Partitions by their object, and allocation units by their partition.
    children: RedBlackTreeSetSync<(SystemTable, u64, u64)>,
    /// The database's default collation.
    pub(super) collation: (u32, Locale),
}

impl Catalog {
    /// As the pages have it, with what open transactions have written.
    pub fn read(pages: &Recovered, locale: Locale) -> Result<Self> {
        let (mut catalog, file) =
            (Self { collation: (pages.image.collation, locale), ..Self::default() }, pages.image.name());
        for table in SystemTable::ALL {
            let unit =
                if table == SystemTable::Units { Some(UNITS) } else { catalog.rows_unit(table.partition()) };
            let Some(unit) = unit else { continue };
            if pages.has_lost(unit) {
                let cause = "its catalog changed while it was written, in a way that we cannot redo";
                return Err(unsupported(file, cause, "take another full backup"));
            }
            pages.scan(unit, &pages.extents_of(unit), |row| {
                if RowKind::of(row).is_some_and(RowKind::is_live) && table.is_wanted(row) {
                    let key = Key::of_row(table, row)
                        .ok_or_else(|| damaged(file, 0, "a row of its catalog is malformed"))?;
                    catalog.set(key, Some(row.into()));
                }
                Ok(())
            })?;
        }
        // Rows that nothing claims would be missing from some table.
        for unit in
            pages.image.units().filter(|unit| !unit.is_system() && catalog.partition_of(*unit).is_none())
        {
            let cause = "it has rows in an allocation unit that its catalog does not list";
            pages.scan(unit, &pages.extents_of(unit), |_| {
                Err(unsupported(file, cause, "run DBCC CHECKDB, and take another full backup"))
            })?;
        }
        match catalog.all(SystemTable::Objects, &[]).next() {
            Some(_) => Ok(catalog.clone()),
            None => Err(unsupported(
                file,
                "it has no catalog of SQL Server 2008 or later",
                "give a full backup, or the primary data file",
            )),
        }
    }

    pub(super) fn get(&self, key: Key) -> Option<&Arc<[u8]>> {
        self.rows.get(&key)
    }

    pub(super) fn find(&self, table: SystemTable, key: &[u8]) -> Option<&[u8]> {
        self.get(Key::new(table, key)).map(|row| &**row)
    }

    /// The rows whose keys begin with these bytes.
    pub(super) fn all(&self, table: SystemTable, prefix: &[u8]) -> impl Iterator<Item = &[u8]> + use<'_> {
        let mut last = Key(table, [u8::MAX; KEY_BYTES_MAX]);
        last.1[..prefix.len()].copy_from_slice(prefix);
        self.rows.range(Key::new(table, prefix)..=last).map(|(_, row)| &**row)
    }

    /// The rows of an object's partitions, or of a partition's allocation units, by their ids.
    pub(super) fn children(&self, table: SystemTable, parent: u64) -> impl Iterator<Item = &[u8]> {
        let links = self.children.range((table, parent, 0)..=(table, parent, u64::MAX));
        links.filter_map(move |(_, _, id)| self.find(table, &id.to_le_bytes()))
    }

    pub(super) fn rows_unit(&self, partition: u64) -> Option<UnitId> {
        let row = self.children(SystemTable::Units, partition).find(|row| row.u8_at(12) == Some(IN_ROW_DATA));
        row?.u64_at(4).map(UnitId::new)
    }

    /// The partition that an allocation unit is part of.
    pub(super) fn partition_of(&self, unit: UnitId) -> Option<u64> {
        unit.in_catalog().find_map(|id| self.find(SystemTable::Units, &id.to_le_bytes()))?.u64_at(13)
    }

    pub(super) fn wrapped_keys(&self) -> impl Iterator<Item = &[u8]> {
        let tables = [SystemTable::Values, SystemTable::PairValues, SystemTable::Crypts];
        tables.into_iter().flat_map(|table| self.all(table, &[])).filter_map(wrapped_key)
    }

    /// Returns the row that had this key.
    pub(super) fn set(&mut self, key: Key, row: Option<Arc<[u8]>>) -> Option<Arc<[u8]>> {
        let link = |row: &[u8]| match key.0 {
            SystemTable::Partitions => Some((key.0, row.u32_at(13)?.into(), row.u64_at(4)?)),
            SystemTable::Units => Some((key.0, row.u64_at(13)?, row.u64_at(4)?)),
            _ => None,
        };
        let old = self.get(key).cloned();
        if let Some(link) = old.as_deref().and_then(link) {
            self.children.remove_mut(&link);
        }
        if let Some(link) = row.as_deref().and_then(link) {
            self.children.insert_mut(link);
        }
        match row {
            Some(row) => self.rows.insert_mut(key, row),
            None => _ = self.rows.remove_mut(&key),
        }
        old
    }

    /// The object whose definition or storage a row is part of.
    pub(super) fn object_of(&self, table: SystemTable, row: &[u8]) -> Option<u32> {
        use SystemTable::*;
        match table {
            Objects | Columns | Indexes | IndexColumns => row.u32_at(4),
            Values => row.u32_at(5),
            Partitions => row.u32_at(13),
            Fields => self.owner(row.u64_at(4)?),
            Defaults => self.owner(row.u64_at(5)?),
            Units => self.owner(row.u64_at(13)?),
            Schemas | PairValues | Crypts => None,
        }
    }

    pub(super) fn owner(&self, partition: u64) -> Option<u32> {
        self.find(SystemTable::Partitions, &partition.to_le_bytes())?.u32_at(13)
    }
}
