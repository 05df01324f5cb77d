//! Which files are read, and in what order.

use tailrace_e2e::files::ObjectStore;

use super::*;

#[tokio::test]
async fn backups_are_read_in_lsn_order_as_they_arrive_and_others_are_passed_over() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.add(&pet(1, "dog"));
    scene.full()?;
    let worker = scene.project.start()?;
    scene.replica.until(Scene::PETS, &["1|dog"]).await?;

    scene.add(&pet(2, "cat"));
    let copy_only = scene.database.copy_only_log_backup();
    scene.add(&pet(3, "owl"));
    let (overlapping, empty) = (scene.database.log_backup(), scene.database.log_backup());
    scene.add(&pet(4, "eel"));
    let (newer_full, fourth) = (scene.database.full_backup(), scene.database.log_backup());
    scene.add(&pet(5, "ant"));
    let mut other = Database::new("other");
    let mixed =
        Database::appended(&[other.full_backup(), fourth, other.log_backup(), scene.database.log_backup()]);
    scene.put(&copy_only)?;
    scene.replica.until(Scene::PETS, &["1|dog", "2|cat"]).await?;
    for file in [b"notes".to_vec(), newer_full, empty, overlapping.clone(), overlapping] {
        scene.put(&file)?;
    }
    fs::create_dir(scene.path("LOG"))?;
    fs::write(scene.path("LOG/sets"), mixed)?;
    scene.replica.until(Scene::PETS, &["1|dog", "2|cat", "3|owl", "4|eel", "5|ant"]).await?;
    worker.stop().await?;

    scene.fault("which-database", &["other, shop", "spec.sqlServerBackups.database"]).await?;
    scene.set(json!({"database": "Shop"}));
    assert_eq!(scene.run().await?.len(), 5);
    Ok(())
}

#[tokio::test]
async fn an_unfinished_file_is_waited_for() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.add(&pet(1, "dog"));
    let log = scene.database.log_backup();
    let reserved = [&log[..log.len() / 2], &vec![0; log.len()]].concat();
    let path = scene.put(&[])?;
    fs::write(&path, &log[..2])?;
    assert!(scene.run().await?.is_empty());
    for written in [&log[..700], &log[..log.len() - 4096], &reserved] {
        fs::write(&path, written)?;
        assert!(scene.fault("unfinished-backup", &["9997.bak"]).await?.is_empty());
    }
    let worker = scene.project.start()?;
    worker.logged("9997.bak is unfinished").await?;
    fs::write(&path, log)?;
    scene.replica.until(Scene::PETS, &["1|dog"]).await
}

#[tokio::test]
async fn a_hole_stalls_with_its_range_until_it_is_filled() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.add(&pet(1, "dog"));
    scene.log()?;
    let transaction = scene.database.begin();
    scene.database.insert(transaction, &scene.pets, &pet(2, "cat"));
    let block = scene.database.commit(transaction).to_string()[..17].to_owned();
    let missing = scene.database.log_backup();
    scene.add(&pet(3, "owl"));
    scene.log()?;
    assert_eq!(
        scene.fault("log-chain-broken", &[&format!("LSNs from {block}:0001 to 00000020:")]).await?,
        ["1|dog"]
    );

    let cut = scene.put(&missing[..missing.len() - 4096])?;
    scene.fault("log-chain-broken", &["9995.bak is unfinished or cut off at byte"]).await?;
    let worker = scene.project.start()?;
    worker.logged("log-chain-broken").await?;
    fs::write(cut, missing)?;
    scene.replica.until(Scene::PETS, &["1|dog", "2|cat", "3|owl"]).await
}

#[tokio::test]
async fn a_new_full_backup_and_a_reload_close_a_hole() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.run().await?;
    scene.add(&pet(1, "dog"));
    scene.database.log_backup();
    scene.full()?;
    scene.add(&pet(2, "cat"));
    scene.log()?;
    assert!(scene.fault("log-chain-broken", &["spec.reloads"]).await?.is_empty());
    scene.reload("*");
    assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_reload_that_could_not_catch_up_leaves_the_rows_alone() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.add(&pet(1, "dog"));
    let first = scene.log()?;
    scene.add(&pet(2, "cat"));
    scene.log()?;
    let worker = scene.project.start()?;
    scene.replica.until(Scene::PETS, &["1|dog", "2|cat"]).await?;
    worker.stop().await?;
    fs::remove_file(first)?;
    scene.reload("*");
    assert_eq!(scene.fault("full-backup-too-old", &["take a full backup"]).await?, ["1|dog", "2|cat"]);
    scene.add(&pet(3, "owl"));
    scene.full()?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat", "3|owl"]);
    Ok(())
}

#[tokio::test]
async fn a_full_backup_beyond_the_log_is_warned_of_and_a_stray_trn_fails_a_single_run() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.run().await?;
    scene.add(&pet(1, "dog"));
    scene.full()?;
    let worker = scene.project.start()?;
    worker.logged("log-backup-awaited").await?;
    worker.stop().await?;
    scene.log()?;
    fs::write(scene.path("other.trn"), "written by another program")?;
    assert_eq!(scene.fault("unsupported-file", &["other.trn"]).await?, ["1|dog"]);
    Ok(())
}

#[tokio::test]
async fn older_backups_may_go_once_a_newer_full_backup_is_passed() -> Result<()> {
    let mut scene = Scene::new()?;
    let mut old = vec![scene.full()?];
    scene.add(&pet(1, "dog"));
    old.push(scene.log()?);
    scene.run().await?;
    let open = scene.database.begin();
    scene.database.insert(open, &scene.pets, &pet(2, "cat"));
    scene.full()?;
    scene.add(&pet(3, "owl"));
    scene.log()?;

    let first = fs::read(&old[0])?;
    fs::remove_file(&old[0])?;
    assert_eq!(scene.fault("full-backup-missing", &["ends at or before"]).await?, ["1|dog"]);
    fs::write(&old[0], first)?;
    scene.database.commit(open);
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat", "3|owl"]);
    old.iter().try_for_each(fs::remove_file)?;
    scene.add(&pet(4, "eel"));
    scene.log()?;
    assert_eq!(scene.run().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_database_that_was_restored_stalls_until_it_is_reloaded() -> Result<()> {
    let mut scene = Scene::new()?;
    let dog = scene.add(&pet(1, "dog"));
    scene.full()?;
    scene.run().await?;
    scene.database.history = 2;
    scene.database.transact(|database, transaction| database.delete(transaction, dog));
    scene.add(&pet(2, "cat"));
    scene.log()?;
    scene.fault("no-full-backup", &["created or restored"]).await?;
    scene.full()?;
    assert_eq!(scene.fault("history-forked", &["spec.reloads"]).await?, ["1|dog"]);
    scene.reload("*");
    assert_eq!(scene.run().await?, ["2|cat"]);
    Ok(())
}

#[tokio::test]
async fn changes_start_from_a_position_or_a_time() -> Result<()> {
    for by_time in [false, true] {
        let mut scene = Scene::new()?;
        scene.full()?;
        let first = scene.database.begin();
        scene.database.insert(first, &scene.pets, &pet(1, "dog"));
        let position = scene.database.commit(first).end().to_string();
        scene.add(&pet(2, "cat"));
        let time = format!("{}+01:00", scene.database.clock).parse::<jiff::Timestamp>()?;
        scene.log()?;
        scene.set(json!({"timeZone": "Europe/Berlin"}));
        let start = |start| json!({"fullLoad": {"enabled": false}, "changes": {"startFrom": start}});
        let (too_late, right) = match by_time {
            true => (json!({"time": "2031-01-01T00:00:00.000000Z"}), json!({"time": format!("{time:.6}")})),
            false => (json!({"position": "ff:0:1"}), json!({"position": position})),
        };
        scene.project.edit_task(start(too_late));
        scene.fault("start-out-of-reach", &[]).await?;
        scene.project.edit_task(start(right));
        assert_eq!(scene.run().await?, ["2|cat"]);
    }
    Ok(())
}

#[tokio::test]
async fn backups_are_read_from_a_bucket() -> Result<()> {
    let (store, mut scene) = (ObjectStore::minio().await?, Scene::new()?);
    scene.project.source["sqlServerBackups"]["location"] = store.location.clone();
    scene.add(&pet(1, "dog"));
    store.put("shop/full.bak", scene.database.full_backup()).await?;
    let _worker = scene.project.start()?;
    scene.replica.until(Scene::PETS, &["1|dog"]).await?;
    scene.add(&pet(2, "cat"));
    store.put("shop/1.trn", scene.database.log_backup()).await?;
    scene.replica.until(Scene::PETS, &["1|dog", "2|cat"]).await
}
