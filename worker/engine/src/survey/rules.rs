//! What the manifest's rules, and edits to them, mean for the tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_crds::StoreMode;
use tailrace_model::{Error, Layout, Problem, Result, Step, Table, TableId};

use super::{
    Census, Survey, Surveyor,
    admit::{Candidate, name_clash},
};
use crate::{
    history,
    mapping::Mapping,
    route::needs_reload,
    schema,
    state::{Standpoint, TablePhase, TableState, Update},
};

impl Surveyor<'_> {
    /// Fails if a rule that conceals columns matches nothing at the source as it is now.
    pub(super) async fn check_concealment(&self, census: &Census) -> Result<()> {
        let concerned = census.selected.iter().filter(|(_, name)| self.rules.conceals_in(name));
        let ids: Vec<_> = concerned.map(|(id, _)| id.clone()).collect();
        let described = if ids.is_empty() { Vec::new() } else { self.source.describe(&ids).await? };
        let tables: Vec<_> = described.iter().flatten().map(|layout| &layout.table).collect();
        let unreadable = described.iter().find_map(|layout| layout.as_ref().err());
        self.rules.check_concealment(&tables).map_err(|error| unreadable.cloned().unwrap_or(error))
    }

    /// A detached partition or an heir would bring the clear values of its parent's concealed columns.
    pub(super) async fn refuse_bare_offshoots(
        &self,
        candidates: &mut Vec<Candidate>,
        survey: &mut Survey,
    ) -> Result<()> {
        let concealed = |mapping: &Mapping, table: &Table| -> BTreeSet<String> {
            let ids = mapping.design(table).concealed;
            table
                .columns
                .iter()
                .filter(|column| ids.contains(&column.id))
                .map(|column| column.name.clone())
                .collect()
        };
        if candidates.is_empty() || self.rules.concealing_scopes().is_empty() {
            return Ok(());
        }
        let stored = self.state.tables.values().map(|table| (&*table.mapping, &*table.definition));
        let parents: Vec<_> =
            stored.chain(candidates.iter().map(|it| (&it.mapping, &it.source.table))).collect();
        let mut required = self.state.selection.offshoots.clone();
        for (mapping, parent) in
            parents.into_iter().filter(|(_, parent)| self.rules.conceals_in(&parent.name))
        {
            for id in self.source.offshoots(parent).await? {
                required.entry(id).or_default().extend(concealed(mapping, parent));
            }
        }
        candidates.retain(|Candidate { source, mapping, .. }| {
            let table = &source.table;
            let Some(names) =
                required.remove(&table.id).filter(|_| !self.state.tables.contains_key(&table.id))
            else {
                return true;
            };
            let own = concealed(mapping, table);
            let Some(bare) =
                names.difference(&own).find(|name| table.columns.iter().any(|column| column.name == **name))
            else {
                return true;
            };
            let message =
                format!("table {} holds rows of a table whose column {bare} a rule conceals", table.name);
            let remedy = "add it to that rule, or leave it out with spec.tables.exclude";
            survey.refused.insert(
                table.id.clone(),
                (table.name.clone(), Problem::new("unconcealed-child", message, remedy)),
            );
            survey.offshoots.insert(table.id.clone(), names);
            false
        });
        Ok(())
    }

    /// For a stored table that no reload names. Returns whether an edit has stopped it.
    pub(super) fn follow_edit(&self, id: &TableId, table: &TableState, survey: &mut Survey) -> bool {
        let (source, stored) = (&table.definition, &table.mapping);
        let at = match table.phase {
            TablePhase::Streaming { since } => Some(Standpoint::at(self.state.position().max(since))),
            TablePhase::CatchingUp(at) | TablePhase::Held { at, .. } => Some(at),
            TablePhase::Loaded => None,
            _ => return false,
        };
        if stored.is_stale && at.is_some() && !self.spec.store_changes.replaces_apply() {
            let problem = needs_reload(&source.name, "its changes were stored in place of being applied");
            survey.updates.push(Update::Phase(id.clone(), TablePhase::Suspended { problem }));
            return true;
        }
        let edited = stored.following(self.rules, &source.name);
        if edited.recipe == stored.recipe || stored.is_set_aside {
            return false;
        }
        let (old, new) = (stored.design(source), edited.design(source));
        if new.may_follow(&old) {
            survey
                .steps
                .extend(schema::rename_and_relax(&old.table, &new.table).0.into_iter().map(Step::Ddl));
            survey.updates.push(Update::Mapping(id.clone(), Arc::new(edited)));
            return false;
        }
        let mut problem =
            needs_reload(&source.name, "its rules have been edited, and its rows were made by the old ones");
        let Some(at) = at else {
            survey.updates.push(Update::Phase(id.clone(), TablePhase::Suspended { problem }));
            return true;
        };
        problem.remedy += ", or take the edit back";
        let held = TablePhase::Held { at, kinds: Vec::new(), approval: String::new(), problem };
        survey.updates.extend((held != table.phase).then(|| Update::Phase(id.clone(), held)));
        true
    }

    /// Gives each table that will take changes its place to store them.
    pub(super) async fn prepare_history(&self, survey: &mut Survey) -> Result<()> {
        let settings = &self.spec.store_changes;
        if !settings.enabled {
            return Ok(());
        }
        let mut planned = self.state.without_notes();
        survey.updates.iter().cloned().for_each(|update| planned.apply(update));
        let place =
            |table: &TableState| (self.target.place(&table.target_name()), table.definition.name.clone());
        let taken: BTreeMap<_, _> = planned.tables.values().map(place).collect();
        let mut fresh = Vec::new();
        for (id, table) in planned.tables.iter().filter(|(_, table)| table.phase.is_captured()) {
            let mut mapping = Mapping::clone(&table.mapping);
            mapping.is_stale |= settings.only;
            if mapping.history.is_none() {
                let layout = history::layout(settings, self.target, &Layout::neutral(table.in_target()))?;
                let name = &layout.table.name;
                if let Some(rival) = taken.get(&self.target.place(name)) {
                    let remedy = "set another spec.storeChanges.suffix".into();
                    return Err(Error::from(Problem { remedy, ..name_clash(name, rival) }));
                }
                if settings.mode == StoreMode::ChangeTables || fresh.is_empty() {
                    survey.steps.extend(history::steps(settings, None, &layout).into_iter().map(Step::Ddl));
                    fresh.push(layout.clone());
                }
                mapping.history = Some(layout.table.clone());
            }
            survey
                .updates
                .extend((mapping != *table.mapping).then(|| Update::Mapping(id.clone(), Arc::new(mapping))));
        }
        if fresh.is_empty() || settings.mode == StoreMode::AuditTable {
            return Ok(());
        }
        self.target.inspect(&fresh).await?.into_iter().find_map(|found| found.refusal).map_or(Ok(()), Err)
    }
}
