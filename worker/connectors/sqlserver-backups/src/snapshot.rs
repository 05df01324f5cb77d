//! Tables as they stood at the last LSN of a full backup.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use tailrace_model::{
    Division, Error, Extras, Kind, Layout, Part, Position, Result, Rows, Selection, Snapshot, Split, TableId,
    queue::Sender,
};
use tailrace_sqlserver_log::{
    Lsn, Unreadable,
    catalog::{Describer, OffRow, Shape},
    data::{PageId, PageReader, RowKind, StoredRow, UnitId},
};

use crate::{
    base::Base,
    follow::{Follower, Glance},
    shelf::Shelf,
    source::object_of,
    uncommitted::{self, Surplus},
};

const BATCH_BYTES: usize = 256 << 10;
/// 32 MiB of pages.
const EXTENTS_PER_PART: usize = 512;
const PARTS_MAX: usize = 64;

#[derive(Clone)]
pub struct BackupSnapshot(Arc<Tables>);

struct Tables {
    base: Arc<Base>,
    shapes: HashMap<TableId, Arc<Shape>>,
    uncommitted: HashMap<TableId, Option<Surplus>>,
    /// Tables created after the backup, with the point at which they had their shape here.
    born: HashMap<TableId, Lsn>,
}

impl BackupSnapshot {
    /// A table that the log creates later is empty here, and has the shape of its first row. What a
    /// script does between creating a table and filling it, such as adding its key, then needs no reload.
    pub fn new(base: Arc<Base>, shelf: &Shelf, describer: &Describer, tables: &[TableId]) -> Result<Self> {
        let shape = |id: &TableId| {
            Some((id.clone(), Arc::new(describer.shape(&base.point.catalog, object_of(id)?)?)))
        };
        let mut shapes: HashMap<_, _> = tables.iter().filter_map(shape).collect();
        let uncommitted = uncommitted::find(&base, describer, &shapes)?;
        let mut later: HashMap<_, Option<(Arc<Shape>, Lsn, bool)>> =
            tables.iter().filter(|id| !shapes.contains_key(id)).map(|id| (id.clone(), None)).collect();
        let (mut follower, is_needed) =
            (Follower::new(base.point.clone(), describer.clone()), !later.is_empty());
        let table = |shape: &Arc<Shape>, lsn, is_row| {
            if let Some(known) =
                later.get_mut(&shape.table().id).filter(|known| !matches!(known, Some((.., true))))
            {
                *known = Some((shape.clone(), lsn, is_row));
            }
        };
        let mut sink = Glance { table, commit: |_, _| {} };
        while is_needed && shelf.covering(follower.lsn.max(base.point.lsn())).is_some() {
            follower.step(shelf, &mut sink, |_| Ok(()))?;
        }
        let mut born = HashMap::default();
        for (id, (shape, lsn, _)) in later.into_iter().filter_map(|(id, found)| Some((id, found?))) {
            born.insert(id.clone(), lsn);
            shapes.insert(id, shape);
        }
        Ok(Self(Arc::new(Tables { base, shapes, uncommitted, born })))
    }

    pub fn born(&self, table: &TableId) -> Option<Lsn> {
        self.0.born.get(table).copied()
    }

    pub fn base(&self) -> &Base {
        &self.0.base
    }
}

impl Tables {
    fn shape(&self, id: &TableId) -> Result<&Arc<Shape>> {
        let shape = self.shapes.get(id).ok_or_else(|| {
            let message = format!(
                "the table with the id {} is not in {}, nor created after it",
                id.0, self.base.backup.name
            );
            Error::new(
                Kind::SnapshotLost,
                "table-dropped",
                message,
                "none if it was dropped; otherwise take a full backup",
            )
        })?;
        let mut units =
            shape.partitions.iter().flat_map(|partition| partition.unit.iter().chain(&partition.large_units));
        let is_unknown = matches!(self.uncommitted.get(id), Some(None))
            || units.any(|unit| self.base.pages.has_lost(*unit));
        match &shape.layout.fault {
            Some(problem) => Err(Error { kind: Kind::Setup, problem: Box::new(problem.clone()) }),
            None if is_unknown && !self.born.contains_key(id) => Err(self.written_meanwhile(shape)),
            None => Ok(shape),
        }
    }

    fn written_meanwhile(&self, shape: &Shape) -> Error {
        let cause = format!(
            "it was written while {} was taken, in a way that we cannot redo or take back",
            self.base.backup.name
        );
        let remedy = "take another full backup while the table is quiet; the load then goes on by itself";
        Unreadable::new("written-during-backup", cause, remedy).error(&shape.table().name)
    }

    /// Each with the index of its partition.
    fn extents(&self, id: &TableId, shape: &Shape) -> Vec<(usize, UnitId, PageId)> {
        let partitions = shape.partitions.iter().enumerate().filter(|_| !self.born.contains_key(id));
        let units = partitions.filter_map(|(index, partition)| Some((index, partition.unit?)));
        units
            .flat_map(|(index, unit)| {
                self.base.pages.extents_of(unit).into_iter().map(move |extent| (index, unit, extent))
            })
            .collect()
    }

    /// Reads the given one of so many equal shares of the table's extents.
    fn read(&self, id: &TableId, (share, shares): (usize, usize), out: Sender<Rows>) -> Result<()> {
        let shape = self.shape(id)?;
        let surplus = self
            .uncommitted
            .get(id)
            .filter(|_| !self.born.contains_key(id))
            .cloned()
            .flatten()
            .unwrap_or_default();
        let mut feed = Feed {
            tables: self,
            shape,
            surplus,
            large: PageReader::default(),
            bytes: Vec::new(),
            count: 0,
            out,
        };
        let extents = self.extents(id, shape);
        for run in extents[extents.len() * share / shares..extents.len() * (share + 1) / shares]
            .chunk_by(|a, b| a.0 == b.0)
        {
            let ((partition, unit, _), firsts) =
                (run[0], run.iter().map(|(.., first)| *first).collect::<Vec<_>>());
            self.base.pages.scan(unit, &firsts, |record| feed.take(partition, record))?;
        }
        feed.finish()
    }
}

struct Feed<'a> {
    tables: &'a Tables,
    shape: &'a Shape,
    surplus: Surplus,
    large: PageReader,
    bytes: Vec<u8>,
    count: usize,
    out: Sender<Rows>,
}

impl Feed<'_> {
    fn take(&mut self, partition: usize, record: &[u8]) -> Result<()> {
        let refuse = |cause: Unreadable| cause.error(&self.shape.table().name);
        let kind = RowKind::of(record).filter(|kind| !matches!(kind, RowKind::Index | RowKind::Fragment));
        let row = StoredRow::parse(record).filter(|_| kind != Some(RowKind::Stub));
        let row = match (kind, row) {
            (_, Some(row)) if row.may_be_aborted() => return Err(refuse(Unreadable::accelerated_recovery())),
            (Some(RowKind::Stub | RowKind::Ghost), _) => return Ok(()),
            (Some(_), Some(row)) => row,
            _ => return Err(refuse(Unreadable::malformed("a row"))),
        };
        let (start, mut fault) = (self.bytes.len(), None);
        let packed = self.shape.pack(partition, row, &mut self.bytes, |_, pointer| {
            let mut value = Vec::new();
            let found = self.tables.base.pages.large_value(&mut self.large, pointer, &mut value);
            let found = found.unwrap_or_else(|error| fault.replace(error).and(None));
            found.map(|()| OffRow::Value(value)).ok_or_else(|| Unreadable::malformed("a large value"))
        });
        packed.map_err(|cause| fault.unwrap_or_else(|| refuse(cause)))?;
        match (!self.surplus.is_empty()).then(|| self.surplus.get_mut(&self.bytes[start..])) {
            Some(Some(left @ 1..)) => {
                *left -= 1;
                self.bytes.truncate(start);
                Ok(())
            }
            _ => self.count_row(),
        }
    }

    fn count_row(&mut self) -> Result<()> {
        self.count += 1;
        if self.bytes.len() >= BATCH_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let bytes = std::mem::replace(&mut self.bytes, Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 8));
        self.out.blocking_send(Rows::new(bytes, std::mem::take(&mut self.count)))
    }

    fn finish(mut self) -> Result<()> {
        for (row, left) in std::mem::take(&mut self.surplus) {
            if left > 0 {
                return Err(self.tables.written_meanwhile(self.shape));
            }
            for _ in left..0 {
                self.bytes.extend_from_slice(&row);
                self.count_row()?;
            }
        }
        if self.count > 0 { self.send() } else { Ok(()) }
    }
}

#[async_trait]
impl Snapshot for BackupSnapshot {
    fn cut(&self) -> Position {
        self.0.base.point.lsn().into()
    }

    fn layout(&self, table: &TableId) -> Result<Arc<Layout>> {
        Ok(self.0.shape(table)?.layout.clone())
    }

    async fn split(&self, table: &TableId, division: Division<'_>) -> Result<Split> {
        let shape = self.0.shape(table)?;
        if division.segments.is_some() {
            let message = format!(
                "table {} is read from a backup by its pages, and cannot be divided in another way",
                shape.table().name
            );
            return Err(Error::setup(
                "wrong-settings",
                message,
                "remove its segments from spec.tables.settings",
            ));
        }
        // Rows that are to be taken back may be in any share.
        let shares = match self.0.uncommitted.contains_key(table) {
            true => 1,
            false => (self.0.extents(table, shape).len() / EXTENTS_PER_PART).clamp(1, PARTS_MAX),
        };
        let parts = (0..shares).map(|share| Part(format!("{share}/{shares}"))).collect();
        Ok(Split { parts, is_resumable: false, estimated_rows: None })
    }

    async fn extras(&self, table: &TableId) -> Result<Extras> {
        Ok(object_of(table).map(|object| self.0.base.point.catalog.extras(object)).unwrap_or_default())
    }

    fn reads_by_key(&self, _: &TableId) -> bool {
        false
    }

    async fn read(&self, table: &TableId, selection: Selection, rows: Sender<Rows>) -> Result<()> {
        let parse = |part: &str| {
            part.split_once('/').and_then(|(share, shares)| share.parse().ok().zip(shares.parse().ok()))
        };
        let share = match selection {
            Selection::Part(Part(part)) => parse(&part),
            Selection::Keys { .. } => None,
        };
        let share =
            share.ok_or_else(|| Error::internal("a backup was asked for a part that it did not offer"))?;
        let (tables, table) = (self.0.clone(), table.clone());
        tokio::task::spawn_blocking(move || tables.read(&table, share, rows)).await?
    }
}
