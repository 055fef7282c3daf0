//! Stops, crashes, full disks and other programs on the file. `ROUNDS=200` makes the long ones longer.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::prelude::*;
use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

type Acknowledged = Mutex<Vec<(Instant, String)>>;

fn event() -> Value {
    json!({"projectId": "shop", "type": "a", "data": "x".repeat(1000)})
}

/// Runs `work` while publishers and a reader keep the daemon busy.
fn under_load<T>(api: Api, acknowledged: &Acknowledged, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                let client = Api::new(api.admin.clone()).client;
                while let (false, Ok(published)) =
                    (stopped.load(Ordering::Relaxed), client.call("events.publish", event()))
                {
                    acknowledged.lock().push((Instant::now(), published["id"].text().to_owned()));
                }
            });
        }
        scope.spawn(|| {
            let mut input = json!({"projectId": "shop", "limit": 200});
            while let (false, Ok(page)) =
                (stopped.load(Ordering::Relaxed), api.client.call("deliveries.list", input.clone()))
            {
                input["after"] = page["next"].clone();
            }
        });
        let _stop = Stop(&stopped);
        work()
    })
}

/// The ids of the events in a database file, which must be sound.
fn events_in(path: &std::path::Path) -> HashSet<String> {
    let file = Connection::open(path).unwrap();
    assert_eq!(file.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    let mut ids = file.prepare("SELECT 'evt_' || lower(hex(id)) FROM events").unwrap();
    ids.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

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
    rig.stop();
    let (stored, arrived, acknowledged) =
        (events_in(&rig.path("hooklite.db")), arrived.lock(), acknowledged.into_inner());
    assert!(!acknowledged.is_empty() && acknowledged.iter().all(|(_, id)| stored.contains(id) && arrived.contains(id)));
    println!("{} events were acknowledged", acknowledged.len());
}

#[test]
fn a_plain_copy_under_load_is_sound_and_at_most_two_seconds_behind() {
    // Retention keeps the file small, and has its pages moved about meanwhile.
    let (rig, acknowledged) = (Rig::with("retention = \"15s\""), Acknowledged::default());
    let receiver = listen(|_, out| answer(out, 204, &[], b""));
    rig.endpoint(&url_of(&receiver), json!({}));
    under_load(rig.clone(), &acknowledged, || {
        wait_until("two seconds of load", || {
            acknowledged.lock().first().is_some_and(|(at, _)| at.elapsed() > Duration::from_secs(2))
        });
        for _ in 0..rounds(6) {
            let began = Instant::now();
            assert!(
                Command::new("cp").arg(rig.path("hooklite.db")).arg(rig.path("copy.db")).status().unwrap().success()
            );
            let copied = events_in(&rig.path("copy.db"));
            let is_due = |at: &Instant| (2..10).contains(&began.saturating_duration_since(*at).as_secs());
            assert!(acknowledged.lock().iter().filter(|(at, _)| is_due(at)).all(|(_, id)| copied.contains(id)));
        }
    });
    assert_eq!(rig.metric("checkpoints_under_reader_total"), Some(0.0));
    println!("{} events were acknowledged", acknowledged.lock().len());
}

#[test]
fn the_file_is_not_written_while_a_slow_copy_has_it_open() {
    let rig = Rig::new();
    let (path, copying) = (rig.path("hooklite.db"), fs::File::open(rig.path("hooklite.db")).unwrap());
    let before = fs::read(&path).unwrap();
    rig.publish_many("shop", 1000);
    sleep(1200);
    assert!(fs::read(&path).unwrap() == before);
    drop(copying);
    wait_until("the checkpoint", || path.metadata().unwrap().len() > before.len() as u64);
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
        entries.map(|entry| entry.metadata().unwrap().mode() & 0o777).collect()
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
    assert_eq!((hook.count(), files(&rig)), (1, vec![0o600; 5]));
    rig.with_key(&old_key).refused("keys.list", json!({}), Code::Unauthenticated);
}

#[test]
fn case_28_another_processs_write_lock_gives_503_and_passes() {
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
fn case_29_a_full_disk_loses_nothing_resends_nothing_and_recovers() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(204));
    let limit_files = |current| prlimit(Some(rig.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish_many("shop", 200);
    hook.hit(4);
    limit_files(Some(4096));
    drop(latch);
    assert!(rig.refused("events.publish", event(), Code::Unavailable).contains("full"));
    assert_eq!(rig.client.get("/healthz").unwrap_err().code, Code::Unavailable);
    sleep(2500);
    limit_files(None);
    rig.drain(&endpoint);
    assert_eq!(
        (hook.count(), rig.deliveries(&endpoint, "delivered").len(), rig.client.get("/healthz").is_ok()),
        (200, 200, true)
    );
}

#[test]
fn case_31_a_shell_that_opens_and_closes_the_live_file_costs_nothing() {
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
    settle();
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
    assert!(events_in(&rig.path("hooklite.db")).contains(event["id"].text()));
}
