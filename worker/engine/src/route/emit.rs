//! Puts a change into the batch as the target is to get it, with its rows of history.

use tailrace_model::{Change, Operation, Position, Result};
use tailrace_transform::Header;

use super::{batcher::Batcher, table::Route};
use crate::{
    apply::Alteration,
    history::{Numbering, Recorder},
    session::Session,
    state::Update,
};

pub(super) struct Emitter {
    /// Of the transaction that is being routed.
    pub commit_micros: Option<i64>,
    /// Its rows were read again, and are no changes of the source.
    pub is_repairing: bool,
    /// Only if the task has a use for it.
    numbering: Option<Numbering>,
    /// A transaction's order, as the source shows it and in hexadecimal.
    shown: (Option<Position>, String, String),
    buffers: [Vec<u8>; 2],
    history_buffer: Vec<u8>,
}

impl Emitter {
    pub fn new(session: &Session) -> Self {
        let numbering =
            session.store.state().sequence.filter(|_| session.numbers_changes()).map(Numbering::new);
        let (shown, buffers, history_buffer) = Default::default();
        Self { commit_micros: None, is_repairing: false, numbering, shown, buffers, history_buffer }
    }

    /// Unless `is_applied`, the change is only recorded.
    #[inline]
    pub fn emit(
        &mut self,
        session: &Session,
        route: &Route,
        (order, change): (Position, Change<'_>),
        is_applied: bool,
        batcher: &mut Batcher,
    ) -> Result<()> {
        let Some(projection) = &route.projection else { return Ok(()) };
        let mut header = Header::default();
        if (projection.transform.is_some() || route.history.is_some()) && !self.is_repairing {
            if let Some(numbering) = &mut self.numbering
                && numbering.next(self.commit_micros)
            {
                let updates = vec![Update::Sequence(numbering.sequence)];
                batcher.alter(order, change, Alteration { updates, ..Alteration::default() });
            }
            if self.shown.0 != Some(order) {
                self.shown = (Some(order), session.source.show(order), format!("{:032x}", order.0));
            }
            let sequence = self.numbering.as_ref().map_or("", |numbering| &numbering.text);
            header = Header {
                commit_micros: self.commit_micros,
                position: &self.shown.1,
                transaction: &self.shown.2,
                sequence,
            };
        }
        let Some(change) = projection.change(change, header, &mut self.buffers)? else { return Ok(()) };
        let settings = &session.spec.store_changes;
        if is_applied && !settings.replaces_apply() {
            batcher.push(order, without_needless_image(change));
        }
        if let Some(layout) = route.history.as_ref().filter(|_| !self.is_repairing) {
            let recorder = Recorder { settings, task: &session.fence.identity, layout, header };
            recorder.record(change, &mut self.history_buffer, |row| batcher.push(order, row));
        }
        Ok(())
    }
}

/// A key that stays the same finds the row without it.
#[inline]
fn without_needless_image(change: Change<'_>) -> Change<'_> {
    let (Operation::Update, Some(before), Some(after)) = (change.operation, change.before, change.after)
    else {
        return change;
    };
    let table = &change.layout.table;
    let is_needed = table.key.is_empty()
        || table.key_is_deferrable
        || table.key.iter().any(|column| before.cell(*column) != after.cell(*column));
    Change { before: change.before.filter(|_| is_needed), ..change }
}
