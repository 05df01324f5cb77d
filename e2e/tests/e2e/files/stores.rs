//! What is particular to object stores. The conformance suite covers their everyday use.

use super::*;

#[tokio::test]
async fn a_file_of_several_parts_is_written_and_read() -> Result<()> {
    for store in [ObjectStore::minio().await?, ObjectStore::azurite().await?] {
        let name = |id: usize| format!("{id:010}").repeat(1000);
        let mut scene = Scene::pets(&(0..2000).map(|id| format!("{id},{}\n", name(id))).collect::<String>())?;
        Project::new(scene.project.source.clone(), json!({"file": {"location": store.location}}))?
            .catch_up()
            .await?;
        scene.set(json!({"tables": [table("pets", "id:int64 name:string", Some("pets/load/*.csv"))]}));
        scene.project.source["file"]["location"] = store.location.clone();
        assert!(scene.run().await? == (0..2000).map(|id| format!("{id}|{}", name(id))).collect::<Vec<_>>());
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_no_credential() -> Result<()> {
    let (store, mut scene) = (ObjectStore::minio().await?, Scene::pets("")?);
    scene.project.source["file"]["location"] = store.location.clone();
    scene
        .set(json!({"location": {"s3": {"bucket": "absent"}}}))
        .fault("store-refused", &["s3://absent", "NoSuchBucket"])
        .await?;
    scene.project.secret["AWS_SECRET_ACCESS_KEY"] = "not-the-key".into();
    let message = scene
        .set(json!({"location": store.location}))
        .fault("store-refused", &["SignatureDoesNotMatch"])
        .await?;
    assert!(!message.contains("not-the-key"));

    let closed = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    scene.set(json!({"location": {"s3": {"endpoint": format!("http://{closed}")}}}));
    let checked = scene.project.command(&["check"]).await?.expect_code(1)?;
    assert!(format!("{}{}", checked.stdout, checked.stderr).contains("store-unreachable"), "{checked:?}");
    Ok(())
}

#[tokio::test]
async fn a_malformed_google_key_is_refused_without_being_shown() -> Result<()> {
    let mut scene = Scene::pets("")?;
    scene.project.secret["google"] = "{\"private_key\": 4711}".into();
    let gcs = json!({"bucket": "lake", "credentialsSecretRef": {"name": tailrace_e2e::project::SECRET, "key": "google"}});
    let message = scene
        .set(json!({"location": {"path": null, "gcs": gcs}}))
        .fault("bad-location", &["service account"])
        .await?;
    assert!(!message.contains("4711"));
    Ok(())
}
