//! The control tables: each task's fence and state.

use rusqlite::{Connection, OptionalExtension, params};
use tailrace_model::{Claim, Error, Fence, Note, State};

use crate::{connection::Fallible, schema};

const FORMAT: i64 = 1;

const TABLES: &str = "
    CREATE TABLE tailrace_format (version INTEGER NOT NULL);
    CREATE TABLE tailrace_fence (
        identity TEXT PRIMARY KEY, epoch INTEGER NOT NULL, token TEXT NOT NULL, session INTEGER NOT NULL);
    CREATE TABLE tailrace_state (
        identity TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (identity, key)) WITHOUT ROWID;";

/// Fails if the control tables are in a format that this version does not know.
pub fn exists(connection: &Connection) -> Fallible<bool> {
    if schema::columns(connection, "tailrace_format")?.is_empty() {
        return Ok(false);
    }
    let format: i64 = connection.query_row("SELECT version FROM tailrace_format", [], |row| row.get(0))?;
    if format != FORMAT {
        let message = format!("the control tables have format {format}, and this version reads {FORMAT}");
        return Err(Error::setup("unknown-format", message, "run the version that wrote them").into());
    }
    Ok(true)
}

pub fn state(connection: &Connection, identity: &str) -> Fallible<State> {
    if !exists(connection)? {
        return Ok(State::new());
    }
    let mut select = connection.prepare("SELECT key, value FROM tailrace_state WHERE identity = ?")?;
    Ok(select.query_map([identity], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

pub fn claim(connection: &Connection, fence: &Fence, claim: Claim) -> Fallible<i64> {
    connection.execute_batch("BEGIN IMMEDIATE")?;
    if !exists(connection)? {
        connection.execute_batch(TABLES)?;
        connection.execute("INSERT INTO tailrace_format VALUES (?)", [FORMAT])?;
    }
    let statement = match claim {
        Claim::Take => {
            "INSERT INTO tailrace_fence VALUES (?1, 1, ?2, ?3)
             ON CONFLICT DO UPDATE SET epoch = epoch + 1, token = ?2, session = ?3 RETURNING epoch"
        }
        Claim::Renew => {
            "UPDATE tailrace_fence SET session = ?3 WHERE identity = ?1 AND token = ?2 RETURNING epoch"
        }
    };
    let holder = params![fence.identity, fence.token, fence.session];
    let epoch = connection.query_row(statement, holder, |row| row.get(0)).optional()?;
    let epoch = epoch.ok_or_else(|| Error::fenced(&fence.identity))?;
    connection.execute_batch("COMMIT")?;
    Ok(epoch)
}

/// Stores the notes and commits, if the fence is still ours.
pub fn commit(connection: &Connection, fence: &Fence, notes: &[Note]) -> Fallible {
    let is_ours = connection
        .prepare_cached("SELECT 1 FROM tailrace_fence WHERE identity = ? AND token = ? AND session = ?")?
        .exists(params![fence.identity, fence.token, fence.session])?;
    if !is_ours {
        return Err(Error::fenced(&fence.identity).into());
    }
    let mut set = connection.prepare_cached("INSERT OR REPLACE INTO tailrace_state VALUES (?, ?, ?)")?;
    let mut remove =
        connection.prepare_cached("DELETE FROM tailrace_state WHERE identity = ? AND key = ?")?;
    for (key, value) in notes {
        match value {
            Some(value) => set.execute([&fence.identity, key, value])?,
            None => remove.execute([&fence.identity, key])?,
        };
    }
    Ok(connection.execute_batch("COMMIT")?)
}
