//! A `-wal` that a start finds: after a crash, in a copied folder, or beside a file that was replaced.

use std::fs::{self, File};

use rand::prelude::*;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::load::{assert_sound, count_events as events, wait_for_checkpoint};
use crate::support::*;

const FILE: &str = "hooklite.db";
const WAL: &str = "hooklite.db-wal";

/// The bytes of a daemon's files around one checkpoint. The daemon is killed afterwards.
struct Moments {
    /// With 1 event.
    file_before: Vec<u8>,
    /// With 300 more.
    wal_halfway: Vec<u8>,
    /// With 601 in all.
    file_after: Vec<u8>,
    wal_after: Vec<u8>,
}

fn around_a_checkpoint() -> (Rig, Moments) {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    rig.stop();
    // An open file holds checkpoints back.
    let copying = File::open(rig.path(FILE)).unwrap();
    rig.start();
    let file_before = fs::read(rig.path(FILE)).unwrap();
    rig.publish_many("shop", 300);
    let wal_halfway = fs::read(rig.path(WAL)).unwrap();
    rig.publish_many("shop", 300);
    drop(copying);
    wait_until("the checkpoint", || rig.path(FILE).metadata().unwrap().len() > file_before.len() as u64);
    // This waits for the checkpoint to end.
    let file_after = fs::read(rig.path(FILE)).unwrap();
    rig.kill();
    let wal_after = fs::read(rig.path(WAL)).unwrap();
    (rig, Moments { file_before, wal_halfway, file_after, wal_after })
}

fn folder_with(file: &[u8], wal: &[u8]) -> Rig {
    let rig = Rig::stopped("");
    fs::write(rig.path(FILE), file).unwrap();
    fs::write(rig.path(WAL), wal).unwrap();
    rig
}

#[track_caller]
fn assert_starts_with(rig: &mut Rig, count: usize) {
    rig.start();
    assert_eq!(events(rig), count);
    rig.stop();
    assert_sound(&rig.path(FILE));
}

/// The file as a checkpoint that was cut short may leave it: each page is old or new.
fn half_written(moments: &Moments, rng: &mut StdRng) -> Vec<u8> {
    const BLOCK: usize = 4096;
    let mut file = moments.file_before.clone();
    file.resize(rng.random_range(file.len() / BLOCK..=moments.file_after.len() / BLOCK) * BLOCK, 0);
    for (old, new) in file.chunks_mut(BLOCK).zip(moments.file_after.chunks(BLOCK)) {
        if rng.random() {
            old.copy_from_slice(new);
        }
    }
    file
}

#[test]
fn a_wal_that_was_copied_before_its_file_is_left_out() {
    let (_, moments) = around_a_checkpoint();
    // A slow copy of the WAL can also have a stretch that later commits had overwritten.
    let mut torn = moments.wal_after.clone();
    torn[moments.wal_halfway.len() + 100] ^= 1;
    for wal in [&moments.wal_halfway, &torn] {
        let mut copy = folder_with(&moments.file_after, wal);
        assert_starts_with(&mut copy, 601);
        assert!(copy.log().contains("left out") && copy.log().contains("older than the file"), "{}", copy.log());
    }
}

#[test]
fn a_copied_wal_that_continues_its_file_is_applied() {
    let (_, moments) = around_a_checkpoint();
    assert_starts_with(&mut folder_with(&moments.file_before, &moments.wal_halfway), 301);
    assert_starts_with(&mut folder_with(&moments.file_before, &moments.wal_after), 601);
    assert_starts_with(&mut folder_with(&moments.file_after, &moments.wal_after), 601);
}

#[test]
fn a_wal_that_was_copied_after_its_file_is_left_out_by_every_command() {
    let (mut rig, moments) = around_a_checkpoint();
    rig.start();
    wait_until("the crash's WAL to be in the file", || rig.metric("database_age_seconds").unwrap_or(0.0) == 0.0);
    rig.publish(json!({}));
    rig.kill();
    let later_wal = fs::read(rig.path(WAL)).unwrap();
    let mut copy = folder_with(&moments.file_before, &later_wal);

    let printed = rig.run(&["restore", copy.path(FILE).to_str().unwrap()], 0);
    assert!(printed.contains("left out") && printed.contains("is missing"), "{printed}");
    assert_starts_with(&mut rig, 1);
    assert!(copy.run(&["backup", "snapshot.db"], 0).contains("left out"));
    let source = copy.path(FILE);
    assert!(
        Rig::stopped("").run(&["import", source.to_str().unwrap(), "--project-id", "shop"], 1).contains("left out")
    );

    assert_starts_with(&mut copy, 1);
    let log = copy.log();
    let kept = log.split("kept as ").nth(1).unwrap().lines().next().unwrap().trim_end_matches('.');
    assert!(fs::read(copy.path(kept)).unwrap() == later_wal);
}

#[test]
fn a_crash_in_the_middle_of_a_checkpoint_loses_nothing() {
    let (mut rig, moments) = around_a_checkpoint();
    let mut rng = StdRng::seed_from_u64(9);
    // The link keeps the very file that the daemon wrote.
    fs::hard_link(rig.path(WAL), rig.path("own-wal")).unwrap();
    for _ in 0..rounds(4) {
        let file = half_written(&moments, &mut rng);
        fs::write(rig.path(FILE), &file).unwrap();
        assert_starts_with(&mut rig, 601);
        fs::write(rig.path("own-wal"), &moments.wal_after).unwrap();
        fs::hard_link(rig.path("own-wal"), rig.path(WAL)).unwrap();
        // Nor does a copy of the crashed folder.
        assert_starts_with(&mut folder_with(&file, &moments.wal_after), 601);
    }
}

#[test]
fn a_copied_folder_whose_file_is_torn_or_missing_does_not_start() {
    let (_, moments) = around_a_checkpoint();
    let cut = &moments.file_after[..moments.file_before.len()];
    for wal in [&moments.wal_halfway[..], &[]] {
        let copy = folder_with(cut, wal);
        assert!(copy.run(&["backup", "never.db"], 1).contains("damaged"));
        assert!(copy.run(&["serve"], 1).contains("damaged"));
        fs::remove_file(copy.path(FILE)).unwrap();
        assert!(copy.run(&["serve"], 1).contains("missing"));
    }
}

/// Writes as hooklite 0.1.0 did: one token for each WAL, with no origin and no seal.
#[test]
fn a_wal_without_a_seal_is_applied_if_the_result_is_sound() {
    const RENEW: &str =
        "UPDATE lineage SET token = 'hooklite-lineage:' || substr(token, -16) || lower(hex(randomblob(8)))";
    const ADD: &str = "INSERT INTO extra SELECT randomblob(500) FROM sqlite_schema, (SELECT 1 UNION SELECT 2)";
    let mut rig = Rig::new();
    rig.stop();
    let old = Connection::open(rig.path(FILE)).unwrap();
    old.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    old.execute_batch(&format!("CREATE TABLE extra (value UNIQUE); {RENEW}; PRAGMA wal_checkpoint(TRUNCATE)")).unwrap();
    let file_before = fs::read(rig.path(FILE)).unwrap();
    old.execute_batch(&format!("{RENEW}; {ADD}")).unwrap();
    let wal_halfway = fs::read(rig.path(WAL)).unwrap();
    old.execute_batch(&format!("{ADD}; PRAGMA wal_checkpoint")).unwrap();
    let count =
        |file: &Connection| file.query_row("SELECT count(*) FROM extra", [], |row| row.get::<_, u32>(0)).unwrap();
    let rows = count(&old);
    drop(old);
    let [file_after, wal_after] = [FILE, WAL].map(|name| fs::read(rig.path(name)).unwrap());
    let cut = &file_after[..file_before.len()];
    // The last is a copy whose WAL is older than its file, which may open as it was at either moment.
    let cases = [(&file_before[..], &wal_after, rows), (cut, &wal_after, rows), (&file_after, &wal_halfway, rows / 2)];
    for (file, wal, least_rows) in cases {
        let mut rig = folder_with(file, wal);
        assert_starts_with(&mut rig, 0);
        assert!(count(&Connection::open(rig.path(FILE)).unwrap()) >= least_rows);
    }
}

#[test]
fn a_start_after_a_crash_does_not_write_the_file_under_a_copy() {
    let mut rig = Rig::new();
    let copying = File::open(rig.path(FILE)).unwrap();
    rig.publish_many("shop", 300);
    rig.kill();
    let before = fs::read(rig.path(FILE)).unwrap();
    rig.start();
    assert_eq!(events(&rig), 300);
    assert!(fs::read(rig.path(FILE)).unwrap() == before);
    drop(copying);
    wait_for_checkpoint(&rig);
}

#[test]
fn a_wal_from_another_state_of_the_file_stops_the_start_and_is_kept() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    rig.stop();
    fs::copy(rig.path("hooklite.db"), rig.path("copy.db")).unwrap();
    rig.start();
    rig.publish(json!({}));
    rig.stop();
    rig.run(&["backup", "snapshot.db"], 0);
    rig.start();
    rig.publish(json!({}));
    rig.kill();
    fs::rename(rig.path("hooklite.db"), rig.path("own.db")).unwrap();
    let wal = fs::read(rig.path("hooklite.db-wal")).unwrap();
    assert!(rig.run(&["serve"], 1).contains("does not belong"), "without a file");
    for name in ["copy.db", "snapshot.db"] {
        fs::copy(rig.path(name), rig.path("hooklite.db")).unwrap();
        for command in [&["serve"][..], &["doctor"], &["backup", "never.db"]] {
            assert!(rig.run(command, 1).contains("does not belong"), "{name}");
        }
    }
    assert!(fs::read(rig.path("hooklite.db-wal")).unwrap() == wal);
    fs::rename(rig.path("own.db"), rig.path("hooklite.db")).unwrap();
    rig.start();
    assert_eq!(events(&rig), 3);
}

#[test]
fn a_wal_that_began_with_giving_space_back_fits_its_file_after_a_crash() {
    let mut rig = Rig::new();
    rig.stop();
    let free_pages = "CREATE TABLE filler AS SELECT zeroblob(20000000); DROP TABLE filler";
    Connection::open(rig.path("hooklite.db")).unwrap().execute_batch(free_pages).unwrap();
    // An open file holds checkpoints back.
    let copying = fs::File::open(rig.path("hooklite.db")).unwrap();
    rig.start();
    wait_until("the sweep to write", || rig.path("hooklite.db-wal").metadata().is_ok_and(|wal| wal.len() > 0));
    rig.publish(json!({}));
    rig.kill();
    drop(copying);
    rig.start();
    assert_eq!(events(&rig), 1);
}
