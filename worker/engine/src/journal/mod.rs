//! The control tables in which a task describes its own work, with Qlik Replicate's names and columns.
//! They are written with the commits that they describe, and are no part of the task's state.

mod exception;
mod tables;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

pub use exception::Exception;
pub(crate) use exception::{Locator, image};
use tables::{Tables, pack};
use tailrace_crds::{Phase, ReplicationStatus};
use tailrace_model::{Ddl, Layout, NetChanges, Rows, Step, TICKS_PER_SECOND, TableName, Target, Value};

use crate::{
    metrics::METRICS,
    schema::{DdlKind, Difference},
    state::{TaskState, Update},
};

#[derive(Clone, Debug)]
pub(crate) enum Record {
    /// `table` is its name before the changes.
    Ddl {
        table: TableName,
        version: u32,
        changes: Vec<Difference>,
    },
    Status(Box<Standing>),
    History(Timeslot),
    /// Exceptions that have been mended, by their times.
    Replayed(Vec<i64>),
}

#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub report: ReplicationStatus,
    /// The restart position.
    pub tail: Option<String>,
    pub pending_changes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timeslot {
    pub seconds: f64,
    pub latency_seconds: f64,
    pub changes: u64,
    pub bytes: u64,
}

pub(crate) struct Journal {
    tables: Tables,
    task: String,
    server: String,
    /// The last time that was given out.
    micros: AtomicI64,
}

impl Journal {
    /// `None` if the target has no tables.
    pub fn new(target: &dyn Target, task: &str) -> Option<Self> {
        let server = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Some(Self {
            tables: Tables::new(target)?,
            task: task.into(),
            server: server.trim().into(),
            micros: 0.into(),
        })
    }

    pub fn create_tables(&self) -> impl Iterator<Item = Step> {
        self.tables.all().map(|layout| Step::Ddl(Ddl::EnsureTable(layout.clone()))).into_iter()
    }

    /// Never the same twice, so that it can be part of a key.
    fn now_micros(&self) -> i64 {
        let now = jiff::Timestamp::now().as_microsecond();
        self.micros.fetch_max(now - 1, Ordering::Relaxed);
        self.micros.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// What these updates mean for the control tables.
    pub fn steps(&self, state: &TaskState, updates: &[Update]) -> Vec<Step> {
        let (server, task) = (Some(Value::String(&self.server)), Some(Value::String(&self.task)));
        let (mut steps, mut ddl_rows) = (Vec::new(), Vec::new());
        let (mut cleared, mut suspended) = (Vec::new(), std::collections::BTreeMap::new());
        for update in updates {
            match update {
                Update::Phase(id, _) | Update::Forget(id) => {
                    let problem = if let Update::Phase(_, phase) = update { phase.problem() } else { None };
                    let Some(table) = state.tables.get(id) else { continue };
                    if problem.is_some() || table.phase.problem().is_some() {
                        cleared.push(&table.definition.name);
                        suspended.insert(&table.definition.name, problem);
                    }
                }
                // A first load also clears what an earlier task of this name left.
                Update::Definition(table) if !state.tables.contains_key(&table.id) => {
                    cleared.push(&table.name)
                }
                Update::Record(Record::Ddl { table, version, changes }) => {
                    ddl_rows.push(self.ddl_row(table, *version, changes))
                }
                Update::Record(Record::Status(standing)) => steps.extend(self.status(standing)),
                Update::Record(Record::History(slot)) => steps.push(self.history(slot)),
                Update::Record(Record::Replayed(times)) => steps.push(self.forget_exceptions(times)),
                _ => {}
            }
        }
        let now = timestamp(self.now_micros());
        let row = |name: &TableName, reason: Option<&str>| {
            pack(&[
                server,
                task,
                owner(name),
                Some(Value::String(&name.name)),
                reason.map(Value::String),
                now,
            ])
        };
        steps
            .extend(erase(&self.tables.suspended, cleared.into_iter().map(|name| row(name, None)).collect()));
        let reasons =
            suspended.into_iter().filter_map(|(name, problem)| Some(row(name, Some(&problem?.to_string()))));
        steps.extend(insert(&self.tables.suspended, reasons.collect()));
        steps.extend(insert(&self.tables.ddl_history, ddl_rows));
        steps
    }

    fn ddl_row(&self, table: &TableName, version: u32, changes: &[Difference]) -> Vec<u8> {
        let micros = self.now_micros();
        let time = jiff::Timestamp::from_microsecond(micros).unwrap_or_default();
        let sequence =
            format!("{}{:02}{micros:019}", time.strftime("%Y%m%d%H%M%S"), time.subsec_millisecond() / 10);
        let kind = match changes.first().map(|first| first.kind) {
            Some(DdlKind::CreateTable) => "CREATE_TABLE",
            Some(DdlKind::DropTable) => "DROP_TABLE",
            Some(DdlKind::TruncateTable) => "TRUNCATE_TABLE",
            _ => "ALTER_TABLE",
        };
        let details = serde_json::json!({ "changes": changes }).to_string();
        let [server, task, name, sequence, kind, details] =
            [&self.server, &self.task, &table.name, &sequence, kind, &details].map(text);
        pack(&[
            server,
            task,
            owner(table),
            name,
            sequence,
            timestamp(micros),
            Some(Value::Int(version.into())),
            kind,
            details,
        ])
    }

    fn status(&self, Standing { report, tail, pending_changes }: &Standing) -> Vec<Step> {
        let status = match report.phase {
            Phase::Loading => "FULL LOAD",
            Phase::Completed | Phase::Stopped => "NOT RUNNING",
            _ => "CHANGE PROCESSING",
        };
        let checkpoint = report.checkpoint.as_ref();
        let (position, applied) =
            (checkpoint.map(|at| &*at.position), checkpoint.and_then(|at| at.commit_time.as_ref()));
        let applied = applied.and_then(|time| timestamp(time.0.as_microsecond()));
        let row = pack(&[
            text(&self.server),
            text(&self.task),
            text(status),
            timestamp(self.now_micros()),
            Some(Value::Int(*pending_changes as i64)),
            Some(Value::Int(METRICS.spill_bytes.get() >> 20)),
            resident_mebibytes().map(Value::Int),
            position.map(Value::String),
            applied,
            tail.as_deref().map(Value::String),
            applied.filter(|_| tail.as_deref() == position),
            applied,
        ]);
        erase(&self.tables.status, vec![row.clone()])
            .into_iter()
            .chain(insert(&self.tables.status, vec![row]))
            .collect()
    }

    fn history(&self, slot: &Timeslot) -> Step {
        let row = pack(&[
            text(&self.server),
            text(&self.task),
            text("CHANGE PROCESSING"),
            timestamp(self.now_micros()),
            Some(Value::Float64(slot.seconds / 60.0)),
            Some(Value::Float64(slot.latency_seconds)),
            Some(Value::Int(slot.changes as i64)),
            Some(Value::Float64(slot.bytes as f64 / f64::from(1 << 20))),
        ]);
        inserts(&self.tables.history, vec![row])
    }
}

fn text(text: &str) -> Option<Value<'_>> {
    Some(Value::String(text))
}

/// Empty for a table without a schema, since it is part of a key.
fn owner(table: &TableName) -> Option<Value<'_>> {
    text(table.schema.as_deref().unwrap_or_default())
}

/// In UTC.
fn timestamp(micros: i64) -> Option<Value<'static>> {
    Some(Value::Timestamp(micros * (TICKS_PER_SECOND / 1_000_000)))
}

fn rows(packed: Vec<Vec<u8>>) -> Rows {
    Rows::new(packed.concat(), packed.len())
}

fn inserts(layout: &Arc<Layout>, packed: Vec<Vec<u8>>) -> Step {
    Step::Net(NetChanges::inserts(layout.clone(), rows(packed)))
}

fn insert(layout: &Arc<Layout>, packed: Vec<Vec<u8>>) -> Option<Step> {
    (!packed.is_empty()).then(|| inserts(layout, packed))
}

fn erase(layout: &Arc<Layout>, packed: Vec<Vec<u8>>) -> Option<Step> {
    (!packed.is_empty()).then(|| Step::Erase { layout: layout.clone(), keys: rows(packed) })
}

fn resident_mebibytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    Some(kibibytes?.parse::<i64>().ok()? >> 10)
}
