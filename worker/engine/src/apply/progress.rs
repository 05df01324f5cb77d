//! How the stored state moves when everything up to a commit has been written.

use tailrace_model::{Commit, TableId};

use super::batch::Origin;
use crate::state::{Checkpoint, Standpoint, TablePhase, TaskState, Update};

/// `planned` is what the changes themselves do to the state. It comes last, and so has the last word.
pub(super) fn advance(
    state: &TaskState,
    origin: &Origin,
    commit: Commit,
    planned: Vec<Update>,
) -> Vec<Update> {
    let phase_of = |id: &TableId| state.tables.get(id).map(|table| &table.phase);
    // An earlier commit may have suspended a table that later batches still name.
    let takes_changes =
        |id: &TableId| matches!(phase_of(id), Some(TablePhase::CatchingUp(_) | TablePhase::Streaming { .. }));
    let mut updates = Vec::new();
    let mut set =
        |id: &TableId, phase| updates.extend(takes_changes(id).then(|| Update::Phase(id.clone(), phase)));
    match origin {
        Origin::Repair(_) => {}
        Origin::Cache(id) => set(id, TablePhase::CatchingUp(Standpoint::at(commit.position))),
        Origin::Lane(tables) => {
            tables.iter().for_each(|id| set(id, TablePhase::Streaming { since: commit.position }))
        }
        Origin::Stream { joining } => {
            // After a restart the stream may be read again from before the checkpoint, for such tables alone.
            let checkpoint = state.checkpoint.filter(|checkpoint| commit.position >= checkpoint.position);
            for (id, at) in joining {
                let at = at.advanced(commit.position);
                set(
                    id,
                    checkpoint
                        .map_or(TablePhase::CatchingUp(at), |_| TablePhase::Streaming { since: at.position }),
                );
            }
            let joined =
                joining.iter().filter(|(id, _)| matches!(phase_of(id), Some(TablePhase::CatchingUp(_))));
            let is_held = state.holding > joined.count()
                || planned
                    .iter()
                    .any(|update| matches!(update, Update::Phase(_, phase) if phase.holds_log()));
            updates.extend(checkpoint.map(|old| {
                Update::Checkpoint(Checkpoint {
                    position: commit.position,
                    restart: if is_held { old.restart } else { old.restart.max(commit.restart) },
                    commit_time_micros: commit.time_micros.or(old.commit_time_micros),
                })
            }));
        }
    }
    updates.extend(planned);
    updates
}
