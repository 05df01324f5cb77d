//! Follows the catalog, for changes of definition that no row change announces.
//!
//! A definition that was read when the log ended at some position is true of every transaction
//! that commits later, so it is due once the stream gets there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tailrace_model::{Problem, Result};

use super::{
    catalog::{Catalog, Definition, TABLES_AT_ONCE},
    lsn::Lsn,
};
use crate::wire::{Connection, Pool};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Polls of a large catalog are spaced out to take no more than one part in this many of the time.
const POLL_DUTY: u32 = 50;

/// Differs whenever a row of these catalogs has been written.
const CATALOG_STAMP: &str = "SELECT count(*) || '/' || sum(hashint8(xmin::text::int8)) FROM (
    SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0
    UNION ALL SELECT xmin FROM pg_attrdef UNION ALL SELECT xmin FROM pg_index
    UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_namespace
    UNION ALL SELECT xmin FROM pg_type UNION ALL SELECT xmin FROM pg_enum
    UNION ALL SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel
    UNION ALL SELECT xmin FROM pg_publication_namespace) written";

pub struct Watcher {
    pub catalog: Catalog,
    oids: Vec<u32>,
    /// The catalog's stamp before the last whole poll. Held for the length of a poll.
    stamp: tokio::sync::Mutex<String>,
    /// Held from a read until it is recorded, so that an older one never replaces a newer.
    reading: tokio::sync::Mutex<()>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Without the tables that have been dropped.
    latest: BTreeMap<u32, (Arc<Definition>, Lsn)>,
    /// The entries of `latest` that capture has yet to reach.
    due: BTreeSet<(Lsn, u32)>,
}

impl Watcher {
    pub fn new(catalog: Catalog, oids: Vec<u32>) -> Self {
        Self { catalog, oids, stamp: Default::default(), reading: Default::default(), seen: Mutex::default() }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns only with an error.
    pub async fn keep_polling(&self, pool: &Pool) -> Result<()> {
        let mut pause = POLL_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let (mut connection, began) = (pool.lease().await?, Instant::now());
            if self.poll(&mut connection).await? {
                Lsn::mark(&mut connection).await?;
            }
            pause = (began.elapsed() * POLL_DUTY).clamp(POLL_INTERVAL, 30 * POLL_INTERVAL);
        }
    }

    /// Returns whether a definition has changed.
    pub async fn poll(&self, connection: &mut Connection) -> Result<bool> {
        let mut polled = self.stamp.lock().await;
        let (stamp, mut has_changed) = (connection.value(CATALOG_STAMP, &[]).await?, false);
        if *polled != stamp {
            for chunk in self.oids.chunks(TABLES_AT_ONCE) {
                has_changed |= self.refresh(connection, chunk).await?;
            }
            *polled = stamp;
        }
        Ok(has_changed)
    }

    pub async fn refresh(&self, connection: &mut Connection, oids: &[u32]) -> Result<bool> {
        let _turn = self.reading.lock().await;
        let mut definitions = self.catalog.read(connection, oids).await?;
        let position = Lsn::current(connection).await?;
        let (mut seen, mut has_changed) = (self.seen(), false);
        for oid in oids {
            let definition = definitions.remove(oid);
            if seen.latest.get(oid).map(|(latest, _)| &**latest) == definition.as_ref() {
                continue;
            }
            if let Some((_, earlier)) = seen.latest.remove(oid) {
                seen.due.remove(&(earlier, *oid));
            }
            if let Some(definition) = definition {
                seen.latest.insert(*oid, (Arc::new(definition), position));
                seen.due.insert((position, *oid));
            }
            has_changed = true;
        }
        Ok(has_changed)
    }

    pub fn latest(&self, oid: u32) -> Option<Arc<Definition>> {
        self.seen().latest.get(&oid).map(|(definition, _)| definition.clone())
    }

    /// Takes a definition that holds from this position on.
    #[inline]
    pub fn next_due(&self, position: Lsn) -> Option<Arc<Definition>> {
        let mut seen = self.seen();
        seen.due.first().filter(|(due, _)| *due <= position)?;
        let (_, oid) = seen.due.pop_first()?;
        seen.latest.get(&oid).map(|(definition, _)| definition.clone())
    }

    pub fn is_binary(&self) -> bool {
        self.catalog.is_native && self.seen().latest.values().all(|(definition, _)| definition.is_binary)
    }

    /// Among them, a new partition without a replica identity, in which the application cannot update.
    pub fn warnings(&self) -> Vec<Problem> {
        let warning = |(definition, _): &(Arc<Definition>, Lsn)| {
            definition.refusal.as_ref().map(|error| (*error.problem).clone())
        };
        self.seen().latest.values().filter_map(warning).take(10).collect()
    }
}
