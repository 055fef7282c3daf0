//! `audit.list`

use std::collections::BTreeSet;

use hooklite::model::Need;
use hooklite::operations::table;

use crate::page::Browser;
use crate::support::*;

#[test]
fn every_change_but_a_publish_has_an_entry_and_none_holds_a_secret() {
    let (rig, hook, gone) = (Rig::new(), Hook::answering(500), Hook::answering(410));
    let mut secrets = vec!["HEADER".to_owned(), "SUBJECT".to_owned(), "PAYLOAD".to_owned()];
    let mut change = |operation: &str, input: Value| {
        let output = rig.call(operation, input);
        let link_token = output["url"].as_str().and_then(|url| Some(url.split_once("/ui/link/")?.1));
        secrets.extend(
            [output["secret"].as_str(), output["key"].as_str(), link_token].into_iter().flatten().map(str::to_owned),
        );
        output
    };
    let shop = json!({"projectId": "shop"});
    change("workspaces.create", json!({"id": "acme"}));
    change("projects.create", json!({"id": "shop"}));
    change("projects.update", json!({"id": "shop", "name": "Shop"}));
    change("profiles.save", json!({"name": "once", "extends": "standard", "retry": []}));
    change("eventTypes.save", json!({"name": "a"}));
    let settings = json!({"projectId": "shop", "url": hook.url, "profile": "once", "headers": {"x-token": "HEADER1"}});
    let endpoint = change("endpoints.create", settings);
    let by_id = json!({"id": endpoint["id"]});
    change("endpoints.update", json!({"id": endpoint["id"], "headers": {"x-token": "HEADER2"}}));
    rig.endpoint(&gone.url, json!({"projectId": "other"}));
    rig.publish(json!({"projectId": "other"}));
    rig.publish(json!({"subject": "SUBJECT", "data": "PAYLOAD"}));
    let delivery = json!({"id": rig.latest(&endpoint, "failed", 1)["id"]});
    let notification =
        wait_for("a notification", || rig.items("notifications.list", json!({"projectId": "other"})).pop());
    change("notifications.resolve", json!({"id": notification["id"]}));
    change("sending.pause", shop.clone());
    change("deliveries.replayFailed", json!({"endpointId": endpoint["id"]}));
    change("deliveries.cancel", delivery.clone());
    change("deliveries.replay", delivery);
    change("deliveries.cancelMatching", json!({"subject": "SUBJECT"}));
    change("deliveries.replayMatching", json!({"subject": "SUBJECT", "status": "cancelled"}));
    change(
        "endpoints.backfill",
        json!({"id": rig.endpoint(&hook.url, json!({}))["id"], "since": "2020-01-01T00:00:00Z"}),
    );
    change("events.erase", json!({"projectId": "shop", "subject": "SUBJECT"}));
    change("sending.resume", shop.clone());
    for verb in ["rotate", "endOverlap", "disable", "enable", "retryNow", "delete"] {
        change(&format!("endpoints.{verb}"), by_id.clone());
    }
    change("webhooks.save", json!({"projectId": "shop", "url": hook.url}));
    for operation in ["webhooks.rotate", "webhooks.disable", "links.create", "links.revoke"] {
        change(operation, shop.clone());
    }
    let key = change("keys.create", json!({"name": "app", "role": "viewer"}));
    change("keys.revoke", json!({"id": key["id"]}));
    change("eventTypes.delete", json!({"name": "a"}));
    change("profiles.delete", json!({"name": "once"}));
    change("projects.delete", json!({"id": "shop"}));
    change("workspaces.delete", json!({"id": "acme"}));

    let entries = rig.items("audit.list", json!({}));
    let recorded: BTreeSet<_> = entries.iter().map(|entry| entry["operation"].text()).collect();
    // `setup.apply` is recorded as the operations that it runs.
    let changes_nothing = |name: &str| [".list", ".export", ".test", ".apply"].iter().any(|verb| name.ends_with(verb));
    let may_change = |need| matches!(need, Need::Administer | Need::ChangeProject | Need::ChangeEndpoints);
    let changing = table().iter().filter(|operation| may_change(operation.need) && !changes_nothing(operation.name));
    let unrecorded: Vec<_> = changing.map(|operation| operation.name).filter(|name| !recorded.contains(name)).collect();
    assert!(unrecorded.is_empty() && !recorded.contains("events.publish"), "{unrecorded:?}");
    let text = json!(entries).to_string();
    assert!(secrets.len() > 8 && secrets.iter().all(|secret| !text.contains(secret)), "{secrets:?} in {text}");
    let by_hooklite = entries.iter().find(|entry| entry["keyName"].is_null()).unwrap();
    assert_eq!(json!([by_hooklite["operation"], by_hooklite["projectId"]]), json!(["endpoints.disable", "other"]));
    assert_eq!(rig.items("audit.list", shop)[0]["operation"], "projects.delete");
}

#[test]
fn an_entry_says_who_changed_a_url_and_a_refused_change_leaves_none() {
    let (rig, old, new) = (Rig::new(), Hook::answering(204), Hook::answering(204));
    let endpoint = rig.endpoint(&old.url, json!({}));
    let support = rig.as_new(json!({"name": "support", "role": "maintainer"}));
    support.call("endpoints.update", json!({"id": endpoint["id"], "url": new.url}));
    support.refused("endpoints.update", json!({"id": endpoint["id"], "url": old.url, "maxInFlight": 0}), Code::Invalid);
    let entries = rig.items("audit.list", json!({"endpointId": endpoint["id"]}));
    let wanted = json!({
        "id": entries[0]["id"],
        "at": entries[0]["at"],
        "operation": "endpoints.update",
        "keyName": "support",
        "actor": null,
        "projectId": "shop",
        "endpointId": endpoint["id"],
        "changes": {"url": {"from": old.url, "to": new.url}},
    });
    assert_eq!((entries.len(), &entries[0]), (2, &wanted));

    let mut guest = Browser::by_link(&rig, &support, json!({"actor": "user-17"}));
    guest.post(&format!("/ui/endpoints/{}/disable", endpoint["id"].text()), "");
    let entries = rig.items("audit.list", json!({"projectId": "shop"}));
    let who: Value =
        entries[..2].iter().map(|entry| json!([entry["operation"], entry["keyName"], entry["actor"]])).collect();
    assert_eq!(who, json!([["endpoints.disable", "support", "user-17"], ["page.signIn", "support", "user-17"]]));
}

#[test]
fn a_key_reads_no_entry_about_an_endpoint_that_it_cannot_see() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    let add = |path, owner| rig.endpoint(&format!("{}/{path}", hook.url), owner);
    add("of-shop", json!({}));
    add("of-other", json!({"projectId": "other"}));
    add("of-acme", json!({"projectId": null, "workspaceId": "acme"}));
    let instance = add("of-instance", json!({"projectId": null, "instance": true}));
    let paths = ["of-shop", "of-acme", "of-other", "of-instance"];
    for (key, visible) in [
        (json!({"role": "viewer", "projectId": "shop"}), 1),
        (json!({"role": "viewer", "workspaceId": "acme"}), 2),
        (json!({"role": "maintainer"}), 3),
        (json!({"role": "admin"}), 4),
    ] {
        let api = rig.as_new(key);
        let text = json!(api.items("audit.list", json!({}))).to_string();
        assert_eq!(paths.into_iter().filter(|path| text.contains(path)).collect::<Vec<_>>(), paths[..visible]);
        assert_eq!(api.client.call("audit.list", json!({"endpointId": instance["id"]})).is_ok(), visible == 4);
    }
}

#[test]
fn entries_are_kept_for_the_retention() {
    let mut rig = Rig::steered("retention = \"3h\"");
    for id in ["old", "recent"] {
        rig.call("projects.create", json!({"id": id}));
        rig.clock.step(2 * 3_600_000);
    }
    // A start sweeps at once.
    rig.stop();
    rig.start_steered();
    let left =
        wait_for("an entry to expire", || Some(rig.items("audit.list", json!({}))).filter(|left| left.len() < 2));
    assert_eq!(left[0]["projectId"], "recent");
}

#[test]
fn an_entry_about_a_workspace_names_it() {
    let rig = Rig::new();
    rig.call("workspaces.create", json!({"id": "acme"}));
    rig.call("sending.pause", json!({"workspaceId": "acme"}));
    assert_eq!(rig.items("audit.list", json!({}))[0]["changes"], json!({"workspaceId": "acme", "paused": true}));
}
