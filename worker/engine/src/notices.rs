//! Logs each warning and each held table once, when it appears.

use std::collections::BTreeSet;

use tailrace_crds::ReplicationStatus;

#[derive(Default)]
pub struct Notices(BTreeSet<(String, String)>);

impl Notices {
    pub fn log(&mut self, report: &ReplicationStatus, with_tables: bool) {
        // A warning's figures may change, so it is known by its code alone.
        let warnings = report.warnings.iter().map(|warning| ("", warning));
        let tables =
            report.tables.troubled.iter().filter(|_| with_tables).map(|table| (&*table.name, &table.error));
        let known = std::mem::take(&mut self.0);
        for (table, problem) in warnings.chain(tables) {
            let key = (table.to_owned(), problem.code.clone());
            if !known.contains(&key) {
                tracing::warn!("{problem}");
            }
            self.0.insert(key);
        }
    }
}
