//! Ends a reload: the table takes the rows of its scratch twin, and stays the same table, so that
//! its views, grants and foreign keys stay too.

use std::sync::Arc;

use tailrace_model::{Column, Layout, Result, Table};

use super::{
    Place,
    catalog::{Existing, key_names},
    ddl::{Definer, column_definition, twin},
    fit::{fit, type_for, widens},
    plan::{Mapping, TablePlan},
};
use crate::{
    sql::{self, identifier},
    types::Detail,
};

impl Definer<'_> {
    pub(super) async fn replace_rows(&mut self, old: &Table, layout: &Arc<Layout>) -> Result<()> {
        let (new, twin) = (&layout.table, twin(self.fence, &layout.table));
        let place = self.shared.place(&new.name);
        if Existing::find(self.connection, &place).await?.is_none() {
            self.create(&place, new).await?;
            self.build_key(&place, new);
        }
        let (table, fresh) = (
            Existing::require(self.connection, &place).await?,
            Existing::require(self.connection, &twin).await?,
        );
        let has_same_key = key_names(old) == key_names(new) && old.key_is_deferrable == new.key_is_deferrable;
        let keeps_values = |column: &Column| keeps_values(column, &table, &fresh);
        // A merge can trip over a unique value that moves to another row, so it is used only where
        // the rows have something to keep.
        let has_own_columns = table.columns.iter().any(|field| fresh.field(&field.name).is_none());
        let is_merge = (has_own_columns || (table.has_triggers && !self.shared.is_replica))
            && has_same_key
            && !new.key.is_empty()
            && new.key.iter().all(|index| keeps_values(&new.columns[*index]));
        if !is_merge {
            self.connection.queue_once(&format!("DELETE FROM {}", table.relation(&place)));
        }
        let old_key = table.indexes.iter().filter(|index| !has_same_key && index.is_on(&key_names(old)));
        if let Some(name) = old_key.filter_map(|index| index.primary_key.as_ref()).next() {
            self.alter(&place, &format!("DROP CONSTRAINT {}", identifier(name)));
        }
        for action in refit_columns(old, new, &table, &fresh, is_merge) {
            self.alter(&place, &action);
        }
        let table = Existing::require(self.connection, &place).await?;
        self.fill(&TablePlan::new(layout, &place, &table)?, &twin, is_merge);
        let has_key = table
            .indexes
            .iter()
            .any(|it| it.primary_key.is_some() || (it.is_unique && it.is_on(&key_names(new))));
        if !has_key {
            self.build_key(&place, new);
        }
        self.connection.queue_once(&format!("DROP TABLE {}", twin.qualified()));
        Ok(())
    }

    pub(super) async fn append_rows(&mut self, layout: &Arc<Layout>) -> Result<()> {
        let (place, twin) = (self.shared.place(&layout.table.name), twin(self.fence, &layout.table));
        let table = Existing::require(self.connection, &place).await?;
        self.fill(&TablePlan::new(layout, &place, &table)?, &twin, false);
        self.connection.queue_once(&format!("DROP TABLE {}", twin.qualified()));
        Ok(())
    }

    fn fill(&mut self, plan: &TablePlan, twin: &Place, is_merge: bool) {
        let (relation, twin) = (&plan.relation, twin.qualified());
        let value = |column: &Mapping| format!("s.{}::{}", column.name, column.bare_type);
        let key = plan.columns.iter().filter(|column| column.is_key);
        let same_key = sql::join(key.map(|it| it.equals("t", &value(it))), " AND ");
        let mut statements =
            vec!["SET LOCAL enable_hashjoin = on".into(), "SET LOCAL enable_seqscan = on".into()];
        let mut is_new = "true".into();
        if is_merge {
            let settable: Vec<_> = plan.written().filter(|column| !column.is_always_identity).collect();
            let assignments = sql::list(settable.iter().map(|it| format!("{} = {}", it.name, value(it))));
            let theirs = sql::list(settable.iter().map(|it| format!("t.{}", it.name)));
            let differs = format!(
                "ROW({theirs})::text COLLATE \"C\" <> ROW({})::text",
                sql::list(settable.iter().copied().map(value))
            );
            statements.push(format!(
                "DELETE FROM {relation} t WHERE NOT EXISTS (SELECT FROM {twin} s WHERE {same_key})"
            ));
            if !settable.is_empty() {
                statements.push(format!(
                    "UPDATE {relation} t SET {assignments} FROM {twin} s WHERE {same_key} AND {differs}"
                ));
            }
            is_new = format!("NOT EXISTS (SELECT FROM {relation} t WHERE {same_key})");
        }
        let (names, values) =
            (sql::list(plan.written().map(|column| &column.name)), sql::list(plan.written().map(value)));
        statements.push(format!(
            "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {twin} s WHERE {is_new}",
            plan.name
        ));
        statements.iter().for_each(|statement| self.connection.queue_once(statement));
    }
}

/// Computed columns go first and come back last, since they hold on to the types of the others.
fn refit_columns(
    old: &Table,
    new: &Table,
    table: &Existing,
    fresh: &Existing,
    is_merge: bool,
) -> Vec<String> {
    let expression = |column: &Column| Detail::of(column).and_then(|detail| detail.computed_as);
    let (mut first, mut actions, mut last) = (Vec::new(), Vec::new(), Vec::new());
    for column in &new.columns {
        let (name, field) = (identifier(&column.name), table.field(&column.name));
        let add = format!("ADD COLUMN {}", column_definition(column));
        let was = old.columns.iter().find(|was| was.name == column.name);
        match field {
            Some(field) if expression(column).is_some() => {
                if !field.is_generated || was.and_then(expression) != expression(column) {
                    first.push(format!("DROP COLUMN {name}"));
                    last.push(add);
                }
            }
            Some(field) => {
                if field.is_generated && was.and_then(expression).is_some() {
                    first.push(format!("ALTER COLUMN {name} DROP EXPRESSION"));
                }
                if fit(column, table, field).is_none() || is_narrower(column, was, table, fresh) {
                    actions.push(retype(column, keeps_values(column, table, fresh), is_merge));
                }
            }
            None if expression(column).is_some() => last.push(add),
            None => actions.push(add),
        }
    }
    [first, actions, last].concat()
}

/// Whether the table's column has, or can be given, the new type with its values intact.
fn keeps_values(column: &Column, table: &Existing, fresh: &Existing) -> bool {
    table.field(&column.name).zip(fresh.field(&column.name)).is_some_and(|(field, wanted)| {
        let (has, needs) = (table.base(field), fresh.base(wanted));
        field.declaration == wanted.declaration || widens(has, needs) || widens(needs, has)
    })
}

/// Rows from the twin skip our own checks, so a column that might round them takes the new type.
fn is_narrower(column: &Column, was: Option<&Column>, table: &Existing, fresh: &Existing) -> bool {
    let is_retyped = was.is_none_or(|was| was.data_type != column.data_type);
    let pair = table.field(&column.name).zip(fresh.field(&column.name));
    is_retyped
        && pair.is_some_and(|(field, wanted)| {
            field.declaration != wanted.declaration && !widens(fresh.base(wanted), table.base(field))
        })
}

fn retype(column: &Column, keeps_values: bool, has_rows: bool) -> String {
    let name = identifier(&column.name);
    let retype = format!("ALTER COLUMN {name} TYPE {}", type_for(column));
    match (keeps_values, has_rows) {
        (true, _) => retype,
        (false, false) => format!("{retype} USING NULL"),
        (false, true) => format!("ALTER COLUMN {name} DROP NOT NULL, {retype} USING NULL"),
    }
}
