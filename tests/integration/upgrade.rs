//! Files of earlier formats. `formats/record_2.py` had the released binary write the one that these tests open.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::load::assert_sound;
use crate::support::*;

const CONFIG: &str = r#"
    retention = "36500d"
    public_url = "http://hooks.test"
    outbox = [{ url = "sqlite://app.db" }]
    [network]
    allow = ["127.0.0.1/32"]
    allow_http = true"#;
const HOUR: i64 = 3_600_000;

/// A format 2 file whose endpoints all lead to `hook`.
struct Old {
    rig: Rig,
    hook: Hook,
    /// Keys, secrets and ids that the file does not show.
    facts: Value,
    /// Calls, each with what 0.1.0 answered.
    answers: Vec<Value>,
}

impl Old {
    fn new() -> Self {
        let rig = Rig::stopped(CONFIG);
        let hook = Hook::start("127.0.0.1:0".parse().unwrap(), None, |_, out| answer(out, 200, &[], b""));
        let mut dump = include_str!("formats/2.sql").to_owned();
        let mut record = include_str!("formats/2.json").to_owned();
        let original: Value = serde_json::from_str(&record).unwrap();
        for origin in original["facts"]["origins"].as_array().unwrap() {
            let ours = format!("http://{}", hook.receiver.address);
            dump = dump.replace(origin.text(), &ours);
            record = record.replace(origin.text(), &ours);
        }
        let file = Connection::open(rig.path("hooklite.db")).unwrap();
        file.execute_batch(&dump).unwrap();
        file.execute_batch("PRAGMA journal_mode = WAL").unwrap();
        let record: Value = serde_json::from_str(&record).unwrap();
        let mut answers = record["answers"].as_array().unwrap().clone();
        add_shared_endpoint_to_health(&mut answers);
        Self { rig, hook, facts: record["facts"].clone(), answers }
    }

    fn file(&self) -> Connection {
        Connection::open(self.rig.path("hooklite.db")).unwrap()
    }

    /// Starts the daemon at the time of the recording.
    fn start(&mut self) {
        self.rig.clock.step(self.facts["recordedAt"].as_i64().unwrap() - self.rig.clock.now().0);
        self.rig.start_steered();
    }

    fn under_key(&self, name: &str) -> Api {
        self.rig.with_key(self.facts["keys"][name].text())
    }

    #[track_caller]
    fn assert_answers_are_the_same(&self) {
        let mut differences = Vec::new();
        for recorded in &self.answers {
            let operation = recorded["operation"].text();
            let mut output = self.under_key(recorded["key"].text()).call(operation, recorded["input"].clone());
            if operation == "profiles.list" {
                let added = ["svix", "github", "stripe", "slack", "discord", "teams"];
                output["items"].as_array_mut().unwrap().retain(|profile| !added.contains(&profile["name"].text()));
            }
            compare(&format!("{operation} {}: ", recorded["input"]), &recorded["output"], &output, &mut differences);
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }

    fn files_named(&self, part: &str) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(self.rig.path("")).unwrap().map(Result::unwrap);
        entries.filter(|entry| entry.file_name().to_string_lossy().contains(part)).map(|entry| entry.path()).collect()
    }
}

/// The one answer that is meant to differ: a project's health now counts its workspace's endpoint, which got three events.
fn add_shared_endpoint_to_health(answers: &mut [Value]) {
    let health = answers.iter_mut().find(|recorded| recorded["operation"] == "projects.health").unwrap();
    let projects = health["output"]["items"].as_array_mut().unwrap();
    let shop = projects.iter_mut().find(|project| project["id"] == "shop").unwrap();
    for (figure, more) in [("endpoints", 1), ("recentSuccesses", 3)] {
        shop[figure] = json!(shop[figure].as_u64().unwrap() + more);
    }
}

/// Notes where `new` differs from `old`, other than by having more members.
fn compare(place: &str, old: &Value, new: &Value, differences: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(members), Value::Object(_)) => {
            for (name, member) in members {
                compare(&format!("{place}/{name}"), member, &new[name], differences);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, item) in old.iter().enumerate() {
                compare(&format!("{place}/{index}"), item, &new[index], differences);
            }
        }
        _ if old == new => {}
        _ => differences.push(format!("{place} was {old}, and is {new}")),
    }
}

fn count(file: &Connection, table: &str) -> i64 {
    file.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

fn column(file: &Connection, sql: &str) -> Vec<String> {
    file.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn an_upgraded_file_gives_the_answers_and_takes_the_cursors_that_it_did_before() {
    let mut old = Old::new();
    for table in column(&old.file(), "SELECT name FROM sqlite_schema WHERE type = 'table'") {
        assert!(count(&old.file(), &table) > 0, "the fixture has no {table}");
    }
    let before = fs::read(old.rig.path("hooklite.db")).unwrap();
    old.start();
    old.assert_answers_are_the_same();
    old.rig.stop();
    assert!(fs::read(old.rig.path("hooklite.db.format-2")).unwrap() == before);
    assert_eq!(old.rig.path("hooklite.db.format-2").metadata().unwrap().mode() & 0o777, 0o600);
    assert_sound(&old.rig.path("hooklite.db"));
    assert_eq!(count(&old.file(), "emails"), 3, "those that were still to be sent");

    let mut fresh = Rig::new();
    fresh.stop();
    let schema = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL";
    assert_eq!(column(&old.file(), schema), column(&Connection::open(fresh.path("hooklite.db")).unwrap(), schema));
    old.start();
    old.assert_answers_are_the_same();
}

#[test]
fn keys_links_and_sign_ins_outlast_an_upgrade() {
    let mut old = Old::new();
    old.start();
    old.under_key("revoked").refused("events.list", json!({"projectId": "shop"}), Code::Unauthenticated);
    old.under_key("project").refused("events.list", json!({"projectId": "blog"}), Code::NotFound);
    let status_of = |method: &str, path: &str, cookie: &str| {
        let request =
            format!("{method} {path} HTTP/1.1\r\nHost: hooks.test\r\nCookie: {cookie}\r\nContent-Length: 0\r\n\r\n");
        old.rig.connect().send(request).answer().0
    };
    assert_eq!(status_of("GET", "/ui/webhooks?project=shop", old.facts["cookie"].text()), 200);
    assert_ne!(status_of("GET", "/ui/webhooks?project=blog", old.facts["cookie"].text()), 200);
    assert_eq!(status_of("POST", old.facts["link"].text(), "a=b"), 303);
    assert_ne!(status_of("POST", old.facts["link"].text(), "a=b"), 303);
}

#[test]
fn what_was_published_before_an_upgrade_is_a_duplicate_after_it() {
    let mut old = Old::new();
    let application = Connection::open(old.rig.path("app.db")).unwrap();
    application.busy_timeout(PATIENCE).unwrap();
    application.execute_batch(&old.rig.run(&["outbox", "schema", "sqlite"], 0)).unwrap();
    application.execute_batch(old.facts["outboxRow"].text()).unwrap();
    old.start();
    wait_until("the row to be relayed", || count(&application, "webhook_outbox") == 0);
    assert_eq!(old.rig.items("events.list", json!({"projectId": "blog"})).len(), 1);

    let keyed = &old.facts["keyed"];
    let again = old.rig.call("events.publish", keyed["input"].clone());
    assert_eq!((&again["id"], &again["duplicate"]), (&keyed["id"], &json!(true)));
    old.rig.refused("events.publish", merged(keyed["input"].clone(), json!({"data": 2})), Code::Conflict);
}

#[test]
fn what_waited_before_an_upgrade_is_sent_after_it_with_the_same_bytes_and_secrets() {
    let mut old = Old::new();
    old.start();
    let Old { rig, hook, facts, answers } = &old;
    let details = answers.iter().filter(|recorded| recorded["operation"] == "deliveries.get");
    let waiting: Vec<_> = details
        .map(|recorded| &recorded["output"])
        .filter(|delivery| delivery["status"] == "pending" || delivery["status"] == "held")
        .collect();
    assert_eq!(waiting.len(), 14);
    for delivery in waiting.iter().filter(|delivery| delivery["status"] == "held") {
        rig.call("endpoints.enable", json!({"id": delivery["endpointId"]}));
    }
    rig.clock.step(2 * HOUR);
    for delivery in &waiting {
        let sent = wait_for("a delivery that waited", || {
            Some(rig.on("deliveries.get", delivery)).filter(|now| now["status"] == "delivered")
        });
        assert_eq!(sent["attempts"], delivery["attempts"].as_u64().unwrap() + 1);
        assert!(hook.hits().iter().any(|hit| hit.text() == delivery["body"]), "{delivery}");
    }
    let about_orders = hook.hits().into_iter().filter(|hit| !hit.text().contains("hooklite."));
    assert_eq!(about_orders.count(), waiting.len(), "nothing that was finished is sent again");
    for id in facts["endpoints"].as_array().unwrap() {
        rig.drain(&json!({"id": id}));
    }

    let is_signed_with = |profile, secret: &Value| {
        hook.hits().iter().any(|hit| hit.verifies(profile, &json!({"secret": secret}), &rig.clock))
    };
    for secret in facts["rotated"]["secrets"].as_array().unwrap() {
        assert!(is_signed_with("standard", secret), "both secrets sign during the overlap");
    }
    rig.publish(json!({}));
    wait_until("the destination's request", || is_signed_with("feedbacks", &facts["destinationSecret"]));
}

#[test]
fn an_old_profile_signs_as_it_did_even_if_its_name_is_now_built_in() {
    let mut old = Old::new();
    let schemes = [
        ("slack", "standard", "standard"),
        ("teams", "standardText", "feedback4"),
        ("stripe", "bodyHex", "feedbacks"),
        ("github", "timestampedHex", "localmind"),
    ];
    for (name, scheme, base) in schemes {
        let base = hooklite::model::builtin(base).unwrap();
        let sql = "INSERT INTO profiles SELECT ?1, json_set(definition, '$.name', ?1, '$.scheme', ?2, '$.idHeader', ?3,
                   '$.signatureHeader', ?4) FROM profiles WHERE name = 'brief'";
        old.file().execute(sql, (name, scheme, &base.id_header, &base.signature_header)).unwrap();
    }
    old.start();
    let rig = &old.rig;
    for (name, _, base) in schemes {
        let hook = Hook::answering(204);
        let endpoint = rig.endpoint(&hook.url, json!({"projectId": name, "profile": name}));
        rig.publish(json!({"projectId": name, "data": 1}));
        assert!(hook.hit(1).text() == "1" && hook.hit(1).verifies(base, &endpoint, &rig.clock), "{name}");
        rig.call("profiles.save", json!({"name": name, "extends": base}));
        assert_eq!(rig.items("profiles.list", json!({})).iter().filter(|profile| profile["name"] == name).count(), 1);
        rig.on("endpoints.delete", &endpoint);
        rig.call("profiles.delete", json!({"name": name}));
        rig.refused("profiles.delete", json!({"name": name}), Code::Conflict);
    }
}

#[test]
fn an_upgrade_takes_in_the_wal_that_a_crash_left() {
    let mut old = Old::new();
    let file = old.file();
    file.execute_batch("CREATE TEMP TABLE kept AS SELECT * FROM deliveries; DELETE FROM deliveries").unwrap();
    file.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    // The first commit after a checkpoint renews the token, as 0.1.0 did.
    file.execute_batch(
        "BEGIN;
         UPDATE lineage SET token = 'hooklite-lineage:' || substr(token, -16) || '0123456789abcdef';
         INSERT INTO deliveries SELECT * FROM kept;
         COMMIT",
    )
    .unwrap();
    file.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    drop(file);
    assert!(old.rig.path("hooklite.db-wal").metadata().unwrap().len() > 0);
    old.start();
    old.assert_answers_are_the_same();
    assert!(count(&Connection::open(old.rig.path("hooklite.db.format-2")).unwrap(), "deliveries") > 0);
}

#[test]
fn an_upgrade_that_is_killed_leaves_the_old_file_and_is_made_again() {
    const EVENTS: i64 = 40_000;
    let mut old = Old::new();
    let filler = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {EVENTS})
         INSERT INTO events (serial, id, deliveries, type, api_version, occurred_at, data)
         SELECT (SELECT min(serial) FROM workspaces) - i, randomblob(16), 0, 'filler', '1', '', quote(zeroblob(500)) FROM n"
    );
    old.file().execute_batch(&filler).unwrap();
    let events = count(&old.file(), "events");
    let before = fs::read(old.rig.path("hooklite.db")).unwrap();

    let mut daemon = old.rig.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the copy to begin", || {
        let folders = old.files_named("scratch");
        folders.iter().any(|folder| folder.join("scratch").metadata().is_ok_and(|copy| copy.len() > 0))
    });
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert!(fs::read(old.rig.path("hooklite.db")).unwrap() == before);

    old.start();
    old.assert_answers_are_the_same();
    old.rig.stop();
    assert_eq!(count(&old.file(), "events"), events);
    assert_eq!(old.files_named("scratch").len(), 0);
}

#[test]
fn an_upgrade_without_room_says_how_much_it_needs_and_leaves_the_old_file() {
    let mut old = Old::new();
    let before = fs::read(old.rig.path("hooklite.db")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -f 200; exec \"$0\" serve --config config.toml", BINARY]).current_dir(old.rig.path(""));
    let printed = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(printed.contains("left in format 2") && printed.contains("about 1 MiB"), "{printed}");
    assert!(fs::read(old.rig.path("hooklite.db")).unwrap() == before);
    assert_eq!(old.files_named("scratch").len(), 0);
    old.start();
    old.assert_answers_are_the_same();
}

#[test]
fn a_file_can_be_checked_and_backed_up_before_its_upgrade() {
    let old = Old::new();
    old.rig.configure("");
    let before = fs::read(old.rig.path("hooklite.db")).unwrap();
    old.rig.run(&["backup", "copy.db"], 0);
    let report = String::from_utf8(old.rig.command(&["doctor"]).output().unwrap().stdout).unwrap();
    assert!(report.contains("hooklite.db") && !report.contains("no such"), "{report}");
    assert!(fs::read(old.rig.path("hooklite.db")).unwrap() == before);
    let copy = Connection::open(old.rig.path("copy.db")).unwrap();
    assert_eq!(count(&copy, "deliveries"), count(&old.file(), "deliveries"));
}

#[test]
fn an_upgrade_is_refused_while_another_program_has_the_file_open() {
    let mut old = Old::new();
    let shell = old.file();
    count(&shell, "events");
    assert!(old.rig.run(&["serve"], 1).contains("has the file open"));
    drop(shell);
    old.start();
    old.assert_answers_are_the_same();
}

#[test]
fn a_backup_from_before_an_upgrade_can_be_restored_after_it() {
    let mut old = Old::new();
    old.start();
    let later = old.rig.publish(json!({"type": "later"}));
    old.rig.stop();
    old.rig.run(&["restore", "hooklite.db.format-2"], 0);
    old.start();
    let events = old.rig.items("events.list", json!({"projectId": "shop"}));
    let ids: HashSet<_> = events.iter().map(|event| event["id"].text()).collect();
    assert!(ids.contains(old.facts["keyed"]["id"].text()) && !ids.contains(later["id"].text()));
}

#[test]
fn a_format_that_no_release_wrote_or_a_newer_one_is_refused_untouched() {
    for (format, reason) in [(1, "no release"), (4, "a newer hooklite")] {
        let old = Old::new();
        old.file().pragma_update(None, "user_version", format).unwrap();
        let before = fs::read(old.rig.path("hooklite.db")).unwrap();
        assert!(old.rig.run(&["serve"], 1).contains(reason));
        assert!(fs::read(old.rig.path("hooklite.db")).unwrap() == before);
    }
}

#[test]
fn erasing_an_event_from_before_the_upgrade_removes_the_file_that_it_kept() {
    for member in ["id", "subject"] {
        let mut old = Old::new();
        old.start();
        let kept = old.rig.path("hooklite.db.format-2");
        let event = old.rig.call("events.get", json!({"projectId": "shop", "id": old.facts["keyed"]["id"]}));
        let erasure = json!({"projectId": "shop", member: event[member]});
        old.rig.call("events.erase", merged(erasure.clone(), json!({"dryRun": true})));
        let later = old.rig.publish(json!({"subject": "order"}));
        old.rig.call("events.erase", json!({"projectId": "shop", "id": later["id"]}));
        old.rig.call("events.erase", json!({"projectId": "shop", "subject": "order"}));
        assert!(kept.exists());
        old.rig.call("events.erase", erasure);
        assert!(!kept.exists(), "{member}");
    }
}
