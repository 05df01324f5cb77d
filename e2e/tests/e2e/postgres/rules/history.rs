//! Store Changes.

use super::*;

#[tokio::test]
async fn each_change_is_stored_once_and_in_order_across_crashes_and_held_ddl() -> Result<()> {
    let mut pair = Pair::loaded(ONE_TABLE).await?;
    pair.project.edit_task(json!({"storeChanges": {"enabled": true}, "ddl": {"addColumn": "Hold"}}));
    let step = "UPDATE t SET n = n + 1 WHERE id = 1";
    for point in ["batch-before-commit", "batch-after-commit"] {
        pair.source.execute_each(&[step; 20]).await?;
        pair.project.crash_at(point).await?;
    }
    pair.source.execute(&format!("{step}; ALTER TABLE t ADD more int DEFAULT 7; {step}")).await?;
    pair.expect("ddl-held", "more").await?;
    pair.project.edit_task(json!({"ddl": null}));
    let summary = "SELECT array_agg(n ORDER BY header__change_seq) = ARRAY(SELECT generate_series(2, 44)), count(more) FROM t__ct";
    assert_eq!(pair.after(&[step], summary).await?, "t|2");
    Ok(())
}

#[tokio::test]
async fn an_audit_table_may_stand_in_for_applying() -> Result<()> {
    let mut pair = Pair::new(&format!("{ONE_TABLE} ALTER TABLE t REPLICA IDENTITY FULL")).await?;
    pair.project.edit_task(json!({"storeChanges": {"enabled": true, "only": true, "mode": "AuditTable"}}));
    pair.project.catch_up().await?;
    let audit = "SELECT schema_name, table_name, operation, change_record, bu_change_record FROM tailrace.attrep_audit_table ORDER BY change_seq";
    let found = pair.after(&["UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2"], audit).await?;
    assert_eq!(
        found,
        [
            r#"public|t|UPDATE|{"id":"1","n":"5"}|{"id":"1","n":"1"}"#,
            r#"public|t|DELETE|{"id":"2","n":"2"}|NULL"#
        ]
        .join("\n")
    );
    assert_eq!(pair.target.text("SELECT * FROM t ORDER BY 1").await?, "1|1\n2|2");

    pair.project.edit_task(json!({"storeChanges": null}));
    pair.expect("reload-needed", "in place of being applied").await?;
    pair.ask_reload("apply", "*");
    pair.project.catch_up().await?;
    assert_eq!(pair.after(&["UPDATE t SET n = 6"], "SELECT * FROM t").await?, "1|6");
    Ok(())
}

#[tokio::test]
async fn a_change_table_takes_no_other_tables_name() -> Result<()> {
    let mut pair = Pair::new(&format!("{ONE_TABLE} CREATE TABLE t__ct (id int PRIMARY KEY)")).await?;
    pair.project.edit_task(json!({"storeChanges": {"enabled": true}}));
    pair.expect("name-clash", "storeChanges.suffix").await?;
    pair.source.execute(&format!("ALTER TABLE t__ct RENAME TO {}", "x".repeat(62))).await?;
    pair.expect("unusable-name", "__ct").await.map(drop)
}
