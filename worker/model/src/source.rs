//! What the engine needs from a system that it reads.
//!
//! A source lives for one session: after any error the engine drops it and opens another. Any call
//! may be cancelled by dropping its future, and several may run at once.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tailrace_crds::{Segments, StartFrom};
use tokio::sync::watch;

use crate::{
    Changes, Commit, Extras, Layout, Note, Position, Problem, Result, Rows, Table, TableId, TableName,
    queue::{Sender, Weight},
};

/// A source's own state, kept in the target: its server's identity, a ledger of files.
pub type Notes = BTreeMap<String, String>;

/// Names what a task creates at the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskKey {
    pub identity: String,
    /// Random, in lower-case hexadecimal, and stored in the target before anything is created, so
    /// that two installations with the same manifests never share a slot.
    pub installation: String,
}

/// What `check` found.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Each stops a task from starting.
    pub faults: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Equal for a source and a target exactly if they are one database.
    pub site: Option<String>,
}

pub struct Preparation<'a> {
    pub task: &'a TaskKey,
    /// Every table to capture, or that a task without changes has loaded. Some may have been dropped
    /// since they were described.
    pub tables: &'a [Table],
    /// Those of `tables` that this session is to load.
    pub loading: &'a [TableId],
    /// One of those loads is asked for now, rather than left over from an earlier session.
    pub begins_a_load: bool,
    pub notes: &'a Notes,
    /// The stored restart position. `None` at the first start, and when every table is about to be
    /// loaded again: whatever log is at hand will then do, and a lost slot is replaced.
    pub resume: Option<Position>,
    /// The furthest that any table has got. The log must still be the one that led there.
    pub reached: Position,
    /// Only without `resume`: where the user wants changes to begin. If the log cannot be shown to
    /// reach that far, it is a [`crate::Kind::Gap`], and nothing is created.
    pub start_from: Option<&'a StartFrom>,
    /// The run ends once it has caught up, so the input is not still being written.
    pub is_one_off: bool,
}

pub struct Prepared {
    /// `resume` or `start_from` if there was one. Otherwise, a position no later than any future snapshot's cut.
    pub start: Position,
    /// Stored before capture starts.
    pub notes: Vec<Note>,
    /// Loaded tables whose rows the user's settings say to replace now. Stored with the notes.
    pub reloads: Vec<TableId>,
}

pub struct Capture {
    /// Send every transaction that commits after this position.
    pub from: Position,
    /// The restart position that the target has stored: the only one that may be acknowledged.
    /// When its sender goes, acknowledge the last value and return `Ok`.
    pub stored: watch::Receiver<Position>,
    pub events: Sender<Event>,
}

/// A source transaction's id in a log where transactions interleave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransactionId(pub u64);

#[derive(Debug)]
pub enum Event {
    /// Committed transactions in commit order, of which the last may go on in the next event. Also
    /// progress through an idle log, as a commit with no changes.
    Committed(Changes),
    /// Changes, without transaction marks, of a transaction whose outcome is not known yet.
    /// `restart` is a position from which reading again would see all of it.
    Open {
        id: TransactionId,
        restart: Position,
        changes: Changes,
    },
    /// A rollback to a savepoint: only the first `kept` of the changes sent so far still count.
    RollbackTo {
        id: TransactionId,
        kept: usize,
    },
    Commit {
        id: TransactionId,
        commit: Commit,
    },
    Rollback {
        id: TransactionId,
    },
}

impl Weight for Event {
    fn weight(&self) -> usize {
        match self {
            Self::Committed(changes) | Self::Open { changes, .. } => changes.weight(),
            _ => 0,
        }
    }
}

/// How a running source is doing.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub retained_log_bytes: Option<u64>,
    /// An unlimited log, a transaction that a snapshot waits for, a record that is not yet whole.
    pub warnings: Vec<Problem>,
}

#[async_trait]
pub trait Source: Send + Sync {
    /// Tests settings and privileges. Changes nothing.
    async fn check(&self) -> Result<Findings>;

    /// Every table that a pattern may select. Called every few seconds, so it must be cheap.
    async fn list(&self) -> Result<Vec<(TableId, TableName)>>;

    /// For each id, in order: its layout, or why it cannot be captured. Changes nothing.
    async fn describe(&self, tables: &[TableId]) -> Result<Vec<Result<Arc<Layout>>>>;

    /// Makes the source keep the changes of exactly these tables. Repeatable, and called once in a
    /// session, before any method below. Fails with [`crate::Kind::Gap`] if the changes after
    /// `resume` are gone.
    async fn prepare(&self, preparation: Preparation<'_>) -> Result<Prepared>;

    /// A position that covers all that has committed, and that capture reaches even when idle.
    /// Capture reports any change of definition made by now before it reports this position.
    async fn now(&self) -> Result<Position>;

    /// One consistent view of these tables. Capture reaches its cut even when idle.
    async fn snapshot(&self, tables: &[TableId]) -> Result<Arc<dyn Snapshot>>;

    /// Streams the log until it fails or is told to stop. All that was whole before a fault is sent
    /// before the fault is returned. A table keeps one `Arc<Layout>` until its definition changes.
    async fn capture(&self, capture: Capture) -> Result<()>;

    /// Whether changes lose nothing by waiting at the source, and are better read after a first load
    /// than cached during it. Such a source's notes then never run ahead of what the target has, and
    /// taking another snapshot at once would gain nothing.
    fn lets_changes_wait(&self) -> bool;

    /// Whether the cells that a delete has beside its key are the row's own, and not mere filling.
    fn has_true_deletes(&self) -> bool {
        true
    }

    /// Other tables whose rows count as this one's, or did when it had this definition.
    async fn offshoots(&self, _: &Table) -> Result<Vec<TableId>> {
        Ok(Vec::new())
    }

    /// Proves that rows which were right under `old` are right under `new`, once added columns get
    /// their backfill and retyped ones are cast. The error says why that cannot be proved.
    fn vouch(&self, old: &Table, new: &Table) -> Result<(), String>;

    /// Called every few seconds, also while `prepare` or `snapshot` is waiting.
    async fn health(&self, task: &TaskKey) -> Result<Health>;

    /// Drops what `prepare` created, and nothing that the user did. Repeatable, and needs no
    /// `prepare`.
    async fn release(&self, task: &TaskKey) -> Result<()>;

    /// The statements that do by hand what `release` does, if it does anything.
    fn manual_release(&self, task: &TaskKey) -> Option<String>;

    /// A position as this system's users write it.
    fn show(&self, position: Position) -> String;
}

/// A share of a table's rows, in a form that only its source reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part(pub String);

/// The user's wishes for how a table is divided.
#[derive(Clone, Copy, Default)]
pub struct Division<'a> {
    /// A source that cannot divide a table in this way refuses.
    pub segments: Option<&'a Segments>,
    /// Resumable parts should have about this many rows.
    pub rows_per_part: Option<u32>,
}

pub struct Split {
    /// At least one. Together they hold every row once.
    pub parts: Vec<Part>,
    /// The parts are ranges of the key, which mean the same in a later snapshot, and rows can be
    /// read by key. Otherwise an interrupted load starts again.
    pub is_resumable: bool,
    pub estimated_rows: Option<u64>,
}

pub enum Selection {
    Part(Part),
    /// The rows, where they exist, that have the keys of these rows. `layout` is how the keys are
    /// packed: it has the snapshot's columns, but perhaps other encodings.
    Keys {
        layout: Arc<Layout>,
        keys: Rows,
    },
}

/// A condition on one column, by its id. NULL is never within it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub column: u32,
    pub comparison: Comparison,
    /// One, unless the comparison is [`Comparison::OneOf`].
    pub values: Vec<Literal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    OneOf,
    Below,
    AtMost,
    AtLeast,
    Above,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Integer(i64),
    /// It is compared byte for byte with the column's neutral value.
    Text(String),
}

#[async_trait]
pub trait Snapshot: Send + Sync {
    /// The snapshot holds exactly the transactions whose order is at most this.
    fn cut(&self) -> Position;

    /// The table as it was at the cut, which is how `read` packs it. Fails with
    /// [`crate::Kind::SnapshotLost`] if it was dropped.
    fn layout(&self, table: &TableId) -> Result<Arc<Layout>>;

    async fn split(&self, table: &TableId, division: Division<'_>) -> Result<Split>;

    /// What a table has besides its columns and key.
    async fn extras(&self, table: &TableId) -> Result<Extras>;

    /// Whether [`Selection::Keys`] can be read.
    fn reads_by_key(&self, table: &TableId) -> bool;

    /// Sends the selected rows, in batches of a few hundred kilobytes. Several reads run at once.
    /// Fails with [`crate::Kind::SnapshotLost`] rather than send too few.
    async fn read(&self, table: &TableId, selection: Selection, rows: Sender<Rows>) -> Result<()>;

    /// The same, but it may leave out the rows that are not within all the bounds.
    async fn read_within(
        &self,
        table: &TableId,
        selection: Selection,
        _: &[Bound],
        rows: Sender<Rows>,
    ) -> Result<()> {
        self.read(table, selection, rows).await
    }
}
