//! The outbox in SQLite. PostgreSQL, and crashes of both sides, are in the interop tests.

use std::fs;

use rusqlite::Connection;

use crate::support::*;

const CONFIG: &str = "[[outbox]]\nurl = \"sqlite://app.db\"";
const INSERT: &str = "INSERT INTO webhook_outbox (project_id, event_type, data) VALUES";

fn application(rig: &Rig) -> Connection {
    let app = Connection::open(rig.path("app.db")).unwrap();
    app.busy_timeout(PATIENCE).unwrap();
    app.execute_batch(&rig.run(&["outbox", "schema", "sqlite"], 0)).unwrap();
    app
}

/// Waits until no row is left but those with an error, and returns the errors.
fn errors_once_relayed(app: &Connection) -> Vec<String> {
    wait_for("the rows to be relayed", || {
        let mut rows = app.prepare("SELECT nullif(error, '') FROM webhook_outbox ORDER BY id").unwrap();
        rows.query_map([], |row| row.get::<_, Option<String>>(0)).unwrap().map(Result::unwrap).collect()
    })
}

fn events(rig: &Rig) -> Vec<Value> {
    rig.items("events.list", json!({"projectId": "7"}))
}

#[test]
fn committed_rows_become_events_and_equal_rows_separate_ones() {
    let (rig, hook) = (Rig::with(CONFIG), Hook::answering(204));
    rig.endpoint(&hook.url, json!({"projectId": 7}));
    assert!(!rig.path("app.db").exists(), "the application's file is never created");
    let app = application(&rig);
    let row = r#"(7, 'a', '{"n": 1.10}')"#;
    for _ in 0..2 {
        // SQLite gives the second pair the ids of the first.
        app.execute_batch(&format!("BEGIN; {INSERT} (7, 'undone', '1'); ROLLBACK; {INSERT} {row}, {row}")).unwrap();
        assert!(errors_once_relayed(&app).is_empty());
    }
    assert!(hook.hit(4).text().ends_with(r#""data":{"n": 1.10}}"#) && events(&rig).len() == 4);
    assert_eq!(app.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0)).unwrap(), "delete");
    wait_until("the count", || rig.metric("outbox_rows_total{outbox=\"1\"}") == Some(4.0));
}

#[test]
fn optional_columns_are_used_and_empty_text_is_absent() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    app.execute_batch(
        "INSERT INTO webhook_outbox (project_id, event_type, data, workspace_id, subject, api_version, occurred_at, idempotency_key, error)
         VALUES (7, 'a', '1', 'acme', 's', '2', '2027-01-02 03:04:05', 'k', NULL), (7, 'b', '2', '', '', '', '', '', '')",
    )
    .unwrap();
    assert!(errors_once_relayed(&app).is_empty());
    let shown = |event: &Value| json!([event["workspaceId"], event["subject"], event["apiVersion"]]);
    assert_eq!(
        json!(events(&rig).iter().map(shown).collect::<Vec<_>>()),
        json!([["acme", null, "1"], ["acme", "s", "2"]])
    );
    let same = json!({"projectId": 7, "type": "a", "data": 1, "subject": "s", "apiVersion": "2", "occurredAt": "2027-01-02T03:04:05Z", "idempotencyKey": "k"});
    assert_eq!(rig.publish(same)["duplicate"], true);
}

#[test]
fn a_bad_row_stays_with_its_reason_holds_nothing_up_and_can_be_tried_again() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    let bad = "(7, 'a', '{oops'), ('', 'a', '1'), (7, 'hooklite.x', '1'), (7, 'a', x'22ff22'), (7, 'a', hex(zeroblob(600000)))";
    app.execute_batch(&format!("{INSERT} {bad}, (7, 'good', '1')")).unwrap();
    let errors = errors_once_relayed(&app);
    let wanted =
        ["data: it is not JSON", "project_id: ", "type: ", "data: it is not UTF-8", "data: the limit is 1 MiB"];
    assert!(
        errors.len() == 5 && errors.iter().zip(wanted).all(|(error, start)| error.starts_with(start)),
        "{errors:?}"
    );
    let notification = wait_for("a notification", || rig.items("notifications.list", json!({})).pop());
    assert!(
        notification["type"] == "outbox.bad_row"
            && notification["text"].text().contains("5 rows")
            && events(&rig).len() == 1
    );

    app.execute_batch("UPDATE webhook_outbox SET data = '{}', error = NULL WHERE data = '{oops'").unwrap();
    assert_eq!((errors_once_relayed(&app).len(), events(&rig).len()), (4, 2));
}

#[test]
fn a_row_that_was_published_but_not_deleted_is_still_one_event() {
    let mut rig = Rig::stopped(CONFIG);
    let app = application(&rig);
    app.execute_batch(&format!("PRAGMA journal_mode = WAL; {INSERT} (7, 'a', '1'); BEGIN IMMEDIATE")).unwrap();
    rig.start();
    wait_until("the event", || events(&rig).len() == 1);
    rig.kill();
    app.execute_batch("COMMIT").unwrap();
    rig.start();
    assert_eq!((errors_once_relayed(&app).len(), events(&rig).len()), (0, 1));
}

#[test]
fn an_outbox_out_of_reach_is_reported_once_after_five_real_minutes_and_stops_no_other() {
    let closed_port = Hook::answering(204).receiver.address;
    let rig = Rig::steered(&format!("[[outbox]]\nurl = \"postgres://app:PASSWORD123@{closed_port}/app\"\n{CONFIG}"));
    application(&rig).execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
    wait_until("the second to work", || rig.metric("outbox_up{outbox=\"2\"}") == Some(1.0) && events(&rig).len() == 1);
    wait_until("the first to fail", || rig.metric("outbox_up{outbox=\"1\"}") == Some(0.0));
    let lag = || rig.metric("outbox_lag_seconds{outbox=\"1\"}").unwrap();
    let wait_for_more_tries = || {
        let before = lag();
        wait_until("more tries", || lag() > before + 1.0);
    };

    rig.clock.step(3_600_000);
    wait_for_more_tries();
    assert!(lag() < 300.0 && rig.items("notifications.list", json!({})).is_empty());

    rig.clock.pass(300_000);
    let notification = wait_for("a notification", || rig.items("notifications.list", json!({})).pop());
    assert!(notification["type"] == "outbox.unreachable" && !notification.to_string().contains("PASSWORD123"));
    rig.clock.pass(600_000);
    wait_until("the lag to show that time", || lag() > 900.0);
    wait_for_more_tries();
    assert!(rig.items("notifications.list", json!({})).len() == 1 && rig.client.get("/healthz").is_ok());
}

#[test]
fn a_long_poll_leaves_new_rows_waiting_but_drains_a_backlog_and_keeps_the_claim() {
    let mut rig = Rig::stopped(&format!("{CONFIG}\npoll = '1h'"));
    let app = application(&rig);
    let numbers = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1500)";
    app.execute_batch(&format!("{numbers} {} SELECT 7, 'a', n FROM numbers", INSERT.replace("VALUES", ""))).unwrap();
    rig.start();
    wait_for_rows(&rig, 1500);
    wait_until("the look that finds nothing", || rig.metric("outbox_lag_seconds{outbox=\"1\"}") == Some(0.0));

    app.execute_batch(&format!("{INSERT} (7, 'a', '0')")).unwrap();
    let second = Rig::with(&config_for(&rig));
    assert!(diagnosis(&second).contains("another hooklite daemon"));
    // Longer than a look proves that an outbox works.
    sleep(11_000);
    assert_eq!(rig.metric("outbox_up{outbox=\"1\"}"), Some(1.0));
    assert_eq!(rig.metric("outbox_lag_seconds{outbox=\"1\"}"), Some(0.0));
    assert_eq!(app.query_row("SELECT count(*) FROM webhook_outbox", [], |row| row.get(0)), Ok(1));
}

#[test]
fn a_poll_that_is_no_time_or_out_of_range_is_refused() {
    for poll in ["'0s'", "'2h'", "'soon'", "50"] {
        let refused = hooklite::config::Config::parse(&format!("{CONFIG}\npoll = {poll}"), "config.toml".as_ref());
        assert!(refused.err().unwrap().message.contains("outbox[0].poll"), "{poll}");
    }
}

#[test]
fn a_paused_daemon_leaves_the_outbox_alone() {
    let mut rig = Rig::stopped(CONFIG);
    application(&rig).execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
    rig.start_as(rig.command(&["serve", "--paused"]));
    // A later daemon gets the row only if the paused one has neither taken it nor claimed the outbox.
    let other = Rig::with(&config_for(&rig));
    wait_until("the other daemon to take the row", || events(&other).len() == 1);
    assert!(events(&rig).is_empty());
}

#[test]
fn a_binary_uid_works_and_a_row_that_cannot_be_deleted_is_an_outage() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    app.execute_batch("INSERT INTO webhook_outbox (uid, project_id, event_type, data) VALUES (x'ff00fe', 7, 'a', '1')")
        .unwrap();
    assert!(errors_once_relayed(&app).is_empty());
    wait_until_up(&rig, true);
    let keep = "CREATE TRIGGER keep BEFORE DELETE ON webhook_outbox BEGIN SELECT raise(IGNORE); END";
    app.execute_batch(&format!("{keep}; {INSERT} (7, 'a', '2')")).unwrap();
    wait_until_up(&rig, false);
    assert_eq!(events(&rig).len(), 2);
}

/// The config of another daemon that has `rig`'s outbox.
fn config_for(rig: &Rig) -> String {
    format!("[[outbox]]\nurl = \"sqlite://{}\"", rig.path("app.db").display())
}

fn wait_until_up(rig: &Rig, up: bool) {
    wait_until("outbox_up to change", || rig.metric("outbox_up{outbox=\"1\"}") == Some(f64::from(u8::from(up))));
}

/// What `doctor` says of the first outbox.
fn diagnosis(rig: &Rig) -> String {
    let printed = String::from_utf8(rig.command(&["doctor"]).output().unwrap().stdout).unwrap();
    printed.lines().find(|line| line.contains(" outbox 1 (")).expect(&printed).to_owned()
}

fn application_files(rig: &Rig) -> Vec<String> {
    let names = fs::read_dir(rig.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.contains("app")).collect();
    names.sort();
    names
}

/// Waits for the relay to count rows, which it does after closing its connection.
fn wait_for_rows(rig: &Rig, count: u32) {
    wait_until("the rows to be counted", || rig.metric("outbox_rows_total{outbox=\"1\"}") == Some(count.into()));
}

#[test]
fn a_stopped_application_can_be_copied_and_restored() {
    let rig = Rig::with(CONFIG);
    let (file, backup) = (rig.path("app.db"), rig.path("backup.db"));
    application(&rig).execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE orders (note TEXT)").unwrap();
    let count_orders = |db: &Connection| db.query_row("SELECT count(*) FROM orders", [], |row| row.get::<_, u32>(0));
    let run_application = |relayed: u32| {
        let app = application(&rig);
        app.execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
        wait_for_rows(&rig, relayed);
        for _ in 0..100 {
            app.execute_batch("INSERT INTO orders VALUES (hex(randomblob(500)))").unwrap();
        }
    };
    run_application(1);
    for round in 0..6 {
        assert_eq!(application_files(&rig), ["app.db"]);
        fs::copy(&file, &backup).unwrap();
        assert_eq!(count_orders(&Connection::open(&backup).unwrap()), Ok(100), "a cold copy has every commit");

        run_application(2 + round);
        match round % 2 {
            0 => drop(fs::copy(&backup, &file).unwrap()),
            _ => fs::rename(&backup, &file).unwrap(),
        }
        let app = application(&rig);
        assert_eq!(app.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
        assert_eq!(count_orders(&app), Ok(100));
    }
}

#[test]
fn the_files_of_a_crashed_application_are_left_as_they_are() {
    let mut rig = Rig::stopped(CONFIG);
    let app = application(&rig);
    app.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    app.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE orders (note TEXT)").unwrap();
    drop(app);
    let contents = |rig: &Rig| ["app.db", "app.db-wal", "app.db-shm"].map(|name| fs::read(rig.path(name)).ok());
    let before = contents(&rig);
    rig.start();
    wait_until_up(&rig, true);
    rig.stop();
    assert!(before[1].is_some() && contents(&rig) == before);
}

#[test]
fn two_outboxes_in_one_file_are_relayed_beside_a_busy_writer() {
    let rig = Rig::with(&format!("{CONFIG}\n{CONFIG}\ntable = \"second\""));
    let app = application(&rig);
    app.execute_batch(&rig.run(&["outbox", "schema", "sqlite", "--table", "second"], 0)).unwrap();
    app.execute_batch("PRAGMA journal_mode = WAL").unwrap();
    drop(app);
    for number in 0..150 {
        // Like PHP, it connects for each request, so the -wal comes and goes.
        let insert = INSERT.replace("webhook_outbox", ["webhook_outbox", "second"][number % 2]);
        application(&rig).execute_batch(&format!("{insert} (7, 'a', '{number}')")).unwrap();
    }
    let relayed = |number| rig.metric(&format!("outbox_rows_total{{outbox=\"{number}\"}}"));
    wait_until("all rows", || relayed(1) == Some(75.0) && relayed(2) == Some(75.0));
    wait_until("the -wal to go", || application_files(&rig) == ["app.db"]);
    assert_eq!(application(&rig).query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
}

#[test]
fn a_second_daemon_takes_no_rows_until_the_first_has_gone() {
    let mut first = Rig::with(CONFIG);
    let app = application(&first);
    wait_until_up(&first, true);
    let second = Rig::with(&config_for(&first));
    wait_until("the reason", || second.log().contains("another hooklite daemon"));
    assert!(diagnosis(&first).starts_with("ok") && diagnosis(&second).contains("another hooklite daemon"));

    first.stop();
    first.start();
    for number in 1..=20 {
        app.execute_batch(&format!("{INSERT} (7, 'a', '{number}')")).unwrap();
        assert!(errors_once_relayed(&app).is_empty());
    }
    assert_eq!((events(&first).len(), events(&second).len()), (20, 0));
    assert_eq!(second.metric("outbox_up{outbox=\"1\"}"), Some(0.0));
    assert_eq!(application_files(&first), ["app.db"]);

    first.kill();
    app.execute_batch(&format!("{INSERT} (7, 'a', '0')")).unwrap();
    wait_until("the second to take over", || events(&second).len() == 1);
}

#[test]
fn two_daemons_share_a_file_if_each_has_its_own_table() {
    let first = Rig::with(CONFIG);
    let app = application(&first);
    app.execute_batch(&first.run(&["outbox", "schema", "sqlite", "--table", "second"], 0)).unwrap();
    wait_until_up(&first, true);
    let second = Rig::with(&format!("{}\ntable = \"second\"", config_for(&first)));
    wait_until_up(&second, true);
}

#[test]
fn a_huge_row_is_marked_without_being_held_in_memory() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    let huge = "hex(zeroblob(50000000))";
    app.execute_batch(&format!("{INSERT} (7, 'a', {huge}), ({huge}, 'a', '1'), (7, 'good', '1')")).unwrap();
    let errors = errors_once_relayed(&app);
    assert!(errors[0].starts_with("data: the limit is 1 MiB") && errors[1].starts_with("project_id: "), "{errors:?}");
    assert_eq!(events(&rig).len(), 1);
    assert!(rig.memory("VmHWM") < 80_000, "{} KiB", rig.memory("VmHWM"));
    for error in errors {
        let (_, copy) = error.split_once("was moved to ").unwrap();
        assert!(fs::read(copy).unwrap() == vec![b'0'; 100_000_000]);
    }
}

#[test]
fn an_event_has_the_time_that_an_orm_wrote_or_its_row_is_marked() {
    let (rig, hook) = (Rig::with(CONFIG), Hook::answering(204));
    rig.endpoint(&hook.url, json!({"projectId": 7}));
    let app = application(&rig);
    let insert = "INSERT INTO webhook_outbox (project_id, event_type, data, created_at, idempotency_key) VALUES";
    let good = ["1793698215250", "'2026-11-03 09:30:15.250 +00:00'", "'2026-11-03 10:30:15.25 +0100 CET'"];
    for (number, time) in good.into_iter().enumerate() {
        app.execute_batch(&format!("{insert} (7, 'a', '1', {time}, NULL), (7, 'a', '1', {time}, {number})")).unwrap();
    }
    for number in 1..=6 {
        assert!(hook.hit(number).text().contains("2026-11-03T09:30:15.250Z"), "{}", hook.hit(number).text());
    }
    // A repeated key is a duplicate, though its row is newer.
    app.execute_batch(&format!("{insert} (7, 'a', '1', 1793698299999, 0)")).unwrap();
    assert!(errors_once_relayed(&app).is_empty() && diagnosis(&rig).starts_with("ok"));

    app.execute_batch(&format!("{insert} (7, 'a', '1', '03/11/2026', NULL), (7, 'a', '1', '', NULL)")).unwrap();
    let errors = errors_once_relayed(&app);
    assert!(errors.len() == 2 && errors.iter().all(|error| error.starts_with("created_at: ")), "{errors:?}");
    assert!(diagnosis(&rig).contains("created_at") && events(&rig).len() == 6);
}

#[test]
fn a_row_always_gets_the_same_event_id() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    app.execute_batch(
        "INSERT INTO webhook_outbox (id, uid, created_at, project_id, event_type, data) VALUES
         (1, 'one', '2026-11-03 09:30:15.250', 7, 'a', '1'), (2, 'two', 1793698215250, 7, 'a', '1'),
         (3, x'ff00fe', '2026-11-03 09:30:15.250 +00:00', 7, 'a', '1'), (4, hex(zeroblob(1500)), 1793698215, 7, 'a', '1')",
    )
    .unwrap();
    assert!(errors_once_relayed(&app).is_empty());
    let ids: Vec<_> = events(&rig).iter().rev().map(|event| event["id"].text().to_owned()).collect();
    assert_eq!(
        ids,
        [
            "evt_01a1a0beb55200000c43dbb5f7d0e68b",
            "evt_0000000000000000df5a17c9f7f788d7",
            "evt_00000000000000004c48661ae2f4e852",
            "evt_0000000000000000ed687faa7f180dfc"
        ]
    );
}

#[test]
fn a_table_that_would_lose_rows_or_times_is_reported() {
    let faults = [
        ("INTEGER PRIMARY KEY", "SERIAL PRIMARY KEY", "`id`"),
        ("'now')", "'now', 'localtime')", "local time"),
        ("%Y-%m-%dT%H:%M:%fZ", "%d/%m/%Y", "`created_at`"),
        ("subject ", "topic ", "subject"),
    ];
    for (right, wrong, named) in faults {
        let mut rig = Rig::stopped(CONFIG);
        let schema = rig.run(&["outbox", "schema", "sqlite"], 0).replace(right, wrong);
        let app = Connection::open(rig.path("app.db")).unwrap();
        app.execute_batch(&format!("{schema} {INSERT} (7, 'a', '1')")).unwrap();
        rig.start();
        wait_until("the reason", || rig.log().contains(named));
        wait_until_up(&rig, false);
        assert!(diagnosis(&rig).starts_with("FAIL") && diagnosis(&rig).contains(named));
    }
}

#[test]
fn a_database_in_utf16_is_relayed() {
    let mut rig = Rig::stopped(CONFIG);
    let app = Connection::open(rig.path("app.db")).unwrap();
    app.execute_batch("PRAGMA encoding = 'UTF-16'; CREATE TABLE orders (note TEXT)").unwrap();
    application(&rig).execute_batch(&format!("{INSERT} (7, 'a', '\"é\"')")).unwrap();
    rig.start();
    wait_for_rows(&rig, 1);
    assert_eq!(events(&rig)[0]["data"], "é");
}

#[test]
fn an_outbox_is_down_while_its_events_cannot_be_stored() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    wait_until_up(&rig, true);
    let limit_files = |bytes| {
        let limit = rustix::process::Rlimit { current: bytes, maximum: None };
        rustix::process::prlimit(Some(rig.pid()), rustix::process::Resource::Fsize, limit).unwrap();
    };
    limit_files(Some(4096));
    app.execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
    wait_until_up(&rig, false);
    wait_until("the lag to grow", || rig.metric("outbox_lag_seconds{outbox=\"1\"}") > Some(1.0));
    limit_files(None);
    wait_for_rows(&rig, 1);
    wait_until_up(&rig, true);
}

#[test]
fn a_statement_that_never_ends_is_interrupted() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    app.execute_batch(&format!(
        "CREATE VIEW endless AS WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n FROM numbers) SELECT n FROM numbers;
         CREATE TRIGGER slow BEFORE DELETE ON webhook_outbox BEGIN SELECT count(*) FROM endless; END;
         {INSERT} (7, 'a', '1')"
    ))
    .unwrap();
    wait_until("the deadline", || rig.log().contains("a query timed out"));
    app.execute_batch("DROP TRIGGER slow").unwrap();
    assert_eq!((errors_once_relayed(&app).len(), events(&rig).len()), (0, 1));
}
