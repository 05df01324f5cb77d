//! Under random rules, a table that followed its changes equals one that is loaded afterwards.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::*;

const TABLES: usize = 16;

fn random_rules(random: &mut StdRng, has_old_values: bool) -> Vec<Value> {
    let filters = [
        "$n % 3 = 0",
        "$id < 12",
        "$name LIKE 'A%' OR $price > 5",
        "$n > 2 AND $name IN ('a1', 'b2', 'a3')",
        "$name IS NULL",
    ];
    let mut choices = vec![
        rule(&[], "filter", json!(filters[random.random_range(..filters.len())])),
        added("total", "decimal", "round($price * $n, 2)"),
        added("label", "string", "coalesce($name, '-') || $n"),
        rule(&["*"], "renameColumn", json!({"case": "Upper", "addPrefix": "c "})),
        rule(&["n"], "replace", json!("$AR_M_SOURCE_COLUMN_DATA * 2")),
        rule(&["n"], "convert", json!({"type": "string"})),
        rule(&["price"], "drop", json!(true)),
        rule(&["note"], "mask", json!({"keepFirst": 1})),
        hashed("id"),
    ];
    choices.extend(has_old_values.then(|| rule(&[], "key", json!(["code"]))));
    choices.retain(|_| random.random_bool(0.5));
    choices.shuffle(random);
    choices
}

fn random_change(random: &mut StdRng, table: &str) -> String {
    let (id, n, cents) = (random.random_range(0..20), random.random_range(0..9), random.random_range(0..999));
    let name = ["NULL", "'a1'", "'b2'", "'a3'"][random.random_range(..4_usize)];
    match random.random_range(0..7) {
        0..=2 => format!(
            "INSERT INTO {table} VALUES ({id}, {n}, {name}, {cents} / 100.0, 'n{cents}') ON CONFLICT DO NOTHING;"
        ),
        3 => format!("UPDATE {table} SET n = {n}, name = {name} WHERE id % 5 = {id} % 5;"),
        4 => format!("UPDATE {table} SET price = {cents} / 100.0, code = DEFAULT WHERE id = {id};"),
        5 => format!(
            "UPDATE {table} SET id = {id} WHERE id = {n} AND NOT EXISTS (SELECT FROM {table} WHERE id = {id});"
        ),
        _ => format!("DELETE FROM {table} WHERE id = {id};"),
    }
}

#[tokio::test]
async fn load_and_changes_agree_under_random_rules() -> Result<()> {
    let modes = [
        json!({}),
        json!({"applyMode": "Transactional"}),
        json!({"applyMode": "Transactional", "transactional": {"strictOrder": true}}),
    ];
    for (seed, changes) in (0..).zip(modes) {
        let (mut random, mut schema, mut rules) = (StdRng::seed_from_u64(seed), String::new(), Vec::new());
        let tables: Vec<_> = (0..TABLES).map(|number| format!("public.t{number}")).collect();
        for (number, table) in tables.iter().enumerate() {
            let (key, identity) = [
                ("PRIMARY KEY", "DEFAULT"),
                ("PRIMARY KEY", "DEFAULT"),
                ("PRIMARY KEY", "FULL"),
                ("UNIQUE", "FULL"),
            ][number % 4];
            schema += &format!(
                "CREATE TABLE {table} (id int {key}, n int, name text, price numeric(6,2), note text, code serial); ALTER TABLE {table} REPLICA IDENTITY {identity};"
            );
            schema.extend((0..15).map(|_| random_change(&mut random, table)));
            for mut rule in random_rules(&mut random, identity == "FULL") {
                rule["match"]["tables"] = json!([table]);
                rules.push(rule);
            }
        }
        let mut pair = Pair::with_rules(&schema, json!(rules)).await?;
        pair.project.edit_task(json!({"changes": changes})).catch_up().await?;
        for _ in 0..3 {
            let changes =
                tables.iter().flat_map(|table| [table; 40]).map(|table| random_change(&mut random, table));
            pair.after(&[&changes.collect::<String>()], "SELECT").await?;
        }
        let loaded = pair.servers[0].create_database("loaded").await?;
        pair.project.target = loaded.endpoint(SECRET);
        pair.project.edit_task(json!({"changes": {"enabled": false}})).catch_up().await?;
        loaded.compare(&pair.target).await?;
        let filled = tables
            .iter()
            .map(|table| format!("(SELECT count(*) FROM {table})"))
            .collect::<Vec<_>>()
            .join(" + ");
        assert_eq!(loaded.text(&format!("SELECT {filled} > 100")).await?, "t");
    }
    Ok(())
}
