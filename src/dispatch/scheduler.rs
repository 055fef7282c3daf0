//! Which lane sends next. It has no threads and does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::lane::{Lane, Readiness, Record};
use super::pace::Pace;
use crate::model::{Attempt, EndpointId, Time};
use crate::store::{Change, Job, Load, Route};

/// Payload bytes that ready jobs may keep in memory, over all lanes.
const PAYLOAD_BUDGET: usize = 8 << 20;
/// Loads run on the writer, so only so many share a commit.
const LOADS_AT_ONCE: usize = 64;

/// A lane's claim on a slot, of which there are `max_in_flight`. Each rank leaves some to those above it,
/// so that receivers which are known to hang, however many, cannot delay one that answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    /// It answers, and has nothing in flight.
    Idle,
    /// It is untried or slow, and has nothing in flight.
    Unproven,
    /// It answers, and wants more in flight.
    Busy,
    /// It hangs, or is untried or slow and wants more. These share half of the slots.
    Doubtful,
}

const RANKS: [Rank; 4] = [Rank::Idle, Rank::Unproven, Rank::Busy, Rank::Doubtful];

/// A job that has been given a slot.
pub struct Start {
    pub route: Arc<Route>,
    pub job: Job,
    /// Its receiver answers at once.
    pub takes_turns: bool,
    rank: Rank,
}

#[derive(Default)]
struct Entry {
    lane: Lane,
    /// Its place among the lanes that can start something.
    place: Option<(Rank, u64)>,
    wake_at: Option<Time>,
    pace: Pace,
}

#[derive(Default)]
pub struct Scheduler {
    capacity: usize,
    entries: HashMap<EndpointId, Entry>,
    /// For each rank, the lanes that can start something, by how long they have waited.
    lines: [BTreeMap<u64, EndpointId>; 4],
    last_ticket: u64,
    timers: BTreeSet<(Time, EndpointId)>,
    to_load: VecDeque<EndpointId>,
    loads_under_way: usize,
    in_flight: usize,
    doubtful_in_flight: usize,
    bytes: usize,
}

impl Scheduler {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// An endpoint that had work before this start. One that was failing may hang, until it shows otherwise.
    pub fn take_up(&mut self, endpoint: EndpointId, was_failing: bool, now: Time) {
        self.update(endpoint, now, |lane| {
            lane.record = if was_failing { Record::Hanging } else { Record::Untried };
            lane.due_at(Time::EPOCH);
        });
    }

    pub fn apply(&mut self, change: Change, now: Time) {
        match change {
            Change::Queued(route, mut job) => {
                if self.bytes >= PAYLOAD_BUDGET {
                    job.event = None;
                }
                self.update(route.endpoint.id, now, |lane| lane.offer(route, job, now));
            }
            Change::Loaded(endpoint, mut loaded) => {
                self.loads_under_way -= 1;
                if self.bytes >= PAYLOAD_BUDGET {
                    loaded.iter_mut().flat_map(|loaded| &mut loaded.jobs).for_each(|job| job.event = None);
                }
                self.update(endpoint, now, |lane| lane.loaded(loaded));
            }
            Change::Settled { endpoint, delivery, again } => {
                self.update(endpoint, now, |lane| lane.settled(delivery, again))
            }
            Change::Due(endpoint) => self.update(endpoint, now, |lane| lane.due_at(Time::EPOCH)),
            Change::Stale(endpoint) => self.update(endpoint, now, Lane::forget),
            Change::Removed | Change::Notified => {}
        }
    }

    pub fn load_failed(&mut self, endpoint: EndpointId, now: Time) {
        self.loads_under_way -= 1;
        self.update(endpoint, now, Lane::load_failed);
    }

    pub fn next_load(&mut self) -> Option<Load> {
        if self.loads_under_way == LOADS_AT_ONCE {
            return None;
        }
        let endpoint = self.to_load.pop_front()?;
        let lane = &mut self.entries.get_mut(&endpoint)?.lane;
        self.loads_under_way += 1;
        Some(lane.ask(endpoint, PAYLOAD_BUDGET.saturating_sub(self.bytes) / self.loads_under_way))
    }

    /// The job of the lane that has waited longest, among those that may have a slot.
    pub fn next_start(&mut self, now: Time) -> Option<Start> {
        let heads = RANKS.into_iter().filter_map(|rank| Some((self.lines[rank as usize].first_key_value()?, rank)));
        let ((&ticket, &endpoint), rank) =
            heads.filter(|(_, rank)| self.has_room_for(*rank)).min_by_key(|(head, _)| head.0)?;
        self.lines[rank as usize].remove(&ticket);
        let entry = self.entries.get_mut(&endpoint)?;
        entry.place = None;
        let takes_turns = entry.pace.takes_turns(now);
        self.in_flight += 1;
        let (route, job) = self.update(endpoint, now, Lane::start).expect("a lane in line has a job");
        self.doubtful_in_flight += usize::from(rank == Rank::Doubtful);
        Some(Start { route, job, takes_turns, rank })
    }

    fn has_room_for(&self, rank: Rank) -> bool {
        let kept_back = match rank {
            Rank::Idle => 0,
            Rank::Unproven => self.capacity / 64,
            Rank::Doubtful if self.doubtful_in_flight >= self.capacity.div_ceil(2) => return false,
            Rank::Busy | Rank::Doubtful => (self.capacity / 32).max(usize::from(self.capacity > 1)),
        };
        self.in_flight + kept_back < self.capacity
    }

    pub fn note_pace(&mut self, start: &Start, answered_in: Option<Duration>, now: Time) {
        if let Some(entry) = self.entries.get_mut(&start.route.endpoint.id) {
            entry.pace.note(answered_in, now);
        }
    }

    /// Frees the slot. The delivery stays claimed until it is [`Change::Settled`].
    pub fn finish(&mut self, start: &Start, attempt: Option<&Attempt>, now: Time) {
        self.in_flight -= 1;
        self.doubtful_in_flight -= usize::from(start.rank == Rank::Doubtful);
        self.update(start.route.endpoint.id, now, |lane| lane.finish(start.job.delivery, attempt));
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn fire_timers(&mut self, now: Time) {
        while let Some(&(_, endpoint)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.update(endpoint, now, |_| ());
        }
    }

    /// Looks at every lane afresh, which mends the timers after a step of the clock.
    pub fn sweep(&mut self, now: Time) {
        for endpoint in self.entries.keys().copied().collect::<Vec<_>>() {
            self.update(endpoint, now, Lane::shrink);
        }
    }

    /// Changes a lane, then files it under whatever it now waits for.
    fn update<T>(&mut self, endpoint: EndpointId, now: Time, change: impl FnOnce(&mut Lane) -> T) -> T {
        let Entry { lane, place, wake_at, .. } = self.entries.entry(endpoint).or_default();
        self.bytes -= lane.bytes;
        let result = change(lane);
        self.bytes += lane.bytes;

        if lane.hunger().is_some_and(|time| time <= now) {
            lane.want_load();
            self.to_load.push_back(endpoint);
        }
        let (rank, start_at) = match (lane.readiness(now), lane.record, lane.in_flight) {
            // No lane takes more slots than it leaves free, since its receiver may hang at any moment.
            (Readiness::Now, _, taken @ 1..) if taken as usize + self.in_flight >= self.capacity => (None, None),
            (Readiness::Now, Record::Answering, 0) => (Some(Rank::Idle), None),
            (Readiness::Now, Record::Untried | Record::Slow, 0) => (Some(Rank::Unproven), None),
            (Readiness::Now, Record::Answering, _) => (Some(Rank::Busy), None),
            (Readiness::Now, ..) => (Some(Rank::Doubtful), None),
            (Readiness::At(time), ..) => (None, Some(time)),
            (Readiness::Blocked, ..) => (None, None),
        };
        if rank != place.map(|(rank, _)| rank) {
            self.last_ticket += 1;
            let ticket = place.map_or(self.last_ticket, |(_, ticket)| ticket);
            if let Some((old, _)) = place {
                self.lines[*old as usize].remove(&ticket);
            }
            if let Some(new) = rank {
                self.lines[new as usize].insert(ticket, endpoint);
            }
            *place = rank.map(|rank| (rank, ticket));
        }
        let next_wake = start_at.into_iter().chain(lane.hunger()).min();
        if next_wake != *wake_at {
            if let Some(old) = *wake_at {
                self.timers.remove(&(old, endpoint));
            }
            self.timers.extend(next_wake.map(|time| (time, endpoint)));
            *wake_at = next_wake;
        }
        if lane.is_over() {
            self.entries.remove(&endpoint);
        }
        result
    }
}
