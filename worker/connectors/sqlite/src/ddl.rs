//! Creates and alters tables.

use rusqlite::Connection;
use tailrace_model::{Column, Ddl, Error, Index, Layout, Table};

use crate::{
    connection::Fallible,
    schema::{self, StoredColumn, column_list, quote},
    values::{self, Affinity},
};

/// Where a table stands in the middle of a rename or a rebuild.
const INTERIM: &str = "tailrace_interim";

pub fn apply(connection: &Connection, ddl: &Ddl) -> Fallible {
    let tables = Tables(connection);
    match ddl {
        Ddl::CreateTable(layout) => tables.create(layout),
        Ddl::EnsureTable(layout) if schema::columns(connection, &layout.table.name.name)?.is_empty() => {
            tables.create(layout)
        }
        Ddl::EnsureTable(_) => Ok(()),
        Ddl::CreateIndex { layout, index } => tables.create_index(&layout.table, index),
        // An INTEGER primary key numbers its rows already, and no other column can.
        Ddl::CreateIdentity { layout, column } => {
            if layout.table.key != [*column] {
                tracing::warn!("SQLite cannot make an identity of {}", layout.column_label(*column));
            }
            Ok(())
        }
        Ddl::AppendRows(layout) => tables.append_rows(&layout.table),
        Ddl::DropColumn { table, column } => {
            match schema::find(&schema::columns(connection, &table.name)?, column) {
                Some(_) => {
                    tables.run(format!("ALTER TABLE {} DROP COLUMN {}", quote(&table.name), quote(column)))
                }
                None => Ok(()),
            }
        }
        Ddl::DropTable(layout) => {
            tables.run(format!("DROP TABLE IF EXISTS {}", quote(&schema::table_name(layout))))
        }
        Ddl::BuildKey(layout) => tables.index_deferrable_key(&schema::table_name(layout), &layout.table),
        Ddl::Truncate(layout) => tables.run(format!("DELETE FROM {}", quote(&schema::table_name(layout)))),
        Ddl::ReplaceRows { old, layout } => tables.replace_rows(old, &layout.table),
        Ddl::RenameTable { from, to } => {
            // In two steps, since SQLite takes a change of letter case for a clash.
            tables.rename(&from.name, INTERIM)?;
            tables.rename(INTERIM, &to.name)
        }
        Ddl::AddColumn { layout, column, archive_as } => tables.add_column(layout, *column, archive_as),
        Ddl::RenameColumn { table, from, to, archive_as } => {
            if !from.eq_ignore_ascii_case(to) {
                tables.archive_column(&table.name, to, archive_as)?;
            }
            tables.rename_column(&table.name, from, to)
        }
        Ddl::RetypeColumn { layout, column } => {
            tables.retype_column(&schema::table_name(layout), &layout.table.columns[*column])
        }
        Ddl::AllowNull { table, column } => tables.allow_null(&table.name, column),
    }
}

fn stored_column(column: &Column) -> StoredColumn {
    StoredColumn {
        name: column.name.clone(),
        declared: values::declaration(column.data_type).to_owned(),
        is_required: !column.nullable,
        default: None,
        key_place: 0,
    }
}

/// SQLite checks a primary key at each row, so a deferrable key gets a plain index instead.
fn set_key(columns: &mut [StoredColumn], table: &Table) {
    for column in columns {
        let place =
            table.key.iter().position(|key| table.columns[*key].name.eq_ignore_ascii_case(&column.name));
        column.key_place = place.filter(|_| !table.key_is_deferrable).map_or(0, |place| place as u32 + 1);
    }
}

fn create_statement(name: &str, columns: &[StoredColumn]) -> String {
    let mut parts: Vec<_> = columns.iter().map(StoredColumn::definition).collect();
    let mut key: Vec<_> = columns.iter().filter(|column| column.key_place > 0).collect();
    key.sort_by_key(|column| column.key_place);
    if !key.is_empty() {
        let names: Vec<_> = key.iter().map(|column| quote(&column.name)).collect();
        parts.push(format!("PRIMARY KEY ({})", names.join(", ")));
    }
    format!("CREATE TABLE {} ({})", quote(name), parts.join(", "))
}

fn key_names(table: &Table) -> (String, bool) {
    (column_list(table, table.key.iter().copied()), table.key_is_deferrable)
}

struct Tables<'a>(&'a Connection);

impl Tables<'_> {
    fn run(&self, sql: String) -> Fallible {
        Ok(self.0.execute_batch(&sql)?)
    }

    /// The primary key comes at once, since SQLite cannot add one later.
    fn create(&self, layout: &Layout) -> Fallible {
        let mut columns: Vec<_> = layout.table.columns.iter().map(stored_column).collect();
        set_key(&mut columns, &layout.table);
        self.run(create_statement(&schema::table_name(layout), &columns))
    }

    fn index_deferrable_key(&self, name: &str, table: &Table) -> Fallible {
        if !table.key_is_deferrable {
            return Ok(());
        }
        self.run(format!(
            "CREATE INDEX {} ON {} ({})",
            self.index_name("key")?,
            quote(name),
            key_names(table).0
        ))
    }

    /// Indexes of all tables share one set of names, and keep theirs when their table is renamed.
    fn index_name(&self, hint: &str) -> Fallible<String> {
        let suffix: String = self.0.query_row("SELECT hex(randomblob(8))", [], |row| row.get(0))?;
        Ok(quote(&format!("tailrace_{hint}_{suffix}")))
    }

    fn create_index(&self, table: &Table, index: &Index) -> Fallible {
        let column = |(id, descends): &(u32, bool)| {
            let column = table.columns.iter().find(|column| column.id == *id)?;
            Some(format!("{}{}", quote(&column.name), if *descends { " DESC" } else { "" }))
        };
        let Some(columns) =
            index.columns.iter().map(column).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
        else {
            tracing::warn!(table = %table.name, index = index.name, "SQLite has no form for this index");
            return Ok(());
        };
        let (unique, name) = (if index.is_unique { "UNIQUE" } else { "" }, self.index_name(&index.name)?);
        self.run(format!(
            "CREATE {unique} INDEX {name} ON {} ({})",
            quote(&table.name.name),
            columns.join(", ")
        ))
    }

    fn append_rows(&self, table: &Table) -> Fallible {
        let (name, columns) = (&table.name.name, column_list(table, 0..table.columns.len()));
        let (table, scratch) = (quote(name), quote(&schema::scratch_name(name)));
        self.run(format!(
            "INSERT OR ABORT INTO {table} ({columns}) SELECT {columns} FROM {scratch}; DROP TABLE {scratch}"
        ))
    }

    fn rename(&self, from: &str, to: &str) -> Fallible {
        self.run(format!("ALTER TABLE {} RENAME TO {}", quote(from), quote(to)))
    }

    fn rename_column(&self, table: &str, from: &str, to: &str) -> Fallible {
        self.run(format!("ALTER TABLE {} RENAME COLUMN {} TO {}", quote(table), quote(from), quote(to)))
    }

    fn archive_column(&self, table: &str, column: &str, archive_as: &str) -> Fallible {
        match schema::find(&schema::columns(self.0, table)?, column) {
            Some(_) => self.rename_column(table, column, archive_as),
            None => Ok(()),
        }
    }

    /// Without NOT NULL, which SQLite allows only with a default.
    fn append_column(&self, table: &str, column: &Column) -> Fallible {
        let column = StoredColumn { is_required: false, ..stored_column(column) };
        self.run(format!("ALTER TABLE {} ADD COLUMN {}", quote(table), column.definition()))
    }

    fn add_column(&self, layout: &Layout, index: usize, archive_as: &str) -> Fallible {
        if let Some(refusal) = schema::refuse_definition(&layout.table) {
            return Err(refusal.into());
        }
        let (table, column) = (schema::table_name(layout), &layout.table.columns[index]);
        self.archive_column(&table, &column.name, archive_as)?;
        self.append_column(&table, column)?;
        if let Some(cell) = &layout.backfill[index] {
            let (mut decoded, mut text) = (Vec::new(), Vec::new());
            let value = values::stored(layout.value(index, cell, &mut decoded)?, &mut text);
            let update = format!("UPDATE OR ABORT {} SET {} = ?", quote(&table), quote(&column.name));
            self.0.execute(&update, [value])?;
        }
        Ok(())
    }

    fn allow_null(&self, table: &str, column: &str) -> Fallible {
        if !schema::find(&schema::columns(self.0, table)?, column).is_some_and(|found| found.is_required) {
            return Ok(());
        }
        self.run(format!("ALTER TABLE {} ALTER COLUMN {} DROP NOT NULL", quote(table), quote(column)))
    }

    fn retype_column(&self, table: &str, column: &Column) -> Fallible {
        let mut columns = schema::columns(self.0, table)?;
        if redeclare(&mut columns, column) {
            self.rebuild(table, &columns)?;
        }
        let name = quote(&column.name);
        match values::widened(&name, column.data_type) {
            Some(value) => self.run(format!("UPDATE OR ABORT {} SET {name} = {value}", quote(table))),
            None => Ok(()),
        }
    }

    fn replace_rows(&self, old: &Table, new: &Table) -> Fallible {
        let name = &new.name.name;
        let (table, scratch) = (quote(name), quote(&schema::scratch_name(name)));
        let (key, columns) = (key_names(new).0, column_list(new, 0..new.columns.len()));
        // Updating row by row can trip over a unique index, so it is only for values that need keeping.
        let stored = schema::columns(self.0, name)?;
        let replicated = new.columns.iter().filter(|column| schema::find(&stored, &column.name).is_some());
        let keeps_rows =
            replicated.count() < stored.len() && !new.key.is_empty() && key_names(old) == key_names(new);
        if !keeps_rows {
            self.run(format!("DELETE FROM {table}"))?;
        }
        self.fit(old, new)?;
        if keeps_rows {
            let is_same_row =
                format!("({}) = ({})", qualified_key(new, &scratch), qualified_key(new, &table));
            self.run(format!(
                "DELETE FROM {table} WHERE ({key}) NOT IN (SELECT {key} FROM {scratch});
                 CREATE INDEX {INTERIM} ON {scratch} ({key});
                 UPDATE OR ABORT {table} SET ({columns}) = (SELECT {columns} FROM {scratch} WHERE {is_same_row});
                 DELETE FROM {scratch} WHERE ({key}) IN (SELECT {key} FROM {table})"
            ))?;
        }
        self.append_rows(new)
    }

    /// Gives a table that was made for `old` the columns and key of `new`.
    fn fit(&self, old: &Table, new: &Table) -> Fallible {
        let name = &new.name.name;
        let stored = schema::columns(self.0, name)?;
        for column in new.columns.iter().filter(|column| schema::find(&stored, &column.name).is_none()) {
            self.append_column(name, column)?;
        }
        let is_required =
            |name: &str| new.columns.iter().any(|column| column.name == name && !column.nullable);
        for column in old.columns.iter().filter(|column| !is_required(&column.name)) {
            self.allow_null(name, &column.name)?;
        }
        let mut columns = schema::columns(self.0, name)?;
        let retyped = new.columns.iter().filter(|column| redeclare(&mut columns, column)).count();
        let is_rekeyed = key_names(old) != key_names(new);
        if is_rekeyed {
            set_key(&mut columns, new);
            self.index_deferrable_key(name, new)?;
        }
        if is_rekeyed || retyped > 0 { self.rebuild(name, &columns) } else { Ok(()) }
    }

    /// SQLite changes a type or a key only by copying the table. Its indexes and triggers are made
    /// again, and views find it by name.
    fn rebuild(&self, name: &str, columns: &[StoredColumn]) -> Fallible {
        let mut select = self.0.prepare(
            "SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL ORDER BY type <> 'table'",
        )?;
        let mut definitions: Vec<String> =
            select.query_map([name], |row| row.get(0))?.collect::<Result<_, _>>()?;
        if definitions.is_empty() || has_constraints(&definitions.remove(0)) {
            let message =
                format!("table {name} needs another type or key, and has constraints that a copy would lose");
            return Err(
                Error::setup("table-does-not-fit", message, "alter the table in the target by hand").into()
            );
        }
        self.run(create_statement(INTERIM, columns))?;
        self.run(format!("INSERT INTO {INTERIM} SELECT * FROM {0}; DROP TABLE {0}", quote(name)))?;
        // The modern rename fails on a view whose table is missing for the moment.
        self.0.pragma_update(None, "legacy_alter_table", true)?;
        let renamed = self.rename(INTERIM, name);
        self.0.pragma_update(None, "legacy_alter_table", false)?;
        renamed?;
        definitions.into_iter().try_for_each(|definition| self.run(definition))
    }
}

fn qualified_key(table: &Table, qualifier: &str) -> String {
    let names = table.key.iter().map(|column| format!("{qualifier}.{}", quote(&table.columns[*column].name)));
    names.collect::<Vec<_>>().join(", ")
}

/// Gives the column our declaration if its present one would change values, and says whether it did.
fn redeclare(columns: &mut [StoredColumn], column: &Column) -> bool {
    let stored = columns.iter_mut().find(|stored| stored.name.eq_ignore_ascii_case(&column.name));
    let unfit = stored.filter(|stored| !Affinity::of(&stored.declared).keeps(column.data_type));
    unfit.map(|stored| stored.declared = values::declaration(column.data_type).to_owned()).is_some()
}

/// Whether a CREATE TABLE says more than [`create_statement`] can.
fn has_constraints(definition: &str) -> bool {
    const WORDS: [&str; 8] =
        ["CHECK", "REFERENCES", "UNIQUE", "COLLATE", "AS", "STRICT", "WITHOUT", "AUTOINCREMENT"];
    let unquoted = definition.split('"').step_by(2);
    let mut words =
        unquoted.flat_map(|text| text.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    words.any(|word| WORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)))
}
