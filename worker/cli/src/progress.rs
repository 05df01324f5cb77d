//! Progress bars, which are drawn only on a terminal, and log lines that do not tear them.

use std::{collections::BTreeMap, convert::Infallible, io, sync::LazyLock, time::Duration};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tailrace_crds::ReplicationStatus;
use tailrace_engine::{Monitor, Notices};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `logs_troubles` is false for a run that ends with its trouble as the result.
pub async fn show(monitor: &Monitor, logs_troubles: bool) -> Infallible {
    let add = |template: &str| {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        BARS.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    };
    let (status, mut tables, mut notices) =
        (add("{spinner} {wide_msg}"), BTreeMap::new(), Notices::default());
    loop {
        tokio::time::sleep(Duration::from_millis(150)).await;
        let (report, loads) = (monitor.report(), monitor.loads());
        notices.log(&report, logs_troubles);
        status.set_message(status_line(&report));
        status.tick();
        tables.retain(|name, _| loads.iter().any(|load| load.name == *name));
        for load in loads {
            let bar = tables.entry(load.name.clone()).or_insert_with(|| {
                add("  {prefix:32!} {wide_bar} {human_pos:>12} rows {eta:>4}").with_prefix(load.name)
            });
            bar.set_length(load.estimated_rows.unwrap_or(u64::MAX).max(load.rows));
            bar.set_position(load.rows);
        }
    }
}

fn status_line(report: &ReplicationStatus) -> String {
    let mut line = format!(
        "{:?}  tables {}  rows {}  changes {}",
        report.phase,
        report.tables.summary,
        HumanCount(report.loaded_rows as u64),
        HumanCount(report.applied_changes as u64)
    );
    if let (Some(lag), Some(checkpoint)) = (&report.lag, &report.checkpoint) {
        line += &format!("  lag {}  checkpoint {}", lag.total, checkpoint.position);
    }
    line
}
