//! What the target must hold, kept beside the source as it is changed.

use anyhow::{Result, bail};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Change, Row, SourceFixture, Table, TargetFixture};
use crate::project::Project;

pub struct Model<'a> {
    source: &'a mut dyn SourceFixture,
    target: &'a dyn TargetFixture,
    tables: Vec<Table>,
    rows: Vec<Vec<Row>>,
    random: StdRng,
    next_id: usize,
}

/// A table with a key or without, a number and a text.
pub fn plain_table(name: &'static str, has_key: bool) -> Table {
    let columns = [("id", "int64"), ("count", "int32"), ("note", "string")];
    Table { name, columns: columns.map(|(name, kind)| (name.to_owned(), kind)).into(), has_key }
}

pub fn plain_row(id: usize, count: usize, note_bytes: usize) -> Row {
    let note = (note_bytes > 0).then(|| format!("{id:010}").repeat(note_bytes / 10));
    vec![Some(id.to_string()), Some(count.to_string()), note]
}

impl<'a> Model<'a> {
    pub fn new(source: &'a mut dyn SourceFixture, target: &'a dyn TargetFixture) -> Self {
        Self {
            source,
            target,
            tables: Vec::new(),
            rows: Vec::new(),
            random: StdRng::seed_from_u64(1),
            next_id: 1 << 30,
        }
    }

    pub async fn create(&mut self, table: Table, rows: Vec<Row>) -> Result<()> {
        self.source.create(&table, &rows).await?;
        self.tables.push(table);
        self.rows.push(rows);
        Ok(())
    }

    pub fn project(&self) -> Result<Project> {
        Project::new(self.source.endpoint(), self.target.endpoint())
    }

    /// Changes tables, by their index, in one transaction.
    pub async fn change(&mut self, changes: Vec<(usize, Change)>) -> Result<()> {
        changes.iter().for_each(|(table, change)| self.record(*table, change));
        self.send(changes).await
    }

    fn record(&mut self, table: usize, change: &Change) {
        let rows = &mut self.rows[table];
        if let Change::Update { old, .. } | Change::Delete(old) = change
            && let Some(index) = rows.iter().position(|row| row == old)
        {
            rows.swap_remove(index);
        }
        if let Change::Insert(new) | Change::Update { new, .. } = change {
            rows.push(new.clone());
        }
    }

    async fn send(&mut self, changes: Vec<(usize, Change)>) -> Result<()> {
        let changes: Vec<_> =
            changes.into_iter().map(|(table, change)| (&self.tables[table], change)).collect();
        self.source.change(&changes).await
    }

    /// One transaction of random changes to plain tables: key changes, reused keys and equal rows included.
    pub async fn churn(&mut self, count: usize) -> Result<()> {
        let (mut changes, mut freed) = (Vec::new(), Vec::<(usize, Option<String>)>::new());
        for _ in 0..count {
            let table = self.random.random_range(0..self.tables.len());
            let (rows, has_key) = (&self.rows[table], self.tables[table].has_key);
            self.next_id += 1;
            let mut new =
                plain_row(self.next_id, self.random.random_range(0..3), self.random.random_range(0..2) * 20);
            let old = rows.get(self.random.random_range(0..=rows.len())).cloned();
            let change = match (old, self.random.random_range(0..6)) {
                (Some(old), 0 | 1) => {
                    Change::Update { new: vec![old[0].clone(), new[1].take(), old[2].clone()], old }
                }
                (Some(old), 2) => {
                    freed.push((table, old[0].clone()));
                    Change::Update { new: vec![new[0].take(), old[1].clone(), old[2].clone()], old }
                }
                (Some(old), 3) => {
                    freed.push((table, old[0].clone()));
                    Change::Delete(old)
                }
                (Some(old), 4) if !has_key => Change::Insert(old),
                _ => {
                    if let Some((_, key)) = freed.pop_if(|(own, _)| *own == table) {
                        new[0] = key;
                    }
                    Change::Insert(new)
                }
            };
            self.record(table, &change);
            changes.push((table, change));
        }
        self.send(changes).await
    }

    /// Fails unless the target holds exactly the model's values.
    pub async fn compare(&self) -> Result<()> {
        for (table, expected) in self.tables.iter().zip(&self.rows) {
            let (expected, found) =
                (normalise(table, expected.clone()), normalise(table, self.target.rows(table).await?));
            let differs = |index: &usize| expected.get(*index) != found.get(*index);
            if let Some(index) = (0..expected.len().max(found.len())).find(differs) {
                let (name, (wanted, got)) = (table.name, (expected.get(index), found.get(index)));
                bail!(
                    "{name} has {} rows of {}:\nexpected {wanted:?}\nfound    {got:?}",
                    found.len(),
                    expected.len()
                );
            }
        }
        Ok(())
    }
}

fn normalise(table: &Table, mut rows: Vec<Row>) -> Vec<Row> {
    for (cell, (_, kind)) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&table.columns)) {
        let respelt = match (*kind, &cell) {
            ("float32", Some(text)) => text.parse::<f32>().ok().map(|float| format!("{float:?}")),
            ("float64", Some(text)) => text.parse::<f64>().ok().map(|float| format!("{float:?}")),
            _ => None,
        };
        *cell = respelt.or(cell.take());
    }
    rows.sort();
    rows
}
