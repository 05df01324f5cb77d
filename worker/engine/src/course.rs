//! How far a session is to go.

use tailrace_crds::{Phase, ReplicationTaskSpec, StopPoint};

use crate::state::{TablePhase, TaskState};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// A run that was to end has applied all that the source had at its start.
    CaughtUp,
    /// The manifest lets the task go no further: it is Completed or Stopped.
    Rest(Phase),
    /// What is left to do takes a new session.
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Course {
    AtOnce(Ending),
    /// Loaded tables take no changes.
    AfterLoads(Ending),
    /// Once every table has joined the stream, and that has reached the session's mark.
    AtMark(Ending),
    Forever,
}

impl Course {
    pub fn of(spec: &ReplicationTaskSpec, state: &TaskState, is_one_off: bool) -> Self {
        let stopped = Ending::Rest(Phase::Stopped);
        let after_loads = |ending| {
            if state.any_table(TablePhase::is_loading) {
                Self::AfterLoads(ending)
            } else {
                Self::AtOnce(ending)
            }
        };
        match spec.full_load.stop_at.iter().min() {
            Some(StopPoint::AfterCreatingTables) => Self::AtOnce(stopped),
            _ if !spec.changes.enabled => after_loads(Ending::Rest(Phase::Completed)),
            Some(StopPoint::BeforeCachedChanges) => after_loads(stopped),
            // The next session's mark then covers all that was changed during the load.
            Some(StopPoint::AfterCachedChanges) if state.any_table(TablePhase::is_loading) => {
                Self::AfterLoads(Ending::Restart)
            }
            Some(StopPoint::AfterCachedChanges)
                if state.any_table(|phase| matches!(phase, TablePhase::CatchingUp(_))) =>
            {
                Self::AtMark(stopped)
            }
            Some(StopPoint::AfterCachedChanges) => Self::AtOnce(stopped),
            None if is_one_off => Self::AtMark(Ending::CaughtUp),
            None => Self::Forever,
        }
    }

    pub fn joins(self) -> bool {
        matches!(self, Self::AtMark(_) | Self::Forever)
    }
}
