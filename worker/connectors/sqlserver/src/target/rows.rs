//! Writes rows: many at once through a temporary table, and a few by a statement each.
//!
//! The driver's bulk load misdeclares several types, so it fills only a table of plain ones. From
//! there one statement converts and writes them, which keeps NULLs and leaves constraints trusted.

use std::collections::BTreeMap;

use tailrace_model::{Cell, Change, Error, NetChanges, Operation, Result, Row};

use super::plan::Plan;
use crate::{
    sql::{join, list},
    tds::{Connection, Param, Statement, WRONG_COUNT},
};

/// Below this, the round trips of a bulk load cost more than they save.
const STAGED_ROWS_MIN: usize = 24;
const STATEMENTS_AT_A_TIME: usize = 100;

fn expect_rows(count: usize) -> String {
    format!("IF @@ROWCOUNT <> {count} THROW {WRONG_COUNT}, N'a change found no row, or more than one', 1")
}

/// Holds statements back so as to send many at once, until [`Self::flush`].
pub struct RowWriter<'a> {
    connection: &'a mut Connection,
    pending: Statement,
    pending_count: usize,
}

impl<'a> RowWriter<'a> {
    pub fn new(connection: &'a mut Connection) -> Self {
        Self { connection, pending: Statement::default(), pending_count: 0 }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.pending_count = 0;
        if self.pending.is_empty() {
            Ok(())
        } else {
            self.connection.run(std::mem::take(&mut self.pending)).await
        }
    }

    async fn make_room(&mut self, params: usize) -> Result<()> {
        if !self.pending.has_room_for(params) || self.pending_count == STATEMENTS_AT_A_TIME {
            self.flush().await?;
        }
        self.pending_count += 1;
        Ok(())
    }

    pub async fn net(&mut self, plan: &Plan, net: &NetChanges) -> Result<()> {
        self.delete(plan, &net.deletes.iter().collect::<Vec<_>>(), true).await?;
        let mut by_columns = BTreeMap::<_, Vec<_>>::new();
        net.updates.iter().for_each(|row| by_columns.entry(assigned(plan, row, row)).or_default().push(row));
        for (columns, rows) in by_columns {
            self.update(plan, &columns, &rows).await?;
        }
        self.insert(plan, &net.inserts.iter().collect::<Vec<_>>()).await?;
        self.flush().await
    }

    pub async fn insert(&mut self, plan: &Plan, rows: &[Row<'_>]) -> Result<()> {
        if rows.len() >= STAGED_ROWS_MIN {
            let values = list(plan.inserted.iter().map(|column| staged(plan, *column)));
            return self
                .staged(plan, &plan.inserted, rows, plan.insert(&format!("SELECT {values} FROM #stage s")))
                .await;
        }
        for row in rows {
            self.make_room(plan.inserted.len()).await?;
            let params = plan.inserted.iter().zip(plan.params(*row, &plan.inserted)?);
            let values = list(params.map(|(column, param)| self.bind(plan, *column, param)));
            self.pending.push(plan.insert(&format!("VALUES ({values})")));
        }
        Ok(())
    }

    /// Deletes by key. If `must_exist`, each key finds exactly one row.
    pub async fn delete(&mut self, plan: &Plan, rows: &[Row<'_>], must_exist: bool) -> Result<()> {
        if must_exist && rows.len() < STAGED_ROWS_MIN {
            for row in rows {
                self.change_one(plan, *row, None).await?;
            }
            return Ok(());
        }
        let check = if must_exist { format!("; {}", expect_rows(rows.len())) } else { String::new() };
        self.staged(plan, plan.key(), rows, format!("DELETE t FROM {}{check}", joined(plan))).await
    }

    async fn update(&mut self, plan: &Plan, columns: &[usize], rows: &[Row<'_>]) -> Result<()> {
        if rows.len() < STAGED_ROWS_MIN || columns.is_empty() {
            for row in rows {
                self.change_one(plan, *row, Some(*row)).await?;
            }
            return Ok(());
        }
        let set = list(
            columns.iter().map(|column| format!("{} = {}", plan.slots[*column].name, staged(plan, *column))),
        );
        let sql = format!("UPDATE t SET {set} FROM {}; {}", joined(plan), expect_rows(rows.len()));
        self.staged(plan, &[plan.key(), columns].concat(), rows, sql).await
    }

    pub async fn change(&mut self, plan: &Plan, change: Change<'_>) -> Result<()> {
        match (change.operation, change.old_image()) {
            (Operation::Insert, Some(row)) => self.insert(plan, &[row]).await,
            (Operation::Update | Operation::Delete, Some(old)) => {
                self.change_one(plan, old, change.after).await
            }
            _ => Err(Error::internal("a step holds a change that is not of a row")),
        }
    }

    /// Updates the one row that `old` finds, or without `new` deletes it.
    async fn change_one(&mut self, plan: &Plan, old: Row<'_>, new: Option<Row<'_>>) -> Result<()> {
        self.make_room(2 * plan.slots.len()).await?;
        let (table, condition) = (&plan.table, self.finds(plan, old)?);
        let top = if plan.is_found_by_key() { "" } else { "TOP (1) " };
        let sql = match new.map(|new| (new, assigned(plan, old, new))) {
            None => format!("DELETE {top}FROM {table} WHERE {condition}"),
            Some((_, columns)) if columns.is_empty() => {
                format!("SELECT {top}1 FROM {table} WHERE {condition}")
            }
            Some((new, columns)) => {
                let params = columns.iter().zip(plan.params(new, &columns)?);
                let set = params.map(|(column, param)| {
                    format!("{} = {}", plan.slots[*column].name, self.bind(plan, *column, param))
                });
                format!("UPDATE {top}{table} SET {} WHERE {condition}", list(set))
            }
        };
        self.pending.push(format!("{sql}; {}", expect_rows(1)));
        Ok(())
    }

    fn finds(&mut self, plan: &Plan, old: Row<'_>) -> Result<String> {
        let (mut conditions, mut values) = (Vec::new(), BTreeMap::new());
        for (column, cell) in old.cells().enumerate() {
            let slot = &plan.slots[column];
            if plan.key().contains(&column) {
                values.insert(column, self.bind(plan, column, plan.param(column, cell)?));
            } else if plan.is_found_by_key() || cell == Cell::Unchanged || !plan.inserted.contains(&column) {
                continue;
            } else if cell == Cell::Null {
                conditions.push(format!("{} IS NULL", slot.name));
            } else {
                let value = self.bind(plan, column, plan.param(column, cell)?);
                conditions.push(slot.stored.is_identical(&slot.name, &value));
            }
        }
        conditions.extend((!values.is_empty()).then(|| plan.has_key("", |column| values[&column].clone())));
        Ok(join(conditions, " AND "))
    }

    fn bind(&mut self, plan: &Plan, column: usize, param: Param) -> String {
        plan.slots[column].stored.cast(&self.pending.bind(param))
    }

    /// Fills `#stage` with these columns of the rows, and runs `sql`.
    async fn staged(&mut self, plan: &Plan, columns: &[usize], rows: &[Row<'_>], sql: String) -> Result<()> {
        let rows = rows.iter().map(|row| plan.params(*row, columns)).collect::<Result<Vec<_>>>()?;
        let is_small =
            |row: &Vec<Param>| row.iter().all(|param| param.weight() <= Connection::BULK_VALUE_BYTES_MAX);
        let (small, large): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_small);
        let declared =
            columns.iter().map(|column| format!("c{column} {} NULL", plan.slots[*column].stored.carrier()));
        self.flush().await?;
        self.connection.run(format!("CREATE TABLE #stage ({})", list(declared))).await?;
        if !small.is_empty() {
            self.connection.bulk_insert("#stage", small).await?;
        }
        for row in large {
            let values = list((1..=row.len()).map(|index| format!("@P{index}")));
            self.connection
                .run(Statement::with(format!("INSERT INTO #stage VALUES ({values})"), row))
                .await?;
        }
        self.connection.run(format!("{sql}; DROP TABLE #stage")).await
    }
}

fn staged(plan: &Plan, column: usize) -> String {
    plan.slots[column].stored.cast(&format!("s.c{column}"))
}

fn joined(plan: &Plan) -> String {
    format!("{} t JOIN #stage s ON {}", plan.table, plan.has_key("t.", |column| staged(plan, column)))
}

/// The columns that an update sets. A key or an identity is named only if it changes.
fn assigned(plan: &Plan, old: Row<'_>, new: Row<'_>) -> Vec<usize> {
    let cells: Vec<_> = old.cells().zip(new.cells()).collect();
    let is_set = |column: &usize| {
        let (old, new) = cells[*column];
        let is_fixed = plan.slots[*column].is_identity || plan.key().contains(column);
        new != Cell::Unchanged && !(is_fixed && (old == new || old == Cell::Unchanged))
    };
    plan.inserted.iter().copied().filter(is_set).collect()
}
