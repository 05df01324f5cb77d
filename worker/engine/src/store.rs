//! The one way to commit: data and state together, then a copy of that state for the other stages.

use tailrace_model::{Result, Step, Writer};
use tokio::sync::watch;

use crate::{
    journal::Journal,
    state::{TaskState, Update},
};

/// Mirrors what the target has committed. It never runs ahead of it.
pub(crate) struct Store {
    state: watch::Sender<TaskState>,
    /// `None` for a target without tables.
    pub journal: Option<Journal>,
}

impl Store {
    pub fn new(state: TaskState, journal: Option<Journal>) -> Self {
        Self { state: watch::Sender::new(state), journal }
    }

    pub fn state(&self) -> watch::Ref<'_, TaskState> {
        self.state.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<TaskState> {
        self.state.subscribe()
    }

    pub async fn commit(
        &self,
        writer: &mut dyn Writer,
        mut steps: Vec<Step>,
        updates: Vec<Update>,
    ) -> Result<()> {
        let keys = self.state().encode(&updates)?;
        if let Some(journal) = &self.journal {
            steps.extend(journal.steps(&self.state(), &updates));
        }
        writer.write(&steps, Some(&keys)).await?;
        self.state.send_modify(|state| updates.into_iter().for_each(|update| state.apply(update)));
        Ok(())
    }
}
