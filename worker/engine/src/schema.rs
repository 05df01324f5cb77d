//! The steps that take a target table from one definition to the next.
//!
//! Nothing here destroys data: a dropped column stays and is no longer written, and whatever is in
//! the way of a name is kept under that name with a timestamp.

use std::sync::Arc;

use tailrace_model::{Column, Ddl, Layout, Table, TableName};

/// `customers` becomes `customers_20170605175601`.
pub(crate) fn archive_name(name: &str) -> String {
    format!("{name}_{}", jiff::Timestamp::now().strftime("%Y%m%d%H%M%S"))
}

pub(crate) fn archive_table_name(table: &TableName) -> TableName {
    TableName { schema: table.schema.clone(), name: archive_name(&table.name) }
}

fn find(table: &Table, id: u32) -> Option<&Column> {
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
        let declaration =
            |column: &'_ Column| column.native.as_ref().map(|native| native.declaration.clone());
        match find(old, column.id) {
            None => steps.push(Ddl::AddColumn {
                layout: layout.clone(),
                column: index,
                archive_as: archive_name(&column.name),
            }),
            Some(was) if was.data_type != column.data_type || declaration(was) != declaration(column) => {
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
