//! Merges the change tables' rows between two positions into transactions, in bounded memory.

use std::{cmp::Reverse, collections::BinaryHeap};

use tailrace_model::{Error, Kind, Position, Result};

use super::cursor::Cursor;
use crate::{
    source::{follower::Follower, instances, lsn, outbox::Outbox},
    tds::{Connection, Param, Statement},
};

/// What all first pages hold together, and what a later one holds.
const FIRST_PAGES_BYTES: usize = 32 << 20;
const PAGE_BYTES: usize = 2 << 20;
const TABLES_AT_A_TIME: usize = 200;

pub struct Window<'a> {
    pub follower: &'a Follower,
    pub sends_old_images: bool,
    pub from: Position,
    pub to: Position,
    pub commits: &'a [(Position, Option<i64>)],
}

impl Window<'_> {
    /// Returns the last commit that it sent.
    pub async fn send(&self, connection: &mut Connection, out: &mut Outbox) -> Result<Option<Position>> {
        self.follower.ensure_covered(&self.follower.instances, self.from)?;
        let tables = self.follower.tables.values();
        let mut cursors: Vec<_> = tables
            .filter_map(|table| {
                Some(Cursor::new(&table.shape, table.instance.as_ref()?, self.sends_old_images))
            })
            .collect();
        let share = FIRST_PAGES_BYTES / cursors.len().max(1);
        for cursors in cursors.chunks_mut(TABLES_AT_A_TIME) {
            self.fetch(connection, cursors, share).await?;
        }
        let heads =
            cursors.iter().enumerate().filter_map(|(index, cursor)| Some(Reverse((cursor.head()?, index))));
        let (mut heads, mut open): (BinaryHeap<_>, _) = (heads.collect(), None);
        while let Some(Reverse((place, index))) = heads.pop() {
            if let Some(earlier) = open.replace(place.commit).filter(|earlier| *earlier != place.commit) {
                out.commit(earlier, self.time_of(earlier)).await?;
            }
            if out.changes.open_transaction().is_none() {
                out.changes.announce(place.commit, self.time_of(place.commit));
            }
            cursors[index].emit(&mut out.changes)?;
            out.send_if_full(place.commit).await?;
            if cursors[index].head().is_none() && cursors[index].may_have_more() {
                self.fetch(connection, &mut cursors[index..=index], PAGE_BYTES.min(8 * share)).await?;
            }
            heads.extend(cursors[index].head().map(|place| Reverse((place, index))));
        }
        if let Some(last) = open {
            out.commit(last, self.time_of(last)).await?;
        }
        Ok(open)
    }

    fn time_of(&self, commit: Position) -> Option<i64> {
        self.commits[self.commits.binary_search_by_key(&commit, |(position, _)| *position).ok()?].1
    }

    /// One round trip for all of these tables.
    async fn fetch(
        &self,
        connection: &mut Connection,
        cursors: &mut [Cursor<'_>],
        bytes: usize,
    ) -> Result<()> {
        let mut statement = Statement::with("", [self.from, self.to].map::<_, Param>(lsn::to_binary));
        cursors.iter_mut().for_each(|cursor| cursor.ask(&mut statement, bytes));
        // Clean-up raises the start before it deletes, so only a look afterwards shows that no row was missed.
        statement.push(instances::STARTS);
        statement.push("SELECT object_id, modify_date FROM sys.tables");
        let mut after = Vec::new();
        let read = async {
            let mut reply = connection.stream(statement).await?;
            while let Some(row) = reply.next().await? {
                match cursors.get_mut(row.set()) {
                    Some(cursor) => cursor.accept(&row)?,
                    None => after.push(row),
                }
            }
            Ok(())
        };
        read.await.map_err(
            |error: Error| if crate::tds::has_number(&error, NO_SUCH_OBJECT) { altered() } else { error },
        )?;
        for row in after.iter().filter(|row| row.set() > cursors.len()) {
            let known = self.follower.tables.get(&row.int(0)?).map(|table| &table.shape.definition.modified);
            if known.is_some() && known != row.shown(1)?.as_ref() {
                return Err(altered());
            }
        }
        let instances = instances::starts(after.iter().filter(|row| row.set() == cursors.len()))?;
        if self.follower.tables.keys().any(|id| !instances.contains_key(id)) {
            return Err(altered());
        }
        self.follower.ensure_covered(&instances, self.from)
    }
}

const NO_SUCH_OBJECT: u32 = 208;

fn altered() -> Error {
    let message = "a table or its capture instance was altered while its changes were read";
    Error::new(Kind::Transient, "table-altered", message, "none; they are read again")
}
