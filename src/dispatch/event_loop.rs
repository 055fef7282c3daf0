//! The dispatcher's thread. It takes in what has happened, and does what the scheduler says.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use url::Host;

use super::lookups::{PendingLookups, Waiter};
use super::recorder::{Outcome, Recorder, Sent, Written};
use super::scheduler::{Action, Scheduler};
use super::sender::{Outgoing, Resolved, Sender};
use super::workers::Workers;
use crate::clock::SWEEP_INTERVAL;
use crate::egress::{Abort, Addresses};
use crate::error::AbortOnPanic;
use crate::model::{Attempt, DeliveryId, EndpointId, Job, Profile, Recipient, Serial, SteadyTime};
use crate::notifier::Notifier;
use crate::store::{Change, ReaderPool, Store};
use crate::{Code, Error, Result, policy};

/// Messages and actions take turns in rounds of this many, so that neither waits long for the other.
const ROUND: usize = 256;
/// How many attempts from before a start tell us how long receivers take.
const RECALLED_ATTEMPTS: u32 = 10_000;
/// How long the health check fails after a refused thread or a failed read of the queue.
const TROUBLE_LASTS: Duration = Duration::from_secs(2);

pub enum Message {
    Committed(Vec<Change>),
    LookedUp(Host, Addresses),
    Finished(Box<Finished>),
    Recorded(Written),
    Ask(Box<dyn FnOnce(&mut EventLoop) + Send>),
    /// The clock has stepped.
    Wake,
    Stop,
}

impl From<Vec<Change>> for Message {
    fn from(changes: Vec<Change>) -> Self {
        Self::Committed(changes)
    }
}

pub struct Finished {
    recipient: Arc<Recipient>,
    delivery: DeliveryId,
    position: Serial,
    /// The attempt and its Retry-After, or why there was no body to send.
    result: Result<(Attempt, Option<String>)>,
}

pub struct EventLoop {
    store: Arc<Store>,
    sender: Arc<Sender>,
    inbox: mpsc::Sender<Message>,
    scheduler: Scheduler,
    lookups: PendingLookups,
    workers: Workers,
    /// The attempts that are with a worker.
    aborts: HashMap<DeliveryId, Arc<Abort>>,
    recorder: Recorder,
    /// As of the start of this round.
    now: SteadyTime,
    /// The last failure to read the queue or to start a worker.
    trouble: Option<(Instant, Error)>,
    is_stopping: bool,
}

impl EventLoop {
    pub fn new(
        store: Arc<Store>,
        sender: Arc<Sender>,
        notifier: Notifier,
        max_in_flight: usize,
        inbox: mpsc::Sender<Message>,
    ) -> Result<Self> {
        let now = sender.clock.read().steady;
        let mut scheduler = Scheduler::new(max_in_flight);
        store.read_in(ReaderPool::Prompt, |db| {
            let failing = db.failing_endpoints()?.into_iter().map(|endpoint| (endpoint, None));
            for (endpoint, took) in db.latest_attempts(RECALLED_ATTEMPTS)?.into_iter().chain(failing) {
                scheduler.recall(endpoint, took, now);
            }
            db.due_times()?.into_iter().for_each(|(endpoint, due_at)| scheduler.note_due(endpoint, due_at, now));
            Ok(())
        })?;
        Ok(Self {
            workers: Workers::new(sender.metrics.clone()),
            recorder: Recorder::new(store.clone(), notifier),
            store,
            sender,
            inbox,
            scheduler,
            lookups: PendingLookups::default(),
            aborts: HashMap::new(),
            now,
            trouble: None,
            is_stopping: false,
        })
    }

    pub fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let _abort_on_panic = AbortOnPanic;
        while !self.is_stopping || self.scheduler.in_flight() > 0 {
            let wait = self.act();
            let first = messages.recv_timeout(wait).ok();
            self.now = self.sender.clock.read().steady;
            for message in first.into_iter().chain(messages.try_iter().take(ROUND)) {
                self.receive(message);
            }
        }
        self.write_outcomes(None);
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Committed(changes) => self.apply(changes),
            Message::LookedUp(host, addresses) => {
                let addresses = Arc::new(addresses);
                for waiter in self.lookups.finish(&host) {
                    self.send(waiter.resolve(addresses.clone()));
                }
            }
            Message::Finished(finished) => self.finish(*finished),
            Message::Recorded(written) => self.note_recorded(written),
            Message::Ask(question) => question(self),
            Message::Wake => {}
            Message::Stop => {
                self.is_stopping = true;
                self.withdraw(|_| true);
            }
        }
    }

    /// Does a round of what is due, and returns how long the loop may then wait for a message.
    fn act(&mut self) -> Duration {
        for waiter in self.lookups.take_late(Instant::now()) {
            self.send(waiter.resolve(Arc::default()));
        }
        let may_start = !self.is_stopping && self.recorder.has_room();
        let mut actions = 0;
        while may_start
            && actions < ROUND
            && let Some(action) = self.scheduler.next_action(self.now)
        {
            self.perform(action);
            actions += 1;
        }
        let has_workers = self.workers.call();
        if !has_workers {
            self.trouble = Some((Instant::now(), Code::Unavailable.error("the system refuses more threads")));
        }
        self.write_outcomes(Some(Instant::now()));

        let until = |time: Instant| time.saturating_duration_since(Instant::now());
        let waits = [
            (actions == ROUND).then_some(Duration::ZERO),
            self.scheduler.next_timer().filter(|_| may_start).map(|time| (time - self.now).duration()),
            self.lookups.check_at().map(until),
            self.recorder.due_at().map(until),
            (!has_workers).then_some(TROUBLE_LASTS / 2),
        ];
        waits.into_iter().flatten().fold(SWEEP_INTERVAL, Duration::min)
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Start(recipient, job) => self.look_up(recipient, job),
            Action::Load(endpoint, most) => self.load(endpoint, most),
            Action::CutShort(delivery) => match self.aborts.get(&delivery) {
                Some(abort) => abort.abort(),
                None => self.withdraw(|waiter| waiter.job.delivery == delivery),
            },
        }
    }

    fn apply(&mut self, changes: Vec<Change>) {
        let mut stale = HashSet::new();
        for change in changes {
            if let Change::Stale(endpoint) | Change::Reset(endpoint) = change {
                stale.insert(endpoint);
            }
            self.scheduler.apply(change, self.now);
        }
        // An attempt that is still at its lookup must not outlive a pause, a cancel or a new URL.
        if !stale.is_empty() {
            self.withdraw(|waiter| stale.contains(&waiter.recipient.endpoint.id));
        }
    }

    fn load(&mut self, endpoint: EndpointId, most: usize) {
        let claimed = self.scheduler.claimed(endpoint);
        match self.store.read_in(ReaderPool::Prompt, |db| db.load(endpoint, most, claimed, self.now)) {
            Ok(loaded) => {
                for (delivery, error) in &loaded.unreadable {
                    self.give_up(endpoint, *delivery, error);
                }
                self.scheduler.take_loaded(endpoint, loaded, self.now);
            }
            Err(error) => self.read_failed(endpoint, error),
        }
    }

    fn read_failed(&mut self, endpoint: EndpointId, error: Error) {
        self.sender.metrics.report("reading the queue", format_args!("{endpoint}: {error}"));
        self.trouble = Some((Instant::now(), error));
        self.scheduler.read_failed(endpoint, self.now);
    }

    /// A damaged delivery becomes a dead letter, so that the rest of its lane goes on.
    fn give_up(&mut self, endpoint: EndpointId, delivery: DeliveryId, error: &Error) {
        self.sender.metrics.report("reading a delivery", format_args!("{delivery}: {error}"));
        self.recorder.add(Outcome { endpoint, delivery, sent: None }, true);
    }

    fn look_up(&mut self, recipient: Arc<Recipient>, job: Job) {
        let Some(target) = self.sender.target(&recipient) else {
            return self.send((recipient, job, Resolved::refused()));
        };
        let Some(host) = self.lookups.join(Waiter { recipient, job, target, since: Instant::now() }) else { return };
        let (sender, inbox) = (self.sender.clone(), self.inbox.clone());
        self.workers.queue(move || {
            let addresses = sender.egress.resolver.look_up(&host);
            // The dispatcher does not stay for a lookup that hangs.
            drop(inbox.send(Message::LookedUp(host, addresses)));
        });
    }

    /// Takes back attempts that have sent nothing yet. Their deliveries are due as before.
    fn withdraw(&mut self, is_withdrawn: impl Fn(&Waiter) -> bool) {
        for waiter in self.lookups.take_if(is_withdrawn) {
            self.give_back(waiter.recipient.endpoint.id, waiter.job.delivery);
        }
    }

    fn give_back(&mut self, endpoint: EndpointId, delivery: DeliveryId) {
        self.scheduler.abandon(delivery, self.now);
        self.scheduler.apply(Change::Settled { endpoint, delivery, again: Some(SteadyTime::AT_ONCE) }, self.now);
    }

    fn send(&mut self, (recipient, job, resolved): (Arc<Recipient>, Job, Resolved)) {
        let abort = Arc::new(Abort::default());
        self.aborts.insert(job.delivery, abort.clone());
        let (store, sender, inbox) = (self.store.clone(), self.sender.clone(), self.inbox.clone());
        self.workers.queue(move || {
            let (delivery, position) = (job.delivery, job.position);
            let result = render(&store, &recipient.profile, job)
                .map(|outgoing| sender.attempt(&recipient, &resolved, &outgoing, &abort));
            let finished = Box::new(Finished { recipient, delivery, position, result });
            inbox.send(Message::Finished(finished)).expect("the dispatcher stays for every attempt");
        });
    }

    fn finish(&mut self, Finished { recipient, delivery, position, result }: Finished) {
        let endpoint = recipient.endpoint.id;
        self.aborts.remove(&delivery);
        match result {
            Ok((attempt, retry_after)) => {
                let asked_pause = recipient.profile.asked_pause(attempt.status, retry_after.as_deref(), attempt.at);
                let is_overloaded = policy::signals_overload(attempt.status) && asked_pause.is_none();
                let was_sent_too_fast = self.scheduler.finish(delivery, &attempt, is_overloaded, self.now);
                let is_urgent = self.scheduler.waits_for(endpoint, delivery);
                let sent = Some(Sent { recipient, attempt, retry_after, position, was_sent_too_fast });
                self.recorder.add(Outcome { endpoint, delivery, sent }, is_urgent);
            }
            Err(error) if policy::is_render_failure(&error) => {
                self.scheduler.abandon(delivery, self.now);
                let attempt = Attempt::unrendered(self.sender.clock.now());
                let sent = Some(Sent { recipient, attempt, retry_after: None, position, was_sent_too_fast: false });
                self.recorder.add(Outcome { endpoint, delivery, sent }, true);
            }
            Err(error) if error.is_damage => {
                self.scheduler.abandon(delivery, self.now);
                self.give_up(endpoint, delivery, &error);
            }
            Err(error) => {
                self.give_back(endpoint, delivery);
                self.read_failed(endpoint, error);
            }
        }
    }

    /// With `None`, writes every outcome, due or not.
    fn write_outcomes(&mut self, due_by: Option<Instant>) {
        if self.recorder.due_at().is_some_and(|due_at| due_by.is_none_or(|time| due_at <= time)) {
            let inbox = self.inbox.clone();
            // After a stop the writer's own log says if the last batch failed.
            self.recorder.write_due(due_by, move |written| drop(inbox.send(Message::Recorded(written))));
        }
    }

    fn note_recorded(&mut self, written: Written) {
        let findings = self.recorder.written(written);
        for (endpoint, delivery) in findings.dead_letters {
            self.sender.metrics.note_dead_letter(endpoint, delivery);
        }
        for (endpoint, delivery, error) in findings.unwritten {
            self.sender.metrics.report("recording an attempt", format_args!("{delivery}: {error}"));
            self.scheduler.set_aside(endpoint, delivery, self.now);
        }
    }

    pub fn check(&self) -> Result<()> {
        let recent = self.trouble.as_ref().filter(|(time, _)| time.elapsed() < TROUBLE_LASTS).map(|(_, error)| error);
        match self.recorder.stalled_by().or(recent) {
            Some(error) => Err(Code::Unavailable.error(format_args!("deliveries are held up: {error}"))),
            None => Ok(()),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.scheduler.in_flight()
    }

    pub fn has_claimed(&self, endpoint: EndpointId, delivery: DeliveryId) -> bool {
        self.scheduler.has_claimed(endpoint, delivery)
    }

    pub fn sweep(&mut self, due_times: Vec<(EndpointId, SteadyTime)>) {
        for (endpoint, due_at) in due_times {
            self.scheduler.note_due(endpoint, due_at, self.now);
        }
        self.scheduler.sweep(self.now);
    }
}

/// The payload is let go of here, so that an attempt holds one copy.
// Not inlined, so that its locals are not on the stack of each worker that waits.
#[inline(never)]
fn render(store: &Store, profile: &Profile, job: Job) -> Result<Outgoing> {
    let event = match job.event {
        Some(event) => event,
        None => Arc::new(store.read_in(ReaderPool::Payloads, |db| db.event_to_send(job.event_serial))?),
    };
    Ok(Outgoing::new(profile, &event, job.format.body(&event)?))
}
