//! The endpoint's format, checked and with its defaults filled in.

use encoding_rs::{Encoding, UTF_8};
use tailrace_crds::{AbsentFields, Csv, EmptyRows, Files, IntOrString, Size};
use tailrace_model::{Error, Result};

const RECORD_SIZE_DEFAULT: Size = Size::mebibytes(16);
/// A packed cell's length has 31 bits.
const RECORD_SIZE_LIMIT: Size = Size::mebibytes(1024);

#[derive(Clone, Debug)]
pub enum Format {
    Csv(Dialect),
    JsonLines { absent_fields: Option<AbsentFields> },
    Parquet,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    /// `None` is a comma, unless a header row shows otherwise.
    pub field_delimiter: Option<String>,
    /// `None` is any line ending.
    pub record_delimiter: Option<String>,
    /// The one that a target writes.
    pub line_ending: &'static str,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub null_value: String,
    pub encoding: &'static Encoding,
    pub header_rows: Option<usize>,
    pub footer_rows: usize,
    pub empty_rows: Option<EmptyRows>,
}

pub fn bad_setting(field: &str, cause: impl std::fmt::Display, remedy: &str) -> Error {
    Error::setup("bad-setting", format!("file.{field}: {cause}"), remedy)
}

pub fn record_size_max(files: &Files) -> Result<Size> {
    match files.max_record_size.unwrap_or(RECORD_SIZE_DEFAULT) {
        size if (Size(1)..=RECORD_SIZE_LIMIT).contains(&size) => Ok(size),
        _ => Err(bad_setting("maxRecordSize", "it is out of range", "choose a size up to 1Gi")),
    }
}

impl Format {
    pub fn new(files: &Files) -> Result<Self> {
        let format = files.format.clone().unwrap_or_default();
        Ok(match (format.json_lines, format.parquet) {
            (Some(json), _) => Self::JsonLines { absent_fields: json.absent_fields },
            (None, Some(_)) => Self::Parquet,
            (None, None) => Self::Csv(Dialect::new(&format.csv.unwrap_or_default())?),
        })
    }

    /// Plain lines, in the encoding of `other`.
    pub fn lines(other: &Self) -> Self {
        Self::Csv(Dialect {
            field_delimiter: Some("\0".to_owned()),
            record_delimiter: None,
            line_ending: "\n",
            quote: None,
            escape: None,
            null_value: String::new(),
            encoding: other.dialect().map_or(UTF_8, |dialect| dialect.encoding),
            header_rows: None,
            footer_rows: 0,
            empty_rows: None,
        })
    }

    pub fn dialect(&self) -> Option<&Dialect> {
        match self {
            Self::Csv(dialect) => Some(dialect),
            _ => None,
        }
    }
}

impl Dialect {
    fn new(csv: &Csv) -> Result<Self> {
        let quote = ascii_character("quote", csv.quote.as_deref().unwrap_or("\""))?;
        let is_line_ending = |delimiter: &String| ["\n", "\r\n"].contains(&delimiter.as_str());
        let dialect = Self {
            field_delimiter: csv.field_delimiter.clone(),
            record_delimiter: csv.record_delimiter.clone().filter(|delimiter| !is_line_ending(delimiter)),
            line_ending: if csv.record_delimiter.as_deref() == Some("\r\n") { "\r\n" } else { "\n" },
            quote,
            escape: ascii_character("escape", csv.escape.as_deref().unwrap_or(""))?
                .filter(|escape| Some(*escape) != quote),
            null_value: csv.null_value.clone().unwrap_or_default(),
            encoding: csv.encoding.as_ref().map_or(Ok(UTF_8), encoding)?,
            header_rows: csv.header_rows.map(|rows| rows as usize),
            footer_rows: csv.footer_rows.unwrap_or(0) as usize,
            empty_rows: csv.empty_rows,
        };
        match dialect.contradiction() {
            Some(cause) => Err(bad_setting("format.csv", cause, "give each of them characters of its own")),
            None => Ok(dialect),
        }
    }

    pub fn field_delimiter(&self) -> &str {
        self.field_delimiter.as_deref().unwrap_or(",")
    }

    fn contradiction(&self) -> Option<&'static str> {
        let (field, null) = (self.field_delimiter(), self.null_value.as_str());
        let records = self.record_delimiter.as_deref().map_or(vec!["\n", "\r"], |delimiter| vec![delimiter]);
        let has_quote = |text: &str| self.quote.is_some_and(|quote| text.as_bytes().contains(&quote));
        if field.is_empty() || records.iter().any(|record| field.contains(record)) {
            Some("fieldDelimiter cannot be told from recordDelimiter")
        } else if has_quote(field) || records.iter().any(|record| has_quote(record)) {
            Some("a delimiter holds the quote")
        } else if has_quote(null)
            || null.contains(field)
            || records.iter().any(|record| null.contains(record))
        {
            Some("nullValue holds a delimiter or the quote")
        } else if self.escape.is_some() && self.quote.is_none() {
            Some("escape works within quotes, and there is no quote")
        } else {
            None
        }
    }
}

fn ascii_character(field: &str, text: &str) -> Result<Option<u8>> {
    match text.as_bytes() {
        [] => Ok(None),
        [byte] => Ok(Some(*byte)),
        _ => Err(bad_setting(
            &format!("format.csv.{field}"),
            "it is not one ASCII character",
            "use one, such as \" or \\",
        )),
    }
}

fn encoding(setting: &IntOrString) -> Result<&'static Encoding> {
    let label = match setting {
        IntOrString::Int(page) => page.to_string(),
        IntOrString::String(label) => label.clone(),
    };
    let found = match label.parse() {
        Ok(page) => codepage::to_encoding_no_replacement(page),
        Err(_) => Encoding::for_label_no_replacement(label.as_bytes()),
    };
    found.ok_or_else(|| {
        let remedy =
            "use a name such as utf-8, utf-16le or windows-1252, or a Windows code page such as 1252";
        bad_setting("format.csv.encoding", format!("{label} is not a supported encoding"), remedy)
    })
}
