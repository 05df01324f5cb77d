//! A source's settings, checked and with their defaults filled in.

use std::{sync::Arc, time::Duration};

use tailrace_crds::{ChangeFiles, FileOrder, Files, IntOrString, OnLateFile, OnNewLoadFile, ReferenceFiles};
use tailrace_location::Store;
use tailrace_model::{DataType, Result};
use tailrace_spelling::Spelling;

use super::load;
use crate::{
    catalog::Catalog,
    format::{Format, bad_setting},
    pattern::{Listing, Pattern},
    read::{Folder, Reader},
};

const POLL_ON_DISK: Duration = Duration::from_millis(250);
const POLL_IN_OBJECT_STORE: Duration = Duration::from_secs(5);

pub struct Settings {
    pub folder: Folder,
    pub catalog: Catalog,
    pub spelling: Spelling,
    pub changes: Option<ChangeSettings>,
    pub reloads_on_new_file: bool,
    pub poll_interval: Duration,
}

pub struct ChangeSettings {
    /// Of the change files or, with `references`, of the reference files.
    pub pattern: Pattern,
    pub references: Option<ReferenceFiles>,
    pub header: Header<Locator>,
    /// The index of the first data field, in a record that is read by position.
    pub data_start: usize,
    pub order: FileOrder,
    pub applies_late_files: bool,
    pub files_appear_whole: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Locator {
    Index(usize),
    Name(String),
}

/// The fields of a change record that say what it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header<T> {
    pub operation: Option<T>,
    pub table: Option<T>,
    pub timestamp: Option<T>,
    pub user: Option<T>,
    pub unchanged: Option<T>,
}

impl<T> Header<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.operation, &self.table, &self.timestamp, &self.user, &self.unchanged].into_iter().flatten()
    }

    pub fn filter_map<U>(&self, map: impl Fn(&T) -> Option<U>) -> Header<U> {
        let map = |field: &Option<T>| field.as_ref().and_then(&map);
        Header {
            operation: map(&self.operation),
            table: map(&self.table),
            timestamp: map(&self.timestamp),
            user: map(&self.user),
            unchanged: map(&self.unchanged),
        }
    }
}

impl Settings {
    /// Semicolons part the fields where the comma is the decimal separator.
    pub(super) fn spelling_in(&self, reader: &Reader) -> Spelling {
        let mut spelling = self.spelling.clone();
        spelling.has_decimal_comma = matches!(reader, Reader::Csv(csv) if csv.field_delimiter() == b";");
        spelling
    }

    pub fn new(files: &Files, store: Arc<dyn Store>) -> Result<Self> {
        let usual_poll = if store.is_object_store() { POLL_IN_OBJECT_STORE } else { POLL_ON_DISK };
        let poll_interval = files.changes.as_ref().and_then(|changes| changes.poll_interval);
        let folder = Folder::new(store, files)?;
        let changes =
            files.changes.as_ref().map(|changes| ChangeSettings::new(changes, &folder, files.tables.len()));
        Ok(Self {
            changes: changes.transpose()?,
            folder,
            catalog: Catalog::new(&files.tables)?,
            spelling: Spelling::new(files.values.as_ref())?,
            reloads_on_new_file: files.on_new_load_file == Some(OnNewLoadFile::Reload),
            poll_interval: poll_interval.map_or(usual_poll, |interval| interval.duration()),
        })
    }

    /// A few words on what the location holds.
    pub fn census(&self) -> Result<String> {
        let store = &*self.folder.store;
        if self.catalog.tables.is_empty() {
            return crate::target::check_location(store);
        }
        store.check()?;
        let (mut listing, mut loads) = (Listing::new(store), 0);
        for table in &self.catalog.tables {
            let files = load::files(table, &mut listing)?;
            files.iter().try_for_each(|file| self.refuse_double_role(&file.path))?;
            loads += files.len();
        }
        let mut census = format!("{loads} load files");
        if let Some(changes) = &self.changes {
            let kind = if changes.references.is_some() { "reference" } else { "change" };
            census += &format!(" and {} {kind} files", listing.matching(&changes.pattern)?.count());
        }
        Ok(format!("{census} in {}", store.name()))
    }

    pub fn refuse_double_role(&self, load_file: &str) -> Result<()> {
        if !self.changes.as_ref().is_some_and(|changes| changes.pattern.matches(load_file)) {
            return Ok(());
        }
        let cause = format!("the pattern also matches the load file {load_file}");
        Err(bad_setting("changes", cause, "give load files and change files different names or folders"))
    }
}

impl ChangeSettings {
    fn new(changes: &ChangeFiles, folder: &Folder, tables: usize) -> Result<Self> {
        let pattern = match (&changes.files, &changes.reference_files) {
            (Some(files), None) => Pattern::new("changes.files", files)?,
            (None, Some(references)) => Pattern::new("changes.referenceFiles.pattern", &references.pattern)?,
            _ => {
                return Err(bad_setting(
                    "changes",
                    "it names no change files",
                    "set one of files and referenceFiles",
                ));
            }
        };
        let columns = changes.header_columns.clone().unwrap_or_default();
        let (operation, table, timestamp, user) =
            (columns.operation, columns.table, columns.timestamp, columns.user);
        let header =
            Header { operation, table, timestamp, user, unchanged: columns.unchanged }.filter_map(|field| {
                Some(match field {
                    IntOrString::Int(position) => {
                        Locator::Index(usize::try_from(*position).unwrap_or(0).wrapping_sub(1))
                    }
                    IntOrString::String(name) => Locator::Name(name.clone()),
                })
            });
        let after_header =
            header.iter().filter_map(Locator::index).max().map_or(0, |last| last.saturating_add(1));
        let settings = Self {
            pattern,
            references: changes.reference_files.clone(),
            header,
            data_start: changes
                .data_starts_at
                .map_or(after_header, |position| usize::from(position).saturating_sub(1)),
            order: changes.order.unwrap_or(FileOrder::Name),
            applies_late_files: changes.on_late_file == Some(OnLateFile::Apply),
            files_appear_whole: changes.files_appear_whole || folder.store.is_object_store(),
        };
        settings.check_header(&folder.format, tables).map(|()| settings)
    }

    fn check_header(&self, format: &Format, tables: usize) -> Result<()> {
        let fault = |cause, remedy| Err(bad_setting("changes.headerColumns", cause, remedy));
        let is_prefixed = self.references.as_ref().is_some_and(|references| references.table_prefixed);
        let mut indexes = self.header.iter().filter_map(Locator::index).peekable();
        if matches!(format, Format::JsonLines { .. }) && (indexes.peek().is_some() || self.data_start > 0) {
            fault(
                "the fields of a JSON object have no positions",
                "give their names, and remove dataStartsAt",
            )
        } else if indexes.any(|index| index >= self.data_start) {
            fault("a position is not from 1 to before dataStartsAt", "put the header columns before the data")
        } else if self
            .header
            .iter()
            .any(|field| self.header.iter().filter(|other| *other == field).count() > 1)
        {
            fault("two of them are the same field", "give each its own")
        } else if tables > 1 && self.header.table.is_none() && !is_prefixed {
            fault(
                "nothing says which table a change is for",
                "set headerColumns.table or referenceFiles.tablePrefixed",
            )
        } else {
            Ok(())
        }
    }
}

impl Locator {
    pub fn index(&self) -> Option<usize> {
        match self {
            Self::Index(index) => Some(*index),
            Self::Name(_) => None,
        }
    }
}

/// Whether every text that was read as `old` would be read as the same value under `new`.
pub fn widens(old: DataType, new: DataType) -> bool {
    use DataType as T;
    let rank = |family: [T; 4], data_type| family.iter().position(|member| *member == data_type);
    let grows = |family| rank(family, old).zip(rank(family, new)).is_some_and(|(old, new)| old <= new);
    match (old, new) {
        (T::String(old), T::String(new)) => old.unwrap_or(u32::MAX) <= new.unwrap_or(u32::MAX),
        (T::Decimal(Some(old)), T::Decimal(Some(new))) => old.0 <= new.0 && old.1 == new.1,
        _ => {
            old == new
                || grows([T::Int8, T::Int16, T::Int32, T::Int64])
                || grows([T::UInt8, T::UInt16, T::UInt32, T::UInt64])
        }
    }
}
