//! The database as a queue: what the dispatcher reads of it. The writer's own queue is `write_queue`.

use std::collections::HashSet;
use std::sync::Arc;

use super::Db;
use crate::model::{DeliveryId, EndpointId, Fault, Format, Job, Period, Recipient, Serial, SteadyTime};
use crate::{Error, Result};

/// Larger payloads are left for the worker to read, so that the dispatcher is not held up.
const PRELOAD_BYTES: usize = 16 << 10;

/// The front of an endpoint's queue.
#[derive(Default)]
pub struct Loaded {
    /// `None` if nothing may be sent: the endpoint is gone, disabled or pulled, or sending is paused for its owner.
    pub recipient: Option<Arc<Recipient>>,
    pub jobs: Vec<Job>,
    /// When the first delivery that was left behind is due.
    pub more_at: Option<SteadyTime>,
    /// Deliveries that are due and damaged.
    pub unreadable: Vec<(DeliveryId, Error)>,
}

struct Candidate {
    /// Its place in line: by position for an ordered endpoint, else by due time.
    place: Serial,
    due_at: SteadyTime,
    delivery: DeliveryId,
}

impl Db<'_> {
    /// Each endpoint that we send to and that has work, with the time at which some is first due.
    pub fn due_times(self) -> Result<Vec<(EndpointId, SteadyTime)>> {
        let sql = "SELECT endpoint, due_at FROM (SELECT b.endpoint, coalesce(
                       (SELECT 0 FROM deliveries d WHERE d.endpoint = b.endpoint AND d.state = 'new' AND finished_at IS NULL),
                       (SELECT min(due_at) FROM deliveries d WHERE d.endpoint = b.endpoint AND due_at IS NOT NULL)) AS due_at
                   FROM backlogs b CROSS JOIN endpoints e ON e.serial = b.endpoint WHERE e.state = 'active' AND e.kind != 'pull')
                   WHERE due_at IS NOT NULL";
        self.all(sql, [], |row| row.try_into())
    }

    /// How long the latest attempts took, oldest first. The time is `None` for one that timed out.
    pub fn latest_attempts(self, count: u32) -> Result<Vec<(EndpointId, Option<Period>)>> {
        let sql = "SELECT d.endpoint, iif(a.error IS ?2, NULL, a.duration_ms)
                   FROM (SELECT delivery, number, error, duration_ms FROM attempts ORDER BY delivery DESC LIMIT ?1) a
                   CROSS JOIN deliveries d ON d.serial = a.delivery ORDER BY a.delivery, a.number";
        self.all(sql, (count, Fault::Timeout), |row| Ok((row.get(0)?, row.get::<_, Option<i64>>(1)?.map(Period))))
    }

    /// Up to `most` of the deliveries that are due, without those that the dispatcher has already.
    pub fn load(
        self,
        endpoint: EndpointId,
        most: usize,
        skip: &HashSet<DeliveryId>,
        now: SteadyTime,
    ) -> Result<Loaded> {
        let recipient = self.recipient(endpoint)?.filter(|found| found.endpoint.is_sent_to());
        let Some(recipient) = recipient else { return Ok(Loaded::default()) };
        if self.is_paused(recipient.endpoint.owner.scope)? {
            return Ok(Loaded::default());
        }
        let front = self.front(&recipient, skip.len() + most + 1, now)?;
        let mut loaded = Loaded { recipient: Some(Arc::new(recipient)), ..Loaded::default() };
        for candidate in front.into_iter().filter(|candidate| !skip.contains(&candidate.delivery)) {
            if candidate.due_at > now || loaded.jobs.len() + loaded.unreadable.len() == most {
                loaded.more_at = Some(candidate.due_at);
                break;
            }
            match self.job(candidate.delivery) {
                Ok(job) => loaded.jobs.push(job),
                Err(error) if error.is_damage => loaded.unreadable.push((candidate.delivery, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(loaded)
    }

    /// The first `count` of the new deliveries and of the waiting ones, in one line.
    fn front(self, Recipient { endpoint, .. }: &Recipient, count: usize, now: SteadyTime) -> Result<Vec<Candidate>> {
        let not_paused = match endpoint.obeys_project_pauses() && self.anything_is_paused()? {
            true => "coalesce(shared_project NOT IN (SELECT owner FROM pauses), true)",
            false => "true",
        };
        let new = ("serial, 0", "state = 'new' AND finished_at IS NULL", "serial");
        let waiting = match endpoint.settings.ordered {
            true => ("position, due_at", "position IS NOT NULL", "position"),
            false => ("due_at * 1000, due_at", "due_at IS NOT NULL", "due_at, serial"),
        };
        let mut front = Vec::new();
        for (place_and_due_time, condition, order) in [new, waiting] {
            let sql = format!(
                "SELECT {place_and_due_time}, serial FROM deliveries
                 WHERE endpoint = ?1 AND {condition} AND {not_paused} ORDER BY {order} LIMIT ?2"
            );
            front.extend(self.all(&sql, (endpoint.id, count as u32), |row| {
                Ok(Candidate { place: row.get(0)?, due_at: row.get(1)?, delivery: row.get(2)? })
            })?);
        }
        match endpoint.settings.ordered {
            true => front.sort_by_key(|candidate| candidate.place),
            // A new delivery is due even if its serial is a little ahead of the clock.
            false => front.sort_by_key(|candidate| (candidate.due_at > now, candidate.place)),
        }
        Ok(front)
    }

    pub fn job(self, delivery: DeliveryId) -> Result<Job> {
        let sql = "SELECT coalesce(position, serial), envelope, resource_url, d.event,
                          (SELECT octet_length(data) FROM payloads p WHERE p.event = d.event), template
                   FROM deliveries d WHERE serial = ?1";
        let (mut job, template) = self.row(sql, [delivery], |row| {
            let job = Job {
                delivery,
                position: row.get(0)?,
                format: Format { envelope: row.get(1)?, resource_url: row.get(2)?, template: None },
                event_serial: row.get(3)?,
                payload_bytes: row.get::<_, u32>(4)? as usize,
                event: None,
            };
            Ok((job, row.get(5)?))
        })?;
        job.format.template = self.template(template)?;
        if job.payload_bytes <= PRELOAD_BYTES {
            job.event = Some(Arc::new(self.event_to_send(job.event_serial)?));
        }
        Ok(job)
    }
}
