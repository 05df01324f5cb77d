//! What the system tables say about users' tables, at any point of the log.
//!
//! DDL is logged as changes to the rows of those tables, so a copy of them that takes the same
//! changes always has the layouts that the records around it were written with.

mod describe;
mod edits;
mod history;
mod rows;
mod shape;

pub use describe::Describer;
pub use edits::{Edit, Edits};
pub use history::History;
pub use rows::Catalog;
pub(crate) use rows::UNITS;
pub use shape::{Field, OffRow, Partition, Place, Shape};
