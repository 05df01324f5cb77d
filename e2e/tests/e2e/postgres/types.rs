//! Every value arrives exactly, by load and by change.

use tailrace_e2e::postgres::VERSIONS;

use super::*;

/// Settings under which a careless reader or writer would change values.
const AWKWARD_DEFAULTS: &str = "ALTER ROLE awkward SUPERUSER;
    ALTER ROLE awkward SET DateStyle = 'SQL, DMY'; ALTER ROLE awkward SET IntervalStyle = sql_standard;
    ALTER ROLE awkward SET extra_float_digits = -3; ALTER ROLE awkward SET TimeZone = 'Asia/Kathmandu';
    ALTER ROLE awkward SET bytea_output = escape; ALTER ROLE awkward SET xmloption = document;
    ALTER ROLE awkward SET array_nulls = off; ALTER ROLE awkward SET client_encoding = LATIN1";

async fn builtin_types_arrive(source: u32, target: u32) -> Result<()> {
    let servers = [source, target].map(Postgres::builder).into();
    let mut pair = Pair::on(servers, include_str!("builtin_types.sql")).await?;
    for side in [Side::Source, Side::Target] {
        pair.log_in_as("awkward", side, AWKWARD_DEFAULTS).await?;
    }
    // One table of the second kind makes the whole stream text.
    for (kind, samples, base) in [("binary", "samples", 0), ("text", "text_samples", 1000)] {
        pair.source.execute(&format!("CALL spec.create_tables('{kind}', 'spec.{samples}')")).await?;
        for (step, mode) in [(0, "BatchOptimized"), (100, "BatchOptimized"), (203, "Transactional")] {
            pair.project.edit_task(json!({"changes": {"applyMode": mode}}));
            pair.replicate(&[&format!("CALL spec.write({})", base + step)]).await?;
        }
    }
    let declared =
        "SELECT relname, attname, format_type(atttypid, atttypmod) FROM pg_attribute JOIN pg_class c
        ON c.oid = attrelid WHERE relnamespace = 'public'::regnamespace AND attnum > 0 ORDER BY 1, attnum";
    assert_eq!(pair.source.text(declared).await?, pair.target.text(declared).await?);
    Ok(())
}

#[tokio::test]
async fn builtin_types_from_15_to_18() -> Result<()> {
    builtin_types_arrive(15, 18).await
}

#[tokio::test]
async fn builtin_types_from_16_to_17() -> Result<()> {
    builtin_types_arrive(16, 17).await
}

#[tokio::test]
async fn builtin_types_from_17_to_16() -> Result<()> {
    builtin_types_arrive(17, 16).await
}

#[tokio::test]
async fn builtin_types_from_18_to_15() -> Result<()> {
    builtin_types_arrive(18, 15).await
}

#[tokio::test]
async fn fault_09_and_10_infinities_and_long_numbers_are_exact() -> Result<()> {
    let insert = |id: u32| {
        format!(
            "INSERT INTO t VALUES ({id}1, 'infinity', 'NaN', -216237.00000035969),
                ({id}2, '-infinity', 6.938893903907228e-17, 1.7976931348623157e308)"
        )
    };
    let pair = Pair::loaded(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamp, n numeric, f float8); {}",
        insert(1)
    ))
    .await?;
    pair.replicate(&[&insert(2)]).await?;
    assert_eq!(
        pair.target.text("SELECT DISTINCT at, n, f FROM t ORDER BY 1").await?,
        "-infinity|0.00000000000000006938893903907228|1.7976931348623157e+308\ninfinity|NaN|-216237.0000003597"
    );
    Ok(())
}

#[tokio::test]
async fn fault_15_long_text_is_whole() -> Result<()> {
    let insert = "INSERT INTO t (v, doc) SELECT repeat('é', 9000), string_agg(md5(i::text), '') FROM generate_series(1, 400000) i";
    let pair =
        Pair::loaded(&format!("CREATE TABLE t (id serial PRIMARY KEY, v varchar, doc text); {insert}"))
            .await?;
    pair.replicate(&[insert, "UPDATE t SET doc = doc || '!' WHERE id = 1"]).await
}

const USER_TYPES: &str = r#"CREATE SCHEMA "My Types";
    CREATE TYPE "My Types".mood AS ENUM ('sad', 'it''s ok');
    CREATE DOMAIN code AS varchar(4) CHECK (VALUE <> ''); CREATE DOMAIN codes AS code[];
    CREATE DOMAIN temper AS "My Types".mood;
    CREATE TYPE pair AS (mood "My Types".mood, "The Code" code, amount numeric(5,2));
    CREATE TYPE span AS RANGE (SUBTYPE = float8);
    CREATE TABLE t (id code, mood "My Types".mood, pair pair, span span, spans span_multirange, PRIMARY KEY (id, mood));
    CREATE TABLE nested (id temper PRIMARY KEY, moods "My Types".mood[], codes codes, pairs pair[]);
    INSERT INTO t SELECT i, 'sad', ('sad', 'a', i)::pair, span(i, 9.5), span_multirange(span(0, i)) FROM generate_series(1, 6) i;
    INSERT INTO nested VALUES ('sad', '{sad,NULL}', '{a,b}', ARRAY[(NULL, NULL, NULL)::pair, NULL]);"#;

#[tokio::test]
async fn user_defined_types_are_created_and_gain_labels() -> Result<()> {
    let pair = Pair::loaded(USER_TYPES).await?;
    pair.replicate(&["UPDATE t SET pair.amount = 0.5, span = 'empty'", "UPDATE nested SET codes = '{}'"])
        .await?;
    pair.replicate(&[
        r#"ALTER TYPE "My Types".mood ADD VALUE 'meh' BEFORE 'sad'"#,
        "UPDATE t SET pair.mood = 'meh'",
    ])
    .await?;
    let _worker = pair.running().await?;
    pair.follow(&["DELETE FROM t WHERE id > '2'", "UPDATE nested SET codes = NULL"]).await?;
    let add = r#"ALTER TYPE "My Types".mood ADD VALUE 'glad'"#;
    pair.source
        .execute_each(&[add, "INSERT INTO nested VALUES ('glad', '{glad}')", "UPDATE t SET mood = 'glad'"])
        .await?;
    pair.settle().await?;
    assert_eq!(
        pair.target.text(r#"SELECT enum_range(NULL::"My Types".mood)"#).await?,
        r#"{meh,sad,"it's ok",glad}"#
    );
    Ok(())
}

#[tokio::test]
async fn extension_types_travel_as_text_even_when_added_later() -> Result<()> {
    let pair = Pair::loaded(&format!(
        "{ONE_TABLE} CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION isn"
    ))
    .await?;
    let _worker = pair.running().await?;
    // isbn has no binary form at all.
    pair.follow(&[
        "ALTER TABLE t ADD tags hstore DEFAULT 'a=>1', ADD book isbn; INSERT INTO t VALUES (3, 3, 'b=>NULL', '978-0-393-04002-9')",
        "CREATE TABLE people (email citext PRIMARY KEY, n int); INSERT INTO people SELECT 'A' || i, i FROM generate_series(1, 9) i",
        "UPDATE people SET n = 0",
        "UPDATE people SET email = 'a1' WHERE email = 'A1'; DELETE FROM people WHERE email > 'A4'",
    ])
    .await
}

#[tokio::test]
async fn fault_11_generated_columns_are_right_on_every_version() -> Result<()> {
    for version in VERSIONS {
        let virtual_column = if version >= 18 { ", v int GENERATED ALWAYS AS (id * 2) VIRTUAL" } else { "" };
        let table = |name, key| {
            format!("CREATE TABLE {name} (id int {key}, g text GENERATED ALWAYS AS (upper(n)) STORED, n text")
        };
        let (created, existing) = (table("created", "PRIMARY KEY"), table("existing", "PRIMARY KEY"));
        let insert = |from| {
            let each = ["created", "existing", "keyless"].map(|name| {
                format!("INSERT INTO {name} (id, n) SELECT i, 'n' || i FROM generate_series({from}, {from} + 5) i; UPDATE {name} SET n = n || 'x';")
            });
            each.concat()
        };
        let keyless = table("keyless", "");
        let schema = format!(
            "{created}{virtual_column}); {existing}); {keyless}); ALTER TABLE keyless REPLICA IDENTITY FULL; {}",
            insert(1)
        );
        let pair = Pair::on(vec![Postgres::builder(version)], &schema).await?;
        pair.target.execute(&format!("{existing})")).await?;
        pair.sync().await?;
        pair.replicate(&[&insert(10)]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_existing_table_may_have_wider_types() -> Result<()> {
    let insert = |from| {
        format!(
            "INSERT INTO t SELECT i, i, 0.1, 'a ', 1.5, '{{\"b\":1}}', 'on' FROM generate_series({from}, {from} + 9) i"
        )
    };
    let columns = "id int PRIMARY KEY, n int2, f real, v varchar(3), d numeric(4,1), j jsonb, e switch";
    let pair =
        Pair::new(&format!("CREATE TYPE switch AS ENUM ('on'); CREATE TABLE t ({columns}); {}", insert(1)))
            .await?;
    pair.target.execute("CREATE TABLE t (e text, j json, d numeric, v text, f float8, n numeric(5), id bigint PRIMARY KEY)").await?;
    pair.project.catch_up().await?;
    pair.source.execute_each(&[&insert(11), "UPDATE t SET n = -n", "DELETE FROM t WHERE id % 3 = 0"]).await?;
    pair.project.catch_up().await?;
    let rows = "SELECT id, n, f::float8, v, d, j, e FROM t ORDER BY id";
    assert_eq!(pair.source.text(rows).await?, pair.target.text(rows).await?);
    Ok(())
}

#[tokio::test]
async fn any_identifier_is_just_a_name() -> Result<()> {
    let table = r#""a.b'"."x""; DROP TABLE t; --\""#;
    let pair = Pair::loaded(&format!(
        r#"CREATE SCHEMA "a.b'"; CREATE TABLE {table} ("select" int PRIMARY KEY, "N" text, "n" text, "$1 %s" text, p1 int, t int);
        CREATE TABLE state (s int PRIMARY KEY); CREATE TABLE nothing (); ALTER TABLE nothing REPLICA IDENTITY FULL;
        CREATE TABLE {long} (id int PRIMARY KEY); INSERT INTO nothing DEFAULT VALUES;
        CREATE SCHEMA tailrace; CREATE TABLE tailrace.unlisted (id int)"#,
        long = "l".repeat(63)
    ))
    .await?;
    pair.replicate(&[
        &format!("INSERT INTO {table} SELECT i, 'N', 'n', '''', i, i FROM generate_series(1, 9) i; INSERT INTO nothing DEFAULT VALUES"),
        "INSERT INTO state VALUES (1)",
    ])
    .await?;
    pair.replicate(&[
        &format!(r#"UPDATE {table} SET "N" = 'M'"#),
        "DELETE FROM nothing WHERE ctid = '(0,1)'",
    ])
    .await?;
    assert_eq!(pair.target.text("SELECT to_regclass('tailrace.unlisted')").await?, "NULL");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_pagila_replicates_into_its_own_schema() -> Result<()> {
    let pair = Pair::new("").await?;
    for (database, file) in [(&pair.source, "schema"), (&pair.source, "data"), (&pair.target, "schema")] {
        database.run_file(&sample(&format!("pagila/pagila-{file}.sql"))?)?;
    }
    let identify =
        "SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL;', relid) FROM pg_partition_tree('payment')";
    pair.source.execute(&pair.source.text(identify).await?).await?;
    pair.sync().await?;
    pair.replicate(&[
        "UPDATE film SET title = lower(title), special_features = '{Trailers}' WHERE film_id % 7 = 0",
        "UPDATE actor SET actor_id = actor_id + 1000 WHERE actor_id < 5",
        "DELETE FROM payment WHERE payment_id % 100 = 0",
    ])
    .await
}
