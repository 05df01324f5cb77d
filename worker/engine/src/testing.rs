//! Small tables and rows for unit tests.

use std::sync::Arc;

use tailrace_model::{
    Cell, Change, Changes, Column, DataType, Layout, Operation, Row, RowBuilder, Table, TableId, TableName,
    Value,
};

/// Three integer columns, of which the first may be the key.
pub fn table(name: &str, has_key: bool) -> Table {
    let column =
        |id| Column { id, name: format!("c{id}"), data_type: DataType::Int64, nullable: false, native: None };
    Table {
        id: TableId(name.into()),
        name: TableName { schema: None, name: name.into() },
        columns: (1..=3).map(column).collect(),
        key: if has_key { vec![0] } else { vec![] },
        key_is_deferrable: false,
        evidence: serde_json::Value::Null,
    }
}

pub fn layout(name: &str, has_key: bool) -> Arc<Layout> {
    Layout::neutral(table(name, has_key))
}

/// `None` is an unchanged cell.
pub type Cells = [Option<i64>; 3];

pub fn push(
    changes: &mut Changes,
    layout: &Arc<Layout>,
    operation: Operation,
    before: Option<Cells>,
    after: Option<Cells>,
) {
    let pack = |cells: Cells| {
        let mut bytes = Vec::new();
        let mut row = RowBuilder::new(&mut bytes, cells.len());
        for cell in cells {
            match cell {
                Some(number) => row.value(Value::Int(number)),
                None => row.cell(Cell::Unchanged),
            }
        }
        bytes
    };
    let (before, after) = (before.map(pack), after.map(pack));
    changes.push(Change {
        stamp: Default::default(),
        layout,
        operation,
        before: before.as_deref().map(Row::new),
        after: after.as_deref().map(Row::new),
    });
}

pub fn insert(changes: &mut Changes, layout: &Arc<Layout>, key: i64, value: i64) {
    push(changes, layout, Operation::Insert, None, Some([Some(key), Some(value), Some(value)]));
}

pub fn cells(row: Row<'_>) -> Cells {
    std::array::from_fn(|column| match row.cell(column) {
        Cell::Bytes(bytes) => Some(i64::from_be_bytes(bytes.try_into().unwrap())),
        _ => None,
    })
}
