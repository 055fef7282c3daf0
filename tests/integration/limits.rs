//! The stated limits, and clients that try the API's patience.

use std::io::Write;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

fn publish_data(rig: &Rig, data: &str) -> hooklite::Result<String> {
    rig.client.post("events.publish", &format!(r#"{{"projectId":"shop","type":"a","data":{data}}}"#))
}

#[test]
fn each_limit_admits_its_value_and_names_itself_past_it() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let (text, nested) =
        (|bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2)), |depth| "[".repeat(depth) + &"]".repeat(depth));
    for (within, past, code, name) in [
        (text(1 << 20), text((1 << 20) + 1), Code::TooLarge, "1 MiB"),
        (nested(128), nested(129), Code::Invalid, "128 levels"),
    ] {
        publish_data(&rig, &within).unwrap();
        assert!(publish_data(&rig, &past).is_err_and(|error| error.code == code && error.message.contains(name)));
    }
    assert_eq!(publish_data(&rig, &nested(400_000)).unwrap_err().code, Code::Invalid);
    assert!(
        publish_data(&rig, &text(9 << 20))
            .is_err_and(|error| error.code == Code::TooLarge && error.message.contains("8 MiB"))
    );

    rig.publish_many("shop", 1000);
    let events = vec![json!({"projectId": "shop", "type": "a", "data": 1}); 1001];
    assert!(rig.refused("events.publishBatch", json!({"events": events}), Code::TooLarge).contains("1,000"));

    (0..100).for_each(|_| drop(rig.endpoint(&hook.url, json!({}))));
    assert!(
        rig.refused("endpoints.create", json!({"projectId": "shop", "url": hook.url}), Code::Invalid)
            .contains("100 endpoints")
    );

    for (bytes, status) in [(65_000, 200), (66_000, 413)] {
        assert_eq!(
            rig.connect().send(format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(bytes))).answer().0,
            status
        );
    }
}

#[test]
fn a_publish_is_answered_beside_500_stalled_connections() {
    let rig = Rig::new();
    let head = rig.head("events.publish");
    let stalls = [
        String::new(),
        head.clone(),
        format!("{head}Content-Length: 8000000\r\n\r\n{{"),
        format!("{head}Transfer-Encoding: chunked\r\n\r\nff"),
    ];
    let mut stalled: Vec<_> = (0..500).map(|_| rig.connect()).collect();
    stalled.iter_mut().zip(stalls.iter().cycle()).for_each(|(connection, text)| _ = connection.send(text));
    rig.publish(json!({}));
    assert!(rig.metric("api_connections") > Some(500.0), "they are all still open");
    assert!(stalled[1].answer().2.contains("10 seconds"), "and each is cut off in the end");
}

#[test]
fn a_gigabyte_of_header_or_body_is_cut_off_in_flat_memory() {
    let rig = Rig::new();
    let (head, megabyte) = (rig.head("events.publish"), "x".repeat(1 << 20));
    for (start, piece) in [
        (format!("{head}x: "), megabyte.clone()),
        (format!("{head}Content-Length: 1073741824\r\n\r\n"), megabyte.clone()),
        (format!("{head}Transfer-Encoding: chunked\r\n\r\n"), format!("100000\r\n{megabyte}\r\n")),
    ] {
        let mut connection = rig.connect();
        let mut stream = connection.send(start).0.get_ref().try_clone().unwrap();
        let sender =
            std::thread::spawn(move || (0..1024).take_while(|_| stream.write_all(piece.as_bytes()).is_ok()).count());
        assert_eq!(connection.answer().0, 413);
        assert!(sender.join().unwrap() < 200);
    }
    assert!(rig.memory("VmHWM") < 80 << 10);
    rig.publish(json!({}));
}

#[test]
fn large_requests_share_128_mib_and_cannot_shut_out_small_ones() {
    let rig = Rig::new();
    let unfinished = format!("{}Content-Length: 8000001\r\n\r\n{}", rig.head("events.publish"), " ".repeat(8_000_000));
    let mut connections: Vec<_> = (0..20).map(|_| rig.connect()).collect();
    for connection in &mut connections {
        // One that is refused may be closed before all of it is sent.
        let _ = connection.0.get_mut().write_all(unfinished.as_bytes());
    }
    rig.publish(json!({}));
    let refused =
        connections.iter_mut().map(|connection| (connection.0.get_mut().write_all(b" "), connection.answer()).1);
    assert!((4..20).contains(&refused.filter(|(status, _, body)| *status == 503 && body.contains("128 MiB")).count()));
    publish_data(&rig, &format!("1{}", " ".repeat(8_000_000))).unwrap();
}

#[test]
fn the_connection_after_the_limit_is_refused_by_name() {
    let rig = Rig::new();
    let mut open: Vec<_> = (0..1024).map(|_| rig.connect()).collect();
    let (status, _, body) = rig.connect().answer();
    assert!(status == 503 && body.contains("1024 API connections"), "{body}");
    assert_eq!(open[1023].send(rig.request("keys.list", "")).answer().0, 200);
    drop(open);
    wait_until("a connection to be free", || rig.client.get("/healthz").is_ok());
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.endpoint(&hook.url, json!({}));
    let request = rig.request("endpoints.create", &json!({"projectId": "other", "url": hook.url}).to_string());
    // Each limit makes another step the one that finds no descriptor.
    for limit in 60..66 {
        prlimit(Some(rig.pid()), Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(1000) }).unwrap();
        let mut crowd: Vec<_> = (0..limit - 35).map(|_| rig.connect()).collect();
        crowd.iter_mut().for_each(|connection| _ = connection.send(&request));
        crowd.extend((0..40).map(|_| rig.connect()));
        settle();
    }
    // Unlike a publish, this needs tiny_http.
    wait_until("an answer on a new connection", || Api::new(rig.admin.clone()).client.get("/healthz").is_ok());
    Api::new(rig.admin.clone()).publish(json!({}));
    hook.hit(1);
}

#[test]
fn answers_that_nobody_reads_count_against_the_same_memory() {
    let rig = Rig::new();
    (0..8).for_each(|_| drop(rig.publish(json!({"data": "x".repeat(1_000_000)}))));
    let (list, mut unread) = (rig.request("events.list", r#"{"projectId": "shop"}"#), Vec::new());
    wait_until("a refusal", || {
        let (mut connection, mut status) = (rig.connect(), [0; 12]);
        connection.send(&list).0.get_ref().peek(&mut status).unwrap();
        unread.push(connection);
        status.ends_with(b"503")
    });
    assert!(unread.len() < 20);
    rig.publish(json!({}));
}
