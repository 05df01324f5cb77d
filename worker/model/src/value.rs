//! Neutral types and values, through which rows pass between different systems.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Times count ticks of 100 ns, the finest unit of any supported system.
pub const TICKS_PER_SECOND: i64 = 10_000_000;
pub const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DataType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    /// Precision and scale, or `None` for any number of digits.
    Decimal(Option<(u16, u16)>),
    /// The most characters, or `None` for no limit. Also the type of whatever has no other
    /// neutral type, as its system prints it.
    String(Option<u32>),
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float32(f32),
    Float64(f64),
    /// Digits with an optional `-` and `.`, or `NaN`, `Infinity` or `-Infinity`.
    Decimal(&'a str),
    /// Text or JSON.
    String(&'a str),
    Bytes(&'a [u8]),
    /// Days since 1970-01-01. `MAX` and `MIN` are the infinities, here and in timestamps.
    Date(i32),
    /// Ticks since midnight, up to and including 24:00.
    Time(i64),
    /// Ticks since 1970-01-01 00:00, in no zone.
    Timestamp(i64),
    /// Ticks since 1970-01-01 00:00 UTC.
    TimestampTz(i64),
    Uuid([u8; 16]),
}

impl<'a> Value<'a> {
    /// Appends the neutral encoding. It is big-endian, so that sorted keys are near each other.
    #[inline]
    pub fn pack(self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(value) => out.push(value.into()),
            Self::Int(value) | Self::Time(value) | Self::Timestamp(value) | Self::TimestampTz(value) => {
                out.extend_from_slice(&value.to_be_bytes());
            }
            Self::UInt(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Float32(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Float64(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Decimal(text) | Self::String(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Date(days) => out.extend_from_slice(&days.to_be_bytes()),
            Self::Uuid(bytes) => out.extend_from_slice(&bytes),
        }
    }

    #[inline]
    pub fn unpack(data_type: DataType, cell: &'a [u8]) -> Result<Self> {
        use DataType as T;
        fn fixed<const N: usize>(cell: &[u8]) -> Result<[u8; N]> {
            cell.try_into().map_err(Error::internal)
        }
        let text = || str::from_utf8(cell).map_err(Error::internal);
        Ok(match data_type {
            T::Bool => Self::Bool(fixed(cell)? != [0]),
            T::Int8 | T::Int16 | T::Int32 | T::Int64 => Self::Int(i64::from_be_bytes(fixed(cell)?)),
            T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 => Self::UInt(u64::from_be_bytes(fixed(cell)?)),
            T::Float32 => Self::Float32(f32::from_be_bytes(fixed(cell)?)),
            T::Float64 => Self::Float64(f64::from_be_bytes(fixed(cell)?)),
            T::Decimal(_) => Self::Decimal(text()?),
            T::String(_) | T::Json => Self::String(text()?),
            T::Bytes => Self::Bytes(cell),
            T::Date => Self::Date(i32::from_be_bytes(fixed(cell)?)),
            T::Time => Self::Time(i64::from_be_bytes(fixed(cell)?)),
            T::Timestamp => Self::Timestamp(i64::from_be_bytes(fixed(cell)?)),
            T::TimestampTz => Self::TimestampTz(i64::from_be_bytes(fixed(cell)?)),
            T::Uuid => Self::Uuid(fixed(cell)?),
        })
    }
}

/// The one text form of each value: ISO 8601 dates, the shortest digits that read back as the same
/// float, and bytes in hexadecimal.
impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(value) => write!(out, "{value}"),
            Self::Int(value) => write!(out, "{value}"),
            Self::UInt(value) => write!(out, "{value}"),
            Self::Float32(value) => write!(out, "{value:?}"),
            Self::Float64(value) => write!(out, "{value:?}"),
            Self::Decimal(text) | Self::String(text) => out.write_str(text),
            Self::Bytes(bytes) => out.write_str(&hex::encode(bytes)),
            Self::Date(i32::MAX) | Self::Timestamp(i64::MAX) | Self::TimestampTz(i64::MAX) => {
                out.write_str("infinity")
            }
            Self::Date(i32::MIN) | Self::Timestamp(i64::MIN) | Self::TimestampTz(i64::MIN) => {
                out.write_str("-infinity")
            }
            Self::Date(days) => match civil_from_days(days) {
                (year @ 0.., month, day) => write!(out, "{year:04}-{month:02}-{day:02}"),
                (year, month, day) => write!(out, "-{:04}-{month:02}-{day:02}", -year),
            },
            Self::Time(ticks) => write_time(out, ticks),
            Self::Timestamp(ticks) => {
                let date = Self::Date(ticks.div_euclid(TICKS_PER_DAY) as i32);
                write!(out, "{date} {}", Self::Time(ticks.rem_euclid(TICKS_PER_DAY)))
            }
            Self::TimestampTz(ticks) => write!(out, "{}Z", Self::Timestamp(ticks)),
            Self::Uuid(bytes) => {
                let text = hex::encode(bytes);
                write!(
                    out,
                    "{}-{}-{}-{}-{}",
                    &text[..8],
                    &text[8..12],
                    &text[12..16],
                    &text[16..20],
                    &text[20..]
                )
            }
        }
    }
}

fn write_time(out: &mut fmt::Formatter<'_>, ticks: i64) -> fmt::Result {
    let (seconds, mut fraction, mut digits) = (ticks / TICKS_PER_SECOND, ticks % TICKS_PER_SECOND, 7);
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 {
        return Ok(());
    }
    while fraction % 10 == 0 {
        (fraction, digits) = (fraction / 10, digits - 1);
    }
    write!(out, ".{fraction:0digits$}")
}

// The calendar repeats every 400 years, which takes jiff past its limit of the year 9999.
const DAYS_PER_CYCLE: i32 = 146_097;
const EPOCH: jiff::civil::Date = jiff::civil::date(1970, 1, 1);

/// Year (0 is 1 BC), month and day of a count of days since 1970-01-01.
pub fn civil_from_days(days: i32) -> (i32, i8, i8) {
    let date = EPOCH
        .saturating_add(jiff::SignedDuration::from_hours(24 * i64::from(days.rem_euclid(DAYS_PER_CYCLE))));
    (i32::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE), date.month(), date.day())
}

/// The inverse of [`civil_from_days`], or `None` if there is no such day.
pub fn days_from_civil(year: i32, month: i8, day: i8) -> Option<i32> {
    let date = jiff::civil::Date::new(year.rem_euclid(400) as i16, month, day).ok()?;
    let days = (date.duration_since(EPOCH).as_hours() / 24) as i32;
    year.div_euclid(400).checked_mul(DAYS_PER_CYCLE)?.checked_add(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_reach_past_both_ends_of_the_usual_calendar() {
        for (civil, text) in
            [((1970, 1, 1), "1970-01-01"), ((12345, 2, 28), "12345-02-28"), ((-43, 3, 15), "-0043-03-15")]
        {
            let days = days_from_civil(civil.0, civil.1, civil.2).unwrap();
            assert_eq!(civil_from_days(days), civil);
            assert_eq!(Value::Date(days).to_string(), text);
        }
        assert_eq!(days_from_civil(2000, 1, 1), Some(10_957));
        assert_eq!(days_from_civil(1900, 2, 29), None);
    }

    #[test]
    fn times_keep_every_digit() {
        assert_eq!(Value::TimestampTz(-1).to_string(), "1969-12-31 23:59:59.9999999Z");
        assert_eq!(Value::Time(TICKS_PER_DAY).to_string(), "24:00:00");
        assert_eq!(Value::Time(120_000).to_string(), "00:00:00.012");
    }
}
