//! Runs each layer of the decoder over any bytes. Property tests and the fuzzer share these, and
//! ask only that they return.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tailrace_model::Result;
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Catalog, Describer, Edits, History, OffRow},
    changes::{Milestone, Outbox, Tracker},
    data::{Image, PAGE_BYTES, Page, PageReader, Recovered, Replay, StoredRow},
    encryption::{ColumnKey, MasterKeys, is_wrapped_key},
    files::{self, Backup, InMemory, Medium},
    log::{Block, Record},
    values::{Base, CodePage, SqlType},
};

use super::{
    Database, Fields, TableSpec,
    row::{int, nvarchar},
};

pub type Layer = (&'static str, fn(&[u8]));

pub const LAYERS: [Layer; 8] = [
    ("xpress", xpress),
    ("backup", |bytes| drop(backup(bytes))),
    ("log_file", |bytes| drop(log_file(bytes))),
    ("block", block),
    ("records", records),
    ("page", page),
    ("value", value),
    ("keys", keys),
];

pub fn medium(bytes: &[u8]) -> Arc<dyn Medium> {
    Arc::new(InMemory { name: "input".into(), bytes: bytes.into() })
}

fn xpress(bytes: &[u8]) {
    files::decompress(bytes, &mut [0; 8192]);
}

/// Returns all that it decodes: every table's rows, and every record.
pub fn backup(bytes: &[u8]) -> Result<Vec<u8>> {
    let (contents, mut decoded) = (files::read_backup_file(medium(bytes)), Vec::new());
    contents.trouble.map_or(Ok(()), |(error, _)| Err(error))?;
    for backup in Backup::assemble(&contents.stripes) {
        let backup = backup.map_err(|(error, _)| error)?;
        let log = backup.log(Lsn::default());
        log.for_each(|_, record| {
            decoded.extend_from_slice(record.bytes());
            Ok(())
        })?;
        if backup.pages.is_empty() {
            continue;
        }
        let pages = Recovered::new(Image::index(backup.pages)?, Some(&log))?;
        let (mut catalog, mut edits) = (Catalog::read(&pages, backup.header.locale)?, Edits::default());
        edits.add(&log, Lsn::MAX)?;
        edits.take_back_open(&mut catalog);
        for (object, _) in catalog.tables() {
            catalog.extras(object);
            rows(&pages, &catalog, object, &mut decoded)?;
        }
    }
    Ok(decoded)
}

fn rows(pages: &Recovered, catalog: &Catalog, object: u32, out: &mut Vec<u8>) -> Result<()> {
    let Some(shape) =
        Describer::default().shape(catalog, object).filter(|shape| shape.layout.fault.is_none())
    else {
        return Ok(());
    };
    for (index, unit) in
        shape.partitions.iter().enumerate().filter_map(|(index, partition)| Some((index, partition.unit?)))
    {
        pages.scan(unit, &pages.extents_of(unit), |record| {
            let large = |_, pointer: &[u8]| {
                let mut value = Vec::new();
                drop(pages.large_value(&mut PageReader::default(), pointer, &mut value));
                Ok(OffRow::Value(value))
            };
            StoredRow::parse(record).map(|row| shape.pack(index, row, out, large));
            Ok(())
        })?;
    }
    Ok(())
}

fn log_file(bytes: &[u8]) -> Result<()> {
    files::FileKind::of(&*medium(bytes))?;
    files::read_log_file(medium(bytes))?.for_each(|_, _| Ok(()))
}

fn block(bytes: &[u8]) {
    let mut block = Block::default();
    if block.load(bytes).is_ok() {
        (0..block.record_count()).for_each(|index| _ = block.record(index));
    }
}

/// Each record stands behind its length. They may create tables, and then fill them.
fn records(mut bytes: &[u8]) {
    let mut tracker =
        Tracker::new(History::new(Catalog::default(), Describer::default()), Milestone::default());
    let tables =
        (1000..1100).map(|object: u32| (tailrace_model::TableId(object.to_string()), Lsn::default()));
    let mut outbox = Outbox::new(Lsn::default(), tables.collect(), TimeZone::UTC);
    let (mut replay, mut lsn, image) = (Replay::default(), Lsn::default(), Image::default());
    while let Some((length, rest)) = bytes.split_first_chunk()
        && let Some((record, rest)) = rest.split_at_checked(u16::from_le_bytes(*length).into())
    {
        (bytes, lsn) = (rest, lsn.end());
        if let Some(record) = Record::new(record) {
            let images = replay.apply(&image, lsn, record).ok().flatten();
            drop(tracker.feed(
                lsn,
                record,
                images.as_ref().map(|(old, new)| (&old[..], &new[..])),
                &mut outbox,
            ));
        }
    }
    tracker.schema.committed().tables();
    outbox.flush(Some(lsn.end()), false);
}

fn page(bytes: &[u8]) {
    let mut page = [0; PAGE_BYTES];
    page.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    let records = (0..Page(&page).slot_count()).filter_map(|slot| Page(&page).record(slot));
    for row in records.chain([bytes]).filter_map(StoredRow::parse) {
        _ = (row.may_be_aborted(), row.fixed(4, 8));
        (0..row.variable_count() + 9).for_each(|index| _ = (row.is_null(index), row.variable(index)));
    }
}

fn value(bytes: &[u8]) {
    let [kind, precision, scale, code_page, stored @ ..] = bytes else { return };
    let base = Base::ALL[usize::from(*kind) % Base::ALL.len()];
    let code_page = CodePage([0, 437, 874, 932, 1252, 65001][usize::from(*code_page) % 6]);
    let sql_type =
        SqlType { base, max_length: (*precision).into(), precision: *precision, scale: *scale, code_page };
    for pack in [SqlType::pack, SqlType::pack_plaintext] {
        let mut cell = Vec::new();
        if pack(sql_type, stored, &mut cell).is_ok() {
            let value = tailrace_model::Value::unpack(sql_type.data_type(), &cell);
            assert!(value.is_ok_and(|value| value.to_string().len() < 1 << 30), "a cell is not of its type");
        }
    }
}

fn keys(bytes: &[u8]) {
    is_wrapped_key(bytes);
    assert!(ColumnKey::new(&[7; 32]).is_some_and(|key| key.decrypt(bytes).is_none()));
    drop(MasterKeys::read(bytes, ""));
}

/// Sound inputs of a layer, to be spoilt.
pub fn samples(layer: &str) -> Vec<Vec<u8>> {
    let (full, log) = busy_database();
    let after = |file: &[u8], mark: &[u8]| {
        file[file.windows(4).position(|window| window == mark).unwrap_or_default() + 24..].to_vec()
    };
    let blocks = after(&log, b"MQTL");
    let xml =
        hex::decode("dfff01b004f0016100ef000001f801f60111012200f511012600f3012d00f7").unwrap_or_default();
    match layer {
        "xpress" => vec![[[0x99; 256].as_slice(), &log[..600]].concat()],
        "backup" => vec![full, log],
        "log_file" => {
            let header =
                Fields::new(16384).set(0, [1, 15]).set(8192, [0xAB, 0x40]).u32(8196, 0x20).u64(8216, 8192);
            vec![[&header.u64(8208, 8192 + 4096).0[..], &blocks[..4096]].concat()]
        }
        "block" => vec![blocks[..usize::from(u16::from_le_bytes([blocks[6], blocks[7]]))].to_vec()],
        "records" => {
            let (stripes, mut records) = (files::read_backup_file(medium(&log)).stripes, Vec::new());
            for backup in Backup::assemble(&stripes).into_iter().flatten() {
                drop(backup.log(Lsn::default()).for_each(|_, record| {
                    records.extend((record.bytes().len() as u16).to_le_bytes().iter().chain(record.bytes()));
                    Ok(())
                }));
            }
            vec![records]
        }
        "page" => after(&full, b"MQDA").chunks_exact(PAGE_BYTES).skip(16).take(3).map(Vec::from).collect(),
        "value" => {
            let stored = [&[1; 4][..], &[1; 8], &[1; 10], &[106, 1, 9, 2, 1, 57, 48, 0, 0], &xml];
            (0..Base::ALL.len() as u8)
                .flat_map(|kind| stored.map(|stored| [&[kind, 9, 7, 4], stored].concat()))
                .collect()
        }
        _ => vec![
            [&[1, 0, 0, 0, 1][..], &[7; 512]].concat(),
            b"-----BEGIN PRIVATE KEY-----\nMAA=\n-----END PRIVATE KEY-----\n".into(),
        ],
    }
}

/// A full backup that was written to, and a log backup that has a table from its creation on.
fn busy_database() -> (Vec<u8>, Vec<u8>) {
    let mut database = Database::new("busy");
    let spec = TableSpec::new("t", "id:int name:nvarchar photo:varbinary").keyed().with_cdc();
    let mut table = database.transact(|database, transaction| database.create_table(transaction, spec));
    let (backup, open) = (database.start_full_backup(), database.begin());
    let photo = database.large_value(open, &table, &[3; 300]);
    let first = database.insert(open, &table, &[int(1), nvarchar("dog"), photo.clone()]);
    database.update(open, &table, first, &[int(1), nvarchar("wolf"), photo]);
    let savepoint = database.savepoint(open);
    database.delete(open, first);
    database.rollback_to(open, savepoint);
    database.add_column(open, &mut table, "legs:int", Some(&[56, 1, 4, 0, 0, 0]));
    let full = database.finish_full_backup(backup);
    database.truncate(open, &table);
    database.commit(open);
    (full, database.log_backup())
}
