//! Cancelling, replaying and backfilling.

use crate::page::Browser;
use crate::support::*;

#[track_caller]
fn count(api: &Api, operation: &str, input: Value) -> u64 {
    api.call(operation, input)["count"].as_u64().unwrap()
}

fn dry(input: &Value) -> Value {
    merged(input.clone(), json!({"dryRun": true}))
}

fn data_received(hook: &Hook) -> Vec<u64> {
    hook.hits().iter().map(|hit| hit.json()["data"].as_u64().unwrap()).collect()
}

#[test]
fn replaying_all_that_failed_sends_them_oldest_first_and_none_that_were_cancelled() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({"maxInFlight": 1}));
    rig.publish_many("shop", 5);
    rig.drain(&endpoint);
    rig.on("endpoints.disable", &endpoint);
    for number in 10..13 {
        rig.publish(json!({"type": "order.wrong", "data": number}));
    }
    let wrong = json!({"type": "order.wrong"});
    assert_eq!(count(&rig, "deliveries.cancelMatching", dry(&wrong)), 3);
    assert_eq!(rig.deliveries(&endpoint, "held").len(), 3);
    assert_eq!(rig.call("deliveries.cancelMatching", wrong), json!({"count": 3}));

    hook.answer_with(204);
    rig.on("endpoints.enable", &endpoint);
    assert_eq!(count(&rig, "deliveries.replayMatching", json!({"dryRun": true})), 5);
    assert_eq!(rig.call("deliveries.replayFailed", json!({"endpointId": endpoint["id"]})), json!({"replayed": 5}));
    rig.drain(&endpoint);
    assert_eq!(count(&rig, "deliveries.replayMatching", json!({})), 0);
    assert_eq!(data_received(&hook)[5..], [0, 1, 2, 3, 4]);

    assert_eq!(count(&rig, "deliveries.replayMatching", json!({"status": "cancelled"})), 3);
    rig.drain(&endpoint);
    assert_eq!(data_received(&hook)[10..], [10, 11, 12]);
    assert_eq!(count(&rig, "deliveries.replayMatching", json!({"status": "delivered", "dryRun": true})), 8);
}

#[test]
fn cancelling_misses_none_of_the_deliveries_that_fail_meanwhile() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(500));
    for _ in 0..8 {
        rig.tuned_endpoint(&hook.url, json!({"retry": ["1h"]}), json!({}));
    }
    rig.publish_many("shop", 500);
    hook.hit(8);
    let api = Api::clone(&rig);
    std::thread::scope(|scope| {
        let cancelling = scope.spawn(|| count(&api, "deliveries.cancelMatching", json!({"status": "pending"})));
        let newest_operation = || rig.call("audit.list", json!({"limit": 1}))["items"][0]["operation"].take();
        wait_until("the first slice", || newest_operation() == "deliveries.cancelMatching");
        drop(latch);
        assert_eq!(cancelling.join().unwrap(), 4000);
    });
    assert_eq!(rig.metric("queue_depth{status=\"pending\"}"), Some(0.0));
}

#[test]
fn a_cancel_says_if_an_attempt_is_in_flight() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(204));
    let endpoint = rig.endpoint(&hook.url, json!({"maxInFlight": 1}));
    rig.publish_many("shop", 2);
    hook.hit(1);
    let cancel = |delivery: &Value| rig.on("deliveries.cancel", delivery);
    let answers: Vec<_> = rig.deliveries(&endpoint, "pending").iter().map(cancel).collect();
    let said: Value = answers.iter().map(|answer| json!([answer["status"], answer["inFlight"]])).collect();
    assert_eq!(said, json!([["cancelled", false], ["cancelled", true]]));
    drop(latch);
    wait_until("the outcome", || rig.on("deliveries.get", &answers[1])["status"] == "delivered");
    assert_eq!(rig.on("deliveries.get", &answers[0])["status"], "cancelled");
}

#[test]
fn a_links_user_can_replay_what_they_cancelled_but_not_what_a_key_did() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.on("endpoints.disable", &endpoint);
    rig.publish_many("shop", 2);
    let held = rig.deliveries(&endpoint, "held");
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    let mut act =
        |delivery: &Value, action| guest.post(&format!("/ui/deliveries/{}/{action}", delivery["id"].text()), "");
    act(&held[0], "cancel");
    assert_eq!(count(&rig, "deliveries.cancelMatching", json!({"projectId": "shop"})), 1);
    held.iter().for_each(|delivery| drop(act(delivery, "replay")));
    let statuses: Value = held.iter().map(|delivery| rig.on("deliveries.get", delivery)["status"].take()).collect();
    assert_eq!(statuses, json!(["held", "cancelled"]));
}

#[test]
fn the_single_destinations_list_keeps_its_members_and_its_statuses() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let shop = json!({"projectId": "shop"});
    rig.call("webhooks.save", json!({"projectId": "shop", "url": hook.url}));
    rig.call("sending.pause", json!({}));
    let event = rig.publish(json!({"subject": "order-1"}));
    assert_eq!(count(&rig, "deliveries.cancelMatching", shop.clone()), 1);
    let logged = rig.items("deliveries.list", shop.clone()).remove(0);
    assert_eq!(
        json!([logged["status"], logged["subject"], logged["projectId"]]),
        json!(["cancelled", "order-1", "shop"])
    );
    let item = json!({
        "id": event["id"],
        "status": "failed",
        "attempts": 0,
        "lastStatus": null,
        "createdAt": logged["createdAt"],
        "nextAttemptAt": null,
        "deliveredAt": null,
    });
    assert_eq!(rig.call("webhooks.deliveries", shop), json!({"items": [item]}));
}

#[test]
fn a_wrong_selection_names_its_field() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    let backwards = json!({"since": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"});
    let mut cases = vec![
        ("deliveries.cancelMatching", json!({}), "projectId"),
        ("deliveries.cancelMatching", json!({"dryRun": true, "type": null}), "projectId"),
        ("deliveries.cancelMatching", json!({"status": "failed"}), "status"),
        ("deliveries.replayMatching", json!({"status": "pending"}), "status"),
        ("deliveries.replayFailed", merged(json!({"endpointId": endpoint["id"]}), backwards.clone()), "since"),
        ("endpoints.backfill", merged(json!({"id": endpoint["id"]}), backwards.clone()), "since"),
        ("endpoints.backfill", json!({"id": endpoint["id"]}), "since"),
        ("events.erase", json!({"projectId": "shop"}), "subject"),
        ("events.erase", json!({"projectId": "shop", "subject": ""}), "subject"),
        ("events.erase", json!({"subject": "a"}), "projectId"),
    ];
    for operation in ["deliveries.list", "deliveries.cancelMatching", "deliveries.replayMatching"] {
        cases.push((operation, backwards.clone(), "since"));
        for (field, value) in [
            ("type", "a, b"),
            ("type", ""),
            ("type", "order.{paid,sent}"),
            ("type", "order.[a-z]+"),
            ("type", "order.?"),
            ("type", "^order.(paid|sent)$"),
            ("subject", ""),
            ("projectId", ""),
            ("status", "lost"),
            ("until", "yesterday"),
            ("subjcet", "a"),
        ] {
            cases.push((operation, json!({field: value}), field));
        }
    }
    // What looks like another syntax is taken if it is a type's own name.
    rig.publish(json!({"type": "c++.built"}));
    assert_eq!(rig.items("deliveries.list", json!({"type": "c++.*"})).len(), 1);

    let mut wrong = Vec::new();
    for (operation, input, field) in cases {
        let found = rig.client.call(operation, input.clone()).map_err(|error| (error.code, error.field));
        if found != Err((Code::Invalid, Some(field.to_owned()))) {
            wrong.push(format!("{operation} {input}: {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_backfill_sends_once_what_the_endpoint_subscribes_to_under_the_same_ids() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let wanted = json!({"data": {"country": "NL"}});
    let too_old = rig.publish(wanted.clone());
    let published_at = rig.call("events.get", json!({"projectId": "shop", "id": too_old["id"]}))["createdAt"].take();
    let since = hooklite::model::Time(millis(&published_at) + 1);
    wait_until("a later time", || rig.clock.now() > since);
    let missed =
        [wanted.clone(), merged(wanted.clone(), json!({"idempotencyKey": "k"}))].map(|event| rig.publish(event));
    for unwanted in [
        json!({"type": "user.created"}),
        json!({"data": {"country": "DE"}}),
        json!({"projectId": "other"}),
        json!({"subject": "erased"}),
    ] {
        rig.publish(merged(wanted.clone(), unwanted));
    }
    rig.call("events.erase", json!({"projectId": "shop", "subject": "erased"}));
    let endpoint =
        rig.endpoint(&hook.url, json!({"eventTypes": ["order.*"], "filter": {"/country": "NL"}, "maxInFlight": 1}));
    let live = rig.publish(wanted);

    let input = json!({"id": endpoint["id"], "since": since});
    assert_eq!(count(&rig, "endpoints.backfill", dry(&input)), 2);
    assert_eq!([0; 2].map(|_| count(&rig, "endpoints.backfill", input.clone())), [2, 0]);
    rig.drain(&endpoint);
    let received: Value = hook.hits().iter().map(|hit| json!(hit.header("webhook-id"))).collect();
    assert_eq!(received, json!([live["id"], missed[0]["id"], missed[1]["id"]]));
    let earlier = json!({"id": endpoint["id"], "since": "2020-01-01T00:00:00Z", "until": published_at});
    assert_eq!(count(&rig, "endpoints.backfill", earlier), 1);
    assert_eq!(hook.hit(4).json()["id"], too_old["id"]);
}

#[test]
fn a_repeat_after_a_kill_does_exactly_the_rest() {
    const EVENTS: u64 = 4000;
    let (mut rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("sending.pause", json!({}));
    rig.publish_many("shop", EVENTS as usize);
    let endpoint = rig.endpoint(&hook.url, json!({}));
    for (operation, input, queued) in [
        ("endpoints.backfill", json!({"id": endpoint["id"], "since": "2020-01-01T00:00:00Z"}), EVENTS),
        ("deliveries.cancelMatching", json!({"projectId": "shop"}), 0),
        ("deliveries.replayMatching", json!({"status": "cancelled"}), EVENTS),
    ] {
        let audited_count = |api: &Api| {
            let newest = api.call("audit.list", json!({"limit": 1}))["items"][0].take();
            newest["changes"]["count"].as_u64().filter(|_| newest["operation"] == operation)
        };
        let (client, same_input) = (rig.client.clone(), input.clone());
        let interrupted = std::thread::spawn(move || client.call(operation, same_input));
        wait_for("the first slice", || audited_count(&rig));
        rig.kill();
        drop(interrupted.join().unwrap());
        rig.start();
        let done = audited_count(&rig).unwrap();
        assert_eq!(count(&rig, operation, input), EVENTS - done, "{operation}");
        assert_eq!(rig.on("endpoints.get", &endpoint)["queued"], queued, "{operation}");
    }
    assert_eq!(count(&rig, "deliveries.cancelMatching", json!({"status": "pending", "dryRun": true})), EVENTS);
}

#[test]
fn an_attempt_keeps_the_url_that_it_went_to() {
    let (rig, old, new) = (Rig::new(), Hook::answering(500), Hook::answering(204));
    let endpoint = rig.tuned_endpoint(&old.url, json!({"retry": ["1h"]}), json!({}));
    rig.publish(json!({}));
    rig.latest(&endpoint, "pending", 1);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": new.url}));
    let history = rig.latest(&endpoint, "delivered", 2)["history"].take();
    assert_eq!(json!([history[0]["url"], history[1]["url"]]), json!([old.url, new.url]));
}

#[test]
fn a_links_user_cannot_backfill_what_a_key_cancelled_by_deleting_the_endpoint() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let old = rig.endpoint(&hook.url, json!({}));
    rig.call("sending.pause", json!({}));
    rig.publish(json!({}));
    assert_eq!(count(&rig, "deliveries.cancelMatching", json!({"projectId": "shop"})), 1);
    rig.publish(json!({}));
    let new = rig.endpoint(&hook.url, json!({}));
    rig.on("endpoints.delete", &old);
    let file = rusqlite::Connection::open(rig.path("hooklite.db")).unwrap();
    wait_until("the rows to go", || !file.prepare("SELECT 1 FROM deliveries").unwrap().exists([]).unwrap());
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    guest.post(&format!("/ui/deliveries/all/backfill?project=shop&endpointId={}", new["id"].text()), "");
    assert_eq!(rig.deliveries(&new, "pending").len(), 1);
}

#[test]
fn a_mistyped_project_or_pattern_does_not_pass_for_an_empty_result() {
    let rig = Rig::new();
    rig.publish(json!({}));
    for operation in ["deliveries.cancelMatching", "deliveries.replayMatching"] {
        rig.refused(operation, json!({"projectId": "shpo"}), Code::NotFound);
        rig.refused(operation, json!({"workspaceId": "amce"}), Code::NotFound);
    }
    rig.refused("events.list", json!({"projectId": "shop", "type": "order.*"}), Code::Invalid);
}

#[test]
fn a_backfill_takes_the_notifications_that_the_endpoint_would_have_got() {
    let (rig, hook) = (Rig::new(), Hook::answering(410));
    rig.publish(json!({"workspaceId": "acme"}));
    let create = |types: Value| {
        rig.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url, "eventTypes": types}))
    };
    let listener = create(json!(["hooklite.endpoint.disabled"]));
    rig.on("endpoints.disable", &listener);
    let gone = create(json!(["hooklite.endpoint.disabled", "order.*"]));
    rig.publish(json!({"type": "order.paid"}));
    wait_until("the notification", || rig.deliveries(&listener, "held").len() == 1);
    let late = create(json!(["hooklite.endpoint.disabled"]));
    let missed = |endpoint: &Value| {
        let since = &listener["createdAt"];
        count(&rig, "endpoints.backfill", json!({"id": endpoint["id"], "since": since, "dryRun": true}))
    };
    assert_eq!((missed(&late), missed(&gone)), (1, 0), "an endpoint is not told about itself");
}
