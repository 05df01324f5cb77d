//! The fence and the stored state.
//!
//! A transaction ends by reading its fence under a shared lock that lasts until the commit. A claim
//! needs that row exclusively, so it comes wholly before the check or wholly after the commit.

use std::collections::BTreeMap;

use tailrace_model::{Claim, Error, Fence, Kind, Note, Problem, Result, State};

use crate::{
    CONTROL_SCHEMA,
    server::ServerInfo,
    sql::{hash, list, quote},
    tds::{Connection, FENCED, Statement, has_number},
};

/// Keys are hashes, since an index holds only 900 bytes and ignores trailing spaces.
const TABLES: &str = "IF OBJECT_ID(N'tailrace.fence') IS NULL CREATE TABLE tailrace.fence (
        task_hash binary(16) NOT NULL PRIMARY KEY, task nvarchar(max) NOT NULL,
        epoch bigint NOT NULL, token binary(16) NOT NULL, session_number bigint NOT NULL);
    IF OBJECT_ID(N'tailrace.state') IS NULL CREATE TABLE tailrace.state (
        task_hash binary(16) NOT NULL, name_hash binary(16) NOT NULL, name nvarchar(max) NOT NULL,
        value nvarchar(max) NOT NULL, PRIMARY KEY (task_hash, name_hash))";
const NOTES_AT_A_TIME: usize = 250;
const ALREADY_EXISTS: u32 = 2714;

fn program_prefix(identity: &str) -> String {
    format!("tailrace {}", hash(identity))
}

/// Names a writer's session, so that a later claim finds it.
pub fn program_name(fence: &Fence) -> String {
    format!("{} {} {}", program_prefix(&fence.identity), &hash(&fence.token)[..8], fence.session)
}

/// Needs a connection outside any transaction, so that loads at the same time do not wait for each other.
pub async fn ensure_schema(connection: &mut Connection, schema: &str) -> Result<()> {
    if connection.one(Statement::with("SELECT SCHEMA_ID(@P1)", [schema])).await?.flag(0) {
        return Ok(());
    }
    match connection.run(format!("CREATE SCHEMA {}", quote(schema))).await {
        Err(error) if has_number(&error, ALREADY_EXISTS) => Ok(()),
        outcome => outcome,
    }
}

pub async fn undurable(connection: &mut Connection, info: &ServerInfo) -> Result<Option<Problem>> {
    let row = connection.one("SELECT delayed_durability FROM sys.databases WHERE name = DB_NAME()").await?;
    let message = "the database forces delayed durability, so a crash could lose what the source has let go";
    let remedy = info.alter_database("DELAYED_DURABILITY = ALLOWED");
    Ok((row.number(0) == Some(2)).then(|| Problem::new("not-durable", message, remedy)))
}

pub async fn state(connection: &mut Connection, identity: &str) -> Result<State> {
    // The lock makes it one moment's state, whatever the database's isolation.
    let sql = "IF OBJECT_ID(N'tailrace.state') IS NOT NULL
        SELECT name, value FROM tailrace.state WITH (REPEATABLEREAD) WHERE task_hash = ";
    let rows = connection.rows(format!("{sql}0x{}", hash(identity))).await?;
    rows.iter().map(|row| Ok((row.name(0)?, row.name(1)?))).collect()
}

pub async fn claim(
    connection: &mut Connection,
    info: &ServerInfo,
    fence: &Fence,
    claim: Claim,
) -> Result<i64> {
    if let Some(problem) = undurable(connection, info).await? {
        return Err(Error { kind: Kind::Setup, problem: Box::new(problem) });
    }
    ensure_schema(connection, CONTROL_SCHEMA).await?;
    connection.run(TABLES).await?;
    let (task, token, session) = (hash(&fence.identity), hash(&fence.token), fence.session);
    let epoch = format!("SELECT epoch FROM tailrace.fence WHERE task_hash = 0x{task} AND token = 0x{token}");
    // A replaced worker must not end its successor's sessions.
    if claim == Claim::Renew && connection.first(&epoch).await?.is_none() {
        return Err(Error::fenced(&fence.identity));
    }
    end_older_sessions(connection, fence).await?;
    let change = match claim {
        Claim::Take => format!(
            "UPDATE tailrace.fence WITH (HOLDLOCK) SET epoch = epoch + 1, token = 0x{token}, session_number = {session}
                WHERE task_hash = 0x{task};
            IF @@ROWCOUNT = 0 INSERT INTO tailrace.fence (task_hash, task, epoch, token, session_number)
                VALUES (0x{task}, @P1, 1, 0x{token}, {session})"
        ),
        Claim::Renew => format!(
            "UPDATE tailrace.fence SET task = @P1, session_number = {session} WHERE task_hash = 0x{task} AND token = 0x{token}"
        ),
    };
    connection.run("BEGIN TRANSACTION").await?;
    connection.run(Statement::with(change, [&*fence.identity])).await?;
    let claimed = connection.first(format!("{epoch}; COMMIT TRANSACTION")).await?;
    end_older_sessions(connection, fence).await?;
    claimed.ok_or_else(|| Error::fenced(&fence.identity))?.int(0)
}

/// Only frees their locks sooner: the fence holds without it, so a login that may not do it goes on.
async fn end_older_sessions(connection: &mut Connection, fence: &Fence) -> Result<()> {
    let sql =
        "SELECT session_id FROM sys.dm_exec_sessions WHERE database_id = DB_ID() AND program_name LIKE @P1";
    let pattern = format!("{} %", program_prefix(&fence.identity));
    for session in connection.rows(Statement::with(sql, [&*pattern])).await? {
        match connection.run(format!("KILL {}", session.int::<i32>(0)?)).await {
            Err(error) if error.kind == Kind::Transient => return Err(error),
            Err(error) => tracing::debug!(%error, "could not end an older session"),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// The last of the notes, the check and the commit travel together, so that a worker which freezes holds
/// no lock on the state that its successor reads before it claims.
pub async fn commit(connection: &mut Connection, fence: &Fence, notes: &[Note]) -> Result<()> {
    let latest: BTreeMap<_, _> =
        notes.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect();
    let mut statement = Statement::default();
    for notes in latest.into_iter().collect::<Vec<_>>().chunks(NOTES_AT_A_TIME) {
        if !statement.is_empty() {
            connection.run(statement).await?;
        }
        statement = store(&fence.identity, notes);
    }
    let (task, token) = (bind_hash(&mut statement, &fence.identity), bind_hash(&mut statement, &fence.token));
    let session = statement.bind(fence.session);
    statement.push(format!(
        "IF NOT EXISTS (SELECT 1 FROM tailrace.fence WITH (HOLDLOCK)
            WHERE task_hash = {task} AND token = {token} AND session_number = {session}) THROW {FENCED}, N'fenced', 1;
        COMMIT TRANSACTION; BEGIN TRANSACTION"
    ));
    let fenced =
        |error: Error| if error.kind == Kind::Fenced { Error::fenced(&fence.identity) } else { error };
    connection.run(statement).await.map_err(fenced)?;
    // The empty transaction that the statement's scope demanded.
    connection.run("COMMIT TRANSACTION").await
}

fn bind_hash(statement: &mut Statement, text: &str) -> String {
    statement.bind(&hex::decode(hash(text)).unwrap_or_default()[..])
}

/// Any error in it ends the transaction, rather than let a commit follow.
fn store(identity: &str, notes: &[(&str, Option<&str>)]) -> Statement {
    let mut statement = Statement::from("SET XACT_ABORT ON;");
    let task = bind_hash(&mut statement, identity);
    let hashes: Vec<_> = notes.iter().map(|(name, _)| bind_hash(&mut statement, name)).collect();
    statement.push(format!(
        "DELETE FROM tailrace.state WHERE task_hash = {task} AND name_hash IN ({})",
        list(&hashes)
    ));
    let kept = notes.iter().zip(&hashes).filter_map(|((name, value), hash)| Some((hash, *name, (*value)?)));
    let rows = list(kept.map(|(hash, name, value)| {
        format!("({task}, {hash}, {}, {})", statement.bind(name), statement.bind(value))
    }));
    if !rows.is_empty() {
        statement
            .push(format!("INSERT INTO tailrace.state (task_hash, name_hash, name, value) VALUES {rows}"));
    }
    statement
}
