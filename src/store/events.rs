//! Events and their payloads.

use std::sync::Arc;

use super::deliveries::DeliveryRow;
use super::{Change, Db, Tx};
use crate::Result;
use crate::model::{Canceller, DeliveryId, DeliveryState, EndpointId, Event, EventId, Format, Job, Payload, Project};
use crate::model::{Recipient, Scope, Serial};

/// Past this many changes in a commit, the dispatcher is only told to look in the database.
const MOST_JOBS_ANNOUNCED: usize = 4096;

pub struct NewDelivery {
    pub recipient: Arc<Recipient>,
    pub format: Format,
}

/// What a repeat of a publish is compared with.
pub struct EarlierEvent {
    /// `None` once it is erased.
    pub fingerprint: Option<[u8; 16]>,
    pub deliveries: u32,
}

impl Db<'_> {
    pub fn event(self, serial: Serial) -> Result<Option<Event>> {
        self.event_with("iif(erased_at IS NULL, (SELECT data FROM payloads WHERE event = v.serial), 'null')", serial)
    }

    /// For a delivery's event, whose absence is damage.
    pub fn event_to_send(self, serial: Serial) -> Result<Event> {
        self.event(serial)?.ok_or_else(|| rusqlite::Error::QueryReturnedNoRows.into())
    }

    /// With `null` for its data, which may be large.
    pub fn event_without_data(self, serial: Serial) -> Result<Option<Event>> {
        self.event_with("'null'", serial)
    }

    pub fn payload(self, event: Serial) -> Result<Payload> {
        self.value("SELECT data FROM payloads WHERE event = ?1", [event]).map(Payload::trusted)
    }

    fn event_with(self, data: &str, serial: Serial) -> Result<Option<Event>> {
        let sql = format!(
            "SELECT id, type, project_id, workspace_id, subject, api_version, occurred_at, created_at, erased_at, {data}
             FROM events v WHERE serial = ?1"
        );
        self.one(&sql, [serial], |row| {
            Ok(Event {
                id: row.get(0)?,
                kind: row.get(1)?,
                project_id: row.get(2)?,
                workspace_id: row.get(3)?,
                subject: row.get(4)?,
                api_version: row.get(5)?,
                occurred_at: row.get(6)?,
                created_at: row.get(7)?,
                erased_at: row.get(8)?,
                data: Payload::trusted(row.get(9)?),
            })
        })
    }

    pub fn has_events(self, project: &Project) -> Result<bool> {
        let all = super::EventFilter::within(project.scope());
        let newest = super::EventWalk::new(all, super::Span::all(), super::Order::NewestFirst).take(self, 1)?;
        Ok(!newest.is_empty())
    }
}

impl Tx<'_> {
    pub fn earlier_event(&self, project: &Project, id: EventId) -> Result<Option<EarlierEvent>> {
        let sql = "SELECT iif(erased_at IS NULL, fingerprint, NULL), deliveries FROM events
                   WHERE serial = ?1 AND project = ?2 AND id = ?3";
        for candidate in self.events_with_id(project.serial, id)? {
            let read = |row: &rusqlite::Row<'_>| Ok(EarlierEvent { fingerprint: row.get(0)?, deliveries: row.get(1)? });
            if let Some(earlier) = self.one(sql, (candidate, project.serial, id), read)? {
                return Ok(Some(earlier));
            }
        }
        Ok(None)
    }

    /// Stores an event with its deliveries. `serial` must be the newest, so that theirs follow it.
    pub fn insert_event(
        &mut self,
        serial: Serial,
        scope: Scope,
        fingerprint: Option<[u8; 16]>,
        event: Event,
        deliveries: Vec<NewDelivery>,
    ) -> Result<()> {
        let sql = "INSERT INTO events (serial, id, fingerprint, deliveries, project, project_id, workspace_id, type,
                                       subject, api_version, occurred_at, created_at)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)";
        let row = rusqlite::params![
            serial,
            event.id,
            fingerprint,
            deliveries.len() as u32,
            scope.project(),
            event.project_id,
            event.workspace_id,
            event.kind,
            event.subject,
            event.api_version,
            event.occurred_at,
            event.created_at,
        ];
        self.run(sql, row)?;
        self.run("INSERT INTO payloads (event, data) VALUES (?1, ?2)", (serial, event.data.as_str()))?;
        let payload_bytes = event.data.as_str().len();
        self.bytes_written += payload_bytes;
        self.note_unindexed(serial, fingerprint.map(|_| event.id));

        let event = Arc::new(event);
        let (count, mut deferred) = (deliveries.len(), Vec::new());
        for NewDelivery { recipient, format } in deliveries {
            let row = DeliveryRow::new(self.new_serial(), &format);
            if self.defers_for(&recipient.endpoint, count) {
                deferred.push((recipient.endpoint.id, row));
                continue;
            }
            let delivery = self.insert_delivery(&row, serial, scope.project(), &recipient.endpoint, false)?;
            if !recipient.endpoint.is_sent_to() || self.is_held(&recipient.endpoint, scope)? {
                continue;
            }
            if self.effects.changes.len() >= MOST_JOBS_ANNOUNCED {
                self.due.insert(recipient.endpoint.id);
                continue;
            }
            let event = Some(event.clone());
            let job = Job { delivery, position: delivery.0, format, event_serial: serial, payload_bytes, event };
            self.effects.changes.push(Change::Queued(recipient, job));
        }
        self.defer(serial, deferred)
    }

    /// Removes an event's data and subject and what receivers answered to it, and cancels its unfinished deliveries.
    /// False if that was done before.
    pub fn erase_event(&mut self, event: Serial) -> Result<bool> {
        let sql = "SELECT octet_length(data) FROM payloads CROSS JOIN events ON serial = event
                   WHERE event = ?1 AND erased_at IS NULL";
        let Some(bytes) = self.one(sql, [event], |row| row.get::<_, u32>(0))? else { return Ok(false) };
        // Text of the same length is written over the old, so no row moves.
        self.run("UPDATE payloads SET data = ?2 WHERE event = ?1", (event, " ".repeat(bytes as usize)))?;
        self.bytes_written += bytes as usize;
        let now = self.now.time;
        self.edit_event(event, |db| {
            let sql = "UPDATE events SET erased_at = ?2, subject = NULL,
                       fingerprint = iif(fingerprint IS NULL, NULL, zeroblob(16)) WHERE serial = ?1";
            db.run(sql, (event, now)).map(drop)
        })?;
        self.write_deferred(event)?;
        for delivery in self.deliveries_of(event)?.into_iter().map(DeliveryId) {
            let sql = "SELECT endpoint, state FROM deliveries WHERE serial = ?1";
            let (endpoint, state) = self.row::<(EndpointId, DeliveryState)>(sql, [delivery], |row| row.try_into())?;
            if state == DeliveryState::Failed {
                self.lost_dead_letters.insert(endpoint);
            } else if !state.is_finished() {
                self.cancel(endpoint, delivery, Canceller::Key)?;
            }
            self.erase_responses(delivery)?;
        }
        Ok(true)
    }

    /// Returns the bytes freed, which are none while the event has a delivery.
    pub(super) fn delete_event_if_unused(&mut self, event: Serial) -> Result<usize> {
        if !self.deliveries_of(event)?.is_empty() {
            return Ok(0);
        }
        let sql = "SELECT octet_length(data) FROM payloads WHERE event = ?1";
        let bytes = self.one(sql, [event], |row| row.get::<_, u32>(0))?.unwrap_or(0);
        // Only a list that cannot be read is still there by now.
        self.run("DELETE FROM deferred WHERE event = ?1", [event])?;
        self.run("DELETE FROM payloads WHERE event = ?1", [event])?;
        self.edit_event(event, |db| db.run("DELETE FROM events WHERE serial = ?1", [event]).map(drop))?;
        Ok(bytes as usize)
    }
}
