//! `tailrace sqlserver-log dump`.

use super::*;

/// The corpus's second opinion: the same changes in the same order, with the same row images.
async fn agrees(files: &[&str], expected: &str) -> Result<Vec<Value>> {
    let outcome =
        dump(&files.iter().map(|file| corpus(file)).collect::<Result<Vec<_>>>()?).await?.expect_code(0)?;
    let (lines, expected) =
        (json_lines(&outcome.stdout)?, json_lines(&fs::read_to_string(corpus(expected)?)?)?);
    let changes: Vec<_> = lines.iter().filter(|line| line["operation"] != "TRUNCATE").collect();
    assert_eq!(changes.len(), expected.len(), "{files:?}");
    let time = |time: &Value| time.as_str().unwrap().replace(' ', "T").parse::<jiff::civil::DateTime>().ok();
    for (ours, theirs) in changes.into_iter().zip(&expected) {
        let operation = theirs["op"].as_str().unwrap()[4..10].replace("MODIFY", "UPDATE");
        assert_eq!(
            [&ours["lsn"], &ours["commitLsn"], &ours["operation"]],
            [&theirs["lsn"], &theirs["commit_lsn"], &json!(operation)]
        );
        assert_eq!(time(&ours["commitTime"]), time(&theirs["commit_time"]));
        assert!(
            ours["table"].as_str().unwrap().ends_with(&format!(".{}", theirs["table"].as_str().unwrap())),
            "{ours}"
        );
        for side in ["before", "after"] {
            assert_eq!(ours[side].is_null(), theirs[side].is_null(), "{ours}");
            let stored = hex::decode(theirs[side].as_str().unwrap_or_default())?;
            ours[side]
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| assert!(is_in(&stored, value), "{name} of {ours}"));
        }
        for (name, value) in theirs["values"].as_object().into_iter().flatten() {
            let ours = &ours[if operation == "DELETE" { "before" } else { "after" }][name];
            assert!(
                ours == value || time(ours).is_some() && time(ours) == time(value),
                "{ours} is not {value}"
            );
        }
    }
    Ok(lines)
}

/// Whether the stored row has the bytes of a whole number or a word. Other values are checked by type elsewhere.
fn is_in(stored: &[u8], value: &Value) -> bool {
    let has = |bytes: &[u8]| stored.windows(bytes.len()).any(|window| window == bytes);
    match value {
        Value::Number(number) => {
            number.as_i64().is_none_or(|number| has(&(number as i16).to_le_bytes()) || has(&[number as u8]))
        }
        Value::String(text) if text.contains(|letter: char| letter > 'f') => {
            has(&tailrace_e2e::backups::utf16(text)) || has(text.as_bytes())
        }
        _ => true,
    }
}

fn only<'a>(lines: &'a [Value], operation: &str) -> Vec<&'a Value> {
    lines.iter().filter(|line| line["operation"] == operation).collect()
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_log_backups_are_dumped() -> Result<()> {
    for folder in ["RestoreTimeClean", "restoretimeclean2016", "RestoreTimeStripe"] {
        let folder = format!("unlicensed-appveyor-lab/{folder}");
        agrees(&[&folder], &format!("{folder}/expected.jsonl")).await?;
    }
    let lines = agrees(&["unlicensed-sqlshack-demo"], "unlicensed-sqlshack-demo/expected.jsonl").await?;
    let deleted: Vec<_> = only(&lines, "DELETE").iter().map(|line| line["before"]["id"].clone()).collect();
    assert_eq!(
        (json!(deleted), &only(&lines, "TRUNCATE")[0]["table"]),
        (json!([1, 2, 3, 4]), &json!("dbo.TruncatemyData"))
    );
    for without_rows in ["unlicensed-appveyor-lab/db1", "fastcrud", "openriaservices/Northwind.bak"] {
        assert_eq!(dump(&[corpus(without_rows)?]).await?.expect_code(0)?.stdout, "");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_log_files_are_dumped() -> Result<()> {
    let pair = async |log: &str, ending| {
        let data = format!("{}.mdf", log.replace("_log", ""));
        agrees(&[&format!("{log}.{ending}"), &data], &format!("{log}.expected.jsonl")).await
    };
    let simple = pair("simple-data/SimpleTest_log", "ldf").await?;
    let updates = only(&simple, "UPDATE");
    assert_eq!((updates.len(), &updates[0]["after"]["Optional"]), (1002, &json!("Modified By Trigger")));
    let template = pair("localdb/suppliedTemplate_log", "ldf").await?;
    let update = only(&template, "UPDATE")[0];
    assert_eq!(
        json!([update["before"], update["after"]]),
        json!([{"Id": 1, "Property": "hello"}, {"Id": 1, "Property": "test"}])
    );
    let toys = pair("glimpse/wingtiptoys_log_ReadOnly", "ldf").await?;
    let order = only(&toys, "UPDATE").into_iter().find(|line| line["table"] == "dbo.Orders").unwrap();
    assert!(
        order["before"]["PaymentTransactionId"].is_null()
            && order["after"]["PaymentTransactionId"].is_string()
    );
    pair("ormlite/Database1_log", "LDF").await?;
    pair("glimpse/MvcMusicStore_log_ReadOnly", "ldf").await?;
    pair("trackable-entities/NorthwindSlim_log", "ldf").await.map(drop)
}

#[tokio::test]
async fn an_update_is_whole_if_the_files_have_its_row_and_marked_if_not() -> Result<()> {
    let mut scene = Scene::with(TableSpec::new("pets", "id:int name:nvarchar").keyed())?;
    let (dog, full) = (scene.add(&pet(1, "dog")), scene.full()?);
    let mut rename = |name| {
        scene
            .database
            .transact(|database, transaction| database.update(transaction, &scene.pets, dog, &pet(1, name)));
        scene.log()
    };
    let (first, _second, third) = (rename("\"wolf\"")?, rename("fox")?, rename("fix")?);
    let lines = json_lines(&dump(&[first, full.clone()]).await?.expect_code(0)?.stdout)?;
    let expected = json!({
        "table": "dbo.pets", "operation": "UPDATE", "before": {"id": 1, "name": "dog"}, "after": {"id": 1, "name": "\"wolf\""},
        "lsn": lines[1]["lsn"], "commitLsn": lines[1]["commitLsn"], "commitTime": "2026-03-01 12:00:05",
    });
    assert_eq!(lines[1..], [expected]);

    let outcome = dump(&[third.clone(), full]).await?.expect_code(1)?;
    let [line] = &json_lines(&outcome.stdout)?[..] else { panic!("{outcome:?}") };
    assert_eq!(
        json!([line["partial"], line["key"], line["before"], line["after"]]),
        json!([true, {"id": 1}, null, null])
    );
    assert!(outcome.stderr.contains("no file covers the LSNs"), "{outcome:?}");

    let outcome = dump(&[third]).await?.expect_code(1)?;
    assert_eq!(json_lines(&outcome.stdout)?[0]["error"]["code"], "unknown-table");
    Ok(())
}

#[tokio::test]
async fn a_large_transaction_has_its_commit_on_every_line() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.full()?;
    let large = scene.database.begin();
    for id in 0..6000 {
        scene.database.insert(large, &scene.pets, &pet(id, "large"));
        (id % 2000 == 0).then(|| scene.add(&pet(-1 - id, "small")));
    }
    let commit = scene.database.commit(large).to_string();
    scene.log()?;
    let lines = json_lines(&dump(&[scene.path("")]).await?.expect_code(0)?.stdout)?;
    let ids: Vec<_> = lines.iter().map(|line| line["after"]["id"].as_i64().unwrap()).collect();
    assert_eq!(ids, [-1, -2001, -4001].into_iter().chain(0..6000).collect::<Vec<_>>());
    assert!(lines.iter().all(|line| (line["commitLsn"] == commit) == (line["after"]["name"] == "large")));
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_no_backup_or_is_cut_is_named() -> Result<()> {
    let mut scene = Scene::new()?;
    let (full, log) = (scene.full()?, scene.database.log_backup());
    let (cut, text) = (scene.put(&log[..5000])?, scene.put(b"TRUNCATE TABLE pets")?);
    for (file, words) in [
        (cut, "cut off at byte 5000"),
        (text, "is no SQL Server backup"),
        (scene.path("absent"), "cannot be read"),
    ] {
        let message = dump(&[full.clone(), file.clone()]).await?.expect_code(1)?.stderr;
        assert!(message.contains(words) && message.contains(&*file.to_string_lossy()), "{message}");
    }
    Ok(())
}
