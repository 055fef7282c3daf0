//! The config from the environment and from password files, and its reference.

use std::fs;
use std::process::Command;

use hooklite::config::{ConfigKey, Kind, keys};
use rusqlite::Connection;

use crate::docs::assert_generated;
use crate::support::*;

#[test]
fn a_daemon_and_its_commands_run_on_the_environment_alone() {
    let (mut rig, hook) = (Rig::stopped(""), Hook::answering(204));
    fs::write(rig.path("config.toml"), "").unwrap();
    let command = |arguments: &[&str]| {
        let mut command = rig.command(arguments);
        command.envs([
            ("HOOKLITE_DATABASE", "hooklite.db"),
            ("HOOKLITE_LISTEN", "127.0.0.1:0"),
            ("HOOKLITE_NETWORK__ALLOW", "127.0.0.0/8,::1"),
            ("HOOKLITE_NETWORK__CA_FILE", "ca.pem"),
            ("HOOKLITE_RETENSION", "hunter2"),
        ]);
        command
    };
    let mut publish = command(&["events", "publish", "--project-id", "shop", "--type", "a", "--data", "1"]);
    rig.start_as(command(&["serve"]));
    rig.endpoint(&hook.url, json!({}));
    assert!(publish.output().unwrap().status.success());
    hook.hit(1);
    assert!(rig.log().contains("HOOKLITE_RETENSION is no key") && !rig.log().contains("hunter2"), "{}", rig.log());
}

#[test]
fn only_the_daemon_needs_its_credentials() {
    let mut rig = Rig::stopped("[[outbox]]\nurl_file = 'outbox'");
    let application = Connection::open(rig.path("app.db")).unwrap();
    let schema = Command::new(BINARY).args(["outbox", "schema", "sqlite"]).output().unwrap().stdout;
    application.execute_batch(str::from_utf8(&schema).unwrap()).unwrap();
    application
        .execute("INSERT INTO webhook_outbox (project_id, event_type, data) VALUES ('shop', 'a', '1')", [])
        .unwrap();
    let refusal = rig.run(&["serve"], 1);
    assert!(refusal.contains("outbox[0].url_file: cannot read") && refusal.contains("(line 4)"), "{refusal}");

    fs::create_dir(rig.path("credentials")).unwrap();
    fs::write(rig.path("credentials/outbox"), "sqlite://app.db\n").unwrap();
    let mut serve = rig.command(&["serve"]);
    serve.env("CREDENTIALS_DIRECTORY", rig.path("credentials"));
    rig.start_as(serve);
    wait_until("the row", || rig.run(&["events", "list", "--project-id", "shop"], 0).contains("evt_"));
    rig.run(&["backup", "snapshot.db"], 0);
    rig.stop();
    rig.run(&["restore", "snapshot.db"], 0);
}

fn row(key: &ConfigKey) -> String {
    assert!(!key.description.is_empty(), "{} needs a doc comment", key.variable());
    let kind = match key.kind {
        Kind::Text => "text",
        Kind::Integer => "integer",
        Kind::Switch => "boolean",
        Kind::List => "list",
    };
    let required = if key.is_required { " \\*" } else { "" };
    format!("| `{}`{required} | `{}` | {kind} | {} |\n", key.name, key.variable(), key.description)
}

#[test]
fn the_config_reference_is_current() {
    let mut text = String::new();
    for keys in keys().chunk_by(|a, b| a.section == b.section) {
        let heading = match (keys[0].section.as_str(), keys[0].is_repeated) {
            ("", _) => "Top level".to_owned(),
            (section, false) => format!("`[{section}]`"),
            (section, true) => format!("`[[{section}]]`"),
        };
        text += &format!("\n### {heading}\n\n| Key | Variable | Type | |\n|---|---|---|---|\n");
        text.extend(keys.iter().map(row));
    }
    assert_generated("config.md", &text);
}
