//! The functions and views that show the log, its backups and its readers.

use std::ops::Range;

use super::{
    DATABASE, Outcome, fail,
    log::{self, Log, Lsn},
    rows,
    session::Context,
    value::Val,
    views::{View, row, view},
};

/// What a `varbinary` column of these functions holds at most.
const BYTES_MAX: usize = 8000;

fn text(lsn: Lsn) -> Val {
    (&log::parts(lsn).to_string().to_uppercase()).into()
}

/// A start that the range lacks is silently moved forward.
fn records<'a>(log: &'a Log, range: Range<Lsn>, start: &Val) -> Outcome<Option<View<'a>>> {
    let start = start.text().map(|text| {
        text.strip_prefix("0x").and_then(|hex| Lsn::from_str_radix(&hex.replace(':', ""), 16).ok())
    });
    let start = start.unwrap_or(Some(0)).filter(|start| {
        *start <= range.start || log.since(*start).first().is_some_and(|first| first.0 == *start)
    });
    let Some(start) = start else { return fail(9005, "Invalid parameter passed to OpenRowset(DBLog, ...).") };
    let rows = log.since(start.max(range.start)).iter().take_while(move |(lsn, _)| *lsn < range.end).map(
        |(lsn, bytes)| {
            let (record, cut) = (tailrace_sqlserver_log::log::Record::new(bytes), |bytes: &'a [u8]| {
                &bytes[..bytes.len().min(BYTES_MAX)]
            });
            let element = |index| {
                record
                    .filter(|_| bytes.len() > BYTES_MAX)
                    .and_then(|record| record.elements()?.nth(index))
                    .map(cut)
            };
            let is_commit = bytes[22] == 0x81;
            let count =
                record.filter(|_| is_commit).and_then(|record| record.replicated_count()).map(i64::from);
            row![
                text(*lsn),
                if is_commit { "LOP_COMMIT_XACT" } else { "LOP_OTHER" },
                cut(bytes),
                bytes.len() as i64,
                element(0),
                element(1),
                count
            ]
        },
    );
    view(
        "[Current LSN] nvarchar(23), Operation nvarchar(31), [Log Record] varbinary(8000), [Log Record Length] smallint,
        [RowLog Contents 0] varbinary(8000), [RowLog Contents 1] varbinary(8000), [Replicated Records] int",
        rows,
    )
}

pub fn read<'a>(
    Context { state, session }: Context<'a>,
    name: &str,
    arguments: &[Val],
) -> Outcome<Option<View<'a>>> {
    let (log, settings) = (&state.log, &state.settings);
    let sets = || (1..).zip(&log.backups).filter_map(|(id, set)| Some((id, set.as_ref()?)));
    let local_agent = settings.is_published && settings.remote_distributor.is_none();
    let jobs = [
        (1, "cdc.shop_capture", "TSQL", "sys.sp_MScdc_capture_job"),
        (2, "simulator-shop-1", "LogReader", "-PublisherDB [shop]"),
    ];
    let jobs = jobs.into_iter().filter(move |job| if job.0 == 1 { state.cdc.has_job } else { local_agent });
    match (name, arguments) {
        ("sys.fn_dblog" | "sys.fn_dump_dblog", _) if !state.permits(session, "sysadmin", &[]) => {
            fail(9010, "User does not have permission to query the virtual table, DBLog.")
        }
        ("sys.fn_dblog", [start, Val::Null]) => records(log, log.first_online..Lsn::MAX, start),
        ("sys.fn_dump_dblog", [start, Val::Null, _, _, Val::Text(path), others @ ..]) if others.len() == 63 => {
            let place = |device: &str| match &settings.backups_moved_to {
                Some(folder) => format!("{folder}\\{}", device.rsplit(['/', '\\']).next().unwrap_or_default()),
                None => device.into(),
            };
            match sets().filter(|(_, set)| place(&set.devices[0]) == **path).last() {
// With a stripe missing there are no rows, and no error.
Some((_, set)) if others[set.devices.len().max(2) - 2] == Val::Null && set.devices.len() > 1 => records(log, 0..0, &Val::Null),
                // The first block is copied whole.
                Some((_, set)) => records(log, set.range.start >> 16 << 16..set.range.end, start),
                None => fail(3201, format!("Cannot open backup device '{path}'. Operating system error 2.")),
            }
        }
        ("sys.dm_db_log_stats", [_]) => {
            let online = log.since(log.first_online);
            let megabytes = online.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() as f64 / 1_048_576.0;
            let first = online.first().map_or(0, |first| first.0);
            view("log_min_lsn nvarchar(24), log_end_lsn nvarchar(24), active_log_size_mb float", [row![text(first), text(log.last()), Val::Float(megabytes)]])
        }
        ("sys.system_internals_partition_columns", []) => view(
            "partition_id bigint, partition_column_id int, leaf_offset smallint, leaf_null_bit smallint, leaf_bit_position tinyint,
            system_type_id tinyint, is_dropped bit, is_uniqueifier bit, has_default bit, default_value sql_variant",
            state.user_tables().flat_map(|table| {
                (1..).zip(rows::fields(&table.definition)).map(|(null_bit, rows::Field { position, column, offset, bit })| {
                    let default = column.backfill.clone().map(|value| Val::Variant((column.own, value).into()));
                    row![
                        table.definition.partition, position as i64 + 1, offset, null_bit, bit as i64,
                        i64::from(column.own.kind.system_id()), column.is_dropped, false, default.is_some(), default,
                    ]
                })
            }),
        ),
        ("msdb.dbo.backupset", []) => view(
            "backup_set_id int, media_set_id int, position int, database_name nvarchar, type char(1), first_lsn numeric(25,0),
            last_lsn numeric(25,0), is_copy_only bit, is_damaged bit, last_recovery_fork_guid uniqueidentifier",
            sets().map(|(id, set)| {
                let (first, last) = (log::numeric(set.range.start), log::numeric(set.range.end));
                row![id, id, 1, DATABASE, "L", first, last, set.is_copy_only, false, Val::Guid([set.recovery_fork; 16])]
            }),
        ),
        ("msdb.dbo.backupmediafamily", []) => view(
            "media_set_id int, family_sequence_number tinyint, mirror tinyint, device_type tinyint, physical_device_name nvarchar(260)",
            sets().flat_map(|(id, set)| (1..).zip(&set.devices).map(move |(stripe, device)| row![id, stripe, 0, set.device_type, device])),
        ),
        ("msdb.dbo.sysjobs", []) => view("job_id int, name nvarchar, enabled tinyint", jobs.map(|job| row![job.0, job.1, 1])),
        ("msdb.dbo.sysjobsteps", []) => view(
            "job_id int, subsystem nvarchar, command nvarchar, database_name nvarchar",
            jobs.map(|job| row![job.0, job.2, job.3, DATABASE]),
        ),
        ("msdb.dbo.sysjobactivity", []) => view(
            "session_id int, job_id int, start_execution_date datetime, stop_execution_date datetime",
            jobs.map(|job| row![1, job.0, Val::now(), settings.is_agent_stopped.then(Val::now)]),
        ),
        ("msdb.dbo.syssessions", []) => view("session_id int", [row![1]]),
("sys.servers", []) => view("data_source nvarchar, is_distributor bit", settings.remote_distributor.iter().map(|name| row![name, true])),
        _ => Ok(None),
    }
}
