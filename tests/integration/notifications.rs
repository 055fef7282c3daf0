//! Disabling, held deliveries, and the three ways in which people hear of it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

const HOUR: i64 = 3_600_000;

fn kinds(api: &Api, input: Value) -> Vec<String> {
    api.items("notifications.list", input).iter().map(|item| item["type"].text().to_owned()).collect()
}

#[test]
fn failed_tests_and_a_short_burst_of_503s_leave_the_endpoint_active() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(410));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({}));
    for _ in 0..6 {
        assert_eq!(rig.on("endpoints.test", &endpoint)["status"], 410);
        rig.skip(24 * HOUR);
    }
    assert!(hook.hit(6).json()["type"] == "hooklite.test");
    // Two bursts days apart, with one success between them.
    for (status, count, hours_after) in [(503, 30, 100), (204, 1, 100), (503, 30, 0)] {
        hook.answer_with(status);
        rig.publish_many("shop", count);
        rig.drain(&endpoint);
        rig.skip(hours_after * HOUR);
    }
    assert_eq!(rig.on("endpoints.get", &endpoint)["status"], "active");
    assert!(!kinds(&rig, json!({})).contains(&"endpoint.disabled".to_owned()));
}

#[test]
fn an_endpoint_that_only_fails_is_disabled_and_its_events_are_held() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let endpoint =
        rig.tuned_endpoint(&hook.url, json!({"retry": "50m ".repeat(20), "disableAfter": "130m"}), json!({}));
    rig.publish(json!({}));
    // The time is up at the fourth attempt, but it takes five.
    for (attempts, notifications) in [(1, 0), (2, 0), (3, 1), (4, 1)] {
        let waiting = rig.latest(&endpoint, "pending", attempts);
        assert_eq!(kinds(&rig, json!({})).len(), notifications);
        rig.skip_to(millis(&waiting["nextAttemptAt"]));
    }
    rig.latest(&endpoint, "held", 5);
    assert_eq!(rig.on("endpoints.get", &endpoint)["disabledReason"], "failing");
    assert_eq!(kinds(&rig, json!({"projectId": "shop"})), ["endpoint.disabled", "endpoint.failing"]);

    assert_eq!(rig.publish(json!({}))["deliveries"], 1);
    assert_eq!((rig.deliveries(&endpoint, "held").len(), rig.deliveries(&endpoint, "pending").len()), (2, 0));
    assert_eq!(rig.metric("queue_depth{status=\"held\"}"), Some(2.0));
    rig.on("endpoints.enable", &endpoint);
    wait_until("both to be tried", || rig.on("endpoints.get", &endpoint)["recentFailures"] == 7);
    assert_eq!(rig.on("endpoints.get", &endpoint)["status"], "active", "the failure clock starts again");
    hook.answer_with(204);
    rig.on("endpoints.retryNow", &endpoint);
    rig.drain(&endpoint);
    assert_eq!(rig.deliveries(&endpoint, "delivered").len(), 2);
}

#[test]
fn one_notification_goes_as_an_event_to_the_instance_and_to_listeners_in_scope() {
    let (rig, gone, hook) = (Rig::new(), Hook::answering(410), Hook::answering(204));
    rig.call("projects.create", json!({"id": "<!channel>", "workspaceId": "acme"}));
    let (own, listens) = (json!({"projectId": "<!channel>"}), json!({"eventTypes": ["hooklite.*"]}));
    let endpoint = rig.endpoint(&gone.url, merged(own.clone(), json!({"eventTypes": ["order.*", "hooklite.*"]})));
    for (name, settings) in [
        ("instance", json!({"projectId": null, "instance": true})),
        ("choosy", json!({"projectId": null, "instance": true, "eventTypes": ["hooklite.disk.*"]})),
        ("project", merged(own.clone(), listens.clone())),
        ("workspace", merged(json!({"projectId": null, "workspaceId": "acme"}), listens.clone())),
        ("stranger", listens),
        ("wildcard", merged(own, json!({"eventTypes": ["*.disabled"]}))),
    ] {
        rig.endpoint(&format!("{}/{name}", hook.url), settings);
    }
    rig.publish_many("<!channel>", 10);
    let event = hook.hit(3).json();
    let instances = rig.items("endpoints.list", json!({"instance": true}));
    instances.iter().for_each(|endpoint| rig.drain(endpoint));
    rig.flush();
    let mut reached: Vec<_> = hook.hits().iter().map(|hit| hit.target.replace("/hook/", "")).collect();
    reached.sort();
    assert_eq!((reached.join(" "), rig.deliveries(&endpoint, "held").len()), ("instance project workspace".into(), 10));
    assert!(event["type"] == "hooklite.endpoint.disabled" && event["data"]["endpointId"] == endpoint["id"]);
    let text = event["data"]["text"].text();
    assert!(text.contains("410") && !text.contains("<!channel>"), "{text}");
    assert_eq!(
        kinds(&rig.as_new(json!({"role": "maintainer", "workspaceId": "acme"})), json!({})),
        ["endpoint.disabled"]
    );
    assert!(kinds(&rig.as_new(json!({"role": "maintainer", "projectId": "shop"})), json!({})).is_empty());
}

/// Speaks SMTP until the client leaves, and returns all that it said.
fn take_mail(mut stream: &TcpStream, verdict: &str) -> String {
    let (mut said, mut in_data) = (String::new(), false);
    stream.write_all(b"220 localhost\r\n").unwrap();
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        let reply = match line.as_str() {
            "." => verdict,
            _ if in_data => "",
            "DATA" => "354 go on\r\n",
            "QUIT" => "221 bye\r\n",
            _ if line.starts_with("EHLO") => "250-localhost\r\n250 AUTH PLAIN\r\n",
            _ if line.starts_with("AUTH") => "235 welcome\r\n",
            _ => "250 ok\r\n",
        };
        in_data = (in_data || line == "DATA") && line != ".";
        said += &format!("{line}\n");
        let _ = stream.write_all(reply.as_bytes());
    }
    said
}

#[test]
fn email_is_retried_across_a_restart_until_the_server_takes_it() {
    let (server, gone) = (TcpListener::bind("127.0.0.1:0").unwrap(), Hook::answering(410));
    server.set_nonblocking(true).unwrap();
    let next_mail = |verdict| take_mail(&wait_for("an SMTP connection", || server.accept().ok()).0, verdict);
    let url = format!("smtp://us%40er:pass@{}", server.local_addr().unwrap());
    let mut rig = Rig::with(&format!(
        "[email]\nsmtp_url = \"{url}\"\nfrom = \"hooks@example.com\"\nto = [\"a@example.com\", \"b@example.com\"]"
    ));
    let endpoint = rig.endpoint(&gone.url, json!({}));
    rig.publish(json!({}));
    next_mail("451 SERVERTEXT\r\n");
    rig.stop();
    rig.start();
    let mail = next_mail("250 queued\r\n");
    for wanted in [
        "AUTH PLAIN AHVzQGVyAHBhc3M=",
        "RCPT TO:<b@example.com>",
        "Subject: [hooklite] endpoint.disabled",
        endpoint["id"].text(),
    ] {
        assert!(mail.contains(wanted), "{wanted} in {mail}");
    }
    rig.stop();
    rig.start();
    let later = rig.endpoint(&gone.url, json!({"projectId": "later"}));
    rig.publish(json!({"projectId": "later"}));
    let mail = next_mail("250 queued\r\n");
    assert!(mail.contains(later["id"].text()) && !mail.contains(endpoint["id"].text()), "sent again: {mail}");
    assert!(!rig.log().contains("SERVERTEXT"));
}

#[test]
fn a_deleted_projects_dead_letters_do_not_keep_a_workspaces_report_open() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    rig.call("profiles.save", json!({"name": "once", "extends": "standard", "retry": []}));
    let endpoint = rig.call("endpoints.create", json!({"workspaceId": "acme", "url": hook.url, "profile": "once"}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    assert_eq!(kinds(&rig, json!({"open": true})), ["delivery.failed"]);
    rig.call("projects.delete", json!({"id": "shop"}));
    assert!(kinds(&rig, json!({"open": true})).is_empty());
}

#[test]
fn an_instance_endpoint_gets_no_tenants_event_and_loses_no_alert_to_a_typo() {
    let (rig, gone, hook) = (Rig::new(), Hook::answering(410), Hook::answering(204));
    let [wide, mistyped] = [json!(["*", "hooklite.*"]), json!(["hooklite.endpoint.disable"])]
        .map(|types| rig.endpoint(&hook.url, json!({"projectId": null, "instance": true, "eventTypes": types})));
    rig.endpoint(&gone.url, json!({}));
    rig.publish(json!({}));
    hook.hit(2);
    for endpoint in [wide, mistyped] {
        rig.latest(&endpoint, "delivered", 1);
        let backfill = json!({"id": endpoint["id"], "since": "2000-01-01T00:00:00Z"});
        assert_eq!(rig.call("endpoints.backfill", backfill)["count"], 0);
    }
}
