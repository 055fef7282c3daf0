//! Publishing a JSON Lines file of any length, in batches.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Client;
use super::flags::open;
use crate::error::Context;
use crate::operations::publish::MAX_BATCH;
use crate::{Code, Error, Result};

const BATCH_BYTES: usize = 4 << 20;
/// How long an event waits for others to share its batch, when they come slowly through a pipe.
const LINGER: Duration = Duration::from_millis(200);
const UNREADABLE: &str = "it cannot be read";

struct Publisher<'a> {
    client: &'a Client,
    /// The events that are not sent yet, joined by commas, and the line of each.
    batch: String,
    lines: Vec<usize>,
    send_by: Instant,
    published: usize,
    duplicates: usize,
    reported_at: Option<Instant>,
}

/// Returns a summary as JSON. At a bad line it stops, with everything before that line published.
pub fn publish(client: &Client, path: &str) -> Result<String> {
    let mut publisher = Publisher {
        client,
        batch: String::new(),
        lines: Vec::new(),
        send_by: Instant::now(),
        published: 0,
        duplicates: 0,
        reported_at: None,
    };
    let result = publisher.read(BufReader::new(open(path)?));
    if publisher.reported_at.is_some() {
        eprintln!(
            "{}{} events published",
            if std::io::stderr().is_terminal() { "\r" } else { "" },
            publisher.published
        );
    }
    result.map(|()| json!({"published": publisher.published, "duplicates": publisher.duplicates}).to_string())
}

fn stopped_at(line: usize, error: &Error) -> Error {
    error.code.error(format_args!(
        "line {line}: {error}. The lines before it are published; mend it and go on with `tail -n +{line}`"
    ))
}

/// The batch may be stored although its answer was lost.
fn in_doubt(first: usize, last: usize, error: &Error) -> Error {
    error.code.error(format_args!(
        "{error}. The lines before {first} are published, and lines {first} to {last} may be. Events with an \
         idempotency key are safe to send again, with `tail -n +{first}`; for others, look in `hooklite events list`"
    ))
}

/// Which event of a batch an error blames, and the error as that event alone would have got it.
fn refused_event(error: &Error) -> Option<(usize, Error)> {
    let (index, member) = error.field.as_deref()?.strip_prefix("events[")?.split_once(']')?;
    let refusal = error.code.error(error.problem());
    let refusal = match member.strip_prefix('.') {
        Some(member) => refusal.at(member),
        None => refusal,
    };
    Some((index.parse().ok()?, refusal))
}

/// Whether a line is at hand, or more of the input comes before the deadline.
fn has_more_by(input: &BufReader<File>, deadline: Instant) -> bool {
    if input.buffer().contains(&b'\n') {
        return true;
    }
    let left = deadline.checked_duration_since(Instant::now()).and_then(|left| Timespec::try_from(left).ok());
    // After an error, the read that follows says what is wrong.
    left.is_some_and(|left| poll(&mut [PollFd::new(input.get_ref(), PollFlags::IN)], Some(&left)) == Ok(1))
}

impl Publisher<'_> {
    fn read(&mut self, mut input: BufReader<File>) -> Result<()> {
        for number in 1.. {
            let Some(line) = self.read_line(&mut input, number)? else { break };
            let event = line.trim_start_matches('\u{feff}').trim();
            if event.is_empty() {
                continue;
            }
            if !event.starts_with('{') {
                let problem = "give one JSON object on each line; `jq -c '.[]'` makes that of a list";
                return Err(self.stop_before(number, &Code::Invalid.error(problem)));
            }
            if let Err(error) = serde_json::from_str::<&RawValue>(event) {
                return Err(self.stop_before(number, &Code::Invalid.error(format_args!("it is not JSON ({error})"))));
            }
            if self.lines.len() == MAX_BATCH || self.batch.len() + event.len() > BATCH_BYTES {
                self.flush()?;
            }
            if self.lines.is_empty() {
                self.send_by = Instant::now() + LINGER;
            }
            self.batch.extend([event, "\n,"]);
            self.lines.push(number);
        }
        self.flush()
    }

    /// Sends the batch meanwhile, if the line is slow to come. `None` at the end of the input.
    fn read_line(&mut self, input: &mut BufReader<File>, number: usize) -> Result<Option<String>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            if !self.lines.is_empty() && !has_more_by(input, self.send_by) {
                self.flush()?;
            }
            let at_hand = input.fill_buf().map(|bytes| bytes.len() as u64);
            match at_hand.and_then(|length| input.take(length).read_until(b'\n', &mut line)).context(UNREADABLE) {
                Ok(0) => break,
                Ok(_) => {}
                Err(error) => return Err(self.stop_before(number, &error)),
            }
        }
        let line = String::from_utf8(line).context(UNREADABLE).map_err(|error| self.stop_before(number, &error))?;
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    fn stop_before(&mut self, line: usize, error: &Error) -> Error {
        self.flush().err().unwrap_or_else(|| stopped_at(line, error))
    }

    fn flush(&mut self) -> Result<()> {
        let (batch, lines) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.lines));
        let events: Vec<_> = batch.split_terminator("\n,").collect();
        self.send(&events, &lines)
    }

    fn send(&mut self, events: &[&str], lines: &[usize]) -> Result<()> {
        let Some(first_line) = lines.first() else { return Ok(()) };
        match self.client.post("events.publishBatch", &format!("{{\"events\":[{}]}}", events.join(","))) {
            Ok(answer) => {
                let answer: Value = serde_json::from_str(&answer).context("cannot read the daemon's answer")?;
                self.duplicates +=
                    answer["items"].as_array().into_iter().flatten().filter(|item| item["duplicate"] == true).count();
                self.published += lines.len();
                self.report();
                Ok(())
            }
            Err(error) => {
                // A batch is all or nothing, so the events before the bad one are sent again.
                let Some((index, refusal)) = refused_event(&error).filter(|(index, _)| *index < lines.len()) else {
                    return Err(match error.code {
                        Code::Unavailable => in_doubt(*first_line, lines[lines.len() - 1], &error),
                        _ => stopped_at(*first_line, &error),
                    });
                };
                self.send(&events[..index], &lines[..index])?;
                Err(stopped_at(lines[index], &refusal))
            }
        }
    }

    fn report(&mut self) {
        let is_terminal = std::io::stderr().is_terminal();
        let interval = Duration::from_millis(if is_terminal { 100 } else { 2000 });
        if self.reported_at.is_none_or(|time| time.elapsed() >= interval) {
            self.reported_at = Some(Instant::now());
            eprint!("{} events so far{}", self.published, if is_terminal { "\r" } else { "\n" });
        }
    }
}
