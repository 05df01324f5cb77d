//! Backups that real servers wrote, replicated into PostgreSQL and SQLite.

use tailrace_e2e::{
    postgres::{self, LATEST, Postgres},
    project::SECRET,
};

use super::*;

enum Replica {
    Postgres(Box<Postgres>, postgres::Database),
    Sqlite(SqliteFile),
}

impl Replica {
    async fn both() -> Result<[Self; 2]> {
        let server = Postgres::start(LATEST)?;
        let database = server.create_database("copy").await?;
        Ok([Self::Postgres(Box::new(server), database), Self::Sqlite(SqliteFile::new()?)])
    }

    fn project(&self) -> Result<Project> {
        project(match self {
            Self::Postgres(_, database) => database.endpoint(SECRET),
            Self::Sqlite(file) => file.endpoint(),
        })
    }

    async fn lines(&self, sql: &str) -> Result<Vec<String>> {
        match self {
            Self::Postgres(_server, database) => {
                Ok(database.text(sql).await?.lines().map(Into::into).collect())
            }
            Self::Sqlite(file) => file.lines(&sql.replace("dbo.", "")),
        }
    }
}

fn deliver(project: &Project, path: &str) -> Result<()> {
    let name = Path::new(path).file_name().context("no file name")?;
    Ok(fs::copy(corpus(path)?, project.path().join("backups").join(name)).map(drop)?)
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_restore_time_clean_replicates_when_killed_between_files() -> Result<()> {
    for (folder, first, last) in [
        ("RestoreTimeClean", "2017-06-01 12:59:12", "2017-06-01 13:28:43"),
        ("restoretimeclean2016", "2019-05-02 21:00:55", "2019-05-02 21:30:26"),
    ] {
        let path = |name: &str| format!("unlicensed-appveyor-lab/{folder}/{name}");
        let changes = json_lines(&fs::read_to_string(corpus(&path("expected.jsonl"))?)?)?;
        let line = |change: &Value| {
            let time = change["values"]["dt"].as_str().unwrap().trim_end_matches('0').trim_end_matches('.');
            format!("{}|{time}", change["values"]["step"])
        };
        // In 2016's, the table was truncated after one earlier row.
        let expected: Vec<_> = changes[changes.len() - 60..].iter().map(line).collect();
        for replica in Replica::both().await? {
            let project = replica.project()?;
            deliver(&project, &path("RestoreTimeClean.bak"))?;
            deliver(&project, &path("RestoreTimeClean2.bak"))?;
            project.crash_at("load-before-finish").await?;
            project.catch_up().await?;
            for (index, name) in ["_1", "_2", "_3", "2_1", "2_2", "2_3"].into_iter().enumerate() {
                deliver(&project, &path(&format!("RestoreTimeClean{name}.trn")))?;
                project.crash_at(["batch-before-commit", "batch-after-commit"][index % 2]).await?;
            }
            project.catch_up().await?;
            let rows = replica.lines("SELECT step, dt FROM dbo.steps ORDER BY dt").await?;
            assert_eq!(rows, expected);
            assert!(rows[0].contains(first) && rows[59].contains(last), "{rows:?}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_sqlshack_demo_replicates_its_deletes_and_its_truncate() -> Result<()> {
    for replica in Replica::both().await? {
        let project = replica.project()?;
        deliver(&project, "unlicensed-sqlshack-demo/SQLShackDemo.bak")?;
        project.catch_up().await?;
        deliver(&project, "unlicensed-sqlshack-demo/SQLShackDemo_log.trn")?;
        project.crash_at("batch-before-commit").await?;
        project.catch_up().await?;
        let kept: Vec<_> = (5..=10).map(|id| format!("{id}|Delete Data {}", 11 - id)).collect();
        assert_eq!(replica.lines(r#"SELECT * FROM dbo."DeletemyData" ORDER BY id"#).await?, kept);
        assert_eq!(replica.lines(r#"SELECT count(*) FROM dbo."TruncatemyData""#).await?, ["0"]);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_northwind_loads_with_its_pictures() -> Result<()> {
    let counts = [
        ("Categories", 8),
        ("Customers", 91),
        ("Employees", 9),
        ("EmployeeTerritories", 49),
        ("Order Details", 2155),
        ("Orders", 830),
        ("Products", 77),
        ("Region", 4),
        ("Shippers", 3),
        ("Suppliers", 29),
        ("Territories", 53),
    ];
    let answers = [
        (
            r#"CAST(round(sum(100 * "UnitPrice" * "Quantity")) AS int), sum("Quantity") FROM dbo."Order Details""#,
            "135445859|51317",
        ),
        (
            r#"CAST(round(sum(100 * "Freight")) AS int), min("OrderDate") FROM dbo."Orders""#,
            "6494269|1996-07-04 00:00:00",
        ),
        (
            r#""CompanyName", "City" FROM dbo."Customers" WHERE "CustomerID" = 'BERGS'"#,
            "Berglunds snabbköp|Luleå",
        ),
        (r#""Description", length("Picture") FROM dbo."Categories" WHERE "CategoryID" = 4"#, "Cheeses|10746"),
        (
            r#"substr("Notes", 137), length("Photo") FROM dbo."Employees" WHERE "EmployeeID" = 1"#,
            "a member of Toastmasters International.|21626",
        ),
        (
            r#""UnitPrice", "Discount" FROM dbo."Order Details" WHERE "OrderID" = 10273 AND "ProductID" = 33"#,
            "2.0000|0",
        ),
    ];
    let mut pictures = Vec::new();
    for replica in Replica::both().await? {
        let project = replica.project()?;
        deliver(&project, "openriaservices/Northwind.bak")?;
        project.crash_at("load-finished=5*off->return").await?;
        project.catch_up().await?;
        for (table, count) in counts {
            assert_eq!(
                replica.lines(&format!(r#"SELECT count(*) FROM dbo."{table}""#)).await?,
                [count.to_string()],
                "{table}"
            );
        }
        for (query, answer) in answers {
            assert_eq!(replica.lines(&format!("SELECT {query}")).await?[0].trim_end_matches(".0"), answer);
        }
        pictures.push(
            replica
                .lines(r#"SELECT "Photo" FROM dbo."Employees" ORDER BY "EmployeeID""#)
                .await?
                .concat()
                .replace("\\x", ""),
        );
    }
    // Each is a bitmap in an OLE wrapper.
    assert!(pictures[0] == pictures[1] && pictures[0][156..].starts_with("424d2054"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_one_folder_may_hold_stripes_and_several_databases() -> Result<()> {
    let run = async |database: &str, query: &str| {
        let replica = SqliteFile::new()?;
        let mut project = project(replica.endpoint())?;
        project.source["sqlServerBackups"] = json!({"location": {"path": corpus("")?}, "database": database});
        project.catch_up().await?;
        replica.lines(query)
    };
    assert_eq!(
        run("restoretimestripe", "SELECT count(*), count(DISTINCT dt), max(step) FROM steps").await?,
        ["60|60|59"]
    );
    let first = "SELECT LoginID, BirthDate, rowguid FROM Employee WHERE EmployeeID = 1";
    assert_eq!(
        run("AdventureWorks", first).await?,
        [r"adventure-works\guy1|1972-05-15 00:00:00|aae1d04a-c237-4974-b4d5-935247737718"]
    );

    let scene = Scene::new()?;
    deliver(&scene.project, "unlicensed-appveyor-lab/RestoreTimeStripe/Stripe2/RestoreTimeStripe1.bak")?;
    scene.fault("unfinished-backup", &["only 1 of the 2 stripes of RestoreTimeStripe1.bak"]).await.map(drop)
}
