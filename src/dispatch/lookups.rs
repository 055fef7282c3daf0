//! Attempts that wait for their host's addresses. They hold no worker meanwhile, and those that
//! wait for the same host share the lookup.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use url::Host;

use super::scheduler::Start;
use super::sender::Approach;
use crate::egress::{Answers, Target};

#[derive(Default)]
pub struct Lookups {
    /// A host stays here until its lookup ends, so a name server that hangs costs one thread for each name.
    waiting: HashMap<Host, Vec<Waiter>>,
    /// No deadline is earlier. It is left alone when a lookup ends, to spare the timer task a wake-up for each.
    pub check_at: Option<Instant>,
}

struct Waiter {
    start: Start,
    target: Arc<Target>,
    since: Instant,
}

impl Waiter {
    fn deadline(&self) -> Instant {
        self.since + self.start.route.profile.timeout.duration()
    }

    fn release(self, answers: Arc<Answers>, now: Instant) -> (Start, Approach) {
        (self.start, Approach { target: Some(self.target), answers, took: now - self.since })
    }
}

impl Lookups {
    /// Returns the host if it is not being looked up yet.
    pub fn join(&mut self, start: Start, target: Arc<Target>) -> Option<Host> {
        let (host, waiter) = (target.host().to_owned(), Waiter { start, target, since: Instant::now() });
        self.check_at = self.check_at.into_iter().chain([waiter.deadline()]).min();
        match self.waiting.entry(host) {
            Entry::Occupied(waiters) => {
                waiters.into_mut().push(waiter);
                None
            }
            Entry::Vacant(place) => Some(place.insert_entry(vec![waiter]).key().clone()),
        }
    }

    /// The attempts that waited for `host`, oldest first.
    pub fn finish(
        &mut self,
        host: &Host,
        answers: Answers,
    ) -> impl DoubleEndedIterator<Item = (Start, Approach)> + use<> {
        let (answers, now) = (Arc::new(answers), Instant::now());
        self.waiting
            .remove(host)
            .unwrap_or_default()
            .into_iter()
            .map(move |waiter| waiter.release(answers.clone(), now))
    }

    /// The attempts whose time is up, each without an address.
    pub fn expire(&mut self) -> Vec<(Start, Approach)> {
        let now = Instant::now();
        if self.check_at.is_none_or(|time| time > now) {
            return Vec::new();
        }
        let late =
            self.waiting.values_mut().flat_map(|waiters| waiters.extract_if(.., |waiter| waiter.deadline() <= now));
        let late = late.map(|waiter| waiter.release(Arc::default(), now)).collect();
        self.check_at = self.waiting.values().flatten().map(Waiter::deadline).min();
        late
    }
}
