//! A task's stored state, and its format as keys and values in the target.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tailrace_model::{Error, Note, Notes, Part, Position, Problem, Result, State, Table, TableId};

const FORMAT_VERSION: &str = "1";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TaskState {
    pub installation: Option<String>,
    /// `None` until the source has been prepared.
    pub checkpoint: Option<Checkpoint>,
    pub tables: BTreeMap<TableId, TableState>,
    /// The include patterns, each of which has matched a table.
    pub patterns: Vec<String>,
    pub notes: Notes,
    pub reloads_done: BTreeSet<String>,
    /// How many tables hold back the log. Counted as they change, since every commit asks.
    pub holding: usize,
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
    /// What the target's table was made for.
    pub definition: Arc<Table>,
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
    /// The table stands exactly at this position, whatever the checkpoint says.
    CatchingUp {
        position: Position,
    },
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

/// Judged once and stored, so that a restart does not trip over our own rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Destination {
    /// A table that the load creates.
    Created,
    /// The user's table, which was empty.
    Existing,
    /// A scratch twin, whose rows then replace the table's.
    Scratch,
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
}

impl TablePhase {
    pub fn load(into: Destination) -> Self {
        Self::Loading { into, attempt: None }
    }

    /// Its changes so far are only cached, so they must be readable again after a crash.
    pub fn holds_log(&self) -> bool {
        matches!(self, Self::Loading { .. } | Self::CatchingUp { .. })
    }

    pub fn is_captured(&self) -> bool {
        !matches!(self, Self::Suspended { .. } | Self::Retired)
    }

    /// Where the table's own need for the log begins, if it is known.
    pub fn needs_log_after(&self) -> Option<Position> {
        match self {
            Self::Loading { attempt, .. } => attempt.as_ref().map(|attempt| attempt.cut),
            Self::CatchingUp { position } => Some(*position),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Update {
    Installation(String),
    Checkpoint(Checkpoint),
    /// For a new table, this comes before its phase.
    Definition(Arc<Table>),
    /// Also forgets the table's finished parts.
    Phase(TableId, TablePhase),
    PartDone(TableId, usize),
    Forget(TableId),
    Patterns(Vec<String>),
    Note(Note),
    ReloadDone(String),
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
                ("checkpoint", _) => Update::Checkpoint(parse(key, value)?),
                ("definition", _) => Update::Definition(parse(key, value)?),
                ("phase", id) => Update::Phase(TableId(id.into()), parse(key, value)?),
                ("progress", rest) => {
                    let (part, id) = rest.split_once('/').unwrap_or_default();
                    Update::PartDone(TableId(id.into()), parse(key, part)?)
                }
                ("patterns", _) => Update::Patterns(parse(key, value)?),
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
                Update::Checkpoint(checkpoint) => set("checkpoint".into(), json(checkpoint)?),
                Update::Definition(table) => set(format!("definition/{}", table.id.0), json(table)?),
                Update::Phase(id, phase) => set(format!("phase/{}", id.0), json(phase)?),
                Update::PartDone(id, part) => set(format!("progress/{part}/{}", id.0), Some("done".into())),
                Update::Forget(id) => {
                    set(format!("definition/{}", id.0), None);
                    set(format!("phase/{}", id.0), None)
                }
                Update::Patterns(patterns) => set("patterns".into(), json(patterns)?),
                Update::Note((name, value)) => set(format!("note/{name}"), value.clone()),
                Update::ReloadDone(id) => set(format!("reload/{id}"), Some("done".into())),
            };
        }
        Ok(keys.into_iter().collect())
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Installation(id) => self.installation = Some(id),
            Update::Checkpoint(checkpoint) => self.checkpoint = Some(checkpoint),
            Update::Definition(definition) => {
                let new = TableState {
                    definition: definition.clone(),
                    phase: TablePhase::Retired,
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
            Update::Patterns(patterns) => self.patterns = patterns,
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

    /// A cheap copy: a source's notes may be a ledger of many files.
    pub fn without_notes(&self) -> Self {
        Self {
            installation: self.installation.clone(),
            tables: self.tables.clone(),
            patterns: self.patterns.clone(),
            notes: Notes::new(),
            reloads_done: self.reloads_done.clone(),
            ..*self
        }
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
mod tests {
    use super::*;

    /// Format 1 as it is stored. Every later release must open this text.
    const FORMAT_1: [(&str, &str); 11] = [
        ("checkpoint", r#"{"position":"2A","restart":"20","commitTimeMicros":7}"#),
        (
            "definition/1",
            r#"{"id":"1","name":{"schema":"s","name":"t"},"columns":[{"id":1,"name":"c","dataType":{"decimal":[9,2]},"nullable":false,"native":null}],"key":[0],"keyIsDeferrable":false,"evidence":null}"#,
        ),
        (
            "definition/a/b",
            r#"{"id":"a/b","name":{"schema":null,"name":"u"},"columns":[],"key":[],"keyIsDeferrable":false,"evidence":null}"#,
        ),
        ("format", "1"),
        ("installation", "0a1b"),
        ("note/file/1", "x"),
        ("patterns", r#"["*"]"#),
        ("phase/1", r#"{"streaming":{"since":"10"}}"#),
        (
            "phase/a/b",
            r#"{"loading":{"into":"created","attempt":{"cut":"1F","definition":{"id":"a/b","name":{"schema":null,"name":"u"},"columns":[],"key":[],"keyIsDeferrable":false,"evidence":null},"parts":["p","q"],"isResumable":true}}}"#,
        ),
        ("progress/1/a/b", "done"),
        ("reload/fix-1", "done"),
    ];

    fn stored() -> State {
        FORMAT_1.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn format_1_opens_whole() {
        let state = TaskState::decode(&stored()).unwrap();
        assert_eq!(
            (state.position(), state.resume_position(), state.holding),
            (Position(42), Some(Position(31)), 1)
        );
        let mut updates = vec![
            Update::Installation(state.installation.clone().unwrap()),
            Update::Checkpoint(state.checkpoint.unwrap()),
            Update::Patterns(state.patterns.clone()),
        ];
        updates
            .extend(state.notes.iter().map(|(key, value)| Update::Note((key.clone(), Some(value.clone())))));
        updates.extend(state.reloads_done.iter().cloned().map(Update::ReloadDone));
        for (id, table) in &state.tables {
            updates.extend([
                Update::Definition(table.definition.clone()),
                Update::Phase(id.clone(), table.phase.clone()),
            ]);
            updates.extend(table.parts_done.iter().map(|part| Update::PartDone(id.clone(), *part)));
        }
        let written = TaskState::default().encode(&updates).unwrap();
        assert_eq!(
            written.into_iter().map(|(key, value)| (key, value.unwrap())).collect::<State>(),
            stored()
        );
    }

    #[test]
    fn a_later_format_is_refused() {
        let mut stored = stored();
        stored.insert("format".into(), "99".into());
        assert_eq!(TaskState::decode(&stored).unwrap_err().problem.code, "unknown-format");
    }
}
