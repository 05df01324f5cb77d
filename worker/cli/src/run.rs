//! `tailrace run`.

use std::{net::SocketAddr, sync::Arc};

use tailrace_crds::{Phase, ReplicationStatus};
use tailrace_engine::{Options, Worker};
use tailrace_model::{Error, Problem};
use tokio::sync::watch;

use crate::{connectors::LocalTask, output::Failure, progress};

pub async fn run(
    local: LocalTask,
    options: Options,
    listen: Option<SocketAddr>,
) -> Result<ReplicationStatus, Failure> {
    if local.task.spec.suspend {
        return Err(Error::setup("suspended", "the task is suspended", "set spec.suspend to false").into());
    }
    let stop = tailrace_service::stop_signal()?;
    let until_caught_up = options.until_caught_up;
    let worker = Worker::new(watch::channel(local.task).1, Arc::new(local.connectors), options);
    let monitor = worker.monitor();
    let scraped = monitor.clone();
    let _server = match listen {
        Some(address) => Some(tailrace_service::serve(address, move || drop(scraped.report())).await?),
        None => None,
    };
    tokio::select! {
        outcome = worker.run() => outcome?,
        never = progress::show(&monitor, !until_caught_up) => match never {},
        () = stop.cancelled() => if until_caught_up {
            let problem = Problem::new("interrupted", "the run was stopped before it had caught up", "run it again to go on");
            return Err(Failure::Fault(problem));
        },
    }
    Ok(monitor.report())
}

pub fn options(until_caught_up: bool) -> Options {
    Options { until_caught_up, replay_exceptions: false, scratch: std::env::temp_dir() }
}

pub fn summary(report: &ReplicationStatus) -> String {
    let mut text = format!(
        "Tables: {}. Rows loaded: {}. Changes applied: {}.",
        report.tables.summary, report.loaded_rows, report.applied_changes
    );
    let counts = [
        ("Rows skipped", report.skipped_rows),
        ("Duplicates left out", report.duplicate_rows),
        ("Values cut", report.cut_values),
    ];
    text.extend(
        counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!(" {what}: {count}.")),
    );
    text.extend(report.checkpoint.iter().map(|checkpoint| format!(" Checkpoint: {}.", checkpoint.position)));
    if matches!(report.phase, Phase::Completed | Phase::Stopped) {
        text += &format!(" The task is {:?}.", report.phase);
    }
    text
}
