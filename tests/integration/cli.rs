//! The command line.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use hooklite::operations::table;

use crate::support::*;

/// Runs a command whose arguments hold no spaces.
#[track_caller]
fn run(rig: &Rig, line: &str, code: i32) -> String {
    rig.run(&line.split(' ').collect::<Vec<_>>(), code)
}

#[track_caller]
fn json_of(rig: &Rig, line: &str) -> Value {
    serde_json::from_str(&run(rig, &format!("{line} --json"), 0)).unwrap()
}

/// A command that goes on until it is dropped.
struct Background(Child, std::path::PathBuf);

impl Background {
    fn start(rig: &Rig, line: &str) -> Self {
        let (arguments, path): (Vec<_>, _) =
            (line.split(' ').collect(), rig.path(&format!("{:x}.out", rand::random::<u64>())));
        Self(rig.command(&arguments).stdout(File::create(&path).unwrap()).spawn().unwrap(), path)
    }

    #[track_caller]
    fn prints(&self, wanted: &str) -> String {
        wait_for(wanted, || fs::read_to_string(&self.1).ok().filter(|text| text.contains(wanted)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM)
            .unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn every_operation_has_a_command_with_a_flag_for_each_member() {
    let rig = Rig::stopped("");
    for operation in table() {
        let help =
            run(&rig, &format!("{} --help", operation.name.replace('.', " ")), 0).replace('-', "").to_lowercase();
        for member in operation.input()["properties"].as_object().unwrap().keys() {
            assert!(help.contains(&format!(" {} ", member.to_lowercase())), "{} lacks {member}", operation.name);
        }
    }
    assert!(run(&rig, "completions bash", 0).contains("replay-failed") && run(&rig, "man", 0).contains(".TH hooklite"));
}

#[test]
fn flags_become_the_input_and_payloads_keep_their_bytes() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let flags = "--event-types a.*,b --event-type c --filter /n=1.1 --header X-Token:a=b --rate-limit 50 --ordered";
    let endpoint = json_of(&rig, &format!("endpoints create --project-id 7 --url {} {flags}", hook.url));
    let shown = ["eventTypes", "filter", "headers", "rateLimit", "ordered"].map(|name| &endpoint[name]);
    assert_eq!(json!(shown), json!([["a.*", "b", "c"], {"/n": 1.1}, ["x-token"], 50.0, true]));

    fs::write(rig.path("data.json"), "\u{feff}{\"n\": 1.10}\r\n").unwrap();
    run(&rig, "events publish --project-id 7 --type b --data @data.json", 0);
    let mut piped = rig.command(&["events", "publish", "--project-id", "7", "--type", "c", "--data", "-"]);
    assert!(piped.stdin(File::open(rig.path("data.json")).unwrap()).output().unwrap().status.success());
    assert!([1, 2].iter().all(|number| hook.hit(*number).text().ends_with("\"data\":{\"n\": 1.10}}")));
    assert_eq!(hook.hit(1).header("x-token"), Some("a=b"));

    let updated =
        json_of(&rig, &format!("endpoints update {} --ordered false --rate-limit null", endpoint["id"].text()));
    assert_eq!(json!([updated["ordered"], updated["rateLimit"]]), json!([false, null]));
    assert_eq!(json_of(&rig, "profiles save --name p --extends standard --retry 1s,2m")["retry"], json!(["1s", "2m"]));
}

#[test]
fn templates_and_credentials_come_from_files_and_clear_removes_a_setting() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    fs::write(rig.path("body.j2"), "{\"what\": {{ type }}}\n").unwrap();
    fs::write(rig.path("password"), "123\n").unwrap();
    run(&rig, "profiles save --name p --extends standard --template @body.j2", 0);
    let flags = "--profile p --rate-limit 5 --auth type=basic --auth username=1 --auth password=@password";
    let endpoint = json_of(&rig, &format!("endpoints create --project-id shop --url {} {flags}", hook.url));
    rig.publish(json!({}));
    assert_eq!(hook.hit(1).json(), json!({"what": "order.paid"}));
    assert_eq!(hook.hit(1).header("authorization"), Some("Basic MToxMjM="));

    let update = format!("endpoints update {} --clear auth,rateLimit", endpoint["id"].text());
    assert!(run(&rig, &format!("{update} --rate-limit 6"), 1).contains("rateLimit: give it a value or name it"));
    let cleared = json_of(&rig, &update);
    assert_eq!(json!([cleared["auth"], cleared["rateLimit"], cleared["profile"]]), json!([null, null, "p"]));
}

#[test]
fn exit_codes_are_honest_and_tables_keep_text_as_text() {
    let (mut rig, hook) = (Rig::new(), Hook::answering(500));
    let endpoint = rig.endpoint(&hook.url, json!({"description": "red\u{1b}[31m\nline"}));
    let table = run(&rig, "endpoints list --project-id shop", 0);
    assert!(
        table.starts_with("ID") && table.contains("red\\u{1b}[31m\\nline") && table.lines().count() == 2,
        "{table}"
    );
    assert!(run(&rig, &format!("endpoints test --id {}", endpoint["id"].text()), 1).contains("500"));
    assert!(run(&rig, "endpoints get ep_1", 1).starts_with("error: id: no such endpoint"));
    assert!(run(&rig, "endpoints get ep_1 --json", 1).contains("\"code\":\"not_found\""));
    assert!(run(&rig, "keys create --name app", 2).contains("--role"));

    let mut elsewhere = Command::new(BINARY);
    elsewhere.args(["keys", "list"]).env("HOOKLITE_URL", &rig.admin.url).env("HOOKLITE_KEY", &rig.admin.key);
    assert!(elsewhere.output().unwrap().status.success());
    rig.stop();
    assert!(run(&rig, "keys list", 1).contains("not running"));
}

#[test]
fn since_and_until_take_how_long_ago_or_a_whole_day() {
    let (rig, hook) = (Rig::new(), Hook::answering(204));
    let endpoint = rig.endpoint(&hook.url, json!({}));
    rig.publish(json!({}));
    let delivery = rig.latest(&endpoint, "delivered", 1);
    let day = &delivery["createdAt"].text()[..10];
    let found = |flags: &str| json_of(&rig, &format!("deliveries list {flags}"))["items"].as_array().unwrap().len();
    assert_eq!(
        ["--since 2h", "--until 2h", &format!("--since {day} --until {day}"), "--until 2020-01-01"].map(found),
        [1, 0, 1, 0]
    );
    assert!(run(&rig, "deliveries list --since monday", 2).starts_with("error: --since: give how long ago"));
}

#[test]
fn pauses_failing_endpoints_and_the_audit_log_read_well() {
    let (rig, good, bad) = (Rig::new(), Hook::answering(204), Hook::answering(500));
    let moved = rig.endpoint(&good.url, json!({}));
    rig.call("endpoints.update", json!({"id": moved["id"], "url": bad.url}));
    for project in ["blog", "shop"] {
        rig.endpoint(&good.url, json!({"projectId": project}));
    }
    rig.endpoint(&bad.url, json!({"projectId": "blog"}));
    for project in ["blog", "shop"] {
        rig.publish(json!({"projectId": project}));
    }
    wait_until("the failures", || rig.metric("endpoints{state=\"failing\"}") == Some(2.0));
    let table = run(&rig, "endpoints list --unhealthy", 0);
    assert!(
        table.lines().count() == 3 && ["FAILING SINCE", "blog", "shop"].iter().all(|text| table.contains(text)),
        "{table}"
    );
    assert!(run(&rig, "audit list", 0).contains(&format!("url: {} -> {}", good.url, bad.url)));

    assert!(run(&rig, "sending pause --project-id shop", 0).starts_with("Sending has been paused since 20"));
    assert_eq!(run(&rig, "sending status", 0), "Sending is on.\nProjects with a pause of their own: shop\n");
}

#[test]
fn a_json_lines_file_is_published_up_to_its_first_bad_line() {
    let rig = Rig::new();
    let mut lines: Vec<_> = (0..2500)
        .map(|n| json!({"projectId": "shop", "type": "a", "data": n, "idempotencyKey": n}).to_string())
        .collect();
    let publish = |lines: &[String], code| {
        fs::write(rig.path("events.jsonl"), lines.join("\r\n") + "\n\n").unwrap();
        run(&rig, "events publish-batch --file events.jsonl", code)
    };
    for bad in ["{oops", r#"{"projectId": "shop", "type": "hooklite.a", "data": 1}"#, r#"{"projectId": "shop"}"#] {
        let good = std::mem::replace(&mut lines[1700], bad.to_owned());
        assert!(publish(&lines, 1).contains("line 1701: "), "{bad}");
        assert_eq!(rig.items("events.list", json!({"projectId": "shop"})).len(), 1700);
        lines[1700] = good;
    }
    let printed = publish(&lines, 0);
    assert!(printed.contains("duplicates  1700") && printed.contains("1000 events so far"), "{printed}");
    assert_eq!(
        json_of(&rig, "events list --project-id shop --limit 500 --all")["items"].as_array().unwrap().len(),
        2500
    );
}

#[test]
fn an_export_of_several_pages_is_printed_whole() {
    let rig = Rig::new();
    (0..20).for_each(|_| drop(rig.publish(json!({"data": "x".repeat(1_000_000)}))));
    assert!(rig.call("projects.export", json!({"id": "shop"}))["next"].is_string());
    let export = json_of(&rig, "projects export shop");
    assert!(export["events"].as_array().unwrap().len() == 20 && export["next"].is_null());
}

#[test]
fn follow_shows_an_older_delivery_that_reaches_the_status_later() {
    let (rig, (slow, latch), quick) = (Rig::new(), Hook::held(204), Hook::answering(204));
    for (project, hook) in [("slow", &slow), ("quick", &quick)] {
        rig.endpoint(&hook.url, json!({"projectId": project}));
        rig.publish(json!({"projectId": project, "type": format!("order.{project}")}));
    }
    let follower = Background::start(&rig, "deliveries list --status delivered --follow");
    follower.prints("order.quick");
    drop(latch);
    assert_eq!(follower.prints("order.slow").lines().count(), 2);
}

#[test]
fn listen_verifies_what_arrives_and_follow_shows_it() {
    let mut rig = Rig::stopped("[network]");
    rig.start_as(rig.command(&["serve", "--allow-local"]));
    let (listener, wrong) = (
        Background::start(&rig, "listen --port 0 --project-id shop"),
        Background::start(&rig, "listen --port 0 --secret wrong-secret"),
    );
    listener.prints("whsec_");
    let url = wrong.prints("Listening").split(' ').nth(2).unwrap().to_owned();
    let endpoint = rig.endpoint(&url, json!({"profile": "localmind"}));
    rig.publish(json!({}));
    let follower = Background::start(&rig, "deliveries list --project-id shop --follow");
    follower.prints("order.paid");
    rig.publish(json!({"type": "order.later"}));
    listener.prints("signature verified");
    wrong.prints("signature INVALID");
    follower.prints("401       order.later");
    drop(listener);
    assert!(
        rig.items("endpoints.list", json!({"projectId": "shop"})).iter().map(|left| &left["id"]).eq([&endpoint["id"]])
    );
}

#[test]
fn the_demo_shows_its_four_scenes_and_exits() {
    let printed = run(&Rig::stopped(""), "demo", 0);
    let outcomes: Vec<_> = printed.lines().filter(|line| line.contains("after attempt")).map(str::trim).collect();
    assert_eq!(
        outcomes,
        [
            "delivered after attempt 1",
            "delivered after attempt 2",
            "failed after attempt 3",
            "delivered after attempt 4"
        ]
    );
}

#[test]
fn a_variable_does_not_lead_a_command_away_from_the_config_that_it_was_given() {
    let (mut production, drill) = (Rig::new(), Rig::new());
    let refusal = |command: &mut Command| String::from_utf8(command.output().unwrap().stderr).unwrap();
    let mut list = drill.command(&["keys", "list"]);
    list.env("HOOKLITE_URL", &production.admin.url).env("HOOKLITE_KEY", &production.admin.key);
    assert!(refusal(&mut list).contains("do not name the same daemon"));
    production.stop();
    drill.run(&["backup", "snapshot.db"], 0);
    let mut restore = drill.command(&["restore", "snapshot.db"]);
    assert!(refusal(restore.env("HOOKLITE_DATABASE", production.path("hooklite.db"))).contains("different files"));
    let mut import = drill.command(&["import", "snapshot.db", "--project-id", "shop"]);
    assert!(refusal(import.env("HOOKLITE_DATABASE", production.path("hooklite.db"))).contains("different files"));
}

#[test]
fn a_log_level_for_another_program_does_not_silence_the_log() {
    let mut rig = Rig::stopped("");
    let mut serve = rig.command(&["serve"]);
    serve.env("RUST_LOG", "myapp=debug");
    rig.start_as(serve);
    wait_until("the log", || rig.log().contains("made a new, empty database") && rig.log().contains("ready"));
}

#[test]
fn listen_deletes_its_endpoint_when_its_reader_leaves() {
    let mut rig = Rig::stopped("[network]");
    rig.start_as(rig.command(&["serve", "--allow-local"]));
    let mut listen = rig.command(&["listen", "--project-id", "shop", "--port", "0"]);
    let mut child = listen.stdout(std::process::Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    wait_for("it to end", || child.try_wait().unwrap());
    assert_eq!(rig.items("audit.list", json!({}))[0]["operation"], "endpoints.delete");
}

#[test]
fn a_batch_whose_answer_is_lost_is_not_said_to_be_unpublished() {
    let rig = Rig::stopped("");
    std::fs::write(rig.path("events.jsonl"), "{}\n{}\n").unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || drop(listener.accept()));
    let mut publish = Command::new(BINARY);
    publish.args(["events", "publish-batch", "--file"]).arg(rig.path("events.jsonl"));
    let output = publish.env("HOOKLITE_URL", url).env("HOOKLITE_KEY", "key").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("lines 1 to 2 may be"));
}

#[test]
fn lines_from_a_pipe_are_published_while_it_is_still_open() {
    let rig = Rig::new();
    let mut publish = rig.command(&["events", "publish-batch", "--file", "-"]);
    let mut child = publish.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let (start, end) = (r#"{"projectId": "shop", "#, r#""type": "a", "data": 1}"#);
    pipe.write_all(format!("{start}{end}\n").as_bytes()).unwrap();
    wait_until("the first line", || crate::load::count_events(&rig) == 1);
    // Half a line, which comes apart from the whole one before it, does not hold that one back.
    pipe.write_all(format!("{start}{end}\n").as_bytes()).unwrap();
    sleep(50);
    pipe.write_all(start.as_bytes()).unwrap();
    wait_until("the second line", || crate::load::count_events(&rig) == 2);
    pipe.write_all(end.as_bytes()).unwrap();
    drop(pipe);
    assert!(child.wait().unwrap().success());
    assert_eq!(crate::load::count_events(&rig), 3);
}

#[test]
fn a_repeated_name_in_a_flag_loses_no_value() {
    let rig = Rig::new();
    let create = "endpoints create --project-id shop --pull";
    let endpoint = json_of(&rig, &format!("{create} --filter /a=NL --filter /a=[1,2] --filter /b=x --filter /a=BE"));
    assert_eq!(endpoint["filter"], json!({"/a": ["NL", 1, 2, "BE"], "/b": "x"}));
    assert!(run(&rig, &format!("{create} --header X-A=1 --header X-A=2"), 2).contains("X-A is given twice"));
}

#[test]
fn likely_mistakes_are_named() {
    let rig = Rig::new();
    rig.publish(json!({}));
    fs::write(rig.path("events.json"), "[\n{\"projectId\": \"shop\"}\n]").unwrap();
    assert!(run(&rig, "events publish-batch --file events.json", 1).contains("one JSON object on each line"));
    for (project, is_noted) in [("shpo", true), ("shop", false)] {
        let printed = run(&rig, &format!("deliveries list --project-id {project}"), 0);
        assert_eq!(printed.contains("no such project"), is_noted, "{printed}");
    }
    assert!(run(&rig, "endpoints list --workspace-id amce", 0).contains("no such workspace"));
    rig.call("workspaces.create", json!({"id": "acme"}));
    assert!(run(&rig, "deliveries cancel-matching --workspace-id acme", 0).contains("not those of its projects"));
}

#[test]
fn an_endpoint_that_may_not_get_what_was_meant_has_a_note() {
    let rig = Rig::new();
    let endpoint = json_of(&rig, "endpoints create --project-id shop --pull --event-types a");
    let update = |flags: &str| run(&rig, &format!("endpoints update {} {flags}", endpoint["id"].text()), 0);
    assert!(!update("--filter /country=NL").contains("note:"));
    assert!(update("--filter /data/country=NL").contains("note: pointers begin inside `data`"));
    assert!(update("--event-types=").contains("note: with no event types, it takes any type that you publish"));
    rig.on("endpoints.disable", &endpoint);
    assert!(update("--description mended").contains("`hooklite endpoints enable`"));
}

#[test]
fn a_duplicate_is_not_said_to_have_no_endpoint() {
    let rig = Rig::new();
    let publish = || run(&rig, "events publish --project-id shop --type a --data 1 --idempotency-key k", 0);
    assert!(publish().contains("no endpoint of that project takes it"));
    run(&rig, "endpoints create --project-id shop --pull", 0);
    assert!(!publish().contains("no endpoint"));
}
