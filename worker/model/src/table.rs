//! Tables as a source describes them, and the layout that says how their rows are packed.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::{Deserialize, Serialize};

use crate::{DataType, Problem, Result, Value};

/// The source's own identity of a table. It survives a rename, and changes when the table is
/// dropped and created again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub String);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(out, "{schema}.{}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// A table's definition. It is stored in the target, so its serialised form is a versioned format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The columns, by index, that identify a row in changes. They are never NULL. Without a key,
    /// changes carry the whole old row.
    pub key: Vec<usize>,
    /// Two rows may share a key in the middle of a transaction. Changes then carry the whole old
    /// row and apply in order, and the target builds a key that is checked at commit.
    pub key_is_deferrable: bool,
    /// What only the source reads, to prove in [`crate::Source::vouch`] that a change of
    /// definition left the rows alone.
    pub evidence: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    /// Stays the same when the column is renamed, and is never used again after it is dropped.
    pub id: u32,
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// The exact type, for a target of the same system.
    pub native: Option<NativeType>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeType {
    /// The connector, as in [`crate::Abilities::native_system`].
    pub system: String,
    /// The type as the system's DDL spells it. A difference here is a change of type.
    pub declaration: String,
    /// What else that connector needs, such as the definitions of user-defined types.
    pub detail: serde_json::Value,
}

/// What a table has besides its columns and key. Columns are named by their ids.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// Without the key's own.
    pub indexes: Vec<Index>,
    /// Columns that number their rows by themselves.
    pub identities: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    pub is_unique: bool,
    /// Each column, and whether it descends. Empty if the index is more than that.
    pub columns: Vec<(u32, bool)>,
    /// The source's system, and the whole definition in its words, for a target of the same.
    pub native: Option<(String, String)>,
}

/// How a column's cells are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As [`Value::pack`] writes them.
    Neutral,
    /// The binary form of the column's native type.
    NativeBinary,
    /// The text form of the column's native type.
    NativeText,
}

/// Reads a source's native cells for a target of another system.
pub trait Decoder: Send + Sync {
    /// The value is of the column's [`DataType`]. `scratch` is empty, for values that cannot borrow
    /// from `cell`. A value that the type cannot hold exactly is a [`crate::Kind::Data`] error.
    fn decode<'a>(&self, column: usize, cell: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>>;

    /// Whether the column's cells are plain text or plain bytes, which stay valid when they are cut.
    fn is_plain(&self, column: usize) -> bool;

    /// Cells that pass to a target of the same system may be in a form that only that system reads.
    fn is_readable(&self, _column: usize) -> bool {
        true
    }
}

/// Reads the cells of a layout that has only some of another's columns.
struct Subset(Arc<dyn Decoder>, Vec<usize>);

impl Decoder for Subset {
    fn decode<'a>(&self, column: usize, cell: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        self.0.decode(self.1[column], cell, scratch)
    }

    fn is_plain(&self, column: usize) -> bool {
        self.0.is_plain(self.1[column])
    }

    fn is_readable(&self, column: usize) -> bool {
        self.0.is_readable(self.1[column])
    }
}

/// What a target table is to its source. Only the engine cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// It has a row exactly if the changes so far say so.
    Replica,
    /// A change may not show whether it has the row: a delete may find none, an update may have to
    /// insert, and an insert to update.
    LenientReplica,
    /// It has a row for each change.
    History,
}

/// A table at one moment, and how its rows are packed. Rows are converted only when a target of
/// another system asks for their values.
pub struct Layout {
    /// Unique in this process: the key under which a target keeps its compiled plan.
    pub serial: u64,
    pub table: Table,
    /// One for each column.
    pub encodings: Vec<Encoding>,
    /// One for each column: the cell that rows hold if they were written before the column was
    /// added, or `None` for NULL. It is trusted only after [`crate::Source::vouch`].
    pub backfill: Vec<Option<Vec<u8>>>,
    /// The rows go to the table's scratch twin among the target's control tables, which a reload
    /// fills while the table itself stays readable.
    pub is_scratch: bool,
    /// Why the source cannot read the table's changes from here on. Such a layout comes only with
    /// [`crate::Operation::Define`], and stops its table until it is reloaded.
    pub fault: Option<Problem>,
    pub purpose: Purpose,
    decoder: Option<Arc<dyn Decoder>>,
}

impl Layout {
    /// For a source that packs every cell in the neutral encoding.
    pub fn neutral(table: Table) -> Arc<Self> {
        let columns = table.columns.len();
        Self::build(table, vec![Encoding::Neutral; columns], vec![None; columns], false, None)
    }

    /// The same, where rows that were written before a column was added have these cells.
    pub fn backfilled(table: Table, backfill: Vec<Option<Vec<u8>>>) -> Arc<Self> {
        let encodings = vec![Encoding::Neutral; table.columns.len()];
        Self::build(table, encodings, backfill, false, None)
    }

    pub fn faulted(table: Table, fault: Problem) -> Arc<Self> {
        let mut layout = Self::neutral(table);
        if let Some(unshared) = Arc::get_mut(&mut layout) {
            unshared.fault = Some(fault);
        }
        layout
    }

    pub fn native(
        table: Table,
        encodings: Vec<Encoding>,
        backfill: Vec<Option<Vec<u8>>>,
        decoder: Arc<dyn Decoder>,
    ) -> Arc<Self> {
        Self::build(table, encodings, backfill, false, Some(decoder))
    }

    pub fn scratch(&self) -> Arc<Self> {
        Self::build(
            self.table.clone(),
            self.encodings.clone(),
            self.backfill.clone(),
            true,
            self.decoder.clone(),
        )
    }

    /// The layout of `table`, each of whose columns is one of this layout's, or else is neutral.
    pub fn derived(&self, table: Table, columns: &[Option<usize>], purpose: Purpose) -> Arc<Self> {
        let encoding =
            |column: &Option<usize>| column.map_or(Encoding::Neutral, |column| self.encodings[column]);
        let backfill =
            |column: &Option<usize>| self.backfill[column.filter(|_| purpose != Purpose::History)?].clone();
        // The decoder is never asked about a neutral column.
        let places = columns.iter().map(|column| column.unwrap_or_default()).collect();
        let decoder = self.decoder.clone().map(|whole| Arc::new(Subset(whole, places)) as _);
        let (encodings, backfill) =
            (columns.iter().map(encoding).collect(), columns.iter().map(backfill).collect());
        let mut layout = Self::build(table, encodings, backfill, self.is_scratch, decoder);
        Arc::get_mut(&mut layout).into_iter().for_each(|unshared| unshared.purpose = purpose);
        layout
    }

    /// Whether [`Self::value`] knows the column's type.
    pub fn is_readable(&self, column: usize) -> bool {
        self.encodings[column] == Encoding::Neutral
            || self.decoder.as_ref().is_none_or(|it| it.is_readable(column))
    }

    /// Whether the column's cells stay valid when they are cut.
    pub fn is_plain(&self, column: usize) -> bool {
        match (&self.decoder, self.encodings[column]) {
            (None, _) | (_, Encoding::Neutral) => {
                matches!(self.table.columns[column].data_type, DataType::String(_) | DataType::Bytes)
            }
            (Some(decoder), _) => decoder.is_plain(column),
        }
    }

    fn build(
        table: Table,
        encodings: Vec<Encoding>,
        backfill: Vec<Option<Vec<u8>>>,
        is_scratch: bool,
        decoder: Option<Arc<dyn Decoder>>,
    ) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            serial,
            table,
            encodings,
            backfill,
            is_scratch,
            fault: None,
            purpose: Purpose::Replica,
            decoder,
        })
    }

    #[inline]
    pub fn value<'a>(&self, column: usize, cell: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        match &self.decoder {
            Some(decoder) if self.encodings[column] != Encoding::Neutral => {
                scratch.clear();
                decoder.decode(column, cell, scratch)
            }
            _ => Value::unpack(self.table.columns[column].data_type, cell),
        }
        .map_err(|error| error.concerning(self.column_label(column)))
    }

    /// Names a column in a message.
    pub fn column_label(&self, column: usize) -> String {
        format!("column {} of table {}", self.table.columns[column].name, self.table.name)
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}#{}", self.table.name, self.serial)
    }
}
