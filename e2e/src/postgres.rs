//! Throwaway PostgreSQL servers, and the databases in them.

mod certificates;
mod database;
mod fixture;
mod server;

pub use certificates::Certificates;
pub use database::Database;
pub use fixture::PostgresFixture;
pub use server::{Builder, Postgres};

pub const VERSIONS: [u32; 4] = [15, 16, 17, 18];
pub const LATEST: u32 = 18;

/// The superuser of every test server.
pub const USER: &str = "postgres";
pub const PASSWORD: &str = "swordfish-4711";
