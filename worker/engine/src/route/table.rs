//! What happens to each table's changes.

use std::sync::Arc;

use foldhash::HashMap;
use tailrace_model::{Layout, Position, Table, TableId};

use crate::{
    mapping::{Mapping, Projection},
    state::{Standpoint, TablePhase, TaskState},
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
    /// What is in the table already or, while it loads, not in its cache.
    pub after: Standpoint,
    pub definition: Arc<Table>,
    pub mapping: Arc<Mapping>,
    pub version: u32,
    /// For the layout that was last found to match `definition`.
    pub projection: Option<Projection>,
    /// Where its changes are stored. It is made with `projection`.
    pub history: Option<Arc<Layout>>,
    /// The order of the latest transaction to change the table, and how many of its changes have passed.
    pub passed: (Position, u64),
}

impl Route {
    /// How many of this transaction's changes to the table have passed.
    #[inline]
    pub fn passed_of(&self, order: Position) -> u64 {
        if self.passed.0 == order { self.passed.1 } else { 0 }
    }
}

pub(super) type Routes = HashMap<TableId, Route>;

/// Unless `joins`, a loaded table takes no change in this session.
pub(super) fn routes(state: &TaskState, from: Position, joins: bool) -> Routes {
    let routes = state.tables.iter().map(|(id, table)| {
        let (flow, after) = match &table.phase {
            TablePhase::Loading { .. } => (Flow::Cache, Standpoint::at(from)),
            TablePhase::CatchingUp(at) if joins => (Flow::Apply, *at),
            TablePhase::Streaming { since } => (Flow::Apply, Standpoint::at(state.position().max(*since))),
            _ => (Flow::Discard, Standpoint::at(from)),
        };
        let (definition, mapping) = (table.definition.clone(), table.mapping.clone());
        (
            id.clone(),
            Route {
                flow,
                after,
                definition,
                mapping,
                version: table.version,
                projection: None,
                history: None,
                passed: Default::default(),
            },
        )
    });
    routes.collect()
}
