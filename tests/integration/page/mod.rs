//! Signing in to the page and its defences, at the level of HTTP. A browser drives it in the interop tests.

mod forms;
mod views;

use crate::support::*;

#[derive(Clone)]
pub struct Browser<'a> {
    rig: &'a Api,
    pub cookie: String,
}

impl<'a> Browser<'a> {
    fn new(rig: &'a Rig) -> Self {
        Self::with_cookie(rig, "")
    }

    pub fn with_cookie(rig: &'a Rig, cookie: &str) -> Self {
        Self { rig, cookie: cookie.to_owned() }
    }

    pub fn by_link(rig: &'a Rig, maker: &Api, extra: Value) -> Self {
        let mut browser = Self::new(rig);
        browser.enter(&link(maker, extra));
        browser
    }

    fn send(&mut self, method: &str, path: &str, headers: &str, body: &str) -> (u16, String, String) {
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nCookie: a=b; {}\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            self.cookie,
            body.len()
        );
        let answer = self.rig.connect().send(request).answer();
        if let Some(cookie) = between(&answer.1, "Set-Cookie: hooklite_session=", ";") {
            self.cookie = format!("hooklite_session={cookie}");
        }
        answer
    }

    pub fn get(&mut self, path: &str) -> (u16, String, String) {
        self.send("GET", path, "", "")
    }

    /// Posts a form with the token that the pages carry.
    pub fn post(&mut self, path: &str, fields: &str) -> (u16, String, String) {
        let page = self.get(SHOP).2;
        self.send(
            "POST",
            path,
            "",
            &format!("csrf={}&{fields}", between(&page, "name=\"csrf\" value=\"", "\"").unwrap()),
        )
    }

    /// The page that an answer redirects to.
    fn follow(&mut self, (status, head, _): (u16, String, String)) -> String {
        assert_eq!(status, 303);
        self.get(between(&head, "Location: ", "\r").unwrap()).2
    }

    /// Opens a link, as its button does.
    fn enter(&mut self, link: &str) {
        assert_eq!(self.send("POST", link, "", "").0, 303);
    }

    pub fn is_signed_in(&mut self) -> bool {
        self.get(SHOP).0 == 200
    }
}

const SHOP: &str = "/ui/webhooks?project=shop";

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    text.split_once(start)?.1.split(end).next()
}

/// The path of a new link.
fn link(maker: &Api, extra: Value) -> String {
    let url = maker.call("links.create", merged(json!({"projectId": "shop"}), extra))["url"].take();
    url.text()[url.text().find("/ui/").unwrap()..].to_owned()
}

#[test]
fn a_link_survives_a_scanner_works_once_and_lasts_ten_minutes() {
    let rig = Rig::steered("");
    let (path, late, mut browser) = (link(&rig, json!({})), link(&rig, json!({})), Browser::new(&rig));
    assert!(browser.get(&path).0 == 200 && browser.get(&path).0 == 200 && !browser.is_signed_in());
    rig.clock.step(9 * 60_000);
    let (_, head, _) = browser.send("POST", &path, "", "");
    assert!(head.contains("; HttpOnly; SameSite=Lax") && browser.is_signed_in());
    rig.clock.step(61_000);
    assert_eq!([path, late].map(|path| Browser::new(&rig).send("POST", &path, "", "").0), [401, 401]);
    rig.clock.step(7 * 3_600_000);
    assert!(browser.is_signed_in());
    rig.clock.step(3_600_000);
    assert!(!browser.is_signed_in());
}

#[test]
fn spaces_around_an_actor_do_not_keep_a_sign_in_alive() {
    let rig = Rig::new();
    for (linked, revoked) in [("u1\n", "u1"), ("u2", " u2")] {
        let mut browser = Browser::by_link(&rig, &rig, json!({"actor": linked}));
        rig.call("links.revoke", json!({"projectId": "shop", "actor": revoked}));
        assert!(!browser.is_signed_in(), "{linked:?}");
    }
}

#[test]
fn sign_ins_end_with_their_key_their_actor_or_a_sign_out() {
    let rig = Rig::new();
    let key = rig.call("keys.create", json!({"name": "app", "role": "maintainer"}));
    let maker = rig.with_key(key["key"].text());
    let mut browsers = ["1", "2", "3"].map(|actor| Browser::by_link(&rig, &maker, json!({"actor": actor})));
    let (unused, mut operator) = (link(&maker, json!({})), Browser::new(&rig));
    operator.send("POST", "/ui/sign-in", "", &format!("key={}", key["key"].text()));
    assert!(operator.is_signed_in());

    maker.call("links.revoke", json!({"projectId": "shop", "actor": 1}));
    let cookie = browsers[1].cookie.clone();
    browsers[1].post("/ui/sign-out", "");
    browsers[1].cookie = cookie;
    assert_eq!(browsers.each_mut().map(Browser::is_signed_in), [false, false, true]);
    rig.on("keys.revoke", &key);
    assert!(!browsers[2].is_signed_in() && !operator.is_signed_in() && operator.get(&unused).0 == 401);

    let reader = rig.as_new(json!({"role": "reader"})).admin.key;
    assert_eq!(Browser::new(&rig).send("POST", "/ui/sign-in", "", &format!("key={reader}")).0, 403);
}

#[test]
fn a_guest_manages_one_projects_endpoints_and_nothing_else() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let foreign = rig.endpoint(&hook.url, json!({"projectId": "other"}));
    rig.call("webhooks.save", json!({"projectId": "shop", "url": format!("{}/PRIVATE", hook.url)}));
    rig.publish(json!({}));
    let delivery = rig.items("deliveries.list", json!({"projectId": "shop"})).remove(0);
    let mut guest = Browser::by_link(&rig, &rig, json!({"profile": "localmind"}));

    let page = guest.get(SHOP).2;
    assert!(!page.contains("PRIVATE") && !page.contains("destination") && !page.contains(delivery["id"].text()));
    for path in [
        "webhooks?project=other".into(),
        format!("endpoints/{}", foreign["id"].text()),
        format!("deliveries/{}", delivery["id"].text()),
    ] {
        assert_eq!(guest.get(&format!("/ui/{path}")).0, 404, "{path}");
    }
    assert_eq!(guest.post("/ui/destination/disable?project=shop", "").0, 403);
    assert_eq!(guest.post(&format!("/ui/endpoints/{}/delete", foreign["id"].text()), "").0, 404);
    let add = |guest: &mut Browser<'_>, extra| {
        guest.post("/ui/endpoints/new?project=shop", &format!("url={}{extra}", hook.url)).0
    };
    assert_eq!([add(&mut guest, "&profile=standard"), add(&mut guest, "")], [403, 303]);
    assert_eq!(rig.items("endpoints.list", json!({"projectId": "shop"}))[0]["profile"], "localmind");
    rig.with_key(guest.cookie.split(['=', '~']).nth(1).unwrap()).refused(
        "endpoints.list",
        json!({"projectId": "shop"}),
        Code::Unauthenticated,
    );
}

#[test]
fn posts_need_the_token_and_our_own_origin() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    let (mut guest, path) =
        (Browser::by_link(&rig, &rig, json!({})), format!("/ui/endpoints/{}/disable", endpoint["id"].text()));
    assert_eq!(
        [guest.send("POST", &path, "", "").0, guest.send("POST", &path, "", "csrf=0").0, guest.get(&path).0],
        [403, 403, 404]
    );
    for header in
        ["Sec-Fetch-Site: cross-site\r\n", "Sec-Fetch-Site: same-site\r\n", "Origin: https://other.example\r\n"]
    {
        assert_eq!(Browser::new(&rig).send("POST", &link(&rig, json!({})), header, "").0, 403, "{header}");
    }
    assert_eq!(rig.on("endpoints.get", &endpoint)["status"], "active");
    let head = guest.get(SHOP).1;
    assert!(
        ["default-src 'none'", "frame-ancestors 'none'", "Cache-Control: no-store"]
            .iter()
            .all(|part| head.contains(part))
    );
}

#[test]
fn the_page_works_under_a_path_whether_or_not_the_proxy_strips_it() {
    let rig = Rig::with("public_url = \"https://example.com/hooks\"");
    assert!(
        rig.call("links.create", json!({"projectId": "shop"}))["url"]
            .text()
            .starts_with("https://example.com/hooks/ui/link/")
    );
    for prefix in ["", "/hooks"] {
        let mut browser = Browser::new(&rig);
        assert!(browser.get(&format!("{prefix}/")).1.contains("Location: /hooks/ui/\r\n"));
        let head = browser
            .send("POST", &format!("{prefix}{}", link(&rig, json!({}))), "Origin: https://example.com\r\n", "")
            .1;
        assert!(head.contains("Path=/hooks/ui;") && head.contains("; Secure"), "{head}");
        let page = browser.get(&format!("{prefix}{SHOP}")).2;
        assert!(page.contains("\"/hooks/ui/assets/page.css?") && !page.contains("\"/ui/"));
    }
    assert_eq!(Browser::new(&rig).get("/hooks/healthz").0, 404, "the prefix opens nothing else");
}

#[test]
fn a_read_only_link_changes_nothing() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    let page = format!("/ui/endpoints/{}", endpoint["id"].text());
    let mut guest = Browser::by_link(&rig, &rig, json!({"readOnly": true}));
    assert_eq!(guest.get(&page).0, 200);
    for action in ["disable", "test", "rotate", "delete", "edit", "retry-now"] {
        assert_eq!(guest.post(&format!("{page}/{action}"), &format!("url={}", hook.url)).0, 403, "{action}");
    }
    for path in ["endpoints/new?project=shop", "deliveries/all/cancel?project=shop", "sending/pause?project=shop"] {
        let path = format!("/ui/{path}");
        assert_eq!([guest.get(&path).0, guest.post(&path, &format!("url={}", hook.url)).0], [403, 403], "{path}");
    }
    assert_eq!(rig.items("audit.list", json!({"endpointId": endpoint["id"]})).len(), 1);
    assert_eq!(hook.count(), 0);
}

#[test]
fn a_guest_reaches_nothing_wider_than_its_project() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    rig.call("projects.create", json!({"id": "SIBLING", "workspaceId": "acme"}));
    let shared = rig.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url, "description": "SHARED"}));
    rig.publish(json!({"projectId": "SIBLING", "type": "sibling.only"}));
    rig.publish(json!({}));
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    let of_shared = format!("project=shop&endpointId={}", shared["id"].text());
    for page in ["", "webhooks", "workspaces", "deliveries", "events", "notifications", "history", "endpoints/new"] {
        for query in ["", "project=shop", "project=SIBLING", "workspace=acme", &of_shared] {
            let (status, _, text) = guest.get(&format!("/ui/{page}?{query}"));
            assert!(
                ["SHARED", "SIBLING", "sibling.only"].iter().all(|secret| !text.contains(secret)),
                "{page}?{query}"
            );
            assert!(
                status != 200 || (page != "history" && !query.contains("acme") && !query.contains("SIBLING")),
                "{page}?{query}"
            );
        }
    }
}

#[test]
fn the_way_back_must_be_a_web_address() {
    let rig = Rig::new();
    for url in ["javascript:alert(1)", "/settings", "", &"https://example.com/".repeat(200)] {
        let error = rig.refused("links.create", json!({"projectId": "shop", "returnUrl": url}), Code::Invalid);
        assert!(error.to_string().starts_with("returnUrl: "), "{url}");
    }
    let mut guest = Browser::by_link(&rig, &rig, json!({"returnUrl": " https://app.example.com/a?b=\"c\"\n"}));
    assert!(guest.get(SHOP).2.contains("href=\"https://app.example.com/a?b=%22c%22\""));
}

#[test]
fn a_second_link_keeps_only_the_same_users_other_projects() {
    let rig = Rig::new();
    let mut browser = Browser::by_link(&rig, &rig, json!({"actor": "ann"}));
    let mut first_cookie = browser.clone();
    browser.enter(&link(&rig, json!({"projectId": "blog", "actor": "ann"})));
    assert!(browser.is_signed_in() && browser.get("/ui/webhooks?project=blog").0 == 200);
    let endpoint = rig.call("endpoints.create", json!({"projectId": "shop", "pull": true}));
    assert_eq!(browser.get(&format!("/ui/endpoints/{}", endpoint["id"].text())).0, 200);
    assert!(!first_cookie.is_signed_in());

    browser.enter(&link(&rig, json!({"projectId": "blog", "actor": "bob"})));
    assert!(!browser.is_signed_in());
    assert_eq!(rig.call("links.revoke", json!({"projectId": "shop"}))["revoked"], 0);
}
