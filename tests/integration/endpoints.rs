//! Which endpoints get an event, and changing them.

use crate::support::*;

#[test]
fn an_event_goes_to_the_endpoints_whose_scope_types_and_filter_fit() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    for (name, settings) in [
        ("all", json!({})),
        ("orders", json!({"eventTypes": ["order.*"]})),
        ("big", json!({"eventTypes": ["order.paid"], "filter": {"/tier": ["gold", "platinum"]}})),
        ("workspace", json!({"projectId": null, "workspaceId": "acme"})),
        ("stranger", json!({"projectId": "other"})),
        ("instance", json!({"projectId": null, "instance": true})),
    ] {
        rig.endpoint(&format!("{}/{name}", hook.url), settings);
    }
    for (event, wanted) in [
        (json!({"data": {"tier": "gold"}}), "all big orders workspace"),
        (json!({"data": {"tier": "tin"}}), "all orders workspace"),
        (json!({"type": "user.left"}), "all workspace"),
        (json!({"projectId": "sibling", "workspaceId": "acme"}), "workspace"),
    ] {
        let before = hook.count();
        hook.hit(before + rig.publish(event)["deliveries"].as_u64().unwrap() as usize);
        let mut reached: Vec<_> = hook.hits()[before..].iter().map(|hit| hit.target.replace("/hook/", "")).collect();
        reached.sort();
        assert_eq!(reached.join(" "), wanted);
    }
    let listed = |api: &Api| api.items("deliveries.list", json!({"projectId": "shop"})).len();
    let project_key = rig.as_new(json!({"role": "maintainer", "projectId": "shop"}));
    assert_eq!((listed(&rig), listed(&project_key)), (9, 6), "a delivery has its endpoint's scope");
}

#[test]
fn headers_that_could_forge_a_request_are_refused() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let names = [
        "Host",
        "content-length",
        "Transfer-Encoding",
        "webhook-signature",
        "X-Webhook-Id",
        "x-feedbacks-signature",
        "a b",
        "",
    ];
    let values = ["token\n", "a\r\nx-injected: 1", "é"].map(|value| json!({"x-token": value}));
    for headers in
        names.map(|name| json!({name: "1"})).into_iter().chain(values).chain([json!({"X-A": "1", "x-a": "2"})])
    {
        let message = rig.refused(
            "endpoints.create",
            json!({"projectId": "shop", "url": hook.url, "headers": headers}),
            Code::Invalid,
        );
        assert!(message.starts_with("headers: "), "{message}");
    }
}

#[test]
fn an_update_changes_what_is_given_and_null_clears() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint =
        rig.endpoint(&hook.url, json!({"description": "Billing", "rateLimit": 5, "headers": {"x-token": "abc"}}));
    let id = json!({"id": endpoint["id"]});
    let updated =
        rig.call("endpoints.update", merged(id.clone(), json!({"rateLimit": null, "url": format!("{}/2", hook.url)})));
    assert_eq!(
        json!([updated["description"], updated["rateLimit"], updated["headers"], updated["secret"]]),
        json!(["Billing", null, ["x-token"], null])
    );

    let moved = merged(id.clone(), json!({"url": hook.url.replace("localhost", "127.0.0.1")}));
    assert!(rig.refused("endpoints.update", moved.clone(), Code::Invalid).starts_with("headers: "));
    rig.call("endpoints.update", merged(moved, json!({"headers": {}})));
    rig.refused("endpoints.update", merged(id, json!({"algorithm": "ed25519"})), Code::Invalid);
    rig.publish(json!({}));
    assert_eq!(hook.hit(1).header("x-token"), None);
}

#[test]
fn deleting_an_endpoint_ends_its_work_and_no_other() {
    let (rig, healthy, (doomed, latch)) = (Rig::new(), Hook::answering(204), Hook::held(500));
    let (kept, deleted) =
        (rig.endpoint(&healthy.url, json!({})), rig.tuned_endpoint(&doomed.url, json!({"retry": "1ms"}), json!({})));
    rig.publish_many("shop", 100);
    doomed.hit(4);
    rig.on("endpoints.delete", &deleted);
    drop(latch);
    assert_eq!(rig.publish(json!({}))["deliveries"], 1);
    rig.drain(&kept);
    rig.flush();
    assert_eq!(
        (doomed.count(), healthy.count(), rig.items("deliveries.list", json!({"projectId": "shop"})).len()),
        (4, 101, 101)
    );
    assert_eq!(rig.metric("queue_depth{status=\"pending\"}"), Some(0.0));
    rig.refused("endpoints.get", json!({"id": deleted["id"]}), Code::NotFound);
}

#[test]
fn a_delivery_cancelled_in_flight_is_not_retried() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": "1ms"}), json!({}));
    rig.publish(json!({}));
    hook.hit(1);
    rig.on("deliveries.cancel", &rig.latest(&endpoint, "pending", 0));
    drop(latch);
    rig.latest(&endpoint, "cancelled", 1);
    rig.flush();
    assert_eq!((hook.count(), rig.on("endpoints.get", &endpoint)["queued"].take()), (1, json!(0)));
}

#[test]
fn a_410_from_the_old_url_does_not_disable_the_new_one() {
    let (rig, new, (old, latch)) = (Rig::new(), Hook::answering(204), Hook::held(410));
    let endpoint = rig.endpoint(&old.url, json!({}));
    rig.publish(json!({}));
    old.hit(1);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": new.url}));
    drop(latch);
    assert_eq!(rig.latest(&endpoint, "delivered", 2)["history"][0]["status"], 410);
}

#[test]
fn a_profile_in_use_cannot_be_deleted_or_change_its_signature() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({}), json!({}));
    let name = json!({"name": endpoint["profile"]});
    rig.refused("profiles.delete", name.clone(), Code::Conflict);
    rig.refused("profiles.save", merged(name.clone(), json!({"extends": "localmind"})), Code::Conflict);
    rig.refused("profiles.save", json!({"name": "standard", "extends": "localmind"}), Code::Conflict);
    rig.on("endpoints.delete", &endpoint);
    rig.call("profiles.delete", name);
    let rows: Vec<_> = rig
        .items("profiles.list", json!({}))
        .iter()
        .map(|p| json!([p["name"], p["timeout"], p["overlap"], p["disableAfter"]]))
        .collect();
    let wanted = json!([
        ["standard", "15s", "24h", "72h"],
        ["feedbacks", "10s", null, null],
        ["feedback4", "10s", null, null],
        ["localmind", "10s", "24h", "24h"],
        ["svix", "15s", "24h", "72h"],
        ["github", "15s", null, "72h"],
        ["stripe", "15s", "24h", "72h"],
        ["slack", "15s", "24h", "72h"],
        ["discord", "15s", "24h", "72h"],
        ["teams", "15s", "24h", "72h"]
    ]);
    assert_eq!(json!(rows), wanted);
}

#[test]
fn a_filter_takes_only_plain_values() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    // serde_json expands this key past its own depth limit, into settings that could not be read back.
    let too_deep = json!({"$serde_json::private::RawValue": "[".repeat(127) + &"]".repeat(127)});
    for filter in [json!({"/a": too_deep}), json!({"/a": [[1]]}), json!({"/a": []}), json!({"a": 1})] {
        let input = json!({"projectId": "shop", "url": hook.url, "filter": filter});
        assert!(rig.refused("endpoints.create", input, Code::Invalid).starts_with("filter: "));
    }
}

#[test]
fn a_replay_during_an_attempt_outlives_that_attempts_failure() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(400));
    let endpoint = rig.endpoint(&hook.url, json!({"profile": "localmind"}));
    rig.publish(json!({}));
    hook.hit(1);
    rig.on("deliveries.replay", &rig.on("deliveries.cancel", &rig.latest(&endpoint, "pending", 0)));
    drop(latch);
    rig.latest(&endpoint, "failed", 2);
}

#[test]
fn an_ordered_endpoint_keeps_its_order_through_being_disabled() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    // The last attempt of the schedule is also the one that disables.
    let profile = json!({"retry": "5ms 5ms 5ms 5ms", "disableAfter": "1ms"});
    let endpoint = rig.tuned_endpoint(&hook.url, profile, json!({"ordered": true}));
    rig.publish_many("shop", 5);
    wait_until("the endpoint to be disabled", || rig.on("endpoints.get", &endpoint)["status"] == "disabled");

    hook.answer_with(204);
    rig.on("endpoints.enable", &endpoint);
    rig.call("deliveries.replayFailed", json!({"endpointId": endpoint["id"]}));
    rig.drain(&endpoint);
    let numbers: Vec<_> = hook.hits().iter().map(|hit| hit.json()["data"].take()).collect();
    assert_eq!(numbers, [0, 0, 0, 0, 0, 0, 1, 2, 3, 4]);
}

#[test]
fn the_failures_of_an_old_url_do_not_count_against_a_new_one() {
    let (rig, old, new) = (Rig::new(), Hook::answering(500), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&old.url, json!({"retry": "1h ".repeat(9), "disableAfter": "1ms"}), json!({}));
    rig.publish_many("shop", 4);
    let failures = || rig.on("endpoints.get", &endpoint)["recentFailures"].as_u64().unwrap();
    wait_until("one failure fewer than disables", || failures() == 4);
    let updated = rig.call("endpoints.update", json!({"id": endpoint["id"], "url": new.url}));
    assert_eq!(updated["failingSince"], Value::Null);
    wait_until("the new URL to fail as often", || failures() == 8);
    assert_eq!(rig.on("endpoints.get", &endpoint)["status"], "active");
}

#[test]
fn a_mended_header_is_tried_at_once_and_an_unchanged_one_is_not() {
    let (rig, hook) = (Rig::new(), Hook::answering(401));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": "1h"}), json!({"headers": {"x-key": "wrong"}}));
    let set_key = |key| rig.call("endpoints.update", json!({"id": endpoint["id"], "headers": {"X-Key": key}}));
    rig.publish(json!({}));
    rig.latest(&endpoint, "pending", 1);
    assert_ne!(set_key("wrong")["failingSince"], Value::Null);
    hook.answer_with(204);
    assert_eq!(set_key("right")["failingSince"], Value::Null);
    rig.latest(&endpoint, "delivered", 2);
}

#[test]
fn a_failure_with_the_old_header_uses_up_no_try_of_the_new_one() {
    let (rig, (hook, latch)) = (Rig::new(), Hook::held(401));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({"headers": {"x-key": "wrong"}}));
    rig.publish(json!({}));
    hook.hit(1);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "headers": {"x-key": "right"}}));
    drop(latch);
    assert_eq!(hook.hit(2).header("x-key"), Some("right"));
}

#[test]
fn a_url_that_is_changed_at_hour_71_gets_72_hours_of_its_own() {
    const HOUR: i64 = 3_600_000;
    let (rig, old, new) = (Rig::steered(""), Hook::answering(500), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&old.url, json!({"retry": []}), json!({}));
    let status_after_failures = || {
        for _ in 0..5 {
            rig.publish(json!({}));
            wait_until("the attempt", || rig.deliveries(&endpoint, "pending").is_empty());
        }
        rig.on("endpoints.get", &endpoint)["status"].take()
    };
    assert_eq!(status_after_failures(), "active");
    rig.skip(71 * HOUR);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": new.url}));
    for (hours, status) in [(2, "active"), (71, "active"), (2, "disabled")] {
        rig.skip(hours * HOUR);
        assert_eq!(status_after_failures(), status);
    }
}
