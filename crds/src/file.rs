//! The `file` endpoint.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Location, Period, Size};

/// A folder of load files and change files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// The folder that all patterns are relative to.
    pub location: Location,
    /// How records are written. By default, CSV.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<FileFormat>,
    /// For a source: the tables that the files hold. `tailrace infer` prints one to start from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<FileTable>,
    /// For a source: where the change files are, and how their records begin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeFiles>,
    /// For a source: how to read values that could mean two things.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<ValueSpelling>,
    /// For a source: what a new or changed load file does to a loaded table. Stall, the default,
    /// reports it. Reload replaces the table's rows with those of its load files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_new_load_file: Option<OnNewLoadFile>,
    /// For a source: the largest record of a CSV or JSON Lines file. By default, 16Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_record_size: Option<Size>,
    /// For a target: when a file ends and the next begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roll: Option<Roll>,
    /// For a target. By default Snappy for Parquet, and None for text. A source goes by each file's
    /// ending, .gz or .zst.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// For a target: puts change files in folders by the UTC time at which they are written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<PartitionBy>,
}

/// Whichever limit is reached first ends a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Roll {
    /// About how much data, before encoding and compression, a file holds. By default, 128Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// How long a change waits for others to share its file. By default, 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Snappy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PartitionBy {
    Day,
    Hour,
}

/// Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.csv), has(self.jsonLines), has(self.parquet)].filter(set, set).size() == 1").message("set exactly one of csv, jsonLines and parquet"))]
pub struct FileFormat {
    /// Delimited text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csv: Option<Csv>,
    /// One JSON object a line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_lines: Option<JsonLines>,
    /// Apache Parquet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parquet: Option<Parquet>,
}

/// With nothing set: UTF-8, commas, any line ending and doubled quotes, and a bare empty field is NULL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Csv {
    /// What separates fields. By default a comma, or the semicolon, tab or bar that a header row shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16))]
    pub field_delimiter: Option<String>,
    /// What ends a record. By default, any line ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16))]
    pub record_delimiter: Option<String>,
    /// The character around a field that holds a delimiter, or "" for none. By default, a double quote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1))]
    pub quote: Option<String>,
    /// Within quotes, the character before a quote or itself. By default, quotes are doubled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1))]
    pub escape: Option<String>,
    /// The text that means NULL when it is not in quotes. By default, an empty field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub null_value: Option<String>,
    /// A name such as windows-1252, or a Windows code page number. By default, UTF-8. A byte order
    /// mark overrides it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<IntOrString>,
    /// Rows to ignore at the start of a load file. By default, a row that spells the columns is a
    /// header; 0 says that no row is. A target writes one header row, or none with 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub header_rows: Option<u32>,
    /// For a source: rows to ignore at the end of a load file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub footer_rows: Option<u32>,
    /// For a source: whether a record of empty fields is a row, in a table where it could be one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_rows: Option<EmptyRows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EmptyRows {
    Skip,
    Keep,
}

/// Fields are matched to columns by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JsonLines {
    /// For a source: what a field that an update lacks means. In other records it is NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent_fields: Option<AbsentFields>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AbsentFields {
    SetNull,
    Unchanged,
}

/// Columns are matched by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parquet {}

/// One table of a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileTable {
    /// The table's schema. By default, the target's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub schema: Option<String>,
    /// The table's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A pattern of the files that hold its rows. Without one, the table starts empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub full_load_files: Option<String>,
    /// The columns that identify a row. Updates need them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The columns, in the order of a file that has no header row.
    #[schemars(length(min = 1, max = 4096))]
    pub columns: Vec<FileColumn>,
}

/// One column of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileColumn {
    /// The column's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The column's type.
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// For a string: the most characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub length: Option<u32>,
    /// For a decimal: the most digits. By default, any number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub precision: Option<u16>,
    /// For a decimal with a precision: how many of its digits follow the point. By default, 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub scale: Option<u16>,
    /// Whether it may be NULL. By default, all but the key's columns may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nullable: Option<bool>,
    /// For a date or time: a strftime pattern such as %d/%m/%y. For bytes: hex (the default) or base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    String,
    Bytes,
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    Decimal,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Json,
}

/// Change files. Set exactly one of files and referenceFiles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.files) != has(self.referenceFiles)").message("set exactly one of files and referenceFiles"))]
#[x_kube(validation = Rule::new("has(self.files) || !(has(self.order) || has(self.onLateFile))").message("order and onLateFile apply to files; reference files give their own order"))]
pub struct ChangeFiles {
    /// A pattern of the change files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub files: Option<String>,
    /// Files that list the change files in order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference_files: Option<ReferenceFiles>,
    /// Where a record says what it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header_columns: Option<HeaderColumns>,
    /// The position, from 1, of a record's first data field. By default, after the last header column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4096))]
    pub data_starts_at: Option<u16>,
    /// The order in which files apply. By default Name, where 9 comes before 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<FileOrder>,
    /// What to do with a file that belongs before one already applied to the same table. By default, Stall.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_late_file: Option<OnLateFile>,
    /// Your word that a file gets its name only once it is complete, so that a last record without
    /// a delimiter need not wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub files_appear_whole: bool,
    /// How often to look for new records. By default, 250ms on a disk and 5s in an object store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
}

/// Text files with one change file's path on each line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReferenceFiles {
    /// A pattern of the reference files, which are read in the order of their names.
    #[schemars(length(min = 1))]
    pub pattern: String,
    /// Each line is `table,path`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub table_prefixed: bool,
    /// What the paths call the endpoint's location, such as `D:\exports`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strip_prefix: Option<String>,
}

/// Each is a position from 1 or, in JSON Lines, Parquet and CSV with a header row, a name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeaderColumns {
    /// INSERT, UPDATE, DELETE, BEFOREIMAGE or TRUNCATE, or its first letter. By default, INSERT.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<IntOrString>,
    /// The table's name, with or without its schema. Needed if the endpoint has several tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<IntOrString>,
    /// When the change was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<IntOrString>,
    /// Who made the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<IntOrString>,
    /// A JSON array of the names of the columns that the record has no value for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchanged: Option<IntOrString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FileOrder {
    Name,
    ModificationTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnLateFile {
    Stall,
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNewLoadFile {
    Stall,
    Reload,
}

/// Each setting is needed only once a value is ambiguous without it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueSpelling {
    /// Decides 1,234 and 1.234.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal_separator: Option<DecimalSeparator>,
    /// Decides 03/04/2026.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    /// The zone, such as Europe/Paris or UTC, of a timestamptz that has no offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DecimalSeparator {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}
