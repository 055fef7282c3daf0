//! Moving a project to a second daemon.

use crate::support::*;

#[test]
fn a_moved_project_keeps_its_endpoints_secrets_and_keys() {
    let (old, mut new, hook) = (Rig::new(), Rig::new(), Hook::answering(204));
    old.call("projects.create", json!({"id": "shop", "name": "Shop", "workspaceId": "acme"}));
    let settings = json!({"headers": {"x-token": "t"}, "eventTypes": ["order.*"]});
    let endpoint = old.tuned_endpoint(&hook.url, json!({"retry": ["1h"]}), settings);
    let rotated = old.on("endpoints.rotate", &endpoint);
    let disabled = old.on("endpoints.disable", &old.endpoint(&hook.url, json!({})));
    let shared = old.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url, "eventTypes": ["a"]}));
    let key = old.as_new(json!({"role": "publisher", "projectId": "shop"})).admin.key;
    let revoked = old.call("keys.create", json!({"name": "old", "role": "publisher", "projectId": "shop"}));
    old.on("keys.revoke", &revoked);
    old.endpoint(&hook.url, json!({"projectId": "blog"}));
    new.publish(json!({"projectId": "wiki"}));

    let snapshot = old.path("snapshot.db");
    old.run(&["backup", "snapshot.db"], 0);
    let import = ["import", snapshot.to_str().unwrap(), "--project-id", "shop"];
    assert!(new.run(&import, 1).contains("stop it first"));
    new.stop();
    assert!(new.run(&[&import[..], &["--project-id", "none"]].concat(), 1).contains("has no project none"));
    assert_eq!(new.run(&import, 0), "Imported shop. Endpoints: 3. Keys: 1.\n");
    assert!(new.run(&import, 1).contains("exists here already"));
    new.start();

    for moved in [&endpoint, &disabled, &shared] {
        assert_eq!(new.on("endpoints.get", moved), old.on("endpoints.get", moved));
    }
    let projects = new.items("projects.list", json!({}));
    assert_eq!(projects.iter().map(|project| project["id"].text()).collect::<Vec<_>>(), ["shop", "wiki"]);
    new.with_key(revoked["key"].text()).refused("events.publish", json!({}), Code::Unauthenticated);
    new.with_key(&key).publish(json!({}));
    let hit = hook.hit(1);
    assert!(hit.verifies("standard", &endpoint, &new.clock) && hit.verifies("standard", &rotated, &new.clock));
    assert_eq!(hit.header("x-token"), Some("t"));
    new.run(&["doctor"], 0);
}

#[test]
fn a_profile_that_differs_stops_the_whole_import() {
    let (old, mut new, hook) = (Rig::new(), Rig::new(), Hook::answering(204));
    old.call("profiles.save", json!({"name": "ours", "extends": "standard"}));
    new.call("profiles.save", json!({"name": "ours", "extends": "feedbacks"}));
    old.endpoint(&hook.url, json!({"projectId": "blog"}));
    old.endpoint(&hook.url, json!({"profile": "ours"}));
    let snapshot = old.path("snapshot.db");
    old.run(&["backup", "snapshot.db"], 0);
    new.stop();
    let import = ["import", snapshot.to_str().unwrap(), "--project-id", "blog", "--project-id", "shop"];
    assert!(new.run(&import, 1).contains("the profile ours is defined differently here"));
    new.start();
    assert!(new.items("projects.list", json!({})).is_empty());
}

#[test]
fn chat_messages_keep_their_text_and_what_is_left_out_is_named() {
    let (old, mut new, hook) = (Rig::new(), Rig::new(), Hook::answering(204));
    old.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    old.call("eventTypes.save", json!({"name": "order.paid", "summary": "Someone has paid"}));
    old.call("eventTypes.save", json!({"name": "internal", "summary": "Of another project"}));
    old.endpoint(&hook.url, json!({"profile": "slack", "eventTypes": ["order.*"]}));
    old.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url}));
    new.call("workspaces.create", json!({"id": "acme"}));
    let snapshot = old.path("snapshot.db");
    old.run(&["backup", "snapshot.db"], 0);
    new.stop();
    let printed = new.run(&["import", snapshot.to_str().unwrap(), "--project-id", "shop"], 0);
    new.start();
    new.publish(json!({}));
    assert_eq!(hook.hit(1).json()["text"], "Someone has paid");
    assert_eq!(new.items("eventTypes.list", json!({})).len(), 1);
    assert!(printed.contains("Left out, since its workspace is here already: 1 of"), "{printed}");
}

#[test]
fn a_project_that_its_workspace_had_paused_arrives_paused() {
    let (old, mut new) = (Rig::new(), Rig::new());
    old.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    old.call("sending.pause", json!({"workspaceId": "acme"}));
    new.call("workspaces.create", json!({"id": "acme"}));
    old.run(&["backup", "snapshot.db"], 0);
    new.stop();
    new.run(&["import", old.path("snapshot.db").to_str().unwrap(), "--project-id", "shop"], 0);
    new.start();
    let status = new.call("sending.status", json!({}));
    assert_eq!(json!([status["pausedProjects"], status["pausedWorkspaces"]]), json!([["shop"], []]));
}

#[test]
fn a_deleted_project_comes_back_without_the_keys_that_were_revoked() {
    let mut rig = Rig::new();
    let [kept, revoked] = ["kept", "revoked"]
        .map(|name| rig.call("keys.create", json!({"name": name, "role": "publisher", "projectId": "shop"})));
    rig.run(&["backup", "snapshot.db"], 0);
    rig.on("keys.revoke", &revoked);
    rig.call("projects.delete", json!({"id": "shop"}));
    rig.stop();
    let printed = rig.run(&["import", "snapshot.db", "--project-id", "shop"], 0);
    rig.start();
    rig.with_key(kept["key"].text()).publish(json!({}));
    rig.with_key(revoked["key"].text()).refused("sending.status", json!({}), Code::Unauthenticated);
    assert!(printed.contains("revoked here: 1"), "{printed}");
}
