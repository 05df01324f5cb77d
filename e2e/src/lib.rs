//! Test servers, the conformance suite, cluster tests and benchmarks.

pub mod cluster;
pub mod conformance;
pub mod postgres;
pub mod project;
mod wait;

pub use wait::eventually;
