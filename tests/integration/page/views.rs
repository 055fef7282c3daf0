//! What the page's views show, and to whom.

use super::*;

#[test]
fn a_viewer_sees_the_pages_and_is_offered_no_change() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, "delivered", 1);
    let endpoint_page = format!("/ui/endpoints/{}", endpoint["id"].text());
    let delivery_page = format!("/ui/deliveries/{}", delivery["id"].text());
    let offers = [
        (SHOP, "Add endpoint"),
        (SHOP, "Set a single destination"),
        (SHOP, "Pause sending"),
        (&endpoint_page, "Edit"),
        (&endpoint_page, "Delete this endpoint"),
        (&endpoint_page, "Rotate secret"),
        (&delivery_page, "Replay"),
    ];
    for (role, may_change) in [("maintainer", true), ("viewer", false)] {
        let key = rig.as_new(json!({"role": role})).admin.key;
        let mut browser = Browser::new(&rig);
        assert_eq!(browser.send("POST", "/ui/sign-in", "", &format!("key={key}")).0, 303);
        for (path, label) in offers {
            let (status, _, page) = browser.get(path);
            assert_eq!((status, page.contains(&format!(">{label}<"))), (200, may_change), "{role}: {label}");
        }
    }
}

#[test]
fn the_chart_and_the_counts_cover_a_whole_day() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(204));
    const MINUTE: i64 = 60_000;
    rig.clock.step(110 * MINUTE - rig.clock.now().0 % (60 * MINUTE));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    rig.clock.step((23 * 60 + 30) * MINUTE);
    let page = Browser::by_link(&rig, &rig, json!({})).get(SHOP).2;
    assert!(page.contains("<strong>1</strong> succeeded") && page.contains("1 succeeded, 0 failed in 24 h"));
}

#[test]
fn the_log_pages_both_ways() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.on("endpoints.disable", &rig.endpoint(&hook.url, json!({})));
    rig.publish_many("shop", 120);
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    let mut page = guest.get("/ui/deliveries?project=shop&status=held").2;
    let mut first_rows = Vec::new();
    for way in ["next", "next", "prev", "prev"] {
        first_rows.push(between(&page, "/ui/deliveries/dlv_", "?").unwrap().to_owned());
        let query = between(&page, &format!("rel=\"{way}\" href=\""), "\"").unwrap().replace("&#38;", "&");
        page = guest.get(&format!("/ui/deliveries{query}")).2;
    }
    assert!(first_rows[..3].is_sorted_by(|a, b| a > b) && first_rows[3] == first_rows[1]);
    assert!(page.contains(&first_rows[0]) && !page.contains(">Newer<"));
}

#[test]
fn projects_are_searched_in_any_case_and_ranked_within_the_keys_scope() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    for (id, name, workspace) in [("a", "Bücher 100%", "acme"), ("b", "Books_1", "acme"), ("c", "Bücher", "other")] {
        rig.call("projects.create", json!({"id": id, "name": name, "workspaceId": workspace}));
        rig.on("endpoints.disable", &rig.endpoint(&hook.url, json!({"projectId": id})));
    }
    rig.publish(json!({"projectId": "b"}));
    let mut browser = Browser::new(&rig);
    let key = rig.as_new(json!({"role": "viewer", "workspaceId": "acme"})).admin.key;
    browser.send("POST", "/ui/sign-in", "", &format!("key={key}"));
    for (search, wanted) in [("", "ba"), ("B%C3%9CCH", "a"), ("%25", "a"), ("S_", "b"), ("o_k", "")] {
        for show in ["all", "unhealthy"] {
            let page = browser.get(&format!("/ui/?show={show}&search={search}")).2;
            let list = page.split_once("id=\"projects\"").unwrap().1;
            let found: String = list.split("webhooks?project=").skip(1).map(|rest| &rest[..1]).collect();
            assert_eq!(found, wanted, "{show} {search}");
        }
    }
}

#[test]
fn those_who_can_only_look_see_no_chat_url() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&format!("{}/TOKEN", hook.url), json!({"profile": "slack"}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, "delivered", 1);
    let own_page = format!("endpoints/{}", endpoint["id"].text());
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": format!("{}/TOKEN2", hook.url)}));
    rig.on("endpoints.delete", &rig.endpoint(&format!("{}/TOKEN3", hook.url), json!({"profile": "teams"})));
    let corrected = rig.endpoint(&format!("{}/TOKEN4", hook.url), json!({}));
    rig.call("endpoints.update", json!({"id": corrected["id"], "profile": "slack"}));
    let key = rig.as_new(json!({"role": "viewer"}));
    for answer in [
        key.on("endpoints.get", &endpoint),
        key.on("deliveries.get", &delivery),
        key.call("endpoints.list", json!({"projectId": "shop"})),
        key.call("audit.list", json!({})),
    ] {
        assert!(answer.to_string().contains("/…") && !answer.to_string().contains("TOKEN"), "{answer}");
    }
    let mut viewer = Browser::new(&rig);
    viewer.send("POST", "/ui/sign-in", "", &format!("key={}", key.admin.key));
    for mut browser in [viewer, Browser::by_link(&rig, &rig, json!({"readOnly": true}))] {
        for page in ["webhooks", "deliveries", "history", &own_page, &format!("deliveries/{}", delivery["id"].text())] {
            assert!(!browser.get(&format!("/ui/{page}?project=shop")).2.contains("TOKEN"), "{page}");
        }
    }
    let form = Browser::by_link(&rig, &rig, json!({})).get(&format!("/ui/{own_page}/edit")).2;
    assert!(form.contains("TOKEN") && form.contains("value=\"slack\" checked"));
}

#[test]
fn a_chat_services_answer_does_not_show_its_url_even_after_a_change_of_profile() {
    let rig = Rig::new();
    let hook =
        Hook::scripted(|_, out| answer(out, 302, &[("Location", "https://chat.test/TOKEN")], b"moved from /TOKEN"));
    let endpoint = rig.endpoint(&format!("{}/TOKEN", hook.url), json!({"profile": "slack"}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, "pending", 1);
    assert_eq!(delivery.to_string().matches("TOKEN").count(), 3);
    rig.on("endpoints.disable", &endpoint);
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hook.url, "profile": "standard"}));
    assert!(!rig.as_new(json!({"role": "viewer"})).on("deliveries.get", &delivery).to_string().contains("TOKEN"));
    let mut guest = Browser::by_link(&rig, &rig, json!({"readOnly": true}));
    let page = guest.get(&format!("/ui/deliveries/{}?project=shop", delivery["id"].text())).2;
    assert!(page.contains("is shown only to those who can change"));
}

#[test]
fn a_cancel_names_what_it_covers_and_a_links_user_is_offered_no_replay_of_a_keys_cancel() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.on("endpoints.disable", &endpoint);
    rig.publish(json!({"subject": "order-1"}));
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    assert!(guest.get("/ui/deliveries/all/cancel?project=shop").2.contains("all endpoints, every event and all time"));
    assert!(guest.get("/ui/deliveries/all/cancel?project=shop&search=order-1").2.contains("the search “order-1”"));
    let delivery = rig.on("deliveries.cancel", &rig.latest(&endpoint, "held", 0));
    assert_eq!(guest.get("/ui/deliveries?project=shop&search=order-1").0, 200);
    let found = guest.get(&format!("/ui/deliveries?project=shop&search={}", delivery["id"].text()));
    let page = guest.follow(found);
    assert!(page.contains("order-1") && !page.contains("/replay"));
}

#[test]
fn a_chat_url_stays_hidden_under_a_template_and_after_its_endpoint_is_gone() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let url = format!("{}/TOKEN", hook.url);
    rig.call("profiles.save", json!({"name": "buttons", "extends": "slack", "template": "{\"text\": {{ type }}}"}));
    let endpoint = rig.endpoint(&url, json!({"profile": "buttons"}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, "delivered", 1);
    let viewer = rig.as_new(json!({"role": "viewer"}));
    let is_hidden = |answer: Value| answer.to_string().contains("/…") && !answer.to_string().contains("TOKEN");
    assert!(is_hidden(viewer.on("endpoints.get", &endpoint)) && is_hidden(viewer.on("deliveries.get", &delivery)));
    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hook.url, "profile": "standard"}));
    assert!(is_hidden(viewer.on("deliveries.get", &delivery)));

    // Each became a chat endpoint after its URL was in the audit log.
    let by_update = rig.endpoint(&url, json!({}));
    rig.call("endpoints.update", json!({"id": by_update["id"], "profile": "slack"}));
    rig.call("profiles.save", json!({"name": "alerts", "extends": "standard"}));
    let by_profile = rig.endpoint(&url, json!({"profile": "alerts"}));
    rig.call("profiles.save", json!({"name": "alerts", "extends": "standard", "envelope": "discord"}));
    rig.publish(json!({}));
    let delivery = rig.latest(&by_update, "delivered", 1);
    rig.call("endpoints.update", json!({"id": by_update["id"], "profile": "standard"}));
    rig.call("endpoints.update", json!({"id": by_update["id"], "url": hook.url}));
    assert!(is_hidden(viewer.on("deliveries.get", &delivery)));
    rig.call("profiles.save", json!({"name": "alerts", "extends": "slack", "envelope": "raw"}));
    rig.publish(json!({}));
    rig.drain(&by_profile);
    let delivery = rig.deliveries(&by_profile, "delivered").remove(0);
    rig.call("endpoints.update", json!({"id": by_profile["id"], "url": hook.url, "profile": "standard"}));
    assert!(is_hidden(viewer.on("deliveries.get", &delivery)));
    rig.on("endpoints.delete", &by_update);
    rig.on("endpoints.delete", &by_profile);
    assert!(is_hidden(viewer.call("audit.list", json!({}))));
}

#[test]
fn an_erased_event_is_called_so_and_has_no_body_to_download() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    let event = rig.publish(json!({}));
    let page = format!("/ui/deliveries/{}", rig.latest(&endpoint, "delivered", 1)["id"].text());
    let mut browser = Browser::by_link(&rig, &rig, json!({}));
    assert_eq!(browser.get(&format!("{page}/body")).0, 200);
    rig.call("events.erase", json!({"projectId": "shop", "id": event["id"]}));
    assert_eq!(browser.get(&format!("{page}/body")).0, 409);
    assert!(browser.get(&page).2.contains("The event was erased."));
}

#[test]
fn a_projects_log_offers_no_backfill_that_would_send_other_projects_events() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    let shared = rig.endpoint(&hook.url, json!({"projectId": null, "workspaceId": "acme"}));
    let own = rig.endpoint(&hook.url, json!({}));
    let mut browser = Browser::new(&rig);
    browser.send("POST", "/ui/sign-in", "", &format!("key={}", rig.admin.key));
    for (place, endpoint, is_offered) in
        [("project=shop", &own, true), ("workspace=acme", &shared, true), ("project=shop", &shared, false)]
    {
        let query = format!("{place}&endpointId={}", endpoint["id"].text());
        assert_eq!(browser.get(&format!("/ui/deliveries?{query}")).2.contains("Backfill"), is_offered, "{query}");
        assert_eq!(browser.get(&format!("/ui/deliveries/all/backfill?{query}")).0 == 200, is_offered, "{query}");
    }
}

#[test]
fn a_workspaces_bulk_cancel_says_that_it_leaves_the_projects_endpoints_out() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    rig.endpoint(&hook.url, json!({"projectId": null, "workspaceId": "acme"}));
    rig.endpoint(&hook.url, json!({}));
    rig.call("sending.pause", json!({}));
    rig.publish(json!({}));
    let mut browser = Browser::new(&rig);
    browser.send("POST", "/ui/sign-in", "", &format!("key={}", rig.admin.key));
    let (_, _, page) = browser.get("/ui/deliveries/all/cancel?workspace=acme");
    assert!(page.contains("1 waiting delivery") && page.contains("not those of its projects"), "{page}");
}
