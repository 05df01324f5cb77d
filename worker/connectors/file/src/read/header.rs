//! Finds the header row of a delimited file, and with it the title above and the delimiter.

use tailrace_model::Result;

use super::{CsvReader, Next};
use crate::{
    catalog::{DeclaredTable, FieldNames},
    format::Dialect,
    record::{Flaw, Record},
};

pub const USUAL_DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];
/// How many rows may stand above a header.
pub const TITLE_ROWS_MAX: usize = 20;

pub enum Verdict {
    Header,
    /// It spells so many of the columns that it cannot be taken for data, but lacks this one.
    Lacks(String),
    /// It reads as a record, so it is no title however few of its fields are filled.
    Record,
    Data,
}

pub fn judge(table: &DeclaredTable, names: &FieldNames) -> Verdict {
    let unspelt: Vec<_> = table.unspelt(names).collect();
    match unspelt.first() {
        None => Verdict::Header,
        Some(column) if 2 * unspelt.len() <= table.table().columns.len() => {
            Verdict::Lacks((*column).to_owned())
        }
        Some(_) => Verdict::Data,
    }
}

/// Moves the reader to the first row of data. `ignored_rows` are dropped whatever they hold, though
/// one of them may be the header; `Some(0)` says that there is no header.
pub fn pass(
    reader: &mut CsvReader,
    dialect: &Dialect,
    ignored_rows: Option<usize>,
    judge: impl Fn(&Record) -> Verdict,
) -> Result<()> {
    let found = match ignored_rows {
        Some(0) => None,
        _ => find(reader, dialect, ignored_rows.unwrap_or(0), judge)?,
    };
    let mut skipped = ignored_rows.unwrap_or(0);
    if let Some((row, header)) = found {
        if header.fields.len() > 1
            && header.texts().skip(1).all(|name| name.starts_with(' ') && !name.ends_with(' '))
        {
            reader.skip_padding();
        }
        reader.names = Some(header.texts().map(str::to_owned).collect());
        skipped = skipped.max(row + 1);
    }
    let mut record = Record::default();
    while skipped > 0 && reader.read(&mut record)? == Next::Record {
        skipped -= 1;
    }
    Ok(())
}

fn find(
    reader: &mut CsvReader,
    dialect: &Dialect,
    ignored_rows: usize,
    judge: impl Fn(&Record) -> Verdict,
) -> Result<Option<(usize, Record)>> {
    let delimiters =
        dialect.field_delimiter.as_deref().map_or(USUAL_DELIMITERS.to_vec(), |chosen| vec![chosen]);
    let mut doubt = None;
    for delimiter in delimiters {
        reader.set_field_delimiter(delimiter);
        let mut rows = reader.preview(ignored_rows + TITLE_ROWS_MAX + 1);
        for (index, row) in rows.iter().enumerate() {
            let is_its_title = |above| is_title(above, row) && !matches!(judge(above), Verdict::Record);
            let is_below_titles = || rows[..index].iter().skip(ignored_rows).all(is_its_title);
            let flaw = match judge(row) {
                Verdict::Header if is_below_titles() => return Ok(Some((index, rows.swap_remove(index)))),
                Verdict::Header => Flaw::new(
                    "this row spells the columns, but the rows above it look like data",
                    "remove the row, or set format.csv.headerRows to the rows to ignore (0 if all are data)",
                ),
                Verdict::Lacks(column) if index >= ignored_rows && is_below_titles() => Flaw::new(
                    "the header row does not name this column",
                    "correct the header or the table's columns, or set format.csv.headerRows to read by position",
                )
                .in_column(column),
                _ => continue,
            };
            doubt.get_or_insert(flaw.at(reader.path(), row.place));
        }
    }
    reader.set_field_delimiter(dialect.field_delimiter());
    doubt.map_or(Ok(None), Err)
}

fn filled_fields(row: &Record) -> usize {
    row.texts().filter(|text| !text.trim().is_empty()).count()
}

/// A spreadsheet pads a title with delimiters, so the count of fields alone does not tell.
pub fn is_title(row: &Record, header: &Record) -> bool {
    row.fields.len() != header.fields.len() || filled_fields(row) <= header.fields.len() / 2
}
