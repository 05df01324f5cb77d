//! Reads values for a target of another system. They travel as text, which is then also the
//! neutral form of every type that has no other.

use tailrace_model::{
    Column, DataType, Decoder, Error, Result, TICKS_PER_DAY, TICKS_PER_SECOND, Table, Value, days_from_civil,
};

use crate::types::{Detail, oid};

pub struct CellDecoder {
    /// Each column's neutral type, and the object id of its base type.
    columns: Vec<(DataType, u32)>,
    is_binary: bool,
}

impl CellDecoder {
    pub fn new(table: &Table, is_binary: bool) -> Self {
        // A label is text in either form.
        let base = |detail: Detail| if detail.is_enum() { oid::NAME } else { detail.base.0 };
        let types = |column: &Column| (column.data_type, Detail::of(column).map_or(0, base));
        Self { columns: table.columns.iter().map(types).collect(), is_binary }
    }
}

impl Decoder for CellDecoder {
    fn is_plain(&self, column: usize) -> bool {
        matches!((self.columns[column].1, self.is_binary), (oid::TEXT | oid::VARCHAR, _) | (oid::BYTEA, true))
    }

    fn is_readable(&self, column: usize) -> bool {
        !self.is_binary || super::binary::KNOWN.contains(&self.columns[column].1)
    }

    fn decode<'a>(&self, column: usize, cell: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        let (data_type, base_type) = self.columns[column];
        let value = match self.is_binary {
            true => super::binary::parse(base_type, cell, scratch),
            false => str::from_utf8(cell).ok().and_then(|text| parse(data_type, text, scratch)),
        };
        value.ok_or_else(|| {
            let message = "a value lies outside what can be carried to another system";
            Error::data(
                "value-out-of-range",
                message,
                "correct the value at the source, and reload the table",
            )
        })
    }
}

fn parse<'a>(data_type: DataType, text: &'a str, scratch: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(match data_type {
        DataType::Bool => Value::Bool(text == "t"),
        DataType::Int16 | DataType::Int32 | DataType::Int64 => Value::Int(text.parse().ok()?),
        DataType::Float32 => Value::Float32(text.parse().ok()?),
        DataType::Float64 => Value::Float64(text.parse().ok()?),
        DataType::Decimal(_) => Value::Decimal(text),
        DataType::Bytes => {
            let digits = text.strip_prefix("\\x")?;
            scratch.resize(digits.len() / 2, 0);
            hex::decode_to_slice(digits, scratch).ok()?;
            Value::Bytes(scratch)
        }
        DataType::Date => Value::Date(match text {
            "infinity" => i32::MAX,
            "-infinity" => i32::MIN,
            _ => days(text.trim_end_matches(" BC"), text.ends_with(" BC"))?,
        }),
        DataType::Time => Value::Time(ticks_of_day(text)?),
        DataType::Timestamp => Value::Timestamp(ticks(text)?),
        DataType::TimestampTz => Value::TimestampTz(ticks(text)?),
        DataType::Uuid => {
            let mut bytes = [0; 16];
            scratch.extend(text.bytes().filter(|byte| *byte != b'-'));
            hex::decode_to_slice(&scratch, &mut bytes).ok()?;
            Value::Uuid(bytes)
        }
        _ => Value::String(text),
    })
}

fn days(date: &str, is_before_christ: bool) -> Option<i32> {
    let (year, rest) = date.split_once('-')?;
    let (year, (month, day)): (i32, _) = (year.parse().ok()?, rest.split_once('-')?);
    days_from_civil(if is_before_christ { 1 - year } else { year }, month.parse().ok()?, day.parse().ok()?)
}

fn ticks_of_day(time: &str) -> Option<i64> {
    let (whole, fraction) = time.split_once('.').unwrap_or((time, "0"));
    let seconds = whole.split(':').try_fold(0, |sum, field| Some(sum * 60 + field.parse::<i64>().ok()?))?;
    let unit = TICKS_PER_SECOND / 10_i64.checked_pow(fraction.len() as u32)?;
    Some(seconds * TICKS_PER_SECOND + fraction.parse::<i64>().ok()? * unit)
}

/// Our sessions are in UTC. Years beyond about 31,000 do not fit.
fn ticks(text: &str) -> Option<i64> {
    match text {
        "infinity" => Some(i64::MAX),
        "-infinity" => Some(i64::MIN),
        _ => {
            let (date, time) = text.trim_end_matches(" BC").trim_end_matches("+00").split_once(' ')?;
            i64::from(days(date, text.ends_with(" BC"))?)
                .checked_mul(TICKS_PER_DAY)?
                .checked_add(ticks_of_day(time)?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_times_keep_their_era_and_digits() {
        let shown = |data_type, text| parse(data_type, text, &mut Vec::new()).map(|value| value.to_string());
        assert_eq!(
            shown(DataType::TimestampTz, "0044-03-15 12:00:00.05+00 BC").unwrap(),
            "-0043-03-15 12:00:00.05Z"
        );
        assert_eq!(shown(DataType::Date, "5874897-12-31").unwrap(), "5874897-12-31");
        assert_eq!(shown(DataType::Time, "24:00:00").unwrap(), "24:00:00");
        assert_eq!(shown(DataType::Timestamp, "294276-12-31 23:59:59"), None);
    }
}
