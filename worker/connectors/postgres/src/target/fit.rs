//! Which type a column gets in the target, and which other types can hold its values.

use tailrace_model::{Column, DataType};

use super::catalog::{Existing, Field};
use crate::types::{Detail, Scalar, declaration, oid::*};

/// Below this, an object id means the same type on every server.
const FIRST_USER_OID: u32 = 10_000;
const NUMERIC_PRECISION_MAX: u16 = 1000;
const VARCHAR_LENGTH_MAX: u32 = 10 << 20;

/// How a column's values get into a field of the target.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// The field reads the source's own encodings as they are.
    Same,
    /// The server casts from this built-in type, without loss.
    Cast(u32, &'static str),
    /// We convert each value to this type, and refuse one that would change.
    Convert(Scalar),
}

/// The type of a column that we create.
pub fn type_for(column: &Column) -> String {
    use DataType as T;
    match column.data_type {
        _ if Detail::of(column).is_some() => declaration(column).into(),
        T::UInt64 => "numeric(20,0)".into(),
        T::Decimal(Some((precision @ 1..=NUMERIC_PRECISION_MAX, scale))) => {
            format!("numeric({precision},{scale})")
        }
        T::String(Some(length @ 1..=VARCHAR_LENGTH_MAX)) => format!("character varying({length})"),
        data_type => builtin_for(data_type).1.into(),
    }
}

/// The built-in type that holds every value of a neutral one.
pub fn builtin_for(data_type: DataType) -> (u32, &'static str) {
    use DataType as T;
    match data_type {
        T::Bool => (BOOL, "boolean"),
        T::Int8 | T::UInt8 | T::Int16 => (INT2, "smallint"),
        T::UInt16 | T::Int32 => (INT4, "integer"),
        T::UInt32 | T::Int64 => (INT8, "bigint"),
        T::UInt64 | T::Decimal(_) => (NUMERIC, "numeric"),
        T::Float32 => (FLOAT4, "real"),
        T::Float64 => (FLOAT8, "double precision"),
        T::String(_) => (TEXT, "text"),
        T::Bytes => (BYTEA, "bytea"),
        T::Date => (DATE, "date"),
        T::Time => (TIME, "time without time zone"),
        T::Timestamp => (TIMESTAMP, "timestamp without time zone"),
        T::TimestampTz => (TIMESTAMPTZ, "timestamp with time zone"),
        T::Uuid => (UUID, "uuid"),
        // jsonb would drop repeated keys, and refuses some valid texts.
        T::Json => (JSON, "json"),
    }
}

/// `None` if the field would change some value.
pub fn fit(column: &Column, table: &Existing, field: &Field) -> Option<Fit> {
    let to = table.base(field);
    let Some(detail) = Detail::of(column) else {
        return converts(column.data_type, to).then_some(Fit::Convert(to));
    };
    let from = if detail.is_enum() { Scalar(TEXT, -1) } else { detail.base };
    match (from.0, to.0) {
        _ if declaration(column) == field.declaration => Some(Fit::Same),
        _ if !widens(from, to) => None,
        (TEXT | VARCHAR, _) => Some(Fit::Same),
        (from, to) if from == to => Some(Fit::Same),
        (JSONB, _) => Some(Fit::Cast(JSONB, "jsonb")),
        _ => Some(builtin_for(column.data_type)).map(|(oid, name)| Fit::Cast(oid, name)),
    }
}

/// Whether `to` holds every value of `from`.
pub fn widens(from: Scalar, to: Scalar) -> bool {
    let has_digits = |whole: i32, scale: i32| to.digits().is_none_or(|(p, s)| s >= scale && p - s >= whole);
    match (from.0, to.0) {
        (FIRST_USER_OID.., _) => false,
        (INT2, INT4 | INT8)
        | (INT4, INT8)
        | (FLOAT4, FLOAT8)
        | (JSON | JSONB | UUID, TEXT)
        | (JSONB, JSON) => true,
        (INT2, NUMERIC) => has_digits(5, 0),
        (INT4, NUMERIC) => has_digits(10, 0),
        (INT8, NUMERIC) => has_digits(19, 0),
        (NUMERIC, NUMERIC) => {
            from.digits().map_or(to.1 < 0, |(precision, scale)| has_digits(precision - scale, scale))
        }
        (TEXT | VARCHAR, TEXT | VARCHAR) => {
            to.length().is_none_or(|to| from.length().is_some_and(|from| from <= to))
        }
        (TIME, TIME) | (TIMESTAMP, TIMESTAMP) | (TIMESTAMPTZ, TIMESTAMPTZ) => {
            from.second_digits() <= to.second_digits()
        }
        _ => from.0 == to.0 && (to.1 < 0 || from.1 == to.1),
    }
}

/// Ranges, lengths and digits are checked value by value, since other systems often declare none.
fn converts(from: DataType, to: Scalar) -> bool {
    let own = builtin_for(from).0;
    match (own, to.0) {
        (BYTEA, to) => to == BYTEA,
        (INT2 | INT4 | INT8, INT2 | INT4 | INT8 | NUMERIC) | (FLOAT4, FLOAT8) | (JSON, JSONB) => true,
        (_, INT2 | INT4 | INT8) => from == DataType::UInt64,
        (_, TEXT | VARCHAR) => true,
        _ => own == to.0,
    }
}
