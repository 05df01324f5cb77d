//! SQLite as target.
