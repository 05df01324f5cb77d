//! Pages through one change table, and turns its rows into changes.

use std::collections::VecDeque;

use tailrace_model::{
    Cell, Change, Changes, Error, Operation, Position, Result, Row, RowBuilder, Rows, Stamp,
};

use crate::{
    source::{instances::Instance, lsn, shape::Shape},
    sql::{join, quote},
    tds::{Record, Statement},
};

const DELETE: u8 = 1;
const INSERT: u8 = 2;
const BEFORE_UPDATE: u8 = 3;

/// A row's place. The sequence value alone would put the insert of a moved key before its delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub commit: Position,
    command: i32,
    sequence: Position,
    operation: u8,
}

const ORDER: &str = "[__$start_lsn], [__$command_id], [__$seqval], [__$operation]";
/// The same in one column, since each costs the driver about as much as a whole value.
const PLACE: &str =
    "[__$start_lsn] + CAST([__$command_id] AS binary(4)) + [__$seqval] + CAST([__$operation] AS binary(1))";

impl Place {
    #[inline]
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (commit, rest) = bytes.split_at_checked(10)?;
        let (command, rest) = rest.split_first_chunk()?;
        let (operation, sequence) = rest.split_last()?;
        let (commit, sequence) = (lsn::from_binary(commit)?, lsn::from_binary(sequence)?);
        Some(Self { commit, command: i32::from_be_bytes(*command), sequence, operation: *operation })
    }
}

pub struct Cursor<'a> {
    shape: &'a Shape,
    instance: &'a Instance,
    sends_old_images: bool,
    /// The columns that a row lacks unless the update changed them.
    large: Vec<usize>,
    /// The page's rows, packed, and where each ends.
    bytes: Vec<u8>,
    rows: VecDeque<(Place, usize)>,
    start: usize,
    page_rows: usize,
    last: Option<Place>,
    /// The rows that were asked for and have not come. Above zero, the table has no more.
    unfilled: usize,
    before: Vec<u8>,
    scratch: String,
}

impl<'a> Cursor<'a> {
    pub fn new(shape: &'a Shape, instance: &'a Instance, sends_old_images: bool) -> Self {
        let large = (0..shape.columns.len()).filter(|index| {
            let column = &shape.columns[*index];
            column.sql_type.is_lob() && !column.is_computed
        });
        let (bytes, rows, before, scratch) = Default::default();
        Self {
            shape,
            instance,
            sends_old_images,
            large: large.collect(),
            bytes,
            rows,
            start: 0,
            page_rows: 0,
            last: None,
            unfilled: 0,
            before,
            scratch,
        }
    }

    /// Adds the query for the next page of about `budget` bytes. `@P1` and `@P2` bound the window.
    pub fn ask(&mut self, statement: &mut Statement, budget: usize) {
        let guess = if self.large.is_empty() { 8192 } else { 256 << 10 };
        let row_bytes = self.bytes.len().checked_div(std::mem::take(&mut self.page_rows)).unwrap_or(guess);
        self.unfilled = (budget / (row_bytes + size_of::<Place>())).max(2);
        self.start = 0;
        self.bytes.clear();
        let after = match self.last {
            None => "[__$start_lsn] > @P1".into(),
            Some(Place { commit, command, sequence, operation }) => {
                let (commit, sequence) =
                    (statement.bind(lsn::to_binary(commit)), statement.bind(lsn::to_binary(sequence)));
                let (command, operation) =
                    (statement.bind(i64::from(command)), statement.bind(i64::from(operation)));
                format!(
                    "([__$start_lsn] > {commit} OR ([__$start_lsn] = {commit} AND ([__$command_id] > {command}
                    OR ([__$command_id] = {command} AND ([__$seqval] > {sequence}
                    OR ([__$seqval] = {sequence} AND [__$operation] > {operation}))))))"
                )
            }
        };
        // The mask's byte order is disputed, so the server reads it.
        let is_set = |column: &usize| {
            let ordinal = self.instance.ordinals.get(&self.shape.columns[*column].id).unwrap_or(&0);
            format!("sys.fn_cdc_is_bit_set({ordinal}, [__$update_mask])")
        };
        // Otherwise an update's old image is needed only to find its row, which an unchanged key does too.
        let key = self.shape.key();
        let needed = match self.sends_old_images
            || key.is_empty()
            || key.iter().any(|column| self.shape.columns[*column].is_computed)
        {
            true => String::new(),
            false => format!(
                " AND ([__$operation] <> {BEFORE_UPDATE} OR {} = 1)",
                join(key.iter().map(is_set), " = 1 OR ")
            ),
        };
        let top = statement.bind(self.unfilled as i64);
        statement.push(format!(
            "SELECT TOP ({top}) {}, {PLACE}{} FROM cdc.{} WHERE {after} AND [__$start_lsn] <= @P2{needed} ORDER BY {ORDER}",
            self.shape.select(true),
            self.large.iter().map(|column| format!(", {}", is_set(column))).collect::<String>(),
            quote(&format!("{}_CT", self.instance.name)),
        ));
    }

    #[inline]
    pub fn accept(&mut self, row: &Record) -> Result<()> {
        let (shape, first) = (self.shape, self.shape.width());
        let place = row.bytes(first).and_then(Place::parse).ok_or_else(|| {
            let message =
                format!("the change table of {} has rows without __$command_id", shape.layout.table.name);
            Error::setup("old-change-table", message, "EXEC sys.sp_cdc_vupgrade, and reload the table")
        })?;
        let mut packed = RowBuilder::new(&mut self.bytes, shape.columns.len());
        for column in 0..shape.columns.len() {
            let is_absent = |large: usize| {
                let is_whole = match place.operation {
                    INSERT => true,
                    DELETE => shape.key().is_empty(),
                    operation => {
                        row.flag(first + 1 + large) || (operation != BEFORE_UPDATE && shape.key().is_empty())
                    }
                };
                !is_whole && shape.is_null(row, column)
            };
            match self.large.iter().position(|large| *large == column).is_some_and(is_absent) {
                true => packed.cell(Cell::Unchanged),
                false => shape.pack_cell(row, column, &mut packed, &mut self.scratch)?,
            }
        }
        self.rows.push_back((place, self.bytes.len()));
        self.page_rows += 1;
        (self.last, self.unfilled) = (Some(place), self.unfilled.saturating_sub(1));
        Ok(())
    }

    pub fn head(&self) -> Option<Place> {
        self.rows.front().map(|(place, _)| *place)
    }

    pub fn may_have_more(&self) -> bool {
        self.unfilled == 0
    }

    /// Moves the row at the head into `out`. An old image waits for its new one.
    #[inline]
    pub fn emit(&mut self, out: &mut Changes) -> Result<()> {
        let Some((place, end)) = self.rows.pop_front() else { return Ok(()) };
        let row = Row::new(&self.bytes[std::mem::replace(&mut self.start, end)..end]);
        let (layout, key) = (&self.shape.layout, self.shape.key());
        let is_paired = match place.operation {
            DELETE | INSERT | BEFORE_UPDATE => self.before.is_empty(),
            _ => !self.before.is_empty() || !key.is_empty(),
        };
        if !is_paired {
            return Err(Error::internal(format!(
                "the change table of {} has half of an update",
                layout.table.name
            )));
        }
        let whole;
        let (operation, before, after) = match place.operation {
            DELETE => (Operation::Delete, Some(row), None),
            INSERT => (Operation::Insert, None, Some(row)),
            BEFORE_UPDATE => {
                self.before.extend_from_slice(row.as_bytes());
                return Ok(());
            }
            _ if !self.before.is_empty() => {
                whole = completed(Row::new(&self.before), row);
                (Operation::Update, whole.iter().next(), Some(row))
            }
            _ => (Operation::Update, None, Some(row)),
        };
        out.push(Change { layout, operation, before, after, stamp: Stamp::default() });
        self.before.clear();
        Ok(())
    }
}

/// An old image, with the large values that the update left alone.
fn completed(before: Row<'_>, after: Row<'_>) -> Rows {
    let mut bytes = Vec::new();
    let mut row = RowBuilder::new(&mut bytes, after.cells().count());
    before
        .cells()
        .zip(after.cells())
        .for_each(|(old, new)| row.cell(if old == Cell::Unchanged { new } else { old }));
    Rows::new(bytes, 1)
}
