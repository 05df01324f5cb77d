//! `tailrace demo` and `tailrace infer`.

use std::path::Path;

use tailrace_e2e::project::{Outcome, Process, binary};

use super::*;

async fn tailrace(folder: &Path, arguments: &[&str]) -> Result<Outcome> {
    let mut command = tokio::process::Command::new(binary()?);
    command.current_dir(folder).args(arguments);
    Process::spawn(command)?.wait().await
}

#[tokio::test]
async fn the_demo_runs_again_with_the_users_additions() -> Result<()> {
    let home = DropFolder::new()?;
    home.write("tailrace-demo/notes.txt", "mine")?;
    let first = tailrace(home.path(), &["demo"]).await?.expect_code(0)?;
    assert!(
        first.stdout.contains("1   Kettle        29.90") && !first.stdout.contains("Teapot"),
        "{}",
        first.stdout
    );
    home.write("tailrace-demo/drop/changes/0003.csv", "INSERT,products,5,Tray,12\n")?;
    let second: Value =
        serde_json::from_str(&tailrace(home.path(), &["demo", "-o", "json"]).await?.expect_code(0)?.stdout)?;
    let products = json!([
        ["1", "Kettle", "29.90"],
        ["2", "Mug, blue", "7.50"],
        ["4", "Tea strainer", "4.25"],
        ["5", "Tray", "12.00"]
    ]);
    assert_eq!(second["tables"]["products"]["rows"], products);
    assert_eq!(std::fs::read_to_string(home.path().join("tailrace-demo/notes.txt"))?, "mine");
    Ok(())
}

#[tokio::test]
async fn the_demo_overwrites_nothing() -> Result<()> {
    for name in ["tailrace.yaml", "drop/orders.csv", "replica.db"] {
        let home = DropFolder::new()?;
        home.write(name, "mine")?;
        assert!(tailrace(home.path(), &["demo", "."]).await?.expect_code(2)?.stderr.contains(name));
        assert_eq!(std::fs::read_to_string(home.path().join(name))?, "mine");
        assert_eq!(home.path().read_dir()?.count(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn an_inferred_definition_loads_its_files() -> Result<()> {
    let mut scene = Scene::new(json!({}))?;
    scene.drop.write(
        "pets_1.csv",
        "Pets;;;;;\nid;zip;no;seen;kg;when: where\n1;01234;yes;03/04/2026;1,5;2026-01-01T00:00Z\n",
    )?;
    scene.drop.write("pets_2.csv", "id;zip;no;seen;kg;when: where\n2;99999;no;;2;\n")?;
    let printed =
        tailrace(scene.drop.path(), &["infer", "pets_1.csv", "pets_2.csv"]).await?.expect_code(0)?.stdout;
    assert!(printed.contains("# pets.seen: set file.values.dateOrder"), "{printed}");
    let inferred: Value = serde_yaml::from_str(&printed)?;
    let types: Vec<_> =
        inferred["tables"][0]["columns"].as_array().unwrap().iter().map(|column| &column["type"]).collect();
    assert_eq!(types, ["int64", "string", "bool", "date", "decimal", "timestamptz"]);
    assert_eq!(inferred["tables"][0]["key"], json!(["id"]));
    let rows = scene.set(inferred).set(json!({"values": {"dateOrder": "DayFirst"}})).run().await?;
    assert_eq!(rows, ["1|01234|1|2026-04-03|1.5|2026-01-01 00:00:00Z", "2|99999|0|∅|2|∅"]);
    Ok(())
}

#[tokio::test]
async fn types_are_inferred_from_json_lines_and_taken_from_parquet() -> Result<()> {
    let folder = DropFolder::new()?;
    folder.write("a.jsonl", "{\"n\":1,\"s\":\"1\"}\n{\"n\":1.5,\"o\":{}}\n")?;
    tailrace_e2e::files::duckdb(folder.path(), "COPY (SELECT 1::UTINYINT n, '1' s) TO 'a.parquet'")?;
    for (name, expected) in [("a.jsonl", "n:decimal s:string o:json"), ("a.parquet", "n:uint8 s:string")] {
        let printed = tailrace(folder.path(), &["infer", name, "-o", "json"]).await?.expect_code(0)?.stdout;
        assert_eq!(serde_json::from_str::<Value>(&printed)?["tables"][0]["columns"], columns(expected));
    }
    assert!(
        tailrace(folder.path(), &["infer", "missing.csv"])
            .await?
            .expect_code(1)?
            .stderr
            .contains("missing.csv")
    );
    Ok(())
}
