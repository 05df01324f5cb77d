//! The backups of one database, in the order of their LSNs.

use std::{collections::BTreeSet, ops::Range};

use tailrace_model::{Error, Kind, Problem, Result};
use tailrace_sqlserver_log::{
    Lsn, UNFINISHED,
    files::{Backup, BackupKind, Contents, Header},
};

pub struct Shelf {
    pub database: String,
    /// The recovery fork of its newest backup. Backups of any other are passed over.
    pub history: [u8; 16],
    /// Both by their last LSN.
    pub fulls: Vec<Backup>,
    pub logs: Vec<Backup>,
    /// Files that are or may be this database's, and cannot be read.
    pub troubles: Vec<(Error, Option<Header>)>,
    /// The file and end of the newest backup of any kind.
    newest: Option<(String, Lsn)>,
    /// A backup of another recovery fork.
    pub passed_over: Option<String>,
}

impl Shelf {
    /// `None` if the files hold no whole backup of the database. `setting` is where the user names it.
    pub fn new<'a>(
        files: impl Iterator<Item = &'a Contents> + Clone,
        wanted: Option<&str>,
        setting: &str,
    ) -> Result<Option<Self>> {
        let (mut backups, mut troubles) = (Vec::new(), Vec::new());
        troubles.extend(files.clone().filter_map(|file| file.trouble.clone()));
        for outcome in Backup::assemble(files.flat_map(|file| &file.stripes)) {
            match outcome {
                Ok(backup) => backups.push(backup),
                Err((error, header)) => troubles.push((error, Some(header))),
            }
        }
        let names: BTreeSet<_> = backups.iter().map(|backup| backup.header.database.clone()).collect();
        let Some(database) = choose(&names, wanted, setting)? else {
            return troubles.into_iter().next().map_or(Ok(None), |(error, _)| Err(error));
        };
        backups.retain(|backup| backup.header.database == database);
        backups.sort_by_key(|backup| (backup.header.last, backup.header.first));
        let newest = backups.iter().max_by_key(|backup| backup.header.finished);
        let history = newest.map(|backup| backup.header.history).unwrap_or_default();
        let passed_over = backups.extract_if(.., |backup| backup.header.history != history).last().map(|backup| {
            format!("{} and its like are passed over: they are from before {database} was last created or restored, or from another server", backup.name)
        });
        let newest = backups.last().map(|backup| (backup.name.clone(), backup.header.last));
        backups.retain(|backup| backup.header.kind != BackupKind::Other);
        let is_ours = |header: &Header| {
            header.database == database && header.history == history && header.kind != BackupKind::Other
        };
        troubles.retain(|(_, header)| header.as_ref().is_none_or(is_ours));
        let (fulls, logs) = backups.into_iter().partition(|backup| backup.header.kind == BackupKind::Full);
        Ok(Some(Self { database, history, fulls, logs, troubles, newest, passed_over }))
    }

    pub fn summary(&self) -> String {
        format!("{} full and {} log backups of database {}", self.fulls.len(), self.logs.len(), self.database)
    }

    pub fn newest_full(&self) -> Result<&Backup> {
        let is_full =
            |header: &Option<Header>| header.as_ref().is_some_and(|header| header.kind == BackupKind::Full);
        self.fulls.last().ok_or_else(|| match self.troubles.iter().find(|(_, header)| is_full(header)) {
            Some((error, _)) => error.clone(),
            None => Error::setup(
                "no-full-backup",
                format!("there is no full backup of database {} since it was last created or restored", self.database),
                "put one beside the log backups: BACKUP DATABASE ... WITH COPY_ONLY disturbs no other backups",
            ),
        })
    }

    /// The end of the newest log backup.
    pub fn end(&self) -> Lsn {
        self.logs.last().map(|log| log.header.last).unwrap_or_default()
    }

    pub fn covering(&self, lsn: Lsn) -> Option<&Backup> {
        self.logs_after(lsn).iter().find(|log| log.header.first <= lsn)
    }

    fn logs_after(&self, lsn: Lsn) -> &[Backup] {
        &self.logs[self.logs.partition_point(|log| log.header.last <= lsn)..]
    }

    /// The log backup that goes on from here, or `None` if it has yet to arrive.
    pub fn next(&self, lsn: Lsn) -> Result<Option<&Backup>> {
        if let Some(log) = self.covering(lsn) {
            return Ok(Some(log));
        }
        let resumes = self.logs_after(lsn).iter().map(|log| log.header.first).min();
        let is_next = |header: &Header| {
            header.kind == BackupKind::Log
                && header.first <= lsn
                && (header.last > lsn || header.first == lsn)
        };
        let blocked = self.troubles.iter().find(|(_, header)| header.as_ref().is_some_and(is_next));
        match (resumes, blocked) {
            (None, Some((error, _))) if error.problem.code != UNFINISHED => Err(error.clone()),
            (None, _) => Ok(None),
            (Some(resumes), _) => Err(self.hole(lsn, resumes, blocked)),
        }
    }

    /// The first LSN of these that no log backup covers.
    pub fn first_missing(&self, lsns: Range<Lsn>) -> Option<Lsn> {
        let ends =
            std::iter::successors(Some(lsns.start), |lsn| self.covering(*lsn).map(|log| log.header.last));
        ends.last().filter(|end| *end < lsns.end)
    }

    /// A file that cannot be read, and may hold changes after the newest log backup.
    pub fn unread(&self) -> Option<&Error> {
        let is_later = |header: &Header| {
            header.kind == BackupKind::Log && (header.first >= self.end() || header.last > self.end())
        };
        self.troubles.iter().find(|(_, header)| header.as_ref().is_none_or(is_later)).map(|(error, _)| error)
    }

    /// A full or differential backup shows that the database has gone on, though no log backup does.
    pub fn awaited(&self, lsn: Lsn) -> Option<Problem> {
        let (name, end) = self.newest.as_ref().filter(|(_, end)| *end > lsn.max(self.end()))?;
        let message = format!("{name} ends at {end}, but the log backups only reach {lsn}");
        let remedy = "none, if a log backup is due; else see that the database is in the full recovery model, and that its log backups come here";
        Some(*Error::setup("log-backup-awaited", message, remedy).problem)
    }

    fn hole(&self, from: Lsn, to: Lsn, blocked: Option<&(Error, Option<Header>)>) -> Error {
        let suspect = blocked.or(self.troubles.iter().find(|(_, header)| header.is_none()));
        let cause = suspect.map(|(error, _)| format!("; {}", error.problem.message)).unwrap_or_default();
        Error::new(
            Kind::Gap,
            "log-chain-broken",
            format!("no log backup of database {} covers the LSNs from {from} to {to}{cause}", self.database),
            "put the missing backup there, or else take a full backup",
        )
    }

    /// What is being waited for, or could not be read.
    pub fn warnings(&self) -> impl Iterator<Item = Problem> {
        let is_past = |header: &Header| match header.kind {
            BackupKind::Log => self.covering(header.first).is_some(),
            _ => self.fulls.last().is_some_and(|full| full.header.first >= header.first),
        };
        let current = self.troubles.iter().filter(move |(_, header)| !header.as_ref().is_some_and(is_past));
        current.map(|(error, _)| Problem::clone(&error.problem))
    }
}

/// Names are compared as SQL Server usually does, unless that is ambiguous.
fn choose(names: &BTreeSet<String>, wanted: Option<&str>, setting: &str) -> Result<Option<String>> {
    let is_wanted = |name: &&String| wanted.is_none_or(|wanted| wanted.to_lowercase() == name.to_lowercase());
    let matching: Vec<_> = wanted
        .and_then(|wanted| names.get(wanted))
        .map_or_else(|| names.iter().filter(is_wanted).collect(), |name| vec![name]);
    let listed = || names.iter().take(20).cloned().collect::<Vec<_>>().join(", ");
    let message = match (&matching[..], wanted) {
        _ if names.is_empty() => return Ok(None),
        ([name], _) => return Ok(Some((*name).clone())),
        ([], Some(wanted)) => format!("no backup is of a database {wanted}, only of {}", listed()),
        _ => format!("the backups are of several databases: {}", listed()),
    };
    Err(Error::setup("which-database", message, format!("name one of them in {setting}")))
}
