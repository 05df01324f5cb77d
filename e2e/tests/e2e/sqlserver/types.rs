//! Every type of SQL Server's, at its edges, and what other clients make of the same bytes.

use tailrace_e2e::sqlserver::outsiders;

use super::*;

/// A type, a value in T-SQL, and the value as the target must hold it.
const VALUES: &[(&str, &str, &str)] = &[
    ("bit", "1", "true"),
    ("bit", "0", "false"),
    ("tinyint", "255", "255"),
    ("smallint", "-32768", "-32768"),
    ("bigint", "'-9223372036854775808'", "-9223372036854775808"),
    ("real", "'0.1'", "0.1"),
    ("float", "'-216237.0000003597'", "-216237.0000003597"),
    ("money", "900719925474.0993", "900719925474.0993"),
    ("money", "'-922337203685477.5808'", "-922337203685477.5808"),
    ("smallmoney", "214748.3647", "214748.3647"),
    ("decimal(38,0)", "'99999999999999999999999999999999999999'", "99999999999999999999999999999999999999"),
    (
        "numeric(38,38)",
        "'-0.00000000000000000000000000000000000001'",
        "-0.00000000000000000000000000000000000001",
    ),
    ("date", "'0001-01-01'", "0001-01-01"),
    ("time(7)", "'23:59:59.9999999'", "23:59:59.9999999"),
    ("time(0)", "'01:02:03'", "01:02:03"),
    ("datetime", "'1753-01-01 23:59:59.997'", "1753-01-01 23:59:59.997"),
    ("smalldatetime", "'2079-06-06 23:59:00'", "2079-06-06 23:59:00"),
    ("datetime2(7)", "'9999-12-31 23:59:59.9999999'", "9999-12-31 23:59:59.9999999"),
    ("datetimeoffset(7)", "'2020-01-02 03:04:05.1234567 +02:00'", "2020-01-02 03:04:05.1234567 +02:00"),
    ("datetimeoffset(0)", "'2020-01-01 23:30:00 -03:30'", "2020-01-01 23:30:00 -03:30"),
    ("uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'", "00112233-4455-6677-8899-aabbccddeeff"),
    ("char(5)", "'é€'", "é€   "),
    ("varchar(max)", "'naïve '", "naïve "),
    ("nchar(3)", "N'🦀'", "🦀 "),
    ("nvarchar(3000)", "N'漢字'", "漢字"),
    ("text", "'Œuvre'", "Œuvre"),
    ("ntext", "N'żółć'", "żółć"),
    ("xml", r#"N'<a b="1">ü</a>'"#, r#"<a b="1">ü</a>"#),
    ("binary(3)", "0x01", "010000"),
    ("varbinary(max)", "0x00ff00", "00ff00"),
    ("image", "0xcafe", "cafe"),
    ("hierarchyid", "CAST(0x5ac0 AS hierarchyid)", "5ac0"),
    (
        "geometry",
        "CAST(0xe6100000010c000000000000f03f0000000000000040 AS geometry)",
        "e6100000010c000000000000f03f0000000000000040",
    ),
    ("sql_variant", "CAST(900719925474.0993 AS money)", "900719925474.0993"),
    ("sql_variant", "CAST('é€' AS varchar(9))", "é€"),
    ("sql_variant", "CAST('2020-01-02 03:04:05.678' AS datetime2(3))", "2020-01-02 03:04:05.678"),
    ("sql_variant", "42", "42"),
];
/// Change tables can damage these.
const OTHER_CODE_PAGES: &[(&str, &str, &str)] = &[
    ("varchar(9) COLLATE Cyrillic_General_CI_AS", "N'Жук'", "Жук"),
    ("varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8", "N'🦀é'", "🦀é"),
];

fn each(values: &[(&str, &str, &str)], spell: impl Fn(usize, &(&str, &str, &str)) -> String) -> String {
    values.iter().enumerate().map(|(index, value)| spell(index, value)).collect::<Vec<_>>().join(", ")
}

fn insert(values: &[(&str, &str, &str)], id: usize) -> String {
    format!(
        "INSERT INTO t (id, {}) VALUES ({id}, {})",
        each(values, |index, _| format!("c{index}")),
        each(values, |_, value| value.1.into())
    )
}

fn schema(values: &[(&str, &str, &str)]) -> String {
    let columns = each(values, |index, value| format!("c{index} {}", value.0));
    format!(
        "CREATE TABLE t (id int PRIMARY KEY, {columns}, version rowversion, twice AS id * 2, kept AS id + 1 PERSISTED); {}",
        insert(values, 1)
    )
}

/// One row by the load, one by an insert and one by an update.
async fn change(source: &SqlServer, project: &Project, values: &[(&str, &str, &str)]) -> Result<()> {
    project.catch_up().await?;
    let update = each(values, |index, value| format!("c{index} = {}", value.1));
    source
        .execute(&format!(
            "{}; INSERT INTO t (id) VALUES (3), (4); UPDATE t SET {update} WHERE id = 3",
            insert(values, 2)
        ))
        .await?;
    project.catch_up().await.map(drop)
}

/// Replicates into SQLite, which keeps all seven digits of a time, and returns its rows as text.
fn replica(project: &Project, sql: &str) -> Result<Vec<Vec<String>>> {
    use rusqlite::types::Value as Cell;
    let database = rusqlite::Connection::open(project.path().join("replica.db"))?;
    let shown = |cell| match cell {
        Cell::Null => "NULL".into(),
        Cell::Integer(int) => int.to_string(),
        Cell::Real(float) => {
            if f64::from(float as f32) == float {
                (float as f32).to_string()
            } else {
                float.to_string()
            }
        }
        Cell::Text(text) => text,
        Cell::Blob(bytes) => hex::encode(bytes),
    };
    let mut select = database.prepare(sql)?;
    let rows = select.query_map([], |row| {
        (0..row.as_ref().column_count()).map(|column| row.get(column).map(shown)).collect()
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn into_sqlite(source: &SqlServer, capture: &Value) -> Result<Project> {
    let mut endpoint = source.endpoint();
    merge(&mut endpoint["sqlServer"]["capture"], capture.clone());
    Project::new(endpoint, json!({"sqlite": {"location": {"path": "."}, "file": "replica.db"}}))
}

async fn source_of(values: &[(&str, &str, &str)], source: SqlServer) -> Result<SqlServer> {
    source.make_source().await?;
    source.execute(&schema(values)).await?;
    source.enable_cdc("t", "t").await.map(|()| source)
}

fn expect_values(project: &Project, values: &[(&str, &str, &str)]) -> Result<()> {
    let rows = replica(
        project,
        &format!("SELECT {} FROM t ORDER BY id", each(values, |index, _| format!("c{index}"))),
    )?;
    let expected: Vec<_> =
        values.iter().map(|value| value.2.replace("true", "1").replace("false", "0")).collect();
    assert_eq!(rows, [expected.clone(), expected.clone(), expected, vec!["NULL".into(); values.len()]]);
    assert_eq!(
        replica(project, "SELECT twice, kept FROM t ORDER BY id")?,
        [["2", "2"], ["4", "3"], ["6", "4"], ["8", "5"]]
    );
    Ok(())
}

#[tokio::test]
async fn every_type_arrives_exactly_by_the_load_and_by_both_methods() -> Result<()> {
    for (capture, values) in
        both_methods().into_iter().zip([VALUES.to_vec(), [VALUES, OTHER_CODE_PAGES].concat()])
    {
        let source = source_of(&values, SqlServer::start().await?).await?;
        let project = into_sqlite(&source, &capture)?;
        change(&source, &project, &values).await?;
        expect_values(&project, &values)?;
        let versions = "SELECT version FROM t ORDER BY id";
        assert_eq!(replica(&project, versions)?.concat().join("\n"), source.text(versions).await?);
    }
    Ok(())
}

#[tokio::test]
async fn every_type_keeps_its_declaration_and_value_in_another_sql_server() -> Result<()> {
    let values = [VALUES, OTHER_CODE_PAGES].concat();
    let (source, middle) = (source_of(&values, SqlServer::start().await?).await?, SqlServer::start().await?);
    let mut project = into_sqlite(&source, &log(json!({})))?;
    project.target = middle.endpoint();
    change(&source, &project, &values).await?;
    let types = "SELECT name, system_type_id, max_length, precision, scale, collation_name FROM sys.columns
        WHERE object_id = OBJECT_ID('dbo.t') AND name NOT IN ('version', 'c33', 'c34', 'c35', 'c36') ORDER BY column_id";
    assert_eq!(middle.text(types).await?, source.text(types).await?);
    middle.make_source().await?;
    let mut onward = into_sqlite(&middle, &json!({}))?;
    onward.edit_task(json!({"changes": {"enabled": false}})).catch_up().await?;
    expect_values(&onward, &values)
}

/// The same value as another client prints it.
fn is_same(ours: &str, theirs: &str, digits: usize) -> bool {
    let plain = |text: &str| {
        let text = text
            .to_lowercase()
            .replace(" +", "+")
            .replace(" -", "-")
            .replace("true", "1")
            .replace("false", "0");
        let Some((whole, rest)) = text.split_once('.').filter(|(whole, _)| whole.contains(':')) else {
            return text;
        };
        let (fraction, zone) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
        format!("{whole}.{}", &fraction[..fraction.len().min(digits)])
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
            + zone
    };
    plain(ours) == plain(theirs) || (theirs.contains('E') && ours.parse::<f64>().ok() == theirs.parse().ok())
}

#[tokio::test]
async fn pymssql_and_jdbc_read_from_the_simulator_what_we_do() -> Result<()> {
    let values = [VALUES, OTHER_CODE_PAGES].concat();
    let source = source_of(&values, SqlServer::simulated()?).await?;
    let mut project = into_sqlite(&source, &json!({}))?;
    project.edit_task(json!({"changes": {"enabled": false}})).catch_up().await?;
    let sql = format!("SELECT {} FROM t", each(&values, |index, _| format!("c{index}")));
    let ours = replica(&project, &sql)?.remove(0);
    // Python has six digits of a second and no float of four bytes, and pymssql does not decode variants.
    for (client, answer, digits) in
        [("pymssql", outsiders::pymssql(&source, &[&sql])?, 6), ("JDBC", outsiders::jdbc(&source, &sql)?, 7)]
    {
        let theirs: Vec<_> = answer.split('|').collect();
        assert_eq!(theirs.len(), ours.len(), "{answer}");
        let differs = |index: &usize| match values[*index].0 {
            "sql_variant" if client == "pymssql" => false,
            "real" => ours[*index].parse::<f32>().ok() != theirs[*index].parse().ok(),
            _ => !is_same(&ours[*index], theirs[*index], digits),
        };
        let differences: Vec<_> = (0..ours.len())
            .filter(differs)
            .map(|index| (values[index].0, &ours[index], theirs[index]))
            .collect();
        assert_eq!(differences, [], "{client}");
    }
    Ok(())
}

#[test]
fn microsofts_parser_tells_good_statements_from_bad() {
    assert!(outsiders::parse("SELECT TOP (1) a FROM t WITH (HOLDLOCK)").is_ok());
    assert!(
        outsiders::parse("SELECT a FROM t LIMIT 1").is_err_and(|error| error.to_string().contains("syntax"))
    );
}

#[tokio::test]
async fn names_with_quotes_and_brackets_stay_names() -> Result<()> {
    let (source, target) = (SqlServer::start().await?, SqlServer::start().await?);
    source.make_source().await?;
    source.execute("CREATE SCHEMA [s]]'.x]").await?;
    let table = "[s]]'.x].[t]]; u --é]";
    source.execute(&format!("CREATE TABLE {table} ([k]]'] nvarchar(9) PRIMARY KEY, [@P1 v] int); INSERT INTO {table} VALUES (N''';--', 1)")).await?;
    let mut project = into_sqlite(&source, &json!({"enableCdc": true}))?;
    project.target = target.endpoint();
    project.catch_up().await?;
    source.execute(&format!("UPDATE {table} SET [@P1 v] = 2; INSERT INTO {table} VALUES (N']', 3)")).await?;
    project.catch_up().await?;
    assert_eq!(
        target.text(&format!("SELECT [k]]'], [@P1 v] FROM {table} ORDER BY [@P1 v]")).await?,
        "';--|2\n]|3"
    );
    Ok(())
}
