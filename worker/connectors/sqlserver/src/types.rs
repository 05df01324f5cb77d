//! A column's type: how it is declared, how it is read exactly, and how a parameter becomes one.

use serde::{Deserialize, Serialize};
use tailrace_model::{DataType, NativeType, Value};

use tailrace_sqlserver_log::values::{Base, CodePage, SYSTEM, SqlType};

use crate::tds::Param;

/// As `sys.columns` has it, with an alias type replaced by its base. It is stored with a table's
/// definition, so its serialised form is part of the state's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ColumnType {
    pub name: String,
    pub system_id: u8,
    /// In bytes, or -1 for `max`.
    pub length: i16,
    pub precision: u8,
    pub scale: u8,
    pub collation: Option<String>,
    pub code_page: u16,
}

/// Types that are handled alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Bit,
    Integer,
    Real,
    Float,
    Decimal,
    Date,
    Time,
    Timestamp,
    Offset,
    Guid,
    /// In a code page.
    Narrow,
    Unicode,
    /// `xml` and `json`, which the server parses.
    Document,
    Variant,
    Binary,
    Clr,
    Unknown,
}

impl ColumnType {
    pub fn new(name: &str, length: i16, precision: u8, scale: u8) -> Self {
        Self { name: name.into(), system_id: 0, length, precision, scale, collation: None, code_page: 0 }
    }

    pub fn family(&self) -> Family {
        match &*self.name {
            _ if self.system_id == Base::Clr as u8 => Family::Clr,
            "bit" => Family::Bit,
            "tinyint" | "smallint" | "int" | "bigint" => Family::Integer,
            "real" => Family::Real,
            "float" => Family::Float,
            "decimal" | "numeric" | "money" | "smallmoney" => Family::Decimal,
            "date" => Family::Date,
            "time" => Family::Time,
            "datetime" | "smalldatetime" | "datetime2" => Family::Timestamp,
            "datetimeoffset" => Family::Offset,
            "uniqueidentifier" => Family::Guid,
            "char" | "varchar" | "text" => Family::Narrow,
            "nchar" | "nvarchar" | "ntext" => Family::Unicode,
            "xml" | "json" => Family::Document,
            "sql_variant" => Family::Variant,
            "binary" | "varbinary" | "image" | "timestamp" => Family::Binary,
            _ => Family::Unknown,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.family(), Family::Narrow | Family::Unicode)
    }

    /// `text`, `ntext` and `image`.
    pub fn is_legacy_lob(&self) -> bool {
        matches!(&*self.name, "text" | "ntext" | "image")
    }

    pub fn is_lob(&self) -> bool {
        self.length < 0 || self.is_legacy_lob()
    }

    /// The most bytes, or UTF-16 units, of a text or binary type that has a limit.
    pub fn units(&self) -> Option<usize> {
        let bytes = usize::try_from(self.length).ok().filter(|_| !self.is_lob())?;
        Some(if self.family() == Family::Unicode { bytes / 2 } else { bytes })
    }

    /// Without the collation.
    pub fn declaration(&self) -> String {
        let Self { name, precision, scale, .. } = self;
        match &**name {
            "char" | "varchar" | "nchar" | "nvarchar" | "binary" | "varbinary" => {
                format!("{name}({})", self.units().map_or("max".into(), |units| units.to_string()))
            }
            "decimal" | "numeric" => format!("{name}({precision},{scale})"),
            "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
            _ => name.clone(),
        }
    }

    pub fn collate(&self) -> String {
        self.collation.as_ref().map(|collation| format!(" COLLATE {collation}")).unwrap_or_default()
    }

    /// As the decoder of rows knows it.
    pub fn stored(&self) -> Option<SqlType> {
        let Self { length: max_length, precision, scale, .. } = *self;
        Some(SqlType {
            base: Base::from_id(self.system_id)?,
            max_length,
            precision,
            scale,
            code_page: CodePage(self.code_page),
        })
    }

    pub fn data_type(&self) -> Option<DataType> {
        if self.name == "json" { Some(DataType::String(None)) } else { self.stored().map(SqlType::data_type) }
    }

    /// What an encrypted column is without its key.
    pub fn ciphertext(&self) -> Self {
        Self {
            system_id: Base::VarBinary as u8,
            ..Self::new("varbinary", if self.is_lob() { -1 } else { 8000 }, 0, 0)
        }
    }

    pub fn native(&self) -> NativeType {
        NativeType { system: SYSTEM.into(), declaration: self.declaration(), detail: serde_json::json!(self) }
    }

    pub fn of_native(native: Option<&NativeType>) -> Option<Self> {
        Self::deserialize(&native.filter(|native| native.system == SYSTEM)?.detail).ok()
    }

    /// The value in a type that the driver reads exactly. It rounds money and garbles some code pages.
    pub fn read(&self, value: &str) -> String {
        let as_type = match (self.family(), self.units()) {
            (Family::Decimal, _) if self.name.ends_with("money") => "decimal(19,4)".into(),
            (Family::Narrow, Some(units @ ..=4000)) => format!("nvarchar({units})"),
            (Family::Narrow | Family::Document, _) | (Family::Unicode, None) => "nvarchar(max)".into(),
            (Family::Clr, _) | (Family::Binary, None) => "varbinary(max)".into(),
            _ => return value.into(),
        };
        format!("CAST({value} AS {as_type})")
    }

    /// The type of the parameters that [`Self::param`] makes.
    pub fn carrier(&self) -> String {
        match (self.family(), self.units()) {
            (Family::Bit | Family::Integer, _) => "bigint".into(),
            (Family::Real | Family::Float, _) => self.name.clone(),
            (Family::Binary, Some(units)) => format!("varbinary({units})"),
            (Family::Binary | Family::Clr, _) => "varbinary(max)".into(),
            // The driver declares twice the length in a bulk load, which must still be valid.
            (Family::Narrow | Family::Unicode, Some(units @ ..=2000)) => format!("nvarchar({units})"),
            (Family::Narrow | Family::Unicode | Family::Document | Family::Variant, _) => {
                "nvarchar(max)".into()
            }
            _ => "nvarchar(100)".into(),
        }
    }

    /// The value must suit the type.
    pub fn param(&self, value: Option<Value<'_>>) -> Param {
        match (self.family(), value) {
            (Family::Bit | Family::Integer, value) => Param::Int(match value {
                Some(Value::Bool(bit)) => Some(bit.into()),
                Some(Value::Int(int)) => Some(int),
                Some(Value::UInt(int)) => int.try_into().ok(),
                _ => None,
            }),
            (Family::Real, Some(Value::Float32(float))) => Param::Real(Some(float)),
            (Family::Real, _) => Param::Real(None),
            (Family::Float, Some(Value::Float32(float))) => Param::Float(Some(float.into())),
            (Family::Float, Some(Value::Float64(float))) => Param::Float(Some(float)),
            (Family::Float, _) => Param::Float(None),
            (Family::Binary | Family::Clr, Some(Value::Bytes(bytes))) => bytes.into(),
            (Family::Binary | Family::Clr, _) => Param::Binary(None),
            (Family::Offset | Family::Timestamp, Some(Value::TimestampTz(ticks))) => {
                Param::Text(Some(Value::Timestamp(ticks).to_string()))
            }
            (_, value) => Param::Text(value.map(|value| value.to_string())),
        }
    }

    /// A parameter in the column's own type, so that an index can be sought with it.
    pub fn cast(&self, param: &str) -> String {
        let (declaration, collate) = (self.declaration(), self.collate());
        match &*self.name {
            // Only the newer types read a date in the same way under every language.
            "datetime" | "smalldatetime" => format!("CAST(CAST({param} AS datetime2(7)) AS {declaration})"),
            "timestamp" => format!("CAST({param} AS binary(8))"),
            "text" => format!("CAST({param}{collate} AS varchar(max))"),
            "ntext" | "image" => param.into(),
            // Without style 1, white space between elements is dropped.
            "xml" => format!("CONVERT(xml, {param}, 1)"),
            _ => format!("CAST({param}{collate} AS {declaration})"),
        }
    }

    /// A condition that is true only of the very same value. `=` ignores case, trailing spaces and
    /// zeros, offsets and the sign of zero, and some types lack it.
    pub fn is_identical(&self, left: &str, right: &str) -> String {
        let (left, right) = match self.family() {
            Family::Narrow | Family::Unicode | Family::Document => {
                (format!("CAST({left} AS nvarchar(max))"), format!("CAST({right} AS nvarchar(max))"))
            }
            Family::Binary | Family::Clr | Family::Real | Family::Float | Family::Offset => {
                (left.into(), right.into())
            }
            _ => return format!("{left} = {right}"),
        };
        format!("CAST({left} AS varbinary(max)) + 0x01 = CAST({right} AS varbinary(max)) + 0x01")
    }
}
