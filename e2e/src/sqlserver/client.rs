//! A test's own connection.

use anyhow::{Context, Result, bail};
use tailrace_model::{TICKS_PER_DAY, Value};
use tiberius::{
    Client, ColumnData, Config,
    time::{DateTime2, Time},
};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::conformance::Row;

pub struct Session(Client<Compat<TcpStream>>);

impl Session {
    pub(super) async fn open(mut config: Config) -> Result<Self> {
        let socket = TcpStream::connect(config.get_addr()).await?;
        socket.set_nodelay(true)?;
        config.command_timeout(None);
        Ok(Self(Client::connect(config, socket.compat_write()).await?))
    }

    /// The rows of every result, in the text form of `tailrace_model::Value`.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let results = async { self.0.simple_query(sql).await?.into_results().await };
        let results = results.await.with_context(|| format!("{sql:.500}"))?;
        results.iter().flatten().map(|row| row.cells().map(|(_, cell)| shown(cell)).collect()).collect()
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }
}

fn shown(cell: &ColumnData<'_>) -> Result<Option<String>> {
    let time = |time: Time| time.increments() as i64 * 10_i64.pow(7 - u32::from(time.scale()));
    let ticks =
        |moment: DateTime2| (i64::from(moment.date().days()) - 719_162) * TICKS_PER_DAY + time(moment.time());
    Ok(match cell {
        ColumnData::Bit(bit) => bit.map(|bit| bit.to_string()),
        ColumnData::U8(int) => int.map(|int| int.to_string()),
        ColumnData::I16(int) => int.map(|int| int.to_string()),
        ColumnData::I32(int) => int.map(|int| int.to_string()),
        ColumnData::I64(int) => int.map(|int| int.to_string()),
        ColumnData::F32(float) => float.map(|float| format!("{float:?}")),
        ColumnData::F64(float) => float.map(|float| format!("{float:?}")),
        ColumnData::String(text) => text.as_deref().map(Into::into),
        ColumnData::Guid(guid) => guid.map(|guid| guid.to_string()),
        ColumnData::Binary(bytes) => bytes.as_ref().map(hex::encode),
        ColumnData::Numeric(number) => number.map(|number| {
            let (sign, scale) = (if number.value() < 0 { "-" } else { "" }, usize::from(number.scale()));
            let fraction =
                if scale > 0 { format!(".{:0scale$}", number.dec_part().abs()) } else { String::new() };
            format!("{sign}{}{fraction}", number.int_part().abs())
        }),
        ColumnData::Date(date) => date.map(|date| Value::Date(date.days() as i32 - 719_162).to_string()),
        ColumnData::Time(of_day) => of_day.map(|of_day| Value::Time(time(of_day)).to_string()),
        ColumnData::DateTime2(moment) => moment.map(|moment| Value::Timestamp(ticks(moment)).to_string()),
        ColumnData::DateTimeOffset(moment) => {
            moment.map(|moment| Value::TimestampTz(ticks(moment.datetime2())).to_string())
        }
        other => bail!("cast {other:?} to datetime2 or nvarchar"),
    })
}
