//! How each type is declared and stored, so that no affinity changes a value.

use std::io::Write;

use rusqlite::{Connection, functions::FunctionFlags, types::ValueRef};
use tailrace_model::{DataType, Value};

/// What SQLite converts a column's values to when it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    Numeric,
    Real,
    Text,
    None,
}

impl Affinity {
    /// SQLite's rules, in its order. INTEGER and NUMERIC store values alike.
    pub fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match () {
            () if has(&["INT"]) => Self::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || declared.is_empty() => Self::None,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }

    /// Whether such a column keeps the type's values. REAL keeps all floats but -0.0, which is
    /// refused when it comes.
    pub fn keeps(self, data_type: DataType) -> bool {
        use DataType as T;
        match data_type {
            _ if self == Self::None => true,
            // Blobs are never converted, and the text of the others never looks like a number.
            T::Bytes | T::Date | T::Time | T::Timestamp | T::TimestampTz | T::Uuid => true,
            T::Float32 | T::Float64 => self == Self::Real,
            _ => self == Self::of(declaration(data_type)),
        }
    }
}

pub fn declaration(data_type: DataType) -> &'static str {
    use DataType as T;
    match data_type {
        T::Bool | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::UInt16 | T::UInt32 => "INTEGER",
        // INTEGER would round what is above 2^63, and REAL would turn -0.0 into 0.0.
        T::UInt64 | T::Float32 | T::Float64 => "",
        T::Bytes => "BLOB",
        T::Decimal(_) | T::String(_) | T::Json | T::Uuid => "TEXT",
        T::Date | T::Time | T::Timestamp | T::TimestampTz => "TEXT",
    }
}

pub fn stored<'a>(value: Value<'a>, text: &'a mut Vec<u8>) -> ValueRef<'a> {
    match value {
        Value::Bool(value) => ValueRef::Integer(value.into()),
        Value::Int(value) => ValueRef::Integer(value),
        Value::UInt(value) if value <= i64::MAX as u64 => ValueRef::Integer(value as i64),
        // SQLite stores a NaN as NULL, so that one becomes text.
        Value::Float32(value) if !value.is_nan() => ValueRef::Real(value.into()),
        Value::Float64(value) if !value.is_nan() => ValueRef::Real(value),
        Value::Decimal(value) | Value::String(value) => ValueRef::Text(value.as_bytes()),
        Value::Bytes(value) => ValueRef::Blob(value),
        value => {
            text.clear();
            let _infallible = write!(text, "{value}");
            ValueRef::Text(text)
        }
    }
}

pub fn is_negative_zero(value: ValueRef<'_>) -> bool {
    matches!(value, ValueRef::Real(real) if real == 0.0 && real.is_sign_negative())
}

/// `tailrace_minus_zero(x)` tells apart the two floats that SQL finds equal.
pub fn register_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection
        .create_scalar_function("tailrace_minus_zero", 1, flags, |call| Ok(is_negative_zero(call.get_raw(0))))
}

/// SQL that spells a column's old values as [`stored`] would under a wider type.
pub fn widened(column: &str, to: DataType) -> Option<String> {
    match to {
        DataType::Decimal(Some((_, scale @ 1..))) => Some(format!(
            "CASE WHEN {column} GLOB '*[NI]*' THEN {column}
             WHEN instr({column}, '.') = 0 THEN {column} || '.' || printf('%.*c', {scale}, '0')
             ELSE substr({column} || printf('%.*c', {scale}, '0'), 1, instr({column}, '.') + {scale}) END"
        )),
        DataType::Float32 | DataType::Float64 => {
            Some(format!("iif({column} = 'NaN', {column}, CAST({column} AS REAL))"))
        }
        DataType::Timestamp => {
            Some(format!("iif({column} GLOB '*[ y]*', {column}, {column} || ' 00:00:00')"))
        }
        _ => None,
    }
}
