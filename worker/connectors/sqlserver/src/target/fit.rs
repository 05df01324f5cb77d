//! Which type a column gets, and whether a column holds a value unchanged.
//!
//! SQL Server rounds digits, cuts text in a CAST and replaces letters that a code page lacks, all
//! without a word. So each value is judged here first.

use tailrace_model::{Column, DataType, TICKS_PER_DAY, TICKS_PER_SECOND, Value};

use crate::types::{ColumnType, Family};

/// Tells every two letters apart, which the usual collations do not.
const KEY_COLLATION: &str = "Latin1_General_100_BIN2";
const KEY_BYTES_MAX: i16 = 900;
/// 0001-01-01 to 9999-12-31.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// The type for a column that the task creates.
pub fn declare(column: &Column, is_key: bool) -> ColumnType {
    let own = ColumnType::of_native(column.native.as_ref()).filter(|own| match own.family() {
        Family::Clr => matches!(&*own.name, "hierarchyid" | "geometry" | "geography"),
        family => family != Family::Variant,
    });
    match own {
        Some(own) if own.name == "timestamp" => ColumnType::new("binary", 8, 0, 0),
        Some(own) => own,
        None => {
            let mut chosen = neutral(column.data_type);
            if is_key && !(0..=KEY_BYTES_MAX).contains(&chosen.length) {
                chosen.length = KEY_BYTES_MAX;
            }
            ColumnType { collation: (is_key && chosen.is_text()).then(|| KEY_COLLATION.into()), ..chosen }
        }
    }
}

fn neutral(data_type: DataType) -> ColumnType {
    use DataType as T;
    let (name, length, precision, scale) = match data_type {
        T::Bool => ("bit", 1, 0, 0),
        T::UInt8 => ("tinyint", 1, 0, 0),
        T::Int8 | T::Int16 => ("smallint", 2, 0, 0),
        T::UInt16 | T::Int32 => ("int", 4, 0, 0),
        T::UInt32 | T::Int64 => ("bigint", 8, 0, 0),
        T::UInt64 => ("decimal", 0, 20, 0),
        T::Float32 => ("real", 4, 0, 0),
        T::Float64 => ("float", 8, 0, 0),
        T::Decimal(Some((precision @ ..=38, scale))) if scale <= precision => {
            ("decimal", 0, precision as u8, scale as u8)
        }
        // A character may take two UTF-16 units.
        T::String(Some(length @ 1..=2000)) => ("nvarchar", 4 * length as i16, 0, 0),
        T::Decimal(_) | T::String(_) | T::Json => ("nvarchar", -1, 0, 0),
        T::Bytes => ("varbinary", -1, 0, 0),
        T::Date => ("date", 3, 0, 0),
        T::Time => ("time", 5, 0, 7),
        T::Timestamp => ("datetime2", 8, 0, 7),
        T::TimestampTz => ("datetimeoffset", 10, 0, 7),
        T::Uuid => ("uniqueidentifier", 16, 0, 0),
    };
    ColumnType::new(name, length, precision, scale)
}

/// Whether the source's column has this very type, so that all its values fit.
pub fn is_same(column: &Column, stored: &ColumnType) -> bool {
    ColumnType::of_native(column.native.as_ref()).is_some_and(|own| {
        own.declaration() == stored.declaration()
            && (own.family() != Family::Narrow || own.collation == stored.collation)
    })
}

/// Whether a column of this type can hold values of that one, given that [`misfit`] judges each.
pub fn suits(column: &Column, stored: &ColumnType) -> bool {
    use DataType as T;
    let is_integer = matches!(
        column.data_type,
        T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64
    );
    match (stored.family(), column.data_type) {
        _ if stored.name == "timestamp" => false,
        (Family::Variant | Family::Unknown, _) => false,
        _ if is_same(column, stored) => true,
        (Family::Integer | Family::Decimal, _) if is_integer => true,
        (Family::Narrow | Family::Unicode, data_type) => data_type != T::Bytes,
        (Family::Bit, T::Bool)
        | (Family::Real, T::Float32)
        | (Family::Float, T::Float32 | T::Float64)
        | (Family::Decimal, T::Decimal(_))
        | (Family::Date, T::Date)
        | (Family::Time, T::Time)
        | (Family::Timestamp, T::Timestamp | T::TimestampTz)
        | (Family::Offset, T::TimestampTz)
        | (Family::Guid, T::Uuid)
        | (Family::Binary, T::Bytes) => true,
        _ => false,
    }
}

/// Whether the server's own conversion spells a value as we would.
pub fn converts_plainly(from: &ColumnType, to: &ColumnType) -> bool {
    let is_number = |own: &ColumnType| matches!(own.family(), Family::Integer | Family::Decimal);
    from.family() == to.family() || (from.is_text() && to.is_text()) || (is_number(from) && is_number(to))
}

/// Why the column would refuse or change the value.
pub fn misfit(stored: &ColumnType, value: Value<'_>) -> Option<&'static str> {
    let unless = |fits: bool, reason| (!fits).then_some(reason);
    const RANGE: &str = "it is out of range";
    match (stored.family(), value) {
        (Family::Narrow | Family::Unicode, Value::String(text)) => text_misfit(stored, text),
        (Family::Narrow | Family::Unicode, other) => text_misfit(stored, &other.to_string()),
        (Family::Binary, Value::Bytes(bytes)) => length_misfit(stored, bytes.len()),
        (Family::Integer, Value::UInt(int)) => unless(i64::try_from(int).is_ok(), RANGE),
        (Family::Decimal, Value::Decimal(text)) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let whole = whole.trim_start_matches(['-', '0']);
            unless(whole.bytes().all(|digit| digit.is_ascii_digit()), "it is not a finite number")
                .or(unless(whole.len() <= usize::from(stored.precision - stored.scale), RANGE))
                .or(unless(
                    fraction.trim_end_matches('0').len() <= stored.scale.into(),
                    "it would be rounded",
                ))
        }
        (_, Value::Float32(float)) => unless(float.is_finite(), "it is not a finite number"),
        (_, Value::Float64(float)) => unless(float.is_finite(), "it is not a finite number"),
        (_, Value::Date(days)) => unless(DAYS.contains(&days.into()), RANGE),
        (_, Value::Time(ticks)) => unless(ticks < TICKS_PER_DAY, RANGE).or(rounding(stored, ticks)),
        (_, Value::Timestamp(ticks) | Value::TimestampTz(ticks)) => {
            let days = ticks.div_euclid(TICKS_PER_DAY);
            let range = match &*stored.name {
                "datetime" => -79_257..=*DAYS.end(),
                "smalldatetime" => -25_567..=39_968,
                _ => DAYS,
            };
            unless(range.contains(&days), RANGE).or(rounding(stored, ticks.rem_euclid(TICKS_PER_DAY)))
        }
        _ => None,
    }
}

fn rounding(stored: &ColumnType, ticks: i64) -> Option<&'static str> {
    let is_exact = match &*stored.name {
        "smalldatetime" => ticks % (60 * TICKS_PER_SECOND) == 0,
        "datetime" => [0, 30_000, 70_000].contains(&(ticks % 100_000)),
        _ => ticks % 10_i64.pow(7 - u32::from(stored.scale.min(7))) == 0,
    };
    (!is_exact).then_some("it would be rounded")
}

fn text_misfit(stored: &ColumnType, text: &str) -> Option<&'static str> {
    let is_utf8 = || stored.collation.as_ref().is_some_and(|collation| collation.ends_with("_UTF8"));
    match stored.family() {
        Family::Unicode if stored.is_lob() => None,
        Family::Unicode => length_misfit(stored, text.encode_utf16().count()),
        _ if text.is_ascii() || is_utf8() => length_misfit(stored, text.len()),
        _ => Some("its code page may lack some of the letters"),
    }
}

fn length_misfit(stored: &ColumnType, units: usize) -> Option<&'static str> {
    match stored.units()? {
        limit if units > limit => Some("it is too long"),
        limit if units < limit && !stored.name.contains("var") => Some("it would be padded"),
        _ => None,
    }
}
