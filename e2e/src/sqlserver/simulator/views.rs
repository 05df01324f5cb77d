//! The catalog views and management views, with the columns that are asked for.

use tailrace_model::TICKS_PER_DAY;

use super::{
    DATABASE, Outcome, ddl, encode, fail, log,
    rows::LARGE_UNIT,
    session::{Context, Session},
    storage::{Column, Definition, Row, Table},
    types::{COLLATIONS, Kind},
    value::{DAYS_TO_1970, Val},
};

pub type View<'a> = (Definition, Box<dyn Iterator<Item = Row> + 'a>);

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(Val::from($value)),*] };
}
pub(super) use row;

pub fn view<'a>(columns: &str, rows: impl IntoIterator<Item = Vec<Val>> + 'a) -> Outcome<Option<View<'a>>> {
    Ok(Some((ddl::declare(columns)?, Box::new(rows.into_iter().map(Row::from)))))
}

/// A time that grows with the number.
fn date(number: u128) -> Val {
    Val::Moment(
        DAYS_TO_1970 * TICKS_PER_DAY
            + (((number >> 48) as i64 * 65_536 + (number >> 16) as u32 as i64) * 2048 + number as u16 as i64)
                * 100_000,
        0,
    )
}

fn column_row(table: &Definition, position: usize, column: &Column) -> Vec<Val> {
    let own = column.own;
    let collation = (own.kind.is_text() && own.kind != Kind::Xml).then_some(own.collation.name);
    row![
        table.id,
        position as i64 + 1,
        &column.name,
        i64::from(own.kind.system_id()),
        own.kind.user_id(),
        i64::from(own.length),
        i64::from(own.precision),
        i64::from(own.scale),
        collation,
        column.is_nullable,
        column.is_identity,
        column.formula.is_some(),
        false,
        false,
        column.is_masked,
        0,
        column.key_id,
        column.formula.as_ref().map(|formula| &formula.0),
    ]
}

fn unit_rows(table: &Table) -> [Vec<Val>; 2] {
    let rows = || table.rows.values().filter_map(|slot| slot.visible(0, u128::MAX));
    let sample: Vec<_> = rows().take(20).collect();
    let cells = sample.iter().flat_map(|row| row.iter().zip(&table.definition.columns));
    let bytes = cells.map(|(value, column)| encode::plain(value, column.own).len()).sum::<usize>()
        / sample.len().max(1);
    let (partition, pages) =
        (table.definition.partition, (rows().count() * (bytes + 11)).div_ceil(8192) as i64);
    [row![partition, partition, 1, pages], row![partition + LARGE_UNIT, partition, 2, 0]]
}

/// `None` if the name is not a view's.
pub fn read<'a>(context: Context<'a>, name: &str, arguments: &[Val]) -> Outcome<Option<View<'a>>> {
    let Context { state, session } = context;
    let tables = move || state.user_tables().map(|table| &*table.definition);
    let indexes = move || {
        tables().flat_map(|table| (1..).zip(&table.indexes).map(move |(id, index)| (table.id, id, index)))
    };
    let policies = move || tables().filter_map(|table| Some((table.id, table.policy.as_ref()?)));
    let sees_server = state.permits(session, "VIEW SERVER STATE", &[]);
    let sessions = move || state.sessions.values().filter(move |_| sees_server).chain([session]);
    let is_enabled = state.cdc.time_mapping.is_some();
    match name {
        "sys.databases" => view(
            "name nvarchar, create_date datetime, is_cdc_enabled bit, snapshot_isolation_state tinyint, delayed_durability int,
            replica_id uniqueidentifier, collation_name nvarchar, recovery_model tinyint, is_published bit, log_reuse_wait_desc nvarchar",
            [row![
                DATABASE, date(state.settings.identity.into()), is_enabled, state.option("ALLOW_SNAPSHOT_ISOLATION") == "ON",
                if state.option("DELAYED_DURABILITY") == "FORCED" { 2 } else { 0 },
                state.settings.is_in_availability_group.then_some(Val::Guid([7; 16])), COLLATIONS[0].name,
                if state.option("RECOVERY") == "SIMPLE" { 3 } else { 1 }, state.settings.is_published,
                if state.cdc.pending.is_empty() { "NOTHING" } else { "REPLICATION" },
            ]],
        ),
        "sys.database_recovery_status" => {
            view("database_id int, recovery_fork_guid uniqueidentifier", [row![5, Val::Guid([state.settings.recovery_fork; 16])]])
        }
        "sys.configurations" => {
            let limit = state.option("max text repl size").parse().unwrap_or(65_536_i64);
            view("name nvarchar, value_in_use sql_variant", [row!["max text repl size (B)", Val::Variant((Kind::Int.into(), limit.into()).into())]])
        }
        "sys.tables" => view(
            "object_id int, schema_id int, name nvarchar, modify_date datetime, is_memory_optimized bit, is_ms_shipped bit",
            tables().map(move |table| row![table.id, state.schema_id(&table.schema), &table.name, date(table.altered_at), false, table.schema == "cdc"]),
        ),
        "sys.columns" | "sys.computed_columns" => {
            let is_all = name == "sys.columns";
            let columns = tables().flat_map(|table| table.visible().map(move |(position, column)| (table, position, column)));
            view(
                "object_id int, column_id int, name nvarchar, system_type_id tinyint, user_type_id int, max_length smallint,
                precision tinyint, scale tinyint, collation_name nvarchar, is_nullable bit, is_identity bit, is_computed bit,
                is_sparse bit, is_column_set bit, is_masked bit, generated_always_type tinyint,
                column_encryption_key_id int, definition nvarchar(max)",
                columns.filter(move |found| is_all || found.2.formula.is_some()).map(|found| column_row(found.0, found.1, found.2)),
            )
        }
        "sys.indexes" => view(
            "object_id int, index_id int, name nvarchar, is_primary_key bit, is_unique bit, type tinyint, has_filter bit, is_disabled bit",
            indexes().map(|(table, id, index)| row![table, id, &index.name, index.is_primary, index.is_unique, 2 - i64::from(index.is_primary), false, false]),
        ),
        "sys.index_columns" => view(
            "object_id int, index_id int, column_id int, key_ordinal tinyint, is_descending_key bit",
            indexes().flat_map(|(table, id, index)| (1..).zip(&index.columns).map(move |(place, column)| row![table, id, *column as i64 + 1, place, false])),
        ),
        "sys.partitions" => view(
            "partition_id bigint, object_id int, index_id int, rows bigint, data_compression tinyint",
            state.user_tables().map(|Table { definition, rows, .. }| {
                row![definition.partition, definition.id, !definition.key().is_empty(), rows.len() as i64, definition.is_compressed]
            }),
        ),
        "sys.allocation_units" => view("allocation_unit_id bigint, container_id bigint, type tinyint, used_pages bigint", state.user_tables().flat_map(unit_rows)),
        "sys.triggers" => view(
            "parent_id int, name nvarchar, is_disabled bit",
            tables().flat_map(|table| table.triggers.iter().map(|(name, is_enabled)| row![table.id, name, !is_enabled])),
        ),
        "sys.foreign_keys" => view(
            "name nvarchar, parent_object_id int, referenced_object_id int, is_disabled bit,
            delete_referential_action tinyint, update_referential_action tinyint",
 tables().flat_map(|table| table.foreign_keys.iter().map(|key| row![&key.name, table.id, key.parent, key.is_disabled, key.cascades, 0])),
        ),
        "sys.security_policies" => view("object_id int, schema_id int, name nvarchar, is_enabled bit", policies().map(|(table, name)| row![-table, 1, name, true])),
        "sys.security_predicates" => view("object_id int, target_object_id int, predicate_type int", policies().map(|(table, _)| row![-table, table, 0])),
        "sys.dm_exec_sessions" => view(
            "session_id smallint, database_id smallint, program_name nvarchar",
            sessions().map(|session| row![session.id, 5, &session.program]),
        ),
        "sys.dm_tran_database_transactions" | "sys.dm_cdc_log_scan_sessions" if !sees_server => {
            fail(300, "VIEW SERVER STATE permission was denied on object 'server'.")
        }
        "sys.dm_tran_database_transactions" => view(
            "transaction_id bigint, database_id int, database_transaction_begin_lsn numeric(25,0),
            database_transaction_most_recent_savepoint_lsn numeric(25,0)",
            sessions().map(|Session { transaction, .. }| {
                let savepoint = transaction.savepoints.last().map(|savepoint| log::numeric(savepoint.2));
                row![transaction.id, 5, transaction.logged.map(|(begin, _)| log::numeric(begin)), savepoint]
            }),
        ),
        "sys.dm_cdc_log_scan_sessions" => view(
            "session_id int, empty_scan_count int, error_count int",
            state.cdc.scans.iter().enumerate().rev().take(32).map(|(index, empty)| row![index as i64 + 1, *empty, 0]),
        ),
        "cdc.change_tables" if is_enabled => view(
            "source_object_id int, object_id int, capture_instance nvarchar, start_lsn binary(10), create_date datetime",
            state.cdc.instances.iter().map(|own| {
                row![own.source, own.change_table, &own.name, own.has_started.then(|| log::binary(own.start)), date(own.change_table as u128)]
            }),
        ),
        "cdc.captured_columns" if is_enabled => view(
            "object_id int, column_id int, column_ordinal int",
            state.cdc.instances.iter().flat_map(|own| (1..).zip(&own.columns).map(|(place, column)| row![own.change_table, *column as i64 + 1, place])),
        ),
        "GENERATE_SERIES" => {
            let [from, to] = [0, 1].map(|index| arguments.get(index).and_then(Val::int).unwrap_or(0));
            view("value int", (from..=to).map(|value| row![value]))
        }
        "sys.column_encryption_key_values" => view(
 "column_encryption_key_id int, encrypted_value varbinary(8000)",
 (1..).zip(&state.column_keys).map(|(id, (_, wrapped))| row![id, wrapped.clone()]),
 ),
 _ => super::log_views::read(context, name, arguments), }
}
