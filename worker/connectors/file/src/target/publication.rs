//! Turns what a transaction did into one record of the journal.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use tailrace_model::{Error, Kind, Layout, Note, Result, TableId, TableName};

use super::{
    journal::{Journal, TASK_KEY},
    names,
    staging::{Claimed, Drafts, Series, StagedFile},
};

pub enum Action {
    /// Keeps a file of a load out of sight until the load is whole.
    Hold(TableId, StagedFile),
    Discard(TableId),
    /// Publishes the files held for the table.
    Release(Arc<Layout>),
    Publish(TableName, StagedFile),
    Rename {
        from: TableName,
        to: TableName,
    },
}

fn held_prefix(table: &TableId) -> String {
    format!("{}/", hex::encode(&table.0))
}

/// With their keys, in the order of their commits. An empty prefix gives those of all tables.
pub fn held_files(journal: &Journal, table_prefix: &str) -> Result<Vec<(String, StagedFile)>> {
    let prefix = format!("held/{table_prefix}");
    let held = journal.keys.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
    held.map(|(key, file)| Ok((key.clone(), serde_json::from_str(file).map_err(Error::internal)?))).collect()
}

pub fn commit(drafts: &mut Drafts, actions: Vec<Action>, notes: &[Note]) -> Result<()> {
    let claimed = drafts.claimed.clone();
    let mut guard = claimed.journal.lock().map_err(Error::internal)?;
    let journal = guard.as_mut().ok_or_else(Error::stopped)?;
    let time =
        jiff::Timestamp::now().max(jiff::Timestamp::from_second(journal.last.time).map_err(Error::internal)?);
    let partition = names::partition(claimed.output.partition_by, time);
    let mut plan = Plan {
        claimed: &claimed,
        journal,
        partition,
        keys: Vec::new(),
        held: BTreeMap::new(),
        moves: Vec::new(),
        discarded: Vec::new(),
    };
    actions.into_iter().try_for_each(|action| plan.add(action, drafts))?;
    let (mut keys, moves, discarded) = plan.finish()?;
    keys.extend(notes.iter().map(|(key, value)| (format!("{TASK_KEY}{key}"), value.clone())));

    // From here on the files may be committed, whatever error follows.
    drafts.files.clear();
    let outcome = journal.commit(keys, moves, claimed.sequence.load(Ordering::Relaxed), time.as_second());
    if let Err(error) = outcome {
        *guard = None;
        // Only a new session, which reads the journal again, can tell what was committed.
        return Err(if error.kind == Kind::Fenced {
            error
        } else {
            Error { kind: Kind::Transient, ..error }
        });
    }
    drop(Drafts { claimed: claimed.clone(), files: discarded });
    Ok(())
}

type Moves = Vec<(String, String)>;

struct Plan<'a> {
    claimed: &'a Claimed,
    journal: &'a Journal,
    partition: String,
    keys: Vec<Note>,
    /// For each table that the transaction touches: whether the journal's held files still count,
    /// and those that it adds.
    held: BTreeMap<TableId, (bool, Vec<StagedFile>)>,
    moves: Moves,
    discarded: Vec<StagedFile>,
}

impl Plan<'_> {
    fn add(&mut self, action: Action, drafts: &mut Drafts) -> Result<()> {
        match action {
            Action::Hold(table, file) => self.held.entry(table).or_insert((true, Vec::new())).1.push(file),
            Action::Discard(table) => {
                let files = self.take_held(table)?;
                self.discarded.extend(files);
            }
            Action::Release(layout) => {
                let mut files = self.take_held(layout.table.id.clone())?;
                if files.is_empty() {
                    // So that a reader finds the table, and its columns.
                    files = Series::of_rows(drafts, &layout).finish_empty()?;
                }
                files.iter().for_each(|file| self.publish(&layout.table.name, file));
            }
            Action::Publish(table, file) => self.publish(&table, &file),
            Action::Rename { from, to } => {
                self.rename(&names::table_folder(&from), &names::table_folder(&to))?
            }
        }
        Ok(())
    }

    fn take_held(&mut self, table: TableId) -> Result<Vec<StagedFile>> {
        let stored = held_files(self.journal, &held_prefix(&table))?;
        let (stored_count, added) =
            self.held.insert(table, (false, Vec::new())).unwrap_or((true, Vec::new()));
        let (keys, files): (Vec<_>, Vec<_>) = stored.into_iter().filter(|_| stored_count).unzip();
        self.keys.extend(keys.into_iter().map(|key| (key, None)));
        Ok([files, added].concat())
    }

    /// The manifest goes first, so that a file is never seen without it.
    fn publish(&mut self, table: &TableName, file: &StagedFile) {
        let kind = if file.has_changes { format!("changes{}", self.partition) } else { "load".to_owned() };
        let folder = format!("{}/{kind}", names::table_folder(table));
        let name = format!("{:012}-{:06}", self.journal.number + 1, self.moves.len() / 2 + 1);
        let [data, manifest] = file.paths();
        self.moves.push((manifest, format!("{folder}/_{name}.manifest.json")));
        self.moves.push((data, format!("{folder}/{name}.{}", file.extension)));
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let moving: foldhash::HashSet<_> = self.moves.iter().map(|(from, _)| from.clone()).collect();
        let mut published: Vec<_> =
            self.claimed.output.store.list(from, usize::MAX)?.into_iter().map(|file| file.path).collect();
        published.sort();
        let staying = published.into_iter().filter(|path| !moving.contains(path));
        self.moves.splice(..0, staying.map(|path| (path.clone(), path)));
        for (_, destination) in &mut self.moves {
            if let Some(rest) = destination.strip_prefix(from).filter(|rest| rest.starts_with('/')) {
                *destination = format!("{to}{rest}");
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(Vec<Note>, Moves, Vec<StagedFile>)> {
        for (table, (_, added)) in &self.held {
            for (index, file) in added.iter().enumerate() {
                let key = format!("held/{}{:012}-{index:06}", held_prefix(table), self.journal.number + 1);
                self.keys.push((key, Some(serde_json::to_string(file).map_err(Error::internal)?)));
            }
        }
        // In an object store, a rename onto itself would remove the file.
        self.moves.retain(|(from, to)| from != to);
        Ok((self.keys, self.moves, self.discarded))
    }
}
