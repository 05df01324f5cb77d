//! Loading only, taking changes only, and stopping on the way.

use super::*;

#[tokio::test]
async fn a_load_alone_completes_and_needs_nothing_of_the_log() -> Result<()> {
    let schema =
        "CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (n * 2) STORED); INSERT INTO t VALUES (1), (1)";
    let mut pair = Pair::on(vec![Postgres::builder(LATEST).setting("wal_level", "replica")], schema).await?;
    pair.log_in_as("reader", Side::Source, "GRANT SELECT ON t TO reader").await?;
    pair.project.edit_task(json!({"changes": {"enabled": false}}));
    assert!(pair.project.command(&["run"]).await?.expect_code(0)?.stdout.contains("The task is Completed"));
    assert_eq!(pair.rows_after(&["INSERT INTO t VALUES (5)"]).await?, "1|2\n1|2");
    assert_eq!(pair.source.text("SELECT count(*) FROM pg_publication").await?, "0");
    assert_eq!(pair.target.text("SELECT task_status FROM tailrace.attrep_status").await?, "NOT RUNNING");
    Ok(())
}

#[tokio::test]
async fn a_load_alone_starts_again_after_a_crash_and_later_changes_need_a_reload() -> Result<()> {
    let mut pair = Pair::with(LARGE_TABLE, json!({"changes": {"enabled": false}})).await?;
    pair.project.crash_at("part-after-commit").await?;
    pair.replicate(&["UPDATE t SET n = 0 WHERE id % 100 = 0"]).await?;
    pair.project.edit_task(json!({"changes": {"enabled": true}}));
    pair.expect("reload-needed", "while changes were disabled").await?;
    pair.reload("follow").await?;
    pair.replicate(&["DELETE FROM t WHERE id = 1"]).await
}

#[tokio::test]
async fn changes_alone_go_to_the_tables_as_they_stand_and_block_reloads() -> Result<()> {
    let schema =
        format!("{ONE_TABLE} CREATE TABLE absent (id int PRIMARY KEY); INSERT INTO absent VALUES (1)");
    let mut pair = Pair::with(&schema, json!({"fullLoad": {"enabled": false}})).await?;
    pair.target.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 100)").await?;
    assert_eq!(pair.rows_after(&[]).await?, "1|100");
    assert_eq!(
        pair.rows_after(&["INSERT INTO t VALUES (3, 3); INSERT INTO absent VALUES (2)"]).await?,
        "1|100\n3|3"
    );
    assert_eq!(pair.target.text("TABLE absent").await?, "2");

    pair.project.edit_task(json!({"reloads": [{"id": "wanted", "tables": ["*"]}]}));
    assert_eq!(pair.report().await?["warnings"][0]["code"], "reload-not-run");
    pair.project.command(&["reload", "--table", "*"]).await?.expect_code(1)?;
    assert_eq!(pair.target.text(ROWS).await?, "1|100\n3|3");
    Ok(())
}

/// Rows 3, 4 and 5 are in the user's slot. Returns the position and the time between the first two.
async fn with_history() -> Result<(Pair, String, String)> {
    let settings = json!({"fullLoad": {"enabled": false}, "source": {"postgres": {"slot": "ours", "publication": "Ours"}}});
    let pair = Pair::with(ONE_TABLE, settings).await?;
    let slot = "SELECT pg_create_logical_replication_slot('ours', 'pgoutput')";
    pair.source
        .execute_each(&["CREATE PUBLICATION \"Ours\" FOR TABLE t", slot, "INSERT INTO t VALUES (3, 3)"])
        .await?;
    let position = pair.source.text("SELECT pg_current_wal_insert_lsn()").await?;
    let time = pair.source.text("SELECT to_json(clock_timestamp()) #>> '{}'").await?;
    pair.source.execute_each(&["INSERT INTO t VALUES (4, 4)", "INSERT INTO t VALUES (5, 5)"]).await?;
    Ok((pair, position, time))
}

#[tokio::test]
async fn changes_start_from_a_position_or_a_time() -> Result<()> {
    for by_time in [false, true] {
        let (mut pair, position, time) = with_history().await?;
        pair.project.edit_task(json!({"changes": {"startFrom": if by_time { json!({"time": time}) } else { json!({"position": position}) }}}));
        assert_eq!(pair.rows_after(&[]).await?, "4|4\n5|5");
        assert_eq!(pair.rows_after(&["DELETE FROM t WHERE id = 4"]).await?, "5|5");
        pair.project.task["changes"]["startFrom"] = json!({"position": "0/1"});
        pair.expect("already-started", "startFrom").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_start_that_the_log_does_not_reach_stalls() -> Result<()> {
    let (mut pair, position, _) = with_history().await?;
    for start in [json!({"position": "0/1"}), json!({"time": "2001-01-01T00:00:00Z"})] {
        pair.project.task["changes"] = json!({"startFrom": start});
        pair.expect("log-gap", "the slot ours").await?;
    }
    pair.project.task["changes"] = json!({"startFrom": {"position": position}});
    pair.project.edit_task(json!({"source": null}));
    pair.expect("log-gap", "existed by then").await?;
    assert_eq!(pair.source.text("SELECT slot_name FROM pg_replication_slots").await?, "ours");
    assert!(pair.target.tables().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_task_stops_at_each_point_until_an_edit_lets_it_go_on() -> Result<()> {
    let points = ["AfterCreatingTables", "BeforeCachedChanges", "AfterCachedChanges"];
    let mut pair = Pair::with(ONE_TABLE, json!({"fullLoad": {"stopAt": points}})).await?;
    let stops = async |pair: &Pair, fail_points: &[String]| {
        pair.project.spawn(&["run"], fail_points)?.wait().await?.expect_code(0)
    };
    assert!(stops(&pair, &[]).await?.stdout.contains("The task is Stopped"));
    assert_eq!(
        pair.target
            .text("SELECT count(*), (SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass) FROM t")
            .await?,
        "0|1"
    );

    pair.project.edit_task(json!({"fullLoad": {"stopAt": points[1..]}}));
    let snapshot = pair.project.gate("snapshot-taken");
    let write = async {
        snapshot.reached().await?;
        pair.source.execute("INSERT INTO t VALUES (3, 3)").await?;
        snapshot.open()
    };
    let held = [snapshot.action()];
    tokio::try_join!(stops(&pair, &held), write)?;
    stops(&pair, &[]).await?;
    assert_eq!(pair.target.text(ROWS).await?, "1|1\n2|2");

    pair.project.edit_task(json!({"fullLoad": {"stopAt": points[2..]}}));
    stops(&pair, &[]).await?;
    assert_eq!(pair.rows_after(&["INSERT INTO t VALUES (4, 4)"]).await?, "1|1\n2|2\n3|3");
    pair.project.edit_task(json!({"fullLoad": {"stopAt": null}}));
    pair.sync().await
}

#[tokio::test]
async fn a_task_into_files_stops_without_a_first_change() -> Result<()> {
    for point in ["BeforeCachedChanges", "AfterCachedChanges"] {
        let mut pair = Pair::with(ONE_TABLE, json!({"fullLoad": {"stopAt": [point]}})).await?;
        pair.project.target = json!({"file": {"location": {"path": "out"}}});
        assert!(pair.project.command(&["run"]).await?.expect_code(0)?.stdout.contains("The task is Stopped"));
        let rows = std::process::Command::new("grep")
            .args(["-rh", "--include=*.csv", "^[0-9]", "out/public.t"])
            .current_dir(pair.project.path())
            .output()?;
        assert_eq!(String::from_utf8(rows.stdout)?, "1,1\n2,2\n");
    }
    Ok(())
}
