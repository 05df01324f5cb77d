//! A bounded set of target connections, shared by all tables that are loading.

use std::sync::Arc;

use tailrace_model::{Error, Result, Writer};
use tokio::sync::{Mutex, Semaphore};

use crate::session::Session;

pub(super) struct Writers {
    session: Arc<Session>,
    idle: Mutex<Vec<Box<dyn Writer>>>,
    turns: Semaphore,
}

pub(super) struct Lease<'a> {
    pub writer: Box<dyn Writer>,
    writers: &'a Writers,
    _turn: tokio::sync::SemaphorePermit<'a>,
}

impl Writers {
    pub fn new(session: Arc<Session>, count: usize) -> Self {
        Self { session, idle: Mutex::default(), turns: Semaphore::new(count) }
    }

    pub async fn lease(&self) -> Result<Lease<'_>> {
        let turn = self.turns.acquire().await.map_err(Error::internal)?;
        let idle = self.idle.lock().await.pop();
        let writer = match idle {
            Some(writer) => writer,
            None => self.session.writer().await?,
        };
        Ok(Lease { writer, writers: self, _turn: turn })
    }
}

impl Lease<'_> {
    /// Only after a commit. Dropping a lease instead closes its connection, and so rolls back.
    pub async fn give_back(self) {
        self.writers.idle.lock().await.push(self.writer);
    }
}
