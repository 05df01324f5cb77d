//! The task's replication slot, and the proof that the log still continues from the checkpoint.

use std::fmt::Display;

use serde::Deserialize;
use tailrace_model::{Error, Kind, Note, Notes, Result};

use super::lsn::Lsn;
use crate::{
    sql,
    wire::{APPLICATION, Connection, malformed},
};

const SYSTEM_NOTE: &str = "postgres/system";
const TIMELINE_NOTE: &str = "postgres/timeline";

pub fn gap(cause: impl Display) -> Error {
    let remedy =
        "add an entry with a new id and tables: [\"*\"] to spec.reloads, which loads every table again";
    Error::new(Kind::Gap, "log-gap", cause.to_string(), remedy)
}

pub struct Slot {
    pub name: String,
    pub is_ours: bool,
}

#[derive(Deserialize)]
struct Status {
    /// A pgoutput slot of this database.
    is_suitable: bool,
    is_lost: bool,
    confirmed: Option<Lsn>,
    /// The application that is reading it.
    reader: Option<String>,
}

impl Slot {
    async fn status(&self, connection: &mut Connection) -> Result<Option<Status>> {
        let sql =
            "SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false) AS is_suitable,
                coalesce(wal_status = 'lost', false) AS is_lost, confirmed_flush_lsn AS confirmed,
                (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid) AS reader
            FROM pg_replication_slots WHERE slot_name = $1";
        Ok(connection.query(sql, &[&self.name]).await?.pop())
    }

    /// Ends an older worker's session on the slot, but never another program's.
    async fn seize(&self, connection: &mut Connection) -> Result<Option<Status>> {
        let Some(status) = self.status(connection).await? else { return Ok(None) };
        let name = &self.name;
        match &status.reader {
            _ if !status.is_suitable => Err(self.unsuitable()),
            None => Ok(Some(status)),
            Some(reader) if reader == APPLICATION => {
                let sql = "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE slot_name = $1";
                connection.values::<Option<bool>>(sql, &[name]).await?;
                self.status(connection).await
            }
            Some(reader) => {
                let message =
                    format!("the replication slot {name} is being read by the application {reader:?}");
                Err(Error::setup("slot-in-use", message, "stop that reader; a slot serves one task"))
            }
        }
    }

    /// For a slot that the user named.
    pub async fn fault(&self, connection: &mut Connection) -> Result<Option<Error>> {
        let is_usable =
            self.status(connection).await?.is_some_and(|status| status.is_suitable && !status.is_lost);
        Ok((!is_usable).then(|| self.unsuitable()))
    }

    fn unsuitable(&self) -> Error {
        Error::setup(
            "no-slot",
            format!("this database has no usable pgoutput replication slot named {}", self.name),
            format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", sql::literal(&self.name)),
        )
    }

    /// Where a slot that the user named starts.
    pub async fn confirmed(&self, connection: &mut Connection) -> Result<Lsn> {
        let status = self.seize(connection).await?.filter(|status| !status.is_lost);
        status.and_then(|status| status.confirmed).ok_or_else(|| self.unsuitable())
    }

    pub async fn ensure_reaches(&self, connection: &mut Connection, resume: Lsn) -> Result<()> {
        let cause = match self.seize(connection).await? {
            None => "no longer exists".into(),
            Some(Status { is_lost: true, .. }) => "has been invalidated, and its log removed".into(),
            Some(Status { confirmed: Some(confirmed), .. }) if confirmed > resume => {
                format!("starts at {confirmed}")
            }
            Some(_) => return Ok(()),
        };
        Err(gap(format!("the changes after {resume} are gone: the replication slot {} {cause}", self.name)))
    }

    /// Returns a position after which every transaction began with the publication in place.
    pub async fn start_afresh(
        &self,
        connection: &mut Connection,
        replication: &mut Connection,
    ) -> Result<Lsn> {
        if !self.is_ours {
            self.confirmed(connection).await?;
            return Ok(create_temporary(replication, "nothing").await?.0);
        }
        self.release(connection).await?;
        let failover = if replication.version >= 170_000 { ", FAILOVER true" } else { "" };
        let slot = format!("{} LOGICAL pgoutput (SNAPSHOT 'nothing'{failover})", sql::identifier(&self.name));
        Ok(create(replication, &slot).await?.0)
    }

    pub fn release_statement(&self) -> Option<String> {
        self.is_ours.then(|| format!("SELECT pg_drop_replication_slot({})", sql::literal(&self.name)))
    }

    pub async fn release(&self, connection: &mut Connection) -> Result<()> {
        if let Some(statement) = self.release_statement()
            && self.seize(connection).await?.is_some()
        {
            connection.execute(&statement).await?;
        }
        Ok(())
    }
}

/// A slot that goes with its connection. Returns its position, and its snapshot if that is `export`.
pub async fn create_temporary(replication: &mut Connection, snapshot: &str) -> Result<(Lsn, String)> {
    let process = replication.execute("SELECT pg_backend_pid()").await?.concat();
    create(replication, &format!("tailrace_cut_{process} TEMPORARY LOGICAL pgoutput (SNAPSHOT '{snapshot}')"))
        .await
}

async fn create(replication: &mut Connection, slot: &str) -> Result<(Lsn, String)> {
    // This waits for open transactions, and should give up if we go. Not every platform can tell.
    drop(replication.execute("SET client_connection_check_interval = '1s'").await);
    match &replication.execute(&format!("CREATE_REPLICATION_SLOT {slot}")).await?[..] {
        [_name, position, snapshot, ..] => Ok((Lsn::parse(position)?, snapshot.clone())),
        _ => Err(malformed("slot")),
    }
}

/// Which log the server writes.
pub struct History {
    system: String,
    timeline: String,
    end: Lsn,
}

impl History {
    pub async fn read(replication: &mut Connection) -> Result<Self> {
        match &replication.execute("IDENTIFY_SYSTEM").await?[..] {
            [system, timeline, end, ..] => {
                Ok(Self { system: system.clone(), timeline: timeline.clone(), end: Lsn::parse(end)? })
            }
            _ => Err(malformed("identity")),
        }
    }

    /// The notes that differ from the stored ones.
    pub fn notes(self, stored: &Notes) -> Vec<Note> {
        [(SYSTEM_NOTE, self.system), (TIMELINE_NOTE, self.timeline)]
            .into_iter()
            .filter(|(key, value)| stored.get(*key) != Some(value))
            .map(|(key, value)| (key.into(), Some(value)))
            .collect()
    }

    pub async fn ensure_continues(
        &self,
        replication: &mut Connection,
        stored: &Notes,
        resume: Lsn,
    ) -> Result<()> {
        if stored.get(SYSTEM_NOTE).is_some_and(|system| *system != self.system) {
            return Err(gap(format!(
                "the source is another server than the one that wrote the checkpoint {resume}"
            )));
        }
        let end = match stored.get(TIMELINE_NOTE).filter(|timeline| **timeline != self.timeline) {
            Some(timeline) => self.end_of(replication, timeline).await?,
            None => self.end,
        };
        if resume > end {
            return Err(gap(format!(
                "the source's history forked at {end}, before the checkpoint {resume}: after a failover or a \
                 restore, the target may have changes that the source has lost"
            )));
        }
        Ok(())
    }

    /// Where the server's history left that timeline, or zero if it was never on it.
    async fn end_of(&self, replication: &mut Connection, timeline: &str) -> Result<Lsn> {
        if self.timeline == "1" {
            return Ok(Lsn(0));
        }
        let history = replication.execute(&format!("TIMELINE_HISTORY {}", self.timeline)).await?.pop();
        let history = history.unwrap_or_default();
        let mut switches = history.lines().map(|line| line.split('\t'));
        let end = switches.find_map(|mut fields| (fields.next() == Some(timeline)).then(|| fields.next())?);
        end.map_or(Ok(Lsn(0)), Lsn::parse)
    }
}
