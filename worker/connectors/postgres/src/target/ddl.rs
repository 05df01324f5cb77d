//! Creates and alters the target's tables.

use tailrace_model::{Column, Ddl, Encoding, Fence, Layout, Result, Table, TableName};

use super::{
    Place, Shared,
    catalog::Existing,
    control,
    convert::convert,
    fit::{builtin_for, fit, type_for},
    user_types::types_of,
};
use crate::{
    CONTROL_SCHEMA,
    sql::{self, fit_name, identifier},
    types::{Detail, Scalar},
    wire::{Connection, Format},
};

/// Where a layout's rows go. A scratch twin is named by the table's id, which outlives a rename.
pub(super) fn place(shared: &Shared, fence: &Fence, layout: &Layout) -> Place {
    if layout.is_scratch { twin(fence, &layout.table) } else { shared.place(&layout.table.name) }
}

pub(super) fn twin(fence: &Fence, table: &Table) -> Place {
    let name = format!("scratch_{}", sql::fingerprint(&format!("{}\0{}", fence.identity, table.id.0)));
    Place { schema: CONTROL_SCHEMA.into(), name }
}

pub fn subject(change: &Ddl) -> &TableName {
    match change {
        Ddl::CreateTable(layout)
        | Ddl::EnsureTable(layout)
        | Ddl::AppendRows(layout)
        | Ddl::CreateIndex { layout, .. }
        | Ddl::CreateIdentity { layout, .. }
        | Ddl::DropTable(layout)
        | Ddl::BuildKey(layout)
        | Ddl::Truncate(layout)
        | Ddl::ReplaceRows { layout, .. }
        | Ddl::AddColumn { layout, .. }
        | Ddl::RetypeColumn { layout, .. } => &layout.table.name,
        Ddl::RenameTable { from: table, .. }
        | Ddl::DropColumn { table, .. }
        | Ddl::RenameColumn { table, .. }
        | Ddl::AllowNull { table, .. } => table,
    }
}

/// A column's name and type, with its expression if the target is to compute it.
pub fn column_definition(column: &Column) -> String {
    let expression = Detail::of(column).and_then(|detail| detail.computed_as);
    let generated = expression.map(|expression| format!(" GENERATED ALWAYS AS ({expression}) STORED"));
    format!("{} {}{}", identifier(&column.name), type_for(column), generated.unwrap_or_default())
}

pub(super) struct Definer<'a> {
    pub shared: &'a Shared,
    pub fence: &'a Fence,
    pub connection: &'a mut Connection,
}

impl Definer<'_> {
    pub async fn queue(&mut self, change: &Ddl) -> Result<()> {
        let (shared, fence) = (self.shared, self.fence);
        let at = |layout: &Layout| place(shared, fence, layout);
        match change {
            Ddl::CreateTable(layout) => self.create(&at(layout), &layout.table).await?,
            Ddl::EnsureTable(layout) => self.ensure(&at(layout), &layout.table).await?,
            Ddl::CreateIndex { layout, index } => {
                self.create_index(&at(layout), &layout.table, index).await?
            }
            Ddl::CreateIdentity { layout, column } => {
                self.create_identity(&at(layout), &layout.table.columns[*column].name)
            }
            Ddl::AppendRows(layout) => self.append_rows(layout).await?,
            Ddl::DropColumn { table, column } => {
                self.alter(&shared.place(table), &format!("DROP COLUMN IF EXISTS {}", identifier(column)))
            }
            Ddl::DropTable(layout) => {
                self.connection.queue_once(&format!("DROP TABLE IF EXISTS {}", at(layout).qualified()))
            }
            Ddl::BuildKey(layout) => self.build_key(&at(layout), &layout.table),
            Ddl::Truncate(layout) => self.truncate(&at(layout)).await?,
            Ddl::ReplaceRows { old, layout } => self.replace_rows(old, layout).await?,
            Ddl::RenameTable { from, to } => self.rename_table(shared.place(from), shared.place(to)).await?,
            Ddl::AddColumn { layout, column, archive_as } => {
                self.add_column(layout, *column, archive_as).await?
            }
            Ddl::RenameColumn { table, from, to, archive_as } => {
                let place = shared.place(table);
                if self.vacate(&place, to, archive_as).await? {
                    self.rename_column(&place, &fit_name(from), to);
                }
            }
            Ddl::RetypeColumn { layout, column } => {
                self.retype(&at(layout), &layout.table.columns[*column]).await?
            }
            Ddl::AllowNull { table, column } => self.allow_null(&shared.place(table), column).await?,
        }
        Ok(())
    }

    pub fn alter(&mut self, place: &Place, action: &str) {
        self.connection.queue_once(&format!("ALTER TABLE IF EXISTS {} {action}", place.qualified()));
    }

    pub async fn provide_types(&self, place: &Place, columns: &[Column]) -> Result<()> {
        self.shared.prerequisites.ensure(&self.shared.pool, Some(&place.schema), types_of(columns)).await
    }

    pub async fn create(&mut self, place: &Place, table: &Table) -> Result<()> {
        self.provide_types(place, &table.columns).await?;
        let define = |column: &Column| {
            format!("{}{}", column_definition(column), if column.nullable { "" } else { " NOT NULL" })
        };
        let columns = sql::list(table.columns.iter().map(define));
        self.connection.queue_once(&format!("CREATE TABLE {} ({columns})", place.qualified()));
        Ok(())
    }

    /// The lock is held until the commit, so it is taken only when there is something to create.
    async fn ensure(&mut self, place: &Place, table: &Table) -> Result<()> {
        if !control::exists(self.connection, place).await? {
            self.connection.queue_once(control::TAKE_TURNS_FOR_TABLES);
            if !control::exists(self.connection, place).await? {
                self.create(place, table).await?;
                self.build_key(place, table);
            }
        }
        Ok(())
    }

    pub fn build_key(&mut self, place: &Place, table: &Table) {
        if !table.key.is_empty() {
            let key = sql::list(table.key.iter().map(|index| identifier(&table.columns[*index].name)));
            let timing = if table.key_is_deferrable { "DEFERRABLE INITIALLY DEFERRED" } else { "" };
            self.alter(place, &format!("ADD PRIMARY KEY ({key}) {timing}"));
        }
    }

    /// TRUNCATE refuses a table that a foreign key refers to, or that has deferred checks pending.
    async fn truncate(&mut self, place: &Place) -> Result<()> {
        let table = Existing::require(self.connection, place).await?;
        let verb = if table.may_truncate && !table.has_triggers { "TRUNCATE" } else { "DELETE FROM" };
        self.connection.queue_once(&format!("{verb} {}", table.relation(place)));
        Ok(())
    }

    /// By way of a name that is free in both schemas, since a move and a rename are two steps.
    async fn rename_table(&mut self, from: Place, to: Place) -> Result<()> {
        let mut current = Place { name: fit_name(&from.name), ..from };
        if current.schema != to.schema {
            self.provide_types(&to, &[]).await?;
            let passing = format!("tailrace_{}", sql::fingerprint(&current.qualified()));
            self.alter(&current, &format!("RENAME TO {passing}"));
            current.name = passing;
            self.alter(&current, &format!("SET SCHEMA {}", identifier(&to.schema)));
            current.schema = to.schema;
        }
        self.alter(&current, &format!("RENAME TO {}", identifier(&fit_name(&to.name))));
        Ok(())
    }

    fn rename_column(&mut self, place: &Place, from: &str, to: &str) {
        self.alter(place, &format!("RENAME COLUMN {} TO {}", identifier(from), identifier(to)));
    }

    /// Frees a column's name. Returns whether the table exists.
    async fn vacate(&mut self, place: &Place, name: &str, archive_as: &str) -> Result<bool> {
        let Some(table) = Existing::find(self.connection, place).await? else { return Ok(false) };
        if table.field(name).is_some() {
            self.rename_column(place, name, &fit_name(archive_as));
        }
        Ok(true)
    }

    /// The column allows NULL, since the source may have filled it only later.
    async fn add_column(&mut self, layout: &Layout, index: usize, archive_as: &str) -> Result<()> {
        let (place, column) = (place(self.shared, self.fence, layout), &layout.table.columns[index]);
        self.provide_types(&place, std::slice::from_ref(column)).await?;
        let backfill = self.backfill(layout, index).await?;
        if self.has_already(&place, column, backfill.as_deref()).await? {
            return Ok(());
        }
        self.vacate(&place, &column.name, archive_as).await?;
        let add = format!("ADD COLUMN {}", column_definition(column));
        match backfill {
            None => self.alter(&place, &add),
            Some(text) => {
                self.alter(&place, &format!("{add} DEFAULT {}", sql::literal(&text)));
                self.alter(&place, &format!("ALTER COLUMN {} DROP DEFAULT", identifier(&column.name)));
            }
        }
        Ok(())
    }

    /// Whether the user has added the column to the target first, so that every row is right as it is.
    async fn has_already(&mut self, place: &Place, column: &Column, backfill: Option<&str>) -> Result<bool> {
        let table = Existing::require(self.connection, place).await?;
        let is_computed = Detail::of(column).is_some_and(|detail| detail.computed_as.is_some());
        let Some(field) = table
            .field(&column.name)
            .filter(|field| !is_computed && !field.is_generated && fit(column, &table, field).is_some())
        else {
            return Ok(false);
        };
        let (name, wanted) = (identifier(&column.name), backfill.map_or("NULL".into(), sql::literal));
        let differs = format!("{name}::text IS DISTINCT FROM {wanted}::{}::text", field.bare_type);
        self.connection
            .value(&format!("SELECT NOT EXISTS (SELECT FROM {} WHERE {differs})", table.relation(place)), &[])
            .await
    }

    /// As text, since DDL takes no parameters.
    async fn backfill(&mut self, layout: &Layout, index: usize) -> Result<Option<String>> {
        let (Some(cell), column) = (&layout.backfill[index], &layout.table.columns[index]) else {
            return Ok(None);
        };
        let (formats, declared) = ([Format::Binary, Format::Text], type_for(column));
        let text = match (Detail::of(column), layout.encodings[index]) {
            (Some(_), Encoding::NativeText) => cell.clone(),
            (Some(_), _) => self.connection.transcode(cell, &declared, formats).await?,
            (None, _) => {
                let (mut binary, to) = (Vec::new(), Scalar(builtin_for(column.data_type).0, -1));
                convert(layout.value(index, cell, &mut Vec::new())?, to, &mut binary)?;
                self.connection.transcode(&binary, &declared, formats).await?
            }
        };
        String::from_utf8(text).map(Some).map_err(tailrace_model::Error::internal)
    }

    /// A column that the user made wide enough stays as it is.
    async fn retype(&mut self, place: &Place, column: &Column) -> Result<()> {
        let table = Existing::require(self.connection, place).await?;
        let is_native = Detail::of(column).is_some();
        if is_native && table.field(&column.name).is_some_and(|field| fit(column, &table, field).is_some()) {
            return Ok(());
        }
        self.provide_types(place, std::slice::from_ref(column)).await?;
        let (name, wanted) = (identifier(&column.name), type_for(column));
        // A renamed type is a new one here, with no cast from the old.
        let is_renamed =
            types_of([column]).iter().any(|it| !matches!(it.shape, crate::types::Shape::Domain(_)));
        let cast = if is_renamed { format!("USING {name}::text::{wanted}") } else { String::new() };
        self.alter(place, &format!("ALTER COLUMN {name} TYPE {wanted} {cast}"));
        Ok(())
    }

    /// A key column that allows NULL is no longer the source's key.
    async fn allow_null(&mut self, place: &Place, column: &str) -> Result<()> {
        let Some(table) = Existing::find(self.connection, place).await? else { return Ok(()) };
        let keys = table.indexes.iter().filter(|index| index.columns.iter().any(|name| name == column));
        if let Some(key) = keys.filter_map(|index| index.primary_key.as_ref()).next() {
            self.alter(place, &format!("DROP CONSTRAINT {}", identifier(key)));
        }
        if table.field(column).is_some() {
            self.alter(place, &format!("ALTER COLUMN {} DROP NOT NULL", identifier(column)));
        }
        Ok(())
    }
}
