//! DDL in the log.

use super::*;

#[tokio::test]
async fn columns_and_names_are_followed_with_the_layout_of_each_record() -> Result<()> {
    let mut scene = Scene::new()?;
    let dog = scene.add(&pet(1, "dog"));
    scene.full()?;
    scene.run().await?;
    let Scene { database, pets, .. } = &mut scene;
    database.transact(|database, transaction| {
        database.insert(transaction, pets, &pet(2, "cat"));
        database.add_column(transaction, pets, "legs:int", Some(&[56, 1, 4, 0, 0, 0]));
        database.add_column(transaction, pets, "note:varchar", None);
        database.insert(transaction, pets, &[int(3), nvarchar("owl"), int(2), bytes(b"\xE9lan \x80")]);
    });
    let undone = database.begin();
    database.add_column(undone, &mut pets.clone(), "never:int", None);
    database.rollback(undone);
    database.transact(|database, transaction| {
        pets.spec.columns[1].name = "kind".into();
        pets.spec.columns[1].length = 800;
        database.declare_column(transaction, pets, 1);
        database.update(transaction, pets, dog, &pet(1, "wolf"));
    });
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|wolf|4|∅", "2|cat|4|∅", "3|owl|2|élan €"]);

    let Scene { database, pets, .. } = &mut scene;
    database.transact(|database, transaction| {
        database.drop_column(transaction, pets, 2);
        database.rename(transaction, pets, Some("animals"));
    });
    scene.add(&[int(4), nvarchar("eel"), int(9), bytes("wet")]);
    scene.log()?;
    scene.project.catch_up().await?;
    assert_eq!(
        scene.replica.lines("SELECT kind, legs, note FROM animals WHERE id > 2")?,
        ["owl|2|élan €", "eel|∅|wet"]
    );

    scene.full()?;
    scene.reload("*");
    scene.project.catch_up().await?;
    assert_eq!(scene.replica.lines("SELECT kind FROM animals ORDER BY id")?, ["wolf", "cat", "owl", "eel"]);
    Ok(())
}

#[tokio::test]
async fn a_rebuild_repeats_no_row_and_a_truncate_keeps_its_place() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:nvarchar"))?;
    scene.add(&pet(1, "dog"));
    scene.full()?;
    scene
        .database
        .transact(|database, transaction| database.rebuild(transaction, &mut scene.pets, &[pet(1, "dog")]));
    scene.add(&pet(2, "cat"));
    let undone = scene.database.begin();
    scene.database.truncate(undone, &scene.pets);
    scene.database.rollback(undone);
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);

    scene.database.transact(|database, transaction| {
        database.insert(transaction, &scene.pets, &pet(3, "owl"));
        database.truncate(transaction, &scene.pets);
        database.insert(transaction, &scene.pets, &pet(4, "eel"));
    });
    scene.log()?;
    assert_eq!(scene.run().await?, ["4|eel"]);

    // Dropping a table frees its pages as a truncate does.
    scene.add(&pet(5, "ant"));
    scene.database.transact(|database, transaction| database.drop_table(transaction, &scene.pets));
    scene.log()?;
    assert_eq!(scene.run().await?, ["4|eel", "5|ant"]);
    Ok(())
}

#[tokio::test]
async fn a_table_that_the_log_creates_joins_with_the_key_that_it_is_given_next() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.add(&pet(1, "dog"));
    scene.log()?;
    let _worker = scene.project.start()?;
    scene.replica.until(Scene::PETS, &["1|dog"]).await?;

    let database = &mut scene.database;
    let mut toys = database.transact(|database, transaction| {
        database.create_table(transaction, TableSpec::new("toys", "id:int"))
    });
    database.transact(|database, transaction| {
        toys.spec.has_key = true;
        database.rebuild(transaction, &mut toys, &[]);
    });
    database.transact(|database, transaction| database.insert(transaction, &toys, &[int(1)]));
    database
        .transact(|database, transaction| database.add_column(transaction, &mut toys, "name:nvarchar", None));
    database.transact(|database, transaction| database.insert(transaction, &toys, &pet(2, "ball")));
    scene.add(&pet(2, "cat"));
    scene.log()?;
    scene.replica.until("SELECT * FROM toys", &["1|∅", "2|ball"]).await?;
    assert_eq!(scene.replica.lines("SELECT name FROM pragma_table_info('toys') WHERE pk")?, ["id"]);
    assert_eq!(scene.replica.lines(Scene::PETS)?, ["1|dog", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn ddl_that_is_open_at_the_end_of_the_full_backup_counts_once_it_commits() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.add(&pet(1, "dog"));
    let (backup, open) = (scene.database.start_full_backup(), scene.database.begin());
    let toys = scene.database.create_table(open, TableSpec::new("toys", "id:int"));
    scene.database.insert(open, &toys, &[int(7)]);
    let file = scene.database.finish_full_backup(backup);
    scene.put(&file)?;
    assert_eq!(scene.run().await?, ["1|dog"]);
    assert!(scene.replica.lines("SELECT * FROM toys").is_err());

    scene.database.commit(open);
    scene.log()?;
    scene.run().await?;
    assert_eq!(scene.replica.lines("SELECT * FROM toys")?, ["7"]);
    Ok(())
}

#[tokio::test]
async fn text_is_read_in_its_collations_code_page() -> Result<()> {
    let mut spec = TableSpec::new("pets", "a:varchar b:varchar c:varchar d:varchar e:varchar");
    // Cyrillic_General, Japanese, SQL_Latin1_General_CP1250, a UTF-8 one, and SQL_Latin1_General_CP437.
    for (column, collation) in
        spec.columns.iter_mut().zip([0xD015, 0xD010, 0x5200_D008, 0x0004_D108, 0x2000_D008])
    {
        column.collation = collation;
    }
    let mut scene = Scene::with(spec)?;
    let row = |last: &[u8]| {
        [bytes(b"\xEA\xEE\xF2"), bytes(b"\x94\x4C"), bytes(b"\xBF\xF3\xB3w"), bytes("🐈"), bytes(last)]
    };
    scene.add(&row(b"plain"));
    scene.full()?;
    assert_eq!(scene.run().await?, ["кот|猫|żółw|🐈|plain"]);
    scene.add(&row(b"\x81"));
    scene.log()?;
    assert_eq!(scene.fault("unsupported-table", &["column e", "code page"]).await?.len(), 1);
    Ok(())
}
