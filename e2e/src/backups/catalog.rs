//! DDL, as changes to the rows of system tables.

use super::{
    Database, Fields, Table, Transaction,
    database::Storage,
    row::{self, Stored, bytes, nvarchar},
};

const FIELDS: Storage = system(3, 12);
const PARTITIONS: Storage = system(5, 8);
const UNITS: Storage = system(7, 8);
const DEFAULTS: Storage = system(9, 21);
const OBJECTS: Storage = system(34, 4);
const COLUMNS: Storage = system(41, 10);
const INDEXES: Storage = system(54, 8);
const INDEX_COLUMNS: Storage = system(55, 12);
const VALUES: Storage = system(60, 13);

const fn system(object: u64, key_bytes: usize) -> Storage {
    let id = ((object > 7) as u64) << 48 | object << 16;
    Storage { partition: id, unit: id, context: 2, key_bytes, is_replicated: false }
}

#[derive(Clone)]
pub struct ColumnSpec {
    pub name: String,
    pub type_id: u8,
    /// In bytes, or -1.
    pub length: i16,
    pub precision: u8,
    pub scale: u8,
    pub collation: u32,
    /// Of `syscolpars`.
    pub status: u32,
    pub is_stored: bool,
    pub is_encrypted: bool,
}

impl ColumnSpec {
    /// As in `name:nvarchar`.
    pub fn new(declaration: &str) -> Self {
        let (name, kind) = declaration.split_once(':').expect("a column is name:type");
        let (type_id, length, precision, scale) = match kind {
            "int" => (56, 4, 10, 0),
            "bigint" => (127, 8, 19, 0),
            "money" => (60, 8, 19, 4),
            "decimal" => (106, 9, 18, 2),
            "datetime" => (61, 8, 23, 3),
            "datetime2" => (42, 8, 27, 7),
            "varchar" => (167, 200, 0, 0),
            "nvarchar" => (231, 400, 0, 0),
            "varbinary" => (165, -1, 0, 0),
            _ => panic!("the writer has no type {kind}"),
        };
        let (name, collation) = (name.into(), 0x3400_D008);
        Self {
            name,
            type_id,
            length,
            precision,
            scale,
            collation,
            status: 0,
            is_stored: true,
            is_encrypted: false,
        }
    }

    fn is_variable(&self) -> bool {
        self.is_encrypted || matches!(self.type_id, 165 | 167 | 231)
    }
}

#[derive(Clone, Default)]
pub struct TableSpec {
    pub name: String,
    pub columns: Vec<ColumnSpec>,
    /// The first column, an `int`, is its clustered primary key.
    pub has_key: bool,
    pub has_cdc: bool,
    pub is_compressed: bool,
}

impl TableSpec {
    /// A heap, with columns as in `id:int name:nvarchar`.
    pub fn new(name: &str, columns: &str) -> Self {
        Self {
            name: name.into(),
            columns: columns.split(' ').map(ColumnSpec::new).collect(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn keyed(self) -> Self {
        Self { has_key: true, ..self }
    }

    #[must_use]
    pub fn with_cdc(self) -> Self {
        Self { has_cdc: true, ..self }
    }

    /// Fewer values make a row from before the last columns were added.
    pub fn pack(&self, values: &[Stored]) -> Vec<u8> {
        let (mut fixed, mut variable) = (Vec::new(), Vec::new());
        for (column, value) in self.columns.iter().zip(values) {
            match value {
                _ if column.is_variable() => variable.push(value),
                Stored::Bytes(bytes) => fixed.extend_from_slice(bytes),
                _ => fixed.resize(fixed.len() + column.length as usize, 0xEE),
            }
        }
        row::pack(&fixed, &values.iter().map(|value| *value == Stored::Null).collect::<Vec<_>>(), &variable)
    }
}

impl Database {
    pub(super) fn create_catalog(&mut self) {
        self.transact(|database, transaction| {
            for table in
                [UNITS, FIELDS, PARTITIONS, DEFAULTS, OBJECTS, COLUMNS, INDEXES, INDEX_COLUMNS, VALUES]
            {
                database.add(transaction, UNITS, unit_row(table.unit, 1, table.partition), &[]);
            }
            let own = Fields::new(48).u32(4, 34).u32(8, 4).set(17, b"S ");
            database.add(transaction, OBJECTS, own, &[nvarchar("sysschobjs")]);
        });
    }

    /// `fields` has the offsets of the whole row.
    fn add(&mut self, transaction: Transaction, table: Storage, Fields(fields): Fields, variable: &[Stored]) {
        let row = row::pack(&fields[4..], &[false; 16], &variable.iter().collect::<Vec<_>>());
        let key = (table.partition, fields[4..4 + table.key_bytes].to_vec());
        match self.catalog.get(&key).copied().filter(|rid| self.row(*rid)[0] & 0x0E == 0) {
            Some(rid) => self.change_row(transaction, rid, row),
            None => {
                let rid = self.insert_row(transaction, table, row);
                self.catalog.insert(key, rid);
            }
        }
    }

    fn remove(&mut self, transaction: Transaction, table: Storage, prefix: &[u8]) {
        let found = self
            .catalog
            .iter()
            .filter(|((partition, key), _)| *partition == table.partition && key.starts_with(prefix));
        for rid in found.map(|(_, rid)| *rid).filter(|rid| self.row(*rid)[0] & 0x0E == 0).collect::<Vec<_>>()
        {
            self.delete(transaction, rid);
        }
    }

    pub fn create_table(&mut self, transaction: Transaction, spec: TableSpec) -> Table {
        let mut table = Table { object: self.fresh_id(), storage: self.fresh_storage(&spec), spec };
        self.rename(transaction, &mut table, None);
        (0..table.spec.columns.len()).for_each(|index| self.declare_column(transaction, &table, index));
        self.declare_storage(transaction, &table);
        table
    }

    fn fresh_storage(&mut self, spec: &TableSpec) -> Storage {
        let [partition, unit, _large_values] = [(); 3].map(|()| 1 << 56 | u64::from(self.fresh_id()) << 16);
        Storage {
            is_replicated: spec.has_cdc,
            ..Storage::new(partition, unit, if spec.has_key { 4 } else { 0 })
        }
    }

    pub fn rename(&mut self, transaction: Transaction, table: &mut Table, name: Option<&str>) {
        table.spec.name = name.unwrap_or(&table.spec.name).into();
        let object = Fields::new(48).u32(4, table.object).u32(8, 1).set(17, b"U ");
        self.add(transaction, OBJECTS, object, &[nvarchar(&table.spec.name)]);
    }

    /// Also after a change to the column's name or length.
    pub fn declare_column(&mut self, transaction: Transaction, table: &Table, index: usize) {
        let (column, id) = (&table.spec.columns[index], index as u32 + 1);
        let status = column.status | u32::from(table.spec.has_key && index == 0);
        let fields = Fields::new(45)
            .u32(4, table.object)
            .u32(10, id)
            .set(14, [column.type_id])
            .u16(19, column.length as usize);
        let fields =
            fields.set(21, [column.precision, column.scale]).u32(23, column.collation).u32(27, status);
        self.add(transaction, COLUMNS, fields, &[nvarchar(&column.name)]);
        if column.is_encrypted {
            let key = Fields::new(17).set(4, [115]).u32(5, table.object).u32(9, id);
            self.add(transaction, VALUES, key, &[bytes([127, 1, 2, 1, 0, 0, 0, 0, 0, 0])]);
        }
    }

    fn declare_storage(&mut self, transaction: Transaction, table: &Table) {
        let (Storage { partition, unit, .. }, index) = (table.storage, u32::from(table.spec.has_key));
        self.assign_partition(transaction, table);
        self.add(transaction, UNITS, unit_row(unit, 1, partition).set(43, [1]), &[]);
        self.add(transaction, UNITS, unit_row(unit + (1 << 16), 2, partition), &[]);
        (0..table.spec.columns.len()).for_each(|column| self.declare_field(transaction, table, column));
        let status = if table.spec.has_key { 0x2B } else { 0x1 };
        self.add(
            transaction,
            INDEXES,
            Fields::new(39).u32(4, table.object).u32(8, index).u32(12, status).set(21, [index as u8]),
            &[],
        );
        if table.spec.has_key {
            let part =
                Fields::new(26).u32(4, table.object).u32(8, 1).u32(12, 1).u32(16, 3).u32(20, 1).set(24, [1]);
            self.add(transaction, INDEX_COLUMNS, part, &[]);
        }
    }

    fn assign_partition(&mut self, transaction: Transaction, table: &Table) {
        let fields = Fields::new(57)
            .u64(4, table.storage.partition)
            .set(12, [1])
            .u32(13, table.object)
            .u32(17, table.spec.has_key.into());
        self.add(transaction, PARTITIONS, fields.u32(21, 1).set(39, [table.spec.is_compressed.into()]), &[]);
    }

    fn declare_field(&mut self, transaction: Transaction, table: &Table, index: usize) {
        let (column, earlier, id) =
            (&table.spec.columns[index], &table.spec.columns[..index], index as u32 + 1);
        let offset = match column.is_variable() {
            true => -1 - earlier.iter().filter(|column| column.is_variable()).count() as i16,
            false => {
                4 + earlier
                    .iter()
                    .filter(|column| !column.is_variable())
                    .map(|column| column.length)
                    .sum::<i16>()
            }
        };
        let fields = Fields::new(54)
            .u64(4, table.storage.partition)
            .u32(12, id)
            .u32(16, id)
            .u16(36, (table.spec.has_key && index == 0).into());
        let fields = fields
            .set(28, [if column.is_encrypted { 165 } else { column.type_id }])
            .u32(40, table.spec.has_cdc.into());
        if column.is_stored {
            self.add(transaction, FIELDS, fields.u16(44, offset as usize).u16(48, index + 1), &[]);
        }
    }

    /// Touches no row. `default` is a `sql_variant` for the rows that are there.
    pub fn add_column(
        &mut self,
        transaction: Transaction,
        table: &mut Table,
        column: &str,
        default: Option<&[u8]>,
    ) {
        let index = table.spec.columns.len();
        table.spec.columns.push(ColumnSpec::new(column));
        self.declare_column(transaction, table, index);
        self.declare_field(transaction, table, index);
        if let Some(default) = default {
            let key = Fields::new(25).set(4, [1]).u64(5, table.storage.partition).u64(13, index as u64 + 1);
            self.add(transaction, DEFAULTS, key, &[bytes(default)]);
        }
    }

    /// Its place in the rows stays.
    pub fn drop_column(&mut self, transaction: Transaction, table: &Table, index: usize) {
        self.remove(transaction, COLUMNS, &Fields::new(10).u32(0, table.object).u32(6, index as u32 + 1).0);
    }

    /// Copies these rows into a new partition, which is laid out as `table.spec` now says.
    pub fn rebuild(&mut self, transaction: Transaction, table: &mut Table, rows: &[Vec<Stored>]) {
        let old = std::mem::replace(&mut table.storage, self.fresh_storage(&table.spec));
        self.declare_storage(transaction, table);
        for row in rows {
            self.insert_row(
                transaction,
                Storage { is_replicated: false, ..table.storage },
                table.spec.pack(row),
            );
        }
        self.drop_storage(transaction, old);
    }

    fn drop_storage(&mut self, transaction: Transaction, storage: Storage) {
        self.add(transaction, UNITS, unit_row(storage.unit, 1, storage.partition), &[]);
        self.free(storage.unit);
        self.remove(transaction, PARTITIONS, &storage.partition.to_le_bytes());
        self.remove(transaction, UNITS, &storage.unit.to_le_bytes());
    }

    pub fn drop_table(&mut self, transaction: Transaction, table: &Table) {
        self.drop_storage(transaction, table.storage);
        self.remove(transaction, OBJECTS, &table.object.to_le_bytes());
    }

    pub fn truncate(&mut self, transaction: Transaction, table: &Table) {
        let Storage { partition, unit, .. } = table.storage;
        self.add(transaction, UNITS, unit_row(unit, 1, partition), &[]);
        self.free(unit);
    }

    pub fn switch(&mut self, transaction: Transaction, from: &mut Table, to: &mut Table) {
        std::mem::swap(&mut from.storage, &mut to.storage);
        self.assign_partition(transaction, from);
        self.assign_partition(transaction, to);
    }

    pub fn add_column_key(&mut self, transaction: Transaction, wrapped: &[u8]) {
        let key = Fields::new(17).set(4, [114]).u32(5, self.fresh_id());
        self.add(transaction, VALUES, key, &[Stored::Null, bytes(wrapped)]);
    }
}

fn unit_row(unit: u64, kind: u8, partition: u64) -> Fields {
    Fields::new(69).u64(4, unit).set(12, [kind]).u64(13, partition)
}
