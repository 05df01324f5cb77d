//! What is written is read back, by the reader that a source uses.

use proptest::prelude::*;
use serde_json::json;
use tailrace_crds::Files;
use tailrace_location::{Disk, Store};
use tailrace_model::RowBuilder;
use tempfile::TempDir;

use super::*;
use crate::{
    catalog::Catalog,
    read::{Folder, Next},
    record::{Form, Record},
};

type Texts = Vec<[Option<String>; 2]>;

struct Trip {
    disk: Arc<Disk>,
    folder: Folder,
    name: String,
    directory: TempDir,
}

impl Trip {
    fn write(format: &serde_json::Value, compression: Option<Compression>, rows: &Texts) -> Self {
        let columns = json!([{"name": "a", "type": "string"}, {"name": "b", "type": "string"}]);
        let files = json!({"location": {}, "format": format, "tables": [{"name": "t", "columns": columns}]});
        let (files, directory): (Files, _) =
            (serde_json::from_value(files).unwrap(), TempDir::new().unwrap());
        let disk = Arc::new(Disk::new(directory.path().into()));
        let folder = Folder::new(disk.clone(), &files).unwrap();
        let encoding = Encoding::new(folder.format.clone(), compression).unwrap();
        let (name, catalog) = (format!("t.{}", encoding.extension()), Catalog::new(&files.tables).unwrap());
        let mut encoder = encoding.encoder(&catalog.tables[0].layout, disk.upload(&name).unwrap()).unwrap();
        for row in rows {
            let mut packed = Vec::new();
            let mut builder = RowBuilder::new(&mut packed, row.len());
            row.iter().for_each(|text| {
                builder.cell(text.as_ref().map_or(Cell::Null, |text| Cell::Bytes(text.as_bytes())))
            });
            encoder.add(Row::new(&packed)).unwrap();
        }
        encoder.finish().unwrap();
        Self { disk, folder, name, directory }
    }

    fn read(&self, is_whole: bool) -> Result<(Texts, Next)> {
        let mut reader = self.folder.open(&self.disk.file(&self.name)?, is_whole)?;
        let (mut record, mut rows) = (Record::default(), Texts::new());
        loop {
            match reader.next(&mut record)? {
                Next::Record => rows.push(
                    [0, 1]
                        .map(|field| record.get(field))
                        .map(|(form, text)| (form != Form::Null).then(|| text.to_owned())),
                ),
                end => return Ok((rows, end)),
            }
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Vec<u8>)) {
        let path = self.directory.path().join(&self.name);
        let mut bytes = std::fs::read(&path).unwrap();
        edit(&mut bytes);
        std::fs::write(path, bytes).unwrap();
    }
}

fn formats() -> impl Strategy<Value = (serde_json::Value, Option<Compression>)> {
    let dialects = [
        json!({}),
        json!({"recordDelimiter": "\r\n", "encoding": "utf-16be"}),
        json!({"fieldDelimiter": "|~|", "recordDelimiter": "|*", "escape": "\\", "nullValue": "\\N"}),
        json!({"fieldDelimiter": "é", "recordDelimiter": "*", "quote": "'", "nullValue": "N", "encoding": 1252}),
        json!({"fieldDelimiter": " ", "recordDelimiter": "\n\n"}),
    ];
    let dialects = dialects.map(|mut csv| {
        csv["headerRows"] = 0.into();
        json!({"csv": csv})
    });
    let formats = [&dialects[..], &[json!({"jsonLines": {}}), json!({"parquet": {}})]].concat();
    (
        proptest::sample::select(formats),
        proptest::sample::select(vec![None, Some(Compression::Gzip), Some(Compression::Zstd)]),
    )
}

fn texts() -> impl Strategy<Value = Texts> {
    proptest::collection::vec(
        proptest::array::uniform2(proptest::option::of("[aN,|~*'\"\\\\ \r\n\téÿþ]{0,5}")),
        0..6,
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn any_text_comes_back((format, compression) in formats(), rows in texts()) {
        prop_assert_eq!(Trip::write(&format, compression, &rows).read(true).unwrap(), (rows, Next::End));
    }

    #[test]
    fn a_half_written_file_gives_only_whole_records((format, compression) in formats(), rows in texts(), cut: prop::sample::Index) {
        let trip = Trip::write(&format, compression, &rows);
        trip.edit(|bytes| bytes.truncate(cut.index(bytes.len() + 1)));
        // A Parquet file that is cut just after a magic number looks whole, and is then a fault.
        if let Ok((read, _)) = trip.read(false) {
            prop_assert!(rows.starts_with(&read), "{read:?}");
        } else {
            prop_assert!(format.get("parquet").is_some());
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused((format, compression) in formats(), rows in texts(), at: prop::sample::Index, byte: u8) {
        let trip = Trip::write(&format, compression, &rows);
        trip.edit(|bytes| {
            let at = at.index(bytes.len().max(1));
            bytes.get_mut(at).into_iter().for_each(|old| *old = byte);
        });
        if let Err(error) = trip.read(true) {
            prop_assert_eq!(error.kind, tailrace_model::Kind::Data, "{}", error);
        }
    }
}

#[test]
fn a_delimiter_or_a_character_may_straddle_two_reads() {
    let format =
        json!({"csv": {"fieldDelimiter": "|~|", "recordDelimiter": "|**", "escape": "\\", "headerRows": 0}});
    for shift in 0..24 {
        let long = [Some("x".repeat((256 << 10) - shift)), Some("🦀\"\\".to_owned())];
        let rows = vec![long, [None, Some(String::new())]];
        assert!(Trip::write(&format, None, &rows).read(false).unwrap() == (rows, Next::End), "{shift}");
    }
}
