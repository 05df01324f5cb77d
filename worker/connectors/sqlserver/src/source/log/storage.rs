//! Where the rows of tables are, and where each row keeps its columns, as the catalog has it now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_model::Result;

use crate::{
    catalog::{ObjectId, TABLES_AT_A_TIME},
    sql::list,
    tds::Connection,
};

/// Each table's partitions, by their ids.
pub type Storage = BTreeMap<u64, Partition>;

/// It is kept in a note, so its serialised form is part of the state's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// By the ids of their columns.
    pub fields: BTreeMap<u32, Field>,
    /// The allocation units of its large values.
    pub large_units: Vec<u64>,
    pub is_compressed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub offset: i16,
    pub null_bit: u16,
    pub bit: u8,
    pub type_id: u8,
    /// Rows from before the column was added hold its default, without storing it.
    pub has_default: bool,
}

pub async fn read(connection: &mut Connection, ids: &[ObjectId]) -> Result<BTreeMap<ObjectId, Storage>> {
    let mut tables = BTreeMap::<_, Storage>::new();
    for ids in ids.chunks(TABLES_AT_A_TIME).map(list) {
        let sql = format!(
            "SELECT p.object_id, p.partition_id, p.data_compression, c.partition_column_id, c.leaf_offset, c.leaf_null_bit,
                c.leaf_bit_position, c.system_type_id, c.has_default
            FROM sys.partitions p LEFT JOIN sys.system_internals_partition_columns c
                ON c.partition_id = p.partition_id AND c.is_dropped = 0 AND c.is_uniqueifier = 0
            WHERE p.object_id IN ({ids}) AND p.index_id <= 1;
            SELECT p.object_id, p.partition_id, u.allocation_unit_id
            FROM sys.partitions p JOIN sys.allocation_units u ON u.container_id = p.partition_id
            WHERE p.object_id IN ({ids}) AND p.index_id <= 1 AND u.type > 1 ORDER BY u.allocation_unit_id"
        );
        for row in connection.rows(sql).await? {
            let partition = tables.entry(row.int(0)?).or_default().entry(row.int(1)?).or_default();
            if row.set() == 1 {
                partition.large_units.push(row.int(2)?);
                continue;
            }
            partition.is_compressed = row.flag(2);
            if let Ok(column) = row.int(3) {
                let (offset, null_bit, bit, type_id) = (row.int(4)?, row.int(5)?, row.int(6)?, row.int(7)?);
                partition
                    .fields
                    .insert(column, Field { offset, null_bit, bit, type_id, has_default: row.flag(8) });
            }
        }
    }
    Ok(tables)
}
