//! `hooklite apply`

use std::fs;

use crate::support::*;

const KEY: &str = "3f1c9a7e5b2d48608e4a6c1b9d7f2053";
const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";
const NEW_KEY: &str = "hk_0c5d7e19a3b84f62d1e07a9c4b3f8652";
const NEW_SECRET: &str = "whsec_FxYVFBMSERAPDg0MCwoJCAcGBQQDAgEA";

const SETUP: &str = r#"[[profiles]]
name = "child"
extends = "parent"

[[profiles]]
name = "parent"
extends = "standard"
retry = ["1h"]

[[eventTypes]]
name = "order.paid"
example = { total = 1.10, id = 123456789012345678901234567890 }

[[projects]]
id = "shop"
name = "Shop"
workspaceId = "acme"
alertEmails = ["ops@example.com"]

[[endpoints]]
uid = "crm"
projectId = "shop"
url = "URL"
profile = "child"
secretFile = "secrets/crm"
eventTypes = ["order.*"]
headers = { X-Token = "hunter2" }
rateLimit = 50

[[keys]]
name = "app"
role = "publisher"
projectId = "shop"
keyFile = "secrets/app"
"#;

/// A daemon and a receiver, and a setup in another folder than the one that commands run in.
struct Team {
    rig: Rig,
    hook: Hook,
}

impl Team {
    fn new() -> Self {
        let team = Self { rig: Rig::new(), hook: Hook::answering(204) };
        fs::create_dir_all(team.rig.path("deploy/secrets")).unwrap();
        team.write("secrets/app", &format!("{KEY}\n"));
        team.write("secrets/crm", &format!("\u{feff}{SECRET}\r\n"));
        team
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.rig.path("deploy").join(name), text).unwrap();
    }

    #[track_caller]
    fn run(&self, setup: &str, flags: &[&str], code: i32) -> String {
        self.write("setup.toml", &setup.replace("URL", &self.hook.url));
        let printed = self.rig.run(&[&["apply", "deploy/setup.toml"], flags].concat(), code);
        for secret in [KEY, SECRET, NEW_KEY, NEW_SECRET, "hunter2"] {
            assert!(!printed.contains(secret), "{printed}");
        }
        printed
    }

    #[track_caller]
    fn apply(&self, setup: &str) -> String {
        let printed = self.run(setup, &[], 0);
        let before = self.audit();
        assert_eq!(self.run(setup, &[], 0), "Nothing to change.\n");
        assert_eq!(self.audit(), before);
        printed
    }

    fn audit(&self) -> Vec<Value> {
        self.rig.items("audit.list", json!({}))
    }

    fn endpoints(&self) -> Vec<Value> {
        self.rig.items("endpoints.list", json!({"projectId": "shop"}))
    }

    fn verifies(&self, hit: usize, secret: &str) -> bool {
        self.hook.hit(hit).verifies("standard", &json!({"secret": secret}), &self.rig.clock)
    }
}

#[test]
fn a_file_makes_a_working_setup_and_changes_nothing_the_second_time() {
    let team = Team::new();
    let plan = team.run(SETUP, &["--dry-run"], 0);
    assert!(team.audit().is_empty() && team.rig.items("projects.list", json!({})).is_empty());
    let printed = team.apply(SETUP);
    let subjects = [
        "profile parent",
        "profile child",
        "event type order.paid",
        "project shop",
        "endpoint crm of project shop",
        "key app",
    ];
    assert!(plan.starts_with(&subjects.map(|subject| format!("would create {subject}\n")).concat()), "{plan}");
    assert!(printed.starts_with(&subjects.map(|subject| format!("created {subject}\n")).concat()), "{printed}");

    team.rig.with_key(KEY).publish(json!({}));
    assert!(team.verifies(1, SECRET));
    assert_eq!(team.hook.hit(1).header("x-token"), Some("hunter2"));
    let catalogue = team.rig.client.post("eventTypes.list", "{}").unwrap();
    assert!(catalogue.contains(r#"{"total":1.10,"id":123456789012345678901234567890}"#), "{catalogue}");
    assert!(!json!(team.audit()).to_string().contains(KEY));
    assert_eq!(team.run(&format!("\u{feff}{}", SETUP.replace('\n', " \r\n")), &[], 0), "Nothing to change.\n");
}

#[test]
fn only_what_differs_is_changed_and_nothing_is_deleted() {
    let team = Team::new();
    team.apply(SETUP);
    let by_hand = team.rig.endpoint(&team.hook.url, json!({}));
    let edited = SETUP.replace("\"1h\"", "\"2h\"").replace("hunter2", "other").replace("\"Shop\"", "\"Store\"");
    assert_eq!(
        team.apply(&edited),
        "updated profile parent: retry\nupdated profile child: retry\nupdated project shop: name\n\
         updated endpoint crm of project shop: headers\n4 changed, 2 unchanged.\n\
         warning: project shop: No email is sent until the config has an [email] section.\n"
    );
    let before = team.endpoints();
    assert_eq!((before.len(), &before[0]["id"]), (2, &by_hand["id"]));
    for shorter in ["", "[[endpoints]]\nuid = 'crm'\nprojectId = 'shop'\nurl = 'URL'"] {
        assert_eq!(team.apply(shorter), "Nothing to change.\n");
    }
    assert_eq!(team.endpoints(), before);
}

#[test]
fn an_error_anywhere_names_its_line_and_nothing_is_changed() {
    let team = Team::new();
    team.write("secrets/short", "hunter2");
    for (from, to, wanted, line) in [
        ("name = \"Shop\"", "name = Shop", "quoted", 16),
        ("name = \"Shop\"", "name = “Shop”", "U+201C", 16),
        ("[[keys]]", "[[key]]", "no such section", 30),
        ("[[keys]]", "[keys]", "begin each entry with [[keys]]", 30),
        ("rateLimit = 50", "ratelimit = 50", "unknown field `ratelimit`", 28),
        ("rateLimit = 50", "rateLimit = 0", "endpoints[0].rateLimit: give 0.001", 28),
        ("rateLimit = 50", "rateLimit = inf", "no such number", 28),
        ("rateLimit = 50", "auth = 'a:hunter2'", "not text", 28),
        ("secrets/crm", SECRET, "give the path of a file", 25),
        ("rateLimit = 50", "secret = 'a'", "not both", 25),
        ("\"URL\"", "\"ftp://localhost/\"", "endpoints[0].url", 23),
        ("profile = \"child\"", "profile = \"none\"", "no profile has that name", 24),
        ("extends = \"standard\"", "extends = \"child\"", "extends itself", 3),
        ("name = \"parent\"", "name = \"child\"", "profile child is given twice", 5),
        ("uid = \"crm\"", "", "endpoints[0].uid", 20),
        ("ops@example.com", "ops", "not an email address", 18),
        ("secrets/crm", "secrets/none", "cannot read deploy/secrets/none", 25),
        ("secrets/crm", "secrets/short", "endpoints[0].secretFile: give `whsec_`", 25),
        ("secrets/app", "secrets/short", "keys[0].keyFile: give 20 to 256", 34),
        ("keyFile = \"secrets/app\"", "", "`keyFile`", 30),
        ("role = \"publisher\"", "role = \"admin\"", "instance-wide", 32),
    ] {
        let printed = team.run(&SETUP.replace(from, to), &[], 1);
        assert!(printed.starts_with("error: deploy/setup.toml: ") && printed.contains(wanted), "{printed}");
        assert!(printed.contains(&format!("(line {line}")), "{printed}");
    }
    let error: Value = serde_json::from_str(&team.run("[[keys]]\nname = 'a'", &["--json"], 1)).unwrap();
    assert_eq!(error["error"]["field"], "keys[0].role");
    assert!(team.audit().is_empty());
}

#[test]
fn what_is_stored_already_is_part_of_the_check() {
    let team = Team::new();
    team.apply(SETUP);
    team.rig.call("profiles.save", json!({"name": "used", "extends": "standard"}));
    team.rig.endpoint(&team.hook.url, json!({"projectId": "elsewhere", "profile": "used"}));
    for _ in 0..2 {
        team.rig.call("keys.create", json!({"name": "twice", "role": "reader"}));
    }
    for _ in 0..99 {
        team.rig.endpoint(&team.hook.url, json!({}));
    }
    team.write("secrets/new", NEW_KEY);
    let before = team.audit();
    for (entry, wanted) in [
        ("[[profiles]]\nname = 'used'\nextends = 'feedbacks'", "endpoints use this profile"),
        ("[[projects]]\nid = 'shop'\nworkspaceId = 'other'", "cannot move"),
        ("[[endpoints]]\nuid = 'crm'\nprojectId = 'shop'\npull = true", "pull: it cannot change"),
        ("[[endpoints]]\nuid = 'new'\nprojectId = 'shop'\nurl = 'URL'", "the limit is 100 endpoints"),
        ("[[keys]]\nname = 'other'\nrole = 'reader'\nkeyFile = 'secrets/app'", "another key has this value"),
        ("[[keys]]\nname = 'twice'\nrole = 'reader'\nkeyFile = 'secrets/new'", "several keys have this name"),
    ] {
        let printed = team.run(&format!("[[profiles]]\nname = 'first'\nextends = 'standard'\n{entry}"), &[], 1);
        assert!(printed.contains(wanted) && printed.contains("(line "), "{printed}");
    }
    assert_eq!(team.audit(), before);
}

#[test]
fn new_values_in_the_files_rotate_the_secret_and_replace_the_key() {
    let team = Team::new();
    team.apply(SETUP);
    team.rig.with_key(KEY).publish(json!({}));
    team.hook.hit(1);
    team.write("secrets/app", NEW_KEY);
    team.write("secrets/crm", NEW_SECRET);
    assert!(team.apply(SETUP).starts_with("updated endpoint crm of project shop: secret\nupdated key app: key\n"));
    team.rig.with_key(KEY).refused("events.publish", json!({}), Code::Unauthenticated);
    team.rig.with_key(NEW_KEY).publish(json!({}));
    assert!(team.verifies(2, SECRET) && team.verifies(2, NEW_SECRET));

    team.write("secrets/app", KEY);
    assert!(team.run(SETUP, &[], 1).contains("a revoked one had it"));
}

#[test]
fn a_key_does_not_become_instance_wide_by_losing_a_line() {
    let team = Team::new();
    team.apply(SETUP);
    let without_scope = SETUP.replace("projectId = \"shop\"\nkeyFile", "keyFile");
    assert!(team.run(&without_scope, &[], 1).contains("has a scope"));
}

#[test]
fn another_projects_key_of_the_same_name_is_not_revoked() {
    let team = Team::new();
    let key = team.rig.call("keys.create", json!({"name": "app", "role": "publisher", "projectId": "blog"}));
    assert!(team.run(SETUP, &[], 1).contains("has another scope and another value"));
    team.rig.with_key(key["key"].text()).publish(json!({"projectId": "blog"}));
}

#[test]
fn a_key_takes_a_new_role_at_once() {
    let team = Team::new();
    team.apply(SETUP);
    let application = team.rig.with_key(KEY);
    application.publish(json!({}));
    assert!(team.apply(&SETUP.replace("publisher", "reader")).starts_with("updated key app: role\n"));
    application.refused("events.publish", json!({}), Code::Forbidden);
    assert_eq!(application.items("events.list", json!({"projectId": "shop"})).len(), 1);
}

#[test]
fn a_dry_run_leaves_retries_waiting() {
    let team = Team::new();
    team.apply(SETUP);
    team.hook.answer_with(500);
    team.rig.publish(json!({}));
    let waiting = team.rig.latest(&team.endpoints()[0], "pending", 1);
    assert!(team.run(&SETUP.replace("URL", "URL/new"), &["--dry-run"], 0).starts_with("would update endpoint crm"));
    assert_eq!(team.rig.on("deliveries.get", &waiting), waiting);
}

#[test]
fn any_member_may_come_from_a_file_and_a_secret_that_was_not_given_is_shown_once() {
    let team = Team::new();
    team.write("secrets/password", "hunter2\n");
    team.write("filter.json", r#"{"/coupon": null}"#);
    let setup = "[[endpoints]]\nuid = 'crm'\nprojectId = 'shop'\nurl = 'URL'\nfilterFile = 'filter.json'
                 auth = { type = 'basic', username = 'a', passwordFile = 'secrets/password' }";
    assert!(!team.run(setup, &["--dry-run"], 0).contains("whsec_"));
    let printed = team.apply(setup);
    team.rig.publish(json!({"data": {"coupon": null}}));
    assert!(team.verifies(1, printed.split_whitespace().find(|word| word.starts_with("whsec_")).unwrap()));
    assert_eq!(team.endpoints()[0]["filter"], json!({"/coupon": null}));
    assert_eq!(team.hook.hit(1).header("authorization"), Some("Basic YTpodW50ZXIy"));
}

#[test]
fn templates_schemas_and_the_default_profile_settle_after_one_run() {
    let team = Team::new();
    team.write("body.j2", "{\r\n\"what\": {{ type }}\r\n}\r\n");
    team.write("schema.json", "{\"type\": \"object\"}");
    let setup = "[[profiles]]\nname = 'ours'\nextends = 'standard'\ntemplateFile = 'body.j2'\ndefault = true
                 [[eventTypes]]\nname = 'order.paid'\nschemaFile = 'schema.json'\nsummary = ' {{ data.name }} paid'
                 [[endpoints]]\nuid = 'crm'\nprojectId = 'shop'\nurl = 'URL'\n";
    team.apply(setup);
    team.rig.publish(json!({}));
    assert_eq!(team.hook.hit(1).json(), json!({"what": "order.paid"}));
    assert!(
        team.apply(&format!("{setup}profile = 'svix'")).starts_with("updated endpoint crm of project shop: profile")
    );

    let two_defaults = team.run(&format!("{setup}[[profiles]]\nname = 'svix'\ndefault = true"), &[], 1);
    assert!(two_defaults.contains("a later entry undoes its default"), "{two_defaults}");
}

#[test]
fn a_secret_that_was_rotated_away_does_not_come_back_from_the_file() {
    let team = Team::new();
    team.apply(SETUP);
    team.rig.call("endpoints.rotate", json!({"id": team.endpoints()[0]["id"], "overlap": "0s", "secret": NEW_SECRET}));
    assert!(team.run(SETUP, &[], 1).contains("a rotation has replaced this secret"));
    team.write("secrets/crm", NEW_SECRET);
    assert_eq!(team.run(SETUP, &[], 0), "Nothing to change.\n");
}

#[test]
fn a_dry_run_warns_of_a_key_and_an_endpoint_that_were_made_by_hand() {
    let team = Team::new();
    team.rig.call("projects.create", json!({"id": "shop", "workspaceId": "acme"}));
    let key = team.rig.call("keys.create", json!({"name": "app", "role": "publisher"}));
    let endpoint = team.rig.endpoint(&team.hook.url, json!({}));
    let printed = team.run(SETUP, &["--dry-run"], 0);
    assert!(printed.contains(&format!("revokes {}", key["id"].text())), "{printed}");
    assert!(printed.contains(&format!("{} has the same URL", endpoint["id"].text())), "{printed}");
}

#[test]
fn a_single_header_cannot_come_from_a_file() {
    let rig = Rig::new();
    let setup = "[[endpoints]]\nuid = 'crm'\nprojectId = 'shop'\nurl = 'https://localhost:1/'\n";
    fs::write(rig.path("setup.toml"), format!("{setup}headers = {{ AuthorizationFile = 'token' }}")).unwrap();
    assert!(rig.run(&["apply", "setup.toml"], 1).contains("`headersFile`"));
    fs::write(rig.path("setup.toml"), format!("{setup}headers = {{ X-Source-File = 'orders' }}")).unwrap();
    rig.run(&["apply", "setup.toml"], 0);
}
