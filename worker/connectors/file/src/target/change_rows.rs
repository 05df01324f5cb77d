//! A change as one or two rows: some header columns, then the table's own.

use std::sync::{Arc, atomic::Ordering};

use tailrace_model::{
    Cell, Change, Column, DataType, Layout, Operation, Result, Row, RowBuilder, Table, Value,
};

use super::staging::Claimed;

pub const SEQUENCE: &str = "_sequence";
pub const HEADER: [(&str, DataType); 6] = [
    ("_operation", DataType::String(None)),
    ("_table", DataType::String(None)),
    (SEQUENCE, DataType::Int64),
    ("_commit_time", DataType::TimestampTz),
    ("_user", DataType::String(None)),
    ("_unchanged", DataType::String(None)),
];
const SEQUENCE_COLUMN: usize = 2;
const TIME_COLUMN: usize = 3;
const BEFORE_IMAGE: &str = "BEFOREIMAGE";

/// When a transaction committed, in microseconds since 1970.
#[derive(Clone, Copy)]
pub enum CommitTime {
    Known(Option<i64>),
    /// The transaction has not ended. Its rows get their time from [`set_commit_time`].
    Open,
}

pub fn layout(table: &Layout) -> Arc<Layout> {
    let header = HEADER.map(|(name, data_type)| Column {
        id: 0,
        name: name.to_owned(),
        data_type,
        nullable: true,
        native: None,
    });
    let columns = header.into_iter().chain(table.table.columns.iter().cloned()).collect();
    Layout::neutral(Table { columns, key: Vec::new(), ..table.table.clone() })
}

pub fn sequence(row: Row<'_>) -> i64 {
    let Cell::Bytes(bytes) = row.cell(SEQUENCE_COLUMN) else { return 0 };
    bytes.try_into().map_or(0, i64::from_be_bytes)
}

pub fn is_before_image(row: Row<'_>) -> bool {
    row.cell(0) == Cell::Bytes(BEFORE_IMAGE.as_bytes())
}

pub fn lacks_commit_time(row: Row<'_>) -> bool {
    row.cell(TIME_COLUMN) == Cell::Unchanged
}

pub fn set_commit_time<'a>(row: Row<'_>, micros: Option<i64>, out: &'a mut Vec<u8>) -> Row<'a> {
    out.clear();
    let mut copy = RowBuilder::new(out, row.cells().count());
    for (column, cell) in row.cells().enumerate() {
        if column == TIME_COLUMN { add_time(&mut copy, CommitTime::Known(micros)) } else { copy.cell(cell) }
    }
    Row::new(out)
}

fn add_time(row: &mut RowBuilder<'_>, time: CommitTime) {
    match time {
        CommitTime::Known(Some(micros)) => row.value(Value::TimestampTz(micros.saturating_mul(10))),
        CommitTime::Known(None) => row.cell(Cell::Null),
        CommitTime::Open => row.cell(Cell::Unchanged),
    }
}

/// Packs one table's changes.
pub struct ChangePacker<'a> {
    claimed: &'a Claimed,
    table: String,
    scratch: Vec<u8>,
    pub rows: Vec<u8>,
    pub count: usize,
}

impl<'a> ChangePacker<'a> {
    pub fn new(claimed: &'a Claimed, layout: &Layout) -> Self {
        Self {
            claimed,
            table: layout.table.name.to_string(),
            scratch: Vec::new(),
            rows: Vec::new(),
            count: 0,
        }
    }

    pub fn add(&mut self, change: Change<'_>, time: CommitTime) -> Result<()> {
        let time = change.stamp.time_micros().map_or(time, |own| CommitTime::Known(Some(own)));
        let mut add = |operation, image| self.add_row(change, operation, image, time);
        match change.operation {
            Operation::Insert => add("INSERT", change.after),
            Operation::Update if change.before.is_some() => {
                add(BEFORE_IMAGE, change.before).and_then(|()| add("UPDATE", change.after))
            }
            Operation::Update => add("UPDATE", change.after),
            Operation::Delete => add("DELETE", change.before),
            Operation::Truncate => add("TRUNCATE", None),
            Operation::Define => Ok(()),
        }
    }

    fn add_row(
        &mut self,
        change: Change<'_>,
        operation: &str,
        image: Option<Row<'_>>,
        time: CommitTime,
    ) -> Result<()> {
        let (layout, columns) = (change.layout, &change.layout.table.columns);
        let cells = || {
            image.into_iter().flat_map(Row::cells).chain(std::iter::repeat(Cell::Null)).take(columns.len())
        };
        let unchanged = cells()
            .zip(columns)
            .filter(|(cell, _)| matches!(operation, "INSERT" | "UPDATE") && *cell == Cell::Unchanged);
        let unchanged: Vec<_> = unchanged.map(|(_, column)| column.name.as_str()).collect();
        let unchanged = (!unchanged.is_empty()).then(|| serde_json::json!(unchanged).to_string());

        let mut row = RowBuilder::new(&mut self.rows, HEADER.len() + columns.len());
        row.value(Value::String(operation));
        row.value(Value::String(&self.table));
        row.value(Value::Int(self.claimed.sequence.fetch_add(1, Ordering::Relaxed) as i64 + 1));
        add_time(&mut row, time);
        for text in [change.stamp.user(), unchanged.as_deref()] {
            row.cell(text.map_or(Cell::Null, |text| Cell::Bytes(text.as_bytes())));
        }
        for (column, cell) in cells().enumerate() {
            let Cell::Bytes(bytes) = cell else {
                row.cell(Cell::Null);
                continue;
            };
            let value = layout.value(column, bytes, &mut self.scratch)?;
            self.claimed.output.encoding.check(layout, column, value)?;
            row.value(value);
        }
        self.count += 1;
        Ok(())
    }
}
