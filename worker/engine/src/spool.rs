//! Changes that wait, by key, under one memory budget. Past it, the largest holders go to disk.

use std::{
    cmp::Reverse,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tailrace_crds::SpillSettings;
use tailrace_model::{Changes, Error, Layout, Result, queue::Weight};

use crate::spill::{Extent, Spill};

/// Cloning it copies only what is in memory.
#[derive(Clone, Default)]
pub(crate) struct Spool {
    segments: Vec<Segment>,
    spilled_len: usize,
    tail: Changes,
    /// When `tail` got its first change.
    tail_since: Option<Instant>,
}

#[derive(Clone)]
struct Segment {
    extent: Arc<Extent>,
    layouts: Vec<Arc<Layout>>,
    /// How many of its changes count, after a rollback to a savepoint.
    len: usize,
}

impl Spool {
    pub fn len(&self) -> usize {
        self.spilled_len + self.tail.len()
    }

    /// Reads it back in order, one run at a time.
    pub fn into_runs(self) -> impl Iterator<Item = Result<Changes>> {
        let spilled = self.segments.into_iter().map(|segment| {
            let mut changes: Changes =
                postcard::from_bytes(&segment.extent.read()?).map_err(Error::internal)?;
            *changes.layouts_mut() = segment.layouts;
            changes.truncate(segment.len);
            Ok(changes)
        });
        spilled.chain([Ok(self.tail)])
    }

    fn truncate(&mut self, len: usize) {
        self.tail.truncate(len.saturating_sub(self.spilled_len));
        while let Some(last) = self.segments.last_mut().filter(|_| self.spilled_len > len) {
            let dropped = last.len.min(self.spilled_len - len);
            (last.len, self.spilled_len) = (last.len - dropped, self.spilled_len - dropped);
            self.segments.pop_if(|last| last.len == 0);
        }
    }

    fn spill(&mut self, spill: &Arc<Spill>) -> Result<()> {
        let bytes = postcard::to_extend(&self.tail, Vec::with_capacity(self.tail.weight()))
            .map_err(Error::internal)?;
        let extent = Arc::new(spill.write(bytes)?);
        let mut tail = std::mem::take(&mut self.tail);
        self.tail_since = None;
        self.spilled_len += tail.len();
        self.segments.push(Segment { extent, len: tail.len(), layouts: std::mem::take(tail.layouts_mut()) });
        Ok(())
    }
}

pub(crate) struct Spools<K> {
    spools: HashMap<K, Spool>,
    spill: Arc<Spill>,
    memory_bytes: usize,
    memory_bytes_max: usize,
    age_max: Duration,
    /// No tail in memory is older.
    oldest: Option<Instant>,
}

impl<K: Clone + Eq + Hash> Spools<K> {
    pub fn new(spill: Arc<Spill>, budget: &SpillSettings) -> Self {
        let (memory_bytes_max, age_max) = (budget.memory.bytes(), budget.age.duration());
        Self { spools: HashMap::default(), spill, memory_bytes: 0, memory_bytes_max, age_max, oldest: None }
    }

    pub fn get(&self, key: &K) -> Option<&Spool> {
        self.spools.get(key)
    }

    /// Adds in memory. Call [`Self::fit`] soon after.
    pub fn append(&mut self, key: &K, add: impl FnOnce(&mut Changes)) {
        self.edit(key, |spool| add(&mut spool.tail));
    }

    /// Keeps the first `len` changes of a spool that has no transaction marks.
    pub fn truncate(&mut self, key: &K, len: usize) {
        self.edit(key, |spool| spool.truncate(len));
    }

    fn edit(&mut self, key: &K, edit: impl FnOnce(&mut Spool)) {
        let spool = match self.spools.get_mut(key) {
            Some(spool) => spool,
            None => self.spools.entry(key.clone()).or_default(),
        };
        self.memory_bytes -= spool.tail.weight();
        edit(spool);
        self.oldest.get_or_insert(*spool.tail_since.get_or_insert_with(Instant::now));
        self.memory_bytes += spool.tail.weight();
    }

    pub fn take(&mut self, key: &K) -> Spool {
        let spool = self.spools.remove(key).unwrap_or_default();
        self.memory_bytes -= spool.tail.weight();
        spool
    }

    /// When [`Self::fit`] will find something too old for memory.
    pub fn due(&self) -> Option<Instant> {
        self.oldest.map(|oldest| oldest + self.age_max)
    }

    /// Gets back under the budget. The error names the spool that the disk could not take.
    pub fn fit(&mut self) -> Result<(), (K, Error)> {
        let is_over = self.memory_bytes > self.memory_bytes_max;
        if !is_over && self.due().is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        let mut largest_first: Vec<_> =
            self.spools.iter_mut().filter(|(_, spool)| spool.tail_since.is_some()).collect();
        largest_first.sort_unstable_by_key(|(_, spool)| Reverse(spool.tail.weight()));
        for (key, spool) in largest_first {
            // Going down to half keeps this sort rare when there are many small spools.
            let is_too_large = is_over && self.memory_bytes > self.memory_bytes_max / 2;
            if is_too_large || spool.tail_since.is_some_and(|since| since.elapsed() >= self.age_max) {
                let weight = spool.tail.weight();
                spool.spill(&self.spill).map_err(|error| (key.clone(), error))?;
                self.memory_bytes -= weight;
            }
        }
        self.oldest = self.spools.values().filter_map(|spool| spool.tail_since).min();
        Ok(())
    }
}

/// Ends at the time that [`Spools::due`] gave, if it gave one.
pub(crate) async fn aged(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
