//! Test servers, the conformance suite, cluster tests and benchmarks.

pub mod postgres;
