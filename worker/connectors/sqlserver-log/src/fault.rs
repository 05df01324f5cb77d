//! What is wrong with a file, and why a table cannot be read.

use std::fmt::Display;

use tailrace_model::{Error, Kind, Problem, TableName};

/// The code of a file that ends too soon, perhaps because it is still being written.
pub const UNFINISHED: &str = "unfinished-backup";

pub(crate) fn damaged(file: &str, offset: u64, cause: impl Display) -> Error {
    let remedy = "replace the file with a sound copy; RESTORE VERIFYONLY tests one";
    Error::setup("damaged-file", format!("{file} is damaged at byte {offset}: {cause}"), remedy)
}

pub(crate) fn unfinished(file: &str, offset: u64) -> Error {
    let remedy = "none if it is still being written; otherwise replace it with a whole copy";
    Error::setup(UNFINISHED, format!("{file} is unfinished or cut off at byte {offset}"), remedy)
}

pub(crate) fn unsupported(file: &str, cause: impl Display, remedy: &str) -> Error {
    Error::setup("unsupported-file", format!("{file} cannot be read: {cause}"), remedy)
}

pub(crate) const TDE_REMEDY: &str =
    "only the server can decrypt a database with TDE: use a sqlServer Endpoint, or turn TDE off";

/// Where the evidence for a table's rows ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub code: &'static str,
    pub cause: String,
    pub remedy: &'static str,
}

impl Unreadable {
    pub(crate) const RELOAD: &str = "take a full backup, and reload the table through spec.reloads";
    pub(crate) const ELSEWHERE: &str = "leave the table out with spec.tables.exclude, or read it through a sqlServer Endpoint's change tables";

    pub fn new(code: &'static str, cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { code, cause: cause.into(), remedy }
    }

    pub(crate) fn unsupported(cause: impl Into<String>) -> Self {
        Self::new("unsupported-table", cause, Self::ELSEWHERE)
    }

    /// Its rows have changed in a way that the log does not spell out.
    pub(crate) fn unlogged(cause: impl Into<String>) -> Self {
        Self::new("unlogged-change", cause, Self::RELOAD)
    }

    pub fn malformed(what: &str) -> Self {
        Self::new("unreadable-row", format!("{what} has a form that we do not know"), Self::ELSEWHERE)
    }

    pub fn partial_update() -> Self {
        let remedy = "enable CDC on the table (sys.sp_cdc_enable_db, then sys.sp_cdc_enable_table), which logs \
            whole rows; then take a full backup, and reload the table through spec.reloads";
        Self::new("partial-update", "an update logged only the bytes of a row that differ", remedy)
    }

    pub fn accelerated_recovery() -> Self {
        let cause = "accelerated database recovery leaves rows that were rolled back on its pages, and we cannot tell which";
        let remedy = "turn it off, rebuild the table and take a full backup; or fill the target in another way, and disable spec.fullLoad";
        Self::new("accelerated-recovery", cause, remedy)
    }

    pub(crate) fn off_row() -> Self {
        let cause = "a large value changed outside its row in a way that the log cannot rebuild";
        Self::new("off-row-value", cause, Self::RELOAD)
    }

    #[must_use]
    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { cause: format!("in its column {name}, {}", self.cause), ..self }
    }

    pub fn problem(&self, table: &TableName) -> Problem {
        Problem::new(self.code, format!("table {table} cannot be read: {}", self.cause), self.remedy)
    }

    pub fn error(&self, table: &TableName) -> Error {
        Error { kind: Kind::Setup, problem: Box::new(self.problem(table)) }
    }
}
