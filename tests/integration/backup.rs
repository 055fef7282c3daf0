//! Snapshots, restores, stale WALs, and `doctor`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rusqlite::Connection;

use crate::support::*;

fn events(rig: &Rig) -> usize {
    rig.items("events.list", json!({"projectId": "shop"})).len()
}

#[test]
fn a_restore_gives_exactly_the_snapshot_and_keeps_what_it_replaced() {
    let mut rig = Rig::new();
    rig.publish_many("shop", 3);
    rig.run(&["backup", "live.db"], 0);
    assert_eq!(rig.path("live.db").metadata().unwrap().mode() & 0o777, 0o600);
    assert!(rig.run(&["backup", "hooklite.db"], 1).contains("the database itself"));
    assert!(rig.run(&["backup", "config.toml"], 1).contains("not a hooklite database"));
    rig.run(&["backup", "live.db"], 0);
    assert!(rig.run(&["restore", "live.db"], 1).contains("already running"));
    rig.publish_many("shop", 4);
    // This leaves a WAL, which the restore must keep.
    rig.kill();
    let printed = rig.run(&["restore", "live.db"], 0);
    assert!(printed.contains("keys and secrets"), "{printed}");
    rig.start();
    assert_eq!(events(&rig), 3);
    rig.stop();

    let kept = printed.split("kept as ").nth(1).unwrap().lines().next().unwrap().trim_end_matches('.');
    rig.run(&["restore", kept], 0);
    rig.run(&["backup", "stopped.db"], 0);
    fs::copy(rig.path("stopped.db"), rig.path("hooklite.db")).unwrap();
    rig.start();
    assert_eq!(events(&rig), 7);
}

#[test]
fn a_restore_refuses_a_damaged_foreign_or_newer_file() {
    let mut rig = Rig::new();
    rig.publish_many("shop", 1000);
    rig.stop();
    let sound = fs::read(rig.path("hooklite.db")).unwrap();
    fs::write(rig.path("cut.db"), &sound[..sound.len() / 2]).unwrap();
    fs::write(rig.path("empty.db"), "").unwrap();
    fs::write(rig.path("newer.db"), &sound).unwrap();
    Connection::open(rig.path("newer.db")).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    Connection::open(rig.path("foreign.db")).unwrap().execute_batch("CREATE TABLE users (id)").unwrap();
    for (name, why) in [
        ("cut.db", "damaged"),
        ("empty.db", "empty"),
        ("newer.db", "newer"),
        ("foreign.db", "not a hooklite"),
        ("ca.pem", "not a hooklite"),
    ] {
        let printed = rig.run(&["restore", name], 1);
        assert!(printed.contains(why), "{printed}");
    }
    assert!(fs::read(rig.path("hooklite.db")).unwrap() == sound);
    for (name, why) in [("newer.db", "newer"), ("foreign.db", "not a hooklite")] {
        fs::copy(rig.path(name), rig.path("hooklite.db")).unwrap();
        assert!(rig.run(&["serve"], 1).contains(why));
        assert!(fs::read(rig.path("hooklite.db")).unwrap() == fs::read(rig.path(name)).unwrap());
    }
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

#[test]
fn a_paused_daemon_answers_and_sends_nothing() {
    let (mut rig, hook) = (Rig::stopped(""), Hook::answering(204));
    rig.start_as(rig.command(&["serve", "--paused"]));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    rig.refused("endpoints.test", json!({"id": endpoint["id"]}), Code::Unavailable);
    settle();
    assert!(
        hook.count() == 0 && rig.client.get("/healthz").is_ok() && rig.metric("oldest_due_age_seconds") > Some(0.1)
    );
    rig.stop();
    rig.start();
    rig.latest(&endpoint, "delivered", 1);
}

#[test]
fn doctor_finds_each_fault_and_says_how_to_mend_it() {
    let mut rig = Rig::new();
    assert!(rig.run(&["doctor"], 0).contains("running and healthy"));
    rig.stop();
    fs::set_permissions(rig.path("hooklite.db"), fs::Permissions::from_mode(0o644)).unwrap();
    rig.configure("[[outbox]]\nurl = \"sqlite://missing.db\"");
    let printed = rig.run(&["doctor"], 1);
    assert!(
        ["FAIL  file modes", "chmod 600", "FAIL  outbox 1", "ok    integrity"]
            .iter()
            .all(|line| printed.contains(line)),
        "{printed}"
    );
    rig.configure("retension = \"1d\"");
    assert!(["doctor", "serve"].iter().all(|command| rig.run(&[command], 1).contains("unknown field `retension`")));
}
