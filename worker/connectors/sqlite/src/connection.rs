//! Opens the database, and classifies its errors.

use std::{fs, path::Path, time::Duration};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, ffi};
use tailrace_model::{Error, Kind, Result};

const LOCK_WAIT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 512;

/// An error that may still need the database's path to become a message.
pub enum Fault {
    Sqlite(rusqlite::Error),
    Ours(Error),
}

pub type Fallible<T = ()> = Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl Fault {
    /// SQLite's messages name tables, columns and constraints, but never values.
    pub fn classify(self, path: &Path) -> Error {
        let error = match self {
            Self::Ours(error) => return error,
            Self::Sqlite(error) => error,
        };
        let is_duplicate = matches!(
            error.sqlite_extended_error_code(),
            Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE)
        );
        let (kind, code, remedy) = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                (Kind::Transient, "database-locked", "end the other program's write transaction")
            }
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => (
                if is_duplicate { Kind::Conflict } else { Kind::Data },
                "row-refused",
                "mend the row at the source or in the target, or reload the table",
            ),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                (Kind::Setup, "not-a-database", "name a sound SQLite database, or a new file, in sqlite.file")
            }
            Some(ErrorCode::DiskFull) => (Kind::Setup, "disk-full", "free space or enlarge the volume"),
            Some(ErrorCode::Unknown) | None => {
                (Kind::Table, "statement-refused", "undo changes made by hand to the table, or reload it")
            }
            Some(_) => (Kind::Setup, "cannot-write", "let the worker read and write the file and its folder"),
        };
        Error::new(kind, code, format!("SQLite database {}: {error}", path.display()), remedy)
    }
}

/// A database that does not exist yet reads as an empty one.
pub fn open_for_reading(path: &Path) -> Fallible<Connection> {
    if path.exists() { open(path, OpenFlags::empty()) } else { Ok(Connection::open_in_memory()?) }
}

pub fn open_for_writing(path: &Path) -> Fallible<Connection> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(|error| unwritable(folder, error))?;
    }
    let connection = open(path, OpenFlags::SQLITE_OPEN_CREATE)?;
    // WAL lets others read while we write, and FULL syncs it at each commit.
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384")?;
    // A replica gets the effects of triggers and cascades from its source.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    // Otherwise the name of a missing column is read as a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    crate::values::register_functions(&connection)?;
    Ok(connection)
}

fn open(path: &Path, flags: OpenFlags) -> Fallible<Connection> {
    // An absolute path is never taken for a URI or for `:memory:`.
    let path = std::path::absolute(path).map_err(|error| unwritable(path, error))?;
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(LOCK_WAIT)?;
    Ok(connection)
}

/// Judges the file or, if it is missing, the nearest folder that exists.
pub fn check_writable(path: &Path) -> Result<()> {
    // Asking SQLite avoids closing a descriptor of our own, which would drop the process's locks.
    if path.exists() {
        let is_readonly = open(path, OpenFlags::empty()).and_then(|open| Ok(open.is_readonly("main")?));
        let is_readonly = is_readonly.map_err(|fault| fault.classify(path))?;
        return if is_readonly { Err(unwritable(path, "it is read-only")) } else { Ok(()) };
    }
    match path.ancestors().find(|folder| folder.exists()) {
        Some(file) if !file.is_dir() => Err(unwritable(file, "it is not a folder")),
        _ => Ok(()),
    }
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot write to {}: {cause}", path.display());
    Error::setup("cannot-write", message, "let the worker write there, or change sqlite.location")
}
