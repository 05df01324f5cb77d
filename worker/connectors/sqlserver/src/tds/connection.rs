//! One session. Every reply is read to its end, since an error can follow rows.

use futures::TryStreamExt;
use tailrace_model::{Error, Result};
use tiberius::{
    Client, QueryItem, QueryStream, SqlBulkCopyOption, ToSql, TokenRow, error::Error as DriverError,
};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use super::{Param, Record, Statement, error};

pub struct Connection {
    client: Client<Compat<TcpStream>>,
    /// A call was cut short, and the driver cannot go on from there.
    is_mid_reply: bool,
}

/// The rows of every result set of a statement, as they arrive.
pub struct Reply<'a> {
    stream: QueryStream<'a>,
    is_mid_reply: &'a mut bool,
}

/// The driver reports the server's error once the reply is over.
fn failed(error: DriverError, is_mid_reply: &mut bool) -> Error {
    let is_over = matches!(&error, DriverError::Server(error) if error.class() < 20);
    *is_mid_reply = !is_over;
    error::classify(error)
}

impl Reply<'_> {
    pub async fn next(&mut self) -> Result<Option<Record>> {
        loop {
            match self.stream.try_next().await.map_err(|error| failed(error, self.is_mid_reply))? {
                Some(QueryItem::Row(row)) => return Ok(Some(Record(row))),
                Some(QueryItem::Metadata(_)) => {}
                None => {
                    *self.is_mid_reply = false;
                    return Ok(None);
                }
            }
        }
    }
}

impl Connection {
    /// The driver's bulk load refuses a longer value.
    pub const BULK_VALUE_BYTES_MAX: usize = 65_534;

    pub(super) fn new(client: Client<Compat<TcpStream>>) -> Self {
        Self { client, is_mid_reply: false }
    }

    pub fn is_usable(&self) -> bool {
        !self.is_mid_reply
    }

    fn begin_call(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_mid_reply, true) {
            true => Err(error::lost("an earlier call was cut short")),
            false => Ok(()),
        }
    }

    pub async fn stream(&mut self, statement: impl Into<Statement>) -> Result<Reply<'_>> {
        let Statement { sql, params } = statement.into();
        self.begin_call()?;
        let params: Vec<_> = params.iter().map(|param| param as &dyn ToSql).collect();
        let stream = match params.is_empty() {
            true => self.client.simple_query(sql).await,
            false => self.client.query(sql, &params).await,
        };
        let is_mid_reply = &mut self.is_mid_reply;
        Ok(Reply { stream: stream.map_err(|error| failed(error, is_mid_reply))?, is_mid_reply })
    }

    pub async fn rows(&mut self, statement: impl Into<Statement>) -> Result<Vec<Record>> {
        let (mut reply, mut rows) = (self.stream(statement).await?, Vec::new());
        while let Some(row) = reply.next().await? {
            rows.push(row);
        }
        Ok(rows)
    }

    pub async fn first(&mut self, statement: impl Into<Statement>) -> Result<Option<Record>> {
        Ok(self.rows(statement).await?.into_iter().next())
    }

    pub async fn one(&mut self, statement: impl Into<Statement>) -> Result<Record> {
        self.first(statement).await?.ok_or_else(|| Error::internal("SQL Server's reply lacks its row"))
    }

    pub async fn run(&mut self, statement: impl Into<Statement>) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    /// Fills every column of a table whose types are those of the parameters.
    pub async fn bulk_insert(&mut self, table: &str, rows: Vec<Vec<Param>>) -> Result<()> {
        self.begin_call()?;
        let inserted = async {
            let options = SqlBulkCopyOption::KeepNulls | SqlBulkCopyOption::TableLock;
            let mut request = self.client.bulk_insert_with_options(table, &["*"], options, &[]).await?;
            for params in rows {
                let mut row = TokenRow::with_capacity(params.len());
                params.into_iter().for_each(|param| row.push(param.into_data()));
                request.send(row).await?;
            }
            request.finalize().await
        };
        inserted.await.map_err(error::classify)?;
        self.is_mid_reply = false;
        Ok(())
    }
}
