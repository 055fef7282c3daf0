//! A batch with so many deliveries that they get their rows in slices.

use rusqlite::Connection;

use crate::support::*;

const ENDPOINTS: i64 = 100;
const EVENTS: i64 = 300;
const PENDING: &str = "queue_depth{status=\"pending\"}";

/// Sending is paused, so every delivery stays in the queue.
fn rig_with_endpoints(hook: &Hook) -> (Rig, Vec<Value>) {
    let rig = Rig::new();
    let mut endpoints = vec![rig.endpoint(&hook.url, json!({"ordered": true}))];
    endpoints.extend((1..ENDPOINTS).map(|_| rig.endpoint(&hook.url, json!({}))));
    rig.call("sending.pause", json!({}));
    (rig, endpoints)
}

fn batch() -> Value {
    let event = |n| json!({"projectId": "shop", "type": "a", "idempotencyKey": format!("k{n}"), "data": n});
    json!({"events": Vec::from_iter((0..EVENTS).map(event))})
}

fn count(file: &Connection, rows: &str) -> i64 {
    file.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
}

/// Publishes the batch while no slice can be written, as on a full disk, and then lifts that.
fn publish_without_slices(rig: &Rig) -> Connection {
    let file = Connection::open(rig.path("hooklite.db")).unwrap();
    file.execute_batch("CREATE TRIGGER fault BEFORE DELETE ON deferred BEGIN SELECT raise(ABORT, 'no'); END").unwrap();
    assert_eq!(rig.call("events.publishBatch", batch())["items"][EVENTS as usize - 1]["deliveries"], ENDPOINTS);
    file.execute_batch("DROP TRIGGER fault").unwrap();
    assert!(count(&file, "deliveries") < ENDPOINTS * EVENTS / 2 && count(&file, "events") == EVENTS);
    assert!(rig.log().contains("writing a batch's deliveries"));
    file
}

#[test]
fn every_delivery_is_there_by_the_answer_and_is_sent() {
    let hook = Hook::answering(204);
    let (rig, endpoints) = rig_with_endpoints(&hook);
    rig.call("events.publishBatch", batch());
    assert_eq!(rig.metric(PENDING), Some((ENDPOINTS * EVENTS) as f64));
    let (last, others) = endpoints.split_last().unwrap();
    others.iter().for_each(|endpoint| drop(rig.on("endpoints.disable", endpoint)));
    rig.call("sending.resume", json!({}));
    rig.drain(last);
    let mut numbers = Vec::from_iter(hook.hits().iter().map(|hit| hit.json()["data"].as_i64().unwrap()));
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..EVENTS));
}

#[test]
fn a_start_writes_the_rows_that_a_crash_has_left_but_none_for_what_was_removed_meanwhile() {
    let hook = Hook::answering(204);
    let (mut rig, endpoints) = rig_with_endpoints(&hook);
    let file = publish_without_slices(&rig);
    assert_eq!(rig.on("endpoints.get", &endpoints[0])["queued"], EVENTS, "an ordered endpoint's are never deferred");
    let newest = rig.call("events.list", json!({"projectId": "shop", "limit": 1}))["items"][0]["id"].take();
    rig.call("events.erase", json!({"projectId": "shop", "id": newest}));
    rig.on("endpoints.delete", &endpoints[1]);
    rig.kill();
    rig.start();
    assert_eq!(count(&file, "deferred"), 0);
    assert_eq!(rig.metric(PENDING), Some(((ENDPOINTS - 1) * (EVENTS - 1)) as f64));
    let repeated = rig.call("events.publishBatch", batch());
    assert!(repeated["items"].as_array().unwrap().iter().all(|item| item["duplicate"] == true));
}

#[test]
fn a_deleted_projects_deferred_deliveries_are_never_sent() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    for _ in 0..ENDPOINTS {
        rig.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url}));
    }
    rig.call("sending.pause", json!({}));
    let file = publish_without_slices(&rig);
    rig.call("projects.delete", json!({"id": "shop"}));
    rig.stop();
    rig.start();
    assert_eq!((count(&file, "deferred"), count(&file, "deliveries")), (0, 0));
}

#[test]
fn a_cancel_finds_deferred_deliveries_and_a_damaged_list_holds_up_no_other() {
    let hook = Hook::answering(204);
    let (rig, endpoints) = rig_with_endpoints(&hook);
    let file = publish_without_slices(&rig);
    file.execute("UPDATE deferred SET deliveries = '[' WHERE event = (SELECT min(event) FROM deferred)", []).unwrap();
    assert_eq!(rig.call("deliveries.cancelMatching", json!({"endpointId": endpoints[1]["id"]}))["count"], EVENTS - 1);
    assert_eq!(count(&file, "deferred"), 1);
}
