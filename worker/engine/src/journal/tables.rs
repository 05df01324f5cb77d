//! The control tables' columns.

use std::sync::Arc;

use tailrace_model::{Cell, Column, DataType, Layout, RowBuilder, Table, TableId, Target, Value};

pub(super) struct Tables {
    pub exceptions: Arc<Layout>,
    pub status: Arc<Layout>,
    pub suspended: Arc<Layout>,
    pub history: Arc<Layout>,
    pub ddl_history: Arc<Layout>,
}

const TEXT: DataType = DataType::String(None);
const TIME: DataType = DataType::Timestamp;
const COUNT: DataType = DataType::Int64;
const AMOUNT: DataType = DataType::Float64;
const SERVER: (&str, DataType) = ("server_name", TEXT);
const TASK: (&str, DataType) = ("task_name", TEXT);
const OWNER: (&str, DataType) = ("table_owner", TEXT);
const TABLE: (&str, DataType) = ("table_name", TEXT);

impl Tables {
    pub fn new(target: &dyn Target) -> Option<Self> {
        let table = |name: &str, key: &[usize], columns: &[(&str, DataType)]| {
            let column = |(index, (name, data_type)): (usize, &(&str, DataType))| Column {
                id: index as u32,
                name: name.to_string(),
                data_type: *data_type,
                nullable: !key.contains(&index),
                native: None,
            };
            Some(Layout::neutral(Table {
                id: TableId(format!("\0{name}")),
                name: target.control_table(name)?,
                columns: columns.iter().enumerate().map(column).collect(),
                key: key.into(),
                key_is_deferrable: false,
                evidence: serde_json::Value::Null,
            }))
        };
        Some(Self {
            exceptions: table(
                "attrep_apply_exceptions",
                &[0, 3],
                &[TASK, OWNER, TABLE, ("error_time", TIME), ("statement", TEXT), ("error", TEXT)],
            )?,
            status: table(
                "attrep_status",
                &[1],
                &[
                    SERVER,
                    TASK,
                    ("task_status", TEXT),
                    ("status_time", TIME),
                    ("pending_changes", COUNT),
                    ("disk_swap_size", COUNT),
                    ("task_memory", COUNT),
                    ("source_current_position", TEXT),
                    ("source_current_timestamp", TIME),
                    ("source_tail_position", TEXT),
                    ("source_tail_timestamp", TIME),
                    ("source_timestamp_applied", TIME),
                ],
            )?,
            suspended: table(
                "attrep_suspended_tables",
                &[1, 2, 3],
                &[SERVER, TASK, OWNER, TABLE, ("suspend_reason", TEXT), ("suspend_timestamp", TIME)],
            )?,
            history: table(
                "attrep_history",
                &[1, 3],
                &[
                    SERVER,
                    TASK,
                    ("timeslot_type", TEXT),
                    ("timeslot", TIME),
                    ("timeslot_duration", AMOUNT),
                    ("timeslot_latency", AMOUNT),
                    ("records", COUNT),
                    ("timeslot_volume", AMOUNT),
                ],
            )?,
            ddl_history: table(
                "attrep_ddl_history",
                &[1, 4],
                &[
                    SERVER,
                    TASK,
                    OWNER,
                    TABLE,
                    ("change_seq", TEXT),
                    ("timestamp", TIME),
                    ("table_version", COUNT),
                    ("ddl_type", TEXT),
                    ("details", TEXT),
                ],
            )?,
        })
    }

    pub fn all(&self) -> [&Arc<Layout>; 5] {
        [&self.exceptions, &self.status, &self.suspended, &self.history, &self.ddl_history]
    }
}

pub(super) fn pack(values: &[Option<Value<'_>>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut row = RowBuilder::new(&mut bytes, values.len());
    for value in values {
        match value {
            Some(value) => row.value(*value),
            None => row.cell(Cell::Null),
        }
    }
    bytes
}
