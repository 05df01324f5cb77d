//! Interleaved transactions, rollbacks, and full backups that are taken among them.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use tailrace_e2e::backups::{Rid, Transaction};

use super::*;

type Rows = BTreeMap<i32, (Rid, String)>;
type Savepoint = (usize, Rows);

/// Each writer keeps to its own rows, as its locks would make it.
#[derive(Default)]
struct Writer {
    committed: Rows,
    open: Option<(Transaction, Rows, Vec<Savepoint>)>,
}

struct Workload {
    random: StdRng,
    writers: [Writer; 4],
    next: i32,
}

impl Workload {
    fn run(&mut self, scene: &mut Scene, steps: usize) {
        (0..steps).for_each(|_| self.step(&mut scene.database, &scene.pets));
    }

    fn step(&mut self, database: &mut Database, pets: &Table) {
        let Self { random, writers, next } = self;
        let writer = &mut writers[random.random_range(0..4)];
        let (transaction, rows, savepoints) =
            writer.open.get_or_insert_with(|| (database.begin(), writer.committed.clone(), Vec::new()));
        let (transaction, known) = (*transaction, rows.keys().copied().choose(random));
        match (random.random_range(0..20), known) {
            (0..=2, _) => {
                database.commit(transaction);
                writer.committed = writer.open.take().unwrap().1;
            }
            (3, _) => {
                database.rollback(transaction);
                writer.open = None;
            }
            (4, _) => savepoints.push((database.savepoint(transaction), rows.clone())),
            (5, _) if let Some((savepoint, earlier)) = savepoints.pop() => {
                database.rollback_to(transaction, savepoint);
                *rows = earlier;
            }
            (6..=8, Some(id)) => database.delete(transaction, rows.remove(&id).unwrap().0),
            (9..=12, Some(id)) => {
                let name = format!("{:080}", random.random::<u32>());
                database.update(transaction, pets, rows[&id].0, &pet(id, &name));
                rows.entry(id).and_modify(|row| row.1 = name);
            }
            // Now and then enough for the sorter to get it in pieces.
            (action, _) => {
                for _ in 0..if action == 13 && random.random_ratio(1, 12) { 1500 } else { 1 } {
                    *next += 1;
                    let name = format!("{next:080}");
                    rows.insert(*next, (database.insert(transaction, pets, &pet(*next, &name)), name));
                }
            }
        }
    }

    fn committed(&self) -> Vec<String> {
        let rows: BTreeMap<_, _> = self.writers.iter().flat_map(|writer| &writer.committed).collect();
        rows.into_iter().map(|(id, (_, name))| format!("{id}|{name}")).collect()
    }
}

#[tokio::test]
async fn the_replica_has_what_was_committed_whenever_a_backup_was_taken() -> Result<()> {
    for seed in 0..8 {
        let spec =
            TableSpec { has_key: seed % 2 == 0, ..TableSpec::new("pets", "id:int name:nvarchar").with_cdc() };
        let (mut scene, mut work) = (
            Scene::with(spec)?,
            Workload { random: StdRng::seed_from_u64(seed), writers: Default::default(), next: 0 },
        );
        scene.project.edit_task(json!({"changes": {"spill": {"memory": "64Ki"}}}));
        scene.database.flushes = seed % 4 < 2;
        work.run(&mut scene, 150);
        let mut backup = scene.database.start_full_backup();
        for third in 0..3 {
            work.run(&mut scene, 50);
            scene.database.copy_pages(&mut backup, |page| page % 4 == third);
        }
        let file = scene.database.finish_full_backup(backup);
        scene.put(&file)?;
        assert!(scene.run().await? == work.committed(), "seed {seed}, as loaded");
        for round in 0..3 {
            work.run(&mut scene, 100);
            // A restart then begins at this one, and must know the transactions that are open there.
            (round == 1).then(|| scene.full()).transpose()?;
            work.run(&mut scene, 20);
            scene.log()?;
            scene.project.crash_at(["batch-before-commit", "batch-after-commit"][round % 2]).await?;
            assert!(scene.run().await? == work.committed(), "seed {seed}, round {round}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn updates_during_the_full_backup_are_redone_unless_they_are_still_open() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:nvarchar").keyed())?;
    let dog = scene.add(&pet(1, "dog"));
    let (backup, open) = (scene.database.start_full_backup(), scene.database.begin());
    scene.database.update(open, &scene.pets, dog, &pet(1, "fox"));
    let file = scene.database.finish_full_backup(backup);
    scene.put(&file)?;
    scene.fault("written-during-backup", &["table dbo.pets", "another full backup"]).await?;

    let worker = scene.project.start()?;
    worker.logged("written-during-backup").await?;
    let backup = scene.database.start_full_backup();
    scene.database.update(open, &scene.pets, dog, &pet(1, "wolf"));
    scene.database.commit(open);
    let file = scene.database.finish_full_backup(backup);
    scene.put(&file)?;
    scene.replica.until(Scene::PETS, &["1|wolf"]).await
}

#[tokio::test]
async fn the_servers_own_transactions_change_no_row() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:nvarchar").keyed())?;
    let dog = scene.add(&pet(1, "dog"));
    scene.full()?;
    let split = scene.database.begin_named("SplitPage", true);
    scene.database.insert(split, &scene.pets, &pet(1, "dog"));
    let half_done = scene.database.full_backup();
    scene.database.delete(split, dog);
    scene.database.commit(split);
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|dog"]);

    scene.put(&half_done)?;
    scene.reload("*");
    assert_eq!(scene.fault("written-during-backup", &[]).await?, ["1|dog"]);
    Ok(())
}

#[tokio::test]
async fn a_large_value_is_loaded_rebuilt_from_the_log_or_left_unchanged() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:varbinary age:int").keyed().with_cdc())?;
    let photo = |seed: usize| (0..20_000).map(|index| (index * seed % 251) as u8).collect::<Vec<_>>();
    let add = |scene: &mut Scene, id: i32| {
        scene.database.transact(|database, transaction| {
            let pointer = database.large_value(transaction, &scene.pets, &photo(id as usize));
            (database.insert(transaction, &scene.pets, &[int(id), pointer.clone(), int(0)]), pointer)
        })
    };
    let (first, pointer) = add(&mut scene, 1);
    scene.full()?;
    let (second, _) = (add(&mut scene, 2), add(&mut scene, 3));
    scene.database.transact(|database, transaction| {
        database.update(transaction, &scene.pets, first, &[int(1), pointer, int(7)]);
        database.delete(transaction, second.0);
    });
    scene.log()?;
    assert!(
        scene.run().await?
            == [format!("1|{}|7", hex::encode(photo(1))), format!("3|{}|0", hex::encode(photo(3)))]
    );
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_spans_databases_is_applied() -> Result<()> {
    use tailrace_e2e::backups::record::{Head, REPLICATE};
    let mut scene = Scene::new()?;
    scene.full()?;
    scene.database.transact(|database, transaction| {
        database.insert(transaction, &scene.pets, &pet(1, "dog"));
        database.write(
            transaction,
            Head { flags: REPLICATE, operation: 0x83, ..Head::default() },
            Head::bare,
        );
    });
    scene.log()?;
    assert_eq!(scene.run().await?, ["1|dog"]);
    Ok(())
}
