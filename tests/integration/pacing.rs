//! Fairness between endpoints, and each one's own pace.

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

#[test]
fn case_18_receivers_that_never_answer_leave_workers_for_one_that_does() {
    let (rig, healthy, (hanging, _latch)) = (Rig::with("max_in_flight = 64"), Hook::answering(204), Hook::held(204));
    let endpoint = rig.endpoint(&healthy.url, json!({}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    // More of them than there are workers, with 2,000 deliveries between them.
    for _ in 0..100 {
        rig.tuned_endpoint(&hanging.url, json!({"timeout": "60s"}), json!({"projectId": "hanging"}));
    }
    rig.publish_many("hanging", 20);
    hanging.hit(60);
    rig.publish_many("shop", 50);
    rig.drain(&endpoint);
    assert!(
        rig.items("deliveries.list", json!({"projectId": "hanging"})).iter().all(|delivery| delivery["attempts"] == 0)
    );
    assert!(hanging.count() < 64);
}

#[test]
fn receivers_that_failed_before_a_restart_leave_workers_for_an_untried_one() {
    let (mut rig, failing, (hanging, _latch)) =
        (Rig::with("max_in_flight = 16"), Hook::answering(500), Hook::held(204));
    let tuning = json!({"timeout": "60s", "retry": ["1h", "1h"]});
    let dead = [(); 20].map(|()| rig.tuned_endpoint(&failing.url, tuning.clone(), json!({"projectId": "dead"})));
    rig.publish_many("dead", 1);
    dead.iter().for_each(|endpoint| drop(rig.latest(endpoint, "pending", 1)));
    rig.stop();
    rig.start_as(rig.command(&["serve", "--paused"]));
    dead.iter()
        .for_each(|endpoint| drop(rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hanging.url}))));
    rig.publish_many("dead", 5);
    rig.stop();
    rig.start();
    hanging.hit(8);
    let endpoint = rig.endpoint(&failing.url, json!({}));
    failing.answer_with(204);
    rig.publish(json!({}));
    rig.drain(&endpoint);
    assert_eq!(hanging.count(), 8);
}

#[test]
fn quick_receivers_that_begin_to_hang_give_up_their_turns() {
    let (rig, quick, (hanging, _latch)) = (Rig::with(""), Hook::answering(204), Hook::held(204));
    let busy =
        [(); 6].map(|()| rig.tuned_endpoint(&quick.url, json!({"timeout": "60s"}), json!({"projectId": "busy"})));
    let healthy = rig.tuned_endpoint(&quick.url, json!({"retry": []}), json!({}));
    rig.publish_many("busy", 40);
    for endpoint in &busy {
        rig.drain(endpoint);
        rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hanging.url}));
    }
    rig.publish_many("busy", 32);
    rig.publish_many("shop", 20);
    hanging.hit(6 * 32);
    rig.drain(&healthy);
    assert_eq!(rig.deliveries(&healthy, "delivered").len(), 20);
}

#[test]
fn timeouts_shrink_a_lane_to_one() {
    let (rig, (hook, _latch)) = (Rig::new(), Hook::held(204));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"timeout": "100ms", "retry": []}), json!({}));
    rig.publish_many("shop", 8);
    rig.drain(&endpoint);
    let mut starts: Vec<_> = rig
        .deliveries(&endpoint, "failed")
        .iter()
        .map(|d| millis(&rig.on("deliveries.get", d)["history"][0]["at"]))
        .collect();
    starts.sort_unstable();
    assert!(starts[3..].windows(2).all(|pair| pair[1] - pair[0] >= 99), "{starts:?}");
}

#[test]
fn case_19_a_burst_to_a_slow_receiver_has_no_timeouts() {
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
    let began = std::time::Instant::now();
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
    settle();
    assert_eq!(numbers(&hook), [0, 0, 1]);

    rig.on("deliveries.replay", &first);
    rig.publish(json!({"data": 4}));
    hook.answer_with(204);
    rig.on("deliveries.cancel", &second);
    rig.drain(&endpoint);
    assert_eq!((numbers(&hook), hook.most_at_once()), (vec![0, 0, 1, 2, 3, 0, 4], 1));
}

#[test]
fn busy_receivers_that_begin_to_hang_leave_workers_free() {
    let (rig, healthy, (hanging, _latch)) = (Rig::with("max_in_flight = 64"), Hook::answering(204), Hook::held(204));
    let greedy = json!({"projectId": "busy", "maxInFlight": 4096});
    let busy = [(); 5].map(|()| rig.tuned_endpoint(&healthy.url, json!({"timeout": "60s"}), greedy.clone()));
    rig.publish_many("busy", 100);
    for endpoint in &busy {
        rig.drain(endpoint);
        rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hanging.url}));
    }
    rig.publish_many("busy", 100);
    hanging.hit(50);
    let endpoint = rig.endpoint(&healthy.url, json!({}));
    rig.publish(json!({}));
    rig.drain(&endpoint);
    assert!(hanging.count() <= 60, "{}", hanging.count());
}
