//! Values, their order and their conversions, with the server's silent losses.

use std::sync::Arc;

use tailrace_model::{TICKS_PER_DAY, TICKS_PER_SECOND, civil_from_days, days_from_civil};

use super::{
    Outcome, fail,
    types::{Kind, Type},
};

pub const DAYS_TO_1970: i64 = 719_162;
pub const DAYS_TO_1900: i64 = 693_595;
pub const TICKS_PER_MINUTE: i64 = 60 * TICKS_PER_SECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Val {
    Null,
    /// Any exact number: its digits, and how many of them follow the point.
    Number(i128, u8),
    Float(f64),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    /// Local ticks since 0001-01-01, and minutes ahead of UTC.
    Moment(i64, i16),
    Guid([u8; 16]),
    Variant(Arc<(Type, Val)>),
}

/// Orders the values of one type as the server does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Null,
    Number(i128),
    Bytes(Vec<u8>),
}

macro_rules! val_from {
    ($($from:ty: $value:ident => $val:expr;)*) => {
        $(impl From<$from> for Val {
            fn from($value: $from) -> Self {
                $val
            }
        })*
    };
}

val_from! {
    i64: int => Val::Number(int.into(), 0);
    bool: bit => Val::Number(bit.into(), 0);
    &str: text => Val::Text(text.into());
    &String: text => Val::Text(text.as_str().into());
    &[u8]: bytes => Val::Bytes(bytes.into());
}

impl<T: Into<Val>> From<Option<T>> for Val {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Val {
    pub fn now() -> Self {
        let micros = jiff::Timestamp::now().as_microsecond();
        Self::Moment(micros * 10 + DAYS_TO_1970 * TICKS_PER_DAY, 0)
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Number(int, 0) = self { (*int).try_into().ok() } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_true(&self) -> bool {
        *self == Self::Number(1, 0)
    }

    pub fn key(&self, own: Type) -> Key {
        match self {
            Self::Null => Key::Null,
            Self::Number(digits, _) => Key::Number(*digits),
            Self::Float(float) => Key::Number(i128::from(float.abs().to_bits()) * float.signum() as i128),
            Self::Text(text) if own.collation.name.contains("_CI") => {
                Key::Bytes(text.trim_end_matches(' ').to_lowercase().into())
            }
            Self::Text(text) => Key::Bytes(text.trim_end_matches(' ').into()),
            Self::Bytes(bytes) => Key::Bytes(
                bytes[..bytes.iter().rposition(|byte| *byte > 0).map_or(0, |last| last + 1)].into(),
            ),
            Self::Moment(ticks, offset) => {
                Key::Number((ticks - i64::from(*offset) * TICKS_PER_MINUTE).into())
            }
            // The last group counts most.
            Self::Guid(guid) => Key::Bytes(
                [10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0].map(|index| guid[index]).into(),
            ),
            Self::Variant(inner) => inner.1.key(inner.0),
        }
    }

    /// An explicit conversion cuts text and bytes silently, and an assignment refuses to.
    pub fn convert(self, from: Type, to: Type, is_explicit: bool) -> Outcome<Self> {
        let refused = || fail(8114, format!("Error converting the value {self:?} to {}.", to.kind.name()));
        let converted = match (&self, to.kind) {
            (Self::Null, _) | (Self::Variant(_), Kind::Variant) => return Ok(self),
            (_, Kind::Variant) => return Ok(Self::Variant(Arc::new((from, self)))),
            (Self::Variant(inner), _) => return inner.1.clone().convert(inner.0, to, is_explicit),
            (Self::Bytes(bytes), kind) if kind.is_bytes() => {
                return fit_bytes(bytes.clone(), to, is_explicit);
            }
            (Self::Number(int, 0), Kind::Binary) if from.kind.is_integer() && to.length <= 8 => {
                return Ok(int.to_be_bytes()[16 - to.length as usize..].into());
            }
            (_, kind) if kind.is_bytes() && is_explicit => {
                return fit_bytes(super::encode::plain(&self, from).into(), to, true);
            }
            (Self::Text(text), kind) if kind.is_text() => return fit_text(text.clone(), to, is_explicit),
            (Self::Number(digits, scale), kind) if kind.is_text() => {
                return fit_text(spell(*digits, *scale).into(), to, is_explicit);
            }
            (Self::Text(text), Kind::Real | Kind::Float) => {
                text.parse().ok().and_then(|float| fit_float(float, to))
            }
            (Self::Text(text), Kind::Guid) => {
                hex::decode(text.replace('-', "")).ok().and_then(|guid| guid.try_into().ok()).map(Self::Guid)
            }
            (Self::Text(text), kind) if kind.is_moment() => {
                parse_moment(text).and_then(|(ticks, offset)| fit_moment(ticks, offset, to))
            }
            (Self::Text(text), _) => {
                parse_number(text).and_then(|(digits, scale)| fit_number(digits, scale, to))
            }
            (Self::Number(digits, scale), Kind::Real | Kind::Float) => {
                fit_float(*digits as f64 / 10_f64.powi((*scale).into()), to)
            }
            (Self::Number(digits, scale), _) => fit_number(*digits, *scale, to),
            (Self::Float(float), Kind::BigInt) => Some((*float as i64).into()),
            (Self::Float(float), Kind::Real | Kind::Float) => fit_float(*float, to),
            (Self::Moment(ticks, offset), kind) if kind.is_moment() => fit_moment(*ticks, *offset, to),
            (Self::Guid(_), Kind::Guid) => return Ok(self),
            _ => None,
        };
        converted.map_or_else(refused, Ok)
    }
}

fn spell(digits: i128, scale: u8) -> String {
    let (mut text, scale) =
        (format!("{:01$}", digits.unsigned_abs(), usize::from(scale) + 1), usize::from(scale));
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    format!("{}{text}", if digits < 0 { "-" } else { "" })
}

pub fn parse_number(text: &str) -> Option<(i128, u8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some((format!("{whole}{fraction}").parse().ok()?, fraction.len().try_into().ok()?))
}

fn fit_number(digits: i128, scale: u8, to: Type) -> Option<Val> {
    let shift = 10_i128.checked_pow(scale.abs_diff(to.scale).into())?;
    let digits = if scale > to.scale {
        (digits + digits.signum() * shift / 2) / shift
    } else {
        digits.checked_mul(shift)?
    };
    let fits = match to.kind {
        Kind::Bit => return Some((digits != 0).into()),
        Kind::TinyInt => (0..256).contains(&digits),
        Kind::Decimal | Kind::Numeric => digits.unsigned_abs() < 10_u128.pow(to.precision.into()),
        kind => (kind.is_integer() || kind.is_decimal()) && matches!(digits >> (8 * to.length - 1), 0 | -1),
    };
    fits.then_some(Val::Number(digits, to.scale))
}

fn fit_float(float: f64, to: Type) -> Option<Val> {
    let float = if to.kind == Kind::Real { f64::from(float as f32) } else { float };
    float.is_finite().then_some(Val::Float(float))
}

fn too_long<T>(value: impl std::fmt::Debug) -> Outcome<T> {
    fail(2628, format!("String or binary data would be truncated. Truncated value: {value:?}."))
}

fn fit_bytes(bytes: Arc<[u8]>, to: Type, is_explicit: bool) -> Outcome<Val> {
    let limit = if to.is_lob() { usize::MAX } else { to.length as usize };
    match bytes.len() {
        length if length > limit && !is_explicit => too_long(bytes),
        length if length > limit || to.kind == Kind::Binary => {
            Ok(Val::Bytes(bytes.iter().copied().chain(std::iter::repeat(0)).take(limit).collect()))
        }
        _ => Ok(Val::Bytes(bytes)),
    }
}

fn fit_text(mut text: Arc<str>, to: Type, is_explicit: bool) -> Outcome<Val> {
    let encoding = to.collation.encoding();
    if to.kind.is_narrow() && !text.is_ascii() {
        text = text
            .chars()
            .map(|letter| if encoding.encode(&letter.to_string()).2 { '?' } else { letter })
            .collect::<String>()
            .into();
    }
    let unit = if to.kind.is_narrow() { 1 } else { 2 };
    let bytes = |text: &str| match unit {
        _ if text.is_ascii() => unit * text.len(),
        1 => encoding.encode(text).0.len(),
        _ => 2 * text.encode_utf16().count(),
    };
    let Some(limit) = usize::try_from(to.length).ok().filter(|_| !to.is_lob()) else {
        return Ok(Val::Text(text));
    };
    if bytes(&text) > limit {
        if !is_explicit {
            return too_long(text);
        }
        let ends = text.char_indices().map(|(end, _)| end).take_while(|end| bytes(&text[..*end]) <= limit);
        text = text[..ends.last().unwrap_or(0)].into();
    }
    if matches!(to.kind, Kind::Char | Kind::NChar) {
        text = format!("{text}{}", " ".repeat((limit - bytes(&text)) / unit)).into();
    }
    Ok(Val::Text(text))
}

fn parse_moment(text: &str) -> Option<(i64, i16)> {
    let (mut ticks, mut offset) = (0, 0);
    for part in text.trim_end_matches('Z').split(' ') {
        let numbers = |separator| part.split(separator).collect::<Vec<&str>>();
        match (&numbers('-')[..], &numbers(':')[..]) {
            ([year, month, day], _) if year.len() == 4 => {
                let days = days_from_civil(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?)?;
                ticks += (i64::from(days) + DAYS_TO_1970) * TICKS_PER_DAY;
            }
            (_, [hours, minutes, seconds]) => {
                let (seconds, scale) = parse_number(seconds).filter(|(_, scale)| *scale <= 7)?;
                let hours = hours.parse::<i64>().ok().filter(|hours| *hours < 24)?;
                ticks += (hours * 60 + minutes.parse::<i64>().ok()?) * TICKS_PER_MINUTE
                    + seconds as i64 * 10_i64.pow(7 - u32::from(scale));
            }
            (_, [hours, minutes]) if part.starts_with(['+', '-']) => {
                let size = hours[1..].parse::<i16>().ok()? * 60 + minutes.parse::<i16>().ok()?;
                offset = if part.starts_with('-') { -size } else { size };
            }
            _ => return None,
        }
    }
    Some((ticks, offset))
}

fn fit_moment(ticks: i64, offset: i16, to: Type) -> Option<Val> {
    let round = |unit: i64| (ticks + unit / 2) / unit * unit;
    let ticks = match to.kind {
        Kind::Date => ticks - ticks % TICKS_PER_DAY,
        Kind::Time => round(10_i64.pow(7 - u32::from(to.scale))) % TICKS_PER_DAY,
        Kind::SmallDateTime => round(TICKS_PER_MINUTE),
        Kind::DateTime => {
            let thirds = (ticks % TICKS_PER_SECOND * 300 + TICKS_PER_SECOND / 2) / TICKS_PER_SECOND;
            ticks - ticks % TICKS_PER_SECOND + (thirds as f64 / 0.3).round() as i64 * 10_000
        }
        _ => round(10_i64.pow(7 - u32::from(to.scale))),
    };
    let years = match to.kind {
        Kind::DateTime => 1753..=9999,
        Kind::SmallDateTime => 1900..=2079,
        _ => 1..=9999,
    };
    let year = civil_from_days((ticks.div_euclid(TICKS_PER_DAY) - DAYS_TO_1970) as i32).0;
    years.contains(&year).then_some(Val::Moment(ticks, if to.kind == Kind::Offset { offset } else { 0 }))
}
