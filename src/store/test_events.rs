//! Putting a test in its endpoint's log.

use super::Tx;
use super::deliveries::DeliveryRow;
use crate::Result;
use crate::model::{Attempt, DeliveryId, DeliveryState, Endpoint, Event, Format};

impl Tx<'_> {
    /// Stores the event with a delivery that is finished already, and that no count includes.
    pub fn insert_test(
        &mut self,
        endpoint: &Endpoint,
        event: Event,
        format: &Format,
        attempt: &Attempt,
    ) -> Result<DeliveryId> {
        let scope = endpoint.owner.scope;
        let serial = self.new_serial();
        let event = Event { created_at: self.created_at(serial), ..event };
        // The id was made before the serial. A fingerprint has it indexed, as a derived one is.
        self.insert_event(serial, scope, Some([0; 16]), event, Vec::new())?;
        self.run("UPDATE events SET test = 1, deliveries = 1 WHERE serial = ?1", [serial])?;

        let row = DeliveryRow::new(self.new_serial(), format);
        let id = self.insert_delivery(&row, serial, scope.project(), endpoint, false)?;
        let state = if attempt.succeeded() { DeliveryState::Delivered } else { DeliveryState::Failed };
        let sql = "UPDATE deliveries SET state = ?2, attempts = 1, finished_at = ?3 WHERE serial = ?1";
        self.run(sql, (id, state, self.now.time))?;
        self.tally(endpoint.id).unfinished -= 1;
        self.insert_attempt(id, 1, attempt)?;
        Ok(id)
    }
}
