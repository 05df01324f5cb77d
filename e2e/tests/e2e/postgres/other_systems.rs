//! PostgreSQL with another system at the other end, where values pass through their neutral form.

use tailrace_e2e::{
    conformance::{SourceFixture, Table, TargetFixture},
    files::DropFolder,
    sqlite::SqliteFile,
};

use super::*;

conformance!(to_sqlite, (PostgresFixture::start()?, SqliteFile::new()?));
conformance!(from_files, (DropFolder::new()?, PostgresFixture::start()?));

#[tokio::test]
async fn types_without_a_neutral_form_arrive_as_their_text() -> Result<()> {
    let (source, target) = (PostgresFixture::start()?, SqliteFile::new()?);
    let insert = "INSERT INTO t VALUES (DEFAULT, '1 mon', '{1,NULL}', '10.0.0.1', 'a', 'on', 5)";
    let table = "CREATE TYPE switch AS ENUM ('on'); CREATE DOMAIN amount AS int;
        CREATE TABLE t (id serial PRIMARY KEY, i interval, a int[], n inet, c char(3), e switch, d amount,
            s int GENERATED ALWAYS AS (d + 1) STORED, v int GENERATED ALWAYS AS (id + 2) VIRTUAL)";
    let mut project = Project::new(source.database.endpoint(SECRET), target.endpoint())?;
    source.database.execute_each(&[table, insert]).await?;
    assert!(project.expect_fault("generated-column").await?.stderr.contains("columns v,"));
    project.edit_task(json!({"source": {"postgres": {"omitGeneratedColumns": true}}})).catch_up().await?;
    source.database.execute_each(&[insert, "ALTER TABLE t ADD added date DEFAULT '2000-01-02'"]).await?;
    let _worker = project.start()?;
    let row = |id| format!("{id}|1 mon|{{1,NULL}}|10.0.0.1|a  |on|5|6|2000-01-02");
    target.until("SELECT * FROM t ORDER BY id", &[&row(1), &row(2)]).await
}

/// A task from one load file into a table that the target has already.
async fn into_existing(
    table: &Table,
    row: [&str; 2],
    definition: &str,
) -> Result<(Project, DropFolder, PostgresFixture)> {
    let (mut source, target) = (DropFolder::new()?, PostgresFixture::start()?);
    source.create(table, &[row.map(|cell| Some(cell.into())).into()]).await?;
    target.database.execute(definition).await?;
    Ok((Project::new(source.endpoint(), target.database.endpoint(SECRET))?, source, target))
}

#[tokio::test]
async fn a_value_that_the_column_would_round_is_refused() -> Result<()> {
    let table =
        Table { name: "t", columns: vec![("id".into(), "int64"), ("n".into(), "decimal")], has_key: true };
    let definition = "CREATE TABLE t (id int PRIMARY KEY, n numeric(6, 2))";
    let (project, _source, target) = into_existing(&table, ["1", "77.125"], definition).await?;
    let said = project.expect_fault("value-does-not-fit").await?.stderr;
    assert!(said.contains("column n") && !said.contains("77.125"), "{said}");
    target.database.execute("ALTER TABLE t ALTER n TYPE numeric(6, 3)").await?;
    project.catch_up().await?;
    assert_eq!(target.database.text("SELECT * FROM t").await?, "1|77.125");
    Ok(())
}

#[tokio::test]
async fn a_name_that_the_server_would_cut_is_refused() -> Result<()> {
    let table =
        Table { name: "t", columns: vec![("id".into(), "int64"), ("n".repeat(64), "int64")], has_key: true };
    let (project, _source, _target) = into_existing(&table, ["1", "1"], "").await?;
    project.expect_fault("unusable-name").await.map(drop)
}
