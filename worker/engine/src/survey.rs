//! Compares the tables that the manifest selects with the stored ones. Changes nothing itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_crds::ReplicationTaskSpec;
use tailrace_model::{
    Ddl, Error, Inspection, Layout, Occupancy, Problem, Result, Source, Step, TableId, TableName, Target,
};

use crate::{
    patterns::{Patterns, Selector},
    route::needs_reload,
    schema,
    state::{Destination, TablePhase, TaskState, Update},
};

pub(crate) const TARGET_NOT_EMPTY: &str = "target-not-empty";

#[derive(Default)]
pub(crate) struct Survey {
    /// What to commit, once the source is prepared.
    pub steps: Vec<Step>,
    pub updates: Vec<Update>,
    /// Selected tables that cannot start.
    pub refused: BTreeMap<TableId, (TableName, Problem)>,
    /// Tables that the source has dropped or renamed away. Their last changes may still be in the log.
    pub leaving: BTreeSet<TableId>,
    /// New tables whose name one of ours has yet to give up.
    pub waiting: usize,
    pub warnings: Vec<Problem>,
}

pub(crate) struct Surveyor<'a> {
    pub source: &'a dyn Source,
    pub target: &'a dyn Target,
    pub spec: &'a ReplicationTaskSpec,
    pub state: &'a TaskState,
    /// Leaving tables whose last changes have been applied.
    pub settled: &'a BTreeSet<TableId>,
}

type Selected = BTreeMap<TableId, TableName>;

impl Surveyor<'_> {
    pub async fn survey(&self) -> Result<Survey> {
        let selector = Selector::new(&self.spec.tables)?;
        let selected = self.select(&selector).await?;
        let mut survey = Survey::default();
        if self.state.patterns != self.spec.tables.include {
            survey.updates.push(Update::Patterns(self.spec.tables.include.clone()));
        }
        let reloaded = self.reloads(&selected, &mut survey)?;
        let retired = self.sort_out(&selector, &selected, &reloaded, &mut survey);

        let is_due = |id: &&TableId| reloaded.contains(id) || !self.state.tables.contains_key(id);
        let due: Vec<_> = selected.keys().filter(is_due).cloned().collect();
        if due.is_empty() {
            return Ok(survey);
        }
        let mut layouts = Vec::new();
        for (id, described) in due.iter().zip(self.source.describe(&due).await?) {
            match described {
                Ok(layout) => layouts.push(layout),
                Err(error) => self.refuse(id, &selected[id], *error.problem, &mut survey),
            }
        }
        let mut owners: BTreeMap<_, _> = self
            .state
            .tables
            .iter()
            .map(|(id, table)| (self.target.place(&table.definition.name), id))
            .collect();
        for (layout, inspection) in layouts.iter().zip(self.target.inspect(&layouts).await?) {
            let (id, name) = (&layout.table.id, &layout.table.name);
            let owner = *owners.entry(self.target.place(name)).or_insert(id);
            let rival =
                selected.get(owner).filter(|rival| self.target.place(rival) == self.target.place(name));
            let destination = match rival {
                _ if self.state.tables.contains_key(id) => {
                    Ok(self.reload_destination(layout, &inspection, &mut survey))
                }
                _ if owner == id => first_destination(name, inspection),
                Some(rival) => Err(name_clash(name, rival)),
                None if retired.contains(owner) => {
                    owners.insert(self.target.place(name), id);
                    Ok(self.take_over(owner, &inspection, &mut survey))
                }
                None => {
                    survey.waiting += 1;
                    continue;
                }
            };
            match destination {
                Ok(into) => survey.admit(layout, into),
                Err(problem) => self.refuse(id, name, problem, &mut survey),
            }
        }
        Ok(survey)
    }

    async fn select(&self, selector: &Selector) -> Result<Selected> {
        let listing = self.source.list().await?;
        // A pattern that once matched is no mistake, even if its table has been dropped since.
        let is_new = |pattern: &&str| !self.state.patterns.iter().any(|known| known == pattern);
        let unmatched = selector.include.unmatched(listing.iter().map(|(_, name)| name));
        if let Some(pattern) = unmatched.into_iter().find(is_new) {
            let example = listing.first().map(|(_, name)| format!(", such as {name}")).unwrap_or_default();
            return Err(Error::setup(
                "no-matching-table",
                format!("the pattern {pattern} in spec.tables.include matches no table of the source"),
                format!("correct or remove it; patterns are case-sensitive, and match whole names{example}"),
            ));
        }
        let selected: Selected = listing.into_iter().filter(|(_, name)| selector.selects(name)).collect();
        if selected.is_empty() && self.state.tables.is_empty() {
            let message = "spec.tables.exclude leaves out every table that spec.tables.include matches";
            return Err(Error::setup(
                "no-matching-table",
                message,
                "narrow the patterns in spec.tables.exclude",
            ));
        }
        Ok(selected)
    }

    /// The stored tables that a request not yet run names. Requests that are there at the first start
    /// count as run.
    fn reloads(&self, selected: &Selected, survey: &mut Survey) -> Result<BTreeSet<TableId>> {
        let mut reloaded = BTreeSet::new();
        for reload in self.spec.reloads.iter().filter(|reload| !self.state.reloads_done.contains(&reload.id))
        {
            let patterns = Patterns::new(&reload.tables)?;
            let stored = self.state.tables.iter().map(|(id, table)| (id, &table.definition.name));
            let names = || stored.clone().chain(selected);
            match patterns.unmatched(names().map(|(_, name)| name)).first() {
                Some(pattern) if self.state.checkpoint.is_some() => survey.warnings.push(Problem::new(
                    "no-matching-table",
                    format!(
                        "the reload {} has not run: its pattern {pattern} matches no table of the task",
                        reload.id
                    ),
                    "correct the pattern in spec.reloads",
                )),
                _ => {
                    reloaded
                        .extend(names().filter(|(_, name)| patterns.matches(name)).map(|(id, _)| id.clone()));
                    survey.updates.push(Update::ReloadDone(reload.id.clone()));
                }
            }
        }
        Ok(reloaded)
    }

    /// Deals with stored tables that have left the selection or come back. Returns the retired ones.
    fn sort_out(
        &self,
        selector: &Selector,
        selected: &Selected,
        reloaded: &BTreeSet<TableId>,
        survey: &mut Survey,
    ) -> BTreeSet<TableId> {
        let mut retired = BTreeSet::new();
        for (id, table) in &self.state.tables {
            let is_flowing =
                matches!(table.phase, TablePhase::Streaming { .. } | TablePhase::CatchingUp { .. });
            let name = &table.definition.name;
            if selected.contains_key(id) {
                if table.phase == TablePhase::Retired && !reloaded.contains(id) {
                    let problem = needs_reload(name, "it missed changes while the task did not select it");
                    survey.updates.push(Update::Phase(id.clone(), TablePhase::Suspended { problem }));
                }
            } else if is_flowing
                && selector.selects(name)
                && !self.settled.contains(id)
                && !reloaded.contains(id)
            {
                survey.leaving.insert(id.clone());
            } else {
                retired.insert(id.clone());
                if table.phase != TablePhase::Retired {
                    survey.updates.push(Update::Phase(id.clone(), TablePhase::Retired));
                }
            }
        }
        retired
    }

    fn reload_destination(
        &self,
        layout: &Layout,
        inspection: &Inspection,
        survey: &mut Survey,
    ) -> Destination {
        let stored = &self.state.tables[&layout.table.id];
        match &stored.phase {
            // The first load has stored nothing that is not simply replaced.
            TablePhase::Loading { into, attempt: None } => *into,
            TablePhase::Loading { into: Destination::Created, attempt: Some(attempt) } => {
                survey.steps.push(Step::Ddl(Ddl::DropTable(Layout::neutral(attempt.definition.clone()))));
                Destination::Created
            }
            _ if inspection.occupancy == Occupancy::Absent && stored.definition.name == layout.table.name => {
                Destination::Created
            }
            _ => Destination::Scratch,
        }
    }

    /// The source uses a retired table's name again, so that table is kept under another.
    fn take_over(&self, owner: &TableId, inspection: &Inspection, survey: &mut Survey) -> Destination {
        let from = self.state.tables[owner].definition.name.clone();
        if inspection.occupancy != Occupancy::Absent {
            survey.steps.push(Step::Ddl(Ddl::RenameTable { to: schema::archive_table_name(&from), from }));
        }
        survey.updates.push(Update::Forget(owner.clone()));
        Destination::Created
    }

    fn refuse(&self, id: &TableId, name: &TableName, problem: Problem, survey: &mut Survey) {
        if self.state.tables.contains_key(id) {
            let remedy = format!("{}; then ask for another reload", problem.remedy);
            let problem = Problem { remedy, ..problem };
            survey.updates.push(Update::Phase(id.clone(), TablePhase::Suspended { problem }));
        } else {
            survey.refused.insert(id.clone(), (name.clone(), problem));
        }
    }
}

impl Survey {
    fn admit(&mut self, layout: &Arc<Layout>, into: Destination) {
        // A table that is reloaded keeps its definition until its rows are replaced.
        if into != Destination::Scratch {
            self.updates.push(Update::Definition(Arc::new(layout.table.clone())));
        }
        self.updates.push(Update::Phase(layout.table.id.clone(), TablePhase::load(into)));
    }

    /// Why a task that has never run should not start at all. Rows in the target suggest that it is
    /// the wrong database, so they stop more than their own table.
    pub fn first_refusal(&self) -> Option<&Problem> {
        let mut problems = self.refused.values().map(|(_, problem)| problem);
        let admits_none = !self.updates.iter().any(|update| matches!(update, Update::Phase(..)));
        problems.find(|problem| admits_none || problem.code == TARGET_NOT_EMPTY)
    }
}

fn first_destination(name: &TableName, inspection: Inspection) -> Result<Destination, Problem> {
    match (inspection.occupancy, inspection.refusal) {
        (Occupancy::Populated, _) => Err(Problem::new(
            TARGET_NOT_EMPTY,
            format!("the target already has rows in table {name}"),
            "empty or drop that table, or leave it out with spec.tables.exclude",
        )),
        (_, Some(error)) => Err(*error.problem),
        (Occupancy::Absent, None) => Ok(Destination::Created),
        (Occupancy::Empty, None) => Ok(Destination::Existing),
    }
}

fn name_clash(name: &TableName, rival: &TableName) -> Problem {
    Problem::new(
        "name-clash",
        format!("tables {name} and {rival} would be the same table in the target"),
        "leave one of them out with spec.tables.exclude",
    )
}
