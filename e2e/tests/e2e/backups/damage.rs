//! Damaged files give their name and offset, and never a wrong value, a panic or a hang.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tailrace_e2e::backups::exercise;

use super::*;

#[tokio::test]
async fn a_damaged_block_or_page_is_named_and_nothing_after_it_is_applied() -> Result<()> {
    let mut scene = Scene::new()?;
    let spoil = |file: &[u8], name: &str| {
        let (mut file, name) = (file.to_vec(), tailrace_e2e::backups::utf16(name));
        let at = file.windows(name.len()).position(|window| window == name).unwrap();
        file[at] ^= 1;
        (file, at)
    };
    scene.add(&pet(1, "dog"));
    let full = scene.database.full_backup();
    let (spoilt, at) = spoil(&full, "dog");
    let path = scene.put(&spoilt)?;
    scene
        .fault("damaged-file", &[&format!("9998.bak is damaged at byte {}", at - 96 - 15), "page (1:"])
        .await?;
    fs::write(path, full)?;

    ["cat", "owl", "eel"].into_iter().zip(2..).for_each(|(name, id)| _ = scene.add(&pet(id, name)));
    let log = scene.database.log_backup();
    let path = scene.put(&spoil(&log, "owl").0)?;
    assert_eq!(
        scene.fault("damaged-file", &["9997.bak is damaged at byte", "checksum"]).await?,
        ["1|dog", "2|cat"]
    );
    fs::write(path, log)?;
    assert_eq!(scene.run().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_database_with_tde_is_refused_with_the_remedy() -> Result<()> {
    let mut scene = Scene::new()?;
    let mut full = scene.database.full_backup();
    let first = full.windows(4).position(|window| window == b"MQDA").unwrap() + 24;
    // Only a page's header stays in the clear.
    for page in full[first..].chunks_exact_mut(8192).filter(|page| page[..2] == [1, 1]) {
        page[5] |= 0x08;
        page[96..].fill(0xA7);
    }
    scene.put(&full)?;
    scene.fault("unsupported-file", &["9998.bak", "TDE"]).await.map(drop)
}

fn mutate(random: &mut StdRng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    let used: Vec<_> =
        (0..bytes.len()).step_by(1 + bytes.len() / 20_000).filter(|at| bytes[*at] != 0).collect();
    let at = (used[random.random_range(0..used.len())] + random.random_range(0..4)).min(bytes.len() - 1);
    match random.random_range(0..5) {
        0 => bytes.truncate(at),
        1 => bytes[at] = 0xFF,
        2 => bytes[at..].iter_mut().take(512).for_each(|byte| *byte = 0),
        _ => bytes[at] ^= 1 << random.random_range(0..8),
    }
    bytes
}

/// Checksums cover all that is decoded, so damage is either refused or harmless.
fn check_damage_is_noticed(sample: &[u8], cases: u64) -> Result<()> {
    let whole = exercise::backup(sample)?;
    for seed in 0..cases {
        match exercise::backup(&mutate(&mut StdRng::seed_from_u64(seed), sample)) {
            Ok(decoded) => assert!(decoded == whole, "seed {seed}"),
            Err(error) => assert!(error.problem.message.contains("input"), "seed {seed}: {error}"),
        }
    }
    Ok(())
}

#[test]
fn any_damage_to_a_backup_is_refused_or_harmless() -> Result<()> {
    exercise::samples("backup").iter().try_for_each(|sample| check_damage_is_noticed(sample, 300))
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_any_damage_to_a_real_backup_is_refused_or_harmless() -> Result<()> {
    check_damage_is_noticed(&fs::read(corpus("unlicensed-sqlshack-demo/SQLShackDemo_log.trn")?)?, 300)?;
    check_damage_is_noticed(&fs::read(corpus("openriaservices/Northwind.bak")?)?, 6)
}

#[test]
fn no_layer_panics_on_any_bytes() {
    for (name, layer) in exercise::LAYERS {
        for (sample, seed) in
            exercise::samples(name).iter().flat_map(|sample| (0..100).map(move |seed| (sample, seed)))
        {
            let mut random = StdRng::seed_from_u64(seed);
            layer(&mutate(&mut random, sample));
            layer(&(0..seed * 3).map(|_| random.random()).collect::<Vec<_>>());
        }
    }
}
