//! The corpus's known answers about containers, blocks and pages.

use aws_lc_rs::digest::{SHA256, digest};
use tailrace_e2e::backups::{block, exercise::medium};
use tailrace_sqlserver_log::{
    Lsn,
    data::{Image, PAGE_BYTES, Page, PageReader, Recovered, Replay, RowKind},
    files::{self, Backup, BackupKind, Span},
    log::{Block, LogReader, operation},
};

use super::*;

/// Each log backup's first and last LSN, its records, and its commits.
const LOG_BACKUPS: &str = "
    RestoreTimeClean/RestoreTimeClean_1 19:3e:aa 19:99:1 227 13
    RestoreTimeClean/RestoreTimeClean_2 19:99:1 19:a3:1 30 10
    RestoreTimeClean/RestoreTimeClean_3 19:a3:1 19:ad:1 30 10
    RestoreTimeClean/RestoreTimeClean2_1 19:ad:1 19:c8:1 69 10
    RestoreTimeClean/RestoreTimeClean2_2 19:c8:1 19:d2:1 30 10
    RestoreTimeClean/RestoreTimeClean2_3 19:d2:1 19:dc:1 30 10
    restoretimeclean2016/RestoreTimeClean_1 27:1da:1 27:21d:1 177 18
    restoretimeclean2016/RestoreTimeClean_2 27:21d:1 27:23b:1 81 12
    restoretimeclean2016/RestoreTimeClean_3 27:23b:1 27:24c:1 46 12
    restoretimeclean2016/RestoreTimeClean2_1 27:24c:1 27:260:1 49 12
    restoretimeclean2016/RestoreTimeClean2_2 27:260:1 27:271:1 46 12
    restoretimeclean2016/RestoreTimeClean2_3 27:271:1 27:282:1 46 12
    RestoreTimeStripe/Stripe1/RestoreTimeStripe_1 14:4a:aa 14:a6:1 230 13
    RestoreTimeStripe/Stripe1/RestoreTimeStripe_2 14:a6:1 14:b0:1 30 10
    RestoreTimeStripe/Stripe1/RestoreTimeStripe_3 14:b0:1 14:ba:1 30 10
    RestoreTimeStripe/Stripe1/restoretime_21 14:ba:1 14:df:1 86 12
    RestoreTimeStripe/Stripe1/RestoreTimeStripe_22 14:df:1 14:e9:1 30 10
    RestoreTimeStripe/Stripe1/RestoreTimeStripe_23 14:e9:1 14:f3:1 30 10
    db1/SQL2008_db1_LOG_20170518_041831 142:66:26 143:94:1 1256 74
    db1/SQL2008_db1_LOG_20170518_041837 143:94:1 143:94:1 0 0
    ../unlicensed-sqlshack-demo/SQLShackDemo_log 25:18f:1 25:213:1 309 41";

/// Each log file with its data file, its records, its commits, and the pages that can be compared.
const LOG_FILES: [(&str, &str, usize, usize, usize); 7] = [
    ("simple-data/SimpleTest_log.ldf", "simple-data/SimpleTest.mdf", 13094, 155, 28),
    ("ormlite/Database1_log.LDF", "ormlite/Database1.mdf", 5207, 276, 0),
    ("localdb/suppliedTemplate_log.ldf", "localdb/suppliedTemplate.mdf", 1684, 104, 15),
    ("glimpse/MvcMusicStore_log_ReadOnly.ldf", "glimpse/MvcMusicStore_ReadOnly.mdf", 3113, 129, 21),
    ("glimpse/wingtiptoys_log_ReadOnly.ldf", "glimpse/wingtiptoys_ReadOnly.mdf", 2343, 149, 16),
    ("trackable-entities/NorthwindSlim_log.ldf", "trackable-entities/NorthwindSlim.mdf", 2018, 76, 16),
    ("fastcrud/EntityGenDatabase_log.ldf", "", 4001, 89, 0),
];

fn backup(paths: &[String]) -> Result<Backup> {
    let mut stripes = Vec::new();
    for path in paths {
        let contents = files::read_backup_file(medium(&fs::read(corpus(path)?)?));
        assert!(contents.trouble.is_none(), "{path}: {:?}", contents.trouble);
        stripes.extend(contents.stripes);
    }
    let [backup] = &Backup::assemble(&stripes)[..] else { anyhow::bail!("{paths:?} are not one set") };
    Ok(backup.clone().map_err(|(error, _)| error)?)
}

fn lab(name: &str) -> Result<Backup> {
    backup(&[format!("unlicensed-appveyor-lab/{name}")])
}

/// With those of the first block that lie below the first LSN, as the corpus counts them.
fn count(log: &LogReader) -> Result<(usize, usize)> {
    let (mut records, mut commits) = (0, 0);
    log.for_each(|lsn, record| {
        records += if records == 0 { usize::from(lsn.slot) } else { 1 };
        commits += usize::from(record.operation() == operation::COMMIT_XACT);
        Ok(())
    })?;
    Ok((records, commits))
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_log_backups_have_their_lsns_and_records() -> Result<()> {
    for line in LOG_BACKUPS.trim().lines() {
        let [name, first, last, records, commits] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!()
        };
        let mut paths = vec![format!("unlicensed-appveyor-lab/{name}.trn")];
        paths.extend(
            name.contains("Stripe1").then(|| paths[0].replace("Stripe1", "Stripe2").replace(".trn", "a.trn")),
        );
        let backup = backup(&paths)?;
        assert_eq!(
            (backup.header.kind, backup.header.first, backup.header.last),
            (BackupKind::Log, first.parse()?, last.parse()?)
        );
        assert_eq!(count(&backup.log(Lsn::default()))?, (records.parse()?, commits.parse()?), "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_compressed_backups_expand_to_their_digests() -> Result<()> {
    for (name, size, records, checksums, sha256) in [
        ("Northwind", 3_623_424, 76, 0, "0136c386faaab4967c97937eb42a574a9600f904d96e4df4eb9f0aa1e41e91bc"),
        (
            "AdventureWorks",
            3_653_632,
            39,
            358,
            "5b974a6b743e3180aedc3a17cbc582a8747bfb0806e3ff42b479aacc86aa8764",
        ),
    ] {
        let path = format!("openriaservices/{name}.bak");
        let (expanded, backup) = (files::expand(medium(&fs::read(corpus(&path)?)?))?, backup(&[path])?);
        let mut bytes = vec![0; expanded.size() as usize];
        expanded.read_at(0, &mut bytes)?;
        assert_eq!((bytes.len(), &*hex::encode(digest(&SHA256, &bytes))), (size, sha256));
        assert_eq!(count(&backup.log(Lsn::default()))?.0, records);

        // A page that failed its checksum would not be in the image.
        let (image, mut reader, mut checked) =
            (Image::index(backup.pages.clone())?, PageReader::default(), 0);
        for Span { range, .. } in &backup.pages {
            for page in bytes[range.start as usize..range.end as usize].as_chunks::<PAGE_BYTES>().0 {
                if let Some(id) = Page(page).id().filter(|_| page[5] & 0x02 != 0) {
                    checked += usize::from(reader.read(&image, id)?.is_some());
                }
            }
        }
        assert_eq!(checked, checksums, "{name}");
    }
    Ok(())
}

/// The rows of the rebuilt pages that the server has with the same LSN. Returns how many are equal,
/// and the objects of those that are not.
fn compare(replay: &Replay, server: &Image) -> Result<(usize, Vec<u32>)> {
    let live =
        |row: &[u8]| RowKind::of(row).is_some_and(|kind| kind != RowKind::Ghost).then(|| row[2..].to_vec());
    let (mut reader, mut equal, mut different) = (PageReader::default(), 0, Vec::new());
    for (id, ours) in &replay.pages {
        let Some(theirs) = reader.read(server, *id)?.filter(|page| page.lsn() == ours.lsn && page.0[1] == 1)
        else {
            continue;
        };
        let rows = (0..theirs.slot_count()).map(|slot| theirs.record(slot).and_then(live));
        match rows.eq(ours.records.iter().map(|row| live(row))) {
            true => equal += 1,
            false => different.push(u32::from_le_bytes(theirs.0[24..28].try_into()?)),
        }
    }
    Ok((equal, different))
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_log_files_rebuild_the_servers_own_pages() -> Result<()> {
    for (log_file, data_file, records, commits, equal_pages) in LOG_FILES {
        let (log, mut replay) =
            (files::read_log_file(medium(&fs::read(corpus(log_file)?)?))?, Replay::default());
        assert_eq!(count(&log)?, (records, commits), "{log_file}");
        if !data_file.is_empty() {
            log.for_each(|lsn, record| replay.apply(&Image::default(), lsn, record).map(drop))?;
            let server = Image::index(vec![Span::whole(medium(&fs::read(corpus(data_file)?)?))])?;
            let (equal, different) = compare(&replay, &server)?;
            // Counters in these system tables change by records that are not redone, or by none.
            assert!(
                equal >= equal_pages && different.iter().all(|object| [3, 5, 7, 41].contains(object)),
                "{log_file}: {equal}, {different:?}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_logs_over_a_full_backup_give_the_pages_of_its_differential() -> Result<()> {
    for folder in ["RestoreTimeClean", "restoretimeclean2016"] {
        let (full, differential) = (
            lab(&format!("{folder}/RestoreTimeClean.bak"))?,
            lab(&format!("{folder}/RestoreTimeClean2.bak"))?,
        );
        assert_eq!((full.header.kind, differential.header.kind), (BackupKind::Full, BackupKind::Other));
        let (pages, mut replay) = (Recovered::new(Image::index(full.pages)?, None)?, Replay::default());
        for number in 1..=3 {
            let log = lab(&format!("{folder}/RestoreTimeClean_{number}.trn"))?.log(Lsn::default());
            log.for_each(|lsn, record| replay.apply(&pages.image, lsn, record).map(drop))?;
        }

        let (equal, different) = compare(&replay, &Image::index(differential.pages)?)?;
        assert!(
            equal >= 2 && different.iter().all(|object| *object < 100),
            "{folder}: {equal} {different:?}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_blocks_are_written_again_byte_for_byte() -> Result<()> {
    let backups =
        LOG_BACKUPS.split_whitespace().step_by(5).map(|name| format!("unlicensed-appveyor-lab/{name}.trn"));
    let (mut decoded, mut by_format) = (Block::default(), [0; 3]);
    for path in backups.chain(LOG_FILES.map(|(log_file, ..)| log_file.into())) {
        let file = fs::read(corpus(&path)?)?;
        for start in (0..file.len()).step_by(block::SECTOR) {
            let size_at =
                |offset| usize::from(u16::from_le_bytes([file[start + offset], file[start + offset + 1]]));
            let Some(real) = file.get(start..start + size_at(6)).filter(|real| decoded.load(real).is_ok())
            else {
                continue;
            };
            let mut plain = real.to_vec();
            (0..real.len() / block::SECTOR)
                .for_each(|sector| plain[sector * block::SECTOR] = real[real.len() - 1 - sector]);
            let Some(format) =
                plain[0].checked_sub(4).map(usize::from).filter(|_| decoded.record_count() > 0)
            else {
                continue;
            };
            let records: Vec<_> =
                (0..decoded.record_count()).map(|index| decoded.record(index).unwrap().1).collect();
            let mut header = plain[..[40, 48, 72][format]].to_vec();
            [2..8, 24..28].into_iter().for_each(|computed| header[computed].fill(0));
            let stale = &plain[size_at(4)..real.len() - real.len() / block::SECTOR];
            assert!(
                block::seal(&header, &records, stale, real.len(), real[0] & 0xC0) == real,
                "{path} at {start}"
            );
            by_format[format] += 1;
        }
    }
    assert!(by_format.iter().all(|count| *count > 100), "{by_format:?}");
    Ok(())
}
