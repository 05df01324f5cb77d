//! The message flow of an open connection.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, BufMut, BytesMut};
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use tailrace_model::{Cell, Error, Result, Row, RowBuilder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::error::{lost, malformed, refusal};

const READ_BYTES: usize = 256 << 10;
/// Queued messages leave at this size, so that the server works while more are packed.
const SEND_BYTES: usize = 64 << 10;
/// A buffer that one large value has stretched beyond this is given back.
const KEPT_BUFFER_BYTES: usize = 4 << 20;
const PREPARED_STATEMENTS_MAX: usize = 2048;
const HEADER_BYTES: usize = 5;

pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// Whether the server keeps a statement's plan for the next time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    Once,
    Keep,
}

pub struct Connection {
    /// As in `server_version_num`.
    pub version: u32,
    /// The first schema of the role's own search path.
    pub default_schema: Option<String>,
    /// Names the server in errors.
    server: Arc<str>,
    reader: ReadHalf<Box<dyn Transport>>,
    writer: WriteHalf<Box<dyn Transport>>,
    input: BytesMut,
    /// The body of the message last handed out, which is still at the front of `input`.
    current: Range<usize>,
    output: Vec<u8>,
    prepared: HashMap<String, String>,
    queued: usize,
    completed: usize,
    /// A plain UPDATE or DELETE has changed some other number of rows than one.
    pub has_miscount: bool,
    /// The transaction status, or `None` while replies are due.
    status: Option<u8>,
}

impl Connection {
    pub(super) fn new(transport: Box<dyn Transport>, server: Arc<str>) -> Self {
        let (reader, writer) = tokio::io::split(transport);
        Self {
            version: 0,
            default_schema: None,
            server,
            reader,
            writer,
            input: BytesMut::new(),
            current: 0..0,
            output: Vec::new(),
            prepared: HashMap::default(),
            queued: 0,
            completed: 0,
            has_miscount: false,
            status: None,
        }
    }

    /// No reply is due and no transaction is open.
    pub fn is_idle(&self) -> bool {
        self.status == Some(b'I')
    }

    /// Counts the statements queued so far.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Counts the statements that succeeded. After an error, that is the index of the one at fault.
    pub fn completed(&self) -> usize {
        self.completed
    }

    pub(super) fn queue_bytes(&mut self, message: &[u8]) {
        self.output.extend_from_slice(message);
    }

    /// If `body` fails, nothing is queued.
    #[inline]
    fn try_message(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.output.len();
        self.output.extend_from_slice(&[tag, 0, 0, 0, 0]);
        body(&mut self.output).inspect_err(|_| self.output.truncate(start))?;
        let length = (self.output.len() - start - 1) as u32;
        self.output[start + 1..start + HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
        self.status = None;
        Ok(())
    }

    fn message(&mut self, tag: u8, parts: &[&[u8]]) {
        let _infallible = self.try_message(tag, |out| {
            parts.iter().for_each(|part| out.extend_from_slice(part));
            Ok(())
        });
    }

    /// Queues a statement. `pack` appends its parameters as one packed row.
    pub fn queue_with(
        &mut self,
        sql: &str,
        plan: Plan,
        [parameters, results]: [Format; 2],
        pack: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let name = self.parse(sql, plan);
        self.try_message(b'B', |out| {
            out.put_u8(0);
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(&[0, 0, 1, 0, parameters as u8]);
            pack(out)?;
            out.extend_from_slice(&[0, 1, 0, results as u8]);
            Ok(())
        })?;
        self.message(b'E', &[&[0; 5]]);
        self.queued += 1;
        Ok(())
    }

    fn parse(&mut self, sql: &str, plan: Plan) -> String {
        let mut name = String::new();
        if plan == Plan::Keep {
            if let Some(known) = self.prepared.get(sql) {
                return known.clone();
            }
            if self.prepared.len() == PREPARED_STATEMENTS_MAX {
                self.close_statements();
            }
            name = format!("s{}", self.prepared.len());
            // After an error the server may or may not have a statement of this name.
            self.message(b'C', &[b"S", name.as_bytes(), b"\0"]);
            self.prepared.insert(sql.to_owned(), name.clone());
        }
        self.message(b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), &[0; 3]]);
        name
    }

    /// Later statements are parsed afresh. Each replaces an old one on the server.
    pub fn close_statements(&mut self) {
        self.prepared.clear();
    }

    /// Queues a statement whose parameters and results are text.
    pub fn queue(&mut self, sql: &str, plan: Plan, parameters: &[&str]) {
        let _infallible = self.queue_with(sql, plan, [Format::Text; 2], |out| {
            let mut row = RowBuilder::new(out, parameters.len());
            parameters.iter().for_each(|text| row.cell(Cell::Bytes(text.as_bytes())));
            Ok(())
        });
    }

    pub fn queue_once(&mut self, sql: &str) {
        self.queue(sql, Plan::Once, &[]);
    }

    pub fn queue_copy_data(&mut self, data: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.try_message(b'd', data)
    }

    pub fn queue_copy_done(&mut self) {
        self.message(b'c', &[]);
    }

    /// Queues text in the simple protocol, the only one that a replication connection speaks.
    pub fn queue_simple(&mut self, sql: &str) {
        self.message(b'Q', &[sql.as_bytes(), b"\0"]);
    }

    /// Ends a pipeline. The server skips from an error to here.
    pub fn queue_sync(&mut self) {
        self.message(b'S', &[]);
    }

    /// Sends what is queued. Replies are buffered meanwhile, or both sides could wait to write.
    pub async fn flush(&mut self) -> Result<()> {
        let sending = async {
            self.writer.write_all(&self.output).await?;
            self.writer.flush().await
        };
        let receiving = async {
            while self.reader.read_buf(&mut self.input).await? > 0 {}
            Err(std::io::ErrorKind::UnexpectedEof.into())
        };
        let outcome = tokio::select! { biased; sent = sending => sent, ended = receiving => ended };
        self.output.clear();
        self.output.shrink_to(KEPT_BUFFER_BYTES);
        outcome.map_err(|error| lost(&self.server, &error))
    }

    #[inline]
    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() < SEND_BYTES { Ok(()) } else { self.flush().await }
    }

    /// Waits for more input, and returns its size. Safe to cancel.
    pub async fn fill(&mut self) -> Result<usize> {
        self.discard_current();
        if self.input.is_empty() && self.input.try_reclaim(KEPT_BUFFER_BYTES) {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        match self.reader.read_buf(&mut self.input).await {
            Ok(0) => Err(self.lost("the server closed it")),
            Ok(bytes) => Ok(bytes),
            Err(error) => Err(lost(&self.server, &error)),
        }
    }

    #[inline]
    fn discard_current(&mut self) {
        self.input.advance(std::mem::take(&mut self.current).end);
    }

    /// Moves on to the next message if all of it has been read, and returns its tag.
    #[inline]
    pub fn next_buffered(&mut self) -> Option<u8> {
        self.discard_current();
        let [tag, length @ ..] = *self.input.first_chunk::<HEADER_BYTES>()?;
        let end = (u32::from_be_bytes(length) as usize + 1).max(HEADER_BYTES);
        (end <= self.input.len()).then(|| {
            self.current = HEADER_BYTES..end;
            tag
        })
    }

    #[inline]
    pub async fn next(&mut self) -> Result<u8> {
        loop {
            match self.next_buffered() {
                Some(tag) => return Ok(tag),
                None => _ = self.fill().await?,
            }
        }
    }

    /// The body of the current message.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.input[self.current.clone()]
    }

    /// The current message, an ErrorResponse, as our error.
    pub fn refusal(&self) -> Error {
        refusal(&self.server, self.body())
    }

    pub fn lost(&self, cause: &str) -> Error {
        lost(&self.server, &cause)
    }

    /// Reads replies up to the next row, which is then [`Self::body`]. False once the server is ready.
    #[inline]
    pub async fn next_row(&mut self) -> Result<bool> {
        loop {
            match self.next().await? {
                b'D' => return Ok(true),
                b'C' => {
                    self.completed += 1;
                    let tag = self.body();
                    self.has_miscount |=
                        (tag.starts_with(b"UPDATE") || tag.starts_with(b"DELETE")) && !tag.ends_with(b" 1\0");
                }
                b'E' => return Err(self.recover().await),
                b'Z' => {
                    self.status = self.body().first().copied();
                    self.queued = self.completed;
                    return Ok(false);
                }
                _ => {}
            }
        }
    }

    /// Reads on from an error until the server is ready again, or gone.
    async fn recover(&mut self) -> Error {
        let error = self.refusal();
        self.close_statements();
        self.queued = self.completed;
        while let Ok(tag) = self.next().await {
            if tag == b'Z' {
                self.status = self.body().first().copied();
                break;
            }
        }
        error
    }

    /// Sends the pipeline, and returns every row that it gives, packed.
    pub async fn finish(&mut self) -> Result<Vec<Vec<u8>>> {
        self.queue_sync();
        self.collect().await
    }

    async fn collect(&mut self) -> Result<Vec<Vec<u8>>> {
        self.flush().await?;
        let mut rows = Vec::new();
        while self.next_row().await? {
            rows.push(self.body().to_vec());
        }
        Ok(rows)
    }

    /// Runs statements or a replication command, and returns the first row's cells.
    pub async fn execute(&mut self, sql: &str) -> Result<Vec<String>> {
        self.queue_simple(sql);
        let rows = self.collect().await?;
        let text = |cell| match cell {
            Cell::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => String::new(),
        };
        Ok(rows.first().map(|row| Row::new(row).cells().map(text).collect()).unwrap_or_default())
    }

    /// Runs a query after whatever is queued, and reads each row into the fields named like its columns.
    pub async fn query<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>> {
        if self.status.is_none() {
            self.finish().await?;
        }
        self.queue(&format!("SELECT to_json(answer) FROM ({sql}) answer"), Plan::Keep, parameters);
        let parse = |row: &Vec<u8>| match Row::new(row).cell(0) {
            Cell::Bytes(json) => serde_json::from_slice(json).map_err(Error::internal),
            _ => Err(malformed("answer")),
        };
        self.finish().await?.iter().map(parse).collect()
    }

    pub async fn query_one<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<T> {
        self.query(sql, parameters).await?.pop().ok_or_else(|| malformed("answer"))
    }

    /// Runs a query of one column.
    pub async fn values<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct Answer<T> {
            value: T,
        }
        let answers: Vec<Answer<T>> =
            self.query(&format!("SELECT * FROM ({sql}) one(value)"), parameters).await?;
        Ok(answers.into_iter().map(|answer| answer.value).collect())
    }

    pub async fn value<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[&str]) -> Result<T> {
        self.values(sql, parameters).await?.pop().ok_or_else(|| malformed("answer"))
    }

    /// Has the server turn a value of this type from one format into the other.
    pub async fn transcode(
        &mut self,
        value: &[u8],
        declaration: &str,
        formats: [Format; 2],
    ) -> Result<Vec<u8>> {
        self.queue_with(&format!("SELECT $1::{declaration}"), Plan::Once, formats, |out| {
            RowBuilder::new(out, 1).cell(Cell::Bytes(value));
            Ok(())
        })?;
        match self.finish().await?.last().map(|row| Row::new(row).cell(0)) {
            Some(Cell::Bytes(bytes)) => Ok(bytes.to_vec()),
            _ => Err(malformed("answer")),
        }
    }
}

impl Drop for Connection {
    /// Says goodbye where that needs no wait, which spares the server's log a complaint.
    fn drop(&mut self) {
        if self.status.is_some() {
            let _ = futures::FutureExt::now_or_never(self.writer.write_all(b"X\0\0\0\x04"));
        }
    }
}
