//! What a server and its database are, and what the login may do there.

use tailrace_model::{Error, Problem, Result};

use crate::{sql::quote, tds::Connection};

#[derive(Clone, Debug)]
pub struct ServerInfo {
    pub version: String,
    pub is_azure_database: bool,
    pub database: String,
    pub login: String,
    pub user: String,
    pub ignores_case: bool,
    pub is_sysadmin: bool,
    pub is_owner: bool,
    pub site: String,
}

impl ServerInfo {
    /// Refuses a server that is too old.
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let row = connection.one(
            "SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), CAST(SERVERPROPERTY('EngineEdition') AS int),
                DB_NAME(), SUSER_SNAME(), USER_NAME(), CASE WHEN N'a' = N'A' THEN 1 ELSE 0 END,
                IS_SRVROLEMEMBER('sysadmin'), IS_MEMBER('db_owner'),
                CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)), create_date
            FROM sys.databases WHERE name = DB_NAME()",
        );
        let row = row.await?;
        let (version, edition, database) = (row.name(0)?, row.int::<i32>(1)?, row.name(2)?);
        let numbers: Vec<u32> = version.split('.').flat_map(str::parse).collect();
        // The Azure editions call themselves version 12.
        if edition < 5 && numbers[..] < [13, 0, 5026][..] {
            let message = format!("SQL Server {version} is older than 2016 SP2");
            return Err(Error::setup("old-server", message, "upgrade the server"));
        }
        Ok(Self {
            site: format!("sqlServer {:?} {database} {:?}", row.text(8), row.shown(9)?),
            version,
            is_azure_database: edition == 5,
            database,
            login: row.name(3)?,
            user: row.name(4)?,
            ignores_case: row.flag(5),
            is_sysadmin: row.flag(6),
            is_owner: row.flag(7),
        })
    }

    /// `permission` is as GRANT spells it, with any securable.
    pub fn lacks(&self, permission: &str, purpose: &str) -> Problem {
        let remedy = match permission.contains("SERVER") || permission.contains("CONNECTION") {
            true => format!("USE master; GRANT {permission} TO {}", quote(&self.login)),
            false => format!("GRANT {permission} TO {}", quote(&self.user)),
        };
        Problem::new(
            "permission-denied",
            format!("login {} needs {permission} to {purpose}", self.login),
            remedy,
        )
    }

    pub fn lacks_role(&self, role: &str, purpose: &str) -> Problem {
        let remedy = match role {
            "sysadmin" => format!("ALTER SERVER ROLE sysadmin ADD MEMBER {}", quote(&self.login)),
            _ => format!("ALTER ROLE {role} ADD MEMBER {}", quote(&self.user)),
        };
        Problem::new(
            "permission-denied",
            format!("login {} needs the role {role} to {purpose}", self.login),
            remedy,
        )
    }

    pub fn alter_database(&self, setting: &str) -> String {
        format!("ALTER DATABASE {} SET {setting}", quote(&self.database))
    }
}
