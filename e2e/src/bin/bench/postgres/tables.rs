//! A task with very many small tables.

use serde_json::json;

use super::{load::pipe, *};
use crate::report::Goal;

const STATUS_BYTES_MAX: usize = 64_000;

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    for (case, count, goal, megabytes) in
        [("tables-2k", 2000, Goal::Time(1.0), 256), ("tables-20k", 20_000, Goal::Memory, 1024)]
    {
        if !options.selects(case) {
            continue;
        }
        let (mut rig, mut result) = (
            Rig::start(Data::Script("")).await?,
            Comparison::new(case, "pg_dump into psql", goal).within(megabytes),
        );
        rig.source.execute(&format!(
            "DO $$ BEGIN FOR i IN 1..{count} LOOP
                EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, n bigint, name text, at timestamptz);
                    INSERT INTO t%1$s SELECT i, i * %1$s, md5(i::text), now() FROM generate_series(1, 100) i', i);
                COMMIT;
            END LOOP; END $$"
        )).await?;
        rig.source.execute("VACUUM (FREEZE, ANALYZE)").await?;
        let is_done = format!(
            "SELECT count(*) = {count} FROM pg_constraint WHERE contype = 'p' AND connamespace = 'public'::regnamespace"
        );
        rig.poll_interval = Duration::from_millis(count as u64 / 10);
        for _ in 0..options.runs {
            rig.fresh_target("template0").await?;
            let dump = async || pipe(rig.source.program("pg_dump"), rig.target.program("psql"));
            let (theirs, ()) = rig.time(dump, &is_done).await?;
            rig.verify().await?;
            rig.fresh_target("template0").await?;
            result.record(theirs, rig.time_worker(&is_done).await?);
            follow(&rig, count).await?;
            rig.project.command(&["release"]).await?.expect_code(0)?;
        }
        results.push(result);
    }
    Ok(results)
}

/// Changes arrive too, and the status stays small.
async fn follow(rig: &Rig, count: usize) -> Result<()> {
    rig.source.execute(&format!("DO $$ BEGIN FOR i IN 1..{count} BY 10 LOOP EXECUTE format('UPDATE t%s SET n = 0 WHERE id = 1', i); COMMIT; END LOOP; END $$")).await?;
    let status =
        rig.project.command(&["run", "--until-caught-up", "-o", "json"]).await?.expect_code(0)?.stdout;
    ensure!(status.len() < STATUS_BYTES_MAX, "the status has {} bytes", status.len());
    ensure!(
        serde_json::from_str::<serde_json::Value>(&status)?["tables"]["replicating"] == json!(count),
        "{status}"
    );
    rig.verify().await
}
