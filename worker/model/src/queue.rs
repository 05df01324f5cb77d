//! A queue between two stages, bounded in bytes. An empty queue admits one item of any size.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Error, Result};

/// The memory that an item holds.
pub trait Weight {
    fn weight(&self) -> usize;
}

impl<T: Weight> Weight for Result<T> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, T::weight)
    }
}

/// Bounds the count of items that weigh nothing themselves.
const ITEM_OVERHEAD_BYTES: usize = 256;

pub fn bounded<T>(bytes_max: u32) -> (Sender<T>, Receiver<T>) {
    let (items, receiver) = mpsc::unbounded_channel();
    (Sender { items, room: Arc::new(Semaphore::new(bytes_max as usize)), bytes_max }, Receiver(receiver))
}

pub struct Sender<T> {
    items: mpsc::UnboundedSender<(T, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    bytes_max: u32,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), room: self.room.clone(), bytes_max: self.bytes_max }
    }
}

impl<T: Weight> Sender<T> {
    /// Waits for room. Fails with [`Error::stopped`] once the receiver has gone.
    pub async fn send(&self, item: T) -> Result<()> {
        let weight = u32::try_from(item.weight() + ITEM_OVERHEAD_BYTES).unwrap_or(u32::MAX);
        let room = self.room.clone().acquire_many_owned(weight.min(self.bytes_max)).await;
        self.items.send((item, room.map_err(|_| Error::stopped())?)).map_err(|_| Error::stopped())
    }

    /// [`Self::send`] for a thread from `spawn_blocking`.
    pub fn blocking_send(&self, item: T) -> Result<()> {
        tokio::runtime::Handle::current().block_on(self.send(item))
    }
}

pub struct Receiver<T>(mpsc::UnboundedReceiver<(T, OwnedSemaphorePermit)>);

impl<T> Receiver<T> {
    /// `None` once every sender has gone. Safe to cancel.
    pub async fn recv(&mut self) -> Option<T> {
        self.0.recv().await.map(|(item, _room)| item)
    }

    /// [`Self::recv`] for a thread from `spawn_blocking`.
    pub fn blocking_recv(&mut self) -> Option<T> {
        self.0.blocking_recv().map(|(item, _room)| item)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    struct Load(usize);

    impl Weight for Load {
        fn weight(&self) -> usize {
            self.0
        }
    }

    #[tokio::test]
    async fn an_item_of_any_size_passes_alone() {
        let (sender, mut receiver) = bounded(1000);
        sender.send(Load(1 << 40)).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(20), sender.send(Load(1))).await.is_err());
        assert_eq!(receiver.recv().await.unwrap().0, 1 << 40);
        sender.send(Load(1)).await.unwrap();
    }

    #[tokio::test]
    async fn a_waiting_sender_learns_that_the_receiver_has_gone() {
        let (sender, receiver) = bounded(1000);
        sender.send(Load(1000)).await.unwrap();
        let (outcome, ()) = tokio::join!(sender.send(Load(1)), async { drop(receiver) });
        assert_eq!(outcome, Err(Error::stopped()));
    }
}
