//! INSERT, UPDATE and DELETE.

use std::collections::HashSet;

use super::{
    Outcome,
    bind::Scope,
    fail,
    select::{self, ResultSet},
    session::Work,
    storage::{Id, Row},
    syntax::{Expr, Select},
    tokens::Cursor,
    types::{Kind, Type},
    value::{Key, Val},
};

/// Values for some of a row's columns.
type Assignments = Vec<(usize, Type, Val)>;

impl Work<'_> {
    pub fn insert(&mut self, sql: &mut Cursor<'_>) -> Outcome<usize> {
        let id = self.find(&sql.path()?)?;
        let table = self.state.table(id).definition.clone();
        let columns = match sql.sees("(") {
            true => sql.list(|sql| table.position(&sql.name()?))?,
            false => table.visible().map(|(position, _)| position).collect(),
        };
        let rows: Vec<Vec<(Type, Val)>> = if sql.eat("VALUES") {
            let scope = Scope::empty(self.context());
            let value = |sql: &mut Cursor<'_>| {
                scope.bind(&sql.expr()?).and_then(|value| Ok((value.own, (value.eval)(&[])?)))
            };
            sql.separated(",", |sql| sql.list(value))?
        } else {
            let ResultSet { columns, rows } = select::run(self.context(), &sql.select()?)?;
            rows.into_iter().map(|row| columns.iter().map(|(_, own)| *own).zip(row).collect()).collect()
        };
        self.insert_rows(id, &columns, rows)
    }

    pub fn insert_rows(&mut self, id: Id, columns: &[usize], rows: Vec<Vec<(Type, Val)>>) -> Outcome<usize> {
        let (table, count) = (self.state.table(id).definition.clone(), rows.len());
        self.state.demand(self.session, "INSERT", &table)?;
        if columns.iter().any(|column| table.columns[*column].is_identity)
            && self.session.identity_insert != Some(id)
        {
            return fail(
                544,
                "Cannot insert an explicit value for an identity column when IDENTITY_INSERT is OFF.",
            );
        }
        for (sequence, values) in rows.into_iter().enumerate() {
            if values.len() != columns.len() {
                return fail(213, "The number of values does not match the table.");
            }
            let mut assignments: Assignments =
                columns.iter().zip(values).map(|(column, (own, value))| (*column, own, value)).collect();
            for (position, column) in table.visible().filter(|(position, _)| !columns.contains(position)) {
                let value = match &column.default {
                    _ if column.is_identity => Val::from(self.state.table(id).last_identity + 1),
                    Some(Expr::Call(name, _)) if self.state.sequences.contains_key(name) => self
                        .state
                        .sequences
                        .get_mut(name)
                        .map(|next| std::mem::replace(next, *next + 1))
                        .into(),
                    Some(default) => Scope::constant(self.context(), default)?,
                    None => continue,
                };
                assignments.push((position, column.own, value));
            }
            let row = self.image(id, vec![Val::Null; table.columns.len()], assignments)?;
            self.add(id, row, sequence)?;
        }
        self.check_unique(id).map(|()| count)
    }

    fn add(&mut self, id: Id, row: Row, sequence: usize) -> Outcome {
        let table = self.state.table(id).definition.clone();
        for key in table.foreign_keys.iter().filter(|key| !key.is_disabled && row[key.column] != Val::Null) {
            let parent = self.state.table(key.parent).rows.get(&table.key_of(&[key.column], &row));
            if parent.and_then(|slot| slot.visible(self.session.id, u128::MAX)).is_none() {
                return fail(
                    547,
                    format!("The INSERT statement conflicted with the FOREIGN KEY constraint {}.", key.name),
                );
            }
        }
        let key = if table.key().is_empty() {
            vec![Key::Number(self.state.next_id().into())]
        } else {
            table.key_of(table.key(), &row)
        };
        self.write(id, key, Some(row), true, sequence)
    }

    /// The row after these assignments, with what the server works out itself.
    pub fn image(&mut self, id: Id, mut row: Vec<Val>, assignments: Assignments) -> Outcome<Row> {
        let table = self.state.table(id).definition.clone();
        let limit = self.state.option("max text repl size").parse::<i64>().unwrap_or(65_536) as usize;
        for (position, own, value) in assignments {
            let column = &table.columns[position];
            if column.formula.is_some() || column.own.kind == Kind::RowVersion {
                return fail(
                    271,
                    format!("The column {} cannot be modified, because the server computes it.", column.name),
                );
            }
            let stored = if column.key_id.is_some() { Type::unlimited(Kind::VarBinary) } else { column.own };
            row[position] = value.convert(own, stored, false)?;
            if column.own.is_lob()
                && self.state.cdc.tracks(id)
                && super::encode::plain(&row[position], stored).len() > limit
            {
                return fail(7139, "Length of LOB data to be replicated exceeds the configured maximum.");
            }
        }
        for (position, column) in table.visible() {
            if let Some((_, formula)) = &column.formula {
                let scope = Scope { context: self.context(), sources: vec![(String::new(), table.clone())] };
                row[position] = (scope.bind(formula)?.eval)(&[row.clone().into()])?;
            } else if column.own.kind == Kind::RowVersion {
                row[position] = self.state.next_id().to_be_bytes()[..].into();
            } else if column.is_identity {
                let last = &mut self.state.table(id).last_identity;
                *last = row[position].int().unwrap_or(0).max(*last);
            }
            if row[position] == Val::Null && !column.is_nullable {
                return fail(515, format!("Cannot insert the value NULL into column '{}'.", column.name));
            }
        }
        Ok(row.into())
    }

    pub fn check_unique(&mut self, id: Id) -> Outcome {
        let (table, me) = (&self.state.tables[&id], self.session.id);
        for index in table.definition.indexes.iter().filter(|index| index.is_unique && !index.is_primary) {
            let (mut rows, mut seen) =
                (table.rows.values().filter_map(|slot| slot.visible(me, u128::MAX)), HashSet::new());
            if let Some(row) = rows.find(|row| !seen.insert(table.definition.key_of(&index.columns, row))) {
                return fail(
                    2601,
                    format!("Cannot insert a duplicate key row. The duplicate key value is ({row:?})."),
                );
            }
        }
        Ok(())
    }

    /// Reads what follows the table or the SET of an UPDATE or a DELETE. Returns the table.
    fn affected(&mut self, sql: &mut Cursor<'_>, select: &mut Select, permission: &str) -> Outcome<Id> {
        if sql.eat("FROM") {
            select.from = sql.sources()?;
        }
        select.filter = sql.eat("WHERE").then(|| sql.expr()).transpose()?;
        let table = &self.state.find(self.session, &select.from[0].name)?.definition;
        self.state.demand(self.session, permission, table).map(|()| table.id)
    }

    pub fn delete(&mut self, sql: &mut Cursor<'_>) -> Outcome<usize> {
        let mut select = Select { top: sql.top()?, ..Select::default() };
        if !sql.sees("FROM") {
            sql.name()?;
        }
        let id = self.affected(sql, &mut select, "DELETE")?;
        let mut keys: Vec<_> =
            select::matches(self.context(), &select)?.1.into_iter().map(|(key, _)| key).collect();
        keys.dedup();
        let count = keys.len();
        keys.into_iter()
            .enumerate()
            .try_for_each(|(sequence, key)| self.write(id, key, None, false, sequence))
            .map(|()| count)
    }

    pub fn update(&mut self, sql: &mut Cursor<'_>) -> Outcome<usize> {
        let mut select = Select { top: sql.top()?, from: vec![sql.source()?], ..Select::default() };
        sql.expect("SET")?;
        let set = sql.separated(",", |sql| Ok((sql.name()?, sql.expect("=").and_then(|()| sql.expr())?)))?;
        let id = self.affected(sql, &mut select, "UPDATE")?;
        let (table, updates) = (self.state.table(id).definition.clone(), self.assign(&select, &set)?);
        let (count, mut rows) = (updates.len(), Vec::new());
        for (key, old, assignments) in updates {
            rows.push((key, self.image(id, old.to_vec(), assignments)?));
        }
        // A changed key makes the whole statement deletes and then inserts.
        let moves =
            !table.key().is_empty() && rows.iter().any(|(key, row)| *key != table.key_of(table.key(), row));
        for (sequence, (key, row)) in rows.iter().enumerate() {
            self.write(id, key.clone(), (!moves).then(|| row.clone()), false, sequence)?;
        }
        for (sequence, (_, row)) in rows.into_iter().enumerate().filter(|_| moves) {
            self.add(id, row, sequence)?;
        }
        self.check_unique(id).map(|()| count)
    }

    fn assign(&self, select: &Select, set: &[(String, Expr)]) -> Outcome<Vec<(Vec<Key>, Row, Assignments)>> {
        let (scope, mut matches) = select::matches(self.context(), select)?;
        matches.dedup_by(|next, first| next.0 == first.0);
        let table = &scope.sources[0].1;
        let set = set
            .iter()
            .map(|(name, value)| Ok((table.position(name)?, scope.bind(value)?)))
            .collect::<Outcome<Vec<_>>>()?;
        if set.iter().any(|(column, _)| table.columns[*column].is_identity) {
            return fail(8102, "Cannot update an identity column.");
        }
        let assign = |(key, tuple): select::Match| {
            let values = set.iter().map(|(column, value)| Ok((*column, value.own, (value.eval)(&tuple)?)));
            Ok((key, tuple[0].clone(), values.collect::<Outcome<_>>()?))
        };
        matches.into_iter().map(assign).collect()
    }
}
