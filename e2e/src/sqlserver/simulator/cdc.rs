//! Change data capture: instances, the capture job and clean-up.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Outcome, ddl, fail,
    log::{self, Body, Change, Lsn},
    session::Work,
    storage::{Column, Definition, Id, Row, State, Table},
    types::{Kind, Type},
    value::{Key, Val},
};

const META_COLUMNS: &str =
    "__$start_lsn binary(10), __$command_id int, __$seqval binary(10), __$operation int,
    __$update_mask varbinary(128), PRIMARY KEY (__$start_lsn, __$command_id, __$seqval, __$operation)";
const META_COUNT: usize = 5;

#[derive(Default)]
pub struct Cdc {
    pub instances: Vec<Instance>,
    /// Replicated transactions that no log reader has dealt with. They hold the log.
    pub pending: VecDeque<Committed>,
    pub time_mapping: Option<Id>,
    pub last_commit: Option<Lsn>,
    /// Each session's count of empty scans.
    pub scans: Vec<i64>,
    pub has_job: bool,
}

pub struct Committed {
    pub begin: Lsn,
    pub lsn: Lsn,
    pub time: Val,
    pub changes: Vec<Change>,
}

pub struct Instance {
    pub source: Id,
    pub change_table: Id,
    pub name: String,
    /// The positions of the captured columns.
    pub columns: Vec<usize>,
    pub start: Lsn,
    /// The job has scanned since it was made.
    pub has_started: bool,
}

impl Cdc {
    pub fn tracks(&self, table: Id) -> bool {
        self.instances.iter().any(|instance| instance.source == table)
    }
}

fn stored_type(column: &Column) -> Type {
    if column.own.kind == Kind::RowVersion { Type { kind: Kind::Binary, ..column.own } } else { column.own }
}

impl Work<'_> {
    pub fn enable_table(&mut self, path: &[String], name: &str, only: &str) -> Outcome {
        let source = self.begin_alter(path)?;
        let others = self
            .state
            .cdc
            .instances
            .iter()
            .filter(|instance| instance.source == source.id || instance.name == name);
        if self.state.cdc.time_mapping.is_none() || others.count() >= 2 {
            return fail(22962, "The database is not enabled, or two capture instances exist already.");
        }
        let name = if name.is_empty() { path.join("_") } else { name.into() };
        let captured = source
            .visible()
            .filter(|(_, column)| only.is_empty() || only.split(',').any(|name| name.trim() == column.name));
        let (mut table, mut columns) = (ddl::declare(META_COLUMNS)?, Vec::new());
        for (position, column) in captured {
            table
                .columns
                .push(Column { key_id: column.key_id, ..Column::new(&column.name, stored_type(column)) });
            columns.push(position);
        }
        let (change_table, start) =
            (self.state.add_own_table(&format!("{name}_CT"), table), self.log(Body::Other).0);
        let cdc = &mut self.state.cdc;
        cdc.has_job |= cdc.instances.is_empty();
        cdc.instances.push(Instance {
            source: source.id,
            change_table,
            name,
            columns,
            start,
            has_started: false,
        });
        Ok(())
    }
}

impl State {
    fn add_own_table(&mut self, name: &str, table: Definition) -> Id {
        let id = self.next_id();
        self.table(id).definition =
            Arc::new(Definition { id, schema: "cdc".into(), name: name.into(), ..table });
        id
    }

    pub fn enable_cdc(&mut self) -> Outcome {
        if self.cdc.time_mapping.is_none() {
            let table = ddl::declare("start_lsn binary(10) PRIMARY KEY, tran_end_time datetime")?;
            self.cdc.time_mapping = Some(self.add_own_table("lsn_time_mapping", table));
            self.schemas.push("cdc".into());
        }
        Ok(())
    }

    pub fn disable_instances(&mut self, is_chosen: impl Fn(&Instance) -> bool) {
        for instance in self.cdc.instances.extract_if(.., |instance| is_chosen(instance)) {
            self.tables.remove(&instance.change_table);
        }
    }

    /// A change of type reaches the change table, and no other change of definition does.
    pub fn follow_alter(&mut self, id: Id) -> Outcome {
        let source = self.table(id).definition.clone();
        for instance in self.cdc.instances.iter().filter(|instance| instance.source == id) {
            let Some(table) = self.tables.get_mut(&instance.change_table) else { continue };
            for (position, column) in (META_COUNT..).zip(&instance.columns) {
                let to = stored_type(&source.columns[*column]);
                let from =
                    std::mem::replace(&mut Arc::make_mut(&mut table.definition).columns[position].own, to);
                for row in table.images().filter(|_| from != to) {
                    Arc::make_mut(row)[position] = row[position].clone().convert(from, to, false)?;
                }
            }
        }
        Ok(())
    }

    pub fn runs_job(&self) -> bool {
        self.cdc.has_job && !self.settings.is_agent_stopped
    }

    /// One run of the capture job.
    pub fn scan(&mut self) {
        let Some(mapping) = self.cdc.time_mapping.filter(|_| self.runs_job()) else {
            return;
        };
        self.cdc.instances.iter_mut().for_each(|instance| instance.has_started = true);
        match (self.cdc.pending.is_empty(), self.cdc.scans.last_mut()) {
            (true, Some(empty @ 1..)) => *empty += 1,
            (is_empty, _) => self.cdc.scans.push(is_empty.into()),
        }
        while let Some(Committed { lsn, time, changes, .. }) = self.cdc.pending.pop_front() {
            for (command, change) in changes.iter().enumerate() {
                for instance in self
                    .cdc
                    .instances
                    .iter()
                    .filter(|instance| instance.source == change.table.id && instance.start < lsn)
                {
                    let Some(table) = self.tables.get_mut(&instance.change_table) else { continue };
                    // Both halves of a moved key share their sequence value.
                    let place = [
                        log::binary(lsn),
                        (command as i64 + 1).into(),
                        log::binary(change.sequence as Lsn + 1),
                    ];
                    record(table, instance, change, &place, self.settings.omits_unchanged_values);
                }
            }
            self.map_time(mapping, lsn, time);
        }
    }

    /// What the job does every five minutes in an idle database.
    pub fn mark_idle(&mut self) {
        self.scan();
        let lsn = self.log.append(0, 0, Body::Other);
        self.cdc.time_mapping.into_iter().for_each(|mapping| self.map_time(mapping, lsn, log::local_time()));
    }

    fn map_time(&mut self, mapping: Id, lsn: Lsn, time: Val) {
        let time = time.convert(Kind::Offset.into(), Kind::DateTime.into(), true).unwrap_or(Val::Null);
        self.table(mapping).put(vec![log::binary(lsn), time]);
        self.cdc.last_commit = Some(lsn);
    }

    pub fn clean_up(&mut self, name: &str, low_water_mark: Option<&Val>) -> Outcome {
        let (Some(instance), Some(mark @ Val::Bytes(bytes))) =
            (self.cdc.instances.iter_mut().find(|own| own.name == name), low_water_mark)
        else {
            return fail(22964, "The capture instance or the low water mark is not valid.");
        };
        instance.start = instance.start.max(log::from_binary(bytes));
        let (mark, table): (Key, _) = (mark.key(Kind::Binary.into()), instance.change_table);
        self.table(table).rows.retain(|key, _| key[0] >= mark);
        Ok(())
    }
}

fn record(table: &mut Table, instance: &Instance, change: &Change, place: &[Val], omits_unchanged: bool) {
    let is_changed = |column: usize| {
        change.before.as_ref().zip(change.after.as_ref()).is_none_or(|(old, new)| old[column] != new[column])
    };
    let mut mask = vec![0; instance.columns.len().div_ceil(8)];
    for bit in (0..instance.columns.len()).filter(|bit| is_changed(instance.columns[*bit])) {
        let byte = mask.len() - 1 - bit / 8;
        mask[byte] |= 1 << (bit % 8);
    }
    let images: Vec<(i64, &Row)> = match (&change.before, &change.after) {
        // An update of columns that are not captured leaves no row.
        _ if mask.iter().all(|byte| *byte == 0) => Vec::new(),
        (Some(before), Some(after)) => vec![(3, before), (4, after)],
        (before, after) => {
            before.iter().map(|row| (1, row)).chain(after.iter().map(|row| (2, row))).collect()
        }
    };
    for (operation, row) in images {
        let value = |(position, stored): (&usize, &Column)| {
            let column = &change.table.columns[*position];
            let is_left_out = match operation {
                1 | 3 if column.own.kind.is_legacy_lob() => true,
                3 | 4 => column.own.is_lob() && !is_changed(*position) && (operation == 3 || omits_unchanged),
                _ => false,
            };
            match is_left_out || column.is_dropped || column.formula.is_some() {
                true => Val::Null,
                false if stored.own == column.own => row[*position].clone(),
                false => row[*position].clone().convert(column.own, stored.own, false).unwrap_or(Val::Null),
            }
        };
        let values = instance.columns.iter().zip(&table.definition.columns[META_COUNT..]).map(value);
        let row = place.iter().cloned().chain([operation.into(), mask[..].into()]).chain(values).collect();
        table.put(row);
    }
}
