//! Packs one file's records as rows of one table.

use tailrace_crds::{AbsentFields, EmptyRows};
use tailrace_model::{Cell, DataType, RowBuilder};
use tailrace_spelling::Spelling;

use crate::{
    catalog::{DeclaredTable, FieldNames},
    format::Format,
    record::{Flaw, Form, Record},
};

/// What a record is to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Whole,
    /// A column without a value keeps the one it has.
    Updated,
    /// Only the key is needed.
    Old,
}

pub struct Binding {
    /// For each column, the index of its field.
    fields: Vec<Option<usize>>,
    /// How many fields a delimited record has.
    width: usize,
}

pub struct Packer<'a> {
    pub table: &'a DeclaredTable,
    pub binding: &'a Binding,
    pub format: &'a Format,
    pub spelling: &'a mut Spelling,
}

impl Binding {
    pub fn by_position(table: &DeclaredTable, start: usize) -> Self {
        let width = start + table.table().columns.len();
        Self { fields: (start..width).map(Some).collect(), width }
    }

    /// Only a JSON object may lack columns, and then not all.
    pub fn by_name(
        table: &DeclaredTable,
        names: &FieldNames,
        all: &[String],
        format: &Format,
        path: &str,
    ) -> Result<Self, Flaw> {
        let fields = table.find_fields(names)?;
        let may_lack = matches!(format, Format::JsonLines { .. }) && fields.iter().any(Option::is_some);
        if let Some(column) = fields.iter().position(Option::is_none).filter(|_| !may_lack) {
            let flaw =
                Flaw::new("the file has no field of this name", "correct the file or the table's columns");
            return Err(flaw.in_column(&table.table().columns[column].name));
        }
        if let unused @ 1.. = names.count() - fields.iter().flatten().count() {
            tracing::warn!(
                "file {path} has {unused} fields that table {} does not declare; they are left out",
                table.id()
            );
        }
        let width = all.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
        Ok(Self { fields, width })
    }
}

impl Packer<'_> {
    /// Whether a record of empty fields is to be passed over. It is, unless it could be a row.
    pub fn skips_empty_row(&mut self, record: &Record) -> Result<bool, Flaw> {
        let Some(dialect) = self.format.dialect() else { return Ok(false) };
        let is_row = record.fields.len() == self.binding.width
            && self.pack(record, Image::Whole, &[], &mut Vec::new()).is_ok();
        match dialect.empty_rows {
            None if is_row => Err(Flaw::new(
                "every field is empty, which may be a gap or a row of the table",
                "set format.csv.emptyRows to Skip or Keep, or give the table a key",
            )),
            choice => Ok(!is_row || choice == Some(EmptyRows::Skip)),
        }
    }

    /// Appends the row. After a fault the buffer ends in a part of it.
    #[inline]
    pub fn pack(
        &mut self,
        record: &Record,
        image: Image,
        unchanged: &[usize],
        out: &mut Vec<u8>,
    ) -> Result<(), Flaw> {
        let table = self.table.table();
        let image = if image == Image::Old && table.key.is_empty() { Image::Whole } else { image };
        self.check_shape(record, image)?;
        RowBuilder::new(out, table.columns.len());
        for (index, column) in table.columns.iter().enumerate() {
            let is_needed = || image == Image::Whole || table.key.contains(&index);
            let start = out.len();
            let packed = match unchanged.contains(&index) {
                true => Ok(Some(Cell::Unchanged)),
                false => self.pack_cell(record, index, image, out),
            };
            let mark = match packed {
                Ok(None) => continue,
                Ok(Some(Cell::Null)) | Err(_) if image == Image::Old && !is_needed() => Ok(Cell::Unchanged),
                Ok(Some(Cell::Null)) if !column.nullable => {
                    Err(Flaw::new("the value is NULL, which the column does not allow", "give it a value"))
                }
                Ok(Some(Cell::Unchanged)) if is_needed() => {
                    Err(Flaw::new("the record needs a value for it", "give it one"))
                }
                Ok(Some(mark)) => Ok(mark),
                Err(flaw) => Err(flaw),
            };
            out.truncate(start);
            RowBuilder::resume(out).cell(mark.map_err(|flaw| flaw.in_column(&column.name))?);
        }
        Ok(())
    }

    #[inline]
    fn check_shape(&self, record: &Record, image: Image) -> Result<(), Flaw> {
        if let Some(field) = record.misquoted {
            let remedy = "double each quote within the field, or set format.csv.escape or fieldDelimiter to what the file uses";
            return Err(
                Flaw::new("text follows the closing quote", remedy).in_column(self.column_name(field))
            );
        }
        let (count, width) = (record.fields.len(), self.binding.width);
        let fits = count == width
            || self.format.dialect().is_none()
            || (count < width && image == Image::Old)
            || (count > width && (width..count).all(|field| record.word(field).is_none()));
        if fits {
            return Ok(());
        }
        let remedy = "mend the record and quote any field that holds a delimiter, or set format.csv.fieldDelimiter, \
                      headerRows or footerRows to what the file has";
        let flaw = Flaw::new(
            format!("the record has {count} fields, and table {} needs {width}", self.table.id()),
            remedy,
        );
        Err(flaw.in_column(self.column_name(count.min(width))))
    }

    fn column_name(&self, field: usize) -> String {
        let column = self.binding.fields.iter().position(|bound| *bound == Some(field));
        column
            .map_or_else(|| (field + 1).to_string(), |column| self.table.table().columns[column].name.clone())
    }

    /// Appends the cell if it has a value, and otherwise returns the mark that stands for it.
    #[inline]
    fn pack_cell(
        &mut self,
        record: &Record,
        index: usize,
        image: Image,
        out: &mut Vec<u8>,
    ) -> Result<Option<Cell<'static>>, Flaw> {
        let data_type = self.table.table().columns[index].data_type;
        let field = match self.binding.fields[index].map_or((Form::Absent, ""), |field| record.get(field)) {
            (Form::Null, _) => return Ok(Some(Cell::Null)),
            (Form::Absent, _) => return self.absent(image).map(Some),
            (Form::Unsupported, _) => {
                let cause =
                    "the value is nested, finer than 100 nanoseconds, or of a type that no column has";
                return Err(Flaw::new(cause, "write it as text, or leave the column out of the table"));
            }
            (Form::JsonString { start, end }, _) if data_type == DataType::Json => {
                (Form::Typed, &record.text[start..end])
            }
            field => field,
        };
        let packed = RowBuilder::resume(out)
            .cell_with(|out| self.spelling.pack(field, data_type, &self.table.formats[index], out));
        match packed {
            Ok(()) => Ok(None),
            // A tool that quotes or pads every field does so to the empty ones too, and a number is never empty.
            Err(_) if self.is_padded_null(field) && !matches!(data_type, DataType::String(_)) => {
                Ok(Some(Cell::Null))
            }
            Err(misread) => Err(misread.into()),
        }
    }

    fn is_padded_null(&self, (form, text): (Form, &str)) -> bool {
        let null_value = self.format.dialect().map(|dialect| dialect.null_value.as_str());
        null_value == Some(text.trim()) && (form == Form::Bare || null_value == Some(""))
    }

    fn absent(&self, image: Image) -> Result<Cell<'static>, Flaw> {
        match (self.format, image) {
            (Format::JsonLines { absent_fields: None }, Image::Updated) => Err(Flaw::new(
                "the update lacks this field, which may mean NULL or no change",
                "set format.jsonLines.absentFields to SetNull or Unchanged",
            )),
            (Format::JsonLines { absent_fields: Some(AbsentFields::Unchanged) }, Image::Updated) => {
                Ok(Cell::Unchanged)
            }
            _ => Ok(Cell::Null),
        }
    }
}
