//! Decides what a schema change or a truncate means for the target: follow it, ignore it, or stop the table.

use std::{collections::BTreeSet, sync::Arc};

use tailrace_crds::DdlAction;
use tailrace_model::{Ddl, Layout, Problem, Table, TableId, TableName};

use super::table::{Flow, Route, Routes};
use crate::{
    apply::Alteration,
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
        let (new, id) = (&layout.table, &layout.table.id);
        let route = routes.get_mut(id)?;
        if let Some(problem) = layout.fault.clone() {
            return Some(stop(route, TablePhase::Suspended { problem }));
        }
        if *route.definition == *new {
            route.projection = Some(route.mapping.project(layout));
            return None;
        }
        let proof = match schema::has_same_key(&route.definition, new) {
            true => self.session.source.vouch(&route.definition, new),
            false => Err("its key has changed".into()),
        };
        if let Err(reason) = proof {
            return Some(self.lapse(route, &reason));
        }
        let mut changes = schema::differences(&route.definition, new);
        changes.retain(|change| change.column.is_none_or(|column| !route.mapping.hidden.contains(&column)));
        if let Some(held) = self.hold(route, &changes) {
            return Some(held);
        }
        let (old, mapping) = (route.mapping.table(&route.definition), self.remap(route, &changes));
        let projection = mapping.project(layout);
        let names: BTreeSet<_> = projection.layout.table.columns.iter().map(|column| &column.name).collect();
        if names.len() < projection.layout.table.columns.len() {
            return Some(self.lapse(route, "a column has taken the name that an ignored rename left to another; set spec.ddl.renameColumn to Follow"));
        }
        let mut alteration = Alteration {
            at: Some(self.at),
            ddl: self.steps(route, &old, &projection.layout, &changes),
            updates: record(route, changes),
        };
        if mapping != *route.mapping {
            route.mapping = Arc::new(mapping);
            alteration.updates.push(Update::Mapping(id.clone(), route.mapping.clone()));
        }
        route.definition = Arc::new(new.clone());
        alteration.updates.push(Update::Definition(route.definition.clone()));
        let name = route.projection.insert(projection).layout.table.name.clone();
        if old.name != name {
            self.vacate(routes, id, &name, &mut alteration);
        }
        Some(alteration)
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
                (DdlKind::RenameTable, true, _) => mapping.name = None,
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
            let from = route.mapping.name.as_ref().unwrap_or(&route.definition.name).clone();
            if self.session.target.place(&from) == place {
                let to = schema::archive_table_name(&from);
                route.mapping =
                    Arc::new(Mapping { name: Some(to.clone()), ..Mapping::clone(&route.mapping) });
                route.projection = None;
                alteration.updates.push(Update::Mapping(id.clone(), route.mapping.clone()));
                alteration.ddl.insert(0, Ddl::RenameTable { from, to });
            }
        }
    }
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
