//! Results for people or for scripts, and exit codes.

use std::{io::Write, process::ExitCode};

use serde::Serialize;
use tailrace_model::{Error, Problem};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub fn print(self, value: &impl Serialize, text: &str) -> Result<(), Failure> {
        let json = serde_json::to_string(value).map_err(Error::internal)?;
        Ok(writeln!(std::io::stdout(), "{}", if self == Self::Json { &json } else { text })?)
    }
}

#[derive(Debug)]
pub enum Failure {
    Fault(Problem),
    /// A bad call or manifest.
    Usage(Problem),
    /// A fault that the command has printed as its result.
    Reported,
}

impl Failure {
    pub fn usage(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Usage(Problem::new(code, message, remedy))
    }

    pub fn report(self, format: Format) -> ExitCode {
        if let Self::Fault(problem) | Self::Usage(problem) = &self {
            eprintln!("{problem}");
            if format == Format::Json {
                drop(format.print(&serde_json::json!({ "error": problem }), ""));
            }
        }
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Fault(*error.problem)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Fault(Problem::new("io", error.to_string(), "mend that on this machine, and try again"))
    }
}
