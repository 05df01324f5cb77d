//! One error type. A connector classifies a fault; the engine alone picks what to do about it.

use std::fmt;

pub use tailrace_crds::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A lost connection, a restarting server, a deadlock: trying again is likely to work.
    Transient,
    /// A login, privilege, setting or definition that the user must mend.
    Setup,
    /// A row that cannot be read, converted or stored.
    Data,
    /// A row whose key or unique value the target has already, or a change that finds no row.
    Conflict,
    /// The target's table cannot take any row: it is missing, lacks a column or may not be written.
    Table,
    /// A snapshot no longer shows its table, which was rewritten or altered. A new one will.
    SnapshotLost,
    /// The source no longer has the changes after the checkpoint. Only a reload closes the gap.
    Gap,
    /// Another worker has claimed the task.
    Fenced,
    /// A broken invariant of ours.
    Internal,
}

impl Kind {
    /// The target has refused what it was given, and is otherwise well.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Data | Self::Conflict | Self::Table)
    }
}

/// The text reaches logs, events and status, so it never holds a secret or a row's value.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub kind: Kind,
    pub problem: Box<Problem>,
}

impl Error {
    /// `code` is stable and in kebab-case; `message` names the object and the cause.
    pub fn new(kind: Kind, code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind, problem: Box::new(Problem::new(code, message, remedy)) }
    }

    pub fn setup(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Kind::Setup, code, message, remedy)
    }

    pub fn data(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Kind::Data, code, message, remedy)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        let remedy = "this is a fault in Tailrace; please report it with the worker's log";
        Self::new(Kind::Internal, "internal", message.to_string(), remedy)
    }

    pub fn fenced(identity: &str) -> Self {
        Self::new(
            Kind::Fenced,
            Problem::FENCED,
            format!("another worker has claimed the task {identity} in the target"),
            "stop the other worker or give one task another spec.identity, then restart this worker",
        )
    }

    /// The other end of a queue has gone, because the pipeline is stopping.
    pub fn stopped() -> Self {
        Self::new(Kind::Transient, "stopped", "the pipeline has stopped", "none; it is restarted")
    }

    /// Puts the object that the fault concerns before its cause.
    #[must_use]
    pub fn concerning(mut self, object: impl fmt::Display) -> Self {
        self.problem.message = format!("{object}: {}", self.problem.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(out)
    }
}

impl std::error::Error for Error {}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { kind: Kind::Setup, problem: Box::new(problem) }
    }
}
