//! Snapshots and restores.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};

use rusqlite::Connection;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::load::count_events as events;
use crate::page::Browser;
use crate::support::*;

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
    assert!(printed.contains("a secret rotated since is the old one"), "{printed}");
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
fn a_paused_daemon_answers_and_sends_nothing() {
    let (mut rig, hook) = (Rig::stopped(""), Hook::answering(204));
    rig.start_as(rig.command(&["serve", "--paused"]));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    rig.refused("endpoints.test", json!({"id": endpoint["id"]}), Code::Unavailable);
    wait_until("the delivery to be overdue", || rig.metric("oldest_due_age_seconds") > Some(0.2));
    assert!(hook.count() == 0 && rig.client.get("/healthz").is_ok());
    rig.stop();
    rig.start();
    rig.latest(&endpoint, "delivered", 1);
}

fn works(rig: &Rig, key: &Value) -> bool {
    rig.with_key(key["key"].text()).client.call("events.list", json!({"projectId": "shop"})).is_ok()
}

fn new_key(rig: &Rig, extra: Value) -> Value {
    rig.call("keys.create", merged(json!({"name": "test", "role": "reader"}), extra))
}

#[test]
fn a_key_that_was_revoked_or_deleted_after_the_snapshot_stays_so() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    let [kept, revoked] = [(); 2].map(|()| new_key(&rig, json!({})));
    let of_project = new_key(&rig, json!({"projectId": "shop"}));
    rig.run(&["backup", "snapshot.db"], 0);
    // From here on, changes are only in the WAL.
    let copying = fs::File::open(rig.path("hooklite.db")).unwrap();
    rig.on("keys.revoke", &revoked);
    rig.call("projects.delete", json!({"id": "shop"}));
    rig.kill();
    drop(copying);
    for _ in 0..2 {
        let printed = rig.run(&["restore", "snapshot.db"], 0);
        rig.start();
        assert_eq!([&kept, &revoked, &of_project].map(|key| works(&rig, key)), [true, false, false]);
        assert!(printed.contains("stay revoked: 2"), "{printed}");
        rig.stop();
    }
}

#[test]
fn a_restore_brings_back_no_sign_in() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    // The admin file's key would end at the restart, and its sign-ins with it.
    let maker = rig.as_new(json!({"role": "maintainer"}));
    let cookie = Browser::by_link(&rig, &maker, json!({"actor": "user-1"})).cookie;
    rig.run(&["backup", "snapshot.db"], 0);
    assert!(Browser::with_cookie(&rig, &cookie).is_signed_in());
    rig.call("links.revoke", json!({"projectId": "shop", "actor": "user-1"}));
    rig.stop();
    rig.run(&["restore", "snapshot.db"], 0);
    rig.start();
    assert!(!Browser::with_cookie(&rig, &cookie).is_signed_in());
}

#[test]
fn a_key_that_the_replaced_file_never_knew_keeps_working() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    rig.run(&["backup", "early.db"], 0);
    let key = new_key(&rig, json!({}));
    rig.run(&["backup", "late.db"], 0);
    rig.stop();

    // Undoing a restore, after some work on the restored file.
    rig.run(&["restore", "early.db"], 0);
    rig.start();
    rig.publish(json!({}));
    rig.stop();
    assert!(rig.run(&["restore", "late.db"], 0).contains("does not know"));
    rig.start();
    assert!(works(&rig, &key));

    let mut installation = Rig::new();
    installation.publish(json!({}));
    installation.stop();
    installation.run(&["restore", rig.path("late.db").to_str().unwrap()], 0);
    installation.start();
    assert!(works(&installation, &key));
}

#[test]
fn a_restore_over_an_unreadable_file_says_that_revocations_are_lost() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    rig.run(&["backup", "snapshot.db"], 0);
    rig.stop();
    fs::write(rig.path("hooklite.db"), [7; 30_000]).unwrap();
    assert!(rig.run(&["restore", "snapshot.db"], 0).contains("could not be read"));
    rig.start();
    assert_eq!(events(&rig), 1);
}

fn hidden_files(rig: &Rig) -> usize {
    let entries = fs::read_dir(rig.path("")).unwrap().map(Result::unwrap);
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with('.')).count()
}

/// A restore from a pipe, which stays in the middle of its copy for as long as the pipe is open.
fn stalled_restore(rig: &Rig) -> Child {
    let child = rig.command(&["restore", "/dev/stdin"]).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the partial copy", || hidden_files(rig) > 0);
    child
}

fn interrupt(mut child: Child, signal: Signal) {
    let _pipe = child.stdin.take();
    kill_process(Pid::from_child(&child), signal).unwrap();
    assert!(!child.wait().unwrap().success());
}

#[test]
fn an_interrupted_command_leaves_no_partial_copy() {
    let rig = Rig::stopped("");
    for signal in [Signal::TERM, Signal::INT] {
        interrupt(stalled_restore(&rig), signal);
        assert_eq!(hidden_files(&rig), 0);
    }
}

#[test]
fn what_a_killed_command_left_is_swept_and_what_a_running_one_uses_is_not() {
    let mut rig = Rig::new();
    rig.run(&["backup", "snapshot.db"], 0);
    rig.stop();
    let running = stalled_restore(&rig);
    rig.run(&["backup", "snapshot.db"], 0);
    assert_eq!(hidden_files(&rig), 1);
    interrupt(running, Signal::KILL);
    rig.run(&["backup", "snapshot.db"], 0);
    assert_eq!(hidden_files(&rig), 0);

    interrupt(stalled_restore(&rig), Signal::KILL);
    rig.run(&["restore", "snapshot.db"], 0);
    assert_eq!(hidden_files(&rig), 0);

    interrupt(stalled_restore(&rig), Signal::KILL);
    for name in [".hooklite-a1B2c3", ".hooklite-a1B2c3-journal", ".hooklite-config"] {
        fs::write(rig.path(name), "text").unwrap();
    }
    rig.start();
    // The admin file appears a moment before its own scratch folder goes.
    wait_until("only one hidden file", || hidden_files(&rig) == 1);
    assert!(rig.path(".hooklite-config").exists());
}

#[test]
fn a_backup_that_is_killed_leaves_nothing_in_its_folder() {
    let rig = Rig::new();
    for _ in 0..30 {
        rig.publish(json!({"data": "x".repeat(200_000)}));
    }
    wait_until("a kill that comes in time", || {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("snapshot.db");
        let mut backup = rig.command(&["backup", target.to_str().unwrap()]).stdout(Stdio::null()).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", backup.id());
        let is_half_written = |entry: fs::DirEntry| {
            let is_in_folder = fs::read_link(entry.path()).is_ok_and(|path| path.starts_with(folder.path()));
            is_in_folder && fs::metadata(entry.path()).is_ok_and(|file| (100_000..5_000_000).contains(&file.len()))
        };
        let is_writing = || fs::read_dir(&descriptors).is_ok_and(|entries| entries.flatten().any(is_half_written));
        while backup.try_wait().unwrap().is_none() {
            if is_writing() {
                // Stopped first, so that it is known where the kill finds it.
                let pid = Pid::from_child(&backup);
                kill_process(pid, Signal::STOP).unwrap();
                let stopped =
                    waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
                let is_in_time = stopped.is_ok() && is_writing();
                backup.kill().and_then(|()| backup.wait()).unwrap();
                assert!(!is_in_time || fs::read_dir(folder.path()).unwrap().count() == 0);
                return is_in_time;
            }
        }
        false
    });
}

#[test]
fn a_backup_does_not_replace_a_stopped_daemons_database() {
    let (rig, mut other) = (Rig::new(), Rig::new());
    other.publish(json!({}));
    other.stop();
    assert!(rig.run(&["backup", other.path("hooklite.db").to_str().unwrap()], 1).contains("not a snapshot"));
    other.start();
    assert_eq!(events(&other), 1);
}

#[test]
fn a_snapshot_does_not_replace_a_link() {
    let rig = Rig::new();
    rig.run(&["backup", "snapshot.db"], 0);
    for (link, target) in [("latest.db", "snapshot.db"), ("dangling.db", "nothing.db")] {
        std::os::unix::fs::symlink(target, rig.path(link)).unwrap();
        assert!(rig.run(&["backup", link], 1).contains("symbolic link"));
        assert!(rig.path(link).is_symlink());
    }
}
