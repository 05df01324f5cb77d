//! `tailrace import dms`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_e2e::{
    conformance::TargetFixture,
    postgres::{LATEST, Postgres},
    project::{Outcome, Process, Project, SECRET, binary},
    sqlite::SqliteFile,
};

pub fn samples() -> Result<Vec<PathBuf>> {
    let folder = Path::new(&std::env::var("TAILRACE_CORPUS")?).join("samples/dms");
    let mut files = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == "json"));
    files.sort();
    Ok(files)
}

pub async fn import(file: &Path, format: &str) -> Result<Outcome> {
    let mut command = tokio::process::Command::new(binary()?);
    command.args(["import", "dms", "--bucket", "drops", "-o", format]).arg(file);
    Process::spawn(command)?.wait().await
}

async fn import_document(document: Value) -> Result<Outcome> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("\u{FEFF}{document:#}").replace('\n', "\r\n"))?;
    import(file.path(), "json").await
}

fn dms_rule(kind: &str, action: &str, mut more: Value) -> Value {
    tailrace_e2e::project::merge(
        &mut more,
        json!({"rule-type": kind, "rule-id": "1", "rule-action": action, "object-locator": {"schema-name": "public", "table-name": "t_[a-b]"}}),
    );
    more
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_every_real_file_is_imported_with_each_setting_accounted_for() -> Result<()> {
    let expected = [
        (
            "/rules/0/addColumn",
            json!({"name": "CHECKSUM_VALIDATED", "type": "string", "length": 1, "expression": "'N'"}),
        ),
        (
            "/rules/1",
            json!({"match": {"tables": ["dbo.D_Comments"], "columns": ["Comments"]}, "convert": {"type": "string", "length": 4200}}),
        ),
        ("/tables", json!({"include": ["*.*"], "exclude": ["*.test?*"]})),
        ("/rules/1/convert", json!({"type": "decimal", "precision": 10, "scale": 7})),
        ("/tables/include", json!(["hr.employee"])),
        (
            "/rules/2",
            json!({"match": {"tables": ["DELIUS_APP_SCHEMA.BUSINESS_INTERACTION"]}, "key": ["CLIENT_DB", "BUSINESS_INTERACTION_ID"]}),
        ),
        ("/rules/1", json!({"match": {"tables": ["dbo.vw_CurfewSegment"]}, "key": ["CurfewSegmentID"]})),
        ("/tables/exclude", json!(["dbo.DATABASECHANGELOG*", "dbo.drop?*", "dbo.heartbeat_dms_table"])),
        ("/file/tables/0/columns/0", json!({"name": "Id", "type": "int64"})),
        ("/fullLoad/ifTableExists", json!("DropAndCreate")),
        ("/onError/escalation", json!({"after": 50, "action": "SuspendTable"})),
        ("/suspend", json!(true)),
    ];
    let files = samples()?;
    assert_eq!(files.len(), expected.len());
    for (file, (pointer, value)) in files.iter().zip(expected) {
        let result: Value = serde_json::from_str(&import(file, "json").await?.expect_code(0)?.stdout)?;
        assert_eq!(result["manifests"][0]["spec"].pointer(pointer), Some(&value), "{file:?}");
        let text = import(file, "text").await?.expect_code(0)?.stdout;
        let documents =
            text.split("\n---\n").skip(1).map(serde_yaml::from_str).collect::<Result<Vec<Value>, _>>()?;
        assert_eq!(json!(documents), result["manifests"]);

        let original: Value = serde_json::from_slice(&std::fs::read(file)?)?;
        for (block, fields) in original.as_object().into_iter().flatten() {
            for (name, _) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
                assert!(text.contains(&format!(" {block}.{name}: ")), "{block}.{name}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn imported_filters_select_the_rows_that_dms_would() -> Result<()> {
    let filter = |column: &str, conditions| json!({"filter-type": "source", "column-name": column, "filter-conditions": conditions});
    let filters = json!([
        filter(
            "id",
            json!([{"filter-operator": "between", "start-value": "2", "end-value": "10"}, {"filter-operator": "eq", "value": 20}])
        ),
        filter("zip code", json!([{"filter-operator": "noteq", "value": "007"}])),
        filter("at", json!([{"filter-operator": "lte", "value": "2027-01-04"}, {"filter-operator": "null"}])),
    ]);
    let rename = json!({"rule-target": "table", "old-value": "t_", "value": "new_"});
    let rules = json!([
        dms_rule("selection", "include", json!({"filters": filters})),
        dms_rule("transformation", "replace-prefix", rename)
    ]);
    let result: Value =
        serde_json::from_str(&import_document(json!({"rules": rules})).await?.expect_code(0)?.stdout)?;

    let (server, copy) = (Postgres::start(LATEST)?, SqliteFile::new()?);
    let source = server.create_database("source").await?;
    let schema = r#"CREATE TABLE t_a (id int PRIMARY KEY, "zip code" text, at timestamp); CREATE TABLE t_b (LIKE t_a INCLUDING ALL);
        INSERT INTO t_a VALUES (1, '7', NULL), (2, '7', '2027-01-04'), (3, '007', NULL), (4, '7', '2027-01-04 00:00:01'), (20, 'x', NULL)"#;
    source.execute(schema).await?;
    let mut project = Project::new(source.endpoint(SECRET), copy.endpoint())?;
    project.task = result["manifests"][0]["spec"].clone();
    project.catch_up().await?;
    assert_eq!(copy.lines("SELECT id FROM new_a ORDER BY 1")?, ["2", "20"]);
    Ok(())
}

#[tokio::test]
async fn an_unsupported_filter_or_transformation_fails_the_import() -> Result<()> {
    let like = json!({"filters": [{"filter-type": "source", "column-name": "a", "filter-conditions": [{"filter-operator": "like"}]}]});
    let column = json!({"value": "x", "expression": "source_lookup(1)", "data-type": {"type": "string"}});
    for (rule, words) in [
        (dms_rule("selection", "include", like), "\"like\" is not supported"),
        (dms_rule("transformation", "data-masking-hash-mask", json!({})), "data-masking-hash-mask"),
        (dms_rule("transformation", "add-column", column), "no such function"),
    ] {
        let outcome = import_document(json!({"rules": [rule, dms_rule("selection", "include", json!({}))]}))
            .await?
            .expect_code(1)?;
        assert!(outcome.stderr.contains(words), "{outcome:?}");
    }
    Ok(())
}
