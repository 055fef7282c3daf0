//! The delivery log, and what can be done to its entries.

use serde::{Deserialize, Serialize};

use super::{Db, SLICE, Store, Tx, Weight};
use crate::Result;
use crate::model::{
    Attempt, Canceller, Delivery, DeliveryId, DeliveryState, DeliveryStatus, Endpoint, EndpointId, Envelope, Format,
    Serial, SteadyTime, Template, Time,
};

/// The deliveries of the event `?1`. Those of its publish have the serials that follow its own.
const OF_EVENT: &str = "SELECT serial, endpoint, cancelled_by FROM deliveries
    WHERE serial > ?1 AND serial <= ?1 + (SELECT deliveries FROM events WHERE serial = ?1)
    UNION ALL SELECT serial, endpoint, cancelled_by FROM deliveries WHERE event = ?1 AND backfilled";

impl Db<'_> {
    /// `None` too if its endpoint is deleted.
    pub fn delivery(self, id: DeliveryId) -> Result<Option<Delivery>> {
        let sql = "SELECT d.event, v.id, d.endpoint, v.project_id, v.type, v.subject, d.state, e.state = 'disabled',
                          d.attempts, a.status, a.error, a.reason, d.created_at,
                          coalesce(max(d.due_at, e.paused_until), d.due_at, e.paused_until),
                          d.finished_at, d.cancelled_by, v.erased_at IS NOT NULL, e.state = 'retired', v.test
                   FROM deliveries d CROSS JOIN events v ON v.serial = d.event CROSS JOIN endpoints e ON e.serial = d.endpoint
                   LEFT JOIN attempts a ON a.delivery = d.serial AND a.number = d.attempts
                   WHERE d.serial = ?1 AND e.state != 'deleted'";
        self.one(sql, [id], |row| {
            Ok(Delivery {
                id,
                event: row.get(0)?,
                event_id: row.get(1)?,
                endpoint: row.get(2)?,
                project_id: row.get(3)?,
                kind: row.get(4)?,
                subject: row.get(5)?,
                status: row.get::<_, DeliveryState>(6)?.status(row.get(7)?),
                attempts: row.get(8)?,
                last_status: row.get(9)?,
                last_error: row.get(10)?,
                last_reason: row.get(11)?,
                created_at: row.get(12)?,
                due_at: row.get(13)?,
                finished_at: row.get(14)?,
                cancelled_by: row.get(15)?,
                is_erased: row.get(16)?,
                endpoint_is_retired: row.get(17)?,
                is_test: row.get(18)?,
            })
        })
    }

    /// The serials of an event's deliveries, oldest first.
    pub fn deliveries_of(self, event: Serial) -> Result<Vec<Serial>> {
        self.column(&format!("SELECT serial FROM ({OF_EVENT})"), [event])
    }

    pub fn has_delivery(self, event: Serial, endpoint: EndpointId) -> Result<bool> {
        self.value(&format!("SELECT EXISTS (SELECT 1 FROM ({OF_EVENT}) WHERE +endpoint = ?2)"), (event, endpoint))
    }

    /// Whether a key has cancelled a delivery of the event, even one that is gone.
    pub fn is_withheld(self, event: Serial) -> Result<bool> {
        let sql = format!(
            "SELECT withheld OR EXISTS (SELECT 1 FROM ({OF_EVENT}) WHERE cancelled_by = 'key') FROM events WHERE serial = ?1"
        );
        Ok(self.one(&sql, [event], |row| row.get(0))?.unwrap_or(false))
    }

    pub fn history(self, id: DeliveryId) -> Result<Vec<Attempt>> {
        let sql = "SELECT number, at, duration_ms, url, status, error, reason, location,
                          iif(v.erased_at IS NULL, (SELECT text FROM responses WHERE serial = a.response), NULL)
                   FROM attempts a CROSS JOIN deliveries d ON d.serial = a.delivery CROSS JOIN events v ON v.serial = d.event
                   WHERE delivery = ?1 ORDER BY number";
        self.all(sql, [id], |row| {
            Ok(Attempt {
                number: row.get(0)?,
                at: row.get(1)?,
                duration_ms: row.get(2)?,
                url: row.get(3)?,
                status: row.get(4)?,
                error: row.get(5)?,
                reason: row.get(6)?,
                location: row.get(7)?,
                response: row.get(8)?,
            })
        })
    }
}

/// What is particular to one new delivery of an event.
#[derive(Serialize, Deserialize)]
pub(super) struct DeliveryRow {
    serial: i64,
    envelope: Envelope,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    template: Option<i64>,
}

impl DeliveryRow {
    pub fn new(Serial(serial): Serial, format: &Format) -> Self {
        let template = format.template.as_ref().map(Template::id);
        Self { serial, envelope: format.envelope, resource_url: format.resource_url.clone(), template }
    }
}

impl Tx<'_> {
    pub(super) fn insert_delivery(
        &mut self,
        DeliveryRow { serial, envelope, resource_url, template }: &DeliveryRow,
        event: Serial,
        project: Option<Serial>,
        endpoint: &Endpoint,
        is_backfill: bool,
    ) -> Result<DeliveryId> {
        let shared_project = project.filter(|_| endpoint.owner.scope.project().is_none());
        let sql = "INSERT INTO deliveries (serial, event, endpoint, shared_project, backfilled, state, created_at, envelope, resource_url, template)
                   VALUES (?1, ?2, ?3, ?4, ?5, 'new', ?6, ?7, ?8, ?9)";
        let serial = Serial(*serial);
        let created_at = self.created_at(serial);
        self.run(
            sql,
            (serial, event, endpoint.id, shared_project, is_backfill, created_at, envelope, resource_url, template),
        )?;
        self.tally(endpoint.id).unfinished += 1;
        Ok(DeliveryId(serial))
    }

    /// Makes a delivery of an earlier event.
    /// False if the endpoint has one, or the event is erased, gone, or of a deleted project.
    pub fn backfill(&mut self, event: Serial, endpoint: &Endpoint, format: &Format) -> Result<bool> {
        let sql = "SELECT project FROM events WHERE serial = ?1 AND erased_at IS NULL
                   AND (project IS NULL OR (SELECT id FROM projects WHERE serial = project) IS NOT NULL)";
        let Some(project) = self.one(sql, [event], |row| row.get(0))? else { return Ok(false) };
        self.write_deferred(event)?;
        if self.has_delivery(event, endpoint.id)? {
            return Ok(false);
        }
        let row = DeliveryRow::new(self.new_serial(), format);
        self.insert_delivery(&row, event, project, endpoint, true)?;
        self.due.insert(endpoint.id);
        Ok(true)
    }

    /// Makes a finished delivery pending again. False if it has changed since it was read, or can no longer be sent.
    pub fn replay(&mut self, delivery: &Delivery) -> Result<bool> {
        let sql = "UPDATE deliveries SET state = 'waiting', tries = 0, spared = 0, due_at = ?4, position = ?5,
                                         replayed_at = ?6, finished_at = NULL, cancelled_by = NULL
                   WHERE serial = ?1 AND finished_at = ?2 AND cancelled_by IS ?3
                   AND (SELECT erased_at FROM events WHERE serial = deliveries.event) IS NULL
                   AND (SELECT state FROM endpoints WHERE serial = deliveries.endpoint) IN ('active', 'disabled')";
        let position = self.new_serial();
        let params =
            (delivery.id, delivery.finished_at, delivery.cancelled_by, self.now.steady, position, self.now.time);
        let is_replayed = self.run(sql, params)? > 0;
        if is_replayed {
            self.lost_dead_letters
                .extend(Some(delivery.endpoint).filter(|_| delivery.status == DeliveryStatus::Failed));
            self.tally(delivery.endpoint).unfinished += 1;
            self.due.insert(delivery.endpoint);
        }
        Ok(is_replayed)
    }

    /// Only for a delivery that has never had a body.
    pub fn change_format(&mut self, id: DeliveryId, format: &Format) -> Result<()> {
        let sql = "UPDATE deliveries SET envelope = ?2, resource_url = ?3, template = ?4 WHERE serial = ?1";
        self.run(sql, (id, format.envelope, &format.resource_url, format.template.as_ref().map(Template::id))).map(drop)
    }

    /// False if the delivery is finished already.
    pub fn cancel(&mut self, endpoint: EndpointId, id: DeliveryId, by: Canceller) -> Result<bool> {
        self.end_unsent(endpoint, id, DeliveryState::Cancelled, Some(by))
    }

    /// Makes a dead letter of a delivery without an attempt. False if it is finished already.
    pub fn give_up(&mut self, endpoint: EndpointId, id: DeliveryId) -> Result<bool> {
        let has_failed = self.end_unsent(endpoint, id, DeliveryState::Failed, None)?;
        if has_failed {
            self.count_dead_letter(endpoint)?;
        }
        Ok(has_failed)
    }

    fn end_unsent(
        &mut self,
        endpoint: EndpointId,
        id: DeliveryId,
        state: DeliveryState,
        by: Option<Canceller>,
    ) -> Result<bool> {
        let sql =
            "UPDATE deliveries SET state = ?2, finished_at = ?3, cancelled_by = ?4, due_at = NULL, position = NULL
                   WHERE serial = ?1 AND finished_at IS NULL";
        let has_ended = self.run(sql, (id, state, self.now.time, by))? > 0;
        if has_ended {
            self.tally(endpoint).unfinished -= 1;
            self.stale.insert(endpoint);
        }
        Ok(has_ended)
    }

    /// Also removes the subject's last copy, which is in the resource URL.
    pub(super) fn erase_responses(&mut self, id: DeliveryId) -> Result<()> {
        let sql = "UPDATE responses SET text = substr(hex(zeroblob(octet_length(text))), 1, octet_length(text))
                   WHERE serial IN (SELECT response FROM attempts WHERE delivery = ?1)";
        self.run(sql, [id])?;
        self.run("UPDATE attempts SET location = NULL WHERE delivery = ?1 AND location IS NOT NULL", [id])?;
        self.run("UPDATE deliveries SET resource_url = NULL WHERE serial = ?1 AND resource_url IS NOT NULL", [id])?;
        Ok(())
    }

    pub(super) fn delete_delivery(&mut self, id: DeliveryId, cancelled_by: Option<Canceller>) -> Result<()> {
        if cancelled_by == Some(Canceller::Key) {
            let sql = "UPDATE events SET withheld = 1 WHERE serial = (SELECT event FROM deliveries WHERE serial = ?1)";
            self.run(sql, [id])?;
        }
        self.run("DELETE FROM responses WHERE serial IN (SELECT response FROM attempts WHERE delivery = ?1)", [id])?;
        self.run("DELETE FROM attempts WHERE delivery = ?1", [id])?;
        self.run("DELETE FROM deliveries WHERE serial = ?1", [id])?;
        Ok(())
    }
}

impl Store {
    /// Makes everything that waits for a retry due now.
    pub fn make_due(&self, endpoint: EndpointId, changed_at: Time, weight: Weight) -> Result<()> {
        // A delivery that has failed again since the endpoint's change keeps its new time.
        let sql = "SELECT due_at, serial FROM deliveries d WHERE endpoint = ?1 AND (due_at, serial) > (?2, ?3)
                   AND NOT EXISTS (SELECT 1 FROM attempts WHERE delivery = d.serial AND number = d.attempts AND at >= ?4 AND at <= ?5)
                   ORDER BY due_at, serial LIMIT ?6";
        let began = self.shared.clock.read();
        let mut after = (began.steady, Serial::MAX);
        loop {
            let moved = self.write_as(weight, move |tx| {
                let params = (endpoint, after.0, after.1, changed_at.min(began.time), tx.now.time, SLICE);
                let rows: Vec<(SteadyTime, Serial)> = tx.all(sql, params, |row| row.try_into())?;
                for (_, serial) in &rows {
                    tx.run("UPDATE deliveries SET due_at = ?2 WHERE serial = ?1", (serial, began.steady))?;
                }
                tx.due.insert(endpoint);
                Ok(rows)
            })?;
            match moved.last() {
                Some(last) if moved.len() == SLICE as usize => after = *last,
                _ => return Ok(()),
            }
        }
    }
}
