//! Rules between other systems than PostgreSQL.

use super::*;

#[tokio::test]
async fn a_change_files_time_and_user_reach_expressions_and_history() -> Result<()> {
    let changes = json!({"files": "*.csv", "headerColumns": {"user": 1, "operation": 2, "timestamp": 3}});
    let mut scene =
        Scene::new(json!({"tables": [table("pets", "id:int64 name:string", None)], "changes": changes}))?;
    let columns = json!([
        {"name": "who", "type": "string", "expression": "$AR_H_USER || ' ' || $AR_H_TIMESTAMP"},
        {"name": "op", "type": "string", "expression": "operation_indicator(\"D\", \"U\", \"I\")"},
    ]);
    let settings = json!([{"match": "pets", "addColumns": columns, "filter": "$AR_H_USER <> 'robot'"}]);
    scene.project.edit_task(json!({"tables": {"settings": settings}, "storeChanges": {"enabled": true}}));
    let records = "ann,I,2027-01-04 10:00:00Z,1,dog\nrobot,I,2027-01-04 11:00:00Z,2,cat\nbo,D,2027-01-04 12:00:00Z,1,dog\n";
    std::fs::write(scene.drop.path().join("1.csv"), records)?;
    scene.project.catch_up().await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|dog|bo 2027-01-04 12:00:00|D"]);
    assert_eq!(scene.copy.lines("SELECT id, op FROM pets__ct ORDER BY header__change_seq")?, ["1|I", "1|D"]);
    Ok(())
}

#[tokio::test]
async fn tables_are_merged_and_filtered_into_sqlite() -> Result<()> {
    let tables = ["cats", "dogs"].map(|name| table(name, "id:int64 age:int32", Some(&format!("{name}.txt"))));
    let changes = json!({"files": "*.csv", "headerColumns": {"operation": 1, "table": 2}});
    let mut scene = Scene::new(json!({"tables": tables, "changes": changes}))?;
    let all = json!({"tables": ["*"]});
    scene.project.edit_task(json!({"rules": [{"match": all, "mergeInto": {"name": "pets"}}, {"match": all, "filter": "$age > 1"}, {"match": all, "addColumn": {"name": "kind", "type": "string", "expression": "$AR_M_SOURCE_TABLE_NAME"}}, {"match": all, "key": ["kind", "id"]}]}));
    std::fs::write(scene.drop.path().join("cats.txt"), "1,1\n2,2\n")?;
    std::fs::write(scene.drop.path().join("dogs.txt"), "3,3\n4,4\n")?;
    scene.project.catch_up().await?;
    std::fs::write(
        scene.drop.path().join("1.csv"),
        "U,cats,1,5\nU,dogs,3,0\nD,dogs,3,0\nD,cats,2,0\nU,cats,4,0\n",
    )?;
    scene.project.catch_up().await?;
    assert_eq!(scene.copy.lines(PETS)?, ["1|5|cats", "4|4|dogs"]);
    Ok(())
}
