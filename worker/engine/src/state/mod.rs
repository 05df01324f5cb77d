//! A task's stored state, and its format as keys and values in the target.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tailrace_crds::{RuleScope, StartFrom};
use tailrace_model::{Error, Note, Notes, Part, Position, Problem, Result, State, Table, TableId, TableName};
use tailrace_transform::Recipe;

use crate::{history::Sequence, journal::Record, mapping::Mapping, schema::DdlKind};

const FORMAT_VERSION: &str = "1";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TaskState {
    pub installation: Option<String>,
    /// That of the last worker to get as far as preparing the source.
    pub epoch: i64,
    /// `None` until the source has been prepared.
    pub checkpoint: Option<Checkpoint>,
    pub tables: BTreeMap<TableId, TableState>,
    pub selection: Selection,
    pub notes: Notes,
    pub reloads_done: BTreeSet<String>,
    /// Only once changes have been numbered.
    pub sequence: Option<Sequence>,
    /// How many tables hold back the log. Counted as they change, since every commit asks.
    pub holding: usize,
}

/// What the manifest asked for at the last start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Selection {
    /// Each has matched a table.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Tables that were there when they were selected, but have not started. They are not new.
    pub awaited: BTreeSet<TableId>,
    /// Where the user had changes begin.
    pub start_from: Option<StartFrom>,
    /// Those of the rules that hash, mask or drop columns. Each has matched one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub concealing: Vec<RuleScope>,
    /// Tables that have yet to start, and hold rows of one whose columns of these names are concealed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub offshoots: BTreeMap<TableId, BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    /// Every streaming table has all transactions up to here.
    pub position: Position,
    /// Where capture starts again, and all that the source may discard.
    pub restart: Position,
    pub commit_time_micros: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableState {
    /// The source's definition, as far as the target has followed it.
    pub definition: Arc<Table>,
    pub mapping: Arc<Mapping>,
    /// Rows that the error policy has skipped since the table was loaded.
    pub skipped: u64,
    /// How many schema changes it has had.
    pub version: u32,
    pub phase: TablePhase,
    pub parts_done: BTreeSet<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum TablePhase {
    Loading {
        into: Destination,
        attempt: Option<Arc<Attempt>>,
    },
    /// The table is loaded, and takes no changes.
    Loaded,
    /// The table stands exactly here, whatever the checkpoint says.
    CatchingUp(Standpoint),
    /// The same, but a schema change comes next. It waits for `approval` or, with no `kinds`, the
    /// target has refused it.
    Held {
        at: Standpoint,
        kinds: Vec<DdlKind>,
        approval: String,
        problem: Problem,
    },
    /// The source has dropped the table, and the task waits for leave to do so too.
    Dropped,
    /// The table stands at the later of `since` and the checkpoint.
    Streaming {
        since: Position,
    },
    /// The table has missed changes, and waits for a reload.
    Suspended {
        problem: Problem,
    },
    /// The table was dropped or deselected. Its rows stay in the target.
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Standpoint {
    pub position: Position,
    /// The order of a later transaction, and how many of its changes the table has too.
    pub partial: Option<(Position, u64)>,
}

impl Standpoint {
    pub fn at(position: Position) -> Self {
        Self { position, partial: None }
    }

    /// After the changes up to `position` have been applied.
    pub fn advanced(self, position: Position) -> Self {
        Self {
            position: self.position.max(position),
            partial: self.partial.filter(|(order, _)| *order > position),
        }
    }
}

/// Judged once and stored, so that a restart does not trip over our own rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Destination {
    /// A table that the load creates.
    Created,
    /// A table that the task created, with its key, before it stopped.
    Prepared,
    /// The user's table, which was empty.
    Existing,
    /// A scratch twin, whose rows then replace the table's.
    Scratch,
    /// A scratch twin, whose rows are then added to the table's.
    Appended,
}

impl Destination {
    pub fn is_twin(self) -> bool {
        matches!(self, Self::Scratch | Self::Appended)
    }
}

impl TableState {
    /// The table as the target has it.
    pub fn in_target(&self) -> Table {
        self.mapping.table(&self.definition)
    }

    pub fn target_name(&self) -> TableName {
        self.mapping.target_name(&self.definition.name)
    }
}

/// A load that has committed something.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    /// The cut of its first snapshot.
    pub cut: Position,
    pub definition: Table,
    pub parts: Vec<Part>,
    pub is_resumable: bool,
    /// Its table was created with the key.
    pub has_key: bool,
    #[serde(default, skip_serializing_if = "Recipe::is_empty")]
    pub recipe: Recipe,
}

impl Attempt {
    /// The same attempt, to be cleared away rather than resumed.
    pub fn abandoned(&self) -> Arc<Self> {
        Arc::new(Self {
            definition: self.definition.clone(),
            recipe: self.recipe.clone(),
            parts: Vec::new(),
            is_resumable: false,
            ..*self
        })
    }
}

impl TablePhase {
    pub fn load(into: Destination) -> Self {
        Self::Loading { into, attempt: None }
    }

    /// Its changes so far are only cached, so they must be readable again after a crash.
    pub fn holds_log(&self) -> bool {
        matches!(self, Self::Loading { .. } | Self::CatchingUp(_) | Self::Held { .. })
    }

    pub fn is_captured(&self) -> bool {
        self.holds_log() || matches!(self, Self::Streaming { .. })
    }

    pub fn is_loading(&self) -> bool {
        matches!(self, Self::Loading { .. })
    }

    /// Why the table waits for the user.
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Held { problem, .. } | Self::Suspended { problem } => Some(problem),
            _ => None,
        }
    }

    /// Where the table's own need for the log begins, if it is known.
    pub fn needs_log_after(&self) -> Option<Position> {
        match self {
            Self::Loading { attempt, .. } => {
                attempt.as_ref().filter(|attempt| attempt.is_resumable).map(|attempt| attempt.cut)
            }
            Self::CatchingUp(at) | Self::Held { at, .. } => Some(at.position),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Update {
    Installation(String),
    Epoch(i64),
    Checkpoint(Checkpoint),
    /// For a new table, this comes before its phase.
    Definition(Arc<Table>),
    /// Also forgets the table's finished parts.
    Phase(TableId, TablePhase),
    PartDone(TableId, usize),
    Forget(TableId),
    Mapping(TableId, Arc<Mapping>),
    Skipped(TableId, u64),
    Version(TableId, u32),
    Selection(Selection),
    /// A row for a control table. It is no part of the state.
    Record(Record),
    Note(Note),
    ReloadDone(String),
    Sequence(Sequence),
}

impl TaskState {
    pub fn decode(stored: &State) -> Result<Self> {
        let mut state = Self::default();
        match stored.get("format").map(String::as_str) {
            None if stored.is_empty() => return Ok(state),
            Some(FORMAT_VERSION) => {}
            other => {
                let message = format!("the task's stored state has the format {}", other.unwrap_or("none"));
                return Err(Error::setup(
                    "unknown-format",
                    message,
                    "run the release that wrote it, or a later one",
                ));
            }
        }
        // Keys sort so that a table's definition comes before its phase, and that before its parts.
        for (key, value) in stored {
            state.apply(match key.split_once('/').unwrap_or((key, "")) {
                ("format", _) => continue,
                ("installation", _) => Update::Installation(value.clone()),
                ("epoch", _) => Update::Epoch(parse(key, value)?),
                ("checkpoint", _) => Update::Checkpoint(parse(key, value)?),
                ("definition", _) => Update::Definition(parse(key, value)?),
                ("phase", id) => Update::Phase(TableId(id.into()), parse(key, value)?),
                ("progress", rest) => {
                    let (part, id) = rest.split_once('/').unwrap_or_default();
                    Update::PartDone(TableId(id.into()), parse(key, part)?)
                }
                ("sequence", _) => Update::Sequence(parse(key, value)?),
                ("selection", _) => Update::Selection(parse(key, value)?),
                ("mapping", id) => Update::Mapping(TableId(id.into()), parse(key, value)?),
                ("skipped", id) => Update::Skipped(TableId(id.into()), parse(key, value)?),
                ("version", id) => Update::Version(TableId(id.into()), parse(key, value)?),
                ("note", name) => Update::Note((name.into(), Some(value.clone()))),
                ("reload", id) => Update::ReloadDone(id.into()),
                _ => return Err(damaged(key)),
            });
        }
        Ok(state)
    }

    /// The keys to write for these updates. Each key appears once.
    pub fn encode(&self, updates: &[Update]) -> Result<Vec<Note>> {
        let mut keys = BTreeMap::new();
        let mut set = |key: String, value: Option<String>| keys.insert(key, value);
        for update in updates {
            if let Update::Phase(id, _) | Update::Forget(id) = update {
                for part in self.tables.get(id).iter().flat_map(|table| &table.parts_done) {
                    set(format!("progress/{part}/{}", id.0), None);
                }
            }
            match update {
                Update::Installation(id) => {
                    set("format".into(), Some(FORMAT_VERSION.into()));
                    set("installation".into(), Some(id.clone()))
                }
                Update::Epoch(epoch) => set("epoch".into(), json(epoch)?),
                Update::Checkpoint(checkpoint) => set("checkpoint".into(), json(checkpoint)?),
                Update::Definition(table) => set(format!("definition/{}", table.id.0), json(table)?),
                Update::Phase(id, phase) => set(format!("phase/{}", id.0), json(phase)?),
                Update::PartDone(id, part) => set(format!("progress/{part}/{}", id.0), Some("done".into())),
                Update::Forget(id) => {
                    for aspect in ["definition", "mapping", "phase", "skipped", "version"] {
                        set(format!("{aspect}/{}", id.0), None);
                    }
                    None
                }
                Update::Selection(selection) => set("selection".into(), json(selection)?),
                Update::Mapping(id, mapping) => set(format!("mapping/{}", id.0), json(mapping)?),
                Update::Skipped(id, rows) => set(format!("skipped/{}", id.0), json(rows)?),
                Update::Version(id, version) => set(format!("version/{}", id.0), json(version)?),
                Update::Sequence(sequence) => set("sequence".into(), json(sequence)?),
                Update::Record(_) => None,
                Update::Note((name, value)) => set(format!("note/{name}"), value.clone()),
                Update::ReloadDone(id) => set(format!("reload/{id}"), Some("done".into())),
            };
        }
        Ok(keys.into_iter().collect())
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Installation(id) => self.installation = Some(id),
            Update::Epoch(epoch) => self.epoch = epoch,
            Update::Checkpoint(checkpoint) => self.checkpoint = Some(checkpoint),
            Update::Definition(definition) => {
                let new = TableState {
                    definition: definition.clone(),
                    phase: TablePhase::Retired,
                    mapping: Arc::default(),
                    skipped: 0,
                    version: 0,
                    parts_done: [].into(),
                };
                let table = self.tables.entry(definition.id.clone()).or_insert(new);
                table.definition = definition;
            }
            Update::Phase(id, phase) => {
                if let Some(table) = self.tables.get_mut(&id) {
                    self.holding =
                        self.holding + usize::from(phase.holds_log()) - usize::from(table.phase.holds_log());
                    table.phase = phase;
                    table.parts_done.clear();
                }
            }
            Update::PartDone(id, part) => {
                self.tables.entry(id).and_modify(|table| table.parts_done.extend([part]));
            }
            Update::Forget(id) => {
                self.holding -=
                    usize::from(self.tables.remove(&id).is_some_and(|table| table.phase.holds_log()));
            }
            Update::Mapping(id, mapping) => {
                drop(self.tables.entry(id).and_modify(|table| table.mapping = mapping))
            }
            Update::Skipped(id, rows) => drop(self.tables.entry(id).and_modify(|table| table.skipped = rows)),
            Update::Version(id, version) => {
                drop(self.tables.entry(id).and_modify(|table| table.version = version))
            }
            Update::Selection(selection) => self.selection = selection,
            Update::Sequence(sequence) => self.sequence = Some(sequence),
            Update::Record(_) => {}
            Update::Note((name, Some(value))) => drop(self.notes.insert(name, value)),
            Update::Note((name, None)) => drop(self.notes.remove(&name)),
            Update::ReloadDone(id) => drop(self.reloads_done.insert(id)),
        }
    }

    /// Where capture must start, or `None` if no table depends on the log so far.
    pub fn resume_position(&self) -> Option<Position> {
        let phases = || self.tables.values().map(|table| &table.phase);
        let depends = |phase: &TablePhase| {
            matches!(phase, TablePhase::Streaming { .. }) || phase.needs_log_after().is_some()
        };
        let restart = self.checkpoint.filter(|_| phases().any(depends))?.restart;
        phases().filter_map(TablePhase::needs_log_after).chain([restart]).min()
    }

    pub fn furthest_position(&self) -> Position {
        let own = |table: &TableState| match table.phase {
            TablePhase::Streaming { since } => Some(since),
            ref other => other.needs_log_after(),
        };
        self.tables.values().filter_map(own).fold(self.position(), Position::max)
    }

    /// A cheap copy: a source's notes may be a ledger of many files.
    pub fn without_notes(&self) -> Self {
        Self {
            installation: self.installation.clone(),
            tables: self.tables.clone(),
            selection: self.selection.clone(),
            notes: Notes::new(),
            reloads_done: self.reloads_done.clone(),
            ..*self
        }
    }

    pub fn any_table(&self, test: impl Fn(&TablePhase) -> bool) -> bool {
        self.tables.values().any(|table| test(&table.phase))
    }

    pub fn position(&self) -> Position {
        self.checkpoint.map(|checkpoint| checkpoint.position).unwrap_or_default()
    }
}

fn json(value: &impl Serialize) -> Result<Option<String>> {
    serde_json::to_string(value).map(Some).map_err(Error::internal)
}

fn parse<T: DeserializeOwned>(key: &str, value: &str) -> Result<T> {
    serde_json::from_str(value).map_err(|_| damaged(key))
}

fn damaged(key: &str) -> Error {
    Error::setup(
        "damaged-state",
        format!("the key {key} of the task's stored state cannot be read"),
        "restore the control tables together with the data, or start a task with a new identity",
    )
}

#[cfg(test)]
mod tests;
