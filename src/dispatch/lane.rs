//! One endpoint's window onto the queue, and its rate limit.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use crate::model::{Attempt, DeliveryId, EndpointId, EndpointState, Fault, Period, Time};
use crate::store::{Job, Load, Loaded, Route};

/// Attempts at once to a receiver that has not answered yet. Each answer adds one.
const FIRST_WINDOW: u32 = 4;
/// Jobs kept ready for each attempt that the window allows.
const READY_PER_SLOT: usize = 8;
const SLOW_MILLIS: u32 = 2000;
const MOST_READY: usize = 256;

/// What the receiver last did, which decides how many slots it may tie up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Record {
    #[default]
    Untried,
    Answering,
    /// It answers, but only after seconds.
    Slow,
    Hanging,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Loading {
    #[default]
    No,
    /// In line for the store.
    Wanted,
    Asked,
    /// Asked before the lane changed, so the answer is of no use.
    Outdated,
}

pub enum Readiness {
    Now,
    At(Time),
    /// Not before something else happens.
    Blocked,
}

#[derive(Default)]
pub struct Lane {
    route: Option<Arc<Route>>,
    ready: VecDeque<Job>,
    /// Ready, in flight, or with an outcome that is not on disk yet.
    claimed: HashSet<DeliveryId>,
    /// A failure may pause or disable the endpoint, so nothing starts until it is recorded.
    failed: HashSet<DeliveryId>,
    /// When the first delivery that is in the database and not here is due.
    backlog: Option<Time>,
    loading: Loading,
    is_gone: bool,
    /// Answers since the last timeout.
    answers: u32,
    /// The rate limit's bucket: attempts started and not yet earned back, as of a time.
    spent: (f64, Time),
    pub record: Record,
    pub in_flight: u32,
    /// Payload bytes of the ready jobs.
    pub bytes: usize,
}

impl Lane {
    /// Takes a new delivery, or leaves it in the database if others are ahead of it there.
    pub fn offer(&mut self, route: Arc<Route>, job: Job, now: Time) {
        let is_ordered = route.endpoint.settings.ordered;
        self.route = Some(route);
        let is_behind = self.backlog.is_some_and(|due| is_ordered || due <= now);
        if self.loading != Loading::No || is_behind {
            // A load that has not answered yet runs after this commit, and will find it.
        } else if self.is_active() && self.ready.len() < self.depth() {
            self.push(job);
        } else {
            self.due_at(Time::EPOCH);
        }
    }

    fn push(&mut self, job: Job) {
        if self.claimed.insert(job.delivery) {
            self.bytes += job.bytes();
            self.ready.push_back(job);
        }
    }

    pub fn due_at(&mut self, time: Time) {
        self.backlog = Some(self.backlog.map_or(time, |earlier| earlier.min(time)));
    }

    /// Gives back what has not started, to read the endpoint and its queue again.
    pub fn forget(&mut self) {
        for job in self.ready.drain(..) {
            self.claimed.remove(&job.delivery);
        }
        (self.route, self.bytes, self.backlog) = (None, 0, Some(Time::EPOCH));
        if self.loading == Loading::Asked {
            self.loading = Loading::Outdated;
        }
    }

    /// When the lane needs more from the database.
    pub fn hunger(&self) -> Option<Time> {
        let has_room = self.route.is_none() || (self.is_active() && self.ready.len() <= self.depth() / 2);
        self.backlog.filter(|_| has_room && self.loading == Loading::No)
    }

    pub fn want_load(&mut self) {
        self.loading = Loading::Wanted;
    }

    pub fn ask(&mut self, endpoint: EndpointId, room: usize) -> Load {
        (self.loading, self.backlog) = (Loading::Asked, None);
        Load { endpoint, most: self.depth().saturating_sub(self.ready.len()), skip: self.claimed.clone(), room }
    }

    pub fn loaded(&mut self, loaded: Option<Loaded>) {
        match (std::mem::take(&mut self.loading), loaded) {
            (Loading::Asked, Some(Loaded { route, jobs, more_at })) => {
                self.route = Some(route);
                jobs.into_iter().for_each(|job| self.push(job));
                more_at.into_iter().for_each(|time| self.due_at(time));
            }
            (_, loaded) => self.is_gone = loaded.is_none(),
        }
    }

    pub fn load_failed(&mut self) {
        (self.loading, self.backlog) = (Loading::No, Some(Time::EPOCH));
    }

    pub fn readiness(&mut self, now: Time) -> Readiness {
        let Some(Route { endpoint, .. }) = self.route.as_deref() else { return Readiness::Blocked };
        // In order means after the one before is on disk, so that a crash cannot swap them either.
        let waits_its_turn = endpoint.settings.ordered && self.claimed.len() > self.ready.len();
        if self.ready.is_empty() || self.in_flight >= self.window() || !self.failed.is_empty() || waits_its_turn {
            return Readiness::Blocked;
        }
        if let Some(until) = endpoint.paused_until.filter(|until| *until > now) {
            return Readiness::At(until);
        }
        let Some(rate) = endpoint.settings.rate_limit else { return Readiness::Now };
        let earned = (now - self.spent.1).duration().as_secs_f64() * rate;
        self.spent = ((self.spent.0 - earned).max(0.0), now);
        match self.spent.0 + 1.0 - rate.max(1.0) {
            short if short > 0.0 => Readiness::At(now + Period((short / rate * 1000.0).ceil() as i64)),
            _ => Readiness::Now,
        }
    }

    pub fn start(&mut self) -> Option<(Arc<Route>, Job)> {
        let (route, job) = (self.route.clone()?, self.ready.pop_front()?);
        self.bytes -= job.bytes();
        self.in_flight += 1;
        if route.endpoint.settings.rate_limit.is_some() {
            self.spent.0 += 1.0;
        }
        Some((route, job))
    }

    /// `attempt` is `None` if nothing could be sent.
    pub fn finish(&mut self, delivery: DeliveryId, attempt: Option<&Attempt>) {
        self.in_flight -= 1;
        let Some(attempt) = attempt else { return };
        if !attempt.succeeded() {
            self.failed.insert(delivery);
        }
        // A name server that hangs ties up a slot just as a receiver does.
        let is_slow_lookup = attempt.error == Some(Fault::Dns) && attempt.duration_ms >= SLOW_MILLIS;
        if attempt.error == Some(Fault::Timeout) || is_slow_lookup {
            (self.record, self.answers) = (Record::Hanging, 0);
        } else {
            self.record = if attempt.duration_ms >= SLOW_MILLIS { Record::Slow } else { Record::Answering };
            self.answers = self.answers.saturating_add(attempt.succeeded().into());
        }
    }

    pub fn settled(&mut self, delivery: DeliveryId, again: Option<Time>) {
        self.claimed.remove(&delivery);
        self.failed.remove(&delivery);
        match again {
            // What is ready now has to wait behind it.
            Some(_) if self.route.as_ref().is_none_or(|route| route.endpoint.settings.ordered) => self.forget(),
            Some(time) => self.due_at(time),
            None => {}
        }
    }

    /// Whether the endpoint is gone and nothing of it is left to do.
    pub fn is_over(&self) -> bool {
        self.is_gone && self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.backlog.is_none() && self.claimed.is_empty() && self.loading == Loading::No
    }

    /// Frees what a burst left allocated. An idle lane keeps only what it has learnt of its receiver.
    pub fn shrink(&mut self) {
        if self.is_idle() {
            self.route = None;
        }
        self.ready.shrink_to_fit();
        self.claimed.shrink_to_fit();
    }

    fn is_active(&self) -> bool {
        self.route.as_ref().is_some_and(|route| route.endpoint.state == EndpointState::Active)
    }

    fn window(&self) -> u32 {
        let earned = if self.record == Record::Hanging { 1 } else { FIRST_WINDOW.saturating_add(self.answers) };
        self.route.as_ref().map_or(earned.min(FIRST_WINDOW), |route| earned.min(route.endpoint.settings.max_in_flight))
    }

    fn depth(&self) -> usize {
        (self.window() as usize * READY_PER_SLOT).min(MOST_READY)
    }
}
