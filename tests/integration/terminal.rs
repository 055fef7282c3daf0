//! The command line at a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Child;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::support::*;

/// A command whose input and output are a pseudo-terminal.
struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

/// The side that a person has, and the side that the command has.
fn open_pty() -> (File, OwnedFd) {
    let open = |path: &str| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap();
    let ours = open("/dev/ptmx");
    let mut number: libc::c_uint = 0;
    // SAFETY: the descriptor is open, and the request writes one unsigned integer.
    unsafe {
        assert_eq!(libc::unlockpt(ours.as_raw_fd()), 0);
        assert_eq!(libc::ioctl(ours.as_raw_fd(), libc::TIOCGPTN, &raw mut number), 0);
    }
    (ours, open(&format!("/dev/pts/{number}")).into())
}

impl Terminal {
    /// The arguments hold no spaces.
    fn run(rig: &Rig, line: &str) -> Self {
        let (keyboard, theirs) = open_pty();
        let mut command = rig.command(&line.split(' ').collect::<Vec<_>>());
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap()).stderr(theirs);
        let child = command.spawn().unwrap();
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            // A read fails once the command has closed its side.
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().extend(&buffer[..count]);
            }
        });
        Self { child, keyboard, screen, reader }
    }

    #[track_caller]
    fn shows(self, wanted: &str) -> Self {
        wait_until(wanted, || String::from_utf8_lossy(&self.screen.lock()).contains(wanted));
        self
    }

    fn types(mut self, keys: &str) -> Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Returns all that was shown.
    #[track_caller]
    fn ends_with(mut self, code: i32) -> String {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        self.reader.join().unwrap();
        let screen = String::from_utf8(self.screen.lock().clone()).unwrap();
        assert_eq!(status.code(), Some(code), "{screen}");
        screen
    }
}

#[test]
fn a_bulk_command_shows_its_count_and_goes_on_only_after_a_yes() {
    let (rig, hook) = (Rig::new(), Hook::answering(500));
    rig.publish(json!({"subject": "ann"}));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({}));
    rig.publish_many("shop", 3);
    rig.drain(&endpoint);
    rig.call("sending.pause", json!({}));
    let id = endpoint["id"].text();
    for (line, question, result) in [
        (
            format!("deliveries replay-failed --endpoint-id {id} --since 1h"),
            "replay 3 deliveries",
            "Replayed 3 deliveries.",
        ),
        ("deliveries cancel-matching --since 2h".into(), "cancel 3 deliveries", "Cancelled 3 deliveries."),
        ("deliveries replay-matching --status cancelled --json".into(), "replay 3 deliveries", "{\"count\":3}"),
        (format!("endpoints backfill {id} --since 2020-01-01"), "backfill 1 event", "Backfilled 1 event."),
        ("events erase --project-id shop --subject ann".into(), "erase 1 event", "Erased 1 event."),
    ] {
        let question = format!("This will {question}. Go on? [y/N]");
        // The last is the end of the input.
        for refusal in ["n\n", "\n", "\x04"] {
            let screen = Terminal::run(&rig, &line).shows(&question).types(refusal).ends_with(1);
            assert!(screen.contains("nothing was changed"), "{screen}");
        }
        let screen = Terminal::run(&rig, &line).shows(&question).types("y\n").ends_with(0);
        assert!(screen.trim_end().ends_with(result), "{screen}");
    }
}

#[test]
fn a_deletion_of_history_goes_on_only_after_a_yes() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    for line in [&format!("endpoints delete {}", endpoint["id"].text()), "projects delete shop"] {
        Terminal::run(&rig, line).shows("Go on? [y/N]").types("\n").ends_with(1);
        Terminal::run(&rig, line).shows("Go on? [y/N]").types("y\n").ends_with(0);
        assert!(Terminal::run(&rig, &format!("{line} --yes")).ends_with(1).contains("no such"));
    }
}

#[test]
fn nothing_is_asked_with_yes_in_a_dry_run_or_away_from_a_terminal() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    rig.on("endpoints.disable", &rig.endpoint(&hook.url, json!({})));
    rig.publish_many("shop", 2);
    let cancel = "deliveries cancel-matching --project-id shop";
    let screen = Terminal::run(&rig, &format!("{cancel} --dry-run")).ends_with(0);
    assert_eq!(screen.trim_end(), "This would cancel 2 deliveries. Nothing was changed.");
    assert!(Terminal::run(&rig, &format!("{cancel} --yes")).ends_with(0).contains("Cancelled 2 deliveries."));
    assert!(Terminal::run(&rig, cancel).ends_with(0).contains("Cancelled 0 deliveries."));
    assert_eq!(rig.run(&["deliveries", "replay-matching", "--status", "cancelled"], 0), "Replayed 2 deliveries.\n");
    assert!(Terminal::run(&rig, "deliveries cancel-matching").ends_with(1).contains("the selection is empty"));
}

#[test]
fn a_long_bulk_command_shows_how_far_it_has_come() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    for _ in 0..40 {
        rig.on("endpoints.disable", &rig.endpoint(&hook.url, json!({})));
    }
    // A faster machine needs more work before there is anything to see.
    for events in [500, 2000, 8000] {
        rig.publish_many("shop", events);
        let screen =
            Terminal::run(&rig, "deliveries cancel-matching --status held").shows("[y/N]").types("y\n").ends_with(0);
        let total = format!(" of {} so far", events * 40);
        let count_in = |line: &str| line.strip_prefix("\x1b[KCancelled ")?.strip_suffix(&total)?.parse::<usize>().ok();
        let counts: Vec<_> = screen.split('\r').filter_map(count_in).collect();
        assert!(counts.is_sorted(), "{screen}");
        if counts.last() > Some(&0) {
            return;
        }
    }
    panic!("no progress was shown");
}

#[test]
fn users_text_stays_text() {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}31m\u{202e}\u{7}\rx";
    let rig = Rig::new();
    let hook = Hook::scripted(|_, out| answer(out, 500, &[], HOSTILE.as_bytes()));
    let endpoint = rig.tuned_endpoint(&hook.url, json!({"retry": []}), json!({"description": HOSTILE}));
    rig.call("projects.update", json!({"id": "shop", "name": HOSTILE}));
    rig.publish(json!({"subject": HOSTILE, "data": HOSTILE}));
    let delivery = rig.latest(&endpoint, "failed", 1);
    for line in [
        "endpoints list --unhealthy",
        "projects health",
        "audit list",
        "deliveries list",
        &format!("deliveries get {}", delivery["id"].text()),
        "events list --project-id shop",
    ] {
        for flag in ["", " --json"] {
            let screen = Terminal::run(&rig, &format!("{line}{flag}")).ends_with(0).replace("\r\n", "");
            assert!(
                screen.contains("[2J") && !screen.contains(|c: char| c.is_control() || c == '\u{202e}'),
                "{screen:?}"
            );
        }
    }
}
