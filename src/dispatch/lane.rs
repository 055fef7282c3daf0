//! One endpoint's due deliveries, as far as they are in memory. A lane exists only while it has work.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use crate::model::{DeliveryId, Job, Period, Recipient, Serial, SteadyTime};
use crate::store::Loaded;

/// About what a job takes in memory besides its payload, and what a lane's `Recipient` takes.
const JOB_BYTES: usize = 500;
const RECIPIENT_BYTES: usize = 1000;

/// What the endpoint's settings allow. The default, used until they are read, sets no limit.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_in_flight: Option<u32>,
    pub rate: Option<f64>,
    pub timeout: Option<Period>,
    pub is_ordered: bool,
    /// Set by a Retry-After or a failed read. A pause by `sending.pause` shows as a load that finds nothing.
    pub not_before: SteadyTime,
}

pub struct Lane {
    /// The endpoint's owner, whose share of the slots it uses. The endpoint's own serial stands in until that is read.
    pub tenant: Serial,
    pub limits: Limits,
    pub in_flight: u32,
    /// Its window has been full at some time since it last had nothing due.
    pub outgrew_window: bool,
    /// Kept only while there are jobs.
    recipient: Option<Arc<Recipient>>,
    jobs: VecDeque<Job>,
    job_bytes: usize,
    /// In `jobs`, in flight, or with an outcome that is not on disk yet. A load skips these.
    claimed: HashSet<DeliveryId>,
    /// Nothing starts until their outcomes are on disk: a failure may pause or disable the endpoint,
    /// and in an ordered lane a crash must not swap two deliveries.
    awaited: Vec<DeliveryId>,
    /// When the first delivery that is in the database and not here is due.
    backlog_at: Option<SteadyTime>,
}

fn bytes_of(job: &Job) -> usize {
    JOB_BYTES + if job.event.is_some() { job.payload_bytes } else { 0 }
}

impl Lane {
    pub fn new(tenant: Serial) -> Self {
        Self {
            tenant,
            limits: Limits::default(),
            in_flight: 0,
            outgrew_window: false,
            recipient: None,
            jobs: VecDeque::new(),
            job_bytes: 0,
            claimed: HashSet::new(),
            awaited: Vec::new(),
            backlog_at: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.job_bytes + if self.jobs.is_empty() { 0 } else { RECIPIENT_BYTES }
    }

    pub fn claimed(&self) -> &HashSet<DeliveryId> {
        &self.claimed
    }

    pub fn is_idle(&self) -> bool {
        self.backlog_at.is_none() && self.claimed.is_empty()
    }

    pub fn note_window(&mut self, window: u32, now: SteadyTime) {
        let has_due = !self.jobs.is_empty() || self.backlog_at.is_some_and(|due_at| due_at <= now);
        self.outgrew_window = has_due && (self.outgrew_window || self.in_flight >= window);
    }

    /// When it next has something to start, leaving its rate aside. `None` if it has nothing, or must first see an
    /// attempt end or an outcome reach the disk.
    pub fn due_at(&self, window: u32) -> Option<SteadyTime> {
        let most_at_once =
            if self.limits.is_ordered { 1 } else { window.min(self.limits.max_in_flight.unwrap_or(window)) };
        if self.in_flight >= most_at_once || !self.awaited.is_empty() {
            return None;
        }
        let due_at = if self.jobs.is_empty() { self.backlog_at? } else { SteadyTime::AT_ONCE };
        Some(due_at.max(self.limits.not_before))
    }

    /// Takes a new delivery, unless it has `depth` already or others are ahead of it in the database.
    pub fn offer(&mut self, recipient: Arc<Recipient>, job: Job, depth: usize, now: SteadyTime) {
        self.follow(&recipient);
        let is_behind = self.backlog_at.is_some_and(|due_at| self.limits.is_ordered || due_at <= now);
        if self.claimed.contains(&job.delivery) {
            // A load has found it first.
        } else if is_behind || self.jobs.len() >= depth {
            self.note_backlog(SteadyTime::AT_ONCE);
        } else {
            self.recipient = Some(recipient);
            self.push(job);
        }
    }

    pub fn take_loaded(&mut self, loaded: Loaded) {
        self.backlog_at = loaded.more_at;
        let Some(recipient) = loaded.recipient else { return };
        self.follow(&recipient);
        self.recipient = Some(recipient).filter(|_| !loaded.jobs.is_empty());
        loaded.jobs.into_iter().for_each(|job| self.push(job));
        self.claimed.extend(loaded.unreadable.iter().map(|(delivery, _)| delivery));
    }

    fn follow(&mut self, recipient: &Recipient) {
        let endpoint = &recipient.endpoint;
        self.tenant = endpoint.owner.scope.serial();
        self.limits = Limits {
            max_in_flight: Some(endpoint.settings.max_in_flight),
            rate: recipient.rate_limit(),
            timeout: Some(recipient.profile.timeout),
            is_ordered: endpoint.settings.ordered,
            not_before: endpoint.paused_until.unwrap_or(SteadyTime::AT_ONCE),
        };
    }

    fn push(&mut self, job: Job) {
        self.claimed.insert(job.delivery);
        self.job_bytes += bytes_of(&job);
        self.jobs.push_back(job);
    }

    pub fn note_backlog(&mut self, due_at: SteadyTime) {
        self.backlog_at = Some(self.backlog_at.map_or(due_at, |earlier| earlier.min(due_at)));
    }

    /// Gives back what has not started, to read the endpoint and its queue again.
    pub fn forget(&mut self) {
        for job in std::mem::take(&mut self.jobs) {
            self.claimed.remove(&job.delivery);
        }
        self.job_bytes = 0;
        self.recipient = None;
        self.limits = Limits { is_ordered: self.limits.is_ordered, ..Limits::default() };
        self.backlog_at = Some(SteadyTime::AT_ONCE);
    }

    /// `None` if it must load first.
    pub fn start(&mut self) -> Option<(Arc<Recipient>, Job)> {
        let job = self.jobs.pop_front()?;
        let recipient = if self.jobs.is_empty() { self.recipient.take() } else { self.recipient.clone() };
        self.job_bytes -= bytes_of(&job);
        self.in_flight += 1;
        Some((recipient.expect("a lane with jobs has its endpoint"), job))
    }

    /// The delivery stays claimed until it is settled.
    pub fn finish(&mut self, delivery: DeliveryId, succeeded: bool) {
        self.in_flight -= 1;
        if !succeeded || self.limits.is_ordered {
            self.awaited.push(delivery);
        }
    }

    /// `again` is when the delivery is next due.
    pub fn settle(&mut self, delivery: DeliveryId, again: Option<SteadyTime>) {
        self.claimed.remove(&delivery);
        self.stop_waiting_for(delivery);
        match again {
            // The jobs that are here must now wait behind it.
            Some(_) if self.limits.is_ordered => self.forget(),
            Some(due_at) => self.note_backlog(due_at),
            None => {}
        }
    }

    pub fn waits_for(&self, delivery: DeliveryId) -> bool {
        self.awaited.contains(&delivery)
    }

    pub fn stop_waiting_for(&mut self, delivery: DeliveryId) {
        self.awaited.retain(|awaited| *awaited != delivery);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::scheduler::simulation::{job, recipient};

    const NOW: SteadyTime = SteadyTime(1000);

    fn lane_with(numbers: &[i64], ordered: bool) -> Lane {
        let mut lane = Lane::new(Serial(1));
        for &number in numbers {
            lane.offer(recipient(1, 1, |settings| settings.ordered = ordered), job(number), 3, NOW);
        }
        lane
    }

    fn start_all(lane: &mut Lane) -> Vec<i64> {
        std::iter::from_fn(|| lane.start()).map(|(_, job)| job.delivery.0.0).collect()
    }

    #[test]
    fn a_job_that_does_not_fit_stays_in_the_database_and_none_overtakes_it() {
        let mut lane = lane_with(&[1, 2, 2, 3, 4], false);
        assert_eq!(start_all(&mut lane), [1, 2, 3]);
        lane.offer(recipient(1, 1, |_| ()), job(5), 3, NOW);
        assert_eq!((start_all(&mut lane), lane.due_at(9), lane.bytes()), (vec![], Some(SteadyTime::AT_ONCE), 0));
    }

    #[test]
    fn nothing_starts_until_a_failure_is_on_disk() {
        let mut lane = lane_with(&[1, 2], false);
        let (_, first) = lane.start().unwrap();
        lane.finish(first.delivery, false);
        assert_eq!(lane.due_at(9), None);
        lane.settle(first.delivery, Some(SteadyTime(5000)));
        assert_eq!((start_all(&mut lane), lane.due_at(9)), (vec![2], Some(SteadyTime(5000))));
    }

    #[test]
    fn an_ordered_lane_waits_for_each_outcome_and_gives_back_its_jobs_after_a_failure() {
        let mut lane = lane_with(&[1, 2, 3], true);
        for (succeeded, again) in [(true, None), (false, Some(SteadyTime(5000)))] {
            let (_, job) = lane.start().unwrap();
            assert_eq!(lane.due_at(9), None);
            lane.finish(job.delivery, succeeded);
            assert_eq!(lane.due_at(9), None);
            lane.settle(job.delivery, again);
        }
        assert!(lane.start().is_none() && lane.claimed().is_empty() && !lane.is_idle());
    }

    #[test]
    fn jobs_that_wait_do_not_outgrow_a_window_that_has_room() {
        let mut lane = lane_with(&[1, 2, 3], false);
        let outgrew_after_start = |_| {
            lane.start().unwrap();
            lane.note_window(2, NOW);
            lane.outgrew_window
        };
        assert_eq!([1, 2, 3].map(outgrew_after_start), [false, true, false]);
    }

    #[test]
    fn forgetting_keeps_only_what_has_started() {
        let mut lane = lane_with(&[1, 2, 3], false);
        let (_, first) = lane.start().unwrap();
        lane.forget();
        assert_eq!((lane.claimed(), lane.bytes()), (&HashSet::from([first.delivery]), 0));
    }
}
