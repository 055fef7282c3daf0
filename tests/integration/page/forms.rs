//! Forms that are sent twice, too late, or beside secrets that they cannot show.

use super::*;

#[test]
fn a_form_that_is_sent_many_times_at_once_acts_once_and_shows_its_secret_each_time() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let guest = Browser::by_link(&rig, &rig, json!({}));
    let add = |once: &str| {
        let mut guest = guest.clone();
        let answer = guest.post("/ui/endpoints/new?project=shop", &format!("once={once}&url={}", hook.url));
        let page = guest.follow(answer.clone());
        assert!(!guest.follow(answer).contains("id=\"secret\""), "a reload shows no secret");
        between(&page, "id=\"secret\">", "<").unwrap().to_owned()
    };
    let secrets =
        std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(|| add("a"))).map(|thread| thread.join().unwrap()));
    assert!(secrets.iter().all(|secret| *secret == secrets[0]));
    assert_ne!(add("b"), secrets[0]);
    assert_eq!(rig.items("endpoints.list", json!({"projectId": "shop"})).len(), 2);
}

#[test]
fn an_edit_keeps_stored_secrets_but_never_takes_them_to_a_new_host() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let settings =
        json!({"headers": {"x-token": "SECRET"}, "tls": {"ca": std::fs::read_to_string(rig.path("ca.pem")).unwrap()}});
    let endpoint = rig.endpoint(&hook.url, settings);
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    let mut edit = |url: &str, fields: &str| {
        let status =
            guest.post(&format!("/ui/endpoints/{}/edit", endpoint["id"].text()), &format!("url={url}&{fields}")).0;
        let saved = rig.on("endpoints.get", &endpoint);
        json!([status, saved["headers"], saved["tls"]["hasCa"]])
    };
    assert_eq!(edit(&hook.url, "headers=X-More:+1"), json!([303, ["x-more", "x-token"], true]));
    let elsewhere = hook.url.replace("localhost", "127.0.0.1");
    for fields in ["", "headers=x-more:2&removeCa=on", "removeHeader=x-more&removeHeader=x-token&removeCertificate=on"]
    {
        assert_eq!(edit(&elsewhere, fields), json!([400, ["x-more", "x-token"], true]), "{fields}");
    }
    assert_eq!(edit(&elsewhere, "headers=x-more:2&removeHeader=x-token&removeCa=on"), json!([303, ["x-more"], null]));
}

#[test]
fn a_password_alone_does_not_replace_a_user_name_that_is_not_shown() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({"auth": {"type": "basic", "username": "KEY", "password": ""}}));
    let edit = format!("/ui/endpoints/{}/edit", endpoint["id"].text());
    let (status, _, page) =
        Browser::by_link(&rig, &rig, json!({})).post(&edit, &format!("url={}&auth=basic&auth.password=pw", hook.url));
    assert!(status == 400 && page.contains("is not shown"), "{page}");
}

#[test]
fn each_saved_header_has_a_box_that_names_it() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({"headers": {"x-token": "SECRET"}}));
    let (_, _, page) =
        Browser::by_link(&rig, &rig, json!({})).get(&format!("/ui/endpoints/{}/edit", endpoint["id"].text()));
    assert!(page.contains(r#"name="removeHeader" value="x-token""#) && page.contains("Remove x-token"), "{page}");
}

#[test]
fn what_was_typed_before_a_sign_in_ended_returns_only_to_the_same_user() {
    const FORM: &str = "/ui/endpoints/new?project=shop";
    let rig = Rig::new();
    for (first, second, wanted) in [
        (json!("ann"), json!("ann"), [true, true]),
        (json!("ann"), json!("bob"), [false, false]),
        (json!("ann"), json!(null), [false, false]),
        (json!(null), json!(null), [true, false]),
    ] {
        let mut browser = Browser::by_link(&rig, &rig, json!({"actor": first}));
        let page = browser.get(FORM).2;
        let [csrf, user] =
            ["csrf", "user"].map(|name| between(&page, &format!("name=\"{name}\" value=\""), "\"").unwrap());
        rig.call("links.revoke", json!({"projectId": "shop"}));
        browser.send(
            "POST",
            FORM,
            "",
            &format!("csrf={csrf}&user={user}&description=TYPED&headers=a:SECRET&auth.password=SECRET"),
        );
        browser.enter(&link(&rig, json!({"actor": second})));
        let page = browser.get(&format!("{FORM}&restore=1")).2;
        assert_eq!(["TYPED", "SECRET"].map(|text| page.contains(text)), wanted, "{first} {second}");
    }
}

#[test]
fn a_new_host_names_all_that_it_needs_at_once_and_an_edit_keeps_a_secret_user_name() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let auth = json!({"type": "basic", "username": "token", "password": ""});
    let endpoint = rig.endpoint(&hook.url, json!({"headers": {"x-a": "1", "x-b": "2"}, "auth": auth}));
    let mut guest = Browser::by_link(&rig, &rig, json!({}));
    let mut edit = |url: &str| {
        guest.post(&format!("/ui/endpoints/{}/edit", endpoint["id"].text()), &format!("url={url}&auth=basic"))
    };
    let page = edit(&hook.url.replace("localhost", "127.0.0.1")).2;
    assert!(page.contains("needs x-a, x-b given again") && page.contains("needs the credentials given again"));
    assert_eq!(edit(&hook.url).0, 303);
    rig.on("endpoints.test", &endpoint);
    assert_eq!(hook.hits()[0].header("authorization"), Some("Basic dG9rZW46"));
}
