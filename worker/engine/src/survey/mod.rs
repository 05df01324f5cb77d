//! Compares the tables that the manifest selects with the stored ones. Changes nothing itself.

mod admit;
mod merge;
mod rules;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use tailrace_crds::{DdlAction, ErrorAction, IfTableExists, ReplicationTaskSpec, StoreMode};
use tailrace_model::{Error, Problem, Result, Source, Step, TableId, TableName, Target};
use tailrace_transform::{Patterns, Rulebook};

use crate::{
    journal::Record,
    mapping::Mapping,
    patterns::{PerTable, Selector},
    schema::{self, DdlKind, Difference},
    state::{Selection, TaskState, Update},
};

const TARGET_NOT_EMPTY: &str = "target-not-empty";

#[derive(Default)]
pub(crate) struct Survey {
    /// What to commit, once the source is prepared.
    pub steps: Vec<Step>,
    pub updates: Vec<Update>,
    /// Tables that cannot start, or cannot leave.
    pub refused: BTreeMap<TableId, (TableName, Problem)>,
    /// Tables that the source has dropped or renamed away. Their last changes may still be in the log.
    pub leaving: BTreeSet<TableId>,
    /// New tables whose name one of ours has yet to give up.
    pub waiting: usize,
    pub warnings: Vec<Problem>,
    offshoots: BTreeMap<TableId, BTreeSet<String>>,
}

pub(crate) struct Surveyor<'a> {
    pub source: &'a dyn Source,
    pub target: &'a dyn Target,
    pub spec: &'a ReplicationTaskSpec,
    pub rules: &'a Rulebook,
    pub state: &'a TaskState,
    /// Leaving tables whose last changes have been applied.
    pub settled: &'a BTreeSet<TableId>,
    /// Whether schema changes that the target has refused are due for another try.
    pub retries: bool,
}

type Names = BTreeMap<TableId, TableName>;

/// What the source has, and what the manifest makes of it.
struct Census {
    selector: Selector,
    listed: BTreeSet<TableId>,
    selected: Names,
    /// The tables that a request not yet run names.
    reloaded: BTreeSet<TableId>,
}

impl Surveyor<'_> {
    pub async fn survey(&self) -> Result<Survey> {
        self.check_settings()?;
        let mut survey = Survey::default();
        let mut census = self.census(&mut survey).await?;
        let concealing = self.rules.concealing_scopes();
        if concealing.iter().any(|scope| !self.state.selection.concealing.contains(scope)) {
            self.check_concealment(&census).await?;
        }
        census.reloaded = self.reloads(&census.selected, &mut survey)?;
        let gone = self.review_stored(&census, &mut survey);
        let awaited = self.admit_due(&census, &gone, &mut survey).await?;
        let tables = &self.spec.tables;
        let start_from = self.spec.changes.start_from.clone().or(self.state.selection.start_from.clone());
        let selection = Selection {
            include: tables.include.clone(),
            exclude: tables.exclude.clone(),
            awaited,
            start_from,
            concealing,
            offshoots: std::mem::take(&mut survey.offshoots),
        };
        if selection != self.state.selection {
            survey.updates.push(Update::Selection(selection));
        }
        self.prepare_history(&mut survey).await?;
        Ok(survey)
    }

    /// What the manifest's own rules cannot know.
    fn check_settings(&self) -> Result<()> {
        let (spec, errors) = (self.spec, &self.spec.on_error);
        let conflicts =
            [errors.insert_conflict, errors.update_conflict].map(|action| action.as_error_action());
        let logs = conflicts
            .into_iter()
            .flatten()
            .chain([errors.delete_conflict, errors.data_error, errors.table_error])
            .any(|action| action == ErrorAction::Log);
        let replaces = spec.full_load.if_table_exists != IfTableExists::RequireEmpty;
        let (stores, merges) = (&spec.store_changes, spec.rules.iter().any(|rule| rule.merge_into.is_some()));
        if stores.enabled && merges && stores.mode == StoreMode::ChangeTables {
            let message = "tables that are merged cannot have change tables";
            return Err(Error::setup("wrong-settings", message, "set spec.storeChanges.mode to AuditTable"));
        }
        if stores.enabled && !spec.changes.enabled || stores.only && !stores.enabled {
            let message = "spec.storeChanges has nothing to store";
            return Err(Error::setup(
                "wrong-settings",
                message,
                "enable both spec.changes and spec.storeChanges",
            ));
        }
        let for_tables = [
            (stores.enabled, "spec.storeChanges"),
            (merges, "mergeInto in spec.rules"),
            (logs, "Log in spec.onError"),
            (spec.changes.lanes > 1, "spec.changes.lanes"),
            (replaces, "this value of spec.fullLoad.ifTableExists"),
        ];
        if let Some((_, setting)) =
            for_tables.iter().find(|(is_set, _)| *is_set && self.target.abilities().log.is_some())
        {
            let message =
                format!("{setting} needs a target with tables, and this one keeps a log of changes");
            return Err(Error::setup("wrong-settings", message, "remove that setting"));
        }
        let is_moved =
            spec.changes.start_from.is_some() && spec.changes.start_from != self.state.selection.start_from;
        if is_moved && self.state.resume_position().is_some() {
            return Err(Error::setup(
                "already-started",
                "spec.changes.startFrom has changed, but the task already follows its source, and would skip or repeat changes",
                "take the edit back, or create a task with another identity",
            ));
        }
        Ok(())
    }

    async fn census(&self, survey: &mut Survey) -> Result<Census> {
        let selector = Selector::new(&self.spec.tables.include, &self.spec.tables.exclude)?;
        let listing = self.source.list().await?;
        // A pattern that once matched is no mistake, even if its table has been dropped since.
        let is_new = |pattern: &&str| !self.state.selection.include.iter().any(|known| known == pattern);
        if let Some(pattern) =
            selector.include.unmatched(listing.iter().map(|(_, name)| name)).into_iter().find(is_new)
        {
            let example = listing.first().map(|(_, name)| format!(", such as {name}")).unwrap_or_default();
            return Err(Error::setup(
                "no-matching-table",
                format!("the pattern {pattern} in spec.tables.include matches no table of the source"),
                format!("correct or remove it; patterns are case-sensitive, and match whole names{example}"),
            ));
        }
        let listed = listing.iter().map(|(id, _)| id.clone()).collect();
        // A table whose rename was ignored is still wanted under its old name.
        let old_name = |id: &TableId| self.state.tables.get(id).and_then(|table| table.mapping.name.as_ref());
        let is_selected = |(id, name): &(TableId, TableName)| {
            selector.selects(name) || old_name(id).is_some_and(|name| selector.selects(name))
        };
        let selected: Names = listing.into_iter().filter(is_selected).collect();
        if selected.is_empty() && self.state.tables.is_empty() {
            let message = "spec.tables.exclude leaves out every table that spec.tables.include matches";
            return Err(Error::setup(
                "no-matching-table",
                message,
                "narrow the patterns in spec.tables.exclude",
            ));
        }
        let per_table = PerTable::new(&self.spec.tables.settings)?;
        let idle = per_table.patterns.unmatched(selected.values()).into_iter();
        let idle = idle.map(|pattern| {
            format!("the pattern {pattern} in spec.tables.settings matches no table of the task")
        });
        for message in idle.chain(self.rules.idle_patterns(selected.values())) {
            let error = Error::setup("no-matching-table", message, "correct or remove that entry");
            match self.state.checkpoint {
                None => return Err(error),
                Some(_) => survey.warnings.push(*error.problem),
            }
        }
        Ok(Census { selector, listed, selected, reloaded: BTreeSet::new() })
    }

    /// Requests that are there at the first start count as run.
    fn reloads(&self, selected: &Names, survey: &mut Survey) -> Result<BTreeSet<TableId>> {
        let mut reloaded = BTreeSet::new();
        for reload in self.spec.reloads.iter().filter(|reload| !self.state.reloads_done.contains(&reload.id))
        {
            let patterns = Patterns::new(&reload.tables)?;
            let stored = self.state.tables.iter().map(|(id, table)| (id, &table.definition.name));
            let names = || stored.clone().chain(selected);
            let not_run = |cause: &str, remedy| {
                Problem::new(
                    "reload-not-run",
                    format!("the reload {} has not run: {cause}", reload.id),
                    remedy,
                )
            };
            let named: BTreeSet<_> =
                names().filter(|(_, name)| patterns.matches(name)).map(|(id, _)| id.clone()).collect();
            let obstacle = match patterns.unmatched(names().map(|(_, name)| name)).first() {
                _ if self.state.checkpoint.is_none() => None,
                _ if !self.spec.full_load.enabled => {
                    Some(not_run("the full load is disabled", "set spec.fullLoad.enabled to true"))
                }
                Some(pattern) => Some(not_run(
                    &format!("its pattern {pattern} matches no table of the task"),
                    "correct the pattern",
                )),
                None => self.left_out_of(&named).map(|other| {
                    not_run(
                        &format!("it leaves out {other}, which is merged into the same table"),
                        "name all the tables that are merged together",
                    )
                }),
            };
            match obstacle {
                Some(problem) => survey.warnings.push(problem),
                None => {
                    reloaded.extend(named);
                    survey.updates.push(Update::ReloadDone(reload.id.clone()));
                }
            }
        }
        Ok(reloaded)
    }

    /// Whether to follow the creation or the drop of a table. The error says that it waits for approval.
    fn decide(
        &self,
        id: &TableId,
        name: &TableName,
        change: &Difference,
        mapping: &Mapping,
    ) -> Result<bool, Problem> {
        let changes = std::slice::from_ref(change);
        let approval = schema::approval_id(id, changes);
        match change.kind.action(&self.spec.ddl, mapping) {
            DdlAction::Hold if !self.spec.ddl.approvals.contains(&approval) => {
                Err(schema::awaits_approval(name, changes, &approval))
            }
            action => Ok(action != DdlAction::Ignore),
        }
    }
}

impl Survey {
    fn record(&mut self, table: &TableName, version: u32, change: Difference) {
        self.updates.push(Update::Record(Record::Ddl {
            table: table.clone(),
            version,
            changes: vec![change],
        }));
    }

    /// Why a task that has never run should not start at all. Rows in the target suggest that it is
    /// the wrong database, so they stop more than their own table.
    pub fn first_refusal(&self) -> Option<&Problem> {
        let mut problems = self.refused.values().map(|(_, problem)| problem);
        let admits_none = !self.updates.iter().any(|update| matches!(update, Update::Phase(..)));
        problems.find(|problem| admits_none || problem.code == TARGET_NOT_EMPTY)
    }
}

fn creation() -> Difference {
    Difference::of_table(DdlKind::CreateTable, "create table")
}

fn removal() -> Difference {
    Difference::of_table(DdlKind::DropTable, "drop table")
}
