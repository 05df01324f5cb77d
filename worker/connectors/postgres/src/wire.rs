//! One client for SQL, COPY and replication.
//!
//! The usual driver has no replication mode, ends a pipeline at every COPY and hands over rows one
//! by one. Here statements are queued and leave together, and rows stay in the buffer they came in.

mod connection;
mod dial;
mod error;
mod pool;
mod tls;

pub use connection::{Connection, Format, Plan};
pub use dial::Dialer;
pub use error::malformed;
pub use pool::Pool;

/// How our sessions appear in `pg_stat_activity`.
pub const APPLICATION: &str = "tailrace";
