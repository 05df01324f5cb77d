//! The committed changes in log backups and log files, as JSON lines.
//!
//! Pages are followed too, so an update that logged only some bytes is whole wherever these files
//! hold its row: in the full backup, or on a page that the log has from its first row on.

mod inputs;
mod lines;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use inputs::Inputs;
use lines::Lines;
pub use lines::Printer;
use tailrace_model::{Error, Event, Result, queue::Sender};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Describer, History},
    changes::{Milestone, Tracker},
    data::{Image, Replay},
    encryption::MasterKeys,
};

use crate::follow::note_minimal_logging;

pub struct Dump {
    inputs: Inputs,
    describer: Describer,
    lines: Lines,
}

impl Dump {
    /// Blocks, as all here does.
    pub fn open(
        files: &[PathBuf],
        database: Option<&str>,
        keys: Option<&Path>,
        password: &str,
    ) -> Result<(Self, Printer)> {
        let read_keys = |path: &Path| {
            let file = std::fs::read(path)
                .map_err(|error| Error::setup("bad-master-keys", error.to_string(), "correct --keys"));
            file.and_then(|file| MasterKeys::read(&file, password))
                .map(Arc::new)
                .map_err(|error| error.concerning(path.display()))
        };
        let describer = Describer { master_keys: keys.map(read_keys).transpose()?, omits_computed: true };
        let (lines, printer) = Lines::new();
        Ok((Self { inputs: Inputs::open(files, database)?, describer, lines }, printer))
    }

    /// Sends each line as a change, for a sorter to bring to the printer.
    pub fn read(mut self, events: &Sender<Event>) -> Result<()> {
        let outcome = self.read_logs(events);
        self.lines.outbox.flush(None, false);
        self.lines.outbox.ready().try_for_each(|event| events.blocking_send(event)).and(outcome)
    }

    fn read_logs(&mut self, events: &Sender<Event>) -> Result<()> {
        let ((catalog, base), no_pages) = (self.inputs.catalog_at_start()?, Image::default());
        let image = base.as_ref().map_or(&no_pages, |base| &base.pages.image);
        let mut tracker = Tracker::new(History::new(catalog, self.describer.clone()), Milestone::default());
        let (mut replay, mut next) = (Replay::default(), Lsn::default());
        for (log, backup) in self.inputs.logs() {
            backup.map(|backup| note_minimal_logging(&mut tracker, backup)).transpose()?;
            log.for_each(|lsn, record| {
                // Files may overlap.
                if lsn >= next {
                    next = lsn.end();
                    let images = replay.apply(image, lsn, record)?;
                    tracker.feed(
                        lsn,
                        record,
                        images.as_ref().map(|(old, new)| (&old[..], &new[..])),
                        &mut self.lines,
                    )?;
                }
                self.lines.outbox.ready().try_for_each(|event| events.blocking_send(event))
            })?;
        }
        self.inputs.hole.take().map_or(Ok(()), Err)
    }
}
