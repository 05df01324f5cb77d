//! Reads one change file as changes.

use tailrace_location::FileInfo;
use tailrace_model::{Change, Operation, Result, Row, Stamp};
use tailrace_spelling::Spelling;

use super::{
    Settings,
    binding::{Binding, Image, Packer},
    settings::{ChangeSettings, Header, Locator},
};
use crate::{
    catalog::{FieldNames, fold},
    format::Format,
    read::{
        Next, Reader,
        header::{self, Verdict},
    },
    record::{Flaw, Place, Record},
    target::SEQUENCE,
};

const OPERATIONS: [(&str, Option<Operation>); 5] = [
    ("INSERT", Some(Operation::Insert)),
    ("UPDATE", Some(Operation::Update)),
    ("DELETE", Some(Operation::Delete)),
    ("TRUNCATE", Some(Operation::Truncate)),
    ("BEFOREIMAGE", None),
];
const LONE_BEFORE_IMAGE: &str = "the before image is not followed by an update of its table";

pub struct ChangeReader<'a> {
    settings: &'a Settings,
    changes: &'a ChangeSettings,
    path: &'a str,
    is_whole: bool,
    reader: Reader,
    record: Record,
    spelling: Spelling,
    header: Header<usize>,
    missing_header: Option<&'a str>,
    /// How many names `header` and `bindings` were made for.
    names_bound: usize,
    bindings: foldhash::HashMap<usize, Binding>,
    listed_for: Option<usize>,
    /// The table of a record that names none.
    usual_table: Option<usize>,
    /// The count and the hash of the records up to the end of the current change.
    pub records: u64,
    pub hash: u64,
    current: Current,
}

#[derive(Default)]
struct Current {
    table: usize,
    /// `None` while only a before image has been read.
    operation: Option<Operation>,
    before: Vec<u8>,
    after: Vec<u8>,
    stamp: Vec<u8>,
}

impl<'a> ChangeReader<'a> {
    pub fn open(
        settings: &'a Settings,
        changes: &'a ChangeSettings,
        file: &'a FileInfo,
        listed_for: Option<&str>,
        is_whole: bool,
    ) -> Result<Self> {
        let listed_for = listed_for.and_then(|table| settings.catalog.named(table));
        let usual_table = listed_for.or((settings.catalog.tables.len() == 1).then_some(0));
        let mut reader = settings.folder.open(file, is_whole)?;
        if let (Reader::Csv(csv), Some(dialect)) = (&mut reader, settings.folder.format.dialect()) {
            // With an operation in each record no data can pass for a header, so none need be denied.
            let denied = dialect.header_rows.filter(|rows| *rows == 0 && changes.header.operation.is_none());
            header::pass(csv, dialect, denied, |row| judge(settings, changes, usual_table, row))?;
        }
        let header = changes.header.filter_map(Locator::index);
        Ok(Self {
            missing_header: missing_header(settings, changes, &header),
            spelling: settings.spelling_in(&reader),
            settings,
            changes,
            path: &file.path,
            is_whole,
            reader,
            record: Record::default(),
            header,
            names_bound: 0,
            bindings: foldhash::HashMap::default(),
            listed_for,
            usual_table,
            records: 0,
            hash: 0,
            current: Current::default(),
        })
    }

    pub fn place(&self) -> Place {
        self.record.place
    }

    /// Passes over records, up to this count, without reading their values.
    pub fn skip_to(&mut self, records: u64) -> Result<()> {
        while self.records < records && self.next_record()? == Next::Record {
            (self.records, self.hash) = (self.records + 1, self.record.hash_onto(self.hash));
        }
        Ok(())
    }

    /// Moves to the next change. Its values are read only if its table is wanted.
    pub fn next(&mut self, is_wanted: impl Fn(usize) -> bool) -> Result<Next> {
        let (mut records, mut hash, mut before_image) = (self.records, self.hash, None);
        loop {
            match (self.next_record()?, before_image) {
                (Next::Record, _) => {}
                (Next::End, Some(place)) if self.is_whole => {
                    return Err(Flaw::new(LONE_BEFORE_IMAGE, "add the update").at(self.path, place));
                }
                (_, Some(_)) => return Ok(Next::Unfinished),
                (end, None) => return Ok(end),
            }
            (records, hash) = (records + 1, self.record.hash_onto(hash));
            self.read_change(before_image.is_some(), &is_wanted)
                .map_err(|flaw| flaw.at(self.path, self.record.place))?;
            if self.current.operation.is_some() {
                (self.records, self.hash) = (records, hash);
                return Ok(Next::Record);
            }
            before_image = Some(self.record.place);
        }
    }

    /// The current change's table, by its index in the catalog.
    pub fn table(&self) -> usize {
        self.current.table
    }

    /// The current change, if its table was wanted.
    pub fn change(&self) -> Change<'_> {
        let Current { table, operation, before, after, stamp } = &self.current;
        let [before, after] = [before, after].map(|image| (!image.is_empty()).then(|| Row::new(image)));
        let layout = &self.settings.catalog.tables[*table].layout;
        Change {
            layout,
            operation: operation.unwrap_or(Operation::Define),
            before,
            after,
            stamp: Stamp::new(stamp),
        }
    }

    fn next_record(&mut self) -> Result<Next> {
        loop {
            let next = self.reader.next(&mut self.record)?;
            if next != Next::Record {
                return Ok(next);
            }
            let is_gap =
                self.bind_header().and_then(|()| Ok(self.record.is_empty_row() && self.skips_empty_row()?));
            if !is_gap.map_err(|flaw| flaw.at(self.path, self.record.place))? {
                return Ok(next);
            }
        }
    }

    fn skips_empty_row(&mut self) -> Result<bool, Flaw> {
        match self.usual_table.filter(|_| self.changes.header.iter().next().is_none()) {
            Some(table) => self.with_packer(table, |packer, record, _| packer.skips_empty_row(record)),
            None => Ok(true),
        }
    }

    fn bind_header(&mut self) -> Result<(), Flaw> {
        let names = self.reader.names().unwrap_or_default();
        if names.len() != self.names_bound {
            (self.header, self.names_bound) =
                (locate(&self.changes.header, names.iter().map(String::as_str)), names.len());
            self.missing_header = missing_header(self.settings, self.changes, &self.header);
            self.bindings.clear();
            self.refuse_unread_operation(names)?;
        }
        match self.missing_header {
            Some(name) if !self.record.is_empty_row() => {
                Err(Flaw::new("the file has no field of this name", "correct changes.headerColumns")
                    .in_column(name))
            }
            _ => Ok(()),
        }
    }

    /// Left out like any other undeclared field, it would turn deletes into inserts.
    fn refuse_unread_operation(&self, names: &[String]) -> Result<(), Flaw> {
        let is_declared = |name: &str| {
            let mut columns = self.settings.catalog.tables.iter().flat_map(|table| &table.table().columns);
            columns.any(|column| fold(&column.name) == fold(name))
        };
        match names.iter().find(|name| labels_operation(name) && !is_declared(name)) {
            Some(name) if self.changes.header.operation.is_none() => {
                let remedy = "name it in changes.headerColumns.operation, or declare it as a column";
                Err(Flaw::new("this field seems to hold each record's operation", remedy).in_column(name))
            }
            _ => Ok(()),
        }
    }

    fn read_change(&mut self, has_before_image: bool, is_wanted: impl Fn(usize) -> bool) -> Result<(), Flaw> {
        let (table, operation) = (self.read_table()?, self.read_operation()?);
        if has_before_image && (table, operation) != (self.current.table, Some(Operation::Update)) {
            return Err(Flaw::new(LONE_BEFORE_IMAGE, "put the update on the next line"));
        }
        (self.current.table, self.current.operation) = (table, operation);
        self.current.after.clear();
        if !has_before_image {
            self.current.before.clear();
        }
        if !is_wanted(table) {
            return Ok(());
        }
        self.read_stamp()?;
        let has_key = !self.settings.catalog.tables[table].table().key.is_empty();
        let image = match operation {
            Some(Operation::Insert) => Image::Whole,
            Some(Operation::Update) if has_key || has_before_image => Image::Updated,
            Some(Operation::Update) => {
                let remedy = "give the table a key, or put a BEFOREIMAGE record before each update";
                return Err(Flaw::new("an update cannot find its row in a table without a key", remedy));
            }
            Some(Operation::Delete) | None => Image::Old,
            Some(_) => return Ok(()),
        };
        let unchanged = self.read_unchanged(table)?;
        self.with_packer(table, |packer, record, current| {
            packer.pack(
                record,
                image,
                &unchanged,
                if image == Image::Old { &mut current.before } else { &mut current.after },
            )
        })
    }

    fn word(&self, field: Option<usize>) -> Option<&str> {
        self.record.word(field?)
    }

    fn read_table(&self) -> Result<usize, Flaw> {
        let flaw = match self.word(self.header.table).filter(|_| self.listed_for.is_none()) {
            Some(name) => self.settings.catalog.named(name).ok_or((
                "the table is not declared, or needs its schema",
                "mend the name, or declare the table in file.tables; spec.tables.exclude can leave it out",
            )),
            None => self.usual_table.ok_or((
                "the record names no table",
                "name it, or check changes.headerColumns.table and the delimiter",
            )),
        };
        flaw.map_err(|(cause, remedy)| self.in_header(Flaw::new(cause, remedy), self.header.table))
    }

    fn read_operation(&self) -> Result<Option<Operation>, Flaw> {
        let Some(word) = self.word(self.header.operation) else { return Ok(Some(Operation::Insert)) };
        operation(word).ok_or_else(|| {
            let remedy =
                "mend the record, or check changes.headerColumns.operation and format.csv.fieldDelimiter";
            self.in_header(
                Flaw::new("the operation is not INSERT, UPDATE, DELETE or one of their letters", remedy),
                self.header.operation,
            )
        })
    }

    fn read_stamp(&mut self) -> Result<(), Flaw> {
        let time = self.word(self.header.timestamp).map(|text| self.spelling.change_time(text)).transpose();
        let time = time.map_err(|misread| self.in_header(misread.into(), self.header.timestamp))?;
        let user = self.header.user.and_then(|field| self.record.word(field));
        if Stamp::pack(time, user, &mut self.current.stamp).is_none() {
            let cause = format!("the user's name is longer than {} bytes", Stamp::USER_BYTES_MAX);
            return Err(
                self.in_header(Flaw::new(cause, "check changes.headerColumns.user"), self.header.user)
            );
        }
        Ok(())
    }

    fn read_unchanged(&self, table: usize) -> Result<Vec<usize>, Flaw> {
        let Some(list) = self.word(self.header.unchanged) else { return Ok(Vec::new()) };
        let flaw = |_| {
            self.in_header(
                Flaw::new("the value is not a JSON array of names", "mend it"),
                self.header.unchanged,
            )
        };
        let names: Vec<String> = serde_json::from_str(list).map_err(flaw)?;
        let fields = self.settings.catalog.tables[table]
            .find_fields(&FieldNames::new(names.iter().map(String::as_str).enumerate()))?;
        Ok(fields.iter().enumerate().filter_map(|(column, field)| field.map(|_| column)).collect())
    }

    fn in_header(&self, flaw: Flaw, field: Option<usize>) -> Flaw {
        match field.map(|field| (field, self.reader.names().and_then(|names| names.get(field)))) {
            Some((_, Some(name))) => flaw.in_column(name),
            Some((field, None)) => flaw.in_column(field + 1),
            None => flaw,
        }
    }

    fn with_packer<T>(
        &mut self,
        table: usize,
        work: impl FnOnce(&mut Packer<'_>, &Record, &mut Current) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        if !self.bindings.contains_key(&table) {
            self.bindings.insert(table, self.bind(table)?);
        }
        let (binding, table, format) =
            (&self.bindings[&table], &self.settings.catalog.tables[table], &self.settings.folder.format);
        work(
            &mut Packer { table, binding, format, spelling: &mut self.spelling },
            &self.record,
            &mut self.current,
        )
    }

    /// A header row over several tables need not spell each one's columns, and those go by position.
    fn bind(&self, table: usize) -> Result<Binding, Flaw> {
        let (declared, format) = (&self.settings.catalog.tables[table], &self.settings.folder.format);
        let by_position = Binding::by_position(declared, self.changes.data_start);
        let Some(all) = self.reader.names() else { return Ok(by_position) };
        let names = data_names(self.changes, &self.header, all.iter().map(String::as_str));
        let goes_by_position = format.dialect().is_some()
            && self.changes.header.iter().all(|field| field.index().is_some())
            && match header::judge(declared, &names) {
                Verdict::Header => false,
                Verdict::Lacks(_) => spells_a_table(self.settings, &names),
                Verdict::Data | Verdict::Record => {
                    declared.misplaced(&names, self.changes.data_start).is_none()
                        || spells_a_table(self.settings, &names)
                }
            };
        if goes_by_position {
            Ok(by_position)
        } else {
            Binding::by_name(declared, &names, all, format, self.path)
        }
    }
}

fn operation(word: &str) -> Option<Option<Operation>> {
    let spells = |name: &str| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..1]);
    OPERATIONS.iter().find(|(name, _)| spells(name)).map(|(_, operation)| *operation)
}

fn labels_operation(name: &str) -> bool {
    ["op", "operation"].contains(&fold(name).as_str())
}

fn locate<'n>(header: &Header<Locator>, names: impl Iterator<Item = &'n str> + Clone) -> Header<usize> {
    header.filter_map(|locator| match locator {
        Locator::Index(index) => Some(*index),
        Locator::Name(wanted) => (names.clone().position(|name| name == wanted))
            .or_else(|| names.clone().position(|name| name.trim().eq_ignore_ascii_case(wanted))),
    })
}

/// A header column that the file does not name. Passed over, it could turn every delete into an insert.
fn missing_header<'a>(
    settings: &Settings,
    changes: &'a ChangeSettings,
    found: &Header<usize>,
) -> Option<&'a str> {
    let missing = |wanted: &'a Option<Locator>, found: Option<usize>| match (wanted, found) {
        (Some(Locator::Name(name)), None) => Some(name.as_str()),
        _ => None,
    };
    let wanted = &changes.header;
    let operation = missing(&wanted.operation, found.operation);
    // A JSON object may leave out whatever has no value.
    if matches!(settings.folder.format, Format::JsonLines { .. }) {
        return operation;
    }
    operation
        .or(missing(&wanted.table, found.table))
        .or(missing(&wanted.timestamp, found.timestamp))
        .or(missing(&wanted.user, found.user))
        .or(missing(&wanted.unchanged, found.unchanged))
}

fn data_names<'n>(
    changes: &ChangeSettings,
    header: &Header<usize>,
    names: impl Iterator<Item = &'n str>,
) -> FieldNames {
    FieldNames::new(
        names
            .enumerate()
            .skip(changes.data_start)
            .filter(|(field, name)| *name != SEQUENCE && header.iter().all(|own| own != field)),
    )
}

fn spells_a_table(settings: &Settings, names: &FieldNames) -> bool {
    settings.catalog.tables.iter().any(|table| table.unspelt(names).next().is_none())
}

fn judge(settings: &Settings, changes: &ChangeSettings, usual_table: Option<usize>, row: &Record) -> Verdict {
    let header = locate(&changes.header, row.texts());
    let word = header.operation.and_then(|field| row.word(field));
    if word.is_some_and(|word| operation(word).is_some()) {
        return Verdict::Record;
    }
    let is_labelled = word.is_some_and(|word| {
        matches!(changes.header.operation, Some(Locator::Name(_))) || labels_operation(word)
    });
    let names = data_names(changes, &header, row.texts());
    match usual_table {
        _ if is_labelled && row.fields.len() > 1 => Verdict::Header,
        Some(table) => header::judge(&settings.catalog.tables[table], &names),
        None if spells_a_table(settings, &names) => Verdict::Header,
        None => Verdict::Data,
    }
}
