//! Decides when a healthy session ends: it has caught up, or the set of tables has changed.

use std::time::Duration;

use tailrace_model::{Kind, Result, Source, TaskKey};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{
    monitor::Monitor,
    session::{Activity, Ending, Session},
    state::{TablePhase, TaskState},
    survey::Surveyor,
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn watch(session: &Session, is_one_off: bool) -> Result<Ending> {
    tokio::select! {
        ending = await_mark(session, is_one_off) => Ok(ending),
        // A run that is to end takes the tables as it found them.
        outcome = await_new_tables(session), if !is_one_off => outcome.map(|()| Ending::Restart),
    }
}

async fn await_mark(session: &Session, is_one_off: bool) -> Ending {
    let (mut states, mut activities) = (session.store.subscribe(), session.activity.subscribe());
    loop {
        let activity = *activities.borrow_and_update();
        if let Some(ending) = judge(session, &states.borrow_and_update(), activity, is_one_off) {
            return ending;
        }
        tokio::select! {
            _ = states.changed() => {}
            _ = activities.changed() => {}
        }
    }
}

fn judge(session: &Session, state: &TaskState, activity: Activity, is_one_off: bool) -> Option<Ending> {
    // A new session would cost the loads their snapshot.
    if activity.is_loading {
        return None;
    }
    let is_loading = |phase: &TablePhase| matches!(phase, TablePhase::Loading { .. });
    let has_lapsed = state.holding > activity.failed_loads
        && state.tables.values().filter(|table| is_loading(&table.phase)).count() > activity.failed_loads;
    let has_reached_mark = state.position() >= session.mark;
    if activity.wants_restart || has_lapsed || (has_reached_mark && !session.leaving.is_empty()) {
        return Some(Ending::Restart);
    }
    (is_one_off && has_reached_mark && state.holding == activity.failed_loads).then_some(Ending::CaughtUp)
}

async fn await_new_tables(session: &Session) -> Result<()> {
    let mut ticks = interval_at(Instant::now() + SURVEY_INTERVAL, SURVEY_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if session.activity.borrow().is_loading {
            continue;
        }
        let state = session.store.state().without_notes();
        let (source, target) = (&*session.source, &*session.target);
        let surveyor = Surveyor { source, target, spec: &session.spec, state: &state, settled: &[].into() };
        match surveyor.survey().await {
            Ok(survey) if survey.updates.is_empty() && survey.leaving == session.leaving => {
                session.monitor.surveyed(&survey)
            }
            // The stages notice a lost server themselves, and the stream may well be healthy.
            Err(error) if error.kind == Kind::Transient => {
                tracing::debug!(%error, "could not list the tables")
            }
            outcome => return outcome.map(drop),
        }
    }
}

/// Keeps the source's retained log and warnings current. It never ends.
pub(crate) async fn follow_health(
    source: &dyn Source,
    key: &TaskKey,
    monitor: &Monitor,
) -> std::convert::Infallible {
    loop {
        // Not at once: a short run has no use for it, and a slot is being made.
        tokio::time::sleep(Duration::from_secs(1)).await;
        match source.health(key).await {
            Ok(health) => monitor.source_health(health),
            Err(error) => tracing::debug!(%error, "could not read the source's health"),
        }
        tokio::time::sleep(SURVEY_INTERVAL).await;
    }
}
