//! Changes from the transaction log and its backups.
//!
//! # Why moving between them loses and repeats nothing
//! One position says which records have been decoded. Whichever place is read next must show that it
//! holds the record at that position, and all that comes before it is passed over.

mod backups;
mod check;
mod lookup;
mod partitions;
mod pump;
mod records;
mod safeguard;
mod sink;
mod storage;

use std::{collections::BTreeMap, sync::Arc};

pub use check::{check, health, is_decodable, refuse};
pub use safeguard::{deregister, deregister_statement};
pub use storage::read as read_storage;
use tailrace_crds::{LogMode, TransactionLog};
use tailrace_location::Store;
use tailrace_model::{Capture, Environment, Note, Position, Preparation, Result, Snapshot};
use tailrace_sqlserver_log::Lsn;
use tokio::sync::watch;

use self::{
    backups::{Backups, Found},
    partitions::Partitions,
    pump::Pump,
    records::{Extent, Online},
    safeguard::Safeguard,
};
use super::{Setup, follower::Follower, lsn, session::gap, snapshot::SqlServerSnapshot};
use crate::tds::Connection;

/// Set for as long as transactions that began before it could be met.
const CHOSEN_START_NOTE: &str = "chosenStart";

#[derive(Clone)]
pub struct LogAccess {
    settings: TransactionLog,
    files: Option<Arc<dyn Store>>,
    lacking: Lacking,
}

/// What becomes of a value that the log lacks.
#[derive(Clone, Copy, PartialEq)]
pub enum Lacking {
    LookedUp,
    Absent,
    /// It stops its table: a replica needs the value, and history must not get a later one.
    Stops,
}

impl LogAccess {
    pub fn new(settings: &TransactionLog, lacking: Lacking, env: &dyn Environment) -> Result<Self> {
        let files = settings.backups.location.as_ref().map(|location| tailrace_location::open(location, env));
        Ok(Self { settings: settings.clone(), files: files.transpose()?, lacking })
    }
}

pub struct LogReader {
    pub start: Position,
    setup: Arc<Setup>,
    access: LogAccess,
    follower: Follower,
    partitions: Partitions,
    safeguard: Safeguard,
    chosen_start: Lsn,
}

impl LogReader {
    pub async fn prepare(
        setup: &Arc<Setup>,
        access: &LogAccess,
        follower: Follower,
        asked: &Preparation<'_>,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let safeguard = Safeguard::start(setup, &access.settings, asked.task).await?;
        let start = match (asked.resume, asked.start_from) {
            // No transaction that is open at a cut has written the tables, so none is seen in part.
            (None, None) => {
                let unloaded =
                    follower.tables.iter().filter(|(id, _)| !follower.session.tables[id].is_loading);
                let shapes: BTreeMap<_, _> =
                    unloaded.map(|(id, table)| (*id, Ok(table.shape.clone()))).collect();
                SqlServerSnapshot::take(setup, shapes, 0).await?.cut()
            }
            _ => follower.session.start,
        };
        let chosen = match asked.resume {
            Some(_) => asked.notes.get(CHOSEN_START_NOTE).cloned(),
            None => asked.start_from.map(|_| lsn::show(start)),
        };
        let chosen_start = chosen.as_deref().map(str::parse).transpose()?.unwrap_or_default();
        notes.push((CHOSEN_START_NOTE.into(), chosen));
        let mut partitions = Partitions::new(asked, setup.keys.clone())?;
        let mut connection = setup.pool.lease().await?;
        partitions.refresh(setup, &mut connection, &follower, start).await?;
        notes.extend(partitions.take_notes());
        // A gap is to show before anything is stored.
        let mut backups = Backups::new(access);
        choose(access.settings.mode, &mut backups, &mut connection, start.into(), false).await?;
        Ok(Self {
            start,
            setup: setup.clone(),
            access: access.clone(),
            follower,
            partitions,
            safeguard,
            chosen_start,
        })
    }

    pub async fn capture(self, capture: Capture) -> Result<()> {
        let Self { setup, access, follower, partitions, mut safeguard, chosen_start, .. } = self;
        let stored = capture.stored.clone();
        let mut pump = Pump::new(&setup, &access, follower, partitions, chosen_start, capture).await?;
        tokio::select! {
            outcome = read(&setup, &access, &mut pump, stored.clone()) => outcome,
            outcome = safeguard.run(stored.clone()) => outcome,
        }?;
        let last = *stored.borrow();
        safeguard.finish(last).await
    }
}

enum Place {
    Online(Extent),
    Backup(backups::BackupSet),
    /// The next log backup will hold it.
    NotYet,
}

/// Where the record at `next` is. `is_truncated` says that the online log has proved to lack it.
async fn choose(
    mode: LogMode,
    backups: &mut Backups,
    connection: &mut Connection,
    next: Lsn,
    is_truncated: bool,
) -> Result<Place> {
    let extent = Extent::read(connection).await?;
    let is_online = !is_truncated && extent.first <= records::anchor(next) && mode != LogMode::BackupOnly;
    let found = match mode {
        LogMode::PrioritizeOnline | LogMode::OnlineOnly if is_online => return Ok(Place::Online(extent)),
        LogMode::OnlineOnly => {
            let start = extent.first;
            return Err(gap(format!(
                "the online log no longer holds {next}, and the mode OnlineOnly reads no backups; it began at {start}"
            )));
        }
        _ => backups.find(connection, next).await?,
    };
    match found {
        Found::Set(set) => Ok(Place::Backup(set)),
        _ if is_online => Ok(Place::Online(extent)),
        Found::Nothing if mode == LogMode::BackupOnly && extent.first <= next => Ok(Place::NotYet),
        Found::Nothing => {
            Err(gap(format!("the log at {next} is neither online nor in a backup that msdb lists")))
        }
        Found::Later(first) => {
            Err(gap(format!("msdb lists no usable backup of the log between {next} and {first}")))
        }
    }
}

/// Until capture is told to stop.
async fn read(
    setup: &Setup,
    access: &LogAccess,
    pump: &mut Pump,
    mut stored: watch::Receiver<Position>,
) -> Result<()> {
    let (mut connection, mut backups, mut is_truncated) =
        (setup.pool.dial().await?, Backups::new(access), false);
    loop {
        let next = pump.next;
        let place = choose(access.settings.mode, &mut backups, &mut connection, next, is_truncated).await?;
        let outcome = match place {
            Place::Backup(set) => {
                pump.refresh().await?;
                backups.read(&mut connection, &set, pump).await?;
                pump.reach(set.last, true).await?;
                is_truncated = false;
                continue;
            }
            Place::Online(extent) if next <= extent.end => {
                Some(records::read_online(&mut connection, extent, pump).await?)
            }
            Place::Online(_) => Some(Online::Read),
            Place::NotYet => None,
        };
        is_truncated = outcome == Some(Online::Truncated);
        match outcome {
            Some(Online::Truncated) => continue,
            // In an idle database only another write moves the end past what is awaited.
            Some(read) if read == Online::Withheld || setup.wanted() > pump.next.into() => {
                setup.mark(&mut connection).await?;
                connection.run("EXEC sys.sp_flush_log").await?;
            }
            _ => {}
        }
        pump.refresh_if_stale().await?;
        if !setup.idle(&mut stored, pump.next.into()).await {
            return Ok(());
        }
    }
}
