//! What happens to each table's changes, and to its definition when they show a new one.

use std::sync::Arc;

use foldhash::HashMap;
use tailrace_model::{Ddl, Layout, Position, Problem, Table, TableId, TableName};

use crate::{
    apply::Alteration,
    schema,
    session::Session,
    state::{Destination, TablePhase, TaskState, Update},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flow {
    Apply,
    /// The table is loading.
    Cache,
    Discard,
}

pub(super) struct Route {
    pub flow: Flow,
    /// Transactions up to here are in the table already or, while it loads, not in its cache.
    pub after: Position,
    pub definition: Arc<Table>,
    /// The layout last found to match `definition`.
    pub checked_serial: Option<u64>,
}

pub(super) struct Routes(pub HashMap<TableId, Route>);

impl Routes {
    pub fn new(state: &TaskState, from: Position) -> Self {
        let routes = state.tables.iter().map(|(id, table)| {
            let (flow, after) = match &table.phase {
                TablePhase::Loading { .. } => (Flow::Cache, from),
                TablePhase::CatchingUp { position } => (Flow::Apply, *position),
                TablePhase::Streaming { since } => (Flow::Apply, state.position().max(*since)),
                TablePhase::Suspended { .. } | TablePhase::Retired => (Flow::Discard, from),
            };
            (id.clone(), Route { flow, after, definition: table.definition.clone(), checked_serial: None })
        });
        Self(routes.collect())
    }

    /// What the target must do before it takes rows of this layout. If the source cannot vouch for
    /// the rows that the table has, the table stops here, and its flow becomes [`Flow::Discard`].
    pub fn follow(
        &mut self,
        session: &Session,
        layout: &Arc<Layout>,
        is_joining: bool,
    ) -> Option<Alteration> {
        let new = &layout.table;
        let route = self.0.get_mut(&new.id)?;
        route.checked_serial = Some(layout.serial);
        if *route.definition == *new {
            return None;
        }
        let old = route.definition.clone();
        let proof = match schema::has_same_key(&old, new) {
            true => session.source.vouch(&old, new),
            false => Err("its key has changed".into()),
        };
        if let Err(reason) = proof {
            route.flow = Flow::Discard;
            let phase = lapse(&new.name, &reason, is_joining);
            return Some(Alteration { ddl: Vec::new(), updates: vec![Update::Phase(new.id.clone(), phase)] });
        }
        route.definition = Arc::new(new.clone());
        let mut alteration =
            Alteration { ddl: Vec::new(), updates: vec![Update::Definition(route.definition.clone())] };
        if old.name != new.name {
            self.vacate(session, new, &mut alteration);
        }
        alteration.ddl.extend(schema::alter(&old, layout));
        Some(alteration)
    }

    /// The source has given this table a name that another had. That one was dropped or renamed, and
    /// is kept under an archive name until its own next change says which.
    fn vacate(&mut self, session: &Session, renamed: &Table, alteration: &mut Alteration) {
        let place = session.target.place(&renamed.name);
        for (id, route) in &mut self.0 {
            let name = &route.definition.name;
            if *id != renamed.id && route.flow != Flow::Cache && session.target.place(name) == place {
                let archived = schema::archive_table_name(name);
                alteration.ddl.push(Ddl::RenameTable { from: name.clone(), to: archived.clone() });
                route.definition = Arc::new(Table { name: archived, ..Table::clone(&route.definition) });
                route.checked_serial = None;
                alteration.updates.push(Update::Definition(route.definition.clone()));
            }
        }
    }
}

/// A table that has not joined the stream yet is simply loaded again. Replacing the rows of one that
/// has is for the user to ask.
fn lapse(table: &TableName, reason: &str, is_joining: bool) -> TablePhase {
    if is_joining {
        tracing::info!(%table, reason, "loading the table again");
        return TablePhase::load(Destination::Scratch);
    }
    TablePhase::Suspended { problem: needs_reload(table, reason) }
}

pub(crate) fn needs_reload(table: &TableName, reason: &str) -> Problem {
    Problem::new(
        "reload-needed",
        format!("table {table} no longer follows its source: {reason}"),
        format!("add an entry with a new id to spec.reloads, with tables: [{:?}]", table.to_string()),
    )
}
