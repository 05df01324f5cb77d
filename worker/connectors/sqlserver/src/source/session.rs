//! What `prepare` establishes: that the log is still the task's, and where each table's changes begin.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use tailrace_crds::StartFrom;
use tailrace_model::{Error, Kind, Note, Position, Preparation, Result, Table, TaskKey};

use super::{
    Setup, describe,
    instances::{self, Instance, Instances},
    lsn,
    shape::object_id,
};
use crate::{
    catalog::{self, ObjectId},
    tds::{Connection, Statement},
};

const FORK_NOTE: &str = "recoveryFork";
const METHOD_NOTE: &str = "captureMethod";
const SINCE_NOTE: &str = "since/";

pub struct Session {
    pub task: TaskKey,
    pub start: Position,
    /// The change tables are read, so they must hold all that is needed.
    needs_history: bool,
    pub tables: BTreeMap<ObjectId, Captured>,
    /// The columns of each table that the target has, or gets from a load.
    columns: Mutex<BTreeMap<ObjectId, BTreeSet<u32>>>,
}

pub struct Captured {
    /// As the target has it.
    pub stored: Table,
    pub is_loading: bool,
    /// No change before this matters: the table was first loaded later.
    pub since: Position,
    /// It names the capture instance that the table had then.
    note: String,
}

pub fn gap(cause: String) -> Error {
    let remedy = "add an entry with a new id to spec.reloads, with tables: [\"*\"]";
    Error::new(Kind::Gap, "changes-lost", cause, remedy)
}

impl Session {
    pub fn columns(&self) -> MutexGuard<'_, BTreeMap<ObjectId, BTreeSet<u32>>> {
        self.columns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn open(
        setup: &Setup,
        connection: &mut Connection,
        asked: &Preparation<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        // Azure SQL Database lacks the view, and a restore there makes another database.
        let sql = "SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()";
        let fork = if setup.info.is_azure_database { None } else { connection.one(sql).await?.shown(0)? };
        let is_other_fork = asked.notes.get(FORK_NOTE).is_some_and(|known| Some(known) != fork.as_ref());
        if asked.resume.is_some() && (is_other_fork || asked.reached > setup.mark(connection).await?) {
            return Err(gap(format!(
                "database {} has been restored or has failed over with loss, so its log is not the one that led to {}",
                setup.info.database,
                lsn::show(asked.reached)
            )));
        }
        let method = if setup.log().is_some() { "transactionLog" } else { "changeTables" };
        if asked.resume.is_some() && asked.notes.get(METHOD_NOTE).is_some_and(|known| known != method) {
            return Err(gap(format!("the checkpoint cannot be carried over to capture.{method}")));
        }
        let ids: Vec<_> = asked.tables.iter().map(|table| object_id(&table.id)).collect();
        if setup.settings.enable_cdc && asked.start_from.is_none() {
            enable(setup, connection, asked.task, &ids).await?;
        }
        let (instances, now) = (instances::read(connection).await?, setup.mark(connection).await?);
        let start = match asked.start_from {
            Some(start) => locate(setup, connection, start, now).await?,
            None => asked.resume.unwrap_or(now),
        };
        let mut notes: BTreeMap<_, _> = asked
            .notes
            .keys()
            .filter(|name| name.starts_with(SINCE_NOTE))
            .map(|name| (name.clone(), None))
            .collect();
        notes.extend([(FORK_NOTE.into(), fork), (METHOD_NOTE.into(), Some(method.into()))]);
        let (mut tables, mut columns) = (BTreeMap::new(), BTreeMap::new());
        for (id, table) in ids.into_iter().zip(asked.tables) {
            let (name, is_loading) = (format!("{SINCE_NOTE}{id}"), asked.loading.contains(&table.id));
            let own = instances.get(&id).map_or(&[][..], Vec::as_slice);
            let noted = asked.notes.get(&name).filter(|_| asked.resume.is_some());
            let kept = noted.filter(|note| !is_loading || has_origin(note, own));
            let fresh = if asked.start_from.is_some() { start } else { now };
            let note = kept
                .cloned()
                .unwrap_or_else(|| format!("{} {}", lsn::show(fresh), describe::origin(own.last())));
            let since = note.split(' ').next().map_or(Ok(now), lsn::parse)?;
            notes.insert(name, Some(note.clone()));
            columns.insert(id, table.columns.iter().map(|column| column.id).collect());
            tables.insert(id, Captured { stored: table.clone(), is_loading, since, note });
        }
        notes.retain(|name, value| asked.notes.get(name) != value.as_ref());
        Ok((
            Self {
                task: asked.task.clone(),
                start,
                needs_history: setup.reads_change_tables(),
                tables,
                columns: Mutex::new(columns),
            },
            notes.into_iter().collect(),
        ))
    }

    /// Fails unless the change tables still hold all of this table's commits after `position`.
    pub fn ensure_covered(&self, id: ObjectId, instances: &Instances, position: Position) -> Result<()> {
        let (table, own) = (&self.tables[&id], instances.get(&id).map_or(&[][..], Vec::as_slice));
        let (name, needed) = (&table.stored.name, position.max(table.since));
        match own
            .iter()
            .map(|instance| instance.start)
            .min_by_key(|start| start.unwrap_or(Position(u128::MAX)))
        {
            None => Err(gap(format!("change data capture has been disabled for table {name}"))),
            Some(Some(start)) if self.needs_history && instances::covering(own, needed).is_none() => {
                Err(gap(format!(
                    "the changes of table {name} between {} and {} have been cleaned up, or were never captured",
                    lsn::show(needed),
                    lsn::show(start)
                )))
            }
            // The log shows neither a truncate nor a heap's updates while capture is off.
            Some(_)
                if !self.needs_history
                    && !has_origin(&table.note, own)
                    && instances::covering(own, needed).is_none() =>
            {
                Err(gap(format!("change data capture has been disabled and enabled again for table {name}")))
            }
            Some(_) => Ok(()),
        }
    }
}

/// Whether the instance that the note was made for is still there.
fn has_origin(note: &str, instances: &[Instance]) -> bool {
    instances.iter().any(|instance| note.split(' ').nth(1) == Some(&describe::origin(Some(instance))))
}

async fn enable(setup: &Setup, connection: &mut Connection, task: &TaskKey, ids: &[ObjectId]) -> Result<()> {
    if !instances::is_enabled(connection).await? {
        connection.run(instances::enable_database_statement(&setup.info, &setup.host)).await?;
    }
    instances::remove_own(connection, task, |id| ids.contains(&id)).await?;
    let existing = instances::read(connection).await?;
    let lacking: Vec<_> = ids.iter().copied().filter(|id| !existing.contains_key(id)).collect();
    for table in catalog::read(connection, &lacking).await?.values() {
        instances::create(connection, task, table, &[]).await?;
    }
    Ok(())
}

async fn locate(
    setup: &Setup,
    connection: &mut Connection,
    start: &StartFrom,
    now: Position,
) -> Result<Position> {
    let refuse =
        |cause: &str, remedy: &str| Error::setup("bad-start", format!("changes.startFrom: {cause}"), remedy);
    let Some(time) = &start.time else {
        let position =
            start.position.as_deref().map(lsn::parse).transpose()?.filter(|position| *position <= now);
        return position.ok_or_else(|| {
            refuse("the log has no such position", "give a position that the status has shown")
        });
    };
    if setup.log().is_some() {
        return Err(refuse("a time can be found only in change tables", "give a position"));
    }
    let sql = "SELECT MAX(start_lsn) FROM cdc.lsn_time_mapping
            WHERE TODATETIMEOFFSET(tran_end_time, DATEPART(TZOFFSET, SYSDATETIMEOFFSET())) < CAST(@P1 AS datetimeoffset(7));
        SELECT TOP (1) 1 FROM cdc.lsn_time_mapping
            WHERE TODATETIMEOFFSET(tran_end_time, DATEPART(TZOFFSET, SYSDATETIMEOFFSET())) >= CAST(@P1 AS datetimeoffset(7))";
    match &connection
        .rows(Statement::with(sql, [&*time.0.strftime("%Y-%m-%d %H:%M:%S.%6f").to_string()]))
        .await?[..]
    {
        [before, _] => {
            lsn::binary_in(before, 0).map_err(|_| gap(format!("CDC's history begins after {}", time.0)))
        }
        _ => Err(refuse("change data capture has not reached that time", "wait, or give an earlier time")),
    }
}
