//! Tables with row versions, and the state of the whole server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Outcome, Settings,
    cdc::Cdc,
    fail,
    log::{Log, Lsn},
    session::Session,
    syntax::Expr,
    types::Type,
    value::{Key, Val},
};

pub type Row = Arc<[Val]>;
pub type Id = i64;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub own: Type,
    pub is_nullable: bool,
    pub is_identity: bool,
    pub is_masked: bool,
    /// It keeps its place, so that ids have holes.
    pub is_dropped: bool,
    pub default: Option<Expr>,
    /// As the catalog prints it, and parsed.
    pub formula: Option<(String, Expr)>,
    pub is_persisted: bool,
    /// The default that rows from before the column hold without storing it.
    pub backfill: Option<Val>,
    pub key_id: Option<Id>,
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    pub is_primary: bool,
    pub is_unique: bool,
    pub columns: Vec<usize>,
}

/// From one column to another table's key. Only new rows are checked.
#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub name: String,
    pub column: usize,
    pub parent: Id,
    pub cascades: bool,
    pub is_disabled: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub id: Id,
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// Each trigger, and whether it is enabled. They never fire.
    pub triggers: BTreeMap<String, bool>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The security policy that names it. It hides nothing here.
    pub policy: Option<String>,
    pub altered_at: Lsn,
    /// A rebuild gives another.
    pub partition: Id,
    pub is_compressed: bool,
}

#[derive(Clone, Default)]
pub struct Slot {
    /// By commit.
    pub versions: Vec<(Lsn, Option<Row>)>,
    /// A session's uncommitted image, which locks the row.
    pub pending: Option<(Id, Option<Row>)>,
}

#[derive(Clone, Default)]
pub struct Table {
    pub definition: Arc<Definition>,
    /// By primary key, or else by a running number.
    pub rows: BTreeMap<Vec<Key>, Slot>,
    pub last_identity: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Shared,
    /// Some rows are written.
    Intent,
    Schema,
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub schemas: Vec<String>,
    pub tables: BTreeMap<Id, Table>,
    /// Those that are not running a statement.
    pub sessions: BTreeMap<Id, Session>,
    /// The table, the session and the mode.
    pub locks: BTreeSet<(Id, Id, Lock)>,
    /// The login, the permission or role, and the securable in lower case.
    pub grants: BTreeSet<(String, String, String)>,
    pub passwords: BTreeMap<String, String>,
    /// What `ALTER DATABASE` and `sp_configure` have set.
    pub options: BTreeMap<String, String>,
    pub sequences: BTreeMap<String, i64>,
    /// Each column key's name and wrapped value.
    pub column_keys: Vec<(String, Val)>,
    pub log: Log,
    pub cdc: Cdc,
    /// The session that has the role of the database's log reader.
    pub log_reader: Option<Id>,
    pub last_session: Id,
    /// The statements that Tailrace has sent.
    pub received: Vec<String>,
    /// In a benchmark, the slow replies by their requests.
    pub replies: BTreeMap<Vec<u8>, Arc<super::encode::Reply>>,
    counter: Id,
}

impl Column {
    pub fn new(name: &str, own: Type) -> Self {
        let (is_identity, is_masked, is_dropped, is_persisted, default, formula, key_id, backfill) =
            Default::default();
        Self {
            name: name.into(),
            own,
            is_nullable: true,
            is_identity,
            is_masked,
            is_dropped,
            default,
            formula,
            is_persisted,
            key_id,
            backfill,
        }
    }
}

impl Definition {
    pub fn visible(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.is_dropped)
    }

    pub fn position(&self, name: &str) -> Outcome<usize> {
        let found = self.visible().find(|(_, column)| column.name.eq_ignore_ascii_case(name));
        found
            .map_or_else(|| fail(207, format!("Invalid column name '{name}'.")), |(position, _)| Ok(position))
    }

    pub fn key(&self) -> &[usize] {
        self.indexes.iter().find(|index| index.is_primary).map_or(&[], |index| &index.columns)
    }

    pub fn key_of(&self, columns: &[usize], row: &[Val]) -> Vec<Key> {
        columns.iter().map(|column| row[*column].key(self.columns[*column].own)).collect()
    }

    pub fn is_temporary(&self) -> bool {
        self.name.starts_with('#')
    }
}

impl Slot {
    pub fn visible(&self, session: Id, as_of: Lsn) -> Option<&Row> {
        match &self.pending {
            Some((owner, row)) if *owner == session => row.as_ref(),
            _ => self.versions.iter().rfind(|(commit, _)| *commit <= as_of)?.1.as_ref(),
        }
    }
}

impl Table {
    pub fn images(&mut self) -> impl Iterator<Item = &mut Row> {
        self.rows.values_mut().flat_map(|slot| {
            slot.versions
                .iter_mut()
                .map(|version| &mut version.1)
                .chain(slot.pending.iter_mut().map(|pending| &mut pending.1))
                .flatten()
        })
    }

    /// For the server's own tables, which need no transaction.
    pub fn put(&mut self, row: Vec<Val>) {
        let key = self.definition.key_of(self.definition.key(), &row);
        self.rows.insert(key, Slot { versions: vec![(0, Some(row.into()))], pending: None });
    }
}

impl State {
    pub fn next_id(&mut self) -> Id {
        self.counter += 1;
        self.counter + 50
    }

    pub fn next_partition(&mut self) -> Id {
        (1 << 56) + (self.next_id() << 17)
    }

    pub fn schema_id(&self, name: &str) -> Option<Id> {
        self.schemas.iter().position(|schema| schema.eq_ignore_ascii_case(name)).map(|index| index as Id + 1)
    }

    /// A temporary table's schema is its session.
    pub fn full_name(session: &Session, path: &[String]) -> (String, String) {
        match path {
            [name] if name.starts_with('#') => (session.id.to_string(), name.clone()),
            [.., schema, name] => (schema.clone(), name.clone()),
            _ => ("dbo".into(), path.concat()),
        }
    }

    pub fn find(&self, session: &Session, path: &[String]) -> Outcome<&Table> {
        let (schema, name) = Self::full_name(session, path);
        let is_it = |table: &&Table| {
            table.definition.name.eq_ignore_ascii_case(&name)
                && table.definition.schema.eq_ignore_ascii_case(&schema)
        };
        self.tables
            .values()
            .find(is_it)
            .map_or_else(|| fail(208, format!("Invalid object name '{}'.", path.join("."))), Ok)
    }

    pub fn table(&mut self, id: Id) -> &mut Table {
        self.tables.entry(id).or_default()
    }

    pub fn user_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().filter(|table| !table.definition.is_temporary())
    }

    /// Another session whose lock on the table conflicts with this one, or with a plain read.
    pub fn blocker(&self, session: Id, table: Id, wanted: Option<Lock>) -> Option<Id> {
        let conflicts = |held: Lock| held == Lock::Schema || wanted.is_some_and(|wanted| wanted != held);
        self.locks
            .iter()
            .find(|(locked, holder, held)| *locked == table && *holder != session && conflicts(*held))
            .map(|lock| lock.1)
    }

    pub fn permits(&self, session: &Session, permission: &str, securable: &[String]) -> bool {
        let is_of_server =
            permission == "sysadmin" || permission.contains("SERVER") || permission.contains("CONNECTION");
        let (whole, schema) =
            (securable.join(".").to_lowercase(), securable.first().map(|schema| schema.to_lowercase()));
        session.login == "sa"
            || self.grants.iter().any(|(login, granted, on)| {
                let covers = on.is_empty() || *on == whole || Some(on) == schema.as_ref();
                let is_implied = granted == "sysadmin" || (granted == "db_owner" && !is_of_server);
                *login == session.login
                    && (is_implied || (covers && (granted == permission || granted == "CONTROL")))
            })
    }

    pub fn demand(&self, session: &Session, permission: &str, table: &Definition) -> Outcome {
        match table.is_temporary()
            || self.permits(session, permission, &[table.schema.clone(), table.name.clone()])
        {
            true => Ok(()),
            false => {
                fail(229, format!("The {permission} permission was denied on the object '{}'.", table.name))
            }
        }
    }

    pub fn option(&self, name: &str) -> &str {
        self.options.get(name).map_or("", String::as_str)
    }
}
