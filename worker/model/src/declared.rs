//! Types as manifests name them.

use tailrace_crds::{ColumnType, TypeChoice};

use crate::DataType;

impl DataType {
    pub fn chosen(
        TypeChoice { column_type, length, precision, scale }: TypeChoice,
    ) -> Result<Self, &'static str> {
        if length.is_some() && column_type != ColumnType::String {
            return Err("length is for strings");
        }
        let digits = match (precision, scale) {
            (None, None) => None,
            _ if column_type != ColumnType::Decimal => return Err("precision and scale are for decimals"),
            (Some(precision), scale) if scale.unwrap_or(0) <= precision => {
                Some((precision, scale.unwrap_or(0)))
            }
            _ => return Err("scale needs a precision that is no smaller"),
        };
        Ok(match column_type {
            ColumnType::String => Self::String(length),
            ColumnType::Decimal => Self::Decimal(digits),
            plain => PLAIN_TYPES.iter().find(|(name, _)| *name == plain).ok_or("its type is unknown")?.1,
        })
    }

    pub fn choice(self) -> TypeChoice {
        let plain = PLAIN_TYPES.iter().find(|(_, plain)| *plain == self).map(|(name, _)| *name);
        let (column_type, length, digits) = match self {
            Self::String(length) => (ColumnType::String, length, None),
            Self::Decimal(digits) => (ColumnType::Decimal, None, digits),
            _ => (plain.unwrap_or(ColumnType::String), None, None),
        };
        let (precision, scale) = digits.unzip();
        TypeChoice { column_type, length, precision, scale }
    }
}

const PLAIN_TYPES: [(ColumnType, DataType); 18] = [
    (ColumnType::Bytes, DataType::Bytes),
    (ColumnType::Bool, DataType::Bool),
    (ColumnType::Int8, DataType::Int8),
    (ColumnType::Int16, DataType::Int16),
    (ColumnType::Int32, DataType::Int32),
    (ColumnType::Int64, DataType::Int64),
    (ColumnType::UInt8, DataType::UInt8),
    (ColumnType::UInt16, DataType::UInt16),
    (ColumnType::UInt32, DataType::UInt32),
    (ColumnType::UInt64, DataType::UInt64),
    (ColumnType::Float32, DataType::Float32),
    (ColumnType::Float64, DataType::Float64),
    (ColumnType::Date, DataType::Date),
    (ColumnType::Time, DataType::Time),
    (ColumnType::Timestamp, DataType::Timestamp),
    (ColumnType::TimestampTz, DataType::TimestampTz),
    (ColumnType::Uuid, DataType::Uuid),
    (ColumnType::Json, DataType::Json),
];
