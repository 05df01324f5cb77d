//! The source that the engine sees.

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::tz::{Offset, TimeZone};
use tailrace_crds::SqlServerBackups;
use tailrace_location::Store;
use tailrace_model::{
    Capture, Environment, Error, Event, Findings, Health, Kind, Layout, Notes, Position, Preparation,
    Prepared, Problem, Result, Snapshot, Source, Table, TableId, TableName, TaskKey, queue::Sender,
};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::Describer,
    changes::Outbox,
    encryption::{MasterKeys, plaintext_warning},
    values::keeps_rows,
};
use tokio::task::spawn_blocking;

use crate::{
    follow::Follower,
    library::{Library, Shared},
    shelf::Shelf,
    snapshot::BackupSnapshot,
    start_from,
};

/// The recovery fork that the stored positions belong to.
const HISTORY_NOTE: &str = "history";
/// For a table that was created after its full backup: the LSN of the shape that it was loaded with.
const BORN_NOTE: &str = "born/";

#[derive(Clone)]
pub struct BackupSource {
    store: Arc<dyn Store>,
    library: Shared,
    describer: Describer,
    zone: Option<TimeZone>,
    poll_interval: Duration,
    session: Arc<OnceLock<Session>>,
    /// About files, as of the last look.
    warnings: Arc<Mutex<Vec<Problem>>>,
}

/// What `prepare` has settled.
struct Session {
    history: [u8; 16],
    /// Each with the point before which its changes of definition are already in the target.
    tables: HashMap<TableId, Lsn>,
    zone: TimeZone,
    start: Lsn,
    is_one_off: bool,
    snapshot: Option<BackupSnapshot>,
    decrypted: Vec<Problem>,
}

pub fn object_of(table: &TableId) -> Option<u32> {
    table.0.parse().ok()
}

impl BackupSource {
    pub fn new(settings: &SqlServerBackups, environment: &dyn Environment) -> Result<Self> {
        let store = tailrace_location::open(&settings.location, environment)?;
        let keys =
            settings.always_encrypted.as_ref().map(|keys| MasterKeys::from_settings(keys, environment));
        let zone = settings.time_zone.as_deref().map(|name| {
            let message = format!("spec.sqlServerBackups.timeZone is {name:?}, which is not a known zone");
            TimeZone::get(name)
                .map_err(|_| Error::setup("bad-setting", message, "name it as in Europe/Berlin"))
        });
        let usual = Duration::from_secs(if store.is_object_store() { 10 } else { 1 });
        Ok(Self {
            library: Shared::of(&store, settings.database.as_ref()),
            describer: Describer {
                master_keys: keys.transpose()?.map(Arc::new),
                omits_computed: settings.omit_computed_columns,
            },
            zone: zone.transpose()?,
            poll_interval: settings.poll_interval.as_ref().map_or(usual, |interval| interval.duration()),
            session: Arc::default(),
            warnings: Arc::default(),
            store,
        })
    }

    pub async fn with_library<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (library, store) = (self.library.clone(), self.store.clone());
        spawn_blocking(move || job(&mut library.lock(&store))).await?
    }

    fn session(&self) -> Result<&Session> {
        self.session.get().ok_or_else(|| Error::internal("the backups were not prepared"))
    }

    fn decrypted(&self, library: &mut Library, tables: impl Iterator<Item = u32>) -> Result<Vec<Problem>> {
        let catalog = &library.present(false)?.catalog;
        let shapes = tables
            .filter(|_| self.describer.master_keys.is_some())
            .filter_map(|object| self.describer.shape(catalog, object));
        let decrypted = shapes.filter(|shape| shape.column_keys.is_some() && shape.layout.fault.is_none());
        Ok(decrypted.map(|shape| plaintext_warning(&shape.table().name)).collect())
    }

    fn settle(&self, library: &mut Library, preparation: &Preparation<'_>) -> Result<(Session, Prepared)> {
        let Preparation { tables, loading, notes, resume, start_from, is_one_off, .. } = *preparation;
        let (shelf, mut notes) = (library.shelf()?, notes.clone());
        let history = hex::encode(shelf.history);
        if resume.is_some() && notes.get(HISTORY_NOTE).is_some_and(|stored| *stored != history) {
            return Err(forked(&shelf));
        }
        notes.insert(HISTORY_NOTE.into(), history);
        let full = shelf.newest_full();
        let offset = Offset::from_seconds(60 * full.as_ref().map_or(0, |full| full.header.offset_minutes));
        let zone = self.zone.clone().unwrap_or(TimeZone::fixed(offset.unwrap_or(Offset::UTC)));
        let start = match (resume, start_from) {
            (Some(resume), _) => resume.into(),
            (None, Some(wanted)) => start_from::find(library, wanted, &zone)?,
            (None, None) => full.clone()?.header.last,
        };
        // A gap is to be known before anything is stored.
        library.point_before(start)?;
        if let Ok(full) = &full
            && !loading.is_empty()
            && preparation.notes.contains_key(HISTORY_NOTE)
            && let Some(missing) =
                shelf.first_missing(full.header.last..resume.map_or(shelf.end(), Lsn::from))
        {
            let message = format!(
                "a table that is loaded from {} could not catch up: no log backup covers the LSN {missing}",
                full.name
            );
            return Err(Error::setup(
                "full-backup-too-old",
                message,
                "take a full backup, or put the missing log backups back",
            ));
        }
        shelf.passed_over.iter().for_each(|message| tracing::warn!("{message}"));
        let snapshot = (!loading.is_empty())
            .then(|| BackupSnapshot::new(library.base(full?)?, &shelf, &self.describer, loading));
        let snapshot = snapshot.transpose()?;
        let tables_since = note_births(&mut notes, tables, loading, snapshot.as_ref());
        let decrypted = self.decrypted(library, tables.iter().filter_map(|table| object_of(&table.id)))?;
        decrypted
            .iter()
            .cloned()
            .chain(shelf.warnings())
            .chain(shelf.awaited(start))
            .for_each(|problem| tracing::warn!("{problem}"));
        let removed = preparation
            .notes
            .keys()
            .filter(|key| !notes.contains_key(*key))
            .map(|key| (key.clone(), None))
            .collect::<Vec<_>>();
        let changed = notes.into_iter().filter(|(key, value)| preparation.notes.get(key) != Some(value));
        let notes = changed.map(|(key, value)| (key, Some(value))).chain(removed).collect();
        let session = Session {
            history: shelf.history,
            tables: tables_since,
            zone,
            start,
            is_one_off,
            snapshot,
            decrypted,
        };
        Ok((session, Prepared { start: start.into(), notes, reloads: Vec::new() }))
    }

    /// Sends what the files hold beyond the follower.
    fn catch_up(
        &self,
        follower: &mut Follower,
        outbox: &mut Outbox,
        stored: Lsn,
        events: &Sender<Event>,
    ) -> Result<()> {
        let shelf = self.library.lock(&self.store).look()?;
        if shelf.history != self.session()?.history {
            return Err(forked(&shelf));
        }
        *self.warnings.lock().unwrap_or_else(PoisonError::into_inner) =
            shelf.warnings().chain(shelf.awaited(follower.lsn.max(self.session()?.start))).collect();
        let pass_on = |outbox: &mut Outbox| outbox.ready().try_for_each(|event| events.blocking_send(event));
        loop {
            let stepped = follower.step(&shelf, outbox, pass_on);
            let has_more = stepped == Ok(true) && shelf.covering(follower.lsn).is_some();
            outbox.flush((stepped == Ok(true)).then_some(follower.lsn), has_more);
            pass_on(outbox)?;
            if !stepped? {
                return shelf
                    .unread()
                    .filter(|_| self.session().is_ok_and(|session| session.is_one_off))
                    .cloned()
                    .map_or(Ok(()), Err);
            }
            let mut library = self.library.lock(&self.store);
            follower.point().into_iter().for_each(|point| library.remember(point));
            library.forget_before(stored);
        }
    }
}

fn note_births(
    notes: &mut Notes,
    tables: &[Table],
    loading: &[TableId],
    snapshot: Option<&BackupSnapshot>,
) -> HashMap<TableId, Lsn> {
    let key = |id: &TableId| format!("{BORN_NOTE}{}", id.0);
    for id in loading {
        notes.remove(&key(id));
        notes.extend(snapshot.and_then(|snapshot| snapshot.born(id)).map(|lsn| (key(id), lsn.to_string())));
    }
    let since = |id| notes.get(&key(id)).and_then(|lsn| lsn.parse().ok()).unwrap_or_default();
    tables.iter().map(|table| (table.id.clone(), since(&table.id))).collect()
}

fn forked(shelf: &Shelf) -> Error {
    let message = format!(
        "the newest backup is of a database {} that was created or restored since the task began",
        shelf.database
    );
    Error::new(
        Kind::Gap,
        "history-forked",
        message,
        "take that backup away if it is of another server's database",
    )
}

#[async_trait]
impl Source for BackupSource {
    async fn check(&self) -> Result<Findings> {
        let source = self.clone();
        let inspect = move |library: &mut Library| {
            let (shelf, present) = (library.look()?, library.present(true)?);
            let decrypted =
                source.decrypted(library, present.catalog.tables().into_iter().map(|(object, _)| object))?;
            // A task can load, and apply all before it, so a hole is no fault yet.
            let hole = shelf.next(present.lsn()).err().map(|error| *error.problem);
            Ok(hole.into_iter().chain(shelf.warnings()).chain(decrypted).collect())
        };
        Ok(match self.with_library(inspect).await {
            Ok(warnings) => Findings { warnings, ..Findings::default() },
            Err(error) if error.kind == Kind::Transient => return Err(error),
            Err(error) => Findings { faults: vec![*error.problem], ..Findings::default() },
        })
    }

    async fn list(&self) -> Result<Vec<(TableId, TableName)>> {
        let tables = self.with_library(|library| {
            library.look().and_then(|_| Ok(library.present(false)?.catalog.tables()))
        });
        Ok(tables.await?.into_iter().map(|(object, name)| (TableId(object.to_string()), name)).collect())
    }

    async fn describe(&self, tables: &[TableId]) -> Result<Vec<Result<Arc<Layout>>>> {
        let (describer, tables) = (self.describer.clone(), tables.to_vec());
        self.with_library(move |library| {
            let present = library.present(true)?;
            let describe = |id: &TableId| {
                let layout = object_of(id)
                    .and_then(|object| describer.shape(&present.catalog, object))
                    .map(|shape| shape.layout);
                let layout = layout
                    .ok_or_else(|| Error::setup("table-dropped", "a table has been dropped", "none"))?;
                layout.fault.clone().map_or(Ok(layout), |problem| {
                    Err(Error { kind: Kind::Setup, problem: Box::new(problem) })
                })
            };
            Ok(tables.iter().map(describe).collect())
        })
        .await
    }

    async fn prepare(&self, preparation: Preparation<'_>) -> Result<Prepared> {
        let (session, prepared) =
            tokio::task::block_in_place(|| self.settle(&mut self.library.lock(&self.store), &preparation))?;
        self.session
            .set(session)
            .map(|()| prepared)
            .map_err(|_| Error::internal("the backups were prepared twice"))
    }

    /// Past a hole or an unreadable file too, so that a run is never caught up short of it.
    async fn now(&self) -> Result<Position> {
        let Session { start, is_one_off, .. } = *self.session()?;
        let (shelf, listed) =
            self.with_library(|library| Ok((library.shelf()?, library.present(false)?.lsn()))).await?;
        // A table that a full backup no longer has may have changes in a log backup that is yet to come.
        let end = shelf.end().max(if is_one_off { start } else { listed.max(start) });
        Ok(if is_one_off && shelf.unread().is_some() { end.end() } else { end }.into())
    }

    async fn snapshot(&self, _: &[TableId]) -> Result<Arc<dyn Snapshot>> {
        let snapshot =
            self.session()?.snapshot.clone().ok_or_else(|| Error::internal("no load was prepared"))?;
        let newest = self.with_library(|library| Ok(library.shelf()?.newest_full()?.clone())).await?;
        match newest.is_same_copy(&snapshot.base().backup) {
            true => Ok(Arc::new(snapshot)),
            false => Err(Error::new(
                Kind::Transient,
                "new-full-backup",
                format!("{} has arrived", newest.name),
                "none; the load uses it",
            )),
        }
    }

    async fn capture(&self, Capture { from, mut stored, events }: Capture) -> Result<()> {
        let (session, from, latest) = (self.session()?, Lsn::from(from), stored.clone());
        let follow = async {
            let start = self.with_library(move |library| library.point_before(from)).await?;
            let mut outbox = Outbox::new(from, session.tables.clone(), session.zone.clone());
            let mut follower = Follower::new(start, self.describer.clone());
            loop {
                let (source, events, stored) = (self.clone(), events.clone(), Lsn::from(*latest.borrow()));
                let read = move || {
                    source.catch_up(&mut follower, &mut outbox, stored, &events).map(|()| (follower, outbox))
                };
                (follower, outbox) = spawn_blocking(read).await??;
                tokio::time::sleep(self.poll_interval).await;
            }
        };
        tokio::select! {
            fault = follow => fault,
            () = async { while stored.changed().await.is_ok() {} } => Ok(()),
        }
    }

    fn lets_changes_wait(&self) -> bool {
        true
    }

    fn vouch(&self, old: &Table, new: &Table) -> Result<(), String> {
        keeps_rows(old, new)
    }

    async fn health(&self, _: &TaskKey) -> Result<Health> {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone();
        warnings.extend(self.session.get().into_iter().flat_map(|session| session.decrypted.clone()));
        Ok(Health { retained_log_bytes: None, warnings })
    }

    /// A task creates nothing among the backups.
    async fn release(&self, _: &TaskKey) -> Result<()> {
        Ok(())
    }

    fn manual_release(&self, _: &TaskKey) -> Option<String> {
        None
    }

    fn show(&self, position: Position) -> String {
        Lsn::from(position).to_string()
    }
}
