//! Types and collations.

use encoding_rs::Encoding;

#[derive(Debug, PartialEq)]
pub struct Collation {
    pub name: &'static str,
    pub code_page: u16,
    /// The locale and flags, then the sort order.
    pub wire: [u8; 5],
    pub id: i64,
}

pub static COLLATIONS: [Collation; 4] = [
    Collation {
        name: "SQL_Latin1_General_CP1_CI_AS",
        code_page: 1252,
        wire: [9, 4, 0xD0, 0, 52],
        id: 872_468_488,
    },
    Collation { name: "Latin1_General_100_BIN2", code_page: 1252, wire: [9, 4, 0, 0x22, 0], id: 264_200 },
    Collation { name: "Cyrillic_General_CI_AS", code_page: 1251, wire: [0x19, 4, 0xD0, 0, 0], id: 53_269 },
    Collation {
        name: "Latin1_General_100_CI_AS_SC_UTF8",
        code_page: 65001,
        wire: [9, 4, 0xD0, 0x24, 0],
        id: 315_464,
    },
];

impl Collation {
    pub fn named(name: &str) -> Option<&'static Self> {
        COLLATIONS.iter().find(|collation| collation.name.eq_ignore_ascii_case(name))
    }

    pub fn encoding(&self) -> &'static Encoding {
        codepage::to_encoding(self.code_page).unwrap_or(encoding_rs::UTF_8)
    }
}

/// In rising precedence: of two operands, the lower is converted to the higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Decimal,
    Numeric,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    Offset,
    Xml,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

/// The name, `system_type_id`, length, precision and scale.
const KINDS: [(Kind, &str, u8, i32, u8, u8); 33] = [
    (Kind::Binary, "binary", 173, 1, 0, 0),
    (Kind::VarBinary, "varbinary", 165, 30, 0, 0),
    (Kind::Char, "char", 175, 1, 0, 0),
    (Kind::VarChar, "varchar", 167, 30, 0, 0),
    (Kind::NChar, "nchar", 239, 2, 0, 0),
    (Kind::NVarChar, "nvarchar", 231, 256, 0, 0),
    (Kind::Guid, "uniqueidentifier", 36, 16, 0, 0),
    (Kind::RowVersion, "timestamp", 189, 8, 0, 0),
    (Kind::Image, "image", 34, 16, 0, 0),
    (Kind::Text, "text", 35, 16, 0, 0),
    (Kind::NText, "ntext", 99, 16, 0, 0),
    (Kind::Bit, "bit", 104, 1, 1, 0),
    (Kind::TinyInt, "tinyint", 48, 1, 3, 0),
    (Kind::SmallInt, "smallint", 52, 2, 5, 0),
    (Kind::Int, "int", 56, 4, 10, 0),
    (Kind::BigInt, "bigint", 127, 8, 19, 0),
    (Kind::SmallMoney, "smallmoney", 122, 4, 10, 4),
    (Kind::Money, "money", 60, 8, 19, 4),
    (Kind::Decimal, "decimal", 106, 9, 18, 0),
    (Kind::Numeric, "numeric", 108, 9, 18, 0),
    (Kind::Real, "real", 59, 4, 24, 0),
    (Kind::Float, "float", 62, 8, 53, 0),
    (Kind::Time, "time", 41, 5, 16, 7),
    (Kind::Date, "date", 40, 3, 10, 0),
    (Kind::SmallDateTime, "smalldatetime", 58, 4, 16, 0),
    (Kind::DateTime, "datetime", 61, 8, 23, 3),
    (Kind::DateTime2, "datetime2", 42, 8, 27, 7),
    (Kind::Offset, "datetimeoffset", 43, 10, 34, 7),
    (Kind::Xml, "xml", 241, -1, 0, 0),
    (Kind::Variant, "sql_variant", 98, 8016, 0, 0),
    (Kind::HierarchyId, "hierarchyid", 240, 892, 0, 0),
    (Kind::Geometry, "geometry", 240, -1, 0, 0),
    (Kind::Geography, "geography", 240, -1, 0, 0),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// In bytes, or -1 for `max`.
    pub length: i32,
    pub precision: u8,
    pub scale: u8,
    pub collation: &'static Collation,
}

impl Kind {
    fn facts(self) -> (Kind, &'static str, u8, i32, u8, u8) {
        KINDS.into_iter().find(|facts| facts.0 == self).unwrap_or((self, "int", 56, 4, 10, 0))
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("rowversion") { "timestamp" } else { name };
        KINDS.iter().find(|facts| facts.1.eq_ignore_ascii_case(name)).map(|facts| facts.0)
    }

    pub fn with_user_id(id: i64) -> Option<Self> {
        KINDS.iter().map(|facts| facts.0).find(|kind| kind.user_id() == id)
    }

    pub fn name(self) -> &'static str {
        self.facts().1
    }

    pub fn system_id(self) -> u8 {
        self.facts().2
    }

    pub fn user_id(self) -> i64 {
        if self >= Self::HierarchyId {
            128 + self as i64 - Self::HierarchyId as i64
        } else {
            self.system_id().into()
        }
    }

    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Char | Self::VarChar | Self::Text)
    }

    pub fn is_text(self) -> bool {
        self.is_narrow() || matches!(self, Self::NChar | Self::NVarChar | Self::NText | Self::Xml)
    }

    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Binary | Self::VarBinary | Self::RowVersion | Self::Image)
            || self >= Self::HierarchyId
    }

    pub fn is_legacy_lob(self) -> bool {
        matches!(self, Self::Text | Self::NText | Self::Image)
    }

    pub fn is_integer(self) -> bool {
        (Self::Bit..=Self::BigInt).contains(&self)
    }

    pub fn is_decimal(self) -> bool {
        (Self::SmallMoney..=Self::Numeric).contains(&self)
    }

    pub fn is_moment(self) -> bool {
        (Self::Time..=Self::Offset).contains(&self)
    }
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        let (_, _, _, length, precision, scale) = kind.facts();
        Self { kind, length, precision, scale, collation: &COLLATIONS[0] }
    }
}

impl Type {
    /// With the numbers in its brackets, where `max` is -1. `None` if there is no such type.
    pub fn new(kind: Kind, arguments: &[i32]) -> Option<Self> {
        let mut new = Self::from(kind);
        match (kind, arguments) {
            (_, []) => {}
            (Kind::VarBinary | Kind::VarChar | Kind::NVarChar, [-1]) => new.length = -1,
            (Kind::NChar | Kind::NVarChar, [length @ 1..=4000]) => new.length = 2 * length,
            (Kind::Binary | Kind::VarBinary | Kind::Char | Kind::VarChar, [length @ 1..=8000]) => {
                new.length = *length
            }
            (Kind::Decimal | Kind::Numeric, [precision @ 1..=38, scale @ ..]) => {
                (new.precision, new.scale) = (*precision as u8, scale.first().copied().unwrap_or(0) as u8);
                new.length = 5 + 4 * [9, 19, 28].iter().filter(|limit| precision > *limit).count() as i32;
            }
            (Kind::Time | Kind::DateTime2 | Kind::Offset, [scale @ 0..=7]) => {
                new.scale = *scale as u8;
                new.length -= [2, 4].iter().filter(|limit| scale <= *limit).count() as i32;
            }
            _ => return None,
        }
        (new.scale <= new.precision).then_some(new)
    }

    pub fn unlimited(kind: Kind) -> Self {
        Self { length: -1, ..kind.into() }
    }

    pub fn is_lob(self) -> bool {
        self.length < 0 || self.kind.is_legacy_lob()
    }
}
