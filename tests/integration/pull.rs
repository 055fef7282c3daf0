//! Endpoints whose receiver fetches its events.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

fn pull_endpoint(rig: &Rig, extra: Value) -> Value {
    rig.call("endpoints.create", merged(json!({"projectId": "shop", "pull": true}), extra))
}

pub fn get(rig: &Rig, endpoint: &Value, secret: &Value, query: &str) -> (u16, Value) {
    let path = endpoint["pullUrl"].as_str().unwrap().splitn(4, '/').last().unwrap();
    let secret = secret.as_str().unwrap();
    let request = format!("GET /{path}?{query} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n\r\n");
    let (status, _, body) = rig.connect().send(request).answer();
    (status, serde_json::from_str(&body).unwrap())
}

/// The `number` in each item's data, and the next cursor.
fn pull(rig: &Rig, endpoint: &Value, after: &str, limit: u32) -> (Vec<u64>, String) {
    let (status, page) = get(rig, endpoint, &endpoint["secret"], &format!("after={after}&limit={limit}"));
    assert_eq!(status, 200, "{page}");
    let numbers = page["items"].as_array().unwrap().iter().map(|item| item["body"]["data"]["number"].as_u64().unwrap());
    (numbers.collect(), page["next"].as_str().unwrap().to_owned())
}

fn publish(rig: &Rig, number: u64) -> Value {
    rig.publish(json!({"data": {"number": number}}))
}

#[test]
fn an_event_is_given_again_until_its_cursor_comes_back() {
    let rig = Rig::new();
    let endpoint = pull_endpoint(&rig, json!({}));
    assert_eq!(json!([endpoint["url"], endpoint["kind"]]), json!([null, "pull"]));
    let first = publish(&rig, 1);
    (2..=3).for_each(|number| drop(publish(&rig, number)));
    let (_, page) = get(&rig, &endpoint, &endpoint["secret"], "");
    assert_eq!(json!([page["items"][0]["id"], page["items"][0]["type"]]), json!([first["id"], "order.paid"]));

    let (numbers, next) = pull(&rig, &endpoint, "", 2);
    assert_eq!((numbers, rig.deliveries(&endpoint, "pending").len()), (vec![1, 2], 3));
    assert_eq!(rig.metric("oldest_due_age_seconds"), Some(0.0));
    let (numbers, last) = pull(&rig, &endpoint, &next, 2);
    assert_eq!((numbers, rig.deliveries(&endpoint, "delivered").len()), (vec![3], 2));
    assert_eq!(pull(&rig, &endpoint, &next, 2).0, [3]);
    assert_eq!(pull(&rig, &endpoint, &last, 2), (vec![], last));
    assert_eq!(rig.on("endpoints.get", &endpoint)["queued"], 0);
}

#[test]
fn a_client_that_crashes_and_a_daemon_that_is_killed_lose_nothing_and_keep_the_order() {
    let (mut rig, mut random) = (Rig::new(), StdRng::seed_from_u64(7));
    let endpoint = pull_endpoint(&rig, json!({}));
    let (mut published, mut kept, mut after) = (0, Vec::new(), String::new());
    for round in 0..rounds(60) {
        for _ in 0..random.random_range(0..4) {
            published += 1;
            publish(&rig, published);
        }
        if round % 20 == 10 {
            rig.kill();
            rig.start();
        }
        let (numbers, next) = pull(&rig, &endpoint, &after, random.random_range(1..6));
        let has_crashed_before_saving = random.random_bool(0.3);
        if !has_crashed_before_saving {
            kept.extend(numbers);
            after = next;
        }
    }
    kept.extend(pull(&rig, &endpoint, &after, 1000).0);
    assert_eq!(kept, Vec::from_iter(1..=published));
}

#[test]
fn filters_backfill_replay_and_cancel_work_as_for_any_endpoint() {
    let rig = Rig::new();
    (1..=2).for_each(|number| drop(publish(&rig, number)));
    let endpoint = pull_endpoint(&rig, json!({"filter": {"/number": [1, 3, 4]}}));
    (3..=5).for_each(|number| drop(publish(&rig, number)));
    rig.on("deliveries.cancel", &rig.deliveries(&endpoint, "pending")[0]);
    let (numbers, before_backfill) = pull(&rig, &endpoint, "", 10);
    assert_eq!(numbers, [3]);

    rig.call("endpoints.backfill", json!({"id": endpoint["id"], "since": "2020-01-01T00:00:00Z"}));
    rig.call("deliveries.replayMatching", json!({"endpointId": endpoint["id"], "status": "cancelled"}));
    assert_eq!(pull(&rig, &endpoint, &before_backfill, 10).0, [1, 4]);
}

#[test]
fn nothing_is_given_or_passed_over_while_disabled_or_paused() {
    let rig = Rig::new();
    let endpoint = pull_endpoint(&rig, json!({"projectId": null, "workspaceId": "acme"}));
    for (number, project) in [(1, "a"), (2, "b"), (3, "a")] {
        rig.publish(json!({"projectId": project, "workspaceId": "acme", "data": {"number": number}}));
    }
    rig.on("endpoints.disable", &endpoint);
    let (numbers, next) = pull(&rig, &endpoint, "", 10);
    assert!(numbers.is_empty());
    rig.on("endpoints.enable", &endpoint);
    rig.call("sending.pause", json!({"projectId": "b"}));
    let (numbers, next) = pull(&rig, &endpoint, &next, 10);
    assert_eq!(numbers, [1]);
    rig.call("sending.resume", json!({"projectId": "b"}));
    assert_eq!(pull(&rig, &endpoint, &next, 10).0, [2, 3]);
}

#[test]
fn only_its_own_secret_and_cursor_are_taken() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let (endpoint, other) = (pull_endpoint(&rig, json!({})), pull_endpoint(&rig, json!({})));
    publish(&rig, 1);
    assert_eq!(get(&rig, &endpoint, &other["secret"], "").0, 401);
    let regular = rig.endpoint(&hook.url, json!({}));
    let as_if_pull = json!({"pullUrl": format!("http://host/pull/{}", regular["id"].as_str().unwrap())});
    assert_eq!(get(&rig, &as_if_pull, &regular["secret"], "").0, 401);

    let others_cursor = pull(&rig, &other, "", 10).1;
    for (query, field) in [(format!("after={others_cursor}"), "after"), ("limit=0".into(), "limit")] {
        let (status, refusal) = get(&rig, &endpoint, &endpoint["secret"], &query);
        assert_eq!((status, refusal["error"]["field"].as_str()), (400, Some(field)));
    }

    let rotated = rig.on("endpoints.rotate", &endpoint);
    assert_eq!([&endpoint, &rotated].map(|holder| get(&rig, &endpoint, &holder["secret"], "").0), [200, 200]);
    rig.on("endpoints.endOverlap", &endpoint);
    assert_eq!([&endpoint, &rotated].map(|holder| get(&rig, &endpoint, &holder["secret"], "").0), [401, 200]);
}

#[test]
fn settings_for_sending_are_refused() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = pull_endpoint(&rig, json!({}));
    for setting in [json!({"url": hook.url}), json!({"headers": {"x-a": "b"}}), json!({"rateLimit": 1})] {
        rig.refused(
            "endpoints.create",
            merged(json!({"projectId": "shop", "pull": true}), setting.clone()),
            Code::Invalid,
        );
        rig.refused("endpoints.update", merged(json!({"id": endpoint["id"]}), setting), Code::Invalid);
    }
    let private_key = json!({"projectId": "shop", "pull": true, "secret": format!("whsk_{}=", "A".repeat(43))});
    assert!(rig.refused("endpoints.create", private_key, Code::Invalid).contains("ed25519"));
    rig.refused("endpoints.test", json!({"id": endpoint["id"]}), Code::Conflict);
}

#[test]
fn a_cursor_from_the_daemon_that_a_project_has_left_acknowledges_nothing() {
    let (old, mut new) = (Rig::new(), Rig::stopped(""));
    let endpoint = pull_endpoint(&old, json!({}));
    old.run(&["backup", "snapshot.db"], 0);
    new.run(&["import", old.path("snapshot.db").to_str().unwrap(), "--project-id", "shop"], 0);
    new.start();
    publish(&new, 1);
    publish(&old, 2);
    let old_cursor = pull(&old, &endpoint, "", 10).1;
    assert_eq!(get(&new, &endpoint, &endpoint["secret"], &format!("after={old_cursor}")).0, 400);
    assert_eq!(pull(&new, &endpoint, "", 10).0, [1]);
}

#[test]
fn a_damaged_payload_fails_alone() {
    let mut rig = Rig::new();
    let endpoint = pull_endpoint(&rig, json!({}));
    (1..=3).for_each(|number| drop(publish(&rig, number)));
    rig.stop();
    let damage = r#"UPDATE payloads SET data = '{' WHERE data LIKE '%1%'; DELETE FROM payloads WHERE data LIKE '%2%'"#;
    rusqlite::Connection::open(rig.path("hooklite.db")).unwrap().execute_batch(damage).unwrap();
    rig.start();
    assert_eq!((pull(&rig, &endpoint, "", 1).0, rig.deliveries(&endpoint, "failed").len()), (vec![3], 2));
}

#[test]
fn a_delivery_that_was_fetched_before_its_cancel_is_delivered_once_acknowledged() {
    let rig = Rig::new();
    let endpoint = pull_endpoint(&rig, json!({}));
    (1..=2).for_each(|number| drop(publish(&rig, number)));
    let (_, next) = pull(&rig, &endpoint, "", 1);
    let [unseen, fetched] = rig.deliveries(&endpoint, "pending").try_into().unwrap();
    let in_flight = [&fetched, &unseen].map(|delivery| rig.on("deliveries.cancel", delivery)["inFlight"].take());
    assert_eq!(in_flight, [true, false]);
    assert!(pull(&rig, &endpoint, &next, 10).0.is_empty());
    let status = [&fetched, &unseen].map(|delivery| rig.on("deliveries.get", delivery)["status"].take());
    assert_eq!(status, ["delivered", "cancelled"]);
    assert_eq!(rig.on("endpoints.get", &endpoint)["queued"], 0);
}

#[test]
fn a_client_that_has_stopped_is_reported_and_a_daily_one_is_not() {
    const HOUR: i64 = 3_600_000;
    let rig = Rig::steered("");
    let [stopped, daily] = [(); 2].map(|()| pull_endpoint(&rig, json!({})));
    let take_one = |endpoint| pull(&rig, endpoint, &pull(&rig, endpoint, "", 1).1, 1);
    let open = || rig.items("notifications.list", json!({"open": true}));
    (1..=5).for_each(|number| drop(publish(&rig, number)));
    for _ in 0..3 {
        assert!(open().is_empty());
        take_one(&daily);
        rig.skip(20 * HOUR);
    }
    wait_until("the warning", || !open().is_empty());
    let [warning] = open().try_into().unwrap();
    assert_eq!(json!([warning["type"], warning["endpointId"]]), json!(["endpoint.failing", stopped["id"]]));

    take_one(&stopped);
    let all = rig.items("notifications.list", json!({}));
    assert_eq!((all.len(), all[0]["type"].text(), open().len()), (2, "endpoint.recovered", 0));
}
