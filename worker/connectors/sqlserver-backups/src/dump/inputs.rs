//! Sorts the files that a dump is given by their content.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tailrace_location::{Disk, Store};
use tailrace_model::{Error, Result};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Catalog, Edits},
    data::{Image, Recovered},
    files::{Backup, FileKind, Medium, Span, read_backup_file, read_log_file},
    log::LogReader,
};

use crate::{base::Base, folder::DEPTH_MAX, shelf::Shelf};

#[derive(Default)]
pub struct Inputs {
    /// The one that gives the catalog.
    full: Option<Backup>,
    /// In order, without those that others cover.
    log_backups: Vec<Backup>,
    log_files: Vec<LogReader>,
    data_files: Vec<Span>,
    /// To be reported once all else is printed.
    pub hole: Option<Error>,
}

/// It is opened for each read, since a folder may have more files than a process may have open.
struct LocalFile {
    path: PathBuf,
    name: String,
    size: u64,
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::setup(
        "unreadable-file",
        format!("{} cannot be read: {error}", path.display()),
        "correct the path or its permissions",
    )
}

impl Medium for LocalFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        File::open(&self.path)
            .and_then(|file| file.read_exact_at(buffer, offset))
            .map_err(|error| unreadable(&self.path, &error))
    }
}

impl Inputs {
    pub fn open(paths: &[PathBuf], database: Option<&str>) -> Result<Self> {
        let (mut inputs, mut backups) = (Self::default(), Vec::new());
        for named in paths {
            let within = named.is_dir().then(|| Disk::new(named.clone()).list("", DEPTH_MAX)).transpose()?;
            for path in within.map_or_else(
                || vec![named.clone()],
                |files| files.iter().map(|file| named.join(&file.path)).collect(),
            ) {
                let size = path.metadata().map_err(|error| unreadable(&path, &error))?.len();
                let (name, is_named) = (path.display().to_string(), path == *named);
                let file = Arc::new(LocalFile { path, name, size });
                match FileKind::of(&*file)? {
                    FileKind::Backup => backups.push(read_backup_file(file)),
                    FileKind::Log => inputs.log_files.push(read_log_file(file)?),
                    FileKind::Data => inputs.data_files.push(Span::whole(file)),
                    FileKind::Other if is_named => {
                        let message = format!(
                            "{} is no SQL Server backup, log file or data file, or is cut off at byte {size}",
                            file.name
                        );
                        return Err(Error::setup(
                            "unsupported-file",
                            message,
                            "give .trn, .bak, .ldf or .mdf files",
                        ));
                    }
                    FileKind::Other => {}
                }
            }
        }
        Shelf::new(backups.iter(), database, "--database")?.map(|shelf| inputs.take(shelf)).transpose()?;
        let remedy = "give the log backups or the .ldf of one database, with a full backup or its .mdf";
        let has_log = inputs.logs().next().is_some();
        match (has_log, inputs.log_files.len()) {
            (false, _) => Err(Error::setup("no-log", "none of the files holds a log", remedy)),
            (_, 2..) => Err(Error::setup("several-logs", "there are several log files", remedy)),
            _ => Ok(inputs),
        }
    }

    fn take(&mut self, shelf: Shelf) -> Result<()> {
        if let Some((error, _)) = shelf.troubles.first() {
            return Err(error.clone());
        }
        shelf.passed_over.iter().for_each(|message| tracing::warn!("{message}"));
        let start = shelf.logs.iter().map(|log| log.header.first).min();
        self.full = shelf
            .fulls
            .iter()
            .rfind(|full| start.is_none_or(|start| full.header.first <= start))
            .or(shelf.fulls.first())
            .cloned();
        let mut lsn = self.full.iter().map(|full| full.header.last).chain(start).min().unwrap_or_default();
        while let Some(log) =
            shelf.covering(lsn).or_else(|| shelf.logs.iter().find(|log| log.header.last > lsn))
        {
            if log.header.first > lsn {
                let message = format!(
                    "no file covers the LSNs from {lsn} to {}: their changes are missing, those of the schema too",
                    log.header.first
                );
                self.hole.get_or_insert(Error::setup(
                    "log-chain-broken",
                    message,
                    "give the missing log backups too",
                ));
            }
            lsn = log.header.last;
            self.log_backups.push(log.clone());
        }
        if let Some(full) = self.full.as_ref().filter(|full| start.is_some() && full.header.first > lsn) {
            tracing::warn!(
                "{} was taken after these logs end, so its tables may have changed since",
                full.name
            );
        }
        if self.log_backups.is_empty() && self.log_files.is_empty() {
            self.log_backups.extend(self.full.clone().or(shelf.logs.first().cloned()));
        }
        Ok(())
    }

    pub fn logs(&self) -> impl Iterator<Item = (LogReader, Option<&Backup>)> {
        let backups = self.log_backups.iter().map(|backup| (backup.log(Lsn::default()), Some(backup)));
        backups.chain(self.log_files.iter().map(|log| (log.clone(), None)))
    }

    /// A catalog from within or after the logs is wound back through them. Without any, only the
    /// tables that the logs create are known.
    pub fn catalog_at_start(&self) -> Result<(Catalog, Option<Base>)> {
        let base = self.full.as_ref().map(Base::open).transpose()?;
        let (mut catalog, end) = match &base {
            Some(base) => (base.point.catalog.clone(), base.point.lsn()),
            None if self.data_files.is_empty() => return Ok((Catalog::default(), None)),
            None => {
                let pages = Recovered::new(Image::index(self.data_files.clone())?, None)?;
                (Catalog::read(&pages, Default::default())?, pages.image.lsn.end())
            }
        };
        let mut edits = Edits::default();
        let earlier = self.logs().filter(|(_, backup)| backup.is_none_or(|backup| backup.header.first < end));
        for (log, _) in earlier {
            // The fault comes again in its place, after the changes before it.
            drop(edits.add(&log, end));
        }
        if base.is_none() {
            edits.take_back_open(&mut catalog);
        }
        edits.take_back_committed(&mut catalog);
        Ok((catalog, base))
    }
}
