//! `events.erase`, and what is left in the daemon's files afterwards.

use std::collections::BTreeSet;
use std::fs;

use rand::prelude::*;

use crate::load::{index_all_events, wait_for_checkpoint};
use crate::support::*;

/// Text that the tests look for begins with this, and goes on with a letter for where it was put and two digits for whose it is.
const MARK: &str = "PRIVATE-";

/// The marks, without their common start, in any of the files.
fn marks_on_disk(rig: &Rig) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(rig.path("")).unwrap() {
        let bytes = fs::read(entry.unwrap().path()).unwrap();
        let ends = memchr::memmem::find_iter(&bytes, MARK).filter_map(|at| bytes.get(at + MARK.len()..)?.get(..3));
        // A page's end may cut a mark in two.
        let whole = ends.filter(|end| end[1..].iter().all(u8::is_ascii_digit));
        found.extend(whole.map(|end| String::from_utf8_lossy(end).into_owned()));
    }
    found
}

/// Refuses each delivery with a body and a redirect that repeat whose it is.
fn echoing_hook() -> Hook {
    Hook::scripted(|hit, out| {
        let person = &hit.text().split_once(&format!("{MARK}d")).unwrap().1[..2];
        let location = format!("https://hook.test/{MARK}l{person}");
        answer(out, 302, &[("location", &location)], format!("{MARK}r{person}").as_bytes())
    })
}

fn publish_about(rig: &Rig, rng: &mut StdRng, project: &str, count: usize) {
    let event = |_| {
        let person = rng.random_range(10..30);
        let repeats = *[1, 1, 1, 10, 100, 700, 5000].choose(rng).unwrap();
        json!({
            "projectId": project,
            "type": "user.updated",
            "subject": format!("{MARK}s{person}"),
            "idempotencyKey": format!("{MARK}k{person}-{}", rng.random::<u64>()),
            "data": {"name": format!("{MARK}d{person} ").repeat(repeats)},
        })
    };
    rig.call("events.publishBatch", json!({"events": (0..count).map(event).collect::<Vec<_>>()}));
}

#[test]
fn nothing_of_an_erased_subject_is_in_any_file_and_the_others_are_whole() {
    let (rig, hook, mut rng) = (Rig::new(), echoing_hook(), StdRng::seed_from_u64(4));
    let endpoints = [
        rig.tuned_endpoint(&hook.url, json!({"retry": ["1ms", "1h"]}), json!({})),
        // This one's body has a URL that holds the subject.
        rig.tuned_endpoint(&hook.url, json!({"extends": "feedback4", "retry": []}), json!({})),
    ];
    // Deleting a project whose rows lie between ours makes SQLite move ours.
    for round in 0..20 {
        publish_about(&rig, &mut rng, "shop", 8);
        publish_about(&rig, &mut rng, "closed", 5);
        if round == 12 {
            index_all_events(&rig);
        }
    }
    wait_until("the attempts", || rig.on("endpoints.get", &endpoints[0])["recentFailures"] == 320);
    rig.drain(&endpoints[1]);
    rig.call("projects.delete", json!({"id": "closed"}));
    wait_for_checkpoint(&rig);
    let before = marks_on_disk(&rig);
    assert!(["d10", "s10", "r10", "l10"].iter().all(|mark| before.contains(*mark)), "{before:?}");

    for person in 10..20 {
        let about = json!({"projectId": "shop", "subject": format!("{MARK}s{person}")});
        let events = rig.items("events.list", about.clone()).len();
        assert_eq!(rig.call("events.erase", merged(about.clone(), json!({"dryRun": true})))["count"], events);
        assert_eq!(rig.call("events.erase", about.clone()), json!({"count": events}));
        assert!(rig.items("deliveries.list", about).is_empty());
    }
    let kept: BTreeSet<_> = before.into_iter().filter(|mark| mark[1..].starts_with('2')).collect();
    wait_until("the files to hold the others alone", || {
        wait_for_checkpoint(&rig);
        marks_on_disk(&rig) == kept
    });
}

#[test]
fn an_erased_event_is_never_sent_and_its_key_is_still_a_duplicate() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.call("sending.pause", json!({}));
    // No checkpoint runs while another program has the file open.
    let outsider = fs::File::open(rig.path("hooklite.db")).unwrap();
    rig.publish_many("other", 1000);
    let input = json!({"idempotencyKey": "k", "subject": 7, "data": format!("{MARK}d10")});
    let event = rig.publish(input.clone());
    let neighbour = rig.publish(merged(input.clone(), json!({"projectId": "other", "data": "theirs"})));
    let by_id = json!({"projectId": "shop", "id": event["id"]});
    assert_eq!(rig.call("events.erase", json!({"projectId": "shop", "id": neighbour["id"]}))["count"], 0);
    assert_eq!([0; 2].map(|_| rig.call("events.erase", by_id.clone())["count"].take()), [1, 0]);
    // The daemon owes the emptying of its -wal even after a crash.
    rig.kill();
    drop(outsider);
    assert!(marks_on_disk(&rig).contains("d10"));
    rig.start();
    wait_until("the files to lose it", || {
        wait_for_checkpoint(&rig);
        marks_on_disk(&rig).is_empty()
    });

    let repeat = rig.publish(input);
    assert_eq!(json!([repeat["id"], repeat["duplicate"]]), json!([event["id"], true]));
    let shown = rig.call("events.get", by_id);
    assert!(shown["data"].is_null() && shown["subject"].is_null() && shown["erasedAt"].is_string(), "{shown}");
    let cancelled = rig.latest(&endpoint, "cancelled", 0);
    assert_eq!(cancelled["body"], "");
    rig.refused("deliveries.replay", json!({"id": cancelled["id"]}), Code::Conflict);
    assert_eq!(rig.call("deliveries.replayMatching", json!({"status": "cancelled"}))["count"], 0);
    rig.call("sending.resume", json!({}));
    rig.publish(json!({"data": "later"}));
    rig.drain(&endpoint);
    assert_eq!((hook.count(), hook.hit(1).json()["data"].text()), (1, "later"));
    assert_eq!(rig.items("events.list", json!({"projectId": "other", "subject": 7}))[0]["data"], "theirs");
}

#[test]
fn the_answer_to_an_attempt_in_flight_is_not_stored_once_its_event_is_erased() {
    let (gate, latch) = std::sync::mpsc::channel::<()>();
    let latch = parking_lot::Mutex::new(latch);
    let hook = Hook::scripted(move |hit, out| {
        latch.lock().recv().ok();
        answer(out, 500, &[], &hit.body)
    });
    let rig = Rig::new();
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({"subject": "ann", "data": format!("{MARK}d10")}));
    hook.hit(1);
    rig.call("events.erase", json!({"projectId": "shop", "subject": "ann"}));
    drop(gate);
    assert_eq!(rig.latest(&endpoint, "cancelled", 1)["history"][0]["response"], Value::Null);
    wait_until("the files to lose it", || {
        wait_for_checkpoint(&rig);
        marks_on_disk(&rig).is_empty()
    });
}

#[test]
fn padding_around_a_subject_hides_no_event_whether_or_not_it_is_indexed() {
    let rig = Rig::new();
    for subject in ["user-17", "user-17 ", "\u{feff}user-17\r\n", "user-170"] {
        rig.publish(json!({"subject": subject}));
    }
    let erase = |subject: &str, dry_run| {
        rig.call("events.erase", json!({"projectId": "shop", "subject": subject, "dryRun": dry_run}))["count"].clone()
    };
    assert_eq!([erase("user-17", true), erase("user-17\r", true)], [3, 3]);
    // Enough events for a batch of the index, and then some more.
    (0..18).for_each(|_| rig.publish_many("other", 1000));
    assert_eq!(erase(" user-17", false), 3);
}

#[test]
fn an_erased_dead_letter_does_not_keep_its_notification_open() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({}));
    let open = || rig.items("notifications.list", json!({"open": true})).len();
    for subject in ["ann", "bob"] {
        rig.publish(json!({"subject": subject}));
    }
    rig.drain(&endpoint);
    for (subject, left) in [("ann", 1), ("bob", 0)] {
        rig.call("events.erase", json!({"projectId": "shop", "subject": subject}));
        assert_eq!(open(), left);
    }
}
