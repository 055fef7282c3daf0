use super::save_template;
use crate::support::*;

/// Fails for an event whose data has no `order`.
const BY_ORDER: &str = "{\"order\":\n{{ data.order.id }}}";

#[test]
fn a_template_makes_the_signed_body_and_big_numbers_survive() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    save_template(
        &rig,
        "[{{ [id, type, timestamp, projectId, workspaceId, subject] }}, {{ data.big }}, {{ data.rest }}]",
    );
    let endpoint = rig.endpoint(&hook.url, json!({"workspaceId": "acme", "projectId": null, "profile": "ours"}));
    let (big, rest) = ("123456789012345678901234567890123456789012345", r#"{"price" : 1.10, "text": "\u0061\"}"}"#);
    let input = format!(
        r#"{{"projectId": "shop", "workspaceId": "acme", "type": "a.b", "subject": "7", "occurredAt": "2027-01-02T03:04:05Z",
             "data": {{"big": {big}, "rest": {rest}}}}}"#
    );
    let event: Value = serde_json::from_str(&rig.client.post("events.publish", &input).unwrap()).unwrap();
    let wanted = format!(r#"[[{},"a.b","2027-01-02T03:04:05Z","shop","acme","7"], {big}, {rest}]"#, event["id"]);
    assert_eq!(hook.hit(1).text(), wanted);
    assert!(hook.hit(1).verifies("standard", &endpoint, &rig.clock));
    assert_eq!(rig.latest(&endpoint, "delivered", 1)["body"], wanted);
}

#[test]
fn a_delivery_keeps_its_bytes_when_its_template_is_changed_or_deleted() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(500));
    save_template(&rig, r#"{"first": {{ data }}}"#);
    let endpoint = rig.endpoint(&hook.url, json!({"profile": "ours"}));
    rig.publish(json!({"data": 1}));
    let delivery = rig.latest(&endpoint, "pending", 1);
    save_template(&rig, r#"{"second": {{ data }}}"#);
    rig.on("endpoints.retryNow", &endpoint);
    rig.latest(&endpoint, "failed", 2);
    hook.answer_with(204);
    rig.publish(json!({"data": 2}));
    rig.drain(&endpoint);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "profile": "standard"}));
    rig.call("profiles.delete", json!({"name": "ours"}));
    rig.kill();
    rig.start();
    rig.on("deliveries.replay", &delivery);
    let bodies = [1, 2, 3, 4].map(|number| hook.hit(number).text().to_owned());
    assert_eq!(bodies, [r#"{"first": 1}"#, r#"{"first": 1}"#, r#"{"second": 2}"#, r#"{"first": 1}"#]);
}

#[test]
fn a_failure_to_render_fails_that_delivery_alone_until_the_template_is_mended() {
    let (rig, hook, other) = (Rig::new(), Hook::answering(204), Hook::answering(204));
    save_template(&rig, BY_ORDER);
    let endpoint = rig.endpoint(&hook.url, json!({"profile": "ours", "ordered": true}));
    rig.endpoint(&other.url, json!({}));
    rig.publish(json!({"data": {"note": "private"}}));
    let failed = rig.latest(&endpoint, "failed", 1);
    assert_eq!((&failed["lastReason"], &failed["body"]), (&json!("render_failed"), &json!("")));
    assert!(failed["renderError"].text().starts_with("line 2: undefined value"), "{failed}");
    assert_eq!(rig.on("endpoints.get", &endpoint)["failingSince"], Value::Null);
    assert_eq!(rig.items("notifications.list", json!({}))[0]["type"], "delivery.failed");
    assert!(rig.run(&["deliveries", "get", failed["id"].text()], 0).contains("line 2: undefined value"));
    other.hit(1);

    rig.publish(json!({"data": {"order": {"id": 7}}}));
    assert_eq!(hook.hit(1).json(), json!({"order": 7}));
    save_template(&rig, "{{ data.note }}");
    assert_eq!(rig.call("deliveries.replayMatching", json!({"endpointId": endpoint["id"]}))["count"], 1);
    assert_eq!(hook.hit(2).json(), "private");
    assert!(!rig.log().contains("private"));
}

#[test]
fn runaway_renderings_stay_within_memory_and_hold_up_no_one() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    save_template(&rig, "{% for n in range(data.n or 0) %}{{ 'x' * data.n }}{% endfor %}1");
    let endpoints: Vec<_> = (0..8).map(|_| rig.endpoint(&hook.url, json!({"profile": "ours"}))).collect();
    let before = rig.memory("VmHWM");
    rig.publish(json!({"data": {"n": 99_999}}));
    rig.publish(json!({"data": {"n": 0}}));
    endpoints.iter().for_each(|endpoint| rig.drain(endpoint));
    assert_eq!((hook.count(), rig.items("deliveries.list", json!({"status": "failed"})).len()), (8, 8));
    assert!(rig.memory("VmHWM") - before < 100 << 10, "{before} KiB became {}", rig.memory("VmHWM"));
}

#[test]
fn a_pull_endpoint_gets_rendered_bodies_and_a_failure_does_not_block_its_queue() {
    let rig = Rig::new();
    save_template(&rig, BY_ORDER);
    let endpoint = rig.call("endpoints.create", json!({"projectId": "shop", "pull": true, "profile": "ours"}));
    let order = |id| json!({"order": {"id": id}});
    for data in [json!({}), json!({}), json!({}), order(1), order(2), json!({})] {
        rig.publish(json!({"data": data}));
    }
    let receiver = rig.with_key(endpoint["secret"].text());
    let (mut after, mut pages) = (String::new(), Vec::new());
    for _ in 0..3 {
        let page = receiver.client.get(&format!("/pull/{}?limit=2{after}", endpoint["id"].text())).unwrap();
        let page: Value = serde_json::from_str(&page).unwrap();
        pages.push(page["items"].as_array().unwrap().iter().map(|item| item["body"].clone()).collect::<Vec<_>>());
        after = format!("&after={}", page["next"].text());
    }
    assert_eq!(json!(pages), json!([[{"order": 1}], [{"order": 2}], []]));
    let failed = rig.deliveries(&endpoint, "failed");
    assert!(failed.len() == 4 && failed.iter().all(|delivery| delivery["lastReason"] == "render_failed"));
    wait_until("the dead letters to be counted", || rig.metric("dead_letters_total") == Some(4.0));
    assert_eq!(rig.deliveries(&endpoint, "delivered").len(), 2);
    assert_eq!(rig.on("endpoints.get", &endpoint)["queued"], 0);
}
