//! Creates and alters tables.

use std::sync::Arc;

use tailrace_model::{Cell, Ddl, Index, Layout, Result, Table, TableName};

use super::{
    control, fit, inspect,
    names::{self, Names},
    plan::{self, Plan, Slot},
};
use crate::{
    catalog::{ColumnDefinition, Definition},
    sql::{hash, list, qualified, quote},
    tds::{Connection, MISFIT, Pool, Statement},
    types::{ColumnType, Family},
};

pub struct Tables<'a> {
    pub connection: &'a mut Connection,
    pub pool: &'a Pool,
    pub names: Names,
}

fn type_of(table: &Table, column: usize) -> ColumnType {
    fit::declare(&table.columns[column], table.key.contains(&column))
}

fn spelt(name: &str, sql_type: &ColumnType, is_nullable: bool) -> String {
    let null = if is_nullable { "NULL" } else { "NOT NULL" };
    format!("{} {}{} {null}", quote(name), sql_type.declaration(), sql_type.collate())
}

fn declared(table: &Table, column: usize) -> String {
    let is_nullable = table.columns[column].nullable && !table.key.contains(&column);
    spelt(&table.columns[column].name, &type_of(table, column), is_nullable)
}

fn key_names(table: &Table) -> (String, bool) {
    (list(table.key.iter().map(|column| quote(&table.columns[*column].name))), table.key_is_deferrable)
}

impl Tables<'_> {
    pub async fn apply(&mut self, ddl: &Ddl) -> Result<()> {
        let written = |layout| names::quoted(&names::written(layout));
        match ddl {
            Ddl::CreateTable(layout) => self.create(layout).await,
            Ddl::EnsureTable(layout)
                if plan::definition(self.connection, &written(layout)).await?.is_some() =>
            {
                Ok(())
            }
            Ddl::EnsureTable(layout) => {
                self.create(layout).await?;
                self.build_key(&written(layout), &layout.table).await
            }
            Ddl::DropTable(layout) => {
                self.connection.run(format!("DROP TABLE IF EXISTS {}", written(layout))).await
            }
            Ddl::BuildKey(layout) => self.build_key(&written(layout), &layout.table).await,
            Ddl::CreateIndex { layout, index } => self.create_index(&layout.table, index).await,
            Ddl::CreateIdentity { layout, column } => self.create_identity(&layout.table, *column).await,
            Ddl::AppendRows(layout) => self.append_rows(layout, false).await,
            // TRUNCATE is refused under a foreign key or CDC, and resets an identity.
            Ddl::Truncate(layout) => self.connection.run(format!("DELETE FROM {}", written(layout))).await,
            Ddl::ReplaceRows { old, layout } => self.replace_rows(old, layout).await,
            Ddl::RenameTable { from, to } => self.rename_table(from, to).await,
            Ddl::DropColumn { table, column } => {
                let sql =
                    format!("ALTER TABLE {} DROP COLUMN IF EXISTS {}", names::quoted(table), quote(column));
                self.connection.run(sql).await
            }
            Ddl::AddColumn { layout, column, archive_as } => {
                self.add_column(layout, *column, archive_as).await
            }
            Ddl::RenameColumn { table, from, to, archive_as } => {
                if self.names.fold(from) != self.names.fold(to) {
                    self.archive_column(table, to, archive_as).await?;
                }
                self.rename_column(table, from, to).await
            }
            Ddl::RetypeColumn { layout, column } => {
                self.retype(&names::written(layout), &layout.table, *column).await
            }
            Ddl::AllowNull { table, column } => self.allow_null(table, column).await,
        }
    }

    async fn stored(&mut self, table: &TableName) -> Result<Definition> {
        plan::existing(self.connection, &names::quoted(table)).await
    }

    async fn find(&mut self, table: &TableName, column: &str) -> Result<Option<ColumnDefinition>> {
        Ok(self.names.find(&self.stored(table).await?, column).cloned())
    }

    async fn alter(&mut self, table: &TableName, change: String) -> Result<()> {
        self.connection.run(format!("ALTER TABLE {} {change}", names::quoted(table))).await
    }

    async fn create(&mut self, layout: &Layout) -> Result<()> {
        let (name, table) = (names::written(layout), &layout.table);
        inspect::refuse_definition(table, self.names)?;
        control::ensure_schema(&mut *self.pool.lease().await?, names::schema(&name)).await?;
        let columns = list((0..table.columns.len()).map(|column| declared(table, column)));
        self.connection.run(format!("CREATE TABLE {} ({columns})", names::quoted(&name))).await
    }

    /// SQL Server checks a key at each statement, so a deferrable one gets a plain index instead.
    async fn build_key(&mut self, quoted: &str, table: &Table) -> Result<()> {
        let sql = match key_names(table) {
            (key, _) if key.is_empty() => return Ok(()),
            (key, false) => format!("ALTER TABLE {quoted} ADD PRIMARY KEY ({key})"),
            (key, true) => format!("CREATE INDEX tailrace_key_{} ON {quoted} ({key})", hash(&key)),
        };
        self.connection.run(sql).await
    }

    async fn create_index(&mut self, table: &Table, index: &Index) -> Result<()> {
        let position = |id| table.columns.iter().position(|column| column.id == id);
        let column = |(id, descends): &(u32, bool)| {
            let column = position(*id).filter(|column| !type_of(table, *column).is_lob())?;
            Some((
                column,
                format!("{}{}", quote(&table.columns[column].name), if *descends { " DESC" } else { "" }),
            ))
        };
        let columns = index.columns.iter().map(column).collect::<Option<Vec<_>>>();
        let Some(columns) = columns.filter(|all| !all.is_empty()) else {
            tracing::warn!(table = %table.name, index = index.name, "SQL Server has no form for this index");
            return Ok(());
        };
        // Here NULL equals NULL, and most collations take distinct texts for equal.
        let stays_unique = |column: usize| {
            ColumnType::of_native(table.columns[column].native.as_ref()).is_some()
                || !(table.columns[column].nullable || type_of(table, column).is_text())
        };
        let unique = if index.is_unique && columns.iter().all(|(column, _)| stays_unique(*column)) {
            "UNIQUE "
        } else {
            ""
        };
        let (name, columns) = (quote(&index.name), list(columns.iter().map(|(_, spelt)| spelt)));
        self.connection
            .run(format!("CREATE {unique}INDEX {name} ON {} ({columns})", names::quoted(&table.name)))
            .await
    }

    /// IDENTITY cannot be added to a column, so a sequence numbers the rows.
    async fn create_identity(&mut self, table: &Table, column: usize) -> Result<()> {
        let (quoted, name) = (names::quoted(&table.name), quote(&table.columns[column].name));
        let last = self.connection.one(format!("SELECT MAX({name}) FROM {quoted}")).await?;
        let next = last.number(0).unwrap_or(0) + 1;
        let own = format!("tailrace_{}", hash(&format!("{quoted}.{name} {}", jiff::Timestamp::now())));
        let sequence = qualified(names::schema(&table.name), &own);
        self.connection.run(format!("CREATE SEQUENCE {sequence} AS decimal(38,0) START WITH {next}")).await?;
        self.alter(&table.name, format!("ADD DEFAULT (NEXT VALUE FOR {sequence}) FOR {name}")).await
    }

    async fn rename_table(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        let (old_schema, schema) = (names::schema(from), names::schema(to));
        // By way of a name that neither schema has.
        let interim = format!("tailrace_{}", hash(&names::quoted(from)));
        self.rename(&names::quoted(from), &interim, "OBJECT").await?;
        if old_schema != schema {
            control::ensure_schema(&mut *self.pool.lease().await?, schema).await?;
            let sql = format!("ALTER SCHEMA {} TRANSFER {}", quote(schema), qualified(old_schema, &interim));
            self.connection.run(sql).await?;
        }
        self.rename(&qualified(schema, &interim), &to.name, "OBJECT").await
    }

    async fn rename(&mut self, object: &str, to: &str, kind: &str) -> Result<()> {
        let sql = format!("EXEC sys.sp_rename @objname = @P1, @newname = @P2, @objtype = '{kind}'");
        self.connection.run(Statement::with(sql, [object, to])).await
    }

    async fn rename_column(&mut self, table: &TableName, from: &str, to: &str) -> Result<()> {
        self.rename(&format!("{}.{}", names::quoted(table), quote(from)), to, "COLUMN").await
    }

    async fn archive_column(&mut self, table: &TableName, column: &str, archive_as: &str) -> Result<()> {
        if self.find(table, column).await?.is_none() {
            return Ok(());
        }
        self.allow_null(table, column).await?;
        self.rename_column(table, column, archive_as).await
    }

    async fn append_column(&mut self, name: &TableName, table: &Table, column: usize) -> Result<()> {
        self.alter(name, format!("ADD {}", spelt(&table.columns[column].name, &type_of(table, column), true)))
            .await
    }

    async fn add_column(&mut self, layout: &Arc<Layout>, column: usize, archive_as: &str) -> Result<()> {
        let (name, table) = (names::written(layout), &layout.table);
        inspect::refuse_definition(table, self.names)?;
        self.archive_column(&name, &table.columns[column].name, archive_as).await?;
        self.append_column(&name, table, column).await?;
        let Some(cell) = &layout.backfill[column] else { return Ok(()) };
        // Columns after this one may still be to come.
        let alone = Table { columns: vec![table.columns[column].clone()], key: Vec::new(), ..table.clone() };
        let plan = Plan::new(
            &layout.derived(alone, &[Some(column)], layout.purpose),
            &self.stored(&name).await?,
            self.names,
        )?;
        let sql = format!(
            "UPDATE {} SET {} = {}",
            plan.table,
            plan.slots[0].name,
            plan.slots[0].stored.cast("@P1")
        );
        self.connection.run(Statement::with(sql, [plan.param(0, Cell::Bytes(cell))?])).await
    }

    async fn allow_null(&mut self, table: &TableName, column: &str) -> Result<()> {
        match self.find(table, column).await?.filter(|found| !found.is_nullable && !found.is_computed) {
            Some(found) => {
                self.alter(table, format!("ALTER COLUMN {}", spelt(column, &found.sql_type, true))).await
            }
            None => Ok(()),
        }
    }

    async fn drop_key(&mut self, name: &TableName) -> Result<bool> {
        let stored = self.stored(name).await?;
        let Some(key) = stored.primary_key() else { return Ok(false) };
        self.alter(name, format!("DROP CONSTRAINT {}", quote(&key.name))).await.map(|()| true)
    }

    async fn retype(&mut self, name: &TableName, table: &Table, column: usize) -> Result<()> {
        let (wanted, is_key) = (type_of(table, column), table.key.contains(&column));
        let Some(found) = self.find(name, &table.columns[column].name).await? else { return Ok(()) };
        let is_nullable = found.is_nullable && !is_key;
        if found.is_computed
            || (found.sql_type.declaration() == wanted.declaration() && found.is_nullable == is_nullable)
        {
            return Ok(());
        }
        // A column cannot be altered under its key.
        let had_key = is_key && self.drop_key(name).await?;
        self.alter(name, format!("ALTER COLUMN {}", spelt(&found.name, &wanted, is_nullable))).await?;
        if had_key { self.build_key(&names::quoted(name), table).await } else { Ok(()) }
    }

    /// A column of the twin, `s`, in the type that the table has. Fails if that would change any value.
    async fn copied(&mut self, plan: &Plan, layout: &Layout, column: usize) -> Result<String> {
        let (Slot { name, stored, .. }, created) = (&plan.slots[column], type_of(&layout.table, column));
        let value = format!("s.{name}{}", stored.collate());
        if created.declaration() == stored.declaration()
            && (created.family() != Family::Narrow || created.collation == stored.collation)
        {
            return Ok(value);
        }
        let label = layout.column_label(column);
        if !fit::converts_plainly(&created, stored) {
            let remedy =
                format!("ALTER TABLE {} ALTER COLUMN {}", plan.table, declared(&layout.table, column));
            return Err(plan::unfit(
                format!("{label} has a type in the target that a reload cannot fill"),
                remedy,
            ));
        }
        let value = stored.cast(&format!("s.{name}"));
        // A `datetime` is exact to the millisecond that it prints.
        let printed =
            if stored.name == "datetime" { format!("CAST({value} AS datetime2(3))") } else { value.clone() };
        let is_kept = created
            .is_identical(&format!("s.{name}"), &format!("CAST({printed} AS {})", created.declaration()));
        let sql = format!(
            "IF EXISTS (SELECT 1 FROM {} s WHERE NOT ({is_kept})) THROW {MISFIT}, N'a value would be changed by its type in the target', 1",
            names::quoted(&names::scratch(&layout.table.name))
        );
        self.connection.run(sql).await.map_err(|error| error.concerning(label))?;
        Ok(value)
    }

    /// If `merges`, rows that the table has already are updated, and those that the twin lacks are deleted.
    async fn append_rows(&mut self, layout: &Arc<Layout>, merges: bool) -> Result<()> {
        let plan = Plan::new(layout, &self.stored(&layout.table.name).await?, self.names)?;
        let (table, twin) = (&plan.table, names::quoted(&names::scratch(&layout.table.name)));
        let mut values = Vec::new();
        for column in 0..plan.slots.len() {
            values.push(self.copied(&plan, layout, column).await?);
        }
        let mut select =
            format!("SELECT {} FROM {twin} s", list(plan.inserted.iter().map(|column| &values[*column])));
        if merges {
            let (on, key) =
                (plan.has_key("t.", |column| values[column].clone()), &plan.slots[plan.key()[0]].name);
            self.connection
                .run(format!("DELETE t FROM {table} t LEFT JOIN {twin} s ON {on} WHERE s.{key} IS NULL"))
                .await?;
            let set = plan
                .inserted
                .iter()
                .filter(|column| !plan.key().contains(column) && !plan.slots[**column].is_identity);
            let set = list(set.map(|column| format!("{} = {}", plan.slots[*column].name, values[*column])));
            if !set.is_empty() {
                self.connection
                    .run(format!("UPDATE t SET {set} FROM {table} t JOIN {twin} s ON {on}"))
                    .await?;
            }
            select += &format!(" LEFT JOIN {table} t ON {on} WHERE t.{key} IS NULL");
        }
        self.connection.run(format!("{}; DROP TABLE {twin}", plan.insert(&select))).await
    }

    async fn replace_rows(&mut self, old: &Table, layout: &Arc<Layout>) -> Result<()> {
        let (new, name) = (&layout.table, &layout.table.name);
        let is_rekeyed = key_names(old) != key_names(new);
        let is_retyped = |column: usize| {
            let was = old.columns.iter().position(|was| was.name == new.columns[column].name);
            was.is_some_and(|was| type_of(old, was) != type_of(new, column))
        };
        let merges = !is_rekeyed
            && !new.key.is_empty()
            && !new.key_is_deferrable
            && !(0..new.columns.len()).any(is_retyped);
        if !merges {
            self.connection.run(format!("DELETE FROM {}", names::quoted(name))).await?;
        }
        if is_rekeyed {
            self.drop_key(name).await?;
        }
        let is_required =
            |name: &str| new.columns.iter().any(|column| column.name == name && !column.nullable);
        for column in
            old.columns.iter().filter(|column| !is_required(&column.name) && (is_rekeyed || !column.nullable))
        {
            self.allow_null(name, &column.name).await?;
        }
        let stored = self.stored(name).await?;
        for (index, column) in new.columns.iter().enumerate() {
            if self.names.find(&stored, &column.name).is_none() {
                self.append_column(name, new, index).await?;
            }
            if is_retyped(index) || (is_rekeyed && new.key.contains(&index)) {
                self.retype(name, new, index).await?;
            }
        }
        self.append_rows(layout, merges).await?;
        if is_rekeyed { self.build_key(&names::quoted(name), new).await } else { Ok(()) }
    }
}
