//! Log backups, truncation, and the procedures that release replicated log.

use std::collections::BTreeMap;

use tailrace_model::Position;

use super::{
    DATABASE, Outcome,
    bind::Scope,
    fail,
    log::{self, BackupSet, Body},
    session::Work,
    storage::State,
    tokens::Cursor,
    value::Val,
};
use crate::backups::container::{Set, media_header};

impl State {
    pub fn back_up_log(&mut self, devices: Vec<String>, device_type: i64, is_copy_only: bool) -> Outcome {
        let (log, recovery_fork) = (&mut self.log, self.settings.recovery_fork);
        let first = log.since(log.backed_up).first().map_or(0, |(lsn, _)| *lsn);
        let last = Position::from(log.blocks.flush()).0;
        if let Some(folder) = &self.settings.backup_folder {
            let (first, last, finished) =
                (log::parts(first), log::parts(last), jiff::civil::date(2027, 1, 1).at(0, 0, 0, 0));
            let set = Set {
                kind: b'L',
                database: DATABASE,
                history: recovery_fork,
                first,
                last,
                finished,
                pages: &[],
                log: log.blocks.since(first),
            };
            let (file, name) = (
                [media_header(log.backups.len() as u64), set.bytes()].concat(),
                devices[0].rsplit(['/', '\\']).next(),
            );
            std::fs::write(folder.join(name.unwrap_or_default()), file)
                .or_else(|error| fail(3201, error.to_string()))?;
        }
        log.backups.push(Some(BackupSet {
            devices,
            device_type,
            range: first..last,
            is_copy_only,
            recovery_fork,
        }));
        log.append(0, 0, Body::Other);
        if !is_copy_only {
            let open = self.sessions.values().filter_map(|session| Some(session.transaction.logged?.0));
            let oldest =
                open.chain(self.cdc.pending.iter().map(|pending| pending.begin)).fold(last, u128::min);
            // Whole blocks here, and whole virtual files in a real server.
            (log.backed_up, log.first_online) = (last, log.first_online.max(oldest >> 16 << 16));
        }
        Ok(())
    }
}

impl Work<'_> {
    pub fn backup(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let is_log = sql.name()? == "LOG";
        sql.name().and_then(|_| sql.expect("TO"))?;
        let device_type = if sql.sees("DISK") { 2 } else { 7 };
        let devices = sql.separated(",", |sql| {
            let name = sql.name().and_then(|_| sql.expect("=")).and_then(|()| sql.expr())?;
            Ok(Scope::constant(self.context(), &name)?.text().unwrap_or_default().into())
        })?;
        let is_copy_only = sql.eat("WITH COPY_ONLY");
        match is_log {
            true => self.state.back_up_log(devices, device_type, is_copy_only),
            false => Ok(()),
        }
    }

    pub fn execute_for_log(&mut self, name: &str, arguments: &BTreeMap<String, Val>) -> Outcome {
        let lsn = |name: &str| {
            if let Some(Val::Bytes(bytes)) = arguments.get(name) { log::from_binary(bytes) } else { 0 }
        };
        let state = &mut *self.state;
        match name {
            "sp_repldone"
                if state.runs_job()
                    || *state.log_reader.get_or_insert(self.session.id) != self.session.id =>
            {
                return fail(
                    18752,
                    "Only one Log Reader Agent or log-related procedure can connect to a database at a time.",
                );
            }
            "sp_repldone" => {
                let (begin, commit) = (lsn("@xactid"), lsn("@xact_seqno"));
                if state.cdc.pending.iter().any(|own| own.lsn == commit && own.begin != begin)
                    || arguments.get("@reset") != Some(&0.into())
                {
                    return fail(18768, "The specified LSN for repldone log scan is not valid.");
                }
                state.cdc.pending.retain(|own| own.lsn > commit);
            }
            "sp_replflush" => state.log_reader = None,
            "sp_update_job" | "sp_cdc_drop_job" => {
                (state.cdc.has_job, state.settings.is_published) = (false, false)
            }
            "sp_stop_job" | "sp_flush_log" => {}
            "sp_delete_database_backuphistory" => state.log.backups.fill_with(|| None),
            _ => return fail(2812, format!("Could not find stored procedure '{name}'.")),
        }
        Ok(())
    }
}
