//! Logs, metrics, health and signals for both binaries.
