//! The driver, and the ways around its traps. Nothing outside this module names it.

mod connection;
mod dial;
mod error;
mod pool;
mod record;
mod statement;

pub use connection::{Connection, Reply};
pub use dial::Dialer;
pub use error::{FENCED, MISFIT, WRONG_COUNT, has_number};
pub use pool::Pool;
pub use record::Record;
pub use statement::{Param, Statement};
