//! A running SQL Server as source and target. `fault_NN` tests are reductions of faults met by other tools.

use serde_json::json;
use tailrace_e2e::{conformance, postgres::PostgresFixture, sqlserver::SqlServerFixture};

conformance!(
    change_tables_to_postgres,
    (SqlServerFixture::source(json!({})).await?, PostgresFixture::start()?)
);
conformance!(from_postgres, (PostgresFixture::start()?, SqlServerFixture::target().await?));
conformance!(prioritize_online, from_log("PrioritizeOnline").await?);
conformance!(prioritize_backup, from_log("PrioritizeBackup").await?);
conformance!(backup_only, from_log("BackupOnly").await?);
conformance!(online_only, from_log("OnlineOnly").await?);

async fn from_log(mode: &str) -> anyhow::Result<(SqlServerFixture, PostgresFixture)> {
    Ok((
        SqlServerFixture::source(json!({"transactionLog": {"mode": mode}})).await?,
        PostgresFixture::start()?,
    ))
}
