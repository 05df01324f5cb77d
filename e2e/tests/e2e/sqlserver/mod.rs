//! A running SQL Server as source and target. `fault_NN` tests are reductions of faults met by other tools.

use serde_json::json;
use tailrace_e2e::{conformance, postgres::PostgresFixture, sqlserver::SqlServerFixture};

conformance!(
    change_tables_to_postgres,
    (SqlServerFixture::source(json!({})).await?, PostgresFixture::start()?)
);
conformance!(from_postgres, (PostgresFixture::start()?, SqlServerFixture::target().await?));
