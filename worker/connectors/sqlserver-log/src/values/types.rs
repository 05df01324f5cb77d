//! A column's type, and the neutral type that stands for it.

use tailrace_model::{Column, DataType, NativeType, Table};

use super::CodePage;

/// The name of this system in [`NativeType`].
pub const SYSTEM: &str = "sqlServer";

macro_rules! bases {
    ($($variant:ident = $id:literal $name:literal,)*) => {
        /// By `system_type_id`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Base {
            $($variant = $id,)*
        }

        impl Base {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

bases! {
    Image = 34 "image",
    Text = 35 "text",
    UniqueIdentifier = 36 "uniqueidentifier",
    Date = 40 "date",
    Time = 41 "time",
    DateTime2 = 42 "datetime2",
    DateTimeOffset = 43 "datetimeoffset",
    TinyInt = 48 "tinyint",
    SmallInt = 52 "smallint",
    Int = 56 "int",
    SmallDateTime = 58 "smalldatetime",
    Real = 59 "real",
    Money = 60 "money",
    DateTime = 61 "datetime",
    Float = 62 "float",
    Variant = 98 "sql_variant",
    NText = 99 "ntext",
    Bit = 104 "bit",
    Decimal = 106 "decimal",
    Numeric = 108 "numeric",
    SmallMoney = 122 "smallmoney",
    BigInt = 127 "bigint",
    VarBinary = 165 "varbinary",
    VarChar = 167 "varchar",
    Binary = 173 "binary",
    Char = 175 "char",
    RowVersion = 189 "timestamp",
    NVarChar = 231 "nvarchar",
    NChar = 239 "nchar",
    // hierarchyid, the spatial types and users' own, carried as the bytes that they serialise to.
    Clr = 240 "varbinary",
    Xml = 241 "xml",
}

impl Base {
    pub fn from_id(id: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|base| *base as u8 == id)
    }
}

/// With the meanings that `sys.columns` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlType {
    pub base: Base,
    /// In bytes, or -1 for `(max)`.
    pub max_length: i16,
    pub precision: u8,
    pub scale: u8,
    pub code_page: CodePage,
}

impl SqlType {
    pub const CIPHERTEXT: Self = Self { max_length: -1, ..Self::plain(Base::VarBinary) };

    pub const fn plain(base: Base) -> Self {
        Self { base, max_length: 0, precision: 0, scale: 0, code_page: CodePage(0) }
    }

    /// The count of characters or bytes that it is declared with.
    fn declared_length(self) -> Option<u32> {
        let unit = if matches!(self.base, Base::NChar | Base::NVarChar) { 2 } else { 1 };
        u32::try_from(self.max_length).ok().filter(|_| self.base != Base::Clr).map(|bytes| bytes / unit)
    }

    pub fn data_type(self) -> DataType {
        use Base::*;
        match self.base {
            Bit => DataType::Bool,
            TinyInt => DataType::UInt8,
            SmallInt => DataType::Int16,
            Int => DataType::Int32,
            BigInt => DataType::Int64,
            Real => DataType::Float32,
            Float => DataType::Float64,
            Decimal | Numeric => DataType::Decimal(Some((self.precision.into(), self.scale.into()))),
            Money => DataType::Decimal(Some((19, 4))),
            SmallMoney => DataType::Decimal(Some((10, 4))),
            Date => DataType::Date,
            Time => DataType::Time,
            SmallDateTime | DateTime | DateTime2 => DataType::Timestamp,
            UniqueIdentifier => DataType::Uuid,
            Char | VarChar | NChar | NVarChar => DataType::String(self.declared_length()),
            // The offset is data, which no other system's timestamp keeps.
            DateTimeOffset | Text | NText | Xml | Variant => DataType::String(None),
            Binary | VarBinary | Image | RowVersion | Clr => DataType::Bytes,
        }
    }

    /// As T-SQL spells it.
    pub fn declaration(self) -> String {
        use Base::*;
        let name = self.base.name();
        match self.base {
            Decimal | Numeric => format!("{name}({},{})", self.precision, self.scale),
            Time | DateTime2 | DateTimeOffset => format!("{name}({})", self.scale),
            Char | VarChar | NChar | NVarChar | Binary | VarBinary | Clr => match self.declared_length() {
                Some(length) => format!("{name}({length})"),
                None => format!("{name}(max)"),
            },
            _ => name.into(),
        }
    }

    pub fn column(self, id: u32, name: String, nullable: bool) -> Column {
        let native =
            NativeType { system: SYSTEM.into(), declaration: self.declaration(), detail: Default::default() };
        Column { id, name, data_type: self.data_type(), nullable, native: Some(native) }
    }

    /// How many bytes of a row's fixed part it takes, if it stands there.
    pub fn fixed_bytes(self) -> usize {
        use Base::*;
        let time = 3 + usize::from(self.scale > 2) + usize::from(self.scale > 4);
        match self.base {
            Bit | TinyInt => 1,
            SmallInt => 2,
            Date => 3,
            Int | Real | SmallMoney | SmallDateTime => 4,
            BigInt | Float | Money | DateTime | RowVersion => 8,
            UniqueIdentifier => 16,
            Time => time,
            DateTime2 => time + 3,
            DateTimeOffset => time + 5,
            Decimal | Numeric => {
                5 + 4 * [9, 19, 28].iter().filter(|digits| self.precision > **digits).count()
            }
            _ => self.max_length.max(0) as usize,
        }
    }
}

/// Whether rows that were right under one definition are right under the next. DDL that has to touch
/// the rows logs that, so this need only rule out conversions that differ between systems.
pub fn keeps_rows(old: &Table, new: &Table) -> Result<(), String> {
    let declaration =
        |column: &Column| column.native.as_ref().map(|native| native.declaration.clone()).unwrap_or_default();
    let rank = |column: &Column| {
        ["tinyint", "smallint", "int", "bigint"].iter().position(|name| *name == declaration(column))
    };
    let family = |column: &Column| {
        declaration(column).split('(').next().map(str::to_owned).filter(|name| name.contains("var"))
    };
    let is_kept = |was: &Column, now: &Column| {
        declaration(was) == declaration(now)
            || rank(was).is_some() && rank(was) < rank(now)
            || family(was).is_some() && family(was) == family(now)
    };
    let changed =
        new.columns.iter().find(|now| old.columns.iter().any(|was| was.id == now.id && !is_kept(was, now)));
    changed.map_or(Ok(()), |column| {
        Err(format!("its column {} has become {}", column.name, declaration(column)))
    })
}
