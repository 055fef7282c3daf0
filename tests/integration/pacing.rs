//! Fairness between endpoints, and each one's own pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::support::*;

fn numbers(hook: &Hook) -> Vec<u64> {
    hook.hits().iter().map(|hit| hit.json()["data"].as_u64().unwrap()).collect()
}

fn taking(millis: u64) -> Hook {
    Hook::scripted(move |_, out| {
        sleep(millis);
        answer(out, 204, &[], b"")
    })
}

/// Creates so many projects, each with an endpoint for `url`.
fn many_projects(rig: &Rig, count: usize, url: &str) -> Vec<Value> {
    let create =
        |number| rig.tuned_endpoint(url, json!({"timeout": "60s"}), json!({"projectId": format!("p{number}")}));
    (0..count).map(create).collect()
}

/// Answers at once until `hangs` is set, and from then on never.
fn fickle(hangs: Arc<AtomicBool>) -> Hook {
    Hook::scripted(move |_, out| {
        while hangs.load(SeqCst) {
            sleep(50);
        }
        answer(out, 204, &[], b"")
    })
}

#[test]
fn receivers_that_never_answer_leave_slots_for_one_that_does() {
    let (rig, healthy, (hanging, _latch)) = (Rig::with("max_in_flight = 64"), Hook::answering(204), Hook::held(204));
    // More of them than there are slots, with 2,000 deliveries between them.
    for _ in 0..100 {
        rig.tuned_endpoint(&hanging.url, json!({"timeout": "60s"}), json!({"projectId": "hanging"}));
    }
    rig.publish_many("hanging", 20);
    hanging.hit(16);
    let endpoint = rig.endpoint(&healthy.url, json!({}));
    rig.publish_many("shop", 50);
    rig.drain(&endpoint);
    assert!(
        rig.items("deliveries.list", json!({"projectId": "hanging"})).iter().all(|delivery| delivery["attempts"] == 0)
    );
    assert!(hanging.count() <= 32, "{}", hanging.count());
}

#[test]
fn receivers_that_timed_out_before_a_restart_leave_slots_for_an_untried_one() {
    let (mut rig, healthy, (hanging, _latch)) =
        (Rig::with("max_in_flight = 16"), Hook::answering(204), Hook::held(204));
    let tuning = |timeout| json!({"timeout": timeout, "retry": ["1h", "1h"]});
    for number in 0..20 {
        let project = format!("p{number}");
        let endpoint = rig.tuned_endpoint(&hanging.url, tuning("100ms"), json!({"projectId": project}));
        rig.publish_many(&project, 1);
        rig.latest(&endpoint, "pending", 1);
        rig.call("profiles.save", merged(tuning("60s"), json!({"name": endpoint["profile"], "extends": "standard"})));
    }
    rig.call("sending.pause", json!({}));
    (0..20).for_each(|number| rig.publish_many(&format!("p{number}"), 5));
    rig.stop();
    rig.start();
    let before = hanging.count();
    rig.call("sending.resume", json!({}));
    hanging.hit(before + 8);
    let endpoint = rig.endpoint(&healthy.url, json!({}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    assert_eq!(hanging.count(), before + 8);
}

#[test]
fn an_outage_of_more_receivers_than_there_are_slots_holds_up_no_other_project() {
    let hangs = Arc::new(AtomicBool::new(false));
    let (rig, healthy, cloud) = (Rig::with("max_in_flight = 32"), Hook::answering(204), fickle(hangs.clone()));
    let endpoints = many_projects(&rig, 48, &cloud.url);
    (0..48).for_each(|number| rig.publish_many(&format!("p{number}"), 1));
    endpoints.iter().for_each(|endpoint| rig.drain(endpoint));

    hangs.store(true, SeqCst);
    (0..48).for_each(|number| rig.publish_many(&format!("p{number}"), 2));
    cloud.hit(48 + 32);
    let endpoint = rig.endpoint(&healthy.url, json!({}));
    rig.publish_many("shop", 20);
    rig.drain(&endpoint);

    // What was cut short to make room has used up no try, and arrives once the outage is over.
    hangs.store(false, SeqCst);
    for endpoint in &endpoints {
        rig.drain(endpoint);
        assert_eq!(rig.deliveries(endpoint, "delivered").len(), 3);
    }
}

#[test]
fn a_backlog_slows_down_to_what_an_overloaded_receiver_takes() {
    for status in [429, 502, 504] {
        let free_at = Mutex::new(Instant::now());
        // It takes 50 a second, with a burst of 25.
        let hook = Hook::scripted(move |hit, out| {
            let mut free_at = free_at.lock();
            let is_taken = *free_at < hit.at + Duration::from_millis(500);
            if is_taken {
                *free_at = hit.at.max(*free_at) + Duration::from_millis(20);
            }
            answer(out, if is_taken { 204 } else { status }, &[], b"")
        });
        let rig = Rig::new();
        let endpoint = rig.endpoint(&hook.url, json!({}));
        rig.publish_many("shop", 120);
        rig.drain(&endpoint);
        assert_eq!(rig.deliveries(&endpoint, "delivered").len(), 120);
        assert!(hook.count() < 180, "{status}: {} requests", hook.count());
    }
}

#[test]
fn timeouts_shrink_a_lane_to_one() {
    let (rig, (hook, _latch)) = (Rig::new(), Hook::held(204));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"timeout": "500ms", "retry": []}), json!({}));
    rig.publish_many("shop", 8);
    rig.drain(&endpoint);
    let mut starts: Vec<_> = rig
        .deliveries(&endpoint, "failed")
        .iter()
        .map(|d| millis(&rig.on("deliveries.get", d)["history"][0]["at"]))
        .collect();
    starts.sort_unstable();
    assert!(starts[3..].windows(2).all(|pair| pair[1] - pair[0] >= 499), "{starts:?}");
}

#[test]
fn a_burst_to_a_slow_receiver_has_no_timeouts() {
    let (rig, hook) = (Rig::new(), taking(50));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"timeout": "3s"}), json!({}));
    rig.publish_many("shop", 2000);
    rig.drain(&endpoint);
    let endpoint = rig.on("endpoints.get", &endpoint);
    assert_eq!(
        (hook.count(), &endpoint["recentSuccesses"], &endpoint["recentFailures"]),
        (2000, &json!(2000), &json!(0))
    );
    assert!((5..=32).contains(&hook.most_at_once()), "the window grows, up to its default");
}

#[test]
fn max_in_flight_holds_for_an_endpoint_and_for_the_daemon() {
    for (config, endpoints, each) in [("", 1, 3), ("max_in_flight = 3", 5, 32)] {
        let (rig, hook) = (Rig::with(config), taking(20));
        (0..endpoints).for_each(|_| drop(rig.endpoint(&hook.url, json!({"maxInFlight": each}))));
        rig.publish_many("shop", 60 / endpoints);
        hook.hit(60);
        assert!((2..=3).contains(&hook.most_at_once()), "{config}: {}", hook.most_at_once());
    }
}

#[test]
fn a_rate_limit_allows_one_second_as_a_burst() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.endpoint(&hook.url, json!({"rateLimit": 20}));
    let began = Instant::now();
    rig.publish_many("shop", 50);
    hook.hit(50);
    assert!(hook.hits().iter().all(|hit| hit.number as f64 <= 20.1 + 20.0 * (hit.at - began).as_secs_f64()));
}

#[test]
fn an_ordered_lane_waits_for_the_one_before_and_replays_at_its_end() {
    let (rig, hook) = (Rig::steered(""), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": ["1h"]}), json!({"ordered": true}));
    let head_fails_once =
        || wait_for("a retry", || rig.deliveries(&endpoint, "pending").pop().filter(|head| head["attempts"] == 1));
    rig.publish_many("shop", 4);
    let first = head_fails_once();
    rig.skip_to(millis(&first["nextAttemptAt"]));
    hook.hit(3);
    let second = head_fails_once();
    assert_eq!(numbers(&hook), [0, 0, 1]);

    rig.on("deliveries.replay", &first);
    rig.publish(json!({"data": 4}));
    hook.answer_with(204);
    rig.on("deliveries.cancel", &second);
    rig.drain(&endpoint);
    assert_eq!((numbers(&hook), hook.most_at_once()), (vec![0, 0, 1, 2, 3, 0, 4], 1));
}
