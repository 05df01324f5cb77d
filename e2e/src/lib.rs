//! Test servers, the conformance suite, cluster tests and benchmarks.

pub mod backups;
pub mod cluster;
pub mod conformance;
pub mod files;
mod ports;
pub mod postgres;
pub mod project;
pub mod sqlite;
pub mod sqlserver;
mod usage;
mod wait;

pub use ports::free_port;
pub use usage::{cpu_time, peak_memory_bytes};
pub use wait::eventually;
