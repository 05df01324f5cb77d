//! Turns the bytes that a row stores into the neutral encoding.

use std::io::Write;

use encoding_rs::{DecoderResult, Encoding, UTF_16LE};
use tailrace_model::{TICKS_PER_DAY, TICKS_PER_SECOND, Value};

use super::{Base, CodePage, Locale, SqlType, xml};
use crate::{
    Unreadable,
    bytes::{Fields, unsigned},
};

const DAYS_FROM_0001: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;
const DAYS_MAX: i64 = 3_652_058;
const TICKS_PER_MINUTE: i64 = 60 * TICKS_PER_SECOND;
const DIGITS_MAX: u8 = 38;

impl SqlType {
    /// Appends the value. The bit of a `bit` is the lowest.
    #[inline]
    pub fn pack(self, stored: &[u8], out: &mut Vec<u8>) -> Result<(), Unreadable> {
        self.convert(stored, out).ok_or_else(|| self.refusal())
    }

    #[cold]
    fn refusal(self) -> Unreadable {
        let is_text = matches!(self.base, Base::Char | Base::VarChar | Base::Text);
        Unreadable::unsupported(match self.base {
            _ if is_text && self.code_page.encoding().is_none() => {
                "text is in a code page that we cannot read".into()
            }
            Base::Xml => "a value is XML that is typed by a schema collection, or malformed".into(),
            _ => format!("a value is not a valid {}", self.declaration()),
        })
    }

    #[inline]
    fn convert(self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        use Base::*;
        let value = match self.base {
            Bit => Value::Bool(stored.first()? & 1 != 0),
            TinyInt => Value::UInt(u8::from_le_bytes(stored.try_into().ok()?).into()),
            SmallInt => Value::Int(i16::from_le_bytes(stored.try_into().ok()?).into()),
            Int => Value::Int(i32::from_le_bytes(stored.try_into().ok()?).into()),
            BigInt => Value::Int(i64::from_le_bytes(stored.try_into().ok()?)),
            Real => Value::Float32(f32::from_le_bytes(stored.try_into().ok()?)),
            Float => Value::Float64(f64::from_le_bytes(stored.try_into().ok()?)),
            Date => Value::Date(days(stored)? as i32),
            Time => Value::Time(time(stored, self.scale)?),
            DateTime2 => Value::Timestamp(datetime2(stored, self.scale)?),
            DateTime => Value::Timestamp(datetime_ticks(stored.try_into().ok()?)?),
            SmallDateTime => {
                let (minutes, days) = (i64::from(stored.u16_at(0)?), i64::from(stored.u16_at(2)?));
                Value::Timestamp((days - DAYS_FROM_1900) * TICKS_PER_DAY + minutes * TICKS_PER_MINUTE)
            }
            UniqueIdentifier => {
                let mut bytes: [u8; 16] = stored.try_into().ok()?;
                [0..4, 4..6, 6..8].into_iter().for_each(|group| bytes[group].reverse());
                Value::Uuid(bytes)
            }
            Binary | VarBinary | Image | RowVersion | Clr => Value::Bytes(stored),
            Decimal | Numeric => {
                let (sign, magnitude) = stored.split_first().filter(|(sign, _)| **sign <= 1)?;
                return decimal(*sign == 0, unsigned(magnitude)?, self.scale, out);
            }
            Money => return money(i64::from_le_bytes(stored.try_into().ok()?), out),
            SmallMoney => return money(i32::from_le_bytes(stored.try_into().ok()?).into(), out),
            DateTimeOffset => return datetime_offset(stored, self.scale, out),
            // Every code page of SQL Server's begins with ASCII.
            Char | VarChar | Text if stored.is_ascii() => Value::Bytes(stored),
            Char | VarChar | Text => return text(self.code_page.encoding()?, stored, out),
            NChar | NVarChar | NText => return text(UTF_16LE, stored, out),
            Xml => return xml::print(stored, out),
            Variant => return variant(stored, out),
        };
        value.pack(out);
        Some(())
    }
}

/// Ticks since 1970 of a stored `datetime`. Its 300ths of a second round to milliseconds, as the server prints them.
#[inline]
pub fn datetime_ticks(stored: [u8; 8]) -> Option<i64> {
    let (parts, days) = (i64::from(stored.u32_at(0)?), i64::from(stored.u32_at(4)? as i32));
    (parts < 300 * 86_400 && days.abs() <= DAYS_MAX)
        .then(|| (days - DAYS_FROM_1900) * TICKS_PER_DAY + (parts * 10 + 1) / 3 * (TICKS_PER_SECOND / 1000))
}

#[inline]
fn days(stored: &[u8]) -> Option<i64> {
    let [low, middle, high] = *stored else { return None };
    Some(i64::from(u32::from_le_bytes([low, middle, high, 0])))
        .filter(|days| *days <= DAYS_MAX)
        .map(|days| days - DAYS_FROM_0001)
}

#[inline]
fn time(stored: &[u8], scale: u8) -> Option<i64> {
    let units = i64::try_from(unsigned(stored)?).ok().filter(|_| !stored.is_empty())?;
    units.checked_mul(10_i64.pow(7_u8.checked_sub(scale)?.into())).filter(|ticks| *ticks < TICKS_PER_DAY)
}

#[inline]
fn datetime2(stored: &[u8], scale: u8) -> Option<i64> {
    let (clock, date) = stored.split_last_chunk::<3>()?;
    Some(days(date)? * TICKS_PER_DAY + time(clock, scale)?)
}

/// It is stored in UTC, and printed in its own zone.
fn datetime_offset(stored: &[u8], scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let (utc, offset) = stored.split_last_chunk()?;
    let minutes = Some(i64::from(i16::from_le_bytes(*offset))).filter(|minutes| minutes.abs() <= 14 * 60)?;
    let local = datetime2(utc, scale)? + minutes * TICKS_PER_MINUTE;
    let fraction = local.rem_euclid(TICKS_PER_SECOND);
    write!(out, "{}", Value::Timestamp(local - fraction)).ok()?;
    if scale > 0 {
        out.extend_from_slice(&format!(".{fraction:07}").as_bytes()[..=usize::from(scale)]);
    }
    write!(out, " {}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
        .ok()
}

fn money(units: i64, out: &mut Vec<u8>) -> Option<()> {
    decimal(units < 0, units.unsigned_abs().into(), 4, out)
}

#[inline]
fn decimal(is_negative: bool, magnitude: u128, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    (scale <= DIGITS_MAX).then_some(())?;
    let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = match u64::try_from(magnitude) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(magnitude),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend((is_negative && magnitude > 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
    Some(())
}

#[inline]
pub(super) fn text(encoding: &'static Encoding, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut decoder, start) = (encoding.new_decoder_without_bom_handling(), out.len());
    out.resize(start + decoder.max_utf8_buffer_length_without_replacement(stored.len())?, 0);
    let (outcome, _, written) = decoder.decode_to_utf8_without_replacement(stored, &mut out[start..], true);
    out.truncate(start + written);
    (outcome == DecoderResult::InputEmpty).then_some(())
}

/// The type of a `sql_variant`, and its value as that type stores it.
pub(crate) fn variant_parts(stored: &[u8]) -> Option<(SqlType, &[u8])> {
    use Base::*;
    let [id, 1, rest @ ..] = stored else { return None };
    let mut inner = SqlType::plain(Base::from_id(*id)?);
    let properties = match inner.base {
        Decimal | Numeric => {
            (inner.precision, inner.scale) = (rest.u8_at(0)?, rest.u8_at(1)?);
            2
        }
        Time | DateTime2 | DateTimeOffset => {
            inner.scale = rest.u8_at(0)?;
            1
        }
        Binary | VarBinary => 2,
        Char | VarChar | NChar | NVarChar => {
            inner.code_page = CodePage::of(rest.u32_at(2)?, (0, Locale::default()));
            6
        }
        Variant | Xml | Text | NText | Image | Clr => return None,
        _ => 0,
    };
    Some((inner, rest.get(properties..)?))
}

fn variant(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let ((inner, value), mut packed) = (variant_parts(stored)?, Vec::new());
    inner.convert(value, &mut packed)?;
    write!(out, "{}", Value::unpack(inner.data_type(), &packed).ok()?).ok()
}
