//! `onError`, `tailrace exceptions` and the control tables.

use super::*;

const TWO_TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE other (id int PRIMARY KEY)";

/// For each class: what is done to the target, and the change that then meets it.
const FAULTS: [(&str, &str, &str); 5] = [
    ("insertConflict", "INSERT INTO t VALUES (3, 0)", "INSERT INTO t VALUES (3, 3)"),
    ("updateConflict", "DELETE FROM t WHERE id = 2", "UPDATE t SET n = 20 WHERE id = 2"),
    ("deleteConflict", "DELETE FROM t WHERE id = 2", "DELETE FROM t WHERE id = 2"),
    ("dataError", "ALTER TABLE t ADD CHECK (n < 50)", "UPDATE t SET n = 99 WHERE id = 2"),
    ("tableError", "ALTER TABLE t RENAME TO moved", "UPDATE t SET n = 20 WHERE id = 2"),
];

async fn faulty(index: usize, action: &str) -> Result<Pair> {
    let (class, damage, change) = FAULTS[index];
    let pair = Pair::loaded_with(TWO_TABLES, json!({"onError": {class: action}})).await?;
    pair.target.execute(damage).await?;
    let around = format!("INSERT INTO other VALUES (2); {change}; INSERT INTO other VALUES (3)");
    pair.source
        .execute_each(&["INSERT INTO other VALUES (1)", &around, "INSERT INTO other VALUES (4)"])
        .await?;
    Ok(pair)
}

async fn others(pair: &Pair) -> Result<String> {
    pair.target.text("SELECT string_agg(id::text, '' ORDER BY id) FROM other").await
}

#[tokio::test]
async fn a_stall_commits_the_transactions_before_the_fault_and_nothing_after() -> Result<()> {
    for index in 0..FAULTS.len() {
        let mut pair = faulty(index, "Stall").await?;
        // Another class's leniency must not cover it.
        pair.project.edit_task(json!({"onError": {FAULTS[(index + 1) % FAULTS.len()].0: "Ignore"}}));
        assert!(
            pair.project
                .command(&["run", "--until-caught-up"])
                .await?
                .expect_code(1)?
                .stderr
                .contains("public.t")
        );
        assert_eq!(others(&pair).await?, "1", "{}", FAULTS[index].0);
    }
    Ok(())
}

#[tokio::test]
async fn a_suspended_table_stops_alone_until_it_is_reloaded() -> Result<()> {
    for index in 0..FAULTS.len() {
        let mut pair = faulty(index, "SuspendTable").await?;
        pair.source.execute("UPDATE t SET n = 10 WHERE id = 1").await?;
        pair.expect("reload-needed", "public.t").await?;
        assert_eq!(others(&pair).await?, "1234");
        let suspended = "SELECT task_name, table_owner, table_name FROM tailrace.attrep_suspended_tables";
        assert_eq!(pair.target.text(suspended).await?, "default/test|public|t");
        pair.target
            .execute(
                "ALTER TABLE IF EXISTS moved RENAME TO t; ALTER TABLE t DROP CONSTRAINT IF EXISTS t_n_check",
            )
            .await?;
        assert_eq!(pair.target.text("SELECT n FROM t WHERE id = 1").await?, "1");
        pair.reload("mended").await?;
        assert_eq!(pair.target.text(suspended).await?, "");
    }
    Ok(())
}

#[tokio::test]
async fn a_skipped_row_is_counted_and_if_logged_can_be_replayed() -> Result<()> {
    for (index, action) in (0..FAULTS.len()).flat_map(|index| [(index, "Log"), (index, "Ignore")]) {
        let pair = faulty(index, action).await?;
        let report = pair.report().await?;
        assert_eq!(
            (&report["skippedRows"], &report["warnings"][0]["code"]),
            (&json!(1), &json!("rows-skipped"))
        );
        assert_eq!(others(&pair).await?, "1234");
        let logged = pair.target.text("SELECT table_name FROM tailrace.attrep_apply_exceptions").await?;
        assert_eq!(logged, if action == "Log" { "t" } else { "" });
        if action == "Log" {
            pair.target.execute("ALTER TABLE IF EXISTS moved RENAME TO t; ALTER TABLE t DROP CONSTRAINT IF EXISTS t_n_check").await?;
            pair.project.command(&["exceptions", "--replay"]).await?.expect_code(0)?;
            assert_eq!(pair.report().await?["skippedRows"], 0);
            pair.sync().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_replay_never_overwrites_newer_data() -> Result<()> {
    let pair =
        Pair::loaded_with(ONE_TABLE, json!({"onError": {"dataError": "Log", "deleteConflict": "Ignore"}}))
            .await?;
    pair.target.execute("ALTER TABLE t ADD own text, ADD CHECK (n < 50); UPDATE t SET own = 'kept'").await?;
    let refused = ["UPDATE t SET n = 98", "INSERT INTO t VALUES (3, 97), (4, 96)"];
    assert_eq!(pair.rows_after(&refused).await?, "1|1|kept\n2|2|kept");
    let listed = pair.project.command(&["exceptions", "-o", "json"]).await?.expect_code(0)?.stdout;
    let first = &serde_json::from_str::<Value>(&listed)?[0];
    assert_eq!((&first["table"], &first["change"]["operation"]), (&json!("public.t"), &json!("UPDATE")));
    assert_eq!(first["change"]["after"], json!({"id": "1", "n": "98"}));

    assert_eq!(
        pair.rows_after(&["UPDATE t SET n = 5 WHERE id = 1", "DELETE FROM t WHERE id = 4"]).await?,
        "1|5|kept\n2|2|kept"
    );
    assert!(
        pair.project
            .command(&["exceptions", "--replay"])
            .await?
            .expect_code(1)?
            .stdout
            .contains("Exceptions left: 2")
    );
    pair.target.execute("ALTER TABLE t DROP CONSTRAINT t_n_check").await?;
    pair.source.execute("UPDATE t SET n = 6 WHERE id = 2").await?;
    pair.project.command(&["exceptions", "--replay"]).await?.expect_code(0)?;
    assert_eq!(pair.target.text(ROWS).await?, "1|5|kept\n2|6|kept\n3|97|NULL");
    Ok(())
}

#[tokio::test]
async fn an_exception_shows_its_values_as_the_source_does() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, a numeric, b numeric, c numeric, d timestamp, e jsonb, f date, g int8, h uuid, i text)";
    let pair = Pair::loaded_with(schema, json!({"onError": {"dataError": "Log"}})).await?;
    pair.target.execute("ALTER TABLE t ADD CHECK (false)").await?;
    let values = "825373492, -0.000012300, 120000000.5, 0, '1999-12-31 23:59:59.5', '[1]', 'infinity', -1, gen_random_uuid(), 'é'";
    assert_eq!(pair.rows_after(&[&format!("INSERT INTO t VALUES ({values})")]).await?, "");
    let logged = "SELECT string_agg(value, '|' ORDER BY key) FROM tailrace.attrep_apply_exceptions, json_each_text(statement::json -> 'after')";
    assert_eq!(
        pair.target.text(logged).await?,
        pair.source.text("SELECT a, b, c, d, e, f, g, h, i, id FROM t").await?
    );
    Ok(())
}

#[tokio::test]
async fn an_upsert_settles_either_conflict_but_invents_no_large_value() -> Result<()> {
    for index in [0, 1] {
        faulty(index, "Upsert").await?.sync().await?;
    }
    let schema =
        "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 1, repeat('x', 20000))";
    let pair = Pair::loaded_with(schema, json!({"onError": {"updateConflict": "Upsert"}})).await?;
    pair.target.execute("DELETE FROM t").await?;
    pair.source.execute("UPDATE t SET n = 2").await?;
    pair.expect("incomplete-row", "column doc").await.map(drop)
}

#[tokio::test]
async fn too_many_skipped_rows_escalate() -> Result<()> {
    for (action, code, others_applied) in
        [("Stall", "constraint-violated", "NULL"), ("SuspendTable", "reload-needed", "1")]
    {
        let policy = json!({"dataError": "Ignore", "escalation": {"after": 2, "action": action}});
        let pair = Pair::loaded_with(TWO_TABLES, json!({"onError": policy})).await?;
        pair.target.execute("ALTER TABLE t ADD CHECK (n < 50)").await?;
        assert_eq!(
            pair.rows_after(&["INSERT INTO t VALUES (3, 99), (4, 4), (5, 99)"]).await?,
            "1|1\n2|2\n4|4"
        );
        pair.source.execute_each(&["INSERT INTO t VALUES (6, 99)", "INSERT INTO other VALUES (1)"]).await?;
        pair.expect(code, "2 rows of the table have been skipped").await?;
        assert_eq!(others(&pair).await?, others_applied);
    }
    Ok(())
}

#[tokio::test]
async fn one_bad_row_among_many_is_found_by_halving_in_a_load_and_in_changes() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT i, i FROM generate_series(1, 20000) i";
    let pair = Pair::with(schema, json!({"onError": {"dataError": "Log"}})).await?;
    pair.target.execute("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (abs(n) <> 12345))").await?;
    assert_eq!(pair.report().await?["skippedRows"], 1);
    pair.target.execute("INSERT INTO t VALUES (12345, 0)").await?;
    pair.watch_target(&["t"], "STATEMENT").await?;
    pair.source.execute("UPDATE t SET n = -n").await?;
    assert_eq!(pair.report().await?["skippedRows"], 2);
    assert_eq!(pair.target.text("SELECT * FROM t WHERE n <> -id").await?, "12345|0");
    assert_eq!(
        pair.target.text("SELECT count(*), (SELECT count(*) < 50 FROM seen) FROM t").await?,
        "20000|t"
    );
    Ok(())
}

#[tokio::test]
async fn the_control_tables_and_metrics_show_the_work() -> Result<()> {
    let settings =
        json!({"controlTables": {"historyTimeslot": "1s"}, "onError": {"deleteConflict": "Ignore"}});
    let pair = Pair::loaded_with(ONE_TABLE, settings).await?;
    let worker = pair.project.spawn(&["run", "--listen", "127.0.0.1:0"], &[])?;
    pair.target.execute("DELETE FROM t WHERE id = 1").await?;
    pair.source.execute("DELETE FROM t").await?;
    pair.target.until("SELECT sum(records) = 2 AND count(*) > 1 FROM tailrace.attrep_history").await?;
    let status = "SELECT task_name, task_status, source_current_position::pg_lsn > '0/0', task_memory > 0,
        source_timestamp_applied > now() AT TIME ZONE 'UTC' - interval '1 h' FROM tailrace.attrep_status";
    assert_eq!(pair.target.text(status).await?, "default/test|CHANGE PROCESSING|t|t|t");

    let log = worker.log();
    let address = log.split("address=").nth(1).and_then(|rest| rest.lines().next()).context("no address")?;
    let (mut socket, mut metrics) = (std::net::TcpStream::connect(address)?, String::new());
    std::io::Write::write_all(&mut socket, b"GET /metrics HTTP/1.0\r\n\r\n")?;
    std::io::Read::read_to_string(&mut socket, &mut metrics)?;
    assert!(metrics.contains("tailrace_skipped_rows_total{action=\"ignored\"} 1\n"), "{metrics}");
    Ok(())
}
