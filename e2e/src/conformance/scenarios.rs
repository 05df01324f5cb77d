//! The suite's scenarios. Each drives the real binary, and ends by comparing every value.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_engine::FAIL_POINTS;

use super::{
    Change, SourceFixture, TargetFixture,
    model::{Model, plain_row, plain_table},
    values::{self, VARIANTS},
};
use crate::{
    eventually,
    project::{KILLED, Project},
};

/// Every type arrives the same by load, insert and update, in both apply modes, with a key or without.
pub async fn all_types_round_trip(source: &mut dyn SourceFixture, target: &dyn TargetFixture) -> Result<()> {
    let lacking: Vec<_> =
        [source.lacking_values(), target.lacking_values()].concat().into_iter().map(String::from).collect();
    let row = |id, variant| {
        values::row(id, variant).into_iter().map(|cell| cell.filter(|text| !lacking.contains(text))).collect()
    };
    let (mut model, ids) = (Model::new(source, target), || 0..=VARIANTS);
    for (name, has_key) in [("typed", true), ("typed_without_key", false)] {
        model.create(values::table(name, has_key), ids().map(|id| row(id, id)).collect()).await?;
    }
    let mut project = model.project()?;
    project.catch_up().await?;
    model.compare().await?;
    for (round, mode) in ["BatchOptimized", "Transactional"].into_iter().enumerate() {
        let changes = ids().flat_map(|id| {
            let insert = Change::Insert(row(100 * (round + 1) + id, id));
            let update = Change::Update { old: row(id, id + round), new: row(id, id + round + 1) };
            [insert, update].into_iter().chain((round > 0).then(|| Change::Delete(row(100 + id, id))))
        });
        model.change(changes.flat_map(|change| [(0, change.clone()), (1, change)]).collect()).await?;
        project.edit_task(json!({"changes": {"applyMode": mode}})).catch_up().await?;
        model.compare().await?;
    }
    Ok(())
}

/// One task is killed at each fail point in turn, with changes between the kills.
pub async fn a_kill_at_each_fail_point_recovers(
    source: &mut dyn SourceFixture,
    target: &dyn TargetFixture,
) -> Result<()> {
    let (rows, unreachable) = (
        source.rows_for_parts(),
        [source.unreachable_fail_points(), target.unreachable_fail_points()].concat(),
    );
    let task = source.task();
    let points: Vec<_> = FAIL_POINTS.into_iter().filter(|point| !unreachable.contains(point)).collect();
    let mut model = Model::new(source, target);
    model.create(plain_table("large", true), (0..rows).map(|id| plain_row(id, 0, 1000)).collect()).await?;
    let mut project = model.project()?;
    project.edit_task(task);
    for point in points {
        model.churn(30).await?;
        match point {
            "change-cached" => {
                crash_with_cached_changes(&project, &mut model, "snapshot-taken", point).await?
            }
            "cache-applied" => {
                // The first load is over by now, so this is also a kill in a reload.
                project.catch_up().await?;
                project.edit_task(json!({"reloads": [{"id": "again", "tables": ["*"]}]}));
                crash_with_cached_changes(&project, &mut model, "load-finished", point).await?;
            }
            "piece-applied" => {
                let inserts = (0..12_000).map(|id| (0, Change::Insert(plain_row((1 << 40) + id, 0, 1000))));
                model.change(inserts.collect()).await?;
                project.crash_at(point).await?;
            }
            _ => project.crash_at(point).await?,
        }
    }
    project.catch_up().await?;
    model.compare().await
}

/// Holds the load at `held_at` until a change has been cached, and lets the worker die at `point`.
async fn crash_with_cached_changes(
    project: &Project,
    model: &mut Model<'_>,
    held_at: &str,
    point: &str,
) -> Result<()> {
    let (load, cached) = (project.gate(held_at), project.gate("change-cached"));
    let worker = if point == "change-cached" {
        let mut worker = project.spawn(&["run"], &[load.action(), format!("{point}=return")])?;
        eventually("a cached change", async || {
            model.churn(3).await?;
            ensure!(worker.has_ended()?, "the worker is still running");
            Ok(())
        })
        .await?;
        worker
    } else {
        let worker = project.spawn(&["run"], &[load.action(), cached.action(), format!("{point}=return")])?;
        load.reached().await?;
        model.churn(30).await?;
        cached.reached().await?;
        cached.open()?;
        load.open()?;
        worker
    };
    worker.wait().await?.expect_code(KILLED).map(drop)
}

/// Tables with a key and without are changed during their load, while workers are killed.
pub async fn source_equals_target_under_writes_and_kills(
    source: &mut dyn SourceFixture,
    target: &dyn TargetFixture,
) -> Result<()> {
    let mut model = Model::new(source, target);
    for (name, has_key) in [("keyed", true), ("keyless", false)] {
        let id = |id| if has_key { id } else { id / 2 };
        model
            .create(plain_table(name, has_key), (0..200).map(|index| plain_row(id(index), 0, 0)).collect())
            .await?;
    }
    let mut project = model.project()?;
    // So small that cached changes go to disk.
    project.edit_task(json!({"changes": {"spill": {"memory": "1Ki"}}}));
    let snapshot = project.gate("snapshot-taken");
    let mut worker = project.spawn(&["run"], &[snapshot.action()])?;
    snapshot.reached().await?;
    for _ in 0..10 {
        model.churn(20).await?;
    }
    snapshot.open()?;
    eventually("the hand-over", async || model.compare().await).await?;
    for mode in ["Transactional", "BatchOptimized", "Transactional", "BatchOptimized"] {
        for _ in 0..15 {
            model.churn(10).await?;
        }
        worker.kill().await?;
        worker = project.edit_task(json!({"changes": {"applyMode": mode}})).start()?;
        worker.logged("capturing changes").await?;
    }
    eventually("the last changes", async || model.compare().await).await?;
    worker.stop().await?;
    project.catch_up().await?;
    model.compare().await
}

/// A worker that was held up just before its commit comes back after another has done its work.
pub async fn a_replaced_worker_writes_nothing(
    source: &mut dyn SourceFixture,
    target: &dyn TargetFixture,
) -> Result<()> {
    let mut model = Model::new(source, target);
    // Without a key, nothing but the fence stops a row from being doubled.
    model.create(plain_table("keyless", false), vec![plain_row(1, 0, 0)]).await?;
    let project = model.project()?;
    project.catch_up().await?;
    model.change(vec![(0, Change::Insert(plain_row(2, 0, 0)))]).await?;
    let commit = project.gate("batch-before-commit");
    let stale = project.spawn(&["run"], &[commit.action()])?;
    commit.reached().await?;
    project.catch_up().await?;
    commit.open()?;
    let outcome = stale.wait().await?.expect_code(1)?;
    ensure!(outcome.stderr.contains("fenced: "), "{}", outcome.stderr);
    model.compare().await
}
