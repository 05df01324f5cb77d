//! Decides when a healthy session ends: it has caught up, or the set of tables has changed.

use std::time::Duration;

use tailrace_crds::Phase;
use tailrace_model::{Kind, Result, Source, TaskKey};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{
    apply::Coupling,
    course::{Course, Ending},
    monitor::Monitor,
    session::{Activity, Session},
    state::{TablePhase, TaskState},
    survey::Surveyor,
};

/// Trying a refused schema change again takes a new session, which reads the log again from there.
const RETRY_AFTER: Duration = Duration::from_secs(60);
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn watch(session: &Session) -> Result<Ending> {
    tokio::select! {
        ending = await_ending(session) => Ok(ending),
        // A run that is to end takes the tables as it found them.
        outcome = await_new_tables(session), if session.course == Course::Forever => outcome.map(|()| Ending::Restart),
    }
}

async fn await_ending(session: &Session) -> Ending {
    let (mut states, mut activities) = (session.store.subscribe(), session.activity.subscribe());
    loop {
        let activity = *activities.borrow_and_update();
        if let Some(ending) = judge(session, &states.borrow_and_update(), activity) {
            return ending;
        }
        tokio::select! {
            _ = states.changed() => {}
            _ = activities.changed() => {}
        }
    }
}

fn judge(session: &Session, state: &TaskState, activity: Activity) -> Option<Ending> {
    let at_mark = match session.course {
        Course::AtOnce(ending) => return Some(ending),
        _ if activity.has_suspended => return Some(Ending::Restart),
        // A new session would cost the loads their snapshot.
        _ if activity.is_loading => return None,
        Course::AfterLoads(Ending::Restart) if activity.failed_loads > 0 => {
            return Some(Ending::Rest(Phase::Stopped));
        }
        Course::AfterLoads(ending) => return Some(ending),
        Course::AtMark(ending) => Some(ending),
        Course::Forever => None,
    };
    let holding = || state.tables.values().map(|table| &table.phase).take_while(|_| state.holding > 0);
    let has_lapsed = holding().filter(|phase| phase.is_loading()).count() > activity.failed_loads;
    let has_reached_mark = state.position() >= session.mark;
    if activity.wants_restart || has_lapsed || (has_reached_mark && !session.leaving.is_empty()) {
        return Some(Ending::Restart);
    }
    at_mark.filter(|_| has_reached_mark && !holding().any(|phase| matches!(phase, TablePhase::CatchingUp(_))))
}

async fn await_new_tables(session: &Session) -> Result<()> {
    let mut ticks = interval_at(Instant::now() + SURVEY_INTERVAL, SURVEY_INTERVAL);
    let began = Instant::now();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if session.activity.borrow().is_loading {
            continue;
        }
        let state = session.store.state().without_notes();
        let (source, target) = (&*session.source, &*session.target);
        let surveyor = Surveyor {
            source,
            target,
            spec: &session.spec,
            rules: &session.rules,
            state: &state,
            settled: &[].into(),
            retries: began.elapsed() >= RETRY_AFTER,
        };
        let survey = async {
            session.coupling.send_replace(Coupling::read(session).await?);
            surveyor.survey().await
        };
        match survey.await {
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
