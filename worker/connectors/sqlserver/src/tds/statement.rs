//! T-SQL with its parameters.

use tiberius::{ColumnData, ToSql};

/// The driver misdeclares or rounds several types, so all others travel as text for the server to convert.
#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Int(Option<i64>),
    Real(Option<f32>),
    Float(Option<f64>),
    Text(Option<String>),
    Binary(Option<Vec<u8>>),
}

impl Param {
    /// At least as many bytes as it takes on the wire.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(Some(text)) => 2 * text.len(),
            Self::Binary(Some(bytes)) => bytes.len(),
            _ => size_of::<i64>(),
        }
    }

    pub(super) fn into_data(self) -> ColumnData<'static> {
        match self {
            Self::Text(text) => ColumnData::String(text.map(Into::into)),
            Self::Binary(bytes) => ColumnData::Binary(bytes.map(Into::into)),
            Self::Int(value) => ColumnData::I64(value),
            Self::Real(value) => ColumnData::F32(value),
            Self::Float(value) => ColumnData::F64(value),
        }
    }
}

impl ToSql for Param {
    fn to_sql(&self) -> ColumnData<'_> {
        match self {
            Self::Text(text) => ColumnData::String(text.as_deref().map(Into::into)),
            Self::Binary(bytes) => ColumnData::Binary(bytes.as_deref().map(Into::into)),
            number => number.clone().into_data(),
        }
    }
}

impl From<&str> for Param {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl From<&[u8]> for Param {
    fn from(bytes: &[u8]) -> Self {
        Self::Binary(Some(bytes.into()))
    }
}

impl From<i64> for Param {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

/// With parameters it runs in a scope of its own, which ends its temporary tables and SET options, and
/// which must end with as many transactions open as it began with.
#[derive(Clone, Debug, Default)]
pub struct Statement {
    pub(super) sql: String,
    pub(super) params: Vec<Param>,
}

impl Statement {
    /// The server takes 2,100.
    pub const PARAMS_MAX: usize = 2000;

    /// `sql` names the parameters `@P1`, `@P2` and so on.
    pub fn with(sql: impl Into<String>, params: impl IntoIterator<Item = impl Into<Param>>) -> Self {
        Self { sql: sql.into(), params: params.into_iter().map(Into::into).collect() }
    }

    /// Adds a parameter, and returns its name.
    pub fn bind(&mut self, param: impl Into<Param>) -> String {
        self.params.push(param.into());
        format!("@P{}", self.params.len())
    }

    pub fn push(&mut self, sql: impl AsRef<str>) {
        self.sql.push_str(sql.as_ref());
        self.sql.push_str(";\n");
    }

    pub fn is_empty(&self) -> bool {
        self.sql.is_empty()
    }

    pub fn has_room_for(&self, params: usize) -> bool {
        self.params.len() + params <= Self::PARAMS_MAX
    }
}

impl<T: Into<String>> From<T> for Statement {
    fn from(sql: T) -> Self {
        Self { sql: sql.into(), params: Vec::new() }
    }
}
