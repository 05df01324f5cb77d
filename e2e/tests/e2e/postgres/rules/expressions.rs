//! What expressions see, and what they refuse.

use super::*;

#[tokio::test]
async fn every_common_type_reads_alike_in_a_load_and_a_change() -> Result<()> {
    let schema = r#"CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, b bool, d numeric(38,10), p numeric(8,2),
        at timestamptz, day date, u uuid, j jsonb, m mood, raw bytea, "a ""b""" text, span interval);
        INSERT INTO t VALUES (1, true, 1234567890123456789.0123456789, 19.90, '2027-01-04 13:00:00.25+01', '2027-01-04',
        '00000000-0000-0000-0000-00000000000a', '{"k": 5}', 'ok', '\x00ff', 'é', '1 day');"#;
    let rules = json!([
        added(
            "x",
            "string",
            r#"concat_ws(' ', $b, CAST($d AS TEXT), $at, $day, $u, $j ->> 'k', $m, hex($raw), $"a ""b""", 5/2) -- $none"#
        ),
        added("tax", "decimal", "round($p * 0.19, 2)"),
        added("next", "timestamptz", "datetime($at, '+1 day', 'subsec')"),
        added("sha", "string", "substr(hash_sha256('abc'), 1, 8)"),
        rule(&["d", "u"], "convert", json!({"type": "string"})),
        rule(&["id"], "convert", json!({"type": "decimal", "precision": 5, "scale": 1})),
    ]);
    let pair = Pair::with_rules(schema, rules).await?;
    pair.project.catch_up().await?;
    let copy = r#"INSERT INTO t SELECT 2, b, d, p, at, day, u, j, m, raw, "a ""b""", span FROM t"#;
    let row = "1 1234567890123456789.0123456789 2027-01-04 12:00:00.25 2027-01-04 00000000-0000-0000-0000-00000000000a 5 ok 00FF é 2|3.78|2027-01-05 12:00:00.25|ba7816bf|1234567890123456789.0123456789|1 day";
    let found = pair
        .after(&[copy], "SELECT id, x, tax, next AT TIME ZONE 'UTC', sha, d, span FROM t ORDER BY 1")
        .await?;
    assert_eq!(found, format!("1.0|{row}\n2.0|{row}"));
    Ok(())
}

#[tokio::test]
async fn nothing_is_rounded_or_cut_unnoticed() -> Result<()> {
    for (rule, code) in [
        (added("x", "decimal", "$wide + 1"), "inexact-number"),
        (added("x", "decimal", "$price + 0.2"), "value-does-not-fit"),
        (added("x", "string", "$price + 0.2"), "value-does-not-fit"),
        (rule(&["wide"], "convert", json!({"type": "float64"})), "value-does-not-fit"),
        (added("x", "int32", "$price * 3"), "value-does-not-fit"),
        (
            rule(&["price"], "convert", json!({"type": "decimal", "precision": 5, "scale": 0})),
            "value-does-not-fit",
        ),
        (rule(&["name"], "convert", json!({"type": "string", "length": 3})), "value-does-not-fit"),
        (added("x", "string", "json_extract('{}', $name)"), "expression-failed"),
        (added("x", "int64", "length(zeroblob($id * 1000000000))"), "expression-failed"),
    ] {
        let pair = Pair::with_rules(
            "CREATE TABLE t (id int PRIMARY KEY, wide numeric, price numeric, name text)",
            json!([rule]),
        )
        .await?;
        pair.project.catch_up().await?;
        pair.source
            .execute_each(&[
                "INSERT INTO t VALUES (0)",
                "INSERT INTO t VALUES (1, 1234567890.123456789, 0.1, 'private')",
            ])
            .await?;
        assert!(!pair.expect(code, "public.t").await?.contains("private"));
        assert_eq!(pair.target.text("SELECT id FROM t").await?, "0");
    }
    Ok(())
}

#[tokio::test]
async fn headers_are_the_same_throughout_a_large_transaction() -> Result<()> {
    let rules = json!([
        added("op", "string", "$AR_H_OPERATION || ' ' || $AR_M_SOURCE_TABLE_NAME"),
        added("at", "timestamptz", "$AR_H_COMMIT_TIMESTAMP"),
        added("place", "string", "$AR_H_STREAM_POSITION || $AR_H_TRANSACTION_ID"),
        added("seq", "string", "$AR_H_CHANGE_SEQ"),
    ]);
    let pair =
        Pair::with_rules("CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t VALUES (0)", rules)
            .await?;
    assert_eq!(pair.after(&[], "SELECT op, now() - at < '5 min', place, seq FROM t").await?, "INSERT t|t||");
    let summary = "SELECT count(at), count(DISTINCT (at, place)), array_agg(id ORDER BY seq) = array_agg(id ORDER BY id), count(DISTINCT seq) FROM t WHERE id > 0";
    let insert = "INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 9000) i";
    assert_eq!(pair.after(&[insert], summary).await?, "9000|1|t|9000");
    Ok(())
}

#[tokio::test]
async fn what_needs_old_values_says_so_and_works_with_them() -> Result<()> {
    for (rule, expected) in
        [(added("was", "int32", "$BI__n"), "1|5|1\n2|2|NULL"), (rule(&[], "key", json!(["n"])), "1|5\n2|2")]
    {
        let mut pair = Pair::with_rules(ONE_TABLE, json!([rule])).await?;
        pair.project.catch_up().await?;
        pair.source.execute("UPDATE t SET n = 1 WHERE id = 1").await?;
        pair.expect("no-before-image", "REPLICA IDENTITY FULL").await?;
        pair.ask_reload("full", "*");
        pair.after(&["ALTER TABLE t REPLICA IDENTITY FULL"], "SELECT").await?;
        assert_eq!(
            pair.after(&["UPDATE t SET n = 5 WHERE id = 1"], "SELECT * FROM t ORDER BY 1").await?,
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_unchanged_large_value_keeps_what_was_computed_from_it() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 1, repeat('x', 9000)), (2, 0, repeat('y', 9000));";
    let pair = Pair::with_rules(
        schema,
        json!([added("size", "int32", "length($body)"), rule(&[], "filter", json!("$n > 0"))]),
    )
    .await?;
    pair.project.catch_up().await?;
    let query = "SELECT id, n, length(body), size FROM t";
    assert_eq!(pair.after(&["UPDATE t SET n = 2 WHERE id = 1"], query).await?, "1|2|9000|9000");
    pair.source.execute("UPDATE t SET n = 2 WHERE id = 2").await?;
    pair.expect("incomplete-row", "body").await.map(drop)
}

#[tokio::test]
async fn only_comparisons_that_mean_the_same_go_into_the_query() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'it''s'), (2, 'it''s'), (3, 'B'), (4, 'c')";
    let mut pair = Pair::on(vec![Postgres::builder(LATEST).setting("log_statement", "all")], schema).await?;
    let filters =
        ["$id >= 2 AND $name IN ('it''s', 'B', 'c') AND $name < 'j'", "$id = 2 AND $name = 'x' OR $id < 4"];
    pair.project.edit_task(json!({"rules": filters.map(|filter| rule(&[], "filter", json!(filter)))}));
    assert_eq!(pair.after(&[], "SELECT id FROM t ORDER BY 1").await?, "2\n3");
    let log = pair.servers[0].log();
    let query =
        log.lines().find_map(|line| line.split_once("part WHERE ")).map(|(_, rest)| rest.replace("E'", "'"));
    assert_eq!(query.as_deref(), Some(r#""id" >= (2) AND "name" IN ('it''s'::text, 'B'::text, 'c'::text)"#));
    Ok(())
}
