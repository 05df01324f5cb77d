//! What rules cost: the wide table's load and the bulk backlog, beside the same task without rules.

use serde_json::{Value, json};

use super::{
    backlog::{IS_DONE, pile_up, rewind},
    load::HAS_KEY,
    *,
};
use crate::report::Goal;

struct Variant {
    rules: Value,
    /// The same rows, as the source and as the target give them.
    queries: [&'static str; 2],
}

fn variants() -> [Variant; 3] {
    let wide = json!({"tables": ["public.wide"]});
    let of = |column| json!({"tables": ["public.wide"], "columns": [column]});
    let added = |name, kind, expression| json!({"match": wide, "addColumn": {"name": name, "type": kind, "expression": expression}});
    [
        Variant { rules: json!([]), queries: ["SELECT * FROM wide"; 2] },
        Variant {
            rules: json!([{"match": of("*"), "renameColumn": {"addPrefix": "c_"}}, {"match": of("qty"), "drop": true}]),
            queries: [
                "SELECT id, customer_id, amount, score, active, created_at, due, ref, name, note, attrs FROM wide",
                "SELECT * FROM wide",
            ],
        },
        Variant {
            rules: json!([
                {"match": wide, "filter": "$customer_id % 100 <> 0"},
                added("twice", "int64", "$qty * 2"),
                added("label", "string", "upper($name) || '/' || $qty"),
            ]),
            queries: [
                "SELECT *, qty * 2::bigint, upper(name) || '/' || qty FROM wide WHERE customer_id % 100 <> 0",
                "SELECT * FROM wide",
            ],
        },
    ]
}

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    for cases in
        [["rules-load-renames", "rules-load-computed"], ["rules-bulk-renames", "rules-bulk-computed"]]
    {
        if !cases.iter().any(|case| options.selects(case)) {
            continue;
        }
        let mut rigs = Vec::new();
        for variant in variants() {
            let mut rig = Rig::start(Data::Wide).await?;
            rig.project.edit_task(json!({"rules": variant.rules}));
            let slot = if cases[0].contains("bulk") {
                Some(pile_up(&rig, Some("CALL bulk()")).await?)
            } else {
                None
            };
            rigs.push((rig, slot, variant));
        }
        let goals = cases.into_iter().zip([1.03, 1.25]);
        let mut measured: Vec<_> = goals
            .map(|(case, most)| Comparison::new(case, "Tailrace without rules", Goal::Time(most)))
            .collect();
        for _ in 0..options.runs {
            let (plain, _) = time(&rigs[0]).await?;
            for (rig, result) in rigs[1..].iter().zip(&mut measured) {
                result.record(plain, time(rig).await?);
            }
        }
        results.extend(measured);
    }
    Ok(results)
}

/// With a slot it times the backlog, and otherwise the load.
async fn time((rig, slot, variant): &(Rig, Option<String>, Variant)) -> Result<(Duration, u64)> {
    match slot {
        Some(slot) => rewind(rig, slot, "loaded").await?,
        None => rig.fresh_target("template0").await?,
    }
    let (time, worker) =
        rig.time(async || rig.project.start(), if slot.is_some() { IS_DONE } else { HAS_KEY }).await?;
    let peak = peak_memory_bytes(worker.id()?)?;
    worker.stop().await?;
    let [ours, theirs] = variant
        .queries
        .map(|rows| format!("SELECT count(*), sum(hash_record_extended(t, 0)) FROM ({rows}) t"));
    let (ours, theirs) = tokio::try_join!(rig.source.text(&ours), rig.target.text(&theirs))?;
    ensure!(ours == theirs, "the rows differ under {}", variant.rules);
    if slot.is_none() {
        rig.project.command(&["release"]).await?.expect_code(0)?;
    }
    Ok((time, peak))
}
