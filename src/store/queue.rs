//! The database as a queue. The dispatcher holds a window of it, which it learns of only through
//! [`Change`]s. Those come from the writer in commit order, so no read can race an outcome.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Db, Route, Tx};
use crate::Result;
use crate::model::{DeliveryId, EndpointId, EndpointState, Event, Serial, Time};
use crate::profile::Format;

/// Larger payloads are left for the worker to read, so that the writer is not held up.
const PRELOAD_BYTES: u32 = 16 << 10;

/// A delivery that is due.
pub struct Job {
    pub delivery: DeliveryId,
    /// Its place in publish order, which a replay renews.
    pub position: Serial,
    pub event_serial: Serial,
    pub format: Format,
    /// Absent when memory is better spent elsewhere.
    pub event: Option<Arc<Event>>,
}

pub enum Change {
    /// A new delivery.
    Queued(Arc<Route>, Job),
    /// The answer to a [`Load`]. `None` if the endpoint no longer exists.
    Loaded(EndpointId, Option<Loaded>),
    /// An attempt's outcome is on disk. `again` is when the delivery is next due.
    Settled { endpoint: EndpointId, delivery: DeliveryId, again: Option<Time> },
    /// More of the endpoint's deliveries are due.
    Due(EndpointId),
    /// The endpoint or its queue changed, so what is held of either must be read again.
    Stale(EndpointId),
    /// Something was deleted and has rows to clear away.
    Removed,
    /// A notification was made.
    Notified,
}

/// A request for an endpoint's next deliveries.
pub struct Load {
    pub endpoint: EndpointId,
    pub most: usize,
    /// Deliveries that the dispatcher has already.
    pub skip: HashSet<DeliveryId>,
    /// Bytes of payload that may come along.
    pub room: usize,
}

pub struct Loaded {
    pub route: Arc<Route>,
    pub jobs: Vec<Job>,
    /// When the first delivery that was left behind is due.
    pub more_at: Option<Time>,
}

struct Candidate {
    /// Its place in line: by position in an ordered lane, else by due time.
    place: Serial,
    due_at: Time,
    job: Job,
}

impl Db<'_> {
    /// Each with whether its last attempt failed.
    pub fn endpoints_with_work(self) -> Result<Vec<(EndpointId, bool)>> {
        self.all("SELECT endpoint, failures > 0 FROM health WHERE unfinished > 0", [], |row| row.try_into())
    }

    /// The front of an endpoint's line, with at least `count` deliveries if there are that many.
    fn front(self, endpoint: EndpointId, ordered: bool, count: usize) -> Result<Vec<Candidate>> {
        const COLUMNS: &str = "coalesce(due_at, 0), serial, event, envelope, resource_url, coalesce(position, serial) FROM deliveries WHERE endpoint = ?1";
        let waiting = match ordered {
            true => format!("SELECT position, {COLUMNS} AND position IS NOT NULL ORDER BY position LIMIT ?2"),
            false => format!("SELECT due_at * 1000, {COLUMNS} AND due_at IS NOT NULL ORDER BY due_at, serial LIMIT ?2"),
        };
        let mut front = Vec::new();
        for sql in [format!("SELECT serial, {COLUMNS} AND state = 'new' ORDER BY serial LIMIT ?2"), waiting] {
            front.extend(self.all(&sql, (endpoint, count as u32), |row| {
                let format = Format { envelope: row.get(4)?, resource_url: row.get(5)? };
                let job = Job {
                    delivery: row.get(2)?,
                    position: row.get(6)?,
                    event_serial: row.get(3)?,
                    format,
                    event: None,
                };
                Ok(Candidate { place: row.get(0)?, due_at: row.get(1)?, job })
            })?);
        }
        front.sort_by_key(|candidate| candidate.place);
        Ok(front)
    }
}

impl Tx<'_> {
    /// The answer comes as a [`Change::Loaded`].
    pub fn load(&mut self, load: &Load) -> Result<()> {
        let loaded = self.cached_route(load.endpoint)?.map(|route| self.due(route, load)).transpose()?;
        self.changes.push(Change::Loaded(load.endpoint, loaded));
        Ok(())
    }

    fn due(&self, route: Arc<Route>, load: &Load) -> Result<Loaded> {
        let (ordered, mut room) = (route.endpoint.settings.ordered, load.room);
        let mut loaded = Loaded { route, jobs: Vec::new(), more_at: None };
        if loaded.route.endpoint.state != EndpointState::Active {
            return Ok(Loaded { more_at: Some(Time::EPOCH), ..loaded });
        }
        let front = self.front(load.endpoint, ordered, load.skip.len() + load.most + 1)?;
        for Candidate { due_at, mut job, .. } in
            front.into_iter().filter(|next| !load.skip.contains(&next.job.delivery))
        {
            if due_at > self.now || loaded.jobs.len() == load.most {
                loaded.more_at = Some(loaded.more_at.map_or(due_at, |earlier| earlier.min(due_at)));
                if ordered || due_at <= self.now {
                    break;
                }
                continue;
            }
            if room > 0 {
                job.event = self.small_event(job.event_serial, PRELOAD_BYTES)?.map(Arc::new);
                room = room.saturating_sub(job.bytes());
            }
            loaded.jobs.push(job);
        }
        Ok(loaded)
    }
}

impl Job {
    /// The payload that it keeps in memory.
    pub fn bytes(&self) -> usize {
        self.event.as_ref().map_or(0, |event| event.data.as_str().len())
    }
}
