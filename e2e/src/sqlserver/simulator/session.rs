//! A session and its transaction.

use std::net::TcpStream;

use super::{
    Outcome, Stop, fail,
    log::{Body, Change, Lsn},
    storage::{Id, Lock, Row, State, Table},
    value::Key,
};

#[derive(Default)]
pub struct Session {
    pub id: Id,
    pub login: String,
    pub program: String,
    pub socket: Option<TcpStream>,
    pub is_in_transaction: bool,
    pub transaction: Transaction,
    pub wants_snapshot: bool,
    pub aborts_on_error: bool,
    pub lock_timeout: Option<std::time::Duration>,
    pub identity_insert: Option<Id>,
    pub row_count: usize,
    pub waits_for: Option<Id>,
    /// The table and columns that an `INSERT BULK` has announced.
    pub bulk: Option<(Id, Vec<usize>)>,
}

#[derive(Default)]
pub struct Transaction {
    pub id: Id,
    pub snapshot: Option<Lsn>,
    /// Its first and its latest log record.
    pub logged: Option<(Lsn, Lsn)>,
    pub replicated_count: u32,
    pub savepoints: Vec<(String, usize, Lsn)>,
    pub undo: Vec<Undo>,
}

pub enum Undo {
    Row { table: Id, key: Vec<Key>, earlier: Option<(Id, Option<Row>)>, change: Change, previous_lsn: Lsn },
    Table(Id, Option<Table>),
}

/// For what only reads.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub state: &'a State,
    pub session: &'a Session,
}

/// For what writes.
pub struct Work<'a> {
    pub state: &'a mut State,
    pub session: &'a mut Session,
}

impl Work<'_> {
    pub fn context(&self) -> Context<'_> {
        Context { state: self.state, session: self.session }
    }

    pub fn find(&self, path: &[String]) -> Outcome<Id> {
        Ok(self.state.find(self.session, path)?.definition.id)
    }

    pub fn lock(&mut self, table: Id, mode: Lock) -> Outcome {
        match self.state.blocker(self.session.id, table, Some(mode)) {
            Some(holder) => Err(Stop::Blocked(holder)),
            None => Ok(_ = self.state.locks.insert((table, self.session.id, mode))),
        }
    }

    /// Returns the record's LSN, and that of the transaction's record before it.
    pub fn log(&mut self, body: Body<'_>) -> (Lsn, Lsn) {
        let (log, transaction) = (&mut self.state.log, &mut self.session.transaction);
        let (begin, previous) = transaction.logged.unwrap_or_else(|| {
            let begin = log.append(transaction.id, 0, Body::Begin);
            (begin, begin)
        });
        let lsn = log.append(transaction.id, previous, body);
        transaction.logged = Some((begin, lsn));
        (lsn, previous)
    }

    /// `sequence` is the row's number in its statement.
    pub fn write(
        &mut self,
        table: Id,
        key: Vec<Key>,
        after: Option<Row>,
        is_insert: bool,
        sequence: usize,
    ) -> Outcome {
        self.lock(table, Lock::Intent)?;
        let (me, is_replicated) = (self.session.id, self.state.cdc.tracks(table));
        let Table { definition, rows, .. } = self.state.table(table);
        let slot = rows.entry(key.clone()).or_default();
        if let Some((holder, _)) = slot.pending.as_ref().filter(|(holder, _)| *holder != me) {
            return Err(Stop::Blocked(*holder));
        }
        let before = slot.visible(me, Lsn::MAX).cloned();
        if is_insert && before.is_some() {
            return fail(
                2627,
                format!("Violation of PRIMARY KEY constraint. The duplicate key value is ({after:?})."),
            );
        }
        let earlier = slot.pending.replace((me, after.clone()));
        let (change, mut previous_lsn) =
            (Change { table: definition.clone(), before, after, sequence, is_replicated }, 0);
        if !change.table.is_temporary() {
            if is_replicated && let Some(fragment) = super::rows::large_value(&change) {
                self.log(Body::Fragment(&change.table, &fragment));
            }
            previous_lsn = self.log(Body::Change(&change)).1;
            self.session.transaction.replicated_count += u32::from(is_replicated);
        }
        self.session.transaction.undo.push(Undo::Row { table, key, earlier, change, previous_lsn });
        Ok(())
    }

    /// Locks a table, which may be still to come, for a change of definition.
    pub fn keep_for_undo(&mut self, table: Id) -> Outcome {
        self.lock(table, Lock::Schema)?;
        self.session.transaction.undo.push(Undo::Table(table, self.state.tables.get(&table).cloned()));
        Ok(())
    }

    pub fn undo_to(&mut self, length: usize) {
        while self.session.transaction.undo.len() > length {
            match self.session.transaction.undo.pop() {
                Some(Undo::Row { table, key, earlier, change, previous_lsn }) => {
                    self.state.table(table).rows.entry(key).or_default().pending = earlier;
                    if previous_lsn > 0 {
                        self.state.log.append(
                            self.session.transaction.id,
                            previous_lsn,
                            Body::Compensation(&change),
                        );
                    }
                }
                Some(Undo::Table(id, Some(table))) => drop(self.state.tables.insert(id, table)),
                Some(Undo::Table(id, None)) => drop(self.state.tables.remove(&id)),
                None => {}
            }
        }
    }

    pub fn finish(&mut self, commits: bool) {
        if !commits {
            self.undo_to(0);
        }
        let Transaction { logged, replicated_count, .. } = self.session.transaction;
        let end = logged.map(|(begin, _)| self.log(Body::End { commits, begin, replicated_count }).0);
        let (me, lsn, mut changes) = (self.session.id, end.unwrap_or(0), Vec::new());
        let next = Transaction { id: self.state.next_id(), ..Transaction::default() };
        for undo in std::mem::replace(&mut self.session.transaction, next).undo {
            let (table, key) = match undo {
                Undo::Row { table, key, change, .. } => {
                    changes.extend(change.is_replicated.then_some(change));
                    (table, Some(key))
                }
                Undo::Table(table, _) => (table, None),
            };
            let Some(table) = self.state.tables.get_mut(&table) else { continue };
            let slots = match key {
                Some(key) => table.rows.range_mut(key.clone()..=key),
                None => table.rows.range_mut::<Vec<Key>, _>(..),
            };
            slots.for_each(|(_, slot)| {
                slot.versions
                    .extend(slot.pending.take_if(|(owner, _)| *owner == me).map(|(_, row)| (lsn, row)))
            });
        }
        if let Some((begin, _)) = logged.filter(|_| !changes.is_empty()) {
            self.state.cdc.pending.push_back(super::cdc::Committed {
                begin,
                lsn,
                time: super::log::local_time(),
                changes,
            });
        }
        self.state.locks.retain(|(_, holder, _)| *holder != me);
        self.session.is_in_transaction = false;
    }
}
