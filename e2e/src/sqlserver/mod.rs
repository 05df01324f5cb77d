//! SQL Server for tests: the one that `TAILRACE_TEST_SQLSERVER` names, or else a simulator.

mod client;
mod fixture;
pub mod outsiders;
mod server;
pub mod simulator;

pub use client::Session;
pub use fixture::SqlServerFixture;
pub use server::SqlServer;
