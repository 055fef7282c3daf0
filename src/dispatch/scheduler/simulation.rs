//! A store and receivers in simulated time, to test the scheduler with.

use std::collections::BTreeMap;

use super::*;
use crate::model::{Endpoint, Envelope, Fault, Format, Owner, Reason, Scope, Serial, Settings, Time, builtin};

const START: SteadyTime = SteadyTime(1_800_000_000_000);
pub const TIMEOUT: i64 = 15_000;
pub const NEVER: i64 = i64::MAX;

pub fn recipient(project: i64, endpoint: i64, edit: impl FnOnce(&mut Settings)) -> Arc<Recipient> {
    let owner = Owner { scope: Scope::Project { project: Serial(project), workspace: None }, ..Owner::INSTANCE };
    let mut settings = Settings::new(String::new());
    edit(&mut settings);
    let endpoint = Endpoint::new(EndpointId(Serial(endpoint)), owner, "standard", settings, "".into(), Time::EPOCH);
    Arc::new(Recipient { endpoint, profile: builtin("standard").unwrap().clone() })
}

pub fn job(number: i64) -> Job {
    let (serial, format) = (Serial(number), Format { envelope: Envelope::Raw, resource_url: None, template: None });
    Job { delivery: DeliveryId(serial), position: serial, format, event_serial: serial, payload_bytes: 0, event: None }
}

pub struct Receiver {
    recipient: Arc<Recipient>,
    /// Milliseconds to an answer.
    pub takes: i64,
    /// Further milliseconds, which its requests take by turns.
    pub delays: Vec<i64>,
    /// Whether it serves one request at a time, and others wait.
    pub is_serial: bool,
    busy_until: SteadyTime,
    /// Each delivery that is not finished, with the time of its publish.
    queue: BTreeMap<DeliveryId, SteadyTime>,
    /// From each delivered event's publish to the start of its last attempt.
    pub waits: Vec<i64>,
    pub requests: usize,
    /// Milliseconds of slots that it has held.
    pub slot_time: i64,
}

impl Receiver {
    /// Returns when it answers.
    fn take_request(&mut self, now: SteadyTime) -> SteadyTime {
        let begins_at = if self.is_serial { now.max(self.busy_until) } else { now };
        self.busy_until = begins_at + Period(self.takes.min(TIMEOUT) + self.delays[self.requests % self.delays.len()]);
        self.requests += 1;
        self.busy_until
    }
}

/// Deliveries that time out are dead letters; those that are cut short are due again.
pub struct Simulation {
    pub scheduler: Scheduler,
    pub receivers: Vec<Receiver>,
    pub most_in_flight: usize,
    pub payload_bytes: usize,
    now: SteadyTime,
    /// By their end, with their receiver and their start.
    attempts: BTreeMap<(SteadyTime, DeliveryId), (usize, SteadyTime)>,
    published: i64,
}

impl Simulation {
    pub fn new(capacity: usize) -> Self {
        let (receivers, attempts) = Default::default();
        Self {
            scheduler: Scheduler::new(capacity),
            receivers,
            most_in_flight: 0,
            payload_bytes: 0,
            now: START,
            attempts,
            published: 0,
        }
    }

    pub fn add_receiver(&mut self, project: i64, takes: i64) -> usize {
        let index = self.receivers.len();
        // Projects and endpoints have serials from one counter.
        let recipient = recipient(1_000_000 + project, index as i64, |_| ());
        self.receivers.push(Receiver {
            recipient,
            takes,
            delays: vec![0],
            is_serial: false,
            busy_until: START,
            queue: BTreeMap::new(),
            waits: Vec::new(),
            requests: 0,
            slot_time: 0,
        });
        index
    }

    pub fn publish(&mut self, receiver: usize, count: usize) {
        for _ in 0..count {
            self.published += 1;
            let job = Job { payload_bytes: self.payload_bytes, ..job(self.published) };
            self.receivers[receiver].queue.insert(job.delivery, self.now);
            self.scheduler.apply(Change::Queued(self.receivers[receiver].recipient.clone(), job), self.now);
        }
    }

    pub fn unfinished(&self, receiver: usize) -> usize {
        self.receivers[receiver].queue.len()
    }

    pub fn run_for(&mut self, millis: i64) {
        let end = self.now + Period(millis);
        loop {
            while let Some(action) = self.scheduler.next_action(self.now) {
                self.perform(action);
            }
            let next_end = self.attempts.first_key_value().map(|((time, _), _)| *time);
            let next = [next_end, self.scheduler.next_timer()].into_iter().flatten().min();
            let Some(next) = next.filter(|time| *time <= end) else { return self.now = end };
            self.now = next;
            if next_end == Some(next) {
                let ((_, delivery), attempt) = self.attempts.pop_first().unwrap();
                let timed_out = (next - attempt.1).0 >= TIMEOUT;
                self.end(delivery, attempt, timed_out.then_some(Reason::Timeout));
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Start(recipient, job) => {
                let index = recipient.endpoint.id.0.0 as usize;
                assert!(self.receivers[index].queue.contains_key(&job.delivery), "it is finished already");
                let end = self.receivers[index].take_request(self.now).min(self.now + Period(TIMEOUT));
                self.attempts.insert((end, job.delivery), (index, self.now));
                self.most_in_flight = self.most_in_flight.max(self.attempts.len());
            }
            Action::Load(endpoint, most) => {
                let receiver = &self.receivers[endpoint.0.0 as usize];
                let mut due = receiver.queue.keys().filter(|id| !self.scheduler.claimed(endpoint).contains(id));
                let jobs = due
                    .by_ref()
                    .take(most)
                    .map(|id| Job { payload_bytes: self.payload_bytes, ..job(id.0.0) })
                    .collect();
                let more_at = due.next().map(|_| SteadyTime::AT_ONCE);
                let loaded =
                    Loaded { recipient: Some(receiver.recipient.clone()), jobs, more_at, unreadable: Vec::new() };
                self.scheduler.take_loaded(endpoint, loaded, self.now);
            }
            Action::CutShort(delivery) => {
                let key = *self.attempts.keys().find(|(_, other)| *other == delivery).unwrap();
                let attempt = self.attempts.remove(&key).unwrap();
                self.end(delivery, attempt, Some(Reason::CutShort));
            }
        }
    }

    fn end(&mut self, delivery: DeliveryId, (index, started_at): (usize, SteadyTime), reason: Option<Reason>) {
        let took = (self.now - started_at).0;
        let attempt = Attempt {
            number: 1,
            at: Time::EPOCH,
            duration_ms: took as u32,
            url: None,
            status: reason.is_none().then_some(204),
            error: reason.map(|_| Fault::Timeout),
            reason,
            location: None,
            response: None,
        };
        self.scheduler.finish(delivery, &attempt, false, self.now);
        let receiver = &mut self.receivers[index];
        receiver.slot_time += took;
        let again = (reason == Some(Reason::CutShort)).then_some(self.now);
        if again.is_none() {
            let published_at = receiver.queue.remove(&delivery).unwrap();
            receiver.waits.extend(reason.is_none().then_some((started_at - published_at).0));
        }
        self.scheduler.apply(Change::Settled { endpoint: receiver.recipient.endpoint.id, delivery, again }, self.now);
    }
}
