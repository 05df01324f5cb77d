//! Load files and change files as a target.
//!
//! # Why a reader who lists the folder sees each row once
//! Files are written under a staging name. A commit is the creation of the next numbered record of
//! a journal, which only one worker can do; it holds the task's state and the files' final names.
//! Only then are the files given those names, and a successor first finishes that. A claim is such
//! a record too, so a replaced worker's commit finds its number taken, and its files never appear.

mod change_rows;
mod journal;
mod names;
mod publication;
mod spool;
mod staging;
mod writer;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
pub use change_rows::SEQUENCE;
use tailrace_crds::{Files, PartitionBy, Size};
use tailrace_location::Store;
use tailrace_model::{
    Abilities, Claim, Couplings, Error, Fence, Findings, Inspection, Layout, LogAbilities, Occupancy, Result,
    State, Table, TableName, Target, Writer,
};

use self::{journal::Journal, staging::Claimed, writer::FileWriter};
use crate::{
    blocking,
    format::{Format, bad_setting},
    write::Encoding,
};

const ROLL_SIZE: Size = Size::mebibytes(128);
const ROLL_AGE: Duration = Duration::from_secs(60);
/// An object store copies no more than 5 GB in one request, and text can be larger than its data.
const ROLL_SIZE_MAX: Size = Size::mebibytes(1024);
/// Each holds a row group and a part of an upload in memory.
const WRITERS_MAX: usize = 4;

pub struct FileTarget {
    output: Arc<Output>,
    claimed: Mutex<Option<Arc<Claimed>>>,
}

/// Where and how files are written.
struct Output {
    store: Arc<dyn Store>,
    encoding: Encoding,
    roll: LogAbilities,
    partition_by: Option<PartitionBy>,
}

impl FileTarget {
    pub fn new(files: &Files, store: Arc<dyn Store>) -> Result<Self> {
        let roll = files.roll.clone().unwrap_or_default();
        let size = roll.size.unwrap_or(ROLL_SIZE);
        if !(Size(1)..=ROLL_SIZE_MAX).contains(&size) {
            return Err(bad_setting("roll.size", "it is out of range", "choose a size up to 1Gi"));
        }
        let output = Output {
            store,
            encoding: Encoding::new(Format::new(files)?, files.compression)?,
            roll: LogAbilities {
                commit_bytes: size.bytes(),
                commit_age: roll.age.map_or(ROLL_AGE, |age| age.duration()),
            },
            partition_by: files.partition_by,
        };
        Ok(Self { output: Arc::new(output), claimed: Mutex::default() })
    }
}

/// A few words on it. A folder that is missing is made at the claim.
pub fn check_location(store: &dyn Store) -> Result<String> {
    match store.check() {
        Err(error) if error.problem.code == "not-found" => Ok(format!("{} does not exist yet", store.name())),
        outcome => outcome.map(|()| format!("{} can be listed", store.name())),
    }
}

#[async_trait]
impl Target for FileTarget {
    fn abilities(&self) -> Abilities {
        Abilities { native_system: None, writers_max: WRITERS_MAX, log: Some(self.output.roll) }
    }

    async fn check(&self) -> Result<Findings> {
        let store = self.output.store.clone();
        let fault = blocking(move || check_location(&*store)).await.err();
        Ok(Findings {
            faults: fault.map(|error| *error.problem).into_iter().collect(),
            warnings: Vec::new(),
            site: None,
        })
    }

    fn place(&self, table: &TableName) -> TableName {
        TableName { schema: None, name: names::table_folder(table) }
    }

    async fn inspect(&self, tables: &[Arc<Layout>]) -> Result<Vec<Inspection>> {
        let (store, tables) = (self.output.store.clone(), tables.to_vec());
        let inspect = move |layout: Arc<Layout>| {
            let refusal = names::refuse(&layout.table);
            let is_absent = refusal.is_some()
                || store.list(&names::table_folder(&layout.table.name), usize::MAX)?.is_empty();
            Ok(Inspection {
                occupancy: if is_absent { Occupancy::Absent } else { Occupancy::Populated },
                refusal,
            })
        };
        blocking(move || tables.into_iter().map(inspect).collect()).await
    }

    async fn couplings(&self, _: &[TableName]) -> Result<Couplings> {
        Ok(Couplings::default())
    }

    fn control_table(&self, _: &str) -> Option<TableName> {
        None
    }

    async fn read_control(&self, _: &Table, _: &str, _: u32) -> Result<Vec<Vec<Option<String>>>> {
        Err(Error::internal("files have no control tables"))
    }

    async fn state(&self, identity: &str) -> Result<State> {
        let (store, identity) = (self.output.store.clone(), identity.to_owned());
        blocking(move || Ok(Journal::read(store, &identity)?.task_state())).await
    }

    async fn claim(&self, fence: &Fence, claim: Claim) -> Result<i64> {
        let (output, fence) = (self.output.clone(), fence.clone());
        let (claimed, epoch) = blocking(move || Claimed::new(output, fence, claim)).await?;
        *self.claimed.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(claimed));
        Ok(epoch)
    }

    async fn writer(&self, fence: &Fence) -> Result<Box<dyn Writer>> {
        let claimed = self.claimed.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let claimed = claimed
            .filter(|claimed| claimed.fence == *fence)
            .ok_or_else(|| Error::fenced(&fence.identity))?;
        Ok(Box::new(FileWriter::new(claimed)))
    }
}
