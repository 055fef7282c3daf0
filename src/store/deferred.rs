//! A large batch's deliveries, which get their rows in slices.
//!
//! A batch is all or nothing, so it is one commit. With many endpoints its deliveries would make that a long one,
//! which every other publish waits for. So past a bound the commit stores an event's deliveries as one list.

use std::collections::VecDeque;
use std::sync::Arc;

use super::deliveries::DeliveryRow;
use super::sql::Json;
use super::{Done, Shared, Store, Turn, Tx, Weight, wait_for};
use crate::Result;
use crate::model::{Endpoint, EndpointKind, EndpointState, Serial};

/// More than other commits take, since a slice writes a page of the index for each endpoint however short it is.
const ROWS_IN_COMMIT: u64 = 25_000;

impl Tx<'_> {
    /// Where order matters, a row must not turn up behind later ones: a pull's cursor would acknowledge it unseen.
    pub(super) fn defers_for(&self, endpoint: &Endpoint) -> bool {
        let needs_order = endpoint.kind == EndpointKind::Pull || endpoint.settings.ordered;
        self.deferred.is_some() && !needs_order && self.rows_written() >= ROWS_IN_COMMIT
    }

    pub(super) fn defer(&mut self, event: Serial, deliveries: Vec<DeliveryRow>) -> Result<()> {
        let Some(events) = self.deferred.as_mut().filter(|_| !deliveries.is_empty()) else { return Ok(()) };
        events.push_back(event);
        self.run("INSERT INTO deferred (event, deliveries) VALUES (?1, ?2)", (event, Json(deliveries))).map(drop)
    }

    /// Gives the event's deferred deliveries their rows, if it has any.
    pub fn write_deferred(&mut self, event: Serial) -> Result<()> {
        let sql = "SELECT deliveries, (SELECT p.serial FROM events v CROSS JOIN projects p ON p.serial = v.project
                                       WHERE v.serial = event AND p.id IS NOT NULL)
                   FROM deferred WHERE event = ?1";
        let found = self.one::<(Json<Vec<DeliveryRow>>, Option<Serial>)>(sql, [event], |row| row.try_into())?;
        let Some((Json(deliveries), project)) = found else { return Ok(()) };
        self.run("DELETE FROM deferred WHERE event = ?1", [event])?;
        // A project or an endpoint that was removed meanwhile takes its deliveries with it.
        let Some(project) = project else { return Ok(()) };
        for delivery in deliveries {
            let recipient = self.cached_recipient(delivery.endpoint())?;
            if let Some(recipient) = recipient.filter(|found| found.endpoint.state != EndpointState::Retired) {
                self.insert_delivery(&delivery, event, Some(project), &recipient.endpoint, false)?;
                self.due.insert(delivery.endpoint());
            }
        }
        Ok(())
    }
}

impl Store {
    /// Like [`Store::submit`], for work that publishes. `done` runs once its deliveries have their rows.
    pub fn submit_publish<T: Send + 'static>(
        &self,
        weight: Weight,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let work = |tx: &mut Tx<'_>| {
            tx.deferred = Some(VecDeque::new());
            let result = work(tx);
            let deferred = tx.deferred.take().unwrap_or_default();
            result.map(|output| (output, deferred))
        };
        let (Weight::Light(turn) | Weight::Heavy(turn)) = weight;
        let shared = self.shared.clone();
        self.submit(weight, work, move |result| match result {
            Ok((output, deferred)) if !deferred.is_empty() => {
                let metrics = shared.metrics.clone();
                let answer = move |written: Result<()>| {
                    // The batch is on disk whole, so it has succeeded. The rows follow once they can be written.
                    if let Err(error) = written {
                        metrics.report("writing a batch's deliveries", error);
                    }
                    done(Ok(output));
                };
                write_slices(shared, turn, deferred, Box::new(answer));
            }
            result => done(result.map(|(output, _)| output)),
        });
    }

    /// Writes the rows that a stop, a crash or a failed commit has left unwritten.
    pub fn write_all_deferred(&self) -> Result<()> {
        let events = self.read(|db| db.column("SELECT event FROM deferred", []))?;
        wait_for(|done| write_slices(self.shared.clone(), Turn::Daemon, events.into(), done))
    }
}

fn write_slices(shared: Arc<Shared>, turn: Turn, mut events: VecDeque<Serial>, done: Done<()>) {
    if events.is_empty() {
        return done(Ok(()));
    }
    let slice = move |tx: &mut Tx<'_>| {
        while let Some(event) = events.pop_front_if(|_| tx.rows_written() < ROWS_IN_COMMIT) {
            tx.write_deferred(event)?;
        }
        Ok(events)
    };
    shared.clone().queue.push(Weight::Heavy(turn), slice, move |left| match left {
        Ok(left) => write_slices(shared, turn, left, done),
        Err(error) => done(Err(error)),
    });
}
