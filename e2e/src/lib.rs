//! Test servers, the conformance suite, cluster tests and benchmarks.

pub mod backups;
pub mod cluster;
pub mod conformance;
pub mod files;
mod memory;
mod ports;
pub mod postgres;
pub mod project;
pub mod sqlite;
pub mod sqlserver;
mod wait;

pub use memory::peak_memory_bytes;
pub use ports::free_port;
pub use wait::eventually;
