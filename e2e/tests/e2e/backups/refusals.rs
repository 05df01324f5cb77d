//! Where the evidence ends, one table stops, with its cause and remedy, and the others go on.

use tailrace_e2e::backups::{
    Transaction,
    record::{Head, REPLICATE, Spot},
};

use super::*;

fn toys() -> TableSpec {
    TableSpec::new("toys", "id:int name:varbinary").keyed()
}

#[tokio::test]
async fn a_table_that_no_backup_spells_out_is_refused_by_name() -> Result<()> {
    type Case = (fn(&mut TableSpec), &'static str, &'static str);
    let cases: [Case; 5] = [
        (|spec| spec.is_compressed = true, "compressed-table", "DATA_COMPRESSION = NONE"),
        (|spec| spec.columns[1].status = 0x100_0000, "unsupported-table", "column name, values are sparse"),
        (|spec| spec.columns[1].status = 0x20, "unsupported-table", "FILESTREAM"),
        (|spec| spec.columns[1].type_id = 244, "unsupported-table", "type is one that we do not know"),
        (|spec| spec.columns[1].is_stored = false, "computed-column", "omitComputedColumns"),
    ];
    for (spoil, code, words) in cases {
        let (mut scene, mut spec) = (Scene::new()?, toys());
        spoil(&mut spec);
        let table = scene.database.transact(|database, transaction| database.create_table(transaction, spec));
        scene.database.transact(|database, transaction| database.insert(transaction, &table, &[int(7)]));
        scene.full()?;
        scene.add(&pet(1, "dog"));
        scene.log()?;
        assert_eq!(scene.fault(code, &["table dbo.toys", words]).await?, ["1|dog"]);
        if code == "computed-column" {
            scene.set(json!({"omitComputedColumns": true}));
            scene.run().await?;
            assert_eq!(scene.replica.lines("SELECT * FROM toys")?, ["7"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_change_that_the_log_does_not_spell_out_stops_its_table_until_a_reload() -> Result<()> {
    type Case = (fn(&mut Database, Transaction, &mut Table), &'static str, &'static str);
    let cases: [Case; 8] = [
        (
            |database, transaction, toys| {
                let rid = database.insert(transaction, toys, &[int(8), bytes("a")]);
                database.update(transaction, toys, rid, &[int(8), bytes("b")]);
            },
            "partial-update",
            "sys.sp_cdc_enable_table",
        ),
        (
            |database, transaction, toys| drop(database.large_value(transaction, toys, b"orphan")),
            "off-row-value",
            "large value",
        ),
        (
            |database, transaction, toys| {
                let pointer =
                    database.transact(|database, other| database.large_value(other, toys, b"early"));
                database.insert(transaction, toys, &[int(8), pointer]);
            },
            "off-row-value",
            "large value",
        ),
        (
            |database, transaction, toys| _ = database.allocate(transaction, toys.storage, &[&[1; 4000]]),
            "unlogged-change",
            "whole pages",
        ),
        (
            |database, transaction, toys| _ = database.allocate(transaction, toys.storage, &[]),
            "minimally-logged",
            "full recovery model",
        ),
        (
            |database, transaction, toys| {
                let mut staging =
                    database.create_table(transaction, TableSpec { name: "zz".into(), ..toys.spec.clone() });
                database.switch(transaction, toys, &mut staging);
            },
            "unlogged-change",
            "switched",
        ),
        (
            |database, transaction, toys| {
                let at = Spot { unit: toys.storage.unit, ..Spot::default() };
                let head = Head { flags: REPLICATE, operation: 0x1E, ..Head::default() };
                database.write(transaction, head, |head| head.row(at, (0, 0), &[]));
            },
            "unlogged-change",
            "unknown operation 30",
        ),
        (
            |database, transaction, toys| {
                toys.spec.is_compressed = true;
                database.rebuild(transaction, toys, &[]);
            },
            "compressed-table",
            "compression",
        ),
    ];
    for (change, code, words) in cases {
        let mut scene = Scene::new()?;
        scene.project.edit_task(json!({"tables": {"include": ["dbo.pets", "dbo.toys"]}}));
        let mut table =
            scene.database.transact(|database, transaction| database.create_table(transaction, toys()));
        scene
            .database
            .transact(|database, transaction| database.insert(transaction, &table, &[int(7), bytes("x")]));
        scene.full()?;
        scene.run().await?;
        scene.database.transact(|database, transaction| change(database, transaction, &mut table));
        scene.add(&pet(1, "dog"));
        let log = scene.database.log_backup_with_pages((code == "minimally-logged").then_some(&table));
        scene.put(&log)?;
        assert_eq!(scene.fault(code, &["table dbo.toys", words]).await?, ["1|dog"]);

        // The full backup is ahead of the log at first.
        if code == "partial-update" {
            scene.full()?;
            scene.reload("dbo.toys");
            scene.run().await?;
            scene.database.transact(|database, transaction| {
                database.insert(transaction, &table, &[int(9), bytes("c")])
            });
            scene.add(&pet(2, "cat"));
            scene.log()?;
            assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);
            assert_eq!(scene.replica.lines("SELECT * FROM toys")?, ["7|78", "8|62", "9|63"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_partial_update_that_is_rolled_back_stops_nothing() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:nvarchar").keyed())?;
    let dog = scene.add(&pet(1, "dog"));
    scene.full()?;
    scene.database.transact(|database, transaction| {
        database.update(transaction, &scene.pets, dog, &pet(1, "fox"));
        database.rollback_to(transaction, 0);
        database.insert(transaction, &scene.pets, &pet(2, "cat"));
    });
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat"]);
    Ok(())
}

#[tokio::test]
async fn a_replicated_record_that_names_no_table_stalls_the_task_before_its_transaction() -> Result<()> {
    type Case = (fn(&mut Database, Transaction), &'static str);
    let cases: [Case; 3] = [
        (Database::miscount, "commits 2 replicated records, but 1 were read"),
        (
            |database, transaction| {
                _ = database.write(
                    transaction,
                    Head { flags: REPLICATE, operation: 0xEE, ..Head::default() },
                    Head::bare,
                )
            },
            "unknown operation 238",
        ),
        (
            |database, transaction| {
                let (head, at) = (
                    Head { flags: REPLICATE, operation: 2, context: 2, ..Head::default() },
                    Spot { partition: 1 << 57, ..Spot::default() },
                );
                database.write(transaction, head, |head| head.row(at, (0, 0), &[&[0x10, 0, 4, 0, 0, 0]]));
            },
            "unknown partition",
        ),
    ];
    for (spoil, words) in cases {
        let mut scene = Scene::new()?;
        scene.full()?;
        scene.add(&pet(1, "dog"));
        scene.database.transact(|database, transaction| {
            database.insert(transaction, &scene.pets, &pet(2, "cat"));
            spoil(database, transaction);
        });
        scene.add(&pet(3, "owl"));
        scene.log()?;
        assert_eq!(scene.fault("unknown-record", &[words]).await?, ["1|dog"]);
    }
    Ok(())
}

#[tokio::test]
async fn rows_that_accelerated_recovery_may_have_rolled_back_are_not_loaded() -> Result<()> {
    let mut scene = Scene::new()?;
    let mut row =
        [scene.pets.spec.pack(&pet(1, "dog")), hex::decode("010000000300fcff8e0300000000")?].concat();
    row[0] |= 0x40;
    scene
        .database
        .transact(|database, transaction| database.insert_row(transaction, scene.pets.storage, row));
    scene.full()?;
    scene.fault("accelerated-recovery", &["table dbo.pets"]).await.map(drop)
}
