//! A full backup, opened: its pages and its catalog as of its last LSN.

use std::sync::Arc;

use tailrace_model::Result;
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Catalog, Describer, Edits, History},
    changes::{Milestone, Tracker},
    data::{Image, Recovered},
    files::Backup,
};

/// All that is needed to read the log from here on.
pub struct Point {
    pub milestone: Milestone,
    pub catalog: Catalog,
    /// If it is the end of one, which then has the log of its open transactions.
    pub full: Option<Backup>,
}

impl Point {
    pub fn lsn(&self) -> Lsn {
        self.milestone.lsn
    }

    pub fn tracker(&self, describer: Describer) -> Tracker<History> {
        Tracker::new(History::new(self.catalog.clone(), describer), self.milestone.clone())
    }
}

pub struct Base {
    pub backup: Backup,
    pub pages: Recovered,
    pub point: Arc<Point>,
}

impl Base {
    /// Reads the whole backup.
    pub fn open(backup: &Backup) -> Result<Self> {
        let (log, mut edits) = (backup.log(Lsn::default()), Edits::default());
        let pages = Recovered::new(Image::index(backup.pages.clone())?, Some(&log))?;
        let mut catalog = Catalog::read(&pages, backup.header.locale)?;
        edits.add(&log, Lsn::MAX)?;
        edits.take_back_open(&mut catalog);
        let milestone = Milestone { lsn: backup.header.last, open: edits.open_transactions() };
        let point = Arc::new(Point { milestone, catalog, full: Some(backup.clone()) });
        Ok(Self { backup: backup.clone(), pages, point })
    }
}
