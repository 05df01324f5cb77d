//! The control tables: each task's fence and state.

use tailrace_model::{Cell, Claim, Error, Fence, Findings, Note, Problem, Result, RowBuilder, State, Table};

use super::Place;
use crate::{
    CONTROL_SCHEMA,
    sql::{self, Array},
    wire::{APPLICATION, Connection, Format, Plan, Pool},
};

/// Makes tasks that create the same schema or type take turns. The key is "tailrace" in ASCII.
pub const TAKE_TURNS: &str = "SELECT pg_advisory_xact_lock(x'7461696c72616365'::int8)";

/// The same for control tables. It is another lock, since its holder may go on to need a schema.
pub const TAKE_TURNS_FOR_TABLES: &str = "SELECT pg_advisory_xact_lock(x'7461696c72616365'::int8 + 1)";

/// An asynchronous commit can be seen, acknowledged to the source, and then lost.
pub const COMMIT_DURABLY: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

const IS_INSTALLED: &str = "SELECT count(*) = 2 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = 'tailrace' AND relname IN ('fence', 'state')";

/// The `application_name` of a worker's writers, by which its successor finds them.
pub fn application(fence: &Fence) -> String {
    format!("{}{}", task_prefix(fence), sql::fingerprint(&fence.token))
}

fn task_prefix(fence: &Fence) -> String {
    format!("{APPLICATION} {} ", sql::fingerprint(&fence.identity))
}

pub async fn check(pool: &Pool) -> Result<Findings> {
    let sql = "SELECT json_build_array(
        pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool,
        coalesce(
            (SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
             FROM pg_namespace WHERE nspname = $1),
            has_database_privilege(current_database(), 'CREATE')))";
    let (is_read_only, may_create): (bool, bool) = pool.lease().await?.value(sql, &[CONTROL_SCHEMA]).await?;
    let (role, database) = (sql::identifier(&pool.dialer.user), sql::identifier(&pool.dialer.database));
    let faults = [
        is_read_only.then(|| {
            Problem::new("read-only", "the target is read-only", "point the Endpoint at a writable primary")
        }),
        (!may_create).then(|| {
            Problem::new(
                "no-privilege",
                format!("our user may not create the control tables in the target's schema {CONTROL_SCHEMA}"),
                format!(
                    "GRANT CREATE ON DATABASE {database} TO {role}, or create that schema and GRANT ALL on it"
                ),
            )
        }),
    ];
    Ok(Findings { faults: faults.into_iter().flatten().collect(), warnings: Vec::new(), site: None })
}

pub async fn state(connection: &mut Connection, identity: &str) -> Result<State> {
    if !connection.value(IS_INSTALLED, &[]).await? {
        return Ok(State::new());
    }
    let sql = "SELECT json_build_array(key, value) FROM tailrace.state WHERE identity = $1";
    Ok(connection.values::<(String, String)>(sql, &[identity]).await?.into_iter().collect())
}

pub(super) async fn read(
    connection: &mut Connection,
    place: &Place,
    table: &Table,
    first: &str,
    rows_max: u32,
) -> Result<Vec<Vec<Option<String>>>> {
    if !exists(connection, place).await? {
        return Ok(Vec::new());
    }
    let name = |index: usize| sql::identifier(&table.columns[index].name);
    let texts = sql::list((0..table.columns.len()).map(|index| format!("{}::text", name(index))));
    let key = sql::list(table.key.iter().copied().map(name));
    let query = format!(
        "SELECT ARRAY[{texts}] FROM {} WHERE {} = $1 ORDER BY {key} LIMIT {rows_max}",
        place.qualified(),
        name(0)
    );
    connection.values(&query, &[first]).await
}

/// Reads the catalog itself, since a cached name may be older than a lock that was just granted.
pub(super) async fn exists(connection: &mut Connection, place: &Place) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2)";
    connection.value(sql, &[&place.schema, &place.name]).await
}

pub async fn has_schema(connection: &mut Connection, schema: &str) -> Result<bool> {
    connection.value("SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", &[schema]).await
}

async fn install(connection: &mut Connection) -> Result<()> {
    connection.execute(&format!("BEGIN; {TAKE_TURNS}")).await?;
    // Even IF NOT EXISTS would need the right to create one.
    if !has_schema(connection, CONTROL_SCHEMA).await? {
        connection.execute(&format!("CREATE SCHEMA {CONTROL_SCHEMA}")).await?;
    }
    if !connection.value(IS_INSTALLED, &[]).await? {
        connection.execute(include_str!("control.sql")).await?;
    }
    connection.execute("COMMIT").await.map(drop)
}

/// A frozen worker may hold locks, the fence's among them, so its sessions are ended first. One that
/// only renews ends none but its own, since it may be the stale one.
pub async fn claim(connection: &mut Connection, fence: &Fence, claim: Claim) -> Result<i64> {
    install(connection).await?;
    connection.execute(COMMIT_DURABLY).await?;
    let (older, statement) = match claim {
        Claim::Take => (
            task_prefix(fence),
            "INSERT INTO tailrace.fence VALUES ($1, 1, $2, $3) ON CONFLICT (identity)
             DO UPDATE SET epoch = fence.epoch + 1, token = $2, session = $3",
        ),
        Claim::Renew => (
            application(fence),
            "UPDATE tailrace.fence SET session = $3 WHERE identity = $1 AND token = $2 AND session <= $3",
        ),
    };
    let end_older = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE starts_with(application_name, $1) AND datname = current_database() AND pg_has_role(usesysid, 'USAGE')";
    let (identity, token, session) = (&fence.identity, &fence.token, &fence.session.to_string());
    connection.queue(end_older, Plan::Once, &[&older]);
    connection.queue(statement, Plan::Once, &[identity, token, session]);
    connection.queue_once("SELECT pg_stat_clear_snapshot()");
    connection.queue(end_older, Plan::Once, &[&older]);
    let epoch = "SELECT epoch FROM tailrace.fence WHERE identity = $1 AND token = $2 AND session = $3";
    connection.values(epoch, &[identity, token, session]).await?.pop().ok_or_else(|| Error::fenced(identity))
}

/// Queues what ends every transaction, but for its COMMIT.
pub fn queue_checkpoint(connection: &mut Connection, fence: &Fence, notes: &[Note]) -> Result<()> {
    // Of two values for a key, the later one counts.
    let notes: std::collections::BTreeMap<_, _> = notes.iter().map(|(key, value)| (key, value)).collect();
    let keys = Array::of_text(notes.keys().map(|key| Some(key.as_str())));
    let values = Array::of_text(notes.values().map(|value| value.as_deref()));
    let store = "WITH notes(key, value) AS (SELECT unnest($2::text[]), unnest($3::text[])),
        removed AS (DELETE FROM tailrace.state
            WHERE identity = $1 AND key = ANY (ARRAY(SELECT key FROM notes WHERE value IS NULL)))
        INSERT INTO tailrace.state SELECT $1::text, key, value FROM notes WHERE value IS NOT NULL
        ON CONFLICT (identity, key) DO UPDATE SET value = excluded.value";
    let session = fence.session.to_string();
    connection.queue_with(store, Plan::Keep, [Format::Binary; 2], |out| {
        let mut parameters = RowBuilder::new(out, 3);
        parameters.cell(Cell::Bytes(fence.identity.as_bytes()));
        keys.pack(&mut parameters);
        values.pack(&mut parameters);
        Ok(())
    })?;
    connection.queue(
        "SELECT tailrace.hold_fence($1, $2, $3)",
        Plan::Keep,
        &[&fence.identity, &fence.token, &session],
    );
    Ok(())
}
