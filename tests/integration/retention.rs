//! What is removed, and when.

use crate::support::*;

const DAY: i64 = 86_400_000;

/// A start sweeps at once. The days pass while the daemon runs, since it distrusts a long gap between runs.
fn sweep_after(rig: &mut Rig, days: i64) {
    rig.skip(days * DAY);
    rig.stop();
    rig.start_steered();
}

fn count(rig: &Rig, operation: &str, project: &str) -> usize {
    rig.items(operation, json!({"projectId": project})).len()
}

#[test]
fn rows_go_a_retention_after_they_finish_and_waiting_that_long_fails() {
    let (mut rig, hook) = (Rig::steered("retention = \"10d\""), Hook::answering(204));
    let (active, disabled) = (rig.endpoint(&hook.url, json!({})), rig.endpoint(&hook.url, json!({})));
    rig.on("endpoints.disable", &disabled);
    rig.publish(json!({"projectId": "older"}));
    rig.skip(2 * DAY);
    let keyed = json!({"idempotencyKey": "k"});
    let first = rig.publish(keyed.clone());
    rig.publish(json!({"projectId": "unheard"}));
    rig.drain(&active);

    sweep_after(&mut rig, 9);
    wait_until("the older event to go", || count(&rig, "events.list", "older") == 0);
    assert_eq!((count(&rig, "deliveries.list", "shop"), count(&rig, "events.list", "unheard")), (2, 1));

    sweep_after(&mut rig, 2);
    rig.latest(&disabled, "failed", 0);
    wait_until("the event without deliveries to go", || count(&rig, "events.list", "unheard") == 0);
    assert_eq!(
        (count(&rig, "deliveries.list", "shop"), rig.publish(keyed.clone())["duplicate"].take()),
        (1, json!(true))
    );
    let backfill = |endpoint: &Value| {
        let input = json!({"id": endpoint["id"], "since": "2020-01-01T00:00:00Z", "dryRun": true});
        rig.call("endpoints.backfill", input)["count"].take()
    };
    let new = rig.endpoint(&hook.url, json!({}));
    assert_eq!([backfill(&active), backfill(&new)], [0, 1], "a delivery that has expired was not missed");
    rig.on("endpoints.delete", &new);

    sweep_after(&mut rig, 11);
    wait_until("the event to follow its last delivery", || count(&rig, "events.list", "shop") == 0);
    assert_eq!(rig.publish(keyed), first, "the key gives the same id, and a new event");
}

#[test]
fn mass_expiry_shrinks_the_file_while_publishes_go_on() {
    let (mut rig, hook) = (Rig::steered(""), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    let events = vec![json!({"projectId": "shop", "type": "a", "data": "x".repeat(6000)}); 1000];
    (0..6).for_each(|_| drop(rig.call("events.publishBatch", json!({"events": events}))));
    rig.drain(&endpoint);
    sweep_after(&mut rig, 91);
    let (size, mut published) = (|name| rig.path(name).metadata().unwrap().len(), 0);
    wait_until("the file to shrink", || {
        rig.publish(json!({}));
        published += 1;
        assert!(size("hooklite.db-wal") < 32 << 20);
        size("hooklite.db") < 6 << 20
    });
    assert_eq!(count(&rig, "events.list", "shop"), published);
}

#[test]
fn deleting_a_project_removes_all_of_it_and_frees_its_id() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(204));
    let event = json!({"workspaceId": "acme", "idempotencyKey": "k", "data": "PAYLOAD123"});
    rig.endpoint(&hook.url, json!({}));
    let shared = rig.endpoint(&hook.url, json!({"projectId": null, "workspaceId": "acme"}));
    rig.on("endpoints.disable", &shared);
    rig.publish(event.clone());
    rig.publish_many("shop", 1200);
    let key = rig.as_new(json!({"role": "reader", "projectId": "shop"}));
    assert_eq!(key.items("events.list", json!({"projectId": "shop"})).len(), 1201);

    rig.refused("workspaces.delete", json!({"id": "acme"}), Code::Conflict);
    rig.call("projects.delete", json!({"id": "shop"}));
    key.refused("events.list", json!({"projectId": "shop"}), Code::Unauthenticated);
    assert_eq!(
        (rig.on("endpoints.get", &shared)["queued"].take(), rig.deliveries(&shared, "held").len()),
        (json!(0), 0)
    );
    rig.call("workspaces.delete", json!({"id": "acme"}));
    assert_eq!(rig.publish(event)["duplicate"], false);

    let file = rusqlite::Connection::open(rig.path("hooklite.db")).unwrap();
    let rows =
        |table| file.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, u32>(0)).unwrap();
    wait_until("the rows to go", || {
        ["projects", "events", "deliveries", "attempts", "endpoints"].map(rows) == [1, 1, 0, 0, 0]
    });
    assert_eq!(rows("keys"), 1);
    assert_eq!(rows("keys WHERE name = ''"), 1, "a restore must know that it is revoked");
    drop(file);
    rig.stop();
}

#[test]
fn a_large_deletion_gives_space_back_as_it_goes_and_keeps_other_projects_whole() {
    let mut rig = Rig::new();
    let payload = |number: usize| format!("{number:04}").repeat(5000);
    for number in 0..360 {
        rig.publish(json!({"projectId": "old", "data": "x".repeat(1_000_000)}));
        rig.publish(json!({"data": payload(number)}));
    }
    let file = rusqlite::Connection::open(rig.path("hooklite.db")).unwrap();
    let pages = |pragma| file.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0)).unwrap();
    rig.call("projects.delete", json!({"id": "old"}));
    wait_until("the file to shrink", || {
        assert!(pages("freelist_count") <= 32_768);
        pages("page_count") < 2000
    });
    assert_eq!(file.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0)).unwrap(), "ok");
    let kept = rig.items("events.list", json!({"projectId": "shop"}));
    assert_eq!(kept.len(), 360);
    for (number, event) in kept.iter().rev().enumerate() {
        assert_eq!(rig.call("events.get", json!({"projectId": "shop", "id": event["id"]}))["data"], payload(number));
    }
    drop(file);
    rig.stop();
}

#[test]
fn a_retention_that_may_mean_months_or_minutes_stops_the_start() {
    let mut rig = Rig::stopped("retention = \"6m\"");
    let printed = rig.run(&["doctor"], 1);
    assert!(printed.contains("retention: `m` is ambiguous"), "{printed}");
    assert!(rig.run(&["serve"], 1).contains("retention: `m` is ambiguous"));

    for (retention, millis) in [("6min", 360_000), ("180d", 180 * DAY)] {
        rig.configure(&format!("retention = {retention:?}"));
        rig.start_steered();
        rig.publish(json!({"projectId": "older"}));
        rig.skip(millis / 2);
        rig.publish(json!({"projectId": retention}));
        rig.skip(millis / 2 + 1000);
        sweep_after(&mut rig, 0);
        wait_until("the older event to go", || count(&rig, "events.list", "older") == 0);
        assert_eq!(count(&rig, "events.list", retention), 1);
        rig.stop();
    }
}
