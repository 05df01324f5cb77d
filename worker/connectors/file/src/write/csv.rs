//! Delimited text. Whatever a reader could take for something else is quoted.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use tailrace_model::{Layout, Result, Value};

use super::{Inexact, Lines, write_text};
use crate::format::Dialect;

pub struct CsvLines {
    dialect: Dialect,
    /// By byte: whether a field that holds it needs quotes.
    is_special: [bool; 256],
}

fn record_delimiter(dialect: &Dialect) -> &str {
    dialect.record_delimiter.as_deref().unwrap_or(dialect.line_ending)
}

fn is_utf16(dialect: &Dialect) -> bool {
    dialect.encoding == UTF_16LE || dialect.encoding == UTF_16BE
}

pub fn check(dialect: &Dialect, text: &str) -> Result<(), Inexact> {
    // Some encodings give two characters the same byte, so only reading it back tells.
    let survives =
        || dialect.encoding.decode_without_bom_handling(&dialect.encoding.encode(text).0).0 == text;
    if dialect.encoding != UTF_8 && !is_utf16(dialect) && !survives() {
        return Err(Inexact {
            cause: "the value has a character that the encoding lacks",
            remedy: "remove format.csv.encoding, to write UTF-8",
        });
    }
    let is_delimiting = |letter| {
        matches!(letter, '\n' | '\r')
            || dialect.field_delimiter().contains(letter)
            || record_delimiter(dialect).contains(letter)
    };
    if dialect.quote.is_none() && (text == dialect.null_value || text.contains(is_delimiting)) {
        return Err(Inexact {
            cause: "without quotes, the value would be read as a delimiter or as NULL",
            remedy: "set format.csv.quote",
        });
    }
    Ok(())
}

impl CsvLines {
    pub fn new(dialect: &Dialect) -> Self {
        let mut is_special = [false; 256];
        let marks =
            dialect.field_delimiter().bytes().chain(record_delimiter(dialect).bytes()).chain(*b"\r\n");
        marks
            .chain(dialect.quote)
            .chain(dialect.escape)
            .for_each(|byte| is_special[usize::from(byte)] = true);
        Self { dialect: dialect.clone(), is_special }
    }

    #[inline]
    fn needs_quotes(&self, text: &[u8]) -> bool {
        // A file that begins outside ASCII may seem to have a byte order mark.
        let is_plain_edge = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        !is_plain_edge(text.first())
            || text.last() == Some(&b' ')
            || text == self.dialect.null_value.as_bytes()
            || text.iter().any(|byte| self.is_special[usize::from(*byte)])
    }
}

impl Lines for CsvLines {
    fn begin(&mut self, layout: &Layout, out: &mut Vec<u8>) -> Result<()> {
        if is_utf16(&self.dialect) {
            out.extend_from_slice("\u{feff}".as_bytes());
        }
        if self.dialect.header_rows != Some(0) {
            for (index, column) in layout.table.columns.iter().enumerate() {
                self.field(index, Some(Value::String(&column.name)), out)
                    .map_err(|inexact| inexact.concerning(layout, index))?;
            }
            self.end_record(out);
        }
        Ok(())
    }

    #[inline]
    fn field(&mut self, column: usize, value: Option<Value<'_>>, out: &mut Vec<u8>) -> Result<(), Inexact> {
        if column > 0 {
            out.extend_from_slice(self.dialect.field_delimiter().as_bytes());
        }
        let start = out.len();
        let Some(value) = value else {
            out.extend_from_slice(self.dialect.null_value.as_bytes());
            return Ok(());
        };
        write_text(value, out);
        if self.dialect.quote.is_none() || self.dialect.encoding != UTF_8 {
            check(&self.dialect, &String::from_utf8_lossy(&out[start..]))?;
        }
        if let Some(quote) = self.dialect.quote.filter(|_| self.needs_quotes(&out[start..])) {
            let (text, escape) = (out.split_off(start), self.dialect.escape.unwrap_or(quote));
            out.push(quote);
            for byte in text {
                out.extend((byte == quote || byte == escape).then_some(escape));
                out.push(byte);
            }
            out.push(quote);
        }
        Ok(())
    }

    fn end_record(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(record_delimiter(&self.dialect).as_bytes());
    }

    fn transcode(&self, text: &mut Vec<u8>) {
        let encoding = self.dialect.encoding;
        if encoding == UTF_8 {
            return;
        }
        let utf8 = String::from_utf8_lossy(text);
        // The library decodes UTF-16, but does not encode it.
        *text = match is_utf16(&self.dialect) {
            true => utf8
                .encode_utf16()
                .flat_map(if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes })
                .collect(),
            false => encoding.encode(&utf8).0.into_owned(),
        };
    }
}
