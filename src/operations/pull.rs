//! `GET /pull/<endpoint>`: a receiver fetches its deliveries, and acknowledges those that it had before.

use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::value::RawValue;

use super::App;
use crate::model::{
    Attempt, DeliveryId, Endpoint, EndpointId, EndpointKind, EndpointState, Event, EventId, Job, NextStep, Recipient,
};
use crate::model::{Serial, TokenHash, digest};
use crate::store::{Db, QueueEntry, ReaderPool, Turn, Weight};
use crate::{Code, Error, Result, policy};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
/// A page takes no more items once its bodies are this long.
const PAGE_BYTES: usize = 4 << 20;
/// Nor once their templates have taken this long.
const PAGE_TIME: Duration = Duration::from_secs(2);

pub struct Pull {
    pub after: Option<String>,
    pub limit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Pulled {
    items: Vec<Item>,
    next: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PulledEvent")]
struct Item {
    id: EventId,
    #[serde(rename = "type")]
    kind: String,
    body: Box<RawValue>,
}

/// The pull endpoint that `secret` opens. A wrong id gets the same answer as a wrong secret.
pub fn authenticate(app: &App, id: &str, secret: Option<&str>) -> Result<Recipient> {
    let refusal = || {
        Code::Unauthenticated.error("send the pull endpoint's secret in the header `Authorization: Bearer <secret>`")
    };
    let (Ok(id), Some(secret)) = (id.parse(), secret) else { return Err(refusal()) };
    // Hashes are compared, so the time that it takes says nothing about the secret.
    let is_given = |stored: &SecretString| TokenHash::of(stored.expose_secret()) == TokenHash::of(secret);
    let opens = |Recipient { endpoint, .. }: &Recipient| {
        let old = endpoint.secrets.overlap(app.now());
        endpoint.kind == EndpointKind::Pull
            && (is_given(&endpoint.secrets.current) || old.is_some_and(|(old, _)| is_given(old)))
    };
    app.store.read_in(ReaderPool::Prompt, |db| db.recipient(id))?.filter(opens).ok_or_else(refusal)
}

pub fn pull(app: &App, recipient: &Recipient, input: Pull) -> Result<Pulled> {
    let id = recipient.endpoint.id;
    let scope = recipient.endpoint.owner.scope;
    let limit = input.limit.map_or(Ok(DEFAULT_LIMIT), |text| parse_limit(&text))?;
    let after = input.after.map_or(Ok(Serial::MIN), |text| parse_cursor(&recipient.endpoint, &text))?;
    let _permit = app.quotas.reads.acquire(scope)?;
    let weight = Weight::Heavy(Turn::Owner(scope.serial()));
    let fetched = app.open_pages.acknowledged_at(id, after);
    // A receiver that polls an empty queue costs no write.
    if !fetched.is_empty() || !app.store.read(|db| db.first_entries(id, after, 1))?.is_empty() {
        let (notifier, endpoint) = (app.notifier.clone(), recipient.endpoint.clone());
        app.store.write_as(weight, move |tx| {
            tx.acknowledge(id, after, MAX_LIMIT, fetched)?;
            notifier.end_unfetched_warning(tx, &endpoint)
        })?;
        app.open_pages.close(id);
    }
    let deadline = Instant::now() + PAGE_TIME;
    loop {
        let front = if app.dispatcher.is_some() { app.store.read(|db| front(db, id, limit))? } else { Vec::new() };
        let Rendered { items, deliveries, last, failed } = render(front, deadline)?;
        // An empty page would say that nothing waits, though others may stand behind those that failed.
        let looks_further = items.is_empty() && !failed.is_empty() && Instant::now() < deadline;
        // Before the answer, since its cursor would mark them delivered.
        fail(app, id, weight, failed)?;
        if let Some(last) = last {
            app.open_pages.open(id, last, deliveries);
        }
        if !looks_further {
            return Ok(Pulled { items, next: cursor(&recipient.endpoint, last.unwrap_or(after)) });
        }
    }
}

/// A delivery's entry, with its job and its event unless those are damaged.
type Queued = (QueueEntry, Option<(Job, Arc<Event>)>);

/// The oldest unfinished deliveries.
fn front(db: Db<'_>, id: EndpointId, limit: u32) -> Result<Vec<Queued>> {
    let (mut front, mut bytes) = (Vec::new(), 0);
    let Some(Recipient { endpoint, .. }) = db.recipient(id)? else { return Ok(front) };
    if endpoint.state != EndpointState::Active || db.is_paused(endpoint.owner.scope)? {
        return Ok(front);
    }
    for entry in db.first_entries(id, Serial::MAX, limit)? {
        // Going past a paused delivery would let the cursor acknowledge it unseen.
        let is_held = entry.is_paused && endpoint.obeys_project_pauses();
        if is_held || bytes >= PAGE_BYTES {
            break;
        }
        let read = match read_job(db, entry.delivery) {
            Err(error) if error.is_damage => None,
            read => Some(read?),
        };
        bytes += read.as_ref().map_or(0, |(job, _)| job.payload_bytes);
        front.push((entry, read));
    }
    Ok(front)
}

fn read_job(db: Db<'_>, delivery: DeliveryId) -> Result<(Job, Arc<Event>)> {
    let mut job = db.job(delivery)?;
    let event = match job.event.take() {
        Some(event) => event,
        None => db.event_to_send(job.event_serial)?.into(),
    };
    Ok((job, event))
}

/// Why a delivery has no body.
enum Failure {
    Template,
    Damage,
}

#[derive(Default)]
struct Rendered {
    items: Vec<Item>,
    /// One for each item.
    deliveries: Vec<DeliveryId>,
    /// The position of the last item.
    last: Option<Serial>,
    failed: Vec<(QueueEntry, Failure)>,
}

fn render(front: Vec<Queued>, deadline: Instant) -> Result<Rendered> {
    let mut page = Rendered::default();
    let mut bytes = 0;
    for (entry, read) in front {
        let Some((job, event)) = read else {
            page.failed.push((entry, Failure::Damage));
            continue;
        };
        match job.format.body(&event).map(|body| serde_json::from_slice::<Box<RawValue>>(&body)) {
            Ok(Ok(body)) => {
                bytes += body.get().len();
                page.items.push(Item { id: event.id, kind: event.kind.clone(), body });
                page.deliveries.push(entry.delivery);
                page.last = Some(entry.position);
            }
            Ok(Err(_)) => page.failed.push((entry, Failure::Damage)),
            Err(error) if policy::is_render_failure(&error) => page.failed.push((entry, Failure::Template)),
            Err(error) => return Err(error),
        }
        if bytes >= PAGE_BYTES || Instant::now() >= deadline {
            break;
        }
    }
    Ok(page)
}

/// Makes dead letters of deliveries that can have no body, unless they were cancelled or replayed meanwhile.
fn fail(app: &App, endpoint: EndpointId, weight: Weight, failed: Vec<(QueueEntry, Failure)>) -> Result<()> {
    if failed.is_empty() {
        return Ok(());
    }
    let notifier = app.notifier.clone();
    let dead_letters = app.store.write_as(weight, move |tx| {
        let mut dead_letters = Vec::new();
        for (QueueEntry { delivery, position, .. }, failure) in failed {
            let progress = tx.progress(delivery)?.filter(|now| now.position == position && !now.state.is_finished());
            let Some(progress) = progress else { continue };
            let unrendered = Attempt::unrendered(tx.now.time);
            match failure {
                Failure::Template => {
                    _ = tx.record_attempt(endpoint, delivery, progress, &unrendered, NextStep::DeadLetter)?
                }
                Failure::Damage => _ = tx.give_up(endpoint, delivery)?,
            }
            dead_letters.push(delivery);
        }
        notifier.report_dead_letters(tx, endpoint)?;
        Ok(dead_letters)
    })?;
    for delivery in dead_letters {
        app.metrics.note_dead_letter(endpoint, delivery);
    }
    Ok(())
}

fn parse_limit(text: &str) -> Result<u32> {
    let limit = text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| Error::invalid("limit", "give 1 to 1,000"))
}

/// It carries a checksum, since a mistyped cursor or another endpoint's would acknowledge what was never fetched.
/// The owner is part of it, since an endpoint that moves to another daemon keeps its id but not its queue.
fn cursor(endpoint: &Endpoint, position: Serial) -> String {
    let position = format!("{:x}", position.0);
    let owner = endpoint.owner.scope.serial().0.to_string();
    let checksum = digest(&[Some(&endpoint.id.to_string()), Some(&owner), Some(&position)]);
    format!("{position}-{}", hex::encode(&checksum[..6]))
}

fn parse_cursor(endpoint: &Endpoint, text: &str) -> Result<Serial> {
    let position = text.split_once('-').and_then(|(position, _)| i64::from_str_radix(position, 16).ok());
    let position = position.map(Serial).filter(|position| cursor(endpoint, *position) == text);
    position.ok_or_else(|| Error::invalid("after", "give the `next` of this endpoint's last answer, or leave it out"))
}
