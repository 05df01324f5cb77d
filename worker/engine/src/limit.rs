//! The limit on large values. It wraps a writer, so that loads and changes meet the same one.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use tailrace_crds::{IfLarger, LargeValues};
use tailrace_model::{
    Cell, Change, Changes, DataType, Error, Layout, NetChanges, Note, Purpose, Result, Row, RowBuilder, Rows,
    Step, Writer,
    queue::{self, Receiver},
};

use crate::{metrics::METRICS, session::Session};

pub(crate) struct LimitedWriter {
    inner: Box<dyn Writer>,
    limits: Limits,
}

struct Limits {
    session: Arc<Session>,
    /// By the layout's serial.
    known: HashMap<u64, Option<LargeValues>>,
}

impl LimitedWriter {
    /// The writer itself if the task sets no limit.
    pub fn wrap(inner: Box<dyn Writer>, session: &Arc<Session>) -> Box<dyn Writer> {
        let spec = &session.spec;
        if spec.large_values.is_none()
            && spec.tables.settings.iter().all(|table| table.large_values.is_none())
        {
            return inner;
        }
        Box::new(Self { inner, limits: Limits { session: session.clone(), known: HashMap::default() } })
    }
}

#[async_trait]
impl Writer for LimitedWriter {
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()> {
        let steps = steps.iter().map(|step| self.limits.step(step)).collect::<Result<Vec<_>>>()?;
        self.inner.write(&steps, commit).await
    }

    async fn load(&mut self, layout: &Arc<Layout>, mut rows: Receiver<Rows>) -> Result<()> {
        let (sender, limited) = queue::bounded(1);
        let limits = &mut self.limits;
        let pass = async move {
            while let Some(rows) = rows.recv().await {
                sender.send(limits.rows(layout, &rows)?).await?;
            }
            Ok(())
        };
        let (passed, written) = tokio::join!(pass, self.inner.load(layout, limited));
        written.and(passed)
    }
}

impl Limits {
    /// Control tables are not in the state, and have no limit. Nor has history.
    fn of(&mut self, layout: &Layout) -> Option<LargeValues> {
        *self.known.entry(layout.serial).or_insert_with(|| {
            (layout.purpose != Purpose::History).then_some(())?;
            let name = self.session.store.state().tables.get(&layout.table.id)?.definition.name.clone();
            self.session.per_table.get(&name, |table| table.large_values).or(self.session.spec.large_values)
        })
    }

    fn step(&mut self, step: &Step) -> Result<Step> {
        Ok(match step {
            Step::Net(net) => Step::Net(NetChanges {
                updates: self.rows(&net.layout, &net.updates)?,
                inserts: self.rows(&net.layout, &net.inserts)?,
                ..net.clone()
            }),
            Step::Ordered(changes) => Step::Ordered(self.changes(changes)?),
            other => other.clone(),
        })
    }

    fn rows(&mut self, layout: &Layout, rows: &Rows) -> Result<Rows> {
        let Some(limit) = self.of(layout) else { return Ok(rows.clone()) };
        let mut bytes = Vec::with_capacity(rows.bytes.len());
        rows.iter().try_for_each(|row| fit(layout, row, limit, true, &mut bytes))?;
        Ok(Rows::new(bytes, rows.count))
    }

    fn changes(&mut self, changes: &Changes) -> Result<Changes> {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        changes.rewrite(|change, limited| {
            let Some(limit) = self.of(change.layout) else {
                limited.push(change);
                return Ok(());
            };
            before.clear();
            after.clear();
            // An old image is cut too, since without a key it is what finds the row.
            change.before.map(|row| fit(change.layout, row, limit, false, &mut before)).transpose()?;
            change.after.map(|row| fit(change.layout, row, limit, true, &mut after)).transpose()?;
            let (before, after) =
                (change.before.map(|_| Row::new(&before)), change.after.map(|_| Row::new(&after)));
            limited.push(Change { before, after, ..change });
            Ok(())
        })
    }
}

fn fit(layout: &Layout, row: Row<'_>, limit: LargeValues, is_new: bool, buffer: &mut Vec<u8>) -> Result<()> {
    let (table, bytes_max) = (&layout.table, limit.max_size.bytes());
    let mut packed = RowBuilder::new(buffer, table.columns.len());
    for ((index, cell), column) in row.cells().enumerate().zip(&table.columns) {
        let is_limited = || {
            matches!(column.data_type, DataType::String(_) | DataType::Bytes | DataType::Json)
                && !table.key.contains(&index)
        };
        packed.cell(match cell {
            Cell::Bytes(bytes) if bytes.len() > bytes_max && is_limited() => {
                if limit.if_larger == IfLarger::Cut && layout.is_plain(index) {
                    METRICS.cut_values.inc_by(is_new.into());
                    let text = str::from_utf8(bytes).ok().filter(|_| column.data_type != DataType::Bytes);
                    Cell::Bytes(&bytes[..text.map_or(bytes_max, |text| text.floor_char_boundary(bytes_max))])
                } else if is_new {
                    let message = format!(
                        "{} has a value of {} bytes, and the limit is {}",
                        layout.column_label(index),
                        bytes.len(),
                        limit.max_size
                    );
                    return Err(Error::data(
                        "value-too-large",
                        message,
                        "raise largeValues.maxSize, or choose an action in spec.onError.dataError",
                    ));
                } else {
                    cell
                }
            }
            other => other,
        });
    }
    Ok(())
}
