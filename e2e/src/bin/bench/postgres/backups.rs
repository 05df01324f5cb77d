//! SQL Server's backups, from the test writer. No open tool decodes them, so the peer of the log
//! cases only reads the same files.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tailrace_e2e::{
    backups::{
        Database as SqlServer, TableSpec,
        row::{Stored, bytes, int, nvarchar},
    },
    project::binary,
};

use super::{
    load::{HAS_KEY, copy_pipe},
    *,
};
use crate::report::Goal;

const COLUMNS: &str = "id:int customer:bigint amount:decimal placed:datetime name:nvarchar note:varchar";
const TRANSACTIONS_PER_FILE: i32 = 50_000;
const LEAST: (f64, f64) = (500_000.0, 200.0);

/// What the transactions leave, in PostgreSQL.
fn expected(transactions: i32) -> String {
    format!(
        "CREATE SCHEMA dbo; CREATE TABLE dbo.orders AS SELECT id, id * 7::bigint AS customer,
            ((id + (id % 3 = 0)::int) / 100.0)::numeric(18, 2) AS amount,
            timestamp '2023-03-17' + id % 86400 * interval '1 s' AS placed,
            ('Kundin Müller ' || id)::varchar(200) AS name, repeat(md5, 2)::varchar(200) AS note
        FROM generate_series(0, 3 * {transactions} - 1) id, lpad(to_hex(id), 32, '0') md5 WHERE id % 3 < 2"
    )
}

fn order(id: i32, cents: i32) -> [Stored; 6] {
    let placed = (45_000 << 32) | (id as u64 % 86_400 * 300);
    [
        int(id),
        bytes((i64::from(id) * 7).to_le_bytes()),
        bytes([&[1], &i64::from(cents).to_le_bytes()[..]].concat()),
        bytes(placed.to_le_bytes()),
        nvarchar(&format!("Kundin Müller {id}")),
        bytes(format!("{id:032x}").repeat(2)),
    ]
}

/// Writes `log/` with an empty full backup and the log backups, and `full/` with the outcome.
/// Each transaction has three inserts, an update and a delete, and ends its block.
fn write(folder: &Path, transactions: i32) -> Result<Goal> {
    ["log", "full"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    let (mut database, spec, mut size) =
        (SqlServer::new("bench"), TableSpec::new("orders", COLUMNS).keyed().with_cdc(), 0);
    let table = database.transact(|database, transaction| database.create_table(transaction, spec));
    fs::write(folder.join("log/full.bak"), database.full_backup())?;
    for first in (0..transactions).map(|number| 3 * number) {
        database.transact(|database, transaction| {
            let [a, _, c] = [0, 1, 2]
                .map(|index| database.insert(transaction, &table, &order(first + index, first + index)));
            database.update(transaction, &table, a, &order(first, first + 1));
            database.delete(transaction, c);
        });
        if (first / 3 + 1) % TRANSACTIONS_PER_FILE == 0 {
            let file = database.log_backup();
            size += file.len() as u64;
            fs::write(folder.join(format!("log/{first}.trn")), file)?;
        }
    }
    fs::write(folder.join("full/full.bak"), database.full_backup())?;
    Ok(Goal::Rate { least: LEAST, changes: 5 * transactions as u64, bytes: size })
}

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    for (cases, transactions) in [
        (["log-dump", "log-task", "backup-load"], 200_000),
        (["log-large-dump", "log-large-task", "backup-large-load"], 1_000_000),
    ] {
        if !cases.iter().any(|case| options.selects(case)) {
            continue;
        }
        let mut rig = Rig::start(Data::Script("")).await?;
        rig.source.execute(&expected(transactions)).await?;
        let goal = write(rig.project.path(), transactions)?;
        let peers = [("cksum", goal), ("cksum", goal), ("binary COPY pipe", Goal::Memory)];
        for (index, (case, (peer, goal))) in
            cases.into_iter().zip(peers).enumerate().filter(|(_, (case, _))| options.selects(case))
        {
            let mut comparison = Comparison::new(case, peer, goal);
            for _ in 0..options.runs {
                match index {
                    0 => comparison.record(read_files(&rig)?, dump(&rig, transactions).await?),
                    1 => comparison.record(read_files(&rig)?, replicate(&mut rig, transactions).await?),
                    _ => comparison.record(copy_pipe(&rig, "dbo.orders", "id").await?, load(&mut rig).await?),
                }
            }
            results.push(comparison);
        }
    }
    Ok(results)
}

fn read_files(rig: &Rig) -> Result<Duration> {
    let began = Instant::now();
    succeed(Command::new("sh").args(["-c", "cksum log/*"]).current_dir(rig.project.path()))
        .map(|()| began.elapsed())
}

/// On one core, into a file.
async fn dump(rig: &Rig, transactions: i32) -> Result<(Duration, u64)> {
    let mut command = tokio::process::Command::new("taskset");
    command
        .args(["-c", "0"])
        .arg(binary()?)
        .args(["sqlserver-log", "dump", "log"])
        .current_dir(rig.project.path());
    let (began, mut process, mut peak) = (Instant::now(), Process::spawn(command)?, 0);
    while !process.has_ended()? {
        peak = peak_memory_bytes(process.id()?).unwrap_or(peak);
        tokio::time::sleep(rig.poll_interval).await;
    }
    let (time, lines) = (began.elapsed(), process.wait().await?.expect_code(0)?.stdout);
    ensure!(lines.lines().count() == 5 * transactions as usize, "the dump lacks changes");
    for (number, line) in (0..).zip(lines.lines().skip(3).step_by(5)).step_by(97) {
        let (after, cents) = (serde_json::from_str::<Value>(line)?["after"].take(), 3 * number + 1);
        ensure!(
            after["id"] == 3 * number && after["amount"] == format!("{}.{:02}", cents / 100, cents % 100),
            "{line}"
        );
    }
    Ok((time, peak))
}

/// The time is the worker's CPU, from the files to the statements. The target's is not the decoder's to spend.
async fn replicate(rig: &mut Rig, transactions: i32) -> Result<(Duration, u64)> {
    rig.fresh_target("template0").await?;
    rig.project.source = json!({"sqlServerBackups": {"location": {"path": "log"}}});
    let (began, worker, last) = (Instant::now(), rig.project.start()?, 3 * transactions - 2);
    rig.target.until(&format!("SELECT count(*) = 1 FROM dbo.orders WHERE id = {last}")).await?;
    eprintln!("applied in {:.2?}", began.elapsed());
    Ok((tailrace_e2e::cpu_time(worker.id()?)?, rig.finish(worker).await?))
}

async fn load(rig: &mut Rig) -> Result<(Duration, u64)> {
    rig.fresh_target("template0").await?;
    rig.project.source = json!({"sqlServerBackups": {"location": {"path": "full"}}});
    rig.time_worker(HAS_KEY).await
}
