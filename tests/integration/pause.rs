//! `sending.pause`, `.resume` and `.status`

use crate::support::*;

/// Has a project that is not paused get a delivery, which shows that the dispatcher has had its turn.
fn deliver_elsewhere(rig: &Rig) {
    let hook = Hook::answering(204);
    let endpoint = rig.endpoint(&hook.url, json!({"projectId": "elsewhere"}));
    rig.publish(json!({"projectId": "elsewhere"}));
    rig.latest(&endpoint, "delivered", 1);
    rig.on("endpoints.delete", &endpoint);
}

#[test]
fn no_attempt_starts_after_the_answer_and_the_pause_survives_a_crash() {
    let (mut rig, (hook, latch)) = (Rig::new(), Hook::held(204));
    let endpoint = rig.endpoint(&hook.url, json!({"maxInFlight": 1}));
    rig.publish_many("shop", 50);
    hook.hit(1);
    assert_eq!(rig.call("sending.pause", json!({"projectId": "shop"}))["paused"], true);
    drop(latch);
    wait_until("the attempt in flight", || rig.deliveries(&endpoint, "delivered").len() == 1);
    assert_eq!(rig.publish(json!({}))["deliveries"], 1);
    rig.on("endpoints.retryNow", &endpoint);
    rig.refused("endpoints.test", json!({"id": endpoint["id"]}), Code::Conflict);
    deliver_elsewhere(&rig);
    assert_eq!(hook.count(), 1);

    rig.kill();
    rig.start();
    deliver_elsewhere(&rig);
    assert_eq!(hook.count(), 1);
    let status = rig.call("sending.status", json!({}));
    assert_eq!(json!([status["paused"], status["pausedProjects"]]), json!([false, ["shop"]]));
    assert_eq!(rig.metric("sending_paused{scope=\"project\"}"), Some(1.0));
    assert_eq!(rig.items("projects.health", json!({"projectId": "shop"}))[0]["paused"], true);

    assert_eq!(rig.call("sending.resume", json!({"projectId": "shop"}))["paused"], false);
    rig.drain(&endpoint);
    assert_eq!(hook.count(), 51);
}

#[test]
fn a_pause_in_the_middle_of_a_flood_stops_every_endpoint() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let projects: Vec<_> = (0..10).map(|number| format!("p{number}")).collect();
    let endpoints: Vec<_> = projects.iter().map(|id| rig.endpoint(&hook.url, json!({"projectId": id}))).collect();
    rig.call("sending.pause", json!({}));
    projects.iter().for_each(|id| rig.publish_many(id, 150));
    assert_eq!((hook.count(), rig.metric("sending_paused{scope=\"instance\"}")), (0, Some(1.0)));

    rig.call("sending.resume", json!({}));
    hook.hit(20);
    rig.call("sending.pause", json!({}));
    let in_flight = rig.metric("attempts_in_flight").unwrap() as usize;
    let begun = hook.count() + in_flight;
    wait_until("the attempts in flight", || rig.metric("attempts_in_flight") == Some(0.0));
    let cancelled = rig.call("deliveries.cancelMatching", json!({"type": "order.*"}))["count"].as_u64().unwrap();
    rig.call("sending.resume", json!({}));
    endpoints.iter().for_each(|endpoint| rig.drain(endpoint));
    deliver_elsewhere(&rig);
    assert!(hook.count() <= begun && cancelled as usize >= 1500 - begun, "{} {begun} {cancelled}", hook.count());
}

#[test]
fn a_workspaces_endpoint_goes_on_with_the_projects_that_are_not_paused() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    for id in ["shop", "blog"] {
        rig.call("projects.create", json!({"id": id, "workspaceId": "acme"}));
    }
    let shared = rig.endpoint(&hook.url, json!({"projectId": null, "workspaceId": "acme", "ordered": true}));
    rig.call("sending.pause", json!({"projectId": "shop"}));
    rig.publish(json!({}));
    rig.publish(json!({"projectId": "blog"}));
    rig.latest(&shared, "delivered", 1);
    assert_eq!((hook.count(), hook.hit(1).json()["projectId"].text()), (1, "blog"));
    rig.call("sending.resume", json!({"projectId": "shop"}));
    assert_eq!(hook.hit(2).json()["projectId"], "shop");
}

#[test]
fn a_key_pauses_its_own_scope_and_cannot_end_a_wider_pause() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    rig.endpoint(&hook.url, json!({}));
    let workspace = rig.as_new(json!({"role": "maintainer", "workspaceId": "acme"}));
    let project = rig.as_new(json!({"role": "maintainer", "projectId": "shop"}));
    workspace.call("sending.pause", json!({}));
    rig.publish(json!({}));
    assert_eq!(project.call("sending.resume", json!({}))["paused"], true);
    deliver_elsewhere(&rig);
    assert_eq!(hook.count(), 0);
    workspace.call("sending.resume", json!({}));
    hook.hit(1);
    // A mistyped project must not look paused.
    rig.refused("sending.pause", json!({"projectId": "shpo"}), Code::NotFound);
}

#[test]
fn an_admin_sees_and_ends_the_pause_of_a_workspaces_key() {
    let rig = Rig::new();
    rig.publish(json!({"workspaceId": "acme"}));
    rig.as_new(json!({"role": "maintainer", "workspaceId": "acme"})).call("sending.pause", json!({}));
    assert!(rig.run(&["sending", "resume"], 0).contains("Workspaces with a pause of their own: acme"));
    assert!(rig.run(&["doctor"], 0).contains("paused for 1 of the workspaces: acme"));
    rig.refused("sending.resume", json!({"workspaceId": "amce"}), Code::NotFound);
    rig.as_new(json!({"role": "maintainer", "projectId": "shop"})).refused(
        "sending.resume",
        json!({"workspaceId": "acme"}),
        Code::NotFound,
    );
    rig.call("sending.resume", json!({"workspaceId": "acme"}));
    assert_eq!(rig.call("sending.status", json!({"projectId": "shop"}))["paused"], false);
}

#[test]
fn a_tenants_pause_holds_no_alert_to_the_instance() {
    for paused in [json!({"projectId": "shop"}), json!({"workspaceId": "acme"})] {
        let (rig, alerts, (gone, latch)) = (Rig::new(), Hook::answering(204), Hook::held(410));
        rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
        let pushed = rig.endpoint(&alerts.url, json!({"projectId": null, "instance": true}));
        let pulled = rig.call("endpoints.create", json!({"instance": true, "pull": true}));
        rig.endpoint(&gone.url, json!({}));
        rig.publish(json!({}));
        gone.hit(1);
        rig.call("sending.pause", paused);
        drop(latch);

        assert_eq!(alerts.hit(1).json()["type"], "hooklite.endpoint.disabled");
        let (_, page) = crate::pull::get(&rig, &pulled, &pulled["secret"], "");
        assert_eq!(page["items"][0]["type"], "hooklite.endpoint.disabled");
        // A replay is read from the file, and not handed over by its commit.
        rig.on("deliveries.replay", &rig.latest(&pushed, "delivered", 1));
        alerts.hit(2);
    }
}

#[test]
fn paused_time_does_not_count_towards_disabling() {
    const HOUR: i64 = 3_600_000;
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": "9h ".repeat(20), "disableAfter": "3h"}), json!({}));
    let fail_again = |status, attempts| {
        rig.on("endpoints.retryNow", &endpoint);
        rig.latest(&endpoint, status, attempts);
    };
    rig.publish(json!({}));
    rig.latest(&endpoint, "pending", 1);
    (2..=5).for_each(|attempts| fail_again("pending", attempts));

    // Two pauses overlap, and together last six hours.
    let (shop, everyone) = (json!({"projectId": "shop"}), json!({}));
    for (operation, whose) in [("sending.pause", &shop), ("sending.pause", &everyone), ("sending.resume", &shop)] {
        rig.call(operation, whose.clone());
        rig.skip(2 * HOUR);
    }
    rig.call("sending.resume", everyone);
    rig.skip(2 * HOUR);
    fail_again("pending", 6);
    rig.skip(HOUR);
    fail_again("held", 7);
}
