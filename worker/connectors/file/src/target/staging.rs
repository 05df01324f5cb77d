//! Writes files, each with its manifest, under names that no reader looks at.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tailrace_crds::FileColumn;
use tailrace_model::{Claim, Error, Fence, Layout, Result, Row};

use super::{
    Output,
    change_rows::{self, HEADER},
    journal::Journal,
    names, publication,
};
use crate::{catalog::declare, write::Encoder};

const MANIFEST_FORMAT: u32 = 1;

/// What a session's writers share.
pub struct Claimed {
    pub(super) output: Arc<Output>,
    pub fence: Fence,
    /// `None` once a commit has failed, since its outcome is then unknown.
    pub journal: Mutex<Option<Journal>>,
    pub sequence: AtomicU64,
    /// Staged names begin with the number of the claim's record.
    prefix: String,
    files: AtomicU64,
}

impl Claimed {
    /// Also returns the epoch.
    pub(super) fn new(output: Arc<Output>, fence: Fence, claim: Claim) -> Result<(Self, i64)> {
        let journal = Journal::claim(&output.store, &fence, claim)?;
        let folder = format!("{}/staging", names::task_folder(&fence.identity));
        let prefix = format!("{folder}/{:012}", journal.number);
        let kept: HashSet<_> =
            publication::held_files(&journal, "")?.into_iter().flat_map(|(_, file)| file.paths()).collect();
        // Only those of earlier claims: a later one may be at work already.
        let abandoned = output
            .store
            .list(&folder, 1)?
            .into_iter()
            .filter(|file| file.path < prefix && !kept.contains(&file.path));
        abandoned.into_iter().try_for_each(|file| output.store.remove(&file.path))?;
        let (epoch, sequence) = (journal.last.epoch, journal.last.sequence.into());
        Ok((
            Self { output, fence, journal: Mutex::new(Some(journal)), sequence, prefix, files: 0.into() },
            epoch,
        ))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StagedFile {
    pub path: String,
    pub extension: String,
    pub has_changes: bool,
}

impl StagedFile {
    /// Of the file, and of its manifest.
    pub fn paths(&self) -> [String; 2] {
        [self.path.clone(), format!("{}-manifest", self.path)]
    }
}

/// The files of an open transaction. They are removed if it is dropped.
pub struct Drafts {
    pub claimed: Arc<Claimed>,
    pub files: Vec<StagedFile>,
}

impl Drop for Drafts {
    fn drop(&mut self) {
        let (store, files) = (self.claimed.output.store.clone(), std::mem::take(&mut self.files));
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !files.is_empty()) {
            // What this misses is removed at the next claim.
            runtime.spawn_blocking(move || {
                files.iter().flat_map(StagedFile::paths).try_for_each(|path| store.remove(&path))
            });
        }
    }
}

/// Writes rows of one table as files of the roll size.
pub struct Series<'a> {
    drafts: &'a mut Drafts,
    /// The table, and how the rows are packed, which for changes is with their header columns.
    table: &'a Layout,
    rows: Arc<Layout>,
    has_changes: bool,
    open: Option<OpenFile>,
    done: Vec<StagedFile>,
}

struct OpenFile {
    file: StagedFile,
    encoder: Box<dyn Encoder>,
    bytes: usize,
    records: u64,
    /// The lowest and the highest.
    sequences: Option<(i64, i64)>,
}

impl<'a> Series<'a> {
    pub fn of_rows(drafts: &'a mut Drafts, table: &'a Arc<Layout>) -> Self {
        Self { drafts, table, rows: table.clone(), has_changes: false, open: None, done: Vec::new() }
    }

    pub fn of_changes(drafts: &'a mut Drafts, table: &'a Layout) -> Self {
        Self {
            drafts,
            table,
            rows: change_rows::layout(table),
            has_changes: true,
            open: None,
            done: Vec::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, row: Row<'_>) -> Result<()> {
        let open = match &mut self.open {
            Some(open) => open,
            None => self.begin()?,
        };
        open.encoder.add(row)?;
        (open.bytes, open.records) = (open.bytes + row.as_bytes().len(), open.records + 1);
        self.count(row)
    }

    #[inline]
    fn count(&mut self, row: Row<'_>) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        if let Some(sequence) = self.has_changes.then(|| change_rows::sequence(row)) {
            open.sequences = Some((open.sequences.map_or(sequence, |(first, _)| first), sequence));
        }
        let is_full = open.bytes >= self.drafts.claimed.output.roll.commit_bytes;
        if is_full && !(self.has_changes && change_rows::is_before_image(row)) { self.end() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<StagedFile>> {
        self.end().map(|()| self.done)
    }

    /// One file with no rows.
    pub fn finish_empty(mut self) -> Result<Vec<StagedFile>> {
        self.begin()?;
        self.finish()
    }

    fn begin(&mut self) -> Result<&mut OpenFile> {
        let Claimed { output, prefix, files, .. } = &*self.drafts.claimed;
        let path = format!("{prefix}-{:012}", files.fetch_add(1, Ordering::Relaxed));
        let file = StagedFile { path, extension: output.encoding.extension(), has_changes: self.has_changes };
        self.drafts.files.push(file.clone());
        let encoder = output.encoding.encoder(&self.rows, output.store.upload(&file.path)?)?;
        Ok(self.open.insert(OpenFile { file, encoder, bytes: 0, records: 0, sequences: None }))
    }

    fn end(&mut self) -> Result<()> {
        let Some(OpenFile { file, encoder, records, sequences, .. }) = self.open.take() else {
            return Ok(());
        };
        encoder.finish()?;
        let mut manifest = self.describe()?;
        manifest["records"] = records.into();
        if let Some((first, last)) = sequences {
            manifest["headerColumns"] = json!(HEADER.map(|(name, data_type)| declare(name, data_type)));
            manifest["sequences"] = json!({"first": first, "last": last});
        }
        let [_, path] = file.paths();
        let content = serde_json::to_vec_pretty(&manifest).map_err(Error::internal)?;
        self.drafts.claimed.output.store.create(&path, content.into())?;
        self.done.push(file);
        Ok(())
    }

    /// The table is spelt as a file source declares one.
    fn describe(&self) -> Result<serde_json::Value> {
        let (table, mut scratch, mut backfill) = (&self.table.table, Vec::new(), serde_json::Map::new());
        for (column, cell) in
            self.table.backfill.iter().enumerate().filter_map(|(column, cell)| Some((column, cell.as_ref()?)))
        {
            backfill.insert(
                table.columns[column].name.clone(),
                self.table.value(column, cell, &mut scratch)?.to_string().into(),
            );
        }
        let columns = table.columns.iter().map(|column| FileColumn {
            nullable: Some(column.nullable),
            ..declare(&column.name, column.data_type)
        });
        let key = table.key.iter().map(|column| table.columns[*column].name.clone()).collect();
        let (schema, name) = (table.name.schema.clone(), table.name.name.clone());
        Ok(json!({
            "format": MANIFEST_FORMAT,
            "task": self.drafts.claimed.fence.identity,
            "content": if self.has_changes { "changes" } else { "load" },
            "table": tailrace_crds::FileTable { schema, name, full_load_files: None, key, columns: columns.collect() },
            "backfill": backfill,
        }))
    }
}
