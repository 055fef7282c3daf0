//! Stops, crashes, full disks and other programs on the file. `ROUNDS=200` makes the long ones longer.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Instant;

use parking_lot::Mutex;
use rand::prelude::*;
use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::load::{Acknowledged, assert_sound, event, event_ids, under_load};
use crate::support::*;

#[test]
fn no_acknowledged_event_is_lost_to_sigkill() {
    let (mut rig, mut rng, acknowledged) = (Rig::new(), StdRng::seed_from_u64(5), Acknowledged::default());
    let arrived = std::sync::Arc::new(Mutex::new(HashSet::new()));
    let record = arrived.clone();
    let receiver = listen(move |request, out| {
        sleep(2);
        answer(out, 204, &[], b"").map(|()| _ = record.lock().insert(request.header("webhook-id").unwrap().to_owned()))
    });
    let endpoint = rig.endpoint(&url_of(&receiver), json!({}));
    for round in 0..rounds(6) {
        under_load(rig.clone(), &acknowledged, || {
            sleep(rng.random_range(20..300));
            // Every third kill lands in a checkpoint, which is when the lease is held.
            let (lease, deadline) = (format!(" {} ", rig.pid()), Instant::now() + PATIENCE);
            while round % 3 == 0
                && !fs::read_to_string("/proc/locks")
                    .unwrap()
                    .lines()
                    .any(|lock| lock.contains("LEASE") && lock.contains(&lease))
            {
                assert!(Instant::now() < deadline, "no checkpoint was seen");
            }
            rig.kill();
        });
        rig.start();
    }
    rig.drain(&endpoint);
    let stored = event_ids(&rig);
    rig.stop();
    assert_sound(&rig.path("hooklite.db"));
    let (arrived, acknowledged) = (arrived.lock(), acknowledged.into_inner());
    assert!(!acknowledged.is_empty() && acknowledged.iter().all(|(_, id)| stored.contains(id) && arrived.contains(id)));
    println!("{} events were acknowledged", acknowledged.len());
}

#[test]
fn sigterm_lets_attempts_finish_and_leaves_one_private_file() {
    let (mut rig, (hook, latch)) = (Rig::new(), Hook::held(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    hook.hit(1);
    let files = |rig: &Rig| -> Vec<_> {
        let entries = fs::read_dir(rig.path(""))
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.file_name().to_string_lossy().contains("hooklite"));
        entries.filter_map(|entry| Some(entry.metadata().ok()?.mode() & 0o777)).collect()
    };
    assert_eq!(files(&rig), [0o600; 5], "the file, -wal, -shm, .lock and .admin");
    assert!(rig.run(&["serve"], 1).contains("already running"));
    let (log, old_key) = (rig.path("log"), rig.admin.key.clone());
    std::thread::spawn(move || {
        (wait_until("the stop to begin", || fs::read_to_string(&log).unwrap().contains("stopping")), drop(latch))
    });
    rig.stop();
    assert_eq!(files(&rig), [0o600]);

    fs::set_permissions(rig.path("hooklite.db"), fs::Permissions::from_mode(0o644)).unwrap();
    rig.start();
    rig.latest(&endpoint, "delivered", 1);
    wait_until("the admin file's scratch folder to go", || files(&rig) == [0o600; 5]);
    assert_eq!(hook.count(), 1);
    rig.with_key(&old_key).refused("keys.list", json!({}), Code::Unauthenticated);
}

#[test]
fn another_processs_write_lock_gives_503_and_passes() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let (endpoint, other) = (rig.endpoint(&hook.url, json!({})), Connection::open(rig.path("hooklite.db")).unwrap());
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(rig.refused("events.publish", event(), Code::Unavailable).contains("locked"));
    assert_eq!(rig.client.get("/healthz").unwrap_err().code, Code::Unavailable);
    assert_eq!(rig.on("endpoints.get", &endpoint)["status"], "active", "reads go on");
    drop(other);
    wait_until("health", || rig.client.get("/healthz").is_ok());
    rig.publish(json!({}));
    rig.drain(&endpoint);
    assert_eq!(hook.count(), 1);
}

/// A limit on file size makes writes fail as a full disk does, and needs no root.
#[test]
fn a_full_disk_loses_nothing_resends_nothing_and_recovers() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(204));
    let limit_files = |current| prlimit(Some(rig.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish_many("shop", 200);
    hook.hit(4);
    limit_files(Some(4096));
    drop(latch);
    assert!(rig.refused("events.publish", event(), Code::Unavailable).contains("full"));
    assert_eq!(rig.client.get("/healthz").unwrap_err().code, Code::Unavailable);
    let failures = rig.metric("failed_commits_total").unwrap();
    wait_until("the outcomes to fail again", || rig.metric("failed_commits_total").unwrap() > failures + 1.0);
    limit_files(None);
    rig.drain(&endpoint);
    assert_eq!(
        (hook.count(), rig.deliveries(&endpoint, "delivered").len(), rig.client.get("/healthz").is_ok()),
        (200, 200, true)
    );
}

#[test]
fn a_shell_that_opens_and_closes_the_live_file_costs_nothing() {
    for statement in ["SELECT count(*) FROM events", "PRAGMA wal_checkpoint(TRUNCATE)"] {
        let mut rig = Rig::new();
        rig.publish_many("shop", 50);
        rig.items("events.list", json!({"projectId": "shop"}));
        Connection::open(rig.path("hooklite.db")).unwrap().query_row(statement, [], |_| Ok(())).unwrap();
        (0..50).for_each(|_| drop(rig.publish(json!({}))));
        rig.kill();
        rig.start();
        assert_eq!(rig.items("events.list", json!({"projectId": "shop"})).len(), 100, "{statement}");
    }
}

#[test]
fn systemd_hears_of_the_start_the_heartbeat_and_the_stop() {
    let mut rig = Rig::stopped("");
    let systemd = UnixDatagram::bind(rig.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    // The watchdog is meant for one process, which the shell names before it becomes the daemon.
    let mut command = Command::new("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" serve --config config.toml", BINARY]).current_dir(rig.path(""));
    command.env("NOTIFY_SOCKET", rig.path("notify")).env("WATCHDOG_USEC", "2000000");
    rig.start_as(command);
    let next = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    rig.stop();
    while next() != "STOPPING=1" {}
}

#[test]
fn an_idle_daemon_writes_nothing() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    rig.stop();
    let before = fs::read(rig.path("hooklite.db")).unwrap();
    // A start sweeps, too.
    rig.start();
    rig.client.get("/healthz").and(rig.client.get("/metrics")).unwrap();
    assert_eq!(rig.metric("wal_size_bytes"), Some(0.0));
    rig.stop();
    assert!(fs::read(rig.path("hooklite.db")).unwrap() == before);
}

#[test]
fn a_stop_that_has_to_write_under_a_reader_says_so() {
    let mut rig = Rig::new();
    let _never_closed = fs::File::open(rig.path("hooklite.db")).unwrap();
    let event = rig.publish(json!({}));
    rig.stop();
    assert!(rig.log().contains("while another process has it open") && !rig.path("hooklite.db-wal").exists());
    rig.start();
    assert!(event_ids(&rig).contains(event["id"].text()));
}
