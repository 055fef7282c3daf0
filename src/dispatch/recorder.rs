//! Writes outcomes to the store, in batches, and keeps those that could not be written.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::{
    Attempt, AuditNote, Author, Consequences, DeliveryId, Endpoint, EndpointId, EndpointState, NextStep, Recipient,
    Serial,
};
use crate::notifier::Notifier;
use crate::policy::{self, Circumstances};
use crate::store::{SLICE, Store, Turn, Tx, Weight};
use crate::{Error, Result};

/// Outcomes that nothing waits for are written once no other has come for this long. They then share pages and an fsync.
const LINGER: Duration = Duration::from_millis(25);
const LONGEST_LINGER: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Sending stops at this many outcomes that are not on disk, since a crash would send them all again.
/// That also leaves the processor to a long commit, which every publish waits for.
const MOST_UNRECORDED: usize = 2000;
/// A batch counts as light although it may be large, so it shares a commit with single publishes.
const WEIGHT: Weight = Weight::Light(Turn::Outcomes);

#[derive(Clone)]
pub struct Outcome {
    pub endpoint: EndpointId,
    pub delivery: DeliveryId,
    /// `None` if the delivery is damaged, and so can never be sent.
    pub sent: Option<Sent>,
}

#[derive(Clone)]
pub struct Sent {
    /// As it was when the attempt began.
    pub recipient: Arc<Recipient>,
    /// Its number is given when it is recorded.
    pub attempt: Attempt,
    pub retry_after: Option<String>,
    /// The delivery's position when the attempt began. If it has changed, there was a replay meanwhile.
    pub position: Serial,
    pub was_sent_too_fast: bool,
}

/// A batch, and what became of each of its outcomes: whether it is a dead letter, or its own error.
pub struct Written {
    outcomes: Arc<[Outcome]>,
    results: Result<Vec<Result<bool>>>,
}

pub struct Recorder {
    store: Arc<Store>,
    notifier: Notifier,
    waiting: Vec<Outcome>,
    write_at: Option<Instant>,
    /// The latest that further outcomes can put `write_at` off to.
    write_by: Instant,
    to_retry: Vec<Outcome>,
    retry_at: Option<Instant>,
    /// In `waiting`, or with the writer.
    unrecorded: usize,
    /// Why the last batch could not be committed.
    stalled_by: Option<Error>,
}

/// What the dispatcher must know of a batch that was written.
#[derive(Default)]
pub struct Findings {
    pub dead_letters: Vec<(EndpointId, DeliveryId)>,
    /// Outcomes that could not be recorded although their batch was. The write is tried again, not the attempt.
    pub unwritten: Vec<(EndpointId, DeliveryId, Error)>,
}

impl Recorder {
    pub fn new(store: Arc<Store>, notifier: Notifier) -> Self {
        let (waiting, to_retry) = Default::default();
        Self {
            store,
            notifier,
            waiting,
            write_at: None,
            write_by: Instant::now(),
            to_retry,
            retry_at: None,
            unrecorded: 0,
            stalled_by: None,
        }
    }

    /// `is_urgent` if its lane waits for it.
    pub fn add(&mut self, outcome: Outcome, is_urgent: bool) {
        self.waiting.push(outcome);
        self.unrecorded += 1;
        let now = Instant::now();
        if self.waiting.len() == 1 {
            self.write_by = now + LONGEST_LINGER;
        }
        if is_urgent || self.waiting.len() >= SLICE as usize {
            self.write_by = now;
        }
        self.write_at = Some(self.write_by.min(now + LINGER));
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.write_at.into_iter().chain(self.retry_at).min()
    }

    pub fn stalled_by(&self) -> Option<&Error> {
        self.stalled_by.as_ref()
    }

    pub fn has_room(&self) -> bool {
        self.stalled_by.is_none() && self.unrecorded < MOST_UNRECORDED
    }

    /// Hands the writer what is due by `time`, or else everything. `done` must pass its batch to [`Recorder::written`].
    pub fn write_due(&mut self, time: Option<Instant>, done: impl Fn(Written) + Clone + Send + 'static) {
        let is_due = |planned: &mut Instant| time.is_none_or(|time| *planned <= time);
        let mut due = Vec::new();
        if self.retry_at.take_if(is_due).is_some() {
            self.unrecorded += self.to_retry.len();
            due = std::mem::take(&mut self.to_retry);
        }
        if self.write_at.take_if(is_due).is_some() {
            due.append(&mut self.waiting);
        }
        while !due.is_empty() {
            let outcomes: Arc<[Outcome]> = due.drain(..due.len().min(SLICE as usize)).collect();
            let (batch, notifier, done) = (outcomes.clone(), self.notifier.clone(), done.clone());
            let work = move |tx: &mut Tx<'_>| Ok(record_all(tx, &batch, &notifier));
            self.store.submit(WEIGHT, work, move |results| done(Written { outcomes, results }));
        }
    }

    pub fn written(&mut self, Written { outcomes, results }: Written) -> Findings {
        self.unrecorded -= outcomes.len();
        self.stalled_by = results.as_ref().err().cloned();
        let mut findings = Findings::default();
        let Ok(results) = results else {
            self.retry_later(&outcomes);
            return findings;
        };
        for (outcome, result) in outcomes.iter().zip(results) {
            match result {
                Ok(false) => {}
                Ok(true) => findings.dead_letters.push((outcome.endpoint, outcome.delivery)),
                Err(error) => {
                    findings.unwritten.push((outcome.endpoint, outcome.delivery, error));
                    self.retry_later(std::slice::from_ref(outcome));
                }
            }
        }
        findings
    }

    fn retry_later(&mut self, outcomes: &[Outcome]) {
        self.to_retry.extend_from_slice(outcomes);
        self.retry_at.get_or_insert(Instant::now() + RETRY_DELAY);
    }
}

/// All in one savepoint, or else each in its own, so that one which cannot be recorded fails alone.
fn record_all(tx: &mut Tx<'_>, outcomes: &[Outcome], notifier: &Notifier) -> Vec<Result<bool>> {
    let together = tx.atomically(|tx| outcomes.iter().map(|outcome| record(tx, outcome, notifier).map(Ok)).collect());
    together
        .unwrap_or_else(|_| outcomes.iter().map(|outcome| tx.atomically(|tx| record(tx, outcome, notifier))).collect())
}

/// Returns whether the delivery has become a dead letter.
fn record(tx: &mut Tx<'_>, outcome: &Outcome, notifier: &Notifier) -> Result<bool> {
    let Outcome { endpoint, delivery, .. } = *outcome;
    let is_dead_letter = match &outcome.sent {
        Some(sent) => record_attempt(tx, outcome, sent, notifier)?,
        None => {
            tx.settle(endpoint, delivery, None);
            tx.give_up(endpoint, delivery)?
        }
    };
    if is_dead_letter {
        notifier.report_dead_letters(tx, endpoint)?;
    }
    Ok(is_dead_letter)
}

fn record_attempt(tx: &mut Tx<'_>, outcome: &Outcome, sent: &Sent, notifier: &Notifier) -> Result<bool> {
    let Outcome { endpoint: id, delivery, .. } = *outcome;
    // Either may have been deleted while the attempt was in flight.
    let (Some(progress), Some(recipient)) = (tx.progress(delivery)?, tx.cached_recipient(id)?) else {
        tx.settle(id, delivery, None);
        return Ok(false);
    };
    let run = tx.failing_run(id)?;
    let consequences = policy::consequences(&Circumstances {
        attempt: &sent.attempt,
        retry_after: sent.retry_after.as_deref(),
        position: sent.position,
        was_sent_too_fast: sent.was_sent_too_fast,
        delivery: progress,
        profile: &recipient.profile,
        has_new_reach: !recipient.endpoint.settings.has_same_reach(&sent.recipient.endpoint.settings),
        state: recipient.endpoint.state,
        run,
        now: tx.now,
        luck: rand::random_range(-1.0..=1.0),
    });
    let again = tx.record_attempt(id, delivery, progress, &sent.attempt, consequences.next)?;
    if consequences.run != run {
        tx.save_failing_run(id, consequences.run)?;
    }
    change_endpoint(tx, &recipient.endpoint, &consequences)?;
    if let Some(news) = consequences.news {
        notifier.about_endpoint(tx, &recipient.endpoint, news)?;
    }
    tx.settle(id, delivery, again);
    Ok(consequences.next == NextStep::DeadLetter)
}

fn change_endpoint(tx: &mut Tx<'_>, endpoint: &Endpoint, consequences: &Consequences) -> Result<()> {
    let paused_until = endpoint.paused_until.max(consequences.pause.map(|pause| tx.now.steady + pause));
    let state = consequences.disable.map_or(endpoint.state, EndpointState::Disabled);
    if (state, paused_until) != (endpoint.state, endpoint.paused_until) {
        tx.update_endpoint(&Endpoint { state, paused_until, ..endpoint.clone() })?;
    }
    if let Some(reason) = consequences.disable {
        let hooklite = Author { operation: "endpoints.disable", key_name: None, actor: None };
        tx.audit_change(
            &hooklite,
            &AuditNote::about_endpoint(&endpoint.owner, endpoint.id).with("disabledReason", reason),
        )?;
    }
    Ok(())
}
