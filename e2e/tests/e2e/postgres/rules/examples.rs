//! The examples in the manual, as it prints them.

use anyhow::Context;
use tailrace_e2e::project::secret;

use super::*;

async fn example(heading: &str, schema: &str) -> Result<Pair> {
    let manual = include_str!("../../../../../docs/transformations.md");
    let block = manual.split_once(&format!("### {heading}\n")).and_then(|(_, rest)| rest.split("```").nth(1));
    let mut pair = Pair::new(schema).await?;
    pair.project
        .edit_task(serde_yaml::from_str(block.context("no such example")?.trim_start_matches("yaml"))?);
    pair.project.others.push(secret("masks", json!({"key": "0123456789abcdef"})));
    Ok(pair)
}

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, tenant int, note text);
    INSERT INTO orders VALUES (1, 7, 'a'), (2, 8, 'b'), (3, 7, 'c');";
const ALL: &str = "SELECT * FROM orders ORDER BY id";

#[tokio::test]
async fn soft_delete() -> Result<()> {
    let pair = example("Soft delete", ORDERS).await?;
    pair.project.catch_up().await?;
    assert_eq!(pair.after(&["DELETE FROM orders WHERE id < 3"], ALL).await?, "1|7|a|t\n2|8|b|t\n3|7|c|f");
    let again = ["INSERT INTO orders VALUES (2, 9, 'd'), (4, 1, 'e')", "DELETE FROM orders WHERE id = 4"];
    assert_eq!(pair.after(&again, ALL).await?, "1|7|a|t\n2|9|d|f\n3|7|c|f\n4|1|e|t");
    Ok(())
}

#[tokio::test]
async fn masking() -> Result<()> {
    let schema =
        "CREATE EXTENSION pgcrypto; CREATE TABLE users (email text PRIMARY KEY, card bigint, age int);
        INSERT INTO users VALUES ('ann@example.org', 4000111122223333, 1), ('bo@example.org', 123, 2);";
    let mut pair = example("Masking", schema).await?;
    pair.project.edit_task(json!({"onError": {"dataError": "Log"}, "storeChanges": {"enabled": true}}));
    assert_eq!(pair.after(&[], "SELECT card FROM users ORDER BY age").await?, "************3333\n***");
    pair.target.execute("ALTER TABLE users ADD CHECK (age < 100)").await?;
    let changes = [
        "UPDATE users SET email = 'zoë@example.org', card = NULL WHERE age = 2",
        "INSERT INTO users VALUES ('old@example.org', 4000111122224444, 200)",
    ];
    let hashes = "SELECT encode(hmac(email, '0123456789abcdef', 'sha256'), 'hex') FROM users WHERE age < 100 ORDER BY age";
    assert_eq!(
        pair.after(&changes, "SELECT email FROM users ORDER BY age").await?,
        pair.source.text(hashes).await?
    );
    let dump = String::from_utf8(pair.target.program("pg_dump").output()?.stdout)?;
    assert!(
        dump.contains("************4444") && !dump.contains("@example") && !dump.contains("40001111"),
        "{dump}"
    );
    Ok(())
}

#[tokio::test]
async fn a_tenant_filter_with_and_without_old_values() -> Result<()> {
    for identity in ["DEFAULT", "FULL"] {
        let pair =
            example("A tenant filter", &format!("{ORDERS} ALTER TABLE orders REPLICA IDENTITY {identity}"))
                .await?;
        assert_eq!(pair.after(&[], ALL).await?, "1|7|a\n3|7|c");
        assert_eq!(
            pair.after(&["UPDATE orders SET tenant = 15 - tenant WHERE id < 3"], ALL).await?,
            "2|7|b\n3|7|c"
        );
        assert_eq!(pair.after(&["DELETE FROM orders WHERE id < 3"], ALL).await?, "3|7|c");
    }
    Ok(())
}

#[tokio::test]
async fn merging_shards() -> Result<()> {
    let shard = |number| {
        format!(
            "CREATE SCHEMA shard{number}; CREATE TABLE shard{number}.orders (id int PRIMARY KEY, n int); INSERT INTO shard{number}.orders VALUES (1, {number});"
        )
    };
    let mut pair = example("Merging shards", &(shard(1) + &shard(2))).await?;
    let all = "SELECT * FROM orders ORDER BY shard, id";
    assert_eq!(pair.after(&[], all).await?, "1|1|shard1\n1|2|shard2");
    let changes = [&*shard(3), "DELETE FROM shard1.orders", "UPDATE shard2.orders SET n = 9"];
    assert_eq!(pair.after(&changes, all).await?, "1|9|shard2\n1|3|shard3");
    let widen = |number| {
        format!(
            "ALTER TABLE shard{number}.orders ADD note text; UPDATE shard{number}.orders SET note = 'n{number}'"
        )
    };
    let widened = "1|9|shard2|n2\n1|3|shard3|n3";
    assert_eq!(pair.after(&[&widen(2), &widen(3), &widen(1)], all).await?, widened);

    pair.source.execute("TRUNCATE shard2.orders").await?;
    pair.expect("ddl-held", "shard2.orders").await?;
    pair.ask_reload("one", "shard2.orders");
    pair.expect("ddl-held", "shard2.orders").await?;
    assert_eq!(pair.target.text(all).await?, widened);
    pair.ask_reload("all", "shard*.orders");
    assert_eq!(pair.after(&[], all).await?, "1|3|shard3|n3");
    Ok(())
}

#[tokio::test]
async fn a_history_table() -> Result<()> {
    let pair =
        example("A history table", &format!("{ORDERS} ALTER TABLE orders REPLICA IDENTITY FULL")).await?;
    let history = "SELECT header__change_oper, header__operation, header__change_mask, id, tenant, note FROM orders__ct ORDER BY header__change_seq, 1";
    assert_eq!(pair.after(&[], history).await?, "");
    let changes = [
        "UPDATE orders SET note = 'x' WHERE id = 1",
        "DELETE FROM orders WHERE id = 2",
        "TRUNCATE orders",
        "INSERT INTO orders VALUES (4, NULL, 'd')",
    ];
    let expected = [
        r"B|BEFOREIMAGE|\x8003|1|7|a",
        r"U|UPDATE|\x0002|1|7|x",
        r"D|DELETE|\x8003|2|8|b",
        r"T|TRUNCATE|\x0000|NULL|NULL|NULL",
        r"I|INSERT|\x8003|4|NULL|d",
    ];
    assert_eq!(pair.after(&changes, history).await?, expected.join("\n"));
    assert_eq!(pair.target.text(ALL).await?, "4|NULL|d");
    Ok(())
}
