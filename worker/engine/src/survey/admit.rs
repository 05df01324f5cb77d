//! Tables that are to be loaded: new ones, and those that a reload names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_crds::{IfTableExists, StopPoint};
use tailrace_model::{
    Ddl, Inspection, Layout, Occupancy, Position, Problem, Result, Step, TableId, TableName,
};

use super::{Census, Survey, Surveyor, TARGET_NOT_EMPTY, creation, stored::Gone};
use crate::{
    mapping::Mapping,
    patterns::Selector,
    schema,
    state::{Destination, TablePhase, TableState, Update},
};

impl Surveyor<'_> {
    /// Returns the tables that were selected but could not start.
    pub(super) async fn admit_due(
        &self,
        census: &Census,
        gone: &BTreeMap<TableId, Gone>,
        survey: &mut Survey,
    ) -> Result<BTreeSet<TableId>> {
        let (due, created) = self.due(census, survey)?;
        let layouts = self.describe(&due, census, survey).await?;
        let place = |name: &TableName| self.target.place(name);
        let mut owners: BTreeMap<_, _> =
            self.state.tables.iter().map(|(id, table)| (place(table.target_name()), id)).collect();
        let inspections = if layouts.is_empty() { Vec::new() } else { self.target.inspect(&layouts).await? };
        let mut awaited: BTreeSet<_> = due
            .iter()
            .filter(|id| !created.contains(id) && !self.state.tables.contains_key(id))
            .cloned()
            .collect();
        for (layout, mut inspection) in layouts.iter().zip(inspections) {
            let (id, name) = (&layout.table.id, &layout.table.name);
            if let Some(stored) = self.state.tables.get(id) {
                let is_dropped = |owner: &TableId| gone.get(owner) == Some(&Gone::Dropped);
                if let Some(owner) =
                    owners.get(&place(name)).filter(|owner| **owner != id && !is_dropped(owner))
                {
                    self.make_way(owner, census, survey);
                }
                reload(stored, layout, &inspection, survey);
                continue;
            }
            let owner = *owners.entry(place(name)).or_insert(id);
            let kept_name = self.state.tables.get(owner).and_then(|table| table.mapping.name.as_ref());
            let rival =
                census.selected.get(owner).filter(|rival| place(kept_name.unwrap_or(rival)) == place(name));
            match (rival, gone.get(owner)) {
                _ if owner == id => {}
                (Some(rival), _) => {
                    self.refuse(id, name, name_clash(name, rival), survey);
                    continue;
                }
                (None, Some(fate)) => {
                    self.take_over(owner, *fate, &mut inspection, survey);
                    owners.insert(place(name), id);
                }
                (None, None) => {
                    survey.waiting += 1;
                    continue;
                }
            }
            match self.admit(layout, inspection, created.contains(id), survey) {
                Ok(()) => drop(awaited.remove(id)),
                Err(problem) => self.refuse(id, name, problem, survey),
            }
        }
        Ok(awaited)
    }

    /// The tables to describe, and those of them that the source has created since the task's last look.
    fn due(&self, census: &Census, survey: &mut Survey) -> Result<(Vec<TableId>, BTreeSet<TableId>)> {
        let (known, mut due, mut created) = (&self.state.selection, Vec::new(), BTreeSet::new());
        let earlier = Selector::new(&known.include, &known.exclude)?;
        for (id, name) in &census.selected {
            if self.state.tables.contains_key(id) {
                due.extend(census.reloaded.get(id).cloned());
            } else if !earlier.selects(name) || known.awaited.contains(id) || census.reloaded.contains(id) {
                due.push(id.clone());
            } else {
                match self.decide(id, name, &creation(), &Mapping::default()) {
                    Ok(true) => {
                        due.push(id.clone());
                        created.insert(id.clone());
                    }
                    Ok(false) => {}
                    Err(problem) => self.refuse(id, name, problem, survey),
                }
            }
        }
        Ok((due, created))
    }

    /// As the target is to have them.
    async fn describe(
        &self,
        due: &[TableId],
        census: &Census,
        survey: &mut Survey,
    ) -> Result<Vec<Arc<Layout>>> {
        let mut layouts = Vec::new();
        let descriptions = if due.is_empty() { Vec::new() } else { self.source.describe(due).await? };
        for (id, described) in due.iter().zip(descriptions) {
            match (described, self.state.tables.get(id)) {
                (Ok(layout), Some(stored)) => {
                    layouts.push(stored.mapping.for_reload(&self.spec.ddl).project(&layout).layout)
                }
                (Ok(layout), None) => layouts.push(layout),
                (Err(error), _) => self.refuse(id, &census.selected[id], *error.problem, survey),
            }
        }
        Ok(layouts)
    }

    /// A reload is to give its table the name that this one has in the target, and no longer at the source.
    fn make_way(&self, owner: &TableId, census: &Census, survey: &mut Survey) {
        let has_left = |table: &&TableState| {
            census
                .selected
                .get(owner)
                .is_none_or(|now| self.target.place(now) != self.target.place(table.target_name()))
        };
        if let Some(table) = self.state.tables.get(owner).filter(has_left) {
            let (from, to) = (table.target_name().clone(), schema::archive_table_name(table.target_name()));
            let mapping = Mapping { name: Some(to.clone()), ..Mapping::clone(&table.mapping) };
            survey.steps.push(Step::Ddl(Ddl::RenameTable { from, to }));
            survey.updates.push(Update::Mapping(owner.clone(), Arc::new(mapping)));
        }
    }

    /// The source uses the name of a table that has gone, so that table is kept under another.
    fn take_over(&self, owner: &TableId, fate: Gone, inspection: &mut Inspection, survey: &mut Survey) {
        let from = self.state.tables[owner].target_name().clone();
        if inspection.occupancy != Occupancy::Absent {
            if fate == Gone::Kept {
                survey
                    .steps
                    .push(Step::Ddl(Ddl::RenameTable { to: schema::archive_table_name(&from), from }));
            }
            *inspection = Inspection { occupancy: Occupancy::Absent, refusal: None };
        }
        survey.updates.push(Update::Forget(owner.clone()));
    }

    /// Nothing is planned for a table that is refused.
    fn admit(
        &self,
        layout: &Arc<Layout>,
        inspection: Inspection,
        is_created: bool,
        survey: &mut Survey,
    ) -> Result<(), Problem> {
        let (settings, table) = (&self.spec.full_load, &layout.table);
        // A new table's first rows are changes too, though the log may not have been kept for them.
        let is_loaded = settings.enabled || is_created;
        let (mut ddl, mut into) = self.prepare_table(layout, inspection, is_loaded)?;
        let is_early = !is_loaded || settings.stop_at.contains(&StopPoint::AfterCreatingTables);
        if into == Destination::Created && is_early && self.target.abilities().log.is_none() {
            ddl.extend([Ddl::CreateTable(layout.clone()), Ddl::BuildKey(layout.clone())]);
            into = Destination::Prepared;
        }
        survey.steps.extend(ddl.into_iter().map(Step::Ddl));
        let phase = if is_loaded {
            TablePhase::load(into)
        } else {
            TablePhase::Streaming { since: Position::default() }
        };
        survey
            .updates
            .extend([Update::Definition(Arc::new(table.clone())), Update::Phase(table.id.clone(), phase)]);
        if into == Destination::Appended {
            survey.updates.push(Update::Mapping(
                table.id.clone(),
                Arc::new(Mapping { has_other_rows: true, ..Mapping::default() }),
            ));
        }
        if is_created {
            survey.record(&table.name, 0, creation());
        }
        Ok(())
    }

    /// What `ifTableExists` makes of whatever stands in the table's place.
    fn prepare_table(
        &self,
        layout: &Arc<Layout>,
        inspection: Inspection,
        is_loaded: bool,
    ) -> Result<(Vec<Ddl>, Destination), Problem> {
        let name = &layout.table.name;
        let fits = inspection.refusal.map_or(Ok(()), |error| Err(*error.problem));
        match (inspection.occupancy, self.spec.full_load.if_table_exists) {
            (Occupancy::Absent, _) => fits.map(|()| (vec![], Destination::Created)),
            // A second task's files would take the names of the first one's.
            (Occupancy::Populated, _) if self.target.abilities().log.is_some() => Err(Problem::new(
                TARGET_NOT_EMPTY,
                format!("the target already has files of table {name}"),
                "move them away, choose another location, or leave the table out with spec.tables.exclude",
            )),
            _ if !is_loaded => fits.map(|()| (vec![], Destination::Existing)),
            (_, IfTableExists::DropAndCreate) => {
                Ok((vec![Ddl::DropTable(layout.clone())], Destination::Created))
            }
            (_, IfTableExists::Archive) => Ok((
                vec![Ddl::RenameTable { from: name.clone(), to: schema::archive_table_name(name) }],
                Destination::Created,
            )),
            (Occupancy::Empty, _) => fits.map(|()| (vec![], Destination::Existing)),
            (Occupancy::Populated, IfTableExists::Truncate) => {
                fits.map(|()| (vec![Ddl::Truncate(layout.clone())], Destination::Existing))
            }
            (Occupancy::Populated, IfTableExists::Keep) => fits.map(|()| (vec![], Destination::Appended)),
            (Occupancy::Populated, IfTableExists::RequireEmpty) => Err(Problem::new(
                TARGET_NOT_EMPTY,
                format!("the target already has rows in table {name}"),
                "empty or drop that table, leave it out with spec.tables.exclude, or set spec.fullLoad.ifTableExists",
            )),
        }
    }

    fn refuse(&self, id: &TableId, name: &TableName, problem: Problem, survey: &mut Survey) {
        if self.state.tables.contains_key(id) {
            let problem =
                Problem { remedy: format!("{}; then ask for another reload", problem.remedy), ..problem };
            survey.updates.push(Update::Phase(id.clone(), TablePhase::Suspended { problem }));
        } else {
            survey.refused.insert(id.clone(), (name.clone(), problem));
        }
    }
}

/// The table keeps its stored definition until the load has a newer one to store.
fn reload(stored: &TableState, layout: &Layout, inspection: &Inspection, survey: &mut Survey) {
    let id = &layout.table.id;
    let phase = match &stored.phase {
        // A load that is under way starts again, with what it has written so far in view.
        TablePhase::Loading { into, attempt } => {
            TablePhase::Loading { into: *into, attempt: attempt.as_ref().map(|attempt| attempt.abandoned()) }
        }
        _ if inspection.occupancy == Occupancy::Absent && *stored.target_name() == layout.table.name => {
            TablePhase::load(Destination::Created)
        }
        _ => TablePhase::load(Destination::Scratch),
    };
    survey.updates.extend([Update::Phase(id.clone(), phase), Update::Skipped(id.clone(), 0)]);
}

fn name_clash(name: &TableName, rival: &TableName) -> Problem {
    Problem::new(
        "name-clash",
        format!("tables {name} and {rival} would be the same table in the target"),
        "leave one of them out with spec.tables.exclude",
    )
}
