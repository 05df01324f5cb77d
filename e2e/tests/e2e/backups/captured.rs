//! Records and rows that were captured from SQL Server 2022 and 2025.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tailrace_e2e::backups::record::{Head, Spot};
use tailrace_model::{Cell, Event, Layout, Operation, Row, TableId, TableName, TransactionId};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Field, OffRow, Partition, Shape},
    changes::{Effect, Milestone, Outbox, Owner, Schema, Tracker},
    data::{StoredRow, UnitId},
    log::{Record, RowChange},
    values::{Base, CodePage, SqlType},
};

use super::*;

fn sql_type(declaration: &str) -> SqlType {
    let mut parts = declaration.split(['(', ',', ')']);
    let (name, numbers) = (parts.next(), parts.filter_map(|part| part.parse().ok()).collect::<Vec<u8>>());
    let base = *Base::ALL.iter().find(|base| Some(base.name()) == name).unwrap();
    let (first, last) =
        (numbers.first().copied().unwrap_or_default(), numbers.last().copied().unwrap_or_default());
    let max_length = i16::from(first) * if matches!(base, Base::NChar | Base::NVarChar) { 2 } else { 1 };
    SqlType { base, max_length, precision: first, scale: last, code_page: CodePage(1252) }
}

fn shape(table: &Value) -> Arc<Shape> {
    let (name, declared) =
        (table["name"].as_str().unwrap_or_default().to_owned(), table["columns"].as_array().unwrap());
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    for (id, column) in (1..).zip(declared) {
        let (sql_type, number) = (sql_type(column["type"].as_str().unwrap()), |name: &str| {
            column[name].as_i64().unwrap_or_default()
        });
        columns.push(sql_type.column(id, column["name"].as_str().unwrap().into(), true));
        fields.push(Field::new(
            sql_type,
            number("leaf_offset") as i16,
            number("leaf_null_bit") as u16,
            number("leaf_bit_position") as u8,
        ));
    }
    let key: Vec<_> = (0..declared.len()).filter(|index| declared[*index]["key_ordinal"] == 1).collect();
    let id = table["partition_id"].as_u64().unwrap_or_default();
    let partitions =
        vec![Partition { id, unit: None, large_units: Vec::new(), fields, clustered_key: key.clone() }];
    let (id, name) = (TableId(name.clone()), TableName { schema: None, name });
    let layout = Layout::neutral(tailrace_model::Table {
        id,
        name,
        columns,
        key,
        key_is_deferrable: false,
        evidence: Value::Null,
    });
    Arc::new(Shape { layout, partitions, is_replicated: table["cdc"] == true, column_keys: None })
}

/// As the corpus spells values.
fn values(layout: &Layout, row: Row<'_>) -> Value {
    use tailrace_model::Value as V;
    let spell = |(column, cell): (&tailrace_model::Column, _)| {
        let Cell::Bytes(cell) = cell else { return (column.name.clone(), Value::Null) };
        let value = match V::unpack(column.data_type, cell).unwrap() {
            V::Bool(truth) => json!(u8::from(truth)),
            V::Bytes(bytes) => json!(format!("0x{}", hex::encode(bytes))),
            number @ (V::Int(_) | V::UInt(_) | V::Float32(_) | V::Float64(_)) => {
                number.to_string().parse().unwrap()
            }
            other => json!(other.to_string()),
        };
        (column.name.clone(), value)
    };
    layout.table.columns.iter().zip(row.cells()).map(spell).collect()
}

fn decode(shape: &Shape, row: &[u8]) -> Value {
    let mut packed = Vec::new();
    shape.pack(0, StoredRow::parse(row).unwrap(), &mut packed, |_, _| Ok(OffRow::Unchanged)).unwrap();
    values(&shape.layout, Row::new(&packed))
}

struct Tables(Vec<Arc<Shape>>);

impl Schema for Tables {
    fn partition(&mut self, id: u64) -> Owner {
        self.0
            .iter()
            .find(|shape| shape.partition(id).is_some())
            .map_or(Owner::Unknown, |shape| Owner::Table(shape.clone(), 0))
    }

    fn unit(&mut self, _: UnitId) -> Option<Arc<Shape>> {
        None
    }

    fn edit(&mut self, _: TransactionId, _: Lsn, _: Record<'_>) -> bool {
        false
    }

    fn undo(&mut self, _: TransactionId, _: Lsn) {}

    fn effects(&mut self, _: TransactionId, _: bool, _: bool) -> Vec<(Arc<Shape>, Effect)> {
        Vec::new()
    }
}

struct Excerpt {
    tables: Vec<Arc<Shape>>,
    records: Vec<(Lsn, Vec<u8>, Value)>,
}

impl Excerpt {
    fn read(path: &str) -> Result<Self> {
        let file = corpus_json(path)?;
        let record = |it: &Value| {
            Ok((
                it["lsn"].as_str().unwrap().parse()?,
                hex::decode(it["log_record"].as_str().unwrap())?,
                it.clone(),
            ))
        };
        let records = file["records"].as_array().unwrap().iter().map(record).collect::<Result<_>>()?;
        Ok(Self { tables: file["tables"].as_array().unwrap().iter().map(shape).collect(), records })
    }

    /// Each committed change as its table, operation and row; or the code that stops its table.
    fn committed(&self) -> Result<Vec<(String, String, Value)>> {
        let wanted = self.tables.iter().map(|shape| (shape.table().id.clone(), Lsn::default())).collect();
        let (mut tracker, mut outbox) = (
            Tracker::new(Tables(self.tables.clone()), Milestone::default()),
            Outbox::new(Lsn::default(), wanted, TimeZone::UTC),
        );
        for (lsn, bytes, _) in &self.records {
            tracker.feed(*lsn, Record::new(bytes).context("a record is malformed")?, None, &mut outbox)?;
        }
        outbox.flush(None, false);
        let Some(Event::Committed(changes)) = outbox.ready().next() else {
            anyhow::bail!("nothing committed")
        };
        let describe = |change: tailrace_model::Change<'_>| {
            let (table, row) = (change.layout.table.name.to_string(), change.after.or(change.before));
            match change.operation {
                Operation::Define => (table, change.layout.fault.clone().unwrap().code, Value::Null),
                operation => (table, format!("{operation:?}"), values(change.layout, row.unwrap())),
            }
        };
        Ok(changes.iter().map(describe).collect())
    }

    /// Applies every record to the one before it, as its page would.
    fn check_row_images(&self) -> usize {
        let (mut rows, mut checked) = (std::collections::HashMap::<_, Vec<u8>>::new(), 0);
        for (lsn, bytes, expected) in
            self.records.iter().filter(|(.., expected)| expected["table"].is_string())
        {
            let record = Record::new(bytes).unwrap();
            let shape = self
                .tables
                .iter()
                .find(|shape| shape.partition(record.partition().unwrap()).is_some())
                .unwrap();
            let row = rows.entry(expected["table"].to_string()).or_default();
            let (before, after) = match record.row_change().unwrap() {
                RowChange::Insert(mut elements) => (None, elements.next().map(Vec::from)),
                RowChange::Delete(old) => (Some(old.to_vec()), None),
                RowChange::Modify { patches, .. } => {
                    let mut new = row.clone();
                    patches.iter().for_each(|patch| patch.apply(&mut new).unwrap());
                    (Some(row.clone()), Some(new))
                }
            };
            for (image, name) in [(&before, "before"), (&after, "after")]
                .into_iter()
                .filter(|(_, name)| expected[name].is_object())
            {
                assert_eq!(decode(shape, image.as_ref().unwrap()), expected[name], "{lsn} {name}");
                checked += 1;
            }
            *row = after.unwrap_or_default();
        }
        checked
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_row_of_every_type_has_the_servers_values() -> Result<()> {
    let file = corpus_json("sqllogexplorer/types-2025.json")?;
    assert_eq!(decode(&shape(&file), &hex::decode(file["row"].as_str().unwrap())?), file["values"]);
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_table_with_cdc_has_whole_updates_and_one_without_stops() -> Result<()> {
    let excerpt = Excerpt::read("unlicensed-log-miner/cdc-and-plain-2022.json")?;
    assert_eq!(excerpt.check_row_images(), 17);
    let expected = excerpt.records.iter().filter_map(|(.., it)| {
        let table = it["table"].as_str()?.to_owned();
        Some(match (it["before"].is_object(), it["after"].is_object()) {
            (true, true) if table == "t_plain" => (table, "partial-update".into(), Value::Null),
            (true, true) => (table, "Update".into(), it["after"].clone()),
            (true, false) => (table, "Delete".into(), it["before"].clone()),
            _ => (table, "Insert".into(), it["after"].clone()),
        })
    });
    assert_eq!(excerpt.committed()?, expected.collect::<Vec<_>>());
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_commit_notices_a_replicated_record_that_is_missing() -> Result<()> {
    let mut excerpt = Excerpt::read("unlicensed-log-miner/cdc-and-plain-2022.json")?;
    excerpt.records.retain(|(lsn, ..)| lsn.to_string() != "0000002a:000005a8:0004");
    let message = excerpt.committed().unwrap_err().to_string();
    assert!(
        message.contains("0000002a:000005a8:0005 commits 2 replicated records, but 1 were read"),
        "{message}"
    );
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_rollbacks_leave_nothing_with_or_without_accelerated_recovery() -> Result<()> {
    for name in ["rollback-2022", "rollback-adr-2022"] {
        let excerpt = Excerpt::read(&format!("sqllogexplorer/{name}.json"))?;
        assert!(excerpt.check_row_images() >= 10);
        let committed: Vec<_> =
            excerpt.committed()?.into_iter().map(|(_, operation, row)| (operation, row)).collect();
        let row = |b: &str| json!({"id": 2, "a": 20, "b": b});
        assert_eq!(
            committed,
            [
                ("Insert".into(), row("b")),
                ("partial-update".into(), Value::Null),
                ("Delete".into(), row("final"))
            ]
        );

        let Some(RowChange::Insert(mut first)) = Record::new(&excerpt.records[0].1).unwrap().row_change()
        else {
            panic!()
        };
        assert_eq!(StoredRow::parse(first.next().unwrap()).unwrap().may_be_aborted(), name.contains("adr"));
    }
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_record_is_written_again_byte_for_byte() -> Result<()> {
    let real = &Excerpt::read("sqllogexplorer/rollback-2022.json")?.records[0].1;
    let previous = "2a:1a8:1b".parse()?;
    let head = Head { transaction: 0x387, previous, flags: 0x400, operation: 2, context: 2 };
    let at = Spot {
        page: 0x178,
        slot: 1,
        unit: 1 << 56 | 0xE0 << 16,
        page_lsn: previous,
        partition: 72_057_594_045_792_256,
    };
    let row = TableSpec::new("p", "id:int a:int b:varchar").pack(&[int(2), int(20), bytes("b")]);
    assert_eq!(
        hex::encode(head.row(at, (0, 0), &[&row, &[], &real[real.len() - 28..real.len() - 2]])),
        hex::encode(real)
    );
    Ok(())
}
