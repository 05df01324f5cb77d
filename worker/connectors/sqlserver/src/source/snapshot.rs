//! One view of some tables, on several connections, at a known position.
//!
//! # Why the cut is exact
//! One connection takes a shared lock on every table, so no transaction that has written one is open.
//! While it holds them, each reading connection starts a SNAPSHOT transaction, and the log's end is
//! noted. Every commit to these tables is then either before that position and in all the views, or
//! after it and in none. Writers wait only for those few round trips, and we give way to them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures::future::try_join_all;
use tailrace_model::{
    Division, Error, Extras, Index, Kind, Layout, Position, Problem, Result, Rows, Selection, Snapshot,
    Split, TableId, queue::Sender,
};
use tokio::sync::Semaphore;

use super::{
    Setup, describe, lsn,
    ranges::{self, Range},
    scan::{self, Scan},
    shape::{Shape, object_id},
};
use crate::{
    catalog::{self, ObjectId},
    sql::join,
    tds::{Connection, Statement},
};

/// The longest that the application's writes queue behind our request for one lock.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(30);

pub struct SqlServerSnapshot {
    cut: Position,
    shapes: BTreeMap<ObjectId, Result<Arc<Shape>>>,
    idle: Mutex<Vec<Connection>>,
    /// One permit for each idle connection. It is closed when the last has been lost.
    turns: Semaphore,
    alive: AtomicUsize,
}

/// A connection that is lost to its snapshot unless [`Self::finish`] hands it back.
pub struct View<'a> {
    turn: Turn<'a>,
    pub connection: Connection,
}

struct Turn<'a>(&'a SqlServerSnapshot);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.0.alive.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.0.turns.close();
        }
    }
}

fn lost(cause: impl Into<String>) -> Error {
    Error::new(Kind::SnapshotLost, "snapshot-lost", cause, "none; a new snapshot is taken")
}

impl SqlServerSnapshot {
    pub async fn take(
        setup: &Setup,
        mut shapes: BTreeMap<ObjectId, Result<Arc<Shape>>>,
        connections: usize,
    ) -> Result<Self> {
        let tables: Vec<_> = shapes.values().flatten().map(|shape| shape.definition.quoted()).collect();
        let mut views = try_join_all((0..connections).map(|_| setup.pool.dial())).await?;
        let mut locker = lock(setup, &tables).await?;
        if let Some(table) = tables.first() {
            // The view is fixed by the first read, not by BEGIN.
            let begin = format!(
                "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION; SELECT TOP (1) 1 FROM {table}"
            );
            try_join_all(views.iter_mut().map(|view| view.run(&begin))).await?;
        }
        let mark = if setup.captures { lsn::MARK } else { "SELECT 0" };
        let cut = setup.marked(&locker.one(format!("{mark}; COMMIT TRANSACTION")).await?)?;
        // The server notices a change of definition after the cut, but not one just before it.
        let now = catalog::read(&mut locker, &shapes.keys().copied().collect::<Vec<_>>()).await?;
        for (id, shape) in &mut shapes {
            if let Ok(known) = shape
                && now.get(id) != Some(&known.definition)
            {
                *shape = Err(lost(format!("table {} was altered", known.layout.table.name)));
            }
        }
        setup.want(cut);
        Ok(Self {
            cut,
            shapes,
            idle: Mutex::new(views),
            turns: Semaphore::new(connections),
            alive: connections.into(),
        })
    }

    pub fn shape(&self, id: ObjectId) -> Result<Arc<Shape>> {
        self.shapes.get(&id).cloned().unwrap_or_else(|| Err(describe::dropped(id)))
    }

    pub async fn view(&self) -> Result<View<'_>> {
        self.turns.acquire().await.map_err(|_| lost("failed reads have used up its connections"))?.forget();
        let connection = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Ok(View {
            turn: Turn(self),
            connection: connection.ok_or_else(|| Error::internal("a turn has no connection"))?,
        })
    }
}

/// Returns a connection that holds a shared lock on every table.
async fn lock(setup: &Setup, tables: &[String]) -> Result<Connection> {
    let locks = join(
        tables.iter().map(|table| format!("SELECT TOP (1) 1 FROM {table} WITH (TABLOCK, HOLDLOCK)")),
        ";\n",
    );
    let wait = LOCK_WAIT.as_millis();
    let sql = format!(
        "SET XACT_ABORT ON; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT {wait}; BEGIN TRANSACTION; {locks}"
    );
    let (patience, mut pause) = (4 * LOCK_WAIT + Duration::from_millis(2) * tables.len() as u32, LOCK_WAIT);
    loop {
        let mut connection = setup.pool.dial().await?;
        match tokio::time::timeout(patience, connection.run(&sql)).await {
            Ok(Ok(())) => {
                setup.warn("snapshot-waiting", Vec::new());
                return Ok(connection);
            }
            Ok(Err(error)) if error.kind == Kind::Table => return Err(lost(error.problem.message)),
            Ok(Err(error)) if error.problem.code != "contention" => return Err(error),
            _ => drop(connection),
        }
        let message = "a snapshot needs a moment in which no open transaction has written its tables";
        let remedy =
            "end the transaction that DBCC OPENTRAN names, or add the tables to the task a few at a time";
        setup.warn("snapshot-waiting", vec![Problem::new("snapshot-waiting", message, remedy)]);
        tokio::time::sleep(pause).await;
        pause = PAUSE_MAX.min(2 * pause);
    }
}

impl View<'_> {
    /// Hands the connection back unless the outcome is a fault, which may have ended its transaction.
    pub fn finish<T>(self, shape: &Shape, outcome: Result<T>) -> Result<T> {
        let (snapshot, table) = (self.turn.0, format_args!("table {}", shape.layout.table.name));
        let value = outcome.map_err(|error| match error.kind {
            _ if error == Error::stopped() => error,
            Kind::Table => lost(error.problem.message).concerning(table),
            _ => error.concerning(table),
        })?;
        std::mem::forget(self.turn);
        snapshot.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.connection);
        snapshot.turns.add_permits(1);
        Ok(value)
    }
}

async fn send_rows(
    connection: &mut Connection,
    shape: &Shape,
    selection: Selection,
    out: Sender<Rows>,
) -> Result<()> {
    match selection {
        Selection::Part(part) => {
            let mut statement = Statement::default();
            let filter = Range::of(&part)?.filter(shape, &mut statement)?;
            let mut scan = Scan::start(connection, shape, statement, &filter).await?;
            while let Some(rows) = scan.next().await? {
                out.send(rows).await?;
            }
        }
        Selection::Keys { layout, keys } => {
            for keys in keys.iter().collect::<Vec<_>>().chunks(scan::keys_at_a_time(shape)) {
                out.send(scan::by_keys(connection, shape, "", &layout, keys).await?).await?;
            }
        }
    }
    Ok(())
}

#[async_trait]
impl Snapshot for SqlServerSnapshot {
    fn cut(&self) -> Position {
        self.cut
    }

    fn layout(&self, table: &TableId) -> Result<Arc<Layout>> {
        Ok(self.shape(object_id(table))?.layout.clone())
    }

    async fn split(&self, table: &TableId, division: Division<'_>) -> Result<Split> {
        let (shape, mut view) = (self.shape(object_id(table))?, self.view().await?);
        let outcome = ranges::split(&mut view.connection, &shape, division).await;
        view.finish(&shape, outcome)
    }

    async fn extras(&self, table: &TableId) -> Result<Extras> {
        let shape = self.shape(object_id(table))?;
        let indexes = shape.definition.indexes.iter().filter(|index| !index.is_primary).map(|index| Index {
            name: format!("{}_{}", shape.definition.name, index.name),
            is_unique: index.is_unique,
            columns: if index.is_plain { index.columns.clone() } else { Vec::new() },
            native: None,
        });
        let identities = shape.columns.iter().filter(|column| column.is_identity).map(|column| column.id);
        Ok(Extras { indexes: indexes.collect(), identities: identities.collect() })
    }

    fn reads_by_key(&self, table: &TableId) -> bool {
        self.shape(object_id(table)).is_ok_and(|shape| ranges::has_comparable_key(&shape))
    }

    async fn read(&self, table: &TableId, selection: Selection, rows: Sender<Rows>) -> Result<()> {
        let (shape, mut view) = (self.shape(object_id(table))?, self.view().await?);
        let outcome = send_rows(&mut view.connection, &shape, selection, rows).await;
        view.finish(&shape, outcome)
    }
}
