//! What is done to the target's table before its rows are written, and after.

use tailrace_model::{Column, Ddl, Index, Layout, Purpose, Result, Step};

use super::table::TableLoad;
use crate::{failpoint, mapping::Mapping, schema, state::Destination};

impl TableLoad {
    /// Leaves an empty table to fill, whatever an earlier attempt did.
    pub(super) fn start_steps(&self, has_key: bool) -> Vec<Step> {
        let layout = &self.projection.layout;
        let earlier = self.attempt().map(|attempt| {
            let mapping = Mapping { recipe: attempt.recipe.clone(), ..Mapping::clone(&self.stored.mapping) };
            Layout::neutral(mapping.table(&attempt.definition))
        });
        let steps: Vec<_> = match self.into {
            Destination::Created => {
                let key = has_key.then(|| Ddl::BuildKey(layout.clone()));
                earlier
                    .map(Ddl::DropTable)
                    .into_iter()
                    .chain([Ddl::CreateTable(layout.clone())])
                    .chain(key)
                    .collect()
            }
            Destination::Prepared | Destination::Existing => earlier
                .map(Ddl::Truncate)
                .into_iter()
                .chain(schema::alter(&self.stored.in_target(), layout))
                .collect(),
            Destination::Scratch | Destination::Appended => {
                let twins = earlier.iter().chain([layout]).map(|layout| Ddl::DropTable(layout.scratch()));
                twins.chain([Ddl::CreateTable(layout.scratch())]).collect()
            }
        };
        steps.into_iter().map(Step::Ddl).collect()
    }

    pub(super) async fn finish_steps(&self, has_key: bool) -> Result<Vec<Step>> {
        failpoint::reach("load-before-finish");
        let layout = &self.projection.layout;
        let steps = match self.into {
            Destination::Created => (!has_key)
                .then(|| Ddl::BuildKey(layout.clone()))
                .into_iter()
                .chain(self.extras().await?)
                .collect(),
            Destination::Prepared => self.extras().await?,
            Destination::Existing => Vec::new(),
            Destination::Scratch => {
                let mut old = self.stored.in_target();
                // What a rule has taken away goes, with its values. What the source has dropped stays.
                let is_removed = |column: &mut Column| {
                    schema::find(&layout.table, column.id).is_none()
                        && (self.design.concealed.contains(&column.id)
                            || schema::find(&self.stored.definition, column.id).is_none())
                };
                let key: Vec<_> = old.key.iter().map(|index| old.columns[*index].id).collect();
                let removed = old.columns.extract_if(.., is_removed);
                let mut steps: Vec<_> = removed
                    .map(|column| Ddl::DropColumn { table: old.name.clone(), column: column.name })
                    .collect();
                let place = |id: &u32| old.columns.iter().position(|column| column.id == *id);
                old.key = key.iter().map(place).collect::<Option<_>>().unwrap_or_default();
                let (renames, old) = schema::rename_and_relax(&old, &layout.table);
                steps.extend(renames);
                steps.push(Ddl::ReplaceRows { old, layout: layout.clone() });
                steps
            }
            Destination::Appended => schema::alter(&self.stored.in_target(), layout)
                .into_iter()
                .chain([Ddl::AppendRows(layout.clone())])
                .collect(),
        };
        Ok(steps.into_iter().map(Step::Ddl).collect())
    }

    /// The indexes and identities that the user has asked for.
    async fn extras(&self) -> Result<Vec<Ddl>> {
        let (settings, layout) = (&self.round.session.spec.full_load, &self.projection.layout);
        if !settings.create_indexes && !settings.create_identities {
            return Ok(Vec::new());
        }
        let extras = self.round.snapshot.extras(&self.id).await?;
        let indexes = extras.indexes.into_iter().filter(|_| settings.create_indexes);
        // The source's own words for an index name its own columns, and hold only for its own values.
        let is_as_at_source = self.layout.table.columns.iter().all(|column| {
            self.design.passes(column.id)
                && schema::find(&layout.table, column.id).is_some_and(|ours| ours.name == column.name)
        });
        let indexes = indexes.map(|index| Index {
            is_unique: index.is_unique
                && (is_as_at_source || index.columns.iter().all(|(id, _)| self.design.passes(*id)))
                && layout.purpose == Purpose::Replica,
            native: index.native.filter(|_| is_as_at_source),
            ..index
        });
        let identities =
            extras.identities.iter().filter(|id| settings.create_identities && self.design.passes(**id));
        let identities =
            identities.filter_map(|id| layout.table.columns.iter().position(|column| column.id == *id));
        let indexes = indexes.map(|index| Ddl::CreateIndex { layout: layout.clone(), index });
        Ok(indexes
            .chain(identities.map(|column| Ddl::CreateIdentity { layout: layout.clone(), column }))
            .collect())
    }
}
