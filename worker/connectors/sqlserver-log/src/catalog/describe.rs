//! Compiles a table's rows in the catalog into its shape.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_model::{Extras, Index, Layout, Table, TableId, TableName};

use super::{
    Catalog, Field, Partition, Shape,
    rows::{ENCRYPTED_COLUMN, IN_ROW_DATA, SystemTable},
};
use crate::{
    Unreadable,
    bytes::{Fields, name},
    data::{StoredRow, UnitId},
    encryption::{ColumnKey, MasterKeys},
    values::{Base, CodePage, SqlType, variant_parts},
};

const SCHEMA_CLASS: u8 = 50;
const DBO: u32 = 1;
const SYS: u32 = 4;

/// Bits of the status columns, as SQL Server's own catalog views read them.
mod status {
    pub const OBJECT_IS_SHIPPED: u32 = 0x1;
    pub const OBJECT_IS_IN_MEMORY: u32 = 0x8;
    pub const COLUMN_NOT_NULL: u32 = 0x1;
    pub const COLUMN_IS_IDENTITY: u32 = 0x4;
    pub const COLUMN_IS_FILESTREAM: u32 = 0x20;
    pub const COLUMN_IS_SPARSE: u32 = 0x300_0000;
    pub const FIELD_IS_REPLICATED: u32 = 0x1 | 0x4;
    /// Dropped, or added by the server to make a key unique or to rebuild an index.
    pub const FIELD_IS_HIDDEN: u32 = 0x2 | 0x10 | 0x40;
    pub const INDEX_IS_INDEX: u32 = 0x1;
    pub const INDEX_IS_UNIQUE: u32 = 0x8;
    pub const INDEX_IS_PRIMARY: u32 = 0x20;
    pub const INDEX_IS_DISABLED: u32 = 0x80;
    pub const INDEX_HAS_FILTER: u32 = 0x2_0000;
    pub const KEY_DESCENDS: u32 = 0x4;
}

/// What the user has chosen about how tables are read.
#[derive(Clone, Default)]
pub struct Describer {
    /// Without them, encrypted columns are bytes.
    pub master_keys: Option<Arc<MasterKeys>>,
    /// Go without computed columns that are not stored, rather than refuse their tables.
    pub omits_computed: bool,
}

/// A row of `syscolpars`.
struct Declared {
    id: u32,
    name: String,
    status: u32,
    sql_type: Option<SqlType>,
    is_encrypted: bool,
}

fn has(row: &[u8], offset: usize, bits: u32) -> bool {
    StoredRow::parse(row)
        .and_then(|row| row.fixed(offset, 4)?.u32_at(0))
        .is_some_and(|status| status & bits != 0)
}

fn name_of(row: &[u8]) -> Option<String> {
    Some(name(StoredRow::parse(row)?.variable(0)?.0))
}

impl Catalog {
    /// Users' tables, without those that SQL Server made for itself.
    pub fn tables(&self) -> Vec<(u32, TableName)> {
        let objects =
            self.all(SystemTable::Objects, &[]).filter(|row| !has(row, 13, status::OBJECT_IS_SHIPPED));
        objects.filter_map(|row| Some((row.u32_at(4)?, self.table_name(row)?))).collect()
    }

    fn table_name(&self, object: &[u8]) -> Option<TableName> {
        let id = object.u32_at(8).filter(|schema| *schema != SYS && object.slice_at(17, 2) == Some(b"U "))?;
        let schema = self.find(SystemTable::Schemas, &[&[SCHEMA_CLASS], &id.to_le_bytes()[..]].concat());
        let schema = schema.and_then(name_of).or((id == DBO).then(|| "dbo".into()))?;
        Some(TableName { schema: Some(schema), name: name_of(object)? })
    }

    /// The partitions that hold a table's rows. While one is rebuilt, its copy has a higher id.
    pub(super) fn live_partitions(&self, object: u32) -> Vec<&[u8]> {
        let mut by_number = BTreeMap::new();
        let rows = self.children(SystemTable::Partitions, object.into());
        for row in
            rows.filter(|row| row.u8_at(12) == Some(1) && row.u32_at(17).is_some_and(|index| index <= 1))
        {
            by_number.entry(row.u32_at(21)).or_insert(row);
        }
        by_number.into_values().collect()
    }

    fn declared(&self, object: u32) -> Option<Vec<Declared>> {
        let declare = |row: &[u8]| {
            let (id, code_page) = (row.u32_at(10)?, CodePage::of(row.u32_at(23)?, self.collation));
            let (max_length, precision, scale) = (row.u16_at(19)? as i16, row.u8_at(21)?, row.u8_at(22)?);
            let sql_type = Base::from_id(row.u8_at(14)?).map(|base| SqlType {
                base,
                max_length,
                precision,
                scale,
                code_page,
            });
            let key = [&[ENCRYPTED_COLUMN], &object.to_le_bytes()[..], &id.to_le_bytes()].concat();
            let is_encrypted = self.find(SystemTable::Values, &key).is_some();
            Some(Declared { id, name: name_of(row)?, status: row.u32_at(27)?, sql_type, is_encrypted })
        };
        let mut columns: Vec<_> =
            self.all(SystemTable::Columns, &object.to_le_bytes()).map(declare).collect::<Option<_>>()?;
        columns.sort_by_key(|column| column.id);
        Some(columns)
    }

    /// The rows of a partition's fields, by the ids of their columns.
    fn fields(&self, partition: u64) -> BTreeMap<u32, &[u8]> {
        let rows = self.all(SystemTable::Fields, &partition.to_le_bytes());
        rows.filter(|row| !has(row, 40, status::FIELD_IS_HIDDEN))
            .filter_map(|row| Some((row.u32_at(12)?, row)))
            .collect()
    }

    fn indexes(&self, object: u32) -> impl Iterator<Item = (&[u8], Vec<(u32, bool)>)> {
        let rows = self.all(SystemTable::Indexes, &object.to_le_bytes());
        let rows = rows
            .filter(|row| has(row, 12, status::INDEX_IS_INDEX) && !has(row, 12, status::INDEX_IS_DISABLED));
        rows.filter_map(|row| {
            let parts = self.all(SystemTable::IndexColumns, row.slice_at(4, 8)?);
            let parts = parts.filter_map(|part| {
                Some((part.u8_at(24)?, (part.u32_at(20)?, has(part, 16, status::KEY_DESCENDS))))
            });
            let by_ordinal: BTreeMap<_, _> = parts.filter(|(ordinal, _)| *ordinal > 0).collect();
            Some((row, by_ordinal.into_values().collect()))
        })
    }

    pub fn extras(&self, object: u32) -> Extras {
        let others = self
            .indexes(object)
            .filter(|(row, columns)| !columns.is_empty() && !has(row, 12, status::INDEX_IS_PRIMARY));
        let indexes = others.map(|(row, columns)| Index {
            name: name_of(row).unwrap_or_default(),
            is_unique: has(row, 12, status::INDEX_IS_UNIQUE),
            columns: if has(row, 12, status::INDEX_HAS_FILTER) { Vec::new() } else { columns },
            native: None,
        });
        let identities = self
            .declared(object)
            .into_iter()
            .flatten()
            .filter(|column| column.status & status::COLUMN_IS_IDENTITY != 0);
        Extras { indexes: indexes.collect(), identities: identities.map(|column| column.id).collect() }
    }
}

impl Describer {
    /// `None` unless the object is a table.
    pub fn shape(&self, catalog: &Catalog, object: u32) -> Option<Shape> {
        let row = catalog.find(SystemTable::Objects, &object.to_le_bytes())?;
        let table = Table {
            id: TableId(object.to_string()),
            name: catalog.table_name(row)?,
            columns: Vec::new(),
            key: Vec::new(),
            key_is_deferrable: false,
            evidence: Default::default(),
        };
        let partitions =
            catalog.live_partitions(object).into_iter().filter_map(|row| storage(catalog, row.u64_at(4)?));
        let mut draft = Draft {
            catalog,
            object,
            table,
            partitions: partitions.collect(),
            backfill: Vec::new(),
            column_keys: None,
        };
        let outcome =
            draft.check_storage(row).and_then(|()| draft.add_columns(self)).and_then(|()| draft.add_key());
        let Draft { table, partitions, backfill, column_keys, .. } = draft;
        let mut fields = partitions.iter().flat_map(|partition| catalog.fields(partition.id).into_values());
        let is_replicated = fields.any(|row| has(row, 40, status::FIELD_IS_REPLICATED));
        drop(fields);
        let layout = match outcome {
            Ok(()) => Layout::backfilled(table, backfill),
            Err(cause) => Layout::faulted(table.clone(), cause.problem(&table.name)),
        };
        Some(Shape { layout, partitions, is_replicated, column_keys })
    }
}

fn storage(catalog: &Catalog, id: u64) -> Option<Partition> {
    let others = catalog.children(SystemTable::Units, id).filter(|row| row.u8_at(12) != Some(IN_ROW_DATA));
    let large_units = others.map(|row| row.u64_at(4).map(UnitId::new)).collect::<Option<_>>()?;
    Some(Partition {
        id,
        unit: catalog.rows_unit(id),
        large_units,
        fields: Vec::new(),
        clustered_key: Vec::new(),
    })
}

struct Draft<'a> {
    catalog: &'a Catalog,
    object: u32,
    table: Table,
    partitions: Vec<Partition>,
    backfill: Vec<Option<Vec<u8>>>,
    column_keys: Option<Arc<[ColumnKey]>>,
}

impl Draft<'_> {
    fn check_storage(&self, object: &[u8]) -> Result<(), Unreadable> {
        const CLUSTERED_COLUMNSTORE: u8 = 5;
        const HASH: u8 = 7;
        let has_index = |kind| self.catalog.indexes(self.object).any(|(row, _)| row.u8_at(21) == Some(kind));
        let is_compressed =
            self.catalog.live_partitions(self.object).iter().any(|row| row.u8_at(39) != Some(0));
        if has(object, 44, status::OBJECT_IS_IN_MEMORY) || has_index(HASH) {
            Err(Unreadable::unsupported("it is memory-optimized"))
        } else if has_index(CLUSTERED_COLUMNSTORE) {
            Err(Unreadable::unsupported("it is a columnstore"))
        } else if is_compressed {
            let remedy = "rebuild it WITH (DATA_COMPRESSION = NONE), take a full backup and reload it, or leave it out with spec.tables.exclude";
            Err(Unreadable::new("compressed-table", "it has row or page compression", remedy))
        } else if self.partitions.is_empty() {
            Err(Unreadable::unsupported("it has no pages of its own"))
        } else {
            Ok(())
        }
    }

    fn add_columns(&mut self, describer: &Describer) -> Result<(), Unreadable> {
        let declared =
            self.catalog.declared(self.object).ok_or_else(|| Unreadable::malformed("its definition"))?;
        let fields: Vec<_> =
            self.partitions.iter().map(|partition| self.catalog.fields(partition.id)).collect();
        for column in declared {
            let rows: Option<Vec<_>> = fields.iter().map(|fields| fields.get(&column.id).copied()).collect();
            let added = match rows {
                _ if column.status & status::COLUMN_IS_SPARSE != 0 => {
                    Err(Unreadable::unsupported("values are sparse"))
                }
                _ if column.status & status::COLUMN_IS_FILESTREAM != 0 => {
                    Err(Unreadable::unsupported("values are in FILESTREAM"))
                }
                Some(rows) => self.add_column(describer, &column, &rows),
                None if describer.omits_computed => Ok(()),
                None => {
                    let remedy = "make the column PERSISTED, or set omitComputedColumns in the Endpoint to go without it";
                    Err(Unreadable::new(
                        "computed-column",
                        "values are computed when they are read, and never stored",
                        remedy,
                    ))
                }
            };
            added.map_err(|cause| cause.in_column(&column.name))?;
        }
        for (partition, fields) in self.partitions.iter_mut().zip(fields) {
            let ordinals = self
                .table
                .columns
                .iter()
                .enumerate()
                .filter_map(|(index, column)| Some((fields.get(&column.id)?.u16_at(36)?, index)));
            partition.clustered_key = ordinals
                .filter(|(ordinal, _)| *ordinal > 0)
                .collect::<BTreeMap<_, _>>()
                .into_values()
                .collect();
        }
        Ok(())
    }

    /// `rows` has the column's field in each partition.
    fn add_column(
        &mut self,
        describer: &Describer,
        column: &Declared,
        rows: &[&[u8]],
    ) -> Result<(), Unreadable> {
        let declared =
            column.sql_type.ok_or_else(|| Unreadable::unsupported("the type is one that we do not know"))?;
        let sql_type = match &describer.master_keys {
            None if column.is_encrypted => SqlType::CIPHERTEXT,
            Some(master_keys) if column.is_encrypted => self.unwrap_keys(master_keys).map(|()| declared)?,
            _ => declared,
        };
        let mut defaults = Vec::new();
        for (partition, row) in self.partitions.iter_mut().zip(rows) {
            let field = row.u16_at(44).zip(row.u16_at(48)).zip(row.u8_at(52));
            let ((offset, null_bit), bit) = field.ok_or_else(|| Unreadable::malformed("its definition"))?;
            let stored_as = row.u8_at(28).and_then(Base::from_id);
            let is_bytes = matches!(stored_as, Some(Base::VarBinary | Base::Binary));
            if stored_as != Some(declared.base)
                && !(is_bytes && (column.is_encrypted || declared.base == Base::Clr))
            {
                return Err(Unreadable::unsupported(
                    "values are stored as another type than the declared one",
                ));
            }
            partition.fields.push(Field {
                is_encrypted: column.is_encrypted,
                ..Field::new(sql_type, offset as i16, null_bit, bit)
            });
            defaults.push(default_of(self.catalog, row, sql_type)?);
        }
        // A partition that was rebuilt has no row that needs one.
        let default = defaults.iter().flatten().next().cloned();
        if defaults.iter().flatten().any(|other| Some(other) != default.as_ref()) {
            return Err(Unreadable::unsupported("partitions have different defaults for their older rows"));
        }
        self.backfill.push(default);
        self.table.columns.push(sql_type.column(
            column.id,
            column.name.clone(),
            column.status & status::COLUMN_NOT_NULL == 0,
        ));
        Ok(())
    }

    fn unwrap_keys(&mut self, master_keys: &MasterKeys) -> Result<(), Unreadable> {
        let unwrap =
            || self.catalog.wrapped_keys().filter_map(|wrapped| master_keys.unwrap(wrapped)).collect();
        let (cause, remedy) = (
            "no column key of the database opens with the master keys",
            "give the right ones in alwaysEncrypted",
        );
        match self.column_keys.get_or_insert_with(unwrap).is_empty() {
            true => Err(Unreadable::new("wrong-master-key", cause, remedy)),
            false => Ok(()),
        }
    }

    fn add_key(&mut self) -> Result<(), Unreadable> {
        let primary =
            self.catalog.indexes(self.object).find(|(row, _)| has(row, 12, status::INDEX_IS_PRIMARY));
        let position = |(id, _): &(u32, bool)| self.table.columns.iter().position(|column| column.id == *id);
        let key: Option<_> = primary.iter().flat_map(|(_, columns)| columns).map(position).collect();
        self.table.key =
            key.ok_or_else(|| Unreadable::unsupported("its key has a column that is not stored"))?;
        Ok(())
    }
}

/// What rows that are older than a column have in it, if not NULL.
fn default_of(catalog: &Catalog, field: &[u8], sql_type: SqlType) -> Result<Option<Vec<u8>>, Unreadable> {
    const DEFAULT_CLASS: u8 = 1;
    let key = [&[DEFAULT_CLASS], &field[4..12], &field[16..20]].concat();
    let Some(row) = catalog.find(SystemTable::Defaults, &key) else { return Ok(None) };
    let value = StoredRow::parse(row).and_then(|row| variant_parts(row.variable(0)?.0));
    let is_same = |(stored_as, _): &(SqlType, _)| {
        stored_as.base == sql_type.base && stored_as.fixed_bytes() <= sql_type.fixed_bytes()
    };
    let ((stored_as, bytes), mut cell) =
        (value.filter(is_same).ok_or_else(|| Unreadable::malformed("the default"))?, Vec::new());
    SqlType { scale: stored_as.scale, ..sql_type }.pack(bytes, &mut cell).map(|()| Some(cell))
}
