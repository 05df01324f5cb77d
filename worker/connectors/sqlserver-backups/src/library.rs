//! What has been learnt about a location. It outlasts a session, since a full backup is slow to read.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tailrace_location::Store;
use tailrace_model::{Error, Kind, Result};
use tailrace_sqlserver_log::{Lsn, catalog::Describer, files::Backup};

use crate::{
    base::{Base, Point},
    folder::Folder,
    follow::{Follower, blind},
    shelf::Shelf,
};

pub struct Library {
    folder: Folder,
    database: Option<String>,
    /// `None` while the files have to be sorted again.
    shelf: Option<Arc<Shelf>>,
    /// That of the points and the base.
    history: Option<(String, [u8; 16])>,
    /// The ends of the backups that have been read.
    points: BTreeMap<Lsn, Arc<Point>>,
    /// No point follows the last one until the files change.
    is_exhausted: bool,
    /// The full backup that was opened last.
    base: Option<Arc<Base>>,
}

/// The one library of this process for a location and database.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Library>>);

impl Shared {
    pub fn of(store: &Arc<dyn Store>, database: Option<&String>) -> Self {
        static ALL: Mutex<BTreeMap<(String, Option<String>), Shared>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || {
            let (shelf, history, points, base) = Default::default();
            let (folder, database) = (Folder::new(store.clone()), database.cloned());
            Self(Arc::new(Mutex::new(Library {
                folder,
                database,
                shelf,
                history,
                points,
                is_exhausted: false,
                base,
            })))
        };
        all.entry((store.name(), database.cloned())).or_insert_with(new).clone()
    }

    /// Blocks, perhaps for as long as a backup takes to read.
    pub fn lock(&self, store: &Arc<dyn Store>) -> MutexGuard<'_, Library> {
        let library = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        library.folder.use_store(store.clone());
        library
    }
}

impl Library {
    /// Lists the files again.
    pub fn look(&mut self) -> Result<Arc<Shelf>> {
        if self.folder.refresh().inspect_err(|_| self.shelf = None)? {
            self.shelf = None;
        }
        self.shelf()
    }

    /// As of the last look.
    pub fn shelf(&mut self) -> Result<Arc<Shelf>> {
        if let Some(shelf) = &self.shelf {
            return Ok(shelf.clone());
        }
        // Once chosen, a database stays so, whatever other backups arrive.
        let wanted = self.database.as_ref().or(self.history.as_ref().map(|(database, _)| database));
        let shelf =
            Shelf::new(self.folder.contents(), wanted.map(String::as_str), "spec.sqlServerBackups.database")?;
        let shelf = Arc::new(shelf.ok_or_else(|| {
            let message = format!("{} holds no SQL Server backup", self.folder.name());
            Error::setup("no-full-backup", message, "put a full backup there, or correct the location")
        })?);
        let history = Some((shelf.database.clone(), shelf.history));
        if std::mem::replace(&mut self.history, history.clone()) != history {
            (self.points, self.base) = Default::default();
        }
        (self.shelf, self.is_exhausted) = (Some(shelf.clone()), false);
        Ok(shelf)
    }

    pub fn base(&mut self, full: &Backup) -> Result<Arc<Base>> {
        self.base.take_if(|base| !base.backup.is_same_copy(full));
        let base = match self.base.clone() {
            Some(base) => base,
            None => Arc::new(Base::open(full)?),
        };
        self.is_exhausted &= self.points.insert(base.point.lsn(), base.point.clone()).is_some();
        Ok(self.base.insert(base).clone())
    }

    /// The furthest point that the backups lead to. A full backup that is ahead of the log is opened
    /// only if `is_eager`, or if the log cannot get there.
    pub fn present(&mut self, is_eager: bool) -> Result<Arc<Point>> {
        let shelf = self.shelf()?;
        let reached = self.advance(&shelf)?;
        let is_stuck = reached.as_ref().is_none_or(|point| point.lsn() < shelf.end());
        let is_ahead = |full: &Backup| reached.as_ref().is_none_or(|point| point.lsn() < full.header.last);
        match reached.clone() {
            Some(point) if !(is_eager || is_stuck) || !shelf.fulls.last().is_some_and(is_ahead) => Ok(point),
            reached => match (self.base(shelf.newest_full()?), reached) {
                // Only a load needs that backup, and it opens it again.
                (Err(error), Some(point)) if error.kind != Kind::Transient && !is_stuck => {
                    tracing::warn!("{}", error.problem);
                    Ok(point)
                }
                (base, _) => {
                    let point = base?.point.clone();
                    Ok(self.advance(&shelf)?.unwrap_or(point))
                }
            },
        }
    }

    /// Reads the catalog's changes in new log backups. A fault in them is capture's to report.
    fn advance(&mut self, shelf: &Shelf) -> Result<Option<Arc<Point>>> {
        let last = self.points.last_key_value().map(|(_, point)| point.clone());
        if let Some(last) = last.filter(|last| !self.is_exhausted && shelf.covering(last.lsn()).is_some()) {
            let mut follower = Follower::new(last, Describer::default());
            loop {
                match follower.step(shelf, &mut blind(), |_| Ok(())) {
                    Ok(true) => follower.point().into_iter().for_each(|point| self.remember(point)),
                    Err(error) if error.kind == Kind::Transient => return Err(error),
                    Ok(false) | Err(_) => break,
                }
            }
        }
        self.is_exhausted = true;
        Ok(self.points.last_key_value().map(|(_, point)| point.clone()))
    }

    pub fn remember(&mut self, point: Point) {
        self.points.entry(point.lsn()).or_insert_with(|| Arc::new(point));
    }

    /// Forgets the points that reading from `lsn` or later would not need.
    pub fn forget_before(&mut self, lsn: Lsn) {
        if let Some(needed) = self.points.range(..=lsn).next_back().map(|(needed, _)| *needed) {
            self.points = self.points.split_off(&needed);
        }
    }

    /// The nearest point from which reading sees all of every transaction that commits after `lsn`.
    pub fn point_before(&mut self, lsn: Lsn) -> Result<Arc<Point>> {
        let shelf = self.shelf()?;
        let full = shelf.fulls.iter().rfind(|full| full.header.last <= lsn);
        let is_readable = |point: &&Arc<Point>| {
            let has_own = |own: &Backup| shelf.fulls.iter().any(|full| full.is_same_copy(own));
            let has_open_ones = point.milestone.open.is_empty()
                || point
                    .full
                    .as_ref()
                    .map_or(shelf.covering(point.milestone.first_needed()).is_some(), has_own);
            has_open_ones
                && (point.lsn() == lsn
                    || shelf.covering(point.lsn()).is_some()
                    || full.is_none_or(|full| full.header.last <= point.lsn()))
        };
        match (self.points.range(..=lsn).map(|(_, point)| point).rfind(is_readable), full) {
            (Some(point), _) => Ok(point.clone()),
            (None, Some(full)) => Ok(self.base(full)?.point.clone()),
            (None, None) => Err(Error::new(
                Kind::Gap,
                "full-backup-missing",
                format!(
                    "no full backup of database {} ends at or before {lsn}, so the layouts of its tables there are unknown",
                    shelf.database
                ),
                "put such a backup back, with the log backups after it",
            )),
        }
    }
}
