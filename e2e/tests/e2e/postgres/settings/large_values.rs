//! `largeValues`.

use super::*;

const DOCUMENTS: &str = "CREATE TABLE t (id text PRIMARY KEY, doc text, bytes bytea, data jsonb, markup xml);
    INSERT INTO t VALUES ('a long key', 'ééééé', '\\x0102030405060708', '1', '<a/>');
    CREATE TABLE keyless (doc text); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES ('long enough')";

#[tokio::test]
async fn values_are_whole_by_default_also_without_a_key() -> Result<()> {
    let schema = "CREATE TABLE t (n int, doc text); ALTER TABLE t REPLICA IDENTITY FULL, ALTER doc SET STORAGE EXTERNAL;
        INSERT INTO t SELECT 1, repeat(i::text, 3000000) FROM generate_series(1, 3) i";
    Pair::loaded(schema)
        .await?
        .replicate(&["UPDATE t SET n = 2 WHERE doc LIKE '1%'", "DELETE FROM t WHERE doc LIKE '2%'"])
        .await
}

#[tokio::test]
async fn a_longer_value_is_a_data_error_in_a_load_and_in_a_change() -> Result<()> {
    let mut pair = Pair::with(
        DOCUMENTS,
        json!({"tables": {"settings": [{"match": "public.t", "largeValues": {"maxSize": "9"}}]}}),
    )
    .await?;
    pair.expect("value-too-large", "column doc of table public.t has a value of 10 bytes").await?;
    pair.replicate(&["UPDATE t SET doc = 'short'"]).await?;
    pair.source.execute("UPDATE t SET doc = 'far too long'").await?;
    pair.expect("value-too-large", "column doc").await?;
    pair.project.edit_task(json!({"onError": {"dataError": "Log"}}));
    assert_eq!(pair.report().await?["skippedRows"], 1);
    assert_eq!(pair.target.text("SELECT doc FROM t").await?, "short");
    Ok(())
}

#[tokio::test]
async fn plain_values_are_cut_if_the_user_says_so_but_never_json_or_xml() -> Result<()> {
    let pair = Pair::with(DOCUMENTS, json!({"largeValues": {"maxSize": "5", "ifLarger": "Cut"}})).await?;
    assert_eq!(pair.report().await?["cutValues"], 3);
    assert_eq!(pair.target.text(ROWS).await?, "a long key|éé|\\x0102030405|1|<a/>");
    assert_eq!(
        pair.rows_after(&["UPDATE keyless SET doc = 'other text'", "UPDATE t SET doc = 'abcdefg'"]).await?,
        "a long key|abcde|\\x0102030405|1|<a/>"
    );
    assert_eq!(pair.target.text("TABLE keyless").await?, "other");

    pair.source.execute("UPDATE t SET data = '[1, 2, 3]'").await?;
    pair.expect("value-too-large", "column data").await?;
    pair.source.execute("UPDATE t SET data = '1', markup = '<a>text</a>'").await?;
    let reload = pair.project.command(&["reload", "--table", "public.t"]).await?.expect_code(1)?;
    assert!(reload.stderr.contains("column markup"), "{}", reload.stderr);
    Ok(())
}
