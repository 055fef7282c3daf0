//! What is refused when `auth` and `tls` are saved, and where their secrets never show.

use super::certificates::Authority;
use super::*;

fn basic(username: &str, password: &str) -> Value {
    json!({"type": "basic", "username": username, "password": password})
}

#[test]
fn basic_credentials_are_sent_without_their_padding_and_a_401_is_not_resent() {
    let (rig, hook) = (Rig::new(), Hook::answering(401));
    for auth in [basic("Aladdin", "open sesame"), basic("\u{feff}Aladdin ", "open sesame\r\n"), basic("test", "123£")]
    {
        assert_eq!(outcome(&rig, &rig.endpoint(&hook.url, json!({"auth": auth}))), 401);
    }
    // The examples of RFC 7617.
    let aladdin = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";
    assert_eq!(authorizations(&hook), [aladdin, aladdin, "Basic dGVzdDoxMjPCow=="]);
}

#[test]
fn bad_credentials_and_pem_are_refused_by_their_field() {
    let (rig, hook, authority) = (Rig::new(), Hook::answering(204), Authority::new());
    let tls = authority.issue(2100);
    let client = |changes| json!({"auth": merged(oauth2(&hook.url), changes)});
    let pem = |changes| json!({"tls": merged(tls.clone(), changes)});
    for (extra, field) in [
        (json!({"auth": basic("a:b", "c")}), "auth.username"),
        (json!({"auth": basic("", " ")}), "auth.username"),
        (json!({"auth": basic("a", "b\nc")}), "auth.password"),
        (json!({"auth": basic("a", &"b".repeat(3000))}), "auth.password"),
        (json!({"auth": basic("a", "b"), "headers": {"Authorization": "c"}}), "auth"),
        (client(json!({"tokenUrl": "token.test/oauth"})), "auth.tokenUrl"),
        (client(json!({"tokenUrl": hook.url.replace("https", "http")})), "auth.tokenUrl"),
        (client(json!({"tokenUrl": hook.url.replace("//", "//a:b@")})), "auth.tokenUrl"),
        (client(json!({"clientId": ""})), "auth.clientId"),
        (client(json!({"clientSecret": "a\u{200b}b"})), "auth.clientSecret"),
        (pem(json!({"certificate": "/etc/client.pem"})), "tls.certificate"),
        (pem(json!({"certificate": tls["certificate"].text()[..200]})), "tls.certificate"),
        (pem(json!({"certificate": null})), "tls.certificate"),
        (pem(json!({"key": null})), "tls.key"),
        (pem(json!({"key": tls["certificate"]})), "tls.key"),
        (pem(json!({"key": authority.issue(2100)["key"]})), "tls.key"),
        (pem(json!({"key": tls["key"].text().replace("PRIVATE", "ENCRYPTED PRIVATE")})), "tls.key"),
        (pem(json!({"ca": tls["key"]})), "tls.ca"),
        (pem(json!({"ca": authority.pem().repeat(100)})), "tls.ca"),
    ] {
        let input = merged(json!({"projectId": "shop", "url": hook.url}), extra.clone());
        assert_eq!(blamed(&rig, "endpoints.create", input), field, "{extra:.200}");
    }
    assert!(rig.items("projects.list", json!({})).is_empty(), "a refusal creates nothing");
}

#[test]
fn secrets_must_be_given_again_for_a_new_host_and_only_then() {
    let (rig, hook, tls) = (Rig::new(), Hook::answering(204), Authority::new().issue(2100));
    let endpoint = rig.endpoint(&hook.url, json!({"auth": basic("a", "b"), "tls": tls}));
    let refusal = |changes| blamed(&rig, "endpoints.update", merged(json!({"id": endpoint["id"]}), changes));
    update(&rig, &endpoint, json!({"url": format!("{}/v2", hook.url)}));
    assert_eq!(outcome(&rig, &endpoint), 204);

    let elsewhere = hook.url.replace("localhost", "127.0.0.1");
    assert_eq!(refusal(json!({"url": elsewhere, "tls": tls})), "auth");
    assert_eq!(refusal(json!({"url": elsewhere, "auth": null})), "tls");
    assert_eq!(refusal(json!({"auth": oauth2(&elsewhere)})), "tls");
    update(&rig, &endpoint, json!({"auth": oauth2(&elsewhere), "tls": tls}));
    update(&rig, &endpoint, json!({"auth": oauth2(&format!("{elsewhere}/v2"))}));

    let moved = update(&rig, &endpoint, json!({"url": elsewhere, "auth": null, "tls": {}}));
    assert_eq!(json!([moved["auth"], moved["tls"], outcome(&rig, &endpoint)]), json!([null, null, 204]));
    assert_eq!(authorizations(&hook), ["Basic YTpi", ""]);
}

#[test]
fn no_answer_log_or_export_holds_a_secret_even_if_the_receiver_repeats_it() {
    let mut rig = Rig::stopped("");
    let mut command = rig.command(&["serve"]);
    command.env("RUST_LOG", "trace");
    rig.start_as(command);
    let server = token_server(json!({"access_token": format!("TOKEN123{}", "4".repeat(2000))}));
    let repeating = Hook::scripted(|hit, out| {
        answer(out, 403, &[], format!("you sent {}.", hit.header("authorization").unwrap()).as_bytes())
    });
    let tls = Authority::new().issue(2100);
    let mut shown = Vec::new();
    for auth in [basic("shop", "SECRET123"), oauth2(&server.url)] {
        let endpoint = rig.endpoint(&repeating.url, json!({"auth": basic("shop", "SECRET123-old")}));
        shown.push(update(&rig, &endpoint, json!({"auth": auth, "tls": tls})));
        rig.publish(json!({}));
        shown.extend([rig.latest(&endpoint, "pending", 1), rig.on("endpoints.get", &endpoint), endpoint]);
    }
    let project = json!({"projectId": "shop"});
    shown.extend(["endpoints.list", "audit.list"].map(|operation| rig.call(operation, project.clone())));
    shown.push(rig.call("projects.export", json!({"id": "shop"})));
    rig.stop();

    let shown = format!("{}{}", json!(shown), rig.log());
    for public in ["you sent Basic ********************.", "you sent Bearer ***", "credentialsChanged", "2100-01-01"] {
        assert!(shown.contains(public), "{public}");
    }
    for secret in
        ["SECRET123", "c2hvcDpTRUNSRVQxMjM", "TOKEN123", "44444444", tls["key"].text().lines().nth(2).unwrap()]
    {
        assert!(!shown.contains(secret), "{secret}");
    }
    assert!(!rig.log().contains("localhost"));
}

#[test]
fn a_key_in_the_user_name_or_in_a_custom_header_is_not_shown_even_if_the_receiver_repeats_it() {
    let rig = Rig::new();
    let hook = Hook::scripted(|hit, out| {
        let body = format!("you sent {}", hit.header("x-api-key").unwrap());
        let location = format!("/login?key={}", hit.header("x-api-key").unwrap());
        write!(out, "HTTP/1.1 302 \r\nlocation: {location}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    });
    let settings = json!({"headers": {"x-api-key": "HEADER-SECRET"}, "auth": {"type": "basic", "username": "NAME-SECRET", "password": ""}});
    let endpoint = rig.endpoint(&hook.url, settings);
    rig.publish(json!({}));
    let delivery = rig.on("deliveries.get", &rig.latest(&endpoint, "pending", 1));
    assert_eq!(delivery["history"][0]["response"], "you sent *************");
    assert_eq!(delivery["history"][0]["location"], "/login?key=*************");
    let shown =
        json!([endpoint, rig.items("audit.list", json!({})), rig.call("projects.export", json!({"id": "shop"}))]);
    assert!(!shown.to_string().contains("-SECRET"), "{shown}");
}

#[test]
fn a_redirect_keeps_its_scheme_and_hides_an_encoded_credential() {
    let rig = Rig::new();
    let hook = Hook::scripted(|_, out| {
        write!(out, "HTTP/1.1 302 \r\nlocation: https://b.test/?k=ab%2Bcd%2Fef%3D\r\ncontent-length: 0\r\n\r\n")
    });
    let endpoint = rig.endpoint(&hook.url, json!({"headers": {"x-key": "ab+cd/ef=", "x-site": "https://a.example"}}));
    rig.publish(json!({}));
    let delivery = rig.on("deliveries.get", &rig.latest(&endpoint, "pending", 1));
    assert_eq!(delivery["history"][0]["location"], "https://b.test/?k=***************");
}

#[test]
fn a_repeated_header_is_hidden_with_spaces_in_it_or_with_its_punctuation_escaped() {
    let headers = json!({
        "cookie": "session=SECRET123456; lang=en",
        "x-api-key": "SECRE/T1234",
        "authorization": "Bearer abcdefghij/SECRET789+SECRET000",
    });
    let rig = Rig::new();
    let hook = Hook::scripted(|hit, out| {
        let sent = ["cookie", "x-api-key", "authorization"].map(|name| hit.header(name).unwrap()).join(", ");
        answer(out, 500, &[], format!("got {sent}, or {}", sent.replace('/', "\\/").replace('+', "%2B")).as_bytes())
    });
    let endpoint = rig.endpoint(&hook.url, json!({"headers": headers}));
    rig.publish(json!({}));
    let delivery = rig.on("deliveries.get", &rig.latest(&endpoint, "pending", 1));
    let response = delivery["history"][0]["response"].text();
    assert_eq!(response.replace('*', ""), "got , , Bearer , or , , Bearer ");
}
