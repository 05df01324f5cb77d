//! How two definitions of a table differ, and the steps that take the target from one to the other.
//!
//! These steps destroy nothing: a dropped column stays and is no longer written, and whatever is in
//! the way of a name is kept under that name with a timestamp.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_crds::{DdlAction, DdlSettings};
use tailrace_model::{Column, Ddl, Layout, Problem, Table, TableId, TableName};

use crate::mapping::Mapping;

/// Named as the fields of `spec.ddl` are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DdlKind {
    CreateTable,
    DropTable,
    RenameTable,
    TruncateTable,
    AddColumn,
    DropColumn,
    RenameColumn,
    RetypeColumn,
}

impl DdlKind {
    pub fn action(self, settings: &DdlSettings, mapping: &Mapping) -> DdlAction {
        let action = match self {
            Self::CreateTable => settings.create_table,
            Self::DropTable => settings.drop_table,
            Self::RenameTable => settings.rename_table,
            Self::TruncateTable => settings.truncate_table,
            Self::AddColumn => settings.add_column,
            Self::DropColumn => settings.drop_column,
            Self::RenameColumn => settings.rename_column,
            Self::RetypeColumn => settings.retype_column,
        };
        // Rows that did not come from the source are never destroyed unasked.
        let destroys_others = mapping.has_other_rows && matches!(self, Self::TruncateTable | Self::DropTable);
        if destroys_others && action == DdlAction::Follow { DdlAction::Hold } else { action }
    }
}

/// One schema change at the source.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Difference {
    pub kind: DdlKind,
    #[serde(skip)]
    pub column: Option<u32>,
    pub change: String,
}

impl Difference {
    pub fn of_table(kind: DdlKind, change: impl Into<String>) -> Self {
        Self { kind, column: None, change: change.into() }
    }
}

/// Names these changes of this table in `spec.ddl.approvals`.
pub(crate) fn approval_id(table: &TableId, changes: &[Difference]) -> String {
    let text = serde_json::json!([table, changes]).to_string();
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    format!("ddl-{}", hex::encode(&digest.as_ref()[..5]))
}

pub(crate) fn awaits_approval(table: &TableName, changes: &[Difference], approval: &str) -> Problem {
    let changes: Vec<_> = changes.iter().map(|difference| &*difference.change).collect();
    Problem::new(
        "ddl-held",
        format!("table {table} waits for a schema change to be approved: {}", changes.join(", ")),
        format!("add {approval} to spec.ddl.approvals, or set that kind of change to Ignore in spec.ddl"),
    )
}

fn type_of(column: &Column) -> String {
    column
        .native
        .as_ref()
        .map_or_else(|| format!("{:?}", column.data_type), |native| native.declaration.clone())
}

fn is_retyped(old: &Column, new: &Column) -> bool {
    old.data_type != new.data_type || type_of(old) != type_of(new)
}

/// In name and type, for columns of different tables.
pub(crate) fn is_same_column(one: &Column, other: &Column) -> bool {
    one.name == other.name && !is_retyped(one, other)
}

pub(crate) fn differences(old: &Table, new: &Table) -> Vec<Difference> {
    let mut found = Vec::new();
    if old.name != new.name {
        found
            .push(Difference::of_table(DdlKind::RenameTable, format!("rename {} to {}", old.name, new.name)));
    }
    let mut note =
        |kind, column: &Column, change| found.push(Difference { kind, column: Some(column.id), change });
    for was in &old.columns {
        let Some(now) = find(new, was.id) else {
            note(DdlKind::DropColumn, was, format!("drop column {}", was.name));
            continue;
        };
        if was.name != now.name {
            note(DdlKind::RenameColumn, was, format!("rename column {} to {}", was.name, now.name));
        }
        if is_retyped(was, now) {
            note(
                DdlKind::RetypeColumn,
                was,
                format!("change column {} from {} to {}", now.name, type_of(was), type_of(now)),
            );
        }
    }
    for now in new.columns.iter().filter(|now| find(old, now.id).is_none()) {
        note(DdlKind::AddColumn, now, format!("add column {} {}", now.name, type_of(now)));
    }
    found
}

/// `customers` becomes `customers_20170605175601`.
pub(crate) fn archive_name(name: &str) -> String {
    format!("{name}_{}", jiff::Timestamp::now().strftime("%Y%m%d%H%M%S"))
}

pub(crate) fn archive_table_name(table: &TableName) -> TableName {
    TableName { schema: table.schema.clone(), name: archive_name(&table.name) }
}

pub(crate) fn find(table: &Table, id: u32) -> Option<&Column> {
    table.columns.iter().find(|column| column.id == id)
}

pub(crate) fn has_same_key(old: &Table, new: &Table) -> bool {
    let ids = |table: &Table| table.key.iter().map(|index| table.columns[*index].id).collect::<Vec<_>>();
    ids(old) == ids(new) && old.key_is_deferrable == new.key_is_deferrable
}

/// Every step from `old` to the layout's definition. The key must be the same.
pub(crate) fn alter(old: &Table, layout: &Arc<Layout>) -> Vec<Ddl> {
    let (mut steps, _) = rename_and_relax(old, &layout.table);
    for (index, column) in layout.table.columns.iter().enumerate() {
        match find(old, column.id) {
            None => steps.push(Ddl::AddColumn {
                layout: layout.clone(),
                column: index,
                archive_as: archive_name(&column.name),
            }),
            Some(was) if is_retyped(was, column) => {
                steps.push(Ddl::RetypeColumn { layout: layout.clone(), column: index });
            }
            Some(_) => {}
        }
    }
    steps
}

/// The steps that touch no value, and `old` as it stands after them.
pub(crate) fn rename_and_relax(old: &Table, new: &Table) -> (Vec<Ddl>, Table) {
    let (mut steps, table) = (Vec::new(), &new.name);
    let mut current = Table { name: table.clone(), ..old.clone() };
    if old.name != *table {
        steps.push(Ddl::RenameTable { from: old.name.clone(), to: table.clone() });
    }
    for column in &mut current.columns {
        if !column.nullable && find(new, column.id).is_none_or(|now| now.nullable) {
            steps.push(Ddl::AllowNull { table: table.clone(), column: column.name.clone() });
            column.nullable = true;
        }
    }
    for index in 0..current.columns.len() {
        let Some(now) = find(new, current.columns[index].id) else { continue };
        if now.name != current.columns[index].name {
            // In a swap, the column in the way is one of ours, and moves on from its archive name.
            let archive_as = archive_name(&now.name);
            for other in current.columns.iter_mut().filter(|other| other.name == now.name) {
                other.name = archive_as.clone();
            }
            let from = std::mem::replace(&mut current.columns[index].name, now.name.clone());
            steps.push(Ddl::RenameColumn { table: table.clone(), from, to: now.name.clone(), archive_as });
        }
    }
    (steps, current)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn swapped_column_names_follow_their_columns() {
        let old = testing::table("t", true);
        let mut new = old.clone();
        (new.columns[1].name, new.columns[2].name) = ("c3".into(), "c2".into());
        let mut names = ["c1", "c2", "c3"].map(String::from);
        for step in alter(&old, &Layout::neutral(new)) {
            let Ddl::RenameColumn { from, to, archive_as, .. } = step else { panic!("{step:?}") };
            names.iter_mut().filter(|name| **name == to).for_each(|name| *name = archive_as.clone());
            *names.iter_mut().find(|name| **name == from).unwrap() = to;
        }
        assert_eq!(names, ["c1", "c3", "c2"]);
    }

    #[test]
    fn a_column_dropped_and_added_again_is_a_new_column() {
        let old = testing::table("t", true);
        let mut new = old.clone();
        new.columns[2].id = 4;
        let steps = alter(&old, &Layout::neutral(new));
        assert!(
            matches!(&steps[..], [Ddl::AllowNull { column, .. }, Ddl::AddColumn { column: 2, .. }] if column == "c3")
        );
    }
}
