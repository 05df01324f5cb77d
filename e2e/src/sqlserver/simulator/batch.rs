//! Runs a request's statements in turn, with the server's rules for waiting and for errors.

use std::time::{Duration, Instant};

use super::{
    Fault, Outcome, Shared, Stop,
    encode::{COUNTED, DONE, DONE_IN_PROC, DONE_PROC, FAILED, MORE, Reply},
    fail,
    select::ResultSet,
    session::Work,
    storage::{Id, State},
    tokens::{Cursor, Token, tokenize},
    types::Type,
    value::Val,
};

/// These end only their statement. Every other error ends the batch.
const STATEMENT_ERRORS: [u32; 7] = [515, 547, 1222, 2601, 2627, 2628, 8115];
/// These also take the transaction.
const TRANSACTION_ERRORS: [u32; 4] = [1205, 1505, 3961, 8114];
const PARAMS_MAX: usize = 2100;

pub type Params = Vec<(String, Type, Val)>;

impl State {
    /// Rolls its transaction back and closes its connection.
    pub fn end_session(&mut self, id: Id) {
        let Some(mut session) = self.sessions.remove(&id) else { return };
        Work { state: self, session: &mut session }.finish(false);
        self.tables.retain(|_, table| table.definition.schema != id.to_string());
        self.log_reader.take_if(|reader| *reader == id);
        session.socket.into_iter().for_each(|socket| drop(socket.shutdown(std::net::Shutdown::Both)));
    }

    fn is_deadlocked(&self, me: Id, holder: Id) -> bool {
        std::iter::successors(Some(holder), |id| self.sessions.get(id)?.waits_for)
            .take(100)
            .any(|id| id == me)
    }
}

impl Shared {
    /// Runs one statement atomically, again and again while another session is in its way.
    pub fn atomically<T>(
        &self,
        id: Id,
        mut statement: impl FnMut(&mut Work<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        let (mut state, began) = (self.state(), Instant::now());
        loop {
            let mut session = state.sessions.remove(&id).ok_or(Stop::Ended)?;
            let mut work = Work { state: &mut state, session: &mut session };
            let undo_length = work.session.transaction.undo.len();
            let outcome = match statement(&mut work) {
                Err(Stop::Blocked(holder)) if work.state.is_deadlocked(id, holder) => {
                    fail(1205, "The transaction was a deadlock victim.")
                }
                Err(Stop::Blocked(_))
                    if work.session.lock_timeout.is_some_and(|limit| began.elapsed() > limit) =>
                {
                    fail(1222, "Lock request time out period exceeded.")
                }
                outcome => outcome,
            };
            work.session.waits_for =
                if let Err(Stop::Blocked(holder)) = outcome { Some(holder) } else { None };
            match &outcome {
                Err(Stop::Error(number, _))
                    if work.session.aborts_on_error || TRANSACTION_ERRORS.contains(number) =>
                {
                    work.finish(false)
                }
                Err(_) => work.undo_to(undo_length),
                Ok(_) => {}
            }
            if !work.session.is_in_transaction {
                work.finish(true);
            }
            state.sessions.insert(id, session);
            if !matches!(outcome, Err(Stop::Blocked(_))) {
                return outcome;
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(2));
            state = self.state();
        }
    }

    /// `params` is `None` for a plain batch. Returns `None` if the connection is to be cut.
    pub fn run_batch(&self, id: Id, sql: &str, params: Option<Params>) -> Option<Reply> {
        let (fault, is_ours) = {
            let state = &mut *self.state();
            let is_ours = state.sessions.get(&id)?.program.starts_with("tailrace");
            state.received.extend(is_ours.then(|| sql.chars().take(1000).collect()));
            if sql.contains("fn_dblog") && std::mem::take(&mut state.settings.truncates_before_read) {
                state.back_up_log(vec!["between.trn".into()], 2, false).ok()?;
            }
            let due = state.settings.faults.iter().position(|(text, _)| is_ours && sql.contains(text));
            (due.map(|due| state.settings.faults.remove(due).1), is_ours && !state.settings.is_benchmark)
        };
        let mut reply = Reply::default();
        let (each, last) = if params.is_some() { (DONE_IN_PROC, DONE_PROC) } else { (DONE, DONE) };
        let outcome = match fault {
            Some(Fault::Error(number)) => fail(number, "The test asked for this error."),
            Some(Fault::CutBefore) => return None,
            _ if is_ours && let Err(complaint) = crate::sqlserver::outsiders::parse(sql) => {
                fail(102, format!("ScriptDom: {complaint:#}"))
            }
            _ => {
                let scope =
                    params.as_ref().and_then(|_| Some(self.state().sessions.get(&id)?.aborts_on_error));
                let outcome = self.run_statements(id, sql, params, each, &mut reply);
                // What a call has SET ends with it.
                self.state()
                    .sessions
                    .entry(id)
                    .and_modify(|own| own.aborts_on_error = scope.unwrap_or(own.aborts_on_error));
                outcome
            }
        };
        let error = match (outcome, fault) {
            (Err(Stop::Ended | Stop::Blocked(_)), _) | (_, Some(Fault::CutAfter)) => return None,
            (Err(Stop::Error(number, message)), _) => Some((number, message)),
            (_, Some(Fault::ErrorAfterRows(number))) => {
                Some((number, "The test asked for this error.".into()))
            }
            (Ok(()), _) => None,
        };
        error.iter().for_each(|(number, message)| reply.error(*number, message));
        reply.done(last, if error.is_some() { FAILED } else { 0 }, 0);
        Some(reply)
    }

    fn run_statements(
        &self,
        id: Id,
        sql: &str,
        params: Option<Params>,
        done: u8,
        reply: &mut Reply,
    ) -> Outcome {
        let is_open = || self.state().sessions.get(&id).is_some_and(|session| session.is_in_transaction);
        let (mut tokens, was_open) = (tokenize(sql)?, is_open());
        if params.as_ref().is_some_and(|params| params.len() > PARAMS_MAX) {
            return fail(8003, "The request has too many parameters.");
        }
        let values: std::collections::HashMap<_, _> =
            params.iter().flatten().map(|(name, own, value)| (name, (own, value))).collect();
        for token in &mut tokens {
            if let Token::Word(word) = token
                && let Some((own, value)) = values.get(word)
            {
                *token = Token::Literal(**own, (*value).clone());
            }
        }
        for statement in tokens
            .split(|token| matches!(token, Token::Word(word) if word == ";"))
            .filter(|tokens| !tokens.is_empty())
        {
            let (before, outcome) = (is_open(), self.atomically(id, |work| work.run(Cursor(statement))));
            match (before, is_open()) {
                (false, true) => reply.environment(8, &[8, 1, 0, 0, 0, 0, 0, 0, 0], &[0]),
                (true, false) => reply.environment(
                    if outcome.is_ok() { 9 } else { 10 },
                    &[0],
                    &[8, 1, 0, 0, 0, 0, 0, 0, 0],
                ),
                _ => {}
            }
            match outcome {
                Ok(Some(ResultSet { columns, rows })) => {
                    reply.columns(&columns);
                    rows.iter().for_each(|row| reply.row(&columns, row));
                    reply.done(done, MORE | COUNTED, rows.len());
                }
                Err(Stop::Error(number, message))
                    if STATEMENT_ERRORS.contains(&number) && before == is_open() =>
                {
                    reply.error(number, &message);
                    reply.done(done, MORE | FAILED, 0);
                }
                outcome => drop(outcome?),
            }
        }
        match params.is_some() && was_open != is_open() {
            true => fail(
                266,
                "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements.",
            ),
            false => Ok(()),
        }
    }
}
