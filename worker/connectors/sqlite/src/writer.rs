//! One connection and its transaction.

use std::{
    collections::hash_map::Entry,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use foldhash::HashMap;
use rusqlite::Connection;
use tailrace_model::{Fence, Layout, Note, Result, Rows, Step, Writer, queue::Receiver};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::block_in_place,
};

use crate::{
    apply::{Buffers, Plan, TableWriter},
    connection::{self, Fallible},
    control, ddl,
};

pub struct SqliteWriter {
    // Declared before `held_turn`, so that a drop rolls back before the next writer begins.
    connection: Connection,
    held_turn: Option<OwnedMutexGuard<()>>,
    turn: Arc<Mutex<()>>,
    path: PathBuf,
    fence: Fence,
    plans: HashMap<u64, Plan>,
    buffers: Buffers,
}

impl SqliteWriter {
    pub fn open(path: &Path, fence: &Fence, turn: Arc<Mutex<()>>) -> Fallible<Self> {
        Ok(Self {
            connection: connection::open_for_writing(path)?,
            held_turn: None,
            turn,
            path: path.to_owned(),
            fence: fence.clone(),
            plans: HashMap::default(),
            buffers: Buffers::default(),
        })
    }

    fn blocking(&mut self, work: impl FnOnce(&mut Self) -> Fallible) -> Result<()> {
        block_in_place(|| work(self)).map_err(|fault| fault.classify(&self.path))
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.blocking(|writer| Ok(writer.connection.execute_batch(sql)?))
    }

    /// Says whether this call began the transaction.
    async fn begin(&mut self) -> Result<bool> {
        if self.held_turn.is_some() {
            return Ok(false);
        }
        self.held_turn = Some(self.turn.clone().lock_owned().await);
        self.run("BEGIN IMMEDIATE").map(|()| true)
    }

    fn table<'a>(&'a mut self, layout: &'a Layout) -> Fallible<TableWriter<'a>> {
        let plan = match self.plans.entry(layout.serial) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Plan::new(&self.connection, layout)?),
        };
        Ok(TableWriter { connection: &self.connection, layout, plan, buffers: &mut self.buffers })
    }

    fn step(&mut self, step: &Step) -> Fallible {
        match step {
            Step::Net(net) => self.table(&net.layout)?.net(net),
            Step::Ordered(changes) => {
                changes.iter().try_for_each(|change| self.table(change.layout)?.change(change))
            }
            Step::Erase { layout, keys } => self.table(layout)?.erase(keys),
            Step::Ddl(change) => {
                self.plans.clear();
                ddl::apply(&self.connection, change)
            }
        }
    }
}

#[async_trait]
impl Writer for SqliteWriter {
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()> {
        let is_first_call = self.begin().await?;
        if !is_first_call {
            self.run("SAVEPOINT call")?;
        }
        match self.blocking(|writer| steps.iter().try_for_each(|step| writer.step(step))) {
            Err(error) if error.kind.is_refusal() && is_first_call => {
                self.run("ROLLBACK")?;
                self.held_turn = None;
                return Err(error);
            }
            Err(error) if error.kind.is_refusal() => {
                return self.run("ROLLBACK TO call; RELEASE call").and(Err(error));
            }
            outcome => outcome?,
        }
        match commit {
            Some(notes) => {
                self.blocking(|writer| control::commit(&writer.connection, &writer.fence, notes))?;
                self.held_turn = None;
                Ok(())
            }
            None if is_first_call => Ok(()),
            None => self.run("RELEASE call"),
        }
    }

    async fn load(&mut self, layout: &Arc<Layout>, mut rows: Receiver<Rows>) -> Result<()> {
        self.begin().await?;
        while let Some(batch) = rows.recv().await {
            self.blocking(|writer| writer.table(layout)?.insert(batch.iter()))?;
        }
        Ok(())
    }
}
