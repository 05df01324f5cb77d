//! Large values that a transaction has written, until a row points at them.
//!
//! A value is rebuilt only if that transaction wrote all of it beforehand, and its lengths agree with
//! the row's pointer. Any other write to a table's large values stops the table.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    Lsn,
    catalog::Shape,
    data::large::{self, Address},
    log::{PageChange, RowChange},
};

const HELD_BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Fragments {
    held: HashMap<Address, Fragment>,
    bytes: usize,
}

struct Fragment {
    shape: Arc<Shape>,
    written: Lsn,
    bytes: Vec<u8>,
}

impl Fragments {
    /// `None` if the change is to a value that we do not hold.
    pub fn write(
        &mut self,
        shape: &Arc<Shape>,
        lsn: Lsn,
        at: PageChange,
        change: RowChange<'_>,
    ) -> Option<()> {
        let address = (at.page, at.slot);
        let bytes = match change {
            RowChange::Insert(mut elements) => elements.next()?.to_vec(),
            // The row that pointed at it changes too.
            RowChange::Delete(_) => {
                self.take(address);
                return Some(());
            }
            RowChange::Modify { patches, .. } => {
                let mut bytes = self.take(address)?;
                patches.into_iter().try_for_each(|patch| patch.apply(&mut bytes))?;
                bytes
            }
        };
        self.take(address);
        (self.bytes + bytes.len() <= HELD_BYTES_MAX).then_some(())?;
        self.bytes += bytes.len();
        self.held.insert(address, Fragment { shape: shape.clone(), written: lsn, bytes });
        Some(())
    }

    fn take(&mut self, address: Address) -> Option<Vec<u8>> {
        self.held.remove(&address).map(|fragment| fragment.bytes).inspect(|bytes| self.bytes -= bytes.len())
    }

    pub fn value(&mut self, pointer: &[u8]) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        large::assemble(pointer, &mut |address| self.take(address), &mut value).map(|()| value)
    }

    pub fn undo(&mut self, kept: Lsn) {
        let undone = self.held.extract_if(|_, fragment| fragment.written > kept);
        self.bytes -= undone.map(|(_, fragment)| fragment.bytes.len()).sum::<usize>();
    }

    /// The tables with fragments that no row has claimed.
    pub fn unclaimed(self) -> Vec<Arc<Shape>> {
        let tables: HashMap<_, _> =
            self.held.into_values().map(|held| (held.shape.table().id.clone(), held.shape)).collect();
        tables.into_values().collect()
    }
}
