//! Writes neutral values in PostgreSQL's binary form. The server would round or trim some values to
//! fit; here they are refused.

use std::io::Write;

use bytes::BufMut;
use tailrace_model::{Error, Result, Value};

use crate::types::{EPOCH_DAYS, EPOCH_MICROS, Scalar, oid::*};

const TICKS_PER_MICRO: i64 = 10;
const JSONB_VERSION: u8 = 1;

#[inline]
pub fn convert(value: Value<'_>, to: Scalar, out: &mut Vec<u8>) -> Result<()> {
    write(value, to, out).ok_or_else(|| {
        let message = "a value does not fit the target's type without being rounded or cut";
        Error::data(
            "value-does-not-fit",
            message,
            "widen the target's column, or correct the value at the source",
        )
    })
}

#[inline]
fn write(value: Value<'_>, to: Scalar, out: &mut Vec<u8>) -> Option<()> {
    match (value, to.0) {
        (Value::String(text), TEXT | VARCHAR | JSON) => write_text(text, to, out)?,
        (Value::String(text), JSONB) => {
            out.put_u8(JSONB_VERSION);
            out.extend_from_slice(text.as_bytes());
        }
        (_, TEXT | VARCHAR) => write_text(&value.to_string(), to, out)?,
        (Value::Int(number), INT2) => out.put_i16(number.try_into().ok()?),
        (Value::Int(number), INT4) => out.put_i32(number.try_into().ok()?),
        (Value::Int(number), INT8) => out.put_i64(number),
        (Value::UInt(number), INT2 | INT4 | INT8) => write(Value::Int(number.try_into().ok()?), to, out)?,
        (Value::Decimal(digits), NUMERIC) => write_numeric(digits, to, out)?,
        (Value::Int(_) | Value::UInt(_), NUMERIC) => write_numeric(&value.to_string(), to, out)?,
        (Value::Float32(number), FLOAT4) => out.put_f32(number),
        (Value::Float32(number), FLOAT8) => out.put_f64(number.into()),
        (Value::Float64(number), FLOAT8) => out.put_f64(number),
        (Value::Bool(truth), BOOL) => out.put_u8(truth.into()),
        (Value::Bytes(bytes), BYTEA) => out.write_all(bytes).ok()?,
        (Value::Uuid(bytes), UUID) => out.extend_from_slice(&bytes),
        (Value::Date(infinite @ (i32::MIN | i32::MAX)), DATE) => out.put_i32(infinite),
        (Value::Date(days), DATE) => {
            out.put_i32(days.checked_sub(EPOCH_DAYS).filter(|days| *days > i32::MIN)?)
        }
        (Value::Time(ticks), TIME) => out.put_i64(micros(ticks, to)?),
        (Value::Timestamp(ticks), TIMESTAMP) | (Value::TimestampTz(ticks), TIMESTAMPTZ) => match ticks {
            i64::MIN | i64::MAX => out.put_i64(ticks),
            _ => out.put_i64(micros(ticks, to)? - EPOCH_MICROS),
        },
        _ => return None,
    }
    Some(())
}

#[inline]
fn write_text(text: &str, to: Scalar, out: &mut Vec<u8>) -> Option<()> {
    let fits = |length: u32| text.len() <= length as usize || text.chars().count() <= length as usize;
    to.length().is_none_or(fits).then(|| out.extend_from_slice(text.as_bytes()))
}

fn micros(ticks: i64, to: Scalar) -> Option<i64> {
    let unit = TICKS_PER_MICRO * 10_i64.pow(6_u32.saturating_sub(to.second_digits()));
    (ticks % unit == 0).then_some(ticks / TICKS_PER_MICRO)
}

/// A header of digit count, weight, sign and scale, and then digits in base 10,000.
fn write_numeric(text: &str, to: Scalar, out: &mut Vec<u8>) -> Option<()> {
    let (sign, unsigned) = match text {
        "NaN" => (0xC000, ""),
        "Infinity" => (0xD000, ""),
        "-Infinity" => (0xF000, ""),
        _ => text.strip_prefix('-').map_or((0, text), |rest| (0x4000, rest)),
    };
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let kept = to.digits().map_or(usize::MAX, |(_, scale)| whole.len().saturating_add_signed(scale as isize));
    if !digits().all(|digit| digit.is_ascii_digit()) || digits().skip(kept).any(|digit| digit != b'0') {
        return None;
    }
    let (whole_groups, fraction_groups) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    out.put_u16((whole_groups + fraction_groups).try_into().ok()?);
    out.put_i16((whole_groups as i64 - 1).try_into().ok()?);
    out.put_u16(sign);
    out.put_u16(fraction.len().try_into().ok()?);
    let number = |group: &[u8]| group.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    whole.as_bytes().rchunks(4).rev().for_each(|group| out.put_u16(number(group)));
    fraction
        .as_bytes()
        .chunks(4)
        .for_each(|group| out.put_u16(number(group) * 10_u16.pow(4 - group.len() as u32)));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_the_server_would_round_or_trim_are_refused() {
        let (two_places, three_letters) = (Scalar(NUMERIC, (10 << 16) + 2 + 4), Scalar(VARCHAR, 3 + 4));
        for (value, to, fits) in [
            (Value::Decimal("1.2300"), two_places, true),
            (Value::Decimal("1.231"), two_places, false),
            (Value::String("äöü"), three_letters, true),
            (Value::String("abc "), three_letters, false),
            (Value::Timestamp(10), Scalar(TIMESTAMP, -1), true),
            (Value::Timestamp(11), Scalar(TIMESTAMP, -1), false),
            (Value::Time(10), Scalar(TIME, 3), false),
            (Value::UInt(u64::MAX), Scalar(INT8, -1), false),
        ] {
            assert_eq!(convert(value, to, &mut Vec::new()).is_ok(), fits, "{value}");
        }
    }
}
