//! Change files, reference files and the ledger.

use std::{fs, time::SystemTime};

use super::*;

fn backdate(scene: &Scene, name: &str, seconds: u64) -> Result<()> {
    let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
    Ok(fs::File::open(scene.drop.path().join(name))?.set_modified(time)?)
}

/// Adds the table `toys`, and a header column that names the table.
fn with_toys(mut scene: Scene) -> Scene {
    let pets = scene.project.source["file"]["tables"][0].clone();
    scene.set(json!({"tables": [pets, table("toys", "id:int64 kind:string", None)], "changes": {"headerColumns": {"table": 2}}}));
    scene
}

#[tokio::test]
async fn header_columns_stand_in_any_order_and_one_file_mixes_tables() -> Result<()> {
    let mut scene = with_toys(Scene::pets("1,dog\n2,cat\n")?);
    scene.set(json!({"changes": {"headerColumns": {"user": 1, "table": 2, "operation": 3, "timestamp": 4}, "dataStartsAt": 6}}));
    let records = "app,pets,delete,2026-01-02 03:04:05,x,1,dog\napp,TOYS,,,x,7,ball\n,pets,u,,,2,lynx\n,pets,Insert,,,3,bird,,\n";
    // Present before the load, old, and with a long name.
    let name = format!("changes/{}.csv", "long".repeat(40));
    scene.drop.write(&name, records)?;
    backdate(&scene, &name, 1)?;
    assert_eq!(scene.run().await?, ["2|lynx", "3|bird"]);
    assert_eq!(scene.copy.lines("SELECT * FROM toys")?, ["7|ball"]);
    scene.drop.write("changes/next.csv", "app,birds,I,,x,1,owl\n")?;
    scene.fault("bad-record", &["changes/next.csv, line 1, column 2", "not declared"]).await.map(drop)
}

#[tokio::test]
async fn a_half_written_record_waits_visibly_and_is_applied_once() -> Result<()> {
    let scene = Scene::pets("")?;
    scene.drop.write("changes/1.csv", b"I,1,dog\nI,2,\"ca")?;
    scene.drop.write("changes/2.csv", "U,2,later\n")?;
    let worker = scene.project.start()?;
    worker.logged("unfinished-record: file changes/1.csv, line 2").await?;
    scene.copy.until(PETS, &["1|dog"]).await?;
    // It now ends within a character.
    scene.drop.append("changes/1.csv", b"t\"\nI,3,b\xC3")?;
    scene.copy.until(PETS, &["1|dog", "2|cat"]).await?;
    worker.kill().await?;
    let _worker = scene.project.start()?;
    scene.drop.append("changes/1.csv", b"\xA4r\n")?;
    scene.copy.until(PETS, &["1|dog", "2|later", "3|bär"]).await
}

#[tokio::test]
async fn a_last_record_needs_no_delimiter_in_a_file_known_to_be_whole() -> Result<()> {
    let mut scene = Scene::pets("1,dog")?;
    scene.drop.write("changes/1.csv", "I,2,cat")?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);
    let worker = scene.project.start()?;
    scene.drop.write("changes/2.csv.gz", formats::gzip("I,3,owl")?)?;
    scene.copy.until(PETS, &["1|dog", "2|cat", "3|owl"]).await?;
    worker.stop().await?;
    let _worker = scene.set(json!({"changes": {"filesAppearWhole": true}})).project.start()?;
    scene.drop.write("changes/3.csv", "D,1")?;
    scene.copy.until(PETS, &["2|cat", "3|owl"]).await
}

#[tokio::test]
async fn a_late_file_is_applied_or_reported_but_never_ignored() -> Result<()> {
    let mut scene = with_toys(Scene::pets("1,dog\n")?);
    scene.drop.write("changes/b9.csv", "U,pets,1,ninth\n")?;
    scene.drop.write("changes/b10.csv", "U,pets,1,tenth\n")?;
    assert_eq!(scene.run().await?, ["1|tenth"]);
    scene.drop.write("changes/a1.csv", "I,toys,1,ball\n")?;
    scene.drop.write("changes/a2.csv", "I,toys,2,rope\nU,pets,1,late\n")?;
    backdate(&scene, "changes/a2.csv", 1)?;
    scene.fault("file-out-of-order", &["changes/a2.csv", "changes/b10.csv", "onLateFile"]).await?;
    assert_eq!(scene.copy.lines("SELECT * FROM toys, pets")?, ["1|ball|1|tenth"]);
    assert_eq!(scene.set(json!({"changes": {"onLateFile": "Apply"}})).run().await?, ["1|late"]);
    Ok(())
}

#[tokio::test]
async fn by_modification_time_a_mended_file_keeps_its_turn() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n")?;
    scene.set(json!({"changes": {"order": "ModificationTime"}}));
    for (name, content, time) in [("changes/z", "I,two,cat\n", 10), ("changes/a", "U,2,lynx\n", 20)] {
        scene.drop.write(name, content)?;
        backdate(&scene, name, time)?;
    }
    scene.fault("bad-record", &["changes/z, line 1"]).await?;
    scene.drop.write("changes/z", "I,2,cat\n")?;
    assert_eq!(scene.run().await?, ["1|dog", "2|lynx"]);
    Ok(())
}

#[tokio::test]
async fn the_task_goes_on_once_a_bad_record_is_mended_and_doubles_nothing() -> Result<()> {
    let mut scene = Scene::pets("")?;
    scene.project.source["file"]["tables"][0]["key"] = json!([]);
    scene.set(json!({})).drop.write("changes/1.csv", "I,1,\"two\nlines\"\nI,private,cat\nI,3,owl\n")?;
    let worker = scene.project.start()?;
    worker.logged("file changes/1.csv, line 3, column id: the value is not a number").await?;
    assert!(!worker.log().contains("private"));
    scene.copy.until(PETS, &["1|two\nlines"]).await?;
    // An editor changes the bytes of what was applied, but not its values.
    scene.drop.write(
        "changes/1.csv",
        "\u{feff}op,id,name\r\n\"I\",1,\"two\nlines\"\r\n\r\nI,2,cat\r\nI,3,owl\r\n",
    )?;
    scene.copy.until(PETS, &["1|two\nlines", "2|cat", "3|owl"]).await
}

#[tokio::test]
async fn a_record_that_the_target_refuses_is_found_among_many() -> Result<()> {
    let scene = Scene::pets("")?;
    let inserts = |ids: std::ops::Range<u32>| ids.map(|id| format!("I,{id},x\n")).collect::<String>();
    scene.drop.write("changes/1.csv", inserts(0..2500) + "U,9999,x\n" + &inserts(2500..3000))?;
    let worker = scene.project.start()?;
    scene.copy.until("SELECT count(*) FROM pets", &["2500"]).await?;
    worker.logged("wrong-row-count").await?;
    worker.logged("(at changes/1.csv:2501)").await?;
    scene.drop.write("changes/1.csv", inserts(0..3000))?;
    scene.copy.until("SELECT count(*) FROM pets", &["3000"]).await
}

#[tokio::test]
async fn an_applied_file_may_grow_or_go_but_not_change_or_be_renamed() -> Result<()> {
    let scene = Scene::pets("")?;
    let path = |name: &str| scene.drop.path().join("changes").join(name);
    scene.drop.write("changes/1.csv", "I,1,dog\n")?;
    scene.run().await?;
    scene.drop.write("changes/1.csv", "I,1,fox\nI,2,cat\n")?;
    scene.fault("file-changed", &["changes/1.csv"]).await?;
    scene.drop.write("changes/1.csv", "I,1,dog\nI,2,cat\n")?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);
    fs::rename(path("1.csv"), path("1.done"))?;
    scene.fault("file-renamed", &["changes/1.done"]).await?;
    fs::remove_file(path("1.done"))?;
    for name in ["changes/1.csv.gz", "changes/1.csv.GZIP"] {
        scene.drop.write(name, super::formats::gzip("I,1,dog\nI,2,cat\n")?)?;
        scene.fault("file-renamed", &[name]).await?;
        fs::remove_file(scene.drop.path().join(name))?;
    }
    scene.drop.write("changes/2.csv", "D,1\nbad\n")?;
    scene.fault("bad-record", &["line 2"]).await?;
    fs::remove_file(path("2.csv"))?;
    scene.fault("file-gone", &["changes/2.csv"]).await?;
    assert_eq!(scene.copy.lines(PETS)?, ["2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_table_that_is_added_later_gets_its_earlier_changes() -> Result<()> {
    let mut scene = with_toys(Scene::pets("")?);
    let records = |table| (0..1500).map(|id| format!("I,{table},{id},x\n")).collect::<String>();
    scene.drop.write("changes/1.csv", records("pets"))?;
    scene.drop.write("changes/2.csv", records("toys") + "D,pets,0\n")?;
    scene.project.edit_task(json!({"tables": {"include": ["pets"]}})).catch_up().await?;
    fs::remove_file(scene.drop.path().join("changes/1.csv"))?;
    scene.drop.write("changes/3.csv", "D,toys,1\nD,pets,1\n")?;
    scene.project.edit_task(json!({"tables": {"include": ["*"]}})).crash_at("batch-after-commit").await?;
    scene.project.catch_up().await?;
    assert_eq!(scene.copy.lines("SELECT (SELECT count(*) FROM pets), count(*) FROM toys")?, ["1498|1499"]);
    Ok(())
}

#[tokio::test]
async fn a_commit_writes_only_its_own_entry_of_a_large_ledger() -> Result<()> {
    let scene = Scene::pets("")?;
    (1..=3000).try_for_each(|id| scene.drop.write(&format!("changes/{id}.csv"), format!("I,{id},x\n")))?;
    assert_eq!(scene.run().await?.len(), 3000);
    let state = || scene.copy.lines("SELECT key, value FROM tailrace_state");
    let before: std::collections::HashSet<_> = state()?.into_iter().collect();
    scene.drop.write("changes/3001.csv", "D,1\n")?;
    assert_eq!(scene.run().await?.len(), 2999);
    let written: Vec<_> = state()?.into_iter().filter(|entry| !before.contains(entry)).collect();
    assert_eq!(written.iter().filter(|entry| entry.starts_with("note/file/")).count(), 1, "{written:?}");
    Ok(())
}

#[tokio::test]
async fn a_growing_reference_file_gives_the_order_and_the_tables() -> Result<()> {
    let mut scene = with_toys(Scene::pets("1,dog\n")?);
    let references = json!({"pattern": "list*.txt", "tablePrefixed": true, "stripPrefix": r"D:\Exports"});
    scene.set(
        json!({"changes": {"files": null, "referenceFiles": references, "headerColumns": {"table": null}}}),
    );
    for (name, content) in [
        ("z", "U,1,first"),
        ("a", "U,1,second\n"),
        ("toy", "I,1,ball\n"),
        ("unlisted", "D,1\n"),
        ("m", "I,2,cat\n"),
    ] {
        scene.drop.write(&format!("cdc/{name}.csv"), content)?;
    }
    scene.drop.write("list1.txt", "pets,d:\\exports\\cdc\\z.csv\r\n\r\npets, cdc/a.csv\r\ntoys,cdc\\toy")?;
    let worker = scene.project.start()?;
    scene.copy.until(PETS, &["1|second"]).await?;
    scene.drop.append("list1.txt", ".csv\r\n")?;
    scene.copy.until("SELECT * FROM toys", &["1|ball"]).await?;
    worker.stop().await?;
    fs::remove_file(scene.drop.path().join("cdc/z.csv"))?;
    scene.drop.write("list2.txt", "pets,cdc/a.csv\npets,cdc/m.csv\npets,cdc/missing.csv\n")?;
    scene.fault("bad-record", &["list2.txt, line 3", "cdc/missing.csv does not exist"]).await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|second", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_reference_file_cannot_point_outside_the_location() -> Result<()> {
    let (mut scene, elsewhere) = (Scene::pets("")?, DropFolder::new()?);
    scene.set(json!({"changes": {"files": null, "referenceFiles": {"pattern": "list.txt"}}}));
    elsewhere.write("a.csv", "I,1,dog\n")?;
    std::os::unix::fs::symlink(elsewhere.path(), scene.drop.path().join("link"))?;
    let absolute = elsewhere.path().join("a.csv").display().to_string();
    let sibling = elsewhere.path().file_name().unwrap().display();
    for line in [absolute, format!("../{sibling}/a.csv"), "link/a.csv".into(), r"C:\a.csv".into()] {
        scene.drop.write("list.txt", line)?;
        scene.fault("bad-record", &["list.txt, line 1", "outside"]).await?;
    }
    assert!(scene.copy.lines(PETS)?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_wider_declaration_is_followed_and_another_needs_a_reload() -> Result<()> {
    let mut scene = Scene::pets("id,name,age\n1,dog,4\n")?;
    scene.run().await?;
    scene.set(json!({"tables": [table("pets", "id:int64 name:string age:int32", Some("pets.csv"))]}));
    scene.drop.write("changes/1.csv", "I,2,cat,7\n")?;
    assert_eq!(scene.run().await?, ["1|dog|∅", "2|cat|7"]);
    scene.set(json!({"tables": [table("pets", "id:int64 name:string age:float64", Some("pets.csv"))]}));
    scene.fault("reload-needed", &["column age has another type"]).await?;
    assert_eq!(scene.reload("retyped").run().await?, ["1|dog|4.0", "2|cat|7.0"]);
    Ok(())
}

#[tokio::test]
async fn no_change_is_passed_over_or_misread_for_its_header() -> Result<()> {
    let cases = [
        (json!({"operation": 1}), "D,1\nop,id,name\nI,2,cat\n", "look like data"),
        (json!({"operation": null}), "id,name,Op\n1,dog,D\n", "headerColumns.operation"),
        (json!({"operation": "op", "unchanged": "kept"}), "op,id,name,same\nU,1,,x\n", "column kept"),
    ];
    for (header, content, words) in cases {
        let mut scene = Scene::pets("1,dog\n")?;
        scene.set(json!({"changes": {"headerColumns": header}})).drop.write("changes/1.csv", content)?;
        scene.fault("bad-record", &[words]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_listed_for_two_tables_is_refused() -> Result<()> {
    let mut scene = with_toys(Scene::pets("")?);
    let references = json!({"pattern": "list.txt", "tablePrefixed": true});
    scene.set(
        json!({"changes": {"files": null, "referenceFiles": references, "headerColumns": {"table": null}}}),
    );
    scene.drop.write("changes/1.csv", "I,1,dog\n")?;
    scene.drop.write("list.txt", "pets,changes/1.csv\ntoys,changes/1.csv\n")?;
    scene.fault("bad-record", &["list.txt, line 2", "another table"]).await.map(drop)
}
