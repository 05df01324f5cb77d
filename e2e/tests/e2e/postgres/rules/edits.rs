//! Rules meet edits of the manifest and of the source's tables.

use super::*;

const PEOPLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, mail text, n int); INSERT INTO t VALUES (1, 'ab', 1), (2, 'cd', 2);";
const ALL: &str = "SELECT * FROM t ORDER BY 1";

#[tokio::test]
async fn a_slip_in_the_rules_stalls_before_anything_is_touched() -> Result<()> {
    let mut pair = Pair::with_rules(PEOPLE, json!([])).await?;
    let mask = |column| rule(&[column], "mask", json!({}));
    for (rules, code, words) in [
        (json!([mask("Mail")]), "no-matching-column", "Mail in spec.rules[0]"),
        (
            json!([{"match": {"tables": ["public.T"], "columns": ["mail"]}, "drop": true}]),
            "no-matching-table",
            "public.T",
        ),
        (json!([mask("id")]), "bad-rule", "hash it instead"),
        (json!([rule(&["id"], "drop", json!(true))]), "bad-rule", "choose a key"),
        (json!([mask("mail"), added("copy", "string", "upper($mail)")]), "bad-rule", "conceals in mail"),
        (
            json!([rule(&["*"], "renameColumn", json!({"to": "x"}))]),
            "bad-rule",
            "two columns would be named x",
        ),
        (json!([rule(&[], "filter", json!("$n > random()"))]), "bad-rule", "clock or chance"),
        (json!([rule(&[], "filter", json!("$n = 7 AND $AR_H_USER = ''"))]), "bad-rule", "a filter for each"),
        (json!([rule(&[], "filter", json!(r#""n" <> 8"#))]), "bad-expression", "write text as"),
        (json!([rule(&[], "drop", json!(true))]), "bad-rule", "match.columns"),
        (json!([added("x", "int64", "$n + $nn")]), "bad-expression", "character 6, near `$nn`"),
        (json!([added("x", "int64", "$n + * 2")]), "bad-expression", "character 6"),
        (json!([added("x", "int64", "1 + unknown($n)")]), "bad-expression", "character 5"),
        (json!([added("x", "int64", "1); ATTACH 'x' AS y; (1")]), "bad-expression", "closes no"),
        (json!([added("x", "int64", "(WITH r AS (SELECT 1) SELECT 1)")]), "bad-expression", "query"),
        (json!([rule(&[], "renameTable", json!({"addSuffix": "x".repeat(63)}))]), "unusable-name", "63"),
    ] {
        pair.project.edit_task(json!({"rules": rules}));
        pair.expect(code, words).await?;
    }
    assert_eq!(
        pair.target.text("SELECT count(*) FROM pg_tables WHERE schemaname IN ('public', 'tailrace')").await?,
        "0"
    );
    assert_eq!(pair.source.text("SELECT count(*) FROM pg_replication_slots").await?, "0");
    Ok(())
}

#[tokio::test]
async fn an_edit_holds_its_table_until_it_is_reloaded_or_taken_back() -> Result<()> {
    let mut pair =
        Pair::with_rules(&format!("{PEOPLE} CREATE TABLE other (id int PRIMARY KEY)"), json!([])).await?;
    pair.sync().await?;
    let rules = json!({"rules": [rule(&[], "filter", json!("$id > 1")), rule(&["n"], "mask", json!({})), rule(&["mail"], "drop", json!(true)), added("m", "int32", "$id * 2")]});
    pair.project.edit_task(rules.clone());
    pair.source.execute("INSERT INTO t VALUES (3, 'ef', 30); INSERT INTO other VALUES (1)").await?;
    pair.expect("reload-needed", "rules have been edited").await?;
    assert_eq!(pair.target.text("SELECT (SELECT max(id) FROM t), id FROM other").await?, "2|1");
    pair.project.edit_task(json!({"rules": []}));
    pair.sync().await?;

    pair.project.edit_task(rules);
    pair.ask_reload("rules", "public.t");
    assert_eq!(pair.after(&[], ALL).await?, "2|*|4\n3|**|6");
    assert_eq!(
        pair.after(&["UPDATE t SET n = 100, id = id * 10 WHERE id < 3"], ALL).await?,
        "3|**|6\n10|***|20\n20|***|40"
    );
    Ok(())
}

#[tokio::test]
async fn renames_are_followed_without_a_reload_and_stay_text() -> Result<()> {
    let mut pair = Pair::with_rules(PEOPLE, json!([rule(&["n"], "drop", json!(true))])).await?;
    pair.project.catch_up().await?;
    pair.project.edit_task(json!({"rules": [
        rule(&["n"], "drop", json!(true)),
        rule(&[], "renameSchema", json!({"to": "a.b/\"c\""})),
        rule(&[], "renameTable", json!({"addSuffix": "'; DROP --表"})),
        rule(&["*"], "renameColumn", json!({"replacePrefix": {"from": "m", "to": "e m"}, "case": "Upper"})),
    ]}));
    let changes = ["ALTER TABLE t ADD more int DEFAULT 5", "INSERT INTO t VALUES (3, 'ef', 3, 6)"];
    let query = r#"SELECT "ID", "E MAIL", "E MORE" FROM "a.b/""c"""."t'; DROP --表" ORDER BY 1"#;
    assert_eq!(pair.after(&changes, query).await?, "1|ab|5\n2|cd|5\n3|ef|6");
    Ok(())
}

#[tokio::test]
async fn no_rename_takes_a_value_past_its_mask() -> Result<()> {
    for (rename, back, code) in [
        (
            "ALTER TABLE t RENAME mail TO post; INSERT INTO t VALUES (3, 'clear', 3)",
            "public.t",
            "concealed-column-renamed",
        ),
        (
            "ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3, 'clear', 3)",
            "public.u",
            "concealed-column-renamed",
        ),
    ] {
        let mut pair = Pair::with_rules(PEOPLE, json!([rule(&["mail"], "mask", json!({}))])).await?;
        pair.project.catch_up().await?;
        pair.source.execute(rename).await?;
        pair.expect(code, "renamed").await?;
        pair.ask_reload("unmended", back);
        pair.project.command(&["run", "--until-caught-up"]).await?.expect_code(1)?;
        assert_eq!(pair.target.text(ALL).await?, "1|**|1\n2|**|2");

        let column = if back == "public.t" { "post" } else { "mail" };
        pair.project
            .edit_task(json!({"rules": [{"match": {"tables": [back], "columns": [column]}, "mask": {}}]}));
        pair.ask_reload("mended", back);
        assert_eq!(
            pair.after(&[], &format!("SELECT {column} FROM {back} ORDER BY id")).await?,
            "**\n**\n*****"
        );
    }
    Ok(())
}

#[tokio::test]
async fn another_hash_key_needs_a_reload() -> Result<()> {
    let mut pair = Pair::with_rules(PEOPLE, json!([hashed("id")])).await?;
    pair.project.catch_up().await?;
    pair.project.secret["key"] = json!("fedcba9876543210");
    pair.expect("reload-needed", "public.t").await?;
    pair.project.secret["key"] = json!("short");
    pair.expect("bad-secret", "16 bytes").await.map(drop)
}

#[tokio::test]
async fn a_filtered_load_resumes_and_mends_rows_that_came_or_went() -> Result<()> {
    let pair = Pair::with_rules(
        LARGE_TABLE,
        json!([rule(&[], "filter", json!("$n % 2 = 0")), added("m", "int64", "$n + 1")]),
    )
    .await?;
    pair.project.crash_at("part-after-commit").await?;
    let digest =
        |columns, rest| format!("SELECT md5(string_agg(({columns})::text, '' ORDER BY id)) FROM t {rest}");
    let found = pair
        .after(
            &["UPDATE t SET n = n + 1 WHERE id % 101 = 0", "DELETE FROM t WHERE id % 103 = 0"],
            &digest("id, n, m", ""),
        )
        .await?;
    assert_eq!(found, pair.source.text(&digest("id, n, n + 1", "WHERE n % 2 = 0")).await?);
    Ok(())
}

#[tokio::test]
async fn a_mask_misses_no_table_by_case_and_no_detached_partition() -> Result<()> {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, mail text) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, 'ab'); CREATE TABLE u (id int PRIMARY KEY, "Mail" text)"#;
    let mask = |tables| json!([{"match": {"tables": tables, "columns": ["mail"]}, "mask": {}}]);
    let mut pair = Pair::with_rules(schema, mask(json!(["*"]))).await?;
    pair.expect("no-matching-column", "Mail only by its case").await?;
    pair.project.edit_task(json!({"rules": mask(json!(["public.t"]))})).catch_up().await?;
    pair.source.execute("ALTER TABLE t DETACH PARTITION part").await?;
    pair.ask_reload("detached", "public.t");
    for _ in 0..2 {
        pair.expect("unconcealed-child", "public.part").await?;
    }
    pair.project.edit_task(json!({"rules": mask(json!(["public.t", "public.part"]))}));
    assert_eq!(pair.after(&[], "SELECT * FROM part").await?, "1|**");
    Ok(())
}

#[tokio::test]
async fn a_filter_never_moves_on_to_another_column() -> Result<()> {
    let pair = Pair::with_rules(
        &format!("{PEOPLE} ALTER TABLE t ADD m int"),
        json!([rule(&[], "filter", json!("$n = 1"))]),
    )
    .await?;
    pair.project.catch_up().await?;
    pair.source
        .execute("ALTER TABLE t RENAME n TO old; ALTER TABLE t RENAME m TO n; UPDATE t SET mail = 'x'")
        .await?;
    pair.expect("reload-needed", "read something else").await.map(drop)
}

#[tokio::test]
async fn a_key_that_is_unique_only_within_the_filter_deletes_no_other_row() -> Result<()> {
    let schema = "CREATE TABLE t (tenant int, id int, n int, PRIMARY KEY (tenant, id)); INSERT INTO t VALUES (7, 1, 1), (8, 1, 1)";
    let pair = Pair::with_rules(
        schema,
        json!([rule(&[], "filter", json!("$tenant = 7 AND $n = 1")), rule(&[], "key", json!(["id"]))]),
    )
    .await?;
    pair.project.catch_up().await?;
    pair.source.execute("DELETE FROM t WHERE tenant = 8").await?;
    pair.expect("no-before-image", "public.t").await?;
    assert_eq!(pair.target.text(ALL).await?, "7|1|1");
    Ok(())
}

#[tokio::test]
async fn a_task_that_only_loads_notices_an_edit_too() -> Result<()> {
    let mut pair = Pair::with_rules(PEOPLE, json!([])).await?;
    pair.project.edit_task(json!({"changes": {"enabled": false}})).catch_up().await?;
    pair.project.edit_task(json!({"rules": [rule(&["mail"], "mask", json!({}))]}));
    pair.expect("reload-needed", "rules have been edited").await.map(drop)
}
