//! One transaction of a file target.

use std::sync::{Arc, atomic::Ordering};

use async_trait::async_trait;
use tailrace_model::{
    Change, Changes, Ddl, Error, Kind, Layout, Note, Operation, Result, Row, Rows, Stamp, Step, Writer,
    queue::Receiver,
};
use tokio::task::block_in_place;

use super::{
    change_rows::{self, ChangePacker, CommitTime},
    names,
    publication::{self, Action},
    spool::Spool,
    staging::{Claimed, Drafts, Series, StagedFile},
};
use crate::blocking;

pub struct FileWriter {
    drafts: Drafts,
    actions: Vec<Action>,
    spool: Spool,
    late_times: LateTimes,
}

/// The commit times of transactions whose changes came before their end.
#[derive(Clone, Default)]
struct LateTimes {
    is_open: bool,
    /// Each with the highest sequence number that its changes can have.
    ended: Vec<(i64, Option<i64>)>,
}

/// A step whose values have been checked, so that doing it cannot be refused halfway.
enum Checked<'a> {
    Changes(Vec<(&'a Arc<Layout>, ChangePacker<'a>)>),
    Ddl(&'a Ddl),
}

impl FileWriter {
    pub fn new(claimed: Arc<Claimed>) -> Self {
        Self {
            drafts: Drafts { claimed, files: Vec::new() },
            actions: Vec::new(),
            spool: Spool::default(),
            late_times: LateTimes::default(),
        }
    }

    fn run(&mut self, steps: Vec<Checked<'_>>, commit: Option<&[Note]>) -> Result<()> {
        for step in steps {
            match step {
                Checked::Changes(tables) => tables
                    .iter()
                    .try_for_each(|(layout, packed)| self.spool.add(layout, &packed.rows, packed.count))?,
                Checked::Ddl(ddl) => self.define(ddl)?,
            }
        }
        let Some(notes) = commit else { return Ok(()) };
        let spool = std::mem::take(&mut self.spool);
        self.stage_changes(&spool)?;
        publication::commit(&mut self.drafts, std::mem::take(&mut self.actions), notes)
    }

    fn define(&mut self, ddl: &Ddl) -> Result<()> {
        match ddl {
            // Published files are never taken back, so a reload is a truncate and then inserts.
            Ddl::CreateTable(layout) if layout.is_scratch => {
                let files = stage_as_changes(
                    &mut self.drafts,
                    layout,
                    Operation::Truncate,
                    [Rows::new(Vec::new(), 1)].into_iter(),
                )?;
                self.hold(layout, files);
            }
            Ddl::DropTable(layout) => self.actions.push(Action::Discard(layout.table.id.clone())),
            Ddl::BuildKey(layout) | Ddl::ReplaceRows { layout, .. } => {
                self.actions.push(Action::Release(layout.clone()))
            }
            Ddl::RenameTable { from, to } => {
                self.spool.rename(from, to);
                self.actions.push(Action::Rename { from: from.clone(), to: to.clone() });
            }
            Ddl::AddColumn { layout, .. } => names::refuse(&layout.table).map_or(Ok(()), Err)?,
            // Each file's manifest has the columns of its time.
            Ddl::CreateTable(_)
            | Ddl::DropColumn { .. }
            | Ddl::CreateIndex { .. }
            | Ddl::CreateIdentity { .. }
            | Ddl::RenameColumn { .. }
            | Ddl::RetypeColumn { .. }
            | Ddl::AllowNull { .. } => {}
            Ddl::Truncate(_) | Ddl::AppendRows(_) | Ddl::EnsureTable(_) => {
                return Err(Error::internal("a log was given a step that is for tables"));
            }
        }
        Ok(())
    }

    fn hold(&mut self, layout: &Layout, files: Vec<StagedFile>) {
        self.actions.extend(files.into_iter().map(|file| Action::Hold(layout.table.id.clone(), file)));
    }

    fn stage_changes(&mut self, spool: &Spool) -> Result<()> {
        let (times, mut patched) = (std::mem::take(&mut self.late_times).ended, Vec::new());
        for run in spool.runs() {
            let mut series = Series::of_changes(&mut self.drafts, &run.layout);
            for rows in spool.read(run) {
                for mut row in rows?.iter() {
                    if !times.is_empty() && change_rows::lacks_commit_time(row) {
                        let ended =
                            times.get(times.partition_point(|(last, _)| *last < change_rows::sequence(row)));
                        row = change_rows::set_commit_time(
                            row,
                            ended.and_then(|(_, time)| *time),
                            &mut patched,
                        );
                    }
                    series.add(row)?;
                }
            }
            self.actions
                .extend(series.finish()?.into_iter().map(|file| Action::Publish(run.name.clone(), file)));
        }
        Ok(())
    }
}

fn check<'a>(claimed: &'a Claimed, step: &'a Step, late_times: &mut LateTimes) -> Result<Checked<'a>> {
    match step {
        Step::Ordered(changes) => pack(claimed, changes, late_times).map(Checked::Changes),
        Step::Ddl(ddl) => Ok(Checked::Ddl(ddl)),
        Step::Net(_) | Step::Erase { .. } => {
            Err(Error::internal("a log was given a step that is for tables"))
        }
    }
}

fn pack<'a>(
    claimed: &'a Claimed,
    changes: &'a Changes,
    late_times: &mut LateTimes,
) -> Result<Vec<(&'a Arc<Layout>, ChangePacker<'a>)>> {
    let (mut tables, mut latest) =
        (Vec::<(&Arc<Layout>, ChangePacker<'_>)>::new(), foldhash::HashMap::default());
    for transaction in changes.transactions() {
        let time =
            transaction.commit.map_or(CommitTime::Open, |commit| CommitTime::Known(commit.time_micros));
        for change in changes.range(transaction.changes.clone()) {
            let index = latest.entry(&change.layout.table.id).or_insert(tables.len());
            if tables.get(*index).is_none_or(|(layout, _)| layout.serial != change.layout.serial) {
                *index = tables.len();
                tables.push((change.layout, ChangePacker::new(claimed, change.layout)));
            }
            tables[*index].1.add(change, time)?;
        }
        if let Some(commit) = transaction.commit.filter(|_| late_times.is_open) {
            late_times.ended.push((claimed.sequence.load(Ordering::Relaxed) as i64, commit.time_micros));
        }
        late_times.is_open = transaction.commit.is_none();
    }
    Ok(tables)
}

fn stage_as_changes(
    drafts: &mut Drafts,
    layout: &Arc<Layout>,
    operation: Operation,
    batches: impl Iterator<Item = Rows>,
) -> Result<Vec<StagedFile>> {
    let claimed = drafts.claimed.clone();
    let mut series = Series::of_changes(drafts, layout);
    for rows in batches {
        let mut packer = ChangePacker::new(&claimed, layout);
        let change = |row: Row<'_>| {
            packer.add(
                Change { layout, operation, before: None, after: Some(row), stamp: Stamp::default() },
                CommitTime::Known(None),
            )
        };
        rows.iter().try_for_each(change)?;
        Rows::new(packer.rows, packer.count).iter().try_for_each(|row| series.add(row))?;
    }
    series.finish()
}

fn stage_load(
    drafts: &mut Drafts,
    layout: &Arc<Layout>,
    mut batches: impl Iterator<Item = Rows>,
) -> Result<Vec<StagedFile>> {
    if layout.is_scratch {
        return stage_as_changes(drafts, layout, Operation::Insert, batches);
    }
    let mut series = Series::of_rows(drafts, layout);
    batches.try_for_each(|rows| rows.iter().try_for_each(|row| series.add(row)))?;
    series.finish()
}

#[async_trait]
impl Writer for FileWriter {
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()> {
        block_in_place(|| {
            let (claimed, mut late_times) = (self.drafts.claimed.clone(), self.late_times.clone());
            let checked =
                steps.iter().map(|step| check(&claimed, step, &mut late_times)).collect::<Result<_>>()?;
            self.late_times = late_times;
            // A fault from here on has spoilt more than this call.
            self.run(checked, commit).map_err(|error| {
                if error.kind == Kind::Data { Error { kind: Kind::Setup, ..error } } else { error }
            })
        })
    }

    async fn load(&mut self, layout: &Arc<Layout>, mut rows: Receiver<Rows>) -> Result<()> {
        let (mut drafts, table) =
            (Drafts { claimed: self.drafts.claimed.clone(), files: Vec::new() }, layout.clone());
        let (files, mut drafts) = blocking(move || {
            let files = stage_load(&mut drafts, &table, std::iter::from_fn(|| rows.blocking_recv()))?;
            Ok((files, drafts))
        })
        .await?;
        self.drafts.files.append(&mut drafts.files);
        self.hold(layout, files);
        Ok(())
    }
}
