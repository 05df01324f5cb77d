//! Changes that wait, by key, under one memory budget. Past it, the largest holders go to disk.

use std::{cmp::Reverse, hash::Hash, sync::Arc};

use foldhash::HashMap;
use tailrace_model::{Changes, Error, Layout, Result, queue::Weight};

use crate::spill::{Extent, Spill};

/// Cloning it copies only what is in memory.
#[derive(Clone, Default)]
pub(crate) struct Spool {
    segments: Vec<Segment>,
    spilled_len: usize,
    tail: Changes,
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
}

impl<K: Clone + Eq + Hash> Spools<K> {
    pub fn new(spill: Arc<Spill>, memory_bytes_max: usize) -> Self {
        Self { spools: HashMap::default(), spill, memory_bytes: 0, memory_bytes_max }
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
        self.memory_bytes += spool.tail.weight();
    }

    pub fn take(&mut self, key: &K) -> Spool {
        let spool = self.spools.remove(key).unwrap_or_default();
        self.memory_bytes -= spool.tail.weight();
        spool
    }

    /// Gets back under the budget. The error names the spool that the disk could not take.
    pub fn fit(&mut self) -> Result<(), (K, Error)> {
        if self.memory_bytes <= self.memory_bytes_max {
            return Ok(());
        }
        let mut largest_first: Vec<_> = self.spools.iter_mut().collect();
        largest_first.sort_unstable_by_key(|(_, spool)| Reverse(spool.tail.weight()));
        // Going down to half keeps this sort rare when there are many small spools.
        for (key, spool) in largest_first {
            if self.memory_bytes <= self.memory_bytes_max / 2 {
                break;
            }
            let weight = spool.tail.weight();
            spool.spill(&self.spill).map_err(|error| (key.clone(), error))?;
            self.memory_bytes -= weight;
        }
        Ok(())
    }
}
