//! Copies of the live file and of its folder, by ordinary tools. `ROUNDS=200` makes 200 of each,
//! and adds `rsync`, which a plain `cargo test` must not need.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::prelude::*;

use crate::load::{Acknowledged, assert_sound, event, event_ids, under_load, wait_for_checkpoint, while_repeating};
use crate::support::*;

/// Each copies the names after `$1` from the current folder into the folder `$1`.
const TOOLS: [(&str, &str); 3] = [
    ("tar", r#"to=$1; shift; tar cf - "$@" | tar xf - -C "$to""#),
    ("cp", r#"to=$1; shift; cp -r "$@" "$to""#),
    ("rsync", r#"to=$1; shift; rsync -a "$@" "$to""#),
];
const OTHER_FILES: [&str; 3] = ["hooklite.db-shm", "hooklite.db.lock", "hooklite.db.admin"];

fn copy_with(script: &str, from: &Rig, to: &Rig, names: &[&str]) {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).arg(to.path("")).args(names).current_dir(from.path(""));
    // The tools complain of files that change as they read, and `tar` of one that is leased.
    let status = command.stderr(Stdio::null()).status().unwrap();
    assert_ne!(status.code(), Some(127), "a tool is not installed: {script}");
}

/// At once, or the file and its WAL in either order with a pause between them.
fn copy_folder(script: &str, from: &Rig, rng: &mut StdRng) -> Rig {
    let copy = Rig::stopped("");
    let mut order = ["hooklite.db", "hooklite.db-wal"];
    order.shuffle(rng);
    if rng.random_ratio(1, 4) {
        copy_with(script, from, &copy, &["."]);
        fs::write(copy.path("log"), "").unwrap();
    } else {
        copy_with(script, from, &copy, &order[..1]);
        sleep(*[0, 50, 300, 700, 1100].choose(rng).unwrap());
        copy_with(script, from, &copy, &[&order[1..], &OTHER_FILES].concat());
    }
    copy
}

/// Restores the copy and starts it, and says how that went.
fn open_copy(mut copy: Rig, first_event: &Value) -> &'static str {
    if !copy.path("hooklite.db").exists() {
        assert!(copy.run(&["serve"], 1).contains("missing"));
        return "lacked the main file, and was refused";
    }
    let mut restored = Rig::stopped("");
    restored.run(&["restore", copy.path("hooklite.db").to_str().unwrap()], 0);
    for rig in [&mut restored, &mut copy] {
        rig.start_as(rig.command(&["serve", "--paused"]));
        rig.call("events.get", json!({"projectId": "first", "id": first_event["id"]}));
        rig.stop();
        assert_sound(&rig.path("hooklite.db"));
    }
    if copy.log().contains("left out") { "started without its WAL" } else { "started with its WAL" }
}

#[test]
fn a_live_copy_of_the_folder_never_opens_damaged() {
    /// Each daemon serves this many rounds, which keeps its file small.
    const ROUNDS_A_DAEMON: u64 = 6;
    let mut rng = StdRng::seed_from_u64(12);
    let mut counts = BTreeMap::<_, u32>::new();
    let receiver = listen(|_, out| answer(out, 204, &[], b""));
    let tools = if std::env::var_os("ROUNDS").is_some() { &TOOLS[..] } else { &TOOLS[..2] };
    let all: Vec<_> = (0..rounds(ROUNDS_A_DAEMON) as usize).collect();
    for rounds in all.chunks(ROUNDS_A_DAEMON as usize) {
        let rig = Rig::new();
        rig.endpoint(&url_of(&receiver), json!({}));
        let first_event = rig.publish(json!({"projectId": "first"}));
        wait_for_checkpoint(&rig);
        for round in rounds {
            let (tool, script) = tools[round / 2 % tools.len()];
            let client = &rig.client;
            let trickle = || {
                sleep(20);
                client.call("events.publish", event()).is_ok()
            };
            let copy_soon = || {
                sleep(rng.random_range(0..600));
                copy_folder(script, &rig, &mut rng)
            };
            let copy = if round % 2 == 0 {
                rig.publish_many("shop", 300);
                while_repeating(1, trickle, copy_soon)
            } else {
                under_load(rig.clone(), &Acknowledged::default(), copy_soon)
            };
            *counts.entry((tool, open_copy(copy, &first_event))).or_default() += 1;
        }
    }
    for ((tool, outcome), count) in counts {
        println!("{tool}: {count} {outcome}");
    }
}

/// For how much of the last three seconds nothing was acknowledged. A disk that stalls holds up checkpoints too.
fn stalls_before(end: Instant, acknowledged: &Acknowledged) -> Duration {
    let mut times: Vec<_> = acknowledged.lock().iter().map(|(at, _)| end.min(*at)).chain([end]).collect();
    times.sort_unstable();
    let recent = times.windows(2).filter(|pair| (end - pair[1]).as_secs() < 3);
    recent.map(|pair| pair[1] - pair[0]).filter(|gap| gap.as_millis() > 250).sum()
}

#[test]
fn a_plain_copy_under_load_is_sound_and_at_most_two_seconds_behind() {
    // Retention keeps the file small, and has its pages moved about meanwhile.
    let rig = Rig::with("retention = \"15s\"");
    let acknowledged = Acknowledged::default();
    let receiver = listen(|_, out| answer(out, 204, &[], b""));
    rig.endpoint(&url_of(&receiver), json!({}));
    under_load(rig.clone(), &acknowledged, || {
        wait_until("two seconds of load", || {
            acknowledged.lock().first().is_some_and(|(at, _)| at.elapsed() > Duration::from_secs(2))
        });
        for _ in 0..rounds(3) {
            let mut copy = Rig::stopped("");
            let began = Instant::now();
            assert!(Command::new("cp").arg(rig.path("hooklite.db")).arg(copy.path("")).status().unwrap().success());
            assert_sound(&copy.path("hooklite.db"));
            copy.start_as(copy.command(&["serve", "--paused"]));
            let copied = event_ids(&copy);
            let due_by = began - Duration::from_secs(2) - stalls_before(began, &acknowledged);
            let is_due = |at: &Instant| *at <= due_by && (began - *at).as_secs() < 10;
            assert!(acknowledged.lock().iter().filter(|(at, _)| is_due(at)).all(|(_, id)| copied.contains(id)));
        }
    });
    assert_eq!(rig.metric("checkpoints_under_reader_total"), Some(0.0));
    println!("{} events were acknowledged", acknowledged.lock().len());
}

#[test]
fn the_file_is_not_written_while_a_slow_copy_has_it_open() {
    let rig = Rig::new();
    let path = rig.path("hooklite.db");
    let copying = fs::File::open(&path).unwrap();
    let before = fs::read(&path).unwrap();
    rig.publish_many("shop", 1000);
    wait_until("the checkpoint to be overdue", || rig.metric("database_age_seconds") > Some(1.2));
    assert!(fs::read(&path).unwrap() == before);
    drop(copying);
    wait_until("the checkpoint", || path.metadata().unwrap().len() > before.len() as u64);
}
