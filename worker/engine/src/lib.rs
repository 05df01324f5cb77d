//! The replication engine. It calls no driver and no Kubernetes API.
//!
//! ```text
//! source -> capture -> sorter -> router -> applier -> target
//!    |                             ^ cached changes      ^
//!    +------> snapshot -------> loader ------------------+
//! ```
//! A [`Worker`] runs one session after another. A session reads the stored state, starts these
//! stages, and ends at the first fault; all that it knew is then read from the target again.

mod apply;
mod commands;
mod course;
mod failpoint;
mod history;
mod journal;
mod limit;
mod load;
mod mapping;
mod metrics;
mod monitor;
mod notices;
mod patterns;
mod repair;
mod route;
mod schema;
mod session;
mod sorter;
mod spill;
mod spool;
mod start;
mod state;
mod store;
mod survey;
#[cfg(test)]
mod testing;
mod watcher;
mod worker;

pub use commands::{check, exceptions, release};
pub use failpoint::FAIL_POINTS;
pub use journal::Exception;
pub use monitor::{Monitor, TableProgress};
pub use notices::Notices;
pub use sorter::sort;
pub use worker::{Connect, Options, Worker};
