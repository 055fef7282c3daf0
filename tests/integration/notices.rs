//! Early notice of a failing endpoint and of dead letters, and finding what is unhealthy.

use crate::support::*;

const MINUTE: i64 = 60_000;

/// Oldest first.
fn about(rig: &Rig, endpoint: &Value, open: bool) -> Vec<Value> {
    let mut all = rig.items("notifications.list", json!({"open": open}));
    all.retain(|notification| notification["endpointId"] == endpoint["id"]);
    all.reverse();
    all
}

fn kinds(rig: &Rig, endpoint: &Value) -> Vec<String> {
    about(rig, endpoint, false).iter().map(|notification| notification["type"].text().to_owned()).collect()
}

#[test]
fn under_every_profile_an_hour_of_failures_brings_a_warning_and_a_success_ends_it() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let profiles = ["standard", "feedbacks", "feedback4", "localmind"];
    let mut endpoints = Vec::from(profiles.map(|profile| rig.endpoint(&hook.url, json!({"profile": profile}))));
    let impatient = rig.tuned_endpoint(&hook.url, json!({"disableAfter": "100m"}), json!({}));
    rig.call("webhooks.save", json!({"projectId": "shop", "url": hook.url}));
    rig.publish(json!({}));
    let all_have = |attempts: u64| {
        let deliveries = rig.items("deliveries.list", json!({}));
        deliveries.iter().all(|delivery| delivery["attempts"].as_u64() >= Some(attempts))
    };
    wait_until("the first attempts", || all_have(1));
    let destination = rig.items("endpoints.list", json!({"unhealthy": true})).remove(0);
    assert_eq!(destination["kind"], "destination");
    endpoints.push(destination);

    rig.clock.step(51 * MINUTE);
    wait_until("the second attempts", || all_have(2));
    assert_eq!(kinds(&rig, &impatient), ["endpoint.failing"]);
    assert!(endpoints.iter().all(|endpoint| kinds(&rig, endpoint).is_empty()));
    rig.clock.step(10 * MINUTE);
    wait_until("the warnings", || endpoints.iter().all(|endpoint| kinds(&rig, endpoint) == ["endpoint.failing"]));
    assert_eq!(rig.metric("endpoints{state=\"failing\"}"), Some(6.0));
    assert!(rig.metric("oldest_pending_age_seconds") > Some(3600.0));

    hook.answer_with(204);
    rig.publish(json!({}));
    for endpoint in &endpoints {
        wait_until("the recovery", || {
            kinds(&rig, endpoint).starts_with(&["endpoint.failing".into(), "endpoint.recovered".into()])
        });
        assert!(about(&rig, endpoint, true).is_empty());
    }
}

#[test]
fn the_warning_comes_on_time_though_no_attempt_is_due() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": ["10h"]}), json!({}));
    rig.publish(json!({}));
    rig.latest(&endpoint, "pending", 1);
    rig.clock.step(61 * MINUTE);
    let warning = wait_for("the warning", || about(&rig, &endpoint, true).pop());
    assert_eq!((warning["type"].text(), hook.count()), ("endpoint.failing", 1));
    assert!(rig.on("notifications.resolve", &warning)["resolvedAt"].is_string());
    assert!(about(&rig, &endpoint, true).is_empty() && about(&rig, &endpoint, false).len() == 1);
}

#[test]
fn the_first_dead_letter_is_reported_at_once_and_the_rest_in_an_hourly_digest() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"extends": "feedbacks", "retry": []}), json!({}));
    let reports = |open| {
        let mut notifications = about(&rig, &endpoint, open);
        notifications.retain(|notification| notification["type"] == "delivery.failed");
        notifications
    };
    for count in [1, 29] {
        rig.publish_many("shop", count);
        rig.drain(&endpoint);
        assert_eq!(reports(true).len(), 1);
    }
    rig.clock.step(61 * MINUTE);
    let digest = wait_for("the digest", || reports(true).get(1).cloned());
    assert!(digest["text"].text().contains("29 deliveries"), "{digest}");

    hook.answer_with(204);
    rig.call("deliveries.replayMatching", json!({}));
    rig.drain(&endpoint);
    assert_eq!((reports(true).len(), reports(false).len()), (0, 2));
}

#[test]
fn a_replay_that_fails_again_opens_its_report_again() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({}));
    rig.publish(json!({}));
    rig.on("deliveries.replay", &rig.latest(&endpoint, "failed", 1));
    rig.latest(&endpoint, "failed", 2);
    assert_eq!((about(&rig, &endpoint, true).len(), kinds(&rig, &endpoint).len()), (1, 1));
}

#[test]
fn unhealthy_projects_and_endpoints_are_found_in_one_call() {
    let (rig, good, bad) = (Rig::new(), Hook::answering(204), Hook::answering(500));
    rig.call("projects.create", json!({"id": "member", "workspaceId": "acme"}));
    let shared = rig.endpoint(&bad.url, json!({"projectId": null, "workspaceId": "acme"}));
    let healthy = rig.endpoint(&good.url, json!({}));
    let disabled = rig.endpoint(&good.url, json!({"projectId": "off"}));
    rig.on("endpoints.disable", &disabled);
    for project in ["member", "shop"] {
        rig.publish(json!({"projectId": project}));
    }
    wait_until("a failure", || rig.on("endpoints.get", &shared)["failingSince"].is_string());
    rig.drain(&healthy);

    let ids = |api: &Api, operation, input| {
        api.items(operation, input).iter().map(|item| item["id"].clone()).collect::<Value>()
    };
    let unhealthy = json!({"unhealthy": true, "limit": 1});
    assert_eq!(ids(&rig, "endpoints.list", unhealthy.clone()), json!([disabled["id"], shared["id"]]));
    assert_eq!(ids(&rig, "projects.health", unhealthy.clone()), json!(["off", "member"]));
    assert_eq!(
        ids(&rig.as_new(json!({"role": "viewer", "projectId": "shop"})), "endpoints.list", unhealthy),
        json!([])
    );
    let member = rig.items("projects.health", json!({"projectId": "member"})).remove(0);
    assert_eq!(json!([member["endpoints"], member["queued"]]), json!([1, 1]));
    let states = ["healthy", "failing", "disabled"].map(|state| rig.metric(&format!("endpoints{{state=\"{state}\"}}")));
    assert_eq!(states, [Some(1.0); 3]);

    let named = rig.call("projects.update", json!({"id": "shop", "name": "Émile's 100% [Books]"}));
    assert_eq!(rig.call("projects.update", json!({"id": "shop", "alertEmails": ["a@b.test"]}))["name"], named["name"]);
    for (search, found) in
        [("éMILE", json!(["shop"])), ("% [b", json!(["shop"])), ("EMB", json!(["member"])), ("*", json!([]))]
    {
        assert_eq!(ids(&rig, "projects.health", json!({"search": search})), found, "{search}");
    }
    assert!(
        rig.refused("projects.update", json!({"id": "shop", "alertEmails": ["ann"]}), Code::Invalid)
            .starts_with("alertEmails")
    );
}
