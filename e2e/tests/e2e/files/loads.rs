//! Which load files a table is made of.

use super::*;

#[tokio::test]
async fn a_load_file_that_comes_or_changes_after_the_load_is_reported() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n")?;
    scene.drop.write("PETS-2.CSV", "name,id\ncat,2\n")?;
    scene.drop.write("changes/1.csv", "U,1,wolf\n")?;
    assert_eq!(scene.run().await?, ["1|wolf", "2|cat"]);
    scene.drop.write("pets.csv", "1,dog\n")?;
    scene.run().await?;
    scene.drop.write("pets.csv", "1,fox\n")?;
    scene.fault("late-load-file", &["pets.csv", "onNewLoadFile"]).await?;
    std::fs::remove_file(scene.drop.path().join("pets.csv"))?;
    scene.drop.write("pets-3.csv", "1,fox\n3,owl\n")?;
    scene.fault("late-load-file", &["pets-3.csv"]).await?;
    assert_eq!(scene.reload("new-files").run().await?, ["1|wolf", "2|cat", "3|owl"]);
    Ok(())
}

#[tokio::test]
async fn a_nightly_drop_replaces_the_rows_and_earlier_changes() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n2,cat\n")?;
    scene.set(json!({"onNewLoadFile": "Reload"})).drop.write("changes/1.csv", "I,3,owl\nU,1,wolf\n")?;
    let worker = scene.project.start()?;
    scene.copy.until(PETS, &["1|wolf", "2|cat", "3|owl"]).await?;
    scene.drop.write("pets.csv", "1,fox\n3,owl\n")?;
    scene.drop.write("changes/2.csv", "I,4,eel\n")?;
    scene.copy.until(PETS, &["1|fox", "3|owl", "4|eel"]).await?;
    worker.stop().await?;

    for nothing in ["", "\u{feff}", "\r\n"] {
        scene.drop.write("pets.csv", nothing)?;
        scene.fault("empty-load-file", &["pets.csv"]).await?;
    }
    // Changes that come while a bad drop is being mended are not taken for part of it.
    scene.drop.write("pets.csv", "five,ant\n")?;
    scene.drop.write("changes/3.csv", "I,6,bee\n")?;
    scene.fault("bad-record", &["pets.csv, line 1, column id"]).await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|fox", "3|owl", "4|eel"]);
    scene.drop.write("pets.csv", "5,ant\n")?;
    assert_eq!(scene.run().await?, ["5|ant", "6|bee"]);
    Ok(())
}

#[tokio::test]
async fn a_running_task_loads_a_file_once_it_is_mended() -> Result<()> {
    let scene = Scene::pets("1,dog\n2,cat,extra\n")?;
    scene.drop.write("changes/1.csv", "U,2,lynx\n")?;
    let worker = scene.project.start()?;
    worker.logged("file pets.csv, line 2, column 3: the record has 3 fields").await?;
    scene.drop.write("pets.csv", "1,dog\n2,cat\n")?;
    scene.copy.until(PETS, &["1|dog", "2|lynx"]).await
}

#[tokio::test]
async fn bad_settings_are_refused_before_anything_is_written() -> Result<()> {
    let pets = |load| table("pets", "id:int64 name:string", Some(load));
    for (settings, code, words) in [
        (json!({"tables": [pets("dogs*.csv")]}), "no-load-file", "dogs*.csv"),
        (json!({"tables": [pets("../pets.csv")]}), "bad-setting", "within the location"),
        (
            json!({"tables": [table("pets", "name:string", None)]}),
            "bad-setting",
            "the key's id is not a column",
        ),
        (
            json!({"tables": [pets("pets.csv"), table("toys", "id:int64", None)]}),
            "bad-setting",
            "which table",
        ),
        (json!({"changes": {"files": "*.csv"}}), "bad-setting", "also matches the load file pets.csv"),
        (json!({"changes": {"headerColumns": {"operation": 0}}}), "bad-setting", "position"),
        (json!({"format": {"csv": {"encoding": 437}}}), "bad-setting", "437 is not a supported encoding"),
        (json!({"format": {"csv": {"recordDelimiter": ","}}}), "bad-setting", "cannot be told"),
        (json!({"values": {"timeZone": "Mars"}}), "bad-setting", "not a time zone"),
        (json!({"location": {"path": "nowhere"}}), "not-found", "nowhere"),
    ] {
        let mut scene = Scene::pets("1,dog\n")?;
        scene.set(settings).fault(code, &[words]).await?;
        assert!(!scene.copy.path().exists());
    }
    Ok(())
}

#[tokio::test]
async fn a_change_file_that_is_removed_during_the_load_is_a_gap() -> Result<()> {
    let mut scene = Scene::pets("bad,dog\n")?;
    scene.drop.write("changes/1.csv", "I,2,cat\n")?;
    scene.fault("bad-record", &["pets.csv"]).await?;
    std::fs::remove_file(scene.drop.path().join("changes/1.csv"))?;
    scene.drop.write("pets.csv", "1,dog\n")?;
    scene.fault("file-gone", &["changes/1.csv", "spec.reloads"]).await?;
    scene.drop.write("pets.csv", "1,dog\n")?;
    assert_eq!(scene.reload("without").run().await?, ["1|dog"]);
    scene.drop.write("changes/1.csv", "I,3,owl\n")?;
    assert_eq!(scene.run().await?, ["1|dog", "3|owl"]);
    Ok(())
}

#[tokio::test]
async fn rows_above_a_value_that_spells_the_only_column_are_not_taken_for_a_title() -> Result<()> {
    let mut scene = Scene::new(json!({"tables": [table("pets", "id:string", Some("pets.csv"))]}))?;
    scene.drop.write("pets.csv", "a\nid\nz\n")?;
    scene.fault("bad-record", &["line 2", "headerRows"]).await?;
    assert_eq!(scene.set(json!({"format": {"csv": {"headerRows": 0}}})).run().await?, ["a", "id", "z"]);
    Ok(())
}

#[tokio::test]
async fn a_reload_does_not_undo_the_changes_of_a_removed_file() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n")?;
    scene.drop.write("changes/1.csv", "U,1,wolf\n")?;
    scene.drop.write("changes/~$1.csv", "held by a spreadsheet")?;
    scene.run().await?;
    std::fs::remove_file(scene.drop.path().join("changes/1.csv"))?;
    scene.reload("first").fault("file-gone", &["changes/1.csv", "undo"]).await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|wolf"]);
    scene.drop.write("pets.csv", "1,wolf\n2,cat\n")?;
    assert_eq!(scene.run().await?, ["1|wolf", "2|cat"]);
    assert_eq!(scene.reload("second").run().await?, ["1|wolf", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_task_that_only_loads_notices_a_new_load_file() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n")?;
    scene.project.edit_task(json!({"changes": {"enabled": false}}));
    scene.run().await?;
    scene.drop.write("pets-2.csv", "2,cat\n")?;
    scene.fault("late-load-file", &["pets-2.csv"]).await?;
    assert_eq!(scene.set(json!({"onNewLoadFile": "Reload"})).run().await?, ["1|dog", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_reload_may_swap_values_under_a_unique_index() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n2,cat\n")?;
    scene.run().await?;
    scene.copy.execute("CREATE UNIQUE INDEX names ON pets (name)")?;
    scene.drop.write("pets.csv", "1,cat\n2,dog\n")?;
    assert_eq!(scene.reload("swapped").run().await?, ["1|cat", "2|dog"]);
    Ok(())
}
