//! The file connector in both roles.

use tailrace_e2e::{conformance, files::DropFolder, sqlite::SqliteFile};

conformance!(files_to_sqlite, (DropFolder::new()?, SqliteFile::new()?));
