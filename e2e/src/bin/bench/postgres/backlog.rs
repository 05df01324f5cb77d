//! Changes that piled up while nothing was reading. Every run starts from a copy of the same slot
//! and of the same loaded target.

use serde_json::json;

use super::*;
use crate::report::Goal;

pub(super) const IS_DONE: &str = "SELECT EXISTS (SELECT FROM done)";

struct Backlog {
    data: Data,
    /// The statement that makes the changes, or `None` for pgbench.
    workload: Option<&'static str>,
    /// Names, with the apply mode of each.
    cases: &'static [(&'static str, &'static str, Goal)],
}

const BACKLOGS: [Backlog; 3] = [
    Backlog {
        data: Data::Pgbench,
        workload: None,
        cases: &[
            ("tpcb", "BatchOptimized", Goal::Speed(2.0)),
            ("tpcb-transactional", "Transactional", Goal::Speed(1.0)),
            ("tpcb-strict", "Transactional", Goal::Speed(0.65)),
        ],
    },
    Backlog {
        data: Data::Wide,
        workload: Some("CALL bulk()"),
        cases: &[("bulk", "BatchOptimized", Goal::Speed(1.5))],
    },
    Backlog {
        data: Data::Script("CREATE TABLE huge (id int PRIMARY KEY, n int)"),
        workload: Some("INSERT INTO huge SELECT i, i FROM generate_series(1, 20000000) i"),
        cases: &[("huge-transaction", "BatchOptimized", Goal::Memory)],
    },
];

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    for backlog in &BACKLOGS {
        let cases: Vec<_> = backlog.cases.iter().filter(|(name, ..)| options.selects(name)).collect();
        if cases.is_empty() {
            continue;
        }
        let mut rig = Rig::start(backlog.data).await?;
        let slot = pile_up(&rig, backlog.workload).await?;
        let mut measured: Vec<_> =
            cases.iter().map(|(name, _, goal)| Comparison::new(name, "subscription", *goal)).collect();
        for _ in 0..options.runs {
            rewind(&rig, "peer", "loaded").await?;
            let subscribe = async || rig.subscribe(&slot, ", create_slot = false").await;
            let (theirs, ()) = rig.time(subscribe, IS_DONE).await?;
            rig.unsubscribe().await?;
            for ((name, mode, _), result) in cases.iter().zip(&mut measured) {
                rewind(&rig, &slot, "loaded").await?;
                rig.project.edit_task(json!({"changes": {"applyMode": mode, "transactional": {"strictOrder": name.ends_with("strict")}}}));
                result.record(theirs, rig.time_worker(IS_DONE).await?);
            }
        }
        results.extend(measured);
    }
    Ok(results)
}

/// Loads the target, keeps it and the slot as they then are, and runs the workload. Returns the
/// name of the task's slot and publication.
pub(super) async fn pile_up(rig: &Rig, workload: Option<&str>) -> Result<String> {
    let mark =
        "CREATE TABLE done (id int PRIMARY KEY); ALTER TABLE IF EXISTS pgbench_history REPLICA IDENTITY FULL";
    rig.source.execute(mark).await?;
    rig.project.catch_up().await?;
    let slot = rig.source.text("SELECT pubname FROM pg_publication_tables WHERE tablename = 'done'").await?;
    rig.source.execute(&format!("SELECT pg_copy_logical_replication_slot('{slot}', 'kept')")).await?;
    rig.target.execute_each(&["VACUUM (FREEZE, ANALYZE)", "CREATE EXTENSION pg_prewarm"]).await?;
    rig.control.execute("CREATE DATABASE loaded TEMPLATE target STRATEGY FILE_COPY").await?;
    match workload {
        Some(statement) => rig.source.execute(statement).await?,
        None => {
            let mut pgbench = rig.source.program("pgbench");
            pgbench.args("-n -M prepared -c 4 -j 2 -t 25000 --random-seed=1".split(' '));
            succeed(pgbench.env("PGOPTIONS", "-c synchronous_commit=off"))?;
        }
    }
    rig.source.execute_each(&["INSERT INTO done VALUES (1)", "CHECKPOINT"]).await?;
    Ok(slot)
}

pub(super) async fn rewind(rig: &Rig, slot: &str, template: &str) -> Result<()> {
    rig.fresh_target(template).await?;
    let warm = "SELECT sum(pg_prewarm(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')";
    rig.target.execute(warm).await?;
    rig.source.until("SELECT NOT bool_or(active) FROM pg_replication_slots").await?;
    let drop = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{slot}'"
    );
    rig.source
        .execute_each(&[&drop, &format!("SELECT pg_copy_logical_replication_slot('kept', '{slot}')")])
        .await
}
