//! Receivers that answer oddly.

use std::io::ErrorKind;

use crate::support::*;

/// Sends one event that is never retried, and returns its delivery once it has this status.
fn outcome(rig: &Rig, hook: &Hook, changes: Value, status: &str) -> Value {
    let endpoint = rig.tuned_endpoint(&hook.url, merged(json!({"retry": []}), changes), json!({}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, status, 1);
    rig.on("endpoints.delete", &endpoint);
    assert_eq!(hook.count(), 1);
    delivery
}

fn saying(bytes: &'static str) -> Hook {
    Hook::scripted(move |_, out| out.write_all(bytes.as_bytes()).and(Err(ErrorKind::Other.into())))
}

#[test]
fn case_12_a_dropped_idle_connection_costs_no_attempt() {
    let closes_when_idle = saying("HTTP/1.1 204 No Content\r\n\r\n");
    // This one closes just as the next request comes.
    let closes_late =
        Hook::scripted(
            |hit, out| if hit.number % 2 == 0 { Err(ErrorKind::Other.into()) } else { answer(out, 204, &[], b"") },
        );
    let rig = Rig::new();
    let endpoints = [&closes_when_idle, &closes_late].map(|hook| rig.endpoint(&hook.url, json!({})));
    for _ in 0..3 {
        rig.publish(json!({}));
        endpoints.iter().for_each(|endpoint| drop(rig.latest(endpoint, "delivered", 1)));
    }
    assert_eq!(closes_when_idle.count(), 3);
}

#[test]
fn case_13_any_2xx_is_success_whatever_happens_to_its_body() {
    let rig = Rig::new();
    for text in [
        "HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\nok",
        "HTTP/1.1 202 Accepted\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        "HTTP/1.1 204 No Content\r\n\r\n",
        "HTTP/1.0 200 OK\r\n\r\n",
        "HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 200\r\ncontent-length: 0\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\ncut short",
        "HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a chunk",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip\r\n\r\n",
    ] {
        assert_eq!(
            outcome(&rig, &saying(text), json!({}), "delivered")["history"][0]["response"],
            Value::Null,
            "{text}"
        );
    }
}

#[test]
fn case_14_an_endless_or_dripping_body_frees_the_worker() {
    let rig = Rig::new();
    for (bytes, pause) in [(1 << 16, 0), (1, 20)] {
        let hook = Hook::scripted(move |_, out| {
            out.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            loop {
                out.write_all(&vec![b'x'; bytes])?;
                sleep(pause);
            }
        });
        let delivery = outcome(&rig, &hook, json!({"timeout": "60s"}), "delivered");
        assert!(delivery["history"][0]["durationMs"].as_u64() < Some(30_000), "it did not wait for the timeout");
    }
    assert!(rig.memory("VmHWM") < 100 << 10);
}

#[test]
fn case_15_a_response_that_is_not_text_is_kept_up_to_1_kib() {
    let body = [b"\0\xff".as_slice(), &[b'x'; 1020], "😀 and more".as_bytes()].concat();
    let hook = move || {
        let body = body.clone();
        Hook::scripted(move |_, out| answer(out, 500, &[], &body))
    };
    let rig = Rig::new();
    assert_eq!(
        outcome(&rig, &hook(), json!({}), "failed")["history"][0]["response"],
        format!("\0\u{fffd}{}", "x".repeat(1020))
    );
    assert_eq!(
        outcome(&rig, &hook(), json!({"extends": "feedbacks"}), "failed")["history"][0]["response"],
        Value::Null
    );
}

#[test]
fn case_16_a_redirect_is_a_failure() {
    let (rig, elsewhere) = (Rig::new(), Hook::answering(204));
    for status in [301, 307] {
        let location = elsewhere.url.clone();
        let hook = Hook::scripted(move |_, out| answer(out, status, &[("location", &location)], b""));
        assert_eq!(outcome(&rig, &hook, json!({}), "failed")["lastStatus"], status);
    }
    assert_eq!(elsewhere.count(), 0);
}

#[test]
fn no_answer_is_a_timeout_or_a_protocol_error() {
    let rig = Rig::new();
    for text in ["", "SSH-2.0-OpenSSH\r\n\r\n"] {
        assert_eq!(outcome(&rig, &saying(text), json!({}), "failed")["lastError"], "protocol");
    }
    let drips_headers = Hook::scripted(|_, out| {
        out.write_all(b"HTTP/1.1 200 OK\r\nx: ")?;
        loop {
            out.write_all(b"x")?;
            sleep(20);
        }
    });
    assert_eq!(outcome(&rig, &drips_headers, json!({"timeout": "2s"}), "failed")["lastError"], "timeout");
}

#[test]
fn case_20_answers_just_inside_the_timeout_arrive_once() {
    let hook = Hook::scripted(|_, out| {
        sleep(3000);
        answer(out, 204, &[], b"")
    });
    let rig = Rig::new();
    // The second of each pair waits as long for its turn, which must not count.
    let endpoint =
        rig.tuned_endpoint(&hook.url, json!({"timeout": "5500ms", "retry": ["10ms"]}), json!({"maxInFlight": 2}));
    rig.publish_many("shop", 4);
    rig.drain(&endpoint);
    assert_eq!((hook.count(), rig.deliveries(&endpoint, "delivered").len()), (4, 4));
}
