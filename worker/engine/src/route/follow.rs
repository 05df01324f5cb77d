//! Decides what a schema change or a truncate means for the target: follow it, ignore it, or stop the table.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_crds::DdlAction;
use tailrace_model::{Ddl, Layout, Problem, Table, TableId, TableName};

use super::table::{Flow, Route, Routes};
use crate::{
    apply::Alteration,
    history,
    journal::Record,
    mapping::Mapping,
    schema::{self, DdlKind, Difference},
    session::Session,
    state::{Destination, Standpoint, TablePhase, Update},
};

/// A table that stops here gets the flow [`Flow::Discard`].
pub(super) struct Follower<'a> {
    pub session: &'a Session,
    /// Where the table stands just before the change.
    pub at: Standpoint,
    pub is_joining: bool,
}

impl Follower<'_> {
    /// What the target must do before it takes rows of this layout.
    pub fn redefine(&self, routes: &mut Routes, layout: &Arc<Layout>) -> Option<Alteration> {
        let id = &layout.table.id;
        let route = routes.get_mut(id)?;
        let (old_name, mapping) = (route.mapping.target_name(&route.definition.name), route.mapping.clone());
        let mut alteration = match self.follow(route, layout) {
            Ok(alteration) => alteration,
            Err(stop) => return Some(stop),
        };
        alteration
            .updates
            .extend((route.mapping != mapping).then(|| Update::Mapping(id.clone(), route.mapping.clone())));
        let name = route.mapping.target_name(&route.definition.name);
        if route.mapping.recipe.is_merged() {
            leave_out_shared_columns(routes, id, &name, &mut alteration);
        } else if old_name != name {
            self.vacate(routes, id, &name, &mut alteration);
        }
        (!alteration.updates.is_empty()).then_some(alteration)
    }

    /// The error is what stops the table.
    fn follow(&self, route: &mut Route, layout: &Arc<Layout>) -> Result<Alteration, Alteration> {
        if let Some(problem) = layout.fault.clone() {
            return Err(stop(route, TablePhase::Suspended { problem }));
        }
        let (session, new, is_changed) = (self.session, &layout.table, *route.definition != layout.table);
        let changes = if is_changed { self.allowed_changes(route, new)? } else { Vec::new() };
        let mut mapping = self.remap(route, &changes);
        if is_changed {
            self.follow_rules(route, &mut mapping, layout, &changes)?;
        }
        let projection =
            mapping.project(layout, &session.rules).map_err(|error| self.wait(route, *error.problem))?;
        let names: BTreeSet<_> = projection.layout.table.columns.iter().map(|column| &column.name).collect();
        if names.len() < projection.layout.table.columns.len() {
            return Err(self.lapse(route, "a column has taken the name that an ignored rename left to another; set spec.ddl.renameColumn to Follow"));
        }
        let mut ddl = match is_changed {
            true => self.steps(route, &route.mapping.table(&route.definition), &projection.layout, &changes),
            false => Vec::new(),
        };
        if mapping.recipe.is_merged()
            && !ddl.iter().all(|step| matches!(step, Ddl::AddColumn { .. } | Ddl::AllowNull { .. }))
        {
            return Err(self.lapse(route, "it shares its target table, whose columns it cannot change alone"));
        }
        let settings = &session.spec.store_changes;
        let history =
            settings.enabled.then(|| history::layout(settings, &*session.target, &projection.layout));
        route.history = history.transpose().map_err(|error| self.wait(route, *error.problem))?;
        if let Some(stored) = route.history.as_ref().filter(|it| mapping.history.as_ref() != Some(&it.table))
        {
            ddl.extend(history::steps(settings, mapping.history.as_ref(), stored));
            mapping.history = Some(stored.table.clone());
        }
        let mut alteration = Alteration { at: Some(self.at), ddl, updates: record(route, changes) };
        if is_changed {
            route.definition = Arc::new(new.clone());
            alteration.updates.push(Update::Definition(route.definition.clone()));
        }
        (route.mapping, route.projection) = (Arc::new(mapping), Some(projection));
        Ok(alteration)
    }

    fn allowed_changes(&self, route: &mut Route, new: &Table) -> Result<Vec<Difference>, Alteration> {
        let proof = match schema::has_same_key(&route.definition, new) {
            true => self.session.source.vouch(&route.definition, new),
            false => Err("its key has changed".into()),
        };
        proof.map_err(|reason| self.lapse(route, &reason))?;
        let mut changes = schema::differences(&route.definition, new);
        changes.retain(|change| change.column.is_none_or(|column| !route.mapping.hidden.contains(&column)));
        self.hold(route, &changes).map_or(Ok(changes), Err)
    }

    /// New names may meet other rules. The table goes on only if its rows are right by those too.
    fn follow_rules(
        &self,
        route: &mut Route,
        mapping: &mut Mapping,
        layout: &Layout,
        changes: &[Difference],
    ) -> Result<(), Alteration> {
        let (new, by_old_rules) = (&layout.table, mapping.design(&layout.table));
        if !mapping.is_set_aside {
            *mapping = mapping.following(&self.session.rules, &new.name);
        }
        let (old, design) = (route.mapping.design(&route.definition), mapping.design(new));
        design.keeps_concealed(&old, new).map_err(|error| self.wait(route, *error.problem))?;
        let is_added =
            |id| changes.iter().any(|change| change.kind == DdlKind::AddColumn && change.column == Some(id));
        let mut columns = new.columns.iter().zip(&layout.backfill);
        if !design.may_follow(&by_old_rules) || !design.treats_alike(&old, new) {
            Err(self.lapse(
                route,
                "after a rename, other rules apply to it, or its expressions read something else",
            ))
        } else if columns
            .any(|(column, default)| is_added(column.id) && !design.may_add(column.id, default.is_some()))
        {
            Err(self.lapse(route, "its rules would give a new column other values in the rows that it has"))
        } else {
            Ok(())
        }
    }

    /// The log is kept for the table, which is tried again.
    fn wait(&self, route: &mut Route, problem: Problem) -> Alteration {
        stop(route, TablePhase::Held { at: self.at, kinds: Vec::new(), approval: String::new(), problem })
    }

    /// Whether the truncate goes to the target, and what goes before it.
    pub fn truncate(&self, route: &mut Route) -> (bool, Alteration) {
        let (order, count) = self.at.partial.unwrap_or_default();
        let changes = vec![Difference::of_table(
            DdlKind::TruncateTable,
            format!("truncate at {} (change {})", self.session.source.show(order), count + 1),
        )];
        match self.hold(route, &changes) {
            Some(held) => (false, held),
            None => (
                self.follows(route, DdlKind::TruncateTable),
                Alteration { ddl: Vec::new(), at: None, updates: record(route, changes) },
            ),
        }
    }

    /// Only once [`Self::hold`] has let the change pass.
    fn follows(&self, route: &Route, kind: DdlKind) -> bool {
        kind.action(&self.session.spec.ddl, &route.mapping) != DdlAction::Ignore
    }

    fn hold(&self, route: &mut Route, changes: &[Difference]) -> Option<Alteration> {
        let (settings, table) = (&self.session.spec.ddl, &route.definition);
        let held: Vec<_> = changes
            .iter()
            .filter(|change| change.kind.action(settings, &route.mapping) == DdlAction::Hold)
            .cloned()
            .collect();
        let approval = schema::approval_id(&table.id, &held);
        if held.is_empty() || settings.approvals.contains(&approval) {
            return None;
        }
        let (kinds, problem) = (
            held.iter().map(|change| change.kind).collect(),
            schema::awaits_approval(&table.name, &held, &approval),
        );
        Some(stop(route, TablePhase::Held { at: self.at, kinds, approval, problem }))
    }

    /// The source cannot vouch for the table's rows. One that has not joined the stream yet is simply
    /// loaded again. Replacing the rows of any other is for the user to ask.
    fn lapse(&self, route: &mut Route, reason: &str) -> Alteration {
        let table = &route.definition.name;
        let may_reload = self.is_joining
            && !route.mapping.has_other_rows
            && self.session.spec.full_load.enabled
            && !self.session.source.lets_changes_wait();
        if !may_reload {
            return stop(route, TablePhase::Suspended { problem: needs_reload(table, reason) });
        }
        tracing::info!(%table, reason, "loading the table again");
        stop(route, TablePhase::load(Destination::Scratch))
    }

    fn remap(&self, route: &Route, changes: &[Difference]) -> Mapping {
        let (old, mut mapping) = (&route.definition, Mapping::clone(&route.mapping));
        for change in changes {
            let was = change.column.and_then(|column| schema::find(old, column));
            match (change.kind, self.follows(route, change.kind), was) {
                (DdlKind::RenameTable, true, _) => (mapping.name, mapping.is_set_aside) = (None, false),
                (DdlKind::RenameTable, false, _) => _ = mapping.name.get_or_insert_with(|| old.name.clone()),
                (DdlKind::RenameColumn, true, Some(was)) | (DdlKind::DropColumn, _, Some(was)) => {
                    drop(mapping.column_names.remove(&was.id))
                }
                (DdlKind::RenameColumn, false, Some(was)) => {
                    _ = mapping.column_names.entry(was.id).or_insert_with(|| was.name.clone())
                }
                (DdlKind::AddColumn, false, _) => mapping.hidden.extend(change.column),
                _ => {}
            }
        }
        mapping
    }

    fn steps(&self, route: &Route, old: &Table, layout: &Arc<Layout>, changes: &[Difference]) -> Vec<Ddl> {
        let dropped = changes
            .iter()
            .filter(|change| change.kind == DdlKind::DropColumn && self.follows(route, change.kind));
        let dropped = dropped.filter_map(|change| schema::find(old, change.column?));
        let mut steps: Vec<_> = dropped
            .map(|column| Ddl::DropColumn { table: old.name.clone(), column: column.name.clone() })
            .collect();
        steps.extend(schema::alter(old, layout));
        steps.retain(|step| {
            !matches!(step, Ddl::RetypeColumn { .. }) || self.follows(route, DdlKind::RetypeColumn)
        });
        steps
    }

    /// The source has given a table a name that another had. That one was dropped or renamed, and is
    /// kept under an archive name until its own next change says which.
    fn vacate(&self, routes: &mut Routes, renamed: &TableId, name: &TableName, alteration: &mut Alteration) {
        let place = self.session.target.place(name);
        for (id, route) in routes.iter_mut().filter(|(id, route)| *id != renamed && route.flow != Flow::Cache)
        {
            let from = route.mapping.target_name(&route.definition.name);
            if self.session.target.place(&from) == place {
                let to = schema::archive_table_name(&from);
                route.mapping = Arc::new(route.mapping.set_aside(to.clone()));
                route.projection = None;
                alteration.updates.push(Update::Mapping(id.clone(), route.mapping.clone()));
                alteration.ddl.insert(0, Ddl::RenameTable { from, to });
            }
        }
    }
}

/// Another source of a shared table may have added the same column already.
fn leave_out_shared_columns(routes: &Routes, id: &TableId, name: &TableName, alteration: &mut Alteration) {
    alteration.ddl.retain(|step| {
        let Ddl::AddColumn { layout, column, .. } = step else { return true };
        let others = routes.iter().filter(|(other, route)| {
            *other != id && route.mapping.target_name(&route.definition.name) == *name
        });
        let mut columns = others.flat_map(|(_, route)| route.mapping.table(&route.definition).columns);
        !columns.any(|other| other.name == layout.table.columns[*column].name)
    });
}

fn stop(route: &mut Route, phase: TablePhase) -> Alteration {
    route.flow = Flow::Discard;
    Alteration { ddl: Vec::new(), at: None, updates: vec![Update::Phase(route.definition.id.clone(), phase)] }
}

/// For the history of schema changes.
fn record(route: &mut Route, changes: Vec<Difference>) -> Vec<Update> {
    if changes.is_empty() {
        return Vec::new();
    }
    route.version += 1;
    let (table, version) = (&route.definition, route.version);
    vec![
        Update::Version(table.id.clone(), version),
        Update::Record(Record::Ddl { table: table.name.clone(), version, changes }),
    ]
}

pub(crate) fn needs_reload(table: &TableName, reason: &str) -> Problem {
    Problem::new(
        "reload-needed",
        format!("table {table} no longer follows its source: {reason}"),
        format!("add an entry with a new id to spec.reloads, with tables: [{:?}]", table.to_string()),
    )
}
