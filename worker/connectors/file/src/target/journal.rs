//! A task's commits, as numbered records that can each be created only once.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use tailrace_location::Store;
use tailrace_model::{Claim, Error, Fence, Note, Result, State};

use super::names;

const FORMAT: u32 = 1;
/// After so many records one holds the whole state, and those before it are removed.
const RECORDS_PER_WHOLE: usize = 32;
/// Keys of the engine's state begin with this, and ours do not.
pub const TASK_KEY: &str = "task/";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    pub epoch: i64,
    token: String,
    session: i64,
    /// The highest sequence number that a change may have.
    pub sequence: u64,
    /// When it was made, in seconds since 1970. It never goes back, so partitions stay in order.
    pub time: i64,
    /// Whether `keys` is the whole state, or what has changed since the record before.
    is_whole: bool,
    keys: Vec<Note>,
    /// Files to rename, in order, once the record exists.
    moves: Vec<(String, String)>,
}

pub struct Journal {
    store: Arc<dyn Store>,
    identity: String,
    folder: String,
    /// 0 before the first record.
    pub number: u64,
    pub last: Record,
    pub keys: BTreeMap<String, String>,
    since_whole: usize,
}

impl Journal {
    pub fn read(store: Arc<dyn Store>, identity: &str) -> Result<Self> {
        let (folder, identity) = (format!("{}/journal", names::task_folder(identity)), identity.to_owned());
        let mut journal = Self {
            store,
            identity,
            folder,
            number: 0,
            last: Record::default(),
            keys: BTreeMap::new(),
            since_whole: 0,
        };
        loop {
            let Some(latest) = journal.numbers()?.into_iter().max() else { return Ok(journal) };
            match journal.records_up_to(latest)? {
                Some(records) => {
                    journal.number = latest - records.len() as u64;
                    records.into_iter().rev().for_each(|record| journal.absorb(record));
                    return Ok(journal);
                }
                // A running worker has pruned them since they were listed.
                None if journal.numbers()?.into_iter().any(|number| number > latest) => {}
                None => return Err(journal.damaged("a record is missing")),
            }
        }
    }

    /// Stores the claim, and publishes what the last holder committed.
    pub fn claim(store: &Arc<dyn Store>, fence: &Fence, claim: Claim) -> Result<Self> {
        loop {
            let mut journal = Self::read(store.clone(), &fence.identity)?;
            if claim == Claim::Renew && journal.last.token != fence.token {
                return Err(Error::fenced(&fence.identity));
            }
            let epoch = journal.last.epoch + i64::from(claim == Claim::Take);
            let record = Record {
                epoch,
                token: fence.token.clone(),
                session: fence.session,
                keys: Vec::new(),
                ..journal.last.clone()
            };
            if journal.append(record)? {
                return journal.publish().map(|()| journal);
            }
        }
    }

    pub fn commit(
        &mut self,
        keys: Vec<Note>,
        moves: Vec<(String, String)>,
        sequence: u64,
        time: i64,
    ) -> Result<()> {
        if !self.append(Record { keys, moves, sequence, time, ..self.last.clone() })? {
            return Err(Error::fenced(&self.identity));
        }
        fail::fail_point!("files-before-publish", |_| std::process::exit(137));
        self.publish()
    }

    pub fn task_state(&self) -> State {
        self.keys
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(TASK_KEY)?.to_owned(), value.clone())))
            .collect()
    }

    /// Says whether the record is now the latest.
    fn append(&mut self, mut record: Record) -> Result<bool> {
        (record.format, record.is_whole) =
            (FORMAT, self.number == 0 || self.since_whole >= RECORDS_PER_WHOLE);
        if record.is_whole {
            let old = self.keys.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
            record.keys = old.chain(record.keys).collect();
        }
        let (number, content) = (self.number + 1, serde_json::to_vec(&record).map_err(Error::internal)?);
        if !self.store.create(&self.path(number), content.into())? {
            return Ok(false);
        }
        // The number may have been free only because a successor has pruned it.
        let numbers = self.numbers()?;
        if numbers.iter().any(|other| *other > number) {
            return Ok(false);
        }
        if record.is_whole {
            numbers
                .into_iter()
                .filter(|old| *old < number)
                .try_for_each(|old| self.store.remove(&self.path(old)))?;
        }
        self.absorb(record);
        Ok(true)
    }

    fn publish(&mut self) -> Result<()> {
        for (from, to) in std::mem::take(&mut self.last.moves) {
            self.store.rename(&from, &to)?;
            fail::fail_point!("files-mid-publish", |_| std::process::exit(137));
        }
        Ok(())
    }

    fn absorb(&mut self, mut record: Record) {
        for (key, value) in std::mem::take(&mut record.keys) {
            match value {
                Some(value) => self.keys.insert(key, value),
                None => self.keys.remove(&key),
            };
        }
        self.since_whole = if record.is_whole { 0 } else { self.since_whole + 1 };
        (self.number, self.last) = (self.number + 1, record);
    }

    /// From the latest back to one that holds the whole state, or `None` if one of them is missing.
    fn records_up_to(&self, latest: u64) -> Result<Option<Vec<Record>>> {
        let mut records = Vec::new();
        for number in (1..=latest).rev() {
            let Some(content) = self.store.get(&self.path(number))? else { break };
            let record =
                serde_json::from_slice(&content).ok().filter(|record: &Record| record.format == FORMAT);
            records.push(record.ok_or_else(|| self.damaged("a record is damaged, or from a later release"))?);
            if records.last().is_some_and(|record| record.is_whole) {
                return Ok(Some(records));
            }
        }
        Ok(None)
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let files = self.store.list(&self.folder, 1)?;
        Ok(files
            .iter()
            .filter_map(|file| file.path.rsplit('/').next()?.strip_suffix(".commit")?.parse().ok())
            .collect())
    }

    fn path(&self, number: u64) -> String {
        format!("{}/{number:012}.commit", self.folder)
    }

    fn damaged(&self, cause: &str) -> Error {
        let message = format!("the journal in {}/{} cannot be read: {cause}", self.store.name(), self.folder);
        Error::setup(
            "damaged-state",
            message,
            "restore that folder together with the data, or run the release that wrote it",
        )
    }
}
