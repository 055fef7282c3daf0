//! Which delivery starts next. The scheduler has no threads and does no I/O: it is told what has
//! happened, and is asked what to do.

#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::lane::Lane;
use super::reputation::{Reputation, Standing};
use super::slots::{Group, Holder, Slots};
use super::waiting_line::WaitingLine;
use crate::model::{Attempt, DeliveryId, EndpointId, Job, Period, Recipient, SteadyTime};
use crate::store::{Change, Loaded};

/// What jobs may keep in memory, over all lanes. Past it, they are read one at a time.
const JOB_BUDGET_BYTES: usize = 8 << 20;
/// Jobs kept for each attempt that a lane may have in flight.
const JOBS_PER_ATTEMPT: usize = 8;
const MOST_JOBS: usize = 256;
/// No attempt is cut short until no receiver has answered for this long. While answers come, slots are freed
/// anyway, and an attempt may be overdue only because our own processor is busy.
const CUT_AFTER_SILENCE: Period = Period(50);
/// How long a lane waits after its queue could not be read.
const READ_AGAIN_AFTER: Period = Period::seconds(1);
const REPUTATION_LASTS: Period = Period::days(1);

pub enum Action {
    /// The job has been given a slot.
    Start(Arc<Recipient>, Job),
    /// Read up to so many due deliveries, and hand them to [`Scheduler::take_loaded`] before asking again.
    Load(EndpointId, usize),
    /// End this attempt, to free its slot.
    CutShort(DeliveryId),
}

#[derive(Default)]
pub struct Scheduler {
    lanes: HashMap<EndpointId, Lane>,
    reputations: HashMap<EndpointId, Reputation>,
    slots: Slots,
    line: WaitingLine,
    /// The lanes that wait for a time, in order of time. `timer_of` has the same entries by endpoint.
    timers: BTreeSet<(SteadyTime, EndpointId)>,
    timer_of: HashMap<EndpointId, SteadyTime>,
    job_bytes: usize,
    last_answer_at: SteadyTime,
}

impl Scheduler {
    pub fn new(capacity: usize) -> Self {
        Self { slots: Slots::new(capacity), ..Self::default() }
    }

    /// Learns of an attempt from before this start. `took` is `None` if the receiver may be hanging.
    pub fn recall(&mut self, endpoint: EndpointId, took: Option<Period>, now: SteadyTime) {
        let reputation = self.reputations.entry(endpoint).or_insert_with(|| Reputation::untried(now));
        match took {
            Some(time) => reputation.answered_in(time),
            None => reputation.timed_out(),
        }
    }

    /// The database has a delivery for the endpoint that is due then.
    pub fn note_due(&mut self, endpoint: EndpointId, due_at: SteadyTime, now: SteadyTime) {
        self.update(endpoint, now, |lane, _| lane.note_backlog(due_at));
    }

    pub fn apply(&mut self, change: Change, now: SteadyTime) {
        match change {
            Change::Queued(recipient, job) => {
                let has_room = self.job_bytes < JOB_BUDGET_BYTES;
                self.update(recipient.endpoint.id, now, |lane, reputation| {
                    lane.offer(recipient, job, if has_room { depth(lane, reputation) } else { 0 }, now);
                });
            }
            Change::Settled { endpoint, delivery, again } => {
                self.update(endpoint, now, |lane, _| lane.settle(delivery, again))
            }
            Change::Due(endpoint) => self.note_due(endpoint, SteadyTime::AT_ONCE, now),
            Change::Stale(endpoint) => self.update(endpoint, now, |lane, _| lane.forget()),
            Change::Reset(endpoint) => self.update(endpoint, now, |lane, reputation| {
                lane.forget();
                reputation.reset(now);
            }),
        }
    }

    pub fn next_action(&mut self, now: SteadyTime) -> Option<Action> {
        self.pass_time(now);
        match self.line.next(|standing, held| self.slots.has_room(standing, held)) {
            Some(endpoint) => Some(self.serve(endpoint, now)),
            None if self.next_cut_at().is_some_and(|time| time <= now) => self.slots.cut_one().map(Action::CutShort),
            None => None,
        }
    }

    /// When there may be an action although nothing has happened.
    pub fn next_timer(&self) -> Option<SteadyTime> {
        let lane_due_at = self.timers.first().map(|(time, _)| *time);
        [lane_due_at, self.slots.next_overdue_at(), self.next_cut_at()].into_iter().flatten().min()
    }

    fn pass_time(&mut self, now: SteadyTime) {
        while let Some(&(_, endpoint)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.update(endpoint, now, |_, _| ());
        }
        while let Some((endpoint, tenant)) = self.slots.mark_overdue(now) {
            self.refresh_share(Group { tenant, standing: Standing::Answering });
            self.refresh_share(Group { tenant, standing: Standing::Hanging });
            self.update(endpoint, now, |_, reputation| reputation.standing = Standing::Hanging);
        }
    }

    fn next_cut_at(&self) -> Option<SteadyTime> {
        let is_crowded_out =
            |standing| self.line.fewest_held(standing).is_some_and(|held| self.slots.is_crowded_out(standing, held));
        (is_crowded_out(Standing::Answering) || is_crowded_out(Standing::Untried))
            .then(|| self.last_answer_at + CUT_AFTER_SILENCE)
    }

    /// Starts the lane's next job, or has it load some.
    fn serve(&mut self, endpoint: EndpointId, now: SteadyTime) -> Action {
        let lane = self.lanes.get_mut(&endpoint).expect("a lane in line exists");
        let reputation = self.reputations.get_mut(&endpoint).expect("a lane has a reputation");
        let bytes_before = lane.bytes();
        let Some((recipient, job)) = lane.start() else {
            return Action::Load(endpoint, if self.job_bytes < JOB_BUDGET_BYTES { depth(lane, reputation) } else { 1 });
        };
        self.job_bytes -= bytes_before - lane.bytes();
        reputation.pace.start(lane.limits.rate, now);
        let group = Group { tenant: lane.tenant, standing: reputation.standing };
        self.slots.take(&job, endpoint, group, lane.in_flight, reputation.overdue_after(), now);
        self.line.served(endpoint);
        self.refresh_share(group);
        self.place(endpoint, now);
        Action::Start(recipient, job)
    }

    /// What a load must skip.
    pub fn claimed(&self, endpoint: EndpointId) -> &HashSet<DeliveryId> {
        self.lanes[&endpoint].claimed()
    }

    pub fn take_loaded(&mut self, endpoint: EndpointId, loaded: Loaded, now: SteadyTime) {
        self.update(endpoint, now, |lane, _| lane.take_loaded(loaded));
    }

    pub fn read_failed(&mut self, endpoint: EndpointId, now: SteadyTime) {
        self.update(endpoint, now, |lane, _| lane.limits.not_before = now + READ_AGAIN_AFTER);
    }

    /// Frees the attempt's slot. `is_overloaded` if the answer signals overload and asks for no pause.
    /// Returns whether we sent too fast.
    pub fn finish(&mut self, delivery: DeliveryId, attempt: &Attempt, is_overloaded: bool, now: SteadyTime) -> bool {
        let Holder { endpoint, started_at, at_once, .. } = self.release(delivery);
        if attempt.status.is_some() {
            self.last_answer_at = now;
        }
        self.update(endpoint, now, |lane, reputation| {
            lane.finish(delivery, attempt.succeeded());
            reputation.learn(attempt, started_at, now);
            if attempt.succeeded() {
                reputation.window.measure(attempt.duration_ms, at_once);
                if lane.outgrew_window {
                    reputation.window.adjust(attempt.duration_ms, at_once, &lane.limits);
                }
            }
            is_overloaded && reputation.pace.refused(delivery, started_at, now)
        })
    }

    /// Frees the slot of a job that was not sent. It stays claimed until it is settled.
    pub fn abandon(&mut self, delivery: DeliveryId, now: SteadyTime) {
        let Holder { endpoint, .. } = self.release(delivery);
        self.update(endpoint, now, |lane, _| lane.finish(delivery, false));
    }

    /// The delivery's outcome cannot be recorded. It stays claimed, so that it is not sent again, and its lane goes on.
    pub fn set_aside(&mut self, endpoint: EndpointId, delivery: DeliveryId, now: SteadyTime) {
        self.update(endpoint, now, |lane, _| lane.stop_waiting_for(delivery));
    }

    pub fn in_flight(&self) -> usize {
        self.slots.attempts()
    }

    /// Whether the lane starts nothing until the delivery's outcome is on disk.
    pub fn waits_for(&self, endpoint: EndpointId, delivery: DeliveryId) -> bool {
        self.lanes.get(&endpoint).is_some_and(|lane| lane.waits_for(delivery))
    }

    pub fn has_claimed(&self, endpoint: EndpointId, delivery: DeliveryId) -> bool {
        self.lanes.get(&endpoint).is_some_and(|lane| lane.claimed().contains(&delivery))
    }

    /// Forgets receivers that have long been idle, and frees the memory that a busy spell left behind.
    pub fn sweep(&mut self, now: SteadyTime) {
        self.reputations
            .retain(|id, reputation| self.lanes.contains_key(id) || now - reputation.heard_at < REPUTATION_LASTS);
        self.reputations.shrink_to_fit();
        self.lanes.shrink_to_fit();
        self.timer_of.shrink_to_fit();
    }

    fn release(&mut self, delivery: DeliveryId) -> Holder {
        let holder = self.slots.release(delivery);
        self.refresh_share(holder.group);
        holder
    }

    fn refresh_share(&mut self, group: Group) {
        self.line.set_held(group, self.slots.held_by(group));
    }

    /// Changes a lane, which is made if need be, and then places it anew.
    fn update<T>(
        &mut self,
        endpoint: EndpointId,
        now: SteadyTime,
        change: impl FnOnce(&mut Lane, &mut Reputation) -> T,
    ) -> T {
        let lane = self.lanes.entry(endpoint).or_insert_with(|| Lane::new(endpoint.0));
        let reputation = self.reputations.entry(endpoint).or_insert_with(|| Reputation::untried(now));
        if reputation.standing == Standing::Untried && lane.is_idle() {
            reputation.heard_at = now;
        }
        self.job_bytes -= lane.bytes();
        let result = change(lane, reputation);
        self.job_bytes += lane.bytes();
        self.place(endpoint, now);
        result
    }

    /// Puts a lane where it waits: in line for a slot, at a timer, or nowhere.
    fn place(&mut self, endpoint: EndpointId, now: SteadyTime) {
        let lane = self.lanes.get_mut(&endpoint).expect("a lane that is placed exists");
        let reputation = self.reputations.get_mut(&endpoint).expect("a lane has a reputation");
        let window = reputation.window.size();
        lane.note_window(window, now);
        let start_at = lane.due_at(window).map(|due_at| due_at.max(reputation.pace.next_start(lane.limits.rate, now)));
        if start_at.is_some_and(|time| time <= now) {
            let group = Group { tenant: lane.tenant, standing: reputation.standing };
            self.line.join(endpoint, group, self.slots.held_by(group), lane.in_flight, reputation.heard_at);
        } else {
            self.line.leave(endpoint);
        }
        if lane.is_idle() {
            self.lanes.remove(&endpoint);
        }
        self.set_timer(endpoint, start_at.filter(|time| *time > now));
    }

    fn set_timer(&mut self, endpoint: EndpointId, time: Option<SteadyTime>) {
        if let Some(old) = self.timer_of.remove(&endpoint) {
            self.timers.remove(&(old, endpoint));
        }
        if let Some(time) = time {
            self.timer_of.insert(endpoint, time);
            self.timers.insert((time, endpoint));
        }
    }
}

/// How many jobs a lane keeps in memory. One that will not send them soon keeps few.
fn depth(lane: &Lane, reputation: &Reputation) -> usize {
    let window = reputation.window.size().min(lane.limits.max_in_flight.unwrap_or(u32::MAX)) as usize;
    let by_window = if reputation.standing == Standing::Answering { window * JOBS_PER_ATTEMPT } else { window };
    let by_rate = lane.limits.rate.map_or(MOST_JOBS, |rate| rate.ceil() as usize);
    by_window.min(by_rate).min(MOST_JOBS)
}
