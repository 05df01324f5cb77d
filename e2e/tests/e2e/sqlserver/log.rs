//! Changes from the transaction log and its backups.

use tailrace_e2e::{
    backups::{KeyFiles, encrypt_cell, utf16},
    conformance::TargetFixture,
    files::OutputFolder,
};

use super::*;

const UNHELD: fn(&str) -> Value =
    |mode| log(json!({"mode": mode, "truncationPrevention": {"method": "Disabled"}}));

impl Pair {
    /// Changes `t`, and backs the log up until the change is online no more.
    pub(super) async fn bury(&self, sql: &str, file: &str) -> Result<()> {
        self.source.execute(sql).await?;
        self.source
            .until("SELECT log_reuse_wait_desc FROM sys.databases WHERE name = DB_NAME()", "NOTHING")
            .await?;
        self.source.back_up_log(file).await
    }
}

#[tokio::test]
async fn interleaved_transactions_and_savepoints_survive_a_restart_and_a_backup() -> Result<()> {
    let pair = Pair::loaded(SqlServer::start().await?, ONE_TABLE, log(json!({}))).await?;
    let (mut slow, mut undone) = (pair.source.connect().await?, pair.source.connect().await?);
    slow.execute("BEGIN TRANSACTION; INSERT INTO t VALUES (10, 1); SAVE TRANSACTION a; INSERT INTO t SELECT value, 0 FROM GENERATE_SERIES(100, 9000)").await?;
    undone.execute("BEGIN TRANSACTION; INSERT INTO t VALUES (20, 1)").await?;
    pair.source.execute("UPDATE t SET n = 5 WHERE id = 1").await?;
    pair.project.catch_up().await?;
    assert_eq!(pair.target.text("SELECT * FROM dbo.t ORDER BY id").await?, "1|5\n2|2");
    slow.execute("ROLLBACK TRANSACTION a; INSERT INTO t VALUES (11, 1); COMMIT TRANSACTION").await?;
    undone.execute("ROLLBACK TRANSACTION").await?;
    pair.source.back_up_log("1.trn").await?;
    pair.replicate("UPDATE t SET n = n + 1").await
}

#[tokio::test]
async fn each_mode_reads_where_it_says() -> Result<()> {
    for (mode, reads_backup) in
        [("PrioritizeOnline", false), ("PrioritizeBackup", true), ("OnlineOnly", false)]
    {
        let pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, UNHELD(mode)).await?;
        pair.source
            .execute("UPDATE t SET n = n + 1; BACKUP LOG shop TO DISK = N'copy.trn' WITH COPY_ONLY")
            .await?;
        pair.replicate("UPDATE t SET id = id + 1").await?;
        assert_eq!(pair.source.simulator()?.count_of("fn_dump_dblog") > 0, reads_backup, "{mode}");
    }
    let pair = Pair::on(SqlServer::simulated()?, ONE_TABLE, log(json!({"mode": "BackupOnly"}))).await?;
    let _backups = pair.source.keep_backing_up().await?;
    pair.project.catch_up().await?;
    pair.replicate("UPDATE t SET id = id + 1").await?;
    assert_eq!(
        pair.source.simulator()?.count_of("fn_dblog") + pair.source.simulator()?.count_of("CREATE TABLE"),
        0
    );
    Ok(())
}

#[tokio::test]
async fn a_start_that_the_server_moves_forward_is_noticed() -> Result<()> {
    for mode in ["PrioritizeOnline", "OnlineOnly"] {
        let pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, UNHELD(mode)).await?;
        pair.source.execute("UPDATE t SET n = 9").await?;
        pair.source.until("SELECT COUNT(*) FROM cdc.t_CT", "4").await?;
        pair.source.simulator()?.configure(|settings| settings.truncates_before_read = true);
        match mode {
            "OnlineOnly" => drop(pair.expect("changes-lost", "the online log no longer holds").await?),
            _ => pair.project.catch_up().await.and(pair.is_equal().await)?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_striped_backup_is_read_with_all_its_files() -> Result<()> {
    let pair =
        Pair::loaded(SqlServer::start().await?, ONE_TABLE, log(json!({"mode": "PrioritizeBackup"}))).await?;
    let name = &pair.source.database;
    pair.source.execute("UPDATE t SET n = 3").await?;
    pair.replicate(&format!("BACKUP LOG {name} TO DISK = N'{name}_a.trn', DISK = N'{name}_b.trn'")).await
}

#[tokio::test]
async fn a_hole_in_the_backups_is_a_gap() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, log(json!({}))).await?;
    pair.bury("UPDATE t SET n = 3", "1.trn").await?;
    pair.source.execute("EXEC msdb.dbo.sp_delete_database_backuphistory @database_name = N'shop'").await?;
    pair.expect("changes-lost", "neither online nor in a backup").await?;
    pair.bury("INSERT INTO t VALUES (3, 3)", "2.trn").await?;
    pair.expect("changes-lost", "no usable backup of the log between").await?;
    pair.reload().await?;
    pair.replicate("UPDATE t SET n = 4").await
}

#[tokio::test]
async fn backups_are_read_from_another_folder_as_files_and_from_virtual_devices() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::simulated()?, ONE_TABLE, log(json!({}))).await?;
    let (folder, archive) = (pair.project.path().join("logs/today"), r"\\nas\log's");
    std::fs::create_dir_all(&folder)?;
    pair.source.simulator()?.configure(|settings| {
        (settings.backups_moved_to, settings.backup_folder) = (Some(archive.into()), Some(folder.clone()))
    });
    pair.bury("UPDATE t SET n = 3", "1.trn").await?;
    pair.expect("unreadable-backup", "backups.serverPath").await?;
    pair.edit_source(json!({"capture": log(json!({"backups": {"serverPath": archive}}))}));
    pair.replicate("UPDATE t SET id = id + 1").await?;

    pair.edit_source(
        json!({"capture": log(json!({"backups": {"serverPath": null, "location": {"path": "logs"}}}))}),
    );
    let through_server = pair.source.simulator()?.count_of("fn_dump_dblog");
    pair.bury("INSERT INTO t SELECT value, 0 FROM GENERATE_SERIES(100, 3000)", "2.trn").await?;
    pair.bury("DELETE FROM t WHERE id > 200", "3.trn").await?;
    std::fs::rename(folder.join("shop_3.trn"), pair.project.path().join("away"))?;
    pair.expect("unreadable-backup", "shop_3.trn").await?;
    std::fs::rename(pair.project.path().join("away"), folder.join("SHOP_3.TRN"))?;
    pair.replicate("UPDATE t SET n = n + 1").await?;

    pair.source.execute("UPDATE t SET n = 77").await?;
    pair.source.until("SELECT log_reuse_wait_desc FROM sys.databases", "NOTHING").await?;
    pair.source.execute("BACKUP LOG shop TO VIRTUAL_DEVICE = N'{5EE1}'").await?;
    pair.expect("unreadable-backup", "virtual device").await?;
    pair.edit_source(json!({"capture": log(json!({"backups": {"virtualDevices": true}}))}));
    pair.replicate("DELETE FROM t WHERE id > 100").await?;
    assert_eq!(pair.source.simulator()?.count_of("fn_dump_dblog"), through_server);
    Ok(())
}

const DOCUMENTS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int, body nvarchar(max) NOT NULL, old ntext, twice AS n * 2)";

fn body(letter: char, count: usize) -> String {
    format!("REPLICATE(CAST(N'{letter}' AS nvarchar(max)), {count})")
}

#[tokio::test]
async fn values_outside_the_row_settle_although_their_keys_are_moved_and_used_again() -> Result<()> {
    let pair = Pair::loaded(SqlServer::start().await?, DOCUMENTS, log(json!({}))).await?;
    let insert = |id, letter, count| {
        format!("INSERT INTO t (id, n, body, old) VALUES ({id}, {id}, {}, N'{letter}');", body(letter, count))
    };
    let script = [
        insert(1, 'a', 9000),
        insert(2, 'b', 9000),
        insert(3, 'c', 9000),
        // Both images are in the row, so the record is longer than the 8,000 bytes that the server shows.
        insert(4, 'd', 3500),
        format!("UPDATE t SET body = {} WHERE id = 4;", body('e', 3400)),
        "UPDATE t SET id = 5 WHERE id = 1; DELETE FROM t WHERE id = 2;".into(),
        insert(1, 'f', 40_000),
        "UPDATE t SET n = n + 1; UPDATE t SET body = N'short' WHERE id = 3".into(),
    ];
    pair.replicate(&script.concat()).await?;
    pair.replicate(&format!("UPDATE t SET body = {} WHERE id IN (3, 5)", body('g', 5000))).await
}

#[tokio::test]
async fn a_stream_marks_absent_what_the_log_lacks() -> Result<()> {
    let (mut pair, output) =
        (Pair::on(SqlServer::simulated()?, DOCUMENTS, log(json!({}))).await?, OutputFolder::new("")?);
    pair.project.target = output.endpoint();
    pair.project.catch_up().await?;
    pair.source
        .execute(&format!("INSERT INTO t (id, n, body) VALUES (1, 1, {}), (2, 2, N'short')", body('a', 9000)))
        .await?;
    pair.project.catch_up().await?;
    let sql = "SELECT id, body, _unchanged, abs(epoch(now()) - epoch(_commit_time::timestamptz)) < 600 FROM '**/changes/*.csv' ORDER BY id";
    assert_eq!(
        tailrace_e2e::files::duckdb(output.path(), sql)?,
        [r#"1|∅|["body","twice"]|true"#, r#"2|short|["twice"]|true"#]
    );
    Ok(())
}

#[tokio::test]
async fn encrypted_columns_are_decrypted_in_the_load_and_by_both_methods() -> Result<()> {
    let (files, key) = (KeyFiles::new(&["ours", "other"])?, [7; 32]);
    let row = |id: i64, name: &str| -> Result<String> {
        let cells = [
            encrypt_cell(&key, None, &(id * 1000).to_le_bytes())?,
            encrypt_cell(&key, Some([id as u8; 16]), &utf16(name))?,
        ];
        Ok(format!(
            "INSERT INTO t VALUES ({id}, 0x{}, 0x{}), (-{id}, NULL, NULL)",
            hex::encode(&cells[0]),
            hex::encode(&cells[1])
        ))
    };
    let encrypted = |kind| {
        format!(
            "ENCRYPTED WITH (COLUMN_ENCRYPTION_KEY = k, ENCRYPTION_TYPE = {kind}, ALGORITHM = 'AEAD_AES_256_CBC_HMAC_SHA_256')"
        )
    };
    let schema = format!(
        "CREATE COLUMN ENCRYPTION KEY k WITH VALUES (COLUMN_MASTER_KEY = m, ALGORITHM = 'RSA_OAEP', ENCRYPTED_VALUE = 0x{});
        CREATE TABLE t (id int PRIMARY KEY, pay int {}, name nvarchar(20) {}); {}",
        hex::encode(files.wrap("ours", &key)?),
        encrypted("DETERMINISTIC"),
        encrypted("RANDOMIZED"),
        row(1, "Żofia")?,
    );
    for capture in both_methods() {
        let mut pair = Pair::on(SqlServer::simulated()?, &schema, capture).await?;
        pair.edit_source(json!({"alwaysEncrypted": {"keysSecretRef": {"name": SECRET, "key": "master"}}}));
        pair.project.secret["master"] = String::from_utf8(files.read("other.key")?)?.into();
        pair.expect("wrong-master-key", "column pay").await?;
        pair.project.secret["master"] = String::from_utf8(files.read("ours.key")?)?.into();
        pair.project.catch_up().await?;
        pair.source.execute(&row(2, "Émile")?).await?;
        pair.project.catch_up().await?;
        assert_eq!(
            pair.target.text("SELECT * FROM dbo.t ORDER BY id").await?,
            "-2|NULL|NULL\n-1|NULL|NULL\n1|1000|Żofia\n2|2000|Émile"
        );

        pair.edit_source(json!({"alwaysEncrypted": null}));
        pair.target.execute("DROP SCHEMA dbo CASCADE").await?;
        pair.project.edit_task(json!({"identity": "ciphertext"})).catch_up().await?;
        pair.source.execute(&row(3, "Ada")?).await?;
        pair.project.catch_up().await?;
        let theirs = pair
            .target
            .text("SELECT id, encode(pay, 'hex'), encode(name, 'hex') FROM dbo.t ORDER BY id")
            .await?;
        assert_eq!(theirs, pair.source.text("SELECT * FROM t ORDER BY id").await?);
    }
    Ok(())
}

/// SQL Server 2022 wrote these records. The simulator only hands them out.
#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_records_of_a_real_server_arrive_from_the_log_and_from_a_backup() -> Result<()> {
    let path = std::path::Path::new(&std::env::var("TAILRACE_CORPUS")?)
        .join("sqlserver/unlicensed-log-miner/cdc-and-plain-2022.json");
    let corpus: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let records = corpus["records"].as_array().into_iter().flatten();
    let records =
        records.map(|record| Ok((text(&record["lsn"]).parse()?, hex::decode(text(&record["log_record"]))?)));
    let records = records.collect::<Result<Vec<_>>>()?;
    let partitions = [("t_cdc", 1), ("t_heap_cdc", 2)]
        .map(|(name, index)| (name, corpus["tables"][index]["partition_id"].as_i64().unwrap_or(0)));
    let schema = "CREATE TABLE t_cdc (id int PRIMARY KEY, a int, b varchar(50), c nvarchar(100), d datetime2(3), e decimal(18,4), f varbinary(100));
        CREATE TABLE t_heap_cdc (id int, a int, b varchar(50))";
    for function in ["fn_dblog", "fn_dump_dblog"] {
        let (mut pair, output) =
            (Pair::on(SqlServer::simulated()?, schema, log(json!({}))).await?, OutputFolder::new("")?);
        let simulator = pair.source.simulator()?;
        simulator.replay(&partitions, Vec::new());
        pair.project.target = output.endpoint();
        pair.project.catch_up().await?;
        simulator.replay(&[], records.clone());
        if function == "fn_dump_dblog" {
            pair.source.back_up_log("real.trn").await?;
        }
        pair.project.catch_up().await?;
        ensure!(simulator.count_of(function) > 0);
        let changes = |table| {
            let sql = format!(
                "SELECT _operation, COLUMNS('^[^_]') FROM read_csv('**/*{table}/changes/*.csv', all_varchar = true)"
            );
            tailrace_e2e::files::duckdb(output.path(), &sql)
        };
        let rest = "2026-11-23 10:00:00.123|12.3456|deadbeef";
        let expected = [
            "INSERT|1|10|hello|wörld",
            "UPDATE|1|11|hello|wörld",
            "DELETE|1|12|hello there, longer|x",
            "INSERT|2|12|hello there, longer|x",
            "DELETE|2|12|hello there, longer|x",
        ];
        assert_eq!(changes("t_cdc")?, expected.map(|change| format!("{change}|{rest}")));
        assert_eq!(
            changes("t_heap_cdc")?,
            ["INSERT|1|10|hello", "BEFOREIMAGE|1|10|hello", "UPDATE|1|11|hello"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn history_gets_old_images_and_never_a_value_that_was_read_later() -> Result<()> {
    let schema =
        "CREATE TABLE t (id int PRIMARY KEY, n int, body nvarchar(max)); INSERT INTO t VALUES (1, 1, N'a')";
    for capture in both_methods() {
        let mut pair = Pair::on(SqlServer::start().await?, schema, capture.clone()).await?;
        pair.project.edit_task(json!({"storeChanges": {"enabled": true}})).catch_up().await?;
        pair.replicate("UPDATE t SET n = 2").await?;
        assert_eq!(pair.target.text("SELECT n, body FROM dbo.t__ct ORDER BY n").await?, "1|a\n2|a");
        if capture["transactionLog"].is_object() {
            pair.source.execute(&format!("UPDATE t SET body = {}", body('b', 9000))).await?;
            pair.expect("off-row-value", "would falsify storeChanges").await?;
        }
    }
    Ok(())
}
