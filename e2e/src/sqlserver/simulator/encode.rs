//! The tokens of a reply, as [MS-TDS] lays them out.

use bytes::BufMut;
use tailrace_model::{TICKS_PER_DAY, TICKS_PER_SECOND};

use super::{
    types::{Kind, Type},
    value::{DAYS_TO_1900, TICKS_PER_MINUTE, Val},
};

pub const DONE: u8 = 0xFD;
pub const DONE_PROC: u8 = 0xFE;
pub const DONE_IN_PROC: u8 = 0xFF;
pub const MORE: u16 = 1;
pub const FAILED: u16 = 2;
pub const COUNTED: u16 = 0x10;
pub const ATTENTION: u16 = 0x20;

pub fn utf16(text: &str) -> Vec<u8> {
    if !text.is_ascii() {
        return crate::backups::utf16(text);
    }
    // Tests run without optimisation, where iterators would take most of their time.
    let (letters, mut bytes, mut index) = (text.as_bytes(), vec![0; 2 * text.len()], 0);
    let units = &mut bytes[..];
    while index < letters.len() {
        units[2 * index] = letters[index];
        index += 1;
    }
    bytes
}

/// With its length in one byte.
pub fn short_text(text: &str) -> Vec<u8> {
    [&[text.encode_utf16().count() as u8][..], &utf16(text)].concat()
}

/// With its length in two bytes.
pub fn long_text(text: &str) -> Vec<u8> {
    [&(text.encode_utf16().count() as u16).to_le_bytes()[..], &utf16(text)].concat()
}

/// A value's bytes on the wire, without their length.
pub fn plain(value: &Val, own: Type) -> Vec<u8> {
    let (mut out, length) = (Vec::new(), own.length.max(0) as usize);
    match (value, own.kind) {
        (Val::Null, _) => {}
        (Val::Number(digits, _), Kind::Money) => out.put_u64_le((*digits as u64).rotate_left(32)),
        (Val::Number(digits, _), Kind::Decimal | Kind::Numeric) => {
            out.push((*digits >= 0).into());
            out.put_slice(&digits.unsigned_abs().to_le_bytes()[..length - 1]);
        }
        (Val::Number(digits, _), _) => out.put_slice(&digits.to_le_bytes()[..length]),
        (Val::Float(float), Kind::Real) => out.put_f32_le(*float as f32),
        (Val::Float(float), _) => out.put_f64_le(*float),
        (Val::Text(text), kind) if kind.is_narrow() => {
            out.put_slice(&own.collation.encoding().encode(text).0)
        }
        (Val::Text(text), _) => return utf16(text),
        (Val::Bytes(bytes), _) => out.put_slice(bytes),
        (Val::Guid(guid), _) => {
            out.extend([3, 2, 1, 0, 5, 4, 7, 6].map(|index| guid[index]).iter().chain(&guid[8..]))
        }
        (Val::Moment(ticks, offset), kind) => {
            let utc = ticks - i64::from(*offset) * TICKS_PER_MINUTE;
            let (days, time) = (utc / TICKS_PER_DAY, utc % TICKS_PER_DAY);
            let scaled = (
                time / 10_i64.pow(7 - u32::from(own.scale)),
                [3, 3, 3, 4, 4, 5, 5, 5][usize::from(own.scale)],
            );
            let parts = match kind {
                Kind::Date => vec![(days, 3)],
                Kind::Time => vec![scaled],
                Kind::SmallDateTime => vec![(days - DAYS_TO_1900, 2), (time / TICKS_PER_MINUTE, 2)],
                Kind::DateTime => vec![
                    (days - DAYS_TO_1900, 4),
                    ((time * 300 + TICKS_PER_SECOND / 2) / TICKS_PER_SECOND, 4),
                ],
                Kind::DateTime2 => vec![scaled, (days, 3)],
                _ => vec![scaled, (days, 3), ((*offset).into(), 2)],
            };
            parts.into_iter().for_each(|(number, bytes)| out.put_int_le(number, bytes));
        }
        (Val::Variant(inner), _) => {
            let (own, mut properties) = (inner.0, Vec::new());
            match own.kind {
                Kind::Decimal | Kind::Numeric => properties.extend([own.precision, own.scale]),
                Kind::Time | Kind::DateTime2 | Kind::Offset => properties.push(own.scale),
                kind if kind.is_text() => {
                    properties.extend(own.collation.wire.into_iter().chain(8000_u16.to_le_bytes()))
                }
                kind if kind.is_bytes() => properties.put_u16_le(8000),
                _ => {}
            }
            let wire_type = if own.kind == Kind::Bit { 0x32 } else { own.kind.system_id() };
            out = [&[wire_type, properties.len() as u8][..], &properties, &plain(&inner.1, own)].concat();
        }
    }
    out
}

#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    /// A token that begins with its length.
    pub fn sized(&mut self, token: u8, parts: &[&[u8]]) {
        self.0.push(token);
        self.0.put_u16_le(parts.iter().map(|part| part.len()).sum::<usize>() as u16);
        parts.iter().for_each(|part| self.0.put_slice(part));
    }

    pub fn environment(&mut self, kind: u8, new: &[u8], old: &[u8]) {
        self.sized(0xE3, &[&[kind], new, old]);
    }

    pub fn error(&mut self, number: u32, message: &str) {
        let message: String = message.chars().take(2000).collect();
        self.sized(
            0xAA,
            &[
                &number.to_le_bytes(),
                &[1, 16],
                &long_text(&message),
                &short_text("simulator"),
                &[0, 1, 0, 0, 0],
            ],
        );
    }

    pub fn done(&mut self, token: u8, status: u16, count: usize) {
        self.0.push(token);
        self.0.put_u16_le(status);
        self.0.put_u16_le(if status & COUNTED > 0 { 0xC1 } else { 0 });
        self.0.put_u64_le(count as u64);
    }

    pub fn columns(&mut self, columns: &[(String, Type)]) {
        self.0.push(0x81);
        self.0.put_u16_le(columns.len() as u16);
        for (name, own) in columns {
            // Nullable and updatable.
            self.0.put_slice(&[0, 0, 0, 0, 9, 0]);
            self.type_info(*own);
            self.0.put_slice(&short_text(name));
        }
    }

    fn type_info(&mut self, own: Type) {
        let (out, id, length) = (&mut self.0, own.kind.system_id(), own.length as u8);
        match own.kind {
            Kind::Bit | Kind::Guid => out.extend([id, length]),
            Kind::Null | Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt => {
                out.extend([0x26, length])
            }
            Kind::Real | Kind::Float => out.extend([0x6D, length]),
            Kind::SmallMoney | Kind::Money => out.extend([0x6E, length]),
            Kind::SmallDateTime | Kind::DateTime => out.extend([0x6F, length]),
            Kind::Decimal | Kind::Numeric => out.extend([id, length, own.precision, own.scale]),
            Kind::Date => out.push(id),
            Kind::Time | Kind::DateTime2 | Kind::Offset => out.extend([id, own.scale]),
            Kind::Xml => out.extend([id, 0]),
            Kind::Variant => out.extend([id].into_iter().chain(8009_u32.to_le_bytes())),
            Kind::Text | Kind::NText | Kind::Image => {
                out.extend([id].into_iter().chain(i32::MAX.to_le_bytes()))
            }
            Kind::RowVersion => out.extend([0xAD, 8, 0]),
            kind if kind >= Kind::HierarchyId => {
                out.extend([id].into_iter().chain((own.length as u16).to_le_bytes()));
                out.extend(
                    [
                        short_text("master"),
                        short_text("sys"),
                        short_text(kind.name()),
                        long_text("Microsoft.SqlServer.Types"),
                    ]
                    .concat(),
                );
            }
            _ => out.extend([id].into_iter().chain((own.length as u16).to_le_bytes())),
        }
        if own.kind.is_text() && own.kind != Kind::Xml {
            out.put_slice(&own.collation.wire);
        }
        if own.kind.is_legacy_lob() {
            out.extend([&[1][..], &long_text("t")].concat());
        }
    }

    pub fn row(&mut self, columns: &[(String, Type)], values: &[Val]) {
        let out = &mut self.0;
        out.push(0xD1);
        for ((_, own), value) in columns.iter().zip(values) {
            let (bytes, is_null, kind) = (plain(value, *own), *value == Val::Null, own.kind);
            let is_chunked = own.length < 0 || kind >= Kind::HierarchyId;
            match kind {
                _ if is_chunked && is_null => out.put_i64_le(-1),
                _ if is_chunked => {
                    out.put_u64_le(bytes.len() as u64);
                    for chunk in bytes.chunks(8000) {
                        out.put_u32_le(chunk.len() as u32);
                        out.put_slice(chunk);
                    }
                    out.put_u32_le(0);
                    continue;
                }
                _ if kind.is_legacy_lob() && !is_null => {
                    out.put_bytes(16, 1 + 16 + 8);
                    out.put_u32_le(bytes.len() as u32);
                }
                Kind::Variant => out.put_u32_le(bytes.len() as u32),
                _ if (kind.is_text() || kind.is_bytes()) && !kind.is_legacy_lob() => {
                    out.put_u16_le(if is_null { u16::MAX } else { bytes.len() as u16 })
                }
                _ => out.push(bytes.len() as u8),
            }
            out.put_slice(&bytes);
        }
    }
}
