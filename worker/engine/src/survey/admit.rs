//! Tables that are to be loaded: new ones, and those that a reload names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_crds::{IfTableExists, StopPoint};
use tailrace_model::{
    Ddl, Inspection, Kind, Layout, Occupancy, Position, Problem, Result, Step, TableId, TableName,
};

use super::{Census, Survey, Surveyor, TARGET_NOT_EMPTY, creation, stored::Gone};
use crate::{
    mapping::Mapping,
    patterns::Selector,
    schema,
    state::{Destination, TablePhase, TableState, Update},
};

pub(super) struct Candidate {
    pub source: Arc<Layout>,
    pub mapping: Mapping,
    /// As the target is to have it.
    layout: Arc<Layout>,
}

impl Surveyor<'_> {
    /// Returns the tables that were selected but could not start.
    pub(super) async fn admit_due(
        &self,
        census: &Census,
        gone: &BTreeMap<TableId, Gone>,
        survey: &mut Survey,
    ) -> Result<BTreeSet<TableId>> {
        let (due, created) = self.due(census, survey)?;
        let mut candidates = self.describe(&due, census, survey).await?;
        self.refuse_bare_offshoots(&mut candidates, survey).await?;
        let layouts: Vec<_> = candidates.iter().map(|candidate| candidate.layout.clone()).collect();
        let mut shared = self.shared_tables(census);
        let place = |name: &TableName| self.target.place(name);
        let mut owners: BTreeMap<_, _> =
            self.state.tables.iter().map(|(id, table)| (place(&table.target_name()), id)).collect();
        let inspections = if layouts.is_empty() { Vec::new() } else { self.target.inspect(&layouts).await? };
        let mut awaited: BTreeSet<_> = due
            .iter()
            .filter(|id| !created.contains(id) && !self.state.tables.contains_key(id))
            .cloned()
            .collect();
        let mapping_of = |id: &TableId, name: &TableName| match self.state.tables.get(id) {
            Some(stored) => Mapping::clone(&stored.mapping),
            None => Mapping::default().following(self.rules, name),
        };
        for (candidate, mut inspection) in candidates.iter().zip(inspections) {
            let (source, mapping, layout) = (&candidate.source.table, &candidate.mapping, &candidate.layout);
            let (id, name) = (&layout.table.id, &layout.table.name);
            if mapping.recipe.is_merged() {
                let owner = *owners.entry(place(name)).or_insert(id);
                let rival = census.selected.get(owner).filter(|rival| {
                    owner != id
                        && !mapping_of(owner, rival).recipe.is_merged()
                        && !census.reloaded.contains(owner)
                });
                let admitted = match rival {
                    Some(rival) => Err(name_clash(&source.name, rival)),
                    None => self.admit_merged((source, mapping, layout), inspection, &mut shared, survey),
                };
                match admitted {
                    Ok(()) => drop(awaited.remove(id)),
                    Err(problem) => self.refuse(id, &source.name, problem, survey),
                }
                continue;
            }
            // It leaves a shared table for one of its own.
            let has_moved = |stored: &&TableState| stored.mapping.recipe.is_merged();
            if let Some(stored) = self.state.tables.get(id).filter(|stored| !has_moved(stored)) {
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
            let rival = census
                .selected
                .get(owner)
                .filter(|rival| place(&mapping_of(owner, rival).target_name(rival)) == place(name));
            match (rival, gone.get(owner)) {
                _ if owner == id => {}
                (Some(rival), _) => {
                    self.refuse(id, &source.name, name_clash(&source.name, rival), survey);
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
            match self.admit(candidate, inspection, created.contains(id), survey) {
                Ok(()) => drop(awaited.remove(id)),
                Err(problem) => self.refuse(id, &source.name, problem, survey),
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

    /// Those that the source can describe and the rules can apply to.
    async fn describe(
        &self,
        due: &[TableId],
        census: &Census,
        survey: &mut Survey,
    ) -> Result<Vec<Candidate>> {
        let is_concerned = |id: &TableId| self.rules.conceals_in(&census.selected[id]);
        let concealment =
            if due.iter().any(is_concerned) { self.check_concealment(census).await } else { Ok(()) };
        let descriptions = if due.is_empty() { Vec::new() } else { self.source.describe(due).await? };
        let mut candidates = Vec::new();
        for (id, described) in due.iter().zip(descriptions) {
            let candidate = described.and_then(|source| {
                concealment.clone().or_else(|error| if is_concerned(id) { Err(error) } else { Ok(()) })?;
                let stored =
                    self.state.tables.get(id).map(|stored| stored.mapping.for_reload(&self.spec.ddl));
                let mapping = stored.unwrap_or_default().following(self.rules, &source.table.name);
                Ok(Candidate { layout: mapping.project(&source, self.rules)?.layout, source, mapping })
            });
            match candidate {
                Ok(candidate) => candidates.push(candidate),
                Err(error) if error.kind == Kind::Transient => return Err(error),
                // A slip in the rules is mended before any table starts.
                Err(error)
                    if self.state.checkpoint.is_none()
                        && matches!(&*error.problem.code, "bad-rule" | "bad-expression") =>
                {
                    return Err(error);
                }
                Err(error) => self.refuse(id, &census.selected[id], *error.problem, survey),
            }
        }
        Ok(candidates)
    }

    /// A reload is to give its table the name that this one has in the target, and no longer at the source.
    fn make_way(&self, owner: &TableId, census: &Census, survey: &mut Survey) {
        let has_left = |table: &&TableState| {
            census.selected.get(owner).is_none_or(|now| {
                self.target.place(&table.mapping.recipe.name(now)) != self.target.place(&table.target_name())
            })
        };
        if let Some(table) = self.state.tables.get(owner).filter(has_left) {
            let (from, to) = (table.target_name(), schema::archive_table_name(&table.target_name()));
            let mapping = table.mapping.set_aside(to.clone());
            survey.steps.push(Step::Ddl(Ddl::RenameTable { from, to }));
            survey.updates.push(Update::Mapping(owner.clone(), Arc::new(mapping)));
        }
    }

    /// The source uses the name of a table that has gone, so that table is kept under another.
    fn take_over(&self, owner: &TableId, fate: Gone, inspection: &mut Inspection, survey: &mut Survey) {
        let from = self.state.tables[owner].target_name();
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
        Candidate { source, mapping, layout }: &Candidate,
        inspection: Inspection,
        is_created: bool,
        survey: &mut Survey,
    ) -> Result<(), Problem> {
        let (settings, table) = (&self.spec.full_load, &source.table);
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
        let mapping = Mapping { has_other_rows: into == Destination::Appended, ..mapping.clone() };
        if mapping != Mapping::default() || self.state.tables.contains_key(&table.id) {
            survey.updates.push(Update::Mapping(table.id.clone(), Arc::new(mapping)));
        }
        if is_created {
            survey.record(&table.name, 0, creation());
        }
        Ok(())
    }

    /// What `ifTableExists` makes of whatever stands in the table's place.
    pub(super) fn prepare_table(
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
        _ if inspection.occupancy == Occupancy::Absent && stored.target_name() == layout.table.name => {
            TablePhase::load(Destination::Created)
        }
        _ => TablePhase::load(Destination::Scratch),
    };
    survey.updates.extend([Update::Phase(id.clone(), phase), Update::Skipped(id.clone(), 0)]);
}

pub(super) fn name_clash(name: &TableName, rival: &TableName) -> Problem {
    Problem::new(
        "name-clash",
        format!("tables {name} and {rival} would be the same table in the target"),
        "leave one of them out with spec.tables.exclude, or rename it in spec.rules",
    )
}
