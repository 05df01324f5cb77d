//! Capture: looks at the folder again and again, and sends what is new.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tailrace_location::FileInfo;
use tailrace_model::{
    Change, Error, Event, Kind, Operation, Position, Problem, Result, Stamp, queue::Sender,
};
use tokio::sync::Notify;

use super::{
    Session,
    change_reader::ChangeReader,
    discovery::{self, Candidate, Discovery},
    ledger::{self, Ledger, Stretch},
    load::{self, Pin},
    outbox::Outbox,
    settings::ChangeSettings,
};
use crate::{pattern::Listing, read::Next};

/// What capture shares with the source's other calls.
pub struct Progress {
    ledger: Mutex<Ledger>,
    /// The position that the engine waits for.
    wanted: Mutex<Position>,
    request: Notify,
    waiting: Mutex<Option<Problem>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Progress {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            wanted: Mutex::new(ledger.end()),
            ledger: Mutex::new(ledger),
            request: Notify::new(),
            waiting: Mutex::default(),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// The end of a sweep that has not begun yet.
    pub fn request_sweep(&self) -> Position {
        let ledger = self.ledger();
        let end = ledger::end_of_sweep(ledger.sweep + 1);
        *lock(&self.wanted) = end;
        self.request.notify_one();
        end
    }

    pub async fn sweep_requested(&self) {
        self.request.notified().await;
    }

    pub fn waiting(&self) -> Option<Problem> {
        lock(&self.waiting).clone()
    }
}

pub struct Follower {
    session: Arc<Session>,
    outbox: Outbox,
    discovery: Discovery,
    is_first_sweep: bool,
    has_sent_definitions: bool,
    next_number: u64,
    /// Whether this session has added to the ledger.
    has_written: bool,
    pins: Vec<Option<Pin>>,
    /// A load file that may still be growing: its version, and since when it has had that.
    settling: Option<(u64, Instant)>,
    /// By table, the name and time of the last in order of the files applied to it.
    furthest: HashMap<String, (String, i64)>,
    /// The version of a file whose last record waits, and the notice of that.
    held: Option<(String, u64, Problem)>,
    /// How long this sweep has spent on new records.
    useful: Duration,
}

impl Follower {
    pub(super) fn new(session: Arc<Session>, from: Position, events: Sender<Event>) -> Self {
        Self {
            pins: session.loads.tables.iter().map(|load| Some(load.as_ref()?.pin.clone())).collect(),
            session,
            outbox: Outbox::new(events, from),
            discovery: Discovery::default(),
            is_first_sweep: true,
            has_sent_definitions: false,
            next_number: 0,
            has_written: false,
            settling: None,
            furthest: HashMap::new(),
            held: None,
            useful: Duration::ZERO,
        }
    }

    /// The share of a sweep's time that went into finding out what is new.
    pub fn overhead(&mut self, elapsed: Duration) -> Duration {
        elapsed.saturating_sub(std::mem::take(&mut self.useful))
    }

    /// Sends all that is whole, also when it ends in a fault.
    pub fn sweep(&mut self) -> Result<()> {
        let outcome = self.look(&self.session.clone());
        self.outbox.flush().and(outcome)
    }

    fn look(&mut self, session: &Session) -> Result<()> {
        let sweep = {
            let mut ledger = session.progress.ledger();
            ledger.sweep += 1;
            ledger.sweep
        };
        self.next_number = ledger::first_number(sweep);
        let mut listing = Listing::new(&*session.settings.folder.store);
        let changes = session.settings.changes.as_ref();
        if let Some(changes) = changes.filter(|_| std::mem::take(&mut self.is_first_sweep)) {
            let began = Instant::now();
            self.replay(session, changes, &mut listing)?;
            self.useful += began.elapsed();
        }
        // Listed before the load files, so that no change which is newer than a new one passes it.
        let found = changes.map(|changes| self.discovery.find(session, changes, &mut listing)).transpose()?;
        if self.check_load_files(session, &mut listing)?
            && let Some((changes, found)) = changes.zip(found)
        {
            let held = found
                .candidates
                .iter()
                .find_map(|file| self.follow(session, changes, file).transpose())
                .transpose()?;
            let fault = found.fault.filter(|_| held.is_none());
            *lock(&session.progress.waiting) = held.or(found.waiting);
            fault.map_or(Ok(()), Err)?;
        }
        self.report_end(session, sweep)
    }

    /// Says whether changes may be applied.
    fn check_load_files(&mut self, session: &Session, listing: &mut Listing<'_>) -> Result<bool> {
        let (settings, store) = (&session.settings, &*session.settings.folder.store);
        for ((table, pin), load) in
            settings.catalog.tables.iter().zip(&mut self.pins).zip(&session.loads.tables)
        {
            let Some((pin, load)) = pin.as_mut().zip(load.as_ref()) else { continue };
            let files = load::files(table, listing)?;
            let Some(stray) = pin.stray(store, &files)? else { continue };
            if !settings.reloads_on_new_file && load.due.is_none() {
                return Err(load::late_file(table, stray));
            }
            let version = files.iter().fold(0, |all: u64, file| all.rotate_left(1) ^ file.version());
            let since = self
                .settling
                .filter(|(seen, _)| *seen == version)
                .map_or_else(Instant::now, |(_, since)| since);
            self.settling = Some((version, since));
            let is_settled =
                since.elapsed() >= load::SETTLING || store.is_object_store() || session.is_one_off;
            return if is_settled { Err(load::files_changed(table)) } else { Ok(false) };
        }
        Ok(true)
    }

    fn report_end(&mut self, session: &Session, sweep: u64) -> Result<()> {
        if self.has_sent_definitions
            && self.outbox.notes.is_empty()
            && *lock(&session.progress.wanted) <= self.outbox.reported
        {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_sent_definitions, true) {
            for table in &session.settings.catalog.tables {
                let (layout, stamp) = (&table.layout, Stamp::default());
                self.outbox.push(Change {
                    layout,
                    operation: Operation::Define,
                    before: None,
                    after: None,
                    stamp,
                });
            }
        }
        self.outbox.notes.push(ledger::sweep_note(sweep));
        self.outbox.commit(ledger::end_of_sweep(sweep), None)
    }

    /// Sends again what the ledger holds after the restart position. Each change is a transaction of
    /// its own, so that whatever position a table stands at falls between two.
    fn replay(
        &mut self,
        session: &Session,
        changes: &ChangeSettings,
        listing: &mut Listing<'_>,
    ) -> Result<()> {
        let (from, ledger) = (self.outbox.reported, session.progress.ledger());
        ledger.after(Position::default()).for_each(|(_, stretch)| self.note_furthest(changes, stretch));
        let stretches = ledger.after(from).filter(|(_, stretch)| !stretch.is_forgotten);
        let stretches: Vec<_> = stretches.map(|(number, stretch)| (number, stretch.clone())).collect();
        drop(ledger);
        for (number, stretch) in stretches {
            let file = listing.find(&stretch.path)?.ok_or_else(|| {
                let message =
                    format!("file {} has gone, and a table has yet to get its changes", stretch.path);
                Error::new(Kind::Gap, "file-gone", message, "put it back")
            })?;
            let open =
                || ChangeReader::open(&session.settings, changes, file, stretch.listed_for.as_deref(), true);
            if stretch.version != Some(file.version()) {
                verify(&mut open()?, &stretch)?;
            }
            let mut reader = open()?;
            reader.skip_to(stretch.start.max(if ledger::position(number, 0) <= from {
                from.0 as u64
            } else {
                0
            }))?;
            let is_wanted = |table: usize| {
                session.loads.tables[table]
                    .as_ref()
                    .is_some_and(|load| load.pin.covers < ledger::position(number, stretch.end))
            };
            while reader.records < stretch.end && reader.next(is_wanted)? == Next::Record {
                if is_wanted(reader.table()) {
                    self.outbox.push(reader.change());
                    self.outbox
                        .commit(ledger::position(number, reader.records), Some(stretch.modified / 1000))?;
                }
            }
        }
        Ok(())
    }

    /// Sends the file's new records. Returns a notice if its last one waits, which holds up the rest.
    fn follow(
        &mut self,
        session: &Session,
        changes: &ChangeSettings,
        candidate: &Candidate,
    ) -> Result<Option<Problem>> {
        let Candidate { file, listed_for, is_whole } = candidate;
        if let Some((_, _, notice)) =
            self.held.as_ref().filter(|(path, version, _)| *path == file.path && *version == file.version())
        {
            return Ok(Some(notice.clone()));
        }
        let applied =
            session.progress.ledger().applied(&file.path).map(|(number, stretch)| (number, stretch.clone()));
        let open = || {
            let mut reader =
                ChangeReader::open(&session.settings, changes, file, listed_for.as_deref(), *is_whole)?;
            applied.iter().try_for_each(|(_, stretch)| verify(&mut reader, stretch)).map(|()| reader)
        };
        let is_begun = session.progress.ledger().begun().is_some_and(|begun| begun.path == file.path);
        if !is_begun {
            self.refuse_late(session, changes, file, open)?;
        }
        let mut entry = self.enter(session, candidate, applied.clone())?;
        let mut reader = open()?;
        let began = Instant::now();
        let outcome = self.send_records(session, &mut reader, &mut entry, file);
        self.useful += began.elapsed();
        self.note_furthest(changes, &entry.stretch);
        self.held = (outcome? == Next::Unfinished)
            .then(|| (file.path.clone(), file.version(), discovery::waiting_at(&file.path, reader.place())));
        Ok(self.held.as_ref().map(|(_, _, notice)| notice.clone()))
    }

    /// A new file is entered before it is read, so that it keeps its turn if its first record is bad.
    fn enter(
        &mut self,
        session: &Session,
        candidate: &Candidate,
        applied: Option<(u64, Stretch)>,
    ) -> Result<Entry> {
        if let Some((number, stretch)) = applied {
            return Ok(Entry { number, stretch });
        }
        let (path, listed_for, modified) =
            (candidate.file.path.clone(), candidate.listed_for.clone(), candidate.file.modified);
        let entry = Entry {
            number: self.take_number(),
            stretch: Stretch { path, listed_for, modified, ..Stretch::default() },
        };
        self.commit(session, &entry).map(|()| entry)
    }

    fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    fn send_records(
        &mut self,
        session: &Session,
        reader: &mut ChangeReader<'_>,
        entry: &mut Entry,
        file: &FileInfo,
    ) -> Result<Next> {
        let is_wanted = |table: usize| session.loads.tables[table].is_some();
        let mut last_table = None;
        loop {
            let next = reader.next(is_wanted);
            if !matches!(next, Ok(Next::Record)) {
                let is_done = matches!(next, Ok(Next::End));
                if is_done || last_table.is_some() {
                    entry.stretch.version = is_done.then(|| file.version());
                    self.commit(session, entry)?;
                }
                return next;
            }
            if last_table.is_none() {
                self.reopen(entry, file);
            } else if self.outbox.is_transaction_full() {
                // Only once another record has come, so that a file's last commit says that it is the last.
                self.commit(session, entry)?;
            }
            let table = reader.table();
            if last_table.replace(table) != Some(table)
                && !entry.stretch.tables.contains(session.settings.catalog.tables[table].id())
            {
                entry.stretch.tables.insert(session.settings.catalog.tables[table].id().to_owned());
            }
            if is_wanted(table) {
                self.outbox.push(reader.change());
            }
            (entry.stretch.end, entry.stretch.hash) = (reader.records, reader.hash);
        }
    }

    /// A stretch goes on only if this session has reported nothing after it.
    fn reopen(&mut self, entry: &mut Entry, file: &FileInfo) {
        if !self.has_written || ledger::position(entry.number, entry.stretch.end) != self.outbox.reported {
            entry.number = self.take_number();
            entry.stretch.start = entry.stretch.end;
            entry.stretch.tables.clear();
        }
        // A file that is being mended keeps the time that gave it its turn.
        if entry.stretch.version.take().is_some() {
            entry.stretch.modified = file.modified;
        }
    }

    /// An entry that has no new position, as when its file was only touched, is stored with the next.
    fn commit(&mut self, session: &Session, Entry { number, stretch }: &Entry) -> Result<()> {
        let is_new = session.progress.ledger().set(*number, stretch.clone());
        self.outbox.notes.push(stretch.note(*number)?);
        self.has_written |= is_new;
        if is_new {
            self.outbox.commit(ledger::position(*number, stretch.end), Some(stretch.modified / 1000))
        } else {
            Ok(())
        }
    }

    fn note_furthest(&mut self, changes: &ChangeSettings, stretch: &Stretch) {
        for table in stretch.tables.iter().filter(|_| !stretch.is_forgotten) {
            let is_further = |(path, time): &(String, i64)| {
                discovery::compare(changes.order, (&stretch.path, stretch.modified), (path, *time)).is_gt()
            };
            if self.furthest.get(table).is_none_or(is_further) {
                self.furthest.insert(table.clone(), (stretch.path.clone(), stretch.modified));
            }
        }
    }

    /// Order matters only within a table, so a file that sorts early is read through to see whose it is.
    fn refuse_late<'a>(
        &self,
        session: &Session,
        changes: &ChangeSettings,
        file: &FileInfo,
        open: impl Fn() -> Result<ChangeReader<'a>>,
    ) -> Result<()> {
        let is_later = |(path, time): &&(String, i64)| {
            *path != file.path
                && discovery::compare(changes.order, (path, *time), (&file.path, file.modified)).is_gt()
        };
        if changes.applies_late_files
            || changes.references.is_some()
            || !self.furthest.values().any(|furthest| is_later(&furthest))
        {
            return Ok(());
        }
        let mut reader = open()?;
        while reader.next(|_| false)? == Next::Record {
            let table = session.settings.catalog.tables[reader.table()].id();
            if let Some((later, _)) = self
                .furthest
                .get(table)
                .filter(is_later)
                .filter(|_| session.loads.tables[reader.table()].is_some())
            {
                let message = format!(
                    "file {} is out of order: it belongs before {later}, which has already changed table {table}",
                    file.path
                );
                let remedy = "if its changes may follow that file's, set changes.onLateFile to Apply or move its new records to \
                              a file that sorts last; changes.order chooses between names and times";
                return Err(Error::data("file-out-of-order", message, remedy));
            }
        }
        Ok(())
    }
}

/// A stretch under its number.
struct Entry {
    number: u64,
    stretch: Stretch,
}

/// Moves the reader past the applied records, which must be as they were.
fn verify(reader: &mut ChangeReader<'_>, applied: &Stretch) -> Result<()> {
    reader.skip_to(applied.end)?;
    if (reader.records, reader.hash) == (applied.end, applied.hash) {
        return Ok(());
    }
    let message = format!(
        "file {} has changed within its first {} records, which were applied",
        applied.path, applied.end
    );
    Err(Error::data(
        "file-changed",
        message,
        "restore those records or remove the file, and put corrections in a new file",
    ))
}
