//! Turns a log in which transactions interleave into whole transactions in commit order.
//!
//! What it holds is scratch, so no commit that it hands on lets the restart position pass the start
//! of a transaction that is still open.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tailrace_crds::SpillSettings;
use tailrace_model::{
    Changes, Commit, Event, Position, Result, TransactionId,
    queue::{Receiver, Sender, Weight},
};

use crate::{
    spill::Spill,
    spool::{Spool, Spools, aged},
};

/// How much of a committed transaction is handed on at a time.
const RUN_BYTES_MAX: usize = 256 << 10;

/// Runs a sorter outside a task, with the default budgets, until `capture` has ended.
pub async fn sort(
    events: Receiver<Event>,
    capture: impl Future<Output = Result<()>>,
    output: Sender<Result<Changes>>,
) -> Result<()> {
    let budget = SpillSettings::default();
    let spools = Spools::new(Spill::new(std::env::temp_dir(), budget.disk)?, &budget);
    Sorter::new(spools, output).run(events, capture).await
}

pub(crate) struct Sorter {
    spools: Spools<TransactionId>,
    /// The restart position of each open transaction.
    open: HashMap<TransactionId, Position>,
    restarts: BTreeSet<(Position, u64)>,
    output: Sender<Result<Changes>>,
}

impl Sorter {
    pub fn new(spools: Spools<TransactionId>, output: Sender<Result<Changes>>) -> Self {
        Self { spools, open: HashMap::default(), restarts: BTreeSet::new(), output }
    }

    /// Runs until capture ends. A fault follows the last whole transaction down the queue, so that
    /// all before it is still applied.
    pub async fn run(
        mut self,
        mut events: Receiver<Event>,
        capture: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let sorted = async {
            loop {
                tokio::select! {
                event = events.recv() => match event { Some(event) => self.accept(event).await?, None => return capture.await },
                () = aged(self.spools.due()) => self.spools.fit().map_err(|(_, error)| error)?,
                }
            }
        };
        match sorted.await {
            Ok(()) => Ok(()),
            Err(error) => self.output.send(Err(error)).await,
        }
    }

    async fn accept(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Committed(changes) => self.hand_on(changes).await?,
            Event::Open { id, restart, changes } => {
                self.restarts.insert((*self.open.entry(id).or_insert(restart), id.0));
                self.spools.append(&id, |held| changes.iter().for_each(|change| held.push(change)));
                self.spools.fit().map_err(|(_, error)| error)?;
            }
            Event::RollbackTo { id, kept } => self.spools.truncate(&id, kept),
            Event::Commit { id, commit } => {
                let spool = self.close(id);
                self.hand_on_transaction(spool, commit).await?;
            }
            Event::Rollback { id } => drop(self.close(id)),
        }
        Ok(())
    }

    fn close(&mut self, id: TransactionId) -> Spool {
        if let Some(restart) = self.open.remove(&id) {
            self.restarts.remove(&(restart, id.0));
        }
        self.spools.take(&id)
    }

    async fn hand_on_transaction(&mut self, spool: Spool, commit: Commit) -> Result<()> {
        let mut run = Changes::default();
        for held in spool.into_runs() {
            for change in held?.iter() {
                run.announce(commit.position, commit.time_micros);
                run.push(change);
                if run.weight() >= RUN_BYTES_MAX {
                    self.hand_on(std::mem::take(&mut run)).await?;
                }
            }
        }
        run.commit(commit);
        self.hand_on(run).await
    }

    async fn hand_on(&mut self, mut changes: Changes) -> Result<()> {
        if let Some((oldest, _)) = self.restarts.first() {
            changes.hold_restart(*oldest);
        }
        self.output.send(Ok(changes)).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tailrace_crds::Size;
    use tailrace_model::queue;

    use super::*;
    use crate::testing;

    /// A commit's position and restart position, and the keys that it inserts.
    type Outcome = Vec<(Position, Position, Vec<i64>)>;

    fn interleaved_log(seed: u64) -> (Vec<Event>, Outcome) {
        let (mut random, layout) = (StdRng::seed_from_u64(seed), testing::layout("t", true));
        let (mut events, mut expected) = (Vec::new(), Outcome::new());
        let mut open = BTreeMap::<u64, (Position, Vec<i64>, Vec<usize>)>::new();
        for step in 1..400 {
            let (id, position) = (TransactionId(random.random_range(0..5)), Position(step as u128));
            let action = if open.contains_key(&id.0) { random.random_range(0..12) } else { 11 };
            let (restart, keys, savepoints) =
                open.entry(id.0).or_insert((Position(position.0 - 1), vec![], vec![]));
            events.push(match action {
                0 => {
                    let keys = open.remove(&id.0).unwrap().1;
                    expected.push((
                        position,
                        open.values().map(|held| held.0).min().unwrap_or(position),
                        keys,
                    ));
                    Event::Commit { id, commit: Commit::new(position, None) }
                }
                1 => open.remove(&id.0).map(|_| Event::Rollback { id }).unwrap(),
                2 | 3 => {
                    savepoints.push(keys.len());
                    continue;
                }
                4 if !savepoints.is_empty() => {
                    savepoints.truncate(random.random_range(1..=savepoints.len()));
                    keys.truncate(savepoints[savepoints.len() - 1]);
                    Event::RollbackTo { id, kept: keys.len() }
                }
                _ => {
                    let mut changes = Changes::default();
                    for key in step * 10..step * 10 + random.random_range(0..4) {
                        testing::insert(&mut changes, &layout, key, 0);
                        keys.push(key);
                    }
                    Event::Open { id, restart: *restart, changes }
                }
            });
        }
        (events, expected)
    }

    async fn sort(events: Vec<Event>, memory_bytes: usize, disk: Size) -> Result<Outcome> {
        let ((sender, input), (output, mut sorted)) = (queue::bounded(1 << 30), queue::bounded(1 << 30));
        for event in events {
            sender.send(event).await?;
        }
        drop(sender);
        let spools = Spools::new(
            Spill::new(std::env::temp_dir(), disk)?,
            &SpillSettings { memory: Size(memory_bytes as u64), ..Default::default() },
        );
        Sorter::new(spools, output).run(input, async { Ok(()) }).await?;
        let mut outcome = Outcome::new();
        while let Some(changes) = sorted.recv().await.transpose()? {
            let commit = changes.transactions()[0].commit.unwrap();
            let keys = changes.iter().map(|change| testing::cells(change.after.unwrap())[0].unwrap());
            outcome.push((commit.position, commit.restart, keys.collect()));
        }
        Ok(outcome)
    }

    #[tokio::test]
    async fn only_committed_changes_come_out_in_commit_order_whether_spilled_or_not() {
        for seed in 0..40 {
            for memory_bytes in [0, 600, 1 << 20] {
                let (events, expected) = interleaved_log(seed);
                assert_eq!(
                    sort(events, memory_bytes, Size::mebibytes(8)).await.unwrap(),
                    expected,
                    "seed {seed}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_full_disk_is_a_fault_with_a_remedy() {
        let error = sort(interleaved_log(1).0, 0, Size(4096)).await.unwrap_err();
        assert_eq!(error.problem.code, "spill-full");
    }
}
