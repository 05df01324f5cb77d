//! Load files: which ones a table was loaded from, and reading them.
//!
//! The files are pinned, and the pin is stored, before their load begins. A file that arrives at
//! any later moment, a crash included, is therefore seen not to have been loaded.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tailrace_location::{FileInfo, Store};
use tailrace_model::{
    DataType, Division, Error, Extras, Kind, Layout, Note, Part, Position, Preparation, Result, Rows,
    Selection, Snapshot, Split, TableId, queue::Sender,
};

use super::{
    Session, Settings,
    binding::{Binding, Image, Packer},
    ledger::{self, Ledger},
};
use crate::{
    blocking,
    catalog::{DeclaredTable, FieldNames},
    pattern::Listing,
    read::{
        Next, Reader,
        header::{self, Verdict},
    },
    record::{Flaw, Record},
};

const BATCH_BYTES: usize = 256 << 10;
/// Small files share a part, since each part costs the target a transaction.
const PART_BYTES: u64 = 4 << 20;
/// How long a new load file on a disk must stay the same before a reload takes it for whole.
pub const SETTLING: Duration = Duration::from_secs(2);

pub fn files(table: &DeclaredTable, listing: &mut Listing<'_>) -> Result<Vec<FileInfo>> {
    table.load_files.as_ref().map_or(Ok(Vec::new()), |pattern| listing.in_name_order(pattern))
}

pub fn require_files(table: &DeclaredTable, files: &[FileInfo]) -> Result<()> {
    let Some(pattern) = table.load_files.as_ref().filter(|_| files.is_empty()) else { return Ok(()) };
    let message = format!("the pattern {} of table {} matches no file", pattern.text, table.id());
    Err(Error::setup(
        "no-load-file",
        message,
        "add the file, correct fullLoadFiles, or remove it to start with no rows",
    ))
}

pub fn late_file(table: &DeclaredTable, file: &FileInfo) -> Error {
    let message =
        format!("the load file {} is new or has changed since table {} was loaded", file.path, table.id());
    let remedy = "undo that, reload the table with spec.reloads, or set file.onNewLoadFile to Reload";
    Error::setup("late-load-file", message, remedy)
}

/// A failed export leaves such a file, which must not empty a table unasked.
fn refuse_empty(settings: &Settings, table: &DeclaredTable, file: &FileInfo) -> Result<()> {
    if file.size > 0 {
        let (mut reader, mut record) = (open(settings, table, file)?, Record::default());
        while reader.next(&mut record)? == Next::Record {
            if !record.is_empty_row() {
                return Ok(());
            }
        }
        if reader.names().is_some_and(|names| !names.is_empty()) {
            return Ok(());
        }
    }
    let remedy = "replace it, give it a header row if it is meant to have no rows, or use spec.reloads";
    Err(Error::data("empty-load-file", format!("the load file {} is empty", file.path), remedy))
}

fn is_fresh(file: &FileInfo) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.abs_diff(Duration::from_nanos(file.modified.try_into().unwrap_or(0))) < SETTLING
}

fn rolls_back(table: &DeclaredTable, removed: &str) -> Error {
    let message = format!(
        "a reload would undo changes to table {}: file {removed} has gone, and the load files are as they were",
        table.id()
    );
    let remedy = "put the change files back, supply new load files, or remove the reload; \
                  to go without those changes, touch a load file";
    Error::setup("file-gone", message, remedy)
}

/// A stored note.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pin {
    /// Changes up to here are older than the files.
    pub covers: Position,
    /// Each file's version and fingerprint.
    files: BTreeMap<String, (u64, u64)>,
    /// How many stretches of the table's changes had been removed by then, and were done without.
    removed: usize,
}

impl Pin {
    fn is_of(&self, files: &[FileInfo]) -> bool {
        let is_pinned =
            |file: &FileInfo| self.files.get(&file.path).is_some_and(|pinned| pinned.0 == file.version());
        files.len() == self.files.len() && files.iter().all(is_pinned)
    }

    fn set_files(&mut self, store: &dyn Store, files: &[FileInfo]) -> Result<()> {
        let known = std::mem::take(&mut self.files);
        for file in files {
            let fingerprint = match known.get(&file.path) {
                Some((version, fingerprint)) if *version == file.version() => *fingerprint,
                _ => store.fingerprint(file)?,
            };
            self.files.insert(file.path.clone(), (file.version(), fingerprint));
        }
        Ok(())
    }

    /// The first of these files that is new or has other content. A file may well be removed.
    pub fn stray<'a>(&mut self, store: &dyn Store, files: &'a [FileInfo]) -> Result<Option<&'a FileInfo>> {
        for file in files {
            match self.files.get_mut(&file.path) {
                Some((version, _)) if *version == file.version() => {}
                Some((version, fingerprint)) if *fingerprint == store.fingerprint(file)? => {
                    *version = file.version()
                }
                _ => return Ok(Some(file)),
            }
        }
        Ok(None)
    }
}

pub struct TableLoad {
    pub pin: Pin,
    /// The files to read, if this session loads the table.
    pub due: Option<Vec<FileInfo>>,
    /// The table needs no change up to here.
    cut: Position,
}

pub struct Loads {
    /// In the catalog's order. `None` for a table that the task does not capture.
    pub tables: Vec<Option<TableLoad>>,
    pub reloads: Vec<TableId>,
}

impl Loads {
    pub fn pin(
        settings: &Settings,
        listing: &mut Listing<'_>,
        ledger: &Ledger,
        preparation: &Preparation<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        let &Preparation { tables: captured, loading, notes: stored, begins_a_load, is_one_off, .. } =
            preparation;
        let (store, catalog) = (&*settings.folder.store, &settings.catalog);
        let mut loads = Self { tables: catalog.tables.iter().map(|_| None).collect(), reloads: Vec::new() };
        let mut notes = Vec::new();
        for index in captured.iter().filter_map(|table| catalog.index(&table.id).ok()) {
            let (table, key) = (&catalog.tables[index], format!("load/{}", catalog.tables[index].id()));
            let mut pin: Pin =
                stored.get(&key).map(|note| ledger::parse(&key, note)).transpose()?.unwrap_or_default();
            let files = files(table, listing)?;
            files.iter().try_for_each(|file| settings.refuse_double_role(&file.path))?;
            let mut is_due = loading.contains(&table.table().id);
            let was_pinned = stored.contains_key(&key);
            if !is_due
                && was_pinned
                && let Some(stray) = pin.stray(store, &files)?
            {
                if !settings.reloads_on_new_file {
                    return Err(late_file(table, stray));
                }
                if !is_one_off && !store.is_object_store() && files.iter().any(is_fresh) {
                    return Err(files_changed(table));
                }
                files.iter().try_for_each(|file| refuse_empty(settings, table, file))?;
                loads.reloads.push(table.table().id.clone());
                (is_due, pin.covers) = (true, ledger.end());
            }
            // A table that only takes changes has passed over the load files that are there now.
            if is_due || !was_pinned {
                let removed = ledger.removed(table.id(), pin.covers, listing)?;
                if begins_a_load && was_pinned && removed.len() > pin.removed && pin.is_of(&files) {
                    return Err(rolls_back(table, removed[pin.removed]));
                }
                pin.removed = removed.len();
                pin.set_files(store, &files)?;
                notes.push(ledger::note(key, &pin)?);
            }
            loads.tables[index] = Some(TableLoad { cut: pin.covers, pin, due: is_due.then_some(files) });
        }
        Ok((loads, notes))
    }

    /// Moves each cut up to the table's first change, so that other tables' files are not read again.
    pub fn place_cuts(&mut self, settings: &Settings, ledger: &Ledger) {
        for (load, table) in self.tables.iter_mut().zip(&settings.catalog.tables) {
            if let Some(load) = load.as_mut().filter(|load| load.due.is_some()) {
                load.cut = ledger.before_first_change(table.id(), load.pin.covers);
            }
        }
    }

    pub fn earliest_cut(&self) -> Position {
        self.tables.iter().flatten().map(|load| load.cut).min().unwrap_or_default()
    }
}

/// Its cut is the earliest of its tables'. Capture leaves out what a later one covers.
pub struct LoadSnapshot {
    session: Arc<Session>,
    cut: Position,
}

impl LoadSnapshot {
    pub(super) fn new(session: Arc<Session>, tables: &[TableId]) -> Result<Self> {
        let cuts = tables.iter().map(|id| Ok(due(&session, id)?.1.cut)).collect::<Result<Vec<_>>>()?;
        Ok(Self { cut: cuts.into_iter().min().unwrap_or_default(), session })
    }
}

fn due<'a>(session: &'a Session, id: &TableId) -> Result<(&'a DeclaredTable, &'a TableLoad, &'a [FileInfo])> {
    let index = session.settings.catalog.index(id)?;
    match &session.loads.tables[index] {
        Some(load @ TableLoad { due: Some(files), .. }) => {
            Ok((&session.settings.catalog.tables[index], load, files))
        }
        _ => Err(Error::internal("a table is to be loaded whose files were not pinned")),
    }
}

/// Ends the session, so that the next one pins the files as they are now.
pub fn files_changed(table: &DeclaredTable) -> Error {
    let message = format!("the load files of table {} have changed", table.id());
    Error::new(Kind::Transient, "load-files-changed", message, "none; they are looked at again")
}

#[async_trait]
impl Snapshot for LoadSnapshot {
    fn cut(&self) -> Position {
        self.cut
    }

    fn layout(&self, table: &TableId) -> Result<Arc<Layout>> {
        Ok(self.session.settings.catalog.get(table)?.layout.clone())
    }

    async fn extras(&self, _: &TableId) -> Result<Extras> {
        Ok(Extras::default())
    }

    fn reads_by_key(&self, _: &TableId) -> bool {
        false
    }

    async fn split(&self, table: &TableId, division: Division<'_>) -> Result<Split> {
        let (table, _, files) = due(&self.session, table)?;
        if division.segments.is_some() {
            let message =
                format!("table {} is divided by its files, and cannot have other segments", table.id());
            return Err(Error::setup(
                "bad-segments",
                message,
                "remove its segments from spec.tables.settings",
            ));
        }
        require_files(table, files)?;
        let (mut parts, mut first, mut bytes) = (Vec::new(), 0, 0);
        for (index, file) in files.iter().enumerate() {
            if bytes >= PART_BYTES {
                parts.push(Part(format!("{first}..{index}")));
                (first, bytes) = (index, 0);
            }
            bytes += file.size;
        }
        parts.push(Part(format!("{first}..{}", files.len())));
        Ok(Split { parts, is_resumable: false, estimated_rows: None })
    }

    async fn read(&self, table: &TableId, selection: Selection, rows: Sender<Rows>) -> Result<()> {
        let (session, id) = (self.session.clone(), table.clone());
        blocking(move || {
            let (table, _, files) = due(&session, &id)?;
            let Selection::Part(Part(part)) = selection else {
                return Err(Error::internal("files cannot be read by key"));
            };
            let range =
                part.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
            let files =
                range.and_then(|range| files.get(range)).ok_or_else(|| Error::internal("no such part"))?;
            let outcome = files.iter().try_for_each(|file| read_file(&session.settings, table, file, &rows));
            // A file that was still being written may have ended in half a value.
            let mut listing = Listing::new(&*session.settings.folder.store);
            for file in files {
                if listing.find(&file.path)?.is_some_and(|now| now.version() != file.version()) {
                    return Err(files_changed(table));
                }
            }
            outcome
        })
        .await
    }
}

fn open(settings: &Settings, table: &DeclaredTable, file: &FileInfo) -> Result<Reader> {
    let mut reader = settings.folder.open(file, true)?;
    if let (Reader::Csv(csv), Some(dialect)) = (&mut reader, settings.folder.format.dialect()) {
        let names = |row: &Record| FieldNames::new(row.texts().enumerate());
        let judge = |row: &Record| match header::judge(table, &names(row)) {
            Verdict::Data if is_record(settings, table, row) => Verdict::Record,
            verdict => verdict,
        };
        let ignored = csv.preview(dialect.header_rows.unwrap_or(0));
        header::pass(csv, dialect, dialect.header_rows, judge)?;
        for row in ignored
            .iter()
            .filter(|row| csv.names.is_none() && row.fields.len() == table.table().columns.len())
        {
            if let Some(column) = table.misplaced(&names(row), 0) {
                let cause =
                    "the header row has this column elsewhere than the table, and does not name them all";
                let remedy = "declare the columns in the file's order, or under the file's names";
                return Err(Flaw::new(cause, remedy).in_column(column).at(&file.path, row.place));
            }
        }
        csv.footer_rows = dialect.footer_rows;
    }
    Ok(reader)
}

/// Any title would pass for text, so only a value of another type shows a record.
fn is_record(settings: &Settings, table: &DeclaredTable, row: &Record) -> bool {
    let (binding, spelling) = (&Binding::by_position(table, 0), &mut settings.spelling.clone());
    let mut packer = Packer { table, binding, format: &settings.folder.format, spelling };
    let mut columns = table.table().columns.iter().enumerate();
    packer.pack(row, Image::Whole, &[], &mut Vec::new()).is_ok()
        && columns.any(|(field, column)| {
            !matches!(column.data_type, DataType::String(_)) && row.word(field).is_some()
        })
}

fn read_file(settings: &Settings, table: &DeclaredTable, file: &FileInfo, rows: &Sender<Rows>) -> Result<()> {
    let (mut reader, mut record) = (open(settings, table, file)?, Record::default());
    let (mut binding, mut names_bound) = (Binding::by_position(table, 0), None);
    let (mut spelling, mut batch, mut count) = (settings.spelling_in(&reader), Vec::new(), 0);
    while reader.next(&mut record)? == Next::Record {
        let locate = |flaw: Flaw| flaw.at(&file.path, record.place);
        if let Some(names) = reader.names().filter(|names| names_bound != Some(names.len())) {
            let fields = FieldNames::new(names.iter().map(String::as_str).enumerate());
            binding = Binding::by_name(table, &fields, names, &settings.folder.format, &file.path)
                .map_err(locate)?;
            names_bound = Some(names.len());
        }
        let mut packer =
            Packer { table, binding: &binding, format: &settings.folder.format, spelling: &mut spelling };
        if record.is_empty_row() && packer.skips_empty_row(&record).map_err(locate)? {
            continue;
        }
        packer.pack(&record, Image::Whole, &[], &mut batch).map_err(locate)?;
        count += 1;
        if batch.len() >= BATCH_BYTES {
            let full = std::mem::replace(&mut batch, Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 16));
            rows.blocking_send(Rows::new(full, std::mem::take(&mut count)))?;
        }
    }
    if count > 0 { rows.blocking_send(Rows::new(batch, count)) } else { Ok(()) }
}
