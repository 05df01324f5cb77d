//! A row of a reply, and its cells as neutral values.

use std::fmt::Write;

use tailrace_model::{Error, Result, TICKS_PER_DAY, TICKS_PER_SECOND, Value};
use tiberius::{
    ColumnData, Row,
    time::{DateTime2, DateTimeOffset, Time},
};

/// From 0001-01-01 and from 1900-01-01 to 1970-01-01.
const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;
const TICKS_PER_MINUTE: i64 = 60 * TICKS_PER_SECOND;

pub struct Record(pub(super) Row);

impl Record {
    /// Which of the reply's result sets it belongs to.
    pub fn set(&self) -> usize {
        self.0.result_index()
    }

    #[inline]
    fn data(&self, column: usize) -> Option<&ColumnData<'static>> {
        self.0.get_column_data(column).ok()
    }

    /// `None` for NULL. A value that needs text is written to `scratch`.
    #[inline]
    pub fn value<'a>(&'a self, column: usize, scratch: &'a mut String) -> Result<Option<Value<'a>>> {
        scratch.clear();
        Ok(match self.data(column).ok_or_else(|| unexpected(column))? {
            ColumnData::Bit(bit) => bit.map(Value::Bool),
            ColumnData::U8(int) => int.map(|int| Value::UInt(int.into())),
            ColumnData::I16(int) => int.map(|int| Value::Int(int.into())),
            ColumnData::I32(int) => int.map(|int| Value::Int(int.into())),
            ColumnData::I64(int) => int.map(Value::Int),
            ColumnData::F32(float) => float.map(Value::Float32),
            ColumnData::F64(float) => float.map(Value::Float64),
            ColumnData::String(text) => text.as_deref().map(Value::String),
            ColumnData::Binary(bytes) => bytes.as_deref().map(Value::Bytes),
            ColumnData::Guid(guid) => guid.map(|guid| Value::Uuid(guid.into_bytes())),
            ColumnData::Numeric(number) => {
                number.map(|number| Value::Decimal(decimal(number.value(), number.scale().into(), scratch)))
            }
            ColumnData::Date(date) => {
                date.map(|date| Value::Date((i64::from(date.days()) - DAYS_FROM_YEAR_1) as i32))
            }
            ColumnData::Time(time) => time.map(|time| Value::Time(ticks_of(time))),
            ColumnData::DateTime2(moment) => moment.map(|moment| Value::Timestamp(timestamp(moment))),
            ColumnData::DateTime(moment) => moment.map(|moment| {
                // Three-hundredths of a second, to the millisecond as the server prints them.
                let millis = (i64::from(moment.seconds_fragments()) * 10 + 1) / 3;
                since_1900(moment.days().into(), millis * (TICKS_PER_SECOND / 1000))
            }),
            ColumnData::SmallDateTime(moment) => moment.map(|moment| {
                since_1900(moment.days().into(), i64::from(moment.seconds_fragments()) * TICKS_PER_MINUTE)
            }),
            ColumnData::DateTimeOffset(moment) => {
                moment.map(|moment| Value::String(with_offset(moment, scratch)))
            }
            ColumnData::Xml(_) => return Err(unexpected(column)),
        })
    }

    /// Any integer, `bit`, or decimal without a fraction.
    pub fn number(&self, column: usize) -> Option<i128> {
        match self.data(column)? {
            ColumnData::Bit(bit) => bit.map(Into::into),
            ColumnData::U8(int) => int.map(Into::into),
            ColumnData::I16(int) => int.map(Into::into),
            ColumnData::I32(int) => int.map(Into::into),
            ColumnData::I64(int) => int.map(Into::into),
            ColumnData::Numeric(number) => number.map(|number| number.int_part()),
            _ => None,
        }
    }

    #[inline]
    pub fn int<T: TryFrom<i128>>(&self, column: usize) -> Result<T> {
        self.number(column).and_then(|number| number.try_into().ok()).ok_or_else(|| unexpected(column))
    }

    /// NULL is false.
    pub fn flag(&self, column: usize) -> bool {
        self.number(column).is_some_and(|number| number != 0)
    }

    pub fn text(&self, column: usize) -> Option<&str> {
        match self.data(column)? {
            ColumnData::String(text) => text.as_deref(),
            _ => None,
        }
    }

    pub fn name(&self, column: usize) -> Result<String> {
        self.text(column).map(Into::into).ok_or_else(|| unexpected(column))
    }

    #[inline]
    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        match self.data(column)? {
            ColumnData::Binary(bytes) => bytes.as_deref(),
            _ => None,
        }
    }

    /// Any value in its one text form.
    pub fn shown(&self, column: usize) -> Result<Option<String>> {
        Ok(self.value(column, &mut String::new())?.map(|value| value.to_string()))
    }
}

fn unexpected(column: usize) -> Error {
    Error::internal(format!("SQL Server's reply has an unexpected type or NULL in column {}", column + 1))
}

fn since_1900(days: i64, ticks: i64) -> Value<'static> {
    Value::Timestamp((days - DAYS_FROM_1900) * TICKS_PER_DAY + ticks)
}

fn ticks_of(time: Time) -> i64 {
    time.increments() as i64 * 10_i64.pow(7_u32.saturating_sub(time.scale().into()))
}

fn timestamp(moment: DateTime2) -> i64 {
    (i64::from(moment.date().days()) - DAYS_FROM_YEAR_1) * TICKS_PER_DAY + ticks_of(moment.time())
}

fn decimal(units: i128, scale: usize, out: &mut String) -> &str {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs());
    out.push_str(if units < 0 { "-" } else { "" });
    out.extend(std::iter::repeat_n('0', (scale + 1).saturating_sub(digits.len())));
    out.push_str(digits);
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
    out
}

/// The wire has UTC, and the server prints the local time.
fn with_offset(moment: DateTimeOffset, out: &mut String) -> &str {
    let (minutes, scale) = (i64::from(moment.offset()), usize::from(moment.datetime2().time().scale()));
    let local = timestamp(moment.datetime2()) + minutes * TICKS_PER_MINUTE;
    let fraction = local.rem_euclid(TICKS_PER_SECOND);
    _ = write!(out, "{}.{fraction:07}", Value::Timestamp(local - fraction));
    out.truncate(out.len() - (7 - scale.min(7)) - usize::from(scale == 0));
    _ = write!(
        out,
        " {}{:02}:{:02}",
        if minutes < 0 { '-' } else { '+' },
        minutes.abs() / 60,
        minutes.abs() % 60
    );
    out
}
