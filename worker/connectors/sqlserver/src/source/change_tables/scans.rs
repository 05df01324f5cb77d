//! Learns that the capture job has passed a position although it found nothing to capture.
//!
//! In an idle database the job leaves a mark only every five minutes. But of two empty scans that end
//! after a position was taken, the second began after it, so nothing before it is still to come.

use std::time::{Duration, Instant};

use tailrace_model::{Position, Problem, Result};

use crate::{source::Setup, tds::Connection};

const STOPPED_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ScanWatch {
    awaited: Option<Awaited>,
    passed: Position,
}

struct Awaited {
    position: Position,
    /// The latest scan session when the wait began, and its count of empty scans.
    session: (i32, i32),
    since: Instant,
}

impl ScanWatch {
    /// A position up to which every commit is in the change tables. Capture has read up to `read`.
    pub async fn poll(
        &mut self,
        setup: &Setup,
        connection: &mut Connection,
        read: Position,
    ) -> Result<Position> {
        let wanted = setup.wanted();
        self.awaited.take_if(|awaited| awaited.position <= read);
        if wanted <= read.max(self.passed) {
            setup.warn("capture-stopped", Vec::new());
            return Ok(self.passed);
        }
        // In an availability group a scan is also empty while it waits for the secondaries.
        let sql = "SELECT s.session_id, s.empty_scan_count, s.error_count, d.replica_id
            FROM sys.dm_cdc_log_scan_sessions s JOIN sys.databases d ON d.name = DB_NAME()
            WHERE s.session_id > 0 ORDER BY s.session_id";
        let mut sessions = Vec::new();
        for row in connection.rows(sql).await? {
            let is_proof = !row.flag(2) && row.shown(3)?.is_none();
            sessions.push((row.int(0)?, if is_proof { row.int(1)? } else { 0 }));
        }
        let latest = sessions.last().copied().unwrap_or_default();
        let awaited =
            self.awaited.get_or_insert(Awaited { position: wanted, session: latest, since: Instant::now() });
        let empty: i32 =
            sessions.iter().filter(|(id, _)| *id >= awaited.session.0).map(|(_, count)| count).sum();
        if empty - awaited.session.1 >= 2 {
            (self.passed, self.awaited) = (awaited.position, None);
        } else if awaited.since.elapsed() > STOPPED_AFTER {
            let message = "SQL Server's capture job has not reached the end of the log";
            let remedy = "start SQL Server Agent, EXEC sys.sp_cdc_start_job, and look in sys.dm_cdc_errors";
            setup.warn("capture-stopped", vec![Problem::new("capture-stopped", message, remedy)]);
        }
        Ok(self.passed)
    }
}
