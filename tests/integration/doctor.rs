//! `hooklite doctor`, and what the daemon itself says about its file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, Signal, kill_process, prlimit};

use crate::load::wait_for_checkpoint;
use crate::support::*;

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

#[test]
fn a_password_file_must_be_private_and_one_that_only_the_daemon_could_read_is_no_fault() {
    let mut rig = Rig::stopped("[[outbox]]\nurl_file = \"url\"");
    let closed_port = Hook::answering(204).receiver.address;
    fs::write(rig.path("url"), format!("mysql://app:secret@{closed_port}/app")).unwrap();
    fs::set_permissions(rig.path("url"), fs::Permissions::from_mode(0o644)).unwrap();
    rig.start();
    assert!(rig.run(&["doctor"], 1).contains("url has mode 0644"));

    for url in [
        format!("postgres://app:secret@{closed_port},{closed_port}/app"),
        "postgres://app:secret@/app?host=/none".into(),
    ] {
        fs::write(rig.path("url"), url).unwrap();
        assert!(rig.run(&["doctor"], 1).contains("url has mode 0644"));
    }

    fs::write(rig.path("url"), format!("postgres://{closed_port}/app?user=app@shop")).unwrap();
    assert!(!rig.run(&["doctor"], 1).contains("url has mode 0644"));

    fs::remove_file(rig.path("url")).unwrap();
    assert!(rig.run(&["doctor"], 0).contains("WARN  config"));
    rig.stop();
    assert!(rig.run(&["doctor"], 1).contains("FAIL  config"));
}

#[test]
fn doctor_shows_each_pause_whether_or_not_the_daemon_runs() {
    let mut rig = Rig::new();
    rig.publish(json!({}));
    assert!(rig.run(&["doctor"], 0).contains("ok    sending: on"));
    rig.call("sending.pause", json!({"projectId": "shop"}));
    assert!(rig.run(&["doctor"], 0).contains("WARN  sending: paused for 1 of the projects: shop"));
    rig.call("sending.pause", json!({}));
    rig.stop();
    assert!(rig.run(&["doctor"], 0).contains("WARN  sending: paused for everyone since"));
    rig.start_as(rig.command(&["serve", "--paused"]));
    assert!(rig.run(&["sending", "resume"], 0).contains("started with --paused"));
    assert!(rig.run(&["doctor"], 0).contains("started with --paused"));
}

#[test]
fn a_program_that_keeps_the_file_open_is_named_with_the_age_of_the_file() {
    let rig = Rig::new();
    let shell = Connection::open(rig.path("hooklite.db")).unwrap();
    shell.query_row("PRAGMA schema_version", [], |_| Ok(())).unwrap();
    rig.publish_many("shop", 500);
    let names_us =
        |text: &str| text.contains(&format!("(pid {})", std::process::id())) && text.contains("seconds behind");
    let printed = rig.run(&["doctor"], 1);
    assert!(printed.contains("FAIL  live copies") && names_us(&printed), "{printed}");

    let notification = wait_for("the notification", || rig.items("notifications.list", json!({})).pop());
    assert!(notification["type"] == "backup.unsafe" && names_us(notification["text"].text()), "{notification}");
    assert_eq!(rig.metric("database_copy_safe"), Some(0.0));
    assert!(rig.metric("database_age_seconds") > Some(2.0) && rig.client.get("/healthz").is_ok());

    drop(shell);
    wait_for_checkpoint(&rig);
    assert_eq!(rig.metric("database_copy_safe"), Some(1.0));
    assert!(rig.run(&["doctor"], 0).contains("`cp` is safe"));
}

#[test]
fn checkpoints_that_fail_turn_every_check_red_until_one_succeeds() {
    let mut rig = Rig::new();
    rig.publish_many("shop", 5000);
    rig.stop();
    rig.start();
    // The WAL can grow, and the file cannot.
    let limit_files = |current| prlimit(Some(rig.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files(Some(rig.path("hooklite.db").metadata().unwrap().len()));
    rig.publish_many("shop", 300);
    let error = wait_for("the health check to fail", || rig.client.get("/healthz").err());
    assert!(error.message.contains("checkpoints are failing"), "{error}");
    assert_eq!([rig.metric("database_ok"), rig.metric("database_copy_safe")], [Some(0.0); 2]);
    assert!(rig.run(&["doctor"], 1).contains("FAIL  live copies"));
    limit_files(None);
    wait_until("health", || rig.client.get("/healthz").is_ok());
    assert_eq!(rig.metric("database_ok"), Some(1.0));
}

#[test]
fn doctor_gives_up_on_a_daemon_that_does_not_answer() {
    let rig = Rig::new();
    kill_process(rig.pid(), Signal::STOP).unwrap();
    let mut doctor = rig.command(&["doctor"]).stdout(fs::File::create(rig.path("printed")).unwrap()).spawn().unwrap();
    let printed = || fs::read_to_string(rig.path("printed")).unwrap();
    wait_until("doctor to give up", || printed().contains("FAIL  daemon: no answer"));
    kill_process(rig.pid(), Signal::CONT).unwrap();
    assert_eq!(doctor.wait().unwrap().code(), Some(1));
}

#[test]
fn the_admin_file_in_a_copied_folder_does_not_lead_to_the_original() {
    let (rig, copy) = (Rig::new(), Rig::stopped(""));
    for name in ["hooklite.db", "hooklite.db.lock", "hooklite.db.admin"] {
        fs::copy(rig.path(name), copy.path(name)).unwrap();
    }
    assert!(copy.run(&["keys", "list"], 1).contains("not running"));
    assert!(copy.run(&["doctor"], 0).contains("not running"));
}

#[test]
fn a_database_behind_a_link_is_served_and_watched_like_any_other() {
    let mut rig = Rig::stopped("");
    fs::create_dir(rig.path("volume")).unwrap();
    std::os::unix::fs::symlink("volume", rig.path("mounted")).unwrap();
    std::os::unix::fs::symlink("mounted/real.db", rig.path("hooklite.db")).unwrap();
    // The link leads nowhere at the first start.
    for _ in 0..2 {
        rig.start();
        rig.publish(json!({}));
        wait_for_checkpoint(&rig);
        assert!(rig.run(&["doctor"], 0).contains("`cp` is safe"));
        rig.run(&["backup", "mounted/snapshot.db"], 0);
        rig.stop();
    }
    rig.start();
    fs::set_permissions(rig.path("volume/real.db-wal"), std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    assert!(rig.run(&["doctor"], 1).contains("real.db-wal has mode 0644"));
}

#[test]
fn doctor_warns_of_open_notifications_and_of_an_outbox_that_needs_a_restart() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(410));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    rig.latest(&endpoint, "held", 1);
    Connection::open(rig.path("app.db")).unwrap().execute_batch(&rig.run(&["outbox", "schema", "sqlite"], 0)).unwrap();
    rig.configure(&format!("[[outbox]]\nurl = \"sqlite://{}\"", rig.path("app.db").display()));
    let report = rig.run(&["doctor"], 0);
    assert!(report.contains("WARN  notifications: open: 1 endpoint.disabled"), "{report}");
    let advised = report.split('`').find_map(|quoted| quoted.strip_prefix("hooklite notifications")).unwrap();
    let advised = Vec::from_iter(["notifications"].into_iter().chain(advised.split_whitespace()));
    assert!(rig.run(&advised, 0).contains("endpoint.disabled"));
    assert!(report.contains("the running daemon does not relay it"), "{report}");
    rig.stop();
    rig.start();
    wait_until("the relay to start", || !rig.run(&["doctor"], 0).contains("does not relay it"));
}

#[test]
fn doctor_warns_of_a_failing_endpoint_before_any_notification_does() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": "1h"}), json!({}));
    assert!(!rig.run(&["doctor"], 0).contains("endpoints:"));
    rig.publish(json!({}));
    rig.latest(&endpoint, "pending", 1);
    let report = rig.run(&["doctor"], 0);
    assert!(report.contains("WARN  endpoints: 1 failing and 0 disabled"), "{report}");
    let advised = report.split('`').find_map(|quoted| quoted.strip_prefix("hooklite endpoints")).unwrap();
    let advised = Vec::from_iter(["endpoints"].into_iter().chain(advised.split_whitespace()));
    assert!(rig.run(&advised, 0).contains(endpoint["id"].text()));
}

#[test]
fn doctor_warns_of_an_outbox_whose_rows_the_daemon_cannot_delete() {
    let mut rig = Rig::stopped("");
    let application = Connection::open(rig.path("app.db")).unwrap();
    application.execute_batch(&rig.run(&["outbox", "schema", "sqlite"], 0)).unwrap();
    let stuck = "CREATE TRIGGER kept BEFORE DELETE ON webhook_outbox BEGIN SELECT raise(ABORT, 'kept'); END;
                 INSERT INTO webhook_outbox (project_id, event_type, data) VALUES ('shop', 'order.paid', '{}')";
    application.execute_batch(stuck).unwrap();
    rig.configure(&format!("[[outbox]]\nurl = \"sqlite://{}\"", rig.path("app.db").display()));
    rig.start();
    wait_until("the failure", || rig.log().contains("is not working"));
    let report = rig.run(&["doctor"], 0);
    assert!(report.contains("reports it as down"), "{report}");
}
