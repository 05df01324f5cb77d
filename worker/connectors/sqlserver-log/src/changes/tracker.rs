//! Follows transactions through the log, and hands what they do to a sink.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tailrace_model::{Error, Operation, Result, TransactionId};

use super::{At, Effect, Owner, Schema, Sink, bare, fragments::Fragments, rows::RowRecord, stop};
use crate::{
    Lsn, Unreadable,
    catalog::Shape,
    data::UnitId,
    log::{PageChange, Record, context, operation},
    values::datetime_ticks,
};

/// A point from which the log can be followed, given the catalog that was committed by then.
#[derive(Clone, Debug, Default)]
pub struct Milestone {
    pub lsn: Lsn,
    /// The transactions that were open there, each with its first record.
    pub open: HashMap<TransactionId, Lsn>,
}

impl Milestone {
    /// Where reading must begin.
    pub fn first_needed(&self) -> Lsn {
        self.open.values().copied().fold(self.lsn, Lsn::min)
    }
}

#[derive(Default)]
struct Transaction {
    first: Lsn,
    /// We have seen its BEGIN, and so all of it.
    is_whole: bool,
    /// It arranges pages, and changes no row.
    is_system: bool,
    is_truncate: bool,
    is_ddl: bool,
    replicated: u32,
    /// Flagged as replicated too. Whether the commit counts them is not known.
    two_phase: u32,
    /// A heap in which it has moved a row, which a replicated record must account for.
    moved_in: Option<Arc<Shape>>,
    fragments: Option<Box<Fragments>>,
}

pub struct Tracker<S> {
    pub schema: S,
    start: Milestone,
    open: HashMap<TransactionId, Transaction>,
    /// Units with pages that the log backup being read holds in place of their records.
    pub minimally_logged: HashSet<UnitId>,
    /// The owner of the partition that was changed last.
    recent: Option<(u64, Owner)>,
    buffer: Vec<u8>,
}

impl<S: Schema> Tracker<S> {
    /// Records are to be fed from [`Milestone::first_needed`].
    pub fn new(schema: S, start: Milestone) -> Self {
        let (open, minimally_logged) = Default::default();
        Self { schema, start, open, minimally_logged, recent: None, buffer: Vec::new() }
    }

    /// Once every record before `lsn` has been fed.
    pub fn milestone(&self, lsn: Lsn) -> Milestone {
        Milestone { lsn, open: self.open.iter().map(|(id, open)| (*id, open.first)).collect() }
    }

    /// To be called if the schema changes other than through [`Schema::edit`].
    pub fn forget_shapes(&mut self) {
        self.recent = None;
    }

    /// `images` is the row before and after an update, for a caller that follows pages.
    #[inline]
    pub fn feed(
        &mut self,
        lsn: Lsn,
        record: Record<'_>,
        images: Option<(&[u8], &[u8])>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(id) = record.transaction() else { return Ok(()) };
        if lsn < self.start.lsn && !self.start.open.contains_key(&id) {
            return Ok(());
        }
        let open =
            self.open.entry(id).or_insert_with(|| Transaction { first: lsn, ..Transaction::default() });
        let at = At { id, first: open.first, lsn };
        match record.operation() {
            operation::BEGIN_XACT => open.begin(record),
            operation::COMMIT_XACT => return self.commit(at, record, sink),
            operation::ABORT_XACT => {
                self.undo(id, Lsn::default());
                self.open.remove(&id);
                sink.abort(id);
            }
            code if operation::TWO_PHASE.contains(&code) => {
                open.two_phase += u32::from(record.is_replicated())
            }
            // One rule covers rollbacks, savepoints, failed statements and accelerated recovery.
            _ if let Some(kept) = record.undoes_to() => {
                self.undo(id, kept);
                sink.undo(id, kept);
            }
            _ => {
                open.replicated += u32::from(record.is_replicated());
                match record.page_change() {
                    // A bulk load allocates its pages in system transactions.
                    Some(change)
                        if open.is_system
                            && record.operation() != operation::FORMAT_PAGE
                            && !self.minimally_logged.contains(&change.unit) => {}
                    Some(change) => return self.page_changed(at, record, change, images, sink),
                    None if record.is_replicated()
                        && !operation::FOR_REPLICATION.contains(&record.operation()) =>
                    {
                        return Err(unknown_record(
                            lsn,
                            &format!("has the unknown operation {}", record.operation()),
                        ));
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn undo(&mut self, id: TransactionId, kept: Lsn) {
        let Some(open) = self.open.get_mut(&id) else { return };
        open.fragments.iter_mut().for_each(|fragments| fragments.undo(kept));
        if open.is_ddl {
            self.schema.undo(id, kept);
            self.recent = None;
        }
    }

    #[inline]
    fn page_changed(
        &mut self,
        at: At,
        record: Record<'_>,
        change: PageChange,
        images: Option<(&[u8], &[u8])>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        use context::*;
        let is_on_rows =
            record.is_row_change() && matches!(record.context(), HEAP | CLUSTERED | MARK_AS_GHOST);
        if is_on_rows && self.schema.edit(at.id, at.lsn, record) {
            self.recent = None;
            self.open.entry(at.id).and_modify(|open| open.is_ddl = true);
        } else if is_on_rows && !self.minimally_logged.contains(&change.unit) {
            return self.row_changed(at, record, images, sink);
        } else if let Some((shape, cause)) = self.other_change(at, record, change, sink) {
            self.report(at, &shape, Effect::Stop(cause), sink);
        }
        Ok(())
    }

    /// Returns the table that the change stops, and why.
    fn other_change(
        &mut self,
        at: At,
        record: Record<'_>,
        change: PageChange,
        sink: &mut impl Sink,
    ) -> Option<(Arc<Shape>, Unreadable)> {
        let open = self.open.get_mut(&at.id)?;
        let has_content = record.operation() == operation::FORMAT_PAGE && record.format()?.1;
        let is_large =
            record.is_row_change() && matches!(record.context(), context::TEXT_MIX | context::TEXT_TREE);
        let cause = if self.minimally_logged.contains(&change.unit) {
            let remedy = "keep the database in the full recovery model; then take a full backup, and reload the table through spec.reloads";
            Unreadable::new(
                "minimally-logged",
                "a minimally logged operation wrote its pages, and logged no rows",
                remedy,
            )
        } else if has_content {
            Unreadable::unlogged("a bulk load logged whole pages in place of rows")
        } else if is_large {
            let shape = self.schema.unit(change.unit).filter(|shape| sink.wants(shape, at.lsn, true))?;
            let written = record
                .row_change()
                .and_then(|row| open.fragments.get_or_insert_default().write(&shape, at.lsn, change, row));
            return written.is_none().then(|| (shape, Unreadable::off_row()));
        } else if record.is_replicated()
            && !record.is_row_change()
            && record.operation() != operation::FORMAT_PAGE
        {
            Unreadable::unlogged(format!(
                "a replicated record has the unknown operation {}",
                record.operation()
            ))
        } else {
            return None;
        };
        Some((self.schema.unit(change.unit)?, cause))
    }

    #[inline]
    fn row_changed(
        &mut self,
        at: At,
        record: Record<'_>,
        images: Option<(&[u8], &[u8])>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let id = record.partition().unwrap_or_default();
        self.recent.take_if(|(recent, _)| *recent != id);
        let (_, owner) = self.recent.get_or_insert_with(|| (id, self.schema.partition(id)));
        let Some(open) = self.open.get_mut(&at.id) else { return Ok(()) };
        let (shape, partition) = match owner {
            Owner::Table(shape, partition) => (&*shape, *partition),
            Owner::Unknown if record.is_replicated() => {
                return Err(unknown_record(at.lsn, &format!("is of the unknown partition {id}")));
            }
            // DDL keeps its work in partitions that the catalog never lists.
            Owner::Unknown if !open.is_ddl && id != 0 && !UnitId::new(id).is_system() => {
                return sink.unknown_partition(at, id);
            }
            _ => return Ok(()),
        };
        if open.is_ddl {
            for (shape, effect) in self.schema.effects(at.id, false, open.is_truncate) {
                report(at, &shape, effect, sink);
            }
        }
        if !sink.wants(shape, at.lsn, true) {
            return Ok(());
        }
        if shape.layout.fault.is_some() {
            sink.change(at, bare(&shape.layout, Operation::Define));
            return Ok(());
        }
        let (row, mut none) =
            (RowRecord { at, record, shape, partition, images, is_ddl: open.is_ddl }, Fragments::default());
        if row.is_move() {
            open.moved_in = Some(shape.clone());
        }
        if let Err(cause) =
            row.decode(open.fragments.as_deref_mut().unwrap_or(&mut none), &mut self.buffer, sink)
        {
            report(at, shape, Effect::Stop(cause), sink);
        }
        Ok(())
    }

    /// After any truncate that came before it.
    fn report(&mut self, at: At, shape: &Arc<Shape>, effect: Effect, sink: &mut impl Sink) {
        for (shape, earlier) in self.schema.effects(at.id, false, false) {
            report(at, &shape, earlier, sink);
        }
        report(at, shape, effect, sink);
    }

    #[inline]
    fn commit(&mut self, at: At, record: Record<'_>, sink: &mut impl Sink) -> Result<()> {
        let Some(open) = self.open.remove(&at.id) else { return Ok(()) };
        if let Some(stated) = record.replicated_count()
            && (open.replicated > stated || open.is_whole && open.replicated + open.two_phase < stated)
        {
            let cause = format!("commits {stated} replicated records, but {} were read", open.replicated);
            return Err(unknown_record(at.lsn, &cause));
        }
        if open.is_ddl {
            self.recent = None;
            for (shape, effect) in self.schema.effects(at.id, true, open.is_truncate) {
                report(at, &shape, effect, sink);
            }
        }
        for shape in open.fragments.into_iter().flat_map(|fragments| fragments.unclaimed()) {
            report(at, &shape, Effect::Stop(Unreadable::off_row()), sink);
        }
        if let Some(shape) = open.moved_in.filter(|_| open.replicated == 0) {
            let cause = Unreadable::unlogged("a row of its heap was changed, and CDC did not log it whole");
            report(at, &shape, Effect::Stop(cause), sink);
        }
        sink.commit(at, record.commit_time().and_then(datetime_ticks));
        Ok(())
    }
}

impl Transaction {
    #[inline]
    fn begin(&mut self, record: Record<'_>) {
        (self.is_whole, self.is_system) = (true, record.is_system());
        self.is_truncate = !self.is_system && record.is_named("TRUNCATE TABLE");
    }
}

fn report(at: At, shape: &Arc<Shape>, effect: Effect, sink: &mut impl Sink) {
    if !sink.wants(shape, at.lsn, !matches!(effect, Effect::Define)) {
        return;
    }
    match effect {
        Effect::Truncate(lsn) => sink.change(At { lsn, ..at }, bare(&shape.layout, Operation::Truncate)),
        Effect::Define => sink.change(at, bare(&shape.layout, Operation::Define)),
        Effect::Stop(cause) => stop(sink, at, &shape.layout, cause.problem(&shape.table().name)),
    }
}

/// It names no table that we know, so nothing after it can be trusted.
fn unknown_record(lsn: Lsn, cause: &str) -> Error {
    let remedy = r#"take a full backup, and add {id: <a new id>, tables: ["*"]} to spec.reloads"#;
    Error::setup("unknown-record", format!("the log record at {lsn} {cause}"), remedy)
}
