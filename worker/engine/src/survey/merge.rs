//! Source tables that share one target table. Each is loaded into a twin, whose rows are then added.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tailrace_model::{Column, Ddl, Inspection, Layout, Occupancy, Problem, Step, Table, TableId, TableName};

use super::{Census, Survey, Surveyor};
use crate::{
    mapping::Mapping,
    state::{Destination, TablePhase, Update},
};

/// By their place: the shared tables that this survey has readied or found in use.
pub(super) type Shared = BTreeMap<TableName, Table>;

impl Surveyor<'_> {
    /// The shared tables that keep their rows.
    pub(super) fn shared_tables(&self, census: &Census) -> Shared {
        let members = self.state.tables.iter().filter(|(_, table)| table.mapping.recipe.is_merged());
        let staying =
            members.filter(|(id, table)| table.phase != TablePhase::Retired && !census.reloaded.contains(id));
        staying.map(|(_, table)| (self.target.place(&table.target_name()), table.in_target())).collect()
    }

    /// Nothing says which rows of a shared table came from where, so its sources are reloaded together.
    pub(super) fn left_out_of(&self, reloaded: &BTreeSet<TableId>) -> Option<&TableName> {
        let members = || {
            self.state
                .tables
                .iter()
                .filter(|(_, table)| table.mapping.recipe.is_merged() && table.phase != TablePhase::Retired)
        };
        let emptied: BTreeSet<_> =
            members().filter(|(id, _)| reloaded.contains(id)).map(|(_, table)| table.target_name()).collect();
        let other =
            members().find(|(id, table)| !reloaded.contains(id) && emptied.contains(&table.target_name()));
        other.map(|(_, table)| &table.definition.name)
    }

    pub(super) fn admit_merged(
        &self,
        (source, mapping, layout): (&Table, &Mapping, &Arc<Layout>),
        inspection: Inspection,
        shared: &mut Shared,
        survey: &mut Survey,
    ) -> Result<(), Problem> {
        let (table, stored) = (&layout.table, self.state.tables.get(&source.id));
        let (place, is_loaded) = (self.target.place(&table.name), self.spec.full_load.enabled);
        let create = [Ddl::CreateTable(layout.clone()), Ddl::BuildKey(layout.clone())];
        let is_ours = stored.is_some_and(|stored| self.target.place(&stored.target_name()) == place);
        let ddl = match shared.get(&place) {
            Some(first) if !is_alike(first, table) => {
                let message = format!(
                    "table {} has other columns, types or keys than the rest that go into {}",
                    source.name, table.name
                );
                return Err(Problem::new(
                    "merge-mismatch",
                    message,
                    "make them alike with rules, or leave it out",
                ));
            }
            Some(first) => {
                let is_required =
                    |name: &str| first.columns.iter().any(|column| column.name == name && !column.nullable);
                let loosened =
                    table.columns.iter().filter(|column| column.nullable && is_required(&column.name));
                loosened
                    .map(|column| Ddl::AllowNull { table: table.name.clone(), column: column.name.clone() })
                    .collect()
            }
            None if is_ours && inspection.occupancy != Occupancy::Absent => match inspection.refusal {
                None => vec![Ddl::Truncate(layout.clone())],
                Some(_) => {
                    let (from, to) = (table.name.clone(), crate::schema::archive_table_name(&table.name));
                    [Ddl::RenameTable { from, to }].into_iter().chain(create).collect()
                }
            },
            None => {
                let (ddl, into) = self.prepare_table(layout, inspection, is_loaded)?;
                ddl.into_iter().chain(create.into_iter().filter(|_| into == Destination::Created)).collect()
            }
        };
        shared.entry(place).or_insert_with(|| table.clone());
        survey.steps.extend(ddl.into_iter().map(Step::Ddl));
        let phase = if is_loaded {
            TablePhase::load(Destination::Appended)
        } else {
            TablePhase::Streaming { since: Default::default() }
        };
        survey.updates.extend([
            Update::Definition(Arc::new(source.clone())),
            Update::Phase(source.id.clone(), phase),
            Update::Mapping(
                source.id.clone(),
                Arc::new(Mapping { has_other_rows: true, is_stale: false, ..mapping.clone() }),
            ),
            Update::Skipped(source.id.clone(), 0),
        ]);
        Ok(())
    }
}

/// The order of their columns does not matter.
fn is_alike(one: &Table, other: &Table) -> bool {
    let key =
        |table: &Table| table.key.iter().map(|index| table.columns[*index].name.clone()).collect::<Vec<_>>();
    let has = |column: &Column| other.columns.iter().any(|twin| crate::schema::is_same_column(column, twin));
    key(one) == key(other) && one.columns.len() == other.columns.len() && one.columns.iter().all(has)
}
