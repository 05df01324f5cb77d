//! Runs one statement. Whatever is not known here is refused.

use std::time::Duration;

use super::{
    Outcome, Stop,
    bind::Scope,
    fail,
    log::Body,
    select::{self, ResultSet},
    session::Work,
    storage::{Definition, Lock},
    syntax::{Expr, Select},
    tokens::Cursor,
};

const SWITCHES: [&str; 12] = [
    "NOCOUNT",
    "XACT_ABORT",
    "IMPLICIT_TRANSACTIONS",
    "NUMERIC_ROUNDABORT",
    "ANSI_NULLS",
    "ANSI_PADDING",
    "ANSI_WARNINGS",
    "ARITHABORT",
    "CONCAT_NULL_YIELDS_NULL",
    "QUOTED_IDENTIFIER",
    "ANSI_NULL_DFLT_ON",
    "CURSOR_CLOSE_ON_COMMIT",
];

impl Work<'_> {
    pub fn run(&mut self, mut sql: Cursor<'_>) -> Outcome<Option<ResultSet>> {
        if sql.eat("IF") {
            let condition = sql.expr()?;
            self.hold_locks(&condition);
            let holds = Scope::constant(self.context(), &condition)?.is_true();
            return if holds { self.run(sql) } else { Ok(None) };
        }
        let (sql, mut result) = (&mut sql, None);
        self.session.row_count = if sql.sees("SELECT") {
            result.insert(self.select(sql)?).rows.len()
        } else if sql.eat("INSERT INTO") {
            self.insert(sql)?
        } else if sql.eat("UPDATE") {
            self.update(sql)?
        } else if sql.eat("DELETE") {
            self.delete(sql)?
        } else if sql.eat("EXEC") {
            self.execute(sql).map(|()| 0)?
        } else {
            self.command(sql).map(|()| 0)?
        };
        sql.end().map(|()| result)
    }

    /// Takes the locks that a condition's subquery asks for. If one is refused, the scan finds that out.
    fn hold_locks(&mut self, condition: &Expr) {
        match condition {
            Expr::Exists(select) => self.hold_locks_of(select),
            Expr::Call(_, operands) => operands.iter().for_each(|operand| self.hold_locks(operand)),
            _ => {}
        }
    }

    fn hold_locks_of(&mut self, select: &Select) {
        for source in select.from.iter().filter(|source| source.holds_lock) {
            drop(self.find(&source.name).and_then(|table| self.lock(table, Lock::Shared)));
        }
    }

    fn select(&mut self, sql: &mut Cursor<'_>) -> Outcome<ResultSet> {
        let select = sql.select()?;
        self.hold_locks_of(&select);
        let reads_table = select.from.iter().any(|source| self.find(&source.name).is_ok());
        if self.session.wants_snapshot && reads_table && self.session.transaction.snapshot.is_none() {
            if self.state.option("ALLOW_SNAPSHOT_ISOLATION") != "ON" {
                return fail(3952, "Snapshot isolation is not allowed in this database.");
            }
            self.session.transaction.snapshot = Some(self.state.log.last());
        }
        select::run(self.context(), &select)
    }

    fn command(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let commands = [
            "BEGIN TRANSACTION",
            "COMMIT TRANSACTION",
            "ROLLBACK TRANSACTION",
            "SAVE TRANSACTION",
            "SET",
            "THROW",
            "KILL",
            "USE",
            "INSERT BULK",
            "CREATE TABLE",
            "ALTER TABLE",
            "DROP TABLE",
            "TRUNCATE TABLE",
            "CREATE INDEX",
            "CREATE UNIQUE INDEX",
            "ALTER SCHEMA",
            "CREATE TRIGGER",
            "DISABLE TRIGGER",
            "CREATE SECURITY POLICY",
            "BACKUP",
        ];
        match sql.eat_any(&commands) {
            Some("BEGIN TRANSACTION") if !self.session.is_in_transaction => {
                self.session.is_in_transaction = true
            }
            Some("COMMIT TRANSACTION" | "ROLLBACK TRANSACTION" | "SAVE TRANSACTION")
                if !self.session.is_in_transaction =>
            {
                return fail(3902, "The request has no corresponding BEGIN TRANSACTION.");
            }
            Some("COMMIT TRANSACTION") => self.finish(true),
            Some("ROLLBACK TRANSACTION") if sql.0.is_empty() => self.finish(false),
            Some("ROLLBACK TRANSACTION") => {
                let name = sql.name()?;
                let savepoint =
                    self.session.transaction.savepoints.iter().rfind(|savepoint| savepoint.0 == name);
                self.undo_to(savepoint.map_or_else(
                    || fail(6401, "No savepoint of that name was found."),
                    |savepoint| Ok(savepoint.1),
                )?);
            }
            Some("SAVE TRANSACTION") => {
                let savepoint =
                    (sql.name()?, self.session.transaction.undo.len(), self.log(Body::Savepoint).0);
                self.session.transaction.savepoints.push(savepoint);
            }
            Some("SET") => self.set(sql)?,
            Some("THROW") => {
                let values = sql.separated(",", |sql| Scope::constant(self.context(), &sql.expr()?))?;
                return Err(Stop::Error(
                    values[0].int().unwrap_or(0) as u32,
                    values[1].text().unwrap_or_default().into(),
                ));
            }
            Some("KILL") if self.state.permits(self.session, "ALTER ANY CONNECTION", &[]) => {
                self.state.end_session(sql.int()?)
            }
            Some("KILL") => return fail(6102, "User does not have permission to use the KILL statement."),
            Some("USE") => drop(sql.name()?),
            Some("INSERT BULK") => self.announce_bulk(sql)?,
            Some("CREATE TABLE") => self.create_table(sql)?,
            Some("ALTER TABLE") => self.alter_table(sql)?,
            Some("DROP TABLE") => self.drop_table(sql)?,
            Some(words @ ("CREATE INDEX" | "CREATE UNIQUE INDEX")) => {
                self.create_index(sql, words.contains("UNIQUE"))?
            }
            Some("TRUNCATE TABLE") => {
                let id = self.begin_alter(&sql.path()?)?.id;
                if self.state.cdc.tracks(id) {
                    return fail(
                        4711,
                        "Cannot truncate the table because it is enabled for Change Data Capture.",
                    );
                }
                self.state.table(id).rows.clear();
            }
            Some("ALTER SCHEMA") => {
                let (schema, table) =
                    (sql.name()?, self.begin_alter(&sql.expect("TRANSFER").and_then(|()| sql.path())?)?);
                self.redefine(Definition { schema, ..table });
            }
            Some(words @ ("CREATE TRIGGER" | "DISABLE TRIGGER")) => {
                let (name, mut table) =
                    (sql.path()?.pop(), self.begin_alter(&sql.expect("ON").and_then(|()| sql.path())?)?);
                table.triggers.extend(name.map(|name| (name, words == "CREATE TRIGGER")));
                self.redefine(table);
                sql.0 = &[];
            }
            Some("CREATE SECURITY POLICY") => {
                let policy = Some(sql.name()?);
                sql.expect("ADD FILTER PREDICATE")
                    .and_then(|()| sql.expr())
                    .and_then(|_| sql.expect("ON"))?;
                let table = self.begin_alter(&sql.path()?)?;
                self.redefine(Definition { policy, ..table });
            }
            Some("BACKUP") => self.backup(sql)?,
            Some(_) => return sql.unknown(),
            None => self.administer(sql)?,
        }
        Ok(())
    }

    fn set(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        if sql.eat("TRANSACTION ISOLATION LEVEL SNAPSHOT") {
            self.session.wants_snapshot = true;
        } else if sql.eat("LOCK_TIMEOUT") {
            self.session.lock_timeout = Some(Duration::from_millis(sql.int()? as u64));
        } else if sql.eat("TEXTSIZE") {
            sql.int()?;
        } else if sql.eat("IDENTITY_INSERT") {
            let table = self.find(&sql.path()?)?;
            self.session.identity_insert = (sql.name()? == "ON").then_some(table);
        } else if !sql.eat("DEADLOCK_PRIORITY LOW") {
            let switches =
                sql.separated(",", |sql| sql.eat_any(&SWITCHES).map_or_else(|| sql.unknown(), Ok))?;
            let is_on = sql.name()? == "ON";
            if switches.contains(&"XACT_ABORT") {
                self.session.aborts_on_error = is_on;
            }
        }
        Ok(())
    }

    fn announce_bulk(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let table = self.state.find(self.session, &sql.path()?)?.definition.clone();
        let columns =
            sql.list(|sql| table.position(&sql.name()?).and_then(|column| sql.sql_type().map(|_| column)))?;
        if !sql.eat("WITH") || !sql.list(Cursor::name)?.contains(&"KEEP_NULLS".into()) {
            return fail(102, "The simulator knows bulk loads only with KEEP_NULLS.");
        }
        self.session.bulk = Some((table.id, columns));
        Ok(())
    }

    /// Schemas, sequences, logins and settings, which no rollback undoes here.
    fn administer(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let commands = [
            "CREATE SCHEMA",
            "CREATE SEQUENCE",
            "CREATE LOGIN",
            "CREATE USER",
            "CREATE COLUMN MASTER KEY",
            "CREATE COLUMN ENCRYPTION KEY",
            "GRANT",
            "ALTER ROLE",
            "ALTER SERVER ROLE",
            "ALTER DATABASE",
            "RECONFIGURE",
        ];
        match sql.eat_any(&commands) {
            Some("CREATE SCHEMA") => {
                let name = sql.name()?;
                if name == "public" || self.state.schema_id(&name).is_some() {
                    return fail(2714, format!("There is already an object named '{name}' in the database."));
                }
                if !self.state.permits(self.session, "CREATE SCHEMA", &[]) {
                    return fail(262, "CREATE SCHEMA permission denied in the database.");
                }
                self.state.grants.insert((self.session.login.clone(), "CONTROL".into(), name.to_lowercase()));
                self.state.schemas.push(name);
            }
            Some("CREATE SEQUENCE") => {
                let name = sql.path()?.join(".");
                sql.expect("AS").and_then(|()| sql.sql_type()).and_then(|_| sql.expect("START WITH"))?;
                self.state.sequences.insert(name, sql.int()?);
            }
            Some("CREATE LOGIN") => {
                let (name, password) =
                    (sql.name()?, sql.expect("WITH PASSWORD =").and_then(|()| sql.expr())?);
                let password = Scope::constant(self.context(), &password)?;
                self.state.passwords.insert(name, password.text().unwrap_or_default().into());
            }
            Some("CREATE COLUMN MASTER KEY") => sql.0 = &[],
            Some("CREATE COLUMN ENCRYPTION KEY") => {
                let name = sql.name()?;
                let mut values = sql.expect("WITH VALUES").and_then(|()| {
                    sql.list(|sql| sql.name().and_then(|_| sql.expect("=")).and_then(|()| sql.expr()))
                })?;
                let wrapped = Scope::constant(self.context(), &values.pop().unwrap_or(Expr::Star))?;
                self.state.column_keys.push((name, wrapped));
            }
            Some("CREATE USER") => drop(sql.name()?),
            Some("GRANT") => {
                let words = |sql: &mut Cursor<'_>| {
                    let mut words = Vec::new();
                    while !["ON", "TO", ","].iter().any(|end| sql.sees(end)) {
                        words.push(sql.name()?);
                    }
                    Ok(words.join(" "))
                };
                let permissions = sql.separated(",", words)?;
                let on = if sql.eat_any(&["ON SCHEMA ::", "ON"]).is_some() {
                    sql.path()?.join(".").to_lowercase()
                } else {
                    String::new()
                };
                let login = sql.expect("TO").and_then(|()| sql.name())?;
                self.state.grants.extend(
                    permissions.into_iter().map(|permission| (login.clone(), permission, on.clone())),
                );
            }
            Some("ALTER ROLE" | "ALTER SERVER ROLE") => {
                let (role, login) = (sql.name()?, sql.expect("ADD MEMBER").and_then(|()| sql.name())?);
                self.state.grants.insert((login, role, String::new()));
            }
            Some("ALTER DATABASE") => {
                let option = sql.name().and_then(|_| sql.expect("SET")).and_then(|()| sql.name())?;
                sql.eat("=");
                self.state.options.insert(option, sql.name()?);
            }
            Some(_) => {}
            None => return sql.unknown(),
        }
        Ok(())
    }
}
