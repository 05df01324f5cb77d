//! Formats and dialects, and files as people save them.

use std::io::Write;

use tailrace_e2e::files::duckdb;

use super::*;

pub fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

fn loading(name: &str, list: &str, format: Value, content: impl AsRef<[u8]>) -> Result<Scene> {
    let scene = Scene::new(json!({"format": format, "tables": [table("pets", list, Some(name))]}))?;
    scene.drop.write(name, content)?;
    Ok(scene)
}

#[tokio::test]
async fn every_setting_of_a_dialect_is_followed() -> Result<()> {
    let cars = "id:int32 name:string price:string";
    let expected = ["1955|old, \"rare\", Chevrolet|$1000", "1960|Citroën C:\\temp|∅"];
    let cases: [(Value, &[u8]); 4] = [
        (json!({"escape": "\\"}), r#"1955,"old, \"rare\", Chevrolet",$1000
1960,"Citroën C:\temp","#.as_bytes()),
        (json!({"fieldDelimiter": "||", "recordDelimiter": "*", "nullValue": "@", "encoding": 1252}), b"1955||old, \"rare\", Chevrolet||$1000*\r\n1960||Citro\xEBn C:\\temp||@*\r\n"),
        (json!({"quote": "'", "encoding": "iso-8859-15", "headerRows": 2, "footerRows": 2}), b"'Cars' list\n9,9,9\n1955,'old, \"rare\", Chevrolet',$1000\n1960,Citro\xEBn C:\\temp,\n\nTotal: 2\n\n"),
        (json!({"quote": "", "fieldDelimiter": "\u{1}", "recordDelimiter": "<EOR>"}), "1955\u{1}old, \"rare\", Chevrolet\u{1}$1000<EOR>1960\u{1}Citroën C:\\temp\u{1}\n".as_bytes()),
    ];
    for (csv, content) in cases {
        assert_eq!(loading("cars.txt", cars, json!({"csv": csv}), content)?.run().await?, expected, "{csv}");
    }
    Ok(())
}

#[tokio::test]
async fn header_and_footer_rows_are_for_load_files_only() -> Result<()> {
    let mut scene = Scene::pets("number,animal\n1,dog\n1 row\n")?;
    scene
        .set(json!({"format": {"csv": {"headerRows": 1, "footerRows": 1}}}))
        .drop
        .write("changes/1.csv", "I,2,cat\nI,3,owl\n")?;
    assert_eq!(scene.run().await?, ["1|dog", "2|cat", "3|owl"]);
    Ok(())
}

#[tokio::test]
async fn only_the_bare_marker_is_null_and_that_survives_writing_and_reading_again() -> Result<()> {
    let content = "1,NA\n2,\"\"\n3,\n4,\"NA\"\n5,NULL\n";
    for (csv, expected) in [
        (json!({}), ["1|NA", "2|", "3|∅", "4|NA", "5|NULL"]),
        (json!({"nullValue": "NA"}), ["1|∅", "2|", "3|", "4|NA", "5|NULL"]),
    ] {
        let (format, between) = (json!({"csv": csv}), OutputFolder::new("")?);
        let mut scene = loading("pets.csv", "id:int64 name:string", format.clone(), content)?;
        Project::new(
            scene.project.source.clone(),
            json!({"file": {"location": {"path": between.path()}, "format": format}}),
        )?
        .catch_up()
        .await?;
        assert_eq!(scene.run().await?, expected);
        let tables = [table("again", "id:int64 name:string", Some("pets/load/*.csv"))];
        scene.set(json!({"location": {"path": between.path()}, "tables": tables}));
        scene.project.edit_task(json!({"identity": "again"})).catch_up().await?;
        assert_eq!(scene.copy.lines("SELECT * FROM again")?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_rows() -> Result<()> {
    let clean =
        "id,full_name,born,weight,tame\n1,\"Zoë, jr\",2026-03-14,1234.5,true\n2,,2025-12-31,0.25,false\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; 10] = [
        clean.into(),
        utf16,
        format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.split_once('\n').unwrap().1.into(),
        format!("Pets,,,,\n,,,,\n{}\n,,,,\n  \n", clean.replace("true\n", "true\n\n")).into(),
        "sep=;\nID;Full Name;BORN;Weight;Tame;\n1;Zoë, jr;14.03.2026;1.234,50;YES;\n2;;31.12.2025;0,25;no;\n".into(),
        "tame\tweight\tid\tborn\tfull_name\tremark\nT\t 1,234.50 \t 1\tMar 14, 2026\tZoë, jr\tx\nF\t.25\t2\t12/31/2025\t\t\n".into(),
        "id, full_name, born, weight, tame\n1, \"Zoë, jr\", 2026-03-14, 1234.5, 1\n2, , 2025-12-31, 0.25, 0\n".into(),
        gzip(clean)?,
    ];
    for (index, content) in saved.iter().enumerate() {
        let name = if index + 1 == saved.len() { "pets.csv.gz" } else { "pets.csv" };
        let scene = loading(
            name,
            "id:int64 full_name:string born:date weight:float64 tame:bool",
            json!({"csv": {}}),
            content,
        )?;
        assert_eq!(
            scene.run().await?,
            ["1|Zoë, jr|2026-03-14|1234.5|1", "2|∅|2025-12-31|0.25|0"],
            "file {index}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_or_ambiguous_record_gives_its_place_and_the_remedy() -> Result<()> {
    let unclosed = format!("1,\"dog,2026-01-01\n{}", "2,cat,2026-01-01\n".repeat(100_000));
    let cases: [(&[u8], &[&str]); 10] = [
        (b"1,,\nid,name,born\n2,cat,\n", &["line 2", "look like data"]),
        (b"id;name;born\n1.000;dog;\n", &["line 2, column id", "values.decimalSeparator"]),
        (b"1,dog,03/04/2026\n", &["pets.csv, line 1, column born", "values.dateOrder"]),
        (b"\"1,234\",dog,\n", &["line 1, column id", "values.decimalSeparator"]),
        (b"1,dog,\n2,Zo\xEB,\n", &["line 2", "format.csv.encoding"]),
        (b"1,dog,\n2,\"cat,\n", &["line 2, column 2", "quote is not closed"]),
        (b"1,\"5\" disk\",\n", &["line 1, column name", "follows the closing quote"]),
        (b"id,name,birth\n", &["line 1, column born", "header row does not name"]),
        (b"1,dog,\n,cat,\n", &["line 2, column id", "NULL"]),
        (unclosed.as_bytes(), &["line 1", "larger than 1Mi", "maxRecordSize"]),
    ];
    for (content, words) in cases {
        let mut scene = loading("pets.csv", "id:int64 name:string born:date", json!({"csv": {}}), content)?;
        scene.set(json!({"maxRecordSize": "1Mi"})).fault("bad-record", words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn empty_fields_that_could_be_a_row_need_the_users_word() -> Result<()> {
    for (choice, expected) in [("Keep", &["∅|∅", "a|b"][..]), ("Skip", &["a|b"])] {
        let mut scene = loading("pets.csv", "id:string name:string", json!({"csv": {}}), "a,b\n\n,\n")?;
        scene.project.source["file"]["tables"][0]["key"] = json!([]);
        scene.fault("bad-record", &["line 3", "emptyRows"]).await?;
        assert_eq!(scene.set(json!({"format": {"csv": {"emptyRows": choice}}})).run().await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn json_lines_keep_every_digit_and_tell_absent_from_null() -> Result<()> {
    let load = "{\"id\":1,\"price\":12345678901234567890.10,\"tags\":{\"a\": [1e400]}}\n\n{\"tags\":\"\\u00e9\",\"ID2\":0,\"id\":\"2\"}";
    let mut scene =
        loading("pets.jsonl", "id:int64 price:decimal tags:json", json!({"jsonLines": {}}), load)?;
    scene.set(json!({"changes": {"files": "changes/*", "headerColumns": {"operation": "op"}}}));
    scene.drop.write("changes/1.jsonl", "{\"op\":\"u\",\"id\":1,\"tags\":null}\n")?;
    scene.fault("bad-record", &["column price", "absentFields"]).await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|12345678901234567890.10|{\"a\": [1e400]}", "2|∅|\"\\u00e9\""]);
    let rows = scene.set(json!({"format": {"jsonLines": {"absentFields": "Unchanged"}}})).run().await?;
    assert_eq!(rows[0], "1|12345678901234567890.10|∅");
    Ok(())
}

#[tokio::test]
async fn parquet_and_zstd_from_another_writer_are_read() -> Result<()> {
    let list = "id:int16 big:uint64 small:decimal wide:decimal f:float32 d:date t:time ns:timestamp tz:timestamptz u:uuid b:bytes s:string";
    let select = "SELECT 1::SMALLINT id, 18446744073709551615::UBIGINT big, -0.05::DECIMAL(4,2) small,
        '-9999999999999999999999999999.0000000001'::DECIMAL(38,10) wide, 0.5::FLOAT f, DATE '0001-01-01' d, TIME '23:59:59.5' t,
        '1969-12-31 23:59:59.1234567'::TIMESTAMP_NS ns, TIMESTAMPTZ '2026-01-01 00:00:00+02' tz,
        'ffffffff-0123-4567-89ab-cdef00000001'::UUID u, '\\x00\\xFF'::BLOB b, NULL::TEXT s, [1, 2] nested";
    let expected = "1|18446744073709551615|-0.05|-9999999999999999999999999999.0000000001|0.5|0001-01-01|23:59:59.5|\
        1969-12-31 23:59:59.1234567|2025-12-31 22:00:00Z|ffffffff-0123-4567-89ab-cdef00000001|00ff|∅";
    for codec in ["snappy", "zstd", "gzip"] {
        let scene = loading("pets.parquet", list, json!({"parquet": {}}), "not Parquet")?;
        scene.fault("bad-file", &["pets.parquet"]).await?;
        duckdb(scene.drop.path(), &format!("COPY ({select}) TO 'pets.parquet' (COMPRESSION {codec})"))?;
        assert_eq!(scene.run().await?, [expected]);
    }
    for (name, format) in [("pets.parquet", "parquet"), ("pets.csv.zst", "csv")] {
        let scene = loading(name, "id:int64 name:string", json!({format: {}}), "")?;
        let options = if format == "csv" { "" } else { "(ROW_GROUP_SIZE 2048)" };
        duckdb(
            scene.drop.path(),
            &format!(
                "COPY (SELECT range id, nullif(range % 3, 0)::TEXT \"name\" FROM range(10000)) TO '{name}' {options}"
            ),
        )?;
        scene.run().await?;
        assert_eq!(
            scene.copy.lines("SELECT count(*) FROM pets WHERE name IS CAST(nullif(id % 3, 0) AS TEXT)")?,
            ["10000"]
        );
    }
    Ok(())
}

/// The rows that a public case expects, as objects. W3C's cases leave out empty cells.
fn expected_rows(path: &std::path::Path) -> Result<Vec<Value>> {
    let mut expected: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    Ok(match expected.pointer_mut("/tables/0/row") {
        Some(rows) => {
            rows.as_array().context("no rows")?.iter().map(|row| row["describes"][0].clone()).collect()
        }
        None => expected.as_array().context("no rows")?.clone(),
    })
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_of_public_csv_cases_is_read_as_published() -> Result<()> {
    let samples = std::path::PathBuf::from(std::env::var("TAILRACE_CORPUS")?).join("samples/csv");
    let mut cases = 0;
    for (inputs, answers) in [("csv-spectrum/csvs", "csv-spectrum/json"), ("w3c-csvw", "w3c-csvw")] {
        let answers = samples.join(answers).read_dir()?.map(|entry| entry.unwrap().path());
        for answer in answers.filter(|path| path.extension().is_some_and(|ending| ending == "json")) {
            let own = samples.join(inputs).join(answer.with_extension("csv").file_name().unwrap());
            let content = std::fs::read_to_string(if own.exists() {
                own
            } else {
                samples.join(inputs).join("countries.csv")
            })?;
            let names: Vec<_> = content.lines().next().unwrap().split(',').collect();
            let columns: Vec<_> = names.iter().map(|name| json!({"name": name, "type": "string"})).collect();
            let scene = Scene::new(
                json!({"tables": [{"name": "pets", "fullLoadFiles": "case.csv", "columns": columns}]}),
            )?;
            scene.drop.write("case.csv", &content)?;
            scene.run().await?;
            let cells = |row: &Value| {
                names.iter().map(|name| row[name].as_str().map(str::to_owned)).collect::<Vec<_>>()
            };
            let expected: Vec<_> = expected_rows(&answer)?.iter().map(cells).collect();
            assert_eq!(
                scene.copy.query("SELECT * FROM pets ORDER BY rowid")?,
                expected,
                "{}",
                answer.display()
            );
            cases += 1;
        }
    }
    assert_eq!(cases, 20);
    Ok(())
}

#[tokio::test]
async fn a_point_in_a_file_with_semicolons_needs_the_users_word() -> Result<()> {
    let mut scene =
        loading("pets.csv", "id:int64 weight:float64", json!({"csv": {}}), b"id;weight\n1;1.234\n")?;
    scene.fault("bad-record", &["column weight", "values.decimalSeparator"]).await?;
    assert_eq!(scene.set(json!({"values": {"decimalSeparator": "Comma"}})).run().await?, ["1|1234.0"]);
    Ok(())
}

#[tokio::test]
async fn a_header_that_contradicts_the_positions_is_refused() -> Result<()> {
    let list = "id:int64 name:string kind:string home:string";
    let scene = loading(
        "pets.csv",
        list,
        json!({"csv": {"headerRows": 1}}),
        b"no,sort,name,place\n1,dog,rex,yard\n",
    )?;
    scene.fault("bad-record", &["line 1, column name", "elsewhere"]).await?;
    let changes = json!({"files": "changes/*", "headerColumns": {"operation": 1}});
    let scene = Scene::new(json!({"tables": [table("pets", list, None)], "changes": changes}))?;
    scene.drop.write("changes/1.csv", "op,no,sort,name,place\nI,1,dog,rex,yard\n")?;
    scene.fault("bad-record", &["no field of this name"]).await.map(drop)
}
