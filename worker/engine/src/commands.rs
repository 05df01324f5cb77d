//! What is done to a task outside a run: checking it, listing its exceptions, releasing its source.

use tailrace_crds::{ReplicationStatus, ReplicationTask};
use tailrace_model::{Claim, Error, Findings, Kind, Result, TaskKey};

use crate::{
    journal::{Exception, Journal},
    start::{new_fence, read_rules, read_state, same_database},
    state::TaskState,
    survey::Surveyor,
    worker::Connect,
};

/// Everything that would keep the task, or one of its tables, from running. Changes nothing.
pub async fn check(task: &ReplicationTask, connect: &dyn Connect) -> Findings {
    let mut findings = Findings::default();
    let target = connect.target().await;
    let source = connect.source(&task.spec, target.as_ref().ok().map(|target| target.abilities())).await;
    let mut record = |outcome: Result<Findings>| match outcome {
        Ok(found) => {
            findings
                .faults
                .extend(same_database(&findings.site, &found.site).into_iter().chain(found.faults));
            findings.site = found.site;
            findings.warnings.extend(found.warnings);
            true
        }
        Err(error) => {
            findings.faults.push(*error.problem);
            false
        }
    };
    let is_source_up = record(async { source.clone()?.check().await }.await);
    let is_target_up = record(async { target.clone()?.check().await }.await);
    if is_source_up && is_target_up {
        let tables = async {
            let (source, target) = (&*source?, &*target?);
            let state = &read_state(target, &task.identity()).await?;
            let rules = &read_rules(&task.spec, source, target, connect)?;
            let survey = Surveyor {
                rules,
                source,
                target,
                spec: &task.spec,
                state,
                settled: &[].into(),
                retries: false,
            }
            .survey()
            .await?;
            let mut planned = state.without_notes();
            survey.updates.into_iter().for_each(|update| planned.apply(update));
            let suspended = planned.tables.values().filter_map(|table| table.phase.problem().cloned());
            let refused = survey.refused.into_values().map(|(_, problem)| problem);
            Ok(Findings { faults: refused.chain(suspended).collect(), warnings: survey.warnings, site: None })
        };
        record(tables.await);
    }
    findings
}

/// Drops what the task created at the source, and returns whether it had ever started. The target's
/// data and state stay. With a worker's `last_report`, this works while the target is away, and refuses
/// if the task has been run elsewhere since.
pub async fn release(
    task: &ReplicationTask,
    connect: &dyn Connect,
    last_report: Option<&ReplicationStatus>,
) -> Result<bool> {
    let identity = task.identity();
    let stored = async {
        let target = connect.target().await?;
        let TaskState { installation, epoch, .. } = read_state(&*target, &identity).await?;
        if last_report.is_some_and(|report| report.epoch.unwrap_or(0) < epoch) {
            return Err(Error::fenced(&identity));
        }
        if installation.is_some() {
            // A worker that is still running would otherwise create it all again.
            target.claim(&new_fence(&identity), Claim::Take).await?;
        }
        Ok(installation)
    };
    let installation = match (stored.await, last_report.and_then(|report| report.installation.clone())) {
        (Err(error), _) if error.kind == Kind::Fenced => return Err(error),
        (Ok(Some(installation)), _) | (Ok(None) | Err(_), Some(installation)) => installation,
        (Ok(None), None) => return Ok(false),
        (Err(error), None) => return Err(error),
    };
    let (source, key) = (connect.source(&task.spec, None).await?, TaskKey { identity, installation });
    source.release(&key).await.map_err(|mut error| {
        if let Some(by_hand) = source.manual_release(&key) {
            error.problem.remedy = format!("try again, or {by_hand}");
        }
        error
    })?;
    Ok(true)
}

/// The oldest rows that the error policy has logged. Changes nothing.
pub async fn exceptions(task: &ReplicationTask, connect: &dyn Connect) -> Result<Vec<Exception>> {
    let target = connect.target().await?;
    match Journal::new(&*target, &task.identity()) {
        Some(journal) => journal.exceptions(&*target).await,
        None => Ok(Vec::new()),
    }
}
