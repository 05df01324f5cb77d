//! Load files and change files as a source.
//!
//! # Why each record is applied once
//! Each stretch of a change file gets a number in the ledger, and a position is that number with a
//! count of records. The ledger is committed with the changes, and holds a hash of the values that
//! were applied, so a file is read on only if those are still what it begins with. A table is its
//! load files followed by every change file, so a snapshot needs no moment of its own.

mod binding;
mod change_reader;
mod discovery;
mod follower;
mod ledger;
mod load;
mod outbox;
mod references;
mod settings;

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use async_trait::async_trait;
pub use settings::Settings;
use tailrace_crds::Files;
use tailrace_location::Store;
use tailrace_model::{
    Capture, Error, Findings, Health, Layout, Position, Preparation, Prepared, Result, Snapshot, Source,
    Table, TableId, TableName, TaskKey,
};

use self::{
    follower::{Follower, Progress},
    ledger::Ledger,
    load::{LoadSnapshot, Loads},
};
use crate::{blocking, pattern::Listing};

pub struct FileSource {
    settings: Arc<Settings>,
    session: OnceLock<Arc<Session>>,
}

/// What `prepare` has settled.
struct Session {
    settings: Arc<Settings>,
    loads: Loads,
    is_one_off: bool,
    progress: Progress,
}

impl FileSource {
    pub fn new(files: &Files, store: Arc<dyn Store>) -> Result<Self> {
        if files.tables.is_empty() {
            let remedy = "declare the tables that the files hold; `tailrace infer` prints one to start from";
            return Err(crate::format::bad_setting("tables", "a source needs at least one table", remedy));
        }
        Ok(Self { settings: Arc::new(Settings::new(files, store)?), session: OnceLock::new() })
    }

    fn session(&self) -> Result<&Arc<Session>> {
        self.session.get().ok_or_else(|| Error::internal("the file source was not prepared"))
    }
}

#[async_trait]
impl Source for FileSource {
    async fn check(&self) -> Result<Findings> {
        let settings = self.settings.clone();
        let fault = blocking(move || settings.census()).await.err();
        Ok(Findings {
            faults: fault.map(|error| *error.problem).into_iter().collect(),
            warnings: Vec::new(),
            site: None,
        })
    }

    async fn list(&self) -> Result<Vec<(TableId, TableName)>> {
        let tables = self.settings.catalog.tables.iter().map(|declared| declared.table());
        Ok(tables.map(|table| (table.id.clone(), table.name.clone())).collect())
    }

    async fn describe(&self, tables: &[TableId]) -> Result<Vec<Result<Arc<Layout>>>> {
        let (settings, tables) = (self.settings.clone(), tables.to_vec());
        blocking(move || {
            let mut listing = Listing::new(&*settings.folder.store);
            let describe = |id| {
                let table = settings.catalog.get(id)?;
                Ok(load::require_files(table, &load::files(table, &mut listing)?)
                    .map(|()| table.layout.clone()))
            };
            tables.iter().map(describe).collect()
        })
        .await
    }

    async fn prepare(&self, preparation: Preparation<'_>) -> Result<Prepared> {
        let Preparation { begins_a_load, notes, resume, is_one_off, start_from, .. } = preparation;
        if start_from.is_some() {
            let message = "files have no log to start within, so spec.changes.startFrom cannot be used";
            return Err(Error::setup(
                "wrong-settings",
                message,
                "remove it, and move the change files that are not wanted out of the folder",
            ));
        }
        let (settings, mut ledger) = (self.settings.clone(), Ledger::decode(notes)?);
        let (loads, notes, ledger) = tokio::task::block_in_place(|| {
            // A volume that is not mounted would otherwise look like one whose files were removed.
            settings.folder.store.check()?;
            let mut listing = Listing::new(&*settings.folder.store);
            let (mut loads, mut notes) = Loads::pin(&settings, &mut listing, &ledger, &preparation)?;
            if begins_a_load {
                notes.extend(ledger.forget_removed(&mut listing, resume)?);
            }
            loads.place_cuts(&settings, &ledger);
            notes.push(ledger::format_note());
            Ok::<_, Error>((loads, notes, ledger))
        })?;
        let (start, reloads) = (resume.unwrap_or_else(|| loads.earliest_cut()), loads.reloads.clone());
        let session = Session { settings, loads, is_one_off, progress: Progress::new(ledger) };
        self.session
            .set(Arc::new(session))
            .map_err(|_| Error::internal("the file source was prepared twice"))?;
        Ok(Prepared { start, notes, reloads })
    }

    async fn now(&self) -> Result<Position> {
        Ok(self.session()?.progress.request_sweep())
    }

    async fn snapshot(&self, tables: &[TableId]) -> Result<Arc<dyn Snapshot>> {
        Ok(Arc::new(LoadSnapshot::new(self.session()?.clone(), tables)?))
    }

    async fn capture(&self, Capture { from, mut stored, events }: Capture) -> Result<()> {
        let session = self.session()?;
        let follow = async {
            let mut follower = Follower::new(session.clone(), from, events);
            loop {
                let began = Instant::now();
                follower = blocking(move || follower.sweep().map(|()| follower)).await?;
                // A folder that is slow to list is looked at less often, rather than all the time.
                let rest = session.settings.poll_interval.max(follower.overhead(began.elapsed()) * 4);
                drop(tokio::time::timeout(rest, session.progress.sweep_requested()).await);
            }
        };
        tokio::select! {
            fault = follow => fault,
            () = async { while stored.changed().await.is_ok() {} } => Ok(()),
        }
    }

    /// A cached record would count as applied, so its file could not be mended if the target refused it.
    fn lets_changes_wait(&self) -> bool {
        true
    }

    fn has_true_deletes(&self) -> bool {
        false
    }

    /// Rows that were read under the old declaration stay right only if it has just become laxer.
    fn vouch(&self, old: &Table, new: &Table) -> Result<(), String> {
        new.columns.iter().try_for_each(|column| {
            let was = old.columns.iter().find(|was| was.id == column.id);
            let cause = match was {
                Some(was) if !settings::widens(was.data_type, column.data_type) => "has another type",
                _ if !column.nullable && was.is_none_or(|was| was.nullable) => "may no longer be NULL",
                // Then it may as well be the old one under a new name.
                None if old.columns.iter().any(|was| new.columns.iter().all(|now| now.id != was.id)) => {
                    "takes the place of another"
                }
                _ => return Ok(()),
            };
            Err(format!("its column {} {cause}", column.name))
        })
    }

    async fn health(&self, _: &TaskKey) -> Result<Health> {
        let warnings =
            self.session.get().and_then(|session| session.progress.waiting()).into_iter().collect();
        Ok(Health { retained_log_bytes: None, warnings })
    }

    /// A task creates nothing among the files.
    async fn release(&self, _: &TaskKey) -> Result<()> {
        Ok(())
    }

    fn manual_release(&self, _: &TaskKey) -> Option<String> {
        None
    }

    fn show(&self, position: Position) -> String {
        let shown = self.session.get().and_then(|session| session.progress.ledger().show(position));
        shown.unwrap_or_else(|| "start".to_owned())
    }
}
