//! Tables as the catalog views describe them.

use std::collections::BTreeMap;

use tailrace_model::{Result, TableName};

use crate::{
    sql::{list, qualified},
    tds::{Connection, Record},
    types::ColumnType,
};

pub type ObjectId = i32;

/// How many tables one statement asks about.
pub const TABLES_AT_A_TIME: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub id: ObjectId,
    pub schema: String,
    pub name: String,
    /// Changes with every ALTER.
    pub modified: String,
    pub is_memory_optimized: bool,
    pub is_readable: bool,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub id: u32,
    pub name: String,
    pub sql_type: ColumnType,
    pub is_nullable: bool,
    pub is_identity: bool,
    pub is_computed: bool,
    /// A computed column's, if the login may see it.
    pub formula: Option<String>,

    pub is_sparse: bool,
    pub is_column_set: bool,
    pub is_masked: bool,
    /// The period of a temporal table.
    pub is_generated: bool,
    /// The column encryption key of Always Encrypted.
    pub key_id: Option<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexDefinition {
    pub name: String,
    pub is_primary: bool,
    pub is_unique: bool,
    /// An enabled B-tree without a filter.
    pub is_plain: bool,
    /// Each column, and whether it descends.
    pub columns: Vec<(u32, bool)>,
}

impl Definition {
    pub fn quoted(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    pub fn table_name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn column(&self, id: u32) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn primary_key(&self) -> Option<&IndexDefinition> {
        self.indexes.iter().find(|index| index.is_primary)
    }
}

/// The tables that exist, of those asked for.
pub async fn read(connection: &mut Connection, ids: &[ObjectId]) -> Result<BTreeMap<ObjectId, Definition>> {
    let mut tables = BTreeMap::new();
    for ids in ids.chunks(TABLES_AT_A_TIME).map(list) {
        let sql = format!(
            "SELECT object_id, SCHEMA_NAME(schema_id), name, modify_date, is_memory_optimized,
                HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)) + N'.' + QUOTENAME(name), 'OBJECT', 'SELECT')
            FROM sys.tables WHERE object_id IN ({ids});
            SELECT c.object_id, c.column_id, c.name, COALESCE(TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id)),
                c.system_type_id, c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_identity,
                c.is_computed, f.definition, c.is_sparse, c.is_column_set, c.is_masked, c.generated_always_type,
                c.column_encryption_key_id, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int)
            FROM sys.columns c LEFT JOIN sys.computed_columns f ON f.object_id = c.object_id AND f.column_id = c.column_id
            WHERE c.object_id IN ({ids}) ORDER BY c.object_id, c.column_id;
            SELECT i.object_id, i.name, i.is_primary_key, i.is_unique, i.type, i.has_filter, i.is_disabled,
                k.column_id, k.is_descending_key
            FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
            WHERE i.object_id IN ({ids}) AND k.key_ordinal > 0 ORDER BY i.object_id, i.index_id, k.key_ordinal"
        );
        for row in connection.rows(sql).await? {
            let id = row.int(0)?;
            match (row.set(), tables.get_mut(&id)) {
                (0, _) => drop(tables.insert(id, table(&row)?)),
                (1, Some(table)) => table.columns.push(column(&row)?),
                (_, Some(table)) => add_index_column(&mut table.indexes, &row)?,
                (_, None) => {}
            }
        }
    }
    Ok(tables)
}

fn table(row: &Record) -> Result<Definition> {
    Ok(Definition {
        id: row.int(0)?,
        schema: row.name(1)?,
        name: row.name(2)?,
        modified: row.shown(3)?.unwrap_or_default(),
        is_memory_optimized: row.flag(4),
        is_readable: row.flag(5),
        columns: Vec::new(),
        indexes: Vec::new(),
    })
}

fn column(row: &Record) -> Result<ColumnDefinition> {
    let sql_type = ColumnType {
        name: row.text(3).unwrap_or_default().into(),
        system_id: row.int(4)?,
        length: row.int(5)?,
        precision: row.int(6)?,
        scale: row.int(7)?,
        collation: row.text(8).map(Into::into),
        code_page: row.int(18).unwrap_or(0),
    };
    Ok(ColumnDefinition {
        id: row.int(1)?,
        name: row.name(2)?,
        sql_type,
        is_nullable: row.flag(9),
        is_identity: row.flag(10),
        is_computed: row.flag(11),
        formula: row.text(12).map(Into::into),
        is_sparse: row.flag(13),
        is_column_set: row.flag(14),
        is_masked: row.flag(15),
        is_generated: row.flag(16),
        key_id: row.int(17).ok(),
    })
}

fn add_index_column(indexes: &mut Vec<IndexDefinition>, row: &Record) -> Result<()> {
    let (name, column) = (row.name(1)?, (row.int(7)?, row.flag(8)));
    match indexes.last_mut().filter(|index| index.name == name) {
        Some(index) => index.columns.push(column),
        None => indexes.push(IndexDefinition {
            name,
            is_primary: row.flag(2),
            is_unique: row.flag(3),
            is_plain: row.int::<u8>(4)? <= 2 && !row.flag(5) && !row.flag(6),
            columns: vec![column],
        }),
    }
    Ok(())
}
