//! `webhooks.*`

use crate::support::*;

fn shop() -> Value {
    json!({"projectId": "shop"})
}

fn save(rig: &Rig, url: &str) -> Value {
    rig.call("webhooks.save", merged(shop(), json!({"url": url})))
}

fn listed(rig: &Rig) -> Vec<Value> {
    rig.call("webhooks.deliveries", shop())["items"].as_array().unwrap().clone()
}

#[test]
fn the_destination_gets_later_events_and_shows_its_secret_once() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    assert_eq!(rig.call("webhooks.get", shop()), json!({"configured": false}));
    assert_eq!(rig.publish(json!({}))["deliveries"], 0);
    rig.refused("webhooks.save", merged(shop(), json!({"url": format!("{}?a", hook.url)})), Code::Invalid);
    let saved = save(&rig, &hook.url);
    assert_eq!(hex::decode(saved["secret"].text()).unwrap().len(), 32);
    assert_eq!(save(&rig, &hook.url), json!({"configured": true, "url": hook.url}));
    assert!(rig.call("webhooks.get", shop()).as_object().unwrap().keys().eq([
        "configured",
        "url",
        "createdAt",
        "updatedAt"
    ]));

    rig.publish_many("shop", 59);
    let event = rig.publish(json!({}));
    let newest =
        wait_for("the last delivery", || listed(&rig).into_iter().next().filter(|item| item["status"] == "delivered"));
    assert!(
        newest["id"] == event["id"]
            && listed(&rig).len() == 50
            && hook.hit(1).verifies("feedbacks", &saved, &rig.clock)
    );

    assert!(rig.items("endpoints.list", shop()).is_empty());
    let delivery = &rig.items("deliveries.list", shop())[0];
    rig.refused("endpoints.delete", json!({"id": delivery["endpointId"]}), Code::NotFound);
}

#[test]
fn pending_attempts_use_a_rotated_secret() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let old = save(&rig, &hook.url);
    rig.publish(json!({}));
    wait_until("the first attempt", || listed(&rig)[0]["attempts"] == 1);
    let new = rig.call("webhooks.rotate", shop());
    rig.clock.step(60_000);
    assert_eq!([&old, &new].map(|holder| hook.hit(2).verifies("feedbacks", holder, &rig.clock)), [false, true]);
}

#[test]
fn disabling_removes_what_is_pending_and_a_later_save_starts_anew() {
    let (rig, healthy, (hanging, latch)) = (Rig::steered(""), Hook::answering(204), Hook::held(500));
    let old = save(&rig, &healthy.url);
    rig.publish(json!({}));
    wait_until("the first delivery", || listed(&rig)[0]["status"] == "delivered");
    save(&rig, &hanging.url);
    rig.publish_many("shop", 20);
    hanging.hit(4);
    assert_eq!(rig.call("webhooks.disable", shop()), json!({"configured": false}));
    assert_eq!((rig.publish(json!({}))["deliveries"].take(), listed(&rig).len()), (json!(0), 1));
    rig.refused("webhooks.rotate", shop(), Code::NotFound);

    assert_ne!(save(&rig, &healthy.url)["secret"].text(), old["secret"].text());
    drop(latch);
    rig.flush();
    rig.skip(3_600_000);
    rig.flush();
    assert_eq!((healthy.count(), hanging.count(), listed(&rig).len()), (1, 4, 1));
}

#[test]
fn a_save_that_overtakes_a_disable_gets_none_of_the_discarded_deliveries() {
    let (rig, new, (old, _latch)) = (Rig::steered(""), Hook::answering(204), Hook::held(500));
    // An address needs no lookup, so only the second save waits for one.
    save(&rig, &old.url.replace("localhost", "127.0.0.1"));
    rig.publish_many("shop", 5000);
    let api: &Api = &rig;
    std::thread::scope(|scope| {
        let lookups = rig.addresses.lock();
        scope.spawn(|| api.call("webhooks.save", merged(shop(), json!({"url": new.url}))));
        scope.spawn(|| api.call("webhooks.disable", shop()));
        wait_until("the disable to begin", || api.call("webhooks.get", shop())["configured"] == false);
        drop(lookups);
    });
    assert_gets_only_new_events(&rig, &new);
}

#[test]
fn a_save_after_a_disable_that_was_cut_short_gets_none_of_the_discarded_deliveries() {
    let (mut rig, hook) = (Rig::stopped(""), Hook::answering(204));
    rig.start_as(rig.command(&["serve", "--paused"]));
    save(&rig, &hook.url);
    rig.publish_many("shop", 1200);
    rig.stop();
    let file = rusqlite::Connection::open(rig.path("hooklite.db")).unwrap();
    file.execute("UPDATE endpoints SET state = 'retired'", []).unwrap();
    drop(file);
    // A paused daemon does no housekeeping, so the save finds the deliveries still there.
    rig.start_as(rig.command(&["serve", "--paused"]));
    save(&rig, &hook.url);
    rig.stop();
    rig.start();
    assert_gets_only_new_events(&rig, &hook);
}

#[track_caller]
fn assert_gets_only_new_events(rig: &Rig, hook: &Hook) {
    rig.publish(json!({}));
    wait_until("the new event", || listed(rig)[0]["status"] == "delivered");
    assert_eq!((hook.count(), listed(rig).len()), (1, 1));
    assert_eq!(rig.metric("queue_depth{status=\"pending\"}"), Some(0.0));
}
