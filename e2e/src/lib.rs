//! Test servers, the conformance suite, cluster tests and benchmarks.
