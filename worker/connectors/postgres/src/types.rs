//! PostgreSQL's types: their neutral counterparts, and the definitions of those that users made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tailrace_model::{Column, DataType, NativeType, Result};

use crate::{SYSTEM, sql, wire::Connection};

pub mod oid {
    pub const BOOL: u32 = 16;
    pub const BYTEA: u32 = 17;
    pub const NAME: u32 = 19;
    pub const INT8: u32 = 20;
    pub const INT2: u32 = 21;
    pub const INT4: u32 = 23;
    pub const TEXT: u32 = 25;
    pub const JSON: u32 = 114;
    pub const FLOAT4: u32 = 700;
    pub const FLOAT8: u32 = 701;
    pub const BPCHAR: u32 = 1042;
    pub const VARCHAR: u32 = 1043;
    pub const DATE: u32 = 1082;
    pub const TIME: u32 = 1083;
    pub const TIMESTAMP: u32 = 1114;
    pub const TIMESTAMPTZ: u32 = 1184;
    pub const NUMERIC: u32 = 1700;
    pub const UUID: u32 = 2950;
    pub const JSONB: u32 = 3802;
}

/// PostgreSQL counts dates and times from 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// Lengths and precisions are stored with the size of a value's header added.
const MODIFIER_OFFSET: i32 = 4;

/// A type with its modifier, which is negative if there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scalar(pub u32, pub i32);

impl Scalar {
    /// The most characters of a `varchar` or `char`.
    pub fn length(self) -> Option<u32> {
        u32::try_from(self.1 - MODIFIER_OFFSET).ok()
    }

    /// The precision and scale of a `numeric`. The scale has 11 bits, and may be negative.
    pub fn digits(self) -> Option<(i32, i32)> {
        let packed = self.length()? as i32;
        Some((packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400))
    }

    /// How many digits of a second a time or timestamp keeps.
    pub fn second_digits(self) -> u32 {
        u32::try_from(self.1).unwrap_or(6)
    }

    pub fn data_type(self) -> DataType {
        match self.0 {
            oid::BOOL => DataType::Bool,
            oid::BYTEA => DataType::Bytes,
            oid::INT2 => DataType::Int16,
            oid::INT4 => DataType::Int32,
            oid::INT8 => DataType::Int64,
            oid::FLOAT4 => DataType::Float32,
            oid::FLOAT8 => DataType::Float64,
            oid::NUMERIC => DataType::Decimal(self.digits().and_then(|(precision, scale)| {
                (0..=precision).contains(&scale).then_some((precision as u16, scale as u16))
            })),
            oid::VARCHAR | oid::BPCHAR => DataType::String(self.length()),
            oid::DATE => DataType::Date,
            oid::TIME => DataType::Time,
            oid::TIMESTAMP => DataType::Timestamp,
            oid::TIMESTAMPTZ => DataType::TimestampTz,
            oid::UUID => DataType::Uuid,
            oid::JSON | oid::JSONB => DataType::Json,
            _ => DataType::String(None),
        }
    }
}

/// What we know of a column's type beyond its declaration.
#[derive(Clone, Debug, Deserialize)]
pub struct Detail {
    /// At the source.
    pub oid: u32,
    /// The type beneath any domains.
    pub base: Scalar,
    pub is_portable: bool,
    pub is_generated: bool,
    /// Each comes after those that it is built from.
    pub user_types: Vec<UserType>,
    /// The expression of a generated column that the log lacks. Its cells are NULL, and the target
    /// computes it.
    pub computed_as: Option<String>,
}

impl Detail {
    pub fn is_enum(&self) -> bool {
        self.user_types.iter().any(|it| it.oid == self.base.0 && matches!(it.shape, Shape::Enum(_)))
    }

    /// `None` unless the column comes from PostgreSQL.
    pub fn of(column: &Column) -> Option<Self> {
        Self::deserialize(&column.native.as_ref().filter(|native| native.system == SYSTEM)?.detail).ok()
    }

    /// Stored without field names, since a task may have a few hundred thousand columns.
    pub fn into_native(self, declaration: String) -> NativeType {
        let detail = json!([
            self.oid,
            self.base,
            self.is_portable,
            self.is_generated,
            self.user_types,
            self.computed_as
        ]);
        NativeType { system: SYSTEM.into(), declaration, detail }
    }
}

/// The column's type as its own system spells it.
pub fn declaration(column: &Column) -> &str {
    column.native.as_ref().map_or("", |native| &native.declaration)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserType {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub shape: Shape,
}

impl UserType {
    pub fn qualified(&self) -> String {
        sql::qualified(&self.schema, &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shape {
    /// Each label with its object id, which tells a renamed label from a new one.
    Enum(Vec<(u32, String)>),
    /// What follows the name in `CREATE DOMAIN`.
    Domain(String),
    /// What follows the name in `CREATE TYPE`, for a composite or a range.
    Built(String),
    /// The extension that brings the type.
    Extension(String),
    /// A table's row type or a base type, which only its owner can make.
    Foreign,
}

/// All that we need to know of one type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TypeFacts {
    pub oid: u32,
    /// The type beneath any domains, with the modifier that they give it.
    base: Scalar,
    /// Its binary form means the same on another server.
    pub is_portable: bool,
    /// It can be an array's element, since it is no array itself.
    pub has_array: bool,
    /// The schema of its `=` operator.
    pub operator_schema: String,
    pub user_types: Vec<UserType>,
}

impl TypeFacts {
    pub fn base(&self, column_modifier: i32) -> Scalar {
        Scalar(self.base.0, self.base.1.max(column_modifier))
    }

    /// The enum beneath a domain, which has no operators until it is cast to that enum.
    pub fn hidden_enum(&self) -> Option<&UserType> {
        let base = self.user_types.iter().find(|it| it.oid == self.base.0 && it.oid != self.oid);
        base.filter(|base| matches!(base.shape, Shape::Enum(_)))
    }

    /// Its values compare and travel in arrays with no cast, and no help from an extension.
    pub fn is_plain(&self) -> bool {
        self.has_array
            && self.is_portable
            && self.operator_schema == "pg_catalog"
            && self.hidden_enum().is_none()
    }

    pub async fn read(
        connection: &mut Connection,
        oids: impl IntoIterator<Item = u32>,
    ) -> Result<BTreeMap<u32, Self>> {
        let facts: Vec<Self> = connection.query(include_str!("types.sql"), &[&sql::numbers(oids)]).await?;
        Ok(facts.into_iter().map(|facts| (facts.oid, facts)).collect())
    }
}
