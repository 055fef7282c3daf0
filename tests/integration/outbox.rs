//! The outbox in SQLite. PostgreSQL, and crashes of both sides, are in the interop tests.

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
fn an_outbox_out_of_reach_is_reported_once_and_stops_no_other() {
    let closed_port = Hook::answering(204).receiver.address;
    let rig = Rig::steered(&format!("[[outbox]]\nurl = \"postgres://app:PASSWORD123@{closed_port}/app\"\n{CONFIG}"));
    application(&rig).execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
    wait_until("the second to work", || rig.metric("outbox_up{outbox=\"2\"}") == Some(1.0) && events(&rig).len() == 1);
    wait_until("the first to fail", || rig.metric("outbox_up{outbox=\"1\"}") == Some(0.0));
    assert!(rig.items("notifications.list", json!({})).is_empty());
    rig.clock.step(300_000);
    let notification = wait_for("a notification", || rig.items("notifications.list", json!({})).pop());
    assert!(notification["type"] == "outbox.unreachable" && !notification.to_string().contains("PASSWORD123"));
    rig.clock.step(600_000);
    sleep(700);
    assert!(rig.items("notifications.list", json!({})).len() == 1 && rig.client.get("/healthz").is_ok());
}

#[test]
fn a_paused_daemon_leaves_the_outbox_alone() {
    let mut rig = Rig::stopped(CONFIG);
    application(&rig).execute_batch(&format!("{INSERT} (7, 'a', '1')")).unwrap();
    rig.start_as(rig.command(&["serve", "--paused"]));
    settle();
    assert!(events(&rig).is_empty());
}

#[test]
fn a_binary_uid_works_and_a_row_that_cannot_be_deleted_is_an_outage() {
    let rig = Rig::with(CONFIG);
    let app = application(&rig);
    app.execute_batch("INSERT INTO webhook_outbox (uid, project_id, event_type, data) VALUES (x'ff00fe', 7, 'a', '1')")
        .unwrap();
    assert!(errors_once_relayed(&app).is_empty());
    let keep = "CREATE TRIGGER keep BEFORE DELETE ON webhook_outbox BEGIN SELECT raise(IGNORE); END";
    app.execute_batch(&format!("{keep}; {INSERT} (7, 'a', '2')")).unwrap();
    wait_until("the outage", || rig.metric("outbox_up{outbox=\"1\"}") == Some(0.0));
    assert_eq!(events(&rig).len(), 2);
}
