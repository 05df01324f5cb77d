//! Decodes SQL Server's backups, data files and transaction log, from bytes to the engine's events.
//!
//! Microsoft does not document these formats. What is read here has been checked against files that
//! real servers wrote; anything else is refused with its cause, and never guessed.
//!
//! | Layer | Turns |
//! |---|---|
//! | [`files`] | Backup containers and log files into runs of log blocks and of pages |
//! | [`log`] | Blocks into records |
//! | [`data`] | Pages into rows and off-row values, as of the end of a backup's log |
//! | [`values`], [`encryption`] | Stored cells into neutral values |
//! | [`catalog`] | The rows of system tables into table layouts, through every schema change |
//! | [`changes`] | Records into transactions of changes |

mod bytes;
pub mod catalog;
pub mod changes;
pub mod data;
pub mod encryption;
mod fault;
pub mod files;
pub mod log;
mod lsn;
pub mod values;

pub use fault::{UNFINISHED, Unreadable};
pub use lsn::Lsn;
