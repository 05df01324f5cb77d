//! Changes that wait for their commit, by table. Files are written one at a time only then, so
//! that memory does not grow with the number of tables or the size of a transaction.

use std::{fs::File, io::Write, os::unix::fs::FileExt, sync::Arc};

use tailrace_model::{Error, Layout, Result, Rows, TableId, TableName};

const MEMORY_BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub struct Spool {
    /// In the order in which they began. A table begins a new one when its definition changes.
    runs: Vec<Run>,
    latest: foldhash::HashMap<TableId, usize>,
    memory_bytes: usize,
    /// It has no name, so a kill leaves nothing behind.
    file: Option<File>,
    file_bytes: u64,
}

pub struct Run {
    pub layout: Arc<Layout>,
    /// What the table is called by now.
    pub name: TableName,
    /// Each stretch of the file as its offset, its length and its count of rows.
    spilled: Vec<(u64, usize, usize)>,
    rows: Vec<u8>,
    count: usize,
}

impl Spool {
    pub fn add(&mut self, layout: &Arc<Layout>, rows: &[u8], count: usize) -> Result<()> {
        let is_same = |index: &usize| self.runs[*index].layout.table == layout.table;
        let index = self.latest.get(&layout.table.id).copied().filter(is_same).unwrap_or_else(|| {
            self.latest.insert(layout.table.id.clone(), self.runs.len());
            self.runs.push(Run {
                layout: layout.clone(),
                name: layout.table.name.clone(),
                spilled: Vec::new(),
                rows: Vec::new(),
                count: 0,
            });
            self.runs.len() - 1
        });
        self.runs[index].rows.extend_from_slice(rows);
        self.runs[index].count += count;
        self.memory_bytes += rows.len();
        if self.memory_bytes > MEMORY_BYTES_MAX { self.spill().map_err(failed) } else { Ok(()) }
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for run in self.runs.iter_mut().filter(|run| run.count > 0) {
            let rows = std::mem::take(&mut run.rows);
            file.write_all(&rows)?;
            run.spilled.push((self.file_bytes, rows.len(), std::mem::take(&mut run.count)));
            self.file_bytes += rows.len() as u64;
        }
        self.memory_bytes = 0;
        Ok(())
    }

    pub fn rename(&mut self, from: &TableName, to: &TableName) {
        self.runs.iter_mut().filter(|run| run.name == *from).for_each(|run| run.name = to.clone());
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn read<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = Result<Rows>> + 'a {
        let spilled = self.file.iter().flat_map(|file| {
            run.spilled.iter().map(|(offset, length, count)| {
                let mut rows = vec![0; *length];
                file.read_exact_at(&mut rows, *offset).map_err(failed).map(|()| Rows::new(rows, *count))
            })
        });
        spilled.chain(std::iter::once_with(|| Ok(Rows::new(run.rows.clone(), run.count))))
    }
}

fn failed(error: std::io::Error) -> Error {
    let message =
        format!("changes cannot wait for their file in {}: {error}", std::env::temp_dir().display());
    Error::setup("spill-failed", message, "free space on that disk, or set TMPDIR to another folder")
}
