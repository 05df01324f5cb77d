//! Reads the binary form of the common types. Such cells pass through to the target untouched, so
//! this serves only where a value is needed, as by a rule or in a logged exception.

use std::io::Write;

use tailrace_model::{TICKS_PER_SECOND, Value};

use crate::types::{EPOCH_DAYS, EPOCH_MICROS, oid};

const TICKS_PER_MICRO: i64 = TICKS_PER_SECOND / 1_000_000;

pub const KNOWN: [u32; 19] = {
    use oid::*;
    [
        BOOL,
        BYTEA,
        INT2,
        INT4,
        INT8,
        FLOAT4,
        FLOAT8,
        TEXT,
        NAME,
        VARCHAR,
        BPCHAR,
        JSON,
        JSONB,
        DATE,
        TIME,
        TIMESTAMP,
        TIMESTAMPTZ,
        UUID,
        NUMERIC,
    ]
};

pub fn parse<'a>(base_type: u32, cell: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<Value<'a>> {
    let (word, long) =
        (|| cell.try_into().ok().map(i32::from_be_bytes), || cell.try_into().ok().map(i64::from_be_bytes));
    let ticks = || match long()? {
        infinity @ (i64::MIN | i64::MAX) => Some(infinity),
        micros => micros.checked_add(EPOCH_MICROS)?.checked_mul(TICKS_PER_MICRO),
    };
    Some(match base_type {
        oid::BOOL => Value::Bool(cell == [1]),
        oid::BYTEA => Value::Bytes(cell),
        oid::INT2 => Value::Int(i16::from_be_bytes(cell.try_into().ok()?).into()),
        oid::INT4 => Value::Int(word()?.into()),
        oid::INT8 => Value::Int(long()?),
        oid::FLOAT4 => Value::Float32(f32::from_be_bytes(cell.try_into().ok()?)),
        oid::FLOAT8 => Value::Float64(f64::from_be_bytes(cell.try_into().ok()?)),
        oid::TEXT | oid::NAME | oid::VARCHAR | oid::BPCHAR | oid::JSON => {
            Value::String(str::from_utf8(cell).ok()?)
        }
        oid::JSONB => Value::String(str::from_utf8(cell.strip_prefix(&[1])?).ok()?),
        oid::DATE => Value::Date(
            word().map(|days| if days == i32::MIN { days } else { days.saturating_add(EPOCH_DAYS) })?,
        ),
        oid::TIME => Value::Time(long()? * TICKS_PER_MICRO),
        oid::TIMESTAMP => Value::Timestamp(ticks()?),
        oid::TIMESTAMPTZ => Value::TimestampTz(ticks()?),
        oid::UUID => Value::Uuid(cell.try_into().ok()?),
        oid::NUMERIC => Value::Decimal(numeric(cell, scratch)?),
        _ => return None,
    })
}

/// A count, the power of 10,000 of the first digit, a sign and a scale, and then digits in base 10,000.
fn numeric<'a>(cell: &[u8], text: &'a mut Vec<u8>) -> Option<&'a str> {
    let words: Vec<_> = cell.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let ([_, weight, sign, scale], digits) = words.split_first_chunk()?;
    match sign {
        0 => {}
        0x4000 => text.push(b'-'),
        0xD000 => return Some("Infinity"),
        0xF000 => return Some("-Infinity"),
        _ => return Some("NaN"),
    }
    let weight = i32::from(weight.cast_signed());
    let digit =
        |power: i32| usize::try_from(weight - power).ok().and_then(|place| digits.get(place)).unwrap_or(&0);
    write!(text, "{}", digit(weight.max(0))).ok()?;
    (0..weight).rev().try_for_each(|power| write!(text, "{:04}", digit(power))).ok()?;
    if *scale > 0 {
        text.push(b'.');
        let end = text.len() + usize::from(*scale);
        (1..=scale.div_ceil(4)).try_for_each(|power| write!(text, "{:04}", digit(-i32::from(power)))).ok()?;
        text.truncate(end);
    }
    str::from_utf8(text).ok()
}
