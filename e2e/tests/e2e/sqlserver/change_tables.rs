//! Loads, and changes from change tables.

use super::*;

impl Pair {
    /// Removes all that the capture job has captured, as its clean-up does after three days.
    async fn clean_up(&self) -> Result<()> {
        let last = self.source.text("SELECT sys.fn_cdc_get_max_lsn()").await?;
        let sql = format!(
            "EXEC sys.sp_cdc_cleanup_change_table @capture_instance = N't', @low_water_mark = 0x{last}, @threshold = 5000"
        );
        self.source.execute(&sql).await
    }
}

#[tokio::test]
async fn fault_35_clean_up_past_the_checkpoint_is_a_named_gap_and_behind_it_is_none() -> Result<()> {
    let schema = format!("{ONE_TABLE}; CREATE TABLE busy (id int PRIMARY KEY)");
    let mut pair = Pair::loaded(SqlServer::start().await?, &schema, json!({})).await?;
    // The idle table's checkpoint moves with the other's changes.
    pair.replicate("INSERT INTO busy VALUES (1); INSERT INTO busy VALUES (2)").await?;
    pair.clean_up().await?;
    pair.replicate("UPDATE t SET n = 7 WHERE id = 1").await?;
    pair.source.execute("UPDATE t SET n = 8 WHERE id = 1; UPDATE t SET n = 9 WHERE id = 2").await?;
    pair.source.until("SELECT n FROM cdc.t_CT WHERE n = 9", "9").await?;
    pair.clean_up().await?;
    pair.expect("changes-lost", "the changes of table dbo.t between").await?;
    assert_eq!(pair.target.text("SELECT n FROM dbo.t ORDER BY id").await?, "7\n2");
    pair.reload().await?;
    pair.replicate("INSERT INTO t VALUES (3, 3)").await
}

#[tokio::test]
async fn fault_37_keys_that_move_onto_each_other_keep_every_row() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT value, value FROM GENERATE_SERIES(1, 6000)";
    for capture in both_methods() {
        let mut pair = Pair::loaded(SqlServer::start().await?, schema, capture).await?;
        pair.replicate("UPDATE t SET id = id + 1").await?;
        pair.project.edit_task(json!({"changes": {"applyMode": "Transactional"}}));
        pair.replicate("UPDATE t SET id = id + 1 WHERE id > 5990").await?;
    }
    Ok(())
}

#[tokio::test]
async fn fault_38_ranges_of_guids_and_collated_text_are_in_the_servers_order() -> Result<()> {
    let guid = |first: u32, last: u32| format!("{first:08x}-0000-0000-0000-{last:012x}");
    let rows: Vec<_> = (1..=30)
        .map(|n| {
            format!(
                "('{}', N'{}{n}', {n})",
                guid(u32::MAX - n * 0x0800_0000, n),
                ["a", "B", "_"][n as usize % 3]
            )
        })
        .collect();
    for key in ["g", "name, g"] {
        let schema = format!(
            "CREATE TABLE t (g uniqueidentifier, name varchar(9), id int, PRIMARY KEY ({key})); INSERT INTO t VALUES {}",
            rows.join(", ")
        );
        let mut pair = Pair::on(SqlServer::start().await?, &schema, json!({})).await?;
        pair.project.edit_task(json!({"fullLoad": {"commitRate": 4, "parallelSegments": 1}}));
        pair.project.crash_at("part-after-commit=3*off->return").await?;
        pair.source
            .execute("DELETE FROM t WHERE id IN (1, 2, 29); UPDATE t SET name = N'b4' WHERE id = 4")
            .await?;
        ensure!(pair.project.catch_up().await?.stderr.contains("resuming the load"));
        pair.is_equal().await?;
        // To the server this is the same key.
        pair.replicate("UPDATE t SET name = N'B4' WHERE id = 4").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_table_that_cannot_be_loaded_holds_only_itself() -> Result<()> {
    let others = (1..=12)
        .map(|number| format!("CREATE TABLE u{number} (id int); INSERT INTO u{number} VALUES ({number});"));
    let schema = format!(
        "{ONE_TABLE}; CREATE TABLE a (id int); INSERT INTO a SELECT value FROM GENERATE_SERIES(1, 9000); {}",
        others.collect::<String>()
    );
    let pair = Pair::on(SqlServer::start().await?, &schema, json!({})).await?;
    pair.target.execute("CREATE SCHEMA dbo; CREATE TABLE dbo.a (id int CHECK (id > 1))").await?;
    pair.project.command(&["run", "--until-caught-up"]).await?.expect_code(1)?;
    pair.is_equal().await?;
    pair.compare("SELECT * FROM dbo.u9 ORDER BY id").await
}

#[tokio::test]
async fn segments_that_the_user_names_hold_every_row_once() -> Result<()> {
    let schema = "CREATE TABLE t (id int, day date); INSERT INTO t VALUES (1, NULL), (2, '2020-01-01'), (3, '2021-06-01'), (4, '2030-01-01')";
    let mut pair = Pair::on(SqlServer::start().await?, schema, json!({})).await?;
    let task = |boundaries| json!({"tables": {"settings": [{"match": "dbo.t", "segments": {"ranges": {"columns": ["day"], "boundaries": boundaries}}}]}});
    pair.project.edit_task(task(json!([["2021-06-01"], ["2020-06-01"]])));
    pair.expect("bad-segments", "do not ascend").await?;
    pair.project.edit_task(task(json!([["2020-06-01"], ["2021-06-01"]])));
    pair.replicate("INSERT INTO t VALUES (5, NULL)").await
}

#[tokio::test]
async fn a_transaction_over_several_tables_arrives_whole_in_order_and_from_one_poll() -> Result<()> {
    let schema = format!("{ONE_TABLE}; CREATE TABLE child (id int PRIMARY KEY, parent int)");
    let mut pair = Pair::loaded(SqlServer::simulated()?, &schema, json!({})).await?;
    pair.target.execute(
        "CREATE TABLE seen (n serial, name text, xid bigint); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO public.seen (name, xid) VALUES (TG_TABLE_NAME || NEW.id, txid_current()); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON dbo.t FOR EACH ROW EXECUTE FUNCTION note(); ALTER TABLE dbo.t ENABLE ALWAYS TRIGGER note;
        CREATE TRIGGER note AFTER INSERT ON dbo.child FOR EACH ROW EXECUTE FUNCTION note(); ALTER TABLE dbo.child ENABLE ALWAYS TRIGGER note",
    ).await?;
    pair.project.edit_task(
        json!({"changes": {"applyMode": "Transactional", "transactional": {"strictOrder": true}}}),
    );
    pair.replicate("BEGIN TRANSACTION; INSERT INTO t VALUES (3, 3); INSERT INTO child VALUES (1, 3); INSERT INTO t VALUES (4, 4); COMMIT TRANSACTION").await?;
    assert_eq!(
        pair.target.text("SELECT string_agg(name, ' ' ORDER BY n), count(DISTINCT xid) FROM seen").await?,
        "t3 child1 t4|1"
    );
    let simulator = pair.source.simulator()?;
    assert_eq!(simulator.count_of("cdc.[t_CT]"), simulator.count_of("cdc.[child_CT]"));
    Ok(())
}

#[tokio::test]
async fn large_values_that_an_update_leaves_alone_stay_and_those_it_clears_go() -> Result<()> {
    // Past eight columns, the order of the mask's bytes matters.
    let others = (1..=8).map(|number| format!("c{number} int")).collect::<Vec<_>>().join(", ");
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, a nvarchar(max), {others}, b nvarchar(max), c ntext);
        INSERT INTO t (id, a, b, c) VALUES (1, N'a', N'b', N'c'), (2, N'a', N'b', N'c');
        CREATE TABLE keyless (id int, a nvarchar(max)); INSERT INTO keyless VALUES (1, N'x'), (1, N'y'), (2, NULL)"
    );
    for (omits, server) in [(false, SqlServer::start().await?), (true, SqlServer::simulated()?)] {
        let pair = Pair::loaded(server, &schema, json!({})).await?;
        if omits {
            pair.source.simulator()?.configure(|settings| settings.omits_unchanged_values = true);
        } else {
            pair.source.execute("UPDATE keyless SET id = 3 WHERE a = N'y' OR a IS NULL; UPDATE keyless SET a = NULL WHERE id = 1").await?;
        }
        pair.replicate("UPDATE t SET c1 = 1, c8 = 8; UPDATE t SET a = NULL WHERE id = 1; UPDATE t SET b = NULL WHERE id = 2").await?;
        pair.compare("SELECT * FROM dbo.keyless ORDER BY id, COALESCE(a, '')").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_run_waits_for_the_capture_job_and_in_a_group_trusts_no_empty_scan() -> Result<()> {
    let pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, json!({})).await?;
    let simulator = pair.source.simulator()?;
    for in_group in [false, true] {
        simulator.configure(|settings| {
            (settings.is_agent_stopped, settings.is_in_availability_group) = (!in_group, in_group)
        });
        pair.source.execute("UPDATE t SET n = n + 1").await?;
        let (polls, mut run) = (
            simulator.count_of("dm_cdc_log_scan_sessions"),
            pair.project.spawn(&["run", "--until-caught-up"], &[])?,
        );
        eventually("ten polls", async || {
            ensure!(simulator.count_of("dm_cdc_log_scan_sessions") > polls + 10);
            Ok(())
        })
        .await?;
        ensure!(!run.has_ended()?, "it has ended before the job reached its mark");
        simulator.configure(|settings| settings.is_agent_stopped = false);
        if in_group {
            simulator.mark_idle();
        }
        run.wait().await?.expect_code(0)?;
        pair.is_equal().await?;
    }
    Ok(())
}

#[tokio::test]
async fn changes_start_from_a_time_or_a_position() -> Result<()> {
    let mut pair = Pair::on(SqlServer::simulated()?, ONE_TABLE, json!({})).await?;
    pair.source.execute("INSERT INTO t VALUES (3, 3)").await?;
    // The server's clock ticks in three-hundredths of a second.
    let between = jiff::Timestamp::now() + std::time::Duration::from_millis(20);
    eventually("a later time", async || {
        ensure!(jiff::Timestamp::now() > between + std::time::Duration::from_millis(20));
        Ok(())
    })
    .await?;
    pair.source.execute("INSERT INTO t VALUES (4, 4)").await?;
    pair.source.until("SELECT id FROM cdc.t_CT WHERE id = 4", "4").await?;
    let position = pair.source.text("SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID())").await?;
    pair.source.execute("INSERT INTO t VALUES (5, 5)").await?;
    let time = between.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
    for (identity, start, expected) in
        [("a", json!({"time": time}), "4\n5"), ("b", json!({"time": null, "position": position}), "5")]
    {
        pair.target.execute("DROP SCHEMA IF EXISTS dbo CASCADE").await?;
        pair.project.edit_task(json!({"identity": identity, "fullLoad": {"enabled": false}, "changes": {"startFrom": start}})).catch_up().await?;
        assert_eq!(pair.target.text("SELECT id FROM dbo.t ORDER BY id").await?, expected);
    }
    Ok(())
}
