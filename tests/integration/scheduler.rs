//! A seeded walk through failures, restarts, disables, rotations and steps of the clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::prelude::*;

use crate::support::*;

const ENDPOINTS: usize = 4;

#[derive(Default)]
struct Seen {
    in_flight: HashSet<(String, u64)>,
    sent_twice_at_once: usize,
    accepted: HashSet<(String, u64)>,
}

fn unreliable(seed: u64, seen: Arc<Mutex<Seen>>) -> Hook {
    let rng = Mutex::new(StdRng::seed_from_u64(seed));
    Hook::scripted(move |hit, out| {
        let delivery = (hit.target.clone(), hit.json()["data"].as_u64().unwrap());
        let is_alone = seen.lock().in_flight.insert(delivery.clone());
        let (roll, pause) = rng.lock().random::<(u8, u8)>();
        sleep(u64::from(pause % 4));
        let mut seen = seen.lock();
        seen.sent_twice_at_once += usize::from(!is_alone);
        seen.in_flight.remove(&delivery);
        match roll {
            0..=3 => answer(out, 410, &[], b""),
            4..=7 => answer(out, 429, &[("retry-after", "30")], b""),
            8..=20 => Err(std::io::ErrorKind::Other.into()),
            21..=100 => answer(out, 500, &[], b""),
            _ => answer(out, 204, &[], b"").map(|()| _ = seen.accepted.insert(delivery)),
        }
    })
}

fn walk(seed: u64) {
    let (mut rng, seen) = (StdRng::seed_from_u64(seed), Arc::<Mutex<Seen>>::default());
    // With fewer slots, a step of the clock could cut short an attempt that the receiver is about to accept.
    let (mut rig, hook) = (Rig::steered("max_in_flight = 32"), unreliable(seed, seen.clone()));
    let is_ordered = |index: usize| index.is_multiple_of(2);
    let create = |index| {
        rig.tuned_endpoint(
            &format!("{}/{index}", hook.url),
            json!({"retry": "2ms 1m"}),
            json!({"ordered": is_ordered(index)}),
        )
    };
    let (endpoints, mut published): (Vec<_>, u64) = ((0..ENDPOINTS).map(create).collect(), 0);
    for _ in 0..120 {
        let endpoint = endpoints.choose(&mut rng).unwrap();
        match rng.random_range(0..20) {
            0 => {
                rig.stop();
                rig.start_steered();
            }
            1 => drop(rig.on("endpoints.disable", endpoint)),
            2..=5 => drop(rig.on("endpoints.enable", endpoint)),
            6 => drop(rig.call("endpoints.rotate", json!({"id": endpoint["id"], "overlap": "0s"}))),
            7 => drop(rig.on("endpoints.retryNow", endpoint)),
            8..=11 => rig.clock.step(rng.random_range(-20_000..120_000)),
            12 | 13 => sleep(rng.random_range(0..10)),
            _ => {
                rig.publish(json!({"data": published}));
                published += 1;
            }
        }
    }
    let unfinished = |status| rig.items("deliveries.list", json!({"projectId": "shop", "status": status})).len();
    wait_until("every delivery to be delivered, failed or held", || {
        rig.clock.step(120_000);
        unfinished("pending") == 0
    });
    wait_until("the held ones to be sent once enabled", || {
        rig.clock.step(120_000);
        endpoints.iter().all(|endpoint| rig.on("endpoints.enable", endpoint)["queued"] == 0)
    });

    let mut arrivals: HashMap<String, Vec<u64>> = HashMap::new();
    for hit in hook.hits() {
        arrivals.entry(hit.target.clone()).or_default().push(hit.json()["data"].as_u64().unwrap());
    }
    let seen = seen.lock();
    assert_eq!((seen.sent_twice_at_once, unfinished("pending"), unfinished("held")), (0, 0, 0), "seed {seed}");
    for (index, endpoint) in endpoints.iter().enumerate() {
        let (target, deliveries) =
            (format!("/hook/{index}"), rig.items("deliveries.list", json!({"endpointId": endpoint["id"]})));
        assert_eq!(deliveries.len() as u64, published, "seed {seed}");
        assert!(!is_ordered(index) || arrivals[&target].is_sorted(), "seed {seed}: {:?}", arrivals[&target]);
        for (delivery, number) in deliveries.iter().rev().zip(0..) {
            let was_accepted = seen.accepted.contains(&(target.clone(), number));
            assert_eq!(delivery["status"], if was_accepted { "delivered" } else { "failed" }, "seed {seed}");
            assert!(was_accepted || delivery["attempts"].as_u64() >= Some(3), "seed {seed}: {delivery}");
        }
    }
}

#[test]
fn every_delivery_ends_none_is_sent_twice_at_once_and_order_holds() {
    (0..rounds(5)).for_each(walk);
}
