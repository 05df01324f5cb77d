//! `ddl`: each kind of schema change is followed, ignored or held.

use super::*;

const TEXTS: &str = "CREATE TABLE t (id int PRIMARY KEY, a varchar(5) NOT NULL); INSERT INTO t VALUES (1, 'x'); CREATE TABLE other (id int PRIMARY KEY)";

/// Each kind, its statements, and the target when it is followed and when it is ignored.
const KINDS: [(&str, &str, &str, &str); 8] = [
    (
        "addColumn",
        "ALTER TABLE t ADD b int DEFAULT 5; INSERT INTO t VALUES (3, 'z', 6)",
        "t(id integer, a character varying(5), b integer): (1,x,5)(2,y,5)(3,z,6)",
        "t(id integer, a character varying(5)): (1,x)(2,y)(3,z)",
    ),
    (
        "dropColumn",
        "ALTER TABLE t DROP a; INSERT INTO t VALUES (3)",
        "t(id integer): (1)(2)(3)",
        "t(id integer, a character varying(5)): (1,x)(2,y)(3,)",
    ),
    (
        "renameColumn",
        "ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (3, 'z')",
        "t(id integer, b character varying(5)): (1,x)(2,y)(3,z)",
        "t(id integer, a character varying(5)): (1,x)(2,y)(3,z)",
    ),
    (
        "retypeColumn",
        "ALTER TABLE t ALTER a TYPE text; INSERT INTO t VALUES (3, 'z')",
        "t(id integer, a text): (1,x)(2,y)(3,z)",
        "t(id integer, a character varying): (1,x)(2,y)(3,z)",
    ),
    (
        "renameTable",
        "ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3, 'z')",
        "u(id integer, a character varying(5)): (1,x)(2,y)(3,z)",
        "t(id integer, a character varying(5)): (1,x)(2,y)(3,z)",
    ),
    (
        "truncateTable",
        "TRUNCATE t; INSERT INTO t VALUES (3, 'z')",
        "t(id integer, a character varying(5)): (3,z)",
        "t(id integer, a character varying(5)): (1,x)(2,y)(3,z)",
    ),
    ("dropTable", "DROP TABLE t", "", "t(id integer, a character varying(5)): (1,x)(2,y)"),
    (
        "createTable",
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (3)",
        "t(id integer, a character varying(5)): (1,x)(2,y) u(id integer): (3)",
        "t(id integer, a character varying(5)): (1,x)(2,y)",
    ),
];

async fn picture(target: &Database) -> Result<String> {
    let mut parts = Vec::new();
    for table in
        target.text("SELECT tablename FROM pg_tables WHERE tablename IN ('t', 'u') ORDER BY 1").await?.lines()
    {
        let query = format!(
            "SELECT '{table}(' || (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped) || '): '
                || string_agg(x::text, '' ORDER BY id) FROM {table} x"
        );
        parts.push(target.text(&query).await?);
    }
    Ok(parts.join(" "))
}

/// The change comes in the middle of a transaction, after a row of the same table.
async fn changed(kind: &str, action: &str, statements: &str) -> Result<Pair> {
    let pair = Pair::loaded_with(TEXTS, json!({"ddl": {kind: action}})).await?;
    pair.source
        .execute_each(&[
            &format!("INSERT INTO t VALUES (2, 'y'); {statements}"),
            "INSERT INTO other VALUES (1)",
        ])
        .await?;
    Ok(pair)
}

#[tokio::test]
async fn each_kind_is_followed_and_recorded() -> Result<()> {
    for (kind, statements, followed, _) in KINDS {
        let pair = changed(kind, "Follow", statements).await?;
        pair.sync().await?;
        assert_eq!(picture(&pair.target).await?, followed, "{kind}");
        let history = "SELECT details::json -> 'changes' -> 0 ->> 'kind', length(change_seq) FROM tailrace.attrep_ddl_history";
        assert_eq!(pair.target.text(history).await?, format!("{kind}|35"));
    }
    Ok(())
}

#[tokio::test]
async fn each_kind_is_ignored_also_by_a_later_worker() -> Result<()> {
    for (kind, statements, _, ignored) in KINDS {
        let pair = changed(kind, "Ignore", statements).await?;
        if kind == "retypeColumn" {
            pair.expect("table-does-not-fit", "column a is character varying(5)").await?;
            pair.target.execute("ALTER TABLE t ALTER a TYPE varchar").await?;
        }
        pair.project.catch_up().await?;
        let table = if kind == "renameTable" { "u" } else { "t" };
        if kind != "dropTable" {
            pair.source.execute(&format!("UPDATE {table} SET id = id")).await?;
        }
        pair.project.catch_up().await?;
        assert_eq!(picture(&pair.target).await?, ignored, "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn each_kind_is_held_until_it_is_approved_while_other_tables_flow() -> Result<()> {
    for (kind, statements, followed, _) in KINDS {
        let mut pair = changed(kind, "Hold", statements).await?;
        let approval = pair.held("public.").await?;
        pair.source.execute("INSERT INTO other VALUES (2)").await?;
        assert_eq!(pair.held("public.").await?, approval);
        let before = "t(id integer, a character varying(5)): (1,x)(2,y)";
        assert!(before.starts_with(&picture(&pair.target).await?), "{kind}");
        assert_eq!(pair.target.text("SELECT count(*) FROM other").await?, "2");
        pair.project.edit_task(json!({"ddl": {"approvals": [approval]}}));
        pair.sync().await?;
        assert_eq!(picture(&pair.target).await?, followed, "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn a_held_change_can_be_ignored_instead_and_an_ignored_column_stays_out_of_a_reload() -> Result<()> {
    let (kind, statements, _, ignored) = KINDS[0];
    let mut pair = changed(kind, "Hold", statements).await?;
    pair.held("add column b integer").await?;
    pair.project.edit_task(json!({"ddl": {kind: "Ignore"}})).catch_up().await?;
    assert_eq!(picture(&pair.target).await?, ignored);
    pair.project.command(&["reload", "--table", "public.t"]).await?.expect_code(0)?;
    assert_eq!(picture(&pair.target).await?, ignored);
    Ok(())
}

#[tokio::test]
async fn char_to_varchar_and_back_holds_the_table_for_a_reload_that_follows_it() -> Result<()> {
    let mut pair =
        Pair::loaded("CREATE TABLE t (id int PRIMARY KEY, a char(5)); INSERT INTO t VALUES (1, 'x')").await?;
    for (wanted, shown) in
        [("varchar(5)", "character varying(5)): (1,x)"), ("char(5)", "character(5)): (1,\"x    \")")]
    {
        pair.source.execute(&format!("ALTER TABLE t ALTER a TYPE {wanted}")).await?;
        pair.expect("reload-needed", "public.t").await?;
        pair.reload(wanted).await?;
        assert_eq!(picture(&pair.target).await?, format!("t(id integer, a {shown}"));
    }
    Ok(())
}
