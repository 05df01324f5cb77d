//! The one way to commit: data and state together, then a copy of that state for the other stages.

use tailrace_model::{Result, Step, Writer};
use tokio::sync::watch;

use crate::state::{TaskState, Update};

/// Mirrors what the target has committed. It never runs ahead of it.
pub(crate) struct Store(watch::Sender<TaskState>);

impl Store {
    pub fn new(state: TaskState) -> Self {
        Self(watch::Sender::new(state))
    }

    pub fn state(&self) -> watch::Ref<'_, TaskState> {
        self.0.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<TaskState> {
        self.0.subscribe()
    }

    pub async fn commit(&self, writer: &mut dyn Writer, steps: &[Step], updates: Vec<Update>) -> Result<()> {
        let keys = self.state().encode(&updates)?;
        writer.write(steps, Some(&keys)).await?;
        self.0.send_modify(|state| updates.into_iter().for_each(|update| state.apply(update)));
        Ok(())
    }
}
