//! Proposes table definitions for some files, by reading every value as a source would.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use tailrace_crds::{Csv, FileFormat, FileTable, Files, JsonLines, Parquet};
use tailrace_location::Disk;
use tailrace_model::{DataType, Error, Result};
use tailrace_spelling::{ColumnFormat, Spelling};

use crate::{
    catalog::{declare, fold},
    read::{
        CsvReader, Folder, Next, Reader,
        header::{self, TITLE_ROWS_MAX, USUAL_DELIMITERS, Verdict},
    },
    record::{Form, Record},
};

/// In order of preference. A column that is none of these is a string.
const CANDIDATES: [DataType; 10] = [
    DataType::Int64,
    DataType::Decimal(None),
    DataType::Float64,
    DataType::Bool,
    DataType::Date,
    DataType::Timestamp,
    DataType::TimestampTz,
    DataType::Time,
    DataType::Uuid,
    DataType::Json,
];
/// How many values of a would-be key are compared.
const KEYS_MAX: usize = 1 << 20;

pub struct Inference {
    pub format: FileFormat,
    pub tables: Vec<FileTable>,
    /// What the user has yet to decide.
    pub notes: BTreeSet<String>,
}

/// Files whose names differ only in their digits hold one table. The first file's name gives the
/// format, and `csv` is what the user has said about it.
pub fn infer(paths: &[String], csv: Csv) -> Result<Inference> {
    let extensions = paths.first().map(|path| file_name(path).to_lowercase()).unwrap_or_default();
    let has = |known: &[&str]| extensions.split('.').skip(1).any(|extension| known.contains(&extension));
    let format = match () {
        () if has(&["parquet"]) => FileFormat { parquet: Some(Parquet {}), ..FileFormat::default() },
        () if has(&["jsonl", "ndjson", "json"]) => {
            FileFormat { json_lines: Some(JsonLines::default()), ..FileFormat::default() }
        }
        () => FileFormat { csv: Some(csv), ..FileFormat::default() },
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    paths.iter().for_each(|path| groups.entry(table_name(path)).or_default().push(path.as_str()));
    let mut inference = Inference { format, tables: Vec::new(), notes: BTreeSet::new() };
    for (name, paths) in groups {
        let mut profile = Profile::default();
        paths.iter().try_for_each(|path| profile.read(path, &mut inference.format))?;
        let table = profile.into_table(name, &paths, &mut inference.notes)?;
        inference.tables.push(table);
    }
    Ok(inference)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn table_name(path: &str) -> &str {
    let stem = file_name(path).split('.').next().unwrap_or_default();
    let name = stem.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-_ ".contains(letter));
    if name.is_empty() { "data" } else { name }
}

#[derive(Default)]
struct Profile {
    columns: Vec<ColumnProfile>,
    rows: usize,
    /// Hashes of the first column's values.
    keys: HashSet<u64>,
}

struct ColumnProfile {
    name: String,
    declared: Option<DataType>,
    /// The types that every value so far fits, each with the setting that it would need.
    candidates: Vec<(DataType, Option<&'static str>)>,
    has_value: bool,
}

impl Profile {
    fn read(&mut self, path: &str, format: &mut FileFormat) -> Result<()> {
        let disk = Arc::new(Disk::new(PathBuf::new()));
        let folder = Folder::new(disk.clone(), &Files { format: Some(format.clone()), ..Files::default() })?;
        let mut reader = folder.open(&disk.file(path)?, true)?;
        if let (Reader::Csv(reader), Some(csv)) = (&mut reader, &mut format.csv) {
            pass_header(reader, csv, &folder)?;
        }
        let (mut record, mut spelling, mut columns) = (Record::default(), Spelling::default(), Vec::new());
        loop {
            let next = reader.next(&mut record)?;
            let fields = reader.names().map_or(record.fields.len(), <[String]>::len);
            columns.extend((columns.len()..fields).map(|field| self.column(&reader, field)));
            if next != Next::Record {
                return Ok(());
            }
            if !record.is_empty_row() {
                self.rows += 1;
                let key = record.word(0).filter(|_| self.rows <= KEYS_MAX);
                self.keys.extend(key.map(|key| xxhash_rust::xxh3::xxh3_64(key.as_bytes())));
                for (field, column) in
                    columns.iter().enumerate().filter_map(|(field, column)| Some((field, (*column)?)))
                {
                    self.columns[column].observe(record.get(field), &mut spelling);
                }
            }
        }
    }

    /// The column that a field belongs to. A header may leave one without a name.
    fn column(&mut self, reader: &Reader, field: usize) -> Option<usize> {
        let name = reader
            .names()
            .map_or_else(|| format!("column{}", field + 1), |names| names[field].trim().to_owned());
        let known = self.columns.iter().position(|column| column.name == name);
        (!name.is_empty()).then(|| {
            known.unwrap_or_else(|| {
                let candidates = CANDIDATES.map(|data_type| (data_type, None)).into();
                self.columns.push(ColumnProfile {
                    name,
                    declared: reader.declared_type(field),
                    candidates,
                    has_value: false,
                });
                self.columns.len() - 1
            })
        })
    }

    fn into_table(self, name: &str, paths: &[&str], notes: &mut BTreeSet<String>) -> Result<FileTable> {
        let Some(first) = self.columns.first() else {
            return Err(Error::data(
                "no-records",
                format!("file {} has no records", paths[0]),
                "name a file that has some",
            ));
        };
        let is_key =
            self.rows > 0 && self.keys.len() == self.rows.min(KEYS_MAX) && fold(&first.name).ends_with("id");
        notes.insert(match is_key {
            true => format!("{name}: the key is a guess, since no value of {} is repeated", first.name),
            false => format!("{name}: add a key if change files update its rows"),
        });
        let columns = self.columns.iter().map(|column| {
            let found = column.declared.map(|declared| (declared, None)).or(column
                .candidates
                .first()
                .copied()
                .filter(|_| column.has_value));
            let (data_type, setting) = found.unwrap_or((DataType::String(None), None));
            notes.extend(setting.map(|setting| format!("{name}.{}: {setting}", column.name)));
            declare(&column.name, data_type)
        });
        let file = file_name(paths[0]);
        let pattern = match (paths, file.strip_prefix(name).map(|_| name), file.split_once('.')) {
            ([_], ..) => globset::escape(file),
            (_, start, extension) => format!(
                "{}*{}",
                globset::escape(start.unwrap_or_default()),
                extension.map(|(_, end)| format!(".{end}")).unwrap_or_default()
            ),
        };
        let key = is_key.then(|| first.name.clone()).into_iter().collect();
        Ok(FileTable {
            schema: None,
            name: name.to_owned(),
            full_load_files: Some(pattern),
            key,
            columns: columns.collect(),
        })
    }
}

impl ColumnProfile {
    fn observe(&mut self, (form, text): (Form, &str), spelling: &mut Spelling) {
        if matches!(form, Form::Null | Form::Absent) || text.trim().is_empty() || self.declared.is_some() {
            return;
        }
        self.has_value = true;
        let mut packed = Vec::new();
        self.candidates.retain_mut(|(data_type, setting)| {
            is_plausible(*data_type, form, text.trim())
                && match spelling.pack((form, text), *data_type, &ColumnFormat::Usual, &mut packed) {
                    Ok(()) => true,
                    // Which way it is meant decides whether it is whole, so it is no proof of an integer.
                    Err(misread) if misread.is_ambiguity() && *data_type != DataType::Int64 => {
                        *setting = Some(misread.remedy);
                        true
                    }
                    Err(_) => false,
                }
        });
    }
}

/// A source would read more than this, but a code such as 007 or +15550100 is better kept as text.
fn is_plausible(data_type: DataType, form: Form, text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let is_number = |marks: &[u8]| {
        !matches!(form, Form::JsonString { .. })
            && !matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+' | b'-', ..] | [.., b'-'])
            && digits.iter().all(|byte| byte.is_ascii_digit() || marks.contains(byte))
    };
    match data_type {
        DataType::Int64 => is_number(b","),
        DataType::Decimal(_) => is_number(b",."),
        DataType::Float64 => is_number(b",.eE+-"),
        DataType::Json => text.starts_with(['{', '[']) && !matches!(form, Form::JsonString { .. }),
        DataType::Bool => !matches!(form, Form::JsonString { .. }),
        DataType::Date if text.contains(':') => false,
        DataType::Timestamp if text.ends_with(['Z', 'C']) || text.contains('+') => false,
        DataType::Uuid => text.contains('-'),
        DataType::Date | DataType::Timestamp | DataType::TimestampTz | DataType::Time => {
            !digits.iter().all(u8::is_ascii_digit)
        }
        _ => true,
    }
}

/// Takes the delimiter that splits the most rows alike, and for the header the first full row if
/// it holds only words.
fn pass_header(reader: &mut CsvReader, csv: &mut Csv, folder: &Folder) -> Result<()> {
    let Some(mut dialect) = folder.format.dialect().cloned() else { return Ok(()) };
    let delimiters = csv.field_delimiter.as_deref().map_or(USUAL_DELIMITERS.to_vec(), |chosen| vec![chosen]);
    let splits = delimiters.into_iter().rev().map(|delimiter| {
        reader.set_field_delimiter(delimiter);
        let rows = reader.preview(2 * TITLE_ROWS_MAX);
        let alike = |row: &Record| {
            rows.iter()
                .filter(|other| other.fields.len() == row.fields.len() && other.fields.len() > 1)
                .count()
        };
        let typical =
            rows.iter().max_by_key(|row| (alike(row), row.fields.len())).cloned().unwrap_or_default();
        (alike(&typical), delimiter.to_owned(), typical, rows)
    });
    let Some((_, delimiter, typical, rows)) = splits.max_by_key(|(alike, ..)| *alike) else { return Ok(()) };
    let first = rows
        .iter()
        .find(|row| !header::is_title(row, &typical))
        .or(rows.iter().find(|row| !row.is_empty_row()));
    let is_word = |text: &str| {
        text.trim().is_empty()
            || (text.contains(char::is_alphabetic)
                && !text.trim().starts_with(|first: char| first.is_ascii_digit()))
    };
    let line = first.filter(|row| row.texts().all(is_word)).map(|row| row.place.line);
    csv.field_delimiter =
        Some(delimiter).filter(|delimiter| delimiter != "," || csv.field_delimiter.is_some());
    dialect.field_delimiter = Some(csv.field_delimiter.clone().unwrap_or_else(|| ",".to_owned()));
    header::pass(reader, &dialect, None, |row| {
        if Some(row.place.line) == line { Verdict::Header } else { Verdict::Data }
    })
}
