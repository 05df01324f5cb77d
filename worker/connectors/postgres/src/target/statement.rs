//! The statements that write rows, for one row or for arrays of them.
//!
//! Each reads its values from a subquery `s` of the parameters. Those that must find their rows
//! count them in the server, since an update of no rows would not stop a pipelined COMMIT.

use super::plan::{Mapping, TablePlan};
use crate::sql;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verb {
    Insert,
    /// Has only an after image, whose key finds the row.
    Update,
    /// Has both images.
    Replace,
    Delete,
    /// A delete by key that may find nothing.
    Erase,
}

/// All that a statement's text depends on, beyond its table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub verb: Verb,
    /// Each parameter is an array. One more gives their length, where rows are counted.
    pub is_set: bool,
    /// The server checks how many rows it finds. Otherwise the caller must.
    pub is_counted: bool,
    /// The columns, by their index in the layout, that an update leaves alone.
    pub unchanged: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Image {
    Before,
    After,
}

pub struct Statement {
    pub sql: String,
    /// Each with its column's place in the plan.
    pub parameters: Vec<(Image, usize)>,
    pub takes_count: bool,
}

struct Builder<'a> {
    plan: &'a TablePlan,
    form: &'a Form,
    parameters: Vec<(Image, usize)>,
}

impl Statement {
    pub fn new(plan: &TablePlan, form: &Form) -> Self {
        let mut builder = Builder { plan, form, parameters: Vec::new() };
        let sql = match form.verb {
            Verb::Insert => builder.insert(),
            Verb::Update | Verb::Replace | Verb::Delete | Verb::Erase => builder.change(),
        };
        let takes_count = form.is_set && !matches!(form.verb, Verb::Insert | Verb::Erase);
        Self { sql, parameters: builder.parameters, takes_count }
    }
}

impl<'a> Builder<'a> {
    fn columns(&self, wanted: impl Fn(&Mapping) -> bool) -> Vec<(usize, &'a Mapping)> {
        self.plan.columns.iter().enumerate().filter(|(_, column)| wanted(column)).collect()
    }

    /// A new parameter, as a value of the column's type.
    fn value(&mut self, image: Image, place: usize) -> String {
        self.parameters.push((image, place));
        format!("s.p{}::{}", self.parameters.len(), self.plan.columns[place].bare_type)
    }

    fn values(&self) -> String {
        let select = |((_, place), number): (&(Image, usize), usize)| {
            let sent = &self.plan.columns[*place].sent_type;
            match self.form.is_set {
                true => format!("unnest(${number}::{sent}[]) AS p{number}"),
                false => format!("${number}::{sent} AS p{number}"),
            }
        };
        format!("(SELECT {}) s", sql::list(self.parameters.iter().zip(1..).map(select)))
    }

    fn insert(&mut self) -> String {
        let columns = self.columns(|column| !column.is_generated);
        let values: Vec<_> = columns.iter().map(|(place, _)| self.value(Image::After, *place)).collect();
        let (table, names) = (&self.plan.name, sql::list(columns.iter().map(|(_, column)| &column.name)));
        format!(
            "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
            sql::list(values),
            self.values()
        )
    }

    fn change(&mut self) -> String {
        let (verb, relation) = (self.form.verb, &self.plan.relation);
        let table = &self.plan.layout.table;
        let mut conditions = match verb {
            Verb::Update => self.same_key(Image::After, "t"),
            Verb::Replace | Verb::Delete if table.key.is_empty() || table.key_is_deferrable => {
                vec![self.same_image()]
            }
            _ => self.same_key(Image::Before, "t"),
        };
        let assignments = match verb {
            Verb::Update | Verb::Replace => self.assignments(&mut conditions),
            _ => Vec::new(),
        };
        let (values, conditions) = (self.values(), conditions.join(" AND "));
        let change = match verb {
            Verb::Erase | Verb::Delete => {
                format!("DELETE FROM {relation} t USING {values} WHERE {conditions}")
            }
            _ if assignments.is_empty() => format!("SELECT FROM {relation} t, {values} WHERE {conditions}"),
            _ => {
                format!("UPDATE {relation} t SET {} FROM {values} WHERE {conditions}", sql::list(assignments))
            }
        };
        let change = match change.starts_with("SELECT") {
            true => change,
            false if verb == Verb::Erase || !self.form.is_counted => return change,
            false => change + " RETURNING 1",
        };
        let count =
            if self.form.is_set { format!("${}::int8", self.parameters.len() + 1) } else { "1".into() };
        format!(
            "WITH found AS ({change}) SELECT tailrace.wrong_row_count(count(*), {count}) FROM found HAVING count(*) <> {count}"
        )
    }

    /// An identity that is always generated cannot be assigned, so it must be right already.
    fn assignments(&mut self, conditions: &mut Vec<String>) -> Vec<String> {
        let (form, mut assignments) = (self.form, Vec::new());
        let is_kept = |column: &Mapping| {
            column.is_generated
                || (column.is_key && form.verb == Verb::Update)
                || form.unchanged.contains(&column.index)
        };
        for (place, column) in self.columns(|column| !is_kept(column)) {
            let value = self.value(Image::After, place);
            match column.is_always_identity {
                true => conditions.push(format!("t.{} = {value}", column.name)),
                false => assignments.push(format!("{} = {value}", column.name)),
            }
        }
        assignments
    }

    fn same_key(&mut self, image: Image, alias: &str) -> Vec<String> {
        let key = self.columns(|column| column.is_key).into_iter();
        key.map(|(place, column)| column.equals(alias, &self.value(image, place))).collect()
    }

    /// One row with exactly the old image. Texts are compared, since `1.0 = 1.00` and `json` has no `=`.
    fn same_image(&mut self) -> String {
        let mut conditions = self.same_key(Image::Before, "o");
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for (place, column) in self.columns(|column| !column.is_generated) {
            let value = format!("{}::{}", self.value(Image::Before, place), column.declaration);
            if column.has_simple_equality {
                conditions
                    .push(format!("(o.{0} = {value} OR (o.{0} IS NULL AND {value} IS NULL))", column.name));
            }
            theirs.push(format!("o.{}", column.name));
            ours.push(value);
        }
        conditions.push(format!(
            "ROW({})::text COLLATE \"C\" = ROW({})::text",
            sql::list(theirs),
            sql::list(ours)
        ));
        let (relation, conditions) = (&self.plan.relation, conditions.join(" AND "));
        format!(
            "(t.ctid, t.tableoid) = (SELECT o.ctid, o.tableoid FROM {relation} o WHERE {conditions} LIMIT 1)"
        )
    }
}
