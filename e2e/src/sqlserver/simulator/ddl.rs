//! Creates and alters tables.

use std::sync::Arc;

use super::{
    Outcome,
    bind::Scope,
    fail,
    log::Body,
    session::Work,
    storage::{Column, Definition, ForeignKey, Id, Index, State, Table},
    syntax::Expr,
    tokens::{Cursor, Token},
    types::{Kind, Type},
    value::{Key, Val},
};

/// As the catalog prints a formula: in brackets, with its column names quoted.
fn printed(tokens: &[Token], table: &Definition) -> String {
    let print = |token: &Token| match token {
        Token::Word(word) if table.position(word).is_err() => format!("{word} "),
        Token::Word(name) | Token::Quoted(name) => format!("[{name}]"),
        Token::Literal(_, Val::Text(text)) => format!("N'{}'", text.replace('\'', "''")),
        Token::Literal(_, value) => format!("({})", value.int().unwrap_or(0)),
    };
    format!("({})", tokens.iter().map(print).collect::<String>())
}

/// The one change of type that an index allows.
fn is_widened(old: Type, new: Type) -> bool {
    old == new
        || (new.kind.name().contains("var")
            && new.length > old.length
            && Type { length: old.length, ..new } == old)
}

fn add_key(table: &mut Definition, columns: Vec<usize>) -> Outcome {
    if columns.iter().any(|column| table.columns[*column].own.is_lob()) || !table.key().is_empty() {
        return fail(
            1919,
            "The table has a key already, or a column is of a type that is invalid for a key.",
        );
    }
    table
        .indexes
        .insert(0, Index { name: format!("PK__{}", table.id), is_primary: true, is_unique: true, columns });
    Ok(())
}

/// Reads a column's definition, or a key's, into the table.
pub fn element(sql: &mut Cursor<'_>, table: &mut Definition, work: Option<&Work<'_>>) -> Outcome {
    if sql.eat("PRIMARY KEY") {
        let columns = sql.list(|sql| table.position(&sql.name()?))?;
        columns.iter().for_each(|column| table.columns[*column].is_nullable = false);
        return add_key(table, columns);
    }
    let mut column = Column::new(&sql.name()?, Kind::Null.into());
    if table.position(&column.name).is_ok() {
        return fail(2705, format!("Column name '{}' is specified more than once.", column.name));
    }
    match work.filter(|_| sql.eat("AS")) {
        Some(work) => {
            let (before, formula) = (sql.0, sql.expr()?);
            let scope =
                Scope { context: work.context(), sources: vec![(String::new(), Arc::new(table.clone()))] };
            column.own = scope.bind(&formula)?.own;
            column.formula = Some((printed(&before[..before.len() - sql.0.len()], table), formula));
        }
        None => column.own = sql.sql_type()?,
    }
    let choices = [
        "COLLATE",
        "NULL",
        "NOT NULL",
        "IDENTITY",
        "PRIMARY KEY",
        "DEFAULT",
        "PERSISTED",
        "ENCRYPTED WITH ( COLUMN_ENCRYPTION_KEY =",
        "MASKED WITH ( FUNCTION =",
    ];
    let mut is_key = false;
    while let Some(option) = sql.eat_any(&choices) {
        match option {
            "COLLATE" => column.own.collation = sql.collation()?,
            "DEFAULT" => column.default = Some(sql.expr()?),
            "PERSISTED" => column.is_persisted = true,
            "NULL" => {}
            _ if option.starts_with("ENCRYPTED") => {
                let name = sql.name()?;
                column.key_id = work
                    .and_then(|work| work.state.column_keys.iter().position(|key| key.0 == name))
                    .map(|index| index as Id + 1);
                sql.expect(", ENCRYPTION_TYPE =")
                    .and_then(|()| sql.name())
                    .and_then(|_| sql.expect(", ALGORITHM ="))?;
                sql.expr().and_then(|_| sql.expect(")"))?;
            }
            "NOT NULL" | "IDENTITY" | "PRIMARY KEY" => {
                column.is_nullable = false;
                column.is_identity |= option == "IDENTITY";
                is_key |= option == "PRIMARY KEY";
            }
            _ => column.is_masked = sql.expr().and_then(|_| sql.expect(")")).is_ok(),
        }
    }
    table.columns.push(column);
    if is_key { add_key(table, vec![table.columns.len() - 1]) } else { Ok(()) }
}

/// The definition of one of the server's own tables or views.
pub fn declare(columns: &str) -> Outcome<Definition> {
    let mut table = Definition::default();
    Cursor(&super::tokens::tokenize(columns)?)
        .separated(",", |sql| element(sql, &mut table, None))
        .map(|_| table)
}

impl Work<'_> {
    pub fn create_table(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let path = sql.path()?;
        let (schema, name) = State::full_name(self.session, &path);
        if self.find(&path).is_ok() {
            return fail(2714, format!("There is already an object named '{name}' in the database."));
        }
        let mut table = Definition { id: self.state.next_id(), schema, name, ..Definition::default() };
        if !table.is_temporary()
            && (self.state.schema_id(&table.schema).is_none()
                || !self.state.permits(self.session, "CREATE TABLE", &[]))
        {
            return fail(
                2760,
                format!("The schema '{}' does not exist, or you may not use it.", table.schema),
            );
        }
        self.state.demand(self.session, "ALTER", &table)?;
        sql.list(|sql| element(sql, &mut table, Some(self)))?;
        self.keep_for_undo(table.id)?;
        table.partition = self.state.next_partition();
        self.redefine(table);
        Ok(())
    }

    pub fn redefine(&mut self, mut table: Definition) {
        if !table.is_temporary() {
            table.altered_at = self.log(Body::Other).0;
        }
        let id = table.id;
        self.state.table(id).definition = Arc::new(table);
    }

    /// Locks a table, and returns a copy of its definition to change.
    pub fn begin_alter(&mut self, path: &[String]) -> Outcome<Definition> {
        let id = self.find(path)?;
        self.keep_for_undo(id)?;
        let table = Definition::clone(&self.state.table(id).definition);
        self.state.demand(self.session, "ALTER", &table).map(|()| table)
    }

    pub fn drop_table(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let (is_optional, path) = (sql.eat("IF EXISTS"), sql.path()?);
        if !is_optional || self.find(&path).is_ok() {
            let id = self.begin_alter(&path)?.id;
            self.state.tables.remove(&id);
            self.state.disable_instances(|instance| instance.source == id);
        }
        Ok(())
    }

    pub fn create_index(&mut self, sql: &mut Cursor<'_>, is_unique: bool) -> Outcome {
        let (name, mut table) =
            (sql.name()?, self.begin_alter(&sql.expect("ON").and_then(|()| sql.path())?)?);
        let columns = sql.list(|sql| table.position(&sql.name()?).inspect(|_| _ = sql.eat("DESC")))?;
        table.indexes.push(Index { name, is_primary: false, is_unique, columns });
        let id = table.id;
        self.redefine(table);
        self.check_unique(id)
    }

    pub fn alter_table(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let mut table = self.begin_alter(&sql.path()?)?;
        let (id, old) = (table.id, table.clone());
        let choices = [
            "ADD DEFAULT ( NEXT VALUE FOR",
            "ADD CONSTRAINT",
            "NOCHECK CONSTRAINT",
            "SWITCH TO",
            "ADD",
            "ALTER COLUMN",
            "DROP COLUMN IF EXISTS",
            "DROP COLUMN",
            "DROP CONSTRAINT",
            "REBUILD",
        ];
        match sql.eat_any(&choices) {
            Some("ADD") => {
                element(sql, &mut table, Some(self))?;
                for column in
                    table.columns.iter_mut().skip(old.columns.len()).filter(|column| !column.is_nullable)
                {
                    let default = column
                        .default
                        .as_ref()
                        .map(|default| Scope::empty(self.context()).bind(default))
                        .transpose()?;
                    column.backfill = default
                        .map(|default| (default.converted(column.own, false).eval)(&[]))
                        .transpose()?;
                }
            }
            Some("ADD CONSTRAINT") => {
                let (name, column) =
                    (sql.name()?, table.position(&sql.expect("FOREIGN KEY (").and_then(|()| sql.name())?)?);
                let parent = self.find(&sql.expect(") REFERENCES").and_then(|()| sql.path())?)?;
                sql.list(Cursor::name)?;
                table.foreign_keys.push(ForeignKey {
                    name,
                    column,
                    parent,
                    cascades: sql.eat("ON DELETE CASCADE"),
                    is_disabled: false,
                });
            }
            Some("NOCHECK CONSTRAINT") => {
                let name = sql.name()?;
                table.foreign_keys.iter_mut().for_each(|key| key.is_disabled |= key.name == name);
            }
            Some("SWITCH TO") => {
                let (mut other, rows) =
                    (self.begin_alter(&sql.path()?)?, std::mem::take(&mut self.state.table(id).rows));
                std::mem::swap(&mut table.partition, &mut other.partition);
                self.state.table(other.id).rows = rows;
                self.redefine(other);
            }
            Some("ALTER COLUMN") => {
                let mut altered = Definition::default();
                element(sql, &mut altered, None)?;
                let Column { name, own, is_nullable, .. } = altered.columns.remove(0);
                let position = table.position(&name)?;
                (table.columns[position].own, table.columns[position].is_nullable) = (own, is_nullable);
            }
            Some("DROP CONSTRAINT") => {
                let name = sql.name()?;
                table.indexes.retain(|index| index.name != name);
            }
            Some("REBUILD") => {
                table.partition = self.state.next_partition();
                table.is_compressed = sql.eat("WITH ( DATA_COMPRESSION = ROW )");
            }
            Some(words) if words.starts_with("DROP") => match table.position(&sql.name()?) {
                Ok(position) => table.columns[position].is_dropped = true,
                Err(error) if words == "DROP COLUMN" => return Err(error),
                Err(_) => {}
            },
            Some(_) => {
                let sequence = Expr::Call(sql.path()?.join("."), Vec::new());
                let position = table.position(&sql.expect(") FOR").and_then(|()| sql.name())?)?;
                table.columns[position].default = Some(sequence);
            }
            None => return sql.unknown(),
        }
        let is_changed = |column: &usize| {
            table.columns[*column].is_dropped
                || old
                    .columns
                    .get(*column)
                    .is_some_and(|was| !is_widened(was.own, table.columns[*column].own))
        };
        if table.indexes.iter().flat_map(|index| &index.columns).any(is_changed) {
            return fail(5074, "An index is dependent on the column.");
        }
        if old.key().is_empty() && table.key().iter().any(|column| old.columns[*column].is_nullable) {
            return fail(8111, "Cannot define a PRIMARY KEY constraint on a nullable column.");
        }
        self.redefine(table);
        self.rewrite(id, &old)?;
        self.state.follow_alter(id)
    }

    /// Brings the rows from their old definition to the present one.
    fn rewrite(&mut self, id: Id, old: &Definition) -> Outcome {
        let mut table = std::mem::take(self.state.table(id));
        let new = table.definition.clone();
        let outcome = table.images().try_for_each(|row| {
            let mut values = Vec::new();
            for (position, column) in new.columns.iter().enumerate() {
                let scope = Scope { context: self.context(), sources: vec![(String::new(), new.clone())] };
                let filler = column.formula.as_ref().map(|formula| &formula.1);
                values.push(match (old.columns.get(position), filler) {
                    (Some(was), _) if was.own == column.own => row[position].clone(),
                    (Some(was), _) => row[position].clone().convert(was.own, column.own, false)?,
                    (None, Some(filler)) => {
                        (scope.bind(filler)?.converted(column.own, false).eval)(std::slice::from_ref(row))?
                    }
                    (None, None) if column.is_nullable || column.backfill.is_some() => {
                        column.backfill.clone().into()
                    }
                    (None, None) => return fail(4901, "A column that is added needs NULL or a default."),
                });
            }
            *row = values.into();
            Ok(())
        });
        let outcome =
            outcome.and_then(|()| if old.key() == new.key() { Ok(()) } else { self.rekey(&mut table) });
        *self.state.table(id) = table;
        outcome
    }

    fn rekey(&mut self, table: &mut Table) -> Outcome {
        for slot in std::mem::take(&mut table.rows).into_values() {
            let Some(row) = slot.visible(self.session.id, u128::MAX).cloned() else { continue };
            let key = table.definition.key_of(table.definition.key(), &row);
            if table
                .rows
                .insert(
                    if key.is_empty() { vec![Key::Number(self.state.next_id().into())] } else { key },
                    slot,
                )
                .is_some()
            {
                return fail(
                    1505,
                    format!("A duplicate key was found. The duplicate key value is ({row:?})."),
                );
            }
        }
        Ok(())
    }

    pub fn rename(&mut self, path: &[String], to: &str, is_column: bool) -> Outcome {
        let (path, column) = path.split_at(path.len() - usize::from(is_column));
        let mut table = self.begin_alter(path)?;
        let is_taken = match column.first().map(|column| table.position(column)).transpose()? {
            Some(_) if self.state.cdc.tracks(table.id) => {
                return fail(4928, "Cannot alter the column because it is 'REPLICATED'.");
            }
            Some(position) => {
                let is_taken = table.position(to).is_ok_and(|other| other != position);
                table.columns[position].name = to.into();
                is_taken
            }
            None => {
                table.name = to.into();
                self.find(&[table.schema.clone(), to.into()]).is_ok()
            }
        };
        self.redefine(table);
        if is_taken { fail(15335, format!("The new name '{to}' is already in use.")) } else { Ok(()) }
    }
}
