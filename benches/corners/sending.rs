//! From a publish to the receiver.

use std::fmt::Write;
use std::time::Duration;

use crate::load::*;
use crate::support::*;

/// Publishes `count` events of this size to `shop`.
pub fn publish(rig: &Rig, count: usize, bytes: usize) {
    let body = event("shop", order(bytes), "");
    call_many(rig, "events.publish", count, |_| body.clone());
}

/// `deliveries` arrive at endpoints with these settings, because of `load`.
fn measure(what: &str, endpoints: &[Value], answer_millis: u64, deliveries: usize, load: impl FnOnce(&Rig)) {
    let (rig, counter) = (Rig::new(), Counter::taking(answer_millis));
    call_many(&rig, "endpoints.create", endpoints.len(), |n| {
        merged(json!({"projectId": "shop", "url": counter.url}), endpoints[n].clone()).to_string()
    });
    report(what, format!("{}, {}", counter.rate(deliveries, || load(&rig)), peak_memory(&rig)));
}

fn spread_over(projects: usize, answer_millis: u64, count: usize, what: &str) {
    let (endpoints, data): (Vec<_>, _) =
        ((0..projects).map(|n| json!({"projectId": n})).collect(), order(1000).to_string());
    // A prime step, so that neighbours in time are not neighbours in the file.
    let body = |n: usize| event(&(n * 7919 % projects).to_string(), &data, "");
    measure(what, &endpoints, answer_millis, count, |rig| call_many(rig, "events.publish", count, body));
}

pub fn throughput() {
    let (count, one, data) = (scaled(50_000), [json!({})], order(1000).to_string());
    measure("1 KB events", &one, 0, count, |rig| publish(rig, count, 1000));
    let keyed = |n| event("shop", &data, &format!(r#""idempotencyKey":"order-{n}","subject":"{n}","#));
    measure("with idempotency keys and subjects", &one, 0, count, |rig| call_many(rig, "events.publish", count, keyed));
    let batch = format!(r#"{{"events":[{}]}}"#, vec![event("shop", &data, ""); 100].join(","));
    measure("in batches of 100", &one, 0, count, |rig| {
        call_many(rig, "events.publishBatch", count / 100, |_| batch.clone())
    });
    measure("each to 10 endpoints", &vec![json!({}); 10], 0, 2 * count, |rig| publish(rig, count / 5, 1000));
    let filtered: Vec<_> = (0..100).map(|n| json!({"filter": {"/order": 1042 + n}})).collect();
    measure("to 1 of 100 endpoints, by filter", &filtered, 0, count, |rig| publish(rig, count, 1000));
    measure("to an ordered endpoint", &[json!({"ordered": true})], 0, count / 10, |rig| publish(rig, count / 10, 1000));
    measure("100 KB events", &one, 0, count / 10, |rig| publish(rig, count / 10, 100_000));
    spread_over(100, 0, count, "over 100 projects");
    measure("to 10 endpoints that answer in 2 ms", &vec![json!({}); 10], 2, count, |rig| {
        publish(rig, count / 10, 1000)
    });
    spread_over(100, 100, count / 2, "100 endpoints that answer in 100 ms");
}

pub fn profiles() {
    let count = scaled(30_000);
    let named = ["standard", "feedbacks", "feedback4", "localmind"].map(|name| (name, json!({"profile": name})));
    for (name, settings) in named.into_iter().chain([("standard with ed25519", json!({"algorithm": "ed25519"}))]) {
        measure(name, &[settings], 0, count, |rig| publish(rig, count, 1000));
    }
}

pub fn projects() {
    spread_over(scaled(10_000), 0, scaled(50_000), &format!("{} projects, each with an endpoint", scaled(10_000)));
}

pub fn latency() {
    let (rig, hook, (hanging, _latch)) = (Rig::new(), Hook::answering(204), Hook::held(204));
    rig.endpoint(&hook.url, json!({}));
    let request = rig.request("events.publish", &event("shop", order(1000), ""));
    let measure = |what: String| {
        let mut connection = rig.connect();
        report(what, waits(&hook, 500, || drop(connection.send(&request).answer())));
    };
    measure("one event at a time".into());
    let dead = scaled(300);
    call_many(&rig, "endpoints.create", dead, |n| json!({"projectId": n, "url": hanging.url}).to_string());
    call_many(&rig, "events.publish", 10 * dead, |n| event(&(n % dead).to_string(), 1, ""));
    measure(format!("beside {dead} receivers that hang"));
    let mut stalled: Vec<_> = (0..500).map(|_| rig.connect()).collect();
    stalled.iter_mut().for_each(|connection| _ = connection.send(&request[..request.len() - 1]));
    measure("and 500 stalled API connections".into());
}

pub fn backlog() {
    let (mut rig, counter, count) = (Rig::new(), Counter::taking(0), scaled(1_000_000));
    let endpoint = rig.endpoint(&counter.url, json!({}));
    rig.on("endpoints.disable", &endpoint);
    let batch = format!(r#"{{"events":[{}]}}"#, vec![event("shop", order(200), ""); 1000].join(","));
    (0..count / 1000).for_each(|_| drop(rig.client.post("events.publishBatch", &batch).unwrap()));
    rig.stop();
    rig.start();
    let rate = counter.rate(count, || drop(rig.on("endpoints.enable", &endpoint)));
    report(format!("{count} held for one endpoint drain at"), format!("{rate}, {}", peak_memory(&rig)));
}

pub fn command_line() {
    let (rig, counter, count) = (Rig::new(), Counter::taking(0), scaled(100_000));
    rig.endpoint(&counter.url, json!({}));
    let once = || drop(rig.run(&["events", "publish", "--project-id", "other", "--type", "a", "--data", "1"], 0));
    report("events publish", percentiles((0..100).map(|_| timed(once)).collect()));
    let (mut lines, line) = (String::new(), event("shop", order(1000), ""));
    (0..count).for_each(|_| writeln!(lines, "{line}").unwrap());
    std::fs::write(rig.path("events.jsonl"), lines).unwrap();
    let publish = || drop(rig.run(&["events", "publish-batch", "--file", "events.jsonl"], 0));
    report(format!("a JSON Lines file of {count}, to the receiver"), counter.rate(count, publish));
}

pub fn idle() {
    let (mut rig, counter) = (Rig::new(), Counter::taking(0));
    rig.endpoint(&counter.url, json!({}));
    counter.rate(100, || publish(&rig, 100, 1000));
    rig.stop();
    rig.start();
    sleep(2000);
    let written = || {
        std::fs::read_to_string(format!("/proc/{}/io", rig.pid()))
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("write_bytes: ")?.parse::<u64>().ok())
            .unwrap()
    };
    let (cpu, bytes) = (cpu_time(&rig), written());
    std::thread::sleep(Duration::from_secs(65));
    report(
        "in 65 seconds, with one sweep",
        format!("{} of CPU, {} bytes written, {}", ms(cpu_time(&rig) - cpu), written() - bytes, peak_memory(&rig)),
    );
}
