//! Turns the rows and changes of one source layout into the target's.

use std::sync::Arc;

use tailrace_model::{
    Bound, Cell, Change, Error, Layout, Operation, Purpose, Result, Row, RowBuilder, Rows, Stamp, Value,
};

use crate::{
    Design, Header, Rulebook,
    compute::Computed,
    expression::{Expression, Scene, Supply, bounds},
};

pub struct Transform {
    source: Arc<Layout>,
    pub layout: Arc<Layout>,
    /// Every row that passes the filters is within these.
    pub bounds: Vec<Bound>,
    outputs: Vec<Output>,
    /// They say which rows the target has.
    filters: Vec<Expression>,
    /// Filters that read the change, and say which changes it gets.
    gates: Vec<Expression>,
    keeps_deleted: bool,
    /// No other row, within the filters or outside them, can have a row's key in the target.
    has_own_key: bool,
    doubts_deletes: bool,
    keeps_old_rows: bool,
    /// The source's columns that the target's key is made of.
    key_inputs: Vec<usize>,
}

enum Output {
    Passed(usize),
    Computed(Box<Computed>),
}

impl Output {
    fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Computed(computed) => computed.expression(),
            Self::Passed(_) => None,
        }
    }
}

impl Design {
    /// The target's layout, and a transform unless rows need no more than to lose some cells.
    pub fn compile(&self, source: &Arc<Layout>, book: &Rulebook) -> Result<(Arc<Layout>, Option<Transform>)> {
        let refuse = |cause: &str| {
            let message = format!("the rules cannot apply to table {}: {cause}", source.table.name);
            Err(Error::setup("bad-rule", message, "correct spec.rules or spec.tables.settings"))
        };
        let (passed, table) = (self.passed(), self.table.clone());
        match &self.flaw {
            Some(flaw) => return refuse(flaw),
            None if passed.iter().all(Option::is_some) && !self.has_filter() && !self.moves_key => {
                return Ok((source.derived(table, &passed, Purpose::Replica), None));
            }
            None => {}
        }
        let output = |origin: &crate::design::Origin| match origin.passed() {
            Some(column) => Ok(Output::Passed(column)),
            None => Ok(Output::Computed(Box::new(Computed::new(origin, source, book)?))),
        };
        let outputs = self.origins.iter().map(output).collect::<Result<Vec<_>>>()?;
        let filters = self.filters.iter().map(|text| Expression::new(text, source, None));
        let (gates, filters): (Vec<_>, Vec<_>) =
            filters.collect::<Result<Vec<_>>>()?.into_iter().partition(Expression::reads_change);
        let of_rows = self.filters.iter().filter(|text| gates.iter().all(|gate| gate.text != **text));
        let bounds = of_rows.flat_map(|text| bounds(text, &source.table)).collect();
        let keeps_deleted = outputs.iter().filter_map(Output::expression).any(|it| it.has_indicator);
        let inputs = |index: &usize| match outputs[*index].expression() {
            Some(expression) => expression.columns().collect(),
            None => Vec::from_iter(self.origins[*index].source),
        };
        let key_inputs = table.key.iter().flat_map(inputs).collect();
        let is_off_key =
            |filter: &Expression| filter.columns().any(|column| !source.table.key.contains(&column));
        let in_key = || table.key.iter().map(|index| (&self.origins[*index], outputs[*index].expression()));
        let has_own_key = !source.table.key.is_empty()
            && !table.key_is_deferrable
            && source.table.key.iter().all(|column| {
                in_key().any(|(origin, made)| origin.source == Some(*column) && made.is_none())
            })
            && (!self.is_merged || in_key().any(|(_, made)| made.is_some_and(Expression::names_source)));
        // Where old values are always known, only a deleted row that was kept can be in the way.
        let may_be_unsure = has_own_key && (!gates.is_empty() || filters.iter().any(is_off_key));
        let may_revive = keeps_deleted && !table.key.is_empty() && (has_own_key || !self.is_merged);
        let is_lenient = (may_be_unsure || may_revive) && !book.is_for_log;
        let layout = source.derived(
            table,
            &passed,
            if is_lenient { Purpose::LenientReplica } else { Purpose::Replica },
        );
        let transform = Transform {
            source: source.clone(),
            layout: layout.clone(),
            bounds,
            outputs,
            filters,
            gates,
            keeps_deleted,
            has_own_key,
            doubts_deletes: book.doubts_deletes && !source.table.key.is_empty(),
            keeps_old_rows: book.keeps_old_rows,
            key_inputs,
        };
        transform.flaw(self, book).map_or(Ok((layout, Some(transform))), |flaw| refuse(&flaw))
    }
}

fn cells(row: Row<'_>) -> Vec<Cell<'_>> {
    row.cells().collect()
}

impl Transform {
    fn flaw(&self, design: &Design, book: &Rulebook) -> Option<String> {
        let (table, source) = (&self.layout.table, &self.source.table);
        let is_found_by_image = !book.is_for_log && (table.key.is_empty() || table.key_is_deferrable);
        for (index, (output, origin)) in self.outputs.iter().zip(&design.origins).enumerate() {
            let Some(expression) = output.expression() else { continue };
            let name = &origin.name;
            if (expression.is_volatile || expression.reads_change())
                && (is_found_by_image || table.key.contains(&index))
            {
                return Some(format!(
                    "column {name} depends on more than its row, so the table needs a key without it"
                ));
            }
            let is_dropped =
                |column: usize| design.origins.iter().all(|origin| origin.source != Some(column));
            let is_veiled = |column: &usize| {
                design.concealed.contains(&source.columns[*column].id) && !is_dropped(*column)
            };
            if let Some(column) =
                expression.columns().find(is_veiled).filter(|_| origin.concealment.is_none())
            {
                return Some(format!(
                    "column {name} would show what a rule conceals in {}; hash or mask it too",
                    source.columns[column].name
                ));
            }
        }
        if self.gates.iter().any(Expression::reads_row_alone) {
            return Some("a filter reads both the change and the row, so a load could not apply it; write a filter for each".into());
        }
        let is_drifting = self.filters.iter().any(|filter| filter.is_volatile);
        is_drifting.then(|| {
            "a filter that reads the clock or chance would let rows in and out with no change to show it"
                .into()
        })
    }

    /// For a load.
    pub fn rows(&self, rows: &Rows) -> Result<Rows> {
        let header =
            Header { commit_micros: Some(jiff::Timestamp::now().as_microsecond()), ..Header::default() };
        let (mut bytes, mut count, mut cells) = (Vec::with_capacity(rows.bytes.len()), 0, Vec::new());
        for row in rows.iter() {
            cells.clear();
            cells.extend(row.cells());
            let scene = Scene {
                cells: &cells,
                old: None,
                operation: Operation::Insert,
                stamp: Stamp::default(),
                header,
            };
            if self.admits(&self.filters, &scene)? == Ok(true) {
                self.write(&scene, true, &mut bytes)?;
                count += 1;
            }
        }
        Ok(Rows::new(bytes, count))
    }

    /// For rows that have only their keys.
    pub fn keys(&self, keys: &Rows) -> Result<Rows> {
        let mut bytes = Vec::new();
        for cells in keys.iter().map(cells) {
            let (stamp, header) = Default::default();
            self.write(
                &Scene { cells: &cells, old: None, operation: Operation::Delete, stamp, header },
                false,
                &mut bytes,
            )?;
        }
        Ok(Rows::new(bytes, keys.count))
    }

    /// `None` if the target has no part in the change.
    pub fn change<'a>(
        &'a self,
        change: Change<'a>,
        header: Header<'_>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Change<'a>>> {
        let Some(sent) = change.after.or(change.before).map(cells) else {
            return Ok(Some(Change { layout: &self.layout, ..change }));
        };
        let (mut old, mut known) = self.images(&change, &sent);
        if self.doubts_deletes && change.operation == Operation::Delete {
            let scene =
                Scene { cells: &known, old: None, operation: change.operation, stamp: change.stamp, header };
            if self.admits(&self.filters, &scene)? == Ok(false) {
                known = self.key_alone(&sent);
                old = Some(known.clone());
            }
        }
        let new = Scene {
            cells: &known,
            old: old.as_deref(),
            operation: change.operation,
            stamp: change.stamp,
            header,
        };
        let old = old.as_deref().map(|cells| Scene { cells, ..new });
        // A delete is never lost for want of its values.
        let passes = self.admits(&self.gates, &new)?.or_else(|column| {
            (change.operation == Operation::Delete).then_some(true).ok_or_else(|| self.lacks(column))
        })?;
        let was_in = old.map_or(Ok(Ok(false)), |old| self.admits(&self.filters, &old))?;
        let is_in = change.after.is_some()
            && self.admits(&self.filters, &new)?.map_err(|column| self.lacks(column))?;
        let operation = match (was_in, is_in) {
            _ if !passes => return Ok(None),
            (Ok(false), false) => return Ok(None),
            (Err(column), _) if !self.has_own_key => return Err(self.lacks(column)),
            (Ok(false), true) => Operation::Insert,
            (_, true) => Operation::Update,
            (Err(column), false) if self.keeps_deleted && change.after.is_none() => {
                return Err(self.lacks(column));
            }
            (_, false) if self.keeps_deleted && change.after.is_none() => Operation::Update,
            (_, false) => Operation::Delete,
        };
        buffer.clear();
        let table = &self.layout.table;
        let is_found_by_key =
            operation == Operation::Update && !table.key.is_empty() && !table.key_is_deferrable;
        let old = old.filter(|_| operation != Operation::Insert);
        if let Some(column) =
            old.and_then(|old| self.key_inputs.iter().find(|column| old.cells[**column] == Cell::Unchanged))
        {
            return Err(self.lacks(*column));
        }
        let old = old.filter(|old| {
            !is_found_by_key
                || self.keeps_old_rows && change.before.and(change.after).is_some()
                || self.key_inputs.iter().any(|column| old.cells[*column] != known[*column])
        });
        old.map(|old| self.write(&old, false, buffer)).transpose()?;
        let middle = buffer.len();
        match operation {
            Operation::Insert => {
                let passed = self.outputs.iter().filter_map(|output| match output {
                    Output::Passed(column) => Some(*column),
                    Output::Computed(computed) => (computed.supply(&new) != Supply::Whole)
                        .then(|| known.iter().position(|cell| *cell == Cell::Unchanged))?,
                });
                if let Some(column) = { passed }.find(|column| known[*column] == Cell::Unchanged) {
                    return Err(self.lacks(column));
                }
                self.write(&new, true, buffer)?;
            }
            Operation::Update => self.write(&new, change.after.is_some(), buffer)?,
            _ => {}
        }
        let (before, after) = buffer.split_at(middle);
        let image = |bytes: &'a [u8]| (!bytes.is_empty()).then(|| Row::new(bytes));
        Ok(Some(Change {
            layout: &self.layout,
            operation,
            before: image(before),
            after: image(after),
            stamp: change.stamp,
        }))
    }

    fn key_alone<'a>(&self, cells: &[Cell<'a>]) -> Vec<Cell<'a>> {
        let key = &self.source.table.key;
        let of_key =
            |(column, cell): (usize, &Cell<'a>)| if key.contains(&column) { *cell } else { Cell::Unchanged };
        cells.iter().enumerate().map(of_key).collect()
    }

    /// All that the change shows of the row before it, and of the row that it is about.
    fn images<'a>(&self, change: &Change<'a>, sent: &[Cell<'a>]) -> (Option<Vec<Cell<'a>>>, Vec<Cell<'a>>) {
        match (change.before.map(cells), change.operation) {
            (Some(old), _) => {
                let known = sent
                    .iter()
                    .zip(&old)
                    .map(|(new, old)| if *new == Cell::Unchanged { *old } else { *new })
                    .collect();
                (Some(old), known)
            }
            (None, Operation::Update) => (Some(self.key_alone(sent)), sent.into()),
            (None, _) => (None, sent.into()),
        }
    }

    /// The inner error is a column that the scene lacks, and without which there is no telling.
    #[inline]
    fn admits(&self, filters: &[Expression], scene: &Scene<'_>) -> Result<Result<bool, usize>> {
        let mut verdict = Ok(true);
        for filter in filters {
            match filter.supply(scene) {
                Supply::Whole if !filter.evaluate(&self.source, scene, |value| self.truth(value))? => {
                    return Ok(Ok(false));
                }
                Supply::Whole => {}
                Supply::Lacks(column) => verdict = Err(column),
                Supply::Nothing => verdict = Err(filter.columns().next().unwrap_or_default()),
            }
        }
        Ok(verdict)
    }

    fn truth(&self, value: Option<Value<'_>>) -> Result<bool> {
        match value {
            None => Ok(false),
            Some(Value::Int(number)) => Ok(number != 0),
            Some(Value::Float64(number)) => Ok(number != 0.0),
            Some(_) => {
                let message =
                    format!("a filter of table {} gives text, and not true or false", self.source.table.name);
                Err(Error::data(
                    "expression-failed",
                    message,
                    "write it as a comparison, and reload the table",
                ))
            }
        }
    }

    /// A value that cannot be computed is an error in a new image, and absent from an old one.
    #[inline]
    fn write(&self, scene: &Scene<'_>, is_new: bool, out: &mut Vec<u8>) -> Result<()> {
        let mut row = RowBuilder::new(out, self.outputs.len());
        for output in &self.outputs {
            match output {
                Output::Passed(column) => row.cell(scene.cells[*column]),
                Output::Computed(computed) => match computed.supply(scene) {
                    Supply::Whole => computed.write(&self.source, scene, &mut row)?,
                    Supply::Lacks(column) if is_new => return Err(self.lacks(column)),
                    Supply::Lacks(_) | Supply::Nothing => row.cell(Cell::Unchanged),
                },
            }
        }
        Ok(())
    }

    fn lacks(&self, column: usize) -> Error {
        let message = format!(
            "a change lacks the old value of {}, which the table's rules need",
            self.source.column_label(column)
        );
        let remedy =
            "have the source log whole rows (in PostgreSQL: REPLICA IDENTITY FULL), and reload the table";
        Error::data("no-before-image", message, remedy)
    }
}
