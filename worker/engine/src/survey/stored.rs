//! Stored tables that have left the selection, come back, or been given leave to go on.

use std::collections::BTreeMap;

use tailrace_crds::DdlAction;
use tailrace_model::{Ddl, Layout, Position, Step, TableId};

use super::{Census, Survey, Surveyor, removal};
use crate::{
    route::needs_reload,
    state::{TablePhase, TableState, Update},
};

/// What has become of a table that is no longer the task's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gone {
    Kept,
    Dropped,
}

impl Surveyor<'_> {
    pub(super) fn review_stored(&self, census: &Census, survey: &mut Survey) -> BTreeMap<TableId, Gone> {
        let mut gone = BTreeMap::new();
        let is_starting = self.spec.changes.start_from.is_some() && self.state.resume_position().is_none();
        for (id, table) in &self.state.tables {
            if !census.selected.contains_key(id) {
                gone.extend(self.see_off(id, table, census, survey).map(|fate| (id.clone(), fate)));
            } else if !census.reloaded.contains(id) && !self.follow_edit(id, table, survey) {
                survey.updates.extend(
                    self.next_phase(table, is_starting).map(|phase| Update::Phase(id.clone(), phase)),
                );
            }
        }
        gone
    }

    /// For a table that is selected.
    fn next_phase(&self, table: &TableState, is_starting: bool) -> Option<TablePhase> {
        let suspend =
            |reason| TablePhase::Suspended { problem: needs_reload(&table.definition.name, reason) };
        let ddl = &self.spec.ddl;
        Some(match &table.phase {
            TablePhase::Retired | TablePhase::Dropped => {
                suspend("it missed changes while the task did not select it")
            }
            TablePhase::Loaded if is_starting => TablePhase::Streaming { since: Position::default() },
            TablePhase::Loaded if self.spec.changes.enabled => {
                suspend("it was loaded while changes were disabled")
            }
            TablePhase::Held { kinds, .. } if kinds.is_empty() && !self.retries => return None,
            TablePhase::Held { at, kinds, approval, .. } => {
                let is_held = kinds.iter().any(|kind| kind.action(ddl, &table.mapping) == DdlAction::Hold);
                (!is_held || ddl.approvals.contains(approval)).then_some(TablePhase::CatchingUp(*at))?
            }
            _ => return None,
        })
    }

    /// For a table that is not. `None` while it still has its name in the target.
    fn see_off(
        &self,
        id: &TableId,
        table: &TableState,
        census: &Census,
        survey: &mut Survey,
    ) -> Option<Gone> {
        let name = &table.definition.name;
        let is_wanted = census.selector.selects(name)
            || table.mapping.name.as_ref().is_some_and(|kept| census.selector.selects(kept));
        let is_flowing = matches!(table.phase, TablePhase::Streaming { .. } | TablePhase::CatchingUp(_));
        let mut set =
            |phase| survey.updates.extend((table.phase != phase).then(|| Update::Phase(id.clone(), phase)));
        if is_wanted
            && is_flowing
            && self.spec.changes.enabled
            && !self.settled.contains(id)
            && !census.reloaded.contains(id)
        {
            survey.leaving.insert(id.clone());
            return None;
        }
        if !is_wanted || census.listed.contains(id) || table.phase == TablePhase::Retired {
            set(TablePhase::Retired);
            return Some(Gone::Kept);
        }
        let is_followed = match self.decide(id, name, &removal(), &table.mapping) {
            Ok(is_followed) => is_followed,
            Err(problem) => {
                set(TablePhase::Dropped);
                survey.refused.insert(id.clone(), (name.clone(), problem));
                return None;
            }
        };
        set(TablePhase::Retired);
        survey.record(name, table.version + 1, removal());
        // A shared table is the other sources' too.
        let is_followed = is_followed && !table.mapping.recipe.is_merged();
        if is_followed {
            survey.steps.push(Step::Ddl(Ddl::DropTable(Layout::neutral(table.in_target()))));
            survey.updates.push(Update::Forget(id.clone()));
        }
        Some(if is_followed { Gone::Dropped } else { Gone::Kept })
    }
}
