//! Bulk commands. At a terminal they count and ask first, and then show how far they have come.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use super::flags::Body;
use super::render::printable;
use super::{Client, question};
use crate::error::Context;
use crate::model::Serial;
use crate::{Code, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Goes back to the start of the line, and empties it.
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Bulk {
    operation: &'static str,
    /// The operation whose dry run counts for this one.
    counted_by: &'static str,
    verb: &'static str,
    past: &'static str,
    /// The singular and the plural.
    noun: [&'static str; 2],
}

const DELIVERIES: [&str; 2] = ["delivery", "deliveries"];
const EVENTS: [&str; 2] = ["event", "events"];

impl Bulk {
    pub fn of(operation: &'static str) -> Option<Self> {
        let bulk = |verb, past, noun| Self { operation, counted_by: operation, verb, past, noun };
        match operation {
            "deliveries.cancelMatching" => Some(bulk("cancel", "Cancelled", DELIVERIES)),
            "deliveries.replayMatching" => Some(bulk("replay", "Replayed", DELIVERIES)),
            "deliveries.replayFailed" => {
                Some(Self { counted_by: "deliveries.replayMatching", ..bulk("replay", "Replayed", DELIVERIES) })
            }
            "endpoints.backfill" => Some(bulk("backfill", "Backfilled", EVENTS)),
            "events.erase" => Some(bulk("erase", "Erased", EVENTS)),
            _ => None,
        }
    }

    /// Returns the daemon's answer. `is_confirmed` skips the count and the question.
    pub fn run(&self, client: &Client, body: &Body, is_confirmed: bool) -> Result<String> {
        if is_dry_run(body) || !io::stderr().is_terminal() {
            return client.post(self.operation, &body.to_json());
        }
        let mut total = None;
        if !is_confirmed && question::can_ask() {
            let count = self.count(client, body)?;
            if count > 0 {
                question::confirm(&format!("{} {}", self.verb, self.things(count)))?;
            }
            total = Some(count);
        }
        self.run_with_progress(client, body, total)
    }

    /// The answer as a sentence.
    pub fn describe(&self, body: &Body, answer: &str) -> Result<String> {
        let things = self.things(count_in(answer)?);
        if is_dry_run(body) {
            return Ok(format!("This would {} {things}. Nothing was changed.\n", self.verb));
        }
        Ok(format!("{} {things}.\n", self.past))
    }

    fn things(&self, count: u64) -> String {
        format!("{count} {}", self.noun[usize::from(count != 1)])
    }

    fn count(&self, client: &Client, body: &Body) -> Result<u64> {
        let mut dry_run = body.clone();
        dry_run.set("dryRun", "true".to_owned());
        count_in(&client.post(self.counted_by, &dry_run.to_json())?)
    }

    fn run_with_progress(&self, client: &Client, body: &Body, total: Option<u64>) -> Result<String> {
        let mut progress = Progress::before(client, self.operation)?;
        let (done, answer) = mpsc::channel();
        let (caller, operation, input) = (client.clone(), self.operation, body.to_json());
        let call = move || done.send(caller.post(operation, &input));
        std::thread::Builder::new().spawn(call).context("cannot start a thread")?;

        let mut count = Ok(0);
        loop {
            match (&count, total) {
                (Ok(count), Some(total)) => eprint!("{CLEAR_LINE}{} {count} of {total} so far", self.past),
                (Ok(count), None) => eprint!("{CLEAR_LINE}{} {count} so far", self.past),
                (Err(crate::Error { message, .. }), _) => eprint!("{CLEAR_LINE}No count: {:.60}", printable(message)),
            }
            match answer.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => count = progress.count(),
                answer => {
                    eprint!("{CLEAR_LINE}");
                    return answer.context("the call was cut short")?;
                }
            }
        }
    }
}

fn is_dry_run(body: &Body) -> bool {
    body.get("dryRun") == Some("true")
}

fn count_in(answer: &str) -> Result<u64> {
    let answer: Value = serde_json::from_str(answer).context("cannot read the daemon's answer")?;
    let count = answer["count"].as_u64().or(answer["replayed"].as_u64());
    count.ok_or_else(|| Code::Unavailable.error("the daemon's answer has no count"))
}

/// Follows the running count in a bulk operation's audit entry.
struct Progress<'a> {
    client: &'a Client,
    operation: &'static str,
    /// The newest entry before the operation began.
    earlier: Option<Serial>,
    /// The operation's own, once it has been seen.
    entry: Option<Serial>,
}

impl<'a> Progress<'a> {
    fn before(client: &'a Client, operation: &'static str) -> Result<Self> {
        let newest = client.call("audit.list", json!({"limit": 1}))?;
        Ok(Self { client, operation, earlier: id_of(&newest["items"][0]), entry: None })
    }

    fn count(&mut self) -> Result<u64> {
        let input = match self.entry {
            Some(entry) => json!({"limit": 1, "after": entry.next()}),
            None => json!({"limit": 100}),
        };
        let page = self.client.call("audit.list", input)?;
        let is_ours = |entry: &&Value| entry["operation"] == self.operation && id_of(entry) > self.earlier;
        let Some(entry) = page["items"].as_array().into_iter().flatten().rfind(is_ours) else { return Ok(0) };
        self.entry = id_of(entry);
        Ok(entry["changes"]["count"].as_u64().unwrap_or(0))
    }
}

fn id_of(entry: &Value) -> Option<Serial> {
    entry["id"].as_str()?.parse().ok()
}
