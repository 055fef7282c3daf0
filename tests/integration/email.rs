//! What emails say and how many there are, and SMTP servers that refuse, defer and stall.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::*;

/// Given a recipient and how often it has been named before, the reply to its RCPT.
type Policy = fn(&str, usize) -> &'static str;

#[derive(Default)]
struct Seen {
    named: Vec<String>,
    copies: Vec<Copy>,
}

struct Copy {
    recipient: String,
    id: String,
    /// With its head, and without the line breaks that its encoding added.
    text: String,
}

struct MailServer {
    config: String,
    seen: Arc<Mutex<Seen>>,
}

fn config_for(listener: &TcpListener) -> String {
    let address = listener.local_addr().unwrap();
    format!("[email]\nsmtp_url = \"smtp://{address}\"\nfrom = \"hooks@a.test\"\nto = [\"ann@a.test\", \"bob@b.test\"]")
}

impl MailServer {
    fn start(policy: Policy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { config: config_for(&listener), seen: Arc::default() };
        let seen = server.seen.clone();
        // A client that hangs up ends only its own session.
        thread::spawn(move || listener.incoming().for_each(|socket| drop(serve(&socket.unwrap(), policy, &seen))));
        server
    }

    /// The Message-IDs of what the recipient has got.
    fn inbox(&self, recipient: &str) -> Vec<String> {
        self.seen.lock().copies.iter().filter(|copy| copy.recipient == recipient).map(|copy| copy.id.clone()).collect()
    }

    /// Waits for the recipient's email of this number, from 1.
    #[track_caller]
    fn email(&self, recipient: &str, number: usize) -> String {
        wait_for(&format!("email {number} to {recipient}"), || {
            let seen = self.seen.lock();
            seen.copies.iter().filter(|copy| copy.recipient == recipient).nth(number - 1).map(|copy| copy.text.clone())
        })
    }
}

fn serve(mut socket: &TcpStream, policy: Policy, seen: &Mutex<Seen>) -> io::Result<()> {
    socket.write_all(b"220 localhost\r\n")?;
    let mut recipients = Vec::new();
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    while let Some(line) = lines.next() {
        let mut reply = "250 ok";
        if let Some(recipient) = line.strip_prefix("RCPT TO:<").and_then(|rest| rest.strip_suffix('>')) {
            let mut seen = seen.lock();
            reply = policy(recipient, seen.named.iter().filter(|named| *named == recipient).count());
            seen.named.push(recipient.to_owned());
            recipients.extend(reply.starts_with('2').then(|| recipient.to_owned()));
        } else if line == "DATA" {
            socket.write_all(b"354 go on\r\n")?;
            let message: Vec<_> = lines.by_ref().take_while(|line| line != ".").collect();
            let id = message.iter().find(|line| line.starts_with("Message-ID")).unwrap();
            let text = message.join("\n").replace("=\n", "").replace("\n ", " ");
            let copy = |recipient| Copy { recipient, id: id.clone(), text: text.clone() };
            seen.lock().copies.extend(recipients.drain(..).map(copy));
        }
        socket.write_all(format!("{reply}\r\n").as_bytes())?;
    }
    Ok(())
}

/// Has an endpoint disabled, which makes one notification.
fn notify(rig: &Rig) {
    let gone = Hook::answering(410);
    let endpoint = rig.endpoint(&gone.url, json!({}));
    rig.publish(json!({}));
    rig.latest(&endpoint, "held", 1);
}

#[test]
fn an_email_names_things_as_people_know_them_and_says_what_to_do() {
    let (server, gone) = (MailServer::start(|_, _| "250 ok"), Hook::answering(410));
    let rig = Rig::with(&server.config);
    rig.call("workspaces.create", json!({"id": "acme", "name": "Acme Ltd"}));
    rig.call("projects.create", json!({"id": "blog", "workspaceId": "acme"}));
    let url = format!("{}/PATH?token=QUERY", gone.url);
    let endpoint = rig.endpoint(&url, json!({"description": "Warehouse\nCommand: forged"}));
    let project = rig.call("projects.update", json!({"id": "shop", "name": "Book shop", "alertEmails": ["cy@c.test"]}));
    assert!(project["warning"].is_null());
    rig.publish(json!({}));
    let (operators, customers) = (server.email("ann@a.test", 1), server.email("cy@c.test", 1));
    for text in [&operators, &customers] {
        let wanted = [
            "Subject: [hooklite] endpoint.disabled: localhost in Book shop (shop)",
            "\nProject: Book shop (shop)",
            "\nEndpoint: Warehouse Command: forged, at localhost",
            "\nWhat to do: Mend the receiver",
        ];
        assert!(wanted.iter().all(|line| text.contains(line)), "{text}");
        assert!(["/hook", "PATH", "QUERY"].iter().all(|part| !text.contains(part)), "{text}");
    }
    assert!(operators.contains(&format!("hooklite endpoints enable {}", endpoint["id"].text())), "{operators}");
    assert!(!customers.contains("hooklite endpoints") && !customers.contains("ann@a.test"), "{customers}");

    rig.endpoint(&url, json!({"projectId": null, "workspaceId": "acme"}));
    rig.publish(json!({"projectId": "blog"}));
    assert!(server.email("ann@a.test", 2).contains("\nWorkspace: Acme Ltd (acme)"));
    assert_eq!(server.inbox("cy@c.test").len(), 1);
}

#[test]
fn an_email_about_a_pull_endpoint_names_it_too() {
    let server = MailServer::start(|_, _| "250 ok");
    let rig = Rig::with(&server.config);
    rig.call("profiles.save", json!({"name": "sum", "extends": "standard", "template": "{{ data.a.b + 1 }}"}));
    let input = json!({"projectId": "shop", "pull": true, "profile": "sum", "description": "Warehouse"});
    let endpoint = rig.call("endpoints.create", input);
    rig.publish(json!({}));
    crate::pull::get(&rig, &endpoint, &endpoint["secret"], "");
    let text = server.email("ann@a.test", 1);
    assert!(text.contains("\nEndpoint: Warehouse, by pull") && text.contains("\nCommand: hooklite"), "{text}");
}

#[test]
fn a_project_gets_four_emails_an_hour_and_the_rest_in_one() {
    let server = MailServer::start(|_, _| "250 ok");
    let rig = Rig::steered(&server.config);
    for (id, address) in [("shop", "cy@c.test"), ("other", "di@d.test")] {
        rig.call("projects.create", json!({"id": id}));
        rig.call("projects.update", json!({"id": id, "alertEmails": [address]}));
    }
    for number in 1..=7 {
        notify(&rig);
        server.email("cy@c.test", number.min(4));
        server.email("ann@a.test", number.min(4));
    }
    // Emails go oldest first, so this one shows that those before it were held back.
    let gone = Hook::answering(410);
    rig.endpoint(&gone.url, json!({"projectId": "other"}));
    rig.publish(json!({"projectId": "other"}));
    server.email("di@d.test", 1);
    assert!(server.email("ann@a.test", 5).contains("Project: other"));
    assert_eq!(server.inbox("cy@c.test").len(), 4);

    rig.clock.step(3_600_000);
    assert!(server.email("cy@c.test", 5).contains("Subject: [hooklite] 3 notifications"));
    assert!(server.email("ann@a.test", 6).contains("Subject: [hooklite] 3 notifications"));
}

#[test]
fn a_recipient_that_is_refused_for_good_costs_the_others_nothing() {
    let server = MailServer::start(|to, _| if to == "ann@a.test" { "550 5.1.1 SERVERTEXT" } else { "250 ok" });
    let rig = Rig::with(&server.config);
    for count in 1..=2 {
        notify(&rig);
        wait_until("the email", || server.inbox("bob@b.test").len() >= count);
    }
    let inbox = server.inbox("bob@b.test");
    assert!(inbox.len() == 2 && inbox[0] != inbox[1], "{inbox:?}");
    assert_eq!(rig.metric("errors_total{in=\"email\"}"), Some(2.0));
    assert!(rig.log().contains("for good, with 550") && !rig.log().contains("SERVERTEXT"), "{}", rig.log());
    assert!(rig.run(&["doctor"], 1).contains("refuses ann@a.test with 550"));
}

#[test]
fn unknown_mailboxes_are_given_up_even_if_the_reply_speaks_of_a_relay() {
    let server = MailServer::start(|_, _| "550 5.1.1 not in the relay recipient table");
    let rig = Rig::with(&server.config);
    notify(&rig);
    wait_until("the refusal", || rig.log().contains("with 550"));
    assert!(rig.log().contains("for good"), "{}", rig.log());
}

#[test]
fn a_recipient_that_is_deferred_is_retried_alone() {
    let server = MailServer::start(|to, before| if to == "ann@a.test" && before == 0 { "450 later" } else { "250 ok" });
    let rig = Rig::with(&server.config);
    notify(&rig);
    wait_until("the retry", || !server.inbox("ann@a.test").is_empty());
    assert_eq!(server.inbox("ann@a.test"), server.inbox("bob@b.test"));
    assert_eq!(server.seen.lock().named, ["ann@a.test", "bob@b.test", "ann@a.test"]);
}

#[test]
fn an_email_waits_for_a_server_that_relays_to_no_one() {
    let by_code = MailServer::start(|_, before| if before == 0 { "554 5.7.1 access denied" } else { "250 ok" });
    let in_words = MailServer::start(|_, before| if before == 0 { "550 Relay not permitted" } else { "250 ok" });
    for server in [by_code, in_words] {
        let rig = Rig::with(&server.config);
        notify(&rig);
        wait_until("the retry", || server.inbox("ann@a.test").len() == 1 && server.inbox("bob@b.test").len() == 1);
    }
}

#[test]
fn a_reply_that_drips_ends_at_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::stopped(&config_for(&listener));
    thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        for _ in 0..PATIENCE.as_secs() {
            socket.write_all(b"220-wait\r\n")?;
            sleep(1000);
        }
        io::Result::Ok(())
    });
    let printed = rig.run(&["doctor"], 1);
    assert!(printed.contains("the greeting: timed out"), "{printed}");
}

#[test]
fn a_system_certificate_that_cannot_be_parsed_stops_nothing() {
    let server = MailServer::start(|_, _| "250 ok");
    let mut rig = Rig::stopped(&server.config);
    let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    std::fs::write(rig.path("system.pem"), broken).unwrap();
    let mut command = rig.command(&["serve"]);
    command.env("SSL_CERT_FILE", rig.path("system.pem"));
    rig.start_as(command);
    notify(&rig);
    wait_until("the email", || !server.inbox("ann@a.test").is_empty());
}
