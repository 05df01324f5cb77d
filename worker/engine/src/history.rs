//! Store Changes: each change as a row of its table's change table, or of the audit table.
//!
//! Such a row travels in its change's batch, under the same table id, so it is written exactly when
//! the change counts as applied.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_crds::{StoreChanges, StoreMode};
use tailrace_model::{
    Cell, Change, Column, DataType, Ddl, Error, Layout, Operation, Purpose, Result, Row, RowBuilder,
    TICKS_PER_SECOND, Table, TableName, Target, Value,
};
use tailrace_transform::Header;

use crate::{journal::image, schema};

const TEXT: DataType = DataType::String(None);
const SEQUENCE: (&str, DataType) = ("change_seq", DataType::String(Some(35)));
const LETTER: (&str, DataType) = ("change_oper", DataType::String(Some(1)));
const POSITION: (&str, DataType) = ("stream_position", DataType::String(Some(128)));
const OPERATION: (&str, DataType) = ("operation", DataType::String(Some(12)));
const TRANSACTION: (&str, DataType) = ("transaction_id", DataType::String(Some(32)));
const TIME: (&str, DataType) = ("timestamp", DataType::Timestamp);
const HEADERS: [(&str, DataType); 7] =
    [SEQUENCE, LETTER, ("change_mask", DataType::Bytes), POSITION, OPERATION, TRANSACTION, TIME];
const AUDIT: [(&str, DataType); 11] = [
    ("task_name", TEXT),
    SEQUENCE,
    LETTER,
    POSITION,
    ("schema_name", TEXT),
    ("table_name", TEXT),
    OPERATION,
    TRANSACTION,
    TIME,
    ("change_record", DataType::Json),
    ("bu_change_record", DataType::Json),
];

/// What is stored so that `change_seq` never goes back: a count of sessions, and the latest time used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub session: u32,
    pub centiseconds: i64,
}

/// Makes each `change_seq`: 16 digits of time, 7 of the session, and 12 that count its changes.
pub(crate) struct Numbering {
    pub sequence: Sequence,
    count: u64,
    pub text: String,
}

impl Numbering {
    const PREFIX_DIGITS: usize = 23;

    pub fn new(sequence: Sequence) -> Self {
        Self { sequence, count: 0, text: String::new() }
    }

    /// Returns whether `sequence` has to be stored again.
    pub fn next(&mut self, time_micros: Option<i64>) -> bool {
        let now = || jiff::Timestamp::now().as_microsecond();
        let centiseconds = time_micros.unwrap_or_else(now) / 10_000;
        let is_later = centiseconds > self.sequence.centiseconds;
        if is_later || self.text.is_empty() {
            let Sequence { session, centiseconds: latest } = &mut self.sequence;
            *latest = centiseconds.max(*latest);
            let time = jiff::Timestamp::from_millisecond(*latest * 10).unwrap_or(jiff::Timestamp::MAX);
            self.text = format!("{}{:02}{session:07}", time.strftime("%Y%m%d%H%M%S"), *latest % 100);
        }
        self.count += 1;
        self.text.truncate(Self::PREFIX_DIGITS);
        self.text += &format!("{:012}", self.count);
        is_later
    }
}

/// Where the changes of rows in this layout are stored.
pub(crate) fn layout(settings: &StoreChanges, target: &dyn Target, rows: &Layout) -> Result<Arc<Layout>> {
    let own = |prefix: &str, columns: &[(&str, DataType)]| -> Vec<_> {
        let column = |(index, (name, data_type)): (usize, &(&str, DataType))| Column {
            id: u32::MAX - index as u32,
            name: format!("{prefix}{name}"),
            data_type: *data_type,
            nullable: index > 1,
            native: None,
        };
        columns.iter().enumerate().map(column).collect()
    };
    let table = &rows.table;
    let (name, mut columns, carried) = match settings.mode {
        StoreMode::ChangeTables => {
            let name =
                TableName { name: format!("{}{}", table.name.name, settings.suffix), ..table.name.clone() };
            (name, own(&settings.header_prefix, &HEADERS), &table.columns[..])
        }
        StoreMode::AuditTable => {
            let name = target.control_table("attrep_audit_table");
            (name.ok_or_else(|| Error::internal("a log has no audit table"))?, own("", &AUDIT), &[][..])
        }
    };
    let origins: Vec<_> = columns.iter().map(|_| None).chain((0..carried.len()).map(Some)).collect();
    columns.extend(carried.iter().map(|column| Column { nullable: true, ..column.clone() }));
    let (id, evidence) = (table.id.clone(), serde_json::Value::Null);
    let stored = Table { id, name, columns, key: vec![0, 1], key_is_deferrable: false, evidence };
    Ok(rows.derived(stored, &origins, Purpose::History))
}

/// What makes the target ready for rows of this layout. `known` is the table as it was last made.
pub(crate) fn steps(settings: &StoreChanges, known: Option<&Table>, layout: &Arc<Layout>) -> Vec<Ddl> {
    let is_change_table =
        |table: &&Table| table.columns.first().is_some_and(|first| first.data_type == SEQUENCE.1);
    match known.filter(is_change_table) {
        Some(known) if settings.mode == StoreMode::ChangeTables => schema::alter(known, layout),
        _ => vec![Ddl::EnsureTable(layout.clone())],
    }
}

pub(crate) struct Recorder<'a> {
    pub settings: &'a StoreChanges,
    pub task: &'a str,
    pub layout: &'a Arc<Layout>,
    pub header: Header<'a>,
}

impl Recorder<'_> {
    /// `add` gets the insert of each row that stands for the change.
    pub fn record(&self, change: Change<'_>, buffer: &mut Vec<u8>, mut add: impl FnMut(Change<'_>)) {
        let before =
            change.before.filter(|_| change.operation == Operation::Update && self.settings.before_images);
        let (operation, image) = match change.operation {
            Operation::Insert => ("INSERT", change.after),
            Operation::Update => ("UPDATE", change.after),
            Operation::Delete => ("DELETE", change.before),
            _ => ("TRUNCATE", None),
        };
        let mut write = |operation, image, earlier| {
            buffer.clear();
            let mut row = RowBuilder::new(buffer, self.layout.table.columns.len());
            match self.settings.mode {
                StoreMode::ChangeTables => self.change_row(&change, operation, image, earlier, &mut row),
                StoreMode::AuditTable => self.audit_row(&change, operation, [image, before], &mut row),
            }
            let (after, stamp) = (Some(Row::new(buffer)), Default::default());
            add(Change { layout: self.layout, operation: Operation::Insert, before: None, after, stamp });
        };
        if before.is_some() && self.settings.mode == StoreMode::ChangeTables {
            write("BEFOREIMAGE", before, None);
        }
        write(operation, image, change.before.filter(|_| change.operation == Operation::Update));
    }

    fn change_row(
        &self,
        change: &Change<'_>,
        operation: &str,
        image: Option<Row<'_>>,
        earlier: Option<Row<'_>>,
        row: &mut RowBuilder<'_>,
    ) {
        let width = self.layout.table.columns.len();
        let cells = || {
            image
                .into_iter()
                .flat_map(Row::cells)
                .chain(std::iter::repeat(Cell::Unchanged))
                .take(width - HEADERS.len())
        };
        let (mut mask, mut old) = (vec![0; width.div_ceil(8)], earlier.map(Row::cells));
        for (place, cell) in (HEADERS.len()..).zip(cells()) {
            let is_same = old.as_mut().and_then(Iterator::next) == Some(cell);
            mask[place / 8] |= u8::from(cell != Cell::Unchanged && !is_same) << (place % 8);
        }
        texts(row, [self.header.sequence, &operation[..1]]);
        row.value(Value::Bytes(&mask));
        texts(row, [self.header.position, operation]);
        self.transaction(change, row);
        cells().for_each(|cell| row.cell(if cell == Cell::Unchanged { Cell::Null } else { cell }));
    }

    fn audit_row(
        &self,
        change: &Change<'_>,
        operation: &str,
        images: [Option<Row<'_>>; 2],
        row: &mut RowBuilder<'_>,
    ) {
        let TableName { schema, name } = &change.layout.table.name;
        texts(row, [self.task, self.header.sequence, &operation[..1], self.header.position]);
        texts(row, [schema.as_deref().unwrap_or_default(), name, operation]);
        self.transaction(change, row);
        for cells in images {
            let text = cells.map(|cells| serde_json::Value::from(image(change.layout, cells)).to_string());
            row.cell(text.as_ref().map_or(Cell::Null, |text| Cell::Bytes(text.as_bytes())));
        }
    }

    fn transaction(&self, change: &Change<'_>, row: &mut RowBuilder<'_>) {
        texts(row, [self.header.transaction]);
        match change.stamp.time_micros().or(self.header.commit_micros) {
            Some(micros) => row.value(Value::Timestamp(micros * (TICKS_PER_SECOND / 1_000_000))),
            None => row.cell(Cell::Null),
        }
    }
}

fn texts<const N: usize>(row: &mut RowBuilder<'_>, texts: [&str; N]) {
    texts.into_iter().for_each(|text| row.value(Value::String(text)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_though_the_clock_steps_back_and_sessions_end() {
        let mut numbering = Numbering::new(Sequence { session: 1, centiseconds: 0 });
        assert!(numbering.next(Some(1_496_685_361_230_000)));
        assert_eq!(numbering.text, "20170605175601230000001000000000001");
        assert!(!numbering.next(Some(5)));
        assert_eq!(numbering.text, "20170605175601230000001000000000002");
        let mut numbering = Numbering::new(Sequence { session: 2, ..numbering.sequence });
        numbering.next(Some(5));
        assert_eq!(numbering.text, "20170605175601230000002000000000001");
    }
}
