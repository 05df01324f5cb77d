//! The tables that a source declares, and how a record's fields find their columns.

use std::{collections::HashMap, sync::Arc};

use tailrace_crds::{FileColumn, FileTable, TypeChoice};
use tailrace_model::{Column, DataType, Error, Layout, Result, Table, TableId, TableName};
use tailrace_spelling::ColumnFormat;

use crate::{format::bad_setting, pattern::Pattern, record::Flaw};

pub struct DeclaredTable {
    pub layout: Arc<Layout>,
    pub formats: Vec<ColumnFormat>,
    pub load_files: Option<Pattern>,
    folded_names: Vec<String>,
}

/// A name without what differs between people: case, spaces and the marks between words.
pub fn fold(name: &str) -> String {
    name.chars()
        .filter(|letter| !letter.is_whitespace() && !"_-".contains(*letter))
        .flat_map(char::to_lowercase)
        .collect()
}

impl DeclaredTable {
    fn new(declared: &FileTable) -> Result<Self> {
        let name = TableName { schema: declared.schema.clone(), name: declared.name.clone() };
        let field = format!("tables[{name}]");
        let fault = |cause: String| bad_setting(&field, cause, "correct the table's definition");
        let mut key = Vec::new();
        for part in &declared.key {
            let index = declared.columns.iter().position(|column| column.name == *part);
            let index = index.filter(|index| !key.contains(index));
            key.push(
                index.ok_or_else(|| fault(format!("the key's {part} is not a column, or is repeated")))?,
            );
        }
        let (mut columns, mut formats) = (Vec::<Column>::new(), Vec::new());
        for (index, column) in declared.columns.iter().enumerate() {
            let in_column = |cause| fault(format!("column {}: {cause}", column.name));
            let described = describe(column, key.contains(&index)).map_err(in_column)?;
            if columns.iter().any(|earlier| earlier.id == described.id) {
                return Err(in_column("it is declared twice"));
            }
            formats
                .push(ColumnFormat::new(described.data_type, column.format.as_deref()).map_err(in_column)?);
            columns.push(described);
        }
        let load_files = declared.full_load_files.as_ref();
        let id = TableId(name.to_string());
        Ok(Self {
            load_files: load_files
                .map(|text| Pattern::new(&format!("{field}.fullLoadFiles"), text))
                .transpose()?,
            folded_names: columns.iter().map(|column| fold(&column.name)).collect(),
            layout: Layout::neutral(Table {
                id,
                name,
                columns,
                key,
                key_is_deferrable: false,
                evidence: ().into(),
            }),
            formats,
        })
    }

    pub fn table(&self) -> &Table {
        &self.layout.table
    }

    pub fn id(&self) -> &str {
        &self.table().id.0
    }

    /// The columns that none of these names spells.
    pub fn unspelt<'a>(&'a self, names: &'a FieldNames) -> impl Iterator<Item = &'a str> {
        let columns = self.table().columns.iter().zip(&self.folded_names);
        columns
            .filter(|(_, folded)| !names.by_folded.contains_key(*folded))
            .map(|(column, _)| column.name.as_str())
    }

    /// A column that the file names in another field than its position, counted from `start`, gives it.
    pub fn misplaced(&self, names: &FieldNames, start: usize) -> Option<&str> {
        let fields = self.find_fields(names).ok()?;
        let column =
            fields.iter().zip(start..).position(|(field, own)| field.is_some_and(|field| field != own))?;
        Some(&self.table().columns[column].name)
    }

    /// For each column, the field that has its name.
    pub fn find_fields(&self, names: &FieldNames) -> Result<Vec<Option<usize>>, Flaw> {
        let columns = &self.table().columns;
        let find = |(column, folded): (&Column, &String)| {
            // Columns that differ only in case each take their exact name.
            let is_anothers =
                |name: &str| name != column.name && columns.iter().any(|other| other.name == name);
            let candidates = names.by_folded.get(folded).into_iter().flatten();
            let mut candidates = candidates.filter(|(_, name)| !is_anothers(name)).map(|(field, _)| *field);
            match (candidates.next(), candidates.next()) {
                (Some(_), Some(_)) => {
                    Err(Flaw::new("two fields have its name", "rename one of them").in_column(&column.name))
                }
                (field, _) => Ok(field),
            }
        };
        columns.iter().zip(&self.folded_names).map(find).collect()
    }
}

/// The names that a file gives its fields.
#[derive(Debug, Default)]
pub struct FieldNames {
    by_folded: foldhash::HashMap<String, Vec<(usize, String)>>,
}

impl FieldNames {
    pub fn new<'a>(names: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let mut found = Self::default();
        for (field, name) in names.filter(|(_, name)| !name.trim().is_empty()) {
            found.by_folded.entry(fold(name)).or_default().push((field, name.trim().to_owned()));
        }
        found
    }

    pub fn count(&self) -> usize {
        self.by_folded.values().map(Vec::len).sum()
    }
}

fn describe(column: &FileColumn, is_key: bool) -> Result<Column, &'static str> {
    if is_key && column.nullable == Some(true) {
        return Err("a column of the key cannot be nullable");
    }
    let FileColumn { column_type, length, precision, scale, .. } = *column;
    let data_type = DataType::chosen(TypeChoice { column_type, length, precision, scale })?;
    Ok(Column {
        // A manifest cannot say that a column was renamed, so a column is its name.
        id: xxhash_rust::xxh3::xxh3_64(column.name.as_bytes()) as u32,
        name: column.name.clone(),
        data_type,
        nullable: column.nullable.unwrap_or(!is_key),
        native: None,
    })
}

/// The declaration of a column of this type.
pub fn declare(name: &str, data_type: DataType) -> FileColumn {
    let TypeChoice { column_type, length, precision, scale } = data_type.choice();
    FileColumn { name: name.to_owned(), column_type, length, precision, scale, nullable: None, format: None }
}

pub struct Catalog {
    pub tables: Vec<DeclaredTable>,
    by_id: foldhash::HashMap<String, usize>,
    /// In lower case, with and without the schema. `None` if that could be either of two tables.
    by_spelling: HashMap<String, Option<usize>>,
}

impl Catalog {
    pub fn new(declared: &[FileTable]) -> Result<Self> {
        let tables: Vec<_> = declared.iter().map(DeclaredTable::new).collect::<Result<_>>()?;
        let (mut by_id, mut by_spelling) = (foldhash::HashMap::default(), HashMap::new());
        for (index, table) in tables.iter().enumerate() {
            if by_id.insert(table.id().to_owned(), index).is_some() {
                return Err(bad_setting(
                    "tables",
                    format!("{} is declared twice", table.id()),
                    "remove one of them",
                ));
            }
            for spelling in [table.id(), &table.table().name.name] {
                let known = by_spelling.entry(spelling.to_lowercase()).or_insert(Some(index));
                *known = known.filter(|known| *known == index);
            }
        }
        Ok(Self { tables, by_id, by_spelling })
    }

    pub fn index(&self, id: &TableId) -> Result<usize> {
        self.by_id.get(&id.0).copied().ok_or_else(|| {
            let message = format!("the endpoint no longer declares table {}", id.0);
            Error::setup("unknown-table", message, "declare it in file.tables")
        })
    }

    pub fn get(&self, id: &TableId) -> Result<&DeclaredTable> {
        Ok(&self.tables[self.index(id)?])
    }

    /// The table that a change record or a reference file names.
    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_id.get(name).copied().or_else(|| *self.by_spelling.get(&name.to_lowercase())?)
    }
}
