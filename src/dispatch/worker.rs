//! The blocking workers, which start on demand and retire when idle.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Dispatcher;
use super::scheduler::Start;
use crate::egress::Approach;
use crate::error::Vital;
use crate::model::Fault;
use crate::store::Outcome;

/// A worker that has had nothing to do for this long ends.
const WORKER_IDLE_TIME: Duration = Duration::from_secs(20);
const WORKER_STACK_BYTES: usize = 512 << 10;

/// A start whose lookup is under way, so that it runs while the worker wakes.
type Begun = (Start, Result<Approach, Fault>);

#[derive(Default)]
pub struct Mailbox {
    start: Mutex<Option<Begun>>,
    filled: Condvar,
}

impl Dispatcher {
    /// Gives each start to its idle worker, or to a new one.
    pub(super) fn hand_out(self: &Arc<Self>, starts: Vec<(Start, Option<Arc<Mailbox>>)>) {
        let mut approaches = HashMap::new();
        for (start, worker) in starts {
            let approach =
                approaches.entry(start.route.endpoint.id).or_insert_with(|| self.sender.approach(&start.route)).clone();
            let mailbox = worker.clone().unwrap_or_default();
            *mailbox.start.lock() = Some((start, approach));
            match worker {
                Some(_) => drop(mailbox.filled.notify_one()),
                None => self.hire(mailbox),
            }
        }
    }

    fn hire(self: &Arc<Self>, mailbox: Arc<Mailbox>) {
        let (this, theirs) = (self.clone(), mailbox.clone());
        let hired = thread::Builder::new()
            .name("worker".into())
            .stack_size(WORKER_STACK_BYTES)
            .spawn(move || this.work(&theirs));
        if let Err(error) = hired
            && let Some((start, _)) = mailbox.start.lock().take()
        {
            tracing::warn!(kind = %error.kind(), "cannot start a worker");
            self.finish(&mut self.state.lock(), &start, None, self.sender.clock.now());
            self.all_finished.notify_all();
        }
    }

    fn work(self: &Arc<Self>, mailbox: &Arc<Mailbox>) {
        let _vital = Vital;
        let mut next = None;
        let begin = |start: Start| {
            let approach = self.sender.approach(&start.route);
            (start, approach)
        };
        while let Some((start, approach)) = next.take().map(begin).or_else(|| self.await_work(mailbox)) {
            let outcome = self.send(&start, approach);
            let (mut state, now) = (self.state.lock(), self.sender.clock.now());
            self.finish(&mut state, &start, outcome, now);
            next = if state.stopping { None } else { state.scheduler.next_start(now) };
            if next.is_none() {
                state.idle.push(mailbox.clone());
            }
            self.advance(state, now);
        }
    }

    /// `None` when the worker should retire.
    fn await_work(&self, mailbox: &Arc<Mailbox>) -> Option<Begun> {
        loop {
            let mut start = mailbox.start.lock();
            mailbox.filled.wait_while_for(&mut start, |start| start.is_none(), WORKER_IDLE_TIME);
            if start.is_some() {
                return start.take();
            }
            drop(start);
            // If it is no longer listed as idle, work is on its way.
            let idle = &mut self.state.lock().idle;
            if let Some(index) = idle.iter().position(|other| Arc::ptr_eq(other, mailbox)) {
                idle.remove(index);
                return None;
            }
        }
    }

    /// `None` if the event could not be read, which is no fault of the receiver's.
    fn send(&self, Start { route, job, .. }: &Start, approach: Result<Approach, Fault>) -> Option<Outcome> {
        let read = || self.store.read(|db| db.event(job.event_serial)).ok().flatten().map(Arc::new);
        let (id, body) = job.event.clone().or_else(read).map(|event| (event.id, job.format.body(&event)))?;
        let (attempt, retry_after) = self.sender.attempt(route, approach, id, &body);
        Some(Outcome { route: route.clone(), delivery: job.delivery, position: job.position, attempt, retry_after })
    }
}
