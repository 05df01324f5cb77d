//! Reads values as people and programs spell them. A spelling that can mean only one value is
//! accepted, one that can mean two names the setting that decides, and nothing is rounded.

mod number;
mod time;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::tz::TimeZone;
use tailrace_crds::{DateOrder, DecimalSeparator, ValueSpelling};
use tailrace_model::{DataType, Error, Result, Value};

/// How a field was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Text as a person or a program spelt it.
    Bare,
    Quoted,
    Null,
    /// A field that this JSON object lacks.
    Absent,
    /// A typed value in its one text form, which no setting of spelling applies to.
    Typed,
    /// Bytes, in hexadecimal.
    Binary,
    /// A value that no column type holds exactly.
    Unsupported,
    /// A JSON string's content, and where the string itself is.
    JsonString {
        start: usize,
        end: usize,
    },
}

/// Why a value was refused. It never holds the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misread {
    pub cause: &'static str,
    pub remedy: &'static str,
}

impl Misread {
    const fn because(cause: &'static str) -> Self {
        Self { cause, remedy: "mend the value, or change the column's type" }
    }

    /// Whether a setting under `values` would make it readable.
    pub fn is_ambiguity(self) -> bool {
        self.remedy.starts_with("set file.values")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnFormat {
    Usual,
    Base64,
    Strftime(String),
}

impl ColumnFormat {
    pub fn new(data_type: DataType, format: Option<&str>) -> Result<Self, &'static str> {
        use DataType as T;
        match (data_type, format) {
            (_, None) | (T::Bytes, Some("hex")) => Ok(Self::Usual),
            (T::Bytes, Some("base64")) => Ok(Self::Base64),
            (T::Bytes, Some(_)) => Err("the format of bytes is hex or base64"),
            (T::Date | T::Time | T::Timestamp | T::TimestampTz, Some(pattern)) => {
                let is_sound = pattern.contains('%')
                    && jiff::fmt::strtime::format(pattern, &jiff::Zoned::default()).is_ok();
                is_sound
                    .then(|| Self::Strftime(pattern.to_owned()))
                    .ok_or("format is not a strftime pattern such as %d/%m/%Y")
            }
            _ => Err("format is for dates, times and bytes"),
        }
    }
}

/// The settings of spelling, and what one file has shown of its own. Use a fresh copy for each file.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    decimal_separator: Option<DecimalSeparator>,
    date_order: Option<DateOrder>,
    time_zone: Option<TimeZone>,
    pub has_decimal_comma: bool,
    /// The file has a number like 1.234.
    has_doubtful_point: bool,
    digits: String,
}

impl Spelling {
    pub fn new(settings: Option<&ValueSpelling>) -> Result<Self> {
        let settings = settings.cloned().unwrap_or_default();
        let time_zone = settings.time_zone.map(|name| {
            let remedy = "use an IANA name such as Europe/Paris, or UTC";
            TimeZone::get(&name).map_err(|_| {
                Error::setup(
                    "bad-setting",
                    format!("file.values.timeZone: {name} is not a time zone"),
                    remedy,
                )
            })
        });
        Ok(Self {
            decimal_separator: settings.decimal_separator,
            date_order: settings.date_order,
            time_zone: time_zone.transpose()?,
            ..Self::default()
        })
    }

    /// For values that a program has written.
    pub fn in_utc() -> Self {
        Self { time_zone: Some(TimeZone::UTC), ..Self::default() }
    }

    /// Appends the value in the neutral encoding.
    #[inline]
    pub fn pack(
        &mut self,
        (form, text): (Form, &str),
        data_type: DataType,
        format: &ColumnFormat,
        out: &mut Vec<u8>,
    ) -> Result<(), Misread> {
        use DataType as T;
        let is_typed = matches!(form, Form::Typed | Form::Binary);
        let format = if is_typed { &ColumnFormat::Usual } else { format };
        let value = match data_type {
            T::Bytes => return pack_bytes(text.trim(), format, out),
            T::Uuid => Value::Uuid(uuid(text.trim()).ok_or(Misread::because("the value is not a UUID"))?),
            _ if form == Form::Binary => return self.pack_binary_as_text(text, data_type, out),
            T::String(Some(length))
                if text.len() > length as usize && text.chars().count() > length as usize =>
            {
                return Err(Misread::because("the value is longer than the column's length"));
            }
            T::Json if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() => {
                return Err(Misread::because("the value is not JSON"));
            }
            T::String(_) | T::Json => Value::String(text),
            T::Bool => {
                Value::Bool(boolean(text.trim()).ok_or(Misread::because("the value is not true or false"))?)
            }
            T::Decimal(digits) => return self.pack_decimal(text.trim(), is_typed, digits, out),
            T::Float32 | T::Float64 => self.float(text.trim(), is_typed, data_type)?,
            T::Date | T::Time | T::Timestamp | T::TimestampTz => {
                self.moment(text.trim(), format, data_type)?
            }
            _ => self.integer(text.trim(), is_typed, data_type)?,
        };
        value.pack(out);
        Ok(())
    }

    /// Older writers of Parquet do not mark their strings.
    fn pack_binary_as_text(
        &mut self,
        hex: &str,
        data_type: DataType,
        out: &mut Vec<u8>,
    ) -> Result<(), Misread> {
        let text = hex::decode(hex).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.ok_or(Misread::because("the bytes are not UTF-8 text"))?;
        self.pack((Form::Typed, &text), data_type, &ColumnFormat::Usual, out)
    }
}

#[inline]
fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match is_among(&["f", "false", "0", "n", "no", "off"]) {
        true => Some(false),
        false => is_among(&["t", "true", "1", "y", "yes", "on"]).then_some(true),
    }
}

fn pack_bytes(text: &str, format: &ColumnFormat, out: &mut Vec<u8>) -> Result<(), Misread> {
    if *format == ColumnFormat::Base64 {
        return BASE64_STANDARD
            .decode_vec(text, out)
            .map_err(|_| Misread::because("the value is not base64"));
    }
    let digits = ["\\x", "0x", "0X"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| Misread {
        cause: "the value is not hexadecimal",
        remedy: "mend the value, or set the column's format to base64",
    })
}

#[inline]
fn uuid(text: &str) -> Option<[u8; 16]> {
    // A table, since a branch on each random digit is mispredicted half the time.
    const NIBBLES: [u8; 256] = {
        let (mut nibbles, mut value) = ([0xFF; 256], 0);
        while value < 16 {
            nibbles[b"0123456789abcdef"[value] as usize] = value as u8;
            nibbles[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        nibbles
    };
    const DASHED: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let text = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text).as_bytes();
    let is_dashed = text.len() == 36 && [8, 13, 18, 23].iter().all(|at| text[*at] == b'-');
    if !is_dashed && text.len() != 32 {
        return None;
    }
    let mut all = 0;
    let bytes = std::array::from_fn(|index| {
        let at = if is_dashed { DASHED[index] } else { 2 * index };
        let (high, low) = (NIBBLES[text[at] as usize], NIBBLES[text[at + 1] as usize]);
        all |= high | low;
        high << 4 | low
    });
    (all < 16).then_some(bytes)
}

#[cfg(test)]
mod tests;
