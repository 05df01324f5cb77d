//! Changes from the change tables of SQL Server's change data capture.
//!
//! Each round takes a window of the log that the capture job has finished, and merges the tables'
//! rows in it into whole transactions.

mod cursor;
mod scans;
mod window;

use std::sync::Arc;

use tailrace_model::{Capture, Position, Result, TICKS_PER_SECOND, Value};

use self::{scans::ScanWatch, window::Window};
use super::{Setup, follower::Follower, lsn, outbox::Outbox};
use crate::tds::{Connection, Statement};

const TRANSACTIONS_MAX: usize = 50_000;

pub async fn capture(setup: &Arc<Setup>, mut follower: Follower, capture: Capture) -> Result<()> {
    let Capture { from: mut position, mut stored, events } = capture;
    let (mut connection, mut out, mut scans) =
        (setup.pool.dial().await?, Outbox::new(events), ScanWatch::default());
    loop {
        // First, so that the commits which it vouches for are among those read next.
        let scanned = scans.poll(setup, &mut connection, position).await?;
        let commits = commits_after(&mut connection, position).await?;
        let captured = commits.last().map_or(position, |(last, _)| *last);
        let end = if commits.len() < TRANSACTIONS_MAX { captured.max(scanned) } else { captured };
        if end > position || follower.is_stale() {
            follower.refresh(&mut connection, position).await?;
            let stored = *stored.borrow();
            follower.retire_instances(&mut connection, stored).await?;
        }
        // An instance without a start is one that the capture job has yet to reach.
        let is_ready = follower
            .tables
            .values()
            .flat_map(|table| &table.instance)
            .all(|instance| instance.start.is_some());
        if end > position && is_ready {
            let to = end.min(follower.limit(position));
            let window = Window {
                follower: &follower,
                sends_old_images: setup.sends_old_images,
                from: position,
                to,
                commits: &commits,
            };
            if window.send(&mut connection, &mut out).await? != Some(to) {
                follower.pause(to, &mut out).await?;
            }
            position = to;
            out.send(to < end || commits.len() == TRANSACTIONS_MAX).await?;
        } else if !setup.idle(&mut stored, position).await {
            return Ok(());
        }
    }
}

/// The captured commits, and the capture job's marks in an idle log, with their times.
async fn commits_after(
    connection: &mut Connection,
    position: Position,
) -> Result<Vec<(Position, Option<i64>)>> {
    let sql = format!(
        "SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET());
        SELECT TOP ({TRANSACTIONS_MAX}) start_lsn, tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn > @P1 ORDER BY start_lsn"
    );
    let mut reply = connection.stream(Statement::with(sql, [lsn::to_binary(position)])).await?;
    let (mut commits, mut offset_micros, mut scratch) = (Vec::new(), 0, String::new());
    while let Some(row) = reply.next().await? {
        if row.set() == 0 {
            offset_micros = row.int::<i64>(0)? * 60_000_000;
            continue;
        }
        let time = match row.value(1, &mut scratch)? {
            Some(Value::Timestamp(ticks)) => Some(ticks / (TICKS_PER_SECOND / 1_000_000) - offset_micros),
            _ => None,
        };
        commits.push((lsn::binary_in(&row, 0)?, time));
    }
    Ok(commits)
}
